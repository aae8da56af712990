"""The administrator's changes to a store's roots. No file is ever moved or deleted."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from sharedosfs.admin.access.grants import LAST_SAVES_WAIT, log_event
from sharedosfs.errors import AlreadyExists, InvalidInput, NotFound, SharedOSError
from sharedosfs.gateway.commit.claims import wait_for_closed_saves
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath, printable
from sharedosfs.store.content.space import using_reserve
from sharedosfs.store.engine import Peer
from sharedosfs.store.hiding.readoption import carry_over
from sharedosfs.store.roots import former_folders, record_root, remember_folder, unserved_roots
from sharedosfs.store.settings import LOCAL_ENGINE, Root, changing_settings, check_roots
from sharedosfs.store.store import Store


def add_root(store: Store, name: str, folder: Path | None, role: str = "documents") -> list[Peer]:
    """Adopt a folder where it is. On PostgreSQL a root has none. Returns the mounts that did not confirm."""
    with changing_settings(store.folder):
        store.follow_settings()
        if name in store.roots:
            raise AlreadyExists(
                f"there is a root {printable(name)} already; choose another name, or use `mountctl root move`"
            )
        root = Root(role, _checked_folder(store, name, folder))
        if root.folder:
            check_roots(store.folder, {**store.roots, name: root})
            _keep_rules(store, name, root.folder)
        return _set_root(store, "root.added", name, root)


def move_root(store: Store, name: str, folder: Path) -> list[Peer]:
    """Say where a root's folder is, after it has been moved."""
    with changing_settings(store.folder):
        root, place = _find(store, name), _checked_folder(store, name, folder)
        with store.read() as catalog:
            if place and not catalog.is_empty((name,)) and not os.listdir(place):
                raise InvalidInput(
                    f"{place} is empty; move the root's folder yourself first, then say where it is"
                )
        return _set_root(store, "root.moved", name, root._replace(folder=place))


def remove_root(store: Store, name: str) -> list[Peer]:
    """Serve a root to no one. Its folder and its history stay, and adding it again brings it back."""
    with changing_settings(store.folder), using_reserve(store.state):
        _find(store, name)
        wait_for_closed_saves(store, LAST_SAVES_WAIT)
        return _set_root(store, "root.removed", name, None)


def where_it_went(store: Store, name: str) -> Path | None:
    """The folder of an offline root, if it was moved to somewhere close by."""
    with store.read() as catalog:
        entry, old = catalog.entry((name,)), store.roots[name].folder
        names = set(catalog.names_in((name,)))
    if not (entry and entry.stamp and old):
        return None
    for folder in list(old.parents)[:2]:
        with suppress(OSError), os.scandir(folder) as found:
            for each in found:
                if each.inode() == entry.stamp[0] and names & set(os.listdir(each.path)):
                    return Path(each.path)
    return None


def _find(store: Store, name: str) -> Root:
    store.follow_settings()
    if name not in store.roots:
        raise NotFound(f"there is no root {name!r}; the roots are {printable(', '.join(store.roots))}")
    return store.roots[name]


def _checked_folder(store: Store, name: str, folder: Path | None) -> Path | None:
    if store.settings.engine != LOCAL_ENGINE:
        if folder:
            raise InvalidInput("a store in a database has no plain folders; give the root's name alone")
        return None
    if folder is None:
        raise InvalidInput(f"name the root's folder, as in {printable(name)}=~/notes")
    place = Path(os.path.abspath(folder.expanduser()))
    # Before the folder is touched, since a mount of this store would wait for us.
    for peer in store.engine.peers.live():
        point = Path(peer.mount_point)
        if peer.host == socket.gethostname() and (point.is_relative_to(place) or place.is_relative_to(point)):
            raise InvalidInput(f"{place} overlaps the mount at {point}; choose a folder elsewhere")
    if not place.is_dir():
        raise InvalidInput(f"cannot adopt {place} as {printable(name)}: it is not a folder")
    if not os.access(place, os.R_OK | os.X_OK):
        raise SharedOSError(f"cannot adopt {place} as {printable(name)}: you may not read it")
    return place.resolve()


def _keep_rules(store: Store, name: str, folder: Path) -> None:
    """Carry over what was hidden or held in this folder under another root's name, before it is served."""
    with store.transaction(str(OWNER), durable=True) as transaction:
        former = former_folders(transaction.reader)
        for old in sorted(unserved_roots(transaction, store.settings) - {name}):
            entry, was_at = transaction.entry((old,)), former.get(old)
            if entry and entry.stamp[:1] == (folder.stat().st_ino,):
                was_at = folder
            if was_at and was_at.is_relative_to(folder):
                source: StorePath = (old,)
                target = (name, *was_at.relative_to(folder).parts)
            elif was_at and folder.is_relative_to(was_at):
                source, target = (old, *folder.relative_to(was_at).parts), (name,)
            else:
                continue
            transaction.follow_rename(source, target)
            carry_over(transaction.hiding.book, source, target)


def _set_root(store: Store, event: str, name: str, root: Root | None) -> list[Peer]:
    roots = {key: each for key, each in {**store.roots, name: root}.items() if each}
    check_roots(store.folder, roots)
    was_at = store.roots[name].folder if name in store.roots else None
    store.update_settings(store.settings._replace(roots=roots))
    with store.transaction(str(OWNER), durable=True, tell=False) as transaction:
        if was_at and not root:
            remember_folder(transaction.writer, name, was_at)
        record_root(transaction, store.settings, name)
        folder = str(root.folder) if root and root.folder else None
        log_event(store, transaction, (name,), {"type": event, "folder": folder})
    if root:
        store.notice_outside_edits((name,))
    return store.engine.peers.tell_grants()
