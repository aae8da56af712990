"""A change of many files is worked out outside the write lock, and is still all or nothing."""

import itertools
import multiprocessing
import os
import random
import signal
import time
from functools import partial

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.upkeep import fsck, maintenance, store_copy
from sharedosfs.admin.upkeep.snapshots import delete_snapshot
from sharedosfs.errors import Busy, Conflict, Denied
from sharedosfs.gateway.commit import large_commits
from sharedosfs.gateway.history import feed, snapshots, undo
from sharedosfs.gateway.ops import moves, reads, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.store import rehearsal
from sharedosfs.store.local import plain as plain_files
from sharedosfs.store.local import plain_changes
from sharedosfs.store.rehearsal import Rehearsal
from sharedosfs.store.store import Store
from tests.proof import tripwire
from tests.rules.vault import hide
from tests.world import World

NOTES = ("Wiki", "notes")
OLD = {"notes/a": "old a", "notes/b": "old b", "notes/gone/c": "old c", "notes/kind": "a file"}
NEW = {"notes/a": "new a", "notes/b": "new b", "notes/added/d": "d", "notes/kind/e": "e"}
OPERATIONS = {
    "undo": (lambda session: undo.undo(session, "agent:vandal", 0), OLD),
    "restore": (lambda session: snapshots.restore(session, NOTES, "then"), OLD),
    "delete": (lambda session: writes.delete(session, NOTES, recursive=True), {}),
    "move": (
        lambda session: moves.move(session, NOTES, ("Wiki", "moved")),
        {name.replace("notes", "moved"): text for name, text in NEW.items()},
    ),
}


@pytest.fixture(autouse=True)
def every_change_is_large(monkeypatch):
    monkeypatch.setattr(large_commits, "LARGE", 2)


def vandalise(world):
    for name, text in OLD.items():
        world.put(f"Wiki/{name}", text)
    snapshots.create(world.owner, NOTES, "then")
    world.grant("agent:vandal", "Wiki", "editor")
    with world.session("agent:vandal") as vandal:
        for name in ("gone", "kind"):
            writes.delete(vandal, (*NOTES, name), recursive=True)
        for name, text in NEW.items():
            (writes.replace if name in OLD else writes.create)(
                vandal, ("Wiki", *name.split("/")), text.encode()
            )


def served(world):
    with world.store.read() as catalog:
        paths = [entry.path for entry in catalog.walk(("Wiki",)) if entry.kind == "file"]
    return {"/".join(path[1:]): reads.read(world.owner, path)[1].decode() for path in paths}


def plain(root):
    return {str(file.relative_to(root)): file.read_text() for file in root.rglob("*") if file.is_file()}


def outside_edits(session):
    return feed.changes(session, ("Wiki",), by="service:external")


def once_after_the_rehearsal(monkeypatch, work):
    """Returns a list of the rehearsals."""
    rehearsals, rehearse = [], Rehearsal.__init__

    def rehearse_and_work(*arguments):
        rehearse(*arguments)
        rehearsals.append(arguments)
        if len(rehearsals) == 1:
            work()

    monkeypatch.setattr(Rehearsal, "__init__", rehearse_and_work)
    return rehearsals


def once_after_the_commit(monkeypatch, work):
    finish = plain_changes.ChangingTree.finish

    def work_and_finish(*arguments):
        monkeypatch.setattr(plain_changes.ChangingTree, "finish", finish)
        work()
        return finish(*arguments)

    monkeypatch.setattr(plain_changes.ChangingTree, "finish", work_and_finish)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_saves_elsewhere_and_a_revoke_come_in_between(world, monkeypatch, operation):
    vandalise(world)
    grant = world.grant("agent:other", "Raw", "reader")

    def elsewhere():
        # Enough for the numbers of the changes to need more bytes.
        for number in range(130 if operation == "undo" else 2):
            world.put("Raw/elsewhere", str(number))
        world.revoke(grant)

    rehearsals = once_after_the_rehearsal(monkeypatch, elsewhere)
    work, expected = OPERATIONS[operation]
    with world.session("human:owner", guard="strict") as session:
        reads.read(session, (*NOTES, "a"))
        work(session)
        assert (served(world), len(rehearsals), outside_edits(world.owner)) == (expected, 1, [])
        if operation == "move":
            writes.replace(session, ("Wiki", "moved", "a"), b"the guard has followed it")


