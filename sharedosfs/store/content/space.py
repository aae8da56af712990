"""Room on the store's disk: what writers must leave free, and a reserve that only the owner can spend."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sharedosfs.errors import NoSpace

#: New content and indexes leave this much free, so that the catalog can still commit and log a refusal.
SPARE_BYTES = 1 << 20
#: What must still be free when content that has been accepted is committed.
LAST_SPARE_BYTES = SPARE_BYTES // 2
_LARGEST_RESERVE = 4 << 20
_RESERVE = "reserve"


def free_bytes(place: int | bytes | Path) -> float:
    """Infinite on a disk that does not say."""
    disk = os.statvfs(place)
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else float("inf")


def require_room(place: int | Path, needed: int) -> None:
    if free_bytes(place) < needed:
        raise NoSpace("the store's disk is full; free some space, or run `mountctl gc`")


def fill_reserve(state: Path) -> None:
    """Set room aside in a file, where no other program can take it. On a full disk, as much as there is."""
    with suppress(OSError), open(state / _RESERVE, "ab") as file:
        disk, held = os.statvfs(state), file.tell()
        wanted = min(_LARGEST_RESERVE, disk.f_blocks * disk.f_frsize // 8)
        if held < wanted and (more := min(wanted - held, free_bytes(state) - SPARE_BYTES // 4)) > 0:
            os.posix_fallocate(file.fileno(), held, int(more))


@contextmanager
def using_reserve(state: Path) -> Iterator[None]:
    """For what the owner must be able to do on a full disk: end access, and free space."""
    with suppress(OSError):
        if free_bytes(state) < _LARGEST_RESERVE:
            os.truncate(state / _RESERVE, 0)
    try:
        yield
    finally:
        fill_reserve(state)
