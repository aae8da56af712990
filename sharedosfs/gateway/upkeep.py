"""What a long-lived process owes its store between calls."""

import logging
import threading
from collections.abc import Container

from sharedosfs.gateway.commit import recovery
from sharedosfs.gateway.session.session import Session
from sharedosfs.store.audit import FLUSH_SECONDS

_log = logging.getLogger(__name__)


class Upkeep:
    """Gets the reads of some sessions into the audit log within a second. Safe from any thread."""

    def __init__(self) -> None:
        self._sessions: set[Session] = set()
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, session: Session) -> None:
        with self._lock:
            if self._thread is None:
                recovery.finish_dead_saves(session.store)
                self._thread = threading.Thread(target=self._run, name="sharedosfs audit", daemon=True)
                self._thread.start()
            self._sessions.add(session)

    def remove(self, session: Session) -> None:
        """Close one session. If its records cannot be stored now, it stays, and is tried again."""
        session.close()
        with self._lock:
            self._sessions.discard(session)

    def close(self) -> None:
        self._stopping.set()
        if self._thread:
            self._thread.join()
        for session in self._all():
            self.remove(session)

    def _all(self) -> list[Session]:
        with self._lock:
            return list(self._sessions)

    def _run(self) -> None:
        while not self._stopping.wait(FLUSH_SECONDS):
            for session in self._all():
                try:
                    session.flush()
                except Exception:
                    # The session keeps its records, and refuses calls until they are stored.
                    _log.debug("cannot write the audit log", exc_info=True)


def finish_dead_saves(session: Session) -> None:
    """Publish what dead processes of this machine had closed, and keep the rest for `recover`."""
    recovery.finish_dead_saves(session.store)


def end_stray_claims(session: Session, in_use: Container[str] = ()) -> None:
    """End every claim of this process, but those on the drafts that are `in_use`."""
    recovery.sweep(session.store, in_use)


def start_indexing(session: Session) -> None:
    """Keep the search indexes up in the background. Call `stop_indexing` before the store is closed."""
    from sharedosfs.search.service import Service

    Service.of(session.store).start()


def stop_indexing(session: Session) -> None:
    from sharedosfs.search.service import Service

    Service.of(session.store).stop()
