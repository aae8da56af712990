"""Making the plain folders match a commit.

Each step acts only if the plain file is as the commit found it. That makes it safe to repeat after a crash,
and keeps an outside edit that slipped in from being overwritten.
"""

import errno
import os
import stat
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from sharedosfs.errors import Conflict, NoSpace, NotPermitted, OtherDisk
from sharedosfs.platform import files
from sharedosfs.policy.paths import STAGING_PREFIX, StorePath, name_to_bytes, show_path
from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.content.space import LAST_SPARE_BYTES, free_bytes, require_room
from sharedosfs.store.engine import DraftFile, Step
from sharedosfs.store.local.packs import sync_folder
from sharedosfs.store.local.plain import (
    FILE_FLAGS,
    PlainFolders,
    Stamp,
    expected_stamp,
    holds_content_of,
    stamp_of,
    write_xattrs,
)
from sharedosfs.store.records import FILE, FOLDER, LINK, Entry

_BLOCK = 4096
_MOST_DOOMED = 200


def _plain_mode(entry: Entry) -> int:
    """Whatever mode an agent asks for, we must still be able to read the file and work in the folder."""
    return entry.mode | (0o700 if entry.kind == FOLDER else 0o400)


class Steps:
    def __init__(self, plain: PlainFolders, drafts: Path, read_tail: Callable[[bytes, int], bytes]) -> None:
        self._plain = plain
        self._drafts = drafts
        self._read_tail = read_tail
        self._state = drafts.parent
        self._own_disk = self._state.stat().st_dev
        self._with_twins: WeakValueDictionary[str, DraftFile] = WeakValueDictionary()
        self._doomed: list[int] = []

    def take_doomed(self) -> list[int]:
        """Descriptors of the files that steps have removed or replaced, to be closed after the lock."""
        doomed, self._doomed = self._doomed, []
        return doomed

    def prepare_draft(self, draft: DraftFile, path: StorePath) -> None:
        """A draft cannot be renamed onto another disk, so it gets a twin there."""
        folder, disk = self._nearest_folder(path)
        if draft.twin_descriptor is not None:
            self._with_twins[draft.name] = draft
        if disk == self._own_disk or draft.twin_descriptor is not None:
            return
        try:
            draft.keep_twin(files.unnamed_file(folder))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise _full(path) from None
            # A network or FAT disk has no unnamed files. There the draft is copied when it is published.
            return
        self._with_twins[draft.name] = draft

    def check_room(self, steps: Sequence[Step]) -> None:
        """Refuse a commit whose steps would fill a disk."""
        adding = [step for step in steps if step.after and (step.draft or step.tail or not step.before)]
        if not adding:
            return
        require_room(self._state, LAST_SPARE_BYTES)
        folders: dict[StorePath, tuple[bytes, int]] = {}
        needed: Counter[int] = Counter()
        for step in adding:
            assert step.after is not None
            path = step.after.path
            if path[:-1] not in folders:
                folders[path[:-1]] = self._nearest_folder(path)
            disk = folders[path[:-1]][1]
            if step.tail or disk != self._own_disk:
                needed[disk] += self._room_for(step)
        for parent, (folder, disk) in folders.items():
            if (size := needed.pop(disk, 0)) and free_bytes(folder) < size:
                raise _full(parent)

    def _room_for(self, step: Step) -> int:
        if step.tail and step.before and step.after:
            return (_blocks(step.after.size) - _blocks(step.before.size)) * _BLOCK
        if not step.draft:
            return _BLOCK
        if self._twin_of(step.draft) is not None:
            return 0
        return os.stat(f"{self._drafts}/{step.draft}").st_blocks * 512

    def _twin_of(self, name: str) -> int | None:
        draft = self._with_twins.get(name)
        return draft.twin_descriptor if draft else None

    def _nearest_folder(self, path: StorePath) -> tuple[bytes, int]:
        """The deepest real folder above a path, and its disk."""
        for length in range(len(path) - 1, 0, -1):
            with suppress(OSError, KeyError):
                location = self._plain.location(path[:length])
                if stat.S_ISDIR((status := os.lstat(location)).st_mode):
                    return location, status.st_dev
        return os.fsencode(self._state), self._own_disk

    def plan(self, step: Step, delay_ns: int) -> Step:
        """Refuse now what would fail after the commit, and work out the stamp that the file will have."""
        before, after = step.before, step.after
        if before and after and before.path == after.path and after.kind == FILE and not step.draft:
            if step.tail:
                self._plain.require_writable(after.path)
                if (status := self._plain.status(after.path)) and status.st_nlink > 1:
                    raise NotPermitted(f"the real {show_path(after.path)} has other hard links")
        else:
            folders = {entry.path[:-1] for entry in (before, after) if entry and len(entry.path) > 1}
            if len({self._plain.require_writable(folder) for folder in folders} - {None}) > 1:
                raise OtherDisk("the two folders are on different disks; copy the file, then delete it")
        if after is None:
            return step
        inode, size, mtime_ns, mode = before.stamp[:4] if before and before.stamp else (0, 0, 0, 0)
        if step.draft:
            inode, mode = os.stat(f"{self._drafts}/{step.draft}").st_ino, _plain_mode(after)
        elif before is None or before.mode != after.mode:
            mode = _plain_mode(after)
        if step.draft or step.tail or before is None or before.mtime_ns != after.mtime_ns:
            size, mtime_ns = after.size, after.mtime_ns
        return step._replace(
            after=after._replace(stamp=expected_stamp(inode, size, mtime_ns, mode, time.time_ns(), delay_ns))
        )

    def apply(self, step: Step, *, durable: bool, replaying: bool) -> Stamp | None:
        """Returns the real stamp where the plan could not know it."""
        before, after = step.before, step.after
        subject = after or before
        assert subject is not None
        if before and after and before.path == after.path and before.seq == after.seq:
            return self._set_attributes(before, after)
        with self._plain.folder(subject.path[:-1]) as folder:
            name, stamp = name_to_bytes(subject.path[-1]), None
            if not step.tail and (step.replaced or (before and before.path == subject.path)):
                self._hold_doomed(folder, name)
            if after is None:
                _expect(folder, name, before, subject.path)
                (os.rmdir if subject.kind == FOLDER else os.unlink)(name, dir_fd=folder)
            elif before and before.path != after.path:
                self._move(before, folder, name, step.replaced, after.path)
            elif before and step.tail:
                tail = self._read_tail(step.tail, after.size - before.size)
                _append(folder, name, before, after, tail, replaying)
            else:
                stamp = self._place(folder, name, before, after, step.draft, durable)
            if durable:
                sync_folder(".", folder)
            return stamp

    def _hold_doomed(self, folder: int, name: bytes) -> None:
        """A file's blocks are freed with its last name or descriptor, which can take long."""
        if len(self._doomed) < _MOST_DOOMED:
            with suppress(OSError):
                self._doomed.append(os.open(name, files.PLACE_ONLY | os.O_NOFOLLOW, dir_fd=folder))

    def _move(
        self, source: Entry, folder: int, name: bytes, replaced: Entry | None, target: StorePath
    ) -> None:
        with self._plain.folder(source.path[:-1]) as origin:
            old_name = name_to_bytes(source.path[-1])
            os.lstat(old_name, dir_fd=origin)
            _expect(folder, name, replaced, target)
            os.rename(old_name, name, src_dir_fd=origin, dst_dir_fd=folder)

    def _place(
        self, folder: int, name: bytes, before: Entry | None, after: Entry, draft: str | None, durable: bool
    ) -> Stamp | None:
        staging = name_to_bytes(STAGING_PREFIX + after.id)
        if after.kind == FOLDER:
            os.mkdir(name, 0o700, dir_fd=folder)
            _dress(os.open(name, os.O_RDONLY | FILE_FLAGS, dir_fd=folder), after, os.fstat(folder), False)
            return stamp_of(os.lstat(name, dir_fd=folder))
        if after.kind == LINK:
            with suppress(FileNotFoundError):
                os.unlink(staging, dir_fd=folder)
            os.symlink(name_to_bytes(after.link_target), staging, dir_fd=folder)
            return _swap_in(folder, staging, name, before, after)
        source = f"{self._drafts}/{draft}"
        owner = _expect(folder, name, before, after.path) or os.fstat(folder)
        if draft and (twin := self._twin_of(draft)) is not None and _try_naming(twin, folder, staging):
            _dress(os.dup(twin), after, owner, durable)
            return _swap_in(folder, staging, name, before, after)
        _dress(os.open(source, os.O_RDONLY), after, owner, durable)
        try:
            _expect(folder, name, before, after.path)
            os.rename(source, name, dst_dir_fd=folder)
            return None
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        with open(source, "rb") as original:
            _copy_to(folder, staging, original.fileno(), after, owner, durable)
        return _swap_in(folder, staging, name, before, after)

    def _set_attributes(self, before: Entry, after: Entry) -> Stamp | None:
        times = (after.mtime_ns, after.mtime_ns)
        if after.kind == LINK:
            with self._plain.folder(after.path[:-1]) as folder:
                os.utime(name_to_bytes(after.path[-1]), ns=times, dir_fd=folder, follow_symlinks=False)
            return None
        descriptor = self._plain.open(after.path, os.O_RDONLY)
        try:
            status = os.fstat(descriptor)
            if after.kind == FILE and status.st_nlink > 1:
                return self._replace_by_copy(descriptor, before, after, status)
            if before.xattrs != after.xattrs:
                write_xattrs(descriptor, after.xattrs)
            if before.mode != after.mode:
                os.fchmod(descriptor, _plain_mode(after))
            if before.mtime_ns != after.mtime_ns:
                os.utime(descriptor, ns=times)
            return None
        finally:
            os.close(descriptor)

    def _replace_by_copy(self, descriptor: int, before: Entry, after: Entry, owner: os.stat_result) -> Stamp:
        """The file's other hard links, such as those of a backup made with `cp -al`, must not change."""
        staging = name_to_bytes(STAGING_PREFIX + after.id)
        with self._plain.folder(after.path[:-1]) as folder:
            _copy_to(folder, staging, descriptor, after, owner, True)
            return _swap_in(folder, staging, name_to_bytes(after.path[-1]), before, after)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _full(path: StorePath) -> NoSpace:
    return NoSpace(f"the disk that holds {show_path(path)} is full; free some space there")


