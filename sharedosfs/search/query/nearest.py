"""The files of a large corpus that are nearest in meaning, by its graphs and a scan of the rest."""

from typing import NamedTuple

import numpy as np

from sharedosfs.policy.access import Access
from sharedosfs.search.index.arrays import Array, among_best
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.hnsw import GraphFolder, VectorGraph
from sharedosfs.search.index.selection import seq_of
from sharedosfs.search.index.vectors import HELPER
from sharedosfs.search.query.field import Field
from sharedosfs.search.query.meaning import Meanings
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.store import Store

MOST_VECTORS = 1_000_000  # In one graph. Building it takes some 1 KB of memory for each.
_NEAREST = 300
_ENOUGH_FILES = 100
_OUTDATED_SHARE, _MOST_OUTDATED = 0.05, 2_000


class _Serving(NamedTuple):
    graph: VectorGraph
    files: Array  # The corpus's number for each of the graph's files, or -1.


class Cover(NamedTuple):
    """The graphs that serve one corpus, and the files that none of them holds."""

    serving: list[_Serving]
    rest: Field

    def nearest_files(self, meanings: Meanings, vector: Array, allowed: Array) -> Array:
        """A few hundred of the allowed files, among which are the nearest."""
        if 2 * np.count_nonzero(allowed) < len(allowed):  # A graph cannot filter.
            return _scanned(meanings, vector, Field(self.rest.corpus, np.flatnonzero(allowed)), allowed)
        query = meanings.direction(vector)
        # Two graphs are searched at a time.
        helped = [HELPER.submit(_proposed, each, query, allowed) for each in self.serving[1::2]]
        found = [_proposed(each, query, allowed) for each in self.serving[::2]]
        found += (each.result() for each in helped)
        return np.concatenate([*found, _scanned(meanings, vector, self.rest, allowed)])


def _proposed(serving: _Serving, query: Array, allowed: Array) -> Array:
    # The nearest vectors may all be those of a few long files.
    for count in (_NEAREST, 4 * _NEAREST, 16 * _NEAREST, 64 * _NEAREST):
        files = np.unique(serving.files[serving.graph.nearest(query, count)])
        nearest: Array = files[(files >= 0) & allowed[files]]
        if len(nearest) >= _ENOUGH_FILES or count >= serving.graph.size:
            break
    return nearest


def _scanned(meanings: Meanings, vector: Array, field: Field, allowed: Array) -> Array:
    if not len(field.files):
        return field.files
    best = np.maximum.reduceat(meanings.products(vector, field), field.first_passage[:-1])
    is_allowed = allowed[field.files]
    nearest: Array = field.files[is_allowed][among_best(best[is_allowed], _NEAREST)]
    return nearest


class ScopeGraphs:
    """Chooses the graphs for one scope as it changes, and orders those that it lacks."""

    def __init__(self, store: Store, folder: GraphFolder, access: Access | None) -> None:
        self._store, self._folder, self._access = store, folder, access
        self._chosen: tuple[Meanings, list[VectorGraph], Cover] | None = None
        self._lacking: Array | None = None

    def cover(self, meanings: Meanings, generation: str, least: int) -> Cover:
        """`least` is the number of vectors that is worth a graph."""
        graphs = self._folder.published(generation)
        if not self._chosen or self._chosen[:2] != (meanings, graphs):
            self._chosen = (meanings, graphs, cover := self._choose(meanings.corpus, graphs))
            self._lacking = _keys_to_order(meanings, cover, least)
        if self._lacking is not None and self._folder.place_order(self._lacking):
            self._lacking = None
        for each in self._chosen[2].serving:
            self._folder.note_use(each.graph)
        return self._chosen[2]

    def _choose(self, corpus: Corpus, graphs: list[VectorGraph]) -> Cover:
        serving, is_covered = [], np.zeros(corpus.file_count, bool)
        for graph in graphs:
            files = corpus.files_with(graph.keys)
            present = files[files >= 0]
            adds_much = 2 * np.count_nonzero(is_covered[present]) < len(present)
            if adds_much and self._may_serve(graph, np.flatnonzero(files < 0)):
                serving.append(_Serving(graph, files))
                is_covered[present] = True
        return Cover(serving, Field(corpus, np.flatnonzero(~is_covered)))

    def _may_serve(self, graph: VectorGraph, absent: Array) -> bool:
        """A few of its files may have been edited since. One that has gone may be hidden elsewhere."""
        if len(absent) > min(_OUTDATED_SHARE * len(graph.keys), _MOST_OUTDATED):
            return False
        with self._store.read() as catalog:
            seqs = map(seq_of, graph.keys[absent].tolist())
            return all(self._is_in_sight(catalog, seq) for seq in seqs)

    def _is_in_sight(self, catalog: Catalog, seq: int) -> bool:
        """Whether the actor may search the file that a change wrote, where it was, and that revision too."""
        then, access = next(catalog.changes(seq - 1, limit=1), None), self._access
        now = then and catalog.entry(then.path)
        return bool(
            then
            and now
            and now.id == then.id
            and access
            and access.at(then.path).allows("search")
            and not access.hides_revision(then.path, then.revision, "search", seq)
        )


def _keys_to_order(meanings: Meanings, cover: Cover, least: int) -> Array | None:
    """The files that are scanned, once they are many, with those of small graphs that are best merged in."""
    corpus = meanings.corpus
    files = np.setdiff1d(cover.rest.files, corpus.file_of[meanings.lacking])
    size = int(np.count_nonzero(meanings.has_vector[corpus.passages_of(files)]))
    if size < max(least, 1):
        return None
    for graph, members in reversed(cover.serving):
        if graph.size <= 2 * size and graph.size + size <= MOST_VECTORS:
            files, size = np.concatenate((files, members[members >= 0])), size + graph.size
    return np.unique(corpus.keys[files])
