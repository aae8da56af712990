"""The only way from an operation to a file's bytes. Each function takes the permit that allows it."""

from contextlib import closing

from sharedosfs.errors import Denied, InvalidInput
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, is_within, show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.records import Change, Entry
from sharedosfs.store.store import Readable
from sharedosfs.text.decoding import SAMPLE_BYTES, UnreadableError, encode, encoding_of, mark_of
from sharedosfs.text.lines import LINE_END, is_utf8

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
    """`text`, made to stand on lines of its own when it is appended. It takes the file's form."""
    session.check_permit(permit)
    if permit.action not in ("append", "replace") or permit.path != entry.path:
        raise _not_covered(entry.path)
    with closing(session.store.open_content(entry)) as content:
        head = content.read(0, 4 if text.isascii() else SAMPLE_BYTES)
        start = max(entry.size - _LAST_LINE_BYTES, len(mark_of(head)))
        tail = content.read(start, entry.size - start)
    try:
        # Unmarked encodings agree about ASCII, and bytes that are no UTF-8 are the caller's own choice.
        is_converted = is_utf8(text) and (mark_of(head) or not text.isascii())
        encoding = encoding_of(head) if is_converted else "utf-8"
        last_lines = tail.decode(encoding, "replace")
        line_end = max(LINE_END.findall(last_lines)[::-1], key=lambda end: "\n" in end, default="\n")
        lines = text.decode(errors="surrogateescape").replace("\r\n", "\n").removesuffix("\n") + "\n"
        if last_lines and not last_lines.endswith(("\n", "\r")):
            lines = "\n" + lines
        return encode(lines.replace("\n", line_end), encoding, "surrogateescape")
    except UnreadableError as error:
        raise InvalidInput(f"that line cannot be added to {show_path(entry.path)}: {error}") from None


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
