"""Drafts: private files that hold new content until it is published."""

import fcntl
import itertools
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sharedosfs.platform.files import sync_data_in_steps
from sharedosfs.platform.processes import boot_id
from sharedosfs.store.content.blobs import PIECE, Progress, Source
from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.content.space import SPARE_BYTES, require_room
from sharedosfs.store.records import Claim, pack, unpack
from sharedosfs.store.settings import check_file_size

_LONGEST_EXIT = 2.0
_ATTRIBUTES = ".attributes"
# A draft's mode is the one fact about it that must outlive its process and is cheap to change.
_OPEN_MODE, _FLUSHED_MODE = 0o600, 0o700


def _boot() -> str:
    return boot_id()[:8]


def is_from_this_boot(holder: str) -> bool:
    """A power cut can leave a draft with less than was written to it."""
    return holder.endswith(_boot())


class Draft(OpenFile):
    def __init__(self, folder: Path, name: str, flags: int) -> None:
        self.name = name
        self._file = f"{folder}/{name}"
        descriptor = os.open(self._file, os.O_RDWR | flags, _OPEN_MODE)
        status = os.fstat(descriptor)
        super().__init__(descriptor, status.st_size)
        #: Whether a writer has closed the file since the last change, so that it may be complete.
        self.flushed = status.st_mode & 0o777 == _FLUSHED_MODE
        self._may_have_attributes = not flags & os.O_CREAT
        #: A copy on a root's own disk, so that the writer hears when that is full, and publishing is quick.
        self.twin: OpenFile | None = None
        #: How much of the content is in the store already.
        self.progress = Progress()

    def write(self, offset: int, data: bytes) -> None:
        check_file_size(offset + len(data))
        self.mark_flushed(False)
        try:
            super().write(offset, data)
        finally:
            self.progress.forget_from(offset)
        if self.twin:
            self.twin.write(offset, data)

    def truncate(self, size: int) -> None:
        check_file_size(size)
        self.mark_flushed(False)
        if size != self.size:
            super().truncate(size)
            self.progress.forget_from(size)
            if self.twin:
                self.twin.truncate(size)

    def mark_flushed(self, flushed: bool) -> None:
        if flushed != self.flushed:
            os.fchmod(self.descriptor, _FLUSHED_MODE if flushed else _OPEN_MODE)
            self.flushed = flushed

    def keep_attributes(self, attributes: dict[str, Any]) -> None:
        """In a file beside it, for whoever publishes the draft if this process dies."""
        self._may_have_attributes = True
        Path(f"{self._file}.new").write_bytes(pack(attributes))
        os.rename(f"{self._file}.new", self._file + _ATTRIBUTES)

    def kept_attributes(self) -> dict[str, Any]:
        try:
            return dict(unpack(Path(self._file + _ATTRIBUTES).read_bytes()))
        except FileNotFoundError:
            return {}

    def fill(self, source: Source) -> None:
        """Make it a copy of a file that exists, which may be larger than any that can be written."""
        self.truncate(0)
        plain = OpenFile(self.descriptor, 0)
        plain.extend(source)
        self.size = plain.size

    def take_name(self, name: str) -> None:
        """Before anything names it."""
        file = self._file.removesuffix(self.name) + name
        os.rename(self._file, file)
        self.name, self._file = name, file

    def keep_twin(self, descriptor: int) -> None:
        """From now on, write to that empty file too. It is on the disk where the draft will be published."""
        twin = OpenFile(descriptor, 0)
        try:
            twin.extend(self)
        except BaseException:
            twin.close()
            raise
        self.twin = twin

    @property
    def twin_descriptor(self) -> int | None:
        return self.twin.descriptor if self.twin else None

    def sync_if_large(self) -> None:
        """Otherwise the disk would be made to write it when it is renamed, under the write lock."""
        if self.size > PIECE:
            sync_data_in_steps((self.twin or self).descriptor)

    def check_room(self, history_bytes: int, spare: int = SPARE_BYTES) -> None:
        """Fail now, while the writer can still hear of it, if publishing would find the disk full."""
        require_room(self.descriptor, max(0, history_bytes - self.progress.stored_bytes) + spare)

    def close(self) -> None:
        super().close()
        if self.twin:
            self.twin.close()
            self.twin = None

    def discard(self) -> None:
        """Close the draft, and remove it unless publishing has moved it away."""
        self.close()
        for file in (self._file, self._file + _ATTRIBUTES) if self._may_have_attributes else (self._file,):
            with suppress(FileNotFoundError):
                os.unlink(file)


