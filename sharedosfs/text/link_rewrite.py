"""Rewrites a note's link targets, and leaves every other byte as it is."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from sharedosfs.text.decoding import ExactText, UnreadableError, suffix_of
from sharedosfs.text.document import PAGE_SUFFIXES, Document, read_document
from sharedosfs.text.links import Link

# Whatever looks like a link's target. The parser says which of them are.
_WIKILINK = r"\[\[ *(?P<plain>[^\[\]\r\n|#]{0,499}?[^\[\]\s|#\\])(?= *(?:\\{0,2}\||#|\]\]))"
_ADDRESS = (
    r"\](?:\(|:)\s{0,99}(?:<(?P<bracketed>[^<>\r\n#]{1,2000})"
    r"|(?P<address>(?:[^\s()\[#\\]|\\[()]|\([^\s()#]{0,200}\)){1,2000}+))"
)
_IN_MARKDOWN = re.compile(f"{_WIKILINK}|{_ADDRESS}")
_IN_JSON = re.compile(rf'"file"\s*:\s*"(?P<file>(?:[^"\\]|\\.)++)|{_WIKILINK}|{_ADDRESS}')
_IN_ORG = re.compile(r"\[\[(?:file:)?(?P<plain>[^\[\]\r\n]{1,500}?)(?=::|\])")
_IN_HTML = re.compile(r"""\bhref\s*=\s*["']?(?P<address>[^"'#<>\r\n]{1,2000})""", re.IGNORECASE)
_MARK = "xlinkx"
_MARKED = re.compile(rf"(.*){_MARK}(\d+)", re.DOTALL)
_UNSAFE_IN_ADDRESS = re.compile(r"""[\s%#?()<>"'&\\:]""")
_ESCAPED_NON_ASCII = re.compile(r"%[89A-Fa-f][0-9A-Fa-f]")


class _Place(NamedTuple):
    start: int
    end: int
    form: str  # The name of the group that matched.


def retarget(name: str, content: bytes, new_target: Callable[[Link], str | None]) -> bytes:
    """A file's content with each link given the target that `new_target` returns for it, if any.

    Raises UnreadableError if that cannot be done exactly.
    """
    file = ExactText(content)
    places = _places_in(name, file.text)
    spellings = {
        places[number]: _spelled(name, target, places[number], file.text)
        for number, link in _true_links(name, file.text, places)
        if (target := new_target(link)) is not None
    }
    result = _replaced(file.text, spellings)
    _check(_read(name, file.text), _read(name, result), new_target)
    return file.saved(result)


def _places_in(name: str, text: str) -> list[_Place]:
    patterns = dict.fromkeys(PAGE_SUFFIXES, _IN_HTML) | {
        "org": _IN_ORG,
        "canvas": _IN_JSON,
        "ipynb": _IN_JSON,
    }
    matches = patterns.get(suffix_of(name), _IN_MARKDOWN).finditer(text)
    return [_Place(*match.span(form), form=form) for match in matches if (form := match.lastgroup)]


def _true_links(name: str, text: str, places: list[_Place]) -> Iterator[tuple[int, Link]]:
    """Each place that holds a link, by its number. All are numbered in the text, and the parser is asked."""
    numbered = {
        place: f"{text[place.start : place.end]}{_MARK}{number}" for number, place in enumerate(places)
    }
    for link in _read(name, _replaced(text, numbered)).links:
        if (marked := _MARKED.fullmatch(link.target)) and int(marked[2]) < len(places):
            yield int(marked[2]), link._replace(target=marked[1].strip())


def _spelled(name: str, target: str, place: _Place, text: str) -> str:
    """A target as it must be written in some place, in the manner of the one that stands there."""
    if place.form == "bracketed":
        target = re.sub(r"[%#<>\\]", lambda unsafe: quote(unsafe[0]), target)
    elif place.form == "address" and _ESCAPED_NON_ASCII.search(text, place.start, place.end):
        target = quote(target)
    elif place.form == "address":
        target = _UNSAFE_IN_ADDRESS.sub(lambda unsafe: quote(unsafe[0]), target)
    return json.dumps(target, ensure_ascii=False)[1:-1] if suffix_of(name) in ("canvas", "ipynb") else target


def _replaced(text: str, spellings: dict[_Place, str]) -> str:
    pieces: list[str] = []
    position = 0
    for place in sorted(spellings):
        pieces += (text[position : place.start], spellings[place])
        position = place.end
    return "".join((*pieces, text[position:]))


def _check(before: Document, after: Document, new_target: Callable[[Link], str | None]) -> None:
    expected = [new_target(link) or link.target for link in before.links]
    if [link.target for link in after.links] != expected or after.problem != before.problem:
        raise UnreadableError("the new name cannot be written in this kind of link")


def _read(name: str, text: str) -> Document:
    content = text.encode(errors="replace")
    return read_document((name,), len(content), lambda limit: content[:limit])
