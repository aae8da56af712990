"""Changing several files in one commit, provided that none has changed since it was read."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from sharedosfs.errors import Conflict
from sharedosfs.gateway.calls import Call
from sharedosfs.gateway.commit.claims import check_unreserved
from sharedosfs.gateway.commit.preserving import keep_for_undo
from sharedosfs.gateway.commit.publishing import check_new_name
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.records import Entry, Operation


class Write(NamedTuple):
    path: StorePath
    #: What the content was made from; None for a new file.
    base: Entry | None
    content: bytes
    operation: Operation | None = None


class Overtaken(Conflict):
    """A file is no longer at the revision that the batch was made from."""


def commit(
    session: Session,
    call: Call,
    writes: Sequence[Write],
    *,
    deletes: Sequence[Entry] = (),
    unchanged: Sequence[Entry] = (),
) -> list[Entry]:
    """All of it or none. `call` must hold a permit for each change. Returns the written files."""
    store = session.store
    bases = {entry.path: entry for entry in (*deletes, *unchanged)} | {w.path: w.base for w in writes}
    keep_for_undo(session, list(deletes))
    with ExitStack() as drafts:
        staged = []
        for path, base, content, _ in writes:
            if base is None:
                check_new_name(path)
            draft = drafts.enter_context(store.drafts.temporary())
            draft.write(0, content)
            staged.append(store.stage(draft, store.settings.keeps_history(path, draft.size, base)))
        with call.commit(*bases, durable=True) as transaction:
            for path, base in bases.items():
                now = transaction.entry(path)
                if (now and now.seq) != (base and base.seq):
                    raise Overtaken(f"{show_path(path)} changed meanwhile, so nothing was saved; try again")
            written = []
            for write, ready in zip(writes, staged, strict=True):
                check_unreserved(session, transaction, write.path)
                transaction.require_folder(write.path[:-1])
                call.entry = transaction.write(write.path, ready, operation=write.operation)
                written.append(call.entry)
            for entry in deletes:
                check_unreserved(session, transaction, entry.path)
                transaction.remove(transaction.entry(entry.path) or entry)
    for write, after in zip(writes, written, strict=True):
        # Changing part of a file is not the same as having seen all of it.
        if write.base:
            session.guard.carry(write.base, after)
        else:
            session.guard.saw(after)
    for entry in deletes:
        session.guard.forget(entry.path)
    return written
