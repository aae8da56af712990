"""Renaming files and folders."""

from typing import NamedTuple

from sharedosfs.errors import (
    AlreadyExists,
    Conflict,
    InvalidInput,
    IsAFolder,
    NotAFolder,
    NotEmpty,
    NotPermitted,
)
from sharedosfs.gateway.calls import Call, Need, Permit
from sharedosfs.gateway.commit.claims import check_database, check_unreserved, settle_near
from sharedosfs.gateway.commit.preserving import keep_for_undo, stored_content
from sharedosfs.gateway.commit.publishing import check_new_name, check_overwrite
from sharedosfs.gateway.commit.symlinks import check_link
from sharedosfs.gateway.guard import check_revision
from sharedosfs.gateway.ops.reading import FileInfo, current, describe, existing
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, format_path, is_within, show_path
from sharedosfs.store import blobs
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FILE, FOLDER, LINK, Entry
from sharedosfs.store.transaction import Transaction, new_id

_ATTEMPTS = 10


class Moved(NamedTuple):
    entry: Entry
    #: What allowed the target to be written. Files that are open for writing go on under it.
    permit: Permit
    #: All that moved, as it was at its old path.
    carried: list[Entry]


class _Overtaken(Conflict):
    """One end changed between the decision and the commit."""


def is_backup_name(name: str, of: str) -> bool:
    """How vim, Emacs and Helix name the old file while they write the new."""
    return name == f"{of}~" or (name.startswith(of) and name.endswith(".bck"))


def move(
    session: Session,
    source: StorePath,
    target: StorePath,
    *,
    overwrite: bool = False,
    expect: int | None = None,
) -> FileInfo:
    entry = rename(session, source, target, overwrite=overwrite, expect=expect).entry
    return describe(entry, session.access.at(target), written=True)


def rename(
    session: Session,
    source: StorePath,
    target: StorePath,
    *,
    overwrite: bool,
    expect: int | None = None,
    expect_target: int | None = None,
) -> Moved:
    for _ in range(_ATTEMPTS - 1):
        try:
            return _rename(session, source, target, overwrite, expect, expect_target)
        except _Overtaken:
            continue
    return _rename(session, source, target, overwrite, expect, expect_target)


def _rename(
    session: Session,
    source: StorePath,
    target: StorePath,
    overwrite: bool,
    expect: int | None,
    expect_target: int | None,
) -> Moved:
    settle_near(session, source, EVERYTHING)
    settle_near(session, target, 1)
    entry, replaced = (
        current(session, end) if session.access.at(end).visible else None for end in (source, target)
    )
    whole = entry is not None and entry.kind == FOLDER
    needs = [Need("read", source, whole), Need("delete", source, whole)]
    needs.append(Need("replace" if replaced and overwrite else "create", target, whole))
    with Call(session, session.authorize(*needs, one_grant=True, splittable=replaced is None)) as call:
        call.extra = {"operationId": new_id(), "from": format_path(source), "to": format_path(target)}
        entry = call.entry = entry or existing(session, source)
        check_revision(source, entry, expect)
        check_revision(target, replaced, expect_target)
        if source == target:
            return Moved(entry, call.permits[-1], [entry])
        _check_ends(entry, target, replaced, overwrite)
        check_database(session, source)
        if replaced and expect_target is None and not (entry.blob and entry.blob == replaced.blob):
            check_overwrite(session, replaced)
        if replaced and replaced.sole_author != session.author:
            keep_for_undo(session, [replaced])
        history = _new_history(session, entry, target, replaced)
        with call.commit(source, target, depth=EVERYTHING if whole else 0) as transaction:
            before = _unchanged(transaction, source, entry)
            if replaced:
                _unchanged(transaction, target, replaced)
            elif transaction.entry(target):
                raise _Overtaken(f"{show_path(target)} was made just now; look again")
            if history:
                before = before._replace(blob=blobs.store(transaction.writer, history), versioned=True)
            carried = _check_and_collect(session, transaction, before, target, replaced)
            after = call.entry = transaction.move(
                before, target, file_id=_id_at(session, before, target, replaced)
            )
            arrived = transaction.subtree(after)
    for old, new in zip(carried, arrived, strict=True):
        session.guard.carry(old, new)
    session.backed_up.pop(target, None)
    if _is_backup(entry, target):
        session.backed_up[source] = (entry.id, target)
    return Moved(after, call.permits[-1], carried)


def _check_ends(entry: Entry, target: StorePath, replaced: Entry | None, overwrite: bool) -> None:
    if len(entry.path) < 2:
        raise NotPermitted("a root cannot be moved")
    check_new_name(target)
    if is_within(target, entry.path):
        raise InvalidInput(f"{show_path(entry.path)} cannot be moved into itself")
    if replaced and not overwrite:
        raise AlreadyExists(f"{show_path(target)} exists already")
    if replaced and (replaced.kind == FOLDER) != (entry.kind == FOLDER):
        raise (IsAFolder if replaced.kind == FOLDER else NotAFolder)(
            f"{show_path(target)} is a {replaced.kind}"
        )


def _unchanged(transaction: Transaction, path: StorePath, entry: Entry) -> Entry:
    now = transaction.entry(path)
    if now is None or now.seq != entry.seq:
        raise _Overtaken(f"{show_path(path)} was changed just now; look again")
    return now


def _check_and_collect(
    session: Session, transaction: Transaction, entry: Entry, target: StorePath, replaced: Entry | None
) -> list[Entry]:
    transaction.require_folder(target[:-1])
    if replaced and replaced.kind == FOLDER and not transaction.is_empty(target):
        raise NotEmpty(f"the folder {show_path(target)} is not empty")
    check_unreserved(session, transaction, entry.path)
    check_unreserved(session, transaction, target)
    carried = transaction.subtree(entry)
    for each in carried:
        if each.kind == LINK:
            check_link(session, target + each.path[len(entry.path) :], each.link_target)
    return carried


def _new_history(
    session: Session, entry: Entry, target: StorePath, replaced: Entry | None
) -> blobs.Prepared | None:
    """A file without history gets one when it replaces a file that has one, or gets such a name."""
    wanted = session.store.settings.keeps_history(target, entry.size, replaced)
    return stored_content(session, entry) if wanted and entry.kind == FILE and not entry.versioned else None


def _is_backup(entry: Entry, target: StorePath) -> bool:
    return (
        entry.kind == FILE and target[:-1] == entry.path[:-1] and is_backup_name(target[-1], entry.path[-1])
    )


def _id_at(session: Session, entry: Entry, target: StorePath, replaced: Entry | None) -> str | None:
    """An editor's backup leaves the id behind, for the file that is about to be written in its place."""
    if replaced:
        return None
    if target in session.backed_up:
        return session.backed_up[target][0]
    return new_id() if _is_backup(entry, target) else None
