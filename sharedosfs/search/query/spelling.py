"""Finding the word that a typo stands for, among the words of one corpus.

It looks up every word one slip away. A dictionary kept in the index would hold hidden files' words too.
"""

import math
import string
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.terms import is_stop_term, simplify, terms_for, words_in
from sharedosfs.text.languages import Language, language_of_word

_SHORTEST, _LONGEST = 5, 30
_CANDIDATES_READ = 4
_PASSAGES_READ = 8
_LONGEST_ENDING = 3
_ALPHABETS = (
    range(0x03B1, 0x03CA),  # Greek
    range(0x0430, 0x0460),  # Cyrillic
    range(0x0561, 0x0587),  # Armenian
    range(0x05D0, 0x05EB),  # Hebrew
    range(0x0627, 0x064B),  # Arabic
    range(0x0902, 0x094E),  # Devanagari
)


class _Candidate(NamedTuple):
    spelling: str
    term: int
    language: Language


def correct(corpus: Corpus, typo: str) -> str | None:
    """The likeliest word that the corpus holds and `typo` narrowly misses, as some passage spells it."""
    if not _SHORTEST <= len(typo) <= _LONGEST or any(
        unicodedata.category(each)[0] not in "LM" for each in typo
    ):
        return None
    costs = _slips(typo)
    spellings = list(costs)  # The likeliest first.
    languages = {language_of_word(typo, language) for language in corpus.languages}
    candidates: list[_Candidate] = []
    for language in languages:
        terms = np.array(terms_for(spellings, language), np.uint64)
        for term in corpus.terms_present(terms):
            spelling = spellings[int(np.argmax(terms == np.uint64(term)))]
            if not is_stop_term(term):
                candidates.append(_Candidate(spelling, term, language))
    candidates.sort(key=lambda each: (costs[each.spelling], -corpus.frequency(each.term), each.term))
    # Many strings that are no words share a stem with one, so a word that is really there goes first.
    written = [
        word
        for candidate in candidates[:_CANDIDATES_READ]
        if _is_credible(word := _as_written(corpus, candidate, costs), candidate.spelling, typo)
    ]
    return min(written, key=lambda word: costs.get(simplify(word), costs.get(word, math.inf)), default=None)


def _is_credible(written: str, meant: str, typo: str) -> bool:
    """Whether the notes' word is the one meant, or differs from it only in an ending that was typed right."""
    written, meant, typo = map(simplify, (written, meant, typo))
    shared = len(list(takewhile(bool, map(str.__eq__, written, meant))))
    return max(len(written), len(meant)) - shared <= _LONGEST_ENDING and typo.endswith(meant[shared:])


def _slips(typo: str) -> dict[str, int]:
    """What may have been meant, each with how unlikely its slip is."""
    cuts = [(typo[:index], typo[index:]) for index in range(len(typo) + 1)]
    letters = _alphabet_of(simplify(typo)[0])
    # A short word is one changed letter away from many others, and first letters are seldom wrong.
    replaced = (
        left + letter + right[1:]
        for left, right in cuts[1 if len(typo) < 8 else 0 : -1]
        for letter in letters
    )
    doubled = list(_doubled_or_single(typo))
    by_cost = (
        (*doubled, *(left + right[1] + right[0] + right[2:] for left, right in cuts[:-2])),
        (left + letter + right for left, right in cuts for letter in letters),
        (left + right[1:] for left, right in cuts[:-1]),
        replaced,
        (again for once in doubled for again in _doubled_or_single(once)),  # As in "tommorow".
    )
    costs: dict[str, int] = {}
    for cost, spellings in enumerate(by_cost):
        for spelling in spellings:
            costs.setdefault(spelling, cost)
    return costs


def _doubled_or_single(word: str) -> Iterator[str]:
    for index, letter in enumerate(word):
        is_double = word[index + 1 : index + 2] == letter
        yield word[:index] + ("" if is_double else 2 * letter) + word[index + 1 :]


@cache
def _alphabet_of(letter: str) -> str:
    for alphabet in _ALPHABETS:
        if ord(letter) in alphabet:
            return "".join(map(chr, alphabet))
    return string.ascii_lowercase


def _as_written(corpus: Corpus, candidate: _Candidate, costs: dict[str, int]) -> str:
    """The candidate's nearest form in some of the passages that hold it."""
    passages = corpus.postings(((candidate.term,),)).passages
    # Chosen by content and path, since hidden files can change how passages are numbered.
    keys = corpus.vector_keys[passages]
    sample = passages[keys <= np.sort(keys)[:_PASSAGES_READ][-1]].tolist()
    sample.sort(key=lambda passage: corpus.path(corpus.file_of.item(passage)))
    words = sorted({word for each in sample[:_PASSAGES_READ] for word in words_in(corpus.passage_text(each))})
    terms = terms_for(words, candidate.language)
    forms = [word for word, term in zip(words, terms, strict=True) if term == candidate.term]
    return min(
        forms,
        key=lambda form: (costs.get(simplify(form), math.inf), abs(len(form) - len(candidate.spelling))),
        default=candidate.spelling,
    )
