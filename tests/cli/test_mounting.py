import os
import re
import signal
import socket
import subprocess

import pytest

from tests.world import eventually, require, sh


def mount(cli, *arguments):
    result = cli.process("mount", *arguments)
    assert (result.returncode, result.stderr) == (0, "")


def test_mount_revoke_and_umount(cli, mount_point):
    grant = cli.grant("agent:a,b", "Wiki", "editor", "--except", "Wiki/Diary")
    mount(cli, mount_point, "--as", "agent:a,b", "-o", "ro")
    assert os.listdir(mount_point / "Wiki") == ["a.md"]
    with pytest.raises(OSError, match="Read-only"):
        (mount_point / "Wiki/b.md").touch()
    (about,) = cli.json("status")["mounts"]
    assert (about["mountPoint"], about["actor"], about["enforced"]) == (str(mount_point), "agent:a,b", False)
    assert "only a guard rail" in cli("doctor")
    assert not (mount_point / "Wiki/Diary").exists()
    with (mount_point / "Wiki/a.md").open("rb", buffering=0) as note:
        assert note.read(1) == b"o"
        cli("revoke", grant)
        with pytest.raises(PermissionError):
            note.read(1)
    cli("umount", mount_point)
    assert not os.path.ismount(mount_point)
    (lookup,) = cli.lines("audit", "--denied", "--path", "Wiki/Diary")
    assert (lookup["type"], lookup["metadata"]["consumed"]) == ("authorization.checked", False)
    assert "no store is mounted" in cli.fails(1, "umount", mount_point)


def test_a_save_through_a_mount_is_one_decision_and_one_result(cli, mount_point):
    cli.grant("agent:scout", "Wiki", "append")
    mount(cli, mount_point, "--as", "agent:scout")
    sh('echo two >> "$1"', mount_point / "Wiki/a.md")
    cli("umount", mount_point)
    events = [event for event in cli.lines("audit") if event.get("action") == "append"]
    assert [event["outcome"] for event in events] == ["allowed", "succeeded"]


def test_revoke_names_a_mount_that_stays_silent(cli, mount_point):
    grant = cli.grant("agent:scout", "Wiki", "reader")
    mount(cli, mount_point, "--as", "agent:scout")
    pid = cli.json("status")["mounts"][0]["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        assert f"{mount_point} (pid {pid}" in cli.fails(1, "revoke", grant)
    finally:
        os.kill(pid, signal.SIGCONT)
    cli.fails(3, "read", "Wiki/a.md", "--as", "agent:scout")


def test_recover_returns_what_a_killed_mount_had_accepted(cli, mount_point):
    mount(cli, mount_point)
    pid = cli.json("status")["mounts"][0]["pid"]
    with pytest.raises(OSError), (mount_point / "Wiki/b.md").open("wb", buffering=0) as note:
        note.write(b"half a thought")
        os.kill(pid, signal.SIGKILL)
    (kept,) = eventually(lambda: cli.json("recover"))
    assert "14 bytes" in cli("doctor")
    assert cli.json("recover", "--as", "agent:other") == []
    assert cli("recover", kept["id"]) == "half a thought"
    cli("recover", kept["id"], "--discard")
    assert cli("recover") == "nothing to recover\n"
    cli("umount", mount_point)


def test_grants_bind_another_user_only_if_it_cannot_open_the_folders(cli, mount_point):
    require(os.geteuid() == 0, "only root mounts for another user")
    cli.store.chmod(0o700)
    mount(cli, mount_point, "--as", "agent:scout", "-o", "uid=4242,gid=4242")
    assert "grants are enforced, since user 4242" in cli("doctor")


def test_a_foreground_mount_tells_systemd_when_it_serves(cli, mount_point):
    name = f"sharedosfs-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("\0" + name)
        listener.settimeout(60)
        command = cli.command("mount", "--foreground", "-o", "", "--", mount_point)
        with subprocess.Popen(command, env=os.environ | {"NOTIFY_SOCKET": "@" + name}) as service:
            try:
                assert listener.recv(100) == b"READY=1"
                assert (mount_point / "Wiki/a.md").read_text() == "one\n"
            finally:
                service.terminate()
    assert (service.returncode, os.path.ismount(mount_point)) == (0, False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "acter=agent:x"], "unknown mount option 'acter"),
        (["-o", "actor=robot:x"], "unknown actor kind"),
        (["-o", "actor=agent:x", "--as", "agent:y"], "disagrees"),
    ],
)
def test_bad_options_mount_nothing(cli, mount_point, arguments, cause):
    assert cause in cli.fails(2, "mount", mount_point, *arguments)
    assert not os.path.ismount(mount_point)


def test_a_mount_point_inside_a_root_and_a_missing_store(cli, mount_point):
    assert "inside the root Wiki" in cli.fails(2, "mount", cli.store / "Wiki/here")
    assert not (cli.store / "Wiki/here").exists()
    assert "mountctl init" in cli.fails(1, "mount", mount_point, "--store", cli.store / "none")


@pytest.mark.parametrize(
    ("machine", "cause"),
    [("--dev /dev", "modprobe fuse"), ("--unshare-user --uid 1000 --setenv PATH /none", "apt install fuse3")],
)
def test_a_machine_without_fuse_is_told_what_to_install(cli, mount_point, machine, cause):
    sandbox = f"bwrap --dev-bind / / {machine}"
    require(sh(f"{sandbox} /bin/true", check=False).returncode == 0, "bubblewrap cannot run here")
    refused = sh(f'{sandbox} "$@"', *cli.command("mount", mount_point), check=False)
    assert (refused.returncode, refused.stderr.count("\n"), cause in refused.stderr) == (1, 1, True)
    assert cause in sh(f'{sandbox} "$@"', *cli.command("doctor"), check=False).stdout


@pytest.mark.parametrize("adopt", [False, True])
@pytest.mark.usefixtures("mount_point")
def test_demo(cli, tmp_path, adopt):
    note = tmp_path / "my 100% notes/it's $(a) heron.md"
    note.parent.mkdir()
    note.write_text("A heron stood in the pond.\n")
    before = [(path, path.stat().st_mtime_ns) for path in (note.parent, *note.parent.iterdir())]
    result = cli.process("demo", *[note.parent] * adopt, env=os.environ | {"TMPDIR": str(tmp_path)})
    try:
        assert result.returncode == 0, result.stdout + result.stderr
        assert (f"Notes/{note.name}:1: " if adopt else "Wiki/Bicycle.md:") in result.stdout
        assert re.search(r"\n2 .* agent:scout .* append\n", result.stdout)
        assert "agent:scout denied delete Memory/MEMORY.md" in result.stdout
        assert sorted(re.findall(r"(landed|held) +(edit|delete) .* (\w+/\S+)", result.stdout)) == [
            ("held", "edit", "Wiki/Bread.md"),
            ("landed", "delete", "Wiki/Bicycle.md"),
            ("landed", "edit", "Memory/MEMORY.md"),
            ("landed", "edit", "Wiki/Garden.md"),
        ]
        assert "mountctl console" in result.stdout and "surprise" not in result.stdout
        assert [(path, path.stat().st_mtime_ns) for path in (note.parent, *note.parent.iterdir())] == before
        sh(result.stdout.splitlines()[-1])
        assert not list(tmp_path.glob("sharedosfs-demo-*"))
    finally:
        for left in tmp_path.glob("sharedosfs-demo-*"):
            sh('fusermount3 -uzq "$1"', left / "scout", check=False)
