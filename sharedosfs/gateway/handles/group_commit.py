"""Publishing several closed saves in one commit, so that they share its waits for the disk."""

from collections.abc import Sequence

from sharedosfs.errors import SharedOSError
from sharedosfs.gateway.audit_buffer import Caller, caller
from sharedosfs.gateway.calls import Call
from sharedosfs.gateway.commit import publishing
from sharedosfs.gateway.handles.saves import Save
from sharedosfs.gateway.ops.reading import published
from sharedosfs.gateway.session import Session


def publish(session: Session, saves: Sequence[tuple[Save, Caller]]) -> None:
    """Each has its own check, revision and audit record, and no two have the same path.

    If any is refused, none is published. They stay dirty, for the caller to publish one at a time.
    """
    calls = [Call.resumed(session, save.permit) for save, _ in saves]
    transaction = None
    try:
        session.refresh()
        staged = [save.stage() for save, _ in saves]
        # Other mounts already wait for a claimed save, so they need not be told.
        with session.audit.committing(*(save.path for save, _ in saves), tell=False) as transaction:
            session.refresh_within(transaction)
            for (_, who), call, ready in zip(saves, calls, staged, strict=True):
                caller.set(who)
                call.check_still_allowed()
                call.entry = publishing.write(session, transaction, ready)
                call.log_success(transaction)
    except (SharedOSError, OSError) as error:
        if not (transaction and transaction.committed):
            return
        # The catalog took them all, and then a plain file could not be written.
        for (save, who), call in zip(saves, calls, strict=True):
            session.refresh()
            now = published(session, save.path)
            if now and call.entry and now.seq == call.entry.seq:
                save.finish(now)
            else:
                caller.set(who)
                call.log_end(error)
                save.give_up(error)
        raise
    for (save, _), call in zip(saves, calls, strict=True):
        assert call.entry is not None
        save.finish(call.entry)
