"""Saves that are closed in quick succession share a commit, and count as saved meanwhile."""

import json
import os
import time

import pytest

from sharedosfs.admin.access import grants
from sharedosfs.admin.upkeep import maintenance, store_copy
from sharedosfs.errors import NotEmpty
from sharedosfs.gateway.ops import moves, writes
from tests.proof import patient
from tests.world import eventually, fails, sh

NAMES = ["a.md", "b.md", "c.md"]


@pytest.fixture
def waiting(world):
    """A mount with three closed saves that wait: a new file, an overwrite, and another new file."""
    world.put("Wiki/d/b.md", "old")
    world.put("Wiki/log", "")
    world.agents_grant = world.grant("agent:scout", "Wiki", "*")
    mounted = world.mount("agent:scout", "guard=off", prefix=patient.PREFIX)
    for name in NAMES:
        (mounted / "Wiki/d" / name).write_text(f"walrus {name}")
    os.statvfs(mounted)  # Queues behind the last release.
    assert commits(world) == []
    return mounted


def commits(world):
    """The names that the agent has changed, by commit. Unlike any reader, this asks no mount to publish."""
    by_time = {}
    with world.store.read() as catalog:
        for change in catalog.changes():
            if change.author == "agent:scout":
                by_time.setdefault(change.time_ns, []).append(change.path[-1])
    return list(by_time.values())


