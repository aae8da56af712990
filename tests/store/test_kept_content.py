"""However a file that had no history is changed, `undo` brings back what it held."""

import os

import pytest

from sharedosfs.gateway.history import undo
from sharedosfs.gateway.ops import digests, edits, moves, writes

NOTE = ("Wiki", "notes", "e.md")
CHANGES = {
    "replace": lambda world, scout: writes.replace(scout, NOTE, b"changed\n"),
    "edit": lambda world, scout: edits.edit(scout, NOTE, "original", "changed"),
    "append": lambda world, scout: writes.append(scout, NOTE, b"more\n"),
    "digest": lambda world, scout: digests.add_to_digest(
        scout, [("Wiki", "log.md")], NOTE, lambda *_: "more"
    ),
    "truncate": lambda world, scout: os.truncate(
        world.mount("agent:scout", "guard=off") / "Wiki/notes/e.md", 3
    ),
    ">>": lambda world, scout: world.mount("agent:scout").sh("echo more >> Wiki/notes/e.md"),
}


@pytest.mark.parametrize("how", CHANGES)
def test_after_its_folder_left_node_modules(world, how):
    world.put("Wiki/log.md", "log\n")
    world.put("Wiki/node_modules/e.md", "original\n")
    moves.move(world.owner, ("Wiki", "node_modules"), ("Wiki", "notes"))
    world.grant("agent:scout", "Wiki", "editor")
    with world.session("agent:scout") as scout:
        CHANGES[how](world, scout)
    assert world.read("Wiki/notes/e.md") != "original\n"
    assert undo.undo(world.owner, "agent:scout", 0).skipped == {}
    assert world.read("Wiki/notes/e.md") == "original\n"
