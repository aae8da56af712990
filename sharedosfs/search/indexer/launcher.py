"""Starting the document worker when it is wanted and not running."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from sharedosfs.search.index.directory import try_lock

WORKER_LOCK = "worker.lock"
WORKER_LOG = "worker.log"
_LONGEST_WAIT_SECONDS = 120
_DYING_SECONDS = 10


class Launcher:
    def __init__(self, store_folder: Path, state: Path) -> None:
        self._folder, self._state = store_folder, state
        self._is_alive = False
        self._lingering: subprocess.Popen[bytes] | None = None
        self._not_before = 0.0
        self._failures = 0

    def is_running(self) -> bool:
        if self._is_alive:
            return True
        with try_lock(self._state / WORKER_LOCK) as is_free:
            return not is_free

    def launch(self, *, linger: bool) -> None:
        """Start a worker if none runs. With `linger` it serves while this process lives and has work."""
        if time.monotonic() < self._not_before or self.is_running():
            return
        patron = str(os.getpid() if linger else 0)
        with (self._state / WORKER_LOG).open("wb") as log:
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "sharedosfs.search.indexer.worker", self._folder, patron],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
        self._is_alive, self._lingering = True, worker if linger else None
        threading.Thread(target=self._reap, args=(worker,), name="worker reaper", daemon=True).start()

    def dismiss(self) -> None:
        """End the worker that serves this process, so that the store can be moved or deleted at once."""
        if worker := self._lingering:
            # Each of its steps is published whole or not at all.
            worker.kill()
            with suppress(subprocess.TimeoutExpired):
                worker.wait(_DYING_SECONDS)

    def _reap(self, worker: "subprocess.Popen[bytes]") -> None:
        self._failures = self._failures + 1 if worker.wait() else 0
        self._not_before = time.monotonic() + min(2**self._failures - 1, _LONGEST_WAIT_SECONDS)
        self._is_alive = False
