"""Killing `accept`, `reject` and `reopen` at every step that changes the disk."""

import itertools
import multiprocessing
import os
import shutil
import signal

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.upkeep import fsck
from sharedosfs.store.records import FILE
from sharedosfs.store.store import Store
from tests.proof import tripwire
from tests.review.desk import Desk, numbered
from tests.world import World


def first_id(store):
    return review.changes(store)[0]["id"]


#: Whether the changes are held, what is done beforehand, and what is killed.
CASES = {
    "reject landed": (False, None, lambda store: review.reject(store, everything=True)),
    "reject a hunk": (False, None, lambda store: review.reject(store, [first_id(store)], hunks=[1])),
    "accept landed": (False, None, lambda store: review.accept(store, everything=True)),
    "accept held": (True, None, lambda store: review.accept(store, everything=True)),
    "accept a held hunk": (True, None, lambda store: review.accept(store, [first_id(store)], hunks=[1])),
    "reject held": (True, None, lambda store: review.reject(store, everything=True)),
    "reopen": (
        True,
        lambda store: review.accept(store, [first_id(store)]),
        lambda store: review.reopen(store, review.decisions(store)[0]["id"]),
    ),
}


def prepare(desk, case):
    is_held, beforehand, _ = CASES[case]
    for name in ("edited", "renamed", "deleted"):
        desk.owner.create(f"Wiki/{name}", numbered(9))
    if is_held:
        desk.hold("Wiki")
    desk.a.replace("Wiki/edited", numbered(9, l1="one", l9="nine"))
    desk.a.edit("Wiki/renamed", "1", "one")
    desk.a.move("Wiki/renamed", "Wiki/elsewhere")
    desk.a.delete("Wiki/deleted")
    desk.b.append("Wiki/edited", "ten\n")
    desk.b.create("Wiki/new/made", "new\n")
    desk.owner.edit("Wiki/edited", "5", "five")
    if beforehand:
        beforehand(desk.store)


def state(store):
    """The plain files, what waits, and what has been decided."""
    top = store.folder / "Wiki"
    files = {str(path.relative_to(top)): path.is_file() and path.read_text() for path in top.rglob("*")}
    waiting = [(c["state"], c["path"], c["hunks"]) for c in review.changes(store, with_diff=True)]
    return files, waiting, sorted((d["path"], d["verdict"]) for d in review.decisions(store))


def run_until_step(folder, case, step):
    with Store.open(folder) as store:
        tripwire.arm(step)
        CASES[case][2](store)
        os._exit(0)


@pytest.mark.parametrize("case", CASES)
def test_a_decision_killed_at_each_step_is_all_or_nothing(tmp_path, case):
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([__name__])
    found = []
    for step in itertools.count(1):
        with World.on("local", tmp_path / str(step)) as world:
            with Desk(world) as desk:
                prepare(desk, case)
            before = state(world.store)
            victim = forks.Process(target=run_until_step, args=(world.store.folder, case, step))
            victim.start()
            victim.join(60)
            assert victim.exitcode in (0, -signal.SIGKILL) and fsck.check(world.store) == []
            found.append(state(world.store))
            with world.store.read() as catalog:
                authors = {change.author for change in catalog.changes() if change.kind == FILE}
            assert "service:external" not in authors
        if victim.exitcode == 0:
            break
        shutil.rmtree(world.folder)
    assert step > 2 and found[-1] != before
    assert [step for step, each in enumerate(found, 1) if each not in (before, found[-1])] == []
