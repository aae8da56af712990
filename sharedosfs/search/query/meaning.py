"""Semantic evidence: the vectors of a corpus's passages, and a query's closeness to each."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sharedosfs.search.index.arrays import Array, locate
from sharedosfs.search.index.corpus import Corpus, Placement
from sharedosfs.search.index.vectors import HELPER, VectorPart, quantize, scales_of

#: The closeness that texts with nothing in common stay below, and the one that they have on average.
UNRELATED, _USUAL = 0.2, 0.05
_CENTRE_SAMPLE = 2_000
_STRETCH = 12_000


class _Placed(NamedTuple):
    part: VectorPart
    passages: Array  # Sorted, in the corpus's numbering.
    rows: Array


class Meanings:
    """Some or all of a corpus's passages with their vectors."""

    def __init__(self, corpus: Corpus, placed: Mapping[VectorPart, Placement]) -> None:
        self._corpus = corpus
        self._placed = [_Placed(part, found.passages, found.rows) for part, found in placed.items()]
        self.has_vector = np.zeros(corpus.passage_count, bool)
        for each in self._placed:
            self.has_vector[each.passages] = True
        self.count = int(np.count_nonzero(self.has_vector))
        self.lacking = np.flatnonzero((corpus.vector_keys != 0) & ~self.has_vector)

    @cached_property
    def unfinished_files(self) -> int:
        return len(np.unique(self._corpus.file_of[self.lacking]))

    def with_part(self, part: VectorPart) -> "Meanings":
        """These and some more vectors. `part` numbers its passages as the corpus does."""
        placed = {each.part: Placement(each.passages, each.rows) for each in self._placed}
        return Meanings(
            self._corpus,
            placed | {part: Placement(part.passages.astype(np.int64), np.arange(len(part.passages)))},
        )

    def closeness(self, query: Array, unrelated: float) -> Array:
        """How close each passage is to a unit vector, on the scale of the default model's cosines.

        `unrelated` is the model's setting. The value for a passage without a vector means nothing.
        """
        usual = float((query * self._mean).sum())
        confidence = self.count / (self.count + 50)  # A handful of passages say little about what is usual.
        # What all the passages have in common tells none apart, so half of it counts the same for each.
        common = usual * confidence / 2
        closeness = self._products(query - self._mean * (common / ((self._mean * self._mean).sum() or 1)))
        # Many models crowd their cosines near 1.
        spread = (1 - UNRELATED) / (1 - unrelated)
        # A query on a subject of its own is far from everything, the one note on that subject included.
        lift = min(max(_USUAL - (1 - (1 - usual) * spread), 0), UNRELATED / 2) * confidence
        closeness *= spread
        closeness += 1 - (1 - common) * spread + lift
        return closeness

    def chance_level(self) -> float:
        """The closeness that the luckiest of this many unrelated passages may reach."""
        return UNRELATED + 0.014 * math.log(self.count)

    def _products(self, query: Array) -> Array:
        rounded = quantize(query)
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
        cosines *= scales_of(rounded[None])[0] * math.sqrt((query * query).sum())
        return cosines

    def vectors(self, wanted: Array) -> Array:
        """The vectors of some passages, with zeros where there is none."""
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
    def _mean(self) -> Array:
        """Of the passages' unit vectors."""
        # Sampled by content, so that the sample does not depend on how the segments happen to be laid out.
        mask = np.uint64(2 ** (self.count // _CENTRE_SAMPLE).bit_length() - 1)
        sample = np.flatnonzero(self.has_vector & (self._corpus.vector_keys & mask == 0))
        total = np.zeros(self.vectors(sample[:0]).shape[1])
        for start in range(0, len(sample), _CENTRE_SAMPLE):
            total += self.vectors(sample[start : start + _CENTRE_SAMPLE]).sum(0, dtype=np.int32)
        mean: Array = total / (math.fsum((1 / self._scales[sample]).tolist()) or 1)
        return mean
