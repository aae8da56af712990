"""Calls on files and sockets that only Linux has."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

#: Opens a file or folder as a place alone, which needs no right to read it.
PLACE_ONLY = os.O_PATH

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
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
