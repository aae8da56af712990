"""The same random commands go to a store that stays local, and to one that `store copy` keeps moving.

Rules, review, held changes, tokens, snapshots, `undo`, `gc` and `purge` must give the same on both.
"""

import itertools
import random
import re
from collections import Counter
from contextlib import ExitStack

import pytest

from sharedosfs.admin.access import tokens
from sharedosfs.admin.upkeep import indexes
from sharedosfs.store.store import Store
from tests import postgres_server
from tests.cli.conftest import Cli
from tests.proof.sequences import LONG, SEED, untimed_if_long

STEPS, STEPS_A_MOVE = (300 if LONG else 90), 18
OWNER, AGENTS = "human:owner", ["agent:ann", "agent:bo"]
FOLDERS = ["Wiki/open", "Wiki/held", "Wiki/Diary"]
PATHS = [f"{folder}/{name}.md" for folder in FOLDERS for name in "ab"] + ["Wiki/open/node_modules/a.md"]
#: These differ between any two stores.
_IDS_AND_TIMES = re.compile(r"\b[0-9a-f]{8,}\b|\b\w+-[0-9a-f]{6}\b|\d{4}-\d\d-\d\dT[\d:.]+Z")


class Site:
    def __init__(self, folder):
        self._folder, self._moves = folder, itertools.count()
        self._open = ExitStack()
        self._use(Store.create(folder / "first"))
        indexes.set_model(self.store, "none")
        #: The secret and id of each token, oldest first.
        self.tokens = []

    def _use(self, store):
        self.close()
        self.store, self.cli = self._open.enter_context(store), Cli(store.folder)
        self._open.callback(indexes.stop, store)

    def close(self):
        self._open.close()

    def move(self):
        """To PostgreSQL twice in a row, then back to plain folders."""
        number = next(self._moves)
        target = self._folder / f"copy{number}"
        engine = ["--engine", postgres_server.new_database()] if number % 3 < 2 else []
        self.cli("store", "copy", self.store.folder, target, *engine)
        self._use(Store.open(target))
        self.cli("fsck")

    def run(self, *arguments, text=None):
        """The exit status. An argument that is a function picks an id of this store's own."""
        arguments = [each(self) if callable(each) else each for each in arguments]
        result = self.cli.run(*arguments, input=text)
        if arguments[:2] == ["token", "create"]:
            self.tokens.append(result.stdout.strip())
        return result.exit_code

    def ask(self, *arguments):
        result = self.cli.run(*arguments, "--json")
        return result.exit_code or _IDS_AND_TIMES.sub("*", result.stdout)

    def state(self):
        def read(path, *options):
            result = self.cli.run("read", path, *options)
            return result.exit_code or result.stdout

        return {
            **{(path, actor): read(path, "--as", actor) for path in PATHS for actor in (OWNER, *AGENTS)},
            **{(path, command): self.ask(command, path) for path in PATHS for command in ("log", "blame")},
            **{(actor, "hidden"): self.ask("access", actor, "--hidden") for actor in AGENTS},
            "review": self.ask("review", "--diff"),
            "decided": self.ask("review", "--decided"),
            "rules": self.ask("rules"),
            "tokens": [
                (token := tokens.verify(self.store, secret)) and token.actor for secret in self.tokens
            ],
        }


def compare_states(ours, theirs):
    expected = theirs.state()
    for what, found in ours.state().items():
        assert found == expected[what], what


def an_id(dice, *listing):
    place = dice.randrange(100)

    def pick(site):
        ids = [each["id"] for each in site.cli.json(*listing)] or ["none"]
        return ids[place % len(ids)]

    return pick


def random_command(dice):
    pick = dice.choice
    path, agent = pick(PATHS), pick(AGENTS)
    by = ("--as", pick([OWNER, agent, agent]))
    changes = [
        *((command, path, *by) for command in ("create", "create", "replace", "append", "append", "delete")),
        ("move", path, pick(PATHS), "--overwrite", *by),
        ("restore", path, dice.randint(1, 3), *by),
    ]
    decisions = [
        *((verdict, an_id(dice, "review")) for verdict in ("accept", "reject")),
        (pick(["accept", "reject"]), an_id(dice, "review"), "--hunk", 1),
        (pick(["accept", "reject"]), "--by", agent),
        ("reopen", an_id(dice, "review", "--decided")),
    ]
    upkeep = [
        ("gc", "--keep-days", 0),
        ("purge", path, "--yes"),
        ("undo", "--by", agent, "--since", "1h", *pick([(), ("--merge",)])),
        ("snapshot", "create", pick(FOLDERS), "--label", "kept"),
        ("snapshot", "restore", pick(FOLDERS), "kept"),
        ("hide", pick([path, "tag:private", "b.md"]), "--for", agent),
        ("rules", "remove", an_id(dice, "rules")),
        ("token", "create", agent),
        ("token", "revoke", an_id(dice, "token", "list")),
    ]
    return pick(pick([changes, changes, decisions, upkeep]))


def random_text(dice):
    lines = [" ".join(f"w{dice.randrange(10**6)}" for _ in range(6)) for _ in range(dice.randint(1, 3))]
    return "\n".join([*lines, *(["#private"] if dice.random() < 0.1 else []), ""])


@untimed_if_long
@pytest.mark.parametrize("part", range(8 if LONG else 1))
def test_a_store_that_moves_between_engines_answers_as_one_that_stays(part, tmp_path):
    postgres_server.require()
    dice, worked = random.Random(f"{SEED} {part}"), Counter()
    with ExitStack() as cleanup:
        staying, moving = sites = [Site(tmp_path / name) for name in ("staying", "moving")]
        for site in sites:
            cleanup.callback(site.close)

        def on_both(*command):
            text = random_text(dice)
            statuses = [site.run(*command, text=text) for site in sites]
            print(statuses, *(each for each in command if not callable(each)), repr(text))
            assert statuses[0] == statuses[1]
            worked[command[0]] += statuses[0] == 0

        for path in PATHS:
            on_both("create", path)
        for agent in AGENTS:
            on_both("grant", agent, "Wiki", "editor,snapshot:list,snapshot:restore")
            on_both("token", "create", agent)
        on_both("hide", "Wiki/Diary", "tag:private", "--unless", AGENTS[0])
        on_both("hold", "Wiki/held")
        for step in range(STEPS):
            if step % STEPS_A_MOVE == 0:
                compare_states(moving, staying)
                moving.move()
            on_both(*random_command(dice))
        compare_states(moving, staying)
        for site in sites:
            site.cli("fsck")
    assert len(+worked) >= 12
