"""`mountctl store copy`."""

import json
import os
import random
import subprocess
import sys
from unittest.mock import Mock

import pytest

from sharedosfs.admin.access import grants
from sharedosfs.admin.upkeep import maintenance, store_copy
from sharedosfs.errors import AlreadyExists, Busy, Damaged, Denied, InvalidInput, SharedOSError
from sharedosfs.gateway.handles.attributes import change_attributes, permit_attributes
from sharedosfs.gateway.ops import reads, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER, parse_address
from sharedosfs.store import copy
from sharedosfs.store.content import blobs
from sharedosfs.store.copy_folders import copy_folders
from sharedosfs.store.engine import TABLES
from sharedosfs.store.store import Store
from tests import postgres_server
from tests.world import World

SCOUT = parse_address("agent:scout")
NOTE, GONE = ("Vault", "deep", "caf\udce9.md"), ("Memory", "gone.md")
UNVERSIONED = ("Vault", ".git", "HEAD")
LARGE = random.Random(3).randbytes(2 * blobs.PIECE + 1)


def mountctl(*arguments):
    command = [sys.executable, "-m", "mountctl", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.fixture
def source(tmp_path):
    vault = tmp_path / "vault"
    (vault / "empty").mkdir(parents=True)
    with Store.create(tmp_path / "source", {"Vault": vault}) as store:
        with Session(store, OWNER) as session:
            writes.create(session, NOTE, b"one\n")
            writes.replace(session, NOTE, b"two\n")
            writes.append(session, NOTE, b"three\n")
            permit = permit_attributes(session, NOTE)
            change_attributes(session, permit, NOTE, {"mode": 0o600, "xattrs": ((b"user.a", b"b"),)})
            writes.create(session, UNVERSIONED, b"ref: main\n")
            writes.create(session, ("Raw", "large"), LARGE)
            writes.make_link(session, ("Vault", "link"), "deep")
            writes.create(session, GONE, b"once\n")
            writes.delete(session, GONE)
        grants.revoke(store, grants.issue(store, SCOUT, (), ("read",)).id)
        grants.issue(store, SCOUT, ("Vault",), ("read",), max_uses=2)
        with Session(store, SCOUT) as session:
            reads.read(session, NOTE)
        (vault / "outside.md").write_bytes(b"not yet noticed\n")
        yield store


def test_a_store_goes_to_postgres_and_back_with_all_that_it_holds(source, url, tmp_path):
    team, joined, plain = tmp_path / "team", tmp_path / "joined", tmp_path / "plain"
    there = mountctl("store", "copy", source.folder, team, "--engine", url, "--json")
    assert there.returncode == 0, there.stderr
    assert (json.loads(there.stdout)["files"], json.loads(there.stdout)["grants"]) == (4, 3)
    Store.create(joined, engine=url).close()
    Store.create(plain).close()
    back = mountctl("store", "copy", joined, plain)
    assert "verified: 4 files" in back.stdout, back.stderr

    assert plain.joinpath(*NOTE).read_bytes() == b"two\nthree\n"
    assert plain.joinpath(*NOTE).stat().st_mode & 0o777 == 0o600
    assert plain.joinpath(*UNVERSIONED).read_bytes() == b"ref: main\n"
    assert (plain / "Raw/large").read_bytes() == LARGE
    assert (plain / "Vault/outside.md").read_bytes() == b"not yet noticed\n"
    assert (os.readlink(plain / "Vault/link"), os.listdir(plain / "Vault/empty")) == ("deep", [])
    audit = mountctl("--store", source.folder, "audit", "--json").stdout
    for folder in (joined, plain):
        assert mountctl("--store", folder, "audit", "--json").stdout == audit != ""
        assert (checked := mountctl("--store", folder, "fsck")).returncode == 0, checked
        with Store.open(folder) as store, store.read() as copied, source.read() as original:
            assert not store.notice_outside_edits()
            assert {name: root.role for name, root in store.roots.items()}["Vault"] == "documents"
            assert copied.entry(NOTE)._replace(stamp=()) == original.entry(NOTE)._replace(stamp=())
            assert blobs.Blob(store.engine, copied.revision(GONE, 1).blob).read(0, 9) == b"once\n"
            with Session(store, SCOUT) as scout:
                assert reads.read(scout, NOTE)[1] == b"two\nthree\n"
                with pytest.raises(Denied, match="used up"):
                    reads.read(scout, NOTE)
            with Session(store, OWNER) as owner:
                assert writes.replace(owner, NOTE, b"four\n").revision == 4
                assert writes.create(owner, GONE, b"again\n").revision == 2


def test_a_used_or_mounted_target_is_left_alone(source, tmp_path, mount, engine):
    address = engine if engine == "local" else postgres_server.new_database()
    with Store.create(tmp_path / "target", engine=address) as target, Session(target, OWNER) as session:
        writes.create(session, ("Raw", "mine"), b"mine")
    with pytest.raises(AlreadyExists, match="has been used"):
        store_copy.copy(source, tmp_path / "target")
    with Store.open(tmp_path / "target") as target, Session(target, OWNER) as session:
        assert reads.read(session, ("Raw", "mine"))[1] == b"mine"
        if engine == "postgres":
            mount(target.engine)
            with pytest.raises(Busy, match="is mounted"):
                store_copy.copy(source, tmp_path / "target")


def test_a_store_is_never_copied_onto_or_into_itself(source, url, tmp_path):
    with pytest.raises(InvalidInput, match="same store"):
        store_copy.copy(source, source.folder)
    with pytest.raises(InvalidInput, match="inside the source's root"):
        store_copy.copy(source, tmp_path / "vault" / "copy")
    with Store.create(tmp_path / "one", engine=url) as one, pytest.raises(InvalidInput, match="same store"):
        store_copy.copy(one, tmp_path / "two", url)
    assert "--engine URL" in mountctl("store", "copy", source.folder, url).stderr


def test_a_copy_that_differs_is_not_served_and_can_be_repeated(source, url, tmp_path, monkeypatch):
    copy_tables = copy._copy_tables

    def lose_a_row(reader, engine):
        hashes = copy_tables(reader, engine)
        with engine.write() as writer:
            writer.delete("uses", next(writer.scan("uses"))[0])
        return hashes

    with monkeypatch.context() as patch, pytest.raises(Damaged, match="the table uses"):
        patch.setattr(copy, "_copy_tables", lose_a_row)
        store_copy.copy(source, tmp_path / "team", url)
    with pytest.raises(SharedOSError, match="unfinished"):
        Store.open(tmp_path / "team")
    with pytest.raises(SharedOSError, match="unfinished"):
        Store.create(tmp_path / "joined", engine=url)
    assert store_copy.copy(source, tmp_path / "team", url).files == 4


def opened_copy(folder):
    return World(folder.parent, Store.open(folder))


@pytest.mark.parametrize("revoked", [False, True])
def test_a_store_with_an_exclusion_is_copied_and_still_hides(world, revoked):
    world.put("Wiki/Diary/a.md", "secret")
    world.put("Wiki/b.md", "open")
    grant = world.grant("agent:scout", "Wiki", "reader", exclude=["Wiki/Diary"])
    if revoked:
        world.revoke(grant)
    assert store_copy.copy(world.store, world.folder / "backup").files == 2
    with opened_copy(world.folder / "backup") as backup:
        assert backup.read("Wiki/Diary/a.md") == "secret"
        with pytest.raises(Denied):
            reads.read(backup.session("agent:scout"), ("Wiki", "Diary", "a.md"))


def test_every_table_is_copied(local_world):
    with local_world.store.engine.write() as writer:
        writer.put("tokens", b"key", b"value")
    assert set(TABLES) - set(copy.COPIED_AS_THEY_ARE) == {"meta", "entries", "claims"}
    store_copy.copy(local_world.store, local_world.folder / "backup")
    with Store.open(local_world.folder / "backup") as backup, backup.engine.read() as reader:
        assert reader.get("tokens", b"key") == b"value"


@pytest.mark.parametrize("stage", ["_copy_tables", "copy_objects", "_verify", "_finish"])
def test_a_failed_copy_into_plain_folders_can_be_tried_again(source, tmp_path, monkeypatch, stage):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(copy, stage, Mock(side_effect=KeyboardInterrupt))
        store_copy.copy(source, tmp_path / "backup")
    with Session(source, OWNER) as session:
        writes.delete(session, ("Raw", "large"))
    maintenance.purge(source, ("Raw", "large"))
    assert store_copy.copy(source, tmp_path / "backup").files == 3
    assert os.listdir(tmp_path / "backup/Raw") == []
    assert not any(LARGE[:99] in file.read_bytes() for file in (tmp_path / "backup").rglob("*.pack"))
    with opened_copy(tmp_path / "backup") as backup:
        assert reads.read(backup.owner, NOTE)[1] == b"two\nthree\n"


def test_trying_again_removes_nothing_that_someone_put_in_the_failed_copy(source, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(copy, "_verify", Mock(side_effect=KeyboardInterrupt))
        store_copy.copy(source, tmp_path / "backup")
    (tmp_path / "backup/Vault/outside.md").write_text("edited in the backup")
    with pytest.raises(AlreadyExists):
        store_copy.copy(source, tmp_path / "backup")
    assert (tmp_path / "backup/Vault/outside.md").read_text() == "edited in the backup"


def test_files_that_change_during_the_copy_do_not_fail_it(local_world, monkeypatch):
    world, copy_tables = local_world, copy._copy_tables
    for name in ("a.md", ".git/grown", ".git/replaced", ".git/gone"):
        world.put(f"Wiki/{name}", "then")

    def change_after_the_snapshot(*arguments):
        world.plain("Wiki/a.md").write_text("later")
        world.plain("Wiki/.git/grown").write_text("then, and more")
        world.put("Wiki/.git/replaced", "later")
        world.plain("Wiki/.git/gone").unlink()
        return copy_tables(*arguments)

    monkeypatch.setattr(copy, "_copy_tables", change_after_the_snapshot)
    assert store_copy.copy(world.store, world.folder / "backup").unsettled == ("Wiki/.git/gone",)
    with opened_copy(world.folder / "backup") as backup:
        assert backup.names("Wiki/.git") == ["grown", "replaced"]
        found = [backup.read(f"Wiki/{name}") for name in ("a.md", ".git/grown", ".git/replaced")]
        assert found == ["then", "then, and more", "later"]


def test_a_huge_sparse_file_costs_only_its_data(local_world):
    with local_world.plain("Raw/disk.img").open("wb") as file:
        file.seek(1 << 39)
        file.write(b"middle")
        file.truncate(1 << 40)
    store_copy.copy(local_world.store, local_world.folder / "backup")
    with (local_world.folder / "backup/Raw/disk.img").open("rb") as file:
        assert os.pread(file.fileno(), 7, 1 << 39) == b"middle\0"
        assert (status := os.fstat(file.fileno())).st_size == 1 << 40
        assert status.st_blocks < 10_000


def test_a_store_and_its_copy_know_each_others_folders(source, tmp_path):
    store_copy.copy(source, tmp_path / "copy")
    assert copy_folders(source.folder) == [tmp_path / "copy"]
    assert {source.folder, tmp_path / "vault"} <= set(copy_folders(tmp_path / "copy"))
