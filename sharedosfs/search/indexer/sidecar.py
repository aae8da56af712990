"""A long-lived process's indexing thread. It keeps the memory index itself, and sees that a worker
runs while documents or repositories need one. Until there is work it imports nothing heavy."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from sharedosfs.search.embedding.model import ModelError, ModelMissingError
from sharedosfs.search.index.directory import DOCUMENTS, GRAPH_ORDER, MEMORY, try_lock
from sharedosfs.search.index.selection import role_of
from sharedosfs.search.indexer.launcher import Launcher
from sharedosfs.search.resources import Resources
from sharedosfs.store.records import FILE, Operation

if TYPE_CHECKING:
    from sharedosfs.search.indexer.builder import Builder

_FIRST_LOOK_SECONDS = 2.0
_LOOK_SECONDS = 1.0
_GIVE_WAY_SECONDS = 0.03
_DOWNLOAD_RETRY_SECONDS = 900
_CHANGES_WORTH_NOTING = 1_000

_log = logging.getLogger(__name__)


class _StoppedError(Exception):
    pass


class Backlog:
    """Tells from the change feed alone whether an index may have work to do."""

    def __init__(self, resources: Resources, pause: Callable[[], None] = lambda: None) -> None:
        self._resources, self._pause = resources, pause
        self._quiet: dict[str, tuple[int, int]] = {}  # The stretch of the feed known to hold nothing.

    def exists(self, role: str) -> bool:
        store, circumstances = self._resources.store, self._resources.circumstances(role)
        complete = self._resources.complete_at(role, circumstances)
        quiet_from, quiet_to = self._quiet.get(role, (0, 0))
        with store.read() as catalog:
            head = catalog.head()
            for change in catalog.changes(quiet_to if quiet_from == complete else complete):
                concerns = DOCUMENTS if ".git" in change.path else role_of(store, change.path)
                if concerns == role and change.kind == FILE and change.operation != Operation.TOUCH:
                    return True
                if not change.seq % 256:
                    self._pause()
        self._quiet[role] = (complete, head)
        if head - complete > _CHANGES_WORTH_NOTING:  # Spares every later mount the same reading.
            self._resources.mark_complete(role, head, circumstances)
        if complete <= head:
            return False
        # Either a backup was restored, or this mount lags behind the process that indexed.
        store.engine.catch_up()
        with store.read() as catalog:
            return complete > catalog.head()


class Sidecar:
    def __init__(self, resources: Resources, launcher: Launcher) -> None:
        self._resources, self._launcher = resources, launcher
        self._stopping = threading.Event()
        self._builder: Builder | None = None
        self._backlog = Backlog(resources, self._give_way)
        self._next_download = 0.0
        # Requests are served on the main thread, so its use of the processor says when to give way.
        self._main_clock = time.pthread_getcpuclockid(threading.main_thread().ident or 0)
        self._main_time = time.clock_gettime(self._main_clock)
        self._thread = threading.Thread(target=self._run, name="index sidecar", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(10)

    def _run(self) -> None:
        wait = _FIRST_LOOK_SECONDS
        while not self._stopping.wait(wait):
            try:
                wait = 0.01 if self._look() else _LOOK_SECONDS
            except _StoppedError:
                return
            except Exception as error:  # A full disk or a lost database may pass, and searches still answer.
                if wait <= _LOOK_SECONDS:
                    _log.warning("indexing failed, and will be tried again: %s", error)
                wait = min(max(wait, _LOOK_SECONDS) * 2, 30)

    def _look(self) -> bool:
        """Do a step of whatever work waits. Returns whether there is more to do at once."""
        is_graph_wanted = (self._resources.store.state / GRAPH_ORDER).exists()
        if not self._launcher.is_running() and (is_graph_wanted or self._backlog.exists(DOCUMENTS)):
            self._launcher.launch(linger=True)
        if not self._backlog.exists(MEMORY):
            return False
        self._ask_for_model()
        with try_lock(self._resources.directories[MEMORY].lock_path) as is_ours:
            if is_ours and self._builder is None:
                from sharedosfs.search.indexer.builder import Builder

                self._builder = Builder(self._resources, MEMORY, self._give_way)
            return is_ours and self._builder is not None and self._builder.step()

    def _ask_for_model(self) -> None:
        """Have the worker download a missing model, so that no mount waits on the network."""
        with suppress(ModelError):
            try:
                self._resources.model.files()
            except ModelMissingError:
                if time.monotonic() >= self._next_download:
                    self._next_download = time.monotonic() + _DOWNLOAD_RETRY_SECONDS
                    self._launcher.launch(linger=True)

    def _give_way(self) -> None:
        """Sleep a moment while requests are served, since a thread that holds the GIL slows them all."""
        main_time = time.clock_gettime(self._main_clock)
        is_busy = main_time - self._main_time > 0.0002 or self._resources.searches_running
        self._main_time = main_time
        if self._stopping.wait(_GIVE_WAY_SECONDS) if is_busy else self._stopping.is_set():
            raise _StoppedError
