"""Whichever disk fills, the writer hears of it, nothing is lost, and the owner can still act."""

import os
import random
import sys

import pytest

from sharedosfs.admin import maintenance
from sharedosfs.errors import NoSpace
from sharedosfs.gateway.ops import writing
from sharedosfs.store.space import free_bytes
from tests.world import World, sh


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def fill(disk, leaving=0):
    sh('cat /dev/zero >> "$1"', disk / "filler", check=False)
    os.truncate(disk / "filler", (disk / "filler").stat().st_size - leaving)


def mountctl(world, *arguments):
    return sh('"$@"', sys.executable, "-m", "mountctl", "--store", world.store.folder, *arguments).stdout


@pytest.mark.parametrize("free", [0, 1 << 20])
@pytest.mark.parametrize("command", ["gc --keep-days 0", "purge --yes Wiki/large", "revoke"])
def test_the_owner_can_act_on_a_full_disk(tmp_path, small_disk, command, free):
    disk = small_disk("24m")
    with World.on("local", tmp_path, store_folder=disk / "store") as world:
        grant = world.grant("agent:scout", "Wiki", "editor")
        # The old bytes lie before more current ones than there is room to move at once.
        world.put("Wiki/large", noise(2 << 20))
        world.put("Wiki/large", noise(5 << 20, 1))
        fill(disk, free)
        mountctl(world, *command.split(), *[grant] * (command == "revoke"))
        if command == "revoke":
            assert not world.session("agent:scout").access.at(("Wiki",)).visible
        else:
            assert free_bytes(disk) > free + (3 << 19)
            world.put("Wiki/a.md", "there is room again")
        (disk / "filler").unlink()


@pytest.mark.parametrize("how", ["mount", "call"])
def test_an_agents_writes_stop_before_the_owners_room_is_gone(tmp_path, small_disk, how):
    disk = small_disk("8m")
    with World.on("local", tmp_path, store_folder=disk / "store") as world:
        world.put("Wiki/log", "")
        mounted = world.agent("scout", "Wiki", "editor")
        if how == "mount":
            failed = mounted.sh("while head -c 30000 /dev/urandom >> Wiki/log; do :; done")
            assert "No space left" in failed.stderr
        else:
            with pytest.raises(NoSpace), world.session("agent:scout") as session:
                for number in range(1000):
                    writing.replace(session, ("Wiki", "log"), noise(30_000, number))
        assert free_bytes(disk) > 300_000
        assert {revision.author for revision in world.log("Wiki/log")} == {"human:owner", "agent:scout"}
        writing.delete(world.owner, ("Wiki", "log"))
        maintenance.gc(world.store, keep_days=0)
        assert free_bytes(disk) > 4 << 20
