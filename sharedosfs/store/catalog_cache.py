"""A process's copy of the folders that it has listed and of all claims, kept right by the change feed."""

import threading
from collections.abc import Iterator
from typing import Any

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Engine
from sharedosfs.store.records import Claim, Counters, Entry

_MOST_ENTRIES = 200_000
# Further behind than this, reading the folders again is quicker than reading the feed.
_MOST_CHANGES = 5_000
_VERSIONED = Entry._fields.index("versioned")


class CatalogCache:
    def __init__(self, engine: Engine, holder: str) -> None:
        self._engine = engine
        self._holder = holder
        self._lock = threading.Lock()
        self.generation: int | None = None
        self._listings: dict[StorePath, dict[str, Entry]] = {}
        self._size = 0
        self.counters = Counters(-1, -1, -1)
        #: What other processes are writing.
        self.claims: dict[StorePath, list[Claim]] = {}

    def catch_up(self) -> None:
        generation = self._engine.generation()
        if generation == self.generation:
            return
        with self._lock, self._engine.read() as reader:
            catalog = Catalog(reader)
            counters = catalog.counters()
            if counters.changes != self.counters.changes:
                self._follow_feed(catalog, counters.changes)
            if counters.claims != self.counters.claims:
                claims: dict[StorePath, list[Claim]] = {}
                for claim in catalog.claims(but_of=self._holder):
                    if not claim.private:
                        claims.setdefault(claim.path, []).append(claim)
                self.claims = claims
            self.counters, self.generation = counters, generation

    def entry(self, path: StorePath) -> Entry | None:
        listing = self._listings.get(path[:-1])
        if listing is not None and path:
            return listing.get(path[-1])
        with self._engine.read() as reader:
            return Catalog(reader).entry(path)

    def listing(self, path: StorePath) -> dict[str, Entry]:
        """A folder's entries by name. The dictionary is live: copy it before a loop that may be overtaken."""
        listing = self._listings.get(path)
        if listing is None:
            with self._lock, self._engine.read() as reader:
                listing = {entry.path[-1]: entry for entry in _compact(path, Catalog(reader).children(path))}
                if self._size > _MOST_ENTRIES:
                    self._clear()
                self._size += len(listing) + 1
                self._listings[path] = listing
        return listing

    def _follow_feed(self, catalog: Catalog, head: int) -> None:
        if not self._listings or not 0 <= head - self.counters.changes <= _MOST_CHANGES:
            self._clear()
            return
        paths = {change.path for change in catalog.changes(self.counters.changes)}
        # A folder's time changes with its names.
        for path in paths | {path[:-1] for path in paths if len(path) > 1}:
            listing = self._listings.get(path[:-1])
            if listing is None:
                continue
            if entry := catalog.entry(path):
                listing[path[-1]] = entry
            else:
                listing.pop(path[-1], None)
                self._listings.pop(path, None)

    def _clear(self) -> None:
        self._listings = {}
        self._size = 0


def _compact(folder: StorePath, entries: list[Entry]) -> Iterator[Entry]:
    """The same entries, with one copy of each value that they repeat. That saves a third of their memory."""
    seen: dict[Any, Any] = {}
    for entry in entries:
        # True equals 1, so it must not be shared.
        before, after = entry[1:_VERSIONED], entry[_VERSIONED + 1 : -1]
        fields = (
            (*folder, entry.path[-1]),
            *map(seen.setdefault, before, before),
            entry.versioned,
            *map(seen.setdefault, after, after),
            tuple(map(seen.setdefault, entry.stamp, entry.stamp)),
        )
        yield Entry._make(fields)
