"""A model of who wrote each sentence, beside two agents, the owner's decisions and an outside actor.

The outside actor does what git, a sync client and a formatter do. Each sentence names its writer.
"""

import itertools
import random
import re
import textwrap
from collections import Counter
from contextlib import suppress

import pytest

from sharedosfs.admin import review
from sharedosfs.errors import Conflict, NotFound
from sharedosfs.gateway.history.undo import undo
from tests.proof.sequences import LONG, SEED, untimed_if_long
from tests.review.desk import Desk

SENTENCE = re.compile(r"(owner|a|b)(\d+)x \1\2y \1\2z \1\2w \1\2v")
WORD = re.compile(r"\b(owner|a|b)(\d+)[xyzwv]\b")


class Model:
    def __init__(self, desk, dice):
        self.desk, self.dice, self.real = desk, dice, desk.world.plain("Wiki")
        self.serial, self.began = itertools.count(), desk.store.now_ms()
        #: The numbers of the agents' sentences that each decision which stands has accepted.
        self.accepted = {}
        #: What the owner's tools do with a sentence while it is accepted is the owner's for good.
        self.settled = set()
        self.branches, self.steps = [], []
        for _ in range(3):
            desk.owner.create(f"Wiki/{next(self.serial)}.md", self.sentence("owner") + self.sentence("owner"))

    def sentence(self, author):
        number = next(self.serial)
        return " ".join(f"{author}{number}{letter}" for letter in "xyzwv") + "\n\n"

    def files(self):
        return {file.name: file.read_text() for file in sorted(self.real.glob("*.md"))}

    def file(self):
        return self.real / self.dice.choice(list(self.files()))

    def agent(self):
        return self.dice.choice([("a", self.desk.a), ("b", self.desk.b)])

    def agent_appends(self):
        name, agent = self.agent()
        agent.append(f"Wiki/{self.file().name}", "\n" + self.sentence(name))

    def agent_prepends(self):
        (name, agent), file = self.agent(), self.file()
        agent.replace(f"Wiki/{file.name}", self.sentence(name) + file.read_text())

    def agent_creates(self):
        name, agent = self.agent()
        agent.create(f"Wiki/{next(self.serial)}.md", self.sentence(name))

    def agent_quotes(self):
        """In a file that the outside actor leaves alone."""
        owners = [found[0] for found in SENTENCE.finditer(self.file().read_text()) if found[1] == "owner"]
        if owners:
            self.agent()[1].create(f"Memory/{next(self.serial)}.md", self.dice.choice(owners) + "\n")

    def owner_writes(self):
        with self.file().open("a") as file:
            file.write("\n" + self.sentence("owner"))

    def commits(self):
        self.branches.append(self.files())

    def switches(self):
        """To another branch, or by `stash` and `stash pop`."""
        if self.branches:
            wanted, now = self.dice.choice(self.branches), self.files()
            self.commits()
            for name in now.keys() - wanted.keys():
                (self.real / name).unlink()
            for name in (name for name in wanted if wanted[name] != now.get(name)):
                (self.real / name).unlink(missing_ok=True)
                (self.real / name).write_text(wanted[name])

    def copies(self):
        """As a conflict copy, or as half of a rename."""
        (self.real / f"{next(self.serial)}.md").write_text((file := self.file()).read_text())
        self.desk.store.notice_outside_edits()
        if self.dice.random() < 0.6:
            file.unlink()

    def rewraps(self):
        width, file = self.dice.choice([12, 20, 200]), self.file()
        paragraphs = (" ".join(each.split()) for each in file.read_text().split("\n\n") if each.strip())
        file.write_text("".join(f"{textwrap.fill(each, width)}\n\n" for each in paragraphs))

    def change(self):
        changes = self.desk.changes(path=("Wiki",), with_diff=True)
        return self.dice.choice(changes) if changes else None

    def decides(self):
        if change := self.change():
            hunks = (
                self.dice.sample(change["hunks"], 1) if self.dice.random() < 0.4 and change["hunks"] else []
            )
            verdict = self.dice.choice([self.desk.accept, self.desk.reject])
            with suppress(Conflict):
                verdict(change, hunks=[hunk["n"] for hunk in hunks])
                lines = "".join(hunk["diff"] for hunk in hunks or change["hunks"]).splitlines()
                added = {found[2] for line in lines if line[0] == "+" for found in WORD.finditer(line)}
                self.accepted[change["id"]] = added if verdict == self.desk.accept else set()

    def reopens(self):
        if reopenable := [each for each in self.accepted if each not in self.settled]:
            with suppress(Conflict, NotFound):
                review.reopen(self.desk.store, change_id := self.dice.choice(reopenable))
                del self.accepted[change_id]

    def undoes(self):
        undo(self.desk.world.owner, f"agent:{self.agent()[0]}", self.began, ("Wiki",), merge=True)

    def step(self):
        writing = (self.agent_appends, self.agent_prepends, self.agent_creates, self.agent_quotes)
        outside = (self.owner_writes, self.commits, self.switches, self.copies, self.rewraps)
        (step,) = self.dice.choices(
            [*writing, *outside, self.decides, self.reopens, self.undoes],
            [3, 2, 1, 1, 2, 2, 3, 2, 3, 3, 1, 0.5],
        )
        owners = self.words_of("owner")
        step()
        self.steps.append(step.__name__)
        self.desk.store.notice_outside_edits()
        if step in (self.switches, self.copies, self.rewraps):
            self.settled |= {change_id for change_id, numbers in self.accepted.items() if numbers}
        assert step in outside or self.words_of("owner") == owners

    def words_of(self, author):
        found = ((name, word) for name, text in self.files().items() for word in WORD.finditer(text))
        return Counter((name, word[0]) for name, word in found if word[1] == author)

    def unaccepted_in(self, text):
        accepted = set().union(*self.accepted.values())
        return {found[1] for found in WORD.finditer(text) if found[1] != "owner" and found[2] not in accepted}

    def check(self):
        listed = {(change["path"], change["author"]) for change in self.desk.changes()}
        for name in self.files():
            for line in review.blame(self.desk.store, ("Wiki", name)):
                for author in self.unaccepted_in(line["text"]):
                    assert (line["author"], line["accepted"]) == (f"agent:{author}", False), (name, line)
                    assert (f"Wiki/{name}", line["author"]) in listed, (name, line)
                if line["text"].startswith("owner"):
                    assert line["accepted"] and not line["author"].startswith("agent"), (name, line)

    def reject_everything(self):
        owners = self.words_of("owner")
        assert self.desk.reject(everything=True)["skipped"] == []
        assert self.words_of("owner") == owners
        assert not any(map(self.unaccepted_in, self.files().values()))


@untimed_if_long
@pytest.mark.parametrize("number", range(200 if LONG else 10))
def test_each_sentence_keeps_its_author(local_world, number):
    local_world.drop_model()
    with Desk(local_world) as desk:
        model = Model(desk, random.Random(f"{SEED} {number}"))
        try:
            for _ in range(30):
                model.step()
                model.check()
            model.reject_everything()
        except AssertionError as error:
            error.add_note(f"after {model.steps}")
            raise
