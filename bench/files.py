"""Everyday work on 10,000 notes, beside filesystems that check and keep nothing."""

import os
import random
import shlex
import sys
from contextlib import ExitStack

from bench.rig import (
    FIRST_RELEASE,
    MOUNTCTL,
    RARE_WORD,
    Row,
    bindfs,
    gocryptfs,
    megabytes,
    mountctl_line,
    note,
    race,
    race_command,
    run,
    store_of,
    timed,
    write_notes,
)

NOTES, SAVES, REPOSITORY_FILES, LINES = 10_000, 300, 2_000, 10_000
GIT = "git -c user.name=a -c user.email=a@b -c gc.auto=0 -c safe.directory='*'"


def measure(folder):
    plain = folder / "plain"
    write_notes(plain / "Wiki", NOTES)
    (plain / "Workspace").mkdir()
    with ExitStack() as stack:
        world = stack.enter_context(store_of(folder / "ours", plain / "Wiki", guarded=True))
        mounted = world.mount("agent:scout")
        places = {
            "ours": mounted.path,
            "bindfs": stack.enter_context(bindfs(plain, folder / "bindfs")),
            "gocryptfs": stack.enter_context(gocryptfs(folder / "cipher", folder / "gocryptfs")),
        }
        run(["cp", "-r", plain / "Wiki", places["gocryptfs"]])
        os.sync()
        yield from reading(places)
        yield Row("memory after grep and ls", megabytes(mounted.process.pid), "80 MB", 80, 1, "MB")
        del places["gocryptfs"]
        yield from starting(world, folder)
        yield from saving(places, folder)
        yield from git(places, folder)
        yield from large_file(places, mounted)
        yield from long_log(world, mounted)


def reading(places):
    """In the folders that are not hidden."""
    for tool, limit in (("grep -r", 1.2), ("rg", 2)):
        took = race_command(f"{tool} {RARE_WORD} Wiki/00[1-9]?", places, 7, per=NOTES * 0.9)
        yield Row(f"warm {tool}, a file", took["ours"], "gocryptfs", took["gocryptfs"], 1)
        yield Row(f"warm {tool}, a file", took["ours"], "bindfs", took["bindfs"], limit)
    took = race_command("ls -lR Wiki", places, per=NOTES)
    yield Row("ls -lR, a file", took["ours"], "bindfs", took["bindfs"], 1)


def starting(world, folder):
    command = [MOUNTCTL, "--store", world.store.folder]

    def mount(_):
        took = timed(run, [*command, "mount", folder / "again", "--as", "agent:scout"])
        run([*command, "umount", folder / "again"])
        return took

    stat = [*command, "stat", "--as", "agent:scout", "Wiki/0001/note-000100.md"]
    imports = [sys.executable, "-c", "import pyfuse3, trio, lmdb"]
    took = race(
        {"mount": mount, "stat": lambda _: timed(run, stat), "import": lambda _: timed(run, imports)}, 7
    )
    yield Row("mounting an unchanged store", took["mount"], "the imports", took["import"], 3)
    yield Row("mountctl stat", took["stat"], "the imports", took["import"], 1.5)
    first = mountctl_line(folder / "first-store", FIRST_RELEASE)
    run(
        f"{first} init 2> /dev/null; {first} grant agent:scout Wiki reader; echo a | {first} create Wiki/a.md"
    )
    ours = shlex.join(map(str, [sys.executable, "-m", "mountctl", *stat[1:]]))
    took = race(
        {
            "ours": lambda _: timed(run, ours),
            "first": lambda _: timed(run, f"{first} stat --as agent:scout Wiki/a.md"),
        },
        15,
    )
    yield Row("mountctl stat", took["ours"], f"{FIRST_RELEASE}'s", took["first"], 1)


def save_notes(folder, number, count=SAVES):
    """Seconds a save. Reading the last one back waits until it is published."""
    script = f'for n in $(seq {count}); do echo "note $n $RANDOM" > {number}-$n.md; done'
    return timed(run, f"{script}; read < {number}-{count}.md", folder) / count


