"""Puts a store, and each of its adopted roots, back from a backup."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sharedosfs.admin.access import grants, tokens
from sharedosfs.admin.upkeep import backup, backup_record
from sharedosfs.admin.upkeep.backup import OWNER_FILE, Mark
from sharedosfs.errors import AlreadyExists, Damaged, InvalidInput, NotFound
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import format_path, printable
from sharedosfs.store.copy import copy_store
from sharedosfs.store.copy_folders import remember_copy_folders
from sharedosfs.store.grants import load_grants, suspend, suspended
from sharedosfs.store.records import FOLDER, Operation
from sharedosfs.store.settings import LOCAL_ENGINE, STATE_FOLDER, check_roots
from sharedosfs.store.store import Store


class Restored(NamedTuple):
    store: Path
    time_ms: int
    roots: dict[str, str]
    #: For the folders that had files: each path that differs from the backup, with what was done to it.
    differences: dict[str, str]
    #: Those of other actors that were live at the time of the backup, and are so again.
    grants: list[grants.Listed]
    tokens: list[str]
    #: Whether these wait for `confirm`.
    is_suspended: bool


def restore(
    folder: Path, place: Path | None, elsewhere: Mapping[str, Path], engine: str = LOCAL_ENGINE
) -> Restored:
    """`place` is where the store is to be, if not where it was. `elsewhere` says the same of roots."""
    folder = folder.expanduser().resolve()
    if not (folder / OWNER_FILE).is_file():
        raise NotFound(f"there is no backup in {folder}")
    with backup.using(folder), backup.opened(folder) as source:
        with source.read() as catalog:
            mark = Mark.of(catalog.reader)
        if mark is None:
            raise Damaged(f"the first backup into {folder} never finished, so there is nothing to restore")
        place = (place or Path(mark.store)).expanduser().resolve()
        folders = _folders(source, mark, place, elsewhere) if engine == LOCAL_ENGINE else {}
        kept = {name: each for name, each in folders.items() if each.is_dir() and os.listdir(each)}
        # The roots that have files are restored beside them, so that the two can be compared.
        filled = {
            name: place / f".restoring-{n}" if name in kept else each
            for n, (name, each) in enumerate(folders.items())
        }
        _copy(source, place, filled, engine)
    with Store.open(place) as store:
        remember_copy_folders(place, [folder])
        backup_record.save(
            place,
            backup_record.BackupRecord(str(folder), str(backup.mount_point_of(folder)), done_ms=mark.time_ms),
        )
        alive = [
            each for each in grants.list_grants(store) if each.state == "live" and each.grant.subject != OWNER
        ]
        differences = _adopt(store, kept) if kept else {}
        for name in kept:
            shutil.rmtree(filled[name])
        live_tokens = [
            f"{each.id} ({each.actor})"
            for each in tokens.list_tokens(store)
            if not each.has_expired(store.now_ms())
        ]
    roots = {name: str(each) for name, each in folders.items()}
    return Restored(place, mark.time_ms, roots, differences, alive, live_tokens, bool(kept and alive))


def confirm(store: Store) -> int:
    """Let the suspended grants count again. Returns how many there were."""
    with store.transaction(str(OWNER), durable=True, tell=False) as transaction:
        count = len(suspended(transaction.reader))
        suspend(transaction.writer, [])
        transaction.grants_changed()
        grants.log_event(store, transaction, None, {"type": "grants.confirmed", "grants": count})
    store.engine.peers.tell_grants()
    return count


def _folders(source: Store, mark: Mark, place: Path, elsewhere: Mapping[str, Path]) -> dict[str, Path]:
    if unknown := elsewhere.keys() - source.roots.keys():
        raise InvalidInput(
            f"the backup has no root {printable(min(unknown))}; it has {', '.join(source.roots)}"
        )
    named = {name: Path(elsewhere.get(name) or mark.roots.get(name) or place / name) for name in source.roots}
    folders = {name: each.expanduser().resolve() for name, each in named.items()}
    check_roots(place, {name: root._replace(folder=folders[name]) for name, root in source.roots.items()})
    if any(each.is_relative_to(source.folder) for each in (place, *folders.values())):
        raise InvalidInput("a store cannot be restored into its backup; choose another place")
    return folders


def _copy(source: Store, place: Path, folders: Mapping[str, Path], engine: str) -> None:
    """A restore that fails takes away what it has made, so that it can be tried again."""
    if (place / STATE_FOLDER).exists():
        raise AlreadyExists(f"there is a store at {place} already; move it away, or name another place")
    try:
        for each in folders.values():
            each.mkdir(parents=True, exist_ok=True)
        Store.create(place, folders, engine).close()
        copy_store(source, place)
    except BaseException:
        for each in (place / STATE_FOLDER, *folders.values()):
            shutil.rmtree(each, ignore_errors=True)
        raise


def _adopt(store: Store, folders: Mapping[str, Path]) -> dict[str, str]:
    """The notes are newer than the rules, so no agent may see them until the owner has looked."""
    with store.transaction(str(OWNER), durable=True) as transaction:
        others = (each.grant for each in load_grants(transaction.reader) if each.grant.subject != OWNER)
        suspend(transaction.writer, [grant.id for grant in others])
        transaction.grants_changed()
        head = transaction.head()
    roots = {name: root._replace(folder=folders.get(name, root.folder)) for name, root in store.roots.items()}
    store.update_settings(store.settings._replace(roots=roots))
    store.notice_outside_edits()
    words = {
        Operation.CREATE: "new",
        Operation.DELETE: "missing",
        Operation.MOVE_OUT: "missing",
        Operation.MOVE_IN: "new",
    }
    differences: dict[str, str] = {}
    with store.read() as catalog:
        for change in catalog.changes(head):
            if change.operation != Operation.TOUCH and change.kind != FOLDER:
                differences.setdefault(
                    format_path(change.path), words.get(Operation(change.operation), "changed")
                )
    return dict(sorted(differences.items()))
