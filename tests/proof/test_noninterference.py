"""Two stores that differ only in what an actor may not see give it the same answer to every call."""

import os
import random
from collections import Counter
from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal
from huggingface_hub.constants import HF_HUB_CACHE

from sharedosfs.admin.upkeep import indexes
from sharedosfs.gateway import barriers
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.settings import load_settings
from tests.agents.clients import mcp_client
from tests.proof.model_grants import parent
from tests.proof.observer import Observer
from tests.proof.sequences import LONG, SEED, Mismatch, compare, fail_with_shortest, outcome, untimed_if_long
from tests.proof.twins import (
    ATTACHED,
    COPY,
    HIDDEN,
    LABELLED,
    NAMED,
    OLDER,
    SCOUT,
    SEEN,
    SIZED,
    WORDS,
    Twin,
    note,
)
from tests.search.notebook import require_model
from tests.world import World

ROUNDS, STEPS = (10 if LONG else 1), 400

FILES = [*SEEN, *SIZED, *NAMED, *HIDDEN, "all/new.md", "most/new.md", "shared/new.md", "drop/new.md"]
FILES += ["shared/one.md~", "shared/two.md.x8Kq2z", "most/Diary/new/a.md"]
FILES += [*LABELLED, COPY, ATTACHED, OLDER, "mixed/new.md"]
FOLDERS = sorted({*map(parent, FILES), "/", "/Memory", "/Workspace", "/Wiki"})
# Folders that hold only hidden files are the likeliest to give them away, so each round tries them all.
SWEEP = [step for folder in FOLDERS for step in (("tool", "stat", {"path": folder}), ("rmdir", folder))]
_ASKING = ("stat", "read", "list", "links", "changes", "delete", "snapshot_list", "snapshot_create")
# So are the names of tagged notes, and the revisions that had a tag.
SWEEP += [
    ("tag_and_untag", 0),
    *(("read", f"mixed/.revisions/{name}/{number}") for name in ("a.md", "secret.md") for number in (1, 2)),
    ("tool", "append", {"path": "mixed/sub/a.md", "content": "![[scan.png]] ![](../scan.png)\n"}),
    ("tool", "links", {"path": "mixed/sub/a.md"}),
    *(("tool", tool, {"path": path}) for tool in _ASKING for path in (LABELLED[0], COPY, ATTACHED, OLDER)),
    ("tool", "replace", {"path": LABELLED[0], "content": "", "expectedVersion": "1"}),
    ("write", "mixed/.expect/1/secret.md", "w", ""),
    ("symlink", "all/link", LABELLED[0]),
    ("tool", "move", {"path": "mixed", "to": "sizes"}),
    *((call, "mixed") for call in ("stat", "listdir")),
    *(("read", path) for path in ("mixed/.links/secret.md", "mixed/.changes", "/.sharedos/errors")),
]
OWNERS_CALLS = ("change_hidden", "bring_in", "take_out", "tag_and_untag")
HELD_OPEN = ["most/Diary/held.md", "shared/held.db", "box/held.md"]


def random_step(dice):
    pick = dice.choice
    file, folder, word = pick(pick([SEEN, FILES, FILES])), pick(FOLDERS), pick(WORDS)
    path, target, text = pick([file, file, folder]), pick(pick([FILES, FOLDERS])), note(dice)
    above, name = parent(file), file.rpartition("/")[2]
    query = pick(
        [
            word,
            f"{word} {pick(WORDS)}",
            f"{word} -{pick(WORDS)}",
            f"{word[0]}{word[2]}{word[1]}{word[3:]}",
            f"like:{file.rpartition('/')[2]}",
            f"{word} path:*.md -property:{pick(WORDS)}",
            f"{pick(WORDS)} tag:{word}",
            "secret",
            "teeth",
        ]
    )
    wide, number = pick(["/", "", "most", folder]), dice.randint(0, 3)
    saved = pick(["", "all", "most", "box", "private"])
    within_saved = path.removeprefix(f"{saved}/") if path.startswith(saved) else "Diary"
    version = pick([{}, {}, {"expectedVersion": str(number)}])

    def inside(top, rest):
        return f"{top.rstrip('/')}/{rest}" if top else rest

    on_the_mount = [
        *((call, path) for call in ("stat", "stat", "access", "xattrs", "chmod", "read")),
        *((call, folder) for call in ("stat", "stat", "listdir", "listdir", "mkdir", "rmdir")),
        *((call, file) for call in ("read", "truncate", "unlink")),
        *((call, path, target) for call in ("rename", "link")),
        ("symlink", "all/link", file),
        ("xattr", path, pick(["id", "revision", "sha256", "author", "actions"])),
        ("write", file, pick(["w", "a", "x", "r+"]), text),
        ("write", inside(above, f".expect/{number}/{name}"), "w", text),
        ("read", inside(wide, f".search/{query}{pick(['', '.json'])}")),
        ("read", inside(wide, f".grep/{word}{pick(['', '.json'])}")),
        ("read", inside(above, f".links/{name}")),
        ("read", inside(wide, ".changes")),
        ("read", inside(above, f".revisions/{name}/{number}")),
        ("listdir", inside(above, pick([".revisions", f".revisions/{name}", ".snapshots"]))),
        (pick(["stat", "read", "listdir"]), inside(saved, f".snapshots/first/{within_saved}")),
        ("listdir", inside(saved, ".snapshots/first")),
        ("mkdir", inside(folder, f".snapshots/{word}")),
        ("read", f"/.sharedos/{pick(['whoami', 'errors', 'status'])}"),
    ]
    tools = [
        *((tool, {"path": path}) for tool in ("stat", "read", "links", "snapshot_list", "snapshot_create")),
        *((tool, {"path": folder}) for tool in ("stat", "list", "list", "changes")),
        *((tool, {"path": file, "content": text} | version) for tool in ("replace", "append")),
        ("create", {"path": file, "content": text}),
        ("edit", {"path": file, "old": word, "new": pick(WORDS)}),
        ("delete", {"path": path, "recursive": dice.random() < 0.3} | version),
        ("move", {"path": path, "to": target, "overwrite": dice.random() < 0.5, "updateLinks": number < 2}),
        ("search", {"path": wide, "query": query, "limit": pick([1, 3, 10])}),
        ("search", {"path": wide, "query": query, "mode": pick(["keyword", "semantic"])}),
        ("grep", {"path": wide, "pattern": word[:3], "contextAfter": number}),
        ("context", {"query": query}),
        ("snapshot_restore", {"path": saved, "snapshotId": "first"} | version),
    ]
    by_the_owner = [("bring_in", pick(SEEN), dice.random()), ("take_out", pick(SEEN[:3])), ("tools",)]
    by_the_owner.append(("tag_and_untag", dice.random()))
    kinds = [pick(on_the_mount), ("tool", *pick(tools)), ("change_hidden", dice.random()), pick(by_the_owner)]
    return dice.choices(kinds, [50, 30, 17, 3])[0]


