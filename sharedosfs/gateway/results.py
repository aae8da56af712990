"""The results that several operations share, holding only what the actor may know."""

import hashlib
from typing import Any, NamedTuple

from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import format_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store.records import FOLDER, Entry, pack


class FileInfo(NamedTuple):
    """What an actor is told of a file or folder. Whatever it may not know is None."""

    path: str
    kind: str
    id: str | None
    revision: int | None
    size: int | None
    author: str | None
    modified: str | None
    #: What `expect` takes: a file's revision as text, or a folder's token. Only `stat` works out the latter.
    version: str | None = None
    #: What the actor has just written has a tag or property that hides the file from it.
    hidden: bool = False

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "hidden" or value}


class Undone(NamedTuple):
    """What `undo`, or restoring a snapshot, did."""

    restored: list[str]
    removed: list[str]
    #: Paths left alone, with the reason.
    skipped: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def describe(session: Session, entry: Entry, *, written: bool = False) -> FileInfo:
    """As much of an entry as the actor may know.

    Whoever has just `written` a file learns its id and revision, which a guarded next write needs.
    """
    permissions = (session.refresh() if written else session.access).at(entry.path)
    named = written or permissions.allows("stat") or permissions.allows("read")
    sized = permissions.shows_attributes or written
    is_folder = entry.kind == FOLDER
    timed = sized and (not is_folder or permissions.lists_everything)
    return FileInfo(
        path=format_path(entry.path),
        kind=entry.kind,
        id=entry.id if named and entry.path else None,
        revision=entry.revision if named and not is_folder else None,
        size=entry.size if sized else None,
        author=entry.author if named and entry.path else None,
        modified=format_instant(entry.mtime_ns // 1_000_000) if timed else None,
        version=str(entry.revision) if named and not is_folder else None,
        hidden=written and not permissions.visible,
    )


def folder_version(session: Session, entries: list[Entry]) -> str:
    """A token for what a folder holds. Files that the actor may not `stat` or `read` leave no mark on it."""
    digest = hashlib.blake2b(digest_size=12)
    for entry in entries:
        if describe(session, entry).id:
            digest.update(pack((entry.path, entry.revision)))
    return digest.hexdigest()
