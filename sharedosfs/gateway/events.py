"""A change of the feed, as an actor is told of it."""

from typing import Any, NamedTuple

from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import format_path, printable
from sharedosfs.policy.times import format_instant
from sharedosfs.store.records import Change, Operation


class Event(NamedTuple):
    time: str
    operation: str
    path: str
    kind: str
    id: str
    revision: int
    author: str
    size: int
    #: The other end of a move, if the actor may know it.
    other: str | None
    #: Whether history still holds the content.
    kept: bool
    #: Whether another process published it, after its mount had died.
    recovered: bool

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    def to_text(self) -> str:
        way = "from" if self.operation == Operation.MOVE_IN else "to"
        notes = (f" {way} {self.other}" if self.other else "") + (" (recovered)" if self.recovered else "")
        return printable(f"{self.time} {self.author} {self.operation} {self.path} r{self.revision}{notes}")


def event_of(session: Session, change: Change) -> Event:
    other = change.other if change.other and session.access.at(change.other).allows("stat") else None
    return Event(
        time=format_instant(change.time_ns // 1_000_000),
        operation=change.operation,
        path=format_path(change.path),
        kind=change.kind,
        id=change.id,
        revision=change.revision,
        author=change.author,
        size=change.size,
        other=format_path(other) if other else None,
        kept=change.blob is not None,
        recovered=change.recovered,
    )
