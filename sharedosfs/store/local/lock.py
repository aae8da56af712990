"""The store's write lock, held from the look for outside edits until the plain files match the commit."""

import fcntl
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sharedosfs.platform.processes import is_stopped, pid_of_lock_holder

_PATIENCE = 0.1
#: After holding the lock for longer, a thread lets those who wait go first.
_LONG_TURN = 0.002
_LONGEST_COURTESY = 0.05
_GLANCE = 0.0002


class WriteLock:
    """Re-entrant, for threads and processes. Its file notes which commit the plain files have reached.

    The kernel gives a free lock to whoever asks first, which is its last holder if that works in many short
    turns. So waiters show themselves, by sharing a lock on a second file, and such a holder stands back.
    """

    def __init__(self, file: Path) -> None:
        self._descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
        self._queue = os.open(file.with_name("waiting"), os.O_RDWR | os.O_CREAT, 0o600)
        self._threads = threading.RLock()
        self._waiting_threads: set[int] = set()
        self._depth = 0
        self._taken_at = self._courtesy_until = 0.0
        self._last_holder = 0

    @property
    def is_outermost(self) -> bool:
        """Whether the holder, who is asking, has acquired it just once."""
        return self._depth == 1

    def acquire(self) -> None:
        if not self.acquire_if_free():
            self._wait_for_threads()
            try:
                self._wait_for_processes()
            except BaseException:
                self._threads.release()
                raise
            self._depth, self._taken_at = 1, time.monotonic()

    def acquire_if_free(self) -> bool:
        if self._courtesy_until and self._last_holder == threading.get_ident():
            self._stand_back()
        if not self._threads.acquire(blocking=False):
            return False
        if self._depth == 0:
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                self._threads.release()
                if isinstance(error, BlockingIOError | PermissionError):
                    return False
                raise
            self._taken_at = time.monotonic()
        self._depth += 1
        return True

    def release(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
            now = time.monotonic()
            held = now - self._taken_at
            self._courtesy_until = now + min(held, _LONGEST_COURTESY) if held > _LONG_TURN else 0.0
            self._last_holder = threading.get_ident()
        self._threads.release()

    @property
    def applied(self) -> bytes:
        return os.pread(self._descriptor, 8, 0)

    @applied.setter
    def applied(self, journal_id: bytes) -> None:
        os.pwrite(self._descriptor, journal_id, 0)

    def close(self) -> None:
        os.close(self._descriptor)
        os.close(self._queue)

    @contextmanager
    def resuming_stopped_holders(self) -> Iterator[None]:
        """While the block waits, a holder that was stopped in mid-commit runs. Then it is stopped again.

        It would hold up every writer, and LMDB's lock cannot be taken from it.
        """
        ended = threading.Event()
        resumed: set[int] = set()
        watcher = threading.Thread(target=self._resume_until, args=(ended, resumed), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
            for pid in resumed:
                with suppress(OSError):
                    os.kill(pid, signal.SIGSTOP)

    def _resume_until(self, ended: threading.Event, resumed: set[int]) -> None:
        while not ended.wait(_PATIENCE):
            pid = pid_of_lock_holder(self._descriptor)
            if pid > 0 and is_stopped(pid):
                with suppress(OSError):
                    os.kill(pid, signal.SIGCONT)
                    resumed.add(pid)

    def _wait_for_threads(self) -> None:
        self._waiting_threads.add(threading.get_ident())
        try:
            self._threads.acquire()
        finally:
            self._waiting_threads.discard(threading.get_ident())

    def _wait_for_processes(self) -> None:
        with suppress(BlockingIOError):
            fcntl.flock(self._queue, fcntl.LOCK_SH | fcntl.LOCK_NB)
        try:
            with self.resuming_stopped_holders():
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        finally:
            fcntl.flock(self._queue, fcntl.LOCK_UN)

    def _stand_back(self) -> None:
        until, self._courtesy_until = self._courtesy_until, 0.0
        while time.monotonic() < until and (self._waiting_threads or self._has_waiting_process()):
            time.sleep(_GLANCE)

    def _has_waiting_process(self) -> bool:
        # The descriptor is shared with this process's other threads, and one of them may be queueing on it.
        if not self._threads.acquire(blocking=False):
            return False
        try:
            fcntl.flock(self._queue, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(self._queue, fcntl.LOCK_UN)
        except BlockingIOError:
            return True
        finally:
            self._threads.release()
        return False
