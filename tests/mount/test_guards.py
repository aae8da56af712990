"""Stale and blind overwrites, `.expect`, and reservations."""

import os

import pytest

from sharedosfs.errors import Conflict
from sharedosfs.gateway.ops import writes
from tests.world import fails


def test_a_blind_overwrite_is_refused_and_explained(world):
    a, b = (world.agent(name, "Memory", "editor") for name in "ab")
    a.sh("printf '1\\n2\\n3\\n' > Memory/day.md")
    assert "Stale file handle" in b.sh("echo x > Memory/day.md", check=False).stderr
    b.sh("echo 4 >> Memory/day.md")
    with fails("ESTALE"):
        os.truncate(b / "Memory/day.md", 0)
    assert world.read("Memory/day.md") == "1\n2\n3\n4\n"
    assert "ESTALE Memory/day.md holds work you have not read" in b.errors()
    b.sh("cat Memory/day.md && echo x > Memory/day.md && echo y >> Memory/day.md && echo z > Memory/day.md")
    with fails("ESTALE"):
        (a / "Memory/day.md").write_text("stale")


@pytest.mark.parametrize(
    ("guard", "blind", "stale"), [("strict", False, False), ("stale", True, False), ("off", True, True)]
)
def test_what_each_guard_lets_through(local_world, guard, blind, stale):
    local_world.put("Wiki/f", "1")
    scout = local_world.agent("scout", "Wiki", "editor", f"guard={guard}")
    assert (scout.sh("echo 2 > Wiki/f", check=False).returncode == 0) == blind
    (scout / "Wiki/f").read_text()
    local_world.put("Wiki/f", "3")
    assert (scout.sh("echo 4 > Wiki/f", check=False).returncode == 0) == stale


@pytest.mark.parametrize("actions", ["editor", "read,append"])
def test_of_two_rewrites_of_one_revision_the_second_gets_an_error(world, actions):
    world.put("Wiki/f", "a\n")
    one, two = (world.agent(name, "Wiki", actions) for name in ("one", "two"))
    assert (one / "Wiki/f").read_text() == (two / "Wiki/f").read_text()
    (one / "Wiki/f").write_text("a\nb\n")
    with fails("ESTALE" if actions == "editor" else "EACCES"):
        (two / "Wiki/f").write_text("a\nc\n")
    assert world.read("Wiki/f") == (two / "Wiki/f").read_text() == "a\nb\n"


def test_expect_guards_replace_append_rename_create_and_delete(world):
    world.put("Wiki/f", "1\n")
    scout = world.agent("scout", "Wiki", "editor")
    for revision, command in enumerate(["echo 2 > $p", "echo 3 >> $p", "echo 4 > t; mv t $p", "rm $p"], 1):
        for wrong in (revision + 1, revision - 1):
            refused = scout.sh(f"cd Wiki; p=.expect/{wrong}/f; {command}", check=False)
            assert "Stale file handle" in refused.stderr, command
        assert world.stat("Wiki/f").revision == revision
        scout.sh(f"cd Wiki; p=.expect/{revision}/f; {command}")
        assert (scout / "Wiki/f").exists() == (revision < 4)
    with fails("ESTALE"):
        (scout / "Wiki/.expect/4/f").write_text("x")
    (scout / "Wiki/.expect/0/f").write_text("5")
    assert ((scout / "Wiki/f").read_text(), scout.xattr("Wiki/f", "revision")) == ("5", "5")


def test_expect_is_exact_between_processes_of_one_mount(world):
    world.put("Wiki/f", "1")
    guarded = world.mount() / "Wiki/.expect/1/f"
    with guarded.open("w") as first:
        with fails("ESTALE"):
            guarded.open("w")
        first.write("2")
    assert world.read("Wiki/f") == "2"


def test_an_open_save_reserves_the_path_and_appends_land_after_it(world):
    world.put("Wiki/f", "old\n")
    a, b = world.mount(), world.mount(options="guard=off")
    with (a / "Wiki/f").open("wb", buffering=0) as draft:
        draft.write(b"new\n")
        for refused in (lambda: (b / "Wiki/f").write_text("x"), (b / "Wiki/f").unlink):
            with fails("ESTALE"):
                refused()
        with pytest.raises(Conflict):
            writes.replace(world.owner, ("Wiki", "f"), b"x")
        with (b / "Wiki/f").open("a") as log:
            log.write("appended\n")
    assert (b / "Wiki/f").read_text() == "new\nappended\n"
    # Its writer has not seen the appended line.
    with fails("ESTALE"):
        (a / "Wiki/f").write_text("newer\n")
    assert (a / "Wiki/f").read_text() == "new\nappended\n"
