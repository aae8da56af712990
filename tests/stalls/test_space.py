"""Whichever disk fills, the writer hears of it, nothing is lost, and the owner can still act."""

import os
import random
import sys

import pytest

from sharedosfs.admin.upkeep import maintenance
from sharedosfs.errors import NoSpace
from sharedosfs.gateway.commit import large_commits
from sharedosfs.gateway.history import undo
from sharedosfs.gateway.ops import writes
from sharedosfs.store.content.space import free_bytes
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
                    writes.replace(session, ("Wiki", "log"), noise(30_000, number))
        assert free_bytes(disk) > 300_000
        assert {revision.author for revision in world.log("Wiki/log")} == {"human:owner", "agent:scout"}
        writes.delete(world.owner, ("Wiki", "log"))
        maintenance.gc(world.store, keep_days=0)
        assert free_bytes(disk) > 4 << 20


def test_a_refused_commit_gives_back_the_room_that_it_took(tmp_path, small_disk):
    disk = small_disk("16m")
    with World.on("local", tmp_path, store_folder=disk / "store") as world:
        world.put("Wiki/log", "")
        # The next append stores all of these again, as one piece.
        for number in range(255):
            writes.append(world.owner, ("Wiki", "log"), noise(4000, number))
        fill(disk, 1_300_000)
        with pytest.raises(NoSpace):
            writes.append(world.owner, ("Wiki", "log"), b"last")
        assert free_bytes(disk) > 1_000_000
        world.put("Wiki/a.md", "there is still room for this")
        (disk / "filler").unlink()
        writes.append(world.owner, ("Wiki", "log"), b"last")
        assert world.plain("Wiki/log").read_bytes() == b"".join(noise(4000, n) for n in range(255)) + b"last"


def test_indexes_leave_the_last_room_alone(tmp_path, small_disk):
    disk = small_disk("24m")
    with World.on("local", tmp_path, store_folder=disk / "store") as world:
        world.drop_model()
        for number in range(8):
            world.put(f"Wiki/{number}.md", noise(20_000, number).hex(" ", 3) + f" word{number}")
        sh('cd "$1" && git init -q', world.plain("Wiki"))
        message = tmp_path / "message"
        message.write_text(noise(2000).hex(" ", 3))
        commit = 'git -c user.name=a -c user.email=a@example.org commit -q --allow-empty -F "$2"'
        sh(f'cd "$1" && for n in $(seq 60); do {commit}; done', world.plain("Wiki"), message)
        mountctl(world, "status")
        # The commits do not fit in the first, nor the notes in the second.
        for free in (1_200_000, 2_000_000):
            fill(disk, free)
            with pytest.raises(AssertionError, match="disk is full"):
                mountctl(world, "index", "--wait")
            assert free_bytes(disk) > 950_000
        (disk / "filler").unlink()
        mountctl(world, "index", "--wait")
        assert "Wiki/7.md" in mountctl(world, "search", "word7")


@pytest.mark.parametrize(
    "script",
    [
        'mv "$1" V/new.md',
        'cp "$1" V/note.md',
        'dd if="$1" bs=20000 count=1 >> V/note.md',
        'cat "$1" > V/new.db',
    ],
)
@pytest.mark.parametrize("free", [0, 8192])
def test_a_roots_own_full_disk_fails_the_write_and_changes_nothing(tmp_path, small_disk, script, free):
    disk, source = small_disk("4m"), tmp_path / "source"
    (vault := disk / "vault").mkdir()
    (vault / "note.md").write_text("old\n")
    source.write_bytes(noise(600_000))
    with World.on("local", tmp_path, {"V": vault}) as world:
        mounted = world.agent("scout", "V", "editor", "guard=off")
        fill(disk, free)
        failed = mounted.sh(script, source, check=False)
        assert failed.returncode != 0
        assert "No space left" in failed.stderr
        assert source.read_bytes() == noise(600_000)
        assert (mounted / "V/note.md").read_text() == "old\n"
        assert world.names("V") == os.listdir(vault) == ["note.md"]
        assert (len(world.log("V/note.md")), world.recoverable()) == (1, [])
        (disk / "filler").unlink()
        mounted.sh(script, source)


def test_a_file_that_just_fits_on_a_roots_own_disk_is_saved(tmp_path, small_disk):
    disk = small_disk("4m")
    (disk / "vault").mkdir()
    (tmp_path / "source").write_bytes(noise(600_000))
    with World.on("local", tmp_path, {"V": disk / "vault"}) as world:
        fill(disk, 620_000)
        world.mount().sh('mv "$1" V/new.md && sync V/new.md', tmp_path / "source")
        assert world.plain("V/new.md").read_bytes() == noise(600_000)
        assert [revision.author for revision in world.log("V/new.md")] == ["human:owner"]


@pytest.mark.parametrize("large", [2, 200])
def test_calls_that_would_fill_a_roots_own_disk_change_nothing(tmp_path, small_disk, monkeypatch, large):
    monkeypatch.setattr(large_commits, "LARGE", large)
    disk, note = small_disk("4m"), ("V", "a")
    (disk / "vault").mkdir()
    with World.on("local", tmp_path, {"V": disk / "vault"}) as world:
        world.grant("agent:scout", "V", "editor")
        with world.session("agent:scout") as scout:
            for name in "abc":
                world.put(f"V/{name}", noise(100_000))
                writes.replace(scout, ("V", name), b"short")
        fill(disk, 150_000)
        for call in (
            lambda: writes.replace(world.owner, note, noise(200_000)),
            lambda: writes.append(world.owner, note, noise(200_000)),
            lambda: undo.undo(world.owner, "agent:scout", 0),
        ):
            with pytest.raises(NoSpace, match="the disk that holds V"):
                call()
        assert [(world.read(f"V/{name}"), world.stat(f"V/{name}").revision) for name in "abc"] == [
            ("short", 2)
        ] * 3
