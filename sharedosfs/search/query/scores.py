"""Ranking a corpus's files for a query.

The first pass scores every passage by keywords and meaning, or in a large corpus those of the files that
are best by either. The second takes the best passages of the best files, and adds what is too dear to
compute for all. A file scores as its best passage.

No step may depend on the order in which the corpus numbers its files, for hidden files can change that.
"""

from collections.abc import Callable, Sequence
from datetime import date
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sharedosfs.search.embedding.embedder import Embedder
from sharedosfs.search.index.arrays import Array, among_best, locate, offsets, spans
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.record import LabelKind, label, note_name
from sharedosfs.search.index.terms import terms_of
from sharedosfs.search.index.vectors import dots, scales_of, unit
from sharedosfs.search.query import filters, graph
from sharedosfs.search.query.example import Example
from sharedosfs.search.query.field import Field
from sharedosfs.search.query.keywords import Keywords, scaled, tells_when
from sharedosfs.search.query.meaning import UNRELATED, Meanings
from sharedosfs.search.query.nearest import Cover
from sharedosfs.search.query.parser import Query, chunks_of, words_of
from sharedosfs.search.query.query_terms import Wording
from sharedosfs.text.languages import ENGLISH

SHORTLIST = 100
_PASSAGES_PER_FILE = 3
_LEADERS = 3
_CONTENDERS = 30

# The first pass.
_WORDS = 1.3  # Against a cosine. BM25 gives about half its most to a passage that has each word once.
_ANY_WORD = 0.5  # What a word counts in the query's vector, beside its rarity.
_NEIGHBOUR = 0.2
# Bonuses, on the same scale.
_NAMED = 1.0
_IN_PERIOD = 0.25
_TELLS_WHEN = 0.2
_RECENT = 0.01
_WORDS_NEAR = 0.16
_WORDS_LIKE_LEADERS = 0.12
_MEANING_LIKE_LEADERS = 0.45
_LINKED = 0.08


class Ranked(NamedTuple):
    file: int
    score: float
    passages: list[int]  # Best first.


class Semantics(NamedTuple):
    embedder: Embedder
    meanings: Meanings
    is_alone: bool  # Keywords are not to count.
    examples: Sequence[Array] = ()  # The unit vector of each file that `like:` names.


def rank(
    corpus: Corpus,
    query: Query,
    wording: Wording,
    semantics: Semantics | None,
    examples: Sequence[Example],
    extent: Field | Callable[[], Cover],
) -> list[Ranked]:
    """Up to SHORTLIST files that match, best first. `examples` are the files that `like:` names.

    `extent` is the whole of a small corpus, or gives the graphs of a large one.
    """
    if not corpus.file_count or not (wording.words or examples or query.selects_files):
        return []
    allowed = filters.passing(corpus, query, wording)
    if not wording.words and not examples:
        return _newest_first(corpus, allowed)
    words = dict(wording.words)
    for example in examples:
        allowed[example.place_in(corpus)] = False
        words = dict.fromkeys(example.words(corpus), 1 / 4) | words
    keywords = Keywords(corpus, words)
    is_english = wording.language is ENGLISH if wording.words else all(each.is_english for each in examples)
    if semantics and not semantics.is_alone and semantics.embedder.is_english_only and not is_english:
        semantics = None
    vector = None
    bonuses = _Bonuses(corpus, query)
    if isinstance(extent, Field):
        field = extent
    else:
        promising = [bonuses.files_asked_for()]
        if not (semantics and semantics.is_alone):
            promising.append(keywords.best_files(allowed))
        if semantics:
            cover, vector = extent(), _vector(wording, keywords, semantics)
            promising.append(cover.nearest_files(semantics.meanings, vector, allowed))
        field = Field(corpus, np.unique(np.concatenate(promising)))
    if not len(field.files):
        return []
    scores, matches = keywords.scores(field)
    if semantics:
        # As late as can be, since the model works meanwhile.
        vector = _vector(wording, keywords, semantics) if vector is None else vector
        scores, matches = _with_meaning(field, scores, matches, vector, semantics)
    else:
        scores = scaled(scores, 1)
    # An answer often runs over a passage's edge.
    scores = (1 - _NEIGHBOUR) * scores + _NEIGHBOUR * field.best_neighbours(scores)
    gains, is_asked_for = bonuses.within(field)
    best = np.maximum.reduceat(scores, field.first_passage[:-1]) + gains
    is_asked_for[field.file_of.take(np.flatnonzero(matches))] = True
    places = np.flatnonzero(field.of_files(allowed) & is_asked_for)
    places = places[_best_files(corpus, field.files[places], best[places])]
    if not len(places):
        return []
    shortlist = _Shortlist(field, places, scores, matches, gains)
    if not (semantics and semantics.is_alone):
        shortlist.weigh_words(keywords, query)
    if semantics and _is_understood(semantics, shortlist.passages).all():
        shortlist.weigh_meaning(semantics.meanings)
    return _newer_copy_first(corpus, wording, shortlist.ranked())


