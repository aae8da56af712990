"""Who wrote each line of a file, and whether the owner has accepted it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import groupby, takewhile
from typing import NamedTuple

from sharedosfs.gateway.authorship import lineage
from sharedosfs.gateway.authorship.versions import Contents
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Engine
from sharedosfs.store.records import FILE, Change, Operation
from sharedosfs.store.reviews import TRUSTED, Run, Status, Verdict
from sharedosfs.text.changes.authorship import Authorship, Credit
from sharedosfs.text.decoding import UnreadableError, decode
from sharedosfs.text.lines import MAX_DIFF_BYTES, is_utf8, split_text

#: How many files deep lines are followed, when one file was moved over another.
_MOST_HANDOVERS = 8


class Line(NamedTuple):
    text: str
    #: The revision that wrote it.
    origin: Change
    accepted: bool


def lines_of(content: bytes) -> list[str]:
    """Lines as search and `context` number them. Raises UnreadableError."""
    return split_text(decode(content))


def as_runs(origins: Iterable[Change]) -> list[Run]:
    return [Run(reviews.key_of(origin), len(list(lines))) for origin, lines in groupby(origins)]


class Blame:
    """Answers from one view of the catalog. It authorizes nothing."""

    def __init__(self, engine: Engine, catalog: Catalog) -> None:
        self._engine = engine
        self._catalog = catalog
        self._statuses: dict[int, Status] = {}
        self._decision = cache(partial(reviews.find_decision, catalog.reader))

    def lines(self, revision: Change, texts: list[str]) -> list[Line]:
        """`texts` are the revision's lines, which a file without history has only in its plain file."""
        authorship = self.authorship(revision)
        # A file in an old encoding may be read differently once it has grown, with the same lines.
        is_read = _is_readable(revision) and len(authorship.lines) == len(texts)
        if (
            not is_read
            and authorship.lines[: len(texts) - 1] == texts[:-1]
            and len(authorship.lines) > len(texts)
        ):
            # Only the file's start was read.
            del authorship.origins[len(texts) :]
        elif not is_read:
            unread = takewhile(lambda c: not _is_readable(c), lineage.backwards(self._catalog, revision))
            authorship.advance(texts, self._suspect(unread) or revision)
        return [
            Line(text, origin, self.is_accepted(origin, text))
            for text, origin in zip(texts, authorship.origins, strict=True)
        ]

    def is_accepted(self, origin: Change, text: str) -> bool:
        if origin.seq not in self._statuses:
            self._statuses[origin.seq] = reviews.status_of(self._catalog.reader, origin)
        status = self._statuses[origin.seq]
        checksum = reviews.line_checksum(text) if status.partial else b""
        return reviews.verdict_on_line(status, checksum, self._decision) == Verdict.ACCEPTED

    def authorship(self, revision: Change, depth: int = 0) -> Authorship[Change]:
        result: Authorship[Change] = Authorship()
        for _ in self.replay(self.history_for([revision]), result, depth):
            pass
        return result

    def replay(
        self, changes: Sequence[Change], authorship: Authorship[Change], depth: int = 0
    ) -> Iterator[Change]:
        """Take `authorship` through a file's changes, yielding each whose lines it then holds."""
        contents = Contents(self._engine, changes)
        unread: list[Change] = []
        blobs_seen: set[bytes | None] = set()
        last: Change | None = None
        for change in changes:
            if change.ends_path:
                # The next file at this name is compared with this one, as editors delete and write anew.
                if unread and not lineage.is_rename(self._catalog, change):
                    unread, last = [], None
                continue
            if last and not unread and (added := _appended(contents, last, change)) is not None:
                authorship.extend(added, change)
            elif (texts := _texts(contents, change)) is not None:
                origin = self._suspect(reversed(unread)) or change
                authorship.advance(texts, origin, self._credit(change, authorship, blobs_seen, depth))
            else:
                unread.append(change)
                continue
            if (stored := self._stored(change)) is not None and len(stored) == len(authorship.lines):
                authorship.origins = stored
            unread.clear()
            blobs_seen.add(change.blob)
            last = change
            yield change

    def _credit(
        self, change: Change, authorship: Authorship[Change], blobs_seen: set[bytes | None], depth: int
    ) -> Credit:
        """Which new lines are the writer's. If they came from another file, `authorship` learns of that."""
        if depth < _MOST_HANDOVERS and (source := self._source(change, change.blob in blobs_seen)):
            authorship.learn(self.authorship(source, depth + 1))
            return Credit.UNLESS_SEEN
        if change.operation == Operation.RESTORE:
            return Credit.UNLESS_SEEN
        return Credit.UNLESS_MOVED if change.author in TRUSTED else Credit.ALL

    def history_for(self, revisions: Sequence[Change]) -> list[Change]:
        """The changes to replay for these revisions of one file, which are in order.

        They start at the last whose authorship is stored. A restore needs all that came before it.
        """
        needed, has_restore = [], False
        for change in lineage.backwards(self._catalog, revisions[-1]):
            needed.append(change)
            may_start = not has_restore and change.blob and change.seq <= revisions[0].seq
            if may_start and reviews.stored_authorship(self._catalog.reader, change) is not None:
                break
            has_restore = has_restore or change.operation == Operation.RESTORE
        return needed[::-1]

    def _source(self, change: Change, is_own_past: bool) -> Change | None:
        """The revision of another file that this content was moved or restored from."""
        catalog = self._catalog
        if change.operation == Operation.MOVE_IN and not lineage.is_rename(catalog, change):
            return lineage.previous(catalog, moved) if (moved := self._by_others(change)) else None
        if change.operation == Operation.RESTORE and not is_own_past:
            earlier = (each for each in catalog.history(change.path) if each.seq < change.seq)
            return next((each for each in earlier if each.blob == change.blob), None)
        return None

    def _by_others(self, arrival: Change) -> Change | None:
        """The move's other half, unless it was an editor's temporary file, which holds nothing to trace."""
        departure = self._catalog.change(arrival.seq - 1)
        authors = (each.author for each in lineage.backwards(self._catalog, departure))
        return departure if any(author != arrival.author for author in authors) else None

    def _suspect(self, unread: Iterable[Change]) -> Change | None:
        """Lines that an unaccepted revision without content may have written are not credited to others."""
        reader = self._catalog.reader
        return next((c for c in unread if reviews.status_of(reader, c).verdict != Verdict.ACCEPTED), None)

    def _stored(self, change: Change) -> list[Change] | None:
        runs = reviews.stored_authorship(self._catalog.reader, change)
        if runs is None:
            return None
        origins = {key: reviews.change_at(self._catalog, key) for key in {run.revision for run in runs}}
        return [origins[run.revision] or change for run in runs for _ in range(run.length)]


def _is_readable(change: Change) -> bool:
    return change.kind == FILE and change.blob is not None and change.size <= MAX_DIFF_BYTES


def _appended(contents: Contents, earlier: Change, change: Change) -> list[str] | None:
    """The lines that an append added to whole lines of UTF-8, so that a log is not read once for each."""
    if change.operation != Operation.APPEND or not _is_readable(change) or not earlier.size:
        return None
    tail = contents.read(change, earlier.size - 1)
    if not tail.startswith(b"\n") or b"\0" in tail or not is_utf8(tail):
        return None
    return lines_of(tail)[1:]


def _texts(contents: Contents, change: Change) -> list[str] | None:
    if _is_readable(change):
        with suppress(UnreadableError):
            return lines_of(contents.read(change))
    return None
