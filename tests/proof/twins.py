"""Two stores that differ only in what `agent:scout` may not see. Paths here start inside a round's folder."""

import itertools
import random
from contextlib import suppress

from sharedosfs.errors import SharedOSError
from sharedosfs.gateway.history import snapshots
from sharedosfs.gateway.ops import moves, writes
from sharedosfs.policy.paths import parse_path
from tests.proof.model_grants import EVERY_ACTION, READER
from tests.rules.vault import hide, secret

SCOUT = "agent:scout"
WORDS = ["apple", "harbour", "dentist", "budget", "garden", "violin", "passport", "salary"]

#: Path, actions, whether it is exact, and exclusions.
GRANTS = [
    ("all", EVERY_ACTION, False, ()),
    ("most", EVERY_ACTION, False, ("most/Diary", "most/sub/secret.md")),
    ("docs", READER, False, ("docs/Diary",)),
    ("shared/one.md", "stat,read,replace,search,grep", True, ()),
    ("shared/log.md", "append", True, ()),
    ("shared/new.md", "create", True, ()),
    ("drop", "create", False, ()),
    ("names", "list", True, ()),
    ("sizes", "list,stat", False, ()),
    ("found", "search,grep", False, ()),
    ("present", READER, False, ()),
    ("box", "stat,read,delete,create,search,grep,snapshot:create,snapshot:list", True, ()),
    # Creating a tagged note's name, or moving its folder, is refused: those are listed traces.
    ("mixed", f"{READER},replace,append,snapshot:list,snapshot:restore", False, ()),
]
#: They bind the actor everywhere, but only in `mixed` do they hide anything.
RULES = ["tag:hushed", "property:share=false", "*.key.md"]
LABELS = ["\n#hushed", "\n#HUSHED/more", "---\nshare: false\n---\n"]
SEEN = [
    *("all/a.md", "all/b.md", "all/sub/a.md", "most/a.md", "most/MEMORY.md", "most/sub/a.md"),
    *("docs/a.md", "docs/b.md", "shared/one.md", "found/a.md", "present/a.md"),
    *("mixed/a.md", "mixed/sub/a.md"),
]
#: The actor may know these files' sizes, but not their content.
SIZED = ["shared/log.md", "sizes/a.md"]
#: The actor may know that these exist, and nothing more.
NAMED = ["names/a.md", "drop/a.md"]
HIDDEN = [
    *("most/Diary/a.md", "most/Diary/MEMORY.md", "most/diary/b.md", "most/sub/secret.md", "most/.git/a.md"),
    *("most/sub/Secret.md", "most/.trash/a.md", "docs/Diary/a.md", "shared/two.md", "shared/ONE.md"),
    *("shared/sub/a.md", "names/sub/a.md", "box/a.md", "private/a.md", "private/secret.md", "secret.md"),
]
#: The busy twin has these with a tag or property, and `COPY` with the text of one.
LABELLED = ["mixed/secret.md", "mixed/MEMORY.md", "mixed/sub/two.md"]
HIDDEN += ["mixed/b.key.md", "mixed/.trash/a.md"]
COPY = "mixed/copy.md"
#: It also has a file that a hidden note embeds, and a copy that is older than that note's tag.
ATTACHED, OLDER = "mixed/scan.png", "mixed/older.md"
FOLDERS = ["box", "names/sub"]


def note(dice):
    lines = [" ".join(dice.choices(WORDS, k=dice.randint(2, 9))) for _ in range(dice.randint(1, 3))]
    link = dice.choice(["a", "b", "secret", "two", "Diary/a", "MEMORY", "one"])
    return "\n\n".join([*lines, f"[[{link}]] #{dice.choice(WORDS)}\n"])


