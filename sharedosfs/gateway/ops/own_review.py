"""Telling an actor which of its own changes wait for the owner, and what the owner has decided."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypedDict

from sharedosfs.gateway.held.changes import HeldChange, HeldChanges
from sharedosfs.gateway.requests import RequestInfo, own_requests, request_line
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, format_path, is_within, printable
from sharedosfs.policy.times import format_instant
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog

MAX_DECISIONS = 50


class Waiting(TypedDict):
    path: str
    #: create, edit, delete or rename.
    kind: str
    oldPath: str | None
    #: Whether someone has since changed the same lines, so that the owner cannot accept it as it is.
    conflict: bool
    time: str


class Decided(TypedDict):
    path: str
    kind: str
    #: accepted or rejected.
    verdict: str
    #: Empty for the whole change.
    hunks: list[int]
    reason: str
    time: str


class OwnReview(NamedTuple):
    waiting: list[Waiting]
    #: Newest first.
    decisions: list[Decided]
    requests: Sequence[RequestInfo] = ()

    def to_text(self) -> str:
        lines = [
            f"held {each['kind']} {each['path']}"
            + (f" (from {each['oldPath']})" if each["oldPath"] else "")
            + (" (conflict: someone else has changed it since)" if each["conflict"] else "")
            for each in self.waiting
        ]
        lines += (
            f"{each['verdict']} {each['kind']} {each['path']} at {each['time']}"
            + (f" (hunks {', '.join(map(str, each['hunks']))})" if each["hunks"] else "")
            + (f": {each['reason']}" if each["reason"] else "")
            for each in self.decisions
        )
        lines += map(request_line, self.requests)
        lines.append(f"# waiting: {len(self.waiting)}, decisions: {len(self.decisions)}")
        return "\n".join(map(printable, lines)) + "\n"


def own_review(session: Session, path: StorePath = ()) -> OwnReview:
    """The held changes and latest decisions at or below `path`, but for files that are hidden by now."""
    session.refresh()
    with session.call_with(session.permit_own_work(path)) as call, session.store.read() as catalog:
        call.extra = {"review": True}
        overlay = session.held.overlay
        held = HeldChanges(session.store, catalog, overlay.files.values())
        waiting = [
            _waiting(change)
            for change in (*held.shown, *held.implied.values())
            if change.file.file_id not in overlay.withheld
            and is_within(change.file.path, path)
            and all(session.access.at(each).visible for each in change.file.paths)
        ]
        decisions = list(islice(_decisions(session, catalog, path), MAX_DECISIONS))
    return OwnReview(sorted(waiting, key=lambda each: each["path"]), decisions, own_requests(session, path))


def _waiting(change: HeldChange) -> Waiting:
    file, kind = change.file, change.effect.kind
    return Waiting(
        path=format_path(file.path),
        kind=kind,
        oldPath=format_path(file.paths[0]) if kind == "rename" else None,
        conflict=bool(change.outcome.conflict),
        time=format_instant(file.time_ns // 1_000_000),
    )


def _decisions(session: Session, catalog: Catalog, below: StorePath) -> Iterator[Decided]:
    for decision in reviews.latest_decisions(catalog.reader, session.author):
        if is_within(decision.path, below) and session.access.at(decision.path).visible:
            yield Decided(
                path=format_path(decision.path),
                kind=decision.kind,
                verdict=decision.verdict,
                hunks=list(decision.hunks),
                reason=decision.reason,
                time=format_instant(decision.time_ns // 1_000_000),
            )
