"""What rules and exclusions hide, in a form that is quick to ask.

Paths and patterns can be judged from a name. What content or history has hidden comes as marks, which the
store makes as it records revisions.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from sharedosfs.policy.paths import StorePath, fold_path
from sharedosfs.policy.patterns import compile_patterns
from sharedosfs.policy.selectors import Selector
from sharedosfs.policy.tool_names import COPY_FOLDERS, originals_of

#: The source of the marks that say what a name is not.
ANY_SOURCE = ""


class Reason(StrEnum):
    """Why a path has a mark."""

    #: It has the tag or property.
    CONTENT = "content"
    PATTERN = "pattern"
    #: It was hidden under its former name.
    RENAMED = "renamed"
    #: It has the text of a hidden note.
    LIKENESS = "likeness"
    #: It is a hard link to a hidden file.
    HARD_LINK = "hard link"
    #: It is not hidden now, but some of its past is.
    PAST = "past"
    #: The owner says that it is no copy, whatever its name.
    NOT_A_COPY = "not a copy"
    #: It is a file, with the name that a pattern gives to folders.
    NOT_A_FOLDER = "not a folder"


class Mark(NamedTuple):
    path: StorePath
    reason: Reason
    #: The hidden file that it was renamed from, is like, or is linked to.
    origin: StorePath | None = None
    #: The revisions at this path up to this number stay hidden, whatever becomes of the path.
    hidden_revisions: int = 0

    @property
    def hides(self) -> bool:
        return self.reason not in (Reason.PAST, Reason.NOT_A_COPY, Reason.NOT_A_FOLDER)


#: By source, then by path. A source is a rule's id, or what `source_of` gives for an exclusion.
Marks = Mapping[str, Mapping[StorePath, Mark]]


def source_of(exclusion: Selector) -> str:
    """Grants that exclude the same thing share its marks."""
    return f"except {exclusion.kind} {exclusion.text}"


class HiddenNames:
    """One folder's node in a tree of folded names."""

    __slots__ = ("below", "excludes", "hidden", "not_copies")

    def __init__(self) -> None:
        self.hidden: set[str] = set()
        self.not_copies: set[str] = set()
        self.below: dict[str, HiddenNames] = {}
        #: Whether a grant's own excluded path lies below.
        self.excludes = False

    def hides(self, folded: str) -> bool:
        return folded in self.hidden or (
            folded not in self.not_copies and not self.hidden.isdisjoint(originals_of(folded))
        )

    def descend(self, folded: StorePath) -> list["HiddenNames"]:
        """The nodes from here to that folder, made as needed."""
        nodes = [self]
        for name in folded:
            if name not in nodes[-1].below:
                nodes[-1].below[name] = HiddenNames()
            nodes.append(nodes[-1].below[name])
        return nodes


@dataclass(frozen=True)
class Hiding:
    """All that is kept from one grant."""

    #: The grant's own excluded paths.
    excluded: frozenset[StorePath] = frozenset()
    #: The paths of rules.
    paths: frozenset[StorePath] = frozenset()
    patterns: tuple[str, ...] = ()
    #: The tags and properties.
    labels: tuple[Selector, ...] = ()
    marks: tuple[Mapping[StorePath, Mark], ...] = field(default=(), hash=False)

    @property
    def is_open_ended(self) -> bool:
        """Whether a file in any folder could be hidden."""
        return bool(self.patterns or self.labels)

    @cached_property
    def names(self) -> HiddenNames:
        top, folders = HiddenNames(), set()
        for path in map(fold_path, self.excluded):
            for node in top.descend(path[:-1]):
                node.excludes = True
        for path in map(fold_path, (*self.excluded, *self.paths, *self._marked(lambda mark: mark.hides))):
            top.descend(path[:-1])[-1].hidden.add(path[-1])
            folders.add(path[:-1])
        folders.update(fold_path(path[:-1]) for path in self._marked(lambda m: m.reason == Reason.PAST))
        for folder in {deepest[:depth] for deepest in folders for depth in range(1, len(deepest) + 1)}:
            node = top.descend(folder)[-1]
            for copies in COPY_FOLDERS:
                node.descend(copies[:-1])[-1].hidden.add(copies[-1])
        for path in map(fold_path, self._marked(lambda mark: mark.reason == Reason.NOT_A_COPY)):
            top.descend(path[:-1])[-1].not_copies.add(path[-1])
        return top

    @cached_property
    def _match(self) -> Callable[[str], bool]:
        return compile_patterns(self.patterns)

    @cached_property
    def _plain_files(self) -> frozenset[str]:
        return frozenset(map("/".join, self._marked(lambda mark: mark.reason == Reason.NOT_A_FOLDER)))

    def matches(self, path: str) -> bool:
        """Whether a pattern covers the path. A name that does not exist could become a folder's."""
        return bool(self.patterns) and self._match(path if path in self._plain_files else f"{path}/")

    def hidden_part(self, path: StorePath) -> StorePath | None:
        """The path, or the folder above it, that is hidden."""
        names: HiddenNames | None = self.names
        for depth, folded in enumerate(fold_path(path), 1):
            if (names and names.hides(folded)) or self.matches("/".join(path[:depth])):
                return path[:depth]
            names = names and names.below.get(folded)
        return None

    def hides_revision(self, path: StorePath, revision: int) -> bool:
        return any(path in marks and revision <= marks[path].hidden_revisions for marks in self.marks)

    def _marked(self, is_wanted: Callable[[Mark], bool]) -> Iterable[StorePath]:
        return (mark.path for marks in self.marks for mark in marks.values() if is_wanted(mark))
