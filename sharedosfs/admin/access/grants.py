"""The administrator's changes to grants. Each is durable and audited before any mount hears of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sharedosfs.admin.access.changing import changing_access
from sharedosfs.errors import Denied, InvalidInput, NotFound, SharedOSError, TooLarge
from sharedosfs.gateway.commit.claims import wait_for_closed_saves
from sharedosfs.gateway.session.audit_buffer import AuditBuffer
from sharedosfs.policy.access import DEFAULT_PURPOSE, NAMESPACE_ID, hiding_of, lineage
from sharedosfs.policy.actions import NAMESPACE, check_actions
from sharedosfs.policy.addresses import EXTERNAL, OWNER, Address
from sharedosfs.policy.delegation import DelegationRequest, derive
from sharedosfs.policy.exclusions import as_selector, selectors_of, with_exclusions
from sharedosfs.policy.grants import Capability, Constraints, Grant, Resource
from sharedosfs.policy.paths import StorePath, check_path, fold_path, is_within, show_path
from sharedosfs.policy.selectors import Selector, SelectorKind
from sharedosfs.policy.times import format_instant, show_instant
from sharedosfs.policy.wire import grant_from_json, grant_to_json
from sharedosfs.store.content.space import using_reserve
from sharedosfs.store.engine import Peer
from sharedosfs.store.grants import StoredGrant, load_grants, next_number, uses_of
from sharedosfs.store.hiding import preparation
from sharedosfs.store.hiding.book import Source, read_book
from sharedosfs.store.hiding.survey import Survey
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction, new_id

#: Revoked and expired grants do not count.
MAX_GRANTS = 20_000
MAX_EXCLUSIONS = 1_000
#: A chain holds at most this many ids.
MAX_DELEGABLE = 16
#: Files that were closed before a grant ends get this long to be published. Later, they go to `recover`.
LAST_SAVES_WAIT = 0.25


class Listed(NamedTuple):
    grant: Grant
    #: live, pending, revoked, expired, spent, or orphaned when an ancestor has ended.
    state: str
    uses: int

    @property
    def limits(self) -> str:
        """In words for a person."""
        limits, link = self.grant.constraints, self.grant.delegation
        parts = [
            *(f"except {selector}" for selector in selectors_of(self.grant)),
            limits.purposes and f"for {' or '.join(limits.purposes)}",
            limits.not_before and f"from {show_instant(limits.not_before)}",
            limits.expires_at and f"until {show_instant(limits.expires_at)}",
            limits.max_uses and f"used {self.uses} of {limits.max_uses}",
            limits.delegation_depth and f"delegable {limits.delegation_depth}",
            link and f"derived from {link.parent_id}",
        ]
        return "; ".join(str(part) for part in parts if part)

    def to_json(self) -> dict[str, Any]:
        return {**grant_to_json(self.grant), "state": self.state, "uses": self.uses}


class Revoked(NamedTuple):
    grant_ids: list[str]
    #: The mounts that did not confirm in time.
    silent: list[Peer]


def issue(
    store: Store,
    actor: Address,
    path: StorePath,
    actions: tuple[str, ...],
    *,
    exact: bool = False,
    exclude: Sequence[StorePath | Selector] = (),
    expires_ms: int | None = None,
    purposes: Sequence[str] = (),
    max_uses: int | None = None,
    delegable: int | None = None,
) -> Grant:
    exclusions = list(map(as_selector, exclude))
    capability = _capability(path, actions, exact, exclusions)
    constraints = _constraints(expires_ms, purposes, max_uses, delegable)
    survey = survey_exclusions(store, exclusions)
    with changing_access(store) as transaction:
        now = format_instant(transaction.now_ns // 10**6)
        grant = Grant(new_id(), NAMESPACE_ID, actor, OWNER, (capability,), constraints, now)
        grant = _storable(with_exclusions(grant, exclusions))
        add_grant(store, transaction, [grant])
        transaction.hiding.add_survey(survey)
    store.engine.peers.tell_grants()
    return grant


def delegate(
    store: Store,
    parent_id: str,
    actor: Address,
    path: StorePath,
    actions: tuple[str, ...],
    *,
    exact: bool = False,
    exclude: Sequence[StorePath | Selector] = (),
    expires_ms: int | None = None,
    purposes: Sequence[str] = (),
    max_uses: int | None = None,
    delegable: int | None = None,
    by: Address = OWNER,
) -> Grant:
    """Derive a narrower grant. `by` must be the parent's subject, or the owner acting for it."""
    exclusions = list(map(as_selector, exclude))
    capability = _capability(path, actions, exact, exclusions)
    constraints = _constraints(expires_ms, purposes, max_uses, delegable)
    # The parent may have exclusions, which must have followed outside renames before they are compared.
    store.notice_outside_edits()
    survey = survey_exclusions(store, exclusions)
    with store.transaction(str(by), durable=True, tell=False) as transaction:
        now = transaction.now_ns // 10**6
        stored = {each.grant.id: each for each in load_grants(transaction.reader)}
        parent = _find(stored, parent_id).grant
        if by not in (OWNER, parent.subject):
            raise Denied(f"only {parent.subject} or the owner may delegate grant {parent_id}")
        if (state := state_of(stored[parent_id], stored, now)) != "live":
            raise Denied(f"cannot delegate: grant {parent_id} is {state}; issue a new one")
        line = lineage(parent, {grant_id: each.grant for grant_id, each in stored.items()})
        if hiding_of([each for link in line for each in selectors_of(link)], (), {}).hidden_part(path):
            raise Denied(f"cannot delegate: {show_path(path)} is excluded from grant {parent_id}")
        request = DelegationRequest(new_id(), actor, (capability,), constraints, format_instant(now))
        grant = _storable(with_exclusions(derive(parent, request), (*selectors_of(parent), *exclusions)))
        add_grant(store, transaction, [grant], by)
        transaction.hiding.add_survey(survey)
    store.engine.peers.tell_grants()
    return grant


