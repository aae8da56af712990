"""Deciding on changes that wait outside the notes."""

import os

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.access import rules
from sharedosfs.admin.upkeep import maintenance
from sharedosfs.errors import Conflict, InvalidInput, NotFound
from sharedosfs.policy.rules import RuleKind
from tests.proof.sequences import LONG
from tests.review.desk import Desk, numbered
from tests.review.test_properties import Editors
from tests.world import World

NOTE = "Wiki/n.md"


@pytest.fixture
def held(desk):
    desk.owner.create(NOTE, numbered(9))
    desk.hold("Wiki")
    return desk


def test_accepting_merges_as_the_authors_revision_and_can_be_taken_back(held):
    held.a.edit(NOTE, "2", "two")
    held.a.append(NOTE, "agent's\n")
    change = held.only()
    assert (change["state"], change["kind"], change["added"], change["conflict"]) == (
        "held",
        "edit",
        2,
        False,
    )
    assert review.backlog(held.store)["held"] == 1
    held.owner.edit(NOTE, "3", "three")
    held.owner.append(NOTE, "owner's\n")
    before = held.tree()
    held.accept(change)
    merged = (numbered(9, l2="two", l3="three") + "owner's\nagent's\n").encode()
    assert held.b.read(NOTE) == held.a.read(NOTE) == merged and held.changes() == []
    assert held.owner.stat(NOTE).author == "agent:a" and held.blame(NOTE)[:3] == [
        "1 owner",
        "two a",
        "three owner",
    ]
    held.reopen(change)
    assert held.tree() == before and held.a.read(NOTE) == merged and held.only() == change
    held.reject(change, reason="no")
    assert held.a.read(NOTE) == before[NOTE] and held.changes() == []
    maintenance.gc(held.store)
    held.reopen(change)
    assert held.a.read(NOTE) == merged


def test_all_takes_each_change_on_top_of_those_before(held):
    for actor, name in ((held.a, "a"), (held.b, "b")):
        actor.append(NOTE, f"by-{name}\n")
        actor.create("Wiki/daily/today.md", f"by-{name}\n")
        actor.edit(NOTE, "1", f"one-{name}") if name == "a" else actor.move(NOTE, "Wiki/m.md")
    assert held.accept(everything=True)["skipped"] == [] and held.changes() == []
    assert held.blame("Wiki/daily/today.md") == ["by-a a", "by-b b"]
    assert [held.blame("Wiki/m.md")[n] for n in (0, 9, 10)] == ["one-a a", "by-a a", "by-b b"]
    assert len({event.time for event in held.owner.changes() if event.author != "human:owner"}) == 1


def test_all_merges_two_authors_into_what_the_owner_has_changed_since(held):
    held.a.edit(NOTE, "1", "one")
    held.b.edit(NOTE, "9", "nine")
    held.owner.edit(NOTE, "5", "five")
    assert held.accept(everything=True)["skipped"] == []
    assert held.owner.read(NOTE) == numbered(9, l1="one", l5="five", l9="nine").encode()


def test_conflicts_and_stale_ids_change_nothing(held):
    for name in ("deleted", "edited", "taken"):
        held.owner.create(f"Wiki/{name}.md", "x\n")
    held.a.edit(NOTE, "2", "first")
    stale = held.only()
    held.a.edit(NOTE, "first", "agent's")
    held.a.append("Wiki/deleted.md", "y\n")
    held.a.delete("Wiki/edited.md")
    held.a.move("Wiki/taken.md", "Wiki/new.md")
    held.owner.edit(NOTE, "2", "owner's")
    held.owner.delete("Wiki/deleted.md")
    held.owner.append("Wiki/edited.md", "y\n")
    held.owner.create("Wiki/new.md", "mine\n")
    before, listed = held.tree(), held.changes(with_diff=True)
    assert listed[0]["clashes"] == [
        {"line": 2, "original": "2\n", "change": "agent's\n", "current": "owner's\n"}
    ]
    for change in (stale, *listed):
        with pytest.raises(Conflict):
            held.accept(change)
    assert [change["conflict"] for change in listed] == [True] * len(held.accept(everything=True)["skipped"])
    assert held.tree() == before and held.changes(with_diff=True) == listed
    held.reject(listed[0])
    held.a.append(NOTE, "later\n")
    with pytest.raises(Conflict, match="again"):
        held.reopen(listed[0])


