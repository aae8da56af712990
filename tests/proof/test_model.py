"""A state machine drives real mounts of four actors beside a plain model of the manual."""

import functools
import itertools
import random
import traceback
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.proof.model_grants import EDITOR, EVERY_ACTION, READER, TAG, parent, within
from tests.proof.model_state import GUARDS, HOLDER, NO_HISTORY
from tests.proof.model_trial import Trial, replay
from tests.proof.real_calls import Real
from tests.proof.sequences import LONG, SEED, Mismatch, fail_with_shortest, untimed_if_long

#: Each part has a store of its own, since every grant that was ever issued slows one down a little.
PARTS = {"local": 14, "postgres": 6} if LONG else {"local": 1, "postgres": 1}
STEPS = 5_000 if LONG else 700
EXAMPLES = 6 if LONG else 3
#: Each of these costs as much as many other steps, and is made once in so many. Every run makes them all.
RATIONS = {
    "gc": 120,
    "purge": 120,
    "back_up": 400,
    "restore_backup": 1_000,
    "outside_renames_while_nothing_runs": 600,
    "remount": 2_000,
}

ACTORS = list(GUARDS)
# Exclusions match whatever the letter case.
NAMES = ["a.md", "b.md", "B.md", "d", "e", NO_HISTORY]
WORDS = ["apple", "grape", "lemon", "melon", "peach"]
LINE = len("apple 00000\n")
ACTION_SETS = [EVERY_ACTION, EVERY_ACTION, EDITOR, READER, "read,replace", "read,append", "create", "list"]
RULES = []


def a_rule(body):
    """Hypothesis chooses the rule and a seed. The seed picks among the files and grants that there are.

    Hypothesis leaves many rules out of each example, so the seed also picks some that follow this one.
    """
    RULES.append(body)

    @rule(dice=st.integers(0, 2**64))
    @functools.wraps(body, assigned=("__name__", "__qualname__"))
    def run(self, dice):
        for each in (body, *random.Random(dice + len(self.trial.steps)).choices(RULES, k=3)):
            self.attempt(each, dice)

    del run.__wrapped__
    return run


