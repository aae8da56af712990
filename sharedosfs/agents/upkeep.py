"""What a long-lived process owes its store between calls."""

import logging
import threading

from sharedosfs.gateway.commit import recovery
from sharedosfs.gateway.session import Session

_FLUSH_SECONDS = 0.5
_log = logging.getLogger(__name__)


class Upkeep:
    """Gets the sessions' reads into the audit log within a second, on a thread."""

    def __init__(self) -> None:
        self._sessions: list[Session] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sharedosfs audit", daemon=True)

    def add(self, session: Session) -> None:
        if not self._sessions:
            recovery.finish_dead_saves(session.store)
            self._thread.start()
        self._sessions.append(session)

    def close(self) -> None:
        self._stopping.set()
        if self._sessions:
            self._thread.join()
        for session in self._sessions:
            session.close()

    def _run(self) -> None:
        while not self._stopping.wait(_FLUSH_SECONDS):
            for session in self._sessions.copy():
                try:
                    session.audit.flush()
                except Exception:
                    # The trail keeps its records, and refuses calls until they are stored.
                    _log.debug("cannot write the audit log", exc_info=True)
