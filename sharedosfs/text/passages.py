"""Cutting a text into passages: whole lines, packed to about 400 characters, within one section."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

MAX_PASSAGES = 10_000
TARGET_CHARACTERS = 400
MAX_HEADING_CHARACTERS = 200
_LONGEST_LINE = 700

_HEADING = re.compile(r" {0,3}#{1,6}[ \t]+(\S.*)")
_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})")


class Passage(NamedTuple):
    start: int  # Character offsets into the text.
    end: int
    line: int
    end_line: int
    heading: str
    page: int  # 0 in a file without pages.


def cut(text: str, start: int = 0, *, has_headings: bool = False, has_pages: bool = False) -> list[Passage]:
    """At most one more than MAX_PASSAGES, so that the caller can tell that there were too many."""
    return list(islice(_packed(text, start, has_headings, has_pages), MAX_PASSAGES + 1))


def _packed(text: str, start: int, has_headings: bool, has_pages: bool) -> Iterator[Passage]:
    """Pack from the top, so that appending to a file changes only its last passage."""
    heading, fence, page = "", "", int(has_pages)
    first = end = first_line = last_line = -1  # The passage being packed, if first >= 0.
    has_body = False
    for number, line in enumerate(text[start:].split("\n"), text.count("\n", 0, start) + 1):
        offset, start = start, start + len(line) + 1
        is_page_break = has_pages and line == "\f"
        if not is_page_break and (not line or line.isspace()):
            continue
        title = None
        if has_headings and line[0] in " #`~":
            if marks := _FENCE.match(line):
                fence = "" if fence and marks[1].startswith(fence) else fence or marks[1]
            elif not fence:
                title = _HEADING.match(line)
        for left, right in _pieces(line):
            is_full = offset + right - first > (TARGET_CHARACTERS if has_body else 2 * _LONGEST_LINE)
            if first >= 0 and (is_full or is_page_break or (title and has_body)):
                yield Passage(first, end, first_line, last_line, heading, page)
                first, has_body = -1, False
            if is_page_break:
                page += 1
                break
            if first < 0:
                first, first_line = offset + left, number
            end, last_line = offset + right, number
            if title:
                heading = title[1][:MAX_HEADING_CHARACTERS].rstrip("# \t") or title[1][:1]
            else:
                has_body = True
    if first >= 0:
        yield Passage(first, end, first_line, last_line, heading, page)


def _pieces(line: str) -> Iterator[tuple[int, int]]:
    """A whole line, or a long one in pieces that end with a sentence, or failing that a word."""
    left = 0
    while len(line) - left > _LONGEST_LINE:
        window = (left + TARGET_CHARACTERS // 2, left + TARGET_CHARACTERS + 100)
        right = max(line.rfind(mark, *window) for mark in (". ", "? ", "! ", "。")) + 1
        right = right or max(line.rfind(" ", *window), line.rfind(",", *window)) + 1 or window[1]
        yield left, right
        left = right
    yield left, len(line)
