"""Being a mount's process: checking the mount point, attaching, and serving until the end."""

import os
import pwd
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sharedosfs.errors import AlreadyExists, InvalidInput, SharedOSError
from sharedosfs.fuse.options import MountOptions
from sharedosfs.fuse.process import kernel
from sharedosfs.fuse.process.kernel import is_disconnected, missing_requirements, mount_at, resolve_point
from sharedosfs.fuse.process.launch import Location, daemon_of
from sharedosfs.store.settings import STATE_FOLDER
from sharedosfs.store.store import Store


def serve(
    store_folder: Location,
    mount_point: Location,
    options: MountOptions,
    ready: Callable[[], None],
    *,
    lifeline: int | None = None,
    sandboxed: bool = False,
) -> None:
    """Mount and serve until unmounted, sent SIGTERM, or the `lifeline` pipe ends."""
    if (
        options.uid is not None
        and os.geteuid() != 0
        and (options.uid, options.gid) != (os.getuid(), os.getgid())
    ):
        raise InvalidInput("only root may mount for another user; leave out uid= and gid=, or use sudo")
    if missing := missing_requirements():
        raise SharedOSError(missing[0])
    uid, gid = (os.getuid(), os.getgid()) if options.uid is None else (options.uid, options.gid or 0)
    point = resolve_point(mount_point)
    from sharedosfs.fuse.process.daemon import Daemon

    _become_owner_of(Path(store_folder).expanduser() / STATE_FOLDER)
    with Store.open(store_folder) as store:
        _check_mount_point(store, point)
        _clear_dead_mount(point)
        with (
            Daemon(store, point, options, uid, gid, sandboxed) as daemon,
            _attached(store, point, options, uid, gid) as device,
        ):
            daemon.run(device, ready, lifeline)


@contextmanager
def _attached(store: Store, point: Path, options: MountOptions, uid: int, gid: int) -> Iterator[int]:
    try:
        point.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SharedOSError(
            f"cannot use {point} as a mount point: {error.strerror}; name an empty folder"
        ) from None
    with _as_mounter():
        device = kernel.attach(store.folder, point, options, uid, gid)
    mounted = mount_at(point)
    try:
        yield device
    finally:
        # After an unmount the connection's number may be another mount's.
        if mounted and _is_connected(device) and mounted == mount_at(point):
            with _as_mounter(), suppress(SharedOSError):
                kernel.detach(mounted, force=True)


def _is_connected(device: int) -> bool:
    poller = select.poll()
    poller.register(device, 0)
    return not poller.poll(0)


def _check_mount_point(store: Store, point: Path) -> None:
    """A mount that covered or lay in its own files would wait on itself for ever."""
    folders = {f"the root {name}": root.folder.resolve() for name, root in store.roots.items() if root.folder}
    for what, folder in (folders | {"the store's state folder": store.state}).items():
        if point.is_relative_to(folder) or folder.is_relative_to(point):
            relation = "is inside" if point.is_relative_to(folder) else "would cover"
            raise InvalidInput(
                f"the mount point {point} {relation} {what} ({folder}); choose a folder elsewhere"
            )


def _clear_dead_mount(point: Path) -> None:
    while mounted := mount_at(point):
        if daemon_of(mounted) is not None or not is_disconnected(point):
            raise AlreadyExists(f"a store is mounted at {point} already; run `mountctl umount` on it first")
        with _as_mounter():
            kernel.detach(mounted, force=True)


def _become_owner_of(state: Path) -> None:
    """Root serves another user's store as that user, so that its files stay theirs and lend no privilege."""
    with suppress(FileNotFoundError, NotADirectoryError):
        owner = state.stat() if os.geteuid() == 0 else None
        if owner and owner.st_uid != 0:
            groups = [owner.st_gid]
            with suppress(KeyError):
                user = pwd.getpwuid(owner.st_uid)
                groups = os.getgrouplist(user.pw_name, owner.st_gid)
                os.environ["HOME"] = user.pw_dir
            os.setgroups(groups)
            os.setresgid(owner.st_gid, owner.st_gid, owner.st_gid)
            os.setresuid(owner.st_uid, owner.st_uid, 0)


@contextmanager
def _as_mounter() -> Iterator[None]:
    _, effective, saved = os.getresuid()
    os.seteuid(saved)
    try:
        yield
    finally:
        os.seteuid(effective)