def test_hunks(held):
    held.a.replace(NOTE, numbered(9, l1="good", l5="bad", l9="unsure"))
    held.owner.edit(NOTE, "3", "three")
    first = held.only()
    rest = held.accept(first, hunks=[1])["rest"]
    assert held.b.read(NOTE).decode() == numbered(9, l1="good", l3="three")
    second = held.only()
    assert (second["id"], len(second["hunks"])) == (rest, 2)
    held.reject(second, hunks=[1])
    assert held.a.read(NOTE).decode() == numbered(9, l1="good", l3="three", l9="unsure")
    third = held.only()
    held.accept(third)
    assert held.b.read(NOTE) == held.a.read(NOTE) == numbered(9, l1="good", l3="three", l9="unsure").encode()
    for change in (third, second, first):
        held.reopen(change)
    assert held.only() == first and held.b.read(NOTE).decode() == numbered(9, l3="three")


def test_what_the_owner_edits_out_reaches_no_revision(held):
    held.a.append(NOTE, "fine\npoison\n")
    change = held.only()
    held.accept(
        change, content=review.to_edit(held.store, change["id"]).content.replace(b"poison", b"mended")
    )
    assert held.blame(NOTE)[-2:] == ["fine a", "mended owner"] and held.changes() == []
    assert not any(b"poison" in held.b.read(NOTE, revision=event.revision) for event in held.b.log(NOTE))


def test_one_commit_is_decided_whole(held):
    for name in "xy":
        held.owner.create(f"Wiki/d/e/{name}.md", "x\n")
    original = held.tree()
    held.a.delete("Wiki/d", recursive=True)
    first, second = held.changes()
    assert first["group"] == second["group"] and first["flags"] == ["deletes"]
    with pytest.raises(InvalidInput, match="decided whole"):
        held.accept(first, hunks=[1])
    assert len(held.accept(second)["decided"]) == 2 and held.tree().keys() == {NOTE}
    held.reopen(first)
    assert held.tree() == original and held.changes() == [first, second]
    held.owner.append("Wiki/d/e/x.md", "mine\n")
    assert len(held.accept(everything=True)["skipped"]) == 2 and "Wiki/d/e/y.md" in held.tree()
    held.reject(first)
    assert len(held.a.list("Wiki/d/e")) == 2 and held.changes() == []


def test_modes_xattrs_links_and_folders(world, held):
    mount = world.mount("agent:a")
    mount.sh(
        "cd Wiki; chmod 755 n.md; ln -s n.md link; mkdir empty; mkdir -m 700 d; echo 1 > d/x; echo 2 > d/y"
    )
    os.setxattr(mount / NOTE, "user.colour", b"red")
    listed = {change["path"]: change for change in held.changes()}
    assert listed.keys() == {NOTE, "Wiki/link", "Wiki/empty", "Wiki/d/x", "Wiki/d/y"}
    assert listed[NOTE]["note"] == "mode 644 -> 755; xattr user.colour = b'red' (3 bytes)"
    held.reject(listed["Wiki/d/x"])
    held.accept(everything=True)
    owner = world.mount()
    assert owner.sh("cd Wiki; stat -c %a n.md d; readlink link; ls d empty").stdout.split() == [
        *("755", "700", "n.md", "d:", "y", "empty:")
    ]
    assert os.getxattr(owner / NOTE, "user.colour") == b"red" and held.changes() == []
    held.reopen(listed[NOTE])
    assert owner.sh("stat -c %a Wiki/n.md").stdout == "644\n"


