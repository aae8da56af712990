"""The PostgreSQL engine through real mounts: beside the local engine, and as its mounts grow in number.

A private server syncs every commit to the disk that also holds the local store.
"""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from bench.rig import WORDS, Row, note, race, race_command, timed, write_notes
from sharedosfs.admin.upkeep import indexes, store_copy
from sharedosfs.store.settings import Patterns
from sharedosfs.store.store import Store
from tests.postgres_server import Server
from tests.world import World

GREPPED_NOTES, SEARCHED_NOTES = 1000, 200
WRITERS, IDLE_MOUNTS = 16, 20
SECONDS_A_ROUND = 1.5
#: What a flush takes on a network disk, or with a synchronous standby in another zone.
SLOW_FLUSH_MS = 5

_TEXT = note(random.Random(8))
_serials = itertools.count()


def measure(folder):
    with Server(fsync=True) as server:
        yield from _beside_the_local_engine(folder, server)
        yield from _with_many_mounts(folder, server)


def _beside_the_local_engine(folder, server):
    for name in ("local", "postgres"):
        (folder / name).mkdir()
    write_notes(folder / "local/store/Raw", GREPPED_NOTES)
    write_notes(folder / "local/store/Memory", SEARCHED_NOTES, size=200)
    with ExitStack() as cleanup:
        local = cleanup.enter_context(World.on("local", folder / "local"))
        # Only Memory is searched. Indexing the rest would run beside the measurements.
        local.store.update_settings(local.store.settings._replace(no_index=Patterns(["Raw/", "Workspace/"])))
        store_copy.copy(local.store, folder / "postgres/store", server.new_database())
        postgres = cleanup.enter_context(World(folder / "postgres", Store.open(folder / "postgres/store")))
        worlds = {"local": local, "postgres": postgres}
        for world in worlds.values():
            indexes.update(world.store, wait=True)
            indexes.stop(world.store)
        mounts = {name: world.mount() for name, world in worlds.items()}

        def row(work, times, limit):
            return Row(work, times["postgres"], "the local engine", times["local"], limit)

        searches = {name: partial(_search, mount) for name, mount in mounts.items()}
        yield row(f"Hybrid search, {SEARCHED_NOTES} notes", race(searches, 40), 1.5)
        grep = race_command("grep -r -c plan Raw", mounts, 7)
        yield row(f"Warm `grep -r`, {GREPPED_NOTES:,} notes", grep, 1.5)
        saves = {name: partial(_time_a_save, [mount / "Workspace"], 0.1) for name, mount in mounts.items()}
        yield row("Save of 2 KB", race(saves, 11), 3)
        for world in worlds.values():
            world.mount()
        time.sleep(2)
        yield row("The same, beside a mount that may hold it", race(saves, 11), 3)


def _with_many_mounts(folder, server):
    with _team(folder / "alone", server) as alone, _team(folder / "crowd", server) as crowd:
        one, many = _add_agents(alone, 1), _add_agents(crowd, WRITERS)

        def row(work, writers, limit):
            contenders = {"alone": one, "crowd": writers}
            times = race(
                {name: partial(_time_a_save, each, SECONDS_A_ROUND) for name, each in contenders.items()}
            )
            return Row(work, times["crowd"], "one mount alone", times["alone"], limit)

        yield row(f"Time a save, in all, of {WRITERS} writers in their own folders", many, 1 / 0.8)
        with _slow_flushes(server):
            yield row(f"The same, where a flush takes {SLOW_FLUSH_MS} ms", many, 1 / 0.8)
        _add_agents(crowd, IDLE_MOUNTS + 1 - WRITERS)
        yield row(f"Save beside {IDLE_MOUNTS} idle mounts with other grants", many[:1], 1.5)
        for number in range(len(crowd.mounts)):
            crowd.grant(f"agent:a{number}", "Workspace", "reader")
        yield row(f"Save beside {IDLE_MOUNTS} idle mounts that may read it", many[:1], 1.5)
        # No target: it shows what the rows above are spared.
        yield row(f"Time a save of {WRITERS} writers that may read each other's", many, float("inf"))


@contextmanager
def _team(folder, server):
    folder.mkdir()
    with World(folder, Store.create(folder / "store", engine=server.new_database())) as world:
        world.store.update_settings(world.store.settings._replace(no_index=Patterns(["Workspace/"])))
        indexes.set_model(world.store, "none")
        indexes.stop(world.store)
        yield world


def _add_agents(world, count):
    """Each gets a folder, a grant on it and a mount. Returns the folders, as their agents see them."""
    names = [f"a{len(world.mounts) + number}" for number in range(count)]
    for name in names:
        world.put(f"Workspace/{name}/note.md", "")
    mounts = [world.agent(name, f"Workspace/{name}", "editor", "guard=stale") for name in names]
    # A mount starts its indexer a moment after it is ready.
    time.sleep(2)
    return [mount / "Workspace" / name for mount, name in zip(mounts, names, strict=True)]


@contextmanager
def _slow_flushes(server):
    """The server sleeps before each flush, which then takes along all that has been committed meanwhile."""
    server.configure(commit_siblings=0, commit_delay=SLOW_FLUSH_MS * 1000)
    yield
    server.configure(commit_delay=0)


def _search(mount, number):
    query = " ".join(random.Random(number).choices(WORDS, k=3))
    return timed((mount / f"Memory/.search/{query}").read_bytes)


def _time_a_save(folders, seconds, _round):
    """One writer in each folder. A file is published after its close, so a `stat` waits for that."""

    def write(folder):
        saves = 0
        while time.perf_counter() < began + seconds:
            (folder / "note.md").write_text(f"{next(_serials):08}{_TEXT}")
            (folder / "note.md").stat()
            saves += 1
        return saves

    began = time.perf_counter()
    with ThreadPoolExecutor(len(folders)) as threads:
        saves = sum(threads.map(write, folders))
    return (time.perf_counter() - began) / saves
