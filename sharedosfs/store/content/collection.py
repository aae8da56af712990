"""Erasing the objects that nothing needs, beside running writers.

The unused objects are found in a snapshot, and erased in short commits. Meanwhile a writer may put one to use
again, since equal content is stored once. So while a collection is under way `blobs.store` notes what it is
given, and each commit here first spares what has been noted.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from graphlib import TopologicalSorter
from itertools import chain
from pathlib import Path
from typing import TypeVar

from sharedosfs.errors import Busy, Damaged
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.content.blobs import COLLECTION, SPARED, UNDER_WAY
from sharedosfs.store.engine import Engine, Reader, Writer
from sharedosfs.store.held import held_files
from sharedosfs.store.records import Change, Entry, Rescue

_Item = TypeVar("_Item")

_ROWS_A_COMMIT = 200
_TOKEN_BYTES = 8
_PAST_SPARED = SPARED + b"\xff" * 33


def in_batches(items: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    """Each is little enough for a commit that holds up nobody, and fits in the reserve of a full disk."""
    return (items[start : start + _ROWS_A_COMMIT] for start in range(0, len(items), _ROWS_A_COMMIT))


@contextmanager
def keeping_content(state: Path) -> Iterator[None]:
    """Make this machine's `gc` and `purge` wait, for a reader of all content. Nobody else waits."""
    with _content_lock(state, fcntl.LOCK_SH):
        yield


@contextmanager
def erasing_content(state: Path) -> Iterator[None]:
    with _content_lock(state, fcntl.LOCK_EX):
        yield


@contextmanager
def _content_lock(state: Path, operation: int) -> Iterator[None]:
    # The folder itself is locked, since a full disk may have no room for another file.
    descriptor = os.open(state, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


def note_erasure(writer: Writer) -> None:
    """For any other commit that drops content, so that work based on a snapshot starts again."""
    writer.put("meta", COLLECTION, b"-" + os.urandom(_TOKEN_BYTES))


def is_collection_row(key: bytes) -> bool:
    """Whether this key of `meta` is only a collection's note to itself."""
    return key == COLLECTION or key.startswith(SPARED)


def _content_in_use(catalog: Catalog, without: set[int]) -> Iterator[tuple[bytes, int | None]]:
    """Every blob that the catalog names, with its size if that is known. `without` are changes' `seq`."""
    changes = (change for change in catalog.changes() if change.seq not in without)
    holders: Iterable[Change | Entry | Rescue] = chain(changes, catalog.walk(()), catalog.rescues())
    yield from ((holder.blob, holder.size) for holder in holders if holder.blob)
    yield from ((snapshot.manifest, None) for snapshot in catalog.snapshots())
    yield from ((blob, None) for decision in reviews.all_decisions(catalog.reader) for blob in decision.blobs)
    yield from ((blob, None) for file in held_files.held_files(catalog.reader) for blob in file.blobs)


class Collection:
    """One run of `gc` or `purge`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._token = UNDER_WAY + os.urandom(_TOKEN_BYTES)
        #: The objects that each one needs, where known.
        self._parts: dict[bytes, list[bytes]] = {}
        self._needed: set[bytes] = set()

    def find_unused(self, dropped: Sequence[Change]) -> list[bytes]:
        """What nothing would need without these revisions. Each object comes before its parts."""
        with self._engine.read() as reader:
            in_use = list(_content_in_use(Catalog(reader), {change.seq for change in dropped}))
            present = list(reader.object_digests())
        for blob, size in chain(in_use, ((change.blob, change.size) for change in dropped)):
            if blob and size is not None and size <= blobs.PIECE and blobs.is_sha256(blob):
                self._parts[blob] = []
        self._needed = self._with_parts(blob for blob, _ in in_use)
        unused = dict.fromkeys(digest for digest in present if digest not in self._needed)
        # Whoever has read a dropped revision may yet store it again, and must find it whole or not at all.
        with suppress(Damaged):
            self._with_parts(change.blob for change in dropped if change.blob)
        order = TopologicalSorter({digest: self._parts.get(digest, ()) for digest in unused}).static_order()
        return [digest for digest in reversed(list(order)) if digest in unused]

    def erase(self, dropped: Sequence[Change]) -> int:
        """Erase all that is unused, now that these revisions have lost their content. Returns how many."""
        with self._engine.write() as writer:
            writer.put("meta", COLLECTION, self._token)
        erased = 0
        try:
            for batch in in_batches(self.find_unused(dropped)):
                with self._engine.write() as writer:
                    self._spare_noted(writer)
                    unused = [digest for digest in batch if digest not in self._needed]
                    for digest in unused:
                        writer.delete_object(digest)
                    writer.put("meta", COLLECTION, self._token + os.urandom(_TOKEN_BYTES))
                erased += len(unused)
        finally:
            with self._engine.write(durable=True) as writer:
                if self._is_under_way(writer):
                    _take_noted(writer)
                    note_erasure(writer)
        self._engine.reclaim()
        return erased

    def _is_under_way(self, reader: Reader) -> bool:
        return (reader.get("meta", COLLECTION) or b"").startswith(self._token)

    def _spare_noted(self, writer: Writer) -> None:
        if not self._is_under_way(writer):
            raise Busy("another `gc`, `purge` or repair began meanwhile; run this again when it has ended")
        waiting = _take_noted(writer)
        while waiting:
            digest = waiting.pop()
            # The note of a collection that was killed may name an object that has gone since.
            if digest not in self._needed and writer.has_object(digest):
                self._needed.add(digest)
                waiting += self._parts_of(digest, writer)

    def _with_parts(self, roots: Iterable[bytes]) -> set[bytes]:
        waiting, found = list(roots), set()
        while waiting:
            digest = waiting.pop()
            if digest not in found:
                found.add(digest)
                waiting += self._parts_of(digest)
        return found

    def _parts_of(self, digest: bytes, reader: Reader | None = None) -> list[bytes]:
        if digest not in self._parts:
            with nullcontext(reader) if reader else self._engine.read() as source:
                parts = self._parts[digest] = blobs.references(source, digest)
            if blobs.is_sha256(digest):
                self._parts.update((piece, []) for piece in parts)
        return self._parts[digest]


def _take_noted(writer: Writer) -> list[bytes]:
    keys = [key for key, _ in writer.scan("meta", SPARED, _PAST_SPARED)]
    for key in keys:
        writer.delete("meta", key)
    return [key.removeprefix(SPARED) for key in keys]