def test_the_author_can_save_again_after_an_acceptance_unless_it_was_merged(held):
    author = held.api.as_actor("agent:a")
    author.replace(NOTE, author.read(NOTE) + b"ten\n")
    author.append(NOTE, "eleven\n")
    held.accept(everything=True)
    author.replace(NOTE, numbered(9, l1="one") + "ten\neleven\n")
    held.owner.edit(NOTE, "5", "five")
    held.accept(everything=True)
    with pytest.raises(Conflict, match="changed since you read it"):
        author.replace(NOTE, "overwritten\n")


def test_a_revoked_actors_changes_are_accepted_only_by_id(held):
    held.a.append(NOTE, "x\n")
    assert not held.only()["revoked"]
    held.world.revoke(held.grants["a", "Wiki"])
    assert held.only()["revoked"] and "revoked" in held.accept(by="agent:a")["skipped"][0]["reason"]
    held.accept(held.only())
    assert held.blame(NOTE)[-1] == "x a"


def test_accepting_a_held_change_does_not_accept_a_landed_one(desk):
    desk.owner.create(NOTE, "one\n")
    desk.a.append(NOTE, "landed\n")
    desk.hold(NOTE)
    desk.a.append(NOTE, "held\n")
    desk.accept(desk.changes()[1])
    assert desk.blame(NOTE) == ["one owner", "landed a?", "held a"] and desk.only()["added"] == 1


def test_a_note_that_an_agent_hides_is_flagged(desk):
    rules.add_rules(desk.store, RuleKind.HIDE, ["tag:private"])
    desk.hold("Memory")
    for path in (NOTE, "Memory/n.md"):
        desk.owner.create(path, f"{path}\n")
        desk.a.append(path, "#private\n")
    assert [(change["state"], change["flags"]) for change in desk.changes()] == [
        ("landed", ["hides"]),
        ("held", ["hides"]),
    ]
    desk.reject(everything=True)
    assert [desk.a.read(path).decode() for path in (NOTE, "Memory/n.md")] == [f"{NOTE}\n", "Memory/n.md\n"]


def test_purge_erases_a_rejected_file_that_never_landed(local_desk):
    desk = local_desk
    desk.hold("Wiki")
    desk.a.create(NOTE, "hunter2\n")
    change = desk.only()
    desk.reject(change)
    maintenance.purge(desk.store, ("Wiki", "n.md"))
    assert not [f for f in desk.store.state.rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()]
    with pytest.raises(NotFound, match="erased"):
        desk.reopen(change)


@pytest.mark.parametrize("seed", range(200 if LONG else 8))
def test_decisions_beside_other_writers_lose_no_line(tmp_path, seed):
    with World.on("postgres" if seed % 4 == 3 else "local", tmp_path) as world, Desk(world) as desk:
        decide_at_random(Editors(desk, seed))


def decide_at_random(editors):
    desk, rng = editors.desk, editors.rng
    desk.hold("Wiki")
    for _ in range(8):
        for writer in rng.choices(["a", "a", "b", "owner"], k=4):
            editors.act(writer)
        if not (listed := desk.changes(with_diff=True)):
            continue
        change, before, lines = rng.choice(listed), desk.tree(), editors.all_lines()
        hunks = [hunk["n"] for hunk in change["hunks"] if rng.random() < 0.3 and "group" not in change]
        everything = rng.random() < 0.2
        try:
            outcome = desk.accept(everything=True) if everything else desk.accept(change, hunks=hunks)
        except review.ReviewConflict:
            assert desk.tree() == before and (change["conflict"] or "group" in change)
            continue
        decided = {each["id"] for each in outcome["decided"]}
        shown = [hunk["diff"] for each in listed if each["id"] in decided for hunk in each["hunks"]]
        removed, added = (
            {line[1:] for line in "".join(shown).split("\n") if line[:1] == sign} for sign in "-+"
        )
        assert lines - editors.all_lines() <= removed and editors.all_lines() - lines <= added
        assert hunks or added - removed - lines <= editors.all_lines()
        if not everything and rng.random() < 0.4:
            desk.reopen(change)
            assert desk.tree() == before and change["id"] in {each["id"] for each in desk.changes()}
