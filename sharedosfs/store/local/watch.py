"""Hearing of outside edits through inotify, with a periodic scan where that cannot be relied on."""

import os
import time
from contextlib import suppress

from inotify_simple import INotify, flags

from sharedosfs.policy.paths import StorePath, name_from_bytes
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING, Engine
from sharedosfs.store.local.outside import OutsideEdits
from sharedosfs.store.local.plain import PlainFolders
from sharedosfs.store.records import FOLDER

_EVENTS = (flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO) | (
    flags.ONLYDIR | flags.DONT_FOLLOW | flags.EXCL_UNLINK
)
# A writer gets this long to finish, so that half a file seldom becomes a revision.
_LONGEST_DELAY = 1.0
_SCAN_WITHOUT_EVENTS = 1.5


class InotifyWatch:
    """Watches every folder in the catalog, and follows the feed to learn of new ones."""

    def __init__(self, engine: Engine, plain: PlainFolders, outside: OutsideEdits) -> None:
        self._engine = engine
        self._plain = plain
        self._outside = outside
        self._folders: dict[int, StorePath] = {}
        self._pending: set[StorePath] = set()
        self._pending_since = self._scanned = time.monotonic()
        self._root_inodes = self._look_at_roots()
        self._cursor = 0
        self._inotify: INotify | None = None
        # The kernel limits how many of these a user may have.
        with suppress(OSError):
            self._inotify = INotify(nonblocking=True)
        self._deaf = self._inotify is None
        self._start_again()

    def notice(self) -> None:
        noticed, now = False, time.monotonic()
        heard, overflowed = self._read_events()
        roots = self._look_at_roots()
        if overflowed or roots != self._root_inodes:
            noticed = self._start_again()
            self._root_inodes = roots
        elif self._deaf and now - self._scanned > _SCAN_WITHOUT_EVENTS:
            noticed = self._outside.notice([()], EVERYTHING)
            self._scanned = time.monotonic()
        if not self._pending:
            self._pending_since = now
        self._pending |= heard
        if self._pending and (not heard or now - self._pending_since > _LONGEST_DELAY):
            noticed |= self._outside.notice(self._unexplained(), 0, complete=True)
            self._pending = set()
        if self._watch_new_folders() or noticed:
            self._engine.peers.tell_changed()

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()

    def _unexplained(self) -> list[StorePath]:
        """Most events are echoes of the store's own saves."""
        with self._engine.read() as reader:
            catalog = Catalog(reader)
            return [
                path for path in self._pending if not self._engine.tree.is_current(path, catalog.entry(path))
            ]

    def _start_again(self) -> bool:
        def add_all(catalog: Catalog, path: StorePath) -> None:
            for folder in catalog.folders_in(path):
                self._add(folder)
                add_all(catalog, folder)

        with self._engine.read() as reader:
            catalog = Catalog(reader)
            self._cursor = catalog.head()
            add_all(catalog, ())
        return self._outside.notice([()], EVERYTHING)

    def _watch_new_folders(self) -> bool:
        with self._engine.read() as reader:
            changes = list(Catalog(reader).changes(self._cursor))
        self._cursor = changes[-1].seq if changes else self._cursor
        folders = {change.path: None for change in changes if change.kind == FOLDER and not change.ends_path}
        # Files may have come before the watch did.
        return self._outside.notice([path for path in folders if self._add(path)], 1)

    def _add(self, path: StorePath) -> bool:
        if self._inotify is None or path[0] not in self._plain.roots:
            return False
        try:
            self._folders[self._inotify.add_watch(self._plain.location(path), _EVENTS)] = path
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        except OSError:
            self._deaf = True
        return True

    def _read_events(self) -> tuple[set[StorePath], bool]:
        heard, overflowed = set(), False
        for watch, mask, _, name in self._inotify.read(timeout=0) if self._inotify is not None else ():
            overflowed = overflowed or bool(mask & flags.Q_OVERFLOW)
            if mask & flags.IGNORED:
                self._folders.pop(watch, None)
            elif name and watch in self._folders:
                heard.add((*self._folders[watch], name_from_bytes(os.fsencode(name))))
        return heard, overflowed

    def _look_at_roots(self) -> dict[str, tuple[int, int]]:
        """A root that comes back, or is swapped, sends no event."""
        found = {}
        for name, location in self._plain.roots.items():
            with suppress(OSError):
                status = os.stat(location)
                found[name] = (status.st_dev, status.st_ino)
        return found
