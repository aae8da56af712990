"""An immutable file of named arrays, mapped so that every process shares one copy.

Layout: the header's length and CRC-32, the header (JSON), then each array at a multiple of 64 bytes.
An array's checksum is tested when it is first used. That is also why nothing here needs fsync.
"""

import json
import math
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sharedosfs.search.index.directory import DamagedIndexError

Array = NDArray[Any]
Arrays = Mapping[str, Array]

_PREFIX = struct.Struct("<II")
_BLOCK = 2**18


class _Placing(NamedTuple):
    """An array's entry in the header."""

    kind: str
    shape: Sequence[int]
    offset: int
    checksum: int


class Located(NamedTuple):
    among_wanted: Array
    among_ordered: Array


def write_arrays(path: Path, arrays: Arrays) -> None:
    contents = {
        name: np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for name, array in arrays.items()
    }
    layout, offset = {}, 0
    for name, content in contents.items():
        layout[name] = _Placing(
            arrays[name].dtype.str, arrays[name].shape, offset=offset, checksum=zlib.crc32(content)
        )
        offset = _aligned(offset + len(content))
    header = json.dumps(layout).encode()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
        for content in (
            memoryview(_PREFIX.pack(len(header), zlib.crc32(header)) + header),
            *contents.values(),
        ):
            stream.write(content)
            stream.write(bytes(_aligned(len(content)) - len(content)))


def replace_arrays(path: Path, arrays: Arrays, writer: str = "next") -> None:
    """Readers see the old file or the new one. Where several may write, each names itself as `writer`."""
    draft = path.with_suffix(f".{writer}")
    draft.unlink(missing_ok=True)
    try:
        write_arrays(draft, arrays)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class ArrayFile(Mapping[str, Array]):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._checked: dict[str, Array] = {}
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        try:
            self._map = mmap.mmap(self._descriptor, 0, prot=mmap.PROT_READ)
            length, checksum = _PREFIX.unpack_from(self._map)
        except (ValueError, struct.error) as error:
            raise DamagedIndexError(path) from error
        header = self._map[_PREFIX.size : _PREFIX.size + min(length, 65536)]
        if not header or zlib.crc32(header) != checksum:
            raise DamagedIndexError(path)
        self._layout = {name: _Placing(*fields) for name, fields in json.loads(header).items()}
        self._start = _aligned(_PREFIX.size + length)

    def __getitem__(self, name: str) -> Array:
        if (array := self._checked.get(name)) is None:
            placing = self._layout[name]
            offset = self._start + placing.offset
            size = math.prod(placing.shape) * np.dtype(placing.kind).itemsize
            content = memoryview(self._map)[offset : offset + size]
            checksum = 0
            for start in range(0, size, _BLOCK):
                checksum = zlib.crc32(
                    os.pread(self._descriptor, min(_BLOCK, size - start), offset + start), checksum
                )
            if checksum != placing.checksum or len(content) != size:
                raise DamagedIndexError(self.path)
            array = self._checked[name] = np.frombuffer(content, placing.kind).reshape(placing.shape)
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout)

    def __len__(self) -> int:
        return len(self._layout)

    def read(self, name: str, start: int, end: int) -> bytes:
        """A few bytes of an array. Touching them through the map would bring in all their neighbours."""
        return os.pread(
            self._descriptor, len(self[name][start:end]), self._start + self._layout[name].offset + start
        )

    def is_intact(self) -> bool:
        """Touching a mapped file that was cut short would kill the process."""
        return os.fstat(self._descriptor).st_size == len(self._map)

    def release_pages(self) -> None:
        """After one pass over a large array, stop counting it as this process's memory."""
        self._map.madvise(mmap.MADV_DONTNEED)


def run_starts(ordered: Array) -> Array:
    """Where each run of equal values starts."""
    is_first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)


def among_best(scores: Array, count: int) -> Array:
    """The indexes of the best scores. All that tie for the last place are in, so order does not matter."""
    least = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    return np.flatnonzero(scores >= least)


def spans(starts: Array, lengths: Array) -> Array:
    """start, start + 1, ... for each span in turn."""
    lengths = lengths.astype(np.int64)
    ends = np.cumsum(lengths)
    every: Array = np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)
    return every


def offsets(lengths: Array | list[int]) -> Array:
    """Where each of some consecutive runs starts, then where the last one ends."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def locate(ordered: Array, wanted: Array) -> Located:
    """The indexes in `wanted` of the values that sorted `ordered` holds, and their indexes in `ordered`."""
    if not len(ordered):
        return Located(np.empty(0, np.int64), np.empty(0, np.int64))
    # Or numpy would convert all of `ordered` to the wider type.
    places = np.searchsorted(ordered, wanted.astype(ordered.dtype, copy=False))
    found = np.flatnonzero(ordered.take(places, mode="clip") == wanted)
    return Located(among_wanted=found, among_ordered=places[found])


def locate_few(ordered: Array, hashes: Array) -> Located:
    """`locate`, where few of many hashes will be found: most are ruled out by one byte."""
    is_possible = np.zeros(256, bool)
    is_possible[ordered.view(np.uint8)[1::8]] = True
    possible = np.flatnonzero(is_possible.take(hashes.view(np.uint8)[1::8]))
    found, places = locate(ordered, hashes.take(possible))
    return Located(among_wanted=possible.take(found), among_ordered=places)


def _aligned(size: int) -> int:
    return -(-size // 64) * 64
