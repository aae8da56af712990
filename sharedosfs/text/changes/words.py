"""Reads lines as words, so that spacing, wrapping, list marks and emphasis make no difference."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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


def placed_words(lines: Sequence[str], indexes: Sequence[int]) -> Iterator[Word]:
    for index in indexes:
        for found in re.compile(_WORD).finditer(lines[index], _after_list_mark(lines[index])):
            yield Word(found[0], index, *found.span())


def _after_list_mark(line: str) -> int:
    found = re.match(_LIST_MARK, line)
    return found.end() if found else 0
