"""A format 1 store is upgraded when first opened: whole, even if killed, and never beside its release."""

import json
import os
import signal
import subprocess
import sys

import pytest

from sharedosfs.admin.upkeep import store_copy
from sharedosfs.errors import Busy
from sharedosfs.store import upgrade
from sharedosfs.store.engine import NEW_TABLES, Peer
from sharedosfs.store.hiding import contents
from sharedosfs.store.records import pack, unpack
from sharedosfs.store.settings import settings_file
from sharedosfs.store.store import Store
from tests.postgres_server import new_database
from tests.rules.vault import AGENT, files_of, hide
from tests.store.test_released_formats import FIXTURES, describe
from tests.world import World, sh

KILLED_AT_A_COMMIT = """
import contextlib, os, signal, sys
from sharedosfs.store import settings, store

left = int(sys.argv[2])

def step():
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

def open_engine(*arguments, real=store.open_engine):
    engine = real(*arguments)

    @contextlib.contextmanager
    def write(real=engine.write, **options):
        with real(**options) as writer:
            yield writer
            step()
        step()

    engine.write = write
    return engine

store.open_engine = open_engine
os.fsync = lambda descriptor, real=os.fsync: (real(descriptor), step())
store.Store.open(sys.argv[1]).close()
"""


def unpacked(folder):
    folder.mkdir(exist_ok=True)
    sh('tar --xattrs --no-same-owner -xpf "$1"', FIXTURES / "format-1.tar.gz", cwd=folder)
    return folder / "store"


def formats(folder):
    with Store.open(folder, upgrade=False) as store:
        return json.loads(settings_file(folder).read_text())["format"], store.format()


def as_format_1(folder):
    """A database cannot be kept in an archive, so a copy of the archived store is taken back to format 1."""
    with Store.open(folder) as store, store.engine.write() as writer:
        for table in NEW_TABLES:
            for key in [key for key, _ in writer.scan(table)]:
                writer.delete(table, key)
        for key in (b"rules", b"labels", b"upgraded_at"):
            writer.delete("meta", key)
        writer.put("meta", b"counters", pack(unpack(writer.get("meta", b"counters"))[0]))
        writer.put("meta", b"format", pack(1))
    settings_file(folder).write_text(settings_file(folder).read_text().replace('"format": 3', '"format": 1'))


@pytest.fixture
def old_store(tmp_path, engine):
    folder = unpacked(tmp_path)
    if engine == "postgres":
        with Store.open(folder) as source:
            store_copy.copy(source, folder := tmp_path / "copy", new_database())
        as_format_1(folder)
    return folder


def test_an_upgrade_that_is_killed_at_each_step(old_store, tmp_path):
    with Store.open(unpacked(tmp_path / "whole")) as whole:
        whole.notice_outside_edits()
        expected = describe(World(tmp_path, whole))
    # Each attempt gets one step further than the last that made no progress.
    for kills in range(30):
        done = subprocess.run(
            [sys.executable, "-c", KILLED_AT_A_COMMIT, old_store, str(kills // 2)], timeout=60
        )
        if done.returncode == 0:
            break
        assert done.returncode == -signal.SIGKILL
        assert formats(old_store) in ((1, 1), (1, 3), (3, 3))
    assert (done.returncode, formats(old_store)) == (0, (3, 3)) and kills > 4
    with World(tmp_path, Store.open(old_store)) as world:
        world.store.notice_outside_edits()
        assert describe(world) == expected
        # The archive's exclusion now follows its notes' text too.
        world.put("Wiki/copy.md", world.read("Wiki/Diary/day.md"))
        with world.session("agent:aide") as aide:
            assert list(files_of(aide, ("Wiki",))) == ["Wiki/oak.md"]


def test_no_upgrade_beside_a_mount_and_none_that_earlier_releases_can_read(old_store):
    with Store.open(old_store, upgrade=False) as store:
        mount = Peer("old", "host", os.getpid(), "/mnt/notes", "agent:aide", "general", os.getuid())
        store.engine.peers.join(mount, lambda _, done: done())
        with pytest.raises(Busy, match=rf"/mnt/notes on host, pid {os.getpid()}.*mountctl umount"):
            Store.open(old_store)
        assert formats(old_store) == (1, 1)
        store.engine.peers.leave()
    with World(old_store.parent, Store.open(old_store)) as world:
        world.put("Wiki/new.md", "new")
        with world.store.read() as catalog:
            row = unpack(catalog.reader.get("meta", b"counters"))
        # How the releases of formats 1 and 2 read this row, before every call and in every commit.
        with pytest.raises(ValueError, match="not enough values"):
            _changes, _grants = row
        with pytest.raises(ValueError, match="not enough values"):
            _changes, _grants, *_ = row


def test_notes_are_judged_again_for_a_newer_parser(local_world, monkeypatch):
    local_world.grant(AGENT, "Wiki", "reader")
    with monkeypatch.context() as older:
        older.setattr(contents, "labels_of", lambda *_: ())
        hide(local_world.store, "tag:private")
        local_world.put("Wiki/a.md", "#private")
    with local_world.session(AGENT) as agent:
        assert list(files_of(agent)) == ["Wiki/a.md"]
        monkeypatch.setattr(upgrade.labels, "VERSION", (10**6, 0))
        Store.open(local_world.store.folder).close()
        assert files_of(agent) == {}
