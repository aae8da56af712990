"""Renaming files and folders."""

from typing import Literal, NamedTuple

from sharedosfs.errors import (
    AlreadyExists,
    InvalidInput,
    IsAFolder,
    NotAFolder,
    NotPermitted,
)
from sharedosfs.gateway import barriers, lookup
from sharedosfs.gateway.commit.change_set import commit
from sharedosfs.gateway.commit.checks import Overtaken, check_new_name
from sharedosfs.gateway.commit.claims import check_database
from sharedosfs.gateway.commit.mutations import (
    Move,
)
from sharedosfs.gateway.commit.preservation import stored_content
from sharedosfs.gateway.link_repair import Relinking
from sharedosfs.gateway.results import LinkReport, MoveInfo, describe
from sharedosfs.gateway.session.guard import check_revision
from sharedosfs.gateway.session.needs import removal_need
from sharedosfs.gateway.session.permits import Need, Permit
from sharedosfs.gateway.session.session import Backup, Session
from sharedosfs.policy.paths import StorePath, format_path, is_within, show_path
from sharedosfs.policy.tool_names import is_backup_name
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FILE, FOLDER, Entry
from sharedosfs.store.transaction import new_id

_ATTEMPTS = 10

#: What a move does about the links that it breaks.
LinkCare = Literal["ignore", "warn", "update"]


class Moved(NamedTuple):
    entry: Entry
    #: What allowed the target to be written. Files that are open for writing go on under it.
    permit: Permit
    #: All that moved, as it was at its old path.
    carried: list[Entry]
    links: LinkReport


def move(
    session: Session,
    source: StorePath,
    target: StorePath,
    *,
    overwrite: bool = False,
    expect: int | None = None,
    links: LinkCare = "ignore",
) -> MoveInfo:
    moved = rename(session, source, target, overwrite=overwrite, expect=expect, links=links)
    described = describe(session, moved.entry, written=True)
    info = MoveInfo(*described).with_remarks_of(described)
    info.links = moved.links
    return info


def rename(
    session: Session,
    source: StorePath,
    target: StorePath,
    *,
    overwrite: bool,
    expect: int | None = None,
    expect_target: int | None = None,
    links: LinkCare = "ignore",
) -> Moved:
    """`move`, with all that a mount needs to carry its open files along."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return _rename(session, source, target, overwrite, expect, expect_target, links)
        except Overtaken:
            continue
    return _rename(session, source, target, overwrite, expect, expect_target, links)


def _rename(
    session: Session,
    source: StorePath,
    target: StorePath,
    overwrite: bool,
    expect: int | None,
    expect_target: int | None,
    links: LinkCare,
) -> Moved:
    barriers.wait_for_saves(session, source, EVERYTHING)
    barriers.wait_for_saves(session, target, 1)
    entry, replaced = barriers.find_visible(session, source), barriers.find_visible(session, target)
    whole = entry is not None and entry.kind == FOLDER
    is_temporary = session.new_dotfiles.take_as_temporary(entry)
    needs = [
        Need("read", source, whole),
        removal_need(session, source, whole=whole, is_temporary=is_temporary),
    ]
    needs.append(Need("replace" if replaced and overwrite else "create", target, whole, filled_from=source))
    with session.call_with(*session.authorize(*needs, one_grant=True, splittable=replaced is None)) as call:
        call.extra = {"operationId": new_id(), "from": format_path(source), "to": format_path(target)}
        entry = call.entry = entry or barriers.require(session, source)
        check_revision(source, entry, expect)
        check_revision(target, replaced, expect_target)
        if source == target:
            return Moved(entry, call.permit, [entry], MoveInfo.links)
        _check_ends(entry, target, replaced, overwrite)
        check_database(session, source)
        moved = Move(
            target,
            entry,
            replaced,
            is_expected=expect_target is not None,
            file_id=_id_at(session, entry, target, replaced),
            new_history=_new_history(session, entry, target, replaced),
        )
        report = MoveInfo.links
        if links == "ignore":
            commit(session, call, moved)
        else:
            relinking = Relinking(session, call, moved)
            report = relinking.commit_and_mend() if links == "update" else relinking.commit_and_warn()
    session.new_dotfiles.forget(source)
    session.backed_up.pop(target, None)
    if _is_backup(entry, target):
        session.backed_up[source] = Backup(entry.id, target)
    # The note's own links may have been updated too.
    arrived = lookup.find(session, target) if format_path(target) in report.updated else None
    return Moved(arrived or moved.result, call.permit, moved.carried, report)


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


def _new_history(
    session: Session, entry: Entry, target: StorePath, replaced: Entry | None
) -> blobs.Prepared | None:
    """The content of a file that gets a history by replacing one that has it, or by its new name."""
    wanted = session.store.settings.keeps_history(target, entry.size, replaced)
    return stored_content(session, entry) if wanted and entry.kind == FILE and not entry.versioned else None


def _is_backup(entry: Entry, target: StorePath) -> bool:
    return (
        entry.kind == FILE and target[:-1] == entry.path[:-1] and is_backup_name(target[-1], entry.path[-1])
    )


def _id_at(session: Session, entry: Entry, target: StorePath, replaced: Entry | None) -> str | None:
    """The id at the target, if not the usual. An editor's backup leaves its id for the file written next."""
    if replaced:
        return None
    if target in session.backed_up:
        return session.backed_up[target].file_id
    return new_id() if _is_backup(entry, target) else None
