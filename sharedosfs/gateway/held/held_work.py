"""A session's copy of its actor's held changes, kept up with the store."""

import threading
from contextlib import suppress

from sharedosfs.errors import SharedOSError
from sharedosfs.policy.access import Access
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.catalog_cache import CatalogCache
from sharedosfs.store.held.held_files import HeldFile, count_of, held_files
from sharedosfs.store.held.overlay import NOTHING_HELD, OverlaidCache, Overlay
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.records import FILE
from sharedosfs.store.store import Store

_MOST_FOLLOWED_CHANGES = 5_000


class HeldWork:
    def __init__(self, store: Store, author: str) -> None:
        self._store = store
        self._author = author
        self.overlay = NOTHING_HELD
        #: The process's copy of the catalog, as this actor sees it.
        self.cache: CatalogCache | OverlaidCache = store.catalog_cache
        self._generation: int | None = None
        self._access: Access | None = None
        self._head = 0
        self._swapping = threading.Lock()

    def may_matter(self, access: Access) -> bool:
        """False while no rule holds the actor and nothing of its own waits, so that it pays nothing.

        Whatever could change that also changes the version of the grants, and so gives a new `access`.
        """
        return access is not self._access or bool(access.holds or self.overlay.files)

    def catch_up(self, access: Access) -> None:
        """Call outside any write transaction, once the process's copy of the catalog has caught up."""
        generation = self._store.catalog_cache.generation
        if generation == self._generation and access is self._access:
            return
        with self._store.read() as catalog:
            overlay, head = self.read(catalog, access), catalog.head()
            files = self._to_look_at(catalog, overlay, head)
            outrun, needs_work = [], False
            if overlay.files:
                from sharedosfs.gateway.held import merges

                outrun = [
                    file
                    for file in files
                    # What is new at a name that the actor itself has moved a file from has no shared file.
                    if (file.base or file.path not in overlay.vacated) and merges.is_outrun(catalog, file)
                ]
                needs_work = bool(outrun) or merges.needs_folders_mended(catalog, overlay, files)
        if needs_work:
            # If this fails, the author goes on seeing its own version, and the next look tries again.
            with suppress(SharedOSError, OSError):
                with self._store.read() as catalog:
                    planned = [merges.plan_merge(self._store, catalog, file) for file in outrun]
                merges.bring_up_to_date(self._store, self._author, planned)
                needs_work = False
            with self._store.read() as catalog:
                overlay = self.read(catalog, access)
        self.adopt(overlay)
        self._generation, self._access, self._head = generation, access, -1 if needs_work else head

    def read(self, catalog: Catalog, access: Access) -> Overlay:
        """The overlay as that transaction has it."""
        overlay, count = self.overlay, count_of(catalog.reader, self._author)
        if count != overlay.count:
            overlay = Overlay(count, held_files(catalog.reader, self._author))
        elif access is self._access:
            return overlay
        withheld = frozenset(
            each for each, file in overlay.files.items() if self.is_withheld(access, catalog, file)
        )
        if withheld != overlay.withheld:
            overlay = overlay.copy()
            overlay.withheld = withheld
        return overlay

    def adopt(self, overlay: Overlay) -> None:
        """Take an overlay that has been committed, unless another thread has brought a newer one."""
        with self._swapping:
            if overlay is not self.overlay and overlay.count >= self.overlay.count:
                shared = self._store.catalog_cache
                self.overlay, self.cache = (
                    overlay,
                    OverlaidCache(shared, overlay) if overlay.files else shared,
                )

    def is_withheld(self, access: Access, catalog: Catalog, file: HeldFile) -> bool:
        """Whether the version is hidden from its own author: by its tags, or as made from a hidden note."""
        base, shown = file.base, file.shown
        if shown is None or shown.kind != FILE:
            return False
        if base and base.path != shown.path and not access.at(base.path).allows("read"):
            return True
        if not access.has_exclusions:
            return False
        if base and access.hides_revision(base.path, base.revision):
            return True
        labels = Contents(catalog.reader, self._store.engine.tree).labels(shown, access.label_words)
        return access.hides_labels(shown.path, labels)

    def _to_look_at(self, catalog: Catalog, overlay: Overlay, head: int) -> list[HeldFile]:
        """The files that others' changes may have outrun."""
        files = [file for each, file in overlay.files.items() if each not in overlay.withheld]
        can_follow = self._head >= 0 and 0 <= head - self._head <= _MOST_FOLLOWED_CHANGES
        if not files or overlay is not self.overlay or not can_follow:
            return files
        changed = {change.path for change in catalog.changes(self._head)}
        changed = {path for path in changed if overlay.has(path) or overlay.has_in(path)}
        if not changed:
            return []
        return [file for file in files if file.path[:-1] in changed or not changed.isdisjoint(file.paths)]