@pytest.mark.parametrize("operation", ["undo", "restore"])
def test_a_save_to_one_of_the_files_stops_all_of_it(world, monkeypatch, operation):
    vandalise(world)
    once_after_the_rehearsal(monkeypatch, lambda: world.put("Wiki/notes/b", "mine"))
    with pytest.raises(Conflict):
        OPERATIONS[operation][0](world.owner)
    assert served(world) == NEW | {"notes/b": "mine"}


def test_a_file_made_in_a_folder_that_is_being_deleted_goes_with_it(world, monkeypatch):
    vandalise(world)
    once_after_the_rehearsal(monkeypatch, lambda: world.put("Wiki/notes/added/late", "late"))
    writes.delete(world.owner, NOTES, recursive=True)
    assert served(world) == {}


def test_a_file_opened_meanwhile_keeps_its_reservation(world, monkeypatch):
    vandalise(world)
    mounted, opened = world.mount(), []
    once_after_the_rehearsal(monkeypatch, lambda: opened.append((mounted / "Wiki/notes/a").open("r+")))
    with pytest.raises(Conflict, match="being saved"):
        writes.delete(world.owner, NOTES, recursive=True)
    opened[0].close()
    assert served(world) == NEW


def test_a_revoke_that_comes_first_wins(world, monkeypatch):
    vandalise(world)
    grant = world.grant("agent:cleaner", "Wiki", "editor")
    once_after_the_rehearsal(monkeypatch, lambda: world.revoke(grant))
    with pytest.raises(Denied):
        writes.delete(world.session("agent:cleaner"), NOTES, recursive=True)
    assert served(world) == NEW


def test_content_that_gc_drops_meanwhile_is_not_restored(world, monkeypatch):
    vandalise(world)
    delete_snapshot(world.store, NOTES, "then")
    review.accept(world.store, (), everything=True)
    once_after_the_rehearsal(monkeypatch, lambda: maintenance.gc(world.store, keep_days=0))
    with pytest.raises(Busy, match="`gc` removed content"):
        undo.undo(world.owner, "agent:vandal", 0)
    assert served(world) == NEW


@pytest.mark.parametrize("operation", ["undo", "delete"])
def test_until_the_plain_files_follow_everyone_sees_the_commit(local_world, monkeypatch, operation):
    world, (work, expected) = local_world, OPERATIONS[operation]
    vandalise(world)
    mounted = world.mount()

    def look():
        assert plain(world.plain("Wiki")) == NEW
        assert plain(mounted / "Wiki") == served(world) == expected
        assert fsck.check(world.store) == []
        store_copy.copy(world.store, world.folder / "backup")
        (mounted / "Raw/elsewhere").write_text("saved")
        assert world.read("Raw/elsewhere") == "saved"
        assert plain(world.plain("Wiki")) == NEW

    once_after_the_commit(monkeypatch, look)
    work(world.owner)
    assert plain(world.plain("Wiki")) == plain(world.folder / "backup/Wiki") == expected
    assert outside_edits(world.owner) == []


@pytest.mark.parametrize("seed", range(6))
def test_saves_among_the_lagging_files_land_after_the_commit(local_world, monkeypatch, seed):
    world, rng = local_world, random.Random(seed)
    work, expected = OPERATIONS[rng.choice(["undo", "delete"])]
    vandalise(world)
    expected = dict(expected)

    def save():
        for name in rng.choices(["notes/a", "notes/gone/c", "notes/added/d", "notes/gone/x"], k=4):
            if name in expected and rng.random() < 0.5:
                writes.delete(world.owner, ("Wiki", *name.split("/")))
                del expected[name]
            else:
                expected[name] = f"saved {rng.random()}"
                world.put(f"Wiki/{name}", expected[name])

    once_after_the_commit(monkeypatch, save)
    work(world.owner)
    assert plain(world.plain("Wiki")) == served(world) == expected
    assert outside_edits(world.owner) == []


