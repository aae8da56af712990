"""Connections for a process's threads. Calls ride out a restart; in a longer outage they fail at once.

psycopg_pool does not serve for this. In an outage each of its calls waits its whole timeout and fails without
the cause, and its retries back off, so a mount would stay down for seconds after the server is back.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sharedosfs.errors import SharedOSError, Unavailable
from sharedosfs.store.postgres.connection import PATIENCE, Connection, Lost, Rows, Statement
from sharedosfs.store.postgres.primary import Servers

_RETRY, _PROBE = 0.05, 0.25
_LAST_CHANCE = 2.0
_SHORTEST_DIAL = 0.25
_SPARE_SECONDS = 10.0


class Pool:
    def __init__(self, url: str) -> None:
        self._servers = Servers(url)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        #: When the first call that met the outage began, and what it met.
        self._outage: tuple[float, str] | None = None
        self._probing = False
        self._idle = [self.connect()]

    @property
    def is_down(self) -> bool:
        return self._outage is not None

    def connect(self, waited: float = 0.0) -> Connection:
        return self._servers.connect(max(self._servers.patience - waited, _SHORTEST_DIAL))

    def run(self, *statements: Statement, patience: float = PATIENCE) -> list[Rows]:
        """The statements must be safe to repeat."""
        connection, results = self.start(*statements, patience=patience)
        self.release(connection)
        return results

    def start(self, *statements: Statement, patience: float = PATIENCE) -> tuple[Connection, list[Rows]]:
        """Like `run`, but the caller keeps the connection until it releases it."""
        began = time.monotonic()
        while True:
            outage = self._outage
            waited = time.monotonic() - min(began, outage[0] if outage else began)
            if outage and waited >= self._servers.patience:
                raise Unavailable(outage[1])
            try:
                connection = self._take() or self.connect(waited)
                results = connection.run(*statements, patience=patience)
            except Lost as error:
                self.note_outage(began, error)
                if time.monotonic() - began >= self._servers.patience:
                    raise Unavailable(str(error)) from None
                time.sleep(_RETRY if outage else 0)
            else:
                self._outage = None
                return connection, results

    def release(self, connection: Connection) -> None:
        with self._lock:
            if self._closed.is_set():
                connection.close()
            elif not connection.closed:
                self._idle.append(connection)
                if connection.last_used - self._idle[0].last_used > _SPARE_SECONDS:
                    self._idle.pop(0).close()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around the use of a connection that the caller keeps."""
        began = time.monotonic()
        try:
            yield
        except Lost as error:
            self.note_outage(began, error)
            raise

    def await_recovery(self) -> None:
        """Give the server a little longer than other calls do."""
        while (outage := self._outage) and time.monotonic() < outage[
            0
        ] + self._servers.patience + _LAST_CHANCE:
            time.sleep(_RETRY)

    def note_outage(self, began: float, error: Exception) -> None:
        with self._lock:
            self._outage = (self._outage[0] if self._outage else began, str(error))
            self._close_idle()
            if not self._probing:
                self._probing = True
                threading.Thread(target=self._probe, name="postgres-probe", daemon=True).start()

    def note_recovery(self) -> None:
        self._outage = None

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._close_idle()

    def _take(self) -> Connection | None:
        with self._lock:
            if self._closed.is_set():
                raise Unavailable("the store has been closed")
            return self._idle.pop() if self._idle else None

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _probe(self) -> None:
        while not self._closed.wait(_PROBE):
            with self._lock:
                if self._outage is None:
                    self._probing = False
                    return
            with suppress(SharedOSError):
                self.release(self.connect())
                self.note_recovery()