def save_and_read(folder, number, count=SAVES // 3):
    """Seconds a save. Each is read back at once, so that none can share its commit with the next."""
    script = (
        f'for n in $(seq {count}); do echo "note $n $RANDOM" > r{number}-$n.md; read < r{number}-$n.md; done'
    )
    return timed(run, script, folder) / count


def saving(places, folder):
    run(f"{GIT} init -q notes", folder)
    commit = (
        f"for n in $(seq 30); do echo $RANDOM > ROUND-$n.md; {GIT} add ROUND-$n.md; {GIT} commit -qm x; done"
    )
    contenders = {
        name: lambda n, place=place: save_notes(place / "Workspace", n) for name, place in places.items()
    }
    for name, place in places.items():
        contenders[f"{name} alone"] = lambda n, place=place: save_and_read(place / "Workspace", n)
    contenders["git"] = lambda n: timed(run, commit.replace("ROUND", str(n)), folder / "notes") / 30
    took = race(contenders)
    yield Row("saving small notes, each", took["ours"], "bindfs", took["bindfs"], 5)
    yield Row("saving small notes, each", took["ours"], "git add and commit", took["git"], 1 / 3)
    yield Row("saving one and reading it back", took["ours alone"], "bindfs", took["bindfs alone"], 12)
    yield Row("saving one and reading it back", took["ours alone"], "git add and commit", took["git"], 1 / 3)


def git(places, folder):
    write_notes(folder / "origin", REPOSITORY_FILES)
    run(f"{GIT} init -q; {GIT} add .; {GIT} commit -qm notes; {GIT} gc -q", folder / "origin")
    took = race_command(f"{GIT} clone -q '{folder}/origin' Workspace/cloneROUND", places, 3, warm=False)
    yield Row("git clone of 2,000 files", took["ours"], "bindfs", took["bindfs"], 6)
    took = race_command(f"{GIT} -C Workspace/clone1 status", places, 7)
    yield Row("git status in it", took["ours"], "bindfs", took["bindfs"], 2)


def large_file(places, mounted):
    before = megabytes(mounted.process.pid)
    with open(f"/proc/{mounted.process.pid}/clear_refs", "w") as peak:
        peak.write("5")
    block = random.Random(0).randbytes(1 << 20)
    for place in places.values():
        with (place / "Workspace/large").open("wb") as file:
            file.writelines([block] * 1024)
    os.sync()
    read = "dd if=Workspace/large of=/dev/null bs=1M status=none"
    warm = race_command(read, places, 3)
    yield Row("reading 1 GiB, warm", warm["ours"], "bindfs", warm["bindfs"], 1.5)
    # This drops the mount's own pages, so that every byte passes through its process.
    cold = race_command(f"dd if=Workspace/large iflag=nocache count=0 status=none; {read}", places, 3)
    yield Row("reading 1 GiB through the process", cold["ours"], "bindfs", cold["bindfs"], 1.5)
    yield Row(
        "memory added by copying 1 GiB",
        megabytes(mounted.process.pid, "VmHWM") - before,
        "100 MB",
        100,
        1,
        "MB",
    )


def long_log(world, mounted):
    rng = random.Random(1)

    def append(name, count):
        def lines():
            for text in texts:
                with (mounted / "Workspace" / name).open("a") as log:
                    log.write(text)

        texts = [note(rng, 100)[:-1].replace("\n", " ") + "\n" for _ in range(count)]
        return timed(lines) / count

    before = history_bytes(world)
    append("long.log", LINES)
    kept = history_bytes(world) - before

    def young(number):
        append(f"{number}.log", 50)
        return append(f"{number}.log", 100)

    took = race({"old": lambda _: append("long.log", 100), "young": young}, 7)
    yield Row("the 10,000th append", took["old"], "the 100th", took["young"], 1.5)
    yield Row("a log's history", kept / 1e6, "the log", LINES * 100 / 1e6, 5, "MB")


def history_bytes(world):
    """The packs, and the catalog's pages but for the audit log's."""
    world.stat("Workspace")
    with world.store.engine.read() as reader:
        tables = [reader.transaction.stat(reader._tables[name]) for name in ("changes", "history", "places")]
    pages = sum(
        (each["branch_pages"] + each["leaf_pages"] + each["overflow_pages"]) * each["psize"]
        for each in tables
    )
    return pages + sum(file.stat().st_size for file in (world.store.state / "packs").iterdir())
