"""Text to terms. A term is the 64-bit hash of a word's stem and language, or of one character of a
script that is written without spaces. Its lowest bit is set for an English stop word."""

import re
import struct
import threading
import unicodedata
from collections.abc import Iterable
from functools import cache
from hashlib import blake2b

import Stemmer

from sharedosfs.text.formats.office import SOFT_HYPHEN
from sharedosfs.text.languages import ENGLISH, Language, language_of_word

BOUNDARY = 1  # Stands between fields and files, so that no phrase spans them.

_STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be been before being both but by can
    could d did do does doing during each for from had has have having he her here hers him
    his how i if in into is it its just ll m me more most my no nor not of on or other our
    re s she should so some such t than that the their them then there these they this those
    through to too ve very was we were what when where which while who whom whose why will
    with would you your""".split()  # noqa: SIM905
)
# Forms that a stemmer cannot reach. A question says "did she buy" where the note says "bought".
_IRREGULAR = {
    form: forms.split("/")[0]
    for forms in """become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came dig/dug draw/drew/drawn
    drink/drank drive/drove/driven eat/ate/eaten fall/fell/fallen feed/fed feel/felt
    fight/fought find/found fly/flew/flown foot/feet forget/forgot/forgotten
    freeze/froze/frozen get/got/gotten give/gave/given go/went/gone/goes grow/grew/grown
    hang/hung hear/heard hide/hid/hidden hold/held keep/kept know/knew/known learn/learnt
    lend/lent lose/lost make/made man/men mean/meant meet/met mouse/mice pay/paid
    ride/rode/ridden run/ran say/said see/saw/seen seek/sought sell/sold send/sent
    show/shown sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood
    steal/stole/stolen swim/swam take/took/taken teach/taught tell/told think/thought
    throw/threw/thrown tooth/teeth understand/understood wake/woke wear/wore/worn win/won
    woman/women write/wrote/written""".split()  # noqa: SIM905
    for form in forms.split("/")
}
# Thai and Lao, Myanmar, Khmer, kana, Han, Hangul.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # Their vowel signs are not \w.
UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_INDIC}])+(?:(?:\+\+|#)(?![a-z]))?")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")  # In logs.
_NOT = re.compile(r"(?:\b(?:wo|ca))?n['’]t\b")
# Hebrew's hyphen and punctuation stand among its points.
_HEBREW_POINTS = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
_ACCENTS = re.compile(f"[\u0300-\u036f{_HEBREW_POINTS}\u064b-\u065f\u00ad\u200b-\u200d]")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "ı": "i"})
_CASE_CHANGE = re.compile(r"[A-Z](?:(?<=[a-z0-9][A-Z])|(?<=[A-Z][A-Z])(?=[a-z]{2}))")
_PART_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|\u00ad")
_PLAIN_WORD = re.compile(r"[^\W_]+(?:\u00ad[^\W_]+)*")
_PUNCTUATION = '.,;:!?()"*'
_PACKED_BOUNDARY = BOUNDARY.to_bytes(8, "little")
_CACHED_CHUNKS = 40_000
_stemmer_lock = threading.Lock()


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little")


def simplify(text: str) -> str:
    """The text without differences of case, accent, width and Unicode form."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)


def lower_case(text: str) -> str:
    """The text without differences of case, width and Unicode form. Its letters keep their accents."""
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()))


def words_in(text: str) -> list[str]:
    """In lower case. Where a script has no spaces, each character is one."""
    return _WORD.findall(_NOT.sub(" not", _COLOURS.sub("", lower_case(text))))


def is_stop_word(word: str) -> bool:
    return word in _STOP_WORDS


def is_stop_term(term: int) -> bool:
    return bool(term & 1)


def term_of(word: str, language: Language) -> int:
    """The term of a word from `words_in`, as the stemmer of `language` reads it."""
    word = word if language.accents else simplify(word)
    with _stemmer_lock:
        stem: str = _stemmer(language).stemWord(_IRREGULAR.get(word, word) if language is ENGLISH else word)
    if language is ENGLISH:
        return digest(stem) | 1 if word in _STOP_WORDS else digest(stem) & ~1
    # The language is part of the term, or German's stem of "mother" would find an English "moth".
    return digest(f"{language.stemmer} {simplify(stem)}") & ~1


def terms_for(words: Iterable[str], language: Language) -> list[int]:
    return [term_of(word, language) for word in words]


def terms_of(text: str, language: Language = ENGLISH) -> tuple[int, ...]:
    packed = packed_terms(text, language)
    return struct.unpack(f"<{len(packed) // 8}Q", packed)


def packed_terms(text: str, language: Language = ENGLISH) -> bytes:
    """The terms of a text in order, as little-endian 64-bit numbers."""
    return b"".join(map(_chunks_of(language).__getitem__, text.split()))


def packed_parts(text: str, language: Language) -> bytes:
    """The further terms of words such as fetchInvoices. They follow a text's own, to leave phrases whole."""
    if not _has_parts(text):
        return b""
    compounds = (word for word in _PLAIN_WORD.findall(text) if _has_parts(word))
    return b"".join(
        _PACKED_BOUNDARY + packed_terms(_PART_START.sub(" ", word), language) for word in compounds
    )


def packed_names(names: Iterable[str], language: Language) -> bytes:
    """The terms of a file's names, set apart from one another and from what stands around them."""
    packed = (packed_terms(name, language) + packed_parts(name, language) for name in names)
    return _PACKED_BOUNDARY.join((b"", *packed, b""))


def _has_parts(text: str) -> bool:
    return SOFT_HYPHEN in text or _CASE_CHANGE.search(text) is not None


@cache
def _stemmer(language: Language) -> Stemmer.Stemmer:
    return Stemmer.Stemmer(language.stemmer, 0)


class _Chunks(dict[str, bytes]):
    """What stands between two spaces repeats so often that looking it up is most of tokenizing."""

    held = 0  # By all languages together.

    def __init__(self, language: Language) -> None:
        self._language = language

    def __missing__(self, chunk: str) -> bytes:
        bare = chunk.strip(_PUNCTUATION).lower()
        if not (bare.isascii() and bare.isalpha()):
            packed = b"".join(map(self._packed_word, words_in(chunk)))
        elif bare == chunk:
            packed = self._packed_word(bare)
        else:
            packed = self[bare]
        if len(chunk) <= 40:
            _Chunks.held += 1
            if _Chunks.held > _CACHED_CHUNKS:
                _Chunks.held = 0
                _chunks_of.cache_clear()
            self[chunk] = packed
        return packed

    def _packed_word(self, word: str) -> bytes:
        return term_of(word, language_of_word(word, self._language)).to_bytes(8, "little")


_chunks_of = cache(_Chunks)
