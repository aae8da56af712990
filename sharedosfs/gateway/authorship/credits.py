"""Whom a reader is told wrote each line of a current file, and the lines that a digest takes over."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple, TypedDict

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
from sharedosfs.text.lines import MAX_DIFF_BYTES

NOT_LINES = (b"%PDF-", b"PK\x03\x04")
_QUOTED_CHARACTERS = 40
_MOST_REMEMBERED = 2_000


class Unreviewed(TypedDict):
    line: int
    endLine: int
    author: str
    begins: str


class Credit(NamedTuple):
    """What an actor that may read a line is told of it."""

    author: str
    accepted: bool


def credits_of(session: Session, entry: Entry, texts: list[str]) -> list[Credit]:
    """One for each of the lines, which the actor has just read from that revision."""
    return [Credit(line.origin.author, line.accepted) for line in blamed_lines(session, entry, texts)]


def unreviewed_lines(session: Session, entry: Entry) -> list[Unreviewed]:
    """The passages that another actor wrote and the owner has not accepted. A file without lines is one."""
    if not entry.blob or (entry.revision == 1 and entry.author in (*TRUSTED, session.author)):
        return []
    with session.store.read() as catalog:
        key = (entry.seq, reviews.version(catalog.reader))
        if key in session.unreviewed:
            return session.unreviewed[key]
    try:
        content = session.store.read_bytes(entry) if entry.size <= MAX_DIFF_BYTES else b"%PDF-"
        texts = [] if content.startswith(NOT_LINES) else lines_of(content)
    except UnreadableError:
        texts = []
    credits = (
        credits_of(session, entry, texts) if texts else [credit_of_whole(session, entry)] * bool(entry.size)
    )
    found = passages(
        (number, text, credit.author, not credit.accepted and credit.author != session.author)
        for number, (text, credit) in enumerate(zip(texts or ["(all of it)"], credits, strict=False), 1)
    )
    if len(session.unreviewed) > _MOST_REMEMBERED:
        session.unreviewed.clear()
    session.unreviewed[key] = found
    return found


def passages(lines: Iterable[tuple[int, str, str, bool]]) -> list[Unreviewed]:
    """Each line is its number, text and author, and whether it is unreviewed. Blank ones part nothing."""
    written = (line for line in lines if line[1].strip())
    runs = (list(run) for (_, is_unreviewed), run in groupby(written, lambda line: line[2:]) if is_unreviewed)
    return [
        Unreviewed(
            line=run[0][0], endLine=run[-1][0], author=run[0][2], begins=run[0][1][:_QUOTED_CHARACTERS]
        )
        for run in runs
    ]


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
