"""Saving a draft or a tail, whatever else happens to the file meanwhile. Every adapter's saves end here."""

from contextlib import closing, nullcontext, suppress
from typing import NamedTuple

from sharedosfs.errors import AlreadyExists, Busy, Conflict, Denied, NotPermitted
from sharedosfs.gateway import lookup
from sharedosfs.gateway.commit.change_set import commit
from sharedosfs.gateway.commit.checks import Overtaken
from sharedosfs.gateway.commit.content_writes import NO_HANDOVER, Append, Handover, Origin, Write, appendable
from sharedosfs.gateway.commit.mutations import Attributes, MakeFolder
from sharedosfs.gateway.commit.preservation import with_history
from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.guard import check_revision
from sharedosfs.gateway.session.permits import Use
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.content.drafts import Draft
from sharedosfs.store.engine import Interrupted
from sharedosfs.store.held.held_files import is_held_seq
from sharedosfs.store.records import Entry, Operation
from sharedosfs.store.settings import check_file_size

_ATTEMPTS = 50
_HASHED_UNDER_LOCK = 8 << 20


class SaveConditions(NamedTuple):
    """Where a save goes, and what must be true of the file for it to land."""

    path: StorePath
    #: The revision that the new content was made from; None for a new file.
    base: Entry | None = None
    #: Whether the save fails if the file is no longer `base`. Appends made since then are kept instead.
    guarded: bool = True
    expect: int | None = None
    attributes: Attributes | None = None
    durable: bool = False
    #: Folders above a new file that are to be made with it, outermost first.
    folders: tuple[StorePath, ...] = ()
    origin: Origin = Origin.WHOLE
    handover: Handover = NO_HANDOVER
    #: For the stale-save guard. An open file has passed that when it was opened.
    must_have_seen: Entry | None = None
    #: Whether the draft has been given appends that its writer has not seen.
    is_rebased: bool = False


def publish(session: Session, call: Call, draft: Draft, conditions: SaveConditions) -> Entry:
    """Make the draft the file's content. If that is what the file holds already, no revision is made."""
    # Other mounts already wait for a claimed save.
    is_awaited = conditions.origin == Origin.OPEN_FILE and not conditions.handover.recovered
    for attempt in range(_ATTEMPTS):
        # The first try hashes outside the lock; later ones hold it, so as not to be overtaken for ever.
        # By then only what the draft has gained is left to hash.
        with session.store.engine.tree.locked() if attempt else nullcontext():
            session.refresh()
            before = lookup.find(session, conditions.path)
            conditions = _rebase(session, draft, before, conditions)
            folders = (MakeFolder(folder, if_missing=True) for folder in conditions.folders)
            try:
                write = stage(session, draft, before, conditions)
                if (before is None) != (conditions.base is None):
                    session.widen(call, Use(conditions.path, ("replace",) if before else ("create",)))
                commit(session, call, *folders, write, durable=conditions.durable, tell_mounts=not is_awaited)
            except (Overtaken, Interrupted):
                continue
            return write.result
    raise _keeps_changing(conditions.path)


def overwrite(session: Session, call: Call, draft: Draft, before: Entry, conditions: SaveConditions) -> Entry:
    """Put a finished draft over the file that has just been looked up, if the guards allow."""
    before = call.entry = with_history(session, before)
    is_exact = conditions.expect is not None
    conditions = conditions._replace(
        base=before,
        guarded=is_exact or (session.guard.is_on and before.versioned),
        must_have_seen=None if is_exact else before,
    )
    if call.permit.action == "append":
        return append_by_rewrite(session, call, draft, conditions)
    return publish(session, call, draft, conditions)


def stage(session: Session, draft: Draft, before: Entry | None, conditions: SaveConditions) -> Write:
    """The save as a mutation, whose conditions hold for as long as the file is `before`."""
    check_revision(conditions.path, before, conditions.expect)
    write = Write.of_draft(session, conditions.path, before, draft, conditions.origin)
    _check_conditions(session, before, conditions, write.is_same)
    write.attributes, write.handover = conditions.attributes or {}, conditions.handover
    write.must_have_seen, write.is_rebased = conditions.must_have_seen, conditions.is_rebased
    return write


