"""Which lines differ between two versions of a file."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

#: Up to this many pairs of lines, comparing them as they are is quickest. The fewest need no library.
_MIN_DIRECT_PAIRS, _MAX_DIRECT_PAIRS = 16, 4_000_000
#: An exact comparison needs a bit for each pair of lines: 50 MB at this many.
_MAX_EXACT_PAIRS = 400_000_000
#: Past that, lines times differing lines may be this many: about a second's work.
_MAX_BANDED_PAIRS = 4_000_000_000


class Edit(NamedTuple):
    """`old[old_start:old_stop]` became `new[new_start:new_stop]`. One of the two may be empty."""

    old_start: int
    old_stop: int
    new_start: int
    new_stop: int

    @property
    def removed(self) -> int:
        return self.old_stop - self.old_start

    @property
    def added(self) -> int:
        return self.new_stop - self.new_start


class _Match(NamedTuple):
    old_start: int
    new_start: int
    length: int


def diff(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Edit]:
    """The edits that turn `old` into `new`, in order, with at least one unchanged line between any two.

    They are as few lines as possible, unless tens of thousands of lines were rearranged. The work is bounded.
    """
    head = _common_head(old, new)
    tail = _common_head(old[head:][::-1], new[head:][::-1])
    old_middle, new_middle = old[head : len(old) - tail], new[head : len(new) - tail]
    edits = []
    old_at = new_at = 0
    for match in [*_matches(old_middle, new_middle), _Match(len(old_middle), len(new_middle), 0)]:
        if match.old_start > old_at or match.new_start > new_at:
            edits.append(Edit(head + old_at, head + match.old_start, head + new_at, head + match.new_start))
        old_at, new_at = match.old_start + match.length, match.new_start + match.length
    return _slide_down(edits, old, new)


def unchanged(edits: Sequence[Edit], old_length: int) -> Iterator[tuple[int, int]]:
    """The old and the new index of each line that the edits leave alone."""
    old_at = new_at = 0
    for edit in edits:
        yield from zip(range(old_at, edit.old_start), range(new_at, edit.new_start), strict=True)
        old_at, new_at = edit.old_stop, edit.new_stop
    yield from zip(range(old_at, old_length), range(new_at, new_at + old_length - old_at), strict=True)


def _common_head(old: Sequence[Hashable], new: Sequence[Hashable]) -> int:
    """By bisection, since comparing slices is many times quicker than a loop over lines."""
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        if old[low:middle] == new[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[_Match]:
    if _MIN_DIRECT_PAIRS < len(old) * len(new) <= _MAX_DIRECT_PAIRS:
        # RapidFuzz compares hashes, which are all but certain to differ where lines do.
        found = _align(old, new)
        if all(old[a : a + length] == new[b : b + length] for a, b, length in found):
            yield from found
            return
    # Lines that only one side has cannot match, and leaving them out often leaves nothing to compare.
    shared = set(old).intersection(new)
    if not shared:
        return
    old_places = [index for index, line in enumerate(old) if line in shared]
    new_places = [index for index, line in enumerate(new) if line in shared]
    numbers = {line: number for number, line in enumerate(shared)}
    old_numbers = [numbers[old[index]] for index in old_places]
    new_numbers = [numbers[new[index]] for index in new_places]
    for match in _align(old_numbers, new_numbers):
        old_run = old_places[match.old_start : match.old_start + match.length]
        new_run = new_places[match.new_start : match.new_start + match.length]
        yield from _unbroken(old_run, new_run)


def _unbroken(old_places: list[int], new_places: list[int]) -> Iterator[_Match]:
    """Cut a run of matching lines wherever a line was left out of either side."""
    start = 0
    for index in range(1, len(old_places)):
        if old_places[index] - old_places[index - 1] > 1 or new_places[index] - new_places[index - 1] > 1:
            yield _Match(old_places[start], new_places[start], index - start)
            start = index
    yield _Match(old_places[start], new_places[start], len(old_places) - start)


def _align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[_Match]:
    if old == new:
        return [_Match(0, 0, len(old))]
    from rapidfuzz.distance import Indel, Levenshtein

    if len(old) * len(new) <= _MAX_EXACT_PAIRS:
        operations = Indel.editops(old, new)
    else:
        most = _MAX_BANDED_PAIRS // max(len(old), len(new))
        distance = Levenshtein.distance(old, new, score_cutoff=most, score_hint=1)
        if distance > most:
            return []
        operations = Levenshtein.editops(old, new, score_hint=distance)
    return [_Match(block.a, block.b, block.size) for block in operations.as_matching_blocks() if block.size]


def _slide_down(edits: list[Edit], old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Edit]:
    """Among repeated lines an insertion or a removal fits in several places. Always choose the last.

    Then an append is seen as one, and two people who make the same edit are seen to agree.
    """
    slid: list[Edit] = []
    for number, edit in enumerate(edits):
        if slid and slid[-1].old_stop == edit.old_start:
            touching = slid.pop()
            edit = edit._replace(old_start=touching.old_start, new_start=touching.new_start)
        if not edit.added or not edit.removed:
            room = (edits[number + 1].old_start if number + 1 < len(edits) else len(old)) - edit.old_stop
            steps = _common_head(
                old[edit.old_start : edit.old_start + room], new[edit.new_start : edit.new_start + room]
            )
            edit = Edit(*(index + steps for index in edit))
        slid.append(edit)
    return slid
