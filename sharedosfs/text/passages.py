"""Cutting a text into passages: whole lines, packed to about 400 characters, within one section."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from sharedosfs.text.formats import org

MAX_PASSAGES = 10_000
TARGET_CHARACTERS = 400
MAX_HEADING_CHARACTERS = 200
_LONGEST_LINE = 700

_HEADING = re.compile(r"(?: {0,3}|\t*- )#{1,6}[ \t]+(\S.*)")  # Logseq writes them as items.
_FENCE = re.compile(r"(?: {0,3}|\t*[- ] )(`{3,}(?=[^`]*$)|~{3,})")


class Layout(Enum):
    """What divides a text into sections."""

    PLAIN = auto()
    MARKDOWN = auto()
    ORG = auto()
    PAGES = auto()  # A line that is one form feed ends each.


class Passage(NamedTuple):
    start: int  # Character offsets into the text.
    end: int
    line: int
    end_line: int
    heading: str
    page: int  # 0 in a file without pages.


def cut(text: str, start: int = 0, layout: Layout = Layout.PLAIN) -> list[Passage]:
    """The passages from `start` on. It stops at one more than MAX_PASSAGES, which shows an excess."""
    return list(islice(_packed(text, start, layout), MAX_PASSAGES + 1))


def _packed(text: str, start: int, layout: Layout) -> Iterator[Passage]:
    """Pack from the top, so that appending to a file changes only its last passage."""
    has_pages, is_markdown, is_org = layout is Layout.PAGES, layout is Layout.MARKDOWN, layout is Layout.ORG
    heading, fence, page = "", "", 1 if has_pages else 0
    first = end = first_line = last_line = -1  # The passage being packed, if first >= 0.
    has_body = False
    for number, line in enumerate(text[start:].split("\n"), text.count("\n", 0, start) + 1):
        offset, start = start, start + len(line) + 1
        is_page_break = has_pages and line == "\f"
        if not is_page_break and (not line or line.isspace()):
            continue
        title = ""
        if is_org and (found := org.HEADING.match(line)):
            title = org.title_of_heading(found[1])
        elif is_markdown and line[0] in " #`~-\t":
            if marks := _FENCE.match(line):
                fence = "" if fence and marks[1].startswith(fence) else fence or marks[1]
            elif not fence and (found := _HEADING.match(line)):
                title = found[1]
        for left, right in _pieces(line) if len(line) > _LONGEST_LINE else ((0, len(line)),):
            is_full = offset + right - first > (TARGET_CHARACTERS if has_body else 2 * _LONGEST_LINE)
            if first >= 0 and (is_full or is_page_break or (title and has_body)):
                yield Passage(first, end, line=first_line, end_line=last_line, heading=heading, page=page)
                first, has_body = -1, False
            if is_page_break:
                page += 1
                break
            if first < 0:
                first, first_line = offset + left, number
            end, last_line = offset + right, number
            if title:
                heading = title[:MAX_HEADING_CHARACTERS].rstrip("# \t") or title[:1]
            else:
                has_body = True
    if first >= 0:
        yield Passage(first, end, line=first_line, end_line=last_line, heading=heading, page=page)


def _pieces(line: str) -> Iterator[tuple[int, int]]:
    """A long line in pieces that end with a sentence, or failing that a word."""
    left = 0
    while len(line) - left > _LONGEST_LINE:
        window = (left + TARGET_CHARACTERS // 2, left + TARGET_CHARACTERS + 100)
        right = max(line.rfind(mark, *window) for mark in (". ", "? ", "! ", "。")) + 1
        right = right or max(line.rfind(" ", *window), line.rfind(",", *window)) + 1 or window[1]
        yield left, right
        left = right
    yield left, len(line)
