"""A backup made with `cp -al` shares its inodes with the notes, and must never change."""

import os

import pytest

from sharedosfs.gateway.ops import writes
from tests.world import sh


def state_of(folder):
    return {
        file.name: (file.read_bytes(), file.stat().st_mode, file.stat().st_mtime_ns, os.listxattr(file))
        for file in folder.rglob("*")
        if file.is_file()
    }


@pytest.mark.parametrize("name", ["a.md", "a.db"])
@pytest.mark.parametrize(
    ("script", "content"),
    [
        ('echo two >> "$1"', "one\ntwo\n"),
        ('echo two > "$1"', "two\n"),
        ('printf O | dd of="$1" conv=notrunc', "One\n"),
        ('truncate -s 2 "$1"', "on"),
        ('chmod 600 "$1"; touch -d 2001-01-01 "$1"; echo two >> "$1"', "one\ntwo\n"),
    ],
)
def test_no_change_through_a_mount_reaches_the_backup(local_world, name, script, content):
    world, backup = local_world, local_world.folder / "backup"
    world.put_as_agent(f"Wiki/{name}", "one\n")
    mounted = world.agent("scout", "Wiki", "editor")
    sh('cp -al "$1" "$2"', world.plain("Wiki"), backup)
    before = state_of(backup)
    assert (mounted / "Wiki" / name).read_text() == "one\n"
    mounted.sh(script, f"Wiki/{name}")
    assert (mounted / "Wiki" / name).read_text() == world.read(f"Wiki/{name}") == content
    assert world.plain(f"Wiki/{name}").read_text() == content
    assert state_of(backup) == before
    assert {revision.author for revision in world.log(f"Wiki/{name}")} == {"agent:maker", "agent:scout"}


def test_an_append_to_one_of_two_linked_notes_leaves_the_other(local_world):
    world = local_world
    world.put("Wiki/a.md", "one\n")
    os.link(world.plain("Wiki/a.md"), world.plain("Wiki/b.md"))
    writes.append(world.owner, ("Wiki", "b.md"), b"two\n")
    assert (world.read("Wiki/a.md"), world.read("Wiki/b.md")) == ("one\n", "one\ntwo\n")