def _vector(wording: Wording, keywords: Keywords, semantics: Semantics) -> Array:
    """What the query means, as a unit vector. It leans toward the rarer words."""
    vectors = list(semantics.examples)
    if wording.words:
        chunks = chunks_of(wording.text)
        states = semantics.embedder.read_query(chunks)
        rarities = [
            max((keywords.rarity_of(wording.phrase(words)) for words in words_of(chunk)), default=0)
            for chunk in chunks
        ]
        weights = [_ANY_WORD + rarity for rarity in rarities]
        vectors.append(semantics.embedder.query(states.result(), chunks, weights))
    return unit(sum(vectors, np.zeros(semantics.embedder.dimensions)))


def _with_meaning(
    field: Field, coverage: Array, matches: Array, vector: Array, semantics: Semantics
) -> tuple[Array, Array]:
    """Each passage's score, and whether it matches at all, given the same by keywords alone.

    Neither signal is scaled to its own best before they are added. A common word of a long question
    then counts for little, and so does the least distant of many unrelated passages.
    """
    closeness = semantics.meanings.closeness(vector, semantics.embedder.model.unrelated, field)
    is_understood = _is_understood(semantics, field.passages)
    if is_partial := not is_understood.all():
        closeness[~is_understood] = 0
    chance = semantics.meanings.chance_level()
    # Once one passage is closer than chance allows, the query is no nonsense.
    is_close = closeness >= (UNRELATED if closeness.max() >= chance else chance)
    if not semantics.is_alone:
        coverage = _WORDS * coverage
        if is_partial:  # Where the model has nothing to say, the words stand in.
            np.copyto(closeness, coverage, where=~is_understood)
        closeness += coverage
        is_close |= matches
    return closeness / max(float(closeness.max()), chance), is_close


def _is_understood(semantics: Semantics, passages: Array) -> Array:
    """For each passage, whether it has a vector that says what it means."""
    corpus, understood = semantics.meanings.corpus, semantics.meanings.has_vector.take(passages)
    if semantics.embedder.is_english_only and not semantics.is_alone and corpus.languages != [ENGLISH]:
        understood &= corpus.is_english.take(passages)
    return understood


class _Shortlist:
    """The best few passages of each of the best files. `scores` and `passages` run in parallel."""

    def __init__(self, field: Field, files: Array, scores: Array, matches: Array, gains: Array) -> None:
        """The arguments are in the field's numbering, and the attributes in the corpus's."""
        self._corpus, self._files = field.corpus, field.files[files]
        counts = field.first_passage[files + 1] - field.first_passage[files]
        passages = spans(field.first_passage[files], counts)
        owners = np.repeat(np.arange(len(files)), counts)
        passages = passages[np.lexsort((-scores[passages], ~matches[passages], owners))]
        places = np.arange(len(passages)) - offsets(counts)[owners]
        is_kept = (places == 0) | ((places < _PASSAGES_PER_FILE) & matches[passages])
        self.passages = field.passages[passages[is_kept]]
        self._owners = owners[is_kept]
        self.scores = scores[passages[is_kept]].astype(np.float64) + gains[files[self._owners]]
        self._starts = np.flatnonzero(places[is_kept] == 0)

    def weigh_words(self, keywords: Keywords, query: Query) -> None:
        order = np.argsort(self.passages)
        terms, lengths = self._corpus.terms(self.passages[order])
        owners = np.repeat(order, lengths)
        self.scores += _WORDS_NEAR * keywords.nearness(terms, owners, len(order))
        if query.asks_when:
            self.scores[tells_when(terms, owners, len(order))] += _TELLS_WHEN
        if len(self._files) > _LEADERS:
            likeness = keywords.likeness(terms, owners, self.passages, self._leaders(_LEADERS).tolist())
            self.scores += _WORDS_LIKE_LEADERS * likeness

    def weigh_meaning(self, meanings: Meanings) -> None:
        """Relevant passages resemble one another, so each gains from the good ones that it is close to."""
        if len(self._files) <= _LEADERS:
            return
        matrix = meanings.vectors(self.passages)
        scales = scales_of(matrix)
        leaders = self._leaders(_LEADERS)
        cosines = dots(matrix[leaders], matrix) * scales * scales[leaders, None]
        shares = 1 / np.arange(1, _LEADERS + 1)
        self.scores += _MEANING_LIKE_LEADERS * (cosines * shares[:, None]).sum(0).clip(0) / shares.sum()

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
            Ranked(file=files[index], score=marks[index], passages=passages[edges[index] : edges[index + 1]])
            for index in order
        ]

    def _leaders(self, count: int) -> Array:
        """The best passage of each of the best files, as indexes into `passages`."""
        best = np.lexsort((-self.scores, self._owners))[self._starts]
        leaders: Array = best[np.argsort(-self.scores[best], kind="stable")[:count]]
        return leaders


