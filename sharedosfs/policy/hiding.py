"""What rules and exclusions hide, in a form that is quick to ask.

Paths and patterns can be judged from a name. What content or history has hidden comes as marks, which the
store makes as it records revisions.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from sharedosfs.policy.paths import StorePath, fold_path, folders_above, is_within
from sharedosfs.policy.patterns import compile_patterns
from sharedosfs.policy.selectors import Labels, Selector
from sharedosfs.policy.tool_names import CLIENT_FOLDERS, CLIENT_INSTRUCTIONS, originals_of

#: The source of the marks that say what a name is not.
ANY_SOURCE = ""
#: The source of the marks on the owner's dot-folders.
OWNERS = "owner"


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
    #: A hidden note embeds or links it.
    ATTACHMENT = "attachment"
    #: It lost its tag by going back to an earlier revision, as `git stash` takes it.
    EARLIER_SELF = "earlier revision"
    #: It is a repository that an agent made, and holds a file that the owner has hidden.
    COPY_FOLDER = "copy folder"
    #: It is a dot-folder in which the owner, or something outside, has written.
    OWNED = "dot-folder"
    #: It is not hidden now, but some of its past is.
    PAST = "past"
    #: The owner says that it is no copy, whatever its name.
    NOT_A_COPY = "not a copy"
    #: It is a file, with the name that a pattern gives to folders.
    NOT_A_FOLDER = "not a folder"


AS_ATTACHMENT = b"attachment"


class Mark(NamedTuple):
    path: StorePath
    reason: Reason
    #: The hidden file that it was renamed from, is like, or is linked to.
    origin: StorePath | None = None
    #: The revisions at this path up to this number stay hidden, whatever becomes of the path.
    #: Under `OWNERS`, it is the place in the feed at which the folder was deleted.
    hidden_revisions: int = 0
    #: What the owner has overruled here: the ids of lines, and `AS_ATTACHMENT`.
    overruled: tuple[bytes, ...] = ()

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

    __slots__ = ("below", "excludes", "hidden", "not_copies", "only")

    def __init__(self) -> None:
        self.hidden: set[str] = set()
        self.not_copies: set[str] = set()
        self.below: dict[str, HiddenNames] = {}
        #: Whether a grant's own excluded path lies below.
        self.excludes = False
        #: In a client's folder, the names that are not hidden.
        self.only: frozenset[str] | None = None

    def hides(self, folded: str) -> bool:
        if self.only is not None and folded not in self.only:
            return True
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
    #: The marks on the owner's dot-folders, in the roots where anything could be hidden.
    dot_folders: Mapping[StorePath, Mark] = field(default_factory=dict, hash=False)
    #: The paths of the grant, as the owner issued it, that lie in dot-folders.
    granted_dots: frozenset[StorePath] = frozenset()

    @property
    def is_open_ended(self) -> bool:
        """Whether a file in any folder could be hidden."""
        return bool(self.patterns or self.labels)

    @cached_property
    def names(self) -> HiddenNames:
        top = HiddenNames()
        for path in map(fold_path, self.excluded):
            for node in top.descend(path[:-1]):
                node.excludes = True
        for path in self._hidden:
            top.descend(path[:-1])[-1].hidden.add(path[-1])
        for folder in (path for path, mark in self.dot_folders.items() if mark.hides):
            folded = fold_path(folder)
            if any(is_within(each, folder) for each in self.granted_dots) and self.could_open(folder):
                continue
            if folder[-1] in CLIENT_FOLDERS:
                top.descend(folded)[-1].only = CLIENT_INSTRUCTIONS
            else:
                top.descend(folded[:-1])[-1].hidden.add(folded[-1])
        for path in map(fold_path, self._marked(lambda mark: mark.reason == Reason.NOT_A_COPY)):
            top.descend(path[:-1])[-1].not_copies.add(path[-1])
        return top

    def could_open(self, folder: StorePath) -> bool:
        """Whether a grant at that dot-folder opens it: nothing beside it or below is, or was, hidden."""
        # What Logseq keeps in `logseq` are copies of the whole graph.
        parent = folder[:-2] if folder[-2:-1] == ("logseq",) else folder[:-1]
        return fold_path(parent) not in self._above_hidden

    @cached_property
    def _hidden(self) -> list[StorePath]:
        return list(map(fold_path, (*self.excluded, *self.paths, *self._marked(lambda mark: mark.hides))))

    @cached_property
    def _above_hidden(self) -> set[StorePath]:
        past = map(fold_path, self._marked(lambda mark: mark.reason == Reason.PAST and not mark.overruled))
        return {path[:depth] for path in (*self._hidden, *past) for depth in range(1, len(path))}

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

    def hides_change(self, path: StorePath, seq: float) -> bool:
        """Whether it was made in a dot-folder of the owner's that has been deleted since."""
        marks = (self.dot_folders.get(folder) for folder in folders_above([(*path, "")]))
        return any(mark and seq <= mark.hidden_revisions for mark in marks)

    def covers_labels(self, path: StorePath, labels: Labels) -> bool:
        overruled = {each for marks in self.marks if path in marks for each in marks[path].overruled}
        return any(selector.covers_labels(labels, overruled) for selector in self.labels)

    def _marked(self, is_wanted: Callable[[Mark], bool]) -> Iterable[StorePath]:
        return (mark.path for marks in self.marks for mark in marks.values() if is_wanted(mark))
