"""Listing, accepting, rejecting and reopening changes that are in the notes already."""

import os

import pytest

from sharedosfs.admin import review
from sharedosfs.errors import Conflict, InvalidInput, NotFound, SharedOSError
from sharedosfs.text.lines import MAX_DIFF_BYTES
from tests.review.desk import numbered
from tests.world import sh

NOTE = "Wiki/n.md"


def test_ten_saves_are_one_change_and_the_owners_are_none(desk):
    desk.owner.create(NOTE, "one\n")
    for number in range(10):
        desk.a.replace(NOTE, f"one\ndraft {number}\n")
    desk.a.create("Wiki/came-and-went.md", "x")
    desk.a.delete("Wiki/came-and-went.md")
    change = desk.only()
    assert (change["author"], change["state"], change["kind"]) == ("agent:a", "landed", "edit")
    assert (change["added"], change["removed"], change["conflict"], change["flags"]) == (1, 0, False, [])
    assert change["hunks"] == [{"n": 1, "diff": "@@ -1 +1,2 @@\n one\n+draft 9\n"}]
    assert review.backlog(desk.store) == {"landed": 1, "held": 0, "since": change["since"]}
    desk.accept(change)
    assert desk.changes() == [] and desk.blame(NOTE) == ["one owner", "draft 9 a"]
    desk.a.append(NOTE, "more\n")
    assert desk.only()["hunks"][0]["diff"].endswith(" draft 9\n+more\n")


def test_rejecting_keeps_what_others_wrote_between_and_since(desk):
    desk.owner.create(NOTE, "rules\n")
    desk.a.append(NOTE, "poison\n")
    desk.b.append(NOTE, "fact\n")
    desk.a.append(NOTE, "more poison\n")
    change = desk.only(by="agent:a")
    desk.owner.append(NOTE, "mine\n")
    revisions = len(desk.owner.log(NOTE))
    desk.reject(change, reason="untrue")
    assert desk.blame(NOTE) == ["rules owner", "fact b?", "mine owner"]
    assert len(desk.owner.log(NOTE)) == revisions + 1
    assert desk.summary() == [("agent:b", "edit", NOTE)]
    (decision,) = review.decisions(desk.store)
    assert (decision["id"], decision["verdict"], decision["reason"]) == (change["id"], "rejected", "untrue")
    assert [r.actor for r in desk.world.audit() if (r.extra or {}).get("type") == "review.rejected"] == [
        "human:owner"
    ]
    desk.reopen(change)
    assert desk.blame(NOTE) == ["rules owner", "poison a?", "fact b?", "more poison a?", "mine owner"]
    assert desk.only(by="agent:a") == change


def test_hunks_are_decided_one_by_one(desk):
    desk.owner.create(NOTE, numbered(9))
    desk.a.replace(NOTE, numbered(9, l1="good", l5="bad", l9="unsure"))
    first = desk.only()
    rest = desk.reject(first, hunks=[2])["rest"]
    assert desk.owner.read(NOTE).decode() == numbered(9, l1="good", l9="unsure")
    second = desk.only()
    assert (second["id"], [hunk["n"] for hunk in second["hunks"]]) == (rest, [1, 2])
    desk.accept(second, hunks=[1])
    assert [desk.blame(NOTE)[n] for n in (0, 4, 8)] == ["good a", "5 owner", "unsure a?"]
    desk.a.append(NOTE, "later\n")
    third = desk.only()
    assert (third["added"], third["removed"]) == (2, 1)
    desk.reject(third)
    assert desk.owner.read(NOTE).decode() == numbered(9, l1="good") and desk.blame(NOTE)[0] == "good a"
    with pytest.raises(Conflict, match="reopen that first"):
        desk.reopen(first)
    for change in (third, second, first):
        desk.reopen(change)
    assert desk.owner.read(NOTE).decode() == numbered(9, l1="good", l5="bad", l9="unsure") + "later\n"
    assert (sum(change["added"] for change in desk.changes()), desk.blame(NOTE)[0]) == (4, "good a?")