class _Bonuses:
    """What files gain by their dates and names, and which the query asks for by one of them."""

    def __init__(self, corpus: Corpus, query: Query) -> None:
        days, self._day_of = corpus.days
        # By rank, so that one note dated far ahead does not flatten the rest. Undated notes stand midway.
        by_day = np.where(days > 0, _RECENT * np.arange(1, len(days) + 1) / len(days), _RECENT / 2)
        fit = np.zeros(len(days))
        years = {date.fromordinal(day).year for day in days.tolist() if day} if query.periods else ()
        for period in query.periods:
            for first, last in filter(None, map(period.days, [period.year] if period.year else years)):
                # Things are written up for some days after they happen, but seldom before.
                distance = np.where(days < first, first - days, (days - last).clip(0) / 7)
                fit = np.maximum(fit, (1 if period.month else 0.3) / (1 + distance * distance))
        self._by_day, self._is_in_period = by_day + _IN_PERIOD * fit, fit == 1
        self._named = np.unique(corpus.files_labelled(label(LabelKind.NAME, note_name(query.text))))

    def files_asked_for(self) -> Array:
        if not self._is_in_period.any():
            return self._named
        return np.concatenate((self._named, np.flatnonzero(self._is_in_period[self._day_of])))

    def within(self, field: Field) -> tuple[Array, Array]:
        """For each file, what it gains and whether it is asked for."""
        days, named = field.of_files(self._day_of), locate(field.files, self._named).among_ordered
        gains, is_asked_for = self._by_day[days], self._is_in_period[days]
        gains[named] += _NAMED
        is_asked_for[named] = True
        return gains, is_asked_for


def _best_files(corpus: Corpus, files: Array, scores: Array) -> Array:
    """The indexes of the best, in order."""
    best = among_best(scores, SHORTLIST)
    numbers = files[best].tolist()
    order = _in_order(range(len(best)), scores[best].tolist(), lambda index: corpus.path(numbers[index]))
    return best[order[:SHORTLIST]]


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
    files = np.flatnonzero(allowed)
    files = files[_best_files(corpus, files, corpus.times[files])]
    return [Ranked(file, score=0.0, passages=[corpus.first_passage.item(file)]) for file in files.tolist()]


def _newer_copy_first(corpus: Corpus, wording: Wording, ranked: list[Ranked]) -> list[Ranked]:
    """Dated notes whose matching line is the same swap places, whatever else their passages hold."""
    asked = {term for word in wording.words for forms in word for term in forms}
    days = {
        place: day for place, hit in enumerate(ranked[:10]) if (day := corpus.column("day").item(hit.file))
    }
    copies: dict[tuple[int, ...], list[int]] = {}
    for place in days if len(days) > 1 else ():
        text = corpus.passage_text(ranked[place].passages[0])
        lines = (terms_of(line, wording.language) for line in text.split("\n"))
        if asked.intersection(line := max(lines, key=lambda terms: len(asked.intersection(terms)))):
            copies.setdefault(line, []).append(place)
    result = ranked.copy()
    for places in copies.values():
        for place, source in zip(places, sorted(places, key=lambda each: -days[each]), strict=True):
            result[place] = ranked[source]._replace(score=ranked[place].score)
    return result
