"""The PostgreSQL engine beside the local one, through real mounts.

    python bench/postgres.py

It starts a private server that syncs every commit to the disk that also holds the local store. The two
engines take turns within each measurement, so that a change in the machine's load affects both.
"""

import itertools
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from sharedosfs.admin import copying, indexing
from sharedosfs.gateway.ops.finding import search
from sharedosfs.gateway.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.store.settings import Patterns
from sharedosfs.store.store import Store
from tests.postgres_server import Server
from tests.world import Mounted

WORDS = ["".join(letters) for letters in itertools.product("bdfklmnprst", "aeiou", "lnrst", "aeo")]
GREPPED_NOTES, SEARCHED_NOTES = 1000, 200
WRITERS = (1, 4, 16)
CHANCE = random.Random(8)


def note(words):
    return " ".join(CHANCE.choices(WORDS, k=words)) + "\n"


def make_stores(folder, server):
    """The same notes on both engines. Returns each store's folder, and the mode in which search runs."""
    local, postgres = folder / "local", folder / "postgres"
    with Store.create(local) as store:
        # Only Memory is searched. Indexing the rest would run beside the measurements.
        store.update_settings(store.settings._replace(no_index=Patterns(["Raw/", "Workspace/"])))
        for number in range(GREPPED_NOTES):
            path = local / f"Raw/{number // 50}/{number}.md"
            path.parent.mkdir(exist_ok=True)
            path.write_text(note(400))
        for number in range(SEARCHED_NOTES):
            (local / f"Memory/{number}.md").write_text(note(30))
        copying.copy(store, postgres, server.new_database())
    for each in (local, postgres):
        with Store.open(each) as store, Session(store, OWNER) as session:
            indexing.update(store, wait=True)
            mode = search(session, ("Memory",), WORDS[0]).mode
            indexing.stop(store)
    return (local, postgres), mode


def compare(title, mounts, work, rounds, target, repeat=1):
    times = {mount: [] for mount in mounts}
    for _ in range(rounds + 1):
        for mount in mounts:
            began = time.perf_counter()
            for _ in range(repeat):
                work(mount)
            times[mount].append((time.perf_counter() - began) / repeat)
    local, postgres = (median(taken[1:]) * 1000 for taken in times.values())
    verdict = "met" if postgres <= target * local else "MISSED"
    print(
        f"{title:36}{local:9.2f} ms{postgres:9.2f} ms{postgres / local:7.2f}x  (at most {target}x: {verdict})"
    )


def grep(mount):
    subprocess.run(["grep", "-r", "-c", WORDS[0], mount / "Raw"], stdout=subprocess.DEVNULL, check=True)


def ask(mount):
    (mount / f"Memory/.search/{note(3).strip()}").read_bytes()


def save(mount, name="note"):
    """A file is published after its close returns, so the `stat` that waits for that is timed too."""
    path = mount / f"Workspace/{name}.md"
    path.write_text(note(400))
    path.stat()


def saves_a_second(mounts, seconds):
    def write(number):
        done = 0
        while time.perf_counter() < began + seconds:
            save(mounts[number], f"writer {number} of {len(mounts)}")
            done += 1
        return done

    began = time.perf_counter()
    with ThreadPoolExecutor(len(mounts)) as threads:
        return sum(threads.map(write, range(len(mounts)))) / (time.perf_counter() - began)


def mount(cleanup, store):
    mounted = Mounted(store, Path(tempfile.mkdtemp(dir=store.parent)), "actor=human:owner")
    cleanup.callback(mounted.unmount)
    return mounted


def measure_writers(store):
    """Each writer has a mount and a file of its own."""
    with Store.open(store) as opened:
        indexing.set_model(opened, "none")
        indexing.stop(opened)
    rates, mounts = {}, []
    with ExitStack() as cleanup, ThreadPoolExecutor(4) as starters:
        for count in WRITERS:
            mounts += starters.map(lambda _: mount(cleanup, store), range(count - len(mounts)))
            saves_a_second(mounts, 0.3 + count / 12)
            rates[count] = saves_a_second(mounts, 1.5)
    return rates


def commits_a_second(folder):
    """Writers take turns, so one process that does nothing else shows the most that a store can take."""
    with Store.open(folder) as store:
        began = time.perf_counter()
        for number in range(300):
            with store.engine.write(durable=True) as writer:
                writer.put("uses", b"bench", b"%d" % number)
        return 300 / (time.perf_counter() - began)


def main():
    with Server(fsync=True) as server, tempfile.TemporaryDirectory(dir=server.folder.parent) as folder:
        stores, mode = make_stores(Path(folder), server)
        print(f"{'':36}{'local':>12}{'postgres':>12}")
        with ExitStack() as cleanup:
            mounts = [mount(cleanup, store) for store in stores]
            compare(f"search ({mode}), {SEARCHED_NOTES} notes", mounts, ask, 40, 1.5)
            compare(f"warm grep -r, {GREPPED_NOTES} notes", mounts, grep, 7, 1.5)
            compare("save of 2 KB", mounts, save, 15, 3, repeat=8)
            for store in stores:
                mount(cleanup, store)
            time.sleep(2)
            compare("save of 2 KB, beside an idle mount", mounts, save, 15, 3, repeat=8)
        local, postgres = (measure_writers(store) for store in stores)
        for count in local:
            print(f"{f'saves a second, {count} writing':36}{local[count]:9.0f}   {postgres[count]:9.0f}")
        local, postgres = map(commits_a_second, stores)
        print(f"{'bare commits a second':36}{local:9.0f}   {postgres:9.0f}")


if __name__ == "__main__":
    main()
