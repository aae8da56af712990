"""One process's search of one store: the searcher, and whatever keeps the indexes up."""

import threading
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from sharedosfs.errors import SharedOSError
from sharedosfs.search.index.directory import DOCUMENTS, MEMORY, try_lock
from sharedosfs.search.indexer.launcher import Launcher
from sharedosfs.search.indexer.sidecar import Backlog, Sidecar
from sharedosfs.search.resources import Resources
from sharedosfs.store.store import Store

if TYPE_CHECKING:
    from sharedosfs.search.searcher import Searcher

_KEEP_UP_SECONDS = 1.0
_creating = threading.Lock()


class Service:
    def __init__(self, store: Store) -> None:
        self.resources = Resources(store)
        self.launcher = Launcher(store.folder, store.state)
        self._sidecar: Sidecar | None = None

    @classmethod
    def of(cls, store: Store) -> "Service":
        with _creating:
            if not isinstance(store.search_service, Service):
                store.search_service = cls(store)
            return store.search_service

    @cached_property
    def searcher(self) -> "Searcher":
        from sharedosfs.search.searcher import Searcher

        return Searcher(self.resources)

    def start(self) -> None:
        self._sidecar = self._sidecar or Sidecar(self.resources, self.launcher)

    def stop(self) -> None:
        sidecar, self._sidecar = self._sidecar, None
        if sidecar:
            sidecar.stop()
            self.launcher.dismiss()

    def keep_up(self) -> None:
        """In a process with no sidecar, index what the last answer had to work out for itself."""
        was_behind, self.searcher.is_behind = self.searcher.is_behind, False
        if self._sidecar or not was_behind:
            return
        from sharedosfs.search.indexer.builder import Builder

        backlog = Backlog(self.resources)
        with suppress(OSError, SharedOSError):
            if backlog.exists(DOCUMENTS):
                self.launcher.launch(linger=False)
            with try_lock(self.resources.directories[MEMORY].lock_path) as is_ours:
                if is_ours and backlog.exists(MEMORY):
                    builder, deadline = Builder(self.resources, MEMORY), time.monotonic() + _KEEP_UP_SECONDS
                    has_model = self.resources.loaded_embedder is not None
                    while builder.step(vectors=has_model) and time.monotonic() < deadline:
                        pass
