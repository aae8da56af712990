"""Consistent views of the tables.

A reader stands at one commit, and holds no transaction or connection. It fetches rows as they are now, and
lays over them what later commits say that they replaced. A writer lays its own changes over them instead.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from sharedosfs.errors import Busy
from sharedosfs.store.engine import Interrupted, Reader, Step
from sharedosfs.store.postgres.cache import Row, SortedRows
from sharedosfs.store.postgres.connection import Connection, Lost, Rows, Statement, number
from sharedosfs.store.postgres.follower import IS_FLUSHED, Follower
from sharedosfs.store.records import Entry

NOTHING_CHANGED = "the connection to the database broke, and nothing was changed; try again"
_PAGE = 1000
_LONGEST_IDLE = 0.5

_GET = "SELECT value FROM sharedosfs.rows WHERE key = $1"
_SCAN = "SELECT key, value FROM sharedosfs.rows WHERE key >= $1 AND key < $2 ORDER BY key {} LIMIT $3"
_FORWARD, _BACKWARD = _SCAN.format("ASC"), _SCAN.format("DESC")
_REPLACED = f"""
SELECT version, {IS_FLUSHED}, old.key, old.value
FROM sharedosfs.commits LEFT JOIN LATERAL unnest(keys, before) AS old (key, value) ON true
WHERE version > $1 ORDER BY version
"""
_HAS_OBJECT = "SELECT FROM sharedosfs.objects WHERE digest = $1 AND born <= $2"
_GET_OBJECT = "SELECT data FROM sharedosfs.objects WHERE digest = $1"
_DIGESTS = f"SELECT digest FROM sharedosfs.objects WHERE digest > $1 AND born <= $2 ORDER BY 1 LIMIT {_PAGE}"


def _full_key(table: str, key: bytes) -> bytes:
    return b"%b/%b" % (table.encode(), key)


class PostgresReader:
    def __init__(self, follower: Follower, choose_version: Callable[[], int]) -> None:
        self._follower = follower
        self._choose_version = choose_version
        self._version: int | None = None
        self._overlay = SortedRows()
        #: How many later commits the overlay undoes for good. A crash could replace an unflushed one.
        self._undone = 0
        self._is_behind = False

    def __enter__(self) -> "PostgresReader":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @property
    def version(self) -> int:
        if self._version is None:
            self._version = self._choose_version()
        return self._version

    def get(self, table: str, key: bytes) -> bytes | None:
        key, overlay = _full_key(table, key), self._overlay.values
        if key in overlay:
            return overlay[key]
        if row := self._follower.rows.get(self.version, key):
            return row[1]
        rows = self._fetch_rows((_GET, key))
        value: bytes | None = overlay.get(key, rows[0][0] if rows else None)
        self._follower.rows.remember(self.version, key, value)
        return value

    def scan(
        self,
        table: str,
        start: bytes = b"",
        stop: bytes | None = None,
        *,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Iterator[tuple[bytes, bytes]]:
        # "0" follows "/".
        end = table.encode() + b"0" if stop is None else _full_key(table, stop)
        rows = self._rows(_full_key(table, start), end, reverse, min(limit or _PAGE, _PAGE), stop is None)
        return islice(((key[len(table) + 1 :], value) for key, value in rows if value is not None), limit)

    def has_object(self, digest: bytes) -> bool:
        return bool(self._fetch((_HAS_OBJECT, digest, self.version)))

    def get_object(self, digest: bytes) -> bytes | None:
        version, cache = self.version, self._follower.objects
        data = cache.get(digest)
        if data is None and (rows := self._fetch((_GET_OBJECT, digest))):
            data = rows[0][0]
            cache.remember(version, digest, data)
        return data

    def object_digests(self) -> Iterator[bytes]:
        last = b""
        while rows := self._fetch((_DIGESTS, last, self.version)):
            yield from (digest for (digest,) in rows)
            last = rows[-1][0]

    def _rows(self, start: bytes, stop: bytes, reverse: bool, page: int, to_the_end: bool) -> Iterator[Row]:
        cached = self._follower.rows.between(self.version, start, stop)
        if cached is not None:
            yield from self._overlaid(cached, start, stop, reverse)
            return
        while True:
            fetched = self._fetch_rows((_BACKWARD if reverse else _FORWARD, start, stop, page))
            rows = [(key, value) for key, value in fetched]
            if len(rows) < page:
                if to_the_end and not self._is_behind:
                    self._follower.rows.remember_tail(self.version, start, rows)
                yield from self._overlaid(rows, start, stop, reverse)
                return
            edge = rows[-1][0] if reverse else rows[-1][0] + b"\0"
            yield from self._overlaid(rows, edge if reverse else start, stop if reverse else edge, reverse)
            start, stop = (start, edge) if reverse else (edge, stop)
            page, to_the_end = min(page * 4, _PAGE), False

    def _overlaid(self, rows: list[Row], start: bytes, stop: bytes, reverse: bool) -> list[Row]:
        return sorted(dict(rows + self._overlay.between(start, stop)).items(), reverse=reverse)

    def _fetch(self, statement: Statement) -> Rows:
        return self._follower.pool.run(statement)[0]

    def _fetch_rows(self, statement: Statement) -> Rows:
        known = self.version + self._undone
        # Asked second, so that it covers every commit that the rows can reflect.
        rows, replaced = self._follower.pool.run(statement, (_REPLACED, known))
        if replaced:
            if number(replaced[0][0]) != known + 1:
                raise Busy("the store changed too much during one long read; try again")
            self._is_behind = True
            for _, _, key, value in replaced:
                if key is not None and key not in self._overlay.values:
                    self._overlay.put(key, value)
            flushed = (version for version, is_flushed, _, _ in reversed(replaced) if number(is_flushed))
            if newest := next(flushed, None):
                self._undone = number(newest) - self.version
            # Spares the next reader the same work.
            if newest and self._follower.flushed == self.version:
                self._follower.catch_up()
        return rows


class PostgresWriter(PostgresReader):
    """Holds the write lock. Its changes wait here, to be sent together with COMMIT."""

    def __init__(self, follower: Follower, connection: Connection, version: int) -> None:
        super().__init__(follower, lambda: version)
        self.connection = connection
        self.committed = False
        self.rows = self._overlay.values
        self.new_objects: dict[bytes, bytes] = {}
        self.erased_objects: set[bytes] = set()

    def before(self) -> Reader:
        """The store without this transaction's changes."""
        return PostgresWriter(self._follower, self.connection, self.version)

    def get(self, table: str, key: bytes) -> bytes | None:
        self._keep_lock()
        return super().get(table, key)

    def put(self, table: str, key: bytes, value: bytes) -> None:
        self._keep_lock()
        self._overlay.put(_full_key(table, key), value)

    def put_many(self, table: str, rows: Sequence[tuple[bytes, bytes]]) -> None:
        self._keep_lock()
        prefix = _full_key(table, b"")
        self._overlay.put_many({prefix + key: value for key, value in rows})

    def delete(self, table: str, key: bytes) -> None:
        self._keep_lock()
        self._overlay.put(_full_key(table, key), None)

    def has_object(self, digest: bytes) -> bool:
        return digest in self.new_objects or (
            digest not in self.erased_objects and super().has_object(digest)
        )

    def get_object(self, digest: bytes) -> bytes | None:
        self._keep_lock()
        stored = None if digest in self.erased_objects else super().get_object(digest)
        return self.new_objects.get(digest) if stored is None else stored

    def object_digests(self) -> Iterator[bytes]:
        changed = self.erased_objects | self.new_objects.keys()
        yield from list(self.new_objects)
        yield from (digest for digest in super().object_digests() if digest not in changed)

    def put_object(self, digest: bytes, data: bytes) -> None:
        self._keep_lock()
        self.new_objects.setdefault(digest, data)

    def delete_object(self, digest: bytes) -> None:
        self._keep_lock()
        self.new_objects.pop(digest, None)
        self.erased_objects.add(digest)

    def after_commit(self, step: Step) -> Entry | None:
        return step.after

    def _fetch(self, statement: Statement) -> Rows:
        try:
            with self._follower.pool.watching():
                return self.connection.run(statement)[0]
        except Lost:
            raise Interrupted(NOTHING_CHANGED) from None

    def _fetch_rows(self, statement: Statement) -> Rows:
        return self._fetch(statement)

    def _keep_lock(self) -> None:
        """The server takes the lock from a writer that seems to have stopped."""
        if time.monotonic() - self.connection.last_used > _LONGEST_IDLE:
            self._fetch(("SELECT",))