def asks_the_index(step):
    return any(word in repr(step) for word in ("search", "links", "context'"))


class Pair:
    def __init__(self, observers, rival):
        self._observers, self._rival = observers, rival
        self.reached = 0
        self.answers = Counter()

    def replay(self, steps):
        with ExitStack() as cleanup:
            for observer in self._observers:
                cleanup.callback(observer.twin.end)
                observer.twin.begin()
                observer.forget()
            # In the busy twin, someone is in the middle of saving hidden files.
            for path in HELD_OPEN:
                held = os.open(self._rival / self._observers[1].twin.full(path), os.O_WRONLY | os.O_CREAT)
                cleanup.callback(os.close, held)
            for number, step in enumerate(steps, 1):
                self.reached = number
                quiet, busy = (self._answer(observer, step) for observer in self._observers)
                compare(step, busy, quiet)
                self.answers["refused" if quiet.startswith(('"E', '{"status"')) else "answered"] += 1

    def _answer(self, observer, step):
        call, *arguments = step
        world = observer.twin.world
        # Timing is not hidden, so each call waits for the saves and the indexing that came before it.
        barriers.wait_for_saves(world.owner, (), EVERYTHING)
        if asks_the_index(step):
            indexes.update(world.store, wait=True)
        doer = observer.twin if call in OWNERS_CALLS else observer
        return observer.comparable(outcome(getattr(doer, call), *arguments))


def make_pair(cleanup, engine, folder, with_model, with_graphs=False):
    portal, observers = cleanup.enter_context(start_blocking_portal("trio")), []
    for busy in (False, True):
        world = cleanup.enter_context(World.on(engine, folder / ("busy" if busy else "quiet")))
        cleanup.callback(indexes.stop, world.store)
        if not with_model:
            indexes.set_model(world.store, "none")
        if with_graphs:
            world.store.update_settings(load_settings(world.store.folder)._replace(large_scope=1))
        client = cleanup.enter_context(portal.wrap_async_context_manager(mcp_client(world, SCOUT)))
        observers.append(Observer(Twin(world, busy), world.mount(SCOUT), portal, client))
    return Pair(observers, world.mount())


@pytest.fixture(params=[True, False] if LONG else [True], ids=lambda is_forced: "graphs" if is_forced else "")
def pair(request, engine, tmp_path, monkeypatch):
    """Search is the same code on both engines, so the short run has the model and its graphs on one."""
    if with_model := LONG or engine == "local":
        require_model()
        # The MCP servers get homes of their own.
        monkeypatch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
    with ExitStack() as cleanup:
        yield make_pair(cleanup, engine, tmp_path, with_model, with_model and request.param)


@untimed_if_long
def test_hidden_files_change_no_answer(pair):
    for number in range(ROUNDS):
        dice = random.Random(f"{SEED} {number}")
        steps = SWEEP + [random_step(dice) for _ in range(STEPS - len(SWEEP))]
        try:
            pair.replay(steps)
        except Mismatch as mismatch:
            fail_with_shortest(steps[: pair.reached], mismatch, pair.replay)
    print(f"{ROUNDS * STEPS:,} steps agreed: {dict(pair.answers)}")
    assert min(pair.answers["answered"], pair.answers["refused"]) > ROUNDS * STEPS / 5
