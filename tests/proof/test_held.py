"""Random work under a hold: to its author it is like direct work, and nobody else can tell that it waits."""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
from contextlib import ExitStack, suppress

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.access import rules
from sharedosfs.admin.upkeep import fsck, indexes
from sharedosfs.errors import SharedOSError
from sharedosfs.gateway.ops import moves, reads, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.paths import parse_path
from sharedosfs.policy.rules import RuleKind
from sharedosfs.store.store import Store
from tests.proof import patient, test_noninterference, test_posix, tripwire
from tests.proof.posix_calls import Folder, tree
from tests.proof.sequences import LONG, SEED, Mismatch, compare, fail_with_shortest, outcome, untimed_if_long
from tests.proof.twins import SEEN, note
from tests.world import World

ROUNDS = 200 if LONG else 8
WRITER = parse_address("agent:writer")

# Files without history and renames of folders are refused under a hold, and editors' files stay private.
NAMES = {
    "a.md~": "c.md",
    "c.db": "e.md",
    ".a.md.swp": "d/b.md",
    "d/c.db": "d/c.md",
    ".git": "g",
    ".git/a.md": "g/a.md",
}
SHARED_START = [("mkdir", "d"), ("save", "a.md", 5000), ("save", "e.md", 9000), ("save", "d/a.md", 50)]


def hold_everything(world):
    world.grant(str(WRITER), "/", "*")
    rules.add_rules(
        world.store, RuleKind.HOLD, [f"/{root}" for root in world.store.roots], for_actors=[WRITER]
    )


def holdable_steps(dice):
    steps = test_posix.random_steps(dice)[len(test_posix.START) :]
    steps = [step for step in steps if step[0] != "rename" or not set(step[1:]) & set(test_posix.FOLDERS)]
    # A new time alone is dropped.
    return [tuple(NAMES.get(part, part) for part in step) for step in steps if step[0] != "utime"]


class HeldBench:
    _numbers = itertools.count()

    def __init__(self, world):
        indexes.set_model(world.store, "none")
        hold_everything(world)
        self._world, self._owner = world, world.mount(options="guard=off")
        self._writers = [
            world.mount(str(WRITER), "guard=off", prefix=prefix) for prefix in ((), patient.PREFIX)
        ]

    def replay(self, steps, number):
        inside, accepts = f"Workspace/round{next(self._numbers)}", number % 4 < 3
        mine, second = self._writers[:: 1 if number % 2 else -1]
        with ExitStack() as cleanup:
            shared, plain = (
                Folder(self._owner / inside),
                Folder(self._world.folder / inside.lower().replace("/", "")),
            )
            for (call, *arguments), side in itertools.product(SHARED_START, (shared, plain)):
                getattr(side, call)(*arguments)
            original, ours = tree(plain.top), Folder(mine / inside)
            cleanup.callback(self._clear_up, shared, plain)
            cleanup.callback(ours.release)
            for call, *arguments in [*steps, ("close_all",)]:
                found, expected = (outcome(getattr(side, call), *arguments) for side in (ours, plain))
                compare((call, *arguments), found, expected)
            direct = tree(plain.top)
            compare("what the author finds", outcome(tree, ours.top), direct)
            compare("what its other mount finds", outcome(tree, second / inside), direct)
            compare("what the owner finds", outcome(tree, shared.top), original)
            compare(
                "what was left for recovery",
                [p for p, _ in self._world.recoverable() if f"{inside}/" in p],
                [],
            )
            decide = review.accept if accepts else review.reject
            compare("what could not be decided", decide(self._world.store, everything=True)["skipped"], [])
            for top in (shared.top, ours.top):
                compare(f"what {decide.__name__} leaves", outcome(tree, top), direct if accepts else original)
            compare("what still waits", review.changes(self._world.store), [])

    def _clear_up(self, *sides):
        review.reject(self._world.store, everything=True)
        for side in sides:
            side.release()
            shutil.rmtree(side.top)


