"""Killing a process at every step of a change, and at random under load."""

import fcntl
import itertools
import multiprocessing
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sharedosfs.admin.upkeep import fsck, indexes, maintenance
from sharedosfs.gateway.history import feed, restore, revisions, snapshots
from sharedosfs.gateway.ops import moves, searches, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.store import Store
from tests.proof import patient, tripwire
from tests.proof.sequences import LONG
from tests.world import World, eventually, require

NOTE, FOLDER = ("Wiki", "d", "a.md"), ("Wiki", "d")
BEFORE = {"d/a.md": "second walrus", "d/b.md": "other"}


def index(session):
    indexes.update(session.store, rebuild=True)


OPERATIONS = {
    "create": (lambda s: writes.create(s, ("Wiki", "n", "c.md"), b"new"), BEFORE | {"n/c.md": "new"}),
    "replace": (lambda s: writes.replace(s, NOTE, b"third"), BEFORE | {"d/a.md": "third"}),
    "append": (lambda s: writes.append(s, NOTE, b"!"), BEFORE | {"d/a.md": "second walrus!"}),
    "rename over": (lambda s: moves.move(s, (*FOLDER, "b.md"), NOTE, overwrite=True), {"d/a.md": "other"}),
    "rename folder": (
        lambda s: moves.move(s, FOLDER, ("Wiki", "e")),
        {"e/a.md": "second walrus", "e/b.md": "other"},
    ),
    "delete folder": (lambda s: writes.delete(s, FOLDER, recursive=True), {}),
    "restore": (lambda s: restore.restore(s, NOTE, 1), BEFORE | {"d/a.md": "first"}),
    "snapshot restore": (
        lambda s: snapshots.restore(s, ("Wiki",), "then"),
        {"d/a.md": "first", "old/x": "x"},
    ),
    "purge": (lambda s: maintenance.purge(s.store, NOTE), BEFORE),
    "gc": (lambda s: maintenance.gc(s.store, keep_days=0), BEFORE),
    "index publish": (index, BEFORE),
}


def run_until_step(folder, operation, step):
    with Store.open(folder) as store, Session(store, OWNER) as session:
        tripwire.arm(step)
        OPERATIONS[operation][0](session)
        os._exit(0)


def make_store(folder):
    with World.on("local", folder) as world:
        indexes.set_model(world.store, "none")
        world.put("Wiki/d/a.md", "first")
        world.put("Wiki/old/x", "x")
        snapshots.create(world.owner, ("Wiki",), "then")
        world.put("Wiki/old/x", "garbage")
        writes.delete(world.owner, ("Wiki", "old"), recursive=True)
        for path, content in BEFORE.items():
            world.put(f"Wiki/{path}", content)
        return world.store.folder