class Machine(RuleBasedStateMachine):
    def __init__(self, real, tally):
        super().__init__()
        self.tally = tally
        self.trial = Trial(real)
        self.model, self.top, self.step = self.trial.model, self.trial.top, self.trial.step
        self.serial, self.attempts = tally.serial, itertools.count()
        self.dice = random.Random()

    def attempt(self, body, dice):
        if not self.tally.failure:
            self.dice.seed(f"{self.tally.seed} {dice} {next(self.attempts)} {self.tally.steps}")
            self.watch(body, self)
        if not self.tally.failure:
            self.watch(self.after_step)

    def watch(self, work, *arguments):
        """Real mounts are too slow for Hypothesis to shrink on; `fail_with_shortest` has a time limit."""
        try:
            work(*arguments)
        except Mismatch as mismatch:
            self.tally.failure = (self.trial.steps, mismatch)
        except Exception:
            # Hypothesis would run the example again, and report only that it went differently.
            self.tally.failure = (self.trial.steps, Mismatch(traceback.format_exc()))

    def after_step(self):
        self.close_lapsed_saves()
        self.trial.check()

    def close_lapsed_saves(self):
        for slot in [slot for slot in self.model.handles if not self.model.is_sound(slot)]:
            if self.chance(0.5):
                self.step("write_open", slot, 0, self.text(1))
            self.step("close", slot)

    def teardown(self):
        try:
            if not self.tally.failure:
                self.watch(self.trial.finish)
        finally:
            self.trial.real.end_example()
            self.tally.steps += len(self.trial.steps)
            self.tally.results += self.trial.results

    def chance(self, odds):
        return self.dice.random() < odds

    def pick(self, choices, otherwise=None):
        choices = list(choices)
        return self.dice.choice(choices) if choices else otherwise

    def actor(self):
        return self.pick(ACTORS)

    def able(self, action, path):
        """Mostly an actor that may do this."""
        able = [actor for actor in ACTORS if self.model.may(actor, action, path) and self.chance(0.8)]
        return self.pick(able) or self.actor()

    def text(self, lines=None):
        count = lines or self.dice.randint(1, 3)
        words = [f" #{TAG}" if self.chance(0.06) else self.pick(WORDS) for _ in range(count)]
        return "".join(f"{word} {next(self.serial):05}\n" for word in words).encode()

    def folder(self):
        return self.pick(filter(self.model.is_folder, self.model.subtree(self.top)))

    def name(self, names=NAMES):
        folder = self.folder()
        return f"{folder if folder.count('/') < 4 else self.top}/{self.pick(names)}"

    def file(self):
        """Mostly one that exists, and often one that is open."""
        if self.chance(0.3) and (
            held := [each.path for each in self.model.handles.values() if not each.loose]
        ):
            return self.pick(held)
        files = filter(self.model.is_file, self.model.entries) if self.chance(0.92) else ()
        return self.pick(files) or self.name(NAMES[:3])

    def path(self):
        return self.pick([self.file(), self.file(), self.name(), self.folder()])

    def inner(self):
        path = self.path()
        return self.name() if path == self.top else path

    def slot(self, kind):
        return self.pick(slot for slot, handle in self.model.handles.items() if handle.kind == kind)

    def inform(self, actor, path):
        if self.chance(0.5):
            self.step("read", actor, path)

    def witness(self, path):
        """Another mount looks at once, while the closed file's release may still be on its way."""
        if self.chance(0.5):
            call = self.pick(["read", "read", "stat", "xattrs", "listdir"])
            self.step(call, self.actor(), parent(path) if call == "listdir" else path)

    def issue(self, actor, path, actions, source=None):
        exact = self.chance(0.15)
        below = [each for each in (self.inner(), self.inner()) if within(each, path) and each != path]
        excluded = tuple(below) if not exact and self.chance(0.35) else ()
        delegable = self.pick([0, 1, 2] if source is None else [0, 0, 1])
        self.step("grant", next(self.serial), actor, path, actions, exact, excluded, delegable, source)

    def actions(self, among=EVERY_ACTION):
        among = among.split(",")
        return ",".join(self.dice.sample(among, self.dice.randint(1, len(among))))

    def _begin(self):
        self.step("owner_writes", f"{self.top}/d", None)
        self.step("owner_writes", f"{self.top}/d/{NO_HISTORY}", None)
        for path in ("a.md", "b.md", "d/a.md", f"d/{NO_HISTORY}/b.md"):
            self.step("owner_writes", f"{self.top}/{path}", self.text())
        for actor in ACTORS:
            self.issue(actor, self.top, self.pick(ACTION_SETS[:3] if self.chance(0.5) else ACTION_SETS))
        self.issue(self.actor(), self.top, self.pick(["read,replace", "read,append"]))
        self.issue(actor := self.actor(), f"{self.top}/d", EVERY_ACTION)
        self.step("write", actor, f"{self.top}/d/{NO_HISTORY}/a.md", self.text())
        if self.chance(0.7):
            self.step("start_holding")
            self.issue(HOLDER, self.top, EVERY_ACTION)

    @initialize(dice=st.integers(0, 2**64))
    def begin(self, dice):
        self.attempt(Machine._begin, dice)

    @a_rule
    def look(self):
        for call in ("read", "stat", "access", "xattrs"):
            self.step(call, self.actor(), self.path() if call == "stat" else self.file())
        self.step("listdir", self.actor(), self.folder())

    @a_rule
    def find_word(self):
        self.step("find_word", self.actor(), self.pick(["search", "grep"]), self.folder(), self.pick(WORDS))

    @a_rule
    def read_the_past(self):
        path, number = self.pick((key for key in self.model.history if key[0] != self.top), (self.file(), 1))
        self.step("read_revision", self.actor(), path, number + self.chance(0.1))
        for folder, label in list(self.model.snapshots)[-1:]:
            path = self.pick(self.model.snapshots[folder, label])
            self.step("read_snapshot", self.actor(), folder, label, path)

    @a_rule
    def write(self):
        path = self.pick([self.file(), self.name()])
        actor = self.able("replace", path)
        self.inform(actor, path)
        same = self.model.is_file(path) and self.chance(0.15)
        self.step("write", actor, path, self.model.entries[path].content if same else self.text())
        self.witness(path)

    @a_rule
    def write_otherwise(self):
        actor = self.able("read", path := self.file())
        self.inform(actor, path)
        revision = self.model.last_revision[path] + self.pick([0, 0, 0, -1, 1])
        # These two are for actors with few actions, and the model declines them for all others.
        ways = [
            ("rewrite", self.actor(), path, self.chance(0.7), self.text()),
            ("write_by_rename", self.actor(), path, self.text()),
        ]
        expecting = ("write_expecting", actor, path, revision, self.text())
        ways.append(self.pick([expecting, ("truncate", actor, path, LINE * self.dice.randrange(3))]))
        if any(self.step(*way) for way in ways):
            self.witness(path)

    @a_rule
    def append(self):
        path = self.file()
        self.step("append", self.actor(), path, self.text())
        self.witness(path)

    @a_rule
    def change_folders(self):
        self.step(self.pick(["mkdir", "mkdir", "rmdir"]), self.actor(), self.name(NAMES[2:]))
        if (folder := self.folder()) != self.top and self.chance(0.4):
            self.step("rmdir", self.able("delete", folder), folder)

    @a_rule
    def unlink(self):
        path = self.file()
        self.step("unlink", self.actor(), path)
        self.witness(path)

    @a_rule
    def rename(self):
        source, target = self.inner(), self.name()
        actor = self.able("delete", source)
        self.inform(actor, target)
        self.step("rename", actor, source, target)
        self.witness(self.pick([source, target]))

    @a_rule
    def open(self):
        for kind in self.dice.sample(["read", "append", "write"], 2):
            actor = self.able("read", path := self.file())
            self.inform(actor, path)
            self.step("open", actor, self.dice.randrange(6), path, kind, self.text())

    @a_rule
    def use_open_files(self):
        self.step("write_open", self.slot("write"), LINE * self.dice.randrange(3), self.text())
        self.step("append_open", self.slot("append"), self.text())
        self.step("read_open", self.slot("read"))
        if self.chance(0.3):
            self.step("sync_and_write", self.slot("write"), self.text(1))

    @a_rule
    def close(self):
        if handle := self.model.handles.get(slot := self.pick(self.model.handles)):
            self.step("close", slot)
            self.witness(handle.path)

    @a_rule
    def grant_or_delegate(self):
        # The hold would pass on with the holder's grant.
        source = self.pick(grant for grant in self.model.grants.values() if grant.actor != HOLDER)
        if source and self.chance(0.5):
            among = ",".join(sorted(source.actions)) if self.chance(0.9) else EVERY_ACTION
            path = self.pick([source.path, self.path()])
            self.issue(self.actor(), path, self.pick([among, self.actions(among)]), source.label)
        else:
            self.issue(self.actor(), self.path(), self.pick([self.pick(ACTION_SETS), self.actions()]))

    @a_rule
    def revoke(self):
        live = [grant for grant in self.model.grants.values() if grant.live and grant.actor != HOLDER]
        if len(live) > 4 and (grant := self.pick(live)):
            path = self.file()
            self.step("read", grant.actor, path)
            self.step("revoke", grant.label)
            self.close_lapsed_saves()
            self.step(self.pick(["read", "stat"]), grant.actor, path)
            self.step("read_open", self.slot("read"))

    @a_rule
    def hide_or_remove_a_rule(self):
        rules = self.model.grants.rules
        if self.chance(0.3 * len(rules)):
            self.step("remove_rule", self.pick(rules))
        elif self.chance(0.6):
            only, unless = ((self.actor(),) if self.chance(0.3) else () for _ in range(2))
            self.step("hide", next(self.serial), self.pick([None, None, self.inner()]), only, unless)

    @a_rule
    def add_or_remove_the_tag(self):
        tagged = [path for _, path in sorted(self.model.hidden_by_rules()) if self.model.is_file(path)]
        path = self.pick(tagged) if tagged and self.chance(0.6) else self.file()
        text = self.text() + (b"" if path in tagged else f" #{TAG} {next(self.serial):05}\n".encode())
        if self.chance(0.5) or not self.step("outside_write", path, text, False, self.actor()):
            self.step("owner_writes", path, text)
        self.witness(path)
        self.step("read_revision", self.able("snapshot:list", path), path, self.model.last_revision[path] - 1)

    def held_file(self):
        return self.pick(self.model.held if self.chance(0.5) else (), self.file())

    @a_rule
    def change_under_a_hold(self):
        path = self.held_file()
        changes = [
            ("held_write", self.pick([path, self.name(NAMES[:3])]), self.text()),
            ("held_append", path, self.text()),
            ("held_append", path, self.text()),
            ("held_unlink", path),
        ]
        if self.step(*(change := self.pick(changes))):
            self.witness(change[1])
            if self.chance(0.3):
                self.step("append", self.able("append", path), path, self.text())
            self.step("held_read", change[1])

    @a_rule
    def decide_on_a_held_change(self):
        self.step("held_read", path := self.held_file())
        self.step("waiting")
        if self.step(self.pick(["accept", "accept", "reject"]), path):
            self.witness(path)
            self.step("held_read", path)

    @a_rule
    def snapshot_or_restore(self):
        if self.model.snapshots and self.chance(0.5):
            folder, label = self.pick(self.model.snapshots)
            self.step("restore", self.able("snapshot:restore", folder), folder, label)
        else:
            folder = self.folder()
            self.step("snapshot", self.able("snapshot:create", folder), folder, f"s{next(self.serial)}")

    @a_rule
    def edit_outside(self):
        edits = [
            ("outside_write", self.file(), self.text(), self.chance(0.4), self.pick([None, self.actor()])),
            ("outside_append", self.file(), self.text()),
            ("outside_delete", self.file()),
            ("outside_rename", self.inner(), self.name()),
        ]
        if not self.step(*self.pick(edits)):
            self.step("owner_writes", self.file(), self.text())

    def is_due(self, call):
        """Not early in an example, which has too little past by then."""
        made = self.tally.results[call, "ok"] + self.trial.results[call, "ok"]
        return len(self.trial.steps) > 50 and self.tally.steps + len(self.trial.steps) > made * RATIONS[call]

    def close_files_of(self, *actors):
        for slot in [slot for slot, handle in self.model.handles.items() if handle.actor in actors]:
            self.step("close", slot)

    @a_rule
    def drop_old_content(self):
        call = self.pick([("gc",), ("purge", self.pick([self.file(), self.path()]))])
        if self.is_due(call[0]):
            self.step(*call)

    @a_rule
    def back_up_or_restore(self):
        if self.model.backup and self.is_due("restore_backup"):
            self.close_files_of(*ACTORS)
            self.step("restore_backup")
        elif self.is_due("back_up") or self.is_due("restore_backup"):
            self.step("back_up")

    @a_rule
    def rename_while_nothing_runs(self):
        """Often what an exclusion names, which must stay hidden."""
        if self.trial.has_plain_files and self.is_due("outside_renames_while_nothing_runs"):
            self.close_files_of(*ACTORS)
            excluded = [path for grant in self.model.grants.values() for path in grant.excluded]
            for count in (3, 3, 3, 3, 2, 2, 2, 1):
                sources = [self.pick([*excluded, self.inner(), self.inner()]) for _ in range(count)]
                renames = tuple((source, self.name([*NAMES, "f", "g.md"])) for source in sources)
                if self.step("outside_renames_while_nothing_runs", renames):
                    for actor, (_, target) in itertools.product(ACTORS, renames):
                        self.step("stat", actor, target)
                    break

    @a_rule
    def remount(self):
        if self.is_due("remount"):
            self.close_files_of(actor := self.actor())
            self.step("remount", actor)


