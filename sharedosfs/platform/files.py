"""Calls on files and sockets that only Linux has."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

#: Opens a file or folder as a place alone, which needs no right to read it.
PLACE_ONLY = os.O_PATH

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_BYTES_A_STEP = 8 << 20
#: SYNC_FILE_RANGE_WAIT_BEFORE, _WRITE and _WAIT_AFTER.
_WRITE_AND_WAIT = 1 | 2 | 4
_STATX_BTIME, _BTIME_OFFSET, _STATX_BYTES = 0x800, 80, 256


def birth_ns(location: bytes) -> int:
    """When the inode was made, or 0 if the disk does not say. Python has no statx."""
    buffer = ctypes.create_string_buffer(_STATX_BYTES)
    if ctypes.CDLL(None).statx(_AT_FDCWD, location, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer) != 0:
        return 0
    (known,) = struct.unpack_from("I", buffer)
    seconds, nanoseconds = struct.unpack_from("qI", buffer, _BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds) if known & _STATX_BTIME else 0


def sync_data(descriptor: int) -> None:
    """Like fsync, but without waiting for the file's times."""
    os.fdatasync(descriptor)


def memory_file(name: str) -> int:
    """A descriptor of a new file that is on no disk."""
    return os.memfd_create(name)


@contextmanager
def short_socket_path(folder: Path, name: str) -> Iterator[str]:
    """A socket's path has at most 107 bytes. This one reaches it however long the folder's is."""
    descriptor = os.open(folder, PLACE_ONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def bound_sockets() -> Iterator[str]:
    """The addresses of this network namespace's Unix sockets. An abstract one starts with `@`."""
    for line in Path("/proc/net/unix").read_bytes().split(b"\n")[1:]:
        if len(fields := line.split(None, 7)) == 8:
            yield os.fsdecode(fields[7])


def data_ranges(descriptor: int, size: int) -> Iterator[range]:
    """The parts of a file's first `size` bytes that are not holes."""
    end = 0
    while end < size:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = os.lseek(descriptor, start, os.SEEK_HOLE)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        if start < size:
            yield range(start, min(end, size))


def sync_data_in_steps(descriptor: int) -> None:
    """Like `sync_data` for a large file, but others' writes to the disk get their turns in between."""
    sync_range = ctypes.CDLL(None, use_errno=True).sync_file_range
    sync_range.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)
    for part in data_ranges(descriptor, os.fstat(descriptor).st_size):
        for offset in part[::_BYTES_A_STEP]:
            if sync_range(descriptor, offset, _BYTES_A_STEP, _WRITE_AND_WAIT) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    sync_data(descriptor)


def unnamed_file(folder: bytes) -> int:
    """Opens a new file on that folder's disk, which vanishes when it is closed unless it is named."""
    return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600)


def name_file(descriptor: int, folder: int, name: bytes) -> None:
    os.link(f"/proc/self/fd/{descriptor}".encode(), name, dst_dir_fd=folder, follow_symlinks=True)


def sync_disk(folder: bytes | Path) -> None:
    """Make all that was written to that folder's disk survive a power cut. Python has no syncfs."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)
