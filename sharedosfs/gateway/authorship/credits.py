"""Whom a reader is told wrote each line of a current file, and the lines that a digest takes over."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sharedosfs.gateway.authorship import lineage
from sharedosfs.gateway.authorship.blame import Blame, Line, as_runs, lines_of
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath
from sharedosfs.store import reviews
from sharedosfs.store.held.held_files import is_held_seq
from sharedosfs.store.held.overlay import OverlaidCatalog
from sharedosfs.store.records import Change, Entry, Operation
from sharedosfs.store.reviews import TRUSTED, Verdict
from sharedosfs.store.transaction import Transaction
from sharedosfs.text.changes.diff import diff
from sharedosfs.text.decoding import UnreadableError


class Credit(NamedTuple):
    """What an actor that may read a line is told of it."""

    author: str
    accepted: bool


def credits_of(session: Session, entry: Entry, texts: list[str]) -> list[Credit]:
    """One for each of the lines, which the actor has just read from that revision."""
    return [Credit(line.origin.author, line.accepted) for line in blamed_lines(session, entry, texts)]


def credit_of_whole(session: Session, entry: Entry) -> Credit:
    """For a file without lines, such as a PDF: its last author, or one whose save has not been accepted."""
    if is_held_seq(entry.seq):
        return Credit(session.author, accepted=False)
    with session.store.read() as catalog:
        for change in lineage.backwards(catalog, catalog.change(entry.seq)):
            verdict = reviews.status_of(catalog.reader, change).verdict
            in_force = verdict == Verdict.WAITING or (
                verdict == Verdict.REJECTED and change.blob == entry.blob
            )
            if in_force and change.author != session.author:
                return Credit(change.author, accepted=False)
    return Credit(entry.author, accepted=True)


def blamed_lines(session: Session, entry: Entry, texts: list[str]) -> list[Line]:
    if is_held_seq(entry.seq):
        return _held_lines(session, entry, texts)
    with session.store.read() as catalog:
        return Blame(session.store.engine, catalog).lines(catalog.change(entry.seq), texts)


def _held_lines(session: Session, entry: Entry, texts: list[str]) -> list[Line]:
    """In a held version, the lines that the shared file has too keep their authors."""
    file = session.held.overlay.occupants.get(entry.path)
    base = file and (file.merge.shared if file.merge and file.merge.entry else file.base)
    lines: list[Line] = []
    if base and base.blob:
        with suppress(UnreadableError):
            lines = blamed_lines(session, base, lines_of(session.store.read_bytes(base)))
    own = Change(
        seq=entry.seq,
        time_ns=entry.mtime_ns,
        operation=Operation.REPLACE,
        path=entry.path,
        kind=entry.kind,
        id=entry.id,
        revision=entry.revision,
        author=session.author,
        blob=entry.blob,
        size=entry.size,
        mode=entry.mode,
    )
    for edit in reversed(diff([line.text for line in lines], texts)):
        added = texts[edit.new_start : edit.new_stop]
        lines[edit.old_start : edit.old_stop] = (
            Line(text=text, origin=own, accepted=False) for text in added
        )
    return lines


class DigestAuthorship:
    """Keeps the lines that a digest takes from logs with their authors, and unaccepted if they were."""

    def __init__(
        self,
        session: Session,
        digest: Entry | None,
        before: bytes,
        logs: Mapping[Entry, bytes],
        content: bytes,
        is_framing: Callable[[str], bool],
    ) -> None:
        """The digest goes from `before` to `content`. `is_framing` knows `compact`'s own lines."""
        old = blamed_lines(session, digest, lines_of(before)) if digest else []
        taken = [
            line for entry, data in logs.items() for line in blamed_lines(session, entry, lines_of(data))
        ]
        by_text = {_without_level(line.text): line.origin for line in reversed(taken)}
        # A summary may say whatever its sources told it to.
        doubted = [line.origin for line in taken if not line.accepted and session.author in TRUSTED]
        #: None for a line of the compacting actor's own.
        self._origins: list[Change | None] = [line.origin for line in old]
        for text in lines_of(content)[len(old) :]:
            origin = by_text.get(_without_level(text)) if text.strip() else None
            if origin is None and doubted and text.strip() and not is_framing(text):
                origin = doubted[-1]
            self._origins.append(origin)

    def store(self, transaction: Transaction, digest: StorePath) -> None:
        """In the commit that writes the digest, after that write. A held digest is in no history yet."""
        if isinstance(transaction, OverlaidCatalog):
            return
        written = next(transaction.history(digest, 1))
        reviews.put_authorship(
            transaction.writer,
            written,
            as_runs(written if not each or is_held_seq(each.seq) else each for each in self._origins),
        )


def note_folded(transaction: Transaction, deleted: Sequence[StorePath]) -> None:
    """So that undecided changes to these logs can still be accepted."""
    for path in () if isinstance(transaction, OverlaidCatalog) else deleted:
        reviews.note_folded(transaction.writer, next(transaction.history(path, 1)))


def _without_level(line: str) -> str:
    """A digest moves headings down."""
    return line.lstrip("#")
