"""An actor asks the owner for access or for a host, and hears the answer.

A request is no authority. Nothing here looks at a file or a rule, so no answer can tell of one.
"""

import re
from collections.abc import Sequence
from typing import TypedDict

from sharedosfs.errors import Denied, InvalidInput, NoSpace
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.actions import ACTIONS, ANY, brief_actions, parse_actions
from sharedosfs.policy.paths import StorePath, check_path, format_path, is_within, printable
from sharedosfs.policy.times import format_instant
from sharedosfs.store.engine import Reader
from sharedosfs.store.requests import (
    Request,
    RequestKind,
    RequestState,
    find_like,
    put_request,
    requests_of,
)

#: Of each kind, for one actor.
MAX_WAITING = 20
MAX_REASON_LENGTH = 1_000
MAX_ANSWERS_SHOWN = 50
#: For so long, asking again for access that was denied only repeats the denial.
_DENIAL_STANDS_NS = 24 * 3600 * 10**9
_HOST = re.compile(r"([a-z0-9_][a-z0-9_.-]{0,252}|\[[0-9a-f:.]{2,45}\])(:[0-9]{1,5})?")


class RequestInfo(TypedDict):
    id: str
    actor: str
    #: access or host.
    kind: str
    path: str | None
    host: str | None
    actions: list[str]
    #: The actor's own words, which anything that shows them must treat as text.
    reason: str
    time: str
    #: waiting, allowed or denied.
    state: str
    #: The owner's reason for a denial.
    answer: str
    expires: str | None


def ask_for_access(session: Session, path: StorePath, actions: Sequence[str], reason: str) -> RequestInfo:
    """Only an actor that has some grant may ask, so that revoking all of them silences it."""
    wanted = parse_actions(",".join(actions))
    if not check_path(path):
        raise InvalidInput('ask for a root, or for something in one, as in "Wiki/Projects"')
    if not 0 < len(reason.strip()) <= MAX_REASON_LENGTH:
        raise InvalidInput(f"give the owner a reason, in at most {MAX_REASON_LENGTH:,} characters")
    if not session.refresh().grants:
        raise Denied(
            f"{session.actor} has no grant, and so cannot ask for more; the owner must give the first"
        )
    ordered = tuple(action for action in ACTIONS if action in wanted or ANY in wanted)
    return _ask(
        session,
        Request(
            session.author, RequestKind.ACCESS.value, path, "", ordered, session.purpose, _text(reason), 0
        ),
    )


def ask_for_host(session: Session, host: str, reason: str = "") -> RequestInfo:
    """For a sandbox that has refused `HOST` or `HOST:PORT`. Its `state` may be `allowed` by now."""
    if not _HOST.fullmatch(host := host.lower()):
        raise InvalidInput(f"{host[:60]!r} is not a host's name or address")
    return _ask(session, Request(session.author, RequestKind.HOST.value, (), host, (), "", _text(reason), 0))


def log_refused_host(session: Session, host: str) -> None:
    extra = {"type": "host.refused", "host": host}
    session.audit.add(session.audit.record("denied", None, None, reason="host_not_allowed", extra=extra))
    session.flush()


def own_requests(session: Session, below: StorePath = ()) -> list[RequestInfo]:
    """The actor's requests that wait, then the latest answers."""
    with session.store.read() as catalog:
        own = [each for each in requests_of(catalog.reader, session.author) if is_within(each.path, below)]
    own.sort(key=lambda each: (each.state != RequestState.WAITING, -each.decided_ns, each.time_ns))
    return [describe_request(each) for each in own[: 2 * MAX_WAITING + MAX_ANSWERS_SHOWN]]


def describe_request(request: Request) -> RequestInfo:
    return RequestInfo(
        id=request.id,
        actor=request.actor,
        kind=request.kind,
        path=format_path(request.path) if request.path else None,
        host=request.host or None,
        actions=list(request.actions),
        reason=request.reason,
        time=format_instant(request.time_ns // 1_000_000),
        state=request.state,
        answer=request.answer,
        expires=format_instant(request.expires_ms) if request.expires_ms else None,
    )


def what_is_asked(request: RequestInfo) -> str:
    return (
        f"host {request['host']}"
        if request["host"]
        else f"{brief_actions(request['actions'])} on {request['path']}"
    )


def request_line(request: RequestInfo) -> str:
    """For its actor."""
    until = f" until {request['expires']}" if request["expires"] else ""
    answer = f": {request['answer']}" if request["answer"] else ""
    return printable(f"{request['state']} request for {what_is_asked(request)}{until}{answer}")


def _ask(session: Session, asked: Request) -> RequestInfo:
    store = session.store
    session.audit.require_working()
    store.engine.catch_up()
    # Repeats, and requests past the limit, never take the write lock.
    with store.read() as catalog:
        merged, is_news = _merge(catalog.reader, asked, store.engine.now_ns())
    if is_news:
        with session.audit.committing(tell=False) as transaction:
            merged, is_news = _merge(transaction.reader, asked, transaction.now_ns)
            if is_news:
                put_request(transaction.writer, merged)
                extra = {"type": "request.made", **audit_details(merged)}
                transaction.audit.append(
                    session.audit.record("succeeded", None, merged.path or None, extra=extra)
                )
    return describe_request(merged)


def audit_details(request: Request) -> dict[str, object]:
    """The log cannot be purged, so it never holds the reason."""
    subject = {"host": request.host} if request.host else {"actions": list(request.actions)}
    return {"requestId": request.id, **subject}


def _merge(reader: Reader, asked: Request, now_ns: int) -> tuple[Request, bool]:
    """The row as it should be, and whether that is news."""
    earlier = find_like(reader, asked)
    if earlier and _answers(earlier, asked, now_ns):
        return earlier, False
    if earlier and earlier.state == RequestState.WAITING:
        actions = tuple(action for action in ACTIONS if action in (*earlier.actions, *asked.actions))
        return asked._replace(actions=actions, time_ns=earlier.time_ns), True
    own = requests_of(reader, asked.actor)
    if sum((each.kind, each.state) == (asked.kind, RequestState.WAITING) for each in own) >= MAX_WAITING:
        raise NoSpace(
            f"{MAX_WAITING} {asked.kind} requests of {asked.actor} wait already, which is the limit; "
            "ask the owner to run `mountctl requests`"
        )
    return asked._replace(time_ns=now_ns), True


def _answers(earlier: Request, asked: Request, now_ns: int) -> bool:
    """Whether the earlier request, or the owner's answer to it, stands for this one."""
    if earlier.kind == RequestKind.HOST:
        return earlier.state != RequestState.ALLOWED or earlier.is_allowed_at(now_ns // 1_000_000)
    if earlier.state == RequestState.WAITING:
        return set(asked.actions) <= set(earlier.actions)
    # Asking for less than what was denied is a new question.
    is_denied = earlier.state == RequestState.DENIED and set(asked.actions) >= set(earlier.actions)
    return is_denied and now_ns - earlier.decided_ns < _DENIAL_STANDS_NS


def _text(reason: str) -> str:
    """Half of a surrogate pair, which JSON can spell, could not be stored."""
    return reason.strip()[:MAX_REASON_LENGTH].encode(errors="replace").decode()
