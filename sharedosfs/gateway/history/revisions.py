"""Reading the past: a path's log, old revisions and differences."""

from contextlib import closing

from sharedosfs.errors import NotFound
from sharedosfs.gateway import barriers
from sharedosfs.gateway.content import open_old_content
from sharedosfs.gateway.events import Event, event_of
from sharedosfs.gateway.past import find_revision, is_withheld, may_know_of, may_see_past
from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.needs import (
    OLD_CONTENT,
    old_content_needs,
)
from sharedosfs.gateway.session.permits import Need, Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, format_path, printable, show_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.records import FOLDER, Change, Operation
from sharedosfs.text.changes.hunks import patch
from sharedosfs.text.lines import MAX_DIFF_BYTES


def _past_call(session: Session, path: StorePath) -> Call:
    call = session.call_needing(*old_content_needs(path))
    call.entry = barriers.find(session, path)
    return call


def _may_read(call: Call) -> Permit:
    return next(permit for permit in call.permits if permit.action == "read")


def _known_history(
    session: Session, catalog: Catalog, path: StorePath, limit: int | None = None
) -> list[Change]:
    session.refresh_within(catalog)
    return [change for change in catalog.history(path, limit) if may_know_of(session, change)]


def log(session: Session, path: StorePath, *, limit: int | None = None, follow: bool = True) -> list[Event]:
    """What happened at a path, newest first.

    With `follow`, it goes on where a file was moved from, if the actor may see that past.
    """
    with _past_call(session, path), session.store.read() as catalog:
        found = _known_history(session, catalog, path, limit)
        if not found:
            raise NotFound(f"{show_path(path)} has no history")
        while follow and (origin := found[-1].other) and found[-1].operation == Operation.MOVE_IN:
            if (limit and len(found) >= limit) or not may_see_past(session, origin):
                break
            moved = found[-1]
            earlier = [
                c
                for c in _known_history(session, catalog, origin)
                if c.seq < moved.seq and c.id == moved.id and not c.ends_path
            ]
            if not earlier:
                break
            found += earlier
        return [event_of(session, change) for change in found[:limit]]


def peek_revision(session: Session, path: StorePath, number: int | None) -> Change | None:
    """A revision, or the last change, for resolving a name. Spends no use."""
    permissions = session.refresh().at(path)
    for action in OLD_CONTENT:
        if not permissions.allows(action):
            session.refuse(Need(action, path))
    barriers.find(session, path)
    with session.store.read() as catalog:
        return (
            next(iter(_known_history(session, catalog, path, 1)), None)
            if number is None
            else find_revision(session, catalog, path, number)
        )


def open_revision(session: Session, path: StorePath, number: int) -> blobs.Blob:
    with _past_call(session, path) as call:
        with session.store.read() as catalog:
            change = find_revision(session, catalog, path, number)
        call.entry, call.extra = None, {"fileId": change.id, "revision": number}
        call.disclose([format_path(path)])
        return open_old_content(session, _may_read(call), change)


def diff(session: Session, path: StorePath, old: int | None = None, new: int | None = None) -> str:
    """A unified diff. `new` is the last revision by default, and `old` the one before it; 0 is no file."""
    with _past_call(session, path) as call, session.store.read() as catalog:
        new = catalog.last_revision(path) if new is None else new
        if not new and old is None:
            raise NotFound(f"{show_path(path)} has no history")
        sides = [
            find_revision(session, catalog, path, number) if number else None
            for number in (new - 1 if old is None else old, new)
        ]
        call.disclose([format_path(path)])
    return _diff(session, _may_read(call), *sides)


def diff_of(session: Session, event: Event) -> str:
    """What one change did to its file; empty if the actor may not see that, or it was not kept."""
    path = tuple(event.path.split("/"))
    is_move = event.operation == Operation.MOVE_IN and event.other is not None
    renaming = printable(f"rename from {event.other}") + "\n" + printable(f"rename to {event.path}") + "\n"
    if is_move and event.kind == FOLDER:
        return renaming
    if event.kind == FOLDER or not may_see_past(session, path):
        return ""
    with _past_call(session, path) as call, session.store.read() as catalog:
        this = catalog.revision(path, event.revision)
        if event.operation in (Operation.DELETE, Operation.MOVE_OUT):
            old, new = this, None
        else:
            # An editor's save may have vacated the path for a moment.
            fresh = catalog.ended(path, event.revision - 1) and event.operation != Operation.REPLACE
            if is_move and (fresh or event.revision == 1):
                return renaming
            old, new = None if fresh else catalog.revision(path, event.revision - 1), this
        if any(side and (side.blob is None or is_withheld(session, catalog, side)) for side in (old, new)):
            return ""
        call.disclose([event.path])
    return (renaming if is_move else "") + _diff(session, _may_read(call), old, new)


def _diff(session: Session, permit: Permit, old: Change | None, new: Change | None) -> str:
    names = [f"{show_path(permit.path)}@{side.revision}" if side else "/dev/null" for side in (old, new)]
    if any(side and side.size > MAX_DIFF_BYTES for side in (old, new)):
        return f"{names[0]} and {names[1]} are too large to compare (over {MAX_DIFF_BYTES >> 20} MiB)\n"
    contents = [_content(session, permit, side) for side in (old, new)]
    if contents[0] == contents[1]:
        return ""
    hunks = patch(*contents)
    if hunks is None:
        return f"Binary files {names[0]} and {names[1]} differ\n"
    return f"--- {names[0]}\n+++ {names[1]}\n{hunks}"


def _content(session: Session, permit: Permit, change: Change | None) -> bytes:
    if change is None or change.blob is None:
        return b""
    with closing(open_old_content(session, permit, change)) as content:
        return content.read(0, content.size)
