"""Semantic evidence: the vectors of a view's passages, and a query's closeness to each."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sharedosfs.search.index.arrays import Array, locate
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.vectors import HELPER, VectorPart, quantize, scales_of

_CENTRE_SAMPLE = 2_000
_STRETCH = 12_000


class _Placed(NamedTuple):
    part: VectorPart
    passages: Array  # Sorted, in the view's numbering.
    rows: Array


class Meanings:
    """Some or all of a view's passages with their vectors."""

    def __init__(self, corpus: Corpus, placed: Mapping[VectorPart, tuple[Array, Array]]) -> None:
        self._corpus = corpus
        self._placed = [_Placed(part, *found) for part, found in placed.items()]
        self.has_vector = np.zeros(corpus.passage_count, bool)
        for each in self._placed:
            self.has_vector[each.passages] = True
        self.count = int(np.count_nonzero(self.has_vector))
        self.lacking = np.flatnonzero((corpus.vector_keys != 0) & ~self.has_vector)

    @cached_property
    def unfinished_files(self) -> int:
        return len(np.unique(self._corpus.file_of[self.lacking]))

    def with_part(self, part: VectorPart) -> "Meanings":
        """`part` numbers its passages as the view does."""
        placed = {each.part: (each.passages, each.rows) for each in self._placed}
        return Meanings(
            self._corpus, placed | {part: (part.passages.astype(np.int64), np.arange(len(part.passages)))}
        )

    def cosines(self, query: Array) -> Array:
        """For each passage; 0 where there is no vector."""
        # What all the passages have in common tells none apart, so half of it is taken out of the query.
        # A handful of passages say little about what is common.
        shared = float((query * self._centre).sum()) * self._centre * 0.5 * self.count / (self.count + 50)
        rounded = quantize(query - shared)
        cosines = np.zeros(self._corpus.passage_count, np.float32)
        stretches = iter(self._stretches)

        def scan() -> None:
            for part, passages, rows in stretches:
                first, end = passages.item(0), passages.item(-1) + 1
                place = slice(first, end) if end - first == len(passages) else passages
                cosines[place] = part.products(rounded, rows)

        # Both threads take stretches until none is left.
        helping = HELPER.submit(scan) if self.count > _STRETCH else None
        scan()
        if helping and not helping.cancel():
            helping.result()
        cosines *= self._scales
        cosines *= scales_of(rounded[None])[0]
        return cosines

    def chance_level(self, unrelated: float) -> float:
        """The cosine that the luckiest of this many unrelated passages may reach."""
        return unrelated + 0.014 * math.log(self.count)

    def vectors(self, wanted: Array) -> Array:
        """Zeros where there is no vector."""
        matrix = np.zeros((len(wanted), self._placed[0].part.arrays["matrix"].shape[1]), np.int8)
        for part, passages, rows in self._placed:
            found, places = locate(passages, wanted)
            matrix[found] = part.arrays["matrix"][rows[places]]
        return matrix

    @cached_property
    def _stretches(self) -> list[_Placed]:
        stretches = [
            _Placed(part, passages[start : start + _STRETCH], rows[start : start + _STRETCH])
            for part, passages, rows in self._placed
            for start in range(0, len(rows), _STRETCH)
        ]
        return sorted(stretches, key=lambda stretch: -len(stretch.rows))

    @cached_property
    def _scales(self) -> Array:
        scales = np.zeros(self._corpus.passage_count, np.float32)
        for part, passages, rows in self._placed:
            scales[passages] = part.arrays["scales"][rows]
        return scales

    @cached_property
    def _centre(self) -> Array:
        # Sampled by content, so that the sample does not depend on how the segments happen to be laid out.
        mask = np.uint64(2 ** (self.count // _CENTRE_SAMPLE).bit_length() - 1)
        sample = np.flatnonzero(self.has_vector & (self._corpus.vector_keys & mask == 0))
        total = np.zeros(self.vectors(sample[:0]).shape[1])
        for start in range(0, len(sample), _CENTRE_SAMPLE):
            total += self.vectors(sample[start : start + _CENTRE_SAMPLE]).sum(0, dtype=np.int32)
        centre: Array = total / (math.sqrt((total * total).sum()) or 1)
        return centre
