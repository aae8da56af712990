"""Opening files on a mount. The decision is logged at the open, and each result when it comes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sharedosfs.errors import Conflict, Denied
from sharedosfs.gateway import lookup
from sharedosfs.gateway.commit import publication
from sharedosfs.gateway.commit.checks import check_overwrite
from sharedosfs.gateway.commit.claims import check_database
from sharedosfs.gateway.commit.preservation import with_history
from sharedosfs.gateway.commit.publication import SaveConditions
from sharedosfs.gateway.session.guard import check_revision
from sharedosfs.gateway.session.needs import (
    append_need,
    overwrite_needs,
)
from sharedosfs.gateway.session.permits import Need, Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, format_path, show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.records import Entry


class Use(NamedTuple):
    """What an open asks for."""

    reads: bool
    writes: bool
    appends: bool
    truncates: bool


def for_reading(session: Session, entry: Entry, expect: int | None = None) -> Permit:
    """Authorize and log the opening of a file. This is the hottest path of a mount."""
    path, audit = entry.path, session.audit
    if session.catalog_cache.claims:
        check_database(session, path)
    permit = session.permit_read(path)
    if expect not in (None, entry.revision):
        with session.call_with(permit):
            check_revision(path, entry, expect)
    audit.add(audit.record("succeeded", "read", path, permit.grant, entry))
    session.guard.saw(entry)
    return permit


def start_history(session: Session, entry: Entry) -> Entry:
    """Ahead of an overwrite that the actor may make, give a history to a file that now qualifies for one."""
    if entry.versioned or not session.may("replace", session.access.at(entry.path)):
        return entry
    return with_history(session, entry)


@contextmanager
def for_writing(
    session: Session, entry: Entry, use: Use, expect: int | None, *, joins: bool
) -> Iterator[tuple[Permit | None, Permit]]:
    """Authorize an open that may change the file. Yields the permits to read and to write.

    With `joins`, this mount is saving the file already.
    """
    path = entry.path
    if use.appends and not use.truncates:
        needs = [append_need(session, path)]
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
    with session.call_needing(*needs, opens_file=True) as call:
        call.entry = entry
        check_revision(path, entry, expect)
        check_database(session, path)
        call.disclose([format_path(path)] if sees_content else [])
        yield call.permits[0] if use.reads else None, call.permit
    if sees_content:
        session.guard.saw(entry)


def _check_before_spending(session: Session, entry: Entry) -> None:
    """Run the stale-save guard first: the kernel repeats an open that gets ESTALE, at no use."""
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
    with session.call_needing(Need("create", path), opens_file=True) as call:
        yield call.permit
    session.new_dotfiles.note(path)


def to_read_back(session: Session, written: Permit) -> Permit:
    """For a descriptor on a scratch file that has been renamed into the store."""
    return session.permit_reading_back(written)


def to_read_renamed(session: Session, held: Permit, path: StorePath) -> Permit:
    """For a descriptor on a file that this mount has renamed to `path`."""
    return session.follow_rename(held, path)


def to_write_renamed(session: Session, appending: Permit | None, renaming: Permit, path: StorePath) -> Permit:
    """Likewise. It writes under the permit of the rename, unless it appends under a grant of its own."""
    own = appending and session.permit_again(appending.action, path, appending.grant.id)
    return own or session.permit_within(renaming, path)


def delete_unpublished(session: Session, path: StorePath) -> None:
    """Authorize and log the unlinking of a new file that was never published."""
    with session.call("delete", path):
        pass


def append(session: Session, permit: Permit, opened: Entry, data: bytes, expect: int | None) -> Entry:
    """Append to whatever is at the path now. Having made a file is no right to its successor."""
    call = session.resume(permit)
    if permit.action == "create":
        session.refresh()
        now = lookup.find(session, permit.path)
        if now and now.rewritten != opened.rewritten:
            call = session.call_needing(append_need(session, permit.path))
    with call:
        return publication.append(
            session, call, blobs.Bytes(data), SaveConditions(permit.path, expect=expect)
        )


def check_own_content(session: Session, entry: Entry) -> None:
    """Let the handle that made a file read it back, but not what others have added."""
    if entry.seq and entry.sole_author != session.author and not session.access.at(entry.path).allows("read"):
        raise Denied(f"others have written to {show_path(entry.path)}, and you have no grant to read it")
