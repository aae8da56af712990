"""Held changes through gc, purge, fsck, backups, undo, snapshots and compaction."""

from datetime import date

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.review.decision_commit import Recording
from sharedosfs.admin.upkeep import fsck, maintenance, store_copy
from sharedosfs.agents.memory.compaction import compact
from sharedosfs.gateway.history import snapshots, undo
from sharedosfs.gateway.ops import edits, moves, reads, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.store.content import blobs
from sharedosfs.store.held.held_files import held_files
from sharedosfs.store.store import Store

NOTE = ("Wiki", "a.md")


@pytest.fixture
def scout(world):
    world.put("Wiki/a.md", "key swordfish\n\none\ntwo\n")
    world.grant("agent:scout", "/", "*")
    with world.session("agent:scout") as session:
        yield session


def text(session, path=NOTE):
    return reads.read(session, path)[1].decode()


def stored_text(world):
    with world.store.read() as catalog:
        digests = list(catalog.reader.object_digests())
    return b"".join((blob := blobs.Blob(world.store.engine, each)).read(0, blob.size) for each in digests)


def test_gc_and_a_backup_keep_the_version_and_its_base(world, hold, scout, tmp_path):
    hold("Wiki")
    writes.append(scout, NOTE, b"mine\n")
    world.put("Wiki/a.md", "key swordfish\n\nONE\ntwo\n")
    maintenance.gc(world.store, 0)
    store_copy.copy(world.store, tmp_path / "backup")
    with Store.open(tmp_path / "backup") as backup, Session(backup, scout.actor) as restored:
        assert text(restored) == text(scout) == "key swordfish\n\nONE\ntwo\nmine\n"
        assert fsck.check(backup) == [] and "mine" not in (tmp_path / "backup/Wiki/a.md").read_text()


def test_purge_takes_the_secret_out_of_a_held_version_and_keeps_the_rest(world, hold, scout):
    hold("Wiki")
    writes.append(scout, NOTE, b"mine\n")
    world.put("Wiki/a.md", "key gone\n\none\ntwo\n")
    assert maintenance.purge(world.store, NOTE).held == ["Wiki/a.md"]
    assert text(scout) == "key gone\n\none\ntwo\nmine\n" and b"swordfish" not in stored_text(world)


def test_purge_names_a_held_version_that_it_cannot_clean(world, hold, scout):
    hold("Wiki")
    edits.edit(scout, NOTE, "key", "KEY")
    world.put("Wiki/a.md", "key gone\n\none\ntwo\n")
    assert maintenance.purge(world.store, NOTE).held == ["Wiki/a.md"]
    assert text(scout).startswith("KEY swordfish") and b"key swordfish" not in stored_text(world)


def test_purge_leaves_a_held_deletion_of_the_current_revision_acceptable(world, hold, scout):
    moved = ("Wiki", "moved.md")
    moves.move(world.owner, NOTE, moved)
    hold("Wiki")
    writes.delete(scout, moved)
    maintenance.purge(world.store, moved)
    review.accept(world.store, by="agent:scout")
    assert "moved.md" not in world.names("Wiki")


def test_a_change_under_a_files_new_name_leaves_the_one_under_its_old_name(world, hold, scout, waiting):
    moved = ("Wiki", "moved.md")
    hold("Wiki")
    writes.append(scout, NOTE, b"under the old name\n")
    moves.move(world.owner, NOTE, moved)
    writes.append(scout, moved, b"first\n")
    writes.append(world.owner, moved, b"the owner's\n")
    writes.append(scout, moved, b"second\n")
    assert text(scout).endswith("under the old name\n")
    assert len(waiting()) == 2
    review.accept(world.store, by="agent:scout")
    added = {"under the old name", "first", "the owner's", "second"}
    assert added < set(world.read("Wiki/moved.md").splitlines())


def test_fsck_finds_and_repairs_a_damaged_held_version(world, hold, scout, waiting):
    hold("Wiki")
    writes.replace(scout, NOTE, b"mine")
    with world.store.engine.write() as writer:
        writer.delete_object(next(held_files(writer)).entry.blob)
    assert ["held change" in problem.message for problem in fsck.check(world.store, repair=True)] == [True]
    assert waiting() == set() and "swordfish" in text(scout)


def test_undo_snapshots_and_compaction_are_held_whole(world, hold, scout, waiting):
    for day in (1, 2):
        world.put(f"Memory/2031-01-0{day}.md", f"- day {day}\n")
    snapshots.create(scout, ("Wiki",), "then")
    writes.append(scout, NOTE, b"landed\n")
    writes.create(scout, ("Wiki", "b.md"), b"landed\n")
    hold("Wiki/a.md", "Memory/digest.md")
    for take_back in (
        lambda: undo.undo(scout, "agent:scout", 0),
        lambda: snapshots.restore(scout, ("Wiki",), "then"),
    ):
        assert take_back().held
        assert waiting() == {("Wiki/a.md",) * 2, ("Wiki/b.md", None)} and "landed" not in text(scout)
        writes.append(scout, NOTE, b"landed\n")
        writes.create(scout, ("Wiki", "b.md"), b"landed\n")
    compact(scout, ("Memory",), date(2032, 1, 1), delete=True)
    assert [info.path for info in reads.list_folder(scout, ("Memory",))] == ["Memory/digest.md"]
    assert world.names("Memory") == ["2031-01-01.md", "2031-01-02.md"] and "landed" in world.read("Wiki/a.md")
    with world.store.read() as catalog:
        assert len({file.group for file in held_files(catalog.reader) if file.path[0] == "Memory"}) == 1


def test_a_rejection_leaves_no_folder_that_its_authors_mount_kept_for_the_file_meanwhile(desk, monkeypatch):
    desk.hold("Wiki")
    desk.owner.create("Wiki/d/old.md", "old\n")
    desk.a.create("Wiki/d/a.md", "one\n")
    desk.owner.delete("Wiki/d", recursive=True)
    commit = Recording.commit

    def look_and_commit(recording):
        assert desk.a.read("Wiki/d/a.md")
        commit(recording)

    monkeypatch.setattr(Recording, "commit", look_and_commit)
    desk.reject(by="agent:a")
    assert desk.summary() == []
