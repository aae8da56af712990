"""What is particular to the PostgreSQL engine: joining, rights, caches, leases and faults."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from sharedosfs.admin.upkeep import indexes
from sharedosfs.errors import InvalidInput, SharedOSError, Unavailable
from sharedosfs.gateway.ops import reads, searches, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.store.engine import Message
from sharedosfs.store.store import Store
from tests import postgres_server, world
from tests.engines.test_contract import get, put
from tests.search.notebook import require_model

LONGEST_HANG = 10


@pytest.fixture
def server():
    return postgres_server.shared_server()


@pytest.fixture
def round_trips(monkeypatch):
    """The round trips of the test's own thread."""
    from sharedosfs.store.postgres.connection import Connection

    made, run, thread = [], Connection.run, threading.current_thread()

    def counting(self, *statements, **options):
        if threading.current_thread() is thread:
            made.append(statements)
        return run(self, *statements, **options)

    monkeypatch.setattr(Connection, "run", counting)
    return made


def eventually(check):
    def unless_unavailable():
        with suppress(Unavailable):
            return check()

    world.eventually(unless_unavailable, 20)


def test_a_second_machine_joins_and_keeps_no_content(tmp_path, url):
    with Store.create(tmp_path / "a", engine=url) as first, Session(first, OWNER) as session:
        made = writes.create(session, ("Memory", "note.md"), b"walrus")
    with Store.create(tmp_path / "b", engine=url) as second, Session(second, OWNER) as session:
        assert reads.read(session, ("Memory", "note.md")) == (made, b"walrus")
        assert second.roots["Memory"].role == "memory"
    assert not any(b"walrus" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("postgresql://me:hunter2@/notes?host={}", "pgpass"),
        ("postgresql://me:hunter2/x@/notes?host={}", "pgpass"),
        ("postgresql:///notes?host={}&password=hunter2", "pgpass"),
        ("postgresql:///notes?host={}&hunter2", "malformed"),
        ("mysql://me:hunter2@/notes", "postgresql://"),
        ("postgresql://postgres@/absent?host={}", 'database "absent" does not exist'),
        ("postgresql:///notes?host={}/nowhere", "check the URL"),
    ],
)
def test_a_wrong_url_is_explained_and_leaves_nothing(tmp_path, server, address, message):
    with pytest.raises(SharedOSError, match=message) as raised:
        Store.create(tmp_path / "store", engine=address.format(server.folder))
    assert "hunter2" not in str(raised.value)
    assert not (tmp_path / "store").exists()


def test_folders_cannot_be_adopted_into_a_database(tmp_path, url):
    with pytest.raises(InvalidInput, match="store copy"):
        Store.create(tmp_path / "store", {"Vault": tmp_path}, url)


def test_passwords_and_the_documented_rights(tmp_path, server, url, monkeypatch):
    server.execute("CREATE ROLE member LOGIN PASSWORD 'right one'")
    as_member = url.replace("postgres@", "member@")
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    with pytest.raises(Unavailable, match=r"refused the login.*pgpass") as raised:
        Store.create(tmp_path / "member", engine=as_member)
    assert "hunter2" not in str(raised.value)

    monkeypatch.setenv("PGPASSWORD", "right one")
    with pytest.raises(SharedOSError, match="CREATE on the database"):
        Store.create(tmp_path / "member", engine=as_member)
    Store.create(tmp_path / "admin", engine=url).close()
    server.execute("GRANT USAGE ON SCHEMA sharedosfs TO member", url)
    server.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA sharedosfs TO member", url)
    with Store.create(tmp_path / "member", engine=as_member) as store, Session(store, OWNER) as session:
        assert writes.create(session, ("Raw", "a"), b"a").revision == 1
        store.engine.reclaim()
    assert "right one" not in (tmp_path / "member/.sharedosfs/settings.json").read_text()


def test_another_schema_version_or_none_is_explained(tmp_path, server, url):
    Store.create(tmp_path / "store", engine=url).close()
    server.execute("UPDATE sharedosfs.about SET version = 99", url)
    with pytest.raises(SharedOSError, match="schema version 99"):
        Store.open(tmp_path / "store")
    server.execute("DROP SCHEMA sharedosfs CASCADE", url)
    with pytest.raises(SharedOSError, match="holds no store"):
        Store.open(tmp_path / "store")


