"""Putting old states back, as new revisions: `restore`, and the commit that `undo` and snapshots share."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from itertools import takewhile
from typing import Any, NamedTuple

from sharedosfs.errors import Conflict, IsAFolder, NotFound
from sharedosfs.gateway.calls import Call, Need
from sharedosfs.gateway.commit.claims import check_unreserved
from sharedosfs.gateway.commit.preserving import keep_for_undo
from sharedosfs.gateway.commit.symlinks import check_link
from sharedosfs.gateway.guard import check_revision
from sharedosfs.gateway.history.revisions import find_revision, old_content_needs
from sharedosfs.gateway.ops.reading import FileInfo, current, describe, existing
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, format_path, name_from_bytes, show_path
from sharedosfs.store import blobs
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FILE, FOLDER, LINK, Change, Entry, Operation
from sharedosfs.store.transaction import Content, Transaction

RESTORE = "snapshot:restore"

#: For each path, what it holds now and the state that it is to have. None is nothing.
Plan = Mapping[StorePath, tuple[Entry | None, Change | None]]


class Undone(NamedTuple):
    restored: list[str]
    removed: list[str]
    #: Paths left alone, with the reason.
    skipped: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def restore_needs(path: StorePath, whole: bool = False) -> list[Need]:
    return [*old_content_needs(path, whole), Need(RESTORE, path, whole)]


def restore(session: Session, path: StorePath, number: int, *, expect: int | None = None) -> FileInfo:
    with Call(session, session.authorize(*restore_needs(path))) as call:
        entry = current(session, path)
        check_revision(path, entry, expect)
        if entry and entry.kind == FOLDER:
            raise IsAFolder(f"{show_path(path)} is a folder now; move it away first")
        with session.store.read() as catalog:
            wanted = find_revision(session, catalog, path, number)
        put_back(session, call, {path: (entry, wanted)}, path)
    return describe(existing(session, path), session.access.at(path))


def summary(plan: Plan, skipped: dict[StorePath, str]) -> Undone:
    return Undone(
        [format_path(path) for path in sorted(plan) if plan[path][1]],
        [format_path(path) for path in sorted(plan) if not plan[path][1]],
        {format_path(path): reason for path, reason in sorted(skipped.items())},
    )


def is_state(entry: Entry | None, wanted: Change | None) -> bool:
    if entry is None or wanted is None:
        return entry is None and wanted is None
    return entry.kind == wanted.kind and (
        entry.kind == FOLDER or (entry.blob is not None and entry.blob == wanted.blob)
    )


def drop_impossible(
    catalog: Catalog, plan: dict[StorePath, tuple[Entry | None, Change | None]], skipped: dict[StorePath, str]
) -> None:
    """A folder that still holds something stays, and nothing can go below a file."""
    planned_in: dict[StorePath, set[StorePath]] = {}
    for path in plan:
        planned_in.setdefault(path[:-1], set()).add(path)
    for path in sorted(plan, reverse=True):
        entry, wanted = plan[path]
        if entry and entry.kind == FOLDER:
            holds = {child.path for child in catalog.children(path)} | planned_in.get(path, set())
            if any(each not in plan or plan[each][1] for each in holds):
                del plan[path]
                if wanted:
                    skipped[path] = "it is now a folder that holds other files"
    for path in sorted(plan):
        above = (
            plan[p][1] if p in plan else catalog.entry(p) for p in (path[:n] for n in range(2, len(path)))
        )
        if plan[path][1] and any(state and state.kind != FOLDER for state in above):
            del plan[path]
            skipped[path] = "a file now stands where its folder was"


def put_back(
    session: Session,
    call: Call,
    plan: Plan,
    below: StorePath,
    check: Callable[[Transaction], None] | None = None,
) -> None:
    """Carry out a plan in one commit, provided that every path is still as the plan found it."""
    plan = {path: pair for path, pair in plan.items() if not is_state(*pair)}
    keep_for_undo(session, [entry for entry, _ in plan.values() if entry])
    with ExitStack() as drafts:
        contents = {
            path: _stage(session, drafts, wanted, entry)
            for path, (entry, wanted) in plan.items()
            if wanted and wanted.kind == FILE
        }
        links = {
            path: _link_target(session, wanted)
            for path, (_, wanted) in plan.items()
            if wanted and wanted.kind == LINK
        }
        with call.commit(below, depth=EVERYTHING, durable=True) as transaction:
            if check:
                check(transaction)
            ids = _FreeIds(transaction, _clear(session, transaction, plan))
            for path in sorted(plan):
                if wanted := plan[path][1]:
                    _make_parents(session, transaction, path)
                    like = transaction.blank(path, wanted.kind, transaction.entry(path), wanted.mode)
                    if not transaction.entry(path) and ids.take(wanted):
                        like = like._replace(id=wanted.id)
                    if wanted.kind == FOLDER:
                        transaction.make_folder(like)
                    elif wanted.kind == LINK:
                        transaction.make_link(like, links[path])
                    else:
                        call.entry = transaction.write(
                            path, contents[path], like=like, operation=Operation.RESTORE
                        )
            if len(plan) > 1:
                call.entry = None


def _clear(session: Session, transaction: Transaction, plan: Plan) -> set[str]:
    """Remove what is in the way, deepest first. Returns the ids that this frees."""
    freed = set()
    for path in sorted(plan, reverse=True):
        (entry, wanted), now = plan[path], transaction.entry(path)
        going = now is not None and (wanted is None or wanted.kind != now.kind)
        if (now and now.seq) != (entry and entry.seq) or (going and not transaction.is_empty(path)):
            raise Conflict(f"{show_path(path)} was changed just now; nothing was restored, so try again")
        check_unreserved(session, transaction, path)
        if now and going:
            transaction.remove(now)
            freed.add(now.id)
    return freed


class _FreeIds:
    """A file comes back with its id, unless another path has that now."""

    def __init__(self, catalog: Catalog, freed: set[str]) -> None:
        self._catalog = catalog
        self._freed = freed
        self._taken: set[str] = set()
        self._passed_on: dict[int, set[str]] = {}

    def take(self, wanted: Change) -> bool:
        is_free = wanted.id not in self._taken and (wanted.id in self._freed or self._ended_there(wanted))
        if is_free:
            self._taken.add(wanted.id)
        return is_free

    def _ended_there(self, wanted: Change) -> bool:
        last = next(self._catalog.history(wanted.path, 1), None)
        if last is None or last.operation != Operation.DELETE or last.id != wanted.id:
            return False
        # An earlier restore may have deleted it here and, in the same commit, put it back elsewhere.
        if last.time_ns not in self._passed_on:
            commit = takewhile(lambda change: change.time_ns == last.time_ns, self._catalog.changes(last.seq))
            self._passed_on[last.time_ns] = {change.id for change in commit if not change.ends_path}
        return wanted.id not in self._passed_on[last.time_ns]


def _make_parents(session: Session, transaction: Transaction, path: StorePath) -> None:
    for folder in (path[:depth] for depth in range(2, len(path))):
        if transaction.entry(folder) is None:
            permissions = session.access.at(folder)
            if not (permissions.allows(RESTORE) or permissions.allows("create")):
                raise NotFound(f"the folder {show_path(folder)} is gone, and you may not make it")
            transaction.make_folder(transaction.blank(folder, FOLDER))
        transaction.require_folder(folder)


def _stage(session: Session, drafts: ExitStack, wanted: Change, over: Entry | None) -> Content:
    store = session.store
    assert wanted.blob is not None
    draft = drafts.enter_context(store.drafts.temporary())
    draft.extend(blobs.Blob(store.engine, wanted.blob))
    # Thousands may be staged at once.
    draft.close()
    versioned = store.settings.keeps_history(wanted.path, wanted.size, over)
    needs_blob = versioned or not store.engine.tree.holds_content
    return Content(
        wanted.size, versioned, blobs.stored(wanted.blob, wanted.size) if needs_blob else None, draft.name
    )


def _link_target(session: Session, wanted: Change) -> str:
    target = name_from_bytes(blobs.Blob(session.store.engine, wanted.blob or b"").read(0, wanted.size))
    check_link(session, wanted.path, target)
    return target