def sync_folder(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def test_each_has_its_own_revision_and_audit_record(world, waiting):
    assert [world.read(f"Wiki/d/{name}") for name in NAMES] == [f"walrus {name}" for name in NAMES]
    assert commits(world) == [NAMES]
    saved = [record for record in world.audit("agent:scout") if record.outcome == "succeeded"]
    assert [(record.action, record.path[-1], record.revision, record.pid) for record in saved] == [
        ("create", "a.md", 1, os.getpid()),
        ("replace", "b.md", 2, os.getpid()),
        ("create", "c.md", 1, os.getpid()),
    ]


def test_each_is_logged_under_the_process_that_wrote_it(world, waiting):
    pid = int(waiting.sh("echo x > Wiki/shell.md; echo $$").stdout)
    os.listdir(waiting / "Wiki")
    assert commits(world) == [[*NAMES, "shell.md"]]
    waiting.unmount()
    pids = {(record.action, record.path[-1]): record.pid for record in world.audit("agent:scout")}
    assert (pids["create", "shell.md"], pids["list", "Wiki"]) == (pid, os.getpid())


ASKING = {
    "an xattr": lambda m: m.xattr("Wiki/d/b.md", "revision") == "2",
    "opening": lambda m: (m / "Wiki/d/a.md").read_text() == "walrus a.md",
    "listing": lambda m: sorted(os.listdir(m / "Wiki/d")) == NAMES,
    "syncing the folder": lambda m: sync_folder(m / "Wiki/d") is None,
    "searching": lambda m: len(json.loads((m / "Wiki/.grep/walrus.json").read_text())["matches"]) == 3,
    "the guide": lambda m: m.errors() == "# no call has been refused\n",
    "unmounting": lambda m: m.unmount() is None,
}


@pytest.mark.plain_folders
@pytest.mark.parametrize("asking", ASKING)
def test_whatever_concerns_them_has_them_published(world, waiting, asking):
    assert ASKING[asking](waiting)
    assert commits(world) == [NAMES]
    assert world.plain("Wiki/d/c.md").read_text() == "walrus c.md"


@pytest.mark.plain_folders
@pytest.mark.parametrize(
    "change",
    ["echo x >> log", "rm log", "mv log d/e", "mkdir e", "chmod 600 log", "head -c 999999 /dev/zero > log"],
)
def test_a_later_change_comes_after_them(world, waiting, change):
    sh(f'cd "$1"/Wiki && {change}', waiting)
    first, *later = eventually(lambda: len(found := commits(world)) > 1 and found)
    assert first == NAMES and later


def test_they_outlive_a_crash(world, waiting):
    waiting.kill()
    assert [world.read(f"Wiki/d/{name}") for name in NAMES] == [f"walrus {name}" for name in NAMES]


def test_they_outlive_a_crash_with_their_modes_times_and_xattrs(world):
    world.put("Wiki/old.md", "old")
    mounted = world.mount(prefix=patient.PREFIX)
    for name, mode in {"old.md": 0o600, "new.sh": 0o755}.items():
        with (mounted / "Wiki" / name).open("wb", buffering=0) as file:
            file.write(b"new")
            os.fchmod(file.fileno(), mode)
            os.setxattr(file.fileno(), "user.colour", b"red")
            os.utime(file.fileno(), (1e9, 1e9))
    mounted.kill()
    other = world.mount()
    for name, mode in {"old.md": 0o600, "new.sh": 0o755}.items():
        file = other / "Wiki" / name
        assert (file.read_text(), file.stat().st_mode & 0o777, file.stat().st_mtime) == ("new", mode, 1e9)
        assert os.getxattr(file, "user.colour") == b"red"


def test_revoking_lets_them_land_first(world, waiting, monkeypatch):
    monkeypatch.setattr(grants, "LAST_SAVES_WAIT", 30)
    world.revoke(world.agents_grant)
    assert (commits(world), world.recoverable()) == ([NAMES], [])


def test_none_is_published_after_its_grant_is_revoked_and_none_is_lost(world, waiting, monkeypatch):
    # As for a mount that does not answer in time.
    monkeypatch.setattr(grants, "wait_for_closed_saves", lambda *_: None)
    world.revoke(world.agents_grant)
    assert sorted(world.recoverable()) == [(f"Wiki/d/{name}", f"walrus {name}".encode()) for name in NAMES]
    assert commits(world) == []


@pytest.mark.plain_folders
def test_one_that_is_refused_does_not_hold_the_others_back(world):
    world.put("Wiki/b.md", "old")
    mounted = world.mount(prefix=patient.PREFIX)
    for name in NAMES:
        (mounted / "Wiki" / name).write_text(name)
    world.plain("Wiki/b.md").write_text("from outside")
    assert "ESTALE Wiki/b.md" in mounted.errors()
    assert [world.read(f"Wiki/{name}") for name in NAMES] == ["a.md", "from outside", "c.md"]
    assert world.recoverable() == [("Wiki/b.md", b"b.md")]


@pytest.mark.plain_folders
def test_one_whose_plain_file_cannot_be_written_after_the_commit_is_kept(world, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        """if True:
        import os
        def rename(source, name, *, rename=os.rename, **folders):
            if name == b"b.md":
                raise OSError(5, "Input/output error")
            rename(source, name, **folders)
        os.rename = rename"""
    )
    search_path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    mounted = world.mount(prefix=patient.PREFIX, env={"PYTHONPATH": search_path})
    for name in NAMES:
        (mounted / "Wiki" / name).write_text(name)
    assert "Input/output error" in mounted.errors()
    assert sorted(os.listdir(mounted / "Wiki")) == sorted(os.listdir(world.plain("Wiki"))) == ["a.md", "c.md"]
    assert world.recoverable() == [("Wiki/b.md", b"b.md")]
    eventually(lambda: ("failed", ("Wiki", "b.md")) in [(each.outcome, each.path) for each in world.audit()])


def test_a_save_does_not_wait_past_its_grants_expiry(world):
    mounted = world.mount("agent:scout", prefix=patient.PREFIX)
    world.grant("agent:scout", "Wiki", "editor", expires_ms=(ends := world.store.now_ms() + 1900))
    (mounted / "Wiki/a.md").write_text("in time")
    time.sleep(max(0, ends - world.store.now_ms()) / 1000 + 0.1)
    with fails("ENOENT"):
        (mounted / "Wiki/a.md").read_text()
    assert world.read("Wiki/a.md") == "in time"


def test_a_temporary_file_named_after_a_waiting_one_is_private(world):
    world.grant("agent:scout", "Wiki", "reader,create,replace")
    mounted = world.mount("agent:scout", prefix=patient.PREFIX)
    (mounted / "Wiki/a.md").write_text("one")
    (mounted / "Wiki/a.md.Xy12Zq").write_text("two")
    assert world.names("Wiki") == ["a.md"]
    (mounted / "Wiki/a.md.Xy12Zq").rename(mounted / "Wiki/a.md")
    assert world.read("Wiki/a.md") == "two"


def test_unasked_they_are_published_all_the_same(world):
    mounted = world.agent("scout", "Wiki", "editor")
    mounted.sh("for n in $(seq 100); do echo $n > Wiki/$n; done")
    eventually(lambda: sum(map(len, commits(world))) == 100)
    assert [name for commit in commits(world) for name in commit] == [str(n) for n in range(1, 101)]


def test_a_copy_of_the_store_has_them(world, waiting, tmp_path):
    store_copy.copy(world.store, tmp_path / "copy")
    assert sorted(os.listdir(tmp_path / "copy/Wiki/d")) == NAMES


def test_purge_finds_a_copy_among_them(world, waiting):
    world.put("Raw/secret", "walrus a.md")
    world.put("Raw/secret", "gone")
    assert maintenance.purge(world.store, ("Raw", "secret")).still_current == ["Wiki/d/a.md"]


@pytest.mark.parametrize("how", ["delete", "move over"])
def test_a_folder_that_holds_one_is_not_empty(world, how):
    for name in "de":
        writes.make_folder(world.owner, ("Wiki", name))
    (world.mount(options="guard=off", prefix=patient.PREFIX) / "Wiki/d/a.md").write_text("closed")
    with pytest.raises(NotEmpty):
        if how == "delete":
            writes.delete(world.owner, ("Wiki", "d"))
        moves.move(world.owner, ("Wiki", "e"), ("Wiki", "d"), overwrite=True)
    assert world.read("Wiki/d/a.md") == "closed"


def test_of_two_unguarded_writers_the_last_to_close_wins(world):
    world.put("Wiki/a.md", "old")
    first, last = (world.mount(options="guard=off", prefix=prefix) for prefix in (patient.PREFIX, ()))
    with (last / "Wiki/a.md").open("w") as file:
        (first / "Wiki/a.md").write_text("first")
        os.statvfs(first)
        file.write("last")
        file.flush()
        os.fsync(file.fileno())
    assert world.read("Wiki/a.md") == "last"


def test_another_mount_finds_them_through_descriptors_that_it_holds(world):
    world.put("Wiki/log", "")
    here, there = world.mount(prefix=patient.PREFIX), world.mount()
    folder = os.open(there / "Wiki", os.O_RDONLY)
    with (there / "Wiki/log").open("ab", buffering=0) as log:
        (here / "Wiki/log").rename(here / "Wiki/log.1")
        (here / "Wiki/log").write_text("new\n")
        log.write(b"line\n")
    (here / "Wiki/a.md").write_text("closed")
    assert sorted(os.listdir(folder)) == ["a.md", "log", "log.1"]
    os.close(folder)
    assert world.read("Wiki/log") == "new\nline\n"


def test_a_waiting_save_is_a_revision_on_another_mount(world):
    here, there = world.mount(prefix=patient.PREFIX), world.mount()
    (here / "Wiki/a.md").write_text("first")
    assert (there / "Wiki/.revisions/a.md/1").read_text() == "first"
    folder = os.open(there / "Wiki/.revisions/a.md", os.O_PATH)
    try:
        (here / "Wiki/a.md").write_text("second")
        assert os.stat("2", dir_fd=folder).st_size == len("second")
    finally:
        os.close(folder)