class Twin:
    """The `busy` twin has all the hidden files, and keeps changing them. The other has none."""

    def __init__(self, world, busy):
        self.world, self.busy = world, busy
        self._rounds = itertools.count()
        self._grants = []
        self.folder = None
        hide(world.store, *RULES)

    def full(self, path):
        """`docs` is among the documents, which have an index of their own; all else is memory."""
        if path.startswith("/"):
            return path[1:]
        root = "Workspace" if path.startswith("docs") else "Memory"
        return f"{root}/{self.folder}/{path}".rstrip("/")

    def begin(self):
        self.folder = f"round{next(self._rounds)}"
        dice = random.Random(0)
        self._put("present/a.md", self._secret(40))
        for path in SEEN:
            self._put(path, note(dice))
        for path in FOLDERS:
            self._put(f"{path}/gone", "")
            writes.delete(self.world.owner, self._path(f"{path}/gone"))
        # That one of the owner's dot-folders exists is a listed trace. What it holds is not.
        for path in ("most/.git", "most/.trash"):
            self._put(f"{path}/there", "")
        for path in SIZED:
            self._put(path, self._secret(40))
        for path in NAMED:
            self._put(path, self._secret(40 + self.busy))
        for path in HIDDEN if self.busy else ():
            self._put(path, note(dice))
        if self.busy:
            for path in LABELLED:
                self._put_labelled(path, dice)
            self._put(LABELLED[0], secret("copied") + LABELS[0])
            self._put(COPY, secret("copied"))
            self._put(ATTACHED, "a picture")
            self._put(OLDER, older := secret(self.folder))
            self._put("mixed/tagged.md", f"{older}![[scan.png]]{LABELS[0]}")
        for path in ("", "all", "most", "box"):
            snapshots.create(self.world.owner, self._path(path), "first")
        for path, actions, exact, excluded in GRANTS:
            excluded = list(map(self.full, excluded))
            self._grants.append(
                self.world.grant(SCOUT, self.full(path), actions, exact=exact, exclude=excluded)
            )

    def end(self):
        while self._grants:
            self.world.revoke(self._grants.pop())

    def change_hidden(self, seed):
        if not self.busy:
            return
        dice, owner = random.Random(seed), self.world.owner
        path, other = dice.sample(HIDDEN, 2)
        private = self._path("private")
        changes = [
            lambda: self._put(path, note(dice)),
            lambda: self._put(dice.choice(NAMED), note(dice)),
            lambda: writes.append(owner, self._path(path), note(dice).encode()),
            lambda: writes.delete(owner, self._path(path)),
            lambda: moves.move(owner, (*private, "a.md"), self._path(other)),
            lambda: snapshots.create(owner, private, "first"),
            lambda: self._put_labelled(dice.choice(LABELLED), dice),
            lambda: writes.delete(owner, self._path(dice.choice(LABELLED))),
            lambda: self.world.grant("agent:rival", self.full(path), "editor"),
        ]
        with suppress(SharedOSError):
            dice.choice(changes)()

    def bring_in(self, path, seed):
        """The same note arrives in both twins, from different hidden places with different pasts."""
        source = f"private/{self._secret(8)}.md"
        if self.busy:
            self._put(source, "an earlier version")
        self._put(source, note(random.Random(seed)))
        with suppress(SharedOSError):
            moves.move(self.world.owner, self._path(source), self._path(path), overwrite=True)

    def take_out(self, path):
        with suppress(SharedOSError):
            self.world.put(self.full("private/kept"), "")
            target = self._path(f"private/{self._secret(9)}.md")
            moves.move(self.world.owner, self._path(path), target, overwrite=True)

    def tag_and_untag(self, seed):
        """A visible note is private for one revision, whose text differs between the twins."""
        self._put("mixed/a.md", self._secret(40)[::-1] + LABELS[0])
        self._put("mixed/a.md", note(random.Random(seed)))

    def _put_labelled(self, path, dice):
        label, text = dice.choice(LABELS), note(dice)
        self._put(path, label + text if label.startswith("---") else text + label)

    def _secret(self, length):
        return (("salary" if self.busy else "violin") * length)[:length]

    def _path(self, path):
        return parse_path(self.full(path))

    def _put(self, path, content):
        self.world.put(self.full(path), content)
