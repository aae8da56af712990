"""Reading the past: a path's log, old revisions, differences and recent changes."""

import difflib
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from sharedosfs.errors import NotFound
from sharedosfs.gateway.calls import Call, Need
from sharedosfs.gateway.commit.claims import settle_near
from sharedosfs.gateway.ops.reading import current
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, format_path, is_within, printable, show_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store import blobs
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER, Change, Operation

MAX_DIFF_BYTES = 4 << 20
_OLD_CONTENT = ("read", "snapshot:list")


class Event(NamedTuple):
    """A change, as an actor is told of it."""

    time: str
    operation: str
    path: str
    kind: str
    id: str
    revision: int
    author: str
    size: int
    #: The other end of a move, if the actor may know it.
    other: str | None
    #: Whether history still holds the content.
    kept: bool
    #: Whether another process published it, after its mount had died.
    recovered: bool

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    def to_text(self) -> str:
        way = "from" if self.operation == Operation.MOVE_IN else "to"
        notes = (f" {way} {self.other}" if self.other else "") + (" (recovered)" if self.recovered else "")
        return printable(f"{self.time} {self.author} {self.operation} {self.path} r{self.revision}{notes}")


def event_of(session: Session, change: Change) -> Event:
    other = change.other if change.other and session.access.at(change.other).allows("stat") else None
    return Event(
        format_instant(change.time_ns // 1_000_000),
        change.operation,
        format_path(change.path),
        change.kind,
        change.id,
        change.revision,
        change.author,
        change.size,
        format_path(other) if other else None,
        change.blob is not None,
        change.recovered,
    )


def old_content_needs(path: StorePath, whole: bool = False) -> list[Need]:
    return [Need(action, path, whole) for action in _OLD_CONTENT]


def may_see_past(session: Session, path: StorePath) -> bool:
    permissions = session.access.at(path)
    return all(session.may(action, permissions) for action in _OLD_CONTENT)


def _past_call(session: Session, path: StorePath) -> Call:
    call = Call(session, session.authorize(*old_content_needs(path)))
    call.entry = current(session, path)
    return call


def log(session: Session, path: StorePath, *, limit: int | None = None, follow: bool = True) -> list[Event]:
    """Newest first. With `follow`, it goes on where a file was moved from, if the actor may see that past."""
    with _past_call(session, path), session.store.read() as catalog:
        found: list[Change] = list(catalog.history(path, limit))
        if not found:
            raise NotFound(f"{show_path(path)} has no history")
        while follow and (origin := found[-1].other) and found[-1].operation == Operation.MOVE_IN:
            if (limit and len(found) >= limit) or not may_see_past(session, origin):
                break
            moved = found[-1]
            earlier = [
                c
                for c in catalog.history(origin)
                if c.seq < moved.seq and c.id == moved.id and not c.ends_path
            ]
            if not earlier:
                break
            found += earlier
        return [event_of(session, change) for change in found[:limit]]


def was_saved_as_hidden(session: Session, catalog: Catalog, change: Change) -> bool:
    """A temporary file that was renamed over another was a draft of that one, and shares its secrecy."""
    ending = catalog.change_after(change)
    if ending is None or ending.operation != Operation.MOVE_OUT:
        return False
    arrival = catalog.change(ending.seq + 1)
    return arrival.id != change.id and not session.access.at(arrival.path).allows("read")


def may_read_revision(session: Session, catalog: Catalog, change: Change) -> bool:
    """Unlike `may_see_past` it needs no use to be left, since the call at hand may have spent the last."""
    permissions = session.access.at(change.path)
    return all(map(permissions.allows, _OLD_CONTENT)) and not was_saved_as_hidden(session, catalog, change)


def find_revision(session: Session, catalog: Catalog, path: StorePath, number: int) -> Change:
    """A revision whose content is still kept."""
    change = catalog.revision(path, number)
    if change is None or change.kind == FOLDER:
        raise NotFound(f"{show_path(path)} has no revision {number}; `mountctl log` lists those it has")
    if change.blob is None or was_saved_as_hidden(session, catalog, change):
        raise NotFound(
            f"the content of revision {number} of {show_path(path)} was not kept, or has been removed"
        )
    return change


def peek_revision(session: Session, path: StorePath, number: int | None) -> Change | None:
    """A revision, or the last change, for resolving a name. Spends no use."""
    permissions = session.refresh().at(path)
    for action in _OLD_CONTENT:
        if not permissions.allows(action):
            session.refuse(Need(action, path))
    current(session, path)
    with session.store.read() as catalog:
        return (
            next(catalog.history(path, 1), None)
            if number is None
            else find_revision(session, catalog, path, number)
        )


def open_revision(session: Session, path: StorePath, number: int) -> blobs.Blob:
    with _past_call(session, path) as call:
        with session.store.read() as catalog:
            change = find_revision(session, catalog, path, number)
        call.entry, call.extra = None, {"fileId": change.id, "revision": number}
        return blobs.Blob(session.store.engine, change.blob or b"")


def diff(session: Session, path: StorePath, old: int | None = None, new: int | None = None) -> str:
    """A unified diff. `new` is the last revision by default, and `old` the one before it; 0 is no file."""
    with _past_call(session, path), session.store.read() as catalog:
        new = catalog.last_revision(path) if new is None else new
        if not new and old is None:
            raise NotFound(f"{show_path(path)} has no history")
        sides = [
            find_revision(session, catalog, path, number) if number else None
            for number in (new - 1 if old is None else old, new)
        ]
    return _diff(session, path, *sides)


def diff_of(session: Session, event: Event) -> str:
    """What one change did to its file; empty if the actor may not see that, or it was not kept."""
    path = tuple(event.path.split("/"))
    if event.kind == FOLDER or not may_see_past(session, path):
        return ""
    with _past_call(session, path), session.store.read() as catalog:
        this = catalog.revision(path, event.revision)
        if event.operation in (Operation.DELETE, Operation.MOVE_OUT):
            old, new = this, None
        else:
            fresh = catalog.ended(path, event.revision - 1)
            old, new = None if fresh else catalog.revision(path, event.revision - 1), this
        if any(
            side and (side.blob is None or was_saved_as_hidden(session, catalog, side)) for side in (old, new)
        ):
            return ""
    return _diff(session, path, old, new)


def _diff(session: Session, path: StorePath, old: Change | None, new: Change | None) -> str:
    names = [f"{show_path(path)}@{side.revision}" if side else "/dev/null" for side in (old, new)]
    if any(side and side.size > MAX_DIFF_BYTES for side in (old, new)):
        return f"{names[0]} and {names[1]} are too large to compare (over {MAX_DIFF_BYTES >> 20} MiB)\n"
    contents = [_content(session, side) for side in (old, new)]
    if any(b"\0" in content for content in contents):
        return "" if contents[0] == contents[1] else f"Binary files {names[0]} and {names[1]} differ\n"
    before, after = ([line.decode(errors="replace") for line in data.splitlines(True)] for data in contents)
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(before, after, names[0], names[1])
    )


