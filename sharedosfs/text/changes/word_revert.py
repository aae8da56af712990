"""Takes a change out of a text by its words, where a formatter has left no line of it as it was."""

from bisect import bisect_left
from collections import Counter
from itertools import groupby, takewhile

from sharedosfs.text.changes.diff import Edit, diff
from sharedosfs.text.changes.words import TELLING_WORDS, Word, cut_out, placed_words, words_of
from sharedosfs.text.decoding import ExactText, UnreadableError
from sharedosfs.text.lines import split_keeping_ends

_LONGEST = 1 << 20


def revert_by_words(before: bytes, after: bytes, current: bytes) -> bytes | None:
    """`current` without what turned `before` into `after`. None if some of that has been reworded since."""
    if max(map(len, (before, after, current))) > _LONGEST:
        return None
    try:
        file = ExactText(current)
        reverting = _Reverting(ExactText(before).text, ExactText(after).text, file.text)
        return file.saved("".join(reverting.lines)) if reverting.take_all_out() else None
    except (UnreadableError, UnicodeError):
        return None


def without_moved_lines(before: bytes, after: bytes, current: bytes, merged: bytes) -> bytes:
    """A merge takes a line that has moved for one that is gone. This takes it out where it is now."""
    if max(map(len, (before, after, current))) > _LONGEST:
        return merged
    try:
        file = ExactText(merged)
        had, wrote, has, kept = map(_count_lines, (before, after, current, merged))
        left = ((wrote - had) - (has - kept)) & (kept - had)
        lines = []
        for line in split_keeping_ends(file.text):
            if len(words := words_of(line)) >= TELLING_WORDS and left[words] > 0:
                left[words] -= 1
            else:
                lines.append(line)
        return merged if "".join(lines) == file.text else file.saved("".join(lines))
    except (UnreadableError, UnicodeError):
        return merged


def has_come_back(before: bytes, after: bytes, current: bytes) -> bool:
    """Whether the change only removed lines, and all of them are there again."""
    if max(map(len, (before, after, current))) > _LONGEST:
        return False
    try:
        had, left, has = map(_count_lines, (before, after, current))
    except UnreadableError:
        return False
    removed = had - left
    return bool(removed) and left <= had and all(has[words] >= had[words] for words in removed)


def _count_lines(content: bytes) -> Counter[tuple[str, ...]]:
    """By their words."""
    return Counter(filter(None, map(words_of, split_keeping_ends(ExactText(content).text))))


class _Reverting:
    def __init__(self, before: str, after: str, current: str) -> None:
        self._before, self._after, self.lines = map(split_keeping_ends, (before, after, current))
        self._written, self._now = (list(placed_words(x, range(len(x)))) for x in (self._after, self.lines))
        #: For each word that the change left, its index among the words now, if it is still there.
        self._places: dict[int, int] = {}
        old = new = 0
        texts = ([word.text for word in words] for words in (self._written, self._now))
        for edit in (*diff(*texts), Edit(len(self._written), 0, 0, 0)):
            self._places.update(zip(range(old, edit.old_start), range(new, len(self._now)), strict=False))
            old, new = edit.old_stop, edit.new_stop

    def take_all_out(self) -> bool:
        edits = diff(*([line.rstrip() for line in side] for side in (self._before, self._after)))
        return all(map(self._take_out, reversed(edits)))

    def _take_out(self, edit: Edit) -> bool:
        old, new = self._before[edit.old_start : edit.old_stop], self._after[edit.new_start : edit.new_stop]
        if "".join(old).split() == "".join(new).split():
            return True
        start, stop = (
            bisect_left(self._written, line, key=lambda word: word.line)
            for line in (edit.new_start, edit.new_stop)
        )
        places = [self._places[index] for index in range(start, stop) if index in self._places]
        only_adds = not "".join(old).strip()
        if only_adds and stop - start >= TELLING_WORDS and 3 * len(places) < stop - start:
            # What little is left of it is there by chance.
            return True
        if not places or places != list(range(places[0], places[0] + stop - start)):
            return False
        words = self._now[places[0] : places[-1] + 1]
        # Words that have been put on its first or last line reword it, unless they stood beside it before.
        for there, beside in ((places[0] - 1, start - 1), (places[-1] + 1, stop)):
            shares_line = 0 <= there < len(self._now) and self._now[there].line in (
                words[0].line,
                words[-1].line,
            )
            if shares_line and (not only_adds or self._places.get(beside) != there):
                return False
        self._cut(words)
        if only_adds:
            self._close_gap(words[0].line, edit)
        else:
            end = self.lines[0][len(self.lines[0].rstrip("\r\n")) :] or "\n"
            self.lines[words[0].line] = "".join(line.rstrip("\r\n") + end for line in old)
        return True

    def _cut(self, words: list[Word]) -> None:
        for line, group in groupby(words, lambda word: word.line):
            self.lines[line] = cut_out(self.lines[line], {word.start for word in group})

    def _close_gap(self, line: int, edit: Edit) -> None:
        """Leave no more blank lines there than it had before the change."""
        wanted = len(_blank_around(self._before, edit.old_start))
        for index in _blank_around(self.lines, line)[wanted:] if not self.lines[line] else ():
            self.lines[index] = ""


def _blank_around(lines: list[str], at: int) -> list[int]:
    sides = (range(at - 1, -1, -1), range(at, len(lines)))
    return [
        index for side in sides for index in takewhile(lambda i: not lines[i].strip(), side) if lines[index]
    ]
