"""Backing up while agents write, restoring, and all that can go wrong with the target."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.review.news import News
from sharedosfs.admin.upkeep import backup, backup_restore, fsck, maintenance
from sharedosfs.errors import Busy, SharedOSError
from sharedosfs.gateway.ops import moves, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER, parse_address
from sharedosfs.store.store import Store
from tests.agents.clients import mountctl, new_token
from tests.postgres_server import new_database
from tests.proof.sequences import SEED
from tests.review.desk import Desk, numbered
from tests.rules.vault import files_of, hide
from tests.world import World, require, sh

pytestmark = pytest.mark.keywords_only
RESTIC = {"RESTIC_PASSWORD": "test"}


def state_of(store):
    """What each actor finds, what waits, and who wrote what. The logs are left out, since they go on."""
    views = {}
    for actor in ("human:owner", "agent:a", "agent:b"):
        with Session(store, parse_address(actor)) as session:
            views[actor] = {path: data for path, data in files_of(session).items() if "/log" not in path}
    changes = [each for each in review.changes(store, with_diff=True) if "/log" not in each["path"]]
    blames = {path: review.blame(store, tuple(path.split("/"))) for path in views["human:owner"]}
    return views, [each | {"run": None} for each in changes], blames, review.decisions(store)


def fill(desk):
    hide(desk.store, "tag:private")
    desk.owner.create("Wiki/diary.md", "#private walrus\n")
    for name in ("landed", "held"):
        desk.owner.create(f"Wiki/{name}.md", numbered(20))
    desk.hold("Wiki/held.md")
    for name in ("landed", "held"):
        desk.a.replace(f"Wiki/{name}.md", numbered(20, l1="one", l20="twenty"))
        desk.accept(desk.changes(path=("Wiki", f"{name}.md"))[-1], hunks=[1])
    desk.b.create("Memory/b.md", "from b\n")


@pytest.mark.parametrize("source", ["folder", "restic"])
def test_the_drill(tmp_path, engine, source):
    require(shutil.which("restic"), "needs restic")
    notes, target, stop = tmp_path / "notes", tmp_path / "backup", threading.Event()
    notes.mkdir()
    env = RESTIC | {
        "RESTIC_REPOSITORY": str(tmp_path / "repository"),
        "RESTIC_CACHE_DIR": str(tmp_path / "cache"),
    }
    then = ["--then", "restic cat config > /dev/null 2>&1 || restic init; restic backup ."] * (
        source == "restic"
    )

    def keep_writing(agent):
        for number in itertools.takewhile(lambda _: not stop.wait(0.01), itertools.count()):
            agent.append("Memory/log.md", f"{number}\n")

    with (
        World.on(engine, tmp_path, {"Wiki": notes} if engine == "local" else None) as world,
        Desk(world) as desk,
    ):
        world.drop_model()
        desk.b.create("Memory/log.md", "")
        writer = threading.Thread(target=keep_writing, args=(desk.b,))
        writer.start()
        try:
            mountctl(world, "backup", target)
            fill(desk)
            new_token(world, "agent:a")
            mountctl(world, "backup", *then, env=env)
        finally:
            stop.set()
            writer.join()
        before, written = state_of(world.store), world.read("Memory/log.md")
        assert "old, in " in mountctl(world, "status").stdout
    for folder in (world.store.folder, notes):
        shutil.rmtree(folder)
    if source == "restic":
        shutil.rmtree(target)
        sh('restic restore latest --target "$1"', target, env=env)
    into = ["--engine", new_database()] if engine == "postgres" else []
    said = json.loads(mountctl(world, "backup", "restore", target, *into, "--json").stdout)
    assert (len(said["grants"]), len(said["tokens"]), said["suspended"]) == (4, 1, False)
    with World(tmp_path, Store.open(world.store.folder)) as restored:
        assert state_of(restored.store) == before
        assert written.startswith(log := restored.read("Memory/log.md")) and log.endswith("\n")
        mountctl(restored, "audit", "--verify")
        assert engine != "local" or (notes / "diary.md").read_text() == "#private walrus\n"


def test_a_folder_that_has_files_is_left_and_grants_wait(tmp_path):
    notes = tmp_path / "notes"
    notes.mkdir()
    with World.on("local", tmp_path, {"Wiki": notes}) as world, Desk(world) as desk:
        fill(desk)
        mountctl(world, "backup", "backup")
    shutil.rmtree(world.store.folder)
    sh("echo later > new.md; echo more >> diary.md; rm held.md", cwd=notes)
    said = json.loads(mountctl(world, "backup", "restore", "backup", "--json").stdout)
    assert said["differences"] == {
        "Wiki/diary.md": "changed",
        "Wiki/held.md": "missing",
        "Wiki/new.md": "new",
    }
    assert sorted(os.listdir(notes)) == ["diary.md", "landed.md", "new.md"]
    mountctl(world, "read", "Wiki/new.md", "--as", "agent:b", status=3)
    mountctl(world, "backup", "confirm")
    assert mountctl(world, "read", "Wiki/new.md", "--as", "agent:b").stdout == "later\n"
    mountctl(world, "read", "Wiki/diary.md", "--as", "agent:b", status=3)
    mountctl(world, "backup")


def change_at_random(world, dice):
    def name():
        return ("Wiki", dice.choice("de"), dice.choice(["a.md", "b.md", "c.db"]))[: dice.choice([2, 3, 3, 3])]

    changes = [
        lambda: world.put("/".join(name()), dice.randbytes(dice.choice([9, 9, 9, 9_000]))),
        lambda: writes.append(world.owner, name(), b"more\n"),
        lambda: writes.delete(world.owner, name(), recursive=True),
        lambda: moves.move(world.owner, name(), name(), overwrite=True),
    ]
    for change in dice.choices(changes, [5, 2, 1, 2], k=3):
        with suppress(SharedOSError):
            change()
    world.put("Wiki/count.md", f"{dice.random()}\n")


def restored_files(folder, place):
    backup_restore.restore(folder, place, {})
    with Store.open(place) as store, Session(store, OWNER) as owner:
        assert fsck.check(store) == []
        files = files_of(owner)
    shutil.rmtree(place)
    return files


def test_each_update_restores_as_the_store_was(world):
    dice = random.Random(SEED)
    for _ in range(12):
        change_at_random(world, dice)
        if dice.random() < 0.3:
            maintenance.gc(world.store, keep_days=0)
        backup.back_up(world.store, world.folder / "backup")
        assert restored_files(world.folder / "backup", world.folder / "restored") == files_of(world.owner)


#: For each line of seconds, starts an update, kills it after so long, and prints whether it was still
#: running.
KILLER = """
import os, sys, time
from sharedosfs.admin.upkeep import backup
from sharedosfs.store.local import engine
for line in sys.stdin:
    if (child := os.fork()) == 0:
        backup.back_up(backup.Store.open(sys.argv[1]), None)
        os._exit(0)
    time.sleep(float(line))
    os.kill(child, 9)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_a_hundred_kills_each_leave_a_backup_that_restores(local_world):
    world, dice = local_world, random.Random(SEED)
    backup.back_up(world.store, world.folder / "backup")
    last, kills, longest = files_of(world.owner), 0, 0.05
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", KILLER, world.store.folder], text=True, **pipes) as killer:
        while kills < 100:
            change_at_random(world, dice)
            print(dice.uniform(0, longest), file=killer.stdin, flush=True)
            status = int(killer.stdout.readline())
            assert status in (0, -9)
            # So the kills spread over a whole update, however fast the machine is.
            kills, longest = (kills + 1, longest * 1.03) if status else (kills, longest * 0.85)
            found = restored_files(world.folder / "backup", world.folder / "restored")
            assert found == files_of(world.owner) or (status and found == last)
            last = found


