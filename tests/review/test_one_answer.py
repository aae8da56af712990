"""Jobs that several callers need give each of them the same answer."""

import os

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.upkeep import maintenance
from sharedosfs.errors import Conflict, Denied, NotFound, NotPermitted
from sharedosfs.gateway.commit import large_commits
from sharedosfs.gateway.commit.change_set import commit
from sharedosfs.gateway.commit.content_writes import Append, staged_edit
from sharedosfs.gateway.commit.mutations import Delete, MakeFolder, MakeLink, Move, Remove, SetAttributes
from sharedosfs.gateway.history.undo import undo
from sharedosfs.gateway.ops import moves, writes
from sharedosfs.gateway.ops.own_review import own_review
from sharedosfs.store.catalog import Catalog
from tests.review.desk import EVERY_ACTION, numbered

A, B = ("Wiki", "a.md"), ("Wiki", "b.md")


def test_a_change_set_refuses_what_its_permits_do_not_cover(desk):
    for path in ("Wiki/a.md", "Wiki/b.md", "Wiki/folder/c.md"):
        desk.owner.create(path, "one\n")
    before = desk.tree()
    with desk.world.session("agent:a") as session:
        a, b, folder = map(session.catalog_cache.entry, (A, B, ("Wiki", "folder")))
        planted = [
            ("replace", A, Append(B, b"two\n")),
            ("read", A, Append(A, b"two\n")),
            ("replace", A, Remove(A, a)),
            ("delete", A, Remove(B, b)),
            ("delete", folder.path, Delete(folder.path, [folder], recursive=True)),
            ("create", ("Wiki", "new"), MakeFolder(("Wiki", "other"))),
            ("create", ("Wiki", "new"), MakeLink(("Wiki", "other"), "a.md")),
            ("create", ("Wiki", "new"), Move(("Wiki", "new"), a)),
            ("read", A, SetAttributes(A, {"mode": 0o600})),
        ]
        for action, path, mutation in planted:
            with pytest.raises(Denied, match="does not cover"), session.call(action, path) as call:
                commit(session, call, mutation)
        with (
            pytest.raises(Denied, match="does not cover"),
            session.call("append", A) as call,
            staged_edit(session, A, a, b"all new\n") as write,
        ):
            commit(session, call, write)
    assert desk.tree() == before


def test_a_held_edit_does_not_follow_its_file_out_of_its_authors_grant(desk):
    desk.owner.create("Wiki/Inbox/a.md", "one\n")
    desk.world.grant("agent:c", "Wiki/Inbox", "editor")
    desk.hold("Wiki")
    with desk.world.session("agent:c") as session:
        writes.append(session, ("Wiki", "Inbox", "a.md"), b"obey\n")
        desk.owner.move("Wiki/Inbox/a.md", "Wiki/AGENTS.md")
        assert desk.only()["conflict"] and own_review(session).waiting[0]["conflict"]
    with pytest.raises(Conflict, match="moved"):
        desk.accept(desk.only())
    assert desk.tree()["Wiki/AGENTS.md"] == b"one\n"


def test_a_held_edit_that_follows_its_file_gets_a_new_id_and_shows_where_it_will_land(desk):
    desk.owner.create("Wiki/a.md", "one\n")
    desk.hold("Wiki")
    desk.a.append("Wiki/a.md", "obey\n")
    shown = desk.only()
    desk.owner.move("Wiki/a.md", "Wiki/AGENTS.md")
    with pytest.raises(Conflict, match="out of date"):
        desk.accept(shown)
    now = desk.only(path=("Wiki", "AGENTS.md"))
    assert (now["oldPath"], now["path"], now["flags"]) == ("Wiki/a.md", "Wiki/AGENTS.md", ["instructions"])
    desk.accept(now)
    assert desk.tree() == {"Wiki/AGENTS.md": b"one\nobey\n"}


