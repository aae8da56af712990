import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.world import require, sh

AWKWARD = 'my 100%n "$HOME" \\store'

# Overlays in a mount namespace of its own keep the real /sbin and /etc as they are.
PRIVATE_SYSTEM = """
set -eu
scratch=$1 store=$2 point=$3 python=$4
mountctl() { "$python" -m mountctl --store "$store" "$@"; }
mount -t tmpfs none "$scratch"
mount -t tmpfs none /run
for folder in /etc "$(realpath /sbin)"; do
    layer=$(mktemp -d -p "$scratch") && mkdir "$layer/upper" "$layer/work"
    mount -t overlay none -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" "$folder"
done
trap 'umount -lq "$point" || true' EXIT
mountctl install >/dev/null 2>&1
"""


@pytest.fixture
def as_root(cli, tmp_path, mount_point):
    require(os.geteuid() == 0 and not sh("unshare -m true", check=False).returncode, "needs root")
    (tmp_path / "layers").mkdir()
    cli.grant("agent:scout", "Wiki", "editor", "--except", "Wiki/Diary")
    places = (tmp_path / "layers", cli.store, mount_point, sys.executable)
    return lambda script: sh('unshare -m bash -c "$@"', PRIVATE_SYSTEM + script, "-", *places).stdout


def test_the_real_mount_command_and_fstab(as_root):
    output = as_root(r"""
        env -i /bin/mount -t fuse.sharedosfs "$store" "$point" -o actor=agent:scout
        ls "$point/Wiki"
        echo two >> "$point/Wiki/a.md"
        findmnt -no FSTYPE "$point"
        umount "$point"

        options=actor=agent:scout,ro,uid=4242,gid=4242,nofail,_netdev,noauto,x-systemd.automount
        printf '%s\n' "$store ${point// /\\040} fuse.sharedosfs $options 0 0" >> /etc/fstab
        mount "$point"
        mkdir /run/view && mount --bind "$point" /run/view
        as_user() { setpriv --reuid 4242 --regid 4242 --clear-groups "$@"; }
        as_user cat /run/view/Wiki/a.md
        as_user touch /run/view/Wiki/b.md 2>&1 | grep -o Read-only
        cat /run/view/Wiki/a.md 2>&1 | grep -o denied
        umount /run/view "$point"
    """)
    assert output.split() == ["a.md", "fuse.sharedosfs", "one", "two", "Read-only", "denied"]


def test_the_helper_has_the_exit_statuses_of_mount(as_root):
    output = as_root("""
        try() { mount -t fuse.sharedosfs "$@" "$point" 2>&1 && echo 0 || echo $?; }
        try -s -o acter=agent:scout "$store"
        try "$store/none"
        try --fake "$store"
        findmnt "$point" || echo unmounted
        mountctl install --remove >/dev/null
        find /sbin/ /etc/systemd -name '*sharedosfs*'
    """).splitlines()
    assert "unknown mount option 'acter" in output[0]
    assert "there is no store" in output[2]
    assert (output[1], *output[3:]) == ("1", "32", "0", "unmounted")


def analyze(*arguments, **environment):
    require(shutil.which("systemd-analyze"), "needs systemd")
    return sh('systemd-analyze --man=no "$@" 2>&1', *arguments, env=environment).stdout


def test_the_units_in_the_checkout_are_valid():
    assert analyze("verify", *(Path(__file__).parents[2] / "systemd").iterdir()) == ""


@pytest.mark.parametrize("user", [[], ["--user"]])
def test_systemd_reads_an_awkward_store_path_back_exactly(cli, tmp_path, monkeypatch, user):
    monkeypatch.setenv("XDG_CONFIG_HOME", "/config")
    cli.store = tmp_path / AWKWARD
    cli("install", *user, "--destdir", tmp_path / "top")
    units = [path for path in (tmp_path / "top").rglob("*sharedosfs*") if "sbin" not in path.parts]
    assert len(units) == (6 if user else 7)
    (tmp_path / "run").mkdir()
    assert analyze(*user, "verify", *units, XDG_RUNTIME_DIR=str(tmp_path / "run")) == ""
    dump = analyze(*user, "verify", *units, XDG_RUNTIME_DIR=str(tmp_path / "run"), SYSTEMD_LOG_LEVEL="debug")
    assert dump.count(f"Environment: SHAREDOSFS_STORE={cli.store}\n") >= 3
    assert user or f"What: {cli.store}\n" in dump


def test_remove_takes_away_what_was_installed_or_enabled_and_no_more(cli, tmp_path):
    units = tmp_path / "top/etc/systemd/system"
    for _ in range(2):
        cli("install", "--destdir", tmp_path / "top")
    (units / "multi-user.target.wants").mkdir()
    (units / "multi-user.target.wants/sharedosfs@scout.service").symlink_to(units / "sharedosfs@.service")
    (units / "sharedosfs-gc.timer").write_text("mine")
    assert "was not written by" in cli.fails(1, "install", "--destdir", tmp_path / "top")
    cli("install", "--remove", "--destdir", tmp_path / "top")
    assert [path for path in (tmp_path / "top").rglob("*") if not path.is_dir()] == [
        units / "sharedosfs-gc.timer"
    ]


def test_a_store_path_cannot_add_a_line_to_a_unit(cli, tmp_path):
    cli.store = tmp_path / "a\nExecStart=x"
    assert "cannot spell" in cli.fails(2, "install", "--destdir", tmp_path / "top")
    assert not (tmp_path / "top").exists()
