"""The operations of fsx, at random, on one file in a mount and on a plain file beside it."""

import mmap
import os
import random

import pytest

from tests.proof.sequences import LONG, SEED, untimed_if_long

LARGEST, LONGEST = 2_500_000, 70_000
STEPS = 20_000 if LONG else 400


class File:
    def __init__(self, path):
        self.path, self.descriptor = path, os.open(path, os.O_RDWR | os.O_CREAT)

    def size(self, *_):
        return os.fstat(self.descriptor).st_size

    def read(self, offset, data):
        return os.pread(self.descriptor, len(data), offset)

    def write(self, offset, data):
        return os.pwrite(self.descriptor, data, offset)

    def truncate(self, offset, _):
        os.ftruncate(self.descriptor, offset)

    def map_read(self, offset, data):
        if not self.size():
            return b""
        with mmap.mmap(self.descriptor, 0, prot=mmap.PROT_READ) as mapped:
            return mapped[offset : offset + len(data)]

    def map_write(self, offset, data):
        self.truncate(max(self.size(), offset + len(data)), None)
        with mmap.mmap(self.descriptor, 0) as mapped:
            mapped[offset : offset + len(data)] = data
            mapped.flush()

    def copy_range(self, offset, data):
        return os.copy_file_range(self.descriptor, self.descriptor, len(data), offset, offset + LONGEST)

    def append(self, _, data):
        with open(self.path, "ab", buffering=0) as file:
            return file.write(data)

    def sync(self, *_):
        os.fsync(self.descriptor)

    def drop_cache(self, *_):
        os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def reopen(self, *_):
        os.close(self.descriptor)
        self.descriptor = os.open(self.path, os.O_RDWR)


WEIGHTS = {"read": 6, "write": 6, "truncate": 2, "map_read": 3, "map_write": 1, "copy_range": 1, "append": 1}
WEIGHTS |= {"sync": 0.3, "drop_cache": 2, "reopen": 1}


@untimed_if_long
@pytest.mark.keywords_only
@pytest.mark.parametrize("name", ["note.bin", "rows.db"], ids=["with history", "without"])
def test_a_file_in_a_mount_is_a_plain_file(world, name):
    dice = random.Random(f"{SEED} {name}")
    ours, plain = File(world.agent("a", "Wiki", "editor") / f"Wiki/{name}"), File(world.folder / name)
    try:
        for step, call in enumerate(dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS)):
            arguments = (
                dice.randrange(dice.choice([9_000, LARGEST])),
                dice.randbytes(dice.randint(1, LONGEST)),
            )
            found, expected = ((getattr(file, call)(*arguments), file.size()) for file in (ours, plain))
            is_same = found == expected
            assert is_same, f"step {step}: {call} of {len(arguments[1])} bytes at {arguments[0]}"
    finally:
        for file in (ours, plain):
            os.close(file.descriptor)
    is_same = (world.mount() / f"Wiki/{name}").read_bytes() == plain.path.read_bytes()
    assert is_same and world.recoverable() == []
