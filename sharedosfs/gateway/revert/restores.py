"""Puts old states back path by path, as new revisions, for `restore`, `undo` and snapshots."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from sharedosfs.errors import NotFound
from sharedosfs.gateway.authorship.versions import Contents
from sharedosfs.gateway.commit.change_set import ChangeSet
from sharedosfs.gateway.commit.checks import Overtaken
from sharedosfs.gateway.commit.mutations import (
    MAKING,
    Alongside,
    Mutation,
)
from sharedosfs.gateway.results import Undone
from sharedosfs.gateway.revert.rewrites import Rewrite, Rewriting, in_the_way
from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.permits import Use
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, folders_above, format_path, show_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import FOLDER, Change, Entry
from sharedosfs.store.reviews import TRUSTED, Version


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


Plan = dict[StorePath, Reversal]


def summary(plan: Plan, skipped: dict[StorePath, str]) -> Undone:
    return Undone(
        restored=[format_path(path) for path in sorted(plan) if plan[path].wanted],
        removed=[format_path(path) for path in sorted(plan) if not plan[path].wanted],
        skipped={format_path(path): reason for path, reason in sorted(skipped.items())},
    )


def drop_impossible(session: Session, catalog: Catalog, plan: Plan, skipped: dict[StorePath, str]) -> None:
    """Take out what cannot be done: a folder that holds something stays, and nothing goes below a file."""
    for rewrite, reason in in_the_way(catalog, _rewrites(session, plan)).items():
        if plan.pop(rewrite.path).wanted:
            skipped[rewrite.path] = reason


def put_back(
    session: Session,
    call: Call,
    plan: Plan,
    below: StorePath,
    *first: Mutation,
    merged: Sequence[Rewrite] = (),
) -> None:
    """Carry out a plan and the `merged` files in one commit, if every path is as the plan found it."""
    rewrites = [*_rewrites(session, plan), *merged]
    with ExitStack() as drafts:
        with session.read() as catalog:
            arrivals = [each.path for each in rewrites if each.wanted]
            for folder in sorted(folders_above(arrivals)):
                if catalog.entry(folder) is None and not session.widen(call, Use(folder, MAKING)):
                    raise NotFound(f"the folder {show_path(folder)} is gone, and you may not make it")
            # An id that was free must not have come back, and moved on, since the plan was made.
            last = {each.path: catalog.last_revision(each.path) for each in rewrites if each.now is None}
            mutations = Rewriting(
                session, catalog, rewrites, drafts, lists_again=session.author in TRUSTED
            ).mutations()
        changes = ChangeSet(session, durable=True, scan_below=below)
        unchanged = Alongside((), partial(_check_last_revisions, last))
        changes.add(call, [*first, unchanged, *mutations], logs_file=len(rewrites) == 1)
        changes.commit()


def _rewrites(session: Session, plan: Plan) -> list[Rewrite]:
    contents = Contents(session.store.engine)
    return [
        Rewrite(step.now, step.wanted and Version.after(step.wanted), contents)
        for step in plan.values()
        if not step.changes_nothing
    ]


def _check_last_revisions(planned: dict[StorePath, int], catalog: Catalog) -> None:
    for path, number in planned.items():
        if catalog.last_revision(path) != number:
            raise Overtaken(f"{show_path(path)} was changed just now, so nothing was done; try again")
