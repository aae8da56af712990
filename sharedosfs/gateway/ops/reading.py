"""Resolving names, listing, stat and reading."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from sharedosfs.errors import Hidden, IsAFolder, IsALink, NotAFolder, NotFound
from sharedosfs.gateway.calls import Call, Need, Permit
from sharedosfs.gateway.commit.claims import check_database, settle_near
from sharedosfs.gateway.guard import check_revision
from sharedosfs.gateway.session import Session
from sharedosfs.policy.access import Permissions
from sharedosfs.policy.actions import ACTIONS
from sharedosfs.policy.paths import StorePath, fold_name, format_path, show_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store.blobs import Source
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER, LINK, Entry, pack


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

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def describe(entry: Entry, permissions: Permissions, *, written: bool = False) -> FileInfo:
    """Whoever has just written a file learns its id and revision, which a guarded next write needs."""
    named = written or permissions.allows("stat") or permissions.allows("read")
    sized = permissions.shows_attributes or written
    folder = entry.kind == FOLDER
    timed = sized and (not folder or permissions.lists_everything)
    return FileInfo(
        format_path(entry.path),
        entry.kind,
        entry.id if named and entry.path else None,
        entry.revision if named and not folder else None,
        entry.size if sized else None,
        entry.author if named and entry.path else None,
        format_instant(entry.mtime_ns // 1_000_000) if timed else None,
        str(entry.revision) if named and not folder else None,
    )


def current(session: Session, path: StorePath) -> Entry | None:
    """What is at `path` now, outside edits included. The caller authorizes."""
    if session.waits_for_peers:
        settle_near(session, path)
    return published(session, path)


def published(session: Session, path: StorePath) -> Entry | None:
    """Like `current`, but waits for no other mount, so that it is safe under the write lock."""
    entry = session.catalog_cache.entry(path)
    if session.store.engine.tree.is_current(path, entry):
        return entry
    session.store.notice_outside_edits(path, 0)
    session.refresh()
    return session.catalog_cache.entry(path)


def existing(session: Session, path: StorePath) -> Entry:
    entry = current(session, path)
    if entry is None:
        raise NotFound(f"{show_path(path)} does not exist{_suggest_twin(session, path)}")
    return entry


def existing_file(session: Session, path: StorePath) -> Entry:
    return require_file(existing(session, path))


def require_file(entry: Entry) -> Entry:
    if entry.kind == FOLDER:
        raise IsAFolder(f"{show_path(entry.path)} is a folder")
    if entry.kind == LINK:
        raise IsALink(f"{show_path(entry.path)} is a symbolic link, which is never followed; name its target")
    return entry


def catch_up_below(session: Session, path: StorePath) -> None:
    """Take in every closed save and outside edit at or below `path`."""
    settle_near(session, path, EVERYTHING)
    session.store.notice_outside_edits(path)
    session.refresh()


def resolve(session: Session, path: StorePath) -> Permissions:
    """The actor's standing at a path that it may know of. Spends no use."""
    permissions = session.refresh().at(path)
    if not permissions.visible:
        session.audit.add_refused_lookup(path)
        raise Hidden(f"{show_path(path)} does not exist, or {session.actor} has no grant for it")
    return permissions


def log_lookup(session: Session, entry: Entry, permissions: Permissions) -> None:
    grant = next(
        (grants[0] for action in ACTIONS if (grants := permissions.grants_at_or_below(action))), None
    )
    session.audit.add(
        session.audit.record("succeeded", "stat", entry.path, grant, entry, extra={"lookup": True})
    )


def stat(session: Session, path: StorePath) -> FileInfo:
    with session.call("stat", path) as call:
        entry = call.entry = existing(session, path)
        info = describe(entry, session.access.at(path))
        return info._replace(version=folder_version(session, path)) if entry.kind == FOLDER else info


def folder_version(session: Session, path: StorePath) -> str:
    catch_up_below(session, path)
    with session.store.read() as catalog:
        return version_of(session, list(catalog.walk(path)))


def version_of(session: Session, entries: list[Entry]) -> str:
    """A token for what a folder holds. Files that the actor may not `stat` or `read` leave no mark on it."""
    digest = hashlib.blake2b(digest_size=12)
    for entry in entries:
        if describe(entry, session.access.at(entry.path)).id:
            digest.update(pack((entry.path, entry.revision)))
    return digest.hexdigest()


