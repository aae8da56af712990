"""Write transactions. They take turns, so commits are numbered in the order in which they become visible."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sharedosfs.errors import Busy, SharedOSError, Unavailable
from sharedosfs.store.engine import Interrupted
from sharedosfs.store.postgres.audience import Audiences
from sharedosfs.store.postgres.cache import news_of
from sharedosfs.store.postgres.connection import PATIENCE, Connection, Lost, Rows, Statement
from sharedosfs.store.postgres.follower import TOKEN_BYTES, UNFLUSHED, Follower, Head, flushing
from sharedosfs.store.postgres.tables import NOTHING_CHANGED, PostgresWriter
from sharedosfs.store.records import pack

#: How many commits a reader may fall behind between two fetches.
KEPT_COMMITS = 10_000
#: Stands for all mounts, where those that a commit concerns are not known.
EVERY_MOUNT = b""
_ROWS_A_SECOND = 5_000
_LONGEST_EARLY_HOLD = 1.0
# Each try waits four seconds for the lock. A mount's callers must not hang; a command can queue.
_MOUNT_TRIES, _COMMAND_TRIES = 2, 15

_TAKE_LOCK = "LOCK TABLE sharedosfs.about IN EXCLUSIVE MODE"
_LOCK: tuple[Statement, ...] = (("BEGIN",), (_TAKE_LOCK,), ("SELECT",))
# Caught on the server, where an error would fill its log and cost us the connection.
_TRY_LOCK = f"""
DO $$ DECLARE usual text := current_setting('lock_timeout'); BEGIN
    SET LOCAL lock_timeout = '20ms';
    {_TAKE_LOCK};
    PERFORM set_config('lock_timeout', usual, true), set_config('sharedosfs.locked', 'yes', true);
