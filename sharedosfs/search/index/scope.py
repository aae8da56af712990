"""Which files a search or an index covers, taken from the catalog and kept up with its change feed."""

import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from sharedosfs.policy.access import Access
from sharedosfs.policy.paths import StorePath, is_within, name_to_bytes
from sharedosfs.search.index.directory import MEMORY
from sharedosfs.search.index.obsidian import SETTINGS_FILE, VaultFilter, read_filter
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.held.overlay import NOTHING_HELD, Overlay, overlaid
from sharedosfs.store.records import FILE, FOLDER, Entry, Operation
from sharedosfs.store.settings import Patterns
from sharedosfs.store.store import Store

MEMORY_BIT = 1


class HasOverlay(Protocol):
    @property
    def overlay(self) -> Overlay: ...


class Selection(NamedTuple):
    folder: StorePath = ()  # Or one file.
    ignored: tuple[str, ...] = ()
    role: str | None = None
    access: Access | None = None  # None for an index, which covers files whoever may see them.
    action: str = "search"
    obeys_obsidian: bool = True  # Whether a vault's "Excluded files" are left out.
    #: The actor's held changes. No index holds those, so each search reads them for itself.
    held: HasOverlay | None = None


def key_of(store: Store, entry: Entry) -> int:
    """Names a revision in every index. Keys sort by age, and a memory file's has MEMORY_BIT."""
    # The checksum tells apart revisions that have the same `seq` because a backup was restored.
    checksum = zlib.crc32(entry.blob or b"", zlib.crc32(name_to_bytes("/".join(entry.path))))
    role_bit = MEMORY_BIT if role_of(store, entry.path) == MEMORY else 0
    return entry.seq << 26 | (checksum & 0x1FFFFFF) << 1 | role_bit


def role_of(store: Store, path: StorePath) -> str | None:
    root = store.roots.get(path[0])
    return root.role if root else None


class Scope:
    def __init__(self, store: Store, selection: Selection) -> None:
        self.selection = selection
        self.files: dict[str, int] = {}  # Paths, joined to save memory, with their keys.
        self.seq = -1
        self.overlay = NOTHING_HELD
        self._store = store
        self._ignored = Patterns(selection.ignored)
        self._ignored_folders = Patterns(pattern for pattern in selection.ignored if pattern.endswith("/"))
        self.vault_filters: dict[StorePath, VaultFilter] = {}

    def refresh(self, pause: Callable[[], None] = lambda: None) -> bool:
        """Catch up with the catalog. Returns whether `files` may have changed."""
        known, overlay = self.overlay, self.selection.held.overlay if self.selection.held else NOTHING_HELD
        with self._store.read() as shared:
            catalog, head = overlaid(shared, overlay), shared.head()
            if head == self.seq and overlay is known:
                return False
            changed = None
            if self.seq >= 0 and 0 <= head - self.seq <= max(len(self.files), 200):
                changed = self._patch(catalog, overlay.differences(known))
            if changed is None:
                self.seq = -1
                changed = self._gather(catalog, pause)
            self.seq, self.overlay = head, overlay
            return changed

    def entries(self, keys: set[int]) -> Iterator[tuple[int, Entry]]:
        """The files with these keys, in the order of their paths, but for any that has changed since."""
        paths = sorted(path for path, key in self.files.items() if key in keys) if keys else []
        for start in range(0, len(paths), 100):
            with self._store.read() as shared:
                catalog = overlaid(shared, self.overlay)
                batch = [catalog.entry(tuple(path.split("/"))) for path in paths[start : start + 100]]
            yield from (
                (key, entry) for entry in batch if entry and (key := key_of(self._store, entry)) in keys
            )

    def _patch(self, catalog: Catalog, held: set[StorePath]) -> bool | None:
        """Apply the latest changes. Returns whether any mattered, or None if a fresh start is needed."""
        paths = {change.path for change in catalog.changes(self.seq) if change.operation != Operation.TOUCH}
        paths |= held
        if any(path[-2:] == SETTINGS_FILE for path in paths):
            return None
        changed = False
        for path in paths:
            if is_within(path, self.selection.folder):
                changed |= self.files.pop("/".join(path), None) is not None
                if (entry := catalog.entry(path)) and self._covers(entry):
                    self.files["/".join(path)] = key_of(self._store, entry)
                    changed = True
        return changed

    def _gather(self, catalog: Catalog, pause: Callable[[], None]) -> bool:
        folder, files = self.selection.folder, {}
        self.vault_filters = {}
        for depth in range(1, len(folder)):
            self._read_vault_filter(catalog, folder[:depth])
        waiting = [entry] if (entry := catalog.entry(folder)) else []
        while waiting:
            entry = waiting.pop()
            if self._covers(entry):
                files["/".join(entry.path)] = key_of(self._store, entry)
                if not len(files) % 128:
                    pause()
            elif entry.kind == FOLDER and self._may_hold_files(entry.path):
                self._read_vault_filter(catalog, entry.path)
                waiting += catalog.children(entry.path)
        changed, self.files = files != self.files, files
        return changed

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
