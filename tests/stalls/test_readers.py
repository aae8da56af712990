"""Reads go on while a writer holds the lock, and each of them still reaches the one audit chain."""

import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import pytest

import sharedosfs
from sharedosfs.admin.audit import audit_log
from sharedosfs.admin.upkeep import store_copy
from sharedosfs.gateway.ops import reads
from sharedosfs.store.audit_spool import AuditSpool
from sharedosfs.store.store import Store
from tests.world import World, eventually, sh

NOTE = ("Wiki", "a.md")
#: More than a process keeps in memory.
MANY = 2_500
# It keeps reading, since a database takes its lock from a writer that seems to have stopped.
WRITER = """
import select, sys
from sharedosfs.store.store import Store
with Store.open(sys.argv[1]) as store, store.transaction("test") if sys.argv[2] == "commit" else (
    store.engine.tree.locked()
) as transaction:
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        transaction and transaction.head()
"""


@contextmanager
def lock_held(world, by="commit"):
    command = [sys.executable, "-c", WRITER, world.store.folder, by]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"\n"
        yield
        assert writer.poll() is None
    assert writer.returncode == 0


def reads_in_the_log(store):
    audit_log.verify(store)
    records = (logged.link.record for logged in audit_log.Log(store).more())
    return Counter(record.actor for record in records if record.action == "read")


@pytest.fixture
def noted(world):
    world.put("Wiki/a.md", "oak")
    world.grant("agent:scout", "Wiki", "reader")
    return world


def test_a_mount_reads_on_and_its_records_outlive_a_kill(noted):
    mounted = noted.mount("agent:scout")
    with lock_held(noted):
        mounted.sh(f"for _ in $(seq {MANY}); do read -N 3 text < Wiki/a.md; [ $text = oak ] || exit 1; done")
        eventually(lambda: len(noted.store.audit_spool.names()) >= 2)
        # The chores that come round meanwhile must not block it either.
        mounted.sh("sleep 2.2; cat Wiki/a.md; sleep 1.2")
        mounted.kill()
    assert reads_in_the_log(noted.store) == {"agent:scout": MANY + 1}
    assert noted.store.audit_spool.names() == []


def test_an_actor_of_the_api_reads_and_closes(noted):
    with lock_held(noted), sharedosfs.Store(noted.store.folder) as store:
        scout = store.as_actor("agent:scout")
        assert {scout.read("Wiki/a.md") for _ in range(MANY)} == {b"oak"}
    store_copy.copy(noted.store, noted.folder / "backup")
    with World(noted.folder, Store.open(noted.folder / "backup")) as backup:
        assert reads_in_the_log(backup.store) == reads_in_the_log(noted.store) == {"agent:scout": MANY}


def test_a_command_starts_reads_and_ends(noted, engine):
    # On the local engine, opening the store waits for the catalog's own transaction, and for nothing else.
    with lock_held(noted, "lock" if engine == "local" else "commit"):
        read = (sys.executable, "-m", "mountctl", "--store", noted.store.folder, "read", "Wiki/a.md")
        assert sh('"$@"', *read).stdout == "oak"
    noted.put("Wiki/b.md", "any commit takes the records along")
    assert [record.action for record in noted.audit()][-2:] == ["read", "create"]


def test_records_are_not_repeated_when_their_file_outlives_their_commit(noted, monkeypatch):
    with lock_held(noted), noted.session("agent:scout") as session:
        reads.read(session, NOTE)
    with monkeypatch.context() as patch:
        patch.setattr(AuditSpool, "remove", lambda *_: None)
        for name in "bc":
            noted.put(f"Wiki/{name}.md", name)
    assert len(noted.store.audit_spool.names()) == 1
    assert reads_in_the_log(noted.store) == {"agent:scout": 1}
    assert noted.store.audit_spool.names() == []
