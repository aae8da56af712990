"""The files that a query scores in full: all of a small corpus, or the promising ones of a large one."""

from functools import cached_property

import numpy as np

from sharedosfs.search.index.arrays import Array, locate, offsets
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.segment import Postings


class Field:
    """Scores are arrays over its passages or its files, which it numbers from 0."""

    def __init__(self, corpus: Corpus, files: Array) -> None:
        """`files` are sorted. They and `passages` are in the corpus's numbering."""
        self.corpus, self.files = corpus, files
        self.is_whole = len(files) == corpus.file_count
        self.passages = corpus.passages_of(files)
        self.first_passage = offsets(corpus.first_passage[files + 1] - corpus.first_passage[files])

    @cached_property
    def file_of(self) -> Array:
        return np.repeat(np.arange(len(self.files), dtype=np.int32), np.diff(self.first_passage))

    def of_passages(self, values: Array) -> Array:
        """Its own part of an array over the corpus's passages."""
        return values if self.is_whole else values.take(self.passages)

    def of_files(self, values: Array) -> Array:
        return values if self.is_whole else values.take(self.files)

    def narrow(self, postings: Postings) -> Postings:
        """Those within it, in its own numbering."""
        if self.is_whole or not len(postings.passages):
            return postings
        first, end = self.passages.searchsorted((postings.passages[0], postings.passages[-1] + 1))
        own, places = locate(postings.passages, self.passages[first:end])
        return Postings(own + first, postings.counts[places])

    def best_neighbours(self, scores: Array) -> Array:
        """For each passage, the better of the scores before and after it in its file."""
        best = np.empty_like(scores)
        np.maximum(scores[:-2], scores[2:], out=best[1:-1])
        edges, inner = self._edges
        best[edges] = scores.take(inner)
        return best

    @cached_property
    def _edges(self) -> tuple[Array, Array]:
        """Each file's first and last passage, and the one neighbour of each: itself, if it stands alone."""
        firsts, lasts = self.first_passage[:-1], self.first_passage[1:] - 1
        inner = (np.minimum(firsts + 1, lasts), np.maximum(lasts - 1, firsts))
        return np.concatenate((firsts, lasts)), np.concatenate(inner)
