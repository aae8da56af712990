"""Characters that a person would not see, though a model reads them and a terminal may obey them."""

import re
import unicodedata

# Controls but the tab and line ends, Unicode's default-ignorable code points, the line and paragraph
# separators, the annotation marks, the blank Braille cell, and bytes that are not text.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    "\u200b-\u200f\u2028-\u202e\u2060-\u206f\u2800\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_JOINERS = "\u200c\u200d"
_EMOJI_STYLES = "\ufe0e\ufe0f"


def has_invisible(text: str) -> bool:
    return any(not _shapes_its_neighbour(match) for match in _INVISIBLE.finditer(text))


def reveal(text: str) -> str:
    """Write each invisible character as its code point, such as `<U+200B>`."""
    return _INVISIBLE.sub(
        lambda match: match[0] if _shapes_its_neighbour(match) else f"<U+{ord(match[0]):04X}>", text
    )


def _shapes_its_neighbour(match: re.Match[str]) -> bool:
    """Emoji, and scripts such as Persian and Hindi, need single joiners and selectors, to visible effect."""
    before = match.string[max(0, match.start() - 2) : match.start()]
    if match[0] in _EMOJI_STYLES:
        return _is_symbol(before[-1:]) or match.string.startswith("\u20e3", match.end())
    if match[0] in _JOINERS and before:
        joined = before[0] if before[-1] in _EMOJI_STYLES else before[-1]
        return _is_symbol(joined) or ("\u0600" <= joined <= "\u0dff" and not _INVISIBLE.match(joined))
    return False


def _is_symbol(character: str) -> bool:
    return not character.isascii() and unicodedata.category(character)[0] in "SP"
