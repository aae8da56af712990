"""What Linux tells of processes, through /proc and its own system calls."""

import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")
_CREDENTIALS = struct.Struct("3i")


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def lower_session_priority(niceness: int) -> None:
    """Where the kernel shares the processor by session, a process's own niceness counts for little."""
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(niceness))


def is_stopped(pid: int) -> bool:
    try:
        status = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return False
    return status.rpartition(b")")[2].split()[0] == b"T"


def is_running(pid: int) -> bool:
    """False for a zombie too, which has no executable."""
    return os.path.exists(f"/proc/{pid}/exe")


def process_of_thread(thread: int) -> tuple[int, str]:
    """The id and name of a thread's process. If it has ended, the thread's own id and no name."""
    try:
        with open(f"/proc/{thread}/status", "rb", buffering=0) as status:
            lines = status.read(256).decode(errors="replace").split("\n")
        pid = next(int(line.removeprefix("Tgid:")) for line in lines if line.startswith("Tgid:"))
    except (OSError, StopIteration):
        return thread, ""
    return pid, lines[0].removeprefix("Name:\t")


def second_process_below(parent: int) -> int | None:
    """The grandchild of `parent` that has number 2 in its own PID namespace."""
    parents, seconds = {}, []
    for file in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            fields = {name: rest for name, *rest in map(bytes.split, file.read_bytes().splitlines())}
            parents[pid := int(file.parent.name)] = int(fields[b"PPid:"][0])
            if fields[b"NSpid:"][-1] == b"2":
                seconds.append(pid)
    return next((pid for pid in seconds if parents.get(parents[pid]) == parent), None)


def pid_of_peer(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, _uid, _gid = _CREDENTIALS.unpack(credentials)
    return int(pid)


def pid_of_lock_holder(descriptor: int) -> int:
    """Who holds a POSIX lock on the file; 0 for nobody, or for a process in another namespace."""
    asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    *_, pid = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, asked))
    return int(pid)


def release_freed_memory() -> None:
    """glibc keeps what a burst of large allocations has freed, unless it is told. musl has no such call."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
