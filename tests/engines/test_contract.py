"""What every engine must do."""

import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from sharedosfs.store import audit
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import Message
from sharedosfs.store.local.peers import LocalPeers
from sharedosfs.store.settings import new_settings
from sharedosfs.store.store import Store, open_engine
from tests import postgres_server

DIGEST, OTHER_DIGEST = b"d" * 32, b"e" * 24


@pytest.fixture
def address(engine):
    return "local" if engine == "local" else postgres_server.new_database()


@pytest.fixture
def ours(tmp_path, address):
    (tmp_path / ".sharedosfs").mkdir()
    with closing(open_engine(tmp_path, new_settings(tmp_path, {}, address), create=True)) as ours:
        yield ours


@pytest.fixture
def another(ours, engine, address, connect, tmp_path):
    """Opens the store as another process would."""
    made = []

    def another():
        if engine == "postgres":
            return connect(address)
        # LMDB opens once in a process, so only the peers are separate.
        made.append(LocalPeers(tmp_path / ".sharedosfs" / "peers"))
        return SimpleNamespace(peers=made[-1], read=ours.read, write=ours.write, generation=ours.generation)

    yield another
    for peers in made:
        peers.leave()


def put(ours, key, value, table="uses"):
    with ours.write() as writer:
        writer.put(table, key, value)


def get(ours, key, table="uses"):
    with ours.read() as reader:
        return reader.get(table, key)


def test_a_commit_is_whole_or_absent(ours):
    with ours.write() as kept:
        kept.put("uses", b"a", b"")
    with pytest.raises(KeyError), ours.write() as dropped:
        dropped.delete("uses", b"a")
        dropped.put("grants", b"b", b"2")
        dropped.put_object(DIGEST, b"data")
        raise KeyError
    assert (kept.committed, dropped.committed) == (True, False)
    with ours.read() as reader:
        assert (reader.get("uses", b"a"), reader.get("grants", b"b")) == (b"", None)
        assert not reader.has_object(DIGEST)
        assert reader.get_object(DIGEST) is None


def test_tables_are_separate_and_keys_are_any_bytes(ours):
    keys = [b"\0", b"\0\0", b"'; --", b"/", b"0", b"\xff" * 500]
    with ours.write() as writer:
        for key in keys:
            writer.put("audit", key, key)
        writer.put("audit_index", b"k", b"v")
    with ours.read() as reader:
        assert list(reader.scan("audit")) == [(key, key) for key in sorted(keys)]
        assert list(reader.scan("audit_index", reverse=True)) == [(b"k", b"v")]


@pytest.mark.parametrize("as_mount", [False, True])
def test_random_work_matches_a_dictionary(ours, another, mount, as_mount):
    """Readers that were opened earlier keep their view, whoever commits."""
    chance, other = random.Random(8), another()
    if as_mount:
        mount(ours)
    keys = [bytes(chance.choices(b"\0a\xff", k=chance.randint(1, 3))) for _ in range(30)]

    def compare(view, model):
        key = chance.choice(keys)
        assert view.get("claims", key) == model.get(key)
        start, stop = chance.choice([b"", chance.choice(keys)]), chance.choice([None, chance.choice(keys)])
        reverse, limit = chance.random() < 0.5, chance.choice([None, 0, 1, 3])
        rows = [row for row in model.items() if start <= row[0] and (stop is None or row[0] < stop)]
        found = list(view.scan("claims", start, stop, reverse=reverse, limit=limit))
        assert found == sorted(rows, reverse=reverse)[:limit]

    def commit(model):
        author, changed = chance.choice([ours, other]), dict(model)
        with suppress(ZeroDivisionError):
            with author.write() as writer:
                for key in chance.choices(keys, k=chance.randint(0, 5)):
                    if chance.random() < 0.4:
                        writer.delete("claims", key)
                        changed.pop(key, None)
                    else:
                        changed[key] = chance.randbytes(chance.choice([0, 4, 4, 4, 5000, 70_000]))
                        writer.put("claims", key, changed[key])
                    compare(writer, changed)
                if chance.random() < 0.15:
                    raise ZeroDivisionError
            author.peers.tell_changed()
            return changed
        return model

    model = {}
    for _ in range(120):
        with ours.read() as reader:
            earlier = model
            compare(reader, earlier)
            for _ in range(chance.randint(0, 3)):
                model = commit(model)
                compare(reader, earlier)


