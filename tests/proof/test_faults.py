"""A full or read-only disk, damage, a clock that jumps, and tampering: a clear error or a recovery."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sharedosfs.admin.upkeep import fsck, store_copy
from sharedosfs.errors import Damaged, Denied, NotFound, ReadOnly, SharedOSError
from sharedosfs.gateway.history import revisions
from sharedosfs.gateway.ops import reads, writes
from sharedosfs.store import audit
from sharedosfs.store.records import number_key, pack, unpack
from sharedosfs.store.store import Store
from tests.world import World, eventually, fails, require, sh

NOTE = ("Wiki", "a.md")


@pytest.fixture
def small_disk(tmp_path):
    require(os.geteuid() == 0, "mounting a tmpfs needs root")
    sh('mkdir "$1" && mount -t tmpfs -o size=16m tmpfs "$1"', tmp_path / "disk")
    yield tmp_path / "disk"
    sh('umount -l "$1"', tmp_path / "disk")


@pytest.mark.parametrize("size", [9 << 20, 40 << 20])
def test_a_full_disk_fails_the_write_and_keeps_the_old_revision(tmp_path, small_disk, size):
    """The smaller file fits, but its history would not."""
    with World.on("local", tmp_path, store_folder=small_disk / "store") as world:
        world.put("Wiki/a.md", "old")
        mounted = world.mount()
        with fails("ENOSPC"):
            (mounted / "Wiki/a.md").write_bytes(random.Random(1).randbytes(size))
        assert (mounted / "Wiki/a.md").read_text() == world.plain("Wiki/a.md").read_text() == "old"
        (mounted / "Wiki/a.md").write_text("new")
        assert (world.read("Wiki/a.md"), world.stat("Wiki/a.md").revision) == ("new", 2)


def test_a_disk_filled_by_others_refuses_and_then_recovers(tmp_path, small_disk):
    with World.on("local", tmp_path, store_folder=small_disk / "store") as world:
        world.put("Wiki/a.md", "old\n")
        mounted = world.mount()
        sh('cat /dev/zero > "$1"', small_disk / "filler", check=False)
        for mode in "wa":
            with fails("ENOSPC"), (mounted / "Wiki/a.md").open(mode) as file:
                file.write("x" * 50_000)
        assert world.plain("Wiki/a.md").read_text() == "old\n"
        (small_disk / "filler").unlink()
        eventually(lambda: mounted.sh("echo new >> Wiki/a.md", check=False).returncode == 0)
        assert world.read("Wiki/a.md") == "old\nnew\n"


def test_a_read_only_state_folder_gives_a_clear_error(small_disk):
    Store.create(small_disk / "store").close()
    sh('mount -o remount,ro "$1"', small_disk)
    with pytest.raises(ReadOnly, match="Read-only file system"):
        Store.open(small_disk / "store")


def test_a_save_that_fails_after_its_commit_leaves_no_reservation(tmp_path, small_disk):
    (small_disk / "a.md").write_text("old")
    with World.on("local", tmp_path, {"Wiki": small_disk}) as world:
        mounted = world.agent("scout", "Wiki", "editor")
        descriptor = os.open(mounted / "Wiki/a.md", os.O_RDWR)
        os.write(descriptor, b"new")
        # Nothing can be renamed over a mount point.
        sh('mount --bind "$1" "$1"', small_disk / "a.md")
        with pytest.raises(OSError):
            os.fsync(descriptor)
        with suppress(OSError):
            os.close(descriptor)
        sh('umount -l "$1"', small_disk / "a.md")
        eventually(lambda: world.owner.refresh() and not world.owner.catalog_cache.claims, 20)
        world.put("Wiki/a.md", "the owner's")
        assert world.recoverable() == [("Wiki/a.md", b"new")]


def test_no_call_is_served_while_it_cannot_be_audited(local_world, monkeypatch):
    local_world.put("Wiki/a.md", "oak")
    local_world.read("Wiki/a.md")
    with monkeypatch.context() as patch:
        patch.setattr(audit, "append", lambda *_: os.write(os.open("/dev/full", os.O_WRONLY), b"x"))
        for refused in (local_world.owner.audit.flush, lambda: local_world.read("Wiki/a.md")):
            with pytest.raises(SharedOSError, match="disk is full"):
                refused()
    assert local_world.read("Wiki/a.md") == "oak"
    local_world.owner.audit.flush()
    assert [record.action for record in local_world.audit()].count("read") == 2


def test_a_full_audit_batch_refuses_a_call_before_its_work(local_world, monkeypatch):
    session, began, ended = local_world.owner, 0, 0
    with monkeypatch.context() as patch, open("/dev/full", "wb", 0) as full:
        patch.setattr(audit, "append", lambda *_: full.write(b"x"))
        with pytest.raises(SharedOSError, match="disk is full"):
            while began <= 2048:
                with session.call("list", ("Wiki",)):
                    began += 1
                ended += 1
    session.audit.flush()
    assert began == ended == [record.action for record in local_world.audit()].count("list") > 0


@pytest.mark.parametrize("damage", ["flip", "delete"])
def test_damaged_history_is_reported_and_current_content_stored_again(local_world, damage):
    world = local_world
    for content in ("first", "second"):
        world.put("Wiki/a.md", content)
    (file,) = (world.store.state / "packs").iterdir()
    if damage == "flip":
        file.write_bytes(file.read_bytes().replace(b"first", b"fjrst").replace(b"second", b"secone"))
    else:
        file.unlink()
    assert world.read("Wiki/a.md") == "second"
    with pytest.raises(Damaged, match="fsck"):
        revisions.open_revision(world.owner, NOTE, 1)
    assert {problem.invariant for problem in fsck.check(world.store)} == {3}
    assert all(problem.repaired for problem in fsck.check(world.store, repair=True))
    assert revisions.open_revision(world.owner, NOTE, 2).read(0, 9) == b"second"
    with pytest.raises(NotFound):
        revisions.open_revision(world.owner, NOTE, 1)


def test_a_plain_file_that_rots_is_found_and_its_revision_kept(local_world):
    local_world.put("Wiki/a.md", "good")
    real = local_world.plain("Wiki/a.md")
    before = real.stat()
    real.write_text("gxod")
    os.utime(real, ns=(before.st_atime_ns, before.st_mtime_ns))
    with local_world.store.transaction("test") as edit:
        edit.restamp(
            edit.entry(NOTE)._replace(stamp=local_world.store.engine.tree.stamp_written(os.open(real, 0)))
        )
    assert [problem.invariant for problem in fsck.check(local_world.store, repair=True)] == [4]
    assert revisions.diff(local_world.owner, NOTE).count("od\n") == 2


@pytest.mark.parametrize(
    "damage", ["rm data.mdb", ": > data.mdb", "truncate -s 9000 data.mdb", "yes | head -c 99999 > data.mdb"]
)
def test_a_damaged_catalog_is_refused_and_the_notes_can_be_adopted_again(tmp_path, damage):
    with World.on("local", tmp_path) as world:
        world.put("Wiki/a.md", "oak")
    sh(damage, cwd=world.store.state / "catalog")
    with pytest.raises(Damaged, match="restore that folder from a backup"):
        Store.open(world.store.folder)
    world.store.state.rename(tmp_path / "damaged")
    with World.on("local", tmp_path) as again:
        assert again.read("Wiki/a.md") == "oak"


def test_a_clock_set_back_revives_no_grant(local_world, monkeypatch):
    world = local_world
    world.put("Wiki/a.md", "oak")
    start = time.time_ns()

    def read_at(seconds):
        monkeypatch.setattr(world.store.engine, "now_ns", lambda: start + seconds * 10**9)
        return reads.read(world.session("agent:scout"), NOTE)[1]

    world.grant("agent:scout", "Wiki", "read", expires_ms=start // 10**6 + 3_600_000)
    revoked = world.grant("agent:scout", "Wiki", "read")
    assert read_at(60) == b"oak"
    world.revoke(revoked)
    for seconds in (7200, 30, -86_400):
        with pytest.raises(Denied):
            read_at(seconds)


def test_a_folder_swapped_for_a_link_in_mid_call_leads_nowhere(local_world):
    world, outside = local_world, local_world.folder / "outside"
    outside.mkdir()
    (outside / "a.md").write_text("secret")
    world.put("Wiki/d/a.md", "public")
    real, parked, stop = world.plain("Wiki/d"), world.folder / "parked", threading.Event()

    def swap():
        while not stop.is_set():
            real.rename(parked)
            real.symlink_to(outside)
            time.sleep(0.002)
            real.unlink()
            parked.rename(real)
            time.sleep(0.004)

    seen, note = set(), ("Wiki", "d", "a.md")
    with ThreadPoolExecutor() as pool:
        swapping = pool.submit(swap)
        try:
            for number in range(300):
                with suppress(SharedOSError):
                    seen.add(reads.read(world.owner, note)[1])
                with suppress(SharedOSError):
                    (writes.replace if number % 2 else writes.append)(world.owner, note, b"public%d" % number)
        finally:
            stop.set()
        swapping.result()
    assert seen
    assert not any(b"secret" in content for content in seen)
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("a.md", "secret")]


def change_a_record(writer, key, row):
    previous, (record,) = unpack(row)
    writer.put("audit", key, pack((previous, [record.replace(b"human:owner", b"agent:other")])))


def remove_a_record(writer, key, row):
    writer.delete("audit", key)


@pytest.mark.parametrize("seq", [1, 3, 4])
@pytest.mark.parametrize("tamper", [change_a_record, remove_a_record])
def test_a_changed_or_removed_audit_record_is_detected(world, tamper, seq):
    for number in range(3):
        world.put(f"Wiki/{number}", "x")
    world.is_damaged = True
    with world.store.engine.write() as writer:
        assert audit.verify(writer)[0] == 4
        tamper(writer, number_key(seq), writer.get("audit", number_key(seq)))
    assert [problem.invariant for problem in fsck.check(world.store, repair=True)] == [7]


def test_a_live_store_can_be_backed_up_and_the_backup_used(world):
    world.put("Wiki/log", "")
    world.put("Wiki/a.md", "kept")
    mounted, stop = world.agent("scout", "Wiki", "editor"), threading.Event()

    def work():
        for number in iter(lambda: stop.is_set() or random.random(), True):
            with (mounted / "Wiki/log").open("a") as log:
                log.write(f"{number}\n")

    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        try:
            eventually(lambda: world.stat("Wiki/log").revision > 20)
            store_copy.copy(world.store, world.folder / "backup")
        finally:
            stop.set()
        working.result()
    # Restoring is putting the backup's folder wherever the store is wanted.
    sh("cp -a backup restored", cwd=world.folder)
    with World(world.folder, Store.open(world.folder / "restored")) as restored:
        log = (restored.mount("agent:scout", at=world.folder / "again") / "Wiki/log").read_text()
        assert world.read("Wiki/log").startswith(log)
        assert restored.stat("Wiki/log").revision == 1 + log.count("\n") > 20
        assert restored.stat("Wiki/a.md") == world.stat("Wiki/a.md")
