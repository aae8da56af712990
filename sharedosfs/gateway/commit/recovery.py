"""Bytes accepted but not published: keeping them, finishing dead mounts' saves, giving them back."""

from collections.abc import Container, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from sharedosfs.errors import Conflict, NotFound, SharedOSError
from sharedosfs.gateway.calls import Call, Permit
from sharedosfs.gateway.commit import publishing
from sharedosfs.gateway.commit.publishing import SaveConditions
from sharedosfs.gateway.session import Session
from sharedosfs.policy.addresses import OWNER, parse_address
from sharedosfs.policy.paths import format_path, show_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store import blobs
from sharedosfs.store.drafts import Draft, is_from_this_boot
from sharedosfs.store.records import Claim, Entry, Rescue
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import new_id

SCRATCH_LEFT = "a scratch file was left when its mount ended"
INTERRUPTED = "its mount ended before the file was closed"
_CUT_SHORT = "the store failed while the file was being saved"


class Recoverable(NamedTuple):
    id: str
    path: str
    author: str
    time: str
    size: int
    reason: str

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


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
    blob = blobs.prepare(store.engine, draft) if draft and draft.size else None
    with store.transaction(claim.author, durable=blob is not None, tell=False) as transaction:
        transaction.drop_claim(claim)
        if blob:
            digest = blobs.store(transaction.writer, blob)
            fields = (claim.path, claim.author, reason, digest, blob.size, claim.base != 0)
            transaction.put_rescue(Rescue(new_id()[:10], transaction.now_ns, *fields))
    if draft:
        draft.discard()


def finish_dead_saves(store: Store, holders: Iterable[str] | None = None) -> None:
    """Publish what dead processes of this machine had flushed, and keep the rest for `recover`."""
    for holder in store.drafts.holders() if holders is None else holders:
        if holder == store.drafts.holder or not store.drafts.is_abandoned(holder):
            continue
        # Taking the lock also completes the dead process's last commit, which may need its draft.
        with store.engine.tree.locked(), store.drafts.adopt(holder):
            with store.read() as catalog:
                claims = [claim for claim in catalog.claims() if claim.holder == holder]
            for claim in claims:
                _finish(store, claim)


def _finish(store: Store, claim: Claim) -> None:
    draft = store.drafts.reopen(claim.draft)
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
        grants = session.access.at(claim.path).grants.get(claim.action, ())
        grant = next((grant for grant in grants if grant.id == claim.grant_id), None)
        if grant is None:
            raise Conflict("its grant had ended")
        # The save's own reservation must not stand in its way.
        session.lapsed.add(claim.draft)
        base = _base_of(store, claim) if claim.base else None
        attributes = ({} if base else {"mode": claim.mode}) | draft.kept_attributes()
        # However the mount was guarded, a late save must not overwrite what came after it.
        conditions = SaveConditions(
            claim.path, base, attributes=attributes, claim=claim, recovered=True, durable=True
        )
        with Call(session, [Permit(claim.action, claim.path, grant)]) as call:
            call.extra = {"recovered": True}
            commit = publishing.append_by_rewrite if claim.action == "append" else publishing.publish
            commit(session, call, draft, conditions)


def _base_of(store: Store, claim: Claim) -> Entry:
    with store.read() as catalog:
        entry, change = catalog.entry(claim.path), catalog.change(claim.base)
    if entry is None or entry.rewritten > claim.base:
        raise Conflict(f"{show_path(claim.path)} had been changed by someone else")
    size = change.size if claim.known_size is None else claim.known_size
    return entry._replace(seq=change.seq, size=size, blob=change.blob, stamp=())


def list_recoverable(session: Session) -> list[Recoverable]:
    """The actor's own; the owner's session lists everyone's."""
    return [
        Recoverable(
            item.id,
            format_path(item.path),
            item.author,
            format_instant(item.time_ns // 10**6),
            item.size,
            item.reason,
        )
        for item in _rescues(session)
    ]


@contextmanager
def open_recoverable(session: Session, rescue_id: str) -> Iterator[blobs.Blob]:
    item = _find(session, rescue_id)
    # A draft can hold the old content of the file, which its writer need not have been able to read.
    if item.holds_old_content and session.actor != OWNER:
        with session.call("read", item.path):
            pass
    session.audit.add(session.audit.record("succeeded", None, item.path, extra={"type": "content.recovered"}))
    with closing(blobs.Blob(session.store.engine, item.blob)) as content:
        yield content


def discard_recoverable(session: Session, rescue_id: str) -> None:
    item = _find(session, rescue_id)
    with session.audit.committing() as transaction:
        transaction.drop_rescue(item)
        transaction.audit.append(
            session.audit.record("succeeded", None, item.path, extra={"type": "content.discarded"})
        )


def _rescues(session: Session) -> list[Rescue]:
    with suppress(SharedOSError):
        finish_dead_saves(session.store)
    with session.store.read() as catalog:
        return [item for item in catalog.rescues() if session.actor == OWNER or item.author == session.author]


def _find(session: Session, rescue_id: str) -> Rescue:
    for item in _rescues(session):
        if item.id == rescue_id:
            return item
    raise NotFound(f"nothing is kept under the id {rescue_id!r}; `mountctl recover` lists what is")
