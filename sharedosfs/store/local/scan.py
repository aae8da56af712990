"""Finding where the plain folders differ from the catalog. Nothing is changed here."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from sharedosfs.errors import NameTooLong
from sharedosfs.policy.paths import StorePath, check_path, is_reserved, name_from_bytes
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.local.plain import PlainFolders, kind_of, matches
from sharedosfs.store.records import FOLDER, Entry


class Difference(NamedTuple):
    path: StorePath
    entry: Entry | None
    status: os.stat_result | None

    @property
    def same_kind(self) -> bool:
        return bool(self.entry and self.status and self.entry.kind == kind_of(self.status))

    @property
    def same_inode(self) -> bool:
        return bool(self.entry and self.status and self.entry.stamp[:1] == (self.status.st_ino,))


def why_unservable(path: StorePath, status: os.stat_result) -> str | None:
    if is_reserved(path[-1]):
        return "its name is reserved"
    if kind_of(status) is None:
        return "it is a socket, pipe or device"
    try:
        check_path(path)
    except NameTooLong as error:
        return str(error)
    return None


class Scan:
    def __init__(self, plain: PlainFolders, catalog: Catalog) -> None:
        self._plain = plain
        self._catalog = catalog
        self._lagging = plain.backlog.lagging(catalog.reader, plain.is_folder)
        self.strays: list[tuple[StorePath, str]] = []

    def is_offline(self, root: str) -> bool:
        """Missing; or an empty stranger in the root's place, as the mount point of an unplugged disk is."""
        if root not in self._plain.roots:
            return True
        entry = self._catalog.entry((root,))
        try:
            status = self._plain.status((root,))
            if status is None or kind_of(status) != FOLDER:
                return True
            if entry is None or entry.stamp[:1] == (status.st_ino,) or self._catalog.is_empty((root,)):
                return False
            return not os.listdir(self._plain.roots[root])
        except OSError:
            return True

    def differences(self, path: StorePath, depth: int) -> Iterator[Difference]:
        """At `path` and `depth` levels below; and all through any folder that came, went or was swapped."""
        if not path:
            for root in self._plain.roots if depth else ():
                yield from self.differences((root,), depth - 1)
            return
        if path[0] not in self._plain.roots:
            return
        while len(path) > 1 and self._catalog.entry(path[:-1]) is None:
            path = path[:-1]
        entry = self._catalog.entry(path)
        try:
            status = self._plain.status(path)
        except OSError:
            return
        if (status is None or len(path) == 1) and self.is_offline(path[0]):
            return
        yield from self._compare(path, entry, status, depth)

    def _compare(
        self, path: StorePath, entry: Entry | None, status: os.stat_result | None, depth: int
    ) -> Iterator[Difference]:
        if path in self._lagging:
            return
        if not (entry and status and matches(entry, status)):
            if status and (reason := why_unservable(path, status)):
                self.strays.append((path, reason))
                status = None
            if not entry and not status:
                return
            difference = Difference(path, entry, status)
            yield difference
            if not (difference.same_inode and difference.same_kind):
                depth = EVERYTHING
        if depth == 0:
            return
        known = self._catalog.children(path) if entry and entry.kind == FOLDER else []
        try:
            found = self._list(path) if status and kind_of(status) == FOLDER else {}
        except OSError as error:
            self.strays.append((path, f"it cannot be listed: {error.strerror}"))
            return
        for child in known:
            seen = found.pop(child.path[-1], None)
            if child.kind == FOLDER or seen is None or not matches(child, seen):
                yield from self._compare(child.path, child, seen, depth - 1)
        for name, seen in found.items():
            yield from self._compare((*path, name), None, seen, depth - 1)

    def _list(self, path: StorePath) -> dict[str, os.stat_result]:
        descriptor = self._plain.open(path, os.O_RDONLY | os.O_DIRECTORY)
        found = {}
        try:
            for name in map(os.fsencode, os.listdir(descriptor)):
                try:
                    found[name_from_bytes(name)] = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
        finally:
            os.close(descriptor)
        return found