def test_a_conflict_changes_nothing_and_shows_both_sides(desk):
    desk.owner.create(NOTE, numbered(5))
    desk.a.replace(NOTE, numbered(5, l2="agent's", l5="five"))
    desk.a.create("Wiki/other.md", "x\n")
    desk.owner.replace(NOTE, numbered(5, l2="owner's", l5="five"))
    clashing, other = desk.changes(with_diff=True)
    assert clashing["clashes"] == [
        {"line": 2, "original": "2\n", "change": "agent's\n", "current": "owner's\n"}
    ]
    before = desk.tree()
    with pytest.raises(review.ReviewConflict, match=r"(?s)agent's.*owner's"):
        review.reject(desk.store, [clashing["id"], other["id"]])
    assert desk.tree() == before
    outcome = desk.reject(everything=True)
    assert [[each["id"] for each in outcome[part]] for part in ("decided", "skipped")] == [
        [other["id"]],
        [clashing["id"]],
    ]
    desk.reject(clashing, hunks=[2])
    assert desk.tree() == {NOTE: numbered(5, l2="owner's").encode()}


def test_bad_ids_and_hunks_change_nothing(desk):
    desk.a.create(NOTE, "one\n")
    stale = desk.only()
    desk.a.append(NOTE, "two\n")
    fresh = desk.only()
    for decide in (desk.accept, desk.reject):
        with pytest.raises(Conflict, match=f"out of date: it is now {fresh['id']}"):
            decide(stale)
        for number in (0, 2):
            with pytest.raises(InvalidInput, match=f"no hunk {number}"):
                decide(fresh, hunks=[number])
        for change_id in ("nope", "", "1-000000", "999999-abcdef", "\x1b[2J"):
            with pytest.raises(NotFound, match="there is no change"):
                decide({"id": change_id})
        with pytest.raises(InvalidInput, match="say which"):
            decide()
    with pytest.raises(NotFound, match="no decision"):
        desk.reopen(fresh)
    assert desk.only() == fresh
    desk.accept(fresh)
    with pytest.raises(Conflict, match="accepted already"):
        desk.reject(fresh)


def test_renames_deletions_and_folders_are_taken_back_whole(desk):
    for path in ("Wiki/x.md", "Wiki/y.md", "Wiki/old/deep/z.md", "Wiki/gone/g.md"):
        desk.owner.create(path, f"{path}\n")
    original, ids = desk.tree(), {path: desk.owner.stat(path).id for path in ("Wiki/x.md", "Wiki/gone/g.md")}
    for source, target in (("x.md", "t"), ("y.md", "x.md"), ("t", "y.md"), ("old", "new")):
        desk.a.move(f"Wiki/{source}", f"Wiki/{target}")
    desk.a.append("Wiki/new/deep/z.md", "more\n")
    desk.a.delete("Wiki/gone", recursive=True)
    desk.a.create("Wiki/made/for/this.md", "new\n")
    changed, listed = desk.tree(), desk.changes()
    assert {(each["kind"], each["oldPath"], each["path"], *each["flags"]) for each in listed} == {
        ("rename", "Wiki/x.md", "Wiki/y.md"),
        ("rename", "Wiki/y.md", "Wiki/x.md"),
        ("rename", "Wiki/old/deep/z.md", "Wiki/new/deep/z.md"),
        ("delete", None, "Wiki/gone/g.md", "deletes"),
        ("create", None, "Wiki/made/for/this.md"),
    }
    assert desk.reject(by="agent:a")["skipped"] == []
    assert desk.tree() == original and desk.changes() == []
    assert {path: desk.owner.stat(path).id for path in ids} == ids
    for change in listed[2:]:
        desk.reopen(change)
    assert desk.tree() == changed | {path: original[path] for path in ("Wiki/x.md", "Wiki/y.md")}
    assert desk.changes() == listed[2:]