def test_a_long_scan_keeps_its_view(ours, another):
    rows = [(number.to_bytes(4, "big"), b"old") for number in range(2500)]
    with ours.write() as writer:
        for key, value in rows:
            writer.put("changes", key, value)
    for reverse in (False, True):
        with ours.read() as reader:
            before = list(reader.scan("changes", reverse=reverse))
            scan = reader.scan("changes", reverse=reverse)
            first = next(scan)
            with another().write() as writer:
                for key, _ in rows[reverse::3]:
                    writer.delete("changes", key)
                    writer.put("changes", key + b"+", b"new")
            assert [first, *scan] == before
        assert len(before) == len(rows)
        assert before == sorted(before, reverse=reverse)


def test_objects_are_stored_once_and_can_be_replaced_only_by_deleting(ours):
    with ours.write() as writer:
        writer.put_object(DIGEST, b"first")
        writer.put_object(OTHER_DIGEST, b"other")
        assert writer.get_object(DIGEST) == b"first"
    with ours.write() as writer:
        writer.put_object(DIGEST, b"second")
        assert writer.get_object(DIGEST) == b"first"
    with ours.read() as reader:
        assert reader.get_object(DIGEST) == b"first"
    with ours.write() as writer:
        writer.delete_object(DIGEST)
        writer.delete_object(OTHER_DIGEST)
        assert not writer.has_object(DIGEST)
        writer.put_object(DIGEST, b"third")
        assert list(writer.object_digests()) == [DIGEST]
    with ours.read() as reader:
        assert (reader.get_object(DIGEST), reader.get_object(OTHER_DIGEST)) == (b"third", None)


def test_a_reader_does_not_list_objects_that_came_after_it(ours):
    with ours.read() as reader:
        assert list(reader.object_digests()) == []
        with ours.write() as writer:
            writer.put_object(DIGEST, b"late")
        assert list(reader.object_digests()) == []
        assert not reader.has_object(DIGEST)


def test_large_content_is_stored_in_shared_pieces(ours):
    data = random.Random(1).randbytes(3 * blobs.PIECE + 5)
    for content in (data, data + b"more"):
        prepared = blobs.prepare(ours, blobs.Bytes(content))
        with ours.write() as writer:
            blobs.store(writer, prepared)
        assert blobs.Blob(ours, prepared.id).read(0, 1 << 30) == content
    with ours.read() as reader:
        assert len(list(reader.object_digests())) == 3 + 2 + 2


def test_reclaimed_content_is_gone_from_every_mount(ours, another, mount):
    other = mount(another()).engine
    with ours.write() as writer:
        writer.put_object(DIGEST, b"secret")
    with other.read() as reader:
        assert reader.get_object(DIGEST) == b"secret"
    with ours.write() as writer:
        writer.delete_object(DIGEST)
    ours.reclaim()
    for each in (ours, other):
        with each.read() as reader:
            assert reader.get_object(DIGEST) is None


def test_threads_take_turns(ours):
    def count(_):
        for _ in range(25):
            with ours.write() as writer:
                writer.put("uses", b"n", b"%d" % (int(writer.get("uses", b"n") or 0) + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, range(4)))
    assert get(ours, b"n") == b"100"


WRITER = """
import sys
from sharedosfs.gateway.ops import writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.store.store import Store
with Store.open(sys.argv[1]) as store, Session(store, OWNER) as session:
    for number in range(30):
        writes.append(session, ("Raw", "log"), f"{sys.argv[2]} {number}\\n".encode())
"""


