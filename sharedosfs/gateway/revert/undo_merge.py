"""`undo --merge`: taking an actor's lines out of files that others have changed too."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sharedosfs.gateway.authorship.net_changes import Track, net_changes, tracks_of
from sharedosfs.gateway.authorship.versions import NotKept
from sharedosfs.gateway.past import may_read_revision
from sharedosfs.gateway.revert.rewrites import Rewrite, obstacles
from sharedosfs.gateway.session.needs import restore_needs
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.access import Access
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import FOLDER, Change
from sharedosfs.store.reviews import Effect

#: One reason for both, which tells nothing of what happened in a hidden place.
NOT_KEPT = "its earlier content was not kept, or went where you may not read it"


class Merging(NamedTuple):
    """Files that have shared a name at some time, and so are merged together or not at all."""

    paths: set[StorePath]
    rewrites: list[Rewrite]
    #: Why it cannot be done; empty if it can.
    obstacle: str = ""


class UndoMerger:
    def __init__(
        self, session: Session, catalog: Catalog, access: Access, below: StorePath, undone: Sequence[Change]
    ) -> None:
        self._session = session
        self._catalog = catalog
        self._access = access
        self._below = below
        self._undone = {change.seq for change in undone}
        self._tracks_at: dict[StorePath, list[Track]] = {}
        for track in tracks_of(session.store.engine, catalog, (c for c in undone if c.kind != FOLDER)):
            for path in _paths_of(track):
                self._tracks_at.setdefault(path, []).append(track)

    def plan(self, entangled: Collection[StorePath]) -> Iterator[Merging]:
        """For the paths at which someone else has written too."""
        done: set[StorePath] = set()
        for start in entangled:
            if start in self._tracks_at and start not in done:
                paths, tracks = self._connected(start)
                done |= paths
                yield self._merge(paths, tracks)

    def _connected(self, start: StorePath) -> tuple[set[StorePath], list[Track]]:
        paths, waiting = {start}, [start]
        tracks: dict[Track, None] = {}
        while waiting:
            for track in self._tracks_at[waiting.pop()]:
                tracks[track] = None
                waiting += _paths_of(track) - paths
                paths |= _paths_of(track)
        return paths, list(tracks)

    def _merge(self, paths: set[StorePath], tracks: list[Track]) -> Merging:
        if not all(map(self._may_restore, paths)) or not all(map(self._may_read, tracks)):
            return Merging(paths, [], NOT_KEPT)
        if not all(is_within(path, self._below) for path in paths):
            return Merging(paths, [], "it was moved from or to a place outside the path that you gave")
        rewrites = []
        for track in tracks:
            state = track.current
            try:
                for change in reversed(net_changes(track, self._undone)):
                    reverted = track.revert(change.effect, state, change.revisions[-1])
                    if reverted.conflict:
                        return Merging(paths, [], reverted.conflict)
                    state = reverted.version
            except NotKept:
                return Merging(paths, [], NOT_KEPT)
            if not track.contents.is_nothing(Effect(track.current, state)):
                rewrites.append(Rewrite.of_track(self._catalog, track, state))
            track.contents.release()
        found = obstacles(self._session, self._catalog, rewrites)
        return Merging(paths, [], next(iter(found.values()))) if found else Merging(paths, rewrites)

    def _may_restore(self, path: StorePath) -> bool:
        return all(self._access.at(path).allows(need.action) for need in restore_needs(path))

    def _may_read(self, track: Track) -> bool:
        revisions = (each for each in (track.base, *track.changes) if each and not each.ends_path)
        return all(may_read_revision(self._session, self._catalog, each) for each in revisions)


def _paths_of(track: Track) -> set[StorePath]:
    return {change.path for change in track.changes}