def _try_naming(descriptor: int, folder: int, name: bytes) -> bool:
    """False if the file is on another disk after all, as after a rename while it was open."""
    try:
        files.name_file(descriptor, folder, name)
    except OSError:
        return False
    return True


def _copy_to(
    folder: int, name: bytes, source: int, entry: Entry, owner: os.stat_result, durable: bool
) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | FILE_FLAGS
    with closing(OpenFile(os.open(name, flags, 0o600, dir_fd=folder), 0)) as copy:
        try:
            copy.extend(OpenFile(source, os.fstat(source).st_size))
            _dress(os.dup(copy.descriptor), entry, owner, durable)
        except BaseException:
            os.unlink(name, dir_fd=folder)
            raise


def _expect(folder: int, name: bytes, entry: Entry | None, path: StorePath) -> os.stat_result | None:
    """The status of what is at `name`, which must be `entry` or nothing."""
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    if entry and (stat.S_ISDIR(status.st_mode) if entry.kind == FOLDER else holds_content_of(entry, status)):
        return status
    raise Conflict(f"{show_path(path)} was changed outside the store at the same moment; see `mountctl log`")


def _swap_in(folder: int, staging: bytes, name: bytes, before: Entry | None, after: Entry) -> Stamp:
    try:
        status = os.lstat(staging, dir_fd=folder)
        _expect(folder, name, before, after.path)
        os.rename(staging, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        os.unlink(staging, dir_fd=folder)
        raise
    return expected_stamp(*stamp_of(status)[:4], time.time_ns())


def _dress(descriptor: int, entry: Entry, owner: os.stat_result, durable: bool) -> None:
    """Give a new file its attributes, and close it."""
    try:
        if entry.xattrs:
            write_xattrs(descriptor, entry.xattrs)
        if (owner.st_uid, owner.st_gid) != (os.geteuid(), os.getegid()):
            # EINVAL too: in a user namespace, another owner has no number.
            with suppress(OSError):
                os.fchown(descriptor, owner.st_uid, owner.st_gid)
        # A disk such as exFAT has no modes.
        with suppress(PermissionError):
            os.fchmod(descriptor, _plain_mode(entry))
        os.utime(descriptor, ns=(entry.mtime_ns, entry.mtime_ns))
        if durable:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _append(folder: int, name: bytes, before: Entry, after: Entry, tail: bytes, replaying: bool) -> None:
    descriptor = os.open(name, os.O_RDWR | os.O_APPEND | FILE_FLAGS, dir_fd=folder)
    with closing(OpenFile(descriptor, 0)) as file:
        status = os.fstat(descriptor)
        untouched = holds_content_of(before, status)
        if replaying and not untouched:
            done = status.st_size - before.size
            if not 0 < done <= len(tail) or os.pread(descriptor, done, before.size) != tail[:done]:
                return
            tail, untouched = tail[done:], True
        # An outside append may have slipped in. Both land, and the next look records the result.
        try:
            file.write(status.st_size, tail)
        except OSError:
            # Another program took the last room. Half a line must not stay.
            if os.fstat(descriptor).st_size == file.size:
                file.truncate(status.st_size)
                os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))
            raise
        if untouched:
            with suppress(PermissionError):
                os.utime(descriptor, ns=(after.mtime_ns, after.mtime_ns))
