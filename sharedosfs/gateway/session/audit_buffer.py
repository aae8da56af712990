"""One session's way into the audit log. Changes are logged in their own commit; the rest wait in a batch."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from sharedosfs.errors import Unavailable
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.audit import Record
from sharedosfs.store.records import Entry
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction, new_id

#: `allowed` is a decision that has no result of its own.
Outcome = Literal["succeeded", "failed", "denied", "allowed"]

_BATCH = 2048
# Free when a call begins, so that logging its end cannot fail it after its work is done.
_ROOM = 256


class Caller(NamedTuple):
    """Who is behind a call, as far as the adapter can tell."""

    pid: int
    command: str
    #: Added to each record, as `tool` and `operationId` are for a tool call.
    extra: Mapping[str, Any] | None = None


THIS_PROCESS = Caller(os.getpid(), os.path.basename(sys.argv[0]) if sys.argv else "python")
caller: ContextVar[Caller] = ContextVar("caller", default=THIS_PROCESS)


class AuditBuffer:
    def __init__(self, store: Store, actor: Address, purpose: str) -> None:
        self._store = store
        self._now_ns = store.engine.now_ns
        self._actor = str(actor)
        self._purpose = purpose
        self.trace_id = new_id()
        self._waiting: list[Record] = []
        self._refused_lookups: dict[StorePath, tuple[Record, int]] = {}
        self._taking = threading.Lock()
        #: Why the last batch could not be stored. Until one is, calls are refused.
        self._failure: Exception | None = None

    def record(
        self,
        outcome: Outcome,
        action: str | None,
        path: StorePath | None,
        grant: Grant | None = None,
        entry: Entry | None = None,
        reason: str | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> Record:
        """A record of this actor, made now. `add` it, or put it in a transaction."""
        who = caller.get()
        return Record(
            time_ms=self._now_ns() // 1_000_000,
            actor=self._actor,
            purpose=self._purpose,
            trace_id=self.trace_id,
            outcome=outcome,
            action=action,
            path=path,
            grant_id=grant.id if grant else None,
            authority=str(grant.issuer) if grant and grant.delegation else None,
            reason=reason,
            file_id=entry.id if entry else None,
            revision=entry.revision if entry else None,
            pid=who.pid,
            command=who.command,
            extra={**who.extra, **extra} if who.extra and extra else who.extra or extra,
        )

    def add(self, record: Record) -> None:
        # Room comes first: while the log cannot be written, calls fail here and the batch stops growing.
        if len(self._waiting) >= _BATCH:
            self.flush()
        self._waiting.append(record)

    def add_refused_lookup(self, path: StorePath) -> None:
        if len(self._waiting) + len(self._refused_lookups) >= _BATCH:
            self.flush()
        with self._taking:
            first, count = self._refused_lookups.get(path) or (
                self.record("denied", "stat", path, reason="no_matching_grant"),
                0,
            )
            self._refused_lookups[path] = (first, count + 1)

    def require_working(self) -> None:
        """Raise if the log cannot be written, since no call may go unaudited."""
        if self._failure or len(self._waiting) > _BATCH - _ROOM:
            try:
                self.flush()
            except Exception as error:
                raise Unavailable(
                    f"calls are refused while the audit log cannot be written: {error}"
                ) from error

    def flush(self) -> None:
        """Put the waiting records where a kill cannot lose them, without waiting for any writer."""
        if self._waiting or self._refused_lookups:
            try:
                self._store_or_spool()
            except Exception as error:
                self._failure = error
                raise
        self._failure = None

    def _store_or_spool(self) -> None:
        with self._store.engine.tree.locked_if_free() as is_locked:
            if is_locked:
                with self.committing():
                    return
        taken = self._take()
        try:
            self._store.audit_spool.add(taken)
        except BaseException:
            self._waiting[:0] = taken
            raise

    @contextmanager
    def committing(
        self, *paths: StorePath, depth: int = 0, durable: bool = False, tell: bool = True
    ) -> Iterator[Transaction]:
        """A transaction that also stores the waiting records, ahead of any that its body logs."""
        taken: list[Record] = []
        transaction = None
        try:
            with self._store.transaction(
                self._actor, *paths, depth=depth, durable=durable, tell=tell
            ) as transaction:
                taken = self._take()
                transaction.audit += taken
                yield transaction
        finally:
            if not (transaction and transaction.committed):
                self._waiting[:0] = taken

    def _take(self) -> list[Record]:
        with self._taking:
            taken = self._waiting[:]
            del self._waiting[: len(taken)]
            lookups, self._refused_lookups = self._refused_lookups, {}
        if not lookups:
            return taken
        taken += (first._replace(extra={"lookup": True, "count": count}) for first, count in lookups.values())
        return sorted(taken, key=lambda record: record.time_ms)
