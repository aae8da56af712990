"""Close-to-open consistency, and mounts that stop or die."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.world import fails

pytestmark = pytest.mark.keywords_only


@pytest.fixture
def pair(world):
    return [world.agent(name, "Wiki", "editor", "guard=off") for name in "ab"]


def in_parallel(work, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def test_a_save_is_on_every_mount_at_once_and_never_torn(world, pair):
    a, b = pair
    rounds = 2000 if world.store.engine.tree.holds_content else 500
    contents = [f"{n}:".encode() * (1 + n * 37 % 1500) for n in range(rounds + 1)]
    (a / "Wiki/f").write_bytes(contents[0])
    racing, finished = world.agent("c", "Wiki", "reader"), threading.Event()

    def race():
        seen = set()
        while not finished.is_set():
            seen.add((racing / "Wiki/f").read_bytes())
        return seen

    with ThreadPoolExecutor() as pool:
        raced = pool.submit(race)
        try:
            for number, content in enumerate(contents[1:]):
                (a / "Wiki/f").write_bytes(content)
                if number % 2:
                    assert (b / "Wiki/f").stat().st_size == len(content)
                assert (b / "Wiki/f").read_bytes() == content
        finally:
            finished.set()
    assert raced.result() <= set(contents)
    assert world.stat("Wiki/f").revision == rounds + 1


def test_every_kind_of_change_shows_at_once(pair):
    a, b = pair
    look = """cd Wiki; for p in f g d d/x e e/x; do
        [ -f $p ] && echo "$p $(stat -c %s $p) $(cat $p)"; [ -d $p ] && echo $p/
        done; find . | sort"""
    for change in [
        "echo 1 > f",
        ": > f",
        "echo 2 >> f",
        "echo 33 > t; mv t f",
        "mv f g",
        "mkdir d; echo 4 > d/x",
        "mv d e",
        "rm g; mkdir g",
        "rm -r e; echo 5 > e",
        "rm -r e g",
    ] * 3:
        a.sh(f"cd Wiki; {change}")
        assert b.sh(look).stdout == a.sh(look).stdout, change


def test_half_a_save_is_not_shown_and_open_files_keep_their_revision(world, pair):
    a, b = pair
    world.put("Wiki/f", "old")
    with (b / "Wiki/f").open() as early:
        with (a / "Wiki/f").open("wb", buffering=0) as file:
            file.write(b"ne")
            os.close(os.dup(file.fileno()))
            assert world.read("Wiki/f") == "old"
            file.write(b"wer")
        assert (b / "Wiki/f").read_text() == "newer"
        assert early.read() == "old"
        assert os.fstat(early.fileno()).st_ino != (b / "Wiki/f").stat().st_ino


def test_appends_keep_the_inode_for_tail(world, pair):
    a, b = pair
    world.put("Wiki/log", "1\n")
    with (b / "Wiki/log").open() as tail:
        assert tail.read() == "1\n"
        a.sh("echo 2 >> Wiki/log")
        assert os.pread(tail.fileno(), 9, 0) == b"1\n2\n"


def test_four_mounts_append_and_count_without_loss(world):
    mounts = [world.agent(f"w{number}", "Wiki", "editor") for number in range(4)]
    world.put("Wiki/counter", "0\n")
    script = """cd Wiki; for n in $(seq 500); do echo "$1 line $n" >> log || exit 1; done
        "$2" -c 'if True:
            import errno, os, random, time
            done = 0
            while done < 100:
                try:
                    revision = os.getxattr("counter", "user.sharedos.revision").decode()
                    with open(f".expect/{revision}/counter") as file: count = int(file.read())
                    with open(f".expect/{revision}/counter", "w") as file: file.write(f"{count + 1}\\n")
                    done += 1
                except OSError as error:
                    assert error.errno == errno.ESTALE, error
                    time.sleep(random.random() / 100)'"""
    in_parallel(lambda mounted: mounted.sh(script, mounted.path.name, sys.executable, timeout=170), mounts)
    expected = [f"{mounted.path.name} line {n}" for mounted in mounts for n in range(1, 501)]
    assert sorted(world.read("Wiki/log").splitlines()) == sorted(expected)
    assert world.read("Wiki/counter") == "400\n"


def test_two_mounts_renaming_in_one_folder_do_not_deadlock(world, pair):
    in_parallel(
        lambda m: m.sh(
            'cd Wiki; for n in $(seq 60); do echo $n > "$1"; mv "$1" f || exit 1; done', m.path.name
        ),
        pair,
    )
    assert (world.read("Wiki/f"), world.stat("Wiki/f").revision) == ("60\n", 120)


def test_a_lock_file_is_exclusive_across_mounts(pair):
    a, b = pair
    with (a / "Wiki/index.lock").open("x"), fails("EEXIST"):
        (b / "Wiki/index.lock").open("x")
    (a / "Wiki/index.lock").unlink()
    (b / "Wiki/index.lock").open("x").close()


def test_a_stopped_mount_holds_nobody_up_and_its_bytes_are_kept(world):
    world.put("Wiki/f", "old")
    a, b = (world.agent(name, "Wiki", "editor") for name in "ab")
    (a / "Wiki/f").read_text()
    # In a process of its own: a child of ours would close the file on the stopped mount, and hang.
    writer = subprocess.Popen(
        ["bash", "-c", 'exec 3>"$0"; printf mine >&3; echo; read', a / "Wiki/f"], stdin=-1, stdout=-1
    )
    writer.stdout.readline()
    with a.stopped():
        assert (b / "Wiki/f").read_text() == "old"
        for number in range(20):
            (b / "Wiki/f").write_text(f"theirs {number}")
    writer.communicate(b"\n")
    assert world.recoverable() == [("Wiki/f", b"mine")]
    assert (a / "Wiki/f").read_text() == "theirs 19"


def test_revoke_names_a_mount_that_does_not_answer(local_world):
    local_world.put("Wiki/f", "x")
    grant, scout = local_world.grant("agent:scout", "Wiki", "reader"), local_world.mount("agent:scout")
    (scout / "Wiki/f").read_text()
    with scout.stopped():
        assert [peer.mount_point for peer in local_world.revoke(grant)] == [str(scout)]
    with fails("ENOENT"):
        (scout / "Wiki/f").read_text()


def test_a_closed_save_survives_kill_and_mounting_again_recovers_the_mount_point(world):
    mounted = world.mount()
    for number in range(3):
        (mounted / "Wiki/f").write_text(f"save {number}")
        mounted.kill()
        mounted = world.mount(at=mounted.path)
        assert (mounted / "Wiki/f").read_text() == f"save {number}"


@pytest.mark.parametrize("ending", ["kill", "unmount"])
def test_an_unfinished_save_goes_to_recovery_when_its_mount_ends(world, ending):
    world.put("Wiki/f", "old")
    mounted = world.mount()
    descriptor = os.open(mounted / "Wiki/f", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"half")
    getattr(mounted, ending)()
    with suppress(OSError):
        os.close(descriptor)
    assert (world.read("Wiki/f"), world.recoverable()) == ("old", [("Wiki/f", b"half")])
    if ending == "unmount":
        assert (mounted.process.returncode, os.listdir(mounted)) == (0, [])
