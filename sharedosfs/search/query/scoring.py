"""Ranking a view's files for a query.

The first pass scores every passage by keywords and meaning. The second takes the best passages of the
best files, and adds what is too dear to compute for all. A file scores as its best passage.

No step may depend on the order in which the view numbers its files, for hidden files can change that.
"""

from collections.abc import Callable, Sequence
from datetime import date
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sharedosfs.search.embedding.embedder import Embedder
from sharedosfs.search.index.arrays import Array, offsets
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.record import DAY, MODIFIED, NAME, label, note_name
from sharedosfs.search.index.terms import terms_of
from sharedosfs.search.index.vectors import dots, nearest_others, scales_of
from sharedosfs.search.query import graph
from sharedosfs.search.query.keywords import Keywords, tells_when
from sharedosfs.search.query.meaning import Meanings
from sharedosfs.search.query.parsing import Query, words_of

SHORTLIST = 100
_PASSAGES_PER_FILE = 3
_LEADERS = 3
_CONTENDERS = 30
_NEIGHBOURS = 5

# Shares of the first pass.
_MEANING = 0.5
_NEIGHBOUR = 0.2
# Bonuses, on the same scale.
_NAMED = 1.0
_IN_PERIOD = 0.25
_TELLS_WHEN = 0.2
_RECENT = 0.01
_WORDS_NEAR = 0.16
_WORDS_LIKE_LEADERS = 0.12
_MEANING_LIKE_LEADERS = 0.3
_LIKE_CONTENDERS = 0.15
_LINKED = 0.08


class Ranked(NamedTuple):
    file: int
    score: float
    passages: list[int]  # Best first.


class Semantics(NamedTuple):
    embedder: Embedder
    meanings: Meanings
    is_alone: bool  # Keywords are not to count.


def rank(corpus: Corpus, query: Query, semantics: Semantics | None) -> list[Ranked]:
    """Up to SHORTLIST files that match, best first."""
    if not corpus.file_count or not (query.words or query.selects_files):
        return []
    allowed = _allowed(corpus, query)
    if not query.words:
        return _newest_first(corpus, allowed)
    chunks = query.chunks
    reading = semantics.embedder.read_query(chunks) if semantics else None
    keywords = Keywords(corpus, query.words)
    scores, matches = keywords.scores(), keywords.in_passage > 0
    bonuses, is_asked_for = _bonuses(corpus, query)
    if semantics and reading:
        weights = [max(map(keywords.rarity, words_of(chunk)), default=0) for chunk in chunks]
        vector = semantics.embedder.query(reading.result(), chunks, weights)
        scores, matches = _with_meaning(scores, matches, vector, semantics)
    # An answer often runs over a passage's edge.
    scores = (1 - _NEIGHBOUR) * scores + _NEIGHBOUR * corpus.best_neighbours(scores)
    best = np.maximum.reduceat(scores, corpus.first_passage[:-1]) + bonuses
    is_asked_for[corpus.file_of.take(np.flatnonzero(matches))] = True
    files = _best_files(corpus, np.flatnonzero(allowed & is_asked_for), best)
    if not len(files):
        return []
    shortlist = _Shortlist(corpus, files, scores, matches)
    shortlist.scores += bonuses[corpus.file_of[shortlist.passages]]
    if not (semantics and semantics.is_alone):
        shortlist.weigh_words(keywords, query)
    if semantics:
        shortlist.weigh_meaning(semantics.meanings)
    return _newer_copy_first(corpus, query, shortlist.ranked())


def _with_meaning(scores: Array, matches: Array, vector: Array, semantics: Semantics) -> tuple[Array, Array]:
    """Each passage's score, and whether it matches at all, given the same by keywords alone."""
    embedder, meanings, is_alone = semantics
    cosines = meanings.cosines(vector)
    chance = meanings.chance_level(embedder.model.unrelated)
    is_close = cosines >= chance
    cosines *= 1 / max(float(cosines.max()), chance, 0.01)
    if is_alone:
        return cosines, is_close
    if meanings.count < len(cosines):  # Until a passage has its vector, its words stand in.
        np.copyto(cosines, scores, where=~meanings.has_vector)
    return _MEANING * cosines + (1 - _MEANING) * scores, matches | is_close