def _rebase(
    session: Session, draft: Draft, before: Entry | None, conditions: SaveConditions
) -> SaveConditions:
    """Add to the draft the appends that came while it was open, so that they land after it."""
    base = conditions.base
    if conditions.expect is not None or not (base and before):
        return conditions
    if before.rewritten != base.rewritten or before.size <= base.size:
        return conditions
    # Once a held append is decided, the file need not begin with what its author was shown.
    if is_held_seq(base.seq) and not is_held_seq(before.seq):
        return conditions
    with closing(session.store.open_content(before)) as content:
        flushed = draft.flushed
        draft.extend(content, base.size)
        draft.mark_flushed(flushed)
    return conditions._replace(base=before, is_rebased=True)


def _check_conditions(
    session: Session, before: Entry | None, conditions: SaveConditions, is_same: bool
) -> None:
    path, base = conditions.path, conditions.base
    if before is None:
        if base and (conditions.guarded or not session.may("create", session.access.at(path))):
            raise Conflict(f"{show_path(path)} was deleted or moved while it was being saved")
        return
    if base is None and (conditions.guarded or not session.may("replace", session.access.at(path))):
        raise AlreadyExists(f"{show_path(path)} exists already")
    lookup.as_file(before)
    if base and conditions.guarded and before.seq != base.seq and not is_same:
        raise Conflict(f"{show_path(path)} was changed by someone else while it was being saved")


def append(
    session: Session, call: Call, tail: blobs.Source, conditions: SaveConditions, start: int = 0
) -> Entry:
    """Add `tail`, from `start` on, at the file's true end."""
    known = session.catalog_cache.entry(conditions.path)
    if known and not known.versioned and (entry := lookup.find(session, conditions.path)):
        with_history(session, entry)
    if tail.size - start > blobs.PIECE:
        return _append_by_copy(session, call, tail, conditions, start)
    data = tail.read(start, tail.size - start)
    mutation = Append(conditions.path, data, conditions.expect, conditions.handover)
    try:
        commit(session, call, mutation, durable=conditions.durable)
    except Interrupted:
        commit(session, call, mutation, durable=conditions.durable)
    except NotPermitted:
        # The plain file's mode forbids writing to it, but modes are not what decides here.
        return _append_by_copy(session, call, tail, conditions, start)
    return mutation.result


def _append_by_copy(
    session: Session, call: Call, tail: blobs.Source, conditions: SaveConditions, start: int
) -> Entry:
    """Save a tail that is too long for one object as a whole file, which shares the old one's pieces."""
    store, path = session.store, conditions.path
    copied: Entry | None = None
    with store.drafts.temporary() as draft:
        for _ in range(_ATTEMPTS):
            # Once it has been overtaken it holds the lock, if it has little to copy and hash.
            is_small = copied is not None and (not copied.versioned or copied.size <= _HASHED_UNDER_LOCK)
            is_quick = is_small and tail.size - start <= _HASHED_UNDER_LOCK
            with store.engine.tree.locked() if is_quick else nullcontext():
                session.refresh()
                before = appendable(path, lookup.find(session, path), conditions.expect)
                check_file_size(before.size + tail.size - start)
                # After others' appends, only those are left to copy.
                kept = copied.size if copied and copied.rewritten == before.rewritten else 0
                if is_quick and before.size - kept > _HASHED_UNDER_LOCK:
                    copied = None
                    continue
                draft.truncate(kept)
                with closing(store.open_content(before)) as content:
                    draft.extend(content, kept)
                copied = before
                draft.extend(tail, start)
                staged = store.stage(draft, path, before.versioned)
                write = Write(
                    path, before, staged, Origin.TAIL, Operation.APPEND, handover=conditions.handover
                )
                with suppress(Overtaken):
                    commit(session, call, write, durable=conditions.durable)
                    return write.result
    raise _keeps_changing(path)


def append_by_rewrite(session: Session, call: Call, draft: blobs.Source, conditions: SaveConditions) -> Entry:
    """Take a whole-file rewrite from an actor that may only append: just its new tail is added."""
    assert conditions.base is not None
    with closing(session.store.open_content(conditions.base)) as old:
        if not blobs.starts_with(draft, old):
            raise only_appends(conditions.path)
    return append(session, call, draft, conditions, conditions.base.size)


def only_appends(path: StorePath) -> Denied:
    return Denied(
        f"you may only add to the end of {show_path(path)}; read it again and keep all of it, or use >>"
    )


def _keeps_changing(path: StorePath) -> Busy:
    return Busy(f"{show_path(path)} keeps changing; try again")
