"""The local engine. A commit reaches the packs, then the catalog, then the plain files, in that order."""

import errno
import os
import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import lmdb

from sharedosfs.errors import Busy, Damaged, NoSpace, NotEmpty, ReadOnly, SharedOSError, Unavailable
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.content import blobs
from sharedosfs.store.content.space import fill_reserve
from sharedosfs.store.engine import EVERYTHING, NEW_TABLES, TABLES, SharedVectors, Step
from sharedosfs.store.local.backlog import Backlog, step_from
from sharedosfs.store.local.claims_file import ClaimsFile, is_in_claims_file
from sharedosfs.store.local.compaction import Compaction
from sharedosfs.store.local.lock import WriteLock
from sharedosfs.store.local.packs import Packs
from sharedosfs.store.local.peers import LocalPeers
from sharedosfs.store.local.plain import PlainFolders
from sharedosfs.store.local.plain_changes import ChangingTree
from sharedosfs.store.local.steps import Steps
from sharedosfs.store.local.tables import LOCAL, PLACES, LmdbReader, LmdbWriter, Storage
from sharedosfs.store.records import pack, unpack
from sharedosfs.store.settings import Settings

# Address space only: the file stays as small as its content, and growing a map would disturb readers.
_MAP_SIZE = 1 << 38
_MOST_READERS = 2048