def test_embeddings_are_shared(connect, url):
    first, second = connect(url).shared_vectors, connect(url).shared_vectors
    vectors = {b"key %d" % number: b"vector %d" % number for number in range(1500)}
    first.put_many(vectors)
    second.put_many({b"key 1": b"vector 1"})
    assert second.get_many([*vectors, b"unknown"]) == vectors
    first.clear()
    assert second.get_many(vectors) == {}


def test_a_new_machine_searches_by_meaning_without_embedding_the_notes(tmp_path, url, monkeypatch):
    from sharedosfs.search.embedding.embedder import Embedder

    require_model()
    embedded, passage = [], Embedder.passage
    monkeypatch.setattr(Embedder, "passage", lambda self, text: embedded.append(text) or passage(self, text))
    for machine in ("first", "second"):
        with Store.create(tmp_path / machine, engine=url) as store, Session(store, OWNER) as session:
            if machine == "first":
                writes.create(session, ("Memory", "pets.md"), b"Our dog is called Biscuit.")
            embedded.clear()
            indexes.update(store, wait=True)
            answer = searches.search(session, (), "puppy", mode="semantic")
            indexes.stop(store)
        assert [result["path"] for result in answer.results] == ["Memory/pets.md"]
        assert any("Biscuit" in text for text in embedded) == (machine == "first")


def test_a_mount_alone_commits_in_two_round_trips_and_reads_in_none(connect, url, mount, round_trips):
    engine = mount(connect(url)).engine
    put(engine, b"k", b"1")
    round_trips.clear()
    with engine.write() as writer:
        writer.put("uses", b"k", writer.get("uses", b"k") + b"2")
        writer.put_object(b"digest", b"data")
    engine.peers.tell_changed()
    with engine.read() as reader:
        assert (reader.get("uses", b"k"), reader.get_object(b"digest")) == (b"12", b"data")
    assert engine.generation() and engine.now_ns() and 0 < engine.lease_left() <= 4
    assert len(round_trips) == 2


def test_the_content_cache_is_bounded():
    from sharedosfs.store.postgres.cache import ObjectCache

    cache = ObjectCache(10_000)
    for number in range(100):
        cache.remember(1, b"%d" % number, bytes(1000))
        assert cache.get(b"0") and cache.size <= 10_000
    assert (cache.get(b"1"), cache.get(b"99")) == (None, bytes(1000))
    cache.clear(2)
    cache.remember(1, b"fetched before the purge", b"secret")
    assert cache.size == 0


def test_the_clock_is_the_databases(connect, url, monkeypatch):
    true_time = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true_time() + 10**15)
    monkeypatch.setattr(time, "time", lambda: true_time() / 1e9 + 10**6)
    assert abs(connect(url).now_ns() - true_time()) < 1e9


def test_a_commit_that_nobody_announces_arrives_with_the_next_renewal(connect, url, mount):
    listener = mount(connect(url))
    assert get(listener.engine, b"k") is None
    put(connect(url), b"k", b"quiet")
    eventually(lambda: Message.CHANGED in listener.heard)
    assert get(listener.engine, b"k") == b"quiet"


def test_a_mount_that_was_forgotten_comes_back(connect, server, url, mount):
    asker, forgotten = connect(url), mount(connect(url))
    assert asker.peers.barrier(forgotten.peer.id)
    server.execute("DELETE FROM sharedosfs.mounts", url)
    eventually(asker.peers.live)
    assert asker.peers.barrier(forgotten.peer.id)


def test_a_cache_does_not_outlive_a_restore_from_backup(connect, server, url):
    engine = connect(url)
    put(engine, b"k", b"lost")
    server.execute("DELETE FROM sharedosfs.commits WHERE version > 0; DELETE FROM sharedosfs.rows", url)
    put(connect(url), b"other", b"takes the same commit number")
    assert get(engine, b"k") is None


@pytest.mark.parametrize("deliver", [True, False])
def test_a_commit_whose_request_or_reply_is_lost_is_applied_once(tmp_path, relay, deliver):
    log = ("Raw", "log")
    with Store.create(tmp_path / "store", engine=relay.url) as store, Session(store, OWNER) as session:
        writes.create(session, log, b"")
        relay.cut_at(b"one line", deliver=deliver)
        assert writes.append(session, log, b"one line\n").revision == 2
        assert relay.has_cut
        info, content = reads.read(session, log)
        assert (info.revision, content) == (2, b"one line\n")


