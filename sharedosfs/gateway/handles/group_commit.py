"""Publishing several closed saves in one commit, so that they share its waits for the disk."""

from collections.abc import Sequence

from sharedosfs.errors import SharedOSError
from sharedosfs.gateway import lookup
from sharedosfs.gateway.commit.change_set import ChangeSet
from sharedosfs.gateway.handles.saves import Save
from sharedosfs.gateway.session.audit_buffer import Caller, caller
from sharedosfs.gateway.session.session import Session


def publish_together(session: Session, saves: Sequence[tuple[Save, Caller]]) -> None:
    """Publish saves of different paths, each with its own check, revision and audit record.

    If any is refused, none is published. They stay dirty, for the caller to publish one at a time.
    """
    # Other mounts already wait for a claimed save, so they need not be told.
    changes = ChangeSet(session, tell_mounts=False)
    staged = []
    try:
        session.refresh()
        for save, who in saves:
            caller.set(who)
            call, write = session.resume(save.permit), save.stage()
            changes.add(call, [write])
            staged.append((save, who, call, write))
        changes.commit()
    except (SharedOSError, OSError) as error:
        if not changes.is_committed:
            return
        # The catalog took them all, and then a plain file could not be written.
        for save, who, call, write in staged:
            session.refresh()
            now = lookup.find(session, save.path)
            if now and now.seq == write.result.seq:
                session.guard.saw(now)
                save.finish(now)
            else:
                caller.set(who)
                call.log_end(error)
                save.give_up(error)
        raise
    for save, _, _, write in staged:
        save.finish(write.result)