def revoke(store: Store, grant_id: str) -> list[Peer]:
    """End a grant and all derived from it. Returns the mounts that did not confirm in time."""
    wait_for_closed_saves(store, LAST_SAVES_WAIT)
    with using_reserve(store.state), changing_access(store) as transaction:
        stored = _find({each.grant.id: each for each in load_grants(transaction.reader)}, grant_id)
        if not (stored.ended and stored.grant.revoked_at):
            _end(store, transaction, stored)
    return store.engine.peers.tell_grants()


def revoke_actor(store: Store, actor: Address) -> Revoked:
    """End every grant of an actor, and all derived from them, in one commit."""
    if actor == OWNER:
        raise InvalidInput(f"that would lock {OWNER} out; if you mean it, revoke its grants by their ids")
    wait_for_closed_saves(store, LAST_SAVES_WAIT)
    with using_reserve(store.state), changing_access(store) as transaction:
        own = [each for each in load_grants(transaction.reader) if each.grant.subject == actor]
        if not own:
            raise NotFound(f"{actor} has never had a grant; `mountctl grants` lists the actors")
        ending = [each for each in own if not each.ended]
        for stored in ending:
            _end(store, transaction, stored)
    return Revoked([each.grant.id for each in ending], store.engine.peers.tell_grants())


