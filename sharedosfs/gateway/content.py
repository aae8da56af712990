"""The only way from an operation to a file's bytes. Each function takes the permit that allows it."""

import codecs
from contextlib import closing

from sharedosfs.errors import Denied
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, is_within, show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.records import Change, Entry
from sharedosfs.store.store import Readable

_LAST_LINE_BYTES = 4096


def open_content(session: Session, permit: Permit, entry: Entry) -> Readable:
    """The bytes of the revision that `entry` is. The caller closes the result."""
    _check(session, permit, entry)
    return session.store.open_content(entry)


def read_content(session: Session, permit: Permit, entry: Entry, limit: int | None = None) -> bytes:
    _check(session, permit, entry)
    return session.store.read_bytes(entry, limit)


def hash_content(session: Session, permit: Permit, entry: Entry) -> bytes:
    _check(session, permit, entry)
    return session.store.sha256(entry)


def as_line_of(session: Session, permit: Permit, entry: Entry, text: bytes) -> bytes:
    """`text`, made to stand on lines of its own when it is appended. It takes the file's kind of line end."""
    session.check_permit(permit)
    if permit.action not in ("append", "replace") or permit.path != entry.path:
        raise _not_covered(entry.path)
    with closing(session.store.open_content(entry)) as content:
        start = max(entry.size - _LAST_LINE_BYTES, 0)
        tail = content.read(start, entry.size - start)
    line_end = b"\r\n" if tail.rpartition(b"\n")[0].endswith(b"\r") else b"\n"
    is_at_start = tail in (b"", codecs.BOM_UTF8) or tail.endswith(b"\n")
    lines = text.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"
    return (lines if is_at_start else b"\n" + lines).replace(b"\n", line_end)


def open_old_content(session: Session, permit: Permit, revision: Change) -> blobs.Blob:
    """The bytes of a revision that `past.find_revision` or `past.may_read_revision` has passed."""
    if permit.action != "read" or permit.path != revision.path:
        raise _not_covered(revision.path)
    session.check_permit(permit)
    return blobs.Blob(session.store.engine, revision.blob or b"")


class GrantedContent:
    """Content that stops being readable when its grant ends."""

    def __init__(self, session: Session, permit: Permit, content: blobs.Source) -> None:
        self._session, self._permit, self._content = session, permit, content
        self.size = content.size

    def read(self, offset: int, length: int) -> bytes:
        self._session.refresh()
        self._session.check_open_file(self._permit)
        return self._content.read(offset, length)


def _check(session: Session, permit: Permit, entry: Entry) -> None:
    path = entry.path
    if permit.below:
        covered = is_within(path, permit.path) and session.access.at(path).allows(permit.action)
    else:
        session.check_permit(permit)
        covered = path == (permit.moved_to or permit.path)
    # Whoever made a file may read back what it wrote itself.
    is_own = permit.action == "create" and (
        entry.sole_author == session.author or session.access.at(path).allows("read")
    )
    if not (covered and (is_own or permit.action in ("read", "grep"))):
        raise _not_covered(path)


def _not_covered(path: StorePath) -> Denied:
    return Denied(f"you have no grant to read {show_path(path)}")