@pytest.mark.parametrize("edit", ["write", "move the folder"])
def test_an_outside_edit_of_a_lagging_file_is_never_lost(local_world, monkeypatch, edit):
    world = local_world
    vandalise(world)

    def edit_outside():
        if edit == "write":
            world.plain("Wiki/notes/a").write_text("typed just now")
        else:
            world.plain("Wiki/notes").rename(world.plain("Wiki/mine"))
        world.store.notice_outside_edits()

    once_after_the_commit(monkeypatch, edit_outside)
    with pytest.raises(Conflict, match="changed outside"):
        undo.undo(world.owner, "agent:vandal", 0)
    moved = {name.replace("notes", "mine"): text for name, text in NEW.items()}
    expected = OLD | {"notes/a": "typed just now"} if edit == "write" else moved
    assert plain(world.plain("Wiki")) == served(world) == expected


def run_until_step(folder, operation, step):
    large_commits.LARGE = 2
    with Store.open(folder) as store, Session(store, OWNER) as session:
        tripwire.arm(step)
        OPERATIONS[operation][0](session)
        os._exit(0)


@pytest.mark.parametrize("operation", ["undo", "delete"])
def test_a_kill_at_each_step_leaves_all_or_nothing(tmp_path, operation):
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([__name__])
    outcomes = []
    for step in itertools.count(1):
        with World.on("local", tmp_path / str(step)) as world:
            vandalise(world)
            victim = forks.Process(target=run_until_step, args=(world.store.folder, operation, step))
            victim.start()
            victim.join(60)
            assert victim.exitcode in (0, -signal.SIGKILL)
            world.put("Raw/next", "the commit after")
            outcomes.append(plain(world.plain("Wiki")))
            assert outcomes[-1] == served(world), f"step {step}"
            assert outcomes[-1] in (NEW, OPERATIONS[operation][1]), f"step {step}"
            world.store.notice_outside_edits()
            assert outside_edits(world.owner) == [], f"step {step}"
        if victim.exitcode == 0:
            break
    assert outcomes[0] == NEW
    assert outcomes.count(OPERATIONS[operation][1]) > 5


def test_plain_files_that_follow_late_are_not_taken_for_outside_edits(local_world, monkeypatch):
    world = local_world
    vandalise(world)
    monkeypatch.setattr(plain_files, "_STEP_NS", 0)
    monkeypatch.setattr(rehearsal, "_LONGEST_DELAY_A_FILE_NS", 10**10)
    once_after_the_commit(monkeypatch, lambda: time.sleep(0.05))
    undo.undo(world.owner, "agent:vandal", 0)
    with world.store.read() as catalog:
        assert world.store.engine.tree.is_current((*NOTES, "a"), catalog.entry((*NOTES, "a")))


def outcome_of(operation, folder, monkeypatch, *, rehearsed):
    """The feed, what is hidden and what awaits review, with a save elsewhere just before the commit."""
    with World.on("local", folder) as world, monkeypatch.context() as patch:
        vandalise(world)
        world.put("Wiki/notes/secret.md", "#private")
        world.put("Wiki/notes/diary.md", "dear diary")
        hide(world.store, "tag:private", "Wiki/notes/diary.md")
        save = partial(world.put, "Raw/elsewhere", "saved")
        rehearsals = once_after_the_rehearsal(patch, save)
        if not rehearsed:
            patch.setattr(large_commits, "LARGE", 1000)
            save()
        OPERATIONS[operation][0](world.owner)
        assert len(rehearsals) == (1 if rehearsed else 0)
        with world.store.read() as catalog, world.session("agent:vandal") as vandal:
            return (
                [change._replace(time_ns=0, id="") for change in catalog.changes()],
                [entry._replace(mtime_ns=0, id="", stamp=()) for entry in catalog.walk(())],
                [entry.path for entry in catalog.walk(()) if vandal.access.at(entry.path).visible],
                [(change["path"], change["kind"]) for change in review.changes(world.store)],
            )


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_rehearsed_change_stores_what_one_under_the_lock_does(tmp_path, monkeypatch, operation):
    rehearsed = outcome_of(operation, tmp_path / "rehearsed", monkeypatch, rehearsed=True)
    assert rehearsed == outcome_of(operation, tmp_path / "locked", monkeypatch, rehearsed=False)
