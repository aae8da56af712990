"""Keyword evidence: BM25 from a corpus's own statistics, nearness of the words, and words fed back."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sharedosfs.search.index.arrays import Array, among_best, locate, locate_few, run_starts
from sharedosfs.search.index.corpus import Corpus, Phrase
from sharedosfs.search.index.segment import Postings
from sharedosfs.search.index.terms import is_stop_term, terms_of
from sharedosfs.search.query.field import Field

_SATURATION = 1.2  # BM25's k1 and b.
_LENGTH_EFFECT = 0.75
_FILE_SHARE = 0.4  # The rest is the passage's own score.
_NEAR = 5
_FEEDBACK_TERMS = 10
# In a large corpus: the passages that are scored, and the files that go on from them. Each is also a share.
_LEAST_SCORED, _MOST_SCORED, _SCORED_SHARE = 1_000, 10_000, 1 / 64
_BEST_FILES, _BEST_SHARE = 1_000, 1 / 500
_TIME_WORDS = """yesterday today tonight tomorrow ago last next recently week weekend month year
    monday tuesday wednesday thursday friday saturday sunday january february march april june july
    august september october november december"""
_TIME_TERMS = np.array(sorted(terms_of(_TIME_WORDS)), np.uint64)


class _Word(NamedTuple):
    postings: Postings
    rarity: float  # Among passages.
    file_rarity: float


class Keywords:
    """One query's words, with what each is worth in a corpus."""

    def __init__(self, corpus: Corpus, words: Mapping[Phrase, float]) -> None:
        """`words` gives each word with how much it counts."""
        self._corpus = corpus
        self._present: list[_Word] = []
        self._rarities: dict[Phrase, float] = {}  # Of the words that some passage has.
        self._absent: dict[Phrase, float] = {}
        self._greatest_rarity = rarity(0, corpus.passage_count)
        for word, weight in words.items():
            postings, files = corpus.occurrences(word)
            if files:
                self._rarities[word] = weight * rarity(len(postings.passages), corpus.passage_count)
                self._present.append(
                    _Word(postings, self._rarities[word], weight * rarity(files, corpus.file_count))
                )
            else:
                self._absent[word] = weight * self._greatest_rarity

    def scores(self, field: Field) -> tuple[Array, Array]:
        """For each passage: how much of the query it has, from 0 to 1, and whether it has any."""
        in_passage = np.zeros(len(field.passages), np.float32)
        in_file = np.zeros(len(field.files), np.float32)
        passage_lengths = field.of_passages(self._corpus.passage_lengths)
        file_lengths = field.of_files(self._corpus.file_lengths)
        for word in self._present:
            passages, counts = field.narrow(word.postings)
            counts = counts.astype(np.float32)
            in_passage[passages] += word.rarity * _saturate(counts, passage_lengths.take(passages))
            starts = run_starts(files := field.file_of.take(passages))
            files = files.take(starts)
            in_file[files] += word.file_rarity * _saturate(
                np.add.reduceat(counts, starts), file_lengths.take(files)
            )
        whole = sum(self._rarities.values()) + sum(self._absent.values())
        best = float(in_passage.max()) / (whole or 1)
        by_file = scaled(in_file, best * _FILE_SHARE).take(field.file_of)
        return scaled(in_passage, best * (1 - _FILE_SHARE)) + by_file, in_passage > 0

    def best_files(self, allowed: Array) -> Array:
        """The best of the allowed files. Only the rarer words bring any in; all add to their scores."""
        corpus, passages = self._corpus, np.empty(0, np.int64)
        room = max(_MOST_SCORED, corpus.passage_count * _SCORED_SHARE)
        for word in sorted(self._present, key=lambda word: len(word.postings.passages)):
            holders = word.postings.passages
            if len(passages) + len(holders) > room and len(passages) >= _LEAST_SCORED:
                break
            passages = np.concatenate((passages, holders[allowed.take(corpus.file_of.take(holders))]))
        passages.sort()
        passages = passages[run_starts(passages)]
        scores, lengths = np.zeros(len(passages), np.float32), corpus.passage_lengths.take(passages)
        for word in self._present:
            found, places = locate(word.postings.passages, passages)
            scores[found] += word.rarity * _saturate(word.postings.counts.take(places), lengths.take(found))
        starts = run_starts(files := corpus.file_of.take(passages))
        count = max(_BEST_FILES, int(corpus.file_count * _BEST_SHARE))
        best: Array = files[starts][among_best(np.maximum.reduceat(scores, starts), count)]
        return best

    def rarity_of(self, word: Phrase) -> float:
        """From 0, for a word that every passage has or that was not asked for, to 1 for one that none has."""
        return self._rarities.get(word, self._absent.get(word, 0)) / self._greatest_rarity

    def nearness(self, terms: Array, owners: Array, count: int) -> Array:
        """For each of `count` passages, from 0 to 1: do different words of the query stand close together?"""
        single = {word[0]: worth for word, worth in self._rarities.items() if len(word) == 1}
        if len(single) < 2:
            return np.zeros(count)
        rarities = np.array([*single.values()])
        word_of = {term: word for word, forms in enumerate(single) for term in forms}
        asked = sorted(word_of)
        places, found = locate_few(np.array(asked, np.uint64), terms)
        which = np.array([word_of[term] for term in asked]).take(found)
        gaps, owners = np.diff(places), owners[places]
        is_pair = (which[1:] != which[:-1]) & (owners[1:] == owners[:-1]) & (gaps <= _NEAR)
        worth = np.minimum(rarities[which[1:]], rarities[which[:-1]]) / np.sqrt(gaps)
        totals = np.bincount(owners[1:][is_pair], worth[is_pair], count)
        nearness: Array = totals / (totals + rarities.sum() / 2)
        return nearness

    def likeness(self, terms: Array, owners: Array, passages: Array, leaders: Sequence[int]) -> Array:
        """For each passage, from 0 to 1: does it use the rare words that the leading passages share?"""
        votes = Counter(term for leader in leaders for term in set(terms[owners == leader].tolist()))
        shared = [term for term, count in votes.items() if count > 1 and not is_stop_term(term)]
        total = self._corpus.passage_count
        shared = sorted(shared)[:50]
        self._corpus.look_up(shared)
        worth = {term: votes[term] * rarity(self._corpus.frequency(term), total) for term in shared}
        chosen = sorted(sorted(worth, key=worth.__getitem__, reverse=True)[:_FEEDBACK_TERMS])
        if not chosen:
            return np.zeros(len(passages))
        places, which = locate_few(np.array(chosen, np.uint64), terms)
        counts = np.bincount(which * len(passages) + owners[places], minlength=len(chosen) * len(passages))
        saturated = _saturate(counts.reshape(len(chosen), -1), self._corpus.passage_lengths[passages])
        return scaled(
            sum((worth[term] * row for term, row in zip(chosen, saturated, strict=True)), np.zeros(1)), 1
        )


def tells_when(terms: Array, owners: Array, count: int) -> Array:
    """For each of `count` passages: does it name a time?"""
    tells: Array = np.bincount(owners[locate_few(_TIME_TERMS, terms).among_wanted], minlength=count) > 0
    return tells


def scaled(scores: Array, top: float) -> Array:
    """Scores whose largest is `top`. Unlike a mean, the largest does not depend on the order they lie in."""
    return scores * (top / (float(scores.max()) or 1))


def rarity(holders: int, total: int) -> float:
    """BM25's inverse document frequency."""
    return math.log(1 + (total - holders + 0.5) / (holders + 0.5))


def _saturate(counts: Array, relative_lengths: Array) -> Array:
    damping = _SATURATION * (1 - _LENGTH_EFFECT) + _SATURATION * _LENGTH_EFFECT * relative_lengths
    saturated: Array = counts / (counts + damping)
    return saturated
