"""Where a change of grants, another writer or a file's past comes between a call's start and its end."""

import os

import pytest

from sharedosfs.admin.upkeep import maintenance
from sharedosfs.errors import Denied, Hidden, NotFound
from sharedosfs.gateway.history import restore, revisions, snapshots, undo
from sharedosfs.gateway.ops import reads, writes
from tests.world import eventually, fails, sh

pytestmark = pytest.mark.keywords_only

NOTE = ("Wiki", "a.md")


@pytest.mark.parametrize("call", [writes.replace, writes.append])
def test_a_revocation_while_content_arrives_stops_the_commit(world, call):
    world.put("Wiki/a.md", "old")
    grant = world.grant("agent:scout", "Wiki", "editor")

    def slow_content():
        world.revoke(grant)
        yield b"new"

    with pytest.raises(Denied):
        call(world.session("agent:scout"), NOTE, slow_content())
    assert world.read("Wiki/a.md") == "old"


def test_a_streamed_read_ends_with_its_grant(world):
    world.put("Wiki/a.md", "old")
    grant = world.grant("agent:scout", "Wiki", "read")
    with reads.opened(world.session("agent:scout"), NOTE) as (_, content):
        world.revoke(grant)
        with pytest.raises(Denied):
            content.read(0, 9)


def test_an_exclusion_holds_on_the_first_call_after_an_outside_rename(local_world):
    local_world.put("Wiki/Diary/a.md", "secret")
    local_world.grant("agent:scout", "Wiki", "*", exclude=["Wiki/Diary"])
    scout, old = local_world.session("agent:scout"), "Diary"
    for number, call in enumerate(
        [reads.read, revisions.diff, lambda s, path: writes.replace(s, path, b"x")]
    ):
        local_world.plain(f"Wiki/{old}").rename(local_world.plain(f"Wiki/{number}"))
        old = str(number)
        with pytest.raises(Denied):
            call(scout, ("Wiki", old, "a.md"))


def test_an_excluded_file_does_not_leak_through_an_editors_side_files(local_world):
    local_world.put("Wiki/a.md", "secret")
    scout = local_world.agent("scout", "Wiki", "*", exclude=["Wiki/a.md"])
    local_world.mount().sh("cd Wiki; cp a.md a.md~; cp a.md .a.md.swp; cp a.md tmp; mv tmp a.md")
    local_world.mount().sh("cd Wiki; echo all new text > draft; mv draft a.md")
    assert os.listdir(scout / "Wiki") == []
    # A copy is hidden as its original is. Of a draft that was like nothing, only the content is.
    for name, error in {"tmp": Hidden, "draft": NotFound}.items():
        with pytest.raises(error):
            revisions.open_revision(local_world.session("agent:scout"), ("Wiki", name), 1)


def test_a_revoked_agent_cannot_keep_a_path_reserved_and_its_refusals_are_logged(world):
    world.put("Wiki/a.md", "old")
    grant = world.grant("agent:scout", "Wiki", "editor")
    with (world.mount("agent:scout") / "Wiki/a.md").open("r+b", buffering=0) as held:
        world.revoke(grant)
        assert world.put("Wiki/a.md", "mine").revision == 2
        with fails("EACCES"):
            held.write(b"x")
    eventually(lambda: ("replace", "denied") in [(r.action, r.outcome) for r in world.audit("agent:scout")])


def test_appends_survive_a_save_that_was_opened_before_them(world):
    world.put("Wiki/a.md", "one\n")
    with (world.mount() / "Wiki/a.md").open("r+b", buffering=0) as file:
        writes.append(world.owner, NOTE, b"theirs\n")
        os.fstat(file.fileno())
        file.truncate(0)
        file.write(b"ONE\n")
        os.fsync(file.fileno())
        assert world.read("Wiki/a.md") == "ONE\ntheirs\n"
        file.write(b"TWO, and longer\n")
    assert world.read("Wiki/a.md") == "ONE\nTWO, and longer\ntheirs\n"


def test_making_a_file_gives_no_right_to_its_successor(world):
    with (world.agent("box", "Wiki", "create") / "Wiki/a.md").open("ab", buffering=0) as log:
        log.write(b"mine")
        world.put("Wiki/a.md", "theirs")
        with fails("EACCES"):
            log.write(b"!")
    assert world.read("Wiki/a.md") == "theirs"


