"""Three-way merging of files, by lines where they have lines.

Unlike diff3, it takes edits to neighbouring lines, and two insertions at one place, for no conflict.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from sharedosfs.text.changes.diff import Edit, diff
from sharedosfs.text.lines import Lines, emptied, goes_by_lines, is_utf8, join_lines, split_lines

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Clash:
    """Lines that both sides changed, each in its own way. `line` counts from 1, in `ours`."""

    line: int
    base: bytes
    ours: bytes
    theirs: bytes


@dataclass(frozen=True, slots=True)
class Merged:
    #: Never holds conflict markers. Wherever the sides clash, it has ours.
    content: bytes
    conflict: bool = False
    #: Empty for a conflict of whole files: binary or too large ones, or encodings that cannot be joined.
    clashes: tuple[Clash, ...] = ()
    #: Whether both sides removed or rewrote some line, even if without conflict.
    overlapped: bool = False


def merge(
    base: bytes, ours: bytes, theirs: bytes, *, theirs_first: bool = False, keep_both: bool = False
) -> Merged:
    """Apply to `ours` what turned `base` into `theirs`.

    Where both insert at one place, ours comes first. `theirs_first` is for putting older lines back.
    With `keep_both`, a clash has their lines after ours, for a person to edit.
    """
    if theirs in (base, ours):
        return Merged(ours, overlapped=theirs != base)
    if ours == base:
        return Merged(theirs)
    if theirs_first and _only_appended(base, ours, theirs):
        return Merged(theirs + ours[len(base) :])
    base_lines, our_lines, their_lines = split_lines(base), split_lines(ours), split_lines(theirs)
    if base_lines is None or our_lines is None or their_lines is None:
        return Merged(ours, conflict=True)
    merging = _Merging(base_lines, our_lines, their_lines, theirs_first, keep_both)
    marked_as = _changed_one(base_lines.marked_as, our_lines.marked_as, their_lines.marked_as)
    lines = merging.lines()
    if _mixes_encodings(b"".join(lines), base_lines, our_lines, their_lines):
        return Merged(ours, conflict=True)
    try:
        content = join_lines(lines, marked_as)
    except UnicodeError:
        return Merged(ours, conflict=True)
    return Merged(content, bool(merging.clashes), tuple(merging.clashes), merging.overlapped)


def _only_appended(base: bytes, ours: bytes, theirs: bytes) -> bool:
    """A short cut for a log that many write to: ours has added whole lines, and theirs has the same form."""
    if not (ours.startswith(base) and base.endswith(b"\n") and theirs[-1:] in (b"\n", b"")):
        return False
    if emptied(ours) or emptied(theirs) or (theirs and (b"\r" in base) != (b"\r" in theirs)):
        return False
    tail = ours[len(base) :]
    return (
        (tail.isascii() or is_utf8(tail) == is_utf8(theirs))
        and not theirs.endswith(tail)
        and goes_by_lines(ours)
        and goes_by_lines(theirs)
    )


def _changed_one(base: T, ours: T, theirs: T) -> T:
    return theirs if ours == base else ours


def _mixes_encodings(merged: bytes, base: Lines, ours: Lines, theirs: Lines) -> bool:
    """Whether one side turned an older encoding into UTF-8, while the other added to it in the old one."""
    if is_utf8(merged) or is_utf8(b"".join(base.whole)):
        return False
    sides = (b"".join(side.whole) for side in (ours, theirs))
    return any(is_utf8(side) and not side.isascii() for side in sides)


class _Side:
    """One side's edits, and where the lines of the base that it kept are now."""

    def __init__(self, base: Lines, lines: Lines) -> None:
        self.lines = lines
        self.edits = diff(base.bare, lines.bare)
        self.ends = lines.ends()

    def kept(self, start: int, stop: int) -> list[bytes]:
        """Its own copy of a run of the base's lines that none of its edits touches."""
        before = bisect_right(self.edits, start, key=lambda edit: edit.old_stop)
        shift = self.edits[before - 1].new_stop - self.edits[before - 1].old_stop if before else 0
        return self.lines.whole[start + shift : stop + shift]


class _SideEdit(NamedTuple):
    side: _Side
    edit: Edit

    @property
    def bare(self) -> list[bytes]:
        return self.side.lines.bare[self.edit.new_start : self.edit.new_stop]


class _Line(NamedTuple):
    bare: bytes
    end: bytes


