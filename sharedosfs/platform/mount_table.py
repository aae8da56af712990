"""The mounts that this process can see, from the kernel's table."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

FILESYSTEM_TYPE = "fuse.sharedosfs"


class Mount(NamedTuple):
    device: str
    #: The folder of the device that is mounted.
    top: Path
    point: Path
    type: str
    source: str
    options: str


def read_mounts() -> list[Mount]:
    def field(raw: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), raw))

    mounts = []
    for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]:
        before, after = (list(map(field, part.split(b" "))) for part in line.split(b" - ", 1))
        mounts.append(Mount(before[2], Path(before[3]), Path(before[4]), *after[:3]))
    return mounts


def our_mounts(mounts: Iterable[Mount]) -> list[Mount]:
    return [mount for mount in mounts if mount.type == FILESYSTEM_TYPE]
