"""Revisions, undo, snapshots, gc and purge."""

import os
import random

import pytest

from sharedosfs.admin.upkeep import maintenance
from sharedosfs.errors import Conflict, Denied, InvalidInput, NotFound
from sharedosfs.gateway.history import restore, revisions, snapshots, undo
from sharedosfs.gateway.ops import moves, writes
from tests.world import fails, sh

TREE = "find Wiki -mindepth 1 -printf '%p %y %m %l\\n' | sort; find Wiki -type f | sort | xargs cksum"
NOTE = ("Wiki", "a.md")


def test_old_revisions_need_snapshot_list(world):
    for content in ("one", "two"):
        world.put("Wiki/a.md", content)
    reader, historian = world.agent("r", "Wiki", "reader"), world.agent("h", "Wiki", "reader,snapshot:list")
    with fails("EACCES"):
        (reader / "Wiki/.revisions/a.md/1").read_text()
    writes.delete(world.owner, NOTE)
    assert historian.sh("cd Wiki/.revisions/a.md; ls; cat 1 2").stdout == "1\n2\nonetwo"
    with fails("EPERM"):
        (historian / "Wiki/.revisions/a.md/1").write_text("x")
    assert [line.split()[1:] for line in (reader / "Wiki/.changes").read_text().splitlines()] == [
        ["human:owner", operation, "Wiki/a.md", revision]
        for operation, revision in (("create", "r1"), ("replace", "r2"), ("delete", "r2"))
    ]


def test_sharing_a_note_does_not_share_its_past(world):
    for content in ("secret", "clean"):
        world.put("Raw/private.md", content)
    moves.move(world.owner, ("Raw", "private.md"), NOTE)
    scout = world.agent("scout", "Wiki", "reader,snapshot:list")
    assert scout.sh("cat Wiki/.revisions/a.md/*").stdout == "clean"
    assert "private" not in (scout / ".changes").read_text()
    assert [event.path for event in revisions.log(world.session("agent:scout"), NOTE)] == ["Wiki/a.md"]
    assert [event.path for event in world.log("Wiki/a.md")] == [
        "Raw/private.md",
        "Raw/private.md",
        "Wiki/a.md",
    ]


def test_one_undo_brings_back_every_byte_and_leaves_later_work(world):
    owner, rng = world.mount(), random.Random(3)
    for name in (
        "d/a.md",
        "d/e/b.bin",
        "d/.git/objects/1",
        "d/x.db",
        "moved/.git/HEAD",
        "over.md",
        "shared.md",
    ):
        world.put_as_agent(f"Wiki/{name}", rng.randbytes(1_500_000 if "bin" in name else 99))
    owner.sh("cd Wiki; mkdir d/empty; ln -s a.md d/link; chmod 700 d/a.md")
    before, first_id, start = owner.sh(TREE).stdout, world.stat("Wiki/d/a.md").id, world.store.now_ms()
    rogue, second = (world.agent(name, "Wiki", "editor", "guard=off") for name in ("rogue", "second"))
    rogue.sh("cd Wiki; rm -r d; echo x > over.md; echo y >> over.md; echo z > shared.md; mv moved gone")
    rogue.sh("mkdir Wiki/n; : > Wiki/n/f")
    second.sh("echo later >> Wiki/shared.md")
    planned = undo.undo(world.owner, "agent:rogue", start, dry_run=True)
    assert world.read("Wiki/over.md") == "x\ny\n"
    done = undo.undo(world.owner, "agent:rogue", start)
    assert planned == done
    assert done.skipped == {
        "Wiki/shared.md": "agent:second has changed it since; "
        "`undo --merge` takes out the actor's lines and keeps the rest"
    }
    assert world.read("Wiki/shared.md") == "z\nlater\n"
    restore.restore(world.owner, ("Wiki", "shared.md"), 1)
    assert owner.sh(TREE).stdout == before
    assert world.stat("Wiki/d/a.md").id == first_id


def test_restore_and_diff(world):
    world.put("Wiki/a.md", "a\nb\n")
    world.put("Wiki/a.md", "a\nc")
    assert revisions.diff(world.owner, NOTE).endswith(" a\n-b\n+c\n\\ No newline at end of file\n")
    world.grant("agent:scout", "Wiki", "editor,snapshot:restore")
    with pytest.raises(Denied):
        restore.restore(world.session("agent:scout"), NOTE, 1)
    with pytest.raises(Conflict):
        restore.restore(world.owner, NOTE, 1, expect=1)
    assert restore.restore(world.owner, NOTE, 1).revision == 3
    assert world.read("Wiki/a.md") == "a\nb\n"