def test_purge_reaches_the_backup(world):
    secret = random.Random(0).randbytes(40).hex()
    world.put("Wiki/a.md", secret)
    world.put("Wiki/a.md", "gone")
    backup.back_up(world.store, world.folder / "backup")
    maintenance.purge(world.store, ("Wiki", "a.md"))
    backup.back_up(world.store, None)
    with (
        backup.opened(world.folder / "backup") as copy,
        copy.read() as catalog,
        world.store.read() as original,
    ):
        assert catalog.revision(("Wiki", "a.md"), 1).blob is None
        assert set(catalog.reader.object_digests()) == set(original.reader.object_digests())


def test_a_wrong_target_is_refused_and_left_alone(local_world):
    world = local_world
    with World.on("local", world.folder / "other") as other:
        mountctl(other, "backup", world.folder / "theirs")
    (world.folder / "full").mkdir()
    (world.folder / "full/mine").write_text("mine")
    for target, words in {
        "": "it is empty",
        "store/Wiki/backup": "inside the source's root",
        "full": "holds something else",
        "theirs": "another store",
        "unplugged/backup": "is not there",
    }.items():
        assert words in mountctl(world, "backup", target, status=None).stderr
    assert "no backup folder is known" in mountctl(world, "backup", status=2).stderr
    assert os.listdir(world.folder / "full") == ["mine"] and world.names("Wiki") == []
    assert "no backup in" in mountctl(world, "backup", "restore", "full", "new", status=1).stderr


def test_the_last_good_backup_stays_good(local_world):
    require(os.geteuid() == 0, "mounting a disk needs root")
    world, disk = local_world, local_world.folder / "disk"
    world.put("Wiki/a.md", "first")

    def fails_with(words):
        assert words in mountctl(world, "backup", status=None).stderr

    sh('mkdir "$1" && mount -t tmpfs -o size=80m tmpfs "$1"', disk)
    try:
        mountctl(world, "backup", disk / "backup")
        world.put("Wiki/large.bin", random.Random(0).randbytes(3 << 20))
        sh('head -c 1G /dev/zero > "$1"/filler; truncate -s -1M "$1"/filler', disk)
        fails_with("space")
        sh('rm "$1"/filler; mount -o remount,ro "$1"', disk)
        fails_with("Read-only")
        assert "the backup failed" in News(world.store).look()["text"]
        assert "the last one failed" in mountctl(world, "doctor", status=None).stdout
        sh('mount -o remount,rw "$1"', disk)
        with backup.using(disk / "backup"), pytest.raises(Busy):
            backup.back_up(world.store, None)
        sh('rm "$1"/*', world.plain("Wiki"))
        fails_with("the root Wiki is empty now")
        assert restored_files(disk / "backup", world.folder / "restored") == {"Wiki/a.md": b"first"}
    finally:
        sh('umount -l "$1"', disk)
    fails_with("mount its disk")
    assert os.listdir(disk) == []


def test_a_damaged_backup_says_so_and_leaves_nothing_half_restored(local_world):
    world = local_world
    world.put("Wiki/a.bin", random.Random(0).randbytes(200_000))
    mountctl(world, "backup", "backup")
    (pack,) = (
        file for file in (world.folder / "backup/.sharedosfs").rglob("*pack*/*") if file.stat().st_size
    )
    with pack.open("r+b") as file:
        file.seek(100_000)
        file.write(b"decayed")
    assert "damaged" in mountctl(world, "backup", "restore", "backup", "new", status=1).stderr
    assert os.listdir(world.folder / "new") == []