class LocalEngine:
    def __init__(self, state: Path, settings: Settings, *, create: bool = False) -> None:
        self._state = state
        self._packs = Packs(state / "packs")
        self._plain = PlainFolders(
            {name: root.folder for name, root in settings.roots.items() if root.folder},
            Backlog(state / "drafts"),
        )
        self.peers = LocalPeers(state / "peers")
        self.shared_vectors = SharedVectors()
        try:
            with ExitStack() as undo:
                self._steps = Steps(self._plain, state / "drafts", self._read_tail)
                self.tree = ChangingTree(
                    self,
                    self._plain,
                    settings,
                    self._locked,
                    self._locked_if_free,
                    self._steps,
                    state / "drafts",
                )
                self._lock = undo.enter_context(closing(WriteLock(state / "lock")))
                self._environment = undo.enter_context(self._open_catalog(state / "catalog", create))
                self._claims_file = undo.enter_context(closing(ClaimsFile(state / "claims")))
                tables = self._open_tables(create)
                self._storage = Storage(
                    self._environment, tables, self._packs, self._claims_file, self._explain
                )
                fill_reserve(state)
                # A large commit whose process has died.
                with suppress(NoSpace):
                    self.tree.catch_up([])
                undo.pop_all()
        except (lmdb.Error, OSError) as error:
            raise self._explain(error) from None

    def _open_catalog(self, folder: Path, create: bool) -> lmdb.Environment:
        file = folder / "data.mdb"
        # LMDB would quietly start an empty catalog in place of a lost one.
        if not create and not (file.exists() and file.stat().st_size):
            raise self._damaged("it is missing")
        try:
            return lmdb.open(
                str(folder),
                map_size=_map_size(),
                max_dbs=64,
                max_readers=_MOST_READERS,
                metasync=False,
                readahead=False,
                mode=0o700,
                lib_version=0,
            )
        except lmdb.Error as error:
            # LMDB knows its readers by process id, and locks the byte of that number in its lock file.
            if not _means(error, errno.EAGAIN):
                raise
            raise Busy(
                f"the store at {self._state.parent} is open in another container, by a process with the same "
                f"process id ({os.getpid()}); let the containers share one PID namespace (`--pid=host` or "
                "`--pid=container:NAME`), give them a mount of the store, or use PostgreSQL"
            ) from None

    def _open_tables(self, create: bool) -> dict[str, Any]:
        environment = self._environment
        # Touching a page past the end of a cut file would be a SIGBUS. Only its last few may be unwritten.
        pages = environment.info()["last_pgno"] + 1
        if (self._state / "catalog" / "data.mdb").stat().st_size < pages * environment.stat()["psize"] * 0.6:
            raise self._damaged("it was cut short")
        environment.reader_check()
        # Opening a table takes LMDB's write lock, so it waits for a transaction, but not for our own lock.
        with ExitStack() as waiting:
            if self._lock.acquire_if_free():
                waiting.callback(self._lock.release)
            else:
                waiting.enter_context(self._lock.resuming_stopped_holders())
            names = (name for name in (*TABLES, PLACES, LOCAL) if not is_in_claims_file(name, b""))
            return {
                name: environment.open_db(name.encode(), create=create or name in NEW_TABLES)
                for name in names
            }

    def read(self) -> LmdbReader:
        return LmdbReader(self._storage)

    @contextmanager
    def write(self, *, durable: bool = False) -> Iterator[LmdbWriter]:
        try:
            with self._locked():
                writer, journal_id = LmdbWriter(self._storage, self.tree.plan), None
                with self._leaving_no_waste(writer), writer.transaction, closing(self._packs):
                    yield writer
                    if writer.steps:
                        self.tree.check_steps(writer, writer.steps)
                    claims_version = (
                        self._claims_file.prepare(writer.claim_rows) if writer.changed_claims else 0
                    )
                    # The journal has what is left to do once the catalog has committed.
                    if writer.steps or (claims_version and writer.changed_tables):
                        journal_id = os.urandom(8)
                        writer.put(LOCAL, b"journal_id", journal_id)
                        writer.put(LOCAL, b"journal", pack((claims_version, writer.steps)))
                    self._packs.sync()
                writer.committed = True
                if claims_version:
                    self._claims_file.put_in_force(claims_version, writer.claim_rows)
                if durable:
                    self._environment.sync(True)
                if journal_id:
                    self._apply(journal_id, writer.steps, durable=durable, replaying=False)
        except (lmdb.Error, OSError) as error:
            raise self._explain(error) from None

    @contextmanager
    def _leaving_no_waste(self, writer: LmdbWriter) -> Iterator[None]:
        """A commit that is refused for want of room must not keep what it wrote to the packs."""
        try:
            yield
        except BaseException:
            if writer.changed_packs:
                # Only the catalog knows whether an interrupted commit was made after all.
                with suppress(SharedOSError, OSError), LmdbWriter(self._storage, self.tree.plan) as now:
                    self._packs.cut_back(now.pack_end())
            raise

    def generation(self) -> int:
        try:
            with self._environment.begin() as newest:
                return int(newest.id()) + self._claims_file.version()
        except lmdb.Error as error:
            raise self._explain(error) from None

    def catch_up(self) -> None:
        pass

    def now_ns(self) -> int:
        return time.time_ns()

    def lease_left(self) -> float:
        return float("inf")

    def sync(self, path: StorePath) -> None:
        self._environment.sync(True)
        for length in range(len(path), 0, -1):
            with suppress(FileNotFoundError, NotADirectoryError):
                descriptor = self._plain.open(path[:length], os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def reclaim(self) -> None:
        try:
            Compaction(self._packs, self.read, partial(self.write, durable=True)).run()
        except OSError as error:
            raise self._explain(error) from None

    def close(self) -> None:
        self.peers.leave()
        self._lock.close()
        self._claims_file.close()
        self._environment.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._lock.acquire()
        try:
            if self._lock.is_outermost:
                self._roll_forward()
            yield
        finally:
            self._unlock()

    @contextmanager
    def _locked_if_free(self) -> Iterator[bool]:
        if not self._lock.acquire_if_free():
            yield False
            return
        try:
            if self._lock.is_outermost:
                self._roll_forward()
            yield True
        finally:
            self._unlock()

    def _unlock(self) -> None:
        doomed = self._steps.take_doomed() if self._lock.is_outermost else ()
        self._lock.release()
        for descriptor in doomed:
            os.close(descriptor)

    def _roll_forward(self) -> None:
        """Finish the last commit, if its process died before the plain files matched it."""
        # If it died just as LMDB wrote the root page, no reader sees that commit until a writer has begun.
        with LmdbReader(self._storage, write=True) as reader:
            journal_id = reader.get(LOCAL, b"journal_id")
            if journal_id is None or journal_id == self._lock.applied:
                return
            claims_version, steps = unpack(reader.get(LOCAL, b"journal") or pack((0, ())))
        self._claims_file.put_in_force(claims_version)
        self._apply(journal_id, list(map(step_from, steps)), durable=True, replaying=True)

    def _apply(self, journal_id: bytes, steps: list[Step], *, durable: bool, replaying: bool) -> None:
        failures = self.tree.apply(steps, durable=durable, replaying=replaying)
        self._lock.applied = journal_id
        if failures and not replaying:
            # The plain files are the truth. What the commit wrote stays in history.
            self.tree.notice((), EVERYTHING)
            raise failures[min(failures)]

    def _read_tail(self, blob: bytes, length: int) -> bytes:
        with self.read() as reader:
            return blobs.last_bytes(reader, blob, length)

    def _explain(self, error: Exception) -> SharedOSError:
        text = str(error)
        if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError) and _map_size() < _MAP_SIZE:
            return Unavailable(
                "the catalog needs more address space than this process has; raise `ulimit -v`"
            )
        if isinstance(error, lmdb.DiskError | lmdb.MapFullError) or _means(error, errno.ENOSPC, errno.EDQUOT):
            return NoSpace(f"the disk is full; free some space, or run `mountctl gc` ({text})")
        if isinstance(error, lmdb.ReadonlyError) or _means(error, errno.EROFS, errno.EACCES, errno.EPERM):
            return ReadOnly(f"cannot write to {self._state.parent}, nor audit any call ({text})")
        if _means(error, errno.ENOTEMPTY):
            return NotEmpty("the real folder holds files that the store cannot serve; see `mountctl doctor`")
        if isinstance(error, OSError | lmdb.ReadersFullError | lmdb.LockError | lmdb.MemoryError):
            return Unavailable(f"the store cannot be used now: {text}")
        # LMDB reports a write that a full disk cut short as an I/O error.
        if _means(error, errno.EIO) and os.statvfs(self._state).f_bavail < 256:
            return NoSpace(f"the disk is full; free some space, or run `mountctl gc` ({text})")
        return self._damaged(text)

    def _damaged(self, cause: str) -> Damaged:
        return Damaged(
            f"the catalog in {self._state} is damaged: {cause}. Your notes are plain files, and safe; "
            "restore that folder from a backup, or move it away and run `mountctl init` again"
        )


def _map_size() -> int:
    """Under `ulimit -v`, most of the address space is left to the program."""
    allowed, _ = resource.getrlimit(resource.RLIMIT_AS)
    return _MAP_SIZE if allowed == resource.RLIM_INFINITY else min(_MAP_SIZE, allowed // 4 >> 20 << 20)


def _means(error: Exception, *numbers: int) -> bool:
    """py-lmdb gives most system errors as text alone."""
    return any(os.strerror(number) in str(error) for number in numbers)
