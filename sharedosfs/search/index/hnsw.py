"""HNSW graphs over the vectors of some files, and the folder in which they are ordered and published.

A graph only proposes files, which are then scored exactly. Its answers depend on every vector in it, so it
is built for the files of one scope, and has all their keys.
"""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sharedosfs.search.index.arrays import Array, ArrayFile, replace_arrays, spans
from sharedosfs.search.index.directory import GRAPH_ORDER, DamagedIndexError
from sharedosfs.search.index.runtime import load_runtime

if TYPE_CHECKING:
    from usearch.index import Index


def new_index(dimensions: int, size: int) -> "Index":
    load_runtime()
    from usearch.index import Index

    # In a larger graph, a search must look more widely to find 99% of the nearest.
    width = max(size // 330, 64)
    return Index(ndim=dimensions, metric="cos", dtype="i8", expansion_search=width, enable_key_lookups=False)


class VectorGraph:
    """Vectors are numbered from 0. Files that share a passage share its vector."""

    def __init__(self, file: ArrayFile) -> None:
        self.file = file
        self.keys = file["keys"]  # Of its files, sorted.
        self._owners, self._first_owner = file["owners"], file["owners.starts"]
        self.size = len(self._first_owner) - 1
        self.index = new_index(file["dimensions"].item(), self.size)
        self.index.view(file["index"].data)

    def nearest(self, query: Array, count: int) -> Array:
        """The files of so many of the nearest vectors, as indexes into `keys`."""
        vectors = self.index.search(query, count, threads=1).keys.astype(int)
        firsts = self._first_owner[vectors]
        files: Array = self._owners[spans(firsts, self._first_owner[vectors + 1] - firsts)]
        return files


class GraphFolder:
    """A graph's name starts with its generation, which a purge or another model ends."""

    def __init__(self, state: Path) -> None:
        self.order = state / GRAPH_ORDER
        self.path = self.order.parent
        self._opened: dict[object, VectorGraph] = {}

    def name_for(self, generation: str, keys: Array) -> Path:
        return self.path / f"{generation}-{hashlib.sha256(keys.tobytes()).hexdigest()[:16]}.hnsw"

    def published(self, generation: str) -> list[VectorGraph]:
        """Largest first. One that is damaged is deleted, and whoever misses it orders another."""
        known, self._opened = self._opened, {}
        for path in self.path.glob(f"{generation}-*.hnsw"):
            try:
                status = path.stat()
                stamp = (path, status.st_ino, status.st_size, status.st_mtime_ns)
                self._opened[stamp] = known.get(stamp) or VectorGraph(ArrayFile(path))
            except (OSError, DamagedIndexError):
                with suppress(OSError):
                    path.unlink()
        return sorted(self._opened.values(), key=lambda graph: (-graph.size, graph.file.path))

    def note_use(self, graph: VectorGraph) -> None:
        with suppress(OSError):
            os.utime(graph.file.path, ns=(time.time_ns(), graph.file.path.stat().st_mtime_ns))

    def place_order(self, keys: Array) -> bool:
        """Ask the worker for graphs of some files. Returns False if it has another order to fill first."""
        if self.order.exists():
            return False
        with suppress(OSError):
            self.path.mkdir(0o700, exist_ok=True)
            replace_arrays(self.order, {"keys": keys}, writer=str(os.getpid()))
        return True

    def clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
