"""Who wrote each line, worked out by following a file through its versions."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Generic, TypeVar

from sharedosfs.text.changes.diff import diff

Origin = TypeVar("Origin")


class Credit(Enum):
    """Which of the lines that a version adds are its writer's."""

    ALL = auto()
    #: Not those that it merely moved.
    UNLESS_MOVED = auto()
    #: Not those that any earlier version held, as when one is restored.
    UNLESS_SEEN = auto()


class Authorship(Generic[Origin]):
    """The lines of one version, each with its origin: whatever the caller records about a version."""

    def __init__(self, lines: Sequence[str] = (), origins: Sequence[Origin] = ()) -> None:
        self.lines = list(lines)
        self.origins = list(origins)
        #: The origins of lines that are gone, by their text; the last to go comes last.
        self.gone: dict[str, list[Origin]] = {}

    def learn(self, other: "Authorship[Origin]") -> None:
        """Count another file's lines as seen, before a version that takes them over."""
        for line, origin in zip(reversed(other.lines), reversed(other.origins), strict=True):
            self.gone.setdefault(line, []).append(origin)

    def extend(self, lines: list[str], origin: Origin) -> None:
        """Go on to a version that only has more lines at its end."""
        self.lines += lines
        self.origins += [origin] * len(lines)

    def advance(self, lines: list[str], origin: Origin, credit: Credit = Credit.ALL) -> None:
        """Go on to the next version. Lines that it leaves alone keep their origins."""
        edits = diff(self.lines, lines)
        removed: dict[str, list[Origin]] = self.gone if credit is Credit.UNLESS_SEEN else {}
        for edit in reversed(edits):
            for index in reversed(range(edit.old_start, edit.old_stop)):
                removed.setdefault(self.lines[index], []).append(self.origins[index])
        known = {} if credit is Credit.ALL else removed
        origins: list[Origin] = []
        at = 0
        for edit in edits:
            origins += self.origins[at : edit.old_start]
            for line in lines[edit.new_start : edit.new_stop]:
                earlier = known.get(line)
                origins.append(earlier.pop() if earlier else origin)
            at = edit.old_stop
        if removed is not self.gone:
            for line, left in removed.items():
                self.gone.setdefault(line, []).extend(left)
        self.lines, self.origins = list(lines), origins + self.origins[at:]
