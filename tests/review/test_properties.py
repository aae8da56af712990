"""What must hold after any edits by an owner and two agents."""

import itertools
import random
from contextlib import suppress

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.upkeep import maintenance
from sharedosfs.errors import SharedOSError
from tests.proof.sequences import LONG
from tests.review.desk import Desk
from tests.world import World

SEEDS = range(300 if LONG else 12)
FORMS = [("utf-8", "\n"), ("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
NAMES = [f"Wiki/{folder}{name}.md" for folder in ("", "d/", "d/e/") for name in "xy"]


class Editors:
    """Every line that they write is unique, and starts with its writer's name."""

    def __init__(self, desk, seed):
        self.desk, self.rng, self._numbers = desk, random.Random(seed), itertools.count()
        self.encoding, self.end = self.rng.choice(FORMS)
        self.last_end = self.rng.choice([self.end, self.end, ""])
        for path in NAMES[::2]:
            desk.owner.create(path, self.encode([self.line("owner") for _ in range(6)]))

    def line(self, writer):
        return f"{writer} {next(self._numbers)} café"

    def encode(self, lines):
        return (self.end.join(lines) + self.last_end if lines else "").encode(self.encoding)

    def lines(self):
        files = {path: content for path, content in self.desk.tree().items() if content is not None}
        return {path: content.decode(self.encoding).splitlines() for path, content in files.items()}

    def all_lines(self):
        return {line for lines in self.lines().values() for line in lines}

    def act(self, writer, kinds=("edit",) * 5 + ("create", "delete", "move")):
        actor, rng, files = getattr(self.desk, writer), self.rng, self.lines()
        kind, path = rng.choice(kinds), rng.choice(sorted(files) or NAMES)
        with suppress(SharedOSError):
            if kind == "edit" and path in files:
                lines, at = files[path], rng.randint(0, len(files[path]))
                lines[at : at + rng.choice([0, 0, 1, 2])] = [
                    self.line(writer) for _ in range(rng.randint(0, 2))
                ]
                actor.replace(path, self.encode(lines))
            elif kind == "create":
                actor.create(rng.choice(NAMES), self.encode([self.line(writer)]))
            elif kind == "delete":
                actor.delete(path)
            elif kind == "move":
                actor.move(path, rng.choice(NAMES))


@pytest.fixture
def editors(tmp_path, seed):
    with World.on("postgres" if seed % 6 == 5 else "local", tmp_path) as world, Desk(world) as desk:
        yield Editors(desk, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_rejecting_all_gives_the_original(editors):
    desk = editors.desk
    original = desk.tree()
    for _ in range(20):
        editors.act(editors.rng.choice("aab"))
    if editors.rng.random() < 0.5:
        maintenance.gc(desk.store, keep_days=0)
    assert desk.reject(everything=True)["skipped"] == []
    assert desk.tree() == original and desk.changes() == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_decision_loses_no_line_of_anyone_else_and_can_be_taken_back(editors):
    desk, rng = editors.desk, editors.rng
    for _ in range(8):
        for _ in range(3):
            editors.act(rng.choice(["a", "b", "owner"]))
        if not (listed := desk.changes(with_diff=True)):
            continue
        change, before, lines = rng.choice(listed), desk.tree(), editors.all_lines()
        hunks = [hunk["n"] for hunk in change["hunks"] if rng.random() < 0.4]
        decide = rng.choice([desk.accept, desk.reject, desk.reject])
        try:
            decide(change, hunks=hunks)
        except review.ReviewConflict:
            assert change["conflict"] and desk.tree() == before
            continue
        assert {line.split()[0] for line in lines - editors.all_lines()} <= {change["author"][-1]}
        for path, texts in editors.lines().items():
            assert desk.tree()[path] == editors.encode(texts) or not editors.last_end
            for line in review.blame(desk.store, tuple(path.split("/"))):
                assert line["author"].partition(":")[2] == line["text"].split()[0]
        if rng.random() < 0.4:
            desk.reopen(change)
            assert desk.tree() == before and change in desk.changes(with_diff=True)
        elif rng.random() < 0.3:
            blames = {path: desk.blame(path) for path in editors.lines()}
            maintenance.gc(desk.store, keep_days=0)
            assert {path: desk.blame(path) for path in blames} == blames
