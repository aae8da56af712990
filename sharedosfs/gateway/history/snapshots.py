"""Snapshots: a named list of the revisions that a file or folder held at one moment."""

import os
import time
from functools import lru_cache
from typing import Any, NamedTuple

from sharedosfs.errors import Conflict, InvalidInput
from sharedosfs.gateway import barriers
from sharedosfs.gateway.commit.change_set import commit
from sharedosfs.gateway.commit.checks import check_version
from sharedosfs.gateway.commit.mutations import (
    Alongside,
)
from sharedosfs.gateway.past import is_withheld, may_read_revision
from sharedosfs.gateway.results import Undone
from sharedosfs.gateway.revert.restores import Plan, Reversal, drop_impossible, put_back, summary
from sharedosfs.gateway.session.needs import (
    restore_needs,
)
from sharedosfs.gateway.session.permits import Need
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, format_path, show_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.held.held_files import is_held_seq
from sharedosfs.store.records import FILE, FOLDER, LINK, Change, Entry, Snapshot, pack
from sharedosfs.store.snapshots import find_snapshot, held_by
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction

MAX_LABEL = 256

#: What a snapshot holds, by folder and name.
Held = dict[StorePath, dict[str, Change]]


class SnapshotInfo(NamedTuple):
    id: str
    path: str
    label: str | None
    author: str
    time: str

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def _info(snapshot: Snapshot) -> SnapshotInfo:
    when = format_instant(snapshot.time_ns // 1_000_000)
    return SnapshotInfo(
        snapshot.id, format_path(snapshot.path), snapshot.label or None, snapshot.author, when
    )


def _is_one_file(session: Session, path: StorePath) -> bool:
    entry = barriers.find_visible(session, path)
    return entry is not None and entry.kind != FOLDER


def create(session: Session, path: StorePath, label: str | None = None) -> SnapshotInfo:
    """Record a file or folder as it is now. Files without history are left out."""
    label = (label or "").strip()
    if len(label) > MAX_LABEL or not label.isprintable():
        raise InvalidInput(f"a label has at most {MAX_LABEL} printable characters")
    store = session.store
    with session.call("snapshot:create", path, whole=not _is_one_file(session, path)) as call:
        barriers.catch_up_below(session, path)
        entry = call.entry = barriers.require(session, path)
        with store.read() as catalog:
            held = [
                each.seq
                for each in catalog.subtree(catalog.entry(path) or entry)
                if each.versioned and each.path and not is_held_seq(each.seq)
            ]
        manifest = blobs.prepare(store.engine, blobs.Bytes(pack(held)))
        now_ns = store.engine.now_ns()
        name = time.strftime("%Y%m%d-%H%M%S-", time.gmtime(now_ns // 10**9)) + os.urandom(3).hex()
        snapshot = Snapshot(name, now_ns, path, label, session.author, manifest.id)

        def record(transaction: Transaction) -> None:
            blobs.store(transaction.writer, manifest)
            transaction.put_snapshot(snapshot)
            call.extra = {"snapshotId": name}

        commit(session, call, Alongside(path, record), durable=True)
    return _info(snapshot)


def list_snapshots(session: Session, path: StorePath, limit: int | None = None) -> list[SnapshotInfo]:
    """The snapshots of exactly this path, newest first."""
    with session.call("snapshot:list", path), session.store.read() as catalog:
        return [_info(snapshot) for snapshot in catalog.snapshots(path)[:limit]]


def contents(session: Session, path: StorePath, name: str) -> Held:
    """A snapshot's files, for resolving names in it. Spends no use; the caller asks `may_browse` of each."""
    if not session.refresh().at(path).allows("snapshot:list"):
        session.refuse(Need("snapshot:list", path))
    with session.store.read() as catalog:
        return _by_folder(session.store, find_snapshot(catalog, path, name))


# Every path that leads into a snapshot asks for it again.
@lru_cache(maxsize=2)
def _by_folder(store: Store, snapshot: Snapshot) -> Held:
    held: Held = {}
    with store.read() as catalog:
        for change in map(catalog.change, held_by(store, snapshot)):
            held.setdefault(change.path[:-1], {})[change.path[-1]] = change
    return held


def may_browse(session: Session, change: Change) -> bool:
    if change.kind == FOLDER:
        return session.access.at(change.path).allows("snapshot:list")
    with session.store.read() as catalog:
        return may_read_revision(session, catalog, change)


def permit_listing(session: Session, path: StorePath) -> None:
    with session.call_needing(Need("list", path), Need("snapshot:list", path)):
        pass


def restore(session: Session, path: StorePath, name: str, *, expect: int | str | None = None) -> Undone:
    """Make the path as the snapshot has it, in one commit. Files without history are left alone."""
    whole = not _is_one_file(session, path)
    with session.call_needing(*restore_needs(path, whole)) as call:
        barriers.catch_up_below(session, path)
        if session.access.has_exclusions:
            # What the plan leaves out as hidden must still be all that is, at the commit.
            session.check_call(call)
            call.decided_under = session.access
        with session.read() as catalog:
            snapshot = find_snapshot(catalog, path, name)
            call.extra = {"snapshotId": snapshot.id}
            wanted = {change.path: change for change in map(catalog.change, held_by(session.store, snapshot))}
            if not whole and any(change.kind == FOLDER for change in wanted.values()):
                raise Conflict(
                    f"{show_path(path)} was a folder then and is a file now; move the file away first"
                )
            present = _subtree(catalog, path)
            check_version(session, path, present, expect)
            plan, skipped = _plan(session, catalog, present, wanted)
            drop_impossible(session, catalog, plan, skipped)

        def check_unchanged(transaction: Transaction) -> None:
            if [entry.seq for entry in _subtree(session.as_seen(transaction), path)] != [
                entry.seq for entry in present
            ]:
                raise Conflict(f"{show_path(path)} was changed just now; nothing was restored, so try again")

        put_back(session, call, plan, path, Alongside(path, check_unchanged))
    return summary(plan, skipped).done_by(call)


def _subtree(catalog: Catalog, path: StorePath) -> list[Entry]:
    entry = catalog.entry(path)
    return catalog.subtree(entry) if entry else []


def _plan(
    session: Session, catalog: Catalog, present: list[Entry], wanted: dict[StorePath, Change]
) -> tuple[Plan, dict[StorePath, str]]:
    entries = {entry.path: entry for entry in present}
    no_history = session.store.settings.no_history
    plan, skipped = {}, {}
    for path in entries.keys() | wanted.keys():
        entry, change = entries.get(path), wanted.get(path)
        is_folder = (change or entries[path]).kind == FOLDER
        # The folders and links of a repository belong with its files, which no snapshot holds.
        if (
            len(path) < 2
            or not all(session.access.at(path).allows(need.action) for need in restore_needs(path))
            or Reversal(entry, change).changes_nothing
            or (is_folder and no_history.match((*path, "")))
        ):
            continue
        if (change or entries[path]).kind == LINK and no_history.match(path):
            continue
        if entry and entry.kind == FILE and not entry.versioned:
            if change:
                skipped[path] = "it has no history now, so it was left alone"
        elif change and not is_folder and change.blob is None:
            skipped[path] = "its content in the snapshot has been purged"
        elif change and not is_folder and is_withheld(session, catalog, change):
            skipped[path] = "its content in the snapshot is hidden from you"
        else:
            plan[path] = Reversal(entry, change)
    return plan, skipped
