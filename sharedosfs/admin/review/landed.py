"""The changes that are in the notes already, and that the owner has yet to decide on."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from sharedosfs.gateway.authorship import lineage
from sharedosfs.gateway.authorship.net_changes import NetChange, Track, net_changes, tracks_of
from sharedosfs.gateway.authorship.versions import Contents, NotKept, Reverted
from sharedosfs.policy.paths import StorePath, folders_above
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import FOLDER, Change, Operation, pack
from sharedosfs.store.reviews import Effect, Status, key_of
from sharedosfs.store.store import Store


def make_id(revisions: Iterable[Change], statuses: dict[bytes, Status]) -> str:
    """The place in the feed of the actor's last save, and a checksum of what has been decided so far.

    So no later save can have the id of an earlier one, whatever it holds.
    """
    covered = sorted((change.seq, statuses[key_of(change)].partial) for change in revisions)
    return f"{covered[-1][0]}-{hashlib.blake2b(pack(covered), digest_size=3).hexdigest()}"


class _Saved:
    @property
    def revisions(self) -> list[Change]:
        raise NotImplementedError

    @property
    def since_ns(self) -> int:
        return self.revisions[0].time_ns

    @property
    def time_ns(self) -> int:
        return self.revisions[-1].time_ns


@dataclass(eq=False)
class FileChange(_Saved):
    """One actor's net effect on one file, link or folder."""

    id: str
    author: str
    track: Track
    net: NetChange
    #: Whether its lines were taken over by another file, when this one ended.
    lives_on: bool

    @property
    def revisions(self) -> list[Change]:
        return self.net.revisions

    @property
    def effect(self) -> Effect:
        return self.net.effect

    @property
    def path(self) -> StorePath:
        """Where the file is. One that the actor deleted goes by the name that the owner knew."""
        before, after = self.effect
        return before.path if before and not (after or self.track.current) else self.track.changes[-1].path

    @property
    def paths(self) -> set[StorePath]:
        return {self.path, *(side.path for side in self.effect if side)}

    @property
    def contents(self) -> Contents:
        return self.track.contents

    @property
    def is_folder(self) -> bool:
        return all(side.kind == FOLDER for side in self.effect if side)

    @cached_property
    def reverted(self) -> Reverted | None:
        """The file without this change. None if the content that this needs is not kept."""
        if self.lives_on:
            return Reverted(None, "its lines have gone into another file; edit them out there")
        try:
            return self.track.revert(self.effect, self.track.current, self.revisions[-1])
        except NotKept:
            return None

    @cached_property
    def has_effect(self) -> bool:
        """False once nothing is left of it: the file came and went, or someone has taken it all out."""
        contents = self.track.contents
        try:
            if contents.is_nothing(self.effect):
                return False
            if self.reverted is None or self.reverted.conflict:
                return True
            return not contents.is_nothing(Effect(self.track.current, self.reverted.version))
        finally:
            contents.release()


@dataclass(eq=False)
class FolderWrites(_Saved):
    """One actor's writes to the files without history in one folder, which cannot be taken back."""

    id: str
    author: str
    path: StorePath
    files: list[FileChange]

    @property
    def revisions(self) -> list[Change]:
        return sorted((each for file in self.files for each in file.revisions), key=lambda each: each.seq)

    @property
    def paths(self) -> set[StorePath]:
        return {path for file in self.files for path in file.paths}


Landed = FileChange | FolderWrites


