"""Faults that the random checks found, each cut down to the few calls that show it."""

import os
import time
from contextlib import suppress

import pytest

from sharedosfs.fuse.state import caches
from sharedosfs.gateway.history import snapshots
from sharedosfs.gateway.ops import moves, writes
from tests.proof.test_posix import Bench
from tests.rules.vault import hide
from tests.world import fails

POSIX_SEQUENCES = {
    "a new file is saved after its folder has taken an empty one's place": [
        ("mkdir", "d"),
        ("mkdir", "f"),
        ("open", 0, "f/a.md", "RDWR CREAT"),
        ("open", 1, "f/b.md", "WRONLY APPEND CREAT"),
        ("write", 0, 10),
        ("rename", "f", "d"),
        ("write", 0, 10),
        ("write", 1, 10),
        ("write", 1, 10),
    ],
    "own writes in place do not trip the guard after a rename": [
        ("save", "c.db", 9000),
        ("save", "c.db", 15),
        ("rename", "c.db", "a.md"),
        ("save", "a.md", 1),
    ],
    "an append descriptor outlives the unlink of a file without history": [
        ("open", 0, "c.db", "RDWR CREAT"),
        ("open", 1, "c.db", "WRONLY APPEND"),
        ("unlink", "c.db"),
        ("write", 1, 10),
        ("close", 0),
        ("write", 1, 10),
    ],
    "a reader keeps an unlinked file after its writer has closed": [
        ("open", 0, "c.db", "RDWR CREAT"),
        ("open", 1, "c.db", "RDONLY"),
        ("write", 0, 10),
        ("chmod", 0, 0o744),
        ("unlink", "c.db"),
        ("close", 0),
        ("stat", 1),
        ("read", 1, 10),
    ],
    "an append descriptor can truncate a file that was renamed over": [
        ("save", "a.md", 5000),
        ("save", "c.db", 9000),
        ("open", 0, "c.db", "WRONLY APPEND"),
        ("rename", "a.md", "c.db"),
        ("write", 0, 5),
        ("truncate", 0, 4096),
        ("write", 0, 48),
    ],
    "a file that gains a history while open is no longer written in place": [
        ("save", "c.db", 9000),
        ("open", 0, "c.db", "RDWR"),
        ("write", 0, 51),
        ("rename", "c.db", "a.md"),
        ("truncate", 0, 0),
        ("save", "a.md", 80),
    ],
}


def test_sequences_that_once_differed_from_a_plain_folder(world, subtests):
    bench = Bench(world)
    for name, steps in POSIX_SEQUENCES.items():
        with subtests.test(name):
            bench.replay(steps)


@pytest.fixture
def mounts(world):
    """An agent's, which may only read, and the owner's."""
    world.put("Memory/d/a.md", "one\n")
    return world.agent("scout", "Memory", "reader"), world.mount()


def test_taking_a_snapshot_does_not_need_snapshot_list(world):
    scout = world.agent("scout", "Memory", "snapshot:create")
    (scout / "Memory/.snapshots/before").mkdir()
    assert len(os.listdir(world.mount() / "Memory/.snapshots")) == 1


def test_a_cached_name_that_another_mount_removed_is_gone(mounts):
    scout, owner = mounts
    for attempt in (os.unlink, lambda path: os.rename(path, f"{path}.old")):
        (owner / "Memory/d/b.md").write_text("two\n")
        (scout / "Memory/d/b.md").stat()
        (owner / "Memory/d/b.md").unlink()
        with fails("ENOENT"):
            attempt(scout / "Memory/d/b.md")


def test_a_removed_folders_name_is_free_for_a_file(world):
    here, there = world.mount(), world.mount()
    (here / "Memory/d").mkdir()
    (there / "Memory/d").rmdir()
    world.store.engine.peers.tell_grants()  # Returns once the kernels have dropped what they were told to.
    (here / "Memory/d").write_text("now a file")


def test_the_first_read_after_another_mounts_append_has_it(mounts):
    scout, owner = mounts
    with open(scout / "Memory/d/a.md", "rb", buffering=0) as file:
        with open(owner / "Memory/d/a.md", "a") as log:
            log.write("two\n")
        assert file.read(100) == b"one\ntwo\n"


def test_stat_by_name_shows_a_save_while_the_old_file_is_open(world, mounts):
    scout, owner = mounts
    for size in range(5, 10):
        with open(scout / "Memory/d/a.md"):
            with open(owner / "Memory/d/a.md", "w") as saved:
                saved.write("x" * size)
                world.store.engine.peers.tell_grants()
            assert (scout / "Memory/d/a.md").stat().st_size == size


