"""Reaching the plain files without ever following a symlink, and telling whether one has changed."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sharedosfs.errors import NotPermitted
from sharedosfs.platform import files
from sharedosfs.policy.paths import StorePath, name_to_bytes, show_path
from sharedosfs.store.local.backlog import Backlog
from sharedosfs.store.records import FILE, FOLDER, LINK, OUR_XATTRS, Entry

_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
_FOLDER_FLAGS = files.PLACE_ONLY | os.O_DIRECTORY
# O_NONBLOCK, because a pipe put in a file's place must not hang us.
FILE_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# Our own steps change a file's ctime just after its stamp is committed.
_STEP_NS = 2_000_000_000


class Stamp(NamedTuple):
    inode: int
    size: int
    mtime_ns: int
    mode: int
    latest_ctime_ns: int
    #: A time by which the inode existed, to tell a renamed file from a new one with a reused number.
    seen_ns: int


def stamp_of(status: os.stat_result) -> Stamp:
    mode = stat.S_IMODE(status.st_mode)
    return Stamp(
        status.st_ino, status.st_size, status.st_mtime_ns, mode, status.st_ctime_ns, status.st_ctime_ns
    )


def expected_stamp(inode: int, size: int, mtime_ns: int, mode: int, now_ns: int, delay_ns: int = 0) -> Stamp:
    return Stamp(inode, size, mtime_ns, mode, now_ns + delay_ns + _STEP_NS, now_ns)


def kind_of(status: os.stat_result) -> str | None:
    return _KINDS.get(stat.S_IFMT(status.st_mode))


def matches(entry: Entry, status: os.stat_result) -> bool:
    stamp = entry.stamp
    if not stamp or stamp[0] != status.st_ino or stamp[3] != status.st_mode & 0o7777:
        return False
    if entry.kind == FOLDER:
        return stat.S_ISDIR(status.st_mode)
    return stamp[1] == status.st_size and stamp[2] == status.st_mtime_ns and status.st_ctime_ns <= stamp[4]


def holds_content_of(entry: Entry, status: os.stat_result) -> bool:
    """Like `matches`, but forgiving of a new mode or a rename."""
    return entry.stamp[:3] == (status.st_ino, status.st_size, status.st_mtime_ns)


def read_xattrs(descriptor: int) -> tuple[tuple[bytes, bytes], ...]:
    with suppress(OSError):
        if os.listxattr(descriptor):
            import xattr

            found = ((name_to_bytes(name), value) for name, value in xattr.xattr(descriptor).items())
            return tuple(sorted(item for item in found if is_user_xattr(item[0])))
    return ()


def write_xattrs(descriptor: int, wanted: tuple[tuple[bytes, bytes], ...]) -> None:
    """The catalog keeps them too, so a disk without xattrs loses nothing."""
    present = read_xattrs(descriptor)
    if present != wanted:
        import xattr

        with suppress(OSError):
            for name in dict(present).keys() - dict(wanted).keys():
                xattr.removexattr(descriptor, name)
            for name, value in wanted:
                xattr.setxattr(descriptor, name, value)


def is_user_xattr(name: bytes) -> bool:
    return name.startswith(b"user.") and not name.startswith(OUR_XATTRS)


class PlainFolders:
    def __init__(self, roots: Mapping[str, Path], backlog: Backlog) -> None:
        self.backlog = backlog
        self.set_roots(roots)

    def set_roots(self, roots: Mapping[str, Path]) -> None:
        self.roots = {name: os.fsencode(folder.resolve()) for name, folder in roots.items()}

    def location(self, path: StorePath) -> bytes:
        """Only for looking: a folder on the way may be a symlink by now."""
        root = self.roots[path[0]]
        return root + b"/" + name_to_bytes("/".join(path[1:])) if len(path) > 1 else root

    @contextmanager
    def folder(self, path: StorePath) -> Iterator[int]:
        descriptor = self._open_folder(path)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def open(self, path: StorePath, flags: int) -> int:
        if len(path) == 1:
            return os.open(self.roots[path[0]], flags | os.O_DIRECTORY)
        folder = self._open_folder(path[:-1])
        try:
            return os.open(name_to_bytes(path[-1]), flags | FILE_FLAGS, dir_fd=folder)
        finally:
            os.close(folder)

    def status(self, path: StorePath) -> os.stat_result | None:
        try:
            if len(path) == 1:
                return os.stat(self.roots[path[0]])
            with self.folder(path[:-1]) as folder:
                return os.lstat(name_to_bytes(path[-1]), dir_fd=folder)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_folder(self, path: StorePath) -> bool:
        try:
            status = self.status(path)
        except OSError:
            return False
        return status is not None and kind_of(status) == FOLDER

    def require_writable(self, path: StorePath) -> int | None:
        """Returns the disk, or None for a folder that an earlier step of the commit will make."""
        location = self.location(path)
        try:
            status = os.lstat(location)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not os.access(location, os.W_OK, effective_ids=True):
            raise NotPermitted(f"the real {show_path(path)} is read-only; its owner must make it writable")
        return status.st_dev

    def birth_ns(self, path: StorePath) -> int:
        return files.birth_ns(self.location(path))

    def _open_folder(self, path: StorePath) -> int:
        # From the root's path every time: a held descriptor would keep its disk from being unmounted.
        descriptor = os.open(self.roots[path[0]], _FOLDER_FLAGS)
        for name in path[1:]:
            try:
                inner = os.open(name_to_bytes(name), _FOLDER_FLAGS | os.O_NOFOLLOW, dir_fd=descriptor)
            finally:
                os.close(descriptor)
            descriptor = inner
        return descriptor
