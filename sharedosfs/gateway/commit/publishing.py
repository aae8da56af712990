"""Committing content. Every adapter's create, replace and append ends here."""

from contextlib import closing, nullcontext
from typing import Any, NamedTuple

from sharedosfs.errors import AlreadyExists, Busy, Conflict, Denied, NotFound, NotPermitted
from sharedosfs.gateway.calls import Call
from sharedosfs.gateway.commit.claims import check_unreserved
from sharedosfs.gateway.guard import check_revision
from sharedosfs.gateway.ops.reading import published, require_file
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, check_path, is_reserved, show_path
from sharedosfs.store import blobs
from sharedosfs.store.drafts import Draft
from sharedosfs.store.engine import Interrupted
from sharedosfs.store.records import FILE, FOLDER, Claim, Entry, Operation
from sharedosfs.store.transaction import Content, Transaction

_ATTEMPTS = 50


class SaveConditions(NamedTuple):
    """The conditions of a save."""

    path: StorePath
    #: The revision that the new content was made from; None for a new file.
    base: Entry | None = None
    #: Whether the save fails if the file is no longer `base`. Appends made since then are kept instead.
    guarded: bool = True
    expect: int | None = None
    #: Fields of the Entry to set: `mode`, `mtime_ns`, `xattrs` or `id`.
    attributes: dict[str, Any] | None = None
    durable: bool = False
    #: Folders above a new file that are to be made with it, outermost first.
    folders: tuple[StorePath, ...] = ()
    #: The claim that this save ends, and the one that follows it if the file stays open.
    claim: Claim | None = None
    next_claim: Claim | None = None
    recovered: bool = False
    #: Whether the draft has been given appends that its writer has not seen.
    rebased: bool = False


class Staged(NamedTuple):
    """A save whose slow part is done, and whose terms hold for as long as the file is `before`."""

    conditions: SaveConditions
    before: Entry | None
    content: Content
    is_same: bool


class _Overtaken(Conflict):
    """The file changed between preparing a commit and making it."""


def check_new_name(path: StorePath) -> None:
    check_path(path)
    if len(path) < 2:
        raise NotPermitted("the top of a store holds only its roots; choose a path inside one")
    if is_reserved(path[-1]):
        raise NotPermitted(f"the name {show_path(path[-1:])} is reserved; choose another")


def check_overwrite(session: Session, entry: Entry) -> None:
    # An actor that cannot read has no way to clear the guard.
    if session.access.at(entry.path).allows("read"):
        session.guard.check(entry)


def publish(session: Session, call: Call, draft: Draft, conditions: SaveConditions) -> Entry:
    """Make the draft the file's content. If that is what the file holds already, no revision is made."""
    for attempt in range(_ATTEMPTS):
        # The first try hashes outside the lock; later ones hold it, so as not to be overtaken for ever.
        with session.store.engine.tree.locked() if attempt else nullcontext():
            session.refresh()
            before = published(session, conditions.path)
            conditions = _rebase(session, draft, before, conditions)
            try:
                return _commit(session, call, draft, before, conditions)
            except (_Overtaken, Interrupted):
                continue
    raise Busy(f"{show_path(conditions.path)} keeps changing; try again")


def _rebase(
    session: Session, draft: Draft, before: Entry | None, conditions: SaveConditions
) -> SaveConditions:
    """Appends that came while the draft was open land after it."""
    base = conditions.base
    if (
        conditions.expect is None
        and base
        and before
        and before.rewritten == base.rewritten
        and before.size > base.size
    ):
        with closing(session.store.open_content(before)) as content:
            flushed = draft.flushed
            draft.extend(content, base.size)
            draft.mark_flushed(flushed)
        return conditions._replace(base=before, rebased=True)
    return conditions


def _commit(
    session: Session, call: Call, draft: Draft, before: Entry | None, conditions: SaveConditions
) -> Entry:
    staged = stage(session, draft, before, conditions)
    # Other mounts already wait for a claimed save.
    announced = conditions.claim is not None and not conditions.claim.private and not conditions.recovered
    with call.commit(conditions.path, durable=conditions.durable, tell=not announced) as transaction:
        after = call.entry = write(session, transaction, staged)
    session.guard.saw(
        conditions.base if conditions.rebased and conditions.base and not staged.is_same else after
    )
    return after