class _Shortlist:
    """The best few passages of each of the best files. `scores` and `passages` run in parallel."""

    def __init__(self, corpus: Corpus, files: Array, scores: Array, matches: Array) -> None:
        self._corpus, self._files = corpus, files
        passages = corpus.passages_of(files)
        counts = corpus.first_passage[files + 1] - corpus.first_passage[files]
        owners = np.repeat(np.arange(len(files)), counts)
        passages = passages[np.lexsort((-scores[passages], ~matches[passages], owners))]
        places = np.arange(len(passages)) - offsets(counts)[owners]
        is_kept = (places == 0) | ((places < _PASSAGES_PER_FILE) & matches[passages])
        self.passages = passages[is_kept]
        self.scores = scores[self.passages].astype(np.float64)
        self._owners = owners[is_kept]
        self._starts = np.flatnonzero(places[is_kept] == 0)

    def weigh_words(self, keywords: Keywords, query: Query) -> None:
        order = np.argsort(self.passages)
        terms, lengths = self._corpus.terms(self.passages[order])
        owners = np.repeat(order, lengths)
        self.scores += _WORDS_NEAR * keywords.nearness(terms, owners, len(order))
        if query.asks_when:
            self.scores += _TELLS_WHEN * tells_when(terms, owners, len(order))
        if len(self._files) > _LEADERS:
            likeness = keywords.likeness(terms, owners, self.passages, self._leaders(_LEADERS).tolist())
            self.scores += _WORDS_LIKE_LEADERS * likeness

    def weigh_meaning(self, meanings: Meanings) -> None:
        """Relevant passages resemble one another, so each gains from the good ones that it is close to."""
        matrix = meanings.vectors(self.passages)
        scales = scales_of(matrix)
        if len(self._files) <= _LEADERS or not meanings.has_vector[self.passages].all():
            return
        leaders = self._leaders(_LEADERS)
        cosines = dots(matrix[leaders], matrix) * scales * scales[leaders, None]
        shares = 1 / np.arange(1, _LEADERS + 1)
        self.scores += _MEANING_LIKE_LEADERS * (cosines * shares[:, None]).sum(0).clip(0) / shares.sum()

        contenders = self._leaders(_CONTENDERS)
        neighbours, pull = nearest_others(matrix[contenders], _NEIGHBOURS)
        pull = pull.clip(0)
        for _ in range(3):  # The eighth power: only close resemblance counts.
            pull *= pull
        leads = self.scores[contenders] - self.scores[contenders].min()
        self.scores[contenders] += _LIKE_CONTENDERS * (pull * leads[neighbours]).sum(1) / (pull.sum(1) + 0.01)

    def ranked(self) -> list[Ranked]:
        contenders = self._owners[self._leaders(_CONTENDERS)]
        totals = np.maximum.reduceat(self.scores, self._starts)
        totals[contenders] += _LINKED * graph.support(self._corpus, self._files[contenders].tolist())
        marks = (1 - np.exp(-totals.clip(0))).round(4).tolist()
        passages = self.passages[np.lexsort((-self.scores, self._owners))].tolist()
        edges = [*self._starts.tolist(), len(passages)]
        files = self._files.tolist()
        order = _in_order(range(len(files)), marks, lambda index: self._corpus.path(files[index]))
        return [
            Ranked(files[index], marks[index], passages[edges[index] : edges[index + 1]]) for index in order
        ]

    def _leaders(self, count: int) -> Array:
        """The best passage of each of the best files, as indexes into `passages`."""
        best = np.lexsort((-self.scores, self._owners))[self._starts]
        leaders: Array = best[np.argsort(-self.scores[best], kind="stable")[:count]]
        return leaders