class Tally:
    def __init__(self, seed):
        self.seed = seed
        self.steps = 0
        #: No line repeats in a store, or it would be hidden as a copy of an earlier example's hidden note.
        self.serial = itertools.count()
        self.results = Counter()
        self.failure = None


def run_examples(real, tally, number):
    options = settings(
        max_examples=EXAMPLES,
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    run_state_machine_as_test(seed(f"{tally.seed} {number}")(lambda: Machine(real, tally)), settings=options)
    if tally.failure:
        fail_with_shortest(*tally.failure, functools.partial(replay, real))


@untimed_if_long
@pytest.mark.parametrize(("kind", "part"), [(kind, n) for kind, count in PARTS.items() for n in range(count)])
def test_mounts_follow_the_model(kind, part, tmp_path):
    tally, batches = Tally(f"{SEED} {kind} {part}"), itertools.count()
    needed = [call for call in RATIONS if kind == "local" or not call.startswith("outside")]
    needed += ["accept", "reject"]
    with Real(kind, tmp_path) as real:
        while tally.steps < STEPS or not all(tally.results[call, "ok"] for call in needed):
            run_examples(real, tally, next(batches))
    print(
        f"{tally.steps} steps agreed:",
        *(f"{call}:{result}={n}" for (call, result), n in sorted(tally.results.items())),
    )
    assert {"ok", "ENOENT", "EACCES", "ESTALE"} <= {result for _, result in tally.results}