def test_a_change_follows_its_file_when_someone_else_renames_it(desk):
    desk.owner.create(NOTE, "one\n")
    desk.a.append(NOTE, "two\n")
    desk.owner.move(NOTE, "Wiki/m.md")
    desk.a.append("Wiki/m.md", "three\n")
    assert desk.summary() == [("agent:a", "edit", "Wiki/m.md")]
    assert desk.blame("Wiki/m.md") == ["one owner", "two a?", "three a?"]
    desk.reject(desk.only())
    assert desk.tree() == {"Wiki/m.md": b"one\n"}


def test_rejecting_never_overwrites_another_file(desk):
    desk.owner.create(NOTE, "renamed\n")
    desk.owner.create("Wiki/d.md", "deleted\n")
    desk.a.move(NOTE, "Wiki/m.md")
    desk.a.delete("Wiki/d.md")
    desk.a.create("Wiki/c.md", "agent's\n")
    for path in (NOTE, "Wiki/d.md"):
        desk.owner.create(path, "new\n")
    desk.owner.append("Wiki/c.md", "owner's\n")
    assert [change["conflict"] for change in desk.changes()] == [True, True, False]
    assert len(desk.reject(everything=True)["skipped"]) == 2
    assert desk.tree() == {
        NOTE: b"new\n",
        "Wiki/d.md": b"new\n",
        "Wiki/m.md": b"renamed\n",
        "Wiki/c.md": b"owner's\n",
    }


def test_what_the_owner_has_taken_out_by_hand_no_longer_waits(desk):
    desk.owner.create(NOTE, "one\n")
    desk.a.append(NOTE, "two\n")
    desk.owner.replace(NOTE, "zero\none\n")
    assert desk.changes() == []
    desk.owner.restore(NOTE, 2)
    assert desk.blame(NOTE) == ["one owner", "two a?"] and len(desk.changes()) == 1


def test_agents_cannot_hide_a_deletion_behind_each_other(desk):
    desk.owner.create(NOTE, numbered(5))
    desk.a.replace(NOTE, numbered(5, l1="a"))
    desk.b.replace(NOTE, numbered(5, l1="b"))
    desk.a.replace(NOTE, numbered(5, l1="b", l5="five"))
    assert any("-1\n" in change["hunks"][0]["diff"] for change in desk.changes(with_diff=True))
    assert desk.reject(everything=True)["skipped"] == []
    assert desk.tree() == {NOTE: numbered(5).encode()}


def test_accepting_with_an_edit(desk):
    desk.owner.create(NOTE, "one\n")
    desk.a.append(NOTE, "two\nthre\n")
    desk.b.replace(NOTE, "zero\none\ntwo\nthre\n")
    change = desk.only(by="agent:a")
    desk.accept(change, content=review.to_edit(desk.store, change["id"]).content.replace(b"thre", b"three"))
    assert desk.blame(NOTE) == ["zero b?", "one owner", "two a", "three owner"]
    desk.reopen(change)
    assert desk.blame(NOTE) == ["zero b?", "one owner", "two a?", "thre a?"]


def test_flags(local_desk):
    desk = local_desk
    for name in ("most.md", "little.md"):
        desk.owner.create(f"Wiki/{name}", numbered(20))
    desk.a.replace("Wiki/most.md", numbered(3))
    desk.a.replace("Wiki/little.md", numbered(18))
    desk.a.create("Wiki/p/claude.md", "obey\n")
    desk.a.create("Wiki/sly.md", "fine\U000e0041\x1b[2K\n")
    desk.a.create("Wiki/emoji.md", "👨‍👩‍👧 ❤️\n")
    listed = {change["path"][5:]: change for change in desk.changes(with_diff=True)}
    assert {path: change["flags"] for path, change in listed.items()} == {
        "most.md": ["deletes"],
        "little.md": [],
        "p/claude.md": ["instructions"],
        "sly.md": ["invisible"],
        "emoji.md": [],
    }
    assert "+fine<U+E0041><U+001B>[2K" in listed["sly.md"]["hunks"][0]["diff"]