def test_a_snapshot_can_be_browsed_and_restored_under_a_guard(world):
    for name in ("a.md", "d/b.md", "swap"):
        world.put(f"Wiki/{name}", name)
    scout = world.agent("scout", "Wiki", "*", "guard=off")
    before = scout.sh(TREE).stdout
    scout.sh("mkdir Wiki/.snapshots/monday")
    (name,) = os.listdir(scout / "Wiki/.snapshots")
    scout.sh("cd Wiki; echo x > a.md; rm -r d swap; mkdir swap new; : > swap/f")
    assert (
        scout.sh(f"cd Wiki/.snapshots/{name}; grep -r . | sort").stdout
        == "a.md:a.md\nd/b.md:d/b.md\nswap:swap\n"
    )
    with fails("EPERM"):
        (scout / "Wiki/.snapshots/monday/a.md").unlink()
    version = world.stat("Wiki").version
    world.put("Wiki/swap/f", "changed since")
    with pytest.raises(Conflict):
        snapshots.restore(world.owner, ("Wiki",), name, expect=version)
    snapshots.restore(world.owner, ("Wiki",), name, expect=world.stat("Wiki").version)
    assert scout.sh(TREE).stdout == before
    assert (scout / "Wiki/.revisions/a.md/2").read_text() == "x\n"


def test_a_snapshot_does_not_show_what_is_excluded(world):
    world.put("Wiki/a.md", "a")
    world.put("Wiki/Diary/day.md", "secret")
    name = snapshots.create(world.owner, ("Wiki",)).id
    scout = world.agent("scout", "Wiki", "*", exclude=["Wiki/Diary"])
    assert scout.sh(f"cd Wiki/.snapshots/{name}; find").stdout == ".\n./a.md\n"
    with fails("EACCES"):
        (scout / "Wiki/.snapshots/mine").mkdir()


def kept(world, path):
    return [event.revision for event in world.log(path) if event.kept]


def test_gc_keeps_what_is_recent_current_or_held(world):
    for number in range(1, 5):
        world.put("Wiki/a.md", f"revision {number}")
        if number == 2:
            snapshots.create(world.owner, ("Wiki",))
    writes.append(world.owner, NOTE, b" and more")
    assert maintenance.gc(world.store).revisions == 0
    assert maintenance.gc(world.store, keep_days=0, dry_run=True).revisions == 3
    assert kept(world, "Wiki/a.md") == [1, 2, 3, 4, 5]
    maintenance.gc(world.store, keep_days=0)
    assert kept(world, "Wiki/a.md") == [2, 5]
    assert revisions.open_revision(world.owner, NOTE, 5).read(0, 99) == b"revision 4 and more"
    with pytest.raises(NotFound):
        revisions.open_revision(world.owner, NOTE, 1)
    assert world.put("Wiki/a.md", "next").revision == 6


def test_purge_erases_a_secret_from_the_whole_store(world):
    mounted, secret = world.mount(), "hunter2xyzzy"
    mounted.sh("cd Memory; echo fine > a.md; echo $1 >> a.md; echo more >> a.md; cat .search/$1", secret)
    snapshot = snapshots.create(world.owner, ("Memory",)).id
    mounted.sh("cd Memory; cp a.md copy.md; rm copy.md; sed -i s/fine/good/ a.md; mv a.md b.md")
    with pytest.raises(InvalidInput):
        maintenance.purge(world.store, ("Memory", "b.md"), 1)
    assert maintenance.purge(world.store, ("Memory", "b.md")).still_current == ["Memory/b.md"]
    mounted.sh("cd Memory; sed -i /$1/d b.md", secret)
    assert maintenance.purge(world.store, ("Memory", "b.md")).still_current == []
    assert sh('grep -rlaE "$1" "$2"', "hunter2|xyzzy", world.store.folder, check=False).stdout == ""
    with fails("ENOENT"):
        (mounted / f"Memory/.snapshots/{snapshot}/a.md").read_text()
    assert world.read("Memory/b.md") == "good\nmore\n"
    assert [record.extra.get("type") for record in world.audit() if record.extra].count("content.purged") == 2


def test_every_revision_of_a_long_log_reads_back(world):
    world.put("Wiki/a.md", "")
    rng, states = random.Random(5), [b""]
    for number in range(600):
        tail = rng.randbytes(1_200_000 if number == 300 else rng.randrange(1, 200))
        writes.append(world.owner, NOTE, tail)
        states.append(states[-1] + tail)
    for revision in (2, 256, 257, 258, 301, 302, 303, 558, 559, 601):
        blob = revisions.open_revision(world.owner, NOTE, revision)
        assert blob.read(0, blob.size) == states[revision - 1]
