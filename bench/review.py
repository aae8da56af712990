"""Review beside git, on the same changes. Each side's start-up is measured alone, and taken off."""

import random

from bench.rig import MOUNTCTL, Row, note, race, run, store_of, timed, write_notes
from sharedosfs.gateway.ops import writes

FILES = REVISIONS = 1000
GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.org"]


def measure(folder):
    yield many_files(folder / "files")
    yield many_revisions(folder / "revisions")


def edited(rng, text):
    """One line is rewritten, and another is added."""
    lines = text.splitlines(keepends=True)
    lines[rng.randrange(len(lines))] = note(rng, 80).replace("\n", " ") + "\n"
    lines.insert(rng.randrange(len(lines)), note(rng, 80).replace("\n", " ") + "\n")
    return "".join(lines)


def net_times(folder, **commands):
    """Each contender is a command, and one that starts the same way and has next to nothing to do."""
    sides = {
        (name, part): lambda _, command=command: timed(run, command, folder)
        for name, pair in commands.items()
        for part, command in zip(("work", "start"), pair, strict=True)
    }
    took = race(sides, 9)
    return {name: took[name, "work"] - took[name, "start"] for name in commands}


def many_files(folder):
    rng, notes = random.Random(1), folder / "notes"
    write_notes(notes, 2 * FILES)
    run([*GIT, "init", "-q", "--separate-git-dir", folder / "git", notes])
    run([*GIT, "add", "."], notes)
    run([*GIT, "commit", "-qm", "notes"], notes)
    with store_of(folder / "store", notes) as world, store_of(folder / "idle", folder / "git/refs") as idle:
        with world.session("agent:scout") as agent:
            for file in sorted(notes.glob("*/*.md"))[::2]:
                path = ("Wiki", *file.relative_to(notes).parts)
                writes.replace(agent, path, edited(rng, file.read_text()).encode())
        ours = [[MOUNTCTL, "--store", each.store.folder, "review", "--diff"] for each in (world, idle)]
        assert run(ours[0]).count(b" landed edit ") == run(["git", "diff"], notes).count(b"\ndiff --git") + 1
        took = net_times(notes, ours=ours, git=(["git", "diff"], ["git", "diff", "--", "absent"]))
    return Row(f"`review --diff` of {FILES:,} changed files", took["ours"], "`git diff`", took["git"], 5)


def many_revisions(folder):
    rng, notes = random.Random(2), folder / "notes"
    notes.mkdir(parents=True)
    text, commits = note(rng), []
    with store_of(folder / "store", notes) as world, world.session("agent:scout") as agent:
        world.put("Wiki/long.md", text)
        world.put("Wiki/short.md", "one\n")
        for number in range(REVISIONS):
            text = edited(rng, text)
            writes.replace(agent if number % 2 else world.owner, ("Wiki", "long.md"), text.encode())
            files = {"long.md": text} | ({"short.md": "one\n"} if number == REVISIONS - 1 else {})
            commits.append(
                f"commit refs/heads/main\ncommitter bench <bench@example.org> {number} +0000\ndata 0\n"
            )
            commits += (f"M 644 inline {name}\ndata {len(data)}\n{data}\n" for name, data in files.items())
        (folder / "commits").write_text("".join(commits))
        run("git init -q --bare -b main git && git -C git fast-import --quiet < commits", folder)
        names = ("long.md", "short.md")
        took = net_times(
            folder / "git",
            ours=[[MOUNTCTL, "--store", world.store.folder, "blame", f"Wiki/{name}"] for name in names],
            git=[["git", "blame", "main", "--", name] for name in names],
        )
    return Row(f"`blame` of {REVISIONS:,} revisions", took["ours"], "`git blame`", took["git"], 3)
