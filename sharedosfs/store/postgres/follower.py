"""Following the database: its commits, into the caches, and its clock.

A commit may let go of the write lock before it is on the server's disk, so that the next writers' commits
share its flush. Until then a crash could take it back. Only writers, whose own commits would go with it, may
see it: readers stand at the newest commit that is known to be flushed.
"""

import time
from typing import NamedTuple

from sharedosfs.store.postgres.cache import ObjectCache, RowCache
from sharedosfs.store.postgres.connection import Connection, Rows, Statement, number
from sharedosfs.store.postgres.pool import Pool

TOKEN_BYTES = 16
#: Follows the token of a commit that is not known to be flushed.
UNFLUSHED = b"?"
IS_FLUSHED = f"length(token) = {TOKEN_BYTES}"
NEWEST_FLUSHED = f"SELECT version FROM sharedosfs.commits WHERE {IS_FLUSHED} ORDER BY version DESC LIMIT 1"

# Further behind than this, starting afresh is quicker.
_MOST_COMMITS = 512

_SINCE = f"""
SELECT version, token, CASE WHEN version > $1::bigint AND $1 >= 0 THEN news END,
       (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
FROM sharedosfs.commits
WHERE version >= (
    SELECT CASE WHEN $1 >= 0 AND $1 >= version - {_MOST_COMMITS} THEN least($1, version) ELSE version END
    FROM ({NEWEST_FLUSHED}) AS newest
)
ORDER BY version
"""
_MARK_FLUSHED = "UPDATE sharedosfs.commits SET token = $2 WHERE version = $1 AND token = $3"


def flushing(version: int, token: bytes) -> tuple[Statement, ...]:
    """An ordinary transaction. Others see its mark only once it is on disk, with all that came before it."""
    return ("BEGIN",), (_MARK_FLUSHED, version, token, token + UNFLUSHED), ("COMMIT",)


def elapsed_ns() -> int:
    """A clock that nobody can set, and that runs on while the machine sleeps."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


class Head(NamedTuple):
    """The newest commit, as the holder of the write lock found it."""

    version: int
    token: bytes


class Follower:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.rows = RowCache()
        self.objects = ObjectCache()
        self.generation = 0
        #: The commit at which readers stand. The cached rows may be further on.
        self.flushed = -1
        #: The tokens of that commit and of each later one that the cached rows reflect.
        self._tokens: dict[int, bytes] = {}
        self._clock_offset = 0

    def now_ns(self) -> int:
        return elapsed_ns() + self._clock_offset

    def catch_up(self, connection: Connection | None = None, *first: Statement) -> int:
        """Returns the newest flushed commit."""
        since, sent = self.flushed, elapsed_ns()
        commits = (connection or self.pool).run(*first, (_SINCE, since))[-1]
        self._absorb(commits, since, sent, for_writer=False)
        return self.flushed

    def catch_up_after(self, *locking: Statement) -> tuple[Connection, Head | None]:
        """Try for the write lock and follow every commit, in one round trip.

        The last statement gives a row if it has the lock. The caller releases the connection.
        """
        since, sent = self.flushed, elapsed_ns()
        connection, (*_, has_lock, commits) = self.pool.start(*locking, (_SINCE, since))
        self._absorb(commits, since, sent, for_writer=bool(has_lock))
        version, token, *_ = commits[-1]
        return connection, Head(number(version), token[:TOKEN_BYTES]) if has_lock else None

    def flush(self) -> None:
        """Let readers see all that this process's writers have seen. Its own writer may have died."""
        with self.rows.lock:
            version, token = self.rows.version, self._tokens[self.rows.version]
        if version > self.flushed:
            self.catch_up(None, *flushing(version, token))

    def note_commit(self, head: Head, token: bytes, news: bytes | None) -> None:
        """This process has made the commit after `head`, and it is flushed."""
        version = head.version + 1
        with self.rows.lock:
            if self.rows.version == head.version and self._tokens[head.version] == head.token:
                self._advance(version, token, news)
            if self._tokens.get(version) == token:
                self._stand_at(version)

    def touch(self) -> None:
        with self.rows.lock:
            self.generation += 1

    def _absorb(self, commits: Rows, since: int, sent: int, *, for_writer: bool) -> None:
        clock = number(commits[0][-1]) * 1000
        # The server read its clock between our two readings. An offset that allows for that stays as it is.
        self._clock_offset = min(max(self._clock_offset, clock - elapsed_ns()), clock - sent)
        first = number(commits[0][0])
        tokens = [token for _, token, _, _ in commits]
        flushed = first + max(at for at, token in enumerate(tokens) if len(token) == TOKEN_BYTES)
        last = first + len(commits) - 1 if for_writer else flushed
        with self.rows.lock:
            if since <= last < self.flushed:
                # Another thread has been quicker.
                return
            # Each commit is built on the one before, so the last that both sides have speaks for all.
            shared = min(self.rows.version, last)
            agrees = shared >= first and self._tokens.get(shared) == tokens[shared - first][:TOKEN_BYTES]
            if not agrees or (for_writer and shared < self.rows.version):
                # Far behind; or commits that we knew are gone, after a crash or a restore.
                self._start_afresh(flushed, tokens[flushed - first])
            for version in range(self.rows.version + 1, last + 1):
                _, token, news, _ = commits[version - first]
                self._advance(version, token[:TOKEN_BYTES], news)
            self._stand_at(flushed)

    def _start_afresh(self, version: int, token: bytes) -> None:
        self._tokens, self.flushed = {}, version
        self._advance(version, token, None)
        self.generation += 1

    def _advance(self, version: int, token: bytes, news: bytes | None) -> None:
        if news is None:
            self.objects.clear(version)
        self.rows.advance(version, news)
        self._tokens[version] = token

    def _stand_at(self, version: int) -> None:
        if version > self.flushed:
            self._tokens = {each: token for each, token in self._tokens.items() if each >= version}
            self.flushed = version
            self.generation += 1
