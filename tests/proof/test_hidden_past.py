"""What was saved into a hidden file does not come back through a name that it once had."""

import os
import time

import pytest

from sharedosfs.errors import NotFound
from sharedosfs.gateway.history import restore, revisions, snapshots, undo
from sharedosfs.gateway.ops import moves
from tests.world import fails

WIKI, SECRET = ("Wiki",), ("Wiki", "secret.md")


def now(world):
    """Later than every change so far, and no later than the next."""
    time.sleep(0.005)
    return world.store.now_ms()


def test_the_temporary_copy_of_a_hidden_file_shares_its_secrecy(world):
    folder, temporary = ("Wiki", "d"), ("Wiki", "d", "draft.md")
    world.put("Wiki/secret.md", "old")
    world.put("Wiki/d/open.md", "open")
    world.put("Wiki/d/draft.md", "walrus")
    snapshots.create(world.owner, folder, "then")
    since = now(world)
    moves.move(world.owner, temporary, SECRET, overwrite=True)
    mounted = world.agent("scout", "Wiki/d", "*")
    with world.session("agent:scout") as scout:
        for way in (revisions.open_revision, restore.restore):
            with pytest.raises(NotFound):
                way(scout, temporary, 1)
        for undone in (
            undo.undo(scout, "human:owner", since, folder),
            snapshots.restore(scout, folder, "then"),
        ):
            assert (undone.restored, list(undone.skipped)) == ([], ["Wiki/d/draft.md"])
    assert os.listdir(mounted / "Wiki/d") == os.listdir(mounted / "Wiki/d/.snapshots/then") == ["open.md"]
    with fails("ENOENT"):
        (mounted / "Wiki/d/.snapshots/then/draft.md").read_text()
    assert snapshots.restore(world.owner, folder, "then").restored == ["Wiki/d/draft.md"]


def test_undo_does_not_follow_a_file_without_history_into_a_hidden_folder(world):
    world.put_as_agent("Wiki/notes.db", "open")
    since = now(world)
    world.grant("agent:keeper", "", "*")
    keeper = world.mount("agent:keeper")
    keeper.sh("mv Wiki/notes.db Raw/ && printf walrus 1<> Raw/notes.db && mv Raw/notes.db Raw/notes.md")
    keeper.sh("rm Raw/notes.md")
    world.grant("agent:scout", "Wiki", "*")
    with world.session("agent:scout") as scout:
        undone = undo.undo(scout, "agent:keeper", since, WIKI)
    assert (undone.restored, list(undone.skipped), world.names("Wiki")) == ([], ["Wiki/notes.db"], [])
    assert undo.undo(world.owner, "agent:keeper", since).restored == ["Wiki/notes.db"]
