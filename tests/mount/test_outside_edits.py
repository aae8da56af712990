"""Obsidian, git or a sync client at work on the real folder."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from sharedosfs.gateway.ops import reads
from tests.world import World, eventually, fails, sh


def revisions_of(world, *path):
    """Straight from the catalog: the gateway would look for outside edits itself."""
    with world.store.read() as catalog:
        return [(change.operation, change.author) for change in catalog.history(path)][::-1]


def test_a_running_mount_notices_edits_by_itself(local_world):
    world = local_world
    world.put("Wiki/a.md", "1\n")
    world.mount()
    sh("echo 2 >> a.md; mkdir -p new/deep; echo b > new/deep/b.md", cwd=world.plain("Wiki"))
    eventually(lambda: revisions_of(world, "Wiki", "a.md")[1:] == [("append", "service:external")])
    eventually(lambda: revisions_of(world, "Wiki", "new", "deep", "b.md"))
    world.plain("Wiki/new/deep/b.md").unlink()
    eventually(lambda: revisions_of(world, "Wiki", "new", "deep", "b.md")[-1][0] == "delete")


def test_an_open_or_a_listing_sees_an_outside_edit_at_once(local_world):
    mounted, real = local_world.mount(), local_world.plain("Wiki")
    for number in range(20):
        (real / "a.md").write_text("x" * (number % 3) + str(number % 10))
        assert (mounted / "Wiki/a.md").read_text() == (real / "a.md").read_text()
        (real / f"{number}.md").touch()
        assert sorted(os.listdir(mounted / "Wiki")) == sorted(os.listdir(real))
    (real / "a.md").unlink()
    with fails("ENOENT"):
        (mounted / "Wiki/a.md").read_text()


def test_an_edit_that_keeps_size_and_time_is_noticed(local_world):
    note = local_world.plain("Wiki/a.md")
    note.write_text("one")
    assert local_world.read("Wiki/a.md") == "one"
    before = note.stat()
    note.write_text("two")
    os.utime(note, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (local_world.stat("Wiki/a.md").revision, local_world.read("Wiki/a.md")) == (2, "two")


def test_an_outside_edit_during_a_save_is_not_overwritten_and_neither_is_lost(local_world):
    local_world.put("Wiki/a.md", "old")
    mounted = local_world.mount()
    with fails("ESTALE"), (mounted / "Wiki/a.md").open("wb", buffering=0) as file:
        file.write(b"agent")
        local_world.plain("Wiki/a.md").write_text("person")
    assert local_world.recoverable() == [("Wiki/a.md", b"agent")]
    assert (mounted / "Wiki/a.md").read_text() == local_world.plain("Wiki/a.md").read_text() == "person"


def test_an_open_file_keeps_its_revision_through_an_edit_in_place(local_world):
    local_world.put("Wiki/a.md", "a" * 3_000_000)
    with (local_world.mount() / "Wiki/a.md").open("rb", buffering=0) as file:
        start = file.read(10)
        local_world.plain("Wiki/a.md").write_text("b" * 10)
        assert start + file.read() == b"a" * 3_000_000


def test_an_outside_rename_keeps_the_id_and_a_reused_inode_does_not(local_world):
    moved, doomed = (local_world.put(f"Wiki/d/{name}", name).id for name in ("a", "b"))
    sh(
        "sleep 0.02; mv d e; mv e/a e/c; echo more >> e/c; rm e/b; echo new > e/z",
        cwd=local_world.plain("Wiki"),
    )
    assert (local_world.stat("Wiki/e/c").id, local_world.read("Wiki/e/c")) == (moved, "amore\n")
    assert local_world.stat("Wiki/e/z").id != doomed
    assert local_world.names("Wiki") == ["e"]


@pytest.mark.parametrize(
    "move",
    [
        "mv Diary Journal",
        "mv Diary Journal; mkdir Diary",
        "mkdir -p x/y; mv Diary x/y/Journal",
        "mv -T Diary empty",
    ],
)
def test_an_exclusion_follows_an_outside_rename(local_world, move):
    local_world.put("Wiki/Diary/day.md", "secret")
    local_world.plain("Wiki/empty").mkdir()
    scout = local_world.agent("scout", "Wiki", "reader", exclude=["Wiki/Diary"])
    sh(move, cwd=local_world.plain("Wiki"))
    found = scout.sh("cat Wiki/{Journal,empty,x/y/Journal}/day.md; grep -r secret Wiki", check=False)
    assert found.stdout == ""


def test_links_in_a_root_are_never_followed(local_world):
    outside = local_world.folder / "outside"
    outside.mkdir()
    (outside / "a.md").write_text("secret")
    local_world.put("Wiki/d/a.md", "public")
    scout = local_world.agent("scout", "Wiki", "editor", "guard=off")
    folder = os.open(scout / "Wiki/d", os.O_RDONLY)
    assert (scout / "Wiki/d/a.md").read_text() == "public"
    shutil.rmtree(local_world.plain("Wiki/d"))
    local_world.plain("Wiki/d").symlink_to(outside)
    for flags in (os.O_RDONLY, os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
        with pytest.raises(OSError, match=r"No such file|Not a directory|Stale"):
            os.open("a.md", flags, dir_fd=folder)
    os.close(folder)
    assert (outside / "a.md").read_text() == "secret"
    assert [info.kind for info in reads.list_folder(local_world.owner, ("Wiki",))] == ["link"]


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_a_missing_root_is_offline_and_not_deleted(local_world, leaves_mount_point):
    note = local_world.put("Wiki/a.md", "oak")
    mounted, root, away = local_world.mount(), local_world.plain("Wiki"), local_world.folder / "away"
    root.rename(away)
    if leaves_mount_point:
        root.mkdir()
    assert (mounted / "Wiki/a.md").read_text() == "oak"
    assert "offline: Wiki" in (mounted / ".sharedos/status").read_text()
    for refused in (
        lambda: (mounted / "Wiki/a.md").write_text("elm"),
        (mounted / "Wiki/b.md").touch,
        (mounted / "Wiki/a.md").unlink,
    ):
        with fails("EIO"):
            refused()
    away.rename(root)
    (mounted / "Wiki/a.md").write_text("elm")
    assert (local_world.stat("Wiki/a.md").id, local_world.stat("Wiki/a.md").revision) == (note.id, 2)


def test_a_root_on_another_disk(tmp_path):
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as other,
        World.on("local", tmp_path, {"Wiki": Path(other)}) as world,
    ):
        world.mount().sh(
            "echo 1 > Wiki/a; echo 2 > Wiki/a; echo 3 >> Wiki/a; echo 4 > Raw/b; mv Raw/b Wiki/b"
        )
        assert [(event.revision, event.author) for event in world.log("Wiki/a")] == [
            (n, "human:owner") for n in (1, 2, 3)
        ]
        assert (world.read("Wiki/b"), sorted(os.listdir(other))) == ("4\n", ["a", "b"])


def test_adopting_changes_nothing_and_saving_keeps_the_real_files_attributes(tmp_path):
    sh(
        "mkdir notes; echo a > notes/a.md; chmod 640 notes/a.md; setfattr -n user.tag -v red notes/a.md",
        cwd=tmp_path,
    )
    describe = "find notes -printf '%p %m %T@ %C@\\n'"
    before = sh(describe, cwd=tmp_path).stdout
    with World.on("local", tmp_path, {"Wiki": tmp_path / "notes"}) as world:
        mounted = world.mount()
        assert os.getxattr(mounted / "Wiki/a.md", "user.tag") == b"red"
        assert sh(describe, cwd=tmp_path).stdout == before
        (mounted / "Wiki/a.md").write_text("b")
        assert world.read("Wiki/a.md") == "b"
    real = tmp_path / "notes/a.md"
    assert (real.read_text(), real.stat().st_mode & 0o777, os.listxattr(real)) == ("b", 0o640, ["user.tag"])
