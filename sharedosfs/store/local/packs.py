"""Pack files: objects laid end to end. Unlike LMDB's pages, a pack can be erased, which `purge` needs."""

import os
from contextlib import suppress
from pathlib import Path

from sharedosfs.platform.files import sync_data
from sharedosfs.store.content.open_files import OpenFile

_FULL = 64 << 20

#: A pack's number, an offset and a length.
Place = tuple[int, int, int]


class Packs:
    """Anyone may read. Only the holder of the write lock appends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tail: tuple[int, OpenFile] | None = None

    def read(self, place: Place) -> bytes | None:
        number, offset, length = place
        try:
            descriptor = os.open(self._file(number), os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            data = os.pread(descriptor, length, offset)
            return data if len(data) == length else None
        finally:
            os.close(descriptor)

    def append(self, end: tuple[int, int], data: bytes) -> Place:
        """Write at `end`, the committed end of the newest pack, over whatever a failed commit left there."""
        number, offset = end if end[1] < _FULL else (end[0] + 1, 0)
        if self._tail is None or self._tail[0] != number:
            self.sync()
            self._tail = (number, self._open(number))
        self._tail[1].write(offset, data)
        return number, offset, len(data)

    def sync(self) -> None:
        """The catalog must never point at bytes that a power cut could take."""
        if self._tail:
            sync_data(self._tail[1].descriptor)
            self.close()

    def _open(self, number: int) -> OpenFile:
        """Afresh for each commit, so that nothing is ever written to a file that has been removed."""
        try:
            descriptor = os.open(self._file(number), os.O_WRONLY)
        except FileNotFoundError:
            self._folder.mkdir(0o700, exist_ok=True)
            descriptor = os.open(self._file(number), os.O_WRONLY | os.O_CREAT, 0o600)
            sync_folder(self._folder)
            sync_folder(self._folder.parent)
        return OpenFile(descriptor, 0)

    def sizes(self) -> dict[int, int]:
        return {int(file.stem): file.stat().st_size for file in self._folder.glob("[0-9]*.pack")}

    def cut(self, number: int, size: int) -> None:
        """Erase all but the first bytes of a pack."""
        with suppress(FileNotFoundError):
            if size == 0:
                os.unlink(self._file(number))
                sync_folder(self._folder)
                return
            with open(self._file(number), "r+b") as file:
                if size < os.fstat(file.fileno()).st_size:
                    file.truncate(size)
                    os.fsync(file.fileno())

    def cut_back(self, end: tuple[int, int]) -> None:
        """Give back the room of whatever lies past `end`, the committed end of the newest pack."""
        newest, offset = end
        for number in self.sizes():
            if number >= newest:
                self.cut(number, offset if number == newest else 0)

    def close(self) -> None:
        if self._tail:
            self._tail[1].close()
            self._tail = None

    def _file(self, number: int) -> str:
        return f"{self._folder}/{number:08d}.pack"


def sync_folder(folder: Path | str, parent: int | None = None) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