def _end(store: Store, transaction: Transaction, stored: StoredGrant) -> None:
    revoked = stored.grant._replace(revoked_at=format_instant(transaction.now_ns // 10**6))
    transaction.put_grant(stored._replace(grant=revoked, ended=True))
    log_change(store, transaction, "grant.revoked", revoked)


def survey_exclusions(store: Store, exclusions: Sequence[Selector]) -> Survey:
    """Read the files that new exclusions concern, before the commit that adds them takes the lock."""
    with store.read() as catalog:
        new = set(exclusions) - read_book(catalog.reader).sources.exclusions
    if exclusions:
        # An exclusion follows a rename only if the catalog knows the file first.
        store.notice_outside_edits()
    return preparation.prepare(store.engine, list(map(Source.of_exclusion, new))) if new else Survey(())


def require_confirmed(silent: list[Peer]) -> None:
    """Fail if a mount may still serve what has just been taken away."""
    if silent:
        mounts = ", ".join(f"{peer.mount_point} (pid {peer.pid} on {peer.host})" for peer in silent)
        raise SharedOSError(
            f"the change is recorded, but no word came from the mount at {mounts}; what it has cached may "
            "still be read, so resume or unmount it"
        )


def list_grants(store: Store) -> list[Listed]:
    """Oldest first."""
    now, listed = store.now_ms(), []
    with store.read() as catalog:
        stored = {each.grant.id: each for each in load_grants(catalog.reader)}
        for each in stored.values():
            limit = each.grant.constraints.max_uses
            uses = uses_of(catalog.reader, each.grant.id) if limit else 0
            state = state_of(each, stored, now)
            listed.append(
                Listed(each.grant, "spent" if state == "live" and limit and uses >= limit else state, uses)
            )
    return listed


def state_of(stored: StoredGrant, others: Mapping[str, StoredGrant], now: int) -> str:
    grant = stored.grant
    start, end = grant.window()
    if stored.ended or end <= now:
        return "revoked" if grant.revoked_at else "expired"
    for link in grant.delegation.chain if grant.delegation else ():
        if link not in others or others[link].ended or others[link].grant.window()[1] <= now:
            return "orphaned"
    return "pending" if now < start else "live"


def add_grant(store: Store, transaction: Transaction, grants: Sequence[Grant], by: Address = OWNER) -> None:
    """Store new grants, which the caller has checked, in its transaction."""
    first, now = next_number(transaction.reader), transaction.now_ns // 10**6
    if first - 1 + len(grants) > MAX_GRANTS:
        held = [*(each.grant for each in load_grants(transaction.reader) if not each.ended), *grants]
        if sum(grant.window()[1] > now for grant in held) > MAX_GRANTS:
            raise TooLarge(f"a store holds at most {MAX_GRANTS:,} live grants; revoke some, or grant folders")
    for number, grant in enumerate(grants, first):
        transaction.put_grant(StoredGrant(number, grant, ended=grant.window()[1] <= now))
        log_change(store, transaction, "grant.issued", grant, by)


def log_change(store: Store, transaction: Transaction, event: str, grant: Grant, by: Address = OWNER) -> None:
    first, *others = grant.capabilities
    extra: dict[str, Any] = {"type": event, "subject": str(grant.subject)}
    if not others:
        extra |= {"actions": list(first.actions), "scope": first.scope}
    if excluded := selectors_of(grant):
        extra["except"] = list(map(str, excluded))
    if grant.delegation:
        extra["parentGrantId"] = grant.delegation.parent_id
    path = None if others else first.resource.path
    transaction.audit.append(
        AuditBuffer(store, by, DEFAULT_PURPOSE).record("succeeded", None, path, grant, extra=extra)
    )


def log_event(store: Store, transaction: Transaction, path: StorePath | None, extra: dict[str, Any]) -> None:
    """Audit something that the administrator did. `extra` has its `type`."""
    transaction.audit.append(
        AuditBuffer(store, OWNER, DEFAULT_PURPOSE).record("succeeded", None, path, extra=extra)
    )


def _find(stored: Mapping[str, StoredGrant], grant_id: str) -> StoredGrant:
    if grant_id not in stored:
        raise NotFound(f"there is no grant {grant_id!r}; `mountctl grants` lists their ids")
    return stored[grant_id]


def _capability(
    path: StorePath, actions: Iterable[str], exact: bool, exclude: Sequence[Selector]
) -> Capability:
    actions = tuple(actions)
    check_actions(actions)
    if len(exclude) > MAX_EXCLUSIONS:
        raise InvalidInput(f"a grant has at most {MAX_EXCLUSIONS:,} exclusions; exclude a folder instead")
    if exact and exclude:
        raise InvalidInput("an exact grant covers one path, so there is nothing to exclude from it")
    for excluded in (check_path(each.path) for each in exclude if each.kind == SelectorKind.PATH):
        if len(excluded) <= len(path) or not is_within(fold_path(excluded), fold_path(path)):
            raise InvalidInput(
                f"cannot exclude {show_path(excluded)}: it is not below {show_path(path)}; "
                f"write the whole path, as in {show_path((*path, *(excluded[-1:] or ('Private',))))}"
            )
    return Capability(Resource(NAMESPACE, check_path(path)), actions, "exact" if exact else "descendants")


def _constraints(
    expires_ms: int | None, purposes: Sequence[str], max_uses: int | None, delegable: int | None
) -> Constraints:
    if delegable and delegable > MAX_DELEGABLE:
        raise InvalidInput(f"a grant can be delegable at most {MAX_DELEGABLE} times")
    if delegable and max_uses:
        raise InvalidInput("a grant with a limit on its uses cannot be delegated; drop one of the two")
    expires = None if expires_ms is None else format_instant(expires_ms)
    return Constraints(tuple(dict.fromkeys(purposes)) or None, None, expires, max_uses, delegable)


def _storable(grant: Grant) -> Grant:
    """Reading the JSON form trims white space, which would move a grant to another name."""
    if grant.subject == EXTERNAL:
        raise InvalidInput(f"{EXTERNAL} stands for edits made outside the store; choose another name")
    if grant_from_json(grant_to_json(grant)) != grant:
        raise InvalidInput(
            "a grant cannot spell a name or purpose that starts or ends with white space; "
            "remove it, or grant the folder above"
        )
    return grant
