"""Unified hunks as rows for a page, with the words that changed picked out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from sharedosfs.text.changes.diff import diff
from sharedosfs.text.invisible import reveal

_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_REVEALED = r"<U\+[0-9A-F]{4,6}>"
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(rf"{_REVEALED}|[^\W\u3040-\u30ff\u3400-\u9fff]+|[ \t]+|.", re.DOTALL)
_KINDS = {" ": "same", "-": "removed", "+": "added"}
_MOST_WORDS_COMPARED = 20_000
#: With less of their text in common, lines were replaced and not edited.
_LEAST_IN_COMMON = 0.3
#: How many characters stay on each side of what is left out.
_CONTEXT = 120
_STEM = 5


class Piece(NamedTuple):
    text: str
    #: Empty, "changed", "invisible" or "found".
    mark: str = ""


@dataclass
class Row:
    #: same, removed, added or remark.
    kind: str
    number: int | None
    text: str
    pieces: list[Piece] = field(default_factory=list)


class Hunk(NamedTuple):
    n: int
    rows: list[Row]
    #: False if only its start is here.
    is_whole: bool


class Diff(NamedTuple):
    hunks: list[Hunk]
    #: False if the room ran out.
    is_whole: bool


class Room(NamedTuple):
    lines: int
    characters: int


IN_A_LIST = Room(lines=60, characters=12_000)
ON_ITS_OWN = Room(lines=5_000, characters=1_000_000)


def lay_out(hunks: Sequence[str], room: Room) -> Diff:
    """As much of the hunks as there is room for. Long stretches that have not changed are cut short."""
    shown: list[Hunk] = []
    for n, text in enumerate(hunks, 1):
        lines = text[: ON_ITS_OWN.characters].removesuffix("\n").split("\n")
        if shown and len(lines) > room.lines and room.lines < 10:
            return Diff(shown, is_whole=False)
        is_whole = len(text) <= ON_ITS_OWN.characters and len(lines) <= room.lines
        rows, left = _rows(lines[: room.lines]), room.characters
        for row in rows:
            for index, piece in enumerate(row.pieces):
                row.pieces[index] = piece._replace(text=piece.text[: max(left, 0)])
                left -= len(piece.text)
        shown.append(
            Hunk(n, [row for row in rows if not row.pieces or row.pieces[0].text], is_whole and left >= 0)
        )
        if not shown[-1].is_whole:
            return Diff(shown, is_whole=False)
        room = Room(room.lines - len(lines), left)
    return Diff(shown, is_whole=True)


def with_words_marked(text: str, query: str) -> list[Piece]:
    """A search's snippet. A word is marked if it starts like one of the query's."""
    starts = {word[:_STEM] for word in re.findall(r"\w{3,}", query.casefold())}
    parts = re.split(r"(\w+)", text)
    return [Piece(part, "found" if part.casefold()[:_STEM] in starts else "") for part in parts if part]


def hunks_in(patch: str) -> list[str]:
    """Of what `mountctl diff` prints. A patch without hunks is one remark."""
    before, *hunks = re.split(r"^(?=@@ )", reveal(patch.replace("\r\n", "\n")), flags=re.MULTILINE)
    return hunks or ([f"\\ {before}"] if before else [])


def _rows(lines: Iterable[str]) -> list[Row]:
    rows, old, new = [], 0, 0
    for line in filter(None, lines):
        kind = _KINDS.get(line[0], "remark")
        if header := _HEADER.match(line):
            old, new = int(header[1]), int(header[2])
        elif kind == "remark":
            rows.append(Row(kind, None, line.removeprefix("\\ ")))
        else:
            rows.append(Row(kind, old if kind == "removed" else new, line[1:]))
            old += 0 if kind == "added" else 1
            new += 0 if kind == "removed" else 1
    for row in rows:
        row.pieces = pieces_of(_shortened(row.text) if row.kind == "same" else row.text)
    for is_same, group in groupby(rows, lambda row: row.kind == "same"):
        if not is_same:
            run = list(group)
            _mark_words([r for r in run if r.kind == "removed"], [r for r in run if r.kind == "added"])
    return rows


def _shortened(text: str) -> str:
    return text if len(text) <= 3 * _CONTEXT else f"{text[:_CONTEXT]} […] {text[-_CONTEXT:]}"


def pieces_of(text: str, mark: str = "") -> list[Piece]:
    """Text whose invisible characters have been revealed, with those set apart."""
    parts = re.split(f"({_REVEALED})", text)
    return [Piece(part, "invisible" if n % 2 else mark) for n, part in enumerate(parts) if part]


def _mark_words(removed: list[Row], added: list[Row]) -> None:
    old, new = (_WORD.findall("\n".join(row.text for row in side)) for side in (removed, added))
    if not (old and new) or (len(old) + len(new) > _MOST_WORDS_COMPARED and len(removed) + len(added) > 2):
        return
    edits = diff(old, new)
    gone = {index for edit in edits for index in range(edit.old_start, edit.old_stop)}
    come = {index for edit in edits for index in range(edit.new_start, edit.new_stop)}
    common = sum(len(word.strip()) for index, word in enumerate(old) if index not in gone)
    if common >= _LEAST_IN_COMMON * min(sum(len(word.strip()) for word in side) for side in (old, new)):
        for rows, words, changed in ((removed, old, gone), (added, new, come)):
            for row, pieces in zip(rows, _marked_lines(words, changed), strict=True):
                row.pieces = pieces


def _marked_lines(words: list[str], changed: set[int]) -> Iterator[list[Piece]]:
    def mark_of(index: int) -> str:
        if words[index] == "\n":
            return "\n"
        # One mark over a changed phrase reads better than one for each of its words.
        is_between = words[index].isspace() and {index - 1, index + 1} <= changed
        return "changed" if index in changed or is_between else ""

    line: list[Piece] = []
    for mark, indexes in groupby(range(len(words)), mark_of):
        if mark != "\n":
            text = "".join(words[index] for index in indexes)
            line += pieces_of(text if mark else _shortened(text), mark)
            continue
        for _ in indexes:
            yield line
            line = []
    yield line
