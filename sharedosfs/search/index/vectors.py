"""Vectors of some of one segment's passages, and exact scoring against them."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sharedosfs.search.index.arrays import Array, Arrays, locate
from sharedosfs.search.index.segment import Segment

#: Runs native code, which releases the GIL, beside the thread that is answering.
HELPER = ThreadPoolExecutor(1, "search helper")


class VectorPart:
    def __init__(self, name: str, arrays: Arrays) -> None:
        self.name = name
        self.arrays = arrays
        self.passages = arrays["passages"]  # Sorted, one for each row of the matrix.

    @classmethod
    def build(cls, passages: Array, matrix: Array) -> "VectorPart":
        order = np.argsort(passages)
        matrix = matrix[order]
        return cls(
            "", {"passages": passages[order].astype("<u4"), "matrix": matrix, "scales": scales_of(matrix)}
        )

    def products(self, query: Array, rows: Array) -> Array:
        """The query's dot product with each of some sorted rows, over that row's length."""
        matrix, scales = self.arrays["matrix"], self.arrays["scales"]
        first, end = rows.item(0), rows.item(-1) + 1
        if len(rows) * 3 < end - first:
            chosen: Array = dots(query[None], matrix[rows])[0].astype(np.float32) * scales[rows]
            return chosen
        every: Array = dots(query[None], matrix[first:end])[0].astype(np.float32) * scales[first:end]
        return every if len(rows) == end - first else every[rows - first]


def quantize(vector: Array) -> Array:
    rounded: Array = np.rint(vector * (127 / (np.abs(vector).max() or 1))).astype(np.int8)
    return rounded


def unit(vector: Array) -> Array:
    scaled: Array = vector / (np.sqrt((vector * vector).sum()) or 1)
    return scaled


def scales_of(matrix: Array) -> Array:
    """One over each row's length."""
    squares = np.einsum("ij,ij->i", matrix, matrix, dtype=np.int32)
    scales: Array = (1 / np.sqrt(np.maximum(squares, 1))).astype("<f4")
    return scales


def dots(queries: Array, matrix: Array) -> Array:
    """Each query's dot product with each row. They are whole numbers, so no row affects another's."""
    import numkong

    return np.asarray(numkong.cdist(queries, matrix, metric="dot"))


def known_vectors(
    keys: Array, sources: Iterable[tuple[Segment, Sequence[VectorPart]]]
) -> tuple[Array, Array]:
    """Which of `keys` some passage already has a vector for, as indexes, and those vectors."""
    wanted, spread = np.unique(keys, return_inverse=True)
    found = np.zeros(len(wanted), bool)
    matrix = np.empty((len(wanted), 0), np.int8)
    for segment, parts in sources:
        for part in parts:
            rows, places = locate(wanted, segment.keyword["vector_keys"][part.passages])
            if len(rows):
                if not found.any():
                    matrix = np.empty((len(wanted), part.arrays["matrix"].shape[1]), np.int8)
                matrix[places] = part.arrays["matrix"][rows]
                found[places] = True
    known = np.flatnonzero(found[spread])
    return known, matrix[spread[known]]
