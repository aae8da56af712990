"""Starting a mount's process, and ending it. Imports little, since the process waits for this one's start."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from sharedosfs.errors import InvalidInput, NotFound, SharedOSError
from sharedosfs.fuse.options import MountOptions
from sharedosfs.fuse.process import kernel
from sharedosfs.fuse.process.kernel import (
    Mounted,
    is_disconnected,
    missing_requirements,
    mount_at,
    resolve_point,
)
from sharedosfs.platform import processes

Location = str | os.PathLike[str]
READY = "ready"
_EXIT_WAIT = 30.0


def start(store_folder: Location, mount_point: Location, options: MountOptions) -> int:
    """Start a mount in the background. Returns its process id once it serves."""
    if missing := missing_requirements():
        raise SharedOSError(missing[0])
    places = (os.path.abspath(os.path.expanduser(place)) for place in (store_folder, mount_point))
    daemon = subprocess.Popen(
        [sys.executable, "-P", "-m", "sharedosfs.fuse", *places, "--detached", json.dumps(options)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd="/",
        start_new_session=True,
        text=True,
        errors="replace",
    )
    assert daemon.stdout and daemon.stderr
    with daemon.stdout, daemon.stderr:
        if daemon.stdout.readline().strip() == READY:
            return daemon.pid
        message = daemon.stderr.read().strip() or "the mount's process ended before it served"
    raise (InvalidInput if daemon.wait() == InvalidInput.exit_status else SharedOSError)(message)


def unmount(mount_point: Location) -> None:
    """Returns once the mount's last saves and audit records are in the store."""
    point = resolve_point(mount_point)
    mounted = mount_at(point)
    if mounted is None:
        raise NotFound(f"no store is mounted at {point}; `mountctl status` lists the mounts")
    pid = daemon_of(mounted)
    try:
        process = None if pid is None else os.pidfd_open(pid)
    except ProcessLookupError:
        process = None
    try:
        kernel.detach(mounted, force=process is None and is_disconnected(point))
        if process is not None:
            # A sandbox's copy of the mount table would keep the mount's process waiting.
            with suppress(OSError):
                signal.pidfd_send_signal(process, signal.SIGTERM)
            select.select([process], [], [], _EXIT_WAIT)
    finally:
        if process is not None:
            os.close(process)


def daemon_of(mounted: Mounted) -> int | None:
    from sharedosfs.store.store import Store

    with suppress(SharedOSError, OSError), Store.open(mounted.store, upgrade=False) as store:
        for peer in store.engine.peers.live():
            here = (peer.host, peer.mount_point) == (socket.gethostname(), str(mounted.mount_point))
            if here and processes.is_running(peer.pid):
                return peer.pid
    return None