class LandedChanges:
    """What waits, as of one view of the catalog. It reads only the history of the files concerned."""

    def __init__(self, store: Store, catalog: Catalog, *, near: Collection[Change] | None = None) -> None:
        """With `near`, only the files of those revisions, and the folders above them."""
        self._store = store
        self.catalog = catalog
        #: Those of every revision in `tracks`.
        self.statuses: dict[bytes, Status] = {}
        if near is None:
            self.statuses = reviews.waiting_revisions(catalog.reader)
            self.tracks = self._follow()
        else:
            self.tracks = self._follow_from(lineage.paths_of(catalog, near))
        self._rests: dict[str, Effect | None] = {}

    @cached_property
    def all(self) -> list[FileChange]:
        """Those that do not show, too."""
        return [change for track in self.tracks for change in self._changes_of(track)]

    def shown(self, wanted: Callable[[FileChange], bool] = lambda _: True) -> list[Landed]:
        """Oldest first. A folder that was made or removed only along with what it holds does not show."""
        files: list[FileChange] = []
        groups: dict[tuple[str, StorePath], list[FileChange]] = {}
        for change in self.all:
            if folder := self.folder_without_history(change):
                if any(change.effect):
                    groups.setdefault((change.author, folder), []).append(change)
            elif wanted(change) and change.has_effect:
                files.append(change)
        found: list[Landed] = [
            FolderWrites(make_id((r for f in group for r in f.revisions), self.statuses), *place, group)
            for place, group in groups.items()
            if any(map(wanted, group))
        ]
        holding = {
            (change.author, above) for change in (*files, *found) for above in folders_above(change.paths)
        }
        found += (change for change in files if not (change.is_folder and self._is_implied(change, holding)))
        return sorted(found, key=lambda change: change.revisions[-1].seq)

    def folder_without_history(self, change: FileChange) -> StorePath | None:
        """Where a change to a file without history is listed: under the `.git` that holds it, say."""
        settings, path = self._store.settings, change.path
        sides = [side for side in change.effect if side]
        if any(settings.keeps_history(side.path, side.size) for side in sides):
            return None
        entry = self.catalog.entry(path)
        if entry and entry.kind != FOLDER and entry.blob and entry.versioned:
            return None
        for depth in range(1, len(path)):
            if settings.no_history.match((*path[:depth], "")):
                return path[:depth]
        before, after = change.effect
        return None if before and before.blob and not after else path[:-1]

    def _is_implied(self, folder: FileChange, holding: set[tuple[str, StorePath]]) -> bool:
        if folder.track.current:
            return not self.catalog.is_empty(folder.path)
        return (folder.author, folder.path) in holding

    def _follow(self) -> list[Track]:
        waiting = (change for key in self.statuses if (change := reviews.change_at(self.catalog, key)))
        return list(tracks_of(self._store.engine, self.catalog, waiting))

    def _follow_from(self, paths: set[StorePath]) -> list[Track]:
        """Other files that once had the same names come along, and must be loaded whole."""
        loaded: set[StorePath] = set()
        tracks: list[Track] = []
        while wanted := (paths | folders_above(paths)) - loaded:
            for path in wanted:
                self.statuses |= reviews.waiting_revisions(self.catalog.reader, path)
            loaded |= wanted
            tracks = self._follow()
            paths = lineage.paths_of(self.catalog, (track.changes[0] for track in tracks))
        return tracks

    def _changes_of(self, track: Track) -> Iterator[FileChange]:
        waiting = {change.seq for change in track.changes if key_of(change) in self.statuses}
        for author in dict.fromkeys(change.author for change in track.changes if change.seq in waiting):
            own = {change.seq for change in track.changes if change.author == author} & waiting
            for net in net_changes(track, own, may_be_taken_back=waiting, rest_of=self._rest_of):
                lives_on = net.effect.after is not None and self._went_into_another_file(track)
                yield FileChange(make_id(net.revisions, self.statuses), author, track, net, lives_on)
        track.contents.release()

    def _rest_of(self, revision: Change) -> Effect | None:
        partial = self.statuses[key_of(revision)].partial
        if not partial:
            return None
        if partial[-1] not in self._rests:
            decision = reviews.find_decision(self.catalog.reader, partial[-1])
            self._rests[partial[-1]] = decision and decision.rest
        return self._rests[partial[-1]]

    def _went_into_another_file(self, track: Track) -> bool:
        last = track.changes[-1]
        if last.kind == FOLDER or not last.ends_path:
            return False
        return last.operation == Operation.MOVE_OUT or reviews.was_folded(self.catalog.reader, last)
