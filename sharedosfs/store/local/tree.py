"""The plain folders, as the layers above see them."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from sharedosfs.errors import Unavailable
from sharedosfs.policy.paths import StorePath, name_from_bytes
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING, Engine, Tree, Watch
from sharedosfs.store.local.outside import OutsideEdits
from sharedosfs.store.local.plain import PlainFolders, holds_content_of, kind_of, matches, stamp_of
from sharedosfs.store.local.scan import Scan
from sharedosfs.store.records import FILE, Entry
from sharedosfs.store.settings import Settings

_COARSEST_TICK_NS = 2_000_000_000


class PlainTree(Tree):
    holds_content = True

    def __init__(
        self,
        engine: Engine,
        plain: PlainFolders,
        settings: Settings,
        lock: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self._engine = engine
        self._plain = plain
        self._lock = lock
        self._online: dict[str, tuple[int, int] | None] = {}
        #: How each folder looked when it last held the names in the catalog.
        self._listed: dict[StorePath, tuple[int, int, int]] = {}
        self._outside = OutsideEdits(engine, plain, settings)

    def locked(self) -> AbstractContextManager[object]:
        return self._lock()

    def is_current(self, path: StorePath, entry: Entry | None) -> bool:
        if not path or path[0] not in self._plain.roots:
            return True
        try:
            status = os.lstat(self._plain.location(path))
        except OSError:
            return entry is None
        return entry is not None and matches(entry, status)

    def same_names(self, folder: StorePath, names: Iterable[str]) -> bool:
        if not folder or folder[0] not in self._plain.roots:
            return True
        location, now_ns = self._plain.location(folder), time.time_ns()
        try:
            status = os.lstat(location)
            state = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
            if self._listed.get(folder) == state:
                return True
            same = set(map(name_from_bytes, os.listdir(location))) == set(names)
        except OSError:
            return False
        # A new or removed name changes the folder's times, unless it comes within the same tick.
        if same and now_ns - status.st_ctime_ns > _COARSEST_TICK_NS:
            self._listed[folder] = state
        return same

    def notice(self, path: StorePath, depth: int) -> bool:
        if depth == 0:
            with self._engine.read() as reader:
                if self.is_current(path, Catalog(reader).entry(path)):
                    return False
        return self._outside.notice([path], depth)

    def open(self, entry: Entry, *, write: bool = False) -> int | None:
        try:
            descriptor = self._plain.open(entry.path, os.O_RDWR if write else os.O_RDONLY)
        except (OSError, KeyError):
            return None
        status = os.fstat(descriptor)
        # A file without history is written in place, so whatever its inode holds now is all there is.
        if holds_content_of(entry, status) or (entry.blob is None and entry.stamp[:1] == (status.st_ino,)):
            return descriptor
        os.close(descriptor)
        return None

    def open_path(self, path: StorePath) -> int | None:
        try:
            descriptor = self._plain.open(path, os.O_RDONLY)
        except (OSError, KeyError):
            return None
        if kind_of(os.fstat(descriptor)) == FILE:
            return descriptor
        os.close(descriptor)
        return None

    def check_writable(self, folder: StorePath) -> None:
        self.check_online(folder[0])
        self._plain.require_writable(folder)

    def check_online(self, root: str) -> None:
        try:
            status = os.stat(self._plain.roots[root])
            identity = (status.st_dev, status.st_ino)
        except (OSError, KeyError):
            identity = None
        if identity is None or identity != self._online.get(root):
            with self._engine.read() as reader:
                if Scan(self._plain, Catalog(reader)).is_offline(root):
                    raise Unavailable(f"the root {root} is offline; bring its folder back")
            self._online[root] = identity

    def stamp_written(self, descriptor: int) -> tuple[int, ...]:
        return stamp_of(os.fstat(descriptor))

    def watch(self) -> Watch:
        from sharedosfs.store.local.watch import InotifyWatch

        return InotifyWatch(self._engine, self._plain, self._outside)

    def set_roots(self, folders: Mapping[str, Path]) -> None:
        self._plain.set_roots(folders)
        self._online, self._listed = {}, {}

    def offline_roots(self) -> list[str]:
        with self._engine.read() as reader:
            return list(filter(Scan(self._plain, Catalog(reader)).is_offline, self._plain.roots))

    def strays(self) -> Iterator[tuple[StorePath, str]]:
        with self._engine.read() as reader:
            scan = Scan(self._plain, Catalog(reader))
            for _ in scan.differences((), EVERYTHING):
                pass
        return iter(scan.strays)