def test_a_revoked_reader_gets_an_error_and_not_the_end_of_the_file(world):
    world.put("Memory/a.md", "one\n")
    reading = world.grant("agent:scout", "Memory", "read")
    scout = world.agent("scout", "Memory", "list")
    with open(scout / "Memory/a.md", "rb", buffering=0) as file:
        world.revoke(reading)
        assert (scout / "Memory/a.md").stat().st_size == 0
        with fails("EACCES"):
            file.read(100)


def test_a_snapshot_is_on_other_mounts_at_once(world):
    here, there = world.mount(), world.mount()
    for number in range(20):
        (here / f"Memory/.snapshots/s{number}").mkdir()
        assert (there / f"Memory/.snapshots/s{number}").is_dir()


def test_stat_shows_a_save_through_expect_at_once(world):
    mount = world.mount()
    world.put("Memory/a.md", "one")
    for revision in range(1, 40):
        (mount / f"Memory/.expect/{revision}/a.md").write_text("x" * revision)
        assert (mount / "Memory/a.md").stat().st_size == revision


def test_a_reader_keeps_its_revision_when_the_folder_is_renamed(world):
    world.put("Memory/d/a.md", "old")
    mount = world.mount()
    with open(mount / "Memory/d/a.md", "rb", buffering=0) as file:
        world.put("Memory/d/a.md", "newer")
        (mount / "Memory/d").rename(mount / "Memory/e")
        assert (file.read(100), (mount / "Memory/e/a.md").read_text()) == (b"old", "newer")


@pytest.mark.plain_folders
def test_renaming_the_folder_does_not_clear_a_conflict(world):
    world.put("Memory/d/a.md", "old")
    mount = world.mount()
    descriptor = os.open(mount / "Memory/d/a.md", os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"stale")
    world.plain("Memory/d/a.md").write_text("from outside")
    (mount / "Memory/d").rename(mount / "Memory/e")
    with fails("ESTALE"):
        os.close(descriptor)
    assert (world.read("Memory/e/a.md"), world.recoverable()) == (
        "from outside",
        [("Memory/e/a.md", b"stale")],
    )


def test_a_reader_sees_its_own_mounts_append_however_long_another_mount_takes_to_answer(world):
    world.put("Memory/a.md", "old\n")
    here, there = world.mount(), world.mount()
    with open(here / "Memory/a.md", "ab", buffering=0) as log:
        world.put("Memory/a.md", "")
        with open(here / "Memory/a.md", "rb", buffering=0) as reader, open(there / "Memory/a.md", "r+b"):
            for _ in range(300):
                log.write(b"line\n")
                assert reader.read(100) == b"line\n"


def test_a_revoked_creator_that_only_looks_at_its_open_file_is_not_logged_as_denied(world):
    creating = world.grant("agent:scout", "Memory", "create")
    scout = world.mount("agent:scout")
    descriptor = os.open(scout / "Memory/a.md", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"one")
    os.fsync(descriptor)
    world.revoke(creating)
    with fails("EACCES"):
        os.fstat(descriptor)
    with suppress(OSError):
        os.close(descriptor)
    scout.unmount()
    assert [record for record in world.audit("agent:scout") if record.outcome == "denied"] == []


def test_stat_by_name_shows_a_save_that_began_before_the_old_file_was_opened(world, mounts):
    scout, owner = mounts
    (scout / "Memory/d/a.md").stat()
    with open(owner / "Memory/d/a.md", "w") as saved, open(scout / "Memory/d/a.md"):
        saved.write("x" * 20)
        world.store.engine.peers.tell_grants()
        saved.close()
        assert (scout / "Memory/d/a.md").stat().st_size == 20


def test_a_folder_can_be_renamed_out_of_one_that_replaced_another(world):
    world.put("Memory/d/e/a.md", "one")
    here, there = world.mount(), world.mount()
    with open(here / "Memory/d/e/a.md"):
        (there / "Memory/d/e").rename(there / "Memory/e")
        (here / "Memory/e").rename(here / "Memory/d")
        (there / "Memory/d/e").mkdir()
        (here / "Memory/d/e").rename(here / "Memory/f")
    assert world.names("Memory") == ["d", "f"]


