"""What lets writers on PostgreSQL grow in number: few mounts hear of a commit, and commits share flushes."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sharedosfs.errors import Unavailable
from sharedosfs.gateway.history import snapshots
from sharedosfs.gateway.ops import moves, writes
from sharedosfs.policy.paths import parse_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Message
from sharedosfs.store.held import held_files
from sharedosfs.store.records import FOLDER
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import transacting
from tests import postgres_server
from tests.world import World, eventually


@pytest.fixture
def world(tmp_path, url):
    with World(tmp_path, Store.create(tmp_path / "store", engine=url)) as world:
        yield world


@pytest.fixture
def told(world, connect, url, mount):
    """Mounts some actors. Its result makes a change, and names those that the writer then had to wait for."""
    actors = {}

    def after(change):
        engine = world.store.engine
        engine.peers.tell_changed()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(engine.peers, "tell_changed", lambda: None)
            change()
        return {actors[each.decode()] for each in engine._commits.untold()}

    def mounting(*names):
        actors.update({mount(connect(url), actor=name).peer.id: name for name in names})
        return after

    return mounting


def test_a_change_is_told_to_those_whose_grants_reach_it(world, told):
    for path in ("Wiki/a/n.md", "Wiki/b/n.md", "Wiki/c/deep/n.md"):
        world.put(path, "first")
    grants = {name: world.grant(f"agent:{name}", f"Wiki/{name}", "editor") for name in "ab"}
    world.grant("agent:deep", "Wiki/c/deep/later.md", "create", exact=True)
    after = told("agent:a", "agent:ab", "agent:b", "agent:deep", "human:owner")
    owner, a, b = world.owner, parse_path("Wiki/a/n.md"), parse_path("Wiki/b/moved.md")

    assert after(lambda: world.put("Wiki/a/n.md", "second")) == {"agent:a", "human:owner"}
    assert after(lambda: world.put("Memory/n.md", "first")) == {"human:owner"}
    assert after(lambda: moves.move(owner, a, b)) == {"agent:a", "agent:b", "human:owner"}
    on_the_way = parse_path("Wiki/c")
    assert after(lambda: writes.delete(owner, on_the_way, recursive=True)) == {"agent:deep", "human:owner"}
    assert after(lambda: (world.read("Memory/n.md"), owner.audit.flush())) == set()

    world.revoke(grants["a"])
    world.grant("agent:ab", "Wiki", "reader")
    assert after(lambda: world.put("Wiki/a/n.md", "third")) == {"agent:ab", "human:owner"}


def test_a_held_change_is_told_to_its_authors_mounts(world, told):
    for name in "ab":
        world.grant(f"agent:{name}", "Wiki", "editor")
    after = told("agent:a", "agent:b")

    def hold_a_folder():
        with world.store.transaction("agent:a") as transaction:
            entry = held_files.renumbered(
                transaction.writer, "agent:a", transaction.blank(("Wiki", "new"), FOLDER)
            )
            transaction.put_held(held_files.HeldFile("agent:a", entry.id, None, entry, "group", 1, 0, 0))

    assert after(hold_a_folder) == {"agent:a"}


def test_what_belongs_to_no_path_is_told_to_all(world, told):
    after = told("agent:a", "agent:b")

    def change_a_file_and_the_grants():
        with world.store.transaction("human:owner") as transaction:
            transaction.make_folder(transaction.blank(("Wiki", "new"), FOLDER))
            transaction.grants_changed()

    assert after(change_a_file_and_the_grants) == {"agent:a", "agent:b"}
    assert after(lambda: snapshots.create(world.owner, ("Wiki",))) == {"agent:a", "agent:b"}


def test_a_mount_with_other_grants_holds_up_no_save_and_is_right_once_granted(world, connect, url, mount):
    world.grant("agent:stuck", "Memory", "editor")
    stuck = mount(connect(url), silent_for=[Message.CHANGED], actor="agent:stuck")
    writer, other = world.agent("writer", "Wiki", "editor"), world.agent("other", "Raw", "editor")
    (other / "Raw/n.md").write_text("its own")
    for number in range(20):
        (writer / "Wiki/n.md").write_text(str(number))
    # Told of each open and each close, it would have heard of 40 commits. It follows once a second.
    assert stuck.heard.count(Message.CHANGED) < 20
    world.grant("agent:other", "Wiki", "reader")
    for number in range(20):
        (writer / "Wiki/n.md").write_text(f"granted {number}")
        assert (other / "Wiki/n.md").read_text() == f"granted {number}"


def test_a_resting_mount_is_spared_changes_but_no_revocation(world, connect, url, mount):
    grant = world.grant("agent:a", "Wiki", "reader")
    resting, writer = mount(connect(url)), world.store.engine
    for name in "abc":
        resting.engine.peers.rest()

        def is_spared(name=name):
            with world.store.transaction("human:owner", tell=False) as transaction:
                transaction.make_folder(transaction.blank(("Wiki", f"{name}{transaction.head()}"), FOLDER))
            is_told = bool(writer._commits.untold())
            writer.peers.tell_changed()
            return not is_told

        eventually(is_spared)
        resting.engine.peers.wake()
        with resting.engine.read() as ours, world.store.read() as newest:
            assert Catalog(ours).head() == newest.head()
        assert not is_spared()
    resting.engine.peers.rest()
    eventually(is_spared)
    resting.heard.clear()
    assert world.revoke(grant) == [] and Message.GRANTS in resting.heard


def test_an_unused_mount_rests_and_then_shows_all_that_it_was_not_told(world):
    world.put("Wiki/log.md", "old\n")
    world.put("Wiki/note.md", "old")
    reader, writer = world.agent("reader", "Wiki", "reader"), world.store.engine

    def is_resting():
        with world.store.transaction("human:owner", tell=False) as transaction:
            transaction.restamp(transaction.entry(("Wiki", "note.md")))
        is_told = bool(writer._commits.untold())
        writer.peers.tell_changed()
        return not is_told

    with (reader / "Wiki/log.md").open("rb", buffering=0) as log:
        assert (log.read(), (reader / "Wiki/note.md").read_text()) == (b"old\n", "old")
        assert not (reader / "Wiki/new.md").exists() and not is_resting()
        eventually(is_resting)
        writes.append(world.owner, ("Wiki", "log.md"), b"new\n")
        world.put("Wiki/note.md", "new")
        world.put("Wiki/new.md", "new")
        assert log.read() == b"new\n"
    assert reader.sh("cat Wiki/note.md Wiki/new.md").stdout == "newnew"
    assert not is_resting()


def make_folder(engine, name):
    with transacting(engine, "human:owner") as transaction:
        transaction.make_folder(transaction.blank((name,), FOLDER))
        return [entry.path[0] for entry in transaction.children(())]


def folders(engine):
    with engine.read() as reader:
        return [entry.path[0] for entry in Catalog(reader).children(())]


@pytest.fixture(scope="module")
def own_server():
    postgres_server.require()
    # Without its background writer of the log, only a flush takes a commit to the disk.
    with postgres_server.Server() as server:
        server.configure(wal_writer_delay="10s", bgwriter_lru_maxpages=0)
        yield server


def waiting_for_a_flush(server):
    return server.execute("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")[0][0]


def test_writers_share_a_flush_and_readers_wait_for_it(own_server, connect):
    url = own_server.new_database()
    first, second, reader = connect(url), connect(url), connect(url)
    make_folder(first, "before")
    # No flush ends while a standby that does not exist is awaited.
    own_server.configure(synchronous_standby_names="absent")
    with ThreadPoolExecutor(2) as threads:
        try:
            commits = []
            for engine, name in ((first, "one"), (second, "two")):
                commits.append(threads.submit(make_folder, engine, name))
                eventually(lambda: waiting_for_a_flush(own_server) == len(commits), 4)
            assert [folders(engine) for engine in (first, second, reader)] == [["before"]] * 3
            assert not any(commit.done() for commit in commits)
        finally:
            own_server.configure(synchronous_standby_names="")
    assert commits[1].result() == ["before", "one", "two"]
    assert [folders(engine) for engine in (first, second, reader)] == [["before", "one", "two"]] * 3


def leave_unflushed(engine, name, monkeypatch):
    """As a writer does that is killed between its commit and its flush."""
    with monkeypatch.context() as patch:
        patch.setattr("sharedosfs.store.postgres.commits.flushing", lambda *_: ())
        make_folder(engine, name)


def test_a_commit_that_its_writer_never_flushed_shows_after_the_next_turn(connect, url, monkeypatch):
    reader = connect(url)
    leave_unflushed(connect(url), "orphan", monkeypatch)
    assert folders(reader) == []
    with pytest.raises(FileExistsError), connect(url).write():
        raise FileExistsError
    assert folders(reader) == ["orphan"]


def test_no_cache_keeps_an_unflushed_commit_that_a_crash_took_back(own_server, connect, monkeypatch):
    url = own_server.new_database()
    writer, reader = connect(url), connect(url)
    make_folder(writer, "before")
    leave_unflushed(connect(url), "lost", monkeypatch)
    with reader.read() as long_read:
        assert Catalog(long_read).entry(("lost",)) is None
        with pytest.raises(Unavailable, match="nothing was changed"):  # noqa: SIM117
            with transacting(writer, "human:owner") as transaction:
                assert transaction.entry(("lost",))
                transaction.make_folder(transaction.blank(("built on it",), FOLDER))
                transaction.finish()
                own_server.stop(crash=True)
                own_server.start()
                make_folder(connect(url), "same number")
        assert [entry.path for entry in Catalog(long_read).children(())] == [("before",)]
    assert folders(writer) == folders(reader) == ["before", "same number"]
    assert make_folder(writer, "then") == ["before", "same number", "then"]


def test_no_commit_that_returned_or_was_read_is_lost_in_a_crash(own_server, connect):
    url, dice = own_server.new_database(), random.Random(5)
    known, stop = set(), threading.Event()

    def work(engine, name):
        for number in range(10**6):
            try:
                make_folder(engine, made := f"{name}{number}")
                known.update([made, *folders(engine)])
            except Unavailable:
                pass
            if stop.is_set():
                return

    engines = {name: connect(url) for name in "abc"}
    with ThreadPoolExecutor(3) as threads:
        working = [threads.submit(work, engine, name) for name, engine in engines.items()]
        try:
            for _ in range(3):
                enough = len(known) + dice.randint(5, 30)
                eventually(lambda enough=enough: len(known) > enough)
                own_server.stop(crash=True)
                own_server.start()
        finally:
            stop.set()
    assert [each.result() for each in working] == [None] * 3
    stored = folders(connect(url))
    assert known <= set(stored)
    with connect(url).read() as reader:
        assert [change.seq for change in Catalog(reader).changes()] == list(range(1, len(stored) + 1))


def test_a_reader_gets_the_lock_only_if_it_is_free(connect, url):
    holder, reader = connect(url), connect(url)
    with holder.tree.locked(), reader.tree.locked_if_free() as is_ours:
        assert not is_ours
    with reader.tree.locked_if_free() as is_ours, holder.tree.locked_if_free() as is_theirs:
        assert is_ours and not is_theirs
        make_folder(reader, "mine")
    assert folders(holder) == ["mine"]
