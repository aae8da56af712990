"""mount(2) and umount2(2), which Python lacks. Both raise OSError."""

import ctypes
import os
from pathlib import Path

_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_NOATIME = 1, 2, 4, 8, 1024
_MNT_FORCE, _MNT_DETACH, _UMOUNT_NOFOLLOW = 1, 2, 8

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """The result of a call of `libc`, unless it failed."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def mount(source: Path, point: Path, kind: str, data: str, *, read_only: bool, no_exec: bool) -> None:
    flags = _MS_NOSUID | _MS_NODEV | _MS_NOATIME
    flags |= (_MS_RDONLY if read_only else 0) | (_MS_NOEXEC if no_exec else 0)
    checked(libc.mount(bytes(source), bytes(point), kind.encode(), ctypes.c_ulong(flags), data.encode()))


def unmount(point: Path, *, force: bool) -> None:
    checked(libc.umount2(bytes(point), _UMOUNT_NOFOLLOW | (_MNT_FORCE | _MNT_DETACH if force else 0)))