def test_an_append_is_logged_as_one_after_its_file_is_renamed(world):
    world.put("Memory/a.md", "one")
    scout = world.agent("scout", "Memory", "editor")
    with open(scout / "Memory/a.md", "ab", buffering=0) as log:
        (scout / "Memory/a.md").rename(scout / "Memory/b.md")
        log.write(b"two")
    last = world.audit("agent:scout")[-1]
    assert (last.action, last.path, last.revision) == ("append", ("Memory", "b.md"), 2)


def test_two_restores_never_give_two_files_one_id(world):
    top, inner = ("Memory",), ("Memory", "d")
    first = world.put("Memory/a.md", "one").id
    writes.make_folder(world.owner, inner)
    snapshots.create(world.owner, top, "before")
    moves.move(world.owner, (*top, "a.md"), (*inner, "a.md"))
    snapshots.create(world.owner, inner, "after")
    snapshots.restore(world.owner, top, "before")
    snapshots.restore(world.owner, inner, "after")
    assert world.stat("Memory/a.md").id == first != world.stat("Memory/d/a.md").id


def test_a_file_being_made_is_not_listed_without_list(world):
    world.grant("agent:scout", "Memory/named.md", "read")
    scout = world.agent("scout", "Memory", "create")
    with open(scout / "Memory/a.md", "w"), open(scout / "Memory/named.md", "w"):
        assert os.listdir(scout / "Memory") == ["named.md"]


def test_an_exclusion_that_follows_a_rename_ends_reads_of_what_it_now_hides(world):
    world.put("Memory/secret.md", "secret")
    scout = world.agent("scout", "Memory", "reader", exclude=["Memory/secret.md"])
    name = "secret.md"
    for number in range(10):
        # Each has a text of its own, or it would be hidden as a copy of the last.
        world.put(f"Memory/{number}a.md", f"open{number}")
        with open(scout / f"Memory/{number}a.md", "rb", buffering=0) as file:
            assert (file.read(2), file.read(1)) == (b"op", b"e")
            moves.move(world.owner, ("Memory", name), ("Memory", name := f"{number}A.md"))
            with fails("EACCES"):
                file.read(1)


@pytest.mark.parametrize(("renamed", "path"), [("a.md", "a.md"), ("folder", "folder/a.md")])
def test_a_replaced_revision_is_judged_where_it_was_left(world, renamed, path):
    world.put(f"Memory/d/{path}", "old")
    wide = world.grant("agent:scout", "Memory", "editor")
    scout = world.agent("scout", "Memory/d", "editor")
    with open(scout / "Memory/d" / path, "rb", buffering=0) as file:
        os.rename(scout / "Memory/d" / renamed, scout / "Memory" / renamed)
        world.put(f"Memory/{path}", "new")
        os.rename(scout / "Memory" / renamed, scout / "Memory/d" / renamed)
        assert file.read(1) == b"o"
        world.revoke(wide)
        with fails("EACCES"):
            file.read(1)
    assert (scout / "Memory/d" / path).read_text() == "new"


def test_stat_finds_the_new_revision_while_the_old_one_is_open(world):
    world.put("Wiki/a.md", "")
    mounted = world.mount()
    for size in range(1, 60):
        with open(mounted / "Wiki/a.md") as old:
            began = time.monotonic()
            world.put("Wiki/a.md", "x" * size)
            may_have_given_up = time.monotonic() - began >= caches.NAMES_WAIT_SECONDS
            assert (mounted / "Wiki/a.md").stat().st_size == size or may_have_given_up
            assert len(old.read()) == size - 1


def test_a_writer_that_syncs_a_hidden_tag_keeps_that_save_and_can_write_no_more(world):
    hide(world.store, "tag:private")
    scout = world.agent("scout", "Wiki", "editor")
    descriptor = os.open(scout / "Wiki/a.md", os.O_WRONLY | os.O_CREAT)
    try:
        os.write(descriptor, b"#private\n")
        os.fsync(descriptor)
        with fails("EACCES"):
            os.write(descriptor, b"more\n")
    finally:
        with suppress(PermissionError):
            os.close(descriptor)
    assert world.read("Wiki/a.md") == "#private\n"


def test_truncate_by_name_keeps_no_pages_of_a_file_that_was_changed_in_place(world):
    path = "Wiki/node_modules/a.md"
    world.put_as_agent(path, "old text")
    mounted = world.agent("scout", "Wiki", "editor")
    assert (mounted / path).read_text() == "old text"
    (mounted / "Wiki/node_modules/.expect/1/a.md").write_text("new text, and more")
    os.truncate(mounted / path, len("old text"))
    assert (mounted / path).read_text() == "new text"
