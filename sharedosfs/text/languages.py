"""The languages that search can stem, and which of them a text is written in."""

import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

_SHORT_TEXT = 600  # Characters. CLD2 may overlook the second language of a shorter text.
_SHORTEST_SENTENCE = 12
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|[。؟।]|$)", re.MULTILINE)
# CLD2 refuses control characters and noncharacters.
_CONTROLS = bytes(32 if byte < 32 or byte == 127 else byte for byte in range(256))
_NONCHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_REFUSED = re.compile(f"[\x80-\x9f\ud800-\udfff\ufdd0-\ufdef{_NONCHARACTERS}]")
_LETTER = re.compile(r"[^\W\d_]")


@dataclass(frozen=True, eq=False)
class Language:
    stemmer: str  # Snowball's name for it.
    codes: str  # CLD2's.
    scripts: str = "LATIN"  # As Unicode's names of letters start.
    accents: str = ""  # The accented letters that its stemmer must see.


ENGLISH = Language("english", "en sco")
#: Not English, and without a stemmer of its own.
OTHER = Language("", "", scripts="")
#: Index files hold positions in this list, so add to its end.
LANGUAGES = (
    ENGLISH,
    OTHER,
    Language("arabic", "ar", "ARABIC"),
    Language("armenian", "hy", "ARMENIAN"),
    Language("basque", "eu"),
    Language("catalan", "ca", accents="àçéèíïóòú"),
    Language("czech", "cs", accents="áčéěíňřšťůýž"),
    Language("danish", "da", accents="øå"),
    Language("dutch", "nl"),
    Language("esperanto", "eo"),
    Language("estonian", "et", accents="äõöü"),
    Language("finnish", "fi", accents="äö"),
    Language("french", "fr", accents="âçéèîï"),
    Language("german", "de"),
    Language("greek", "el", "GREEK"),
    Language("hindi", "hi", "DEVANAGARI"),
    Language("hungarian", "hu", accents="áéíóöőúüű"),
    Language("indonesian", "id ms"),
    Language("irish", "ga", accents="áéíóú"),
    Language("italian", "it", accents="àèìòù"),
    Language("lithuanian", "lt", accents="ąčęėįšųūž"),
    Language("nepali", "ne", "DEVANAGARI"),
    Language("norwegian", "no nn", accents="øå"),
    Language("persian", "fa", "ARABIC"),
    Language("polish", "pl", accents="ąćęłńóśźż"),
    Language("portuguese", "pt gl", accents="áâãçéêíóõ"),
    Language("romanian", "ro", accents="ăâîșț"),
    Language("russian", "ru", "CYRILLIC", accents="й"),
    Language("serbian", "sr hr bs sr-ME", "LATIN CYRILLIC", accents="čćđšž"),
    Language("spanish", "es", accents="áéíóú"),
    Language("swedish", "sv", accents="äåö"),
    Language("tamil", "ta", "TAMIL"),
    Language("turkish", "tr", accents="çğıöşü"),
    Language("yiddish", "yi", "HEBREW"),
)
_BY_CODE = {code: language for language in LANGUAGES for code in language.codes.split()}
_COMMONEST_IN_SCRIPT = {
    _BY_CODE[code].scripts: _BY_CODE[code] for code in ("ar", "el", "hi", "hy", "ru", "ta")
}


class Stretch(NamedTuple):
    start: int  # It runs to the next one's start.
    language: Language


def stretches_of(text: str) -> list[Stretch]:
    """Where each language starts. The first stretch starts at 0, and a text in one language has no other."""
    found = _detect(text)
    if len(found) == 1 and len(text) > _SHORT_TEXT:
        return [Stretch(0, found[0])]
    stretches: list[Stretch] = []
    for sentence in _SENTENCE.finditer(text):
        own = _detect(sentence[0]) if len(sentence[0]) >= _SHORTEST_SENTENCE else []
        # Among many sentences some are always mistaken, so a long text has to confirm the language.
        is_credible = own and (len(text) <= _SHORT_TEXT or own[0] in found)
        if is_credible and not (stretches and stretches[-1].language is own[0]):
            stretches.append(Stretch(sentence.start() if stretches else 0, own[0]))
    return stretches or [Stretch(0, found[0] if found else _by_script(text))]


def language_of_word(word: str, around: Language) -> Language:
    """Whose stemmer suits a word in a text of some language. It may be in another script, as names are."""
    script = _script_of(word[0])
    if not script or (not word.isalpha() and any(map(str.isdigit, word))):
        return ENGLISH
    return around if script in around.scripts else _COMMONEST_IN_SCRIPT.get(script, ENGLISH)


def _detect(text: str) -> list[Language]:
    """The commonest first. Empty if the text is too short to tell."""
    import pycld2

    content = (text if text.isascii() else _REFUSED.sub(" ", text)).encode().translate(_CONTROLS)
    _, _, guesses = pycld2.detect(content, isPlainText=True)
    return list(dict.fromkeys(_BY_CODE.get(code, OTHER) for _, code, _, _ in guesses if code != "un"))


def _by_script(text: str) -> Language:
    letters = _LETTER.findall(text[:200])
    return ENGLISH if 2 * sum(map(str.isascii, letters)) >= len(letters) else OTHER


def _script_of(letter: str) -> str:
    return "LATIN" if letter.isascii() else unicodedata.name(letter, "").partition(" ")[0]
