"""The document worker: one low-priority process per store, which indexes documents and git history."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sharedosfs.errors import Busy, SharedOSError
from sharedosfs.platform import processes
from sharedosfs.search.embedding.model import ModelError, ModelMissingError
from sharedosfs.search.git.commits import CommitIndexer
from sharedosfs.search.index.directory import DOCUMENTS, try_lock, wait_for_lock
from sharedosfs.search.indexer.builder import Builder
from sharedosfs.search.indexer.graphs import GraphBuilder
from sharedosfs.search.indexer.launcher import WORKER_LOCK
from sharedosfs.search.resources import Resources
from sharedosfs.store.store import Store

_IDLE_SECONDS = 60  # Then it leaves; a mount starts another when there is work.
_UNATTENDED_SECONDS = 60  # How long it works for a command that has already ended.
_POLL_SECONDS = 0.5
_NICENESS = 10  # At 19 a busy machine starves it, even while it holds a lock that `purge` waits for.
THREADS = min(processes.usable_cores(), 8)


class _DismissedError(Exception):
    pass


def step_documents(builder: Builder, commits: CommitIndexer, *, vectors: bool = True) -> bool:
    """One step, for the holder of the documents lock. Returns whether there may be more."""
    # Commits come first, since the builder's last step declares that all is done.
    has_more = commits.step(vectors=vectors)
    return builder.step(vectors=vectors, may_finish=not has_more) or has_more


def serve(
    resources: Resources, is_wanted: Callable[[float], bool], *, watch: bool = False, stays: bool = True
) -> None:
    """Work until the store is deleted or `is_wanted(seconds spent idle)` is false.

    Graphs take minutes, so only a worker that `stays` starts on one.
    """
    store = resources.store
    lock_path = store.state / WORKER_LOCK

    def check(idle: float = 0.0) -> None:
        if not lock_path.exists() or lock_path.stat().st_ino != identity or not is_wanted(idle):
            raise _DismissedError

    with wait_for_lock(lock_path, float("inf") if watch else 0.5), suppress(_DismissedError):
        identity = lock_path.stat().st_ino
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, _NICENESS)
        download = threading.Thread(target=_fetch_missing_model, args=(resources,), daemon=True)
        download.start()
        builder, commits = Builder(resources, DOCUMENTS, check, THREADS), CommitIndexer(resources, check)
        graphs = GraphBuilder(resources)
        builder.reader.verify()
        watcher = store.engine.tree.watch() if watch else None
        busy_at, seen = time.monotonic(), None
        while True:
            if watcher:
                watcher.notice()
            with store.read() as catalog:
                now = (catalog.head(), resources.circumstances(DOCUMENTS))
            if now != seen:
                with try_lock(builder.directory.lock_path) as is_ours:
                    has_more = is_ours and step_documents(builder, commits)
                if has_more:
                    busy_at = time.monotonic()
                    check()
                    time.sleep(0.01)  # Lets `purge` or `index` take the lock.
                    continue
                seen = now if is_ours else None
            if stays and graphs.step():
                busy_at = time.monotonic()
                check()
                continue
            check(0.0 if download.is_alive() else time.monotonic() - busy_at + _POLL_SECONDS)
            time.sleep(_POLL_SECONDS)


def _fetch_missing_model(resources: Resources) -> None:
    try:
        try:
            resources.model.files()
        except ModelMissingError:
            resources.model.download()
    except ModelError as error:
        print(error, file=sys.stderr)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def main(folder: str, patron: int) -> int:
    started = time.monotonic()
    processes.lower_session_priority(_NICENESS)

    def is_wanted(idle: float) -> bool:
        if patron:
            return idle < _IDLE_SECONDS and _is_alive(patron)
        return not idle and time.monotonic() - started < _UNATTENDED_SECONDS

    try:
        with Store.open(folder) as store, suppress(Busy):
            serve(Resources(store), is_wanted, stays=bool(patron))
    except (SharedOSError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
