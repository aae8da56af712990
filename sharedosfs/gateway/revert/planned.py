"""The catalog as it will be, for planning one rewrite on top of another within a commit."""

from collections.abc import Sequence

from sharedosfs.gateway.revert.rewrites import PLANNED_SEQ, Rewrite
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Reader
from sharedosfs.store.records import FOLDER, Entry
from sharedosfs.store.transaction import new_entry


class PlannedCatalog(Catalog):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        #: By folder and name. None for what will be gone.
        self._planned: dict[StorePath, dict[str, Entry | None]] = {}
        self._moved: dict[StorePath, StorePath | None] = {}

    def entry(self, path: StorePath) -> Entry | None:
        planned = self._planned.get(path[:-1], {})
        return planned[path[-1]] if path and path[-1] in planned else super().entry(path)

    def children(self, path: StorePath) -> list[Entry]:
        stored = {entry.path[-1]: entry for entry in super().children(path)}
        return [entry for entry in {**stored, **self._planned.get(path, {})}.values() if entry]

    def after_plan(self, path: StorePath, stored: Entry | None) -> Entry | None:
        """What will have become of the file that is `stored` at `path`, wherever it will be."""
        if stored is None:
            planned = self.entry(path)
            return planned if planned and planned.seq == PLANNED_SEQ else None
        place = self._moved.get(path, path)
        return self.entry(place) if place else None

    def carry_out(self, rewrites: Sequence[Rewrite]) -> None:
        origins = {place: origin for origin, place in self._moved.items()}
        for rewrite in rewrites:
            if now := rewrite.now:
                self._put(now.path, None)
                if not rewrite.stays or rewrite.path != now.path:
                    self._moved[origins.get(now.path, now.path)] = rewrite.path if rewrite.stays else None
        for wanted in (rewrite.wanted for rewrite in rewrites if rewrite.wanted):
            for folder in (wanted.path[:depth] for depth in range(2, len(wanted.path))):
                if self.entry(folder) is None:
                    self._put(folder, new_entry(folder, FOLDER)._replace(seq=PLANNED_SEQ))
            entry = new_entry(wanted.path, wanted.kind)._replace(
                id=wanted.id, seq=PLANNED_SEQ, mode=wanted.mode, size=wanted.size, blob=wanted.blob
            )
            self._put(wanted.path, entry)

    def _put(self, path: StorePath, entry: Entry | None) -> None:
        self._planned.setdefault(path[:-1], {})[path[-1]] = entry
