"""What rules cost: 20 of them that hide 1,000 of 10,000 notes, against none; and making the first."""

import random
import shutil
from contextlib import ExitStack

from bench.rig import (
    LAST_RELEASE,
    MOUNTCTL,
    RARE_WORD,
    Row,
    mountctl_line,
    note,
    race,
    race_command,
    run,
    store_of,
    timed,
    write_notes,
)
from sharedosfs.admin.access import rules
from sharedosfs.admin.upkeep import indexes
from sharedosfs.gateway.ops import grep, searches
from sharedosfs.policy.rules import RuleKind
from sharedosfs.text.labels import read_labels

NOTES = 10_000
LIMIT = 1.1
SAVES = 100
#: With the four below, 500 notes by their folders, and 500 that lie scattered.
FOLDERS = [f"Wiki/{number:04}" for number in range(95, 100)]
SCATTERED = ["tag:private", "tag:health", "property:share=false", "*.secret.md"]
IDLE = [
    *(f"tag:{name}" for name in ("diary", "money", "family/ann")),
    *("property:private", "property:visibility=none"),
    *("Wiki/**/drafts/", "*.key", ".env", "Wiki/*/scan-????.pdf", "Workspace/secrets", "Memory/owner.md"),
]


def make_private(folder, every):
    """Gives every so-manyth note one of the marks that SCATTERED looks for."""
    for number, file in enumerate(sorted(folder.glob("*/*.md"))[: NOTES - 500 : every]):
        text = file.read_text()
        if number % 4 == 3:
            file.rename(file.with_suffix(".secret.md"))
        else:
            file.write_text(
                (f"{text}#private\n", f"{text}#health\n", f"---\nshare: false\n---\n{text}")[number % 4]
            )


def everyday_work(folder):
    write_notes(notes := folder / "notes", NOTES)
    make_private(notes, every=19)
    shutil.copytree(notes, folder / "twin")
    with ExitStack() as stack:
        worlds = {
            name: stack.enter_context(store_of(folder / name, folder / source, indexed=True))
            for name, source in (("rules", "notes"), ("none", "twin"))
        }
        added = rules.add_rules(worlds["rules"].store, RuleKind.HIDE, [*FOLDERS, *SCATTERED, *IDLE]).added
        assert (len(added), sum(each.files for each in added)) == (20, 1_000)
        for world in worlds.values():
            world.drop_model()
            indexes.update(world.store, wait=True)
            indexes.stop(world.store)
        mounts = {name: world.mount("agent:scout").path for name, world in worlds.items()}
        agents = {name: stack.enter_context(world.session("agent:scout")) for name, world in worlds.items()}

        def row(work, times):
            return Row(work, times["rules"], "no rules", times["none"], LIMIT)

        def call(work):
            return race(
                {name: lambda _, agent=agent: timed(work, agent) for name, agent in agents.items()}, 9
            )

        yield row("`grep -r` through a mount", race_command(f"grep -r {RARE_WORD} Wiki", mounts, 3))
        yield row("the `grep` tool", call(lambda agent: grep.grep(agent, ("Wiki",), RARE_WORD)))
        yield row("search", call(lambda agent: searches.search(agent, (), "garden budget", mode="keyword")))
        query = "for n in $(seq 20); do cat '.search/garden budget '$n; done"
        yield row("search through a mount", race_command(query, mounts, 9, per=20))
        for writer in ("agent", "owner"):
            (folder / f"{writer}.txt").write_text(note(random.Random(writer)))
        save = f"""text=$(cat {folder}/NAME.txt); file=Wiki/0001/NAME.md
            for n in $(seq {SAVES}); do echo "$text ROUND $n" > $file; done; sync $file"""
        yield row("an agent's save", race_command(save.replace("NAME", "agent"), mounts, 15, per=SAVES))
        owners = {name: world.mount().path for name, world in worlds.items()}
        yield row("the owner's save", race_command(save.replace("NAME", "owner"), owners, 15, per=SAVES))


def first_rule(folder, count, *, with_index):
    """The seconds that `hide` takes, and that keyword indexing does."""
    write_notes(notes := folder / f"notes-{count}", count)
    for file in sorted(notes.glob("*/*.md"))[::10]:
        file.write_text(file.read_text() + "#private\n")
    with store_of(folder / f"store-{count}", notes, grants=3, indexed=True) as world:
        world.drop_model()
        mountctl = [MOUNTCTL, "--store", world.store.folder]
        hiding = timed(run, [*mountctl, "hide", "tag:private"])
        return hiding, timed(run, [*mountctl, "index", "--wait"]) if with_index else None


def earlier_first_rule(folder):
    mountctl = mountctl_line(folder / "earlier-store", LAST_RELEASE)
    run(f"{mountctl} init --root Wiki='{folder}/notes-{NOTES}' 2> /dev/null")
    return timed(run, f"{mountctl} hide tag:private")


def signs():
    """Each note names the tag, so that it cannot be passed over at a glance."""

    def judging(text):
        text = f"{text[: 10**7]}\nprivate\n"
        return lambda _: timed(read_labels, "md", text.encode(), frozenset({"private"}))

    prose = note(random.Random(0), 10**5) * 100
    took = race({"prose": judging(prose), **{sign: judging(sign * 10**7) for sign in "#[:"}}, 3)
    for sign in "#[:":
        yield Row(f"judging 10 MB of `{sign}`", took[sign], "of prose", took["prose"], 5)


def measure(folder):
    yield from everyday_work(folder)
    hiding, keyword_indexing = first_rule(folder, NOTES, with_index=True)
    yield Row("a first `hide tag:private`", hiding, "keyword indexing", keyword_indexing, 1)
    yield Row("a first `hide tag:private`", hiding, f"{LAST_RELEASE}'s", earlier_first_rule(folder), 1)
    yield from signs()
    larger, _ = first_rule(folder, 10 * NOTES, with_index=False)
    yield Row("the same with 100,000 notes", larger, "10,000", hiding, 12)
