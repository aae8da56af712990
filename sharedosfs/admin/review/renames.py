"""Finds the changes that together are one rename: of a folder, or of a file that was copied and deleted."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sharedosfs.admin.review.landed import FileChange, FolderWrites
from sharedosfs.gateway.held.changes import HeldChange
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.store.records import FOLDER, pack

_MOST_COMPARED = 100

Member = FileChange | HeldChange
#: An author, and whether its changes are held.
Side = tuple[str, bool]


@dataclass(eq=False)
class Rename:
    """Its members change no content, so nothing is decided unseen."""

    old_path: StorePath
    path: StorePath
    kind: str
    #: Oldest first.
    members: list[Member]

    @property
    def id(self) -> str:
        return (
            "m" + hashlib.blake2b(pack(sorted(each.id for each in self.members)), digest_size=5).hexdigest()
        )

    @property
    def author(self) -> str:
        return self.members[0].author

    @property
    def paths(self) -> set[StorePath]:
        return {path for each in self.members for path in each.paths}

    @property
    def since_ns(self) -> int:
        return min(each.since_ns for each in self.members)

    @property
    def time_ns(self) -> int:
        return max(each.time_ns for each in self.members)


def find_renames(
    changes: Sequence[Member | FolderWrites], is_gone: Callable[[Side, StorePath], bool]
) -> Iterator[Rename]:
    """`is_gone` says whether a folder no longer exists for that author."""
    sides: dict[Side, list[Member]] = defaultdict(list)
    for change in changes:
        if not isinstance(change, FolderWrites) and change.effect.kind != "edit":
            sides[change.author, isinstance(change, HeldChange)].append(change)
    for side, own in sides.items():
        folders: dict[tuple[StorePath, StorePath], list[Member]] = defaultdict(list)
        for move in _moves(own):
            old, new = move.old_path, move.path
            while len(old) > 2 and len(new) > 2 and old[-1] == new[-1] and is_gone(side, old[:-1]):
                old, new = old[:-1], new[:-1]
            if old != move.old_path:
                folders[old, new] += move.members
            elif len(move.members) > 1:
                yield move
        empty = [each for each in own if each.is_folder]
        for (old, new), members in folders.items():
            inside = [each for each in empty if is_within(each.path, new if each.effect.after else old)]
            empty = [each for each in empty if each not in inside]
            yield Rename(old, new, FOLDER, sorted([*members, *inside], key=lambda each: each.time_ns))


def _moves(changes: list[Member]) -> Iterator[Rename]:
    """A move that took two grants arrives as a new file and a deletion."""
    deleted: dict[tuple[str, int], list[Member]] = defaultdict(list)
    for change in changes:
        before, after = change.effect
        if before and not after and not change.is_folder:
            deleted[before.kind, before.size].append(change)
        elif before and after and change.contents.same(before, after) and before.mode == after.mode:
            yield Rename(before.path, change.path, after.kind, [change])
    for change in changes if deleted else ():
        if change.effect.kind != "create" or change.is_folder or (made := change.effect.after) is None:
            continue
        alike = deleted[made.kind, made.size]
        # Empty files are all the same, so only a name tells.
        named = [each for each in alike if each.path[-1] == made.path[-1]] or alike[
            : _MOST_COMPARED * bool(made.size)
        ]
        if origin := next((each for each in named if change.contents.same(each.effect.before, made)), None):
            alike.remove(origin)
            yield Rename(
                origin.path, change.path, made.kind, sorted([origin, change], key=lambda each: each.time_ns)
            )
