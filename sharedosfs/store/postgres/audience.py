"""Whom a commit concerns: the actors whose mounts may hold something that it changes.

A mount serves only what its actor's grants reach, so the grants decide. They are read as of the commit
itself, and each change of them concerns everyone. So no mount can gain a path and miss a commit there.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Reader
from sharedosfs.store.grants import load_grants
from sharedosfs.store.held.held_files import ACTOR_BYTES, actor_key
from sharedosfs.store.postgres.tables import PostgresWriter
from sharedosfs.store.records import Change, Claim, unpack

_CHANGE_COUNTER, _CLAIM_COUNTER = b"meta/counters", b"meta/claims"
#: No mount answers from the rows that start so.
_UNWATCHED = (b"audit/", b"audit_index/", b"meta/audit", b"meta/spooled", b"rescues/")
#: These belong to a path that the same commit adds to the feed.
_OF_THE_FEED = (
    _CHANGE_COUNTER,
    b"changes/",
    b"entries/",
    b"history/",
    b"prints/",
    b"authorship/",
    b"reviews/",
)
_OF_CLAIMS = (_CLAIM_COUNTER, b"claims/")
_OF_HELD_CHANGES = (b"held/", b"reviews/")
# Telling everyone of a larger commit takes less time than reading it under the lock.
_MOST_ROWS = 2_000


class _Subjects(NamedTuple):
    paths: set[StorePath]
    #: The keys of the held changes, which only their authors see.
    held: list[bytes]


class Audiences:
    """Used only under the write lock."""

    def __init__(self) -> None:
        self._grants_version = -1
        self._granted_at: dict[StorePath, set[str]] = {}
        self._granted_below: dict[StorePath, set[str]] = {}
        self._by_held_key: dict[bytes, str] = {}

    def of(self, writer: PostgresWriter) -> set[str] | None:
        """The actors; None for everyone."""
        subjects = _subjects_of(writer)
        if subjects is None:
            return None
        if not (subjects.paths or subjects.held):
            return set()
        grants_version = Catalog(writer).counters().grants
        if grants_version != Catalog(writer.before()).counters().grants:
            return None
        if grants_version != self._grants_version:
            self._index_grants(writer)
            self._grants_version = grants_version
        actors = {actor for path in subjects.paths for actor in self._actors_reaching(path)}
        authors = (self._by_held_key.get(key[:ACTOR_BYTES]) for key in subjects.held)
        return {str(OWNER), *actors, *filter(None, authors)}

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
        self._by_held_key = {actor_key(actor): actor for actors in at.values() for actor in actors}


def _subjects_of(writer: PostgresWriter) -> _Subjects | None:
    """None if it changes what belongs to no path and no actor."""
    rows = writer.rows
    if writer.erased_objects or len(rows) > _MOST_ROWS:
        return None

    def written(start: bytes) -> list[Any]:
        return [unpack(row) for key, row in rows.items() if row is not None and key.startswith(start)]

    changed = {Change._make(row).path for row in written(b"changes/")} if _CHANGE_COUNTER in rows else set()
    # The end of a claim needs no telling: a mount that has missed it asks the holder, and then knows.
    claimed = {Claim._make(row).path for row in written(b"claims/")} if _CLAIM_COUNTER in rows else set()
    held = [key.removeprefix(b"held/") for key in rows if key.startswith(b"held/")]
    understood = (
        *_UNWATCHED,
        *(_OF_THE_FEED if changed else ()),
        *(_OF_CLAIMS if _CLAIM_COUNTER in rows else ()),
        *(_OF_HELD_CHANGES if held else ()),
    )
    return _Subjects(changed | claimed, held) if all(key.startswith(understood) for key in rows) else None
