"""The system calls that a sandbox needs beyond bubblewrap's."""

import ctypes
import errno
import os
import platform
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sharedosfs.errors import SharedOSError
from sharedosfs.platform.mount_calls import checked, libc

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_BIND, _MS_REC, _MS_PRIVATE, _MNT_DETACH = 1, 0x1000, 0x4000, 0x40000, 2
_PR_SET_NO_NEW_PRIVS, _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 38, 47, 2
_CAP_NET_ADMIN, _CAP_SYS_ADMIN, _CAPABILITY_VERSION_3 = 12, 21, 0x20080522
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_ASK_VERSION, _LANDLOCK_WITH_SCOPES = 1, 6
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2

_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
# For each machine, every (audit architecture, number) by which a process can call ioctl.
_IOCTLS = {
    "x86_64": [(0xC000003E, 16), (0xC000003E, 0x40000000 + 514), (0x40000003, 54)],
    "aarch64": [(0xC00000B7, 29), (0x40000028, 54)],
}


def _prctl(*arguments: int) -> None:
    checked(libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0)[:5])))


def freeze_mounts() -> None:
    """Give this process, which must have one thread, a mount table that nothing else can change or see.

    bubblewrap alone lets the host's later mounts appear in the sandbox, the owner's mount of the store among
    them. And a mount made in here ends with the last process in here, however that dies.
    """
    uid, gid = os.geteuid(), os.getegid()
    try:
        checked(libc.unshare(_CLONE_NEWNS | (_CLONE_NEWUSER if uid else 0)))
        if uid:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
            Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
        checked(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None))
    except OSError as error:
        raise SharedOSError(
            f"cannot make a sandbox, as this system does not allow user namespaces ({error.strerror}). "
            "On Ubuntu, `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0` allows them; "
            "`mountctl mcp` needs none"
        ) from None


def cover_folder(folder: Path) -> None:
    """After `freeze_mounts`: put an empty folder over this one, without a call to its filesystem."""
    checked(libc.mount(b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(_MS_RDONLY), b"mode=755"))


def cover_files(files: Iterable[Path]) -> None:
    """Between fork and exec, after `freeze_mounts`: hide these from the new program alone.

    Sockets come and go, and bubblewrap would fail on one that has gone, or make a file in its place.
    """
    checked(libc.unshare(_CLONE_NEWNS))
    for file in files:
        with suppress(FileNotFoundError):
            checked(libc.mount(os.devnull.encode(), bytes(file), None, ctypes.c_ulong(_MS_BIND), None))


@contextmanager
def private_folder() -> Iterator[Path]:
    """After `freeze_mounts`: a folder that looks empty to other processes, and ends with all mounts in it."""
    folder = tempfile.mkdtemp(prefix="sharedosfs-run-", dir="/tmp")
    try:
        checked(libc.mount(b"tmpfs", folder.encode(), b"tmpfs", ctypes.c_ulong(0), b"mode=700"))
        yield Path(folder)
    finally:
        libc.umount2(folder.encode(), _MNT_DETACH)
        os.rmdir(folder)


def pass_on_rights() -> None:
    """Between fork and exec, after `freeze_mounts`: let the new program set up our own namespaces."""
    if os.geteuid():
        header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
        sets = (ctypes.c_uint32 * 6)(*[1 << _CAP_SYS_ADMIN | 1 << _CAP_NET_ADMIN] * 3)
        checked(libc.capset(header, sets))
        for capability in (_CAP_SYS_ADMIN, _CAP_NET_ADMIN):
            _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, capability)


def can_scope() -> bool:
    version = libc.syscall(_LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), _LANDLOCK_ASK_VERSION)
    return bool(version >= _LANDLOCK_WITH_SCOPES)


def scope_to_descendants() -> None:
    """Between fork and exec: no abstract socket or signal reaches a process outside the new program's."""
    rules = struct.pack("QQQ", 0, 0, _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS)
    ruleset = checked(libc.syscall(_LANDLOCK_CREATE_RULESET, rules, ctypes.c_size_t(len(rules)), 0))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    checked(libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def terminal_filter() -> bytes | None:
    """A seccomp program that stops a command from typing into the caller's shell. None on other machines."""
    if platform.machine() not in _IOCTLS:
        return None
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    number_at, architecture_at, request_at = 0, 4, 24
    allow, refuse = 0x7FFF0000, 0x00050000 | errno.EPERM
    program = []
    for architecture, number in _IOCTLS[platform.machine()]:
        program += [
            (load, 0, 0, architecture_at),
            (jump_if_equal, 0, 6, architecture),
            (load, 0, 0, number_at),
            (jump_if_equal, 0, 4, number),
            (load, 0, 0, request_at),
            (jump_if_equal, 1, 0, _TIOCSTI),
            (jump_if_equal, 0, 1, _TIOCLINUX),
            (give, 0, 0, refuse),
        ]
    return b"".join(struct.pack("HBBI", *step) for step in (*program, (give, 0, 0, allow)))
