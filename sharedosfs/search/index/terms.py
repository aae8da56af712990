"""Text to terms. A term is the 64-bit hash of a folded, stemmed word, or of one character of a
script that is written without spaces. Its lowest bit is set for a stop word."""

import re
import struct
import threading
import unicodedata
from hashlib import blake2b

import Stemmer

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
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u00ad\u200b-\u200d]")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "ı": "i"})
_CACHED_CHUNKS = 40_000
_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_lock = threading.Lock()


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little")


def fold(text: str) -> str:
    """Drop the differences of case, accent, width and Unicode form."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)


def is_stop_word(term: int) -> bool:
    return bool(term & 1)


def terms_of(text: str) -> tuple[int, ...]:
    packed = packed_terms(text)
    return struct.unpack(f"<{len(packed) // 8}Q", packed)


def packed_terms(text: str) -> bytes:
    """The terms of a text in order, as little-endian 64-bit numbers."""
    return b"".join(map(_chunks.__getitem__, text.split()))


def _term(word: str) -> int:
    with _stemmer_lock:
        stem: str = _stemmer.stemWord(_IRREGULAR.get(word, word))
    return digest(stem) & ~1 | (word in _STOP_WORDS)


class _Chunks(dict[str, bytes]):
    """What stands between two spaces repeats so often that looking it up is most of tokenizing."""

    def __missing__(self, chunk: str) -> bytes:
        packed = b"".join(
            _term(word).to_bytes(8, "little")
            for word in _WORD.findall(_NOT.sub(" not", _COLOURS.sub("", fold(chunk))))
        )
        if len(chunk) <= 40:
            if len(self) >= _CACHED_CHUNKS:
                self.clear()
            self[chunk] = packed
        return packed


_chunks = _Chunks()
