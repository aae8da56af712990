"""The results that several operations share, holding only what the actor may know."""

import hashlib
from typing import Any, NamedTuple, Self, TypedDict

from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import format_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store.records import FOLDER, Entry, pack

_LINKS_SHOWN = 100


class _FileFields(NamedTuple):
    path: str
    kind: str
    id: str | None
    revision: int | None
    size: int | None
    author: str | None
    modified: str | None
    #: What `expect` takes: a file's revision as text, or a folder's token. Only `stat` works out the latter.
    version: str | None = None


class FileInfo(_FileFields):
    """What an actor is told of a file or folder. Whatever it may not know is None."""

    # These are no fields of the tuple, which programs may unpack.
    #: A change of the actor's own waits there for the owner.
    held = False
    #: What the actor has just written has a tag or property that hides the file from it.
    hidden = False

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {name: True for name in ("held", "hidden") if getattr(self, name)}

    def with_remarks_of(self, other: "FileInfo") -> Self:
        self.held, self.hidden = other.held, other.hidden
        return self


class BrokenLinkInfo(TypedDict):
    """A link that no longer leads where it did before a move."""

    path: str
    line: int
    target: str
    #: Why it was not updated, if that was asked for.
    reason: str


class LinkReport(NamedTuple):
    """What a move did to links."""

    #: The notes whose links were rewritten.
    updated: list[str]
    broken: list[BrokenLinkInfo]
    #: Whether some notes were not looked at, for not being indexed yet.
    is_partial: bool = False

    def summary(self) -> str:
        """A warning, or "" if none is needed."""
        count = len(self.broken)
        remarks = [f"this move broke {count:,} {'link' if count == 1 else 'links'}"] if count else []
        if self.is_partial:
            remarks.append("links in notes that are not indexed yet were not checked")
        return "; ".join(remarks)

    def details(self) -> list[str]:
        return [
            f"{link['path']}:{link['line']}: the link to {link['target']} is broken"
            + (f" ({link['reason']})" if link["reason"] else "")
            for link in self.broken[:_LINKS_SHOWN]
        ]


class MoveInfo(FileInfo):
    """The file or folder at its new path."""

    links = LinkReport(updated=[], broken=[])

    def to_json(self) -> dict[str, Any]:
        about_links = {
            "updatedLinks": self.links.updated,
            "brokenLinks": self.links.broken[:_LINKS_SHOWN],
            "warning": self.links.summary(),
        }
        return super().to_json() | {key: value for key, value in about_links.items() if value}


class _UndoneFields(NamedTuple):
    restored: list[str]
    removed: list[str]
    #: Paths left alone, with the reason.
    skipped: dict[str, str]


class Undone(_UndoneFields):
    """What `undo`, or restoring a snapshot, did."""

    #: It waits for the owner. This is no field of the tuple, which programs may unpack.
    held = False

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | ({"held": True} if self.held else {})

    def done_by(self, call: Call) -> Self:
        self.held = call.is_held
        return self


def describe(session: Session, entry: Entry, *, written: bool = False) -> FileInfo:
    """As much of an entry as the actor may know.

    Whoever has just `written` a file learns its id and revision, which a guarded next write needs.
    """
    permissions = session.access.at(entry.path)
    named = written or permissions.allows("stat") or permissions.allows("read")
    sized = permissions.shows_attributes or written
    is_folder = entry.kind == FOLDER
    timed = sized and (not is_folder or permissions.lists_everything)
    info = FileInfo(
        path=format_path(entry.path),
        kind=entry.kind,
        id=entry.id if named and entry.path else None,
        revision=entry.revision if named and not is_folder else None,
        size=entry.size if sized else None,
        author=entry.author if named and entry.path else None,
        modified=format_instant(entry.mtime_ns // 1_000_000) if timed else None,
        version=str(entry.revision) if named and not is_folder else None,
    )
    overlay = session.held.overlay
    if overlay.has(entry.path):
        info.held = True
    own = overlay.occupants.get(entry.path)
    if written and (not permissions.visible or (own and own.file_id in overlay.withheld)):
        info.hidden = True
    return info


def folder_version(session: Session, entries: list[Entry]) -> str:
    """A token for what a folder holds. Files that the actor may not `stat` or `read` leave no mark on it."""
    digest = hashlib.blake2b(digest_size=12)
    for entry in entries:
        if describe(session, entry).id:
            digest.update(pack((entry.path, entry.revision)))
    return digest.hexdigest()
