"""`gc`, `purge` and `fsck` beside writers."""

import random

import pytest

from sharedosfs.admin.upkeep import fsck, maintenance
from sharedosfs.gateway.history import revisions
from sharedosfs.gateway.ops import writes
from sharedosfs.store.content import blobs
from sharedosfs.store.content.collection import Collection

LARGE = random.Random(1).randbytes(2 * blobs.PIECE + 5)


def packed(world):
    return b"".join(file.read_bytes() for file in (world.store.state / "packs").iterdir())


@pytest.mark.parametrize("content", [b"old words", LARGE], ids=["small", "large"])
def test_content_that_is_saved_again_during_gc_is_spared(world, monkeypatch, content):
    world.put("Wiki/a.md", content)
    world.put("Wiki/a.md", "new")
    find_unused = Collection.find_unused

    def save_after_the_snapshot(*arguments):
        unused = find_unused(*arguments)
        assert unused
        world.put("Wiki/b.md", content)
        return unused

    monkeypatch.setattr(Collection, "find_unused", save_after_the_snapshot)
    collected = maintenance.gc(world.store, keep_days=0)
    assert (collected.revisions, collected.objects) == (1, 0)
    assert revisions.open_revision(world.owner, ("Wiki", "b.md"), 1).read(0, len(content)) == content


@pytest.mark.parametrize("seed", range(3))
def test_gc_erases_just_the_old_bytes_wherever_they_lie(local_world, seed):
    world, rng, current, old = local_world, random.Random(seed), {}, []
    for _ in range(3):
        for _ in range(25):
            name, content = f"Wiki/{rng.randrange(15)}", rng.randbytes(rng.choice([40, 40, 300_000]))
            old += [current[name]] if name in current else []
            current[name] = content
            world.put(name, content)
        maintenance.gc(world.store, keep_days=0)
        everything = packed(world)
        assert len(everything) == sum(len(content) + 1 for content in current.values())
        assert not any(content[:40] in everything for content in old)


def test_fsck_holds_no_lock_and_finds_no_fault_in_what_changes_meanwhile(local_world, monkeypatch):
    world, check_content = local_world, fsck._check_content
    for name in "abc":
        world.put(f"Wiki/{name}", name)

    def change_after_the_snapshot(*arguments):
        assert world.store.engine._lock._depth == 0
        writes.append(world.owner, ("Wiki", "a"), b"more")
        writes.delete(world.owner, ("Wiki", "b"))
        world.plain("Wiki/c").write_text("d")
        return check_content(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(fsck, "_check_content", change_after_the_snapshot)
        assert fsck.check(world.store) == []


def test_a_large_draft_is_stored_once_however_often_it_is_prepared(world):
    rng, expected = random.Random(2), bytearray()
    with world.store.drafts.temporary() as draft:
        for _ in range(12):
            offset = rng.choice([len(expected), len(expected), rng.randrange(len(expected) + 1)])
            data = rng.randbytes(rng.choice([10, blobs.PIECE, blobs.PIECE + 7]))
            draft.write(offset, data)
            expected[offset : offset + len(data)] = data
            if rng.random() < 0.3:
                draft.truncate(size := rng.randrange(len(expected)))
                del expected[size:]
            if rng.random() < 0.2:
                maintenance.gc(world.store)
            resumed = blobs.prepare(world.store.engine, draft, draft.progress)
            assert resumed[:3] == blobs.prepare(world.store.engine, blobs.Bytes(bytes(expected)))[:3]
        assert draft.progress.stored_bytes == len(expected) // blobs.PIECE * blobs.PIECE > 0