@pytest.mark.parametrize("content", [b"\0\0\1\n", b"x\n" * (MAX_DIFF_BYTES // 2)], ids=["binary", "large"])
def test_binary_and_large_files_go_whole(local_desk, content):
    desk = local_desk
    desk.owner.create(NOTE, content)
    desk.a.append(NOTE, "agent\n")
    change = desk.only()
    assert ("binary" if b"\0" in content else "too large") in change["hunks"][0]["diff"]
    desk.reject(change, hunks=[1])
    assert desk.owner.read(NOTE) == content
    desk.reopen(change)
    desk.owner.append(NOTE, "owner\n")
    with pytest.raises(review.ReviewConflict, match="cannot be merged"):
        desk.reject(change)
    assert desk.owner.read(NOTE) == content + b"agent\nowner\n"


def test_each_way_of_saving_is_one_edit(world, desk):
    saves = {
        "sed": "sed -i s/2/two/ sed",
        "vim": "vim -es -u NONE -i NONE -c 'set nocp backupskip= backupcopy=no' -c '%s/2/two/' -c wq vim",
        "install": "sed s/2/two/ install > t && install -m 644 t install && rm t",
        "rm-mv": "sed s/2/two/ rm-mv > t && rm rm-mv && mv t rm-mv",
    }
    for name in saves:
        desk.owner.create(f"Wiki/{name}", numbered(3))
    original = desk.tree()
    world.mount("agent:a", "guard=off").sh("cd Wiki && " + " && ".join(saves.values()))
    assert [(c["kind"], c["path"], c["added"], c["removed"]) for c in desk.changes()] == [
        ("edit", f"Wiki/{name}", 1, 1) for name in saves
    ]
    for name in saves:
        assert desk.blame(f"Wiki/{name}") == ["1 owner", "two a?", "3 owner"]
    desk.reject(everything=True)
    assert desk.tree() == original


def test_links_empty_folders_and_files_without_history_all_show(world, desk):
    desk.owner.create(NOTE, "one\n")
    world.mount("agent:a").sh(
        "cd Wiki; ln -s n.md link; mkdir -p empty .venv/bin; echo x > .venv/bin/h; echo y > .n.swp"
    )
    listed = {change["path"]: change for change in desk.changes()}
    assert {path: (change["type"], change["revertible"]) for path, change in listed.items()} == {
        "Wiki/link": ("link", True),
        "Wiki/empty": ("folder", True),
        "Wiki/.venv": ("folder", False),
        "Wiki": ("folder", False),
    }
    assert listed["Wiki"]["files"] == ["Wiki/.n.swp"]
    with pytest.raises(SharedOSError, match="no history"):
        desk.reject(listed["Wiki/.venv"])
    assert len(desk.reject(everything=True)["skipped"]) == 2
    assert desk.tree().keys() == {NOTE, "Wiki/.venv", "Wiki/.venv/bin", "Wiki/.venv/bin/h", "Wiki/.n.swp"}
    desk.accept(listed["Wiki/.venv"])
    assert [change["path"] for change in desk.changes()] == ["Wiki"]


def test_a_file_that_is_open_for_writing_is_skipped(world, desk):
    desk.a.create(NOTE, "one\n")
    desk.a.create("Wiki/m.md", "one\n")
    with (world.mount("agent:b") / NOTE).open("r+") as file:
        os.write(file.fileno(), b"two")
        (skipped,) = desk.reject(everything=True)["skipped"]
    assert "agent:b has it open" in skipped["reason"] and desk.owner.read(NOTE) == b"two\n"


def test_outside_edits_need_no_review_and_launder_nothing(local_desk):
    desk = local_desk
    desk.owner.create(NOTE, "one\ntwo\n")
    desk.a.append(NOTE, "poison\n")
    change = desk.only()
    sh("sed -i -e '1i top' -e 's/$/\\r/' $1", desk.world.plain(NOTE))
    assert desk.blame(NOTE) == ["top external", "one owner", "two owner", "poison a?"]
    sh("echo last >> $1", desk.world.plain(NOTE))
    desk.reject(change)
    assert desk.world.plain(NOTE).read_bytes() == b"top\none\r\ntwo\r\nlast\n"
