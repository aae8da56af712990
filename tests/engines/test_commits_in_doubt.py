"""A commit is applied, its reply is lost, and the database stays away until the mount has given up."""

import os
from contextlib import contextmanager, suppress

import pytest

from sharedosfs.admin.upkeep import fsck
from sharedosfs.store.store import Store
from tests.world import World, eventually, fails


@pytest.fixture
def near(tmp_path, url):
    with World(tmp_path, Store.create(tmp_path / "near", engine=url)) as world:
        world.put("Wiki/a.md", "old")
        yield world


@pytest.fixture
def far(tmp_path, near, relay):
    """Another machine, behind the relay."""
    (tmp_path / "far").mkdir()
    with World(tmp_path / "far", Store.create(tmp_path / "far/store", engine=relay.url)) as world:
        yield world


def claimed(world):
    with world.store.read() as catalog:
        return [claim.path[-1] for claim in catalog.claims()]


@contextmanager
def losing_the_reply_to_a_claim(relay, near):
    (peer,) = near.store.engine.peers.live()
    relay.cut_at(f"claims/{peer.id}".encode(), deliver=True, then=relay.flowing.clear)
    try:
        yield
    finally:
        relay.flowing.set()


@pytest.mark.parametrize(("name", "flags"), [("a.md", 0), ("new.md", os.O_CREAT | os.O_EXCL)])
def test_a_failed_open_leaves_no_reservation(near, far, relay, name, flags):
    mounted = far.agent("scout", "Wiki", "editor")
    assert (mounted / "Wiki/a.md").read_text() == "old"
    with losing_the_reply_to_a_claim(relay, near):
        with fails("EIO"):
            os.open(mounted / "Wiki" / name, os.O_WRONLY | flags)
        assert claimed(near) == [name]
    eventually(lambda: not claimed(near), 20)
    near.put(f"Wiki/{name}", "from another machine")
    assert near.recoverable() == []


def test_a_failed_fsync_leaves_no_reservation_and_spares_other_saves(near, far, relay):
    mounted = far.agent("scout", "Wiki", "editor")
    with (mounted / "Wiki/other.md").open("wb", 0) as other:
        other.write(b"unharmed")
        descriptor = os.open(mounted / "Wiki/a.md", os.O_RDWR)
        try:
            os.write(descriptor, b"new")
            with losing_the_reply_to_a_claim(relay, near):
                with fails("EIO"):
                    os.fsync(descriptor)
                assert sorted(claimed(near)) == ["a.md", "other.md"]
            eventually(lambda: claimed(near) == ["other.md"], 20)
            assert near.read("Wiki/a.md") == "new"
            near.put("Wiki/a.md", "from another machine")
        finally:
            with suppress(OSError):
                os.close(descriptor)
    assert near.read("Wiki/other.md") == "unharmed"


def test_a_scratch_file_keeps_its_claim_for_as_long_as_it_lives(near, far, relay):
    mounted = far.agent("scout", "Wiki/a.md", "read,replace")
    assert (mounted / "Wiki/a.md").read_text() == "old"
    for name in ("kept.tmp", "deleted.tmp"):
        (mounted / "Wiki" / name).touch()
    (mounted / "Wiki/kept.tmp").write_text("new")
    with losing_the_reply_to_a_claim(relay, near), fails("EIO"):
        (mounted / "Wiki/deleted.tmp").write_text("refused")
    assert sorted(claimed(near)) == ["deleted.tmp", "kept.tmp"]
    eventually(lambda: mounted.sh("rm Wiki/deleted.tmp", check=False).returncode == 0)
    eventually(lambda: claimed(near) == ["kept.tmp"], 20)
    mounted.sh("mv Wiki/kept.tmp Wiki/a.md")
    assert (near.read("Wiki/a.md"), claimed(near)) == ("new", [])


def test_a_mount_that_ends_in_the_outage_leaves_its_claim_to_the_next_process(near, far, relay):
    mounted = far.agent("scout", "Wiki", "editor")
    with losing_the_reply_to_a_claim(relay, near):
        with fails("EIO"):
            os.open(mounted / "Wiki/a.md", os.O_RDWR)
        mounted.unmount()
    assert claimed(near) == ["a.md"]
    assert fsck.check(far.store) == []
    assert claimed(near) == []