def _allowed(corpus: Corpus, query: Query) -> Array:
    def mark(files: Array) -> Array:
        marks = np.zeros(corpus.file_count, bool)
        marks[files] = True
        return marks

    allowed = np.ones(corpus.file_count, bool)
    for phrase in query.required:
        allowed &= mark(corpus.file_of[corpus.postings(phrase)[0]])
    for phrase in query.excluded:
        allowed[corpus.file_of[corpus.postings(phrase)[0]]] = False
    for tag in query.tags:
        allowed &= mark(corpus.files_labelled(tag))
    for unwanted in query.excluded_labels:
        allowed[corpus.files_labelled(unwanted)] = False
    if query.authors:
        allowed &= mark(np.concatenate([corpus.files_labelled(author) for author in query.authors]))
    if query.since:
        days, modified = corpus.rows[:, DAY], corpus.rows[:, MODIFIED]
        allowed &= np.where(
            days > 0, days >= query.since.toordinal(), modified >= int(query.since.timestamp())
        )
    return allowed


def _bonuses(corpus: Corpus, query: Query) -> tuple[Array, Array]:
    """What each file gains by its date and name, and whether the query asks for it by one of them."""
    days, day_of = corpus.days
    # By rank, so that one note dated far ahead does not flatten the rest. Undated notes stand midway.
    by_day = np.where(days > 0, _RECENT * np.arange(1, len(days) + 1) / len(days), _RECENT / 2)
    fit = np.zeros(len(days))
    years = {date.fromordinal(day).year for day in days.tolist() if day} if query.periods else ()
    for period in query.periods:
        for first, last in filter(None, map(period.days, [period.year] if period.year else years)):
            # Things are written up for some days after they happen, but seldom before.
            distance = np.where(days < first, first - days, (days - last).clip(0) / 7)
            fit = np.maximum(fit, (1 if period.month else 0.3) / (1 + distance * distance))
    bonuses, is_asked_for = (by_day + _IN_PERIOD * fit)[day_of], (fit == 1)[day_of]
    named = corpus.files_labelled(label(NAME, note_name(query.text)))
    bonuses[named] += _NAMED
    is_asked_for[named] = True
    return bonuses, is_asked_for


def _best_files(corpus: Corpus, files: Array, scores: Array) -> Array:
    scores = scores[files]
    if len(files) > SHORTLIST:
        is_kept = scores >= np.partition(scores, -SHORTLIST)[-SHORTLIST]
        files, scores = files[is_kept], scores[is_kept]
    numbers = files.tolist()
    order = _in_order(range(len(files)), scores.tolist(), lambda index: corpus.path(numbers[index]))
    return files[order[:SHORTLIST]]


def _in_order(
    indexes: range, scores: Sequence[float], path_of: Callable[[int], tuple[str, ...]]
) -> list[int]:
    """Best first, and by path among equals. Most files never need their path read."""
    order: list[int] = []
    for _, group in groupby(sorted(indexes, key=scores.__getitem__, reverse=True), scores.__getitem__):
        equals = list(group)
        order += sorted(equals, key=path_of) if len(equals) > 1 else equals
    return order


def _newest_first(corpus: Corpus, allowed: Array) -> list[Ranked]:
    files = _best_files(corpus, np.flatnonzero(allowed), corpus.times)
    return [Ranked(file, 0.0, [corpus.first_passage.item(file)]) for file in files.tolist()]


def _newer_copy_first(corpus: Corpus, query: Query, ranked: list[Ranked]) -> list[Ranked]:
    """Dated notes whose matching line is the same swap places, whatever else their passages hold."""
    asked = {term for word in query.words for term in word}
    days = {place: day for place, hit in enumerate(ranked[:10]) if (day := corpus.rows.item(hit.file, DAY))}
    copies: dict[tuple[int, ...], list[int]] = {}
    for place in days if len(days) > 1 else ():
        lines = map(terms_of, corpus.passage_text(ranked[place].passages[0]).split("\n"))
        if asked.intersection(line := max(lines, key=lambda terms: len(asked.intersection(terms)))):
            copies.setdefault(line, []).append(place)
    result = ranked.copy()
    for places in copies.values():
        for place, source in zip(places, sorted(places, key=lambda each: -days[each]), strict=True):
            result[place] = ranked[source]._replace(score=ranked[place].score)
    return result
