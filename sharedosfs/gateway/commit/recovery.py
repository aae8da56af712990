"""Bytes accepted but not published: keeping them, and finishing dead mounts' saves."""

from collections.abc import Container, Iterable
from contextlib import closing, suppress
from typing import cast

from sharedosfs.errors import Conflict, SharedOSError
from sharedosfs.gateway.commit import publication
from sharedosfs.gateway.commit.content_writes import Handover, Origin
from sharedosfs.gateway.commit.mutations import Attributes
from sharedosfs.gateway.commit.publication import SaveConditions
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.actions import ACTIONS
from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.paths import show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.content.drafts import Draft, is_from_this_boot
from sharedosfs.store.held.held_files import is_held_seq
from sharedosfs.store.records import Claim, Entry, Rescue
from sharedosfs.store.settings import MAX_HISTORY_SIZE
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import new_id

SCRATCH_LEFT = "a scratch file was left when its mount ended"
INTERRUPTED = "its mount ended before the file was closed"
_CUT_SHORT = "the store failed while the file was being saved"


def rescue(store: Store, claim: Claim, draft: Draft | None, reason: str) -> None:
    """End a claim, and keep its draft for `recover`. If the store cannot take it now, `sweep` will."""
    try:
        _rescue(store, claim, draft, reason)
    except (SharedOSError, OSError):
        store.drafts.stranded[claim.draft] = (claim, reason)
        if draft:
            draft.close()


def sweep(store: Store, in_use: Container[str] = ()) -> None:
    """End every claim of this process, but those on the drafts that are `in_use`.

    The catalog is asked, since a commit that failed for us may have been applied, claim and all.
    """
    drafts = store.drafts
    drafts.may_be_claimed = True
    with suppress(SharedOSError, OSError):
        with store.read() as catalog:
            for claim in catalog.claims():
                if claim.holder == drafts.holder and claim.draft not in in_use:
                    drafts.stranded.setdefault(claim.draft, (claim, _CUT_SHORT))
        drafts.may_be_claimed = False
        for name in list(drafts.stranded):
            draft = drafts.reopen(name)
            claim, reason = drafts.stranded.pop(name)
            rescue(store, claim, draft, reason)


def _rescue(store: Store, claim: Claim, draft: Draft | None, reason: str) -> None:
    blob = blobs.prepare(store.engine, draft, draft.progress) if draft and draft.size else None
    with store.transaction(claim.author, durable=blob is not None, tell=False) as transaction:
        transaction.drop_claim(claim)
        if blob:
            kept = Rescue(
                id=new_id()[:10],
                time_ns=transaction.now_ns,
                path=claim.path,
                author=claim.author,
                reason=reason,
                blob=blobs.store(transaction.writer, blob),
                size=blob.size,
                holds_old_content=claim.base != 0,
            )
            transaction.put_rescue(kept)
    if draft:
        draft.discard()


def finish_dead_saves(store: Store, holders: Iterable[str] | None = None) -> None:
    """Publish what dead processes of this machine had flushed, and keep the rest for `recover`."""
    for holder in store.drafts.holders() if holders is None else holders:
        if holder == store.drafts.holder or not store.drafts.is_abandoned(holder):
            continue
        # This and taking the lock complete the dead process's last commits, which may need its drafts.
        store.engine.tree.catch_up([])
        hashed = _hash_large_drafts(store, holder)
        with store.engine.tree.locked(), store.drafts.adopt(holder):
            for claim in _claims_of(store, holder):
                _finish(store, claim, hashed.get(claim.draft))


def _claims_of(store: Store, holder: str) -> list[Claim]:
    with store.read() as catalog:
        return [claim for claim in catalog.claims() if claim.holder == holder]


def _hash_large_drafts(store: Store, holder: str) -> dict[str, blobs.Progress]:
    """Store their pieces before the write lock is taken. The result is by draft."""
    hashed = {}
    for claim in _claims_of(store, holder):
        if draft := store.drafts.reopen(claim.draft):
            with closing(draft), suppress(SharedOSError):
                is_kept = not draft.flushed or claim.base or draft.size <= MAX_HISTORY_SIZE
                if is_kept and draft.size > blobs.PIECE:
                    blobs.prepare(store.engine, draft, draft.progress)
                    hashed[claim.draft] = draft.progress
    return hashed


def _finish(store: Store, claim: Claim, hashed: blobs.Progress | None) -> None:
    draft = store.drafts.reopen(claim.draft)
    if draft and hashed:
        draft.progress = hashed
    reason = INTERRUPTED
    if claim.private:
        reason = SCRATCH_LEFT
    elif draft and draft.flushed and is_from_this_boot(claim.holder):
        try:
            _publish(store, claim, draft)
            draft.discard()
            return
        except SharedOSError as error:
            reason = f"its mount ended, and then: {error}"
    _rescue(store, claim, draft, reason)


def _publish(store: Store, claim: Claim, draft: Draft) -> None:
    with Session(store, parse_address(claim.author), claim.purpose, waits_for_peers=False) as session:
        action = next(action for action in ACTIONS if action == claim.action)
        permit = session.permit_again(action, claim.path, claim.grant_id)
        if permit is None:
            raise Conflict("its grant had ended")
        # The save's own reservation must not stand in its way.
        session.lapsed.add(claim.draft)
        base = _base_of(session, claim) if claim.base else None
        attributes = Attributes() if base else Attributes(mode=claim.mode)
        attributes.update(cast(Attributes, draft.kept_attributes()))
        # However the mount was guarded, a late save must not overwrite what came after it.
        conditions = SaveConditions(
            claim.path,
            base,
            attributes=attributes,
            durable=True,
            origin=Origin.OPEN_FILE,
            handover=Handover(ends=claim, recovered=True),
        )
        with session.call_with(permit) as call:
            call.extra = {"recovered": True}
            commit = publication.append_by_rewrite if claim.action == "append" else publication.publish
            commit(session, call, draft, conditions)


def _base_of(session: Session, claim: Claim) -> Entry:
    with session.read() as catalog:
        entry = catalog.entry(claim.path)
        if entry and entry.seq == claim.base and is_held_seq(claim.base):
            return entry
        change = None if is_held_seq(claim.base) else catalog.change(claim.base)
    if entry is None or change is None or entry.rewritten > claim.base:
        raise Conflict(f"{show_path(claim.path)} had been changed by someone else")
    size = change.size if claim.known_size is None else claim.known_size
    return entry._replace(seq=change.seq, size=size, blob=change.blob, stamp=())
