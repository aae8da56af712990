"""Semantic evidence: the vectors of a corpus's passages, and a query's closeness to each."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sharedosfs.search.index.arrays import Array, locate
from sharedosfs.search.index.corpus import Corpus, Placement
from sharedosfs.search.index.segment import Postings
from sharedosfs.search.index.vectors import HELPER, VectorPart, quantize, scales_of
from sharedosfs.search.query.field import Field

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
        self.corpus = corpus
        self._placed = [_Placed(part, found.passages, found.rows) for part, found in placed.items()]
        self.has_vector = np.zeros(corpus.passage_count, bool)
        for each in self._placed:
            self.has_vector[each.passages] = True
        self.count = int(np.count_nonzero(self.has_vector))
        self._scans: WeakKeyDictionary[Field, list[_Placed]] = WeakKeyDictionary()
        self.lacking = np.flatnonzero((corpus.vector_keys != 0) & ~self.has_vector)

    @cached_property
    def unfinished_files(self) -> int:
        return len(np.unique(self.corpus.file_of[self.lacking]))

    def with_part(self, part: VectorPart) -> "Meanings":
        """These and some more vectors. `part` numbers its passages as the corpus does."""
        placed = {each.part: Placement(each.passages, each.rows) for each in self._placed}
        return Meanings(
            self.corpus,
            placed | {part: Placement(part.passages.astype(np.int64), np.arange(len(part.passages)))},
        )

    @property
    def dimensions(self) -> int:
        dimensions: int = self._placed[0].part.arrays["matrix"].shape[1]
        return dimensions

    def closeness(self, query: Array, unrelated: float, field: Field) -> Array:
        """How close each passage is to a unit vector, on the scale of the default model's cosines.

        `unrelated` is the model's setting. The value for a passage without a vector means nothing.
        """
        usual, confidence, common = self._usual(query)
        closeness = self.products(query, field)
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

    def direction(self, query: Array) -> Array:
        """What `products` compares the passages with, as they are stored."""
        return quantize(self._centred(query))

    def products(self, query: Array, field: Field) -> Array:
        """For each passage of a field, a value that rises with its closeness to a unit vector."""
        centred = self._centred(query)
        rounded = quantize(centred)
        cosines = np.zeros(len(field.passages), np.float32)
        stretches = iter(self._stretches(field))

        def scan() -> None:
            for part, passages, rows in stretches:
                first, end = passages.item(0), passages.item(-1) + 1
                place = slice(first, end) if end - first == len(passages) else passages
                cosines[place] = part.products(rounded, rows)

        # Both threads take stretches until none is left.
        helping = HELPER.submit(scan) if len(cosines) > _STRETCH else None
        scan()
        if helping and not helping.cancel():
            helping.result()
        cosines *= scales_of(rounded[None])[0] * math.sqrt((centred * centred).sum())
        return cosines

    def vectors(self, wanted: Array) -> Array:
        """The vectors of some passages, with zeros where there is none."""
        matrix = np.zeros((len(wanted), self.dimensions), np.int8)
        for part, passages, rows in self._placed:
            found, places = locate(passages, wanted)
            matrix[found] = part.arrays["matrix"][rows[places]]
        return matrix

    def _usual(self, query: Array) -> tuple[float, float, float]:
        """The query's usual cosine here, the trust that this deserves, and the part that is taken out."""
        usual = float((query * self._mean).sum())
        confidence = self.count / (self.count + 50)  # A handful of passages say little about what is usual.
        # What all the passages have in common tells none apart, so half of it counts the same for each.
        return usual, confidence, usual * confidence / 2

    def _centred(self, query: Array) -> Array:
        *_, common = self._usual(query)
        centred: Array = query - self._mean * (common / ((self._mean * self._mean).sum() or 1))
        return centred

    def _stretches(self, field: Field) -> list[_Placed]:
        """With passages in the field's numbering."""
        if field not in self._scans:
            within = (
                (part, *field.narrow(Postings(passages, rows))) for part, passages, rows in self._placed
            )
            stretches = [
                _Placed(part, passages[start : start + _STRETCH], rows[start : start + _STRETCH])
                for part, passages, rows in within
                for start in range(0, len(rows), _STRETCH)
            ]
            self._scans[field] = sorted(stretches, key=lambda stretch: -len(stretch.rows))
        return self._scans[field]

    @cached_property
    def _mean(self) -> Array:
        """Of the passages' unit vectors."""
        # Sampled by content, so that the sample does not depend on how the segments happen to be laid out.
        mask = np.uint64(2 ** (self.count // _CENTRE_SAMPLE).bit_length() - 1)
        sample = np.flatnonzero(self.has_vector & (self.corpus.vector_keys & mask == 0))
        total, lengths = np.zeros(self.dimensions), []
        for start in range(0, len(sample), _CENTRE_SAMPLE):
            vectors = self.vectors(sample[start : start + _CENTRE_SAMPLE])
            total += vectors.sum(0, dtype=np.int32)
            lengths += (1 / scales_of(vectors)).tolist()
        mean: Array = total / (math.fsum(lengths) or 1)
        return mean
