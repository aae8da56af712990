"""Large and sparse files hold up nobody."""

import hashlib
import os
import random
import sys

import pytest

from sharedosfs.errors import TooLarge
from sharedosfs.gateway.ops import writes
from sharedosfs.store.content import blobs
from sharedosfs.store.settings import MAX_FILE_SIZE
from tests.world import eventually, fails, sh

LARGE = random.Random(4).randbytes(9 * blobs.PIECE + 3)
# A mount whose hashing of a large file stands still for as long as the file `hold` exists.
HELD_MOUNT = """
import os, pathlib, runpy, sys, time
from sharedosfs.store.content import blobs
hold, pieces_of, prepare_small = pathlib.Path(os.environ["HOLD"]), blobs.pieces_of, blobs.prepare_small

began = time.monotonic()

def wait():
    while hold.exists() and time.monotonic() < began + 60:
        hold.with_name("held").touch()
        time.sleep(0.01)

blobs.prepare_small = lambda data: (len(data) == blobs.PIECE and wait(), prepare_small(data))[1]
blobs.pieces_of = lambda source, *start: (source.size > blobs.PIECE and wait(), pieces_of(source, *start))[1]
sys.argv = sys.argv[3:]
runpy.run_module("sharedosfs.fuse", run_name="__main__")
"""


@pytest.mark.parametrize("name", ["Workspace/x", "Workspace/x.db", "Workspace/note.md"])
def test_a_size_past_the_limit_is_refused_at_once(world, name):
    world.put_as_agent("Workspace/x.db", "in place")
    world.put("Workspace/note.md", "kept")
    mounted = world.agent("scout", "Workspace", "editor", "guard=off")
    assert "File too large" in mounted.sh('truncate -s 1T "$1"', name, check=False).stderr
    with fails("EFBIG"), (mounted / name).open("r+b" if "." in name else "wb", buffering=0) as file:
        os.pwrite(file.fileno(), b"x", MAX_FILE_SIZE)
    assert (world.read("Workspace/x.db"), world.read("Workspace/note.md")) == ("in place", "kept")


def test_appending_to_a_sparse_file_copies_only_its_data_and_outside_the_lock(local_world, monkeypatch):
    world, read, reads = local_world, os.pread, []
    mounted = world.agent("scout", "Workspace", "editor")
    mounted.sh("truncate -s 8G Workspace/x")

    def noting(descriptor, length, offset):
        reads.append(length)
        assert length < blobs.PIECE or world.store.engine._lock._depth == 0
        return read(descriptor, length, offset)

    with monkeypatch.context() as patch, world.session("agent:scout") as session:
        patch.setattr(os, "pread", noting)
        writes.append(session, ("Workspace", "x"), LARGE[: 2 << 20])
    assert sum(reads) < 16 << 20
    assert world.plain("Workspace/x").stat().st_blocks * 512 < 4 << 20
    assert (
        mounted.sh("tail -c 2M Workspace/x | sha256sum").stdout[:64]
        == hashlib.sha256(LARGE[: 2 << 20]).hexdigest()
    )


def test_a_huge_file_from_outside_can_be_examined_and_cut_but_not_grown(local_world):
    world = local_world
    with world.plain("Raw/disk.img").open("wb") as file:
        file.truncate(1 << 40)
    mounted = world.mount()
    assert "user.sharedos.revision" in mounted.sh("getfattr -d Raw/disk.img", timeout=20).stdout
    with fails("ENODATA"):
        mounted.xattr("Raw/disk.img", "sha256")
    with pytest.raises(TooLarge):
        writes.append(world.owner, ("Raw", "disk.img"), b"more")
    mounted.sh("truncate -s 3 Raw/disk.img")
    assert world.read("Raw/disk.img") == "\0\0\0"


@pytest.mark.parametrize(
    "script",
    [
        'cp "$1" Wiki/large',
        'dd if="$1" of=Wiki/large bs=1M conv=fsync',
        "printf x | dd of=Wiki/large conv=notrunc",
        "getfattr -n user.sharedos.sha256 Wiki/large.db",
        "rm Wiki/large.db",
        "mv Wiki/large.db Wiki/large",
    ],
)
def test_a_mount_goes_on_serving_while_it_hashes_a_large_file(local_world, script):
    world, hold = local_world, local_world.folder / "hold"
    # In a folder of its own, since the kernel locks the one in which a name is being removed.
    world.put("Wiki/d/a.md", "oak")
    world.put("Wiki/large", LARGE[::-1])
    world.put_as_agent("Wiki/large.db", LARGE)
    grant = world.grant("agent:scout", "Raw", "reader")
    world.grant("agent:scout", "Wiki", "editor")
    prefix = (sys.executable, "-c", HELD_MOUNT)
    mounted = world.mount("agent:scout", "guard=off", prefix=prefix, env={"HOLD": str(hold)})
    folder = os.open(mounted / "Wiki/d", os.O_RDONLY)
    hold.touch()
    mounted.sh(
        f'{{ {script} && touch "$2"; }} &> "$2.log" &', world.plain("Wiki/large.db"), hold.with_name("done")
    )
    try:
        eventually(hold.with_name("held").exists, 20)
        assert (
            sh(
                "cat a.md; echo elm > b.md; cat b.md", cwd=f"/proc/{os.getpid()}/fd/{folder}", timeout=20
            ).stdout
            == "oakelm\n"
        )
        assert world.revoke(grant) == []
    finally:
        hold.unlink()
        os.close(folder)
    eventually(hold.with_name("done").exists, 20)
    if "$1" in script:
        assert (mounted / "Wiki/large").read_bytes() == LARGE
