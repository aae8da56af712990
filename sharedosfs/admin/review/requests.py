"""The owner's answers to requests for access and for hosts."""

import shlex

from sharedosfs.admin.access import grants
from sharedosfs.admin.access.changing import changing_access, is_preview
from sharedosfs.admin.access.inspection import Inspection
from sharedosfs.admin.access.previews import preview
from sharedosfs.admin.review.terms import check_reason
from sharedosfs.errors import Conflict, InvalidInput, NotFound
from sharedosfs.gateway.requests import RequestInfo, audit_details, describe_request
from sharedosfs.policy.access import DEFAULT_PURPOSE, NAMESPACE_ID, lineage
from sharedosfs.policy.actions import EDITOR, NAMESPACE, brief_actions
from sharedosfs.policy.addresses import OWNER, parse_address
from sharedosfs.policy.exclusions import selectors_of, with_exclusions
from sharedosfs.policy.grants import Capability, Constraints, Grant, Resource
from sharedosfs.policy.paths import format_path, printable
from sharedosfs.policy.times import format_instant
from sharedosfs.policy.tool_names import dot_paths_to
from sharedosfs.policy.wire import grant_from_json, grant_to_json
from sharedosfs.store.engine import Reader
from sharedosfs.store.requests import (
    Request,
    RequestKind,
    RequestState,
    drop_request,
    put_request,
    requests_of,
)
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction, new_id


class Allowed(RequestInfo):
    #: None for a host.
    grant: str | None
    #: On how many files the actor may now do something new.
    files: int
    #: The actor's exclusions, which the grant carries.
    exclusions: list[str]


def list_requests(store: Store, *, by: str | None = None, decided: bool = False) -> list[RequestInfo]:
    """Those that wait, or else those that were answered. Oldest first."""
    store.engine.catch_up()
    with store.read() as catalog:
        found = [r for r in requests_of(catalog.reader, by) if (r.state != RequestState.WAITING) == decided]
    return [describe_request(each) for each in sorted(found, key=lambda each: each.time_ns)]


def allow(store: Store, request_id: str, *, expires_ms: int | None = None) -> Allowed:
    """Issue the grant that was asked for, or open the host. A denial can be overruled this way."""
    with store.read() as catalog:
        request = _find(catalog.reader, request_id)
    if request.is_allowed_at(store.now_ms()):
        raise Conflict(f"request {request.id} was allowed already")
    grant = _grant_for(store, request, expires_ms) if request.kind == RequestKind.ACCESS else None
    exclusions = selectors_of(grant) if grant else ()
    answered = request._replace(state=RequestState.ALLOWED.value, answer="", expires_ms=expires_ms or 0)

    def commit() -> None:
        survey = grants.survey_exclusions(store, exclusions)
        with changing_access(store) as transaction:
            _answer(store, transaction, request, answered)
            if grant:
                grants.add_grant(store, transaction, [grant])
                transaction.hiding.add_survey(survey)

    opened = preview(store, commit).get(grant.subject) if grant and not is_preview.get() else None
    commit()
    store.engine.peers.tell_grants()
    return Allowed(
        **describe_request(answered),
        grant=grant.id if grant else None,
        files=len(opened.shown | opened.gaining) if opened else 0,
        exclusions=list(map(str, exclusions)),
    )


def deny(store: Store, request_id: str, *, reason: str = "") -> RequestInfo:
    """A host that was allowed is closed again this way."""
    check_reason(reason)
    with changing_access(store) as transaction:
        request = _find(transaction.reader, request_id)
        if (request.kind, request.state) == (RequestKind.ACCESS, RequestState.ALLOWED):
            raise Conflict(f"request {request.id} was allowed already; `mountctl revoke` ends its grant")
        answered = request._replace(state=RequestState.DENIED.value, answer=reason, expires_ms=0)
        _answer(store, transaction, request, answered)
    return describe_request(answered)


def allowed_hosts(store: Store, actor: str) -> list[str]:
    """The hosts that the owner has opened to the actor's sandboxes by allowing its requests."""
    store.engine.catch_up()
    with store.read() as catalog:
        own = requests_of(catalog.reader, actor)
        return sorted(each.host for each in own if each.host and each.is_allowed_at(store.now_ms()))


def forget_host(store: Store, actor: str, host: str) -> bool:
    """Drop the request for a host, whatever its answer was. False if there was none."""
    with changing_access(store) as transaction:
        found = [
            each for each in requests_of(transaction.reader, actor) if host and each.host == host.lower()
        ]
        for request in found:
            drop_request(transaction.writer, request)
            _log(store, transaction, "request.forgotten", request)
    return bool(found)


def _find(reader: Reader, request_id: str) -> Request:
    wanted = request_id.strip().lower()
    if found := next((each for each in requests_of(reader) if each.id == wanted), None):
        return found
    raise NotFound(
        f"there is no request {printable(request_id[:40])}, or its actor has asked for more since; "
        "`mountctl requests` lists those that wait"
    )


def _answer(store: Store, transaction: Transaction, request: Request, answered: Request) -> None:
    if _find(transaction.reader, request.id).state != request.state:
        raise Conflict(f"request {request.id} was answered just now")
    put_request(transaction.writer, answered._replace(decided_ns=transaction.now_ns))
    _log(store, transaction, f"request.{answered.state}", request)


def _log(store: Store, transaction: Transaction, event: str, request: Request) -> None:
    extra = {"type": event, "subject": request.actor, **audit_details(request)}
    grants.log_event(store, transaction, request.path or None, extra)


def _grant_for(store: Store, request: Request, expires_ms: int | None) -> Grant:
    """It carries the exclusions of every grant that the actor has had."""
    actor, now = parse_address(request.actor), Inspection(store)
    purposes = None if request.purpose == DEFAULT_PURPOSE else (request.purpose,)
    constraints = Constraints(purposes, expires_at=format_instant(expires_ms) if expires_ms else None)
    capability = Capability(Resource(NAMESPACE, request.path), request.actions)
    own = [each.grant for each in now.listed if each.grant.subject == actor]
    grant = with_exclusions(
        Grant(new_id(), NAMESPACE_ID, actor, OWNER, (capability,), constraints, format_instant(now.now)),
        (selector for each in own for selector in selectors_of(each)),
    )
    lineages = [lineage(each, now.grants) for each in own if each.id in now.grants]
    if any(any(map(rule.binds, lineages)) and not rule.binds([grant]) for rule in now.book.rules):
        raise _left_to_grant(request, "a rule binds this actor only through a delegated grant")
    if dot_paths_to(request.path):
        raise _left_to_grant(request, "a dot-folder can hold old copies of notes, and code that runs as you")
    if not set(request.actions) <= set(EDITOR):
        raise _left_to_grant(request, "it asks for more than `editor`")
    if request.path[0] not in store.roots:
        raise InvalidInput(
            f"{printable(request.path[0])} is not a root; the roots are {', '.join(store.roots)}"
        )
    if grant_from_json(grant_to_json(grant)) != grant:
        raise InvalidInput("a grant cannot spell a name that starts or ends with white space")
    return grant


def _left_to_grant(request: Request, why: str) -> InvalidInput:
    words = ["mountctl", "grant", request.actor, format_path(request.path), brief_actions(request.actions)]
    return InvalidInput(
        f"request {request.id} cannot be allowed this way, since {why}; "
        f"if you mean it, run `{printable(shlex.join(words))}`"
    )
