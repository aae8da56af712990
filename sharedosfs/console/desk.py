"""What the console keeps between requests, so that a page costs the same on a store of any size."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from sharedosfs.admin import review
from sharedosfs.admin.audit.activity import Tally
from sharedosfs.admin.upkeep import indexes
from sharedosfs.errors import SharedOSError
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.store.engine import Watch
from sharedosfs.store.store import Store

_PAUSE_SECONDS = 0.25
_GIVE_WAY_SECONDS = 0.02
_log = logging.getLogger(__name__)


class Desk:
    """While it is open, a thread notices outside edits and counts the audit log. Safe from any thread."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.tally = Tally(store)
        self._lock = threading.Lock()
        self._searching = threading.Lock()
        # Like a mount's session, this does not scan every folder first: the watch hears of outside edits.
        self._searcher = Session(store, OWNER, waits_for_peers=False)
        self._version: str | None = None
        self._worklist = review.Worklist(store)
        self._waiting: list[review.ChangeInfo] = []
        self._details: dict[str, review.ChangeInfo] = {}
        self._requests: set[object] = set()
        self._watch: Watch | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="sharedosfs console", daemon=True)

    def __enter__(self) -> Self:
        self._watch = self.store.engine.tree.watch()
        indexes.start(self.store)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        indexes.stop(self.store)
        if self._watch:
            self._watch.close()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Counting gives way to a request, since the two share an interpreter."""
        self._requests.add(request := object())
        try:
            yield
        finally:
            self._requests.discard(request)

    def owner(self) -> Session:
        return Session(self.store, OWNER)

    @contextmanager
    def searcher(self) -> Iterator[Session]:
        """Always the same session, since search keeps the list of files that each one may search."""
        with self._searching, self._searcher:
            yield self._searcher

    def waiting(self) -> list[review.ChangeInfo]:
        """The undecided changes, without their hunks."""
        with self._lock:
            if (version := review.version(self.store)) != self._version:
                self._waiting, self._details = self._worklist.changes(), {}
                self._version = version
            return self._waiting

    def details(self, change_ids: Sequence[str]) -> list[review.ChangeInfo]:
        """Some of `waiting`, with their hunks. Raises Conflict if one has been overtaken."""
        with self._lock:
            if not set(change_ids) <= self._details.keys():
                try:
                    self._details = {each["id"]: each for each in review.show(self.store, change_ids)}
                except SharedOSError:
                    self._version = None
                    self._worklist.forget()
                    raise
            return [self._details[each] for each in change_ids]

    def _keep_up(self) -> None:
        pause = 0.0
        self._attempt_first_look()
        while not self._stopping.wait(pause):
            try:
                if self._watch:
                    self._watch.notice()
                if self._requests:
                    pause = _GIVE_WAY_SECONDS
                    continue
                pause = 0 if self.tally.advance() else _PAUSE_SECONDS
            except (SharedOSError, OSError):
                # A request will meet the same trouble, and say so.
                _log.debug("cannot keep up with the store", exc_info=True)
                pause = _PAUSE_SECONDS

    def _attempt_first_look(self) -> None:
        try:
            self.waiting()
        except (SharedOSError, OSError):
            _log.debug("cannot list what waits", exc_info=True)
