"""Committing a large change set without holding up other writers."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sharedosfs.errors import Busy
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.rehearsal import Rehearsal
from sharedosfs.store.transaction import Transaction

#: From this many files on, a change set is worked out before the write lock is taken.
LARGE = 200
_ATTEMPTS = 3


class LargeChange(NamedTuple):
    #: Where outside edits must be recorded first, and how many levels below.
    paths: Sequence[StorePath]
    depth: int
    #: About how many entries it changes.
    extent: int
    #: Makes the changes. It is run against a snapshot, perhaps several times.
    work: Callable[[Transaction], None]
    #: Checks the grants and logs the calls, under the lock.
    conclude: Callable[[Transaction], None]
    durable: bool
    tell_mounts: bool


def commit(session: Session, change: LargeChange) -> Rehearsal | None:
    """None if nothing was done, and the change must be made under the lock after all."""
    store, tree = session.store, session.store.engine.tree
    for _ in range(_ATTEMPTS):
        tree.catch_up(change.paths)
        try:
            with store.read() as snapshot:
                # Any later commit that leaves steps waiting there will show in the feed.
                tree.catch_up(change.paths)
                rehearsal = Rehearsal(
                    store.engine, session.author, snapshot.reader, change.work, change.extent
                )
        except Busy:
            # A database keeps a snapshot for only so many commits. Other causes show again under the lock.
            return None
        if not rehearsal.is_usable:
            return None
        if _try_commit(session, change, rehearsal):
            return rehearsal
    return None


def _try_commit(session: Session, change: LargeChange, rehearsal: Rehearsal) -> bool:
    store = session.store
    with store.drafts.temporary() as journal:
        steps = store.engine.tree.later(rehearsal.steps, journal.name, durable=change.durable)
        for path in change.paths:
            store.notice_outside_edits(path, change.depth)
        with store.read() as catalog:
            if not rehearsal.follow_feed(catalog):
                return False
        transaction, holds = None, False
        try:
            with (
                _without_garbage_collection(),
                session.audit.committing(durable=change.durable, tell=change.tell_mounts) as transaction,
            ):
                if holds := rehearsal.still_holds(transaction):
                    change.conclude(transaction)
                    rehearsal.commit_in(transaction)
                    steps.commit_with(transaction.writer)
        finally:
            if holds and transaction and transaction.committed:
                steps.apply()
    return holds


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """One pass over all that a large change has in memory would take longer than its commit."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
