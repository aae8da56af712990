"""Telling a mount which of the things that it has shown are out of date."""

from typing import NamedTuple

from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import Change, Claim, Entry

# Past this, it is quicker to take everything for changed.
_MOST_CHANGES = 20_000


class Updates(NamedTuple):
    """What has happened since the last look. It is for dropping caches, and none of it is for the actor."""

    #: None if there are too many to list.
    changes: list[Change] | None
    #: The paths at which another process has begun a save.
    claimed: list[StorePath]
    #: The version of the grants, if that is new.
    grants_version: int | None
    #: What the actor finds now at each path where a held change of its own was made, merged or decided.
    held: dict[StorePath, Entry | None]


class UpdateReader:
    """For one thread at a time, which need not be the session's."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = session.store
        self._overlay = session.held.overlay
        self._counters = session.catalog_cache.counters
        self._claims: set[Claim] = set()

    def next(self) -> Updates:
        with self._store.read() as catalog:
            counters, known, claims = catalog.counters(), self._counters, self._claims
            changes: list[Change] | None = []
            if counters.changes - known.changes > _MOST_CHANGES:
                changes = None
            elif counters.changes != known.changes:
                changes = list(catalog.changes(known.changes))
            if counters.claims != known.claims:
                claims = set(catalog.claims(but_of=self._store.drafts.holder))
            held = self._held_changes(catalog, counters.grants != known.grants)
        claimed = [claim.path for claim in claims - self._claims]
        self._counters, self._claims = counters, claims
        return Updates(changes, claimed, counters.grants if counters.grants > known.grants else None, held)

    def _held_changes(self, catalog: Catalog, has_new_grants: bool) -> dict[StorePath, Entry | None]:
        work, access = self._session.held, self._session.access
        if not (has_new_grants or self._overlay.files or work.may_matter(access)):
            return {}
        overlay = work.read(catalog, access)
        known, self._overlay = self._overlay, overlay
        return {path: overlay.entry(path, catalog.entry(path)) for path in overlay.differences(known)}