def stage(session: Session, draft: Draft, before: Entry | None, conditions: SaveConditions) -> Staged:
    store = session.store
    check_revision(conditions.path, before, conditions.expect)
    content = store.stage(draft, store.settings.keeps_history(conditions.path, draft.size, before))
    same = bool(
        before
        and before.kind == FILE
        and before.size == draft.size
        and content.blob
        and store.sha256(before) == content.blob.id
    )
    _check_conditions(session, before, conditions, same)
    return Staged(conditions, before, content, same)


def write(session: Session, transaction: Transaction, staged: Staged) -> Entry:
    conditions, before, content, same = staged
    path, now = conditions.path, transaction.entry(conditions.path)
    if (now and now.seq) != (before and before.seq):
        raise _Overtaken
    check_unreserved(session, transaction, path)
    for folder in conditions.folders:
        if transaction.entry(folder) is None:
            transaction.require_folder(folder[:-1])
            transaction.make_folder(transaction.blank(folder, FOLDER))
    transaction.require_folder(path[:-1])
    transaction.recovered = conditions.recovered
    like = transaction.blank(path, FILE, now)._replace(**(conditions.attributes or {}))
    after = (
        transaction.set_attributes(now, like) if now and same else transaction.write(path, content, like=like)
    )
    return hand_over(transaction, conditions, after)


def _check_conditions(session: Session, before: Entry | None, conditions: SaveConditions, same: bool) -> None:
    path, base = conditions.path, conditions.base
    if before is None:
        if base is None:
            return
        if conditions.guarded or not session.may("create", session.access.at(path)):
            raise Conflict(f"{show_path(path)} was deleted or moved while it was being saved")
        return
    if base is None and (conditions.guarded or not session.may("replace", session.access.at(path))):
        raise AlreadyExists(f"{show_path(path)} exists already")
    require_file(before)
    if base and conditions.guarded and before.seq != base.seq and not same:
        raise Conflict(f"{show_path(path)} was changed by someone else while it was being saved")


def hand_over(transaction: Transaction, conditions: SaveConditions, after: Entry) -> Entry:
    """End the save's claim in the commit that publishes it."""
    if conditions.claim:
        transaction.drop_claim(conditions.claim)
    if conditions.next_claim:
        transaction.put_claim(conditions.next_claim._replace(base=after.seq, in_place=after.blob is None))
    return after


def append(
    session: Session, call: Call, tail: blobs.Source, conditions: SaveConditions, start: int = 0
) -> Entry:
    """Add `tail`, from `start` on, at the file's true end."""
    if tail.size - start > blobs.PIECE:
        return _append_by_copy(session, call, tail, conditions, start)
    data = tail.read(start, tail.size - start)
    try:
        return _append_piece(session, call, data, conditions)
    except Interrupted:
        return _append_piece(session, call, data, conditions)
    except NotPermitted:
        # The plain file's mode forbids writing to it, but modes are not what decides here.
        return _append_by_copy(session, call, tail, conditions, start)


def _append_piece(session: Session, call: Call, data: bytes, conditions: SaveConditions) -> Entry:
    with call.commit(conditions.path, durable=conditions.durable) as transaction:
        before = _appendable(transaction.entry(conditions.path), conditions)
        transaction.recovered = conditions.recovered
        after = call.entry = hand_over(
            transaction, conditions, transaction.append(before, data) if data else before
        )
    session.guard.carry(before, after)
    return after


def _append_by_copy(
    session: Session, call: Call, tail: blobs.Source, conditions: SaveConditions, start: int
) -> Entry:
    """A tail too long for one object is saved as a whole file, whose pieces are shared with the old one."""
    store = session.store
    for _ in range(_ATTEMPTS):
        with store.engine.tree.locked(), store.drafts.temporary() as draft:
            session.refresh()
            before = _appendable(published(session, conditions.path), conditions)
            with closing(store.open_content(before)) as content:
                draft.extend(content)
            draft.extend(tail, start)
            staged = store.stage(draft, before.versioned)
            try:
                with call.commit(conditions.path, durable=conditions.durable) as transaction:
                    if _appendable(transaction.entry(conditions.path), conditions).seq != before.seq:
                        raise _Overtaken
                    after = transaction.write(conditions.path, staged, operation=Operation.APPEND)
                    call.entry = hand_over(transaction, conditions, after)
            except _Overtaken:
                continue
        session.guard.carry(before, after)
        return after
    raise Busy(f"{show_path(conditions.path)} keeps changing; try again")


def _appendable(entry: Entry | None, conditions: SaveConditions) -> Entry:
    check_revision(conditions.path, entry, conditions.expect)
    if entry is None:
        raise NotFound(f"{show_path(conditions.path)} does not exist")
    return require_file(entry)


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
