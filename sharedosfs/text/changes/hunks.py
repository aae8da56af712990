"""The difference between two versions of a file, as numbered hunks that can be shown and taken one by one."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO

from sharedosfs.text.changes.diff import Edit, diff, unchanged
from sharedosfs.text.decoding import decode_anyway
from sharedosfs.text.invisible import has_invisible, reveal
from sharedosfs.text.lines import Lines, is_utf8, is_wide, join_lines, split_lines

CONTEXT_LINES = 3
_END_NAMES = {b"\n": "LF", b"\r\n": "CRLF", b"\r": "CR"}
_NO_NEWLINE = b"\\ No newline at end of file"


@dataclass(frozen=True, slots=True)
class Hunk:
    #: Counts from 1.
    n: int
    #: In the unified format, with invisible characters revealed.
    diff: str


class Comparison:
    """Each run of changed lines is a hunk. A change of line ends or encoding is one more, the last.

    So a file that was converted does not bury the one line that was also edited.
    """

    def __init__(self, old: Lines, new: Lines, *, exact: bool = False) -> None:
        """An `exact` one counts line ends as part of lines, and prints every byte as it is."""
        self.old, self.new = old, new
        self._exact = exact
        self.edits = diff(old.whole, new.whole) if exact else diff(old.bare, new.bare)
        self.added = sum(edit.added for edit in self.edits)
        self.removed = sum(edit.removed for edit in self.edits)

    @classmethod
    def of(cls, old: bytes, new: bytes) -> "Comparison | None":
        """None if either file goes whole."""
        old_lines, new_lines = split_lines(old), split_lines(new)
        return cls(old_lines, new_lines) if old_lines and new_lines else None

    @property
    def hunk_count(self) -> int:
        return len(self.edits) + (1 if self._form_changes else 0)

    def hunks(self) -> list[Hunk]:
        diffs = [self._show(number, number + 1) for number in range(len(self.edits))]
        if self._form_changes:
            diffs.append(self._show_form_changes())
        return [Hunk(n, text) for n, text in enumerate(diffs, 1)]

    def unified(self) -> str:
        """All hunks as one patch, in which those that are close share their context."""
        parts, first = [], 0
        for number, edit in enumerate(self.edits, 1):
            if number == len(self.edits) or self.edits[number].old_start - edit.old_stop > 2 * CONTEXT_LINES:
                parts.append(self._show(first, number))
                first = number
        return "".join(parts) + (self._show_form_changes() if self._form_changes else "")

    def adds_invisible(self) -> bool:
        added = (line for edit in self.edits for line in self.new.bare[edit.new_start : edit.new_stop])
        return has_invisible(readable(b"\n".join(added)))

    def apply(self, chosen: Collection[int]) -> bytes:
        """The old version with only these hunks applied. Raises UnicodeError if the encodings clash."""
        takes_form = not self._form_changes or self.hunk_count in chosen
        formed = self.new if takes_form else self.old
        usual_end = max(formed.ends() or {b"\n"}, key=len)
        lines: list[bytes] = []
        old_at = new_at = 0
        finish = Edit(len(self.old.bare), len(self.old.bare), len(self.new.bare), len(self.new.bare))
        for n, edit in enumerate([*self.edits, finish], 1):
            old_kept, new_kept = (
                self.old.whole[old_at : edit.old_start],
                self.new.whole[new_at : edit.new_start],
            )
            lines += new_kept if takes_form else old_kept
            if old_kept and self._holds_last_newline(edit):
                lines[-1] = (new_kept if n in chosen else old_kept)[-1]
            side, start, stop = (
                (self.new, edit.new_start, edit.new_stop)
                if n in chosen
                else (self.old, edit.old_start, edit.old_stop)
            )
            if side is not formed and self._form_changes and self._converts_every_end:
                lines += (side.bare[i] + (side.end(i) and usual_end) for i in range(start, stop))
            else:
                lines += side.whole[start:stop]
            old_at, new_at = edit.old_stop, edit.new_stop
        ended = [line if line.endswith((b"\n", b"\r")) else line + usual_end for line in lines[:-1]]
        return join_lines(ended + lines[-1:], formed.marked_as)

    def _holds_last_newline(self, edit: Edit) -> bool:
        """An append to a file without a last newline also ends the line before it, and the reverse."""
        if bool(edit.added) == bool(edit.removed) or edit.old_start == 0:
            return False
        return not self.old.end(edit.old_start - 1) or not self.new.end(edit.new_start - 1)

    @cached_property
    def _converts_every_end(self) -> bool:
        old_ends, new_ends = self.old.ends(), self.new.ends()
        return len(old_ends) == len(new_ends) == 1 and old_ends != new_ends

    @cached_property
    def _form_changes(self) -> list[str]:
        """What changed beside the text of lines, in words."""
        changes = []
        if self.old.marked_as != self.new.marked_as:
            names = (
                f"{side.marked_as.upper()} with BOM" if side.marked_as else "no BOM" for side in self._sides
            )
            changes.append("encoding: " + " -> ".join(names))
        if self._same_ends():
            return changes
        counts: dict[tuple[bytes, bytes], int] = {}
        own = (
            self.edits[-1].old_start - 1 if self.edits and self._holds_last_newline(self.edits[-1]) else None
        )
        for old_index, new_index in unchanged(self.edits, len(self.old.bare)):
            if old_index != own and self.old.whole[old_index] != self.new.whole[new_index]:
                ends = (self.old.end(old_index), self.new.end(new_index))
                counts[ends] = counts.get(ends, 0) + 1
        for ends, count in counts.items():
            names = (_END_NAMES.get(end, "none") for end in ends)
            changes.append(f"line ends: {' -> '.join(names)} on {count} line{'' if count == 1 else 's'}")
        return changes

    @property
    def _sides(self) -> tuple[Lines, Lines]:
        return self.old, self.new

    def _same_ends(self) -> bool:
        old_at = new_at = 0
        for edit in self.edits:
            if self.old.whole[old_at : edit.old_start] != self.new.whole[new_at : edit.new_start]:
                return False
            old_at, new_at = edit.old_stop, edit.new_stop
        return self.old.whole[old_at:] == self.new.whole[new_at:]

    def _show_form_changes(self) -> str:
        return "".join(f"\\ {change}\n" for change in self._form_changes)

    def _show(self, first: int, stop: int) -> str:
        """Those edits, with context that stops short of any other."""
        edits = self.edits[first:stop]
        lower = self.edits[first - 1].old_stop if first else 0
        upper = self.edits[stop].old_start if stop < len(self.edits) else len(self.old.bare)
        lead = min(CONTEXT_LINES, edits[0].old_start - lower)
        trail = min(CONTEXT_LINES, upper - edits[-1].old_stop)
        old_range = _range(edits[0].old_start - lead, edits[-1].old_stop + trail)
        new_range = _range(edits[0].new_start - lead, edits[-1].new_stop + trail)
        shown: list[bytes] = []
        at = edits[0].old_start - lead
        for edit in edits:
            if self._holds_last_newline(edit):
                edit = edit._replace(old_start=edit.old_start - 1, new_start=edit.new_start - 1)
            shown += self._signed(b" ", self.old, at, edit.old_start)
            shown += self._signed(b"-", self.old, edit.old_start, edit.old_stop)
            shown += self._signed(b"+", self.new, edit.new_start, edit.new_stop)
            at = edit.old_stop
        shown += self._signed(b" ", self.old, at, at + trail)
        body = readable(b"\n".join(shown))
        return f"@@ -{old_range} +{new_range} @@\n{body if self._exact else reveal(body)}\n"

    def _signed(self, sign: bytes, lines: Lines, start: int, stop: int) -> list[bytes]:
        if self._exact:
            signed = [sign + line.removesuffix(b"\n") for line in lines.whole[start:stop]]
        else:
            signed = [sign + line for line in lines.bare[start:stop]]
        return [*signed, _NO_NEWLINE] if signed and not lines.end(stop - 1) else signed


def patch(old: bytes, new: bytes) -> str | None:
    """The hunks of a unified diff, which `patch` can apply to a UTF-8 file. None if a file goes whole."""
    sides = []
    for content in (old, new):
        lines = split_lines(content)
        if lines is None:
            return None
        marked_as = lines.marked_as if is_wide(lines.marked_as) else ""
        # To `patch`, only LF ends a line.
        whole = BytesIO(b"".join(lines.whole) if marked_as else content).readlines()
        sides.append(Lines(marked_as, whole, [line.removesuffix(b"\n") for line in whole]))
    return Comparison(*sides, exact=True).unified()


def readable(lines: bytes) -> str:
    """Some lines of a file as text, to be shown. Nothing is dropped from UTF-8, not even a NUL."""
    return lines.decode() if is_utf8(lines) else decode_anyway(lines)


def _range(start: int, stop: int) -> str:
    length = stop - start
    return str(start + 1) if length == 1 else f"{start + 1 if length else start},{length}"
