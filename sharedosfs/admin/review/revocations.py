"""Tells which held changes were made under a grant that has been revoked since."""

from functools import cached_property

from sharedosfs.admin.access.grants import state_of
from sharedosfs.gateway.held.changes import HeldChange
from sharedosfs.policy.actions import READER
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.grants import load_grants
from sharedosfs.store.store import Store

_CHANGES_NOTHING = {*READER, "snapshot:list"}


class Revocations:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store = store
        self._catalog = catalog

    def is_revoked(self, change: HeldChange) -> bool:
        """Whether the grant that allowed it was revoked, and no other does. One that expired was not."""
        states = {state for top, state in self._granted.get(change.author, ()) if is_within(change.path, top)}
        return not states.isdisjoint(("revoked", "orphaned")) and "live" not in states

    @cached_property
    def _granted(self) -> dict[str, set[tuple[StorePath, str]]]:
        stored = {each.grant.id: each for each in load_grants(self._catalog.reader)}
        granted: dict[str, set[tuple[StorePath, str]]] = {}
        for each in stored.values():
            state = state_of(each, stored, self._store.now_ms())
            writing = (c for c in each.grant.capabilities if not set(c.actions) <= _CHANGES_NOTHING)
            granted.setdefault(str(each.grant.subject), set()).update(
                (c.resource.path, state) for c in writing
            )
        return granted