def _content(session: Session, change: Change | None) -> bytes:
    if change is None or change.blob is None:
        return b""
    with closing(blobs.Blob(session.store.engine, change.blob)) as content:
        return content.read(0, content.size)


class Feed:
    """The changes under a path that the actor may `stat`. Call `more` again to follow them."""

    def __init__(
        self, session: Session, path: StorePath, *, by: str | None = None, since_ms: int = 0
    ) -> None:
        self._session = session
        self._path = path
        self._by = by
        self._since_ns = since_ms * 1_000_000
        self._cursor = 0

    def more(self, limit: int | None = None) -> list[Event]:
        """Oldest first: the last `limit` of those not returned yet."""
        session = self._session
        settle_near(session, self._path, EVERYTHING)
        if session.waits_for_peers and not session.store.engine.peers.live():
            session.store.notice_outside_edits(self._path)
        with session.store.read() as catalog:
            head = catalog.head()
        if head == self._cursor:
            return []
        call, access = session.call_below("stat", self._path)
        with call, session.store.read() as catalog:
            head = catalog.head()
            visible = (change for change in self._matching(catalog) if access.at(change.path).allows("stat"))
            found = [event_of(session, change) for change in islice(visible, limit)]
        self._cursor = head
        return found[::-1]

    def _matching(self, catalog: Catalog) -> Iterator[Change]:
        return (
            change
            for change in catalog.changes(self._cursor, reverse=True)
            if change.operation != Operation.TOUCH
            and change.time_ns >= self._since_ns
            and self._by in (None, change.author)
            and len(change.path) > 1
            and is_within(change.path, self._path)
        )


def changes(
    session: Session, path: StorePath, *, by: str | None = None, since_ms: int = 0, limit: int | None = 100
) -> list[Event]:
    return Feed(session, path, by=by, since_ms=since_ms).more(limit)
