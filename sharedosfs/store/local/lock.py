"""The store's write lock, held from the look for outside edits until the plain files match the commit."""

import fcntl
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

from sharedosfs.platform.processes import is_stopped, pid_of_lock_holder

_PATIENCE = 0.1


class WriteLock:
    """Re-entrant, for threads and processes. Its file notes which commit the plain files have reached."""

    def __init__(self, file: Path) -> None:
        self._descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
        self._threads = threading.RLock()
        self._depth = 0

    def acquire(self) -> bool:
        """True if this thread did not hold the lock already."""
        self._threads.acquire()
        if self._depth == 0:
            try:
                self._lock_file()
            except BaseException:
                self._threads.release()
                raise
        self._depth += 1
        return self._depth == 1

    def release(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        self._threads.release()

    @property
    def applied(self) -> bytes:
        return os.pread(self._descriptor, 8, 0)

    @applied.setter
    def applied(self, journal_id: bytes) -> None:
        os.pwrite(self._descriptor, journal_id, 0)

    def close(self) -> None:
        os.close(self._descriptor)

    def _lock_file(self) -> None:
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        # A process stopped in mid-commit would hold up every writer, and LMDB's lock cannot be taken from
        # it. So it runs until the lock is ours, and is then stopped again.
        acquired = threading.Event()
        resumed: set[int] = set()
        watcher = threading.Thread(target=self._resume_stopped_holders, args=(acquired, resumed), daemon=True)
        watcher.start()
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        finally:
            acquired.set()
            watcher.join()
            for pid in resumed:
                with suppress(OSError):
                    os.kill(pid, signal.SIGSTOP)

    def _resume_stopped_holders(self, acquired: threading.Event, resumed: set[int]) -> None:
        while not acquired.wait(_PATIENCE):
            pid = pid_of_lock_holder(self._descriptor)
            if pid > 0 and is_stopped(pid):
                with suppress(OSError):
                    os.kill(pid, signal.SIGCONT)
                    resumed.add(pid)
