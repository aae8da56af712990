"""Review beside the older features: restore, undo, compact, gc, purge, fsck and store copy."""

from datetime import date

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.upkeep import fsck, maintenance
from sharedosfs.agents.memory.compaction import compact
from sharedosfs.errors import NotFound, SharedOSError
from sharedosfs.gateway.history import undo
from sharedosfs.store import reviews
from sharedosfs.store.catalog import history_key
from tests.review.desk import numbered

NOTE, PATH = "Wiki/n.md", ("Wiki", "n.md")


def test_a_restore_neither_claims_nor_accepts_old_lines(desk):
    desk.owner.create(NOTE, "mine\n")
    desk.a.append(NOTE, "kept\n")
    desk.accept(desk.only())
    desk.a.append(NOTE, "refused\n")
    desk.reject(desk.only())
    desk.b.replace(NOTE, "")
    desk.owner.restore(NOTE, 3)
    wanted = ["mine owner", "kept a", "refused a?"]
    assert desk.blame(NOTE) == wanted
    assert [line["revision"] for line in review.blame(desk.store, PATH)][:2] == [1, 2]
    assert desk.only(by="agent:a")["added"] == 1
    maintenance.gc(desk.store, keep_days=0)
    assert desk.blame(NOTE) == wanted
    desk.accept(everything=True)
    assert desk.blame(NOTE) == ["mine owner", "kept a", "refused a"]


def test_moving_a_draft_over_a_note_does_not_accept_it(desk):
    desk.owner.create(NOTE, "old\n")
    desk.a.create("Wiki/draft.md", "new\n")
    desk.owner.move("Wiki/draft.md", NOTE, overwrite=True)
    maintenance.gc(desk.store, keep_days=0)
    assert desk.blame(NOTE) == ["new a?"]
    desk.accept(desk.only())
    assert desk.blame(NOTE) == ["new a"]


@pytest.mark.parametrize("command", [None, "tr a-z A-Z"])
def test_compact_neither_claims_nor_accepts_lines(desk, command):
    desk.owner.create("Memory/2020-01-01.md", "mine\n")
    desk.a.create("Memory/2020-01-02.md", "# Day\npoison\n")
    compact(desk.world.owner, ("Memory",), date(2021, 1, 1), delete=True, command=command)
    maintenance.gc(desk.store, keep_days=0)
    poison = "POISON" if command else "poison"
    lines = desk.blame("Memory/digest.md")
    assert f"{poison} a?" in lines and (command or "mine owner" in lines)
    desk.accept(desk.only())
    assert f"{poison} a" in desk.blame("Memory/digest.md")


def test_undo_with_merge_keeps_later_lines(desk):
    for path in (NOTE, "Wiki/clash.md", "Wiki/between.md"):
        desk.owner.create(path, "one\n")
        desk.a.append(path, "poison\n")
    desk.owner.append(NOTE, "later\n")
    desk.owner.replace("Wiki/clash.md", "one\nreworded\n")
    desk.b.append("Wiki/between.md", "fact\n")
    desk.a.append("Wiki/between.md", "more poison\n")
    desk.a.create("Wiki/made.md", "poison\n")
    desk.owner.append("Wiki/made.md", "later\n")
    before = desk.tree()
    assert "--merge" in undo.undo(desk.world.owner, "agent:a", 0, dry_run=True).skipped[NOTE]
    planned = undo.undo(desk.world.owner, "agent:a", 0, merge=True, dry_run=True)
    assert desk.tree() == before
    done = undo.undo(desk.world.owner, "agent:a", 0, merge=True)
    assert done == planned and list(done.skipped) == ["Wiki/clash.md"]
    assert desk.tree() == {
        NOTE: b"one\nlater\n",
        "Wiki/clash.md": b"one\nreworded\n",
        "Wiki/between.md": b"one\nfact\n",
        "Wiki/made.md": b"later\n",
    }
    assert [change["path"] for change in desk.changes(by="agent:a")] == ["Wiki/clash.md"]


def test_gc_keeps_what_an_undecided_change_needs_and_no_more(desk):
    desk.owner.create(NOTE, numbered(9))
    for draft in ("draft 1", "draft 2", "one"):
        desk.a.replace(NOTE, numbered(9, l1=draft, l5="five"))
    desk.owner.append(NOTE, "mine\n")
    desk.accept(desk.only(), hunks=[2])
    desk.a.create("Wiki/tmp", "x")
    desk.a.delete("Wiki/tmp")
    change, blame = desk.only(), review.blame(desk.store, PATH)
    assert maintenance.gc(desk.store, keep_days=0).revisions == 3
    assert (desk.only(), review.blame(desk.store, PATH)) == (change, blame)
    desk.reject(change)
    maintenance.gc(desk.store, keep_days=0)
    assert [event.kept for event in desk.owner.log(NOTE)] == [True] + [False] * 5
    assert [desk.blame(NOTE)[n] for n in (0, 4, 9)] == ["1 owner", "five a", "mine owner"]
    with desk.store.read() as catalog:
        assert reviews.waiting_revisions(catalog.reader) == {}
    with pytest.raises(NotFound, match="has erased it"):
        desk.reopen(change)


def test_purge_reaches_what_review_keeps(local_desk):
    desk = local_desk
    desk.owner.create(NOTE, numbered(5))
    desk.a.replace(NOTE, numbered(5, l1="hunter2", l3="three", l5="five"))
    desk.accept(desk.only(), hunks=[1])
    desk.owner.replace(NOTE, numbered(5, l3="three", l5="five"))
    maintenance.purge(desk.store, PATH)
    assert not [f for f in desk.store.state.rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()]
    change = desk.only()
    assert (change["revertible"], change["hunks"]) == (False, []) and "purged" in change["note"]
    with pytest.raises(SharedOSError, match="purged"):
        desk.reject(change)
    assert desk.blame(NOTE) == ["1 owner", "2 owner", "three a?", "4 owner", "five a?"]
    desk.accept(change)
    assert desk.changes() == []


def test_fsck_finds_and_mends_rows_of_review(local_desk):
    desk = local_desk
    desk.a.create(NOTE, "one\n")
    with desk.store.engine.write() as writer:
        reviews.set_status(
            writer, history_key(PATH, 1, False), reviews.Status("agent:a", partial=("9-abcdef",))
        )
        reviews.set_status(writer, history_key(PATH, 7, False), reviews.Status("agent:a"))
    assert [problem.repaired for problem in fsck.check(desk.store, repair=True)] == [True, True]
    assert desk.summary() == [("agent:a", "create", NOTE)]