def test_a_used_up_grant_sets_no_mode_and_shows_no_hash(local_world):
    local_world.put("Wiki/a.md", "1234")
    scout = local_world.agent("scout", "Wiki", "read,replace", max_uses=1)
    (scout / "Wiki/a.md").read_text()
    for refused in (lambda: (scout / "Wiki/a.md").chmod(0o777), lambda: scout.xattr("Wiki/a.md", "sha256")):
        with fails("EACCES"):
            refused()


def test_undo_never_leaves_a_moved_file_at_neither_name(world):
    for name in ("a.md", "x.db", "y.db", "p/.git/HEAD", "m.md"):
        world.put_as_agent(f"Wiki/{name}", name)
    start, rogue = world.store.now_ms(), world.agent("rogue", "Wiki", "editor", "guard=off")
    rogue.sh("cd Wiki; mv a.md b.md; mv x.db z.db; mv p q; rm -r q; echo 1 > m.md; echo 2 >> y.db; rm y.db")
    world.put("Wiki/a.md", "new")
    writes.append(world.owner, ("Wiki", "m.md"), b"owner\n")
    rogue.sh("echo 3 >> Wiki/m.md")
    done = undo.undo(world.owner, "agent:rogue", start)
    assert sorted(done.skipped) == ["Wiki/a.md", "Wiki/b.md", "Wiki/m.md"]
    found = {name: world.read(f"Wiki/{name}") for name in ("b.md", "x.db", "y.db", "p/.git/HEAD")}
    assert found == {"b.md": "a.md", "x.db": "x.db", "y.db": "y.db2\n", "p/.git/HEAD": "p/.git/HEAD"}


def test_a_note_that_leaves_a_folder_without_history_gains_one_before_it_is_overwritten(world):
    world.put("Wiki/node_modules/p/a.md", "kept")
    world.mount().sh("cd Wiki; mv node_modules/p notes")
    scout = world.agent("scout", "Wiki", "editor")
    with fails("ESTALE"):
        (scout / "Wiki/notes/a.md").write_text("blind")
    scout.sh("cat Wiki/notes/a.md; echo new > Wiki/notes/a.md")
    restore.restore(world.owner, ("Wiki", "notes", "a.md"), 1)
    assert world.read("Wiki/notes/a.md") == "kept"


def test_a_snapshot_restore_leaves_a_virtual_environment_whole(local_world):
    name = snapshots.create(local_world.owner, ("Wiki",)).id
    sh("mkdir -p .venv/bin; ln -s /bin/sh .venv/bin/python; : > .venv/cfg", cwd=local_world.plain("Wiki"))
    assert snapshots.restore(local_world.owner, ("Wiki",), name).removed == []


def test_purge_spares_notes_from_the_same_template_and_reaches_recovery(world):
    scout = world.agent("scout", "Wiki/a.md", "read,replace")
    for name in ("a.md", "b.md"):
        world.put(f"Wiki/{name}", "# Log\n")
        writes.append(world.owner, ("Wiki", name), name.encode())
    writes.delete(world.owner, ("Wiki", "b.md"))
    scout.sh("cd Wiki; echo secret > a.md.tmp; ! mv a.md.tmp a.md; echo secret > .a.md.swp")
    scout.unmount()
    assert maintenance.purge(world.store, NOTE).grown_from_copies == ["Wiki/b.md"]
    assert world.recoverable() == []
    restore.restore(world.owner, ("Wiki", "b.md"), 2)
    assert world.read("Wiki/b.md") == "# Log\nb.md"


def test_a_note_cannot_grow_past_what_history_keeps(world):
    world.put("Wiki/a.md", "old")
    with fails("EFBIG"):
        os.truncate(world.mount() / "Wiki/a.md", 1 << 40)
    assert (world.read("Wiki/a.md"), world.recoverable()) == ("old", [])


def test_a_revoked_reader_beside_a_writer_gets_an_error_and_not_the_end(world):
    world.put("Wiki/a.md", "old")
    grant = world.grant("agent:scout", "Wiki", "read,replace")
    note = world.agent("scout", "Wiki", "list") / "Wiki/a.md"
    with note.open("rb", buffering=0) as reader:
        with note.open("r+b", buffering=0):
            world.revoke(grant)
        assert note.stat().st_size == 0
        with fails("EACCES"):
            reader.read(9)