@pytest.mark.parametrize("deliver", [True, False])
def test_a_lost_commit_is_not_sent_again_over_a_later_one(connect, url, relay, deliver):
    other, engine = connect(url), connect(relay.url)
    relay.cut_at(b"ours", deliver=deliver, then=lambda: put(other, b"k", b"theirs"))
    failure = ""
    try:
        with engine.write() as writer:
            writer.put("uses", b"k", b"ours")
    except Unavailable as error:
        failure = str(error)
    assert (writer.committed, "nothing was changed" in failure) == (deliver, not deliver)
    assert get(engine, b"k") == b"theirs"


def test_a_save_survives_a_broken_connection_and_another_writer(tmp_path, connect, url, relay):
    note, other = ("Raw", "note"), connect(url)
    with Store.create(tmp_path / "store", engine=relay.url) as store, Session(store, OWNER) as session:
        relay.cut_at(b"my work", deliver=False, then=lambda: put(other, b"k", b"in between"))
        assert writes.create(session, note, b"my work").revision == 1
        assert relay.has_cut and reads.read(session, note)[1] == b"my work"


def test_a_partitioned_mount_denies_fails_fast_and_resumes(connect, url, relay, mount):
    admin, cut_off = connect(url), mount(connect(relay.url))
    put(admin, b"grant", b"live")
    admin.peers.tell_changed()
    generation = cut_off.engine.generation()
    relay.flowing.clear()
    cut_off.heard.clear()
    waits = []

    def try_to_write():
        for _ in range(2):
            began = time.monotonic()
            with pytest.raises(Unavailable):
                put(cut_off.engine, b"k", b"never")
            waits.append(time.monotonic() - began)

    caller = threading.Thread(target=try_to_write)
    caller.start()
    put(admin, b"grant", b"revoked")
    assert admin.peers.tell_grants() == []
    assert cut_off.engine.lease_left() == 0
    for call in (cut_off.engine.generation, lambda: get(cut_off.engine, b"grant")):
        with pytest.raises(Unavailable):
            call()
    caller.join()
    assert waits[0] < LONGEST_HANG and waits[1] < 1

    relay.flowing.set()
    eventually(cut_off.engine.lease_left)
    assert get(cut_off.engine, b"grant") == b"revoked"
    assert cut_off.engine.generation() != generation
    eventually(lambda: Message.GRANTS in cut_off.heard)
    put(cut_off.engine, b"k", b"resumed")
    assert get(admin, b"k") == b"resumed"


def test_calls_ride_out_a_crash_of_the_server(connect, mount):
    postgres_server.require()
    with postgres_server.Server() as server:
        url = server.new_database()
        command, listener = connect(url), mount(connect(url))
        put(command, b"before", b"kept")
        server.stop(crash=True)
        during = threading.Thread(target=put, args=(command, b"during", b"waited"))
        during.start()
        server.start()
        during.join()
        eventually(lambda: get(listener.engine, b"during") == b"waited")
        assert get(listener.engine, b"before") == b"kept"
        assert command.peers.barrier(listener.peer.id)


HOLDER = """
import os, signal, sys
from sharedosfs.store.engine import Peer
from sharedosfs.store.store import Store
engine = Store.open(sys.argv[1]).engine
engine.peers.join(Peer("holder", "host", 1, "/mnt", "agent:a", "general", 0), lambda message, done: done())
with engine.write() as writer:
    writer.put("uses", b"k", b"stale")
    print(flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.parametrize("fate", [signal.SIGCONT, signal.SIGKILL])
def test_a_stopped_or_killed_writer_loses_its_turn(tmp_path, url, fate):
    with Store.create(tmp_path / "store", engine=url) as store:
        command = [sys.executable, "-c", HOLDER, store.folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as holder:
            try:
                holder.stdout.readline()
                if fate == signal.SIGKILL:
                    holder.kill()
                    holder.wait()
                    assert store.engine.peers.live() == []
                put(store.engine, b"k", b"newer")
                holder.send_signal(fate)
                errors = holder.communicate(timeout=20)[1]
            finally:
                holder.kill()
        assert fate == signal.SIGKILL or b"nothing was changed" in errors
        assert get(store.engine, b"k") == b"newer"
