import random
from contextlib import suppress

import pytest

from sharedosfs import SharedOSError
from sharedosfs.admin import review

PATHS = ["Wiki/a.md", "Wiki/b.md", "Wiki/c.md", "Wiki/e.md", "Wiki/d/a.md", "Wiki/held.md", "Wiki/x.db"]


def random_step(desk, dice, number):
    actor, (path, other) = dice.choice([desk.a, desk.a, desk.b, desk.owner]), dice.sample(PATHS, 2)
    waiting = dice.choice(desk.changes() or [None])
    decided = dice.choice(review.decisions(desk.store, limit=3) or [None])
    steps = [
        lambda: actor.create(path, f"{number}\n"),
        lambda: actor.append(path, f"{number}\n"),
        lambda: actor.replace(path, f"{number}\n".encode() + actor.read(path)[dice.choice([0, 2]) :]),
        lambda: actor.delete(path),
        lambda: actor.move(path, other, overwrite=True),
        lambda: desk.accept(waiting, hunks=dice.choice([[], [1]])),
        lambda: desk.reject(waiting),
        lambda: decided and desk.reopen(decided),
    ]
    with suppress(SharedOSError):
        dice.choices(steps, [3, 2, 2, 1, 1, 1, 1, 1])[0]()


@pytest.mark.parametrize("seed", [3, 11, 14])
def test_a_worklist_that_follows_the_store_equals_a_new_list(local_desk, seed):
    desk, dice = local_desk, random.Random(seed)
    desk.hold("Wiki/held.md")
    worklist = review.Worklist(desk.store)
    for number in range(120):
        for _ in range(dice.randint(1, 2)):
            random_step(desk, dice, number)
        assert sorted(worklist.changes(), key=str) == sorted(desk.changes(), key=str), number
    assert review.decisions(desk.store)
