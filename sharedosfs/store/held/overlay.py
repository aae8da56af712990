"""The catalog as one actor sees it, with its held files laid over the shared ones."""

from collections.abc import Iterable
from copy import copy
from typing import Self

from sharedosfs.policy.paths import StorePath, is_within, name_to_bytes
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.catalog_cache import CatalogCache
from sharedosfs.store.engine import Reader
from sharedosfs.store.held.held_files import HeldFile
from sharedosfs.store.records import FOLDER, Claim, Counters, Entry


class Overlay:
    """One actor's held files, by path. Once others can see it, it is not changed: change a `copy`."""

    def __init__(self, count: int = 0, files: Iterable[HeldFile] = ()) -> None:
        #: The actor's count when these were read.
        self.count = count
        self.files: dict[str, HeldFile] = {}
        #: Of all their versions.
        self.size = 0
        #: The files that stand at a path, and those that were deleted or moved from one.
        self.occupants: dict[StorePath, HeldFile] = {}
        self.vacated: dict[StorePath, HeldFile] = {}
        #: The ids of the files that a rule hides from their own author.
        self.withheld: frozenset[str] = frozenset()
        self._names: dict[StorePath, set[str]] = {}
        for file in files:
            self.put(file)

    def copy(self) -> Self:
        other = copy(self)
        other.files, other.occupants, other.vacated = (
            dict(self.files),
            dict(self.occupants),
            dict(self.vacated),
        )
        other._names = {folder: set(names) for folder, names in self._names.items()}
        return other

    def put(self, file: HeldFile) -> None:
        self.drop(file.file_id)
        self.files[file.file_id] = file
        self.size += file.entry.size if file.entry else 0
        if file.entry:
            self.occupants[file.entry.path] = file
        if file.base and (file.entry is None or file.entry.path != file.base.path):
            self.vacated[file.base.path] = file
        for path in file.paths:
            self._names.setdefault(path[:-1], set()).add(path[-1])

    def drop(self, file_id: str) -> None:
        file = self.files.pop(file_id, None)
        self.size -= file.entry.size if file and file.entry else 0
        for path in file.paths if file else ():
            for by_path in (self.occupants, self.vacated):
                if by_path.get(path) is file:
                    del by_path[path]
            if not self.has(path):
                self._names[path[:-1]].discard(path[-1])

    def has(self, path: StorePath) -> bool:
        """Whether a change waits at exactly this path."""
        return path in self.occupants or path in self.vacated

    def has_in(self, folder: StorePath) -> bool:
        return bool(self._names.get(folder))

    def has_below(self, folder: StorePath) -> bool:
        return any(names and is_within(each, folder) for each, names in self._names.items())

    def entry(self, path: StorePath, shared: Entry | None) -> Entry | None:
        """What the actor finds at a path at which everyone else finds `shared`."""
        if file := self.occupants.get(path):
            return None if file.file_id in self.withheld else file.shown
        return None if path in self.vacated else shared

    def listing(self, folder: StorePath, shared: dict[str, Entry]) -> dict[str, Entry]:
        names = self._names.get(folder)
        if not names:
            return shared
        listing = dict(shared)
        for name in sorted(names):
            if entry := self.entry((*folder, name), None):
                listing[name] = entry
            else:
                listing.pop(name, None)
        return listing

    def differences(self, other: "Overlay") -> set[StorePath]:
        """The paths at which the two may show different things."""
        if self is other:
            return set()
        ids = {
            each
            for each in self.files.keys() | other.files.keys()
            if self.files.get(each) != other.files.get(each)
        }
        ids |= self.withheld ^ other.withheld
        files = (side.files[each] for side in (self, other) for each in ids if each in side.files)
        return {path for file in files for path in file.paths}


NOTHING_HELD = Overlay()


class OverlaidCatalog(Catalog):
    """Entries are the actor's. History and the feed stay the shared ones, which no held change is in."""

    overlay: Overlay

    def __init__(self, reader: Reader, overlay: Overlay) -> None:
        super().__init__(reader)
        self.overlay = overlay

    def entry(self, path: StorePath) -> Entry | None:
        return self.overlay.entry(path, super().entry(path))

    def children(self, path: StorePath) -> list[Entry]:
        shared = super().children(path)
        if not self.overlay.has_in(path):
            return shared
        listing = self.overlay.listing(path, {entry.path[-1]: entry for entry in shared})
        return [listing[name] for name in sorted(listing, key=name_to_bytes)]

    def folders_in(self, path: StorePath) -> list[StorePath]:
        return [entry.path for entry in self.children(path) if entry.kind == FOLDER]

    def is_empty(self, path: StorePath) -> bool:
        return not self.children(path) if self.overlay.has_in(path) else super().is_empty(path)


def overlaid(catalog: Catalog, overlay: Overlay) -> Catalog:
    return OverlaidCatalog(catalog.reader, overlay) if overlay.files else catalog


class OverlaidCache:
    """The same for the process's copy of the catalog."""

    def __init__(self, shared: CatalogCache, overlay: Overlay) -> None:
        self._shared = shared
        self._overlay = overlay

    @property
    def claims(self) -> dict[StorePath, list[Claim]]:
        return self._shared.claims

    @property
    def counters(self) -> Counters:
        return self._shared.counters

    def entry(self, path: StorePath) -> Entry | None:
        return self._overlay.entry(path, self._shared.entry(path))

    def listing(self, path: StorePath) -> dict[str, Entry]:
        return self._overlay.listing(path, self._shared.listing(path))