class _Merging:
    def __init__(self, base: Lines, ours: Lines, theirs: Lines, theirs_first: bool, keep_both: bool) -> None:
        self._keep_both = keep_both
        self.base = base
        self.ours, self.theirs = _Side(base, ours), _Side(base, theirs)
        self.clashes: list[Clash] = []
        self.overlapped = False
        self._in_order = (self.theirs, self.ours) if theirs_first else (self.ours, self.theirs)
        base_ends = base.ends()
        usual = _changed_one(base_ends, self.ours.ends, self.theirs.ends)
        self._usual_end = max(usual or base_ends or {b"\n"}, key=lambda end: (len(end), end == b"\n"))
        # When one side converted every line end, the lines that the other side added follow suit.
        self._converted = (
            len(base_ends) == len(usual) == 1
            and usual != base_ends
            and base_ends in (self.ours.ends, self.theirs.ends)
        )

    def lines(self) -> list[bytes]:
        merged: list[bytes] = []
        at = 0
        for group in self._groups():
            self._add(merged, self._kept_lines(at, group[0].edit.old_start))
            for line in self._resolve(group):
                self._add(merged, [line.bare + line.end])
            at = max(item.edit.old_stop for item in group)
        self._add(merged, self._kept_lines(at, len(self.base.bare)))
        return merged

    def _add(self, merged: list[bytes], lines: list[bytes]) -> None:
        """A line that was some side's last may have no end, and be followed now."""
        if lines and merged and not merged[-1].endswith((b"\n", b"\r")):
            merged[-1] += self._usual_end
        merged += lines

    def _groups(self) -> Iterator[list[_SideEdit]]:
        """Edits in the order of the base. Those that overlap, or insert at one place, come together."""
        edits = [_SideEdit(side, edit) for side in self._in_order for edit in side.edits]
        edits.sort(key=lambda item: (item.edit.old_start, item.edit.old_stop))
        group: list[_SideEdit] = []
        stop = 0
        for item in edits:
            same_place = bool(group) and item.edit.old_stop == group[0].edit.old_start
            if group and item.edit.old_start >= stop and not same_place:
                yield group
                group = []
            group.append(item)
            stop = max(stop, item.edit.old_stop)
        if group:
            yield group

    def _resolve(self, group: list[_SideEdit]) -> list[_Line]:
        if len(group) == 1:
            return self._added_lines(group[0])
        start, stop = group[0].edit.old_start, max(item.edit.old_stop for item in group)
        ours, theirs = (self._version(side, group, start, stop) for side in (self.ours, self.theirs))
        removing = [item for item in group if item.edit.removed]
        self.overlapped = self.overlapped or len(removing) > 1
        if ours.bare == theirs.bare:
            return self._added_lines(ours)
        if len(removing) <= 1 or not any(item.edit.added for item in removing):
            # No line was rewritten by one side and touched by the other, so all that was added can stay.
            return [line for item in group for line in self._added_lines(item)]
        if (by_line := self._line_by_line(ours, theirs)) is not None:
            return by_line
        self.clashes.append(
            Clash(
                line=ours.edit.new_start + 1,
                base=b"".join(self.base.whole[start:stop]),
                ours=b"".join(self.ours.lines.whole[ours.edit.new_start : ours.edit.new_stop]),
                theirs=b"".join(self.theirs.lines.whole[theirs.edit.new_start : theirs.edit.new_stop]),
            )
        )
        return self._added_lines(ours) + self._added_lines(theirs) * self._keep_both

    def _line_by_line(self, ours: _SideEdit, theirs: _SideEdit) -> list[_Line] | None:
        """Where both rewrote lines one for one, they may agree on those that both touched."""
        if not ours.edit.added == theirs.edit.added == ours.edit.removed:
            return None
        base = self.base.bare[ours.edit.old_start : ours.edit.old_stop]
        merged = []
        for old, our, their in zip(base, self._added_lines(ours), self._added_lines(theirs), strict=True):
            if our.bare != their.bare and old not in (our.bare, their.bare):
                return None
            merged.append(their if our.bare == old else our)
        # Lines that merely shifted are not rewritten one for one, and pairing them could drop one.
        wanted = {*ours.bare, *theirs.bare}.difference(base) | {*ours.bare}.intersection(theirs.bare)
        return merged if wanted <= {line.bare for line in merged} else None

    @staticmethod
    def _version(side: _Side, group: list[_SideEdit], start: int, stop: int) -> _SideEdit:
        """What one side made of the base's lines from `start` to `stop`, as a single edit."""
        own = [item.edit for item in group if item.side is side]
        new_start = own[0].new_start - (own[0].old_start - start)
        new_stop = own[-1].new_stop + (stop - own[-1].old_stop)
        return _SideEdit(side, Edit(start, stop, new_start, new_stop))

    def _added_lines(self, item: _SideEdit) -> list[_Line]:
        lines = item.side.lines
        added = [_Line(lines.bare[i], lines.end(i)) for i in range(item.edit.new_start, item.edit.new_stop)]
        if self._converted:
            return [line._replace(end=line.end and self._usual_end) for line in added]
        return added

    def _kept_lines(self, start: int, stop: int) -> list[bytes]:
        """Only their ends can differ."""
        base, ours, theirs = (
            self.base.whole[start:stop],
            self.ours.kept(start, stop),
            self.theirs.kept(start, stop),
        )
        if base in (ours, theirs):
            return _changed_one(base, ours, theirs)
        return list(map(_changed_one, base, ours, theirs))
