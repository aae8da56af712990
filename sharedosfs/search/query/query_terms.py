"""A query's words as the terms of one corpus: in each of its languages, and with typos corrected."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import islice, product
from math import prod

from sharedosfs.search.index.corpus import Corpus, Forms, Phrase
from sharedosfs.search.index.terms import is_stop_word, lower_case, simplify, terms_for, words_in
from sharedosfs.search.query.parser import Query, Words, words_of
from sharedosfs.search.query.spelling import correct
from sharedosfs.text.languages import ENGLISH, Language, language_of_word

MAX_WORDS = 64
_MAX_CORRECTED = 4
_MAX_SPELLINGS = 256
_LONGEST_WORD = 40
_SHORTEST_PART = 5
#: What a word counts for if it is only a guess, or is on a stop list too sweeping to be obeyed.
_DOUBTFUL = 0.5
_QUESTION = re.compile(r"\S+\s.*[?؟？]\s*$", re.DOTALL)


class Wording:
    """What one query looks up in one corpus."""

    def __init__(self, corpus: Corpus, query: Query, is_common: Callable[[str], bool]) -> None:
        """`is_common` tells a well-known word, which is no typo even if no file holds it."""
        self._corpus = corpus
        self._known_forms: dict[tuple[object, ...], Forms] = {}
        typed = list(dict.fromkeys(words for chunk in query.text.split() for words in words_of(chunk)))
        single = [words[0] for words in typed if len(words) == 1][: 2 * MAX_WORDS]
        firsts = [words[0] for words in typed[: 2 * MAX_WORDS]]
        corpus.forget_terms()
        corpus.look_up(term for word in firsts for term in self._forms(word))
        self.language = self._language_of(firsts)
        exact = {word for words in query.wanted.phrases for word in words}
        absent = self._longest_absent([word for word in single if word not in exact], is_common)
        self._corrections = {word: meant for word in absent if (meant := correct(corpus, word))}
        #: The query's text as it is searched for.
        self.text = " ".join(map(self._corrected, query.text.split())) if self._corrections else query.text
        self.required = list(map(self.phrase, query.wanted.phrases))
        self.excluded = [tuple(map(self._forms, words)) for words in query.unwanted.phrases]
        # A question may quote a title or a remark from memory.
        if self.required and _QUESTION.match(query.text) and len(typed) > len(exact) + 1:
            self.required = [phrase for phrase in self.required if len(corpus.files_holding(phrase))]
        self.is_altered = bool(self._corrections) or len(self.required) < len(query.wanted.phrases)
        telling = [
            words for words in typed if not (self.language is ENGLISH and is_stop_word(" ".join(words)))
        ]
        #: What is matched by keyword, in order, each with how much it counts.
        self.words = {self.phrase(words): self._weight(words) for words in (telling or typed)[:MAX_WORDS]}
        self.words |= dict.fromkeys(self.required, 1.0)
        if self.language is not ENGLISH or ENGLISH not in corpus.languages:
            for word in (word for word in absent if word not in self._corrections):
                for part in self._parts_present(word):
                    self.words.setdefault(self.phrase((part,)), _DOUBTFUL)

    def phrase(self, words: Words) -> Phrase:
        return tuple(self._forms(self._corrections.get(word, word)) for word in words)

    def _weight(self, words: Words) -> float:
        # In a language with many endings, an absent word is more often a rare form than a typo.
        is_guess = self.language is not ENGLISH and not self._corrections.keys().isdisjoint(words)
        return _DOUBTFUL if is_guess or "".join(words) in _stop_list(self.language) else 1.0

    def _corrected(self, chunk: str) -> str:
        for word in words_in(chunk):
            if word in self._corrections:
                chunk = lower_case(chunk).replace(word, self._corrections[word])
        return chunk

    def _forms(self, word: str, languages: Iterable[Language] = ()) -> Forms:
        if (key := (word, *languages)) not in self._known_forms:
            readers = {language_of_word(word, language) for language in languages or self._corpus.languages}
            terms = {term for reader in readers for term in _terms_of_spellings(word, reader)}
            self._known_forms[key] = tuple(sorted(terms))
        return self._known_forms[key]

    def _is_present(self, word: str, languages: Iterable[Language] = ()) -> bool:
        return any(map(self._corpus.holds, self._forms(word, languages)))

    def _language_of(self, words: Sequence[str]) -> Language:
        """The language that accounts for most words, English first. A query is too short to detect."""
        if self._corpus.languages == [ENGLISH]:
            return ENGLISH

        def is_in(language: Language, word: str) -> bool:
            if language is ENGLISH:
                return word.isascii() and (is_stop_word(word) or self._is_present(word, [ENGLISH]))
            is_own = language_of_word(word, language) is language or not word.isascii()
            return (is_own or word.isdigit()) and (
                word in _stop_list(language) or self._is_present(word, [language])
            )

        if all(is_in(ENGLISH, word) for word in words):
            return ENGLISH
        return max(
            (ENGLISH, *self._corpus.languages),
            key=lambda language: (
                len([word for word in words if is_in(language, word)]),
                language is ENGLISH,
                len([word for word in words if language_of_word(word, language) is language]),
            ),
        )

    def _longest_absent(self, words: Sequence[str], is_common: Callable[[str], bool]) -> list[str]:
        stop_list = _stop_list(self.language)
        absent = [
            word
            for word in words
            if not (is_stop_word(word) or word in stop_list or self._is_present(word) or is_common(word))
        ]
        return sorted(absent, key=len, reverse=True)[:_MAX_CORRECTED]

    def _parts_present(self, word: str) -> list[str]:
        """A word's longest start and end that the corpus holds: halves of a compound, or a missed stem."""
        if not word.isalpha() or len(word) > _LONGEST_WORD:
            return []
        lengths = range(len(word) - 1, _SHORTEST_PART - 1, -1)
        starts, ends = (word[:length] for length in lengths), (word[-length:] for length in lengths)
        return [part for parts in (starts, ends) for part in islice(filter(self._is_present, parts), 1)]


@cache
def _stop_list(language: Language) -> frozenset[str]:
    """The commonest words of a language other than English, whose own are marked in the index."""
    if language is ENGLISH:
        return frozenset()
    from stopwordsiso import stopwords

    return frozenset(map(lower_case, stopwords(language.codes.split())))


@lru_cache(1024)
def _terms_of_spellings(word: str, language: Language) -> frozenset[int]:
    """A word's terms however its accents are typed. A stemmer takes "ée" off a French word, but not "ee"."""
    if not language.accents or len(word) > _LONGEST_WORD:
        return frozenset(terms_for([word], language))
    choices = [[plain, *_accented(language).get(plain, ())] for plain in simplify(word)]
    for letters in choices:  # The ending matters most.
        if prod(map(len, choices)) > _MAX_SPELLINGS:
            del letters[1:]
    return frozenset(terms_for([word, *map("".join, product(*choices))], language))


@cache
def _accented(language: Language) -> dict[str, list[str]]:
    """A language's letters with accents, by the plain letter."""
    letters: dict[str, list[str]] = {}
    for letter in language.accents:
        letters.setdefault(simplify(letter), []).append(letter)
    return letters
