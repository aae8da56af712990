"""LMDB transactions, with objects kept in pack files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple, Self

import lmdb

from sharedosfs.errors import SharedOSError
from sharedosfs.store.engine import Step
from sharedosfs.store.local.claims_file import ClaimsFile, is_in_claims_file
from sharedosfs.store.local.packs import Packs, Place
from sharedosfs.store.records import Entry, pack, unpack

#: Where each object lies in the packs.
PLACES = "places"
#: The end of the newest pack, and the steps of the last commit.
LOCAL = "local"

# Their keys only ever grow, so their pages can be filled to the brim.
_GROWING = frozenset({"changes", "audit", "audit_index"})


class Storage(NamedTuple):
    environment: lmdb.Environment
    tables: Mapping[str, Any]
    packs: Packs
    claims_file: ClaimsFile
    explain: Callable[[Exception], SharedOSError]


class LmdbReader:
    def __init__(self, storage: Storage, write: bool = False) -> None:
        self._environment, self._tables, self._packs, claims_file, self._explain = storage
        # The claims come first: whoever finds a claim gone must also find the save that ended it.
        self.claim_rows = claims_file.rows()
        try:
            self.transaction = self._environment.begin(write=write)
        except lmdb.Error as error:
            raise self._explain(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.transaction.abort()
        if isinstance(error, lmdb.Error):
            raise self._explain(error) from None

    def get(self, table: str, key: bytes) -> bytes | None:
        if is_in_claims_file(table, key):
            return self.claim_rows.get((table, key))
        value: bytes | None = self.transaction.get(key, db=self._tables[table])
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
        if is_in_claims_file(table, b""):
            found = [
                (key, value)
                for (name, key), value in self.claim_rows.items()
                if name == table and key >= start
            ]
            return islice(
                sorted((row for row in found if stop is None or row[0] < stop), reverse=reverse), limit
            )
        cursor = self.transaction.cursor(self._tables[table])
        rows: Iterator[tuple[bytes, bytes]]
        if reverse:
            if not (cursor.prev() if stop is not None and cursor.set_range(stop) else cursor.last()):
                return iter(())
            rows = takewhile(lambda row: row[0] >= start, cursor.iterprev())
        elif cursor.set_range(start):
            rows = (
                cursor.iternext() if stop is None else takewhile(lambda row: row[0] < stop, cursor.iternext())
            )
        else:
            return iter(())
        return islice(rows, limit)

    def has_object(self, digest: bytes) -> bool:
        return self.get(PLACES, digest) is not None

    def get_object(self, digest: bytes) -> bytes | None:
        row = self.get(PLACES, digest)
        if row is None:
            return None
        data = self._packs.read(unpack(row))
        if not data:
            # `gc` may have moved it since this transaction began.
            with self._environment.begin() as newest:
                row = newest.get(digest, db=self._tables[PLACES])
            data = self._packs.read(unpack(row)) if row else None
        return data

    def object_digests(self) -> Iterator[bytes]:
        return (digest for digest, _ in self.scan(PLACES))


class LmdbWriter(LmdbReader):
    def __init__(self, storage: Storage, plan: Callable[[Step], Step]) -> None:
        super().__init__(storage, write=True)
        self.claim_rows = dict(self.claim_rows)
        self._plan = plan
        self.committed = self.changed_tables = self.changed_claims = self.changed_packs = False
        self.steps: list[Step] = []

    def put(self, table: str, key: bytes, value: bytes) -> None:
        if is_in_claims_file(table, key):
            self.claim_rows[table, key], self.changed_claims = value, True
            return
        database, self.changed_tables = self._tables[table], True
        if not (table in _GROWING and self.transaction.put(key, value, append=True, db=database)):
            self.transaction.put(key, value, db=database)

    def put_many(self, table: str, rows: Sequence[tuple[bytes, bytes]]) -> None:
        if rows:
            self.changed_tables = True
            cursor = self.transaction.cursor(self._tables[table])
            first_key, _ = rows[0]
            cursor.putmulti(rows, append=table in _GROWING and not cursor.set_range(first_key))

    def delete(self, table: str, key: bytes) -> None:
        if is_in_claims_file(table, key):
            self.changed_claims |= self.claim_rows.pop((table, key), None) is not None
        else:
            self.changed_tables |= self.transaction.delete(key, db=self._tables[table])

    def put_object(self, digest: bytes, data: bytes) -> None:
        if not self.has_object(digest):
            self.place_object(digest, data)

    def place_object(self, digest: bytes, data: bytes) -> None:
        self.changed_packs = True
        place: Place = self._packs.append(self.pack_end(), data)
        self.put(PLACES, digest, pack(place))
        self.set_pack_end(place[0], place[1] + place[2])

    def pack_end(self) -> tuple[int, int]:
        row = self.get(LOCAL, b"pack_end")
        number, offset = unpack(row) if row else (1, 0)
        return number, offset

    def set_pack_end(self, number: int, offset: int) -> None:
        self.put(LOCAL, b"pack_end", pack((number, offset)))

    def delete_object(self, digest: bytes) -> None:
        self.delete(PLACES, digest)

    def after_commit(self, step: Step) -> Entry | None:
        self.steps.append(self._plan(step))
        return self.steps[-1].after