def actions_at(session: Session, permissions: Permissions) -> list[str]:
    return [action for action in permissions.grants if session.may(action, permissions)]


class Listing(NamedTuple):
    #: None when only the names written in the actor's own grants are listed.
    permit: Permit | None
    path: StorePath

    def names(self, session: Session) -> list[str]:
        permissions = session.access.at(self.path)
        names = list(session.catalog_cache.listing(self.path))
        if self.permit is None:
            names = [name for name in names if name in permissions.named]
        elif permissions.lists_everything:
            return names
        return [name for name in names if permissions.child(name).visible]


def open_listing(session: Session, path: StorePath) -> Listing:
    settle_near(session, path, 1)
    permissions = session.access.at(path)
    if session.may("list", permissions) or not (permissions.named or not path):
        call = session.call("list", path)
        listing = Listing(call.permits[0], path)
    else:
        # The actor learns only which of the paths in its own grants exist.
        grants = [grant for action in ACTIONS for grant in permissions.grants_at_or_below(action)]
        if not grants:
            return Listing(None, path)
        call, listing = Call(session, [Permit("list", path, grants[0])]), Listing(None, path)
    with call:
        call.entry = existing(session, path)
        if call.entry.kind != FOLDER:
            raise NotAFolder(f"{show_path(path)} is not a folder")
        # A mount hears of outside edits by itself, so for it a look at the names is enough.
        if session.waits_for_peers or not session.store.engine.tree.same_names(
            path, session.catalog_cache.listing(path)
        ):
            session.store.notice_outside_edits(path, 1)
            session.refresh()
    return listing


def list_folder(session: Session, path: StorePath) -> list[FileInfo]:
    names = open_listing(session, path).names(session)
    permissions, entries = session.access.at(path), session.catalog_cache.listing(path)
    return [
        describe(entry, permissions.child(name)) for name in sorted(names) if (entry := entries.get(name))
    ]


def permit_read(session: Session, entry: Entry, expect: int | None = None) -> Permit:
    """Authorize and log the opening of a file. This is the hottest path of a mount."""
    path, audit = entry.path, session.audit
    if session.catalog_cache.claims:
        check_database(session, path)
    grants = session.access.at(path).grants.get("read")
    if grants and grants[0].constraints.max_uses is None:
        audit.require_working()
        permit = Permit("read", path, grants[0])
    else:
        (permit,) = session.authorize(Need("read", path))
    if expect not in (None, entry.revision):
        with Call(session, [permit]):
            check_revision(path, entry, expect)
    audit.add(audit.record("succeeded", "read", path, permit.grant, entry))
    session.guard.saw(entry)
    return permit


class _Granted:
    """Content that stops being readable when its grant ends."""

    def __init__(self, session: Session, permit: Permit, content: Source) -> None:
        self._session, self._permit, self._content = session, permit, content
        self.size = content.size

    def read(self, offset: int, length: int) -> bytes:
        self._session.refresh()
        self._session.check_open_file(self._permit)
        return self._content.read(offset, length)


@contextmanager
def opened(session: Session, path: StorePath) -> Iterator[tuple[FileInfo, Source]]:
    """A file's content, for reading in pieces."""
    with session.call("read", path) as call:
        entry = call.entry = existing_file(session, path)
        check_database(session, path)
        content = session.store.open_content(entry)
    session.guard.saw(entry)
    with closing(content):
        yield describe(entry, session.access.at(path)), _Granted(session, call.permits[0], content)


def read(session: Session, path: StorePath) -> tuple[FileInfo, bytes]:
    with opened(session, path) as (info, content):
        return info, content.read(0, content.size)


def read_link(session: Session, path: StorePath) -> str:
    with session.call("read", path) as call:
        call.entry = existing(session, path)
        return call.entry.link_target


def _suggest_twin(session: Session, path: StorePath) -> str:
    """Names that look the same can differ in Unicode form or letter case."""
    if not session.waits_for_peers:
        return ""
    twin: StorePath = ()
    for name in path:
        names = list(session.catalog_cache.listing(twin))
        similar = (
            [name] if name in names else [other for other in names if fold_name(other) == fold_name(name)]
        )
        found = next((other for other in similar if session.access.at((*twin, other)).visible), None)
        if found is None:
            return ""
        twin = (*twin, found)
    return f"; did you mean {show_path(twin)} ({format_path(twin)!a})?"