EXCEPTION WHEN lock_not_available THEN END $$
"""
_IS_LOCKED = "SELECT WHERE current_setting('sharedosfs.locked', true) = 'yes'"
_DEFER_FLUSH = "SET LOCAL synchronous_commit = off"
_WRITE = f"""
WITH logged AS (
    INSERT INTO sharedosfs.commits VALUES ($1::bigint, $2, $3, $4::bytea[], ARRAY(
        SELECT (SELECT value FROM sharedosfs.rows WHERE key = changed) FROM unnest($4) AS changed
    ))
), put AS (
    INSERT INTO sharedosfs.rows
    SELECT * FROM unnest($4, $5::bytea[]) AS changed (key, value) WHERE value IS NOT NULL
    ON CONFLICT (key) DO UPDATE SET value = excluded.value
), deleted AS (
    DELETE FROM sharedosfs.rows WHERE key = ANY($6::bytea[])
)
DELETE FROM sharedosfs.commits WHERE version = $1 - {KEPT_COMMITS}
"""
_ERASE = "DELETE FROM sharedosfs.objects WHERE digest = ANY($1::bytea[])"
_STORE = "INSERT INTO sharedosfs.objects VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING born"
_TOKEN = "SELECT token FROM sharedosfs.commits WHERE version = $1"
_OTHER_MOUNTS = "SELECT id FROM sharedosfs.mounts WHERE id <> $1 AND expires > clock_timestamp()"
# `about` is a packed map, which holds each packed key and its value side by side.
_ATTENTIVE_MOUNTS_OF = f"""
{_OTHER_MOUNTS} AND position($2::bytea IN about) = 0
AND EXISTS (SELECT FROM unnest($3::bytea[]) AS actor WHERE position(actor IN about) > 0)
"""
_RESTING = pack("resting") + pack(True)


class _Lock(NamedTuple):
    connection: Connection
    head: Head


class _Turn(threading.local):
    #: The lock, when it was taken ahead of the transaction.
    early: _Lock | None = None
    writing = False


class Commits:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._pool = follower.pool
        self._turn = _Turn()
        self._audiences = Audiences()
        #: This process's id as a mount; empty unless it is one.
        self.mount_id = ""
        #: For each mount, the last commit of this process that it has yet to be told of.
        self._untold: dict[bytes, int] = {}
        self._untold_lock = threading.Lock()

    @property
    def is_my_turn(self) -> bool:
        """Whether this thread holds the write lock."""
        return bool(self._turn.early or self._turn.writing)

    def untold(self) -> dict[bytes, int]:
        with self._untold_lock:
            return dict(self._untold)

    def note_told(self, told: dict[bytes, int]) -> None:
        with self._untold_lock:
            self._untold = {mount: last for mount, last in self._untold.items() if last != told.get(mount)}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Take the write lock now, for the next transaction of this thread."""
        if self.is_my_turn:
            yield
            return
        self._turn.early = self._lock()
        try:
            yield
        finally:
            self.give_way()

    @contextmanager
    def locked_if_free(self) -> Iterator[bool]:
        if self.is_my_turn:
            yield True
            return
        connection, head = self._follower.catch_up_after(("BEGIN",), (_TRY_LOCK,), (_IS_LOCKED,))
        if head is None:
            self._unlock(connection)
            yield False
            return
        self._turn.early = _Lock(connection, head)
        try:
            yield True
        finally:
            self.give_way()

    def give_way(self) -> None:
        """Let go of a lock that no transaction has used."""
        early, self._turn.early = self._turn.early, None
        if early:
            self._unlock(early.connection)

    @contextmanager
    def writing(self) -> Iterator[PostgresWriter]:
        turn = self._turn
        if turn.writing:
            raise RuntimeError("write transactions do not nest")
        if turn.early and time.monotonic() - turn.early.connection.last_used > _LONGEST_EARLY_HOLD:
            self.give_way()
        connection, head = turn.early or self._lock()
        writer = PostgresWriter(self._follower, connection, head.version)
        turn.early, turn.writing = None, True
        try:
            yield writer
            if writer.rows or writer.new_objects or writer.erased_objects:
                self._commit(writer, head)
            else:
                # Its caller may answer that the store is as it should be already.
                self._follower.flush()
            writer.committed = True
        finally:
            turn.writing = False
            self._unlock(writer.connection)

    def _lock(self) -> _Lock:
        for _ in range((_MOUNT_TRIES if self.mount_id else _COMMAND_TRIES) - 1):
            with suppress(Busy):
                return self._lock_once()
        return self._lock_once()

    def _lock_once(self) -> _Lock:
        connection, head = self._follower.catch_up_after(*_LOCK)
        assert head is not None
        return _Lock(connection, head)

    def _unlock(self, connection: Connection) -> None:
        """A writer that was refused for what it saw must find the same when it reads again."""
        had_no_commit = connection.in_transaction
        with suppress(SharedOSError), self._pool.watching():
            if had_no_commit:
                connection.run(("ROLLBACK",))
        self._pool.release(connection)
        with suppress(SharedOSError):
            if had_no_commit and not self._pool.is_down:
                self._follower.flush()

    def _commit(self, writer: PostgresWriter, head: Head) -> None:
        version, token = head.version + 1, os.urandom(TOKEN_BYTES)
        news = news_of(writer.rows, bool(writer.erased_objects))
        actors = self._audiences.of(writer)
        # A writer keeps the grants that it sees, so a commit for everyone is flushed before anyone sees it.
        statements = _statements(writer, version, token, news, shares_flush=actors is not None)
        # Asked after the flush: a mount that gets its lease any later will see the commit by itself.
        if actors is None:
            statements.append((_OTHER_MOUNTS, self.mount_id))
        elif actors:
            named = [pack("actor") + pack(actor) for actor in actors]
            statements.append((_ATTENTIVE_MOUNTS_OF, self.mount_id, _RESTING, named))
        results = self._send(writer, head, token, statements)
        self._follower.note_commit(head, token, news)
        if actors is None or actors:
            mounts = [mount for (mount,) in results[-1]] if results else [EVERY_MOUNT]
            with self._untold_lock:
                self._untold.update({mount: max(version, self._untold.get(mount, 0)) for mount in mounts})
        stored = (results or [])[1 if writer.erased_objects else 0 :]
        for (digest, data), was_new in zip(writer.new_objects.items(), stored, strict=False):
            if was_new:
                self._follower.objects.remember(version, digest, data)

    def _send(
        self, writer: PostgresWriter, head: Head, token: bytes, statements: list[Statement]
    ) -> list[Rows] | None:
        """The results; None if the commit was applied but they were lost."""
        patience = PATIENCE + (len(writer.rows) + len(writer.erased_objects)) // _ROWS_A_SECOND
        began = time.monotonic()
        while True:
            try:
                with self._pool.watching():
                    return writer.connection.run(*statements, patience=patience)
            except SharedOSError as error:
                # Even a refusal may be of the flush, after the commit.
                if self._was_applied(writer, head, token):
                    return None
                if not isinstance(error, Lost) or time.monotonic() - began > PATIENCE:
                    raise

    def _was_applied(self, writer: PostgresWriter, head: Head, token: bytes) -> bool:
        """After a failure. If False, the writer holds the lock again and nothing has changed meanwhile."""
        version = head.version + 1
        try:
            # Once the lock is ours, the lost transaction has ended one way or the other.
            self._pool.await_recovery()
            writer.connection, head_now = self._lock_once()
            with self._pool.watching():
                found = writer.connection.run((_TOKEN, version))[0]
                if found and found[0][0].startswith(token):
                    self._follower.catch_up(writer.connection, ("ROLLBACK",), *flushing(version, token))
                    return True
        except SharedOSError as error:
            raise Unavailable(
                f"the database went away during a commit, which may or may not have been applied; "
                f"look before you repeat it ({error})"
            ) from None
        if head_now != head:
            raise Interrupted(NOTHING_CHANGED)
        return False


def _statements(
    writer: PostgresWriter, version: int, token: bytes, news: bytes | None, *, shares_flush: bool
) -> list[Statement]:
    rows = writer.rows
    deleted = [key for key, value in rows.items() if value is None]
    statements: list[Statement] = [(_ERASE, list(writer.erased_objects))] if writer.erased_objects else []
    statements += [(_STORE, digest, version, data) for digest, data in writer.new_objects.items()]
    logged = token + UNFLUSHED if shares_flush else token
    statements.append((_WRITE, version, logged, news, list(rows), list(rows.values()), deleted))
    if shares_flush:
        return [*statements, (_DEFER_FLUSH,), ("COMMIT",), *flushing(version, token)]
    return [*statements, ("COMMIT",)]
