"""Which files a search or an index covers, taken from the catalog and kept up with its change feed."""

import json
import math
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np

from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.search.index.arrays import Array, locate
from sharedosfs.search.index.directory import DOCUMENTS, MEMORY
from sharedosfs.search.index.listing import NO_LISTING, Basis, Listing, read_listing, write_listing
from sharedosfs.search.index.obsidian import SETTINGS_FILE, VaultFilter, read_filter
from sharedosfs.search.index.selection import Selection, key_of, role_of
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.held.overlay import NOTHING_HELD, overlaid
from sharedosfs.store.records import FILE, FOLDER, Entry, Operation
from sharedosfs.store.settings import Patterns
from sharedosfs.store.store import Store


class Scope:
    """Its files are those of a listing that it covers, and all that the listing lacks."""

    def __init__(self, store: Store, selection: Selection) -> None:
        self.selection = selection
        self.seq = -1
        self.overlay = NOTHING_HELD
        self.vault_filters: dict[StorePath, VaultFilter] = {}
        self._store = store
        self._ignored = Patterns(selection.ignored)
        self._ignored_folders = Patterns(pattern for pattern in selection.ignored if pattern.endswith("/"))
        self._roles = self._present_roles()
        self._listing = NO_LISTING
        self._is_covered = np.zeros(0, bool)
        self._unlisted: dict[str, int] = {}  # Paths, joined to save memory, with their keys.

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self._is_covered)) + len(self._unlisted)

    def changes_since_listing(self) -> float:
        """How many changes another process would have to catch up with. Without a listing, all."""
        with self._store.read() as catalog:
            listing = self._usable_listing(catalog)
        return (
            math.inf if listing is NO_LISTING or self._listing is NO_LISTING else self.seq - listing.basis.seq
        )

    def refresh(self, pause: Callable[[], None] = lambda: None) -> bool:
        """Catch up with the catalog. Returns whether the files may have changed."""
        known, overlay = self.overlay, self.selection.held.overlay if self.selection.held else NOTHING_HELD
        if not self._listing.is_intact or self._roles != self._present_roles():
            self.seq, self._roles = -1, self._present_roles()
        with self._store.read() as shared:
            catalog, head = overlaid(shared, overlay), shared.head()
            if head == self.seq and overlay is known:
                return False
            changed = None
            if self.seq >= 0 and 0 <= head - self.seq <= max(self.count, 200):
                changed = self._patch(catalog, self.seq, overlay.differences(known))
            if changed is None:
                self.seq = -1
                self._gather(catalog, listing := self._usable_listing(shared), pause)
                held = overlay.differences(NOTHING_HELD)
                if listing is not NO_LISTING and self._patch(catalog, listing.basis.seq, held) is None:
                    self._gather(catalog, NO_LISTING, pause)
            self.seq, self.overlay = head, overlay
            return changed is not False

    def keys(self) -> Array:
        """Sorted."""
        unlisted = np.fromiter(self._unlisted.values(), np.uint64)
        return np.sort(np.concatenate((self._listing.keys[self._is_covered], unlisted)))

    def key_at(self, path: StorePath) -> int | None:
        place = self._listing.place_of(joined := "/".join(path))
        is_listed = place is not None and self._is_covered[place]
        return self._listing.keys.item(place or 0) if is_listed else self._unlisted.get(joined)

    def keys_within(self, path: StorePath) -> Array:
        """Those of one file, or of all below a folder."""
        if (key := self.key_at(path)) is not None:
            return np.array([key], np.uint64)
        span, prefix = self._listing.span(path), "/".join(path) + "/"
        unlisted = np.array(
            [key for each, key in self._unlisted.items() if each.startswith(prefix)], np.uint64
        )
        return np.concatenate((self._listing.keys[span][self._is_covered[span]], unlisted))

    def paths(self, keys: Array) -> Iterator[StorePath]:
        """Of the files with some sorted keys. Those of one folder mostly come together."""
        if len(keys):
            listed = locate(keys, self._listing.keys).among_wanted
            yield from (
                tuple(self._listing.path(place).split("/")) for place in listed[self._is_covered[listed]]
            )
            paths = list(self._unlisted)
            found = locate(keys, np.fromiter(self._unlisted.values(), np.uint64)).among_wanted
            yield from (tuple(path.split("/")) for path in sorted(paths[place] for place in found.tolist()))

    def entries(self, keys: Array) -> Iterator[tuple[int, Entry]]:
        """The files with some sorted keys, but for any that has changed since."""
        paths = self.paths(keys)
        while some := list(islice(paths, 100)):
            with self._store.read() as shared:
                entries = list(filter(None, map(overlaid(shared, self.overlay).entry, some)))
            present = np.array([key_of(self._store, entry) for entry in entries], np.uint64)
            yield from ((present.item(index), entries[index]) for index in locate(keys, present).among_wanted)

    def publish_listing(self) -> None:
        """For the scope of the documents index, and the holder of its lock."""
        with self._store.read() as catalog:
            basis = Basis(self.seq, self._checksum(catalog, self.seq), vaults=list(self.vault_filters))
        places = np.flatnonzero(self._is_covered).tolist()
        listed = ((self._listing.path(place), self._listing.keys.item(place)) for place in places)
        write_listing(self._store.state, chain(listed, self._unlisted.items()), basis)
        self.seq = -1

    def _present_roles(self) -> list[tuple[str, str]]:
        return [(name, root.role) for name, root in self._store.roots.items()]

    def _checksum(self, catalog: Catalog, seq: int) -> int:
        # The change tells apart feeds that are equally long because a backup was restored.
        last = [(change.time_ns, change.path) for change in catalog.changes(seq - 1, limit=1)]
        return zlib.crc32(json.dumps((last, self.selection.ignored, sorted(self._roles))).encode())

    def _usable_listing(self, catalog: Catalog) -> Listing:
        """The listing of the folder, if catching up from it is less work than a walk."""
        listing = read_listing(self._store.state).below(self.selection.folder)
        is_usable = (
            self.selection.role != MEMORY
            and self.selection.obeys_obsidian
            and 0 <= catalog.head() - listing.basis.seq < len(listing.keys)
            and listing.basis.checksum == self._checksum(catalog, listing.basis.seq)
        )
        return listing if is_usable else NO_LISTING

    def _patch(self, catalog: Catalog, since: int, held: set[StorePath]) -> bool | None:
        """Apply the latest changes. Returns whether any mattered, or None if a fresh start is needed."""
        paths = {change.path for change in catalog.changes(since) if change.operation != Operation.TOUCH}
        paths |= held
        if any(path[-2:] == SETTINGS_FILE for path in paths):
            return None
        changed = False
        for path in paths:
            if is_within(path, self.selection.folder):
                changed |= self._unlisted.pop(joined := "/".join(path), None) is not None
                if (place := self._listing.place_of(joined)) is not None and self._is_covered[place]:
                    self._is_covered[place], changed = False, True
                if (entry := catalog.entry(path)) and self._covers(entry):
                    self._unlisted[joined], changed = key_of(self._store, entry), True
        return changed

    def _gather(self, catalog: Catalog, listing: Listing, pause: Callable[[], None]) -> None:
        """Take the documents from the listing, if there is one, and all else from the catalog."""
        folder, access = self.selection.folder, self.selection.access
        self._listing, self._unlisted, self.vault_filters = listing, {}, {}
        self._is_covered = (
            listing.allowed(folder, access.at(folder), self.selection.action)
            if access
            else np.ones(len(listing.keys), bool)
        )
        for vault in (*(folder[:depth] for depth in range(1, len(folder))), *listing.basis.vaults):
            self._read_vault_filter(catalog, tuple(vault))
        waiting = [entry] if (entry := catalog.entry(folder)) else []
        while waiting:
            entry = waiting.pop()
            if listing is not NO_LISTING and entry.path and role_of(self._store, entry.path) == DOCUMENTS:
                continue
            if self._covers(entry):
                self._unlisted["/".join(entry.path)] = key_of(self._store, entry)
                if not len(self._unlisted) % 128:
                    pause()
            elif entry.kind == FOLDER and self._may_hold_files(entry.path):
                self._read_vault_filter(catalog, entry.path)
                waiting += catalog.children(entry.path)

    def _covers(self, entry: Entry) -> bool:
        role, access, action = self.selection.role, self.selection.access, self.selection.action
        path = entry.path
        return (
            entry.kind == FILE
            and (access is None or access.at(path).allows(action))
            and (role is None or role_of(self._store, path) == role)
            and not self._ignored.match(path)
            and not (self.vault_filters and self._is_filtered(path))
        )

    def _may_hold_files(self, folder: StorePath) -> bool:
        role, access, action = self.selection.role, self.selection.access, self.selection.action
        return (
            (access is None or access.at(folder).allows_at_or_below(action))
            and (role is None or not folder or role_of(self._store, folder) == role)
            and not self._ignored_folders.match((*folder, ""))
        )

    def _is_filtered(self, path: StorePath) -> bool:
        tops = (path[:depth] for depth in range(1, len(path)) if path[:depth] in self.vault_filters)
        return any(self.vault_filters[top].excludes("/".join(path[len(top) :])) for top in tops)

    def _read_vault_filter(self, catalog: Catalog, folder: StorePath) -> None:
        if self.selection.ignored and self.selection.obeys_obsidian:
            entry = catalog.entry((*folder, *SETTINGS_FILE))
            if entry and (found := read_filter(self._store, entry)):
                self.vault_filters[folder] = found
