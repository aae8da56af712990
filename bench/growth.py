"""Each input at one size and at ten times that size. Costs per file should hardly grow."""

from contextlib import ExitStack

from bench.files import save_notes
from bench.rig import (
    MOUNTCTL,
    RARE_WORD,
    Row,
    index_with_generated_vectors,
    megabytes,
    race,
    run,
    store_of,
    timed,
    write_notes,
)
from bench.searching import time_searches
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import Address

LIMIT = 1.5


def measure(folder):
    for name, grow in (
        ("notes", many_notes),
        ("flat", one_folder),
        ("grants", many_grants),
        ("past", long_past),
    ):
        (folder / name).mkdir()
        with ExitStack() as stack:
            yield from grow(folder / name, stack)


def compare(work, what, small, large, rounds=3):
    took = race({"small": small, "large": large}, rounds)
    return Row(f"{work}, {what[1]}", took["large"], what[0], took["small"], LIMIT)


def everyday(mounts, counts, what, saves_in="Workspace"):
    for work, command in (("grep -r", f"grep -r {RARE_WORD} Wiki"), ("ls -lR", "ls -lR Wiki")):
        sides = (
            lambda _, m=m, n=n, c=command: timed(run, c, m) / n for m, n in zip(mounts, counts, strict=True)
        )
        yield compare(work, what, *sides)
    yield compare("saving", what, *(lambda n, m=m: save_notes(m / saves_in, n, 200) for m in mounts), 5)


def stores(folder, stack, counts, *, per_folder=100, size=2048, grants=(20, 20), indexed=False):
    for number, count in enumerate(counts):
        write_notes(folder / f"notes{number}", count, per_folder, size)
        made = store_of(
            folder / str(number),
            folder / f"notes{number}",
            grants=grants[number],
            indexed=indexed,
            guarded=True,
        )
        yield stack.enter_context(made)


def many_notes(folder, stack):
    counts, what = (10_000, 100_000), ("10,000", "100,000 notes")
    worlds = list(stores(folder, stack, counts, indexed=True))
    for world in worlds:
        index_with_generated_vectors(world)
    mounts = [world.mount("agent:scout") for world in worlds]
    yield from everyday(mounts, counts, what)
    yield compare(
        "searching 100 files", what, *(lambda _, m=m: time_searches(m / "Wiki/0042") for m in mounts), 7
    )
    rg = ["rg", RARE_WORD, folder / "notes1"]
    took = race({"ours": lambda _: time_searches(mounts[1].path), "rg": lambda _: timed(run, rg)})
    yield Row("searching 100,000 notes", took["ours"], "plain rg", took["rg"], 0.03)
    further = worlds[1].mount("agent:scout")
    time_searches(further.path)
    index = mapped_megabytes(further.process.pid, worlds[1].store.state / "documents")
    yield Row(
        "index that a second mount does not share",
        index["Private"],
        "its mapped index",
        index["Rss"],
        0.1,
        "MB",
    )
    yield Row(
        "memory after searching 100,000 notes",
        megabytes(further.process.pid, "RssAnon"),
        "250 MB",
        250,
        1,
        "MB",
    )


def mapped_megabytes(pid, folder):
    totals, counts = {"Rss": 0.0, "Private": 0.0}, False
    with open(f"/proc/{pid}/smaps") as lines:
        for line in lines:
            name, value, *_ = line.split()
            if not name.endswith(":"):
                counts = str(folder) in line
            elif counts and name in ("Rss:", "Private_Clean:", "Private_Dirty:"):
                totals[name[:-1].partition("_")[0]] += int(value) * 1024 / 1e6
    return totals


def one_folder(folder, stack):
    counts = (5_000, 50_000)
    mounts = [world.mount("agent:scout") for world in stores(folder, stack, counts, per_folder=50_000)]
    yield from everyday(mounts, counts, ("5,000", "50,000 in one folder"), "Wiki/0000")


def many_grants(folder, stack):
    counts = (10_000, 10_000)
    mounts = [world.mount("agent:scout") for world in stores(folder, stack, counts, grants=(100, 1000))]
    yield from everyday(mounts, counts, ("100", "1,000 grants"))


def long_past(folder, stack):
    worlds = list(stores(folder, stack, (100, 100)))
    mounts = [world.mount("agent:scout") for world in worlds]
    rewrite = 'for n in $(seq {}); do echo "$n $RANDOM" > Workspace/a.md; done; read < Workspace/a.md'
    for mounted, count in zip(mounts, (1_000, 10_000), strict=True):
        run(rewrite.format(count), mounted)

    def commands(*arguments):
        return (lambda _, w=w: timed(run, [MOUNTCTL, "--store", w.store.folder, *arguments]) for w in worlds)

    what = ("1,000", "10,000 revisions")
    yield compare("log --limit 20", what, *commands("log", "Workspace/a.md", "--limit", "20"), 7)
    yield compare(
        "saving", what, *(lambda _, m=m: timed(run, rewrite.format(100), m) / 100 for m in mounts), 5
    )
    for world, count in zip(worlds, (100_000, 1_000_000), strict=True):
        fill_audit(world, count)
    what = ("100,000", "1,000,000 records")
    for option in (["--actor", "agent:rare"], ["--denied"], ["--path", "Raw/rare.md"]):
        yield compare(f"audit {option[0]}", what, *commands("audit", *option), 7)


def fill_audit(world, count):
    """Generated reads by one agent, among which another is refused 20 times."""
    with Session(world.store, Address("agent", "scout")) as busy, world.session("agent:rare") as rare:
        grant = busy.access.grants[-1]
        for number in range(count):
            path = ("Wiki", f"{number // 100 % 100:04}", f"note-{number % 10_000:06}.md")
            busy.audit.add(busy.audit.record("succeeded", "read", path, grant))
            if number % (count // 20) == 0:
                rare.audit.add(
                    rare.audit.record("denied", "read", ("Raw", "rare.md"), reason="no_matching_grant")
                )
                rare.audit.flush()
