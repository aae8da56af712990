"""The engine's parts, put together."""

from contextlib import AbstractContextManager
from pathlib import Path

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.engine import Tree
from sharedosfs.store.postgres import schema
from sharedosfs.store.postgres.commits import Commits
from sharedosfs.store.postgres.follower import Follower
from sharedosfs.store.postgres.peers import PostgresPeers
from sharedosfs.store.postgres.pool import Pool
from sharedosfs.store.postgres.tables import PostgresReader, PostgresWriter
from sharedosfs.store.postgres.vectors import PostgresVectors

_VACUUM = "VACUUM (SKIP_LOCKED, TRUNCATE false) sharedosfs.objects, sharedosfs.vectors"
_VACUUM_PATIENCE = 3600.0


class _NoFolders(Tree):
    def __init__(self, commits: Commits) -> None:
        self._commits = commits

    def locked(self) -> AbstractContextManager[object]:
        return self._commits.locked()

    def locked_if_free(self) -> AbstractContextManager[bool]:
        return self._commits.locked_if_free()


class PostgresEngine:
    """A mount answers from what it knows for as long as its lease lasts. Any other process asks each time."""

    def __init__(self, state: Path, url: str, *, create: bool = False) -> None:
        self._pool = Pool(url)
        self._follower = Follower(self._pool)
        self._commits = Commits(self._follower)
        self.tree = _NoFolders(self._commits)
        self.peers = PostgresPeers(self._follower, self._commits, state / "peers")
        self.shared_vectors = PostgresVectors(self._pool)
        try:
            schema.prepare(self._pool, create=create)
            self._follower.catch_up()
        except BaseException:
            self._pool.close()
            raise

    def read(self) -> PostgresReader:
        return PostgresReader(self._follower, self._newest)

    def write(self, *, durable: bool = False) -> AbstractContextManager[PostgresWriter]:
        """Every commit is durable: other machines act on it, so no crash of the server may take it back."""
        return self._commits.writing()

    def generation(self) -> int:
        self._newest()
        return self._follower.generation

    def catch_up(self) -> None:
        self._follower.catch_up()

    def now_ns(self) -> int:
        return self._follower.now_ns()

    def lease_left(self) -> float:
        lease = self.peers.lease
        return lease.left() if lease else float("inf")

    def sync(self, path: StorePath) -> None:
        pass

    def reclaim(self) -> None:
        """Each process empties its content cache when it sees a commit that deleted objects."""
        self.peers.tell_changed()
        self._pool.run((_VACUUM,), patience=_VACUUM_PATIENCE)

    def close(self) -> None:
        self.peers.leave()
        self._pool.close()

    def _newest(self) -> int:
        lease = self.peers.lease
        if lease:
            lease.require()
        if self._commits.is_my_turn:
            # Whoever holds the lock counts on seeing every commit.
            self._follower.flush()
        return self._follower.flushed if lease else self._follower.catch_up()
