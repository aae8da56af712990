"""Working out a large transaction outside the write lock, so that its commit has only rows to write.

The transaction runs against a snapshot, with a writer that only notes what it reads and writes. Under the
lock the rows are taken over, if nothing that was read has changed. Other commits have usually come in
between, so the changes get their numbers in the feed only then.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog, entry_key, path_key
from sharedosfs.store.content.blobs import COLLECTION
from sharedosfs.store.engine import Engine, Reader, Step
from sharedosfs.store.records import Change, Entry, number_key, pack, unpack
from sharedosfs.store.transaction import Transaction

Row = tuple[bytes, bytes]

#: Their keys start with a path's key. Too much is read of them to read it again, so the feed is asked.
_BY_PATH = ("entries", "history")
_PATH_KEY_BYTES = len(path_key(()))
#: The rows of these hold no change's `seq`, or are renumbered here. Any other must be written under the lock.
_WRITABLE = frozenset(
    {*_BY_PATH, "changes", "meta", "grants", "rules", "hidden", "prints", "reviews", "authorship", "held"}
)
#: A plain file whose step comes later than its stamp allows is read again, as if it had been edited outside.
_LONGEST_DELAY_A_FILE_NS = 5_000_000
_COUNTERS = (b"counters", b"claims")


class _NotingWriter:
    """A `Writer` that commits nothing."""

    committed = False

    def __init__(self, engine: Engine, snapshot: Reader, extent: int) -> None:
        self._plan = partial(engine.tree.plan, delay_ns=extent * _LONGEST_DELAY_A_FILE_NS)
        self._snapshot = snapshot
        #: By table. None is a deletion.
        self.written: dict[str, dict[bytes, bytes | None]] = {}
        self._written_under: dict[tuple[str, bytes], list[bytes]] = {}
        self.objects: dict[bytes, bytes] = {}
        self.steps: list[Step] = []
        self.entries_read: set[bytes] = set()
        #: The keys of the folders that were listed, and of the paths whose history was read.
        self.paths_read: dict[str, set[bytes]] = {table: set() for table in _BY_PATH}
        self.values_read: dict[tuple[str, bytes], bytes | None] = {}
        self.ranges_read: dict[tuple[str, bytes, bytes | None], list[Row]] = {}
        self.claims = list(snapshot.scan("claims"))

    def get(self, table: str, key: bytes) -> bytes | None:
        written = self.written.get(table)
        if written and key in written:
            return written[key]
        if table == "entries":
            self.entries_read.add(key)
        elif table == "history":
            self.paths_read[table].add(key[:_PATH_KEY_BYTES])
        elif table != "changes" and not (table == "meta" and key in _COUNTERS):
            if (table, key) not in self.values_read:
                self.values_read[table, key] = self._snapshot.get(table, key)
            return self.values_read[table, key]
        return self._snapshot.get(table, key)

    def scan(
        self,
        table: str,
        start: bytes = b"",
        stop: bytes | None = None,
        *,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Iterator[Row]:
        if table == "claims":
            return iter(self.claims)
        keys: Iterable[bytes] = self.written.get(table, ())
        stored: Iterable[Row]
        if table in _BY_PATH and start:
            self.paths_read[table].add(start[:_PATH_KEY_BYTES])
            keys = self._written_under.get((table, start[:_PATH_KEY_BYTES]), ())
            if not keys:
                return self._snapshot.scan(table, start, stop, reverse=reverse, limit=limit)
            stored = self._snapshot.scan(table, start, stop)
        elif table == "changes":
            # The feed only grows, so what was read of it stays true.
            stored = self._snapshot.scan(table, start, stop)
        elif (table, start, stop) in self.ranges_read:
            stored = self.ranges_read[table, start, stop]
        else:
            stored = self.ranges_read[table, start, stop] = list(self._snapshot.scan(table, start, stop))
        ours = {
            key: self.written[table][key] for key in keys if start <= key and (stop is None or key < stop)
        }
        rows = sorted({**dict(stored), **ours}.items(), reverse=reverse)
        return islice(((key, value) for key, value in rows if value is not None), limit)

    def has_object(self, digest: bytes) -> bool:
        return digest in self.objects or self._snapshot.has_object(digest)

    def get_object(self, digest: bytes) -> bytes | None:
        return self.objects.get(digest) or self._snapshot.get_object(digest)

    def object_digests(self) -> Iterator[bytes]:
        raise NotImplementedError("objects are collected in commits of their own")

    def delete_object(self, digest: bytes) -> None:
        raise NotImplementedError("objects are collected in commits of their own")

    def put(self, table: str, key: bytes, value: bytes | None) -> None:
        self.written.setdefault(table, {})[key] = value
        if table in _BY_PATH:
            self._written_under.setdefault((table, key[:_PATH_KEY_BYTES]), []).append(key)

    def put_many(self, table: str, rows: Sequence[Row]) -> None:
        for key, value in rows:
            self.put(table, key, value)

    def delete(self, table: str, key: bytes) -> None:
        self.put(table, key, None)

    def put_object(self, digest: bytes, data: bytes) -> None:
        # Without data, the caller has just found it stored.
        if data and not self.has_object(digest):
            self.objects[digest] = data

    def after_commit(self, step: Step) -> Entry | None:
        self.steps.append(self._plan(step))
        return self.steps[-1].after


class _EntryTemplate(NamedTuple):
    """A packed entry, cut where it holds the `seq` of a new change. Those are counted from 1; 0 is none."""

    key: bytes
    head: bytes
    seq: int
    middle: bytes
    rewritten: int
    tail: bytes


class Rehearsal:
    """What a transaction would do. `commit_in` makes it so."""

    def __init__(
        self, engine: Engine, author: str, snapshot: Reader, work: Callable[[Transaction], None], extent: int
    ) -> None:
        """`extent` is about how many entries the work changes."""
        self._noted = noted = _NotingWriter(engine, snapshot, extent)
        before = Catalog(snapshot).counters()
        self._first = self._followed = before.changes
        # Content that is found stored must not be erased before the commit.
        noted.get("meta", COLLECTION)
        transaction = Transaction(noted, author, engine.now_ns(), engine.tree)
        work(transaction)
        #: These are left for the commit, since other commits move on the chain and the count.
        self._audit, transaction.audit = transaction.audit, []
        self._changes_review, transaction.changes_review = transaction.changes_review, False
        transaction.finish()
        self._changes_grants = Catalog(noted).counters().grants != before.grants
        noted.written.get("meta", {}).pop(b"counters", None)
        self.steps = noted.steps
        #: False if it wrote what only the holder of the lock can.
        self.is_usable = noted.written.keys() <= _WRITABLE
        #: How far the commit has moved the new changes' numbers.
        self._shift = 0
        self._rows = {table: sorted(rows.items()) for table, rows in noted.written.items()}
        self._changed_paths: set[StorePath] = set()
        self._changes = self._cut_changes()
        self._history = [(key, unpack(row) - self._first) for key, row in self._take("history")]
        self._entries = [self._cut_entry(key, row) for key, row in self._take("entries")]

    def _take(self, table: str) -> list[Row]:
        """Leaves the table's deletions."""
        rows = self._rows.get(table, [])
        self._rows[table] = [(key, value) for key, value in rows if value is None]
        return [(key, value) for key, value in rows if value is not None]

    def _cut_changes(self) -> list[tuple[bytes, bytes]]:
        """What comes before and after the first two fields of each new change: its `seq` and time."""
        cut = []
        for key, row in self._take("changes"):
            change = Change._make(unpack(row))
            if change.seq <= self._first:
                self._rows["changes"].append((key, row))
                continue
            self._changed_paths.add(change.path)
            numbers = pack(change.seq) + pack(change.time_ns)
            start = _header_bytes(change)
            cut.append((row[:start], row[start + len(numbers) :]))
        return cut

    def _cut_entry(self, key: bytes, row: bytes) -> _EntryTemplate:
        entry = Entry._make(unpack(row))
        if entry.seq <= self._first:
            return _EntryTemplate(key, head=row, seq=0, middle=b"", rewritten=0, tail=b"")
        seq_at = _offset_of(entry, "seq")
        after_seq, seq = seq_at + len(pack(entry.seq)), entry.seq - self._first
        if entry.rewritten <= self._first:
            return _EntryTemplate(key, row[:seq_at], seq, middle=row[after_seq:], rewritten=0, tail=b"")
        rewritten_at = _offset_of(entry, "rewritten")
        return _EntryTemplate(
            key,
            head=row[:seq_at],
            seq=seq,
            middle=row[after_seq:rewritten_at],
            rewritten=entry.rewritten - self._first,
            tail=row[rewritten_at + len(pack(entry.rewritten)) :],
        )

    def follow_feed(self, catalog: Catalog) -> bool:
        """Whether the changes since the last look have left alone all that was read."""
        noted = self._noted
        for change in catalog.changes(self._followed):
            if (
                entry_key(change.path) in noted.entries_read
                or path_key(change.path[:-1]) in noted.paths_read["entries"]
                or path_key(change.path) in noted.paths_read["history"]
                or change.path in self._changed_paths
            ):
                return False
            self._followed = change.seq
        return True

    def still_holds(self, catalog: Catalog) -> bool:
        noted, reader = self._noted, catalog.reader
        known = {key for key, _ in noted.claims}
        claimed = (claim.path for claim in catalog.claims() if claim.draft.encode() not in known)
        return (
            self.follow_feed(catalog)
            and not any(path[:end] in self._changed_paths for path in claimed for end in range(len(path) + 1))
            and all(reader.get(table, key) == value for (table, key), value in noted.values_read.items())
            and all(
                list(reader.scan(table, start, stop)) == rows
                for (table, start, stop), rows in noted.ranges_read.items()
            )
        )

    def commit_in(self, transaction: Transaction) -> None:
        """Write the rows in a transaction that has changed nothing yet, and for which it `still_holds`."""
        writer, head, time = transaction.writer, transaction.head(), pack(transaction.now_ns)
        self._shift = head - self._first
        seqs = range(head + 1, head + 1 + len(self._changes))
        packed = [b"", *map(pack, seqs)]
        for digest, data in self._noted.objects.items():
            writer.put_object(digest, data)
        for table, rows in self._rows.items():
            for key in (key for key, value in rows if value is None):
                writer.delete(table, key)
            writer.put_many(table, [(key, value) for key, value in rows if value is not None])
        changes = zip(seqs, packed[1:], self._changes, strict=True)
        writer.put_many(
            "changes",
            [(number_key(seq), start + number + time + end) for seq, number, (start, end) in changes],
        )
        writer.put_many("history", [(key, packed[count]) for key, count in self._history])
        writer.put_many(
            "entries",
            [
                (key, b"".join((start, packed[seq], middle, packed[rewritten], end)))
                for key, start, seq, middle, rewritten, end in self._entries
            ],
        )
        transaction.count_changes(len(self._changes))
        transaction.audit += self._audit
        transaction.changes_review = self._changes_review
        if self._changes_grants:
            transaction.grants_changed()

    def renumbered(self, entry: Entry) -> Entry:
        """An entry that the rehearsal returned, as it was committed."""
        seq, rewritten = entry.seq, entry.rewritten
        return entry._replace(
            seq=seq + self._shift if seq > self._first else seq,
            rewritten=rewritten + self._shift if rewritten > self._first else rewritten,
        )


def _header_bytes(record: Sequence[Any]) -> int:
    """Of a packed array. MessagePack writes the length of one with up to 15 items in its first byte."""
    return 1 if len(record) < 16 else 3


def _offset_of(entry: Entry, field: str) -> int:
    """Where a field starts in the packed entry."""
    before = entry[: Entry._fields.index(field)]
    return _header_bytes(entry) + len(pack(before)) - _header_bytes(before)
