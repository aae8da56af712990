"""Erasing the bytes of deleted objects from the packs, in short commits that need little free room."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from sharedosfs.store.local.packs import Packs
from sharedosfs.store.local.tables import PLACES, LmdbReader, LmdbWriter
from sharedosfs.store.records import unpack

_OBJECTS_A_COMMIT, _BYTES_A_COMMIT = 200, 512 << 10


class _Placed(NamedTuple):
    offset: int
    length: int
    digest: bytes
    #: Its row in PLACES.
    row: bytes


class Compaction:
    """Moves objects from a pack's end to the newest pack, and cuts it short, until it has no waste."""

    def __init__(
        self,
        packs: Packs,
        read: Callable[[], LmdbReader],
        write_durably: Callable[[], AbstractContextManager[LmdbWriter]],
    ) -> None:
        self._packs = packs
        self._read = read
        self._write = write_durably

    def run(self) -> None:
        if not self._wasteful():
            return
        # From here on nothing is added to the packs that exist, so what is found unused in them stays so.
        with self._write() as writer:
            newest = max(writer.pack_end()[0], *self._packs.sizes()) + 1
            writer.set_pack_end(newest, 0)
        # The emptiest come first, since they make room for moving the others.
        for number, objects in sorted(self._wasteful().items(), key=lambda item: len(item[1])):
            if number < newest:
                self._compact(number, objects)

    def _wasteful(self) -> dict[int, list[_Placed]]:
        """The packs that hold bytes which no object owns, each with its objects in order."""
        owned: dict[int, list[_Placed]] = {}
        with self._read() as reader:
            for digest, row in reader.scan(PLACES):
                number, offset, length = unpack(row)
                owned.setdefault(number, []).append(_Placed(offset, length, digest, row))
        return {
            number: sorted(owned.get(number, ()))
            for number, size in self._packs.sizes().items()
            if size != sum(placed.length for placed in owned.get(number, ()))
        }

    def _compact(self, number: int, objects: list[_Placed]) -> None:
        # Those that lie end to end from the start can stay.
        staying = end = 0
        while staying < len(objects) and objects[staying].offset == end:
            end += objects[staying].length
            staying += 1
        moving = objects[staying:]
        while moving:
            self._packs.cut(number, moving[-1].offset + moving[-1].length)
            with self._write() as writer:
                self._move_last(writer, moving)
        self._packs.cut(number, end)

    def _move_last(self, writer: LmdbWriter, objects: list[_Placed]) -> None:
        moved = size = 0
        while objects and moved < _OBJECTS_A_COMMIT and size < _BYTES_A_COMMIT:
            placed = objects.pop()
            if writer.get(PLACES, placed.digest) == placed.row:
                writer.place_object(placed.digest, writer.get_object(placed.digest) or b"")
            moved, size = moved + 1, size + placed.length
