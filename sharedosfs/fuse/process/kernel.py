"""Finding, attaching and detaching FUSE mounts."""

import errno
import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sharedosfs.errors import Busy, SharedOSError
from sharedosfs.fuse.options import MountOptions
from sharedosfs.platform import mount_calls, mount_table
from sharedosfs.platform.mount_table import FILESYSTEM_TYPE

_DEVICE, _HELPER = "/dev/fuse", "fusermount3"


class Mounted(NamedTuple):
    store: Path
    mount_point: Path
    #: The mount's number in /sys/fs/fuse/connections.
    connection: int


def our_mounts() -> list[Mounted]:
    ours = mount_table.our_mounts(mount_table.read_mounts())
    return [Mounted(Path(each.source), each.point, int(each.device.partition(":")[2])) for each in ours]


def missing_requirements() -> list[str]:
    missing = []
    if not os.path.exists(_DEVICE):
        missing.append(
            f"{_DEVICE} is missing; run `sudo modprobe fuse`, or give a container --device {_DEVICE}"
        )
    elif not os.access(_DEVICE, os.R_OK | os.W_OK):
        missing.append(f"you may not open {_DEVICE}; run `sudo chmod 666 {_DEVICE}`, its usual mode")
    if os.geteuid() != 0 and shutil.which(_HELPER) is None:
        missing.append(f"{_HELPER} is not installed; run `sudo apt install fuse3`")
    return missing


def attach(store: Path, mount_point: Path, options: MountOptions, uid: int, gid: int) -> int:
    """Mount, and return the descriptor on which requests arrive. The kernel admits only `uid` with `gid`."""
    if os.geteuid() != 0:
        return _attach_as_user(store, mount_point, options)
    try:
        device = os.open(_DEVICE, os.O_RDWR)
    except OSError as error:
        raise SharedOSError(f"cannot open {_DEVICE}: {error.strerror}; run `sudo modprobe fuse`") from None
    data = f"fd={device},rootmode=40000,user_id={uid},group_id={gid}"
    try:
        mount_calls.mount(
            store, mount_point, FILESYSTEM_TYPE, data, read_only=options.read_only, no_exec=options.no_exec
        )
    except OSError as error:
        os.close(device)
        raise SharedOSError(
            f"cannot mount at {mount_point}: {error.strerror}; a container needs CAP_SYS_ADMIN"
        ) from None
    return device


def _attach_as_user(store: Path, mount_point: Path, options: MountOptions) -> int:
    """fusermount3 mounts, then sends the descriptor back over a socket."""
    source = re.sub(r"([,\\])", r"\\\1", str(store))
    flags = ["nosuid", "nodev", "noatime", "subtype=sharedosfs", f"fsname={source}"]
    flags += [flag for flag, wanted in (("ro", options.read_only), ("noexec", options.no_exec)) if wanted]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        _run_helper(["-o", ",".join(flags)], mount_point, theirs.fileno())
        device = socket.recv_fds(ours, 1, 1)[1][0]
    os.set_inheritable(device, False)
    return device


def detach(mounted: Mounted, *, force: bool = False) -> None:
    """With `force`, also when it is in use: whoever waits on the mount gets an error."""
    if force:
        with suppress(OSError):
            Path(f"/sys/fs/fuse/connections/{mounted.connection}/abort").write_text("1")
    if os.geteuid() != 0:
        _run_helper(["-uz" if force else "-u"], mounted.mount_point)
        return
    try:
        mount_calls.unmount(mounted.mount_point, force=force)
    except OSError as error:
        raise _failure(mounted.mount_point, str(error.strerror)) from None


def _run_helper(arguments: list[str], mount_point: Path, channel: int | None = None) -> None:
    try:
        done = subprocess.run(
            [_HELPER, *arguments, "--", mount_point],
            env={**os.environ, "_FUSE_COMMFD": str(channel), "LC_ALL": "C"},
            pass_fds=() if channel is None else (channel,),
            capture_output=True,
            text=True,
            errors="replace",
        )
    except FileNotFoundError:
        raise SharedOSError(f"{_HELPER} is not installed; run `sudo apt install fuse3`") from None
    if done.returncode:
        raise _failure(mount_point, done.stderr.strip())


def _failure(mount_point: Path, reason: str) -> SharedOSError:
    if os.strerror(errno.EBUSY) in reason:
        return Busy(f"{mount_point} is in use; leave it in every shell and close its files, then try again")
    return SharedOSError(f"cannot change the mount at {mount_point}: {reason}")


def resolve_point(mount_point: str | os.PathLike[str]) -> Path:
    """Without touching the folder itself if it is one of our mounts, which may be dead or stopped."""
    given = Path(os.path.abspath(os.path.expanduser(mount_point)))
    point = given.parent.resolve() / given.name
    return point if mount_at(point) else point.resolve()


def mount_at(point: Path) -> Mounted | None:
    return next((mounted for mounted in reversed(our_mounts()) if mounted.mount_point == point), None)


def is_disconnected(point: Path) -> bool:
    try:
        os.close(os.open(point, os.O_RDONLY | os.O_DIRECTORY))
    except OSError as error:
        # A mount for another user refuses us before the kernel notices that it is dead.
        return isinstance(error, PermissionError) or error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    return False
