"""Review with 10,000 changes waiting, and what a large decision costs the other agents."""

import os
import threading
from contextlib import ExitStack

from bench.rig import MOUNTCTL, Row, race, run, store_of, timed, write_notes
from sharedosfs.admin import review
from sharedosfs.admin.access.rules import add_rules
from sharedosfs.gateway.ops import writes
from sharedosfs.policy.rules import RuleKind

MANY, FEW = 10_000, 1_000
#: One actor may have 5,000 files held.
AUTHORS = ("agent:one", "agent:two", "agent:three")


def measure(folder):
    with ExitStack() as stack:
        worlds = {}
        for count in (FEW, MANY):
            write_notes(folder / f"notes{count}", count)
            worlds[count] = world = stack.enter_context(
                store_of(folder / f"s{count}", folder / f"notes{count}")
            )
            for author in AUTHORS:
                world.grant(author, "Wiki", "editor")
            files = change_all(world)
        yield from listing(worlds, min(files))
        yield stall(world, "reject", "landed")
        change_all(world)
        yield stall(world, "accept", "landed")
        add_rules(world.store, RuleKind.HOLD, ["Wiki"])
        for verdict in ("reject", "accept"):
            change_all(world)
            yield stall(world, verdict, "held")
        yield appends(worlds[FEW])


def mountctl(world, *arguments):
    return run([MOUNTCTL, "--store", world.store.folder, *arguments])


def change_all(world):
    with world.store.read() as catalog:
        files = [entry.path for entry in catalog.walk(("Wiki",)) if entry.kind == "file"]
    for number, author in enumerate(AUTHORS):
        with world.session(author) as session:
            for path in files[number :: len(AUTHORS)]:
                writes.append(session, path, b"one more line\n")
    return files


def listing(worlds, file):
    for name, arguments in {"review ONE-FILE": ("review", "/".join(file)), "status": ("status",)}.items():
        sides = {n: lambda _, w=w, a=arguments: timed(mountctl, w, *a) for n, w in worlds.items()}
        took = race(sides, 5)
        yield Row(f"`{name}` with {MANY:,} waiting", took[MANY], f"with {FEW:,}", took[FEW], 1.5)


def stall(world, verdict, state):
    waits, ended = [], threading.Event()
    world.put("Memory/log.md", "")

    def append():
        with world.session("human:owner") as session:
            while not ended.wait(0.01):
                waits.append(timed(writes.append, session, ("Memory", "log.md"), b"line\n"))

    os.sync()
    (thread := threading.Thread(target=append)).start()
    try:
        took = timed(mountctl, world, verdict, "--all")
    finally:
        ended.set()
        thread.join()
    assert review.changes(world.store) == []
    return Row(f"worst append during `{verdict}` of {MANY:,} {state}", max(waits), "that command", took, 0.05)


def appends(world):
    def each_takes(count):
        path = ("Memory", f"{count}.md")
        writes.create(world.owner, path, b"")
        return timed(lambda: [writes.append(world.owner, path, b"a line\n") for _ in range(count)]) / count

    return Row(f"an append, of {MANY:,} to one file", each_takes(MANY), f"of {FEW:,}", each_takes(FEW), 1.5)
