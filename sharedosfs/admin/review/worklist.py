"""The list of what waits, for a program that asks again after every save and decision."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from sharedosfs.admin.review.descriptions import describe
from sharedosfs.admin.review.queue import Listed, Queue, current_queue, depends_on_others
from sharedosfs.admin.review.renames import Rename
from sharedosfs.admin.review.results import ChangeInfo
from sharedosfs.admin.review.selection import current_id
from sharedosfs.gateway.held.changes import HeldChange
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import Change, Counters
from sharedosfs.store.store import Store

#: Past so many new revisions and decisions, it is as quick to start again.
_MOST_FOLLOWED = 200


class _Item(NamedTuple):
    time_ns: int
    info: ChangeInfo
    #: The keys of a landed change's revisions. Empty for a held one.
    revisions: frozenset[bytes]


class _Moment(NamedTuple):
    counters: Counters
    review_version: int
    statuses: dict[bytes, reviews.Status]

    @classmethod
    def of(cls, catalog: Catalog) -> "_Moment":
        reader = catalog.reader
        return cls(catalog.counters(), reviews.version(reader), reviews.waiting_revisions(reader))


class Worklist:
    """Gives what `changes` gives, but compares again only the files that something has happened to.

    Its user must watch for outside edits, and call it from one thread at a time.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._items: list[_Item] = []
        self._moment: _Moment | None = None

    def changes(self) -> list[ChangeInfo]:
        self._store.engine.catch_up()
        with self._store.read() as catalog:
            is_current = self._follow(catalog)
        if not is_current:
            with current_queue(self._store) as queue:
                self._items, self._moment = _items_of(queue), _Moment.of(queue.catalog)
        # A run's id moves on with each of its saves, in whichever file.
        with self._store.read() as catalog:
            current = cache(partial(current_id, catalog.reader))
            return [{**item.info, "run": current(item.info["run"])} for item in self._items]

    def forget(self) -> None:
        self._moment = None

    def _follow(self, catalog: Catalog) -> bool:
        """False if the whole list must be made again."""
        before = self._moment
        if before is None or before.counters.grants != catalog.counters().grants:
            return False
        now = _Moment.of(catalog)
        differing = {key for key, _ in before.statuses.items() ^ now.statuses.items()}
        # So it was `gc`, `purge` or a held change.
        if before.review_version != now.review_version and not differing:
            return False
        touched: list[Change] = list(islice(catalog.changes(before.counters.changes), _MOST_FOLLOWED))
        touched += filter(
            None, (reviews.change_at(catalog, key) for key in islice(differing, _MOST_FOLLOWED))
        )
        if len(touched) >= _MOST_FOLLOWED:
            return False
        queue = Queue(self._store, catalog, near=touched)
        touched += _revisions_in(queue)
        if any(depends_on_others(self._store, change) for change in touched):
            return False
        # Only the whole list tells which changes are one rename.
        items = _items_of(queue)
        kinds = {item.info["kind"] for item in (*self._items, *items)}
        if kinds & {"delete", "rename"} and not self._are_edits(
            items, differing.union(map(reviews.key_of, touched))
        ):
            return False
        redone = differing.union(map(reviews.key_of, touched))
        kept = [item for item in self._items if item.revisions and redone.isdisjoint(item.revisions)]
        self._items, self._moment = sorted([*kept, *items], key=lambda item: item.time_ns), now
        return True

    def _are_edits(self, items: list[_Item], redone: set[bytes]) -> bool:
        earlier = (item for item in self._items if not redone.isdisjoint(item.revisions))
        return all(item.info["kind"] == "edit" for item in (*items, *earlier)) and all(
            item.revisions or item.info["kind"] in ("edit", "create") for item in self._items
        )


def _revisions_in(queue: Queue) -> list[Change]:
    return [change for track in queue.landed.tracks for change in track.changes]


def _items_of(queue: Queue) -> list[_Item]:
    def keys_of(change: Listed) -> Iterator[bytes]:
        for each in change.members if isinstance(change, Rename) else [change]:
            yield from () if isinstance(each, HeldChange) else map(reviews.key_of, each.revisions)

    return [_Item(each.time_ns, describe(queue, each), frozenset(keys_of(each))) for each in queue.listed()]
