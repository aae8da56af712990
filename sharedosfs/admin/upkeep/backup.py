"""Keeps a whole copy of a store up to date in a folder."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sharedosfs.admin.upkeep import backup_record
from sharedosfs.admin.upkeep.backup_record import BackupRecord
from sharedosfs.admin.upkeep.store_copy import check_outside, settle
from sharedosfs.errors import AlreadyExists, Busy, InvalidInput, SharedOSError, Unavailable
from sharedosfs.policy.paths import printable
from sharedosfs.store.copy import BACKUP_MARK, copy_store, settings_for
from sharedosfs.store.copy_folders import remember_copy_folders
from sharedosfs.store.copy_update import update_copy
from sharedosfs.store.engine import Reader
from sharedosfs.store.records import pack, unpack
from sharedosfs.store.settings import STATE_FOLDER, load_settings, save_settings, settings_file
from sharedosfs.store.store import Store, open_engine

#: In a backup's state folder, from its start. It names the store, and is locked while the backup is in use.
OWNER_FILE = Path(STATE_FOLDER, "backup-of")


class Mark(NamedTuple):
    """What a finished backup says of its source."""

    store: str
    #: Where each adopted root was.
    roots: dict[str, str]
    time_ms: int

    @classmethod
    def of(cls, reader: Reader) -> "Mark | None":
        row = reader.get("meta", BACKUP_MARK)
        return cls(*unpack(row)) if row else None


class BackedUp(NamedTuple):
    folder: Path
    #: How many paths were copied or removed.
    paths: int
    unsettled: list[str]


def back_up(
    store: Store, folder: Path | None, then: str | None = None, *, allow_empty: bool = False
) -> BackedUp:
    """Both `folder` and `then` are remembered. A failure is recorded, for `status` and `watch`."""
    known = backup_record.load(store.folder)
    target = folder.expanduser().resolve() if folder else Path(known.folder) if known else None
    if target is None:
        raise InvalidInput("no backup folder is known yet; name one, as in `mountctl backup /mnt/disk/notes`")
    is_known = known is not None and known.folder == str(target)
    record = known if known and is_known else BackupRecord(str(target), str(mount_point_of(target)))
    record = record if then is None else record._replace(then=then)
    try:
        _check_place(store, target, record, is_named=folder is not None)
        with using(target, _identity(store)):
            done = _update(store, target, allow_empty)
            record, is_known = record._replace(done_ms=store.now_ms(), failure=""), True
            backup_record.save(store.folder, record)
            _run_after(record.then, target)
    except (SharedOSError, OSError) as error:
        if is_known and not isinstance(error, Busy):
            with suppress(OSError):
                backup_record.save(
                    store.folder, record._replace(failure=str(error), failed_ms=store.now_ms())
                )
        raise
    return done


@contextmanager
def using(folder: Path, identity: str | None = None) -> Iterator[None]:
    """Keeps other backups and restores out. With a store's `identity`, the folder is made that store's."""
    file = folder / OWNER_FILE
    if identity and not file.exists():
        # A killed first run may have left the state folder, empty.
        names = set(os.listdir(folder)) - {"lost+found"} if folder.exists() else set()
        if names and (names != {STATE_FOLDER} or os.listdir(file.parent)):
            raise AlreadyExists(f"{folder} holds something else; name a new or empty folder for the backup")
        folder.mkdir(0o700, exist_ok=True)
        file.parent.mkdir(0o700, exist_ok=True)
    with file.open("a+" if identity else "r") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy(f"another backup or restore is using {folder}; wait for it to end") from None
        lock.seek(0)
        if identity and not (owner := lock.read()):
            print(identity, end="", file=lock, flush=True)
        elif identity and owner != identity:
            raise AlreadyExists(f"{folder} holds the backup of another store; name another folder")
        yield


@contextmanager
def opened(folder: Path) -> Iterator[Store]:
    """As it is, without an upgrade or a look at its plain files."""
    settings = load_settings(folder)
    with (
        closing(open_engine(folder, settings)) as engine,
        closing((backup := Store(folder, settings, engine)).drafts),
    ):
        # Taking the lock finishes the commit of an update that was killed.
        with engine.tree.locked():
            pass
        yield backup


def _identity(store: Store) -> str:
    with store.read() as catalog:
        return catalog.change(1).id


def _check_place(store: Store, target: Path, record: BackupRecord, *, is_named: bool) -> None:
    check_outside(store, target)
    if store.folder.is_relative_to(target) or target.is_relative_to(store.state):
        raise InvalidInput(f"{target} holds the store, or is part of it; choose a folder elsewhere")
    if (target / OWNER_FILE).exists():
        return
    with suppress(OSError):
        listed = (line.split() for line in Path("/etc/fstab").read_text().splitlines() if line[:1] != "#")
        for point in (Path(fields[1].replace("\\040", " ")) for fields in listed if len(fields) > 2):
            if target.is_relative_to(point) and not os.path.ismount(point):
                raise Unavailable(f"the disk at {point} is not mounted; mount it, then back up again")
    if not target.parent.is_dir() or str(mount_point_of(target)) != record.mount_point:
        raise Unavailable(f"{target} is not there; mount its disk, or make the folder that is to hold it")
    if not is_named:
        raise Unavailable(f"the backup in {target} is gone; mount its disk, or name the folder to begin anew")


def mount_point_of(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if os.path.ismount(each))


def _update(store: Store, target: Path, allow_empty: bool) -> BackedUp:
    remember_copy_folders(store.folder, [target])
    settle(store)
    adopted = {
        name: str(root.folder)
        for name, root in store.roots.items()
        if root.folder and root.folder.parent != store.folder
    }
    mark = pack(Mark(str(store.folder), adopted, store.now_ms()))
    if not settings_file(target).exists():
        _clear_unfinished(target)
        Store.create(target).close()
    with opened(target) as backup, backup.read() as copy:
        is_finished = Mark.of(copy.reader) is not None
        with store.read() as catalog:
            emptied = [
                name for name in store.roots if catalog.is_empty((name,)) and not copy.is_empty((name,))
            ]
    if not is_finished:
        copied = copy_store(store, target, mark)
        return BackedUp(target, copied.files, list(copied.unsettled))
    if emptied and not allow_empty:
        raise Unavailable(
            f"the root {printable(emptied[0])} is empty now, and the backup was left as it is; bring "
            "its files back, or if you have deleted them all, add --allow-empty"
        )
    old = load_settings(target)
    settings = settings_for(store.settings, old, target)
    for root in settings.roots.values():
        assert root.folder
        root.folder.mkdir(exist_ok=True)
    if settings != old:
        save_settings(target, settings._replace(roots={**old.roots, **settings.roots}))
    with opened(target) as backup:
        updated = update_copy(store, backup, mark)
    save_settings(target, settings)
    return BackedUp(target, *updated)


def _clear_unfinished(target: Path) -> None:
    """A first run may have been killed while it made the empty store."""
    for place in (target / STATE_FOLDER).iterdir():
        if place != target / OWNER_FILE:
            shutil.rmtree(place) if place.is_dir() else place.unlink()


def _run_after(command: str, folder: Path) -> None:
    environment = {**os.environ, "SHAREDOSFS_BACKUP": str(folder)}
    if command and (status := subprocess.call(command, shell=True, cwd=folder, env=environment, stdout=2)):
        raise SharedOSError(f"the copy is up to date, but `{printable(command)}` ended with status {status}")
