"""Every operation of the gateway is found by itself, and tried with no grant and read-only.

A new operation is tried without anyone adding it here. If it has a parameter with a new name, give that a
value in `Scene.value_of`.
"""

import importlib
import inspect
import io
import pkgutil
from contextlib import AbstractContextManager, suppress

import pytest

from sharedosfs.errors import Denied, NotFound, ReadOnly, SharedOSError
from sharedosfs.gateway import barriers, content
from sharedosfs.gateway.commit import recovery
from sharedosfs.gateway.handles.opens import Use
from sharedosfs.gateway.handles.saves import Save
from sharedosfs.gateway.history import feed, recoverable, snapshots
from sharedosfs.gateway.ops import reads, writes
from sharedosfs.gateway.session.audit_buffer import THIS_PROCESS
from sharedosfs.gateway.session.permits import Need
from sharedosfs.gateway.view import View
from sharedosfs.store.records import Claim
from tests.world import World

SECRET = "swordfish"
FOLDER, FILE, NEW = ("Wiki", "d"), ("Wiki", "d", "a.md"), ("Wiki", "d", "new.md")


def operations():
    """The public functions, class methods and constructors that take a session first."""
    for name in ("ops", "history", "handles", "held"):
        package = importlib.import_module(f"sharedosfs.gateway.{name}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            module = importlib.import_module(found.name)
            for public, value in vars(module).items():
                if public.startswith("_") or getattr(value, "__module__", None) != module.__name__:
                    continue
                methods = inspect.getmembers(value, inspect.ismethod) if inspect.isclass(value) else ()
                for each in (value, *(method for key, method in methods if not key.startswith("_"))):
                    with suppress(ValueError, TypeError):
                        if next(iter(inspect.signature(each).parameters), None) == "session":
                            yield f"{found.name.rpartition('.')[2]}.{each.__qualname__}", each


OPERATIONS = dict(operations())

#: Where the usual value of a parameter would make the call fail for another reason than the grants.
UNUSUAL = {
    "writes.create": {"path": NEW},
    "writes.create_folder": {"path": NEW},
    "writes.make_folder": {"path": NEW},
    "writes.make_link": {"path": NEW, "target": "a.md"},
    "opens.for_creating": {"path": NEW},
    "reads.open_listing": {"path": FOLDER},
    "reads.list_folder": {"path": FOLDER},
    "attributes.check_xattr": {"name": b"user.sharedos.id"},
    "edits.rewrite": {"change": str.upper},
    "revisions.diff": {"old": 1, "new": 2},
}

#: Those that answer an actor without a grant, and all that they may then say or do.
ANSWERS_ANYONE = {
    "attributes.visible_xattrs": lambda scene, result: result == {},
    "notes.known_files": lambda scene, result: result == [],
    "notes.unreviewed_in": lambda scene, result: result == [],
    "revisions.diff_of": lambda scene, result: result == "",
    "snapshots.may_browse": lambda scene, result: result is False,
    "recoverable.list_recoverable": lambda scene, result: result == [],
    "opens.start_history": lambda scene, result: result == scene.entry,
    "opens.to_read_back": lambda scene, result: not scene.session.holds(result),
    "opens.to_read_renamed": lambda scene, result: not scene.session.holds(result),
    "opens.to_write_renamed": lambda scene, result: not scene.session.holds(result),
    # What these hold is never shown: it starts a draft that is never published, or drops caches.
    "saves.UnlinkedBase": lambda scene, result: [name for name in dir(result) if name[0] != "_"] == ["close"],
    "saves.Save.of_unlinked": lambda scene, result: result.orphaned,
    "updates.UpdateReader": lambda scene, result: True,
    # It leaves a refused save to be published, and refused, by itself.
    "group_commit.publish_together": lambda scene, result: result is None,
}

#: What using an object comes to, where making it does nothing yet.
USES = {
    "feed.Feed": lambda made: made.more(),
    "saves.Save": lambda made: (made.write(0, b"x"), made.publish(last=True)),
    "scratch.ScratchSpace": lambda made: made.publish(
        made.create(NEW, 0o644), FILE, exists=True, expect=None
    ),
}


class Scene:
    """A file with a past, and an actor whose permits and entries date from when it had every grant."""

    def __init__(self, world, *, revoked=False, read_only=False):
        self.world = world
        grant = world.grant("agent:scout", "/", "*")
        earlier = world.session("agent:scout")
        writes.create(earlier, FILE, f"the {SECRET} is old\n".encode())
        self.snapshot = snapshots.create(earlier, FILE, "then")
        world.put("Wiki/d/a.md", f"the {SECRET} is new\n")
        writes.append(earlier, FILE, b"more\n")
        self.entry = barriers.require(earlier, FILE)
        self.event = feed.changes(earlier, FILE)[-1]
        self.permits = {
            need.action: earlier.authorize(need)[0]
            for need in (Need("read", FILE), Need("replace", FILE), Need("create", NEW))
        }
        self.rescue_id = self._rescue("agent:other" if revoked else "agent:scout")
        with world.store.read() as catalog:
            self.change = catalog.revision(FILE, 1)
        if revoked:
            world.revoke(grant)
        self.session = world.session("agent:scout", read_only=read_only)

    def _rescue(self, author):
        draft = self.world.store.drafts.create()
        draft.write(0, SECRET.encode())
        recovery.rescue(self.world.store, Claim(draft.name, FILE, author, "", "", "replace", 0, 0), draft, "")
        return recoverable.list_recoverable(self.world.owner)[0].id

    def value_of(self, parameter, operation):
        if parameter in UNUSUAL.get(operation, ()):
            return UNUSUAL[operation][parameter]
        writer = self.permits["create" if operation.endswith("of_new_file") else "replace"]
        if parameter == "saves":
            save = Save(self.session, writer, self.entry, guarded=False)
            save.write(0, b"x")
            save.file.mark_flushed(True)
            return [(save, THIS_PROCESS)]
        return {
            **dict.fromkeys(("path", "source"), FILE),
            **dict.fromkeys(("target", "digest"), NEW),
            **dict.fromkeys(("entry", "base", "opened"), self.entry),
            **dict.fromkeys(("permit", "written", "renaming", "appending"), writer),
            **dict.fromkeys(("query", "pattern", "old"), SECRET),
            **dict.fromkeys(("expect", "kept"), None),
            **dict.fromkeys(("overwrite", "exclusive", "joins", "guarded"), False),
            "session": self.session,
            "held": self.permits["read"],
            "sources": [FILE],
            "compose": lambda so_far, notes: notes[0].text,
            **dict.fromkeys(("data", "text"), b"x"),
            "new": "x",
            **dict.fromkeys(("number", "revision"), 1),
            "below": FOLDER,
            "output": io.BytesIO(),
            "limit": 10,
            "mode": 0o644,
            "action": "search",
            "name": "then",
            "by": "agent:scout",
            "since_ms": 0,
            "event": self.event,
            "change": self.change,
            "rescue_id": self.rescue_id,
            "attributes": {"mode": 0o600},
            "use": Use(reads=True, writes=True, appends=False, truncates=False),
        }[parameter]

    def call(self, name):
        operation = OPERATIONS[name]
        result = operation(
            **{
                key: self.value_of(key, name)
                for key, parameter in inspect.signature(operation).parameters.items()
                if parameter.default is parameter.empty or key in UNUSUAL.get(name, ())
            }
        )
        if isinstance(result, AbstractContextManager):
            with result as result:
                pass
        return USES[name](result) if name in USES else result

    def state(self):
        """All that is stored, but the audit log."""
        with self.world.store.read() as catalog:
            tables = ("entries", "changes", "claims", "snapshots", "held", "reviews")
            stored = {table: list(catalog.reader.scan(table)) for table in tables}
            kept = self.rescue_id in [rescue.id for rescue in catalog.rescues()]
        return (
            stored,
            kept,
            {file.name: file.read_bytes() for file in self.world.plain("Wiki/d").iterdir() if file.is_file()},
        )


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.setattr("sharedosfs.search.indexer.launcher.Launcher.launch", lambda self, linger: None)
    monkeypatch.setattr("sharedosfs.gateway.ops.searches.MODES", ("keyword",))
    worlds = []

    def make(**how):
        worlds.append(World.on("local", tmp_path / str(len(worlds))))
        return Scene(worlds[-1], **how)

    yield make
    for world in worlds:
        world.store.close()


def test_the_operations_are_found():
    assert {"writes.replace", "undo.undo", "searches.search", "saves.Save.over", "feed.Feed"} <= set(
        OPERATIONS
    )
    assert {*UNUSUAL, *ANSWERS_ANYONE, *USES} <= set(OPERATIONS)


@pytest.mark.parametrize("name", OPERATIONS)
def test_without_a_grant_nothing_is_told_or_changed(scene, name):
    stranger = scene(revoked=True)
    before = stranger.state()
    if name in ANSWERS_ANYONE:
        assert ANSWERS_ANYONE[name](stranger, stranger.call(name))
    else:
        # Someone else's rescued bytes are simply not there.
        with pytest.raises(NotFound if name.startswith("recoverable.") else Denied) as refusal:
            stranger.call(name)
        assert SECRET not in str(refusal.value)
    assert stranger.state() == before


@pytest.mark.parametrize("name", OPERATIONS)
def test_what_would_change_anything_is_refused_read_only(scene, name):
    writer, reader = scene(), scene(read_only=True)
    before = writer.state()
    writer.call(name)
    changes_something = writer.state() != before
    before = reader.state()
    try:
        reader.call(name)
    except SharedOSError as error:
        assert isinstance(error, ReadOnly)
    else:
        assert not changes_something or name == "group_commit.publish_together"
    assert reader.state() == before


def test_content_opens_only_with_a_permit_to_read_that_very_file(scene):
    here = scene()
    other = writes.create(here.session, NEW, b"other") and barriers.require(here.session, NEW)
    assert content.read_content(here.session, here.permits["read"], here.entry).startswith(b"the ")
    for permit, entry in ((here.permits["read"], other), (here.permits["replace"], here.entry)):
        with pytest.raises(Denied):
            View(here.session).open(permit, entry)


def test_a_view_shows_nothing_without_a_grant(scene):
    stranger = scene(revoked=True)
    view = View(stranger.session)
    assert view.find(FILE) is view.last_recorded(FILE) is view.describe(FILE) is None
    assert view.entries_in(FOLDER)("a.md") is None and view.roots() == []
    assert reads.list_folder(stranger.session, ()) == []
    for refused in (lambda: view.require(FILE), lambda: view.open(stranger.permits["read"], stranger.entry)):
        with pytest.raises(Denied):
            refused()