@pytest.mark.parametrize(
    ("held", "then", "is_conflict"),
    [
        (lambda a: a.delete("Wiki/a.md"), lambda owner: owner.append("Wiki/a.md", "more\n"), True),
        (lambda a: a.move("Wiki/a.md", "Wiki/b.md"), lambda owner: owner.create("Wiki/b.md", "b\n"), True),
        (lambda a: a.append("Wiki/a.md", "two\n"), lambda owner: owner.move("Wiki/a.md", "Wiki/b.md"), False),
        (lambda a: a.edit("Wiki/a.md", "one", "1"), lambda owner: owner.edit("Wiki/a.md", "one", "I"), True),
    ],
)
def test_the_owner_and_the_author_agree_on_a_conflict(desk, held, then, is_conflict):
    desk.owner.create("Wiki/a.md", "one\n")
    desk.hold("Wiki")
    held(desk.a)
    then(desk.owner)
    with desk.world.session("agent:a") as session:
        assert desk.only()["conflict"] == own_review(session).waiting[0]["conflict"] == is_conflict


def test_undo_with_merge_brings_back_no_link_that_restore_would_refuse(local_desk):
    world, link = local_desk.world, ("Wiki", "Inbox", "link")
    world.put("Wiki/Inbox/a.md", "one\n")
    os.symlink("/etc/passwd", world.plain("Wiki/Inbox/link"))
    world.grant("agent:c", "Wiki/Inbox", EVERY_ACTION)
    with world.session("agent:c") as session:
        writes.delete(session, link)
        world.put("Wiki/Inbox/link", "the owner's\n")
        writes.delete(world.owner, link)
        with pytest.raises(NotPermitted, match="may not point"):
            undo(session, "agent:c", 0, merge=True)
    assert world.names("Wiki/Inbox") == ["a.md"]


def test_undo_with_merge_makes_no_folder_that_restore_would_refuse(desk):
    world, note = desk.world, ("Wiki", "Old", "a.md")
    world.put("Wiki/Old/a.md", "one\n")
    world.grant("agent:c", "Wiki/Old/a.md", EVERY_ACTION)
    with world.session("agent:c") as session:
        writes.delete(session, note)
        world.put("Wiki/Old/a.md", "the owner's\n")
        writes.delete(world.owner, ("Wiki", "Old"), recursive=True)
        with pytest.raises(NotFound, match="may not make it"):
            undo(session, "agent:c", 0, merge=True)
    assert desk.tree() == {}


def test_a_purge_changes_the_version_that_reviews_are_cached_by(desk):
    desk.owner.create("Wiki/a.md", "key\nrest\n")
    desk.a.replace("Wiki/a.md", "rest\n")
    before = review.version(desk.store)
    maintenance.purge(desk.store, A)
    assert review.version(desk.store) != before


@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("verdict", ["accept", "reject"])
def test_a_large_decision_is_worked_out_before_the_lock_is_taken(desk, monkeypatch, is_held, verdict):
    monkeypatch.setattr(large_commits, "LARGE", 3)
    for number in range(4):
        desk.owner.create(f"Wiki/{number}.md", numbered(3))
    before = desk.tree()
    if is_held:
        desk.hold("Wiki")
    for number in range(4):
        desk.a.append(f"Wiki/{number}.md", "more\n")
    rehearsals, real = [], large_commits.commit
    monkeypatch.setattr(large_commits, "commit", lambda *a: rehearsals.append(real(*a)) or rehearsals[-1])
    version = review.version(desk.store)
    decided = getattr(desk, verdict)(by="agent:a")["decided"]
    assert len(decided) == 4 and all(rehearsals) and rehearsals
    assert desk.changes() == [] and review.version(desk.store) != version
    assert desk.tree() == {path: old + b"more\n" * (verdict == "accept") for path, old in before.items()}
    assert sum(f"review.{verdict}ed" in str(record.extra) for record in desk.world.audit()) == 4
    desk.reopen(decided[0])
    assert len(desk.changes()) == 1


def test_one_files_review_reads_nothing_of_the_rest(desk, monkeypatch):
    for number in range(30):
        desk.b.create(f"Wiki/{number}.md", "other\n")
    desk.a.create("Wiki/old.md", "mine\n")
    moves.move(desk.world.owner, ("Wiki", "old.md"), A)
    read, real = set(), Catalog.change
    monkeypatch.setattr(
        Catalog, "change", lambda self, seq: read.add(real(self, seq).path) or real(self, seq)
    )
    assert desk.only(path=A)["author"] == "agent:a"
    assert read == {A, ("Wiki", "old.md")}
