"""Whom a commit concerns: the actors whose mounts may hold something that it changes.

A mount serves only what its actor's grants reach, so the grants decide. They are read as of the commit
itself, and each change of them concerns everyone. So no mount can gain a path and miss a commit there.
"""

from collections import defaultdict
from collections.abc import Iterable

from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Reader
from sharedosfs.store.grants import load_grants
from sharedosfs.store.postgres.cache import table_of
from sharedosfs.store.postgres.tables import PostgresWriter
from sharedosfs.store.records import Change, Claim, unpack

#: No mount answers from these.
_UNWATCHED_TABLES = frozenset({b"audit", b"audit_index", b"rescues"})
_CHANGE_COUNTER, _CLAIM_COUNTER = b"meta/counters", b"meta/claims"
_COUNTERS = frozenset({_CHANGE_COUNTER, _CLAIM_COUNTER, b"meta/audit"})
#: What changes in these belongs to a path that the same commit adds to the feed.
_TABLES_OF_THE_FEED = frozenset({b"changes", b"entries", b"history", b"prints", b"authorship", b"reviews"})
# Telling everyone of a larger commit takes less time than reading it under the lock.
_MOST_ROWS = 2_000


class Audiences:
    """Used only under the write lock."""

    def __init__(self) -> None:
        self._grants_version = -1
        self._granted_at: dict[StorePath, set[str]] = {}
        self._granted_below: dict[StorePath, set[str]] = {}

    def of(self, writer: PostgresWriter) -> set[str] | None:
        """The actors; None for everyone."""
        paths = _paths_of(writer)
        if paths is None:
            return None
        if not paths:
            return set()
        grants_version = Catalog(writer).counters().grants
        if grants_version != Catalog(writer.before()).counters().grants:
            return None
        if grants_version != self._grants_version:
            self._index_grants(writer)
            self._grants_version = grants_version
        return {str(OWNER), *(actor for path in paths for actor in self._actors_reaching(path))}

    def _actors_reaching(self, path: StorePath) -> Iterable[str]:
        # The folders on the way to a granted path show too.
        yield from self._granted_below.get(path, ())
        for depth in range(len(path) + 1):
            yield from self._granted_at.get(path[:depth], ())

    def _index_grants(self, reader: Reader) -> None:
        """Exclusions, actions and times only narrow a grant, so leaving them out errs on the safe side."""
        at, below = defaultdict(set), defaultdict(set)
        for stored in load_grants(reader):
            for capability in () if stored.ended else stored.grant.capabilities:
                path, actor = capability.resource.path, str(stored.grant.subject)
                at[path].add(actor)
                for depth in range(len(path)):
                    below[path[:depth]].add(actor)
        self._granted_at, self._granted_below = at, below


def _paths_of(writer: PostgresWriter) -> set[StorePath] | None:
    """None if it changes what belongs to no path."""
    rows = writer.rows
    if writer.erased_objects or len(rows) > _MOST_ROWS:
        return None
    known = _UNWATCHED_TABLES | {b"meta"}
    known |= _TABLES_OF_THE_FEED if _CHANGE_COUNTER in rows else set()
    known |= {b"claims"} if _CLAIM_COUNTER in rows else set()
    written: dict[bytes, list[bytes]] = defaultdict(list)
    for key, value in rows.items():
        table = table_of(key)
        if table not in known or (table == b"meta" and key not in _COUNTERS):
            return None
        if value is not None:
            written[table].append(value)
    changed = {Change._make(unpack(row)).path for row in written[b"changes"]}
    if _CHANGE_COUNTER in rows and not changed:
        return None
    # The end of a claim needs no telling: a mount that has missed it asks the holder, and then knows.
    return changed | {Claim._make(unpack(row)).path for row in written[b"claims"]}