def test_a_follower_of_the_feed_misses_nothing_while_processes_write(tmp_path, address):
    from sharedosfs.gateway.ops import reads, writes
    from sharedosfs.gateway.session.session import Session
    from sharedosfs.policy.addresses import OWNER

    with Store.create(tmp_path / "store", engine=address) as store, Session(store, OWNER) as session:
        writes.create(session, ("Raw", "log"), b"")
        writers = [subprocess.Popen([sys.executable, "-c", WRITER, store.folder, name]) for name in "abc"]
        seen, running = [], True
        while running:
            running = any(writer.poll() is None for writer in writers)
            with store.read() as catalog:
                seen += catalog.changes(seen[-1].seq if seen else 0)
                assert seen[-1].seq == catalog.head()
            time.sleep(0.005)
        assert [writer.returncode for writer in writers] == [0, 0, 0]
        assert [change.seq for change in seen] == list(range(1, len(seen) + 1))
        lines = reads.read(session, ("Raw", "log"))[1].decode().splitlines()
        assert sorted(lines) == sorted(f"{name} {number}" for name in "abc" for number in range(30))
        with store.read() as catalog:
            assert audit.verify(catalog.reader)[0] > 90


def test_the_lock_can_be_taken_ahead_of_a_commit(ours, another):
    other = threading.Thread(target=put, args=(another(), b"k", b"theirs"))
    with ours.tree.locked():
        other.start()
        other.join(0.2)
        assert get(ours, b"k") is None
        put(ours, b"k", b"ours")
    other.join()
    assert get(ours, b"k") == b"theirs"


def test_a_process_that_is_no_mount_always_sees_the_newest_commit(ours, another):
    other = another()
    for value in (b"1", b"2"):
        generation = ours.generation()
        put(other, b"k", value)
        assert get(ours, b"k") == value
        assert ours.generation() != generation
    assert ours.generation() == ours.generation()
    assert ours.lease_left() == float("inf")
    assert abs(ours.now_ns() - time.time_ns()) < 1e9


def test_mounts_are_listed_while_they_live(ours, another, mount):
    first, second = mount(another()), mount(another())
    assert sorted(ours.peers.live()) == sorted([first.peer, second.peer])
    first.engine.peers.leave()
    assert ours.peers.live() == [second.peer]


@pytest.mark.parametrize("message", [Message.CHANGED, Message.GRANTS])
def test_a_mount_sees_a_commit_before_it_is_told_and_the_teller_waits(ours, another, mount, message):
    other, seen = mount(another()), []
    assert get(other.engine, b"k") is None
    generation = other.engine.generation()

    def look(heard):
        time.sleep(0.05)
        seen.append((heard, get(other.engine, b"k"), other.engine.generation() != generation))

    other.on_message = look
    put(ours, b"k", b"new")
    assert not (ours.peers.tell_changed() if message == Message.CHANGED else ours.peers.tell_grants())
    assert (message, b"new", True) in seen


def test_a_barrier_shows_what_the_mount_published(ours, another, mount):
    mount(ours)
    other = mount(another())
    other.on_message = lambda message: message == Message.BARRIER and put(other.engine, b"k", b"published")
    assert get(ours, b"k") is None
    generation = ours.generation()
    assert ours.peers.barrier(other.peer.id)
    assert (get(ours, b"k"), ours.generation() != generation) == (b"published", True)
    other.engine.peers.leave()
    assert not ours.peers.barrier(other.peer.id)


def test_a_mount_that_does_not_drop_its_caches_is_named(ours, another, mount, monkeypatch):
    monkeypatch.setattr(sys.modules[type(ours.peers).__module__], "GRANTS_WAIT", 1.5)
    mount(another())
    stuck = mount(another(), silent_for=[Message.GRANTS])
    put(ours, b"k", b"revoked")
    assert ours.peers.tell_grants() == [stuck.peer]
