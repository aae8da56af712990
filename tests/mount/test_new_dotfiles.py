"""Saving through a dotfile of any name, for an actor that may not delete."""

import os

import pytest

from tests.world import fails

NO_DELETE = "reader,create,replace,append"


@pytest.mark.parametrize("actions", [NO_DELETE, "reader,replace"])
@pytest.mark.parametrize("closed_first", [True, False])
def test_a_dotfile_renamed_over_a_note_is_a_save(world, actions, closed_first):
    world.put("Memory/a.md", "old")
    mount = world.agent("a", "Memory", actions)
    assert (mount / "Memory/a.md").read_text() == "old"
    with (mount / "Memory/.writing-17").open("x") as file:
        file.write("new")
        file.close() if closed_first else file.flush()
        os.rename(mount / "Memory/.writing-17", mount / "Memory/a.md")
    assert (world.read("Memory/a.md"), world.names("Memory")) == ("new", ["a.md"])
    assert [event.author for event in world.log("Memory/a.md")] == ["human:owner", "agent:a"]


def test_a_refused_save_leaves_no_dotfile(local_world):
    local_world.put("Memory/a.md", "unread")
    mount = local_world.agent("a", "Memory", NO_DELETE)
    (mount / "Memory/.partial").write_text("new")
    with fails("ESTALE"):
        os.rename(mount / "Memory/.partial", mount / "Memory/a.md")
    os.unlink(mount / "Memory/.partial")
    assert (local_world.read("Memory/a.md"), local_world.names("Memory")) == ("unread", ["a.md"])


def test_no_other_file_can_be_taken_away_like_that(local_world):
    world = local_world
    world.put("Memory/.theirs", "theirs")
    mount, other_run = world.agent("a", "Memory", NO_DELETE), world.mount("agent:a")
    for name in (".gitignore", ".shared", "plain.md"):
        (mount / "Memory" / name).write_text("mine")
    assert world.read("Memory/.gitignore") == "mine"
    world.put("Memory/.shared", "now theirs")
    with fails("EACCES"):
        os.unlink(mount / "Memory/.gitignore")
    for through, name in [
        (mount, ".theirs"),
        (mount, ".shared"),
        (mount, "plain.md"),
        (other_run, ".gitignore"),
    ]:
        with fails("EACCES"):
            os.rename(through / "Memory" / name, through / "Memory/moved.md")
        with fails("EACCES"):
            os.unlink(through / "Memory" / name)
    assert world.names("Memory") == [".gitignore", ".shared", ".theirs", "plain.md"]
