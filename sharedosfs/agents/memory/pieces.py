"""One file's share of a context: its lines with their authors, cut to fit, and marked where unreviewed."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from sharedosfs.gateway.authorship.credits import Unreviewed, passages
from sharedosfs.policy.paths import printable
from sharedosfs.text.invisible import reveal

_SHORTEST_TEXT = 40
# A passage's entry in the JSON's `unreviewed` takes about this much more than its marks do.
_BYTES_A_PASSAGE = 60
_LIKE_A_MARK = re.compile(r"\[(?=\W*(?:unreviewed|written by))", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    text: str
    author: str
    #: Whether someone other than the reader wrote it, and the owner has not accepted it.
    unreviewed: bool

    def to_text(self) -> str:
        """The mark starts the line and ends with it, so a note has nothing to close; its own are escaped."""
        text = _LIKE_A_MARK.sub(r"\\[", self.text)
        if self.unreviewed and text.strip():
            return f"[unreviewed, by {printable(self.author)}] {reveal(text)}\n"
        return f"{text}\n"


class _PieceFields(NamedTuple):
    #: pinned, log or passage.
    kind: str
    path: str
    id: str
    revision: int
    line: int
    #: As the file has it, without marks.
    text: str
    #: Whether the file holds more than this.
    partial: bool


class Piece(_PieceFields):
    #: This is no field of the tuple, which programs may unpack.
    lines: Sequence[Line] = ()

    def with_lines(self, lines: Sequence[Line]) -> Self:
        self.lines = lines
        return self

    @property
    def authors(self) -> list[str]:
        return list(dict.fromkeys(line.author for line in self.lines if line.text.strip()))

    @property
    def unreviewed(self) -> list[Unreviewed]:
        return passages(self.lines)

    def to_text(self) -> str:
        part = f", part from line {self.line}" if self.partial else ""
        body = "".join(line.to_text() for line in self.lines).rstrip()
        byline = printable(", ".join(self.authors))
        return (
            f"## {printable(self.path)} (revision {self.revision}{part})\n{body}\n[written by {byline}]\n\n"
        )

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"authors": self.authors, "unreviewed": self.unreviewed}

    @property
    def cost(self) -> int:
        return len(self.to_text().encode()) + _BYTES_A_PASSAGE * len(self.unreviewed)

    def only(self, lines: Sequence[Line]) -> "Piece | None":
        """The part with just these lines. None if they say nothing."""
        if not any(line.text.strip() for line in lines):
            return None
        text = "\n".join(line.text for line in lines)
        return self._replace(line=lines[0].number, text=text, partial=True).with_lines(lines)

    def without_unreviewed(self) -> "Piece | None":
        kept = [line for line in self.lines if not (line.unreviewed and line.text.strip())]
        return self if len(kept) == len(self.lines) else self.only(kept)

    def cut(self, room: int, *, keep_end: bool = False) -> "Piece | None":
        """As many whole lines as fit, or part of a first one that does not."""
        if len(self.text) <= room and self.cost <= room:
            return self
        lines = list(self.lines[: room if not keep_end else None])
        while lines and not lines[-1].text.strip():
            lines.pop()
        fitting, low, high = None, 0, min(len(lines), room)
        while low < high:
            count = (low + high + 1) // 2
            part = self.only(lines[-count:] if keep_end else lines[:count])
            if part and (len(part.text) > room or part.cost > room):
                high = count - 1
            else:
                fitting, low = part, count
        return fitting or self._part_of_one_line(lines, room, keep_end)

    def _part_of_one_line(self, lines: list[Line], room: int, keep_end: bool) -> "Piece | None":
        line = next((each for each in (reversed(lines) if keep_end else lines) if each.text.strip()), None)
        length = room
        while line and length >= _SHORTEST_TEXT:
            data = line.text.encode()
            text = (data[-length:] if keep_end else data[:length]).decode(errors="ignore")
            part = self.only([line._replace(text=text)])
            if part is None or part.cost <= room:
                return part
            # Escapes can make a text several times as long, so at most half goes in one step.
            length = max(length - (part.cost - room), length // 2)
        return None
