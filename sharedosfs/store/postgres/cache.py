"""What a process remembers of the database: rows as of one commit, and recently used objects."""

import threading
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterable, Mapping

from sharedosfs.store.records import pack, unpack

OBJECT_BYTES = 64 << 20
_OBJECT_OVERHEAD = 200
_MOST_ROWS, _LONGEST_ROW = 20_000, 4096
_LONGEST_TAIL = 512
_LONGEST_NEWS, _MOST_ROWS_OF_NEWS = 64 << 10, 2_000
# Large, and seldom read again.
_UNCACHED = b"audit"

#: A key and its value; None if there is no such row.
Row = tuple[bytes, bytes | None]


def table_of(key: bytes) -> bytes:
    return key[: key.index(b"/")]


def news_of(rows: Mapping[bytes, bytes | None], erased_objects: bool) -> bytes | None:
    """What other caches need to follow a commit.

    A packed None tells them to drop their rows, and None their objects too.
    """
    if erased_objects:
        return None
    if len(rows) > _MOST_ROWS_OF_NEWS:
        return pack(None)
    news = pack([row for row in rows.items() if not row[0].startswith(_UNCACHED)])
    return news if len(news) <= _LONGEST_NEWS else pack(None)


class SortedRows:
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.values = dict(rows)
        self.keys = sorted(self.values)

    def put(self, key: bytes, value: bytes | None) -> None:
        if key not in self.values:
            insort(self.keys, key)
        self.values[key] = value

    def put_many(self, rows: Mapping[bytes, bytes]) -> None:
        self.keys += (key for key in rows if key not in self.values)
        self.keys.sort()
        self.values.update(rows)

    def remove(self, key: bytes) -> None:
        if key in self.values:
            del self.values[key], self.keys[bisect_left(self.keys, key)]

    def between(self, start: bytes, stop: bytes) -> list[Row]:
        keys = self.keys[bisect_left(self.keys, start) : bisect_left(self.keys, stop)]
        return [(key, self.values[key]) for key in keys]


class RowCache:
    """Answers only for the commit that it stands at, so that it is never stale for whoever asks."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.version = -1
        self._rows: dict[bytes, bytes | None] = {}
        #: For a table, a key and every row from there on: all the claims, say, or the end of the feed.
        self._tails: dict[bytes, tuple[bytes, SortedRows]] = {}

    def get(self, version: int, key: bytes) -> Row | None:
        with self.lock:
            return (key, self._rows[key]) if version == self.version and key in self._rows else None

    def between(self, version: int, start: bytes, stop: bytes) -> list[Row] | None:
        with self.lock:
            tail = self._tails.get(table_of(start))
            if version != self.version or tail is None or start < tail[0]:
                return None
            return tail[1].between(start, stop)

    def remember(self, version: int, key: bytes, value: bytes | None) -> None:
        with self.lock:
            if version == self.version and not key.startswith(_UNCACHED):
                self._put(key, value)

    def remember_tail(self, version: int, start: bytes, rows: list[Row]) -> None:
        with self.lock:
            if version == self.version and len(rows) <= _LONGEST_TAIL and not start.startswith(_UNCACHED):
                self._tails[table_of(start)] = (start, SortedRows(rows))

    def advance(self, version: int, news: bytes | None) -> None:
        rows = unpack(news) if news else None
        with self.lock:
            self.version = version
            if rows is None:
                self._rows, self._tails = {}, {}
            for key, value in rows or ():
                self._put(key, value)
                self._extend_tail(key, value)

    def _put(self, key: bytes, value: bytes | None) -> None:
        if len(self._rows) >= _MOST_ROWS:
            self._rows = {}
        if value and len(value) > _LONGEST_ROW:
            self._rows.pop(key, None)
        else:
            self._rows[key] = value

    def _extend_tail(self, key: bytes, value: bytes | None) -> None:
        table = table_of(key)
        if table not in self._tails or key < self._tails[table][0]:
            return
        rows = self._tails[table][1]
        if value is None:
            rows.remove(key)
            return
        rows.put(key, value)
        if len(rows.keys) > _LONGEST_TAIL:
            kept = rows.keys[_LONGEST_TAIL // 2 :]
            self._tails[table] = (kept[0], SortedRows((each, rows.values[each]) for each in kept))


class ObjectCache:
    """In memory only, so that a machine that is off during a purge keeps no copy of what was erased."""

    def __init__(self, capacity: int = OBJECT_BYTES) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._objects: OrderedDict[bytes, bytes] = OrderedDict()
        self._cleared_at = -1
        self.size = 0

    def get(self, digest: bytes) -> bytes | None:
        with self._lock:
            data = self._objects.get(digest)
            if data is not None:
                self._objects.move_to_end(digest)
            return data

    def remember(self, version: int, digest: bytes, data: bytes) -> None:
        """`version` is a commit that was known before the object was fetched."""
        with self._lock:
            if version < self._cleared_at or digest in self._objects:
                return
            self._objects[digest] = data
            self.size += len(data) + _OBJECT_OVERHEAD
            while self.size > self._capacity:
                self.size -= len(self._objects.popitem(last=False)[1]) + _OBJECT_OVERHEAD

    def clear(self, version: int) -> None:
        with self._lock:
            self._objects.clear()
            self._cleared_at, self.size = version, 0