class Drafts:
    """A folder of drafts for each process, locked for as long as that process lives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.holder = f"{os.urandom(8).hex()}-{_boot()}"
        #: By draft, the claims that could not be ended, and why the draft was not published.
        self.stranded: dict[str, tuple[Claim, str]] = {}
        #: The catalog could not say whether it holds other claims of this process.
        self.may_be_claimed = False
        self._numbers = itertools.count(1)
        self._descriptor: int | None = None
        self._making = threading.Lock()

    def new_name(self) -> str:
        with self._making:
            if self._descriptor is None:
                # Locked before it gets its name, so that nobody takes it for a dead process's.
                unnamed = self.folder / f".{self.holder}"
                unnamed.mkdir(0o700, parents=True, exist_ok=True)
                self._descriptor = os.open(unnamed, os.O_RDONLY | os.O_DIRECTORY)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                unnamed.rename(self.folder / self.holder)
        return f"{self.holder}/{next(self._numbers)}"

    def create(self, name: str | None = None) -> Draft:
        return Draft(self.folder, name or self.new_name(), os.O_CREAT | os.O_EXCL)

    @contextmanager
    def temporary(self) -> Iterator[Draft]:
        draft = self.create()
        try:
            yield draft
        finally:
            draft.discard()

    def reopen(self, name: str) -> Draft | None:
        try:
            return Draft(self.folder, name, 0)
        except FileNotFoundError:
            return None

    def holders(self) -> list[str]:
        """The processes of this machine that have, or had, drafts."""
        try:
            return [name for name in os.listdir(self.folder) if not name.startswith(".")]
        except FileNotFoundError:
            return []

    def is_abandoned(self, holder: str) -> bool:
        """Whether the holder is a dead process of this machine."""
        with self._locking(holder, fcntl.LOCK_SH | fcntl.LOCK_NB, "") as locked:
            return locked

    def wait_for_exit(self, holder: str) -> None:
        """A dying process stops answering a moment before the kernel frees its lock."""
        deadline = time.monotonic() + _LONGEST_EXIT
        while (
            (self.folder / holder).exists() and not self.is_abandoned(holder) and time.monotonic() < deadline
        ):
            time.sleep(0.002)

    @contextmanager
    def adopt(self, holder: str) -> Iterator[None]:
        """Deal with an abandoned folder, one process at a time. It is removed if the block succeeds."""
        with self._locking(holder, fcntl.LOCK_EX, "adopted"):
            yield
            shutil.rmtree(self.folder / holder, ignore_errors=True)

    @contextmanager
    def _locking(self, holder: str, operation: int, name: str) -> Iterator[bool]:
        flags = os.O_RDONLY | (os.O_CREAT if name else 0)
        with ExitStack() as stack:
            try:
                descriptor = os.open(self.folder / holder / name, flags, _OPEN_MODE)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, operation)
            except (FileNotFoundError, BlockingIOError):
                locked = False
            else:
                locked = True
            yield locked

    def close(self) -> None:
        if self._descriptor is not None:
            # A folder that stays tells the next process to rescue its drafts and end its claims.
            with suppress(OSError):
                if not (self.stranded or self.may_be_claimed):
                    (self.folder / self.holder).rmdir()
            os.close(self._descriptor)
            self._descriptor = None
