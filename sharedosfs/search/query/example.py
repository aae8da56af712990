"""A file as a query: what `like:PATH` looks for."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from sharedosfs.search.index.arrays import Array
from sharedosfs.search.index.corpus import Corpus, Phrase
from sharedosfs.search.index.terms import is_stop_term
from sharedosfs.search.query.keywords import rarity

_PASSAGES_READ = 32
_TERMS_WEIGHED = 300
_TERMS_SOUGHT = 16


class Example(NamedTuple):
    key: int
    terms: Counter[int]
    passages: dict[int, str]  # What is embedded of it, by vector key.
    is_english: bool

    @classmethod
    def of(cls, corpus: Corpus, file: int) -> "Example":
        """A long file is represented by passages from all through it."""
        passages = corpus.passages_of(np.array([file]))
        passages = passages[:: math.ceil(len(passages) / _PASSAGES_READ)]
        embedded = {}
        for passage in passages.tolist():
            segment, number = corpus.passage(passage)
            if key := corpus.vector_keys.item(passage):
                embedded[key] = segment.text_to_embed(number)
        terms, _ = corpus.terms(passages)
        return cls(
            key=corpus.keys.item(file),
            terms=Counter(term for term in terms.tolist() if not is_stop_term(term)),
            passages=embedded,
            is_english=bool(corpus.is_english[passages].mean() >= 0.5),
        )

    def words(self, corpus: Corpus) -> list[Phrase]:
        """Its most telling words among those that other files of `corpus` have too."""
        own = self.place_in(corpus)
        worth = {}
        for term, count in self.terms.most_common(_TERMS_WEIGHED):
            files = corpus.files_holding(((term,),))
            if not np.isin(files, own).all():
                worth[term] = (1 + math.log(count)) * rarity(len(np.unique(files)), corpus.file_count)
        return [((term,),) for term in sorted(worth, key=worth.__getitem__, reverse=True)[:_TERMS_SOUGHT]]

    def place_in(self, corpus: Corpus) -> Array:
        """Its own number in a corpus, if it is there."""
        return np.flatnonzero(corpus.keys == np.uint64(self.key))
