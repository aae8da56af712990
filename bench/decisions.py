"""Review with 10,000 changes waiting, and what a large decision costs the other agents."""

from contextlib import ExitStack

from bench.files import GIT
from bench.rig import MOUNTCTL, Row, race, run, store_of, timed, worst_append_during, write_notes
from sharedosfs import Store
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
        yield checkout(world, folder)
        yield marked_read(world, min(files))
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


def checkout(waiting, folder):
    """Git goes back and forth between two branches in a part of the notes that no agent has touched."""
    write_notes(folder / "quiet-notes", MANY)
    with store_of(folder / "quiet", folder / "quiet-notes") as quiet:
        sides = {}
        for name, world in (("waiting", waiting), ("quiet", quiet)):
            write_notes(tree := world.plain("Raw"), FEW + 1)
            git = f"{GIT} --git-dir='{folder}/{name}.git' --work-tree=."
            commit = f"{git} add .; {git} commit -qm notes"
            run(
                f"{git} init -qb b0; {commit}; {git} checkout -qb b1; sed -i '3s/^/new /' */*.md; {commit}",
                tree,
            )
            world.store.notice_outside_edits()

            def switch(number, world=world, git=git, tree=tree):
                run(f"{git} checkout -q b{number % 2}", tree)
                return timed(world.store.notice_outside_edits)

            sides[name] = switch
        took = race(sides, 5)
    work = f"noticing a checkout of {FEW:,} files, with {MANY:,} lines waiting"
    return Row(work, took["waiting"], "with none", took["quiet"], 1.5)


def marked_read(world, marked):
    world.put("Wiki/plain.md", world.read("/".join(marked)).replace("one more", "the last"))
    with Store(world.store.folder) as store:
        scout = store.as_actor("agent:scout")

        def read(path):
            return scout.call("files.read", {"path": path})["output"]

        paths = {"marked": "/".join(marked), "plain": "Wiki/plain.md"}
        assert ["unreviewed" in read(path) for path in paths.values()] == [True, False]
        took = race({name: lambda _, path=path: timed(read, path) for name, path in paths.items()}, 500)
    return Row("`files_read` of a marked note", took["marked"], "an unmarked one", took["plain"], 1.3)


def stall(world, verdict, state):
    worst, took = worst_append_during(world, [MOUNTCTL, "--store", world.store.folder, verdict, "--all"])
    assert review.changes(world.store) == []
    return Row(f"worst append during `{verdict}` of {MANY:,} {state}", worst, "that command", took, 0.05)


def appends(world):
    def each_takes(count):
        path = ("Memory", f"{count}.md")
        writes.create(world.owner, path, b"")
        return timed(lambda: [writes.append(world.owner, path, b"a line\n") for _ in range(count)]) / count

    return Row(f"an append, of {MANY:,} to one file", each_takes(MANY), f"of {FEW:,}", each_takes(FEW), 1.5)
