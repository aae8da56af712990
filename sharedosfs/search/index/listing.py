"""The path and key of every searched document at one place in the feed, in a file that all processes map.

A large scope starts from it instead of walking the catalog. It says nothing of who may see a file.
"""

import json
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sharedosfs.policy.access import Permissions
from sharedosfs.policy.paths import StorePath, name_from_bytes, name_to_bytes
from sharedosfs.search.index.arrays import Array, ArrayFile, Arrays, offsets, replace_arrays
from sharedosfs.search.index.directory import DamagedIndexError

LISTING_FILE = "documents.listing"


class PackedTexts:
    """Many short byte strings, end to end."""

    def __init__(self, content: Array, starts: Array) -> None:
        self._content, self._starts = content, starts
        self._view = content.data

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "PackedTexts":
        return cls(np.frombuffer(b"".join(texts), "u1"), offsets(list(map(len, texts))))

    @classmethod
    def within(cls, arrays: Arrays, name: str) -> "PackedTexts":
        return cls(arrays[name], arrays[f"{name}.starts"])

    def arrays(self, name: str) -> dict[str, Array]:
        return {name: self._content, f"{name}.starts": self._starts}

    def part(self, span: slice) -> "PackedTexts":
        return PackedTexts(self._content, self._starts[span.start : span.stop + 1])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, place: int) -> bytes:
        return bytes(self._view[self._starts.item(place) : self._starts.item(place + 1)])


class Basis(NamedTuple):
    """What a listing was made from."""

    seq: int
    #: A checksum of the change at `seq` and of the settings that say what is searched.
    checksum: int
    #: The folders in which Obsidian's exclusions were applied.
    vaults: Sequence[Sequence[str]]


class Listing(NamedTuple):
    paths: PackedTexts  # Sorted.
    keys: Array
    basis: Basis
    file: ArrayFile | None = None

    @property
    def is_intact(self) -> bool:
        return self.file is None or self.file.is_intact()

    def path(self, place: int) -> str:
        return name_from_bytes(self.paths[place])

    def place_of(self, path: str) -> int | None:
        place = bisect_left(self.paths, name_to_bytes(path))
        return place if place < len(self.paths) and self.path(place) == path else None

    def span(self, folder: StorePath) -> slice:
        """Where the files below a folder stand."""
        if not folder:
            return slice(0, len(self.paths))
        prefix = name_to_bytes("/".join(folder))
        first = bisect_left(self.paths, prefix + b"/")
        return slice(first, bisect_left(self.paths, prefix + b"0", first))  # "0" follows "/".

    def below(self, folder: StorePath) -> "Listing":
        span = self.span(folder)
        return self._replace(paths=self.paths.part(span), keys=self.keys[span])

    def allowed(self, folder: StorePath, permissions: Permissions, action: str) -> Array:
        """For each file below a folder, whether the permissions at that folder allow an action on it."""
        span = self.span(folder)
        is_allowed = np.zeros(span.stop - span.start, bool)
        if permissions.is_uniform:
            is_allowed[:] = permissions.allows(action)
        elif permissions.allows_at_or_below(action):
            place = 0
            while place < len(is_allowed):
                name, *further = self.path(span.start + place).split("/")[len(folder) :]
                if further:
                    inner = self.allowed((*folder, name), permissions.child(name), action)
                    is_allowed[place : place + len(inner)] = inner
                else:
                    is_allowed[place] = permissions.child(name).allows(action)
                place += len(inner) if further else 1
        return is_allowed


NO_LISTING = Listing(PackedTexts.of([]), np.empty(0, np.uint64), Basis(seq=0, checksum=0, vaults=()))


def write_listing(state: Path, files: Iterable[tuple[str, int]], basis: Basis) -> None:
    ordered = sorted((name_to_bytes(path), key) for path, key in files)
    arrays = {
        **PackedTexts.of([path for path, _ in ordered]).arrays("paths"),
        "keys": np.array([key for _, key in ordered], "<u8"),
        "basis": np.frombuffer(json.dumps(basis).encode(), "u1"),
    }
    replace_arrays(state / LISTING_FILE, arrays)


def read_listing(state: Path) -> Listing:
    """The published listing, which is empty if it is missing or damaged."""
    with suppress(OSError, DamagedIndexError):
        status = (state / LISTING_FILE).stat()
        return _opened(state / LISTING_FILE, (status.st_ino, status.st_size, status.st_mtime_ns))
    return NO_LISTING


@lru_cache(1)
def _opened(path: Path, _stamp: object) -> Listing:
    file = ArrayFile(path)
    basis = Basis(*json.loads(file["basis"].tobytes()))
    return Listing(PackedTexts.within(file, "paths"), file["keys"], basis, file)
