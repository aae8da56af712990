"""Opening files for writing on a mount. The decision is logged at the open, and each result when it comes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sharedosfs.errors import Conflict, Denied
from sharedosfs.gateway.calls import Call, Need, Permit
from sharedosfs.gateway.commit import publishing
from sharedosfs.gateway.commit.claims import check_database
from sharedosfs.gateway.commit.publishing import SaveConditions, check_overwrite
from sharedosfs.gateway.guard import check_revision
from sharedosfs.gateway.ops.reading import published
from sharedosfs.gateway.ops.writing import append_action, overwrite_needs
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store import blobs
from sharedosfs.store.records import Entry


class Use(NamedTuple):
    """What an open asks for."""

    reads: bool
    writes: bool
    appends: bool
    truncates: bool


@contextmanager
def for_writing(
    session: Session, entry: Entry, use: Use, expect: int | None, *, joins: bool
) -> Iterator[tuple[Permit | None, Permit]]:
    """Yields the permits to read and to write. With `joins`, this mount is saving the file already."""
    path = entry.path
    if use.appends and not use.truncates:
        needs = [Need(append_action(session, path), path)]
    elif use.writes and not use.appends:
        needs = overwrite_needs(session, path)
    else:
        needs = [Need("replace", path)]
    if use.reads and needs[0].action != "read":
        needs.insert(0, Need("read", path))
    sees_content = use.reads and not use.truncates
    overwrites = needs[-1].action == "replace" and (use.truncates or not use.appends)
    if overwrites and not (sees_content or joins) and expect is None:
        _check_before_spending(session, entry)
    with Call(session, session.authorize(*needs), goes_on=True) as call:
        call.entry = entry
        check_revision(path, entry, expect)
        check_database(session, path)
        yield call.permits[0] if use.reads else None, call.permits[-1]
    if sees_content:
        session.guard.saw(entry)


def _check_before_spending(session: Session, entry: Entry) -> None:
    """The kernel repeats an open that gets ESTALE, and neither try should cost a use."""
    permissions = session.access.at(entry.path)
    if session.may("replace", permissions):
        try:
            check_overwrite(session, entry)
        except Conflict as error:
            grant = permissions.grants["replace"][0]
            session.audit.add(session.audit.record("failed", "replace", entry.path, grant, entry, error.code))
            raise


@contextmanager
def for_creating(session: Session, path: StorePath) -> Iterator[Permit]:
    with Call(session, session.authorize(Need("create", path)), goes_on=True) as call:
        yield call.permits[0]


def append(session: Session, permit: Permit, opened: Entry, data: bytes, expect: int | None) -> Entry:
    """An append goes to whatever is at the path now. Having made a file is no right to its successor."""
    call = Call.resumed(session, permit)
    if permit.action == "create":
        session.refresh()
        now = published(session, permit.path)
        if now and now.rewritten != opened.rewritten:
            call = session.call(append_action(session, permit.path), permit.path)
    with call:
        return publishing.append(session, call, blobs.Bytes(data), SaveConditions(permit.path, expect=expect))


def check_own_content(session: Session, entry: Entry) -> None:
    """The handle that made a file may read it back, but not what others have added."""
    if entry.seq and entry.sole_author != session.author and not session.access.at(entry.path).allows("read"):
        raise Denied(f"others have written to {show_path(entry.path)}, and you have no grant to read it")
