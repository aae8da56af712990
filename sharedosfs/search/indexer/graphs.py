"""Building the graphs that a search has ordered, a short step at a time, beside the other indexing."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from sharedosfs.search.index.arrays import Array, ArrayFile, replace_arrays, run_starts
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.directory import DamagedIndexError, try_lock
from sharedosfs.search.index.hnsw import GraphFolder, new_index
from sharedosfs.search.index.published import IndexReader
from sharedosfs.search.query.meaning import Meanings
from sharedosfs.search.query.nearest import MOST_VECTORS
from sharedosfs.search.resources import Resources
from sharedosfs.store.content.space import SPARE_BYTES, require_room

_STEP_VECTORS = 2_000
#: All graphs together take at most so many times the room of the indexes' vectors.
_MOST_COPIES = 6
_IN_USE_SECONDS = 3_600


class GraphBuilder:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._folder = GraphFolder(resources.store.state)
        self._readers = [IndexReader(directory) for directory in resources.directories.values()]
        self._work: Iterator[bool] = iter(())

    def step(self) -> bool:
        """Do about a second of work. Returns whether there may be more."""
        if next(self._work, False):
            return True
        if is_ordered := self._folder.order.exists():
            self._work = self._fill_order()
        return is_ordered

    def _fill_order(self) -> Iterator[bool]:
        with try_lock(self._resources.store.state / "hnsw.lock") as is_ours:
            if not is_ours:
                time.sleep(0.2)
                return
            try:
                yield from self._build_all(ArrayFile(self._folder.order)["keys"])
            except DamagedIndexError as error:
                for reader in self._readers:
                    reader.discard(error)
            except OSError:  # The order was withdrawn, or the disk is full. The exact scan serves on.
                pass
            self._folder.order.unlink(missing_ok=True)

    def _build_all(self, keys: Array) -> Iterator[bool]:
        identity, generation = self._resources.model_identity(), self._resources.graph_generation()
        published = [reader.published() for reader in self._readers]
        parts = {
            key: value for each in published if each.model == identity for key, value in each.parts.items()
        }
        corpus = Corpus(keys, parts)
        meanings = Meanings(corpus, corpus.place(parts))
        files = np.setdiff1d(np.arange(corpus.file_count), corpus.file_of[meanings.lacking])
        files = files[np.argsort(corpus.keys[files])]
        room = _MOST_COPIES * sum(part.arrays["matrix"].nbytes for each in parts.values() for part in each)
        for some in np.array_split(files, -(-meanings.count // MOST_VECTORS)) if meanings.count else ():
            path = self._folder.name_for(generation, corpus.keys[some])
            if path.exists() or not self._make_room(generation, room):
                continue
            yield from _build(path, corpus, meanings, some)
            if generation != self._resources.graph_generation():  # A purge may have come meanwhile.
                path.unlink(missing_ok=True)
                return

    def _make_room(self, generation: str, room: int) -> bool:
        """Delete outdated graphs, and unused ones beyond so many bytes. Returns whether another fits."""
        statuses = {path: path.stat() for path in self._folder.path.glob("*.hnsw")}
        total = sum(status.st_size for status in statuses.values())
        for path, status in sorted(statuses.items(), key=lambda each: each[1].st_atime):
            is_unused = time.time() - status.st_atime > _IN_USE_SECONDS
            if not path.name.startswith(generation) or (is_unused and total >= room):
                with suppress(FileNotFoundError):
                    path.unlink()
                total -= status.st_size
        return total < max(room, SPARE_BYTES)


def _build(path: Path, corpus: Corpus, meanings: Meanings, files: Array) -> Iterator[bool]:
    """One thread adds the vectors in the order of their content, so equal files give an equal graph."""
    passages = corpus.passages_of(files)
    owners = np.repeat(np.arange(len(files), dtype="<i4"), np.diff(corpus.first_passage)[files])
    order = np.argsort(corpus.vector_keys[passages], kind="stable")
    order = order[meanings.has_vector[passages[order]]]
    if not len(order):
        return
    starts = run_starts(corpus.vector_keys[passages[order]])
    distinct, index = passages[order[starts]], new_index(meanings.dimensions, len(starts))
    for first in range(0, len(distinct), _STEP_VECTORS):
        vectors = meanings.vectors(distinct[first : first + _STEP_VECTORS])
        index.add(np.arange(first, first + len(vectors)), vectors, threads=1)
        yield True
    arrays = {
        "keys": corpus.keys[files],
        "owners": owners[order],
        "owners.starts": np.append(starts, len(order)),
        "dimensions": np.array([meanings.dimensions]),
        "index": np.frombuffer(index.save() or b"", "u1"),
    }
    require_room(path.parent, sum(array.nbytes for array in arrays.values()) + SPARE_BYTES)
    replace_arrays(path, arrays)