@untimed_if_long
def test_accepting_all_gives_the_direct_result_and_rejecting_all_the_original(world):
    bench = HeldBench(world)
    bench.replay([("rename", "a.md", "d/c.md"), ("open", 2, "a.md", "RDWR CREAT")], 0)
    for number in range(ROUNDS):
        steps = holdable_steps(random.Random(f"{SEED} held {number}"))
        try:
            bench.replay(steps, number)
        except Mismatch as mismatch:
            fail_with_shortest(steps, mismatch, lambda fewer, number=number: bench.replay(fewer, number))


def change_something(session, twin, dice):
    path, other = (parse_path(twin.full(dice.choice([*SEEN, "all/new.md", "most/new.md"]))) for _ in range(2))
    text = note(dice).encode()
    dice.choice(
        [
            lambda: writes.create(session, path, text),
            lambda: writes.replace(session, path, text),
            lambda: writes.append(session, path, text),
            lambda: writes.delete(session, path),
            lambda: moves.move(session, path, other, overwrite=True),
            lambda: writes.make_folder(session, (*path[:-1], "made")),
        ]
    )()


@untimed_if_long
def test_another_actors_held_changes_change_no_answer(engine, tmp_path):
    with ExitStack() as cleanup:
        pair = test_noninterference.make_pair(cleanup, engine, tmp_path, with_model=False)
        twin = pair._observers[1].twin
        hold_everything(twin.world)
        writer, mount = twin.world.session(str(WRITER)), twin.world.mount(str(WRITER), "guard=off")
        answer, dice, made = pair._answer, random.Random(f"{SEED} held"), []

        def answer_beside_held_work(observer, step):
            with ExitStack() as saving:
                if observer.twin is twin:
                    with suppress(SharedOSError):
                        change_something(writer, twin, dice)
                        made.append(step)
                    # It is also in the middle of saving whatever the step may be about.
                    for path in {*SEEN, "all/new.md"} & set(map(str, step)):
                        with suppress(OSError):
                            saving.callback(
                                os.close, os.open(mount / twin.full(path), os.O_WRONLY | os.O_CREAT)
                            )
                return answer(observer, step)

        pair._answer = answer_beside_held_work
        steps = [test_noninterference.random_step(dice) for _ in range(2000 if LONG else 120)]
        pair.replay(steps)
        assert len(made) > len(steps) / 4


A, B = ("Wiki", "d", "a.md"), ("Wiki", "d", "b.md")
BEFORE = {"a.md": b"one", "b.md": b"two"}
HELD_OPERATIONS = {
    "replace": (lambda s: writes.replace(s, A, b"new"), BEFORE | {"a.md": b"new"}),
    "rename over": (lambda s: moves.move(s, B, A, overwrite=True), {"a.md": b"two"}),
}


def hold_until_step(folder, operation, step):
    with Store.open(folder) as store, Session(store, WRITER) as session:
        tripwire.arm(step)
        HELD_OPERATIONS[operation][0](session)
        os._exit(0)


@pytest.mark.parametrize("operation", HELD_OPERATIONS)
def test_a_held_change_killed_at_each_step_is_all_or_nothing(tmp_path, operation):
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([__name__])
    for step in itertools.count(1):
        with World.on("local", tmp_path / str(step)) as world:
            world.put("Wiki/d/a.md", "one"), world.put("Wiki/d/b.md", "two")
            hold_everything(world)
            victim = forks.Process(target=hold_until_step, args=(world.store.folder, operation, step))
            victim.start()
            victim.join(60)
            assert victim.exitcode in (0, -signal.SIGKILL) and fsck.check(world.store) == []
            author, after = world.session(str(WRITER)), HELD_OPERATIONS[operation][1]
            names = [info.path.rpartition("/")[2] for info in reads.list_folder(author, A[:-1])]
            seen = {name: reads.read(author, (*A[:-1], name))[1] for name in names}
            assert seen in ([after] if victim.exitcode == 0 else [BEFORE, after]), f"step {step}"
            assert {file.name: file.read_bytes() for file in world.plain("Wiki/d").iterdir()} == BEFORE
        if victim.exitcode == 0:
            break
    assert step > 2
