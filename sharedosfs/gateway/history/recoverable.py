"""Giving back the bytes that were accepted and could not be published."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from sharedosfs.errors import NotFound, SharedOSError
from sharedosfs.gateway.commit.recovery import finish_dead_saves
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import format_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store.content import blobs
from sharedosfs.store.records import Rescue


class Recoverable(NamedTuple):
    id: str
    path: str
    author: str
    time: str
    size: int
    reason: str

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def list_recoverable(session: Session) -> list[Recoverable]:
    """What is kept of the actor's own saves. The owner's session lists everyone's."""
    return [
        Recoverable(
            id=item.id,
            path=format_path(item.path),
            author=item.author,
            time=format_instant(item.time_ns // 10**6),
            size=item.size,
            reason=item.reason,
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
    session.check_mode("delete")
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
