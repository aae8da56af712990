"""Putting old states back, as new revisions: the plan that `restore`, `undo` and snapshots all carry out."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from sharedosfs.errors import NotFound
from sharedosfs.gateway.commit.change_set import ChangeSet
from sharedosfs.gateway.commit.checks import Overtaken
from sharedosfs.gateway.commit.content_writes import Origin, Write
from sharedosfs.gateway.commit.mutations import (
    Attributes,
    Check,
    MakeFolder,
    MakeLink,
    Mutation,
    Remove,
    Unchanged,
)
from sharedosfs.gateway.commit.symlinks import check_link
from sharedosfs.gateway.results import Undone
from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.needs import RESTORE
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, format_path, name_from_bytes, show_path
from sharedosfs.store.catalog import Catalog, history_key
from sharedosfs.store.content import blobs
from sharedosfs.store.records import FOLDER, LINK, Change, Entry, Operation
from sharedosfs.store.reviews import note_return
from sharedosfs.store.transaction import Content, Transaction

#: Syncing thousands of drafts at once would keep the disk from everyone else's commits.
_STAGED_A_SYNC = 500


class Reversal(NamedTuple):
    """What a path holds now, and the old state that it is to have. None is nothing."""

    now: Entry | None
    wanted: Change | None

    @property
    def changes_nothing(self) -> bool:
        now, wanted = self
        if now is None or wanted is None:
            return now is None and wanted is None
        return now.kind == wanted.kind and (
            now.kind == FOLDER or (now.blob is not None and now.blob == wanted.blob)
        )

    @property
    def in_the_way(self) -> Entry | None:
        """What must be removed, as it cannot be overwritten."""
        now, wanted = self
        return now if now and (wanted is None or wanted.kind != now.kind) else None


Plan = dict[StorePath, Reversal]


def summary(plan: Plan, skipped: dict[StorePath, str]) -> Undone:
    return Undone(
        restored=[format_path(path) for path in sorted(plan) if plan[path].wanted],
        removed=[format_path(path) for path in sorted(plan) if not plan[path].wanted],
        skipped={format_path(path): reason for path, reason in sorted(skipped.items())},
    )


def drop_impossible(catalog: Catalog, plan: Plan, skipped: dict[StorePath, str]) -> None:
    """Take out what cannot be done: a folder that holds something stays, and nothing goes below a file."""
    planned_in: dict[StorePath, set[StorePath]] = {}
    for path in plan:
        planned_in.setdefault(path[:-1], set()).add(path)
    for path in sorted(plan, reverse=True):
        now, wanted = plan[path]
        if now and now.kind == FOLDER:
            holds = {child.path for child in catalog.children(path)} | planned_in.get(path, set())
            if any(each not in plan or plan[each].wanted for each in holds):
                del plan[path]
                if wanted:
                    skipped[path] = "it is now a folder that holds other files"
    for path in sorted(plan):
        above = (plan[each].wanted if each in plan else catalog.entry(each) for each in _folders_above(path))
        if plan[path].wanted and any(state and state.kind != FOLDER for state in above):
            del plan[path]
            skipped[path] = "a file now stands where its folder was"


def put_back(
    session: Session,
    call: Call,
    plan: Plan,
    below: StorePath,
    *first: Mutation,
    last: Sequence[Mutation] = (),
) -> None:
    """Carry out a plan in one commit, between `first` and `last`, if every path is as the plan found it."""
    plan = {path: reversal for path, reversal in plan.items() if not reversal.changes_nothing}
    with ExitStack() as drafts:
        changes = ChangeSet(session, durable=True, scan_below=below)
        changes.add(
            call, [*first, *mutations_of(session, plan, drafts), *last], logs_file=len(plan) == 1 and not last
        )
        changes.commit()


def mutations_of(session: Session, plan: Plan, drafts: ExitStack) -> list[Mutation]:
    """Removals, deepest first, and then the old states from the top down. Their content is in `drafts`."""
    paths = sorted(plan)
    removed = [entry for path in reversed(paths) if (entry := plan[path].in_the_way)]
    with session.store.read() as catalog:
        ids = FreeIds(catalog, {entry.id for entry in removed})
        reclaimed = {path: file_id for path in paths if (file_id := ids.take(plan[path]))}
        missing = _missing_folders(session, catalog, plan)
        last = {path: catalog.last_revision(path) for path in reclaimed if plan[path].now is None}
    checks: list[Mutation] = [Unchanged(path, None) for path in paths if plan[path].now is None]
    # An id that was free must not have come back, and moved on, since the plan was made.
    checks.append(Check((), partial(_check_last_revisions, last)))
    made: dict[StorePath, Mutation] = {folder: MakeFolder(folder, if_missing=True) for folder in missing}
    for number, path in enumerate(paths, 1):
        if number % _STAGED_A_SYNC == 0:
            session.store.sync_drafts()
        if plan[path].wanted:
            made[path] = _bring_back(session, drafts, path, plan[path], reclaimed.get(path))
    removals = (Remove(entry.path, entry, is_named=False) for entry in removed)
    endings = {
        each.id: history_key(each.path, each.revision, ended=True) for each in removed if each.kind != FOLDER
    }
    returns = (NoteReturn(path, endings[each]) for path, each in reclaimed.items() if each in endings)
    return [*checks, *removals, *(made[path] for path in sorted(made)), *returns]


@dataclass
class NoteReturn(Mutation):
    """Lets line authorship follow a file that is deleted at one name, and restored at another."""

    #: The deletion's key in history.
    ending: bytes

    def apply(self, session: Session, transaction: Transaction) -> None:
        note_return(transaction, transaction.writer, self.ending, self.path)


def _check_last_revisions(planned: dict[StorePath, int], catalog: Catalog) -> None:
    for path, number in planned.items():
        if catalog.last_revision(path) != number:
            raise Overtaken(f"{show_path(path)} was changed just now, so nothing was done; try again")


def _bring_back(
    session: Session, drafts: ExitStack, path: StorePath, reversal: Reversal, file_id: str | None
) -> Mutation:
    wanted, over = reversal.wanted, None if reversal.in_the_way else reversal.now
    assert wanted is not None
    if wanted.kind == FOLDER:
        return MakeFolder(path, wanted.mode, file_id)
    if wanted.kind == LINK:
        return MakeLink(path, _link_target(session, path, wanted), wanted.mode, file_id, over)
    attributes = Attributes(mode=wanted.mode)
    if file_id:
        attributes["id"] = file_id
    content = _stage(session, drafts, wanted, reversal.now)
    return Write(path, over, content, Origin.HISTORY, Operation.RESTORE, attributes)


class FreeIds:
    """Gives a file back the id that it had, unless another path has that now."""

    def __init__(self, catalog: Catalog, freed: set[str]) -> None:
        self._catalog = catalog
        self._freed = freed
        self._taken: set[str] = set()
        self._passed_on: dict[int, set[str]] = {}

    def take(self, reversal: Reversal) -> str | None:
        wanted = reversal.wanted
        if wanted is None or (reversal.now and not reversal.in_the_way) or wanted.id in self._taken:
            return None
        if wanted.id not in self._freed and not self._ended_there(wanted):
            return None
        self._taken.add(wanted.id)
        return wanted.id

    def _ended_there(self, wanted: Change) -> bool:
        last = next(self._catalog.history(wanted.path, 1), None)
        if last is None or last.operation != Operation.DELETE or last.id != wanted.id:
            return False
        # An earlier restore may have deleted it here and, in the same commit, put it back elsewhere.
        if last.time_ns not in self._passed_on:
            commit = takewhile(lambda change: change.time_ns == last.time_ns, self._catalog.changes(last.seq))
            self._passed_on[last.time_ns] = {change.id for change in commit if not change.ends_path}
        return wanted.id not in self._passed_on[last.time_ns]


def _folders_above(path: StorePath) -> Iterator[StorePath]:
    return (path[:depth] for depth in range(2, len(path)))


def _missing_folders(session: Session, catalog: Catalog, plan: Plan) -> set[StorePath]:
    """The folders that restored files need, and that neither exist nor are in the plan."""
    needed = {folder for path in plan if plan[path].wanted for folder in _folders_above(path)}
    missing = {
        folder for folder in needed if not (plan[folder].wanted if folder in plan else catalog.entry(folder))
    }
    for folder in sorted(missing):
        permissions = session.access.at(folder)
        if not (permissions.allows(RESTORE) or permissions.allows("create")):
            raise NotFound(f"the folder {show_path(folder)} is gone, and you may not make it")
    return missing


def _stage(session: Session, drafts: ExitStack, wanted: Change, over: Entry | None) -> Content:
    store = session.store
    assert wanted.blob is not None
    draft = drafts.enter_context(store.drafts.temporary())
    draft.extend(blobs.Blob(store.engine, wanted.blob))
    if draft.size > blobs.PIECE:
        store.make_ready(draft, wanted.path)
    else:
        # Thousands may be staged at once.
        draft.close()
    versioned = store.settings.keeps_history(wanted.path, wanted.size, over)
    needs_blob = versioned or not store.engine.tree.holds_content
    return Content(
        wanted.size, versioned, blobs.stored(wanted.blob, wanted.size) if needs_blob else None, draft.name
    )


def _link_target(session: Session, path: StorePath, wanted: Change) -> str:
    target = name_from_bytes(blobs.Blob(session.store.engine, wanted.blob or b"").read(0, wanted.size))
    check_link(session, path, target)
    return target