def plain_files(root):
    return {str(file.relative_to(root)): file.read_text() for file in root.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def forks():
    """Forks from a clean process that has done the imports, since there are hundreds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "sharedosfs.search.indexer.upkeep"])
    return context


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_command_killed_at_each_step_leaves_all_or_nothing(tmp_path, forks, operation):
    for step in itertools.count(1):
        folder = make_store(tmp_path / str(step))
        victim = forks.Process(target=run_until_step, args=(folder, operation, step))
        victim.start()
        victim.join(60)
        assert victim.exitcode in (0, -signal.SIGKILL)
        with Store.open(folder) as store, Session(store, OWNER) as session:
            assert fsck.check(store) == []
            found, after = plain_files(folder / "Wiki"), OPERATIONS[operation][1]
            assert found in ([after] if victim.exitcode == 0 else [BEFORE, after]), f"step {step}"
            assert feed.changes(session, ("Wiki",), by="service:external") == [], f"step {step}"
            assert revisions.open_revision(session, NOTE, 2).read(0, 99) == b"second walrus"
            if operation in ("index publish", "purge"):
                assert [hit["path"] for hit in searches.search(session, (), "walrus").results] == [
                    "Wiki/d/a.md"
                ]
                indexes.stop(store)
        if victim.exitcode == 0:
            break
        shutil.rmtree(folder)
    # Even a rename locks, renames, notes that it has, and unlocks.
    assert step > 4


def run_until_system_call(folder, operation, call, count):
    """A traced process gets SIGTERM only as the call returns, where SIGKILL would cancel the call."""
    with Store.open(folder) as store, Session(store, OWNER) as session:
        inject = f"inject={call}:signal=TERM:when={count}"
        command = ["strace", "-o", os.devnull, "-e", inject, "-p", str(os.getpid())]
        assert b"attached" in subprocess.Popen(command, stderr=subprocess.PIPE).stderr.readline()
        OPERATIONS[operation][0](session)
        os._exit(0)


@pytest.mark.parametrize("call", ["pwrite64", "fdatasync"])
@pytest.mark.parametrize("operation", ["create", "replace", "append", "rename over", "delete folder"])
def test_a_command_killed_inside_the_catalogs_commit_beside_a_live_peer(tmp_path, forks, operation, call):
    """The peer keeps LMDB's shared state alive, which the first process to open a store would reset."""
    require(shutil.which("strace"), "strace is not installed")
    for count in itertools.count(1):
        folder = make_store(tmp_path / str(count))
        with Store.open(folder) as store, Session(store, OWNER) as peer:
            victim = forks.Process(target=run_until_system_call, args=(folder, operation, call, count))
            victim.start()
            victim.join(60)
            assert victim.exitcode in (0, -signal.SIGTERM)
            writes.create(peer, ("Raw", "next"), b"the commit after")
            assert plain_files(folder / "Wiki") in (BEFORE, OPERATIONS[operation][1]), f"call {count}"
            assert fsck.check(store) == [], f"call {count}"
            store.engine.tree.notice((), EVERYTHING)
            assert feed.changes(peer, (), by="service:external") == [], f"call {count}"
        if victim.exitcode == 0:
            break
    assert count > 1


def tripped_mount(world, signal_name, step):
    prefix = (sys.executable, tripwire.__file__, signal_name, str(step))
    return arm(world.mount(options="guard=off", prefix=prefix))


def arm(mounted):
    mounted.process.send_signal(signal.SIGUSR1)
    eventually(lambda: "armed" in mounted.log.read_text())
    return mounted


def is_alive(mounted):
    try:
        os.statvfs(mounted)
    except OSError:
        return False
    return True


def save(file, content):
    """True if the writer was told that it worked."""
    try:
        file.write_text(content)
    except OSError:
        return False
    return True


def test_a_mount_killed_at_each_step_of_a_save(world):
    world.put("Wiki/f", "save 0")
    reader, held = world.mount(), "save 0"
    for step in itertools.count(1):
        mounted = tripped_mount(world, "SIGKILL", step)
        acknowledged = save(mounted / "Wiki/f", f"save {step}")
        now = (reader / "Wiki/f").read_text()
        assert now in ([f"save {step}"] if acknowledged else [held, f"save {step}"])
        assert [event.author for event in world.log("Wiki/f")] == ["human:owner"] * world.stat(
            "Wiki/f"
        ).revision
        held = now
        if is_alive(mounted):
            break
    assert step > 5
    if world.store.engine.tree.holds_content:
        assert any(event.recovered for event in world.log("Wiki/f"))


def test_a_mount_killed_at_each_step_of_a_shared_commit(local_world):
    world = local_world
    for step in itertools.count(1):
        world.put("Wiki/kept", "old")
        mounted = world.mount(
            prefix=(*patient.PREFIX, sys.executable, tripwire.__file__, "SIGKILL", str(step))
        )
        wanted = {"kept": f"save {step}", f"new{step}": f"file {step}"}
        (mounted / "Wiki/kept").read_text()
        for name, content in wanted.items():
            (mounted / "Wiki" / name).write_text(content)
        os.statvfs(mounted)
        arm(mounted)
        with suppress(OSError):
            os.listdir(mounted / "Wiki")
        assert {name: world.read(f"Wiki/{name}") for name in wanted} == wanted
        assert fsck.check(world.store) == []
        assert wanted.items() <= plain_files(world.plain("Wiki")).items()
        assert (world.stat("Wiki/kept").revision, world.stat(f"Wiki/new{step}").revision) == (2 * step, 1)
        if is_alive(mounted):
            break
    assert step > 10 and world.recoverable() == []


def test_a_save_is_found_while_its_dead_mount_still_holds_its_drafts(world):
    """The kernel closes a dying process's sockets and locks one by one."""
    mounted = world.mount(prefix=patient.PREFIX)
    (mounted / "Wiki/f").write_text("closed")
    mounted.kill()
    with world.store.read() as catalog:
        (claim,) = catalog.claims()
    lock = os.open(world.store.drafts.folder / claim.holder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    threading.Timer(0.3, os.close, [lock]).start()
    assert world.read("Wiki/f") == "closed"


def test_a_mount_stopped_inside_a_commit_holds_nobody_up(local_world):
    world = local_world
    world.put("Wiki/log", "")
    # Its first step takes the lock, and its second is the write to a pack.
    stopping, other = tripped_mount(world, "SIGSTOP", 2), world.mount()
    with ThreadPoolExecutor() as pool:
        try:
            appended = pool.submit(stopping.sh, "echo one >> Wiki/log")
            os.waitid(os.P_PID, stopping.process.pid, os.WSTOPPED)
            other.sh("echo two >> Wiki/log", timeout=20)
        finally:
            stopping.process.send_signal(signal.SIGCONT)
        appended.result()
    assert sorted(world.read("Wiki/log").split()) == ["one", "two"]


class Writer:
    """Saves, appends and renames on one mount, noting what was acknowledged."""

    def __init__(self, name):
        self.name, self.count = name, 0
        self.saves, self.lines = [], []

    def work(self, mounted, stop):
        folder = mounted / "Wiki"
        with suppress(OSError):
            while not stop.is_set():
                self.count += 1
                text = f"{self.name}-{self.count}\n"
                if self.count % 3 == 0:
                    with (folder / "log").open("a") as log:
                        log.write(text)
                    self.lines.append(text)
                    continue
                temporary = folder / f"{self.name}.{self.count}.tmp"
                (temporary if self.count % 3 == 1 else folder / self.name).write_text(text * 300)
                if self.count % 3 == 1:
                    temporary.rename(folder / self.name)
                self.saves.append(text * 300)

    def check(self, world):
        path = ("Wiki", self.name)
        if self.saves:
            events = revisions.log(world.owner, path, limit=len(self.saves) + 2, follow=False)
            kept = [revisions.open_revision(world.owner, path, event.revision) for event in events]
            texts = [blob.read(0, blob.size).decode() for blob in kept]
            assert set(self.saves) <= set(texts)
            assert self.saves[-1] in texts[:2]
            assert world.read(f"Wiki/{self.name}") == texts[0] == texts[0][: texts[0].index("\n") + 1] * 300
        log = world.read("Wiki/log")
        assert re.fullmatch(r"(\w+-\d+\n)*", log)
        assert set(self.lines) <= set(log.splitlines(True))
        assert len(set(log.split())) == len(log.split())
        self.saves = []


COMMANDS = {
    "command": "while True: writes.replace(Session(store, OWNER), ('Raw', 'cli'), os.urandom(999))",
    "worker": "indexes.run_worker(store)",
}


def start_process(world, kind):
    code = f"""if True:
        import os, sys
        from sharedosfs.admin.upkeep import indexes
        from sharedosfs.gateway.ops import writes
        from sharedosfs.gateway.session.session import Session
        from sharedosfs.policy.addresses import OWNER
        from sharedosfs.store.store import Store
        store = Store.open(sys.argv[1])
        print(flush=True)
        {COMMANDS[kind]}"""
    process = subprocess.Popen([sys.executable, "-c", code, world.store.folder], stdout=subprocess.PIPE)
    with process.stdout:
        assert process.stdout.readline()
    return process


@pytest.mark.parametrize("seed", range(20 if LONG else 1))
def test_kills_at_random_under_load(local_world, seed):
    world, rng = local_world, random.Random(seed)
    indexes.set_model(world.store, "none")
    world.put("Wiki/log", "")
    world.put("Raw/cli", "")
    writers = [Writer(name) for name in "ab"]
    mounts = [world.mount(options="guard=off") for _ in writers]
    for victim in [*COMMANDS, *rng.choices([0, 1, 0, 1, *COMMANDS], k=48 if LONG else 6)]:
        stop = threading.Event()
        process = start_process(world, victim) if victim in COMMANDS else mounts[victim]
        with ThreadPoolExecutor() as pool:
            running = [
                pool.submit(writer.work, mounted, stop)
                for writer, mounted in zip(writers, mounts, strict=True)
            ]
            time.sleep(rng.uniform(0.02, 0.6 if victim == "worker" else 0.15))
            process.kill()
            stop.set()
        for each in running:
            each.result()
        if victim in COMMANDS:
            assert process.wait() == -signal.SIGKILL
        else:
            mounts[victim] = world.mount(options="guard=off", at=mounts[victim].path)
        for writer in writers:
            writer.check(world)
        assert fsck.check(world.store) == []
    assert feed.changes(world.owner, (), by="service:external") == []
    assert all(writer.lines for writer in writers)


@pytest.mark.parametrize("call", ["replace", "append"])
def test_fsync_reaches_the_disk_in_a_safe_order(local_world, call):
    require(shutil.which("strace"), "strace is not installed")
    local_world.put("Wiki/f", "old")
    mounted, trace = local_world.mount(), local_world.folder / "trace"
    command = [
        "strace",
        "-y",
        "-o",
        trace,
        "-e",
        "trace=pwrite64,write,fsync,fdatasync,rename,renameat,renameat2",
    ]
    with subprocess.Popen([*command, "-p", str(mounted.process.pid)], stderr=subprocess.PIPE) as tracer:
        assert b"attached" in tracer.stderr.readline()
        with (mounted / "Wiki/f").open("wb" if call == "replace" else "ab", buffering=0) as file:
            file.write(b"new")
            os.fsync(file.fileno())
            tracer.terminate()
            tracer.wait()
    catalog, plain = r"fdatasync\(\d+<.*/data\.mdb>", r"fsync\(\d+<.*/Wiki/f>"
    order = [r"pwrite64\(\d+<.*\.pack>", r"fdatasync\(\d+<.*\.pack>", catalog]
    if call == "replace":
        # The second sync is of the commit's root page, and the draft is whole before it is renamed.
        order += [catalog, r"fsync\(\d+<.*/drafts/", r"rename\w*\(.*/drafts/.*\"f\"", r"fsync\(\d+<.*/Wiki>"]
    else:
        order += [r"pwrite64\(\d+<.*/Wiki/f>", catalog, plain]
    lines = iter(trace.read_text().splitlines())
    assert [step for step in order if not any(re.match(step, line) for line in lines)] == [], (
        trace.read_text()
    )


def test_a_draft_from_before_a_restart_is_kept_and_not_published(local_world, monkeypatch):
    local_world.put("Wiki/f", "old")
    mounted = local_world.mount()
    descriptor = os.open(mounted / "Wiki/f", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"new")
    os.close(os.dup(descriptor))
    mounted.kill()
    with suppress(OSError):
        os.close(descriptor)
    monkeypatch.setattr("sharedosfs.store.content.drafts._boot", lambda: "another")
    assert (local_world.read("Wiki/f"), local_world.recoverable()) == ("old", [("Wiki/f", b"new")])
