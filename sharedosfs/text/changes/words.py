"""Reads lines as words, so that spacing, wrapping, list marks and emphasis make no difference."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

#: A line of fewer words tells too little, and is known only beside its neighbours or in its own file.
TELLING_WORDS = 4
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+"
_LIST_MARK = r"[\s>]*(?:(?:[-*+]|\d{1,4}[.)])\s+(?:\[[ xX]\]\s)?)?"


class Word(NamedTuple):
    text: str
    #: Where it is: the line's index, and its characters there.
    line: int
    start: int
    end: int


def words_of(line: str) -> tuple[str, ...]:
    return tuple(re.compile(_WORD).findall(line, _after_list_mark(line)))


def phrase_of(words: Iterable[str]) -> str:
    """One phrase contains another only by whole words."""
    return f" {' '.join(words)} "


def all_words(lines: Iterable[str]) -> str:
    return phrase_of(word for line in lines for word in words_of(line))


def placed_words(lines: Sequence[str], indexes: Sequence[int]) -> Iterator[Word]:
    for index in indexes:
        for found in re.compile(_WORD).finditer(lines[index], _after_list_mark(lines[index])):
            yield Word(found[0], index, *found.span())


def cut_out(line: str, starts: set[int]) -> str:
    """The line without the words that start there, and their signs. Empty if no word is left."""
    words = list(placed_words([line], [0]))
    if starts.issuperset(word.start for word in words):
        return ""
    bare, kept = line.rstrip("\r\n"), []
    for piece in re.finditer(r"\s*\S+", bare):
        inside = [word for word in words if piece.start() <= word.start < piece.end()]
        cut = [word for word in inside if word.start in starts]
        if len(cut) < len(inside) or not inside:
            gone = {place for word in cut for place in range(word.start, word.end)}
            kept.append("".join(bare[place] for place in range(*piece.span()) if place not in gone))
    indent = bare[: len(bare) - len(bare.lstrip())]
    return indent + "".join(kept).lstrip() + line[len(bare) :]


def _after_list_mark(line: str) -> int:
    found = re.match(_LIST_MARK, line)
    return found.end() if found else 0
