"""POSIX calls on one folder, each returning only what any two correct filesystems must agree on."""

import fcntl
import hashlib
import mmap
import os
import random
import stat
from pathlib import Path

from tests.proof.sequences import outcome


def open_flags(names):
    return sum(getattr(os, f"O_{name}") for name in names.split())


def digest(data):
    return len(data), data[:8], hashlib.sha256(data).hexdigest()[:12]


def _bytes(length):
    return random.Random(length).randbytes(length)


def _describe(status):
    if stat.S_ISDIR(status.st_mode):
        return stat.filemode(status.st_mode)
    return stat.filemode(status.st_mode), status.st_size, status.st_nlink


class Folder:
    """Descriptors and mappings are kept in numbered slots. A call on an empty slot gives EBADF."""

    def __init__(self, top):
        self.top = Path(top)
        self.top.mkdir(exist_ok=True)
        self._descriptors = {}
        self._mappings = {}
        # The kernel copies between this and a mapping, so a bad page gives EFAULT instead of SIGBUS.
        self._buffer = os.memfd_create("buffer")

    def close_all(self):
        closed = [outcome(self.munmap, slot) for slot in sorted(self._mappings)]
        return closed + [outcome(self.close, slot) for slot in sorted(self._descriptors)]

    def release(self):
        self.close_all()
        os.close(self._buffer)

    def _fd(self, slot):
        return self._descriptors.get(slot, 2**30)

    def _target(self, target):
        return self._fd(target) if isinstance(target, int) else self.top / target

    def open(self, slot, name, flags):
        outcome(self.close, slot)
        self._descriptors[slot] = os.open(self.top / name, open_flags(flags), 0o644)
        if stat.S_ISDIR(os.fstat(self._fd(slot)).st_mode):
            self.close(slot)

    def close(self, slot):
        os.close(self._descriptors.pop(slot, 2**30))

    def dup(self, slot, source):
        copy = os.dup(self._fd(source))
        outcome(self.close, slot)
        self._descriptors[slot] = copy

    def write(self, slot, length):
        return os.write(self._fd(slot), _bytes(length)), os.lseek(self._fd(slot), 0, os.SEEK_CUR)

    def pwrite(self, slot, offset, length):
        return os.pwrite(self._fd(slot), _bytes(length), offset)

    def read(self, slot, length):
        return digest(os.read(self._fd(slot), length))

    def pread(self, slot, offset, length):
        return digest(os.pread(self._fd(slot), length, offset))

    def seek_end(self, slot):
        return os.lseek(self._fd(slot), 0, os.SEEK_END)

    def fsync(self, slot):
        os.fsync(self._fd(slot))

    def drop_pages(self, slot):
        os.posix_fadvise(self._fd(slot), 0, 0, os.POSIX_FADV_DONTNEED)

    def truncate(self, target, size):
        os.truncate(self._target(target), size)

    def stat(self, target):
        return _describe(os.stat(self._target(target)))

    def chmod(self, target, mode):
        os.chmod(self._target(target), mode)

    def utime(self, target, seconds):
        os.utime(self._target(target), (seconds, seconds))
        return os.stat(self._target(target)).st_mtime

    def setxattr(self, target, length):
        os.setxattr(self._target(target), "user.colour", _bytes(length))

    def getxattr(self, target):
        return os.getxattr(self._target(target), "user.colour")

    def mmap(self, slot, source):
        self.munmap(slot)
        size = os.fstat(self._fd(source)).st_size
        # A deliberate difference: a descriptor opened with O_APPEND cannot be mapped as shared.
        if size and not _appends(self._fd(source)):
            self._mappings[slot] = mmap.mmap(self._fd(source), size)

    def munmap(self, slot):
        if slot in self._mappings:
            self._mappings.pop(slot).close()

    def msync(self, slot):
        if slot in self._mappings:
            self._mappings[slot].flush()

    def map_read(self, slot, offset, length):
        with self._window(slot, offset, length) as window:
            return digest(os.pread(self._buffer, os.pwrite(self._buffer, window, 0), 0))

    def map_write(self, slot, offset, length):
        os.pwrite(self._buffer, _bytes(length), 0)
        with self._window(slot, offset, length) as window:
            return os.preadv(self._buffer, [window], 0)

    def _window(self, slot, offset, length):
        """Part of a mapping, within the file's present size."""
        if slot not in self._mappings:
            return memoryview(bytearray())
        mapping = self._mappings[slot]
        end = min(len(mapping), mapping.size())
        start = offset % end if end else 0
        return memoryview(mapping)[start : min(start + length, end)]

    def save(self, name, length):
        (self.top / name).write_bytes(_bytes(length))

    def cat(self, name):
        return digest((self.top / name).read_bytes())

    def rename(self, source, target):
        os.rename(self.top / source, self.top / target)

    def unlink(self, name):
        os.unlink(self.top / name)

    def mkdir(self, name):
        os.mkdir(self.top / name, 0o755)

    def rmdir(self, name):
        os.rmdir(self.top / name)

    def symlink(self, name, target):
        os.symlink(target, self.top / name)

    def readlink(self, name):
        return os.readlink(self.top / name)

    def listdir(self, name):
        return sorted(os.listdir(self.top / name))


def _appends(descriptor):
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND


def tree(top, *, modes=True):
    found = {}
    for path in Path(top).rglob("*"):
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        else:
            content = digest(path.read_bytes()) if stat.S_ISREG(status.st_mode) else None
        found[str(path.relative_to(top))] = (_describe(status) if modes else None, content)
    return found
