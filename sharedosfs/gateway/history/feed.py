"""Recent changes, and following new ones."""

from collections.abc import Iterator
from itertools import islice

from sharedosfs.gateway import barriers
from sharedosfs.gateway.authorship.feed_items import Coalescer
from sharedosfs.gateway.events import Event, event_of
from sharedosfs.gateway.past import may_know_of
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import Change, Operation


class Feed:
    """The changes under a path that the actor may `stat`. Call `more` again to follow them."""

    def __init__(
        self,
        session: Session,
        path: StorePath,
        *,
        by: str | None = None,
        since_ms: int = 0,
        coalesce: bool = False,
    ) -> None:
        """With `coalesce`, a rename is one change, and so is a save through temporary files."""
        self._coalesce = coalesce
        self._session = session
        self._path = path
        self._by = by
        self._since_ns = since_ms * 1_000_000
        self._cursor = 0

    def more(self, limit: int | None = None) -> list[Event]:
        """The last `limit` of those not returned yet, oldest first."""
        session = self._session
        barriers.catch_up_for_feed(session, self._path)
        with session.store.read() as catalog:
            head = catalog.head()
        if head == self._cursor:
            return []
        call, access = session.call_below("stat", self._path)
        with call, session.store.read() as catalog:
            head = catalog.head()
            # The newest changes may have hidden their own paths.
            session.refresh_within(catalog)

            def is_shown(path: StorePath) -> bool:
                return is_within(path, self._path) and access.at(path).allows("stat")

            visible: Iterator[Change] = (
                change
                for change in self._matching(catalog)
                if is_shown(change.path) and may_know_of(session, change, "stat")
            )
            if self._coalesce:
                visible = filter(None, map(Coalescer(catalog, is_shown).coalesce, visible))
            found = [event_of(session, change) for change in islice(visible, limit)]
        self._cursor = head
        return found[::-1]

    def _matching(self, catalog: Catalog) -> Iterator[Change]:
        return (
            change
            for change in catalog.changes_since(self._since_ns, self._cursor)
            if change.operation != Operation.TOUCH
            and self._by in (None, change.author)
            and len(change.path) > 1
        )


def changes(
    session: Session, path: StorePath, *, by: str | None = None, since_ms: int = 0, limit: int | None = 100
) -> list[Event]:
    return Feed(session, path, by=by, since_ms=since_ms).more(limit)
