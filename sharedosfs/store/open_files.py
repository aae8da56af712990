"""Reading and writing a file by its descriptor."""

import os
from collections.abc import Callable

from sharedosfs.store.blobs import Source
from sharedosfs.store.records import Entry


class OpenFile:
    """Owns a descriptor."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.descriptor = descriptor
        self.size = size

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self.descriptor, max(0, min(length, self.size - offset)), offset)

    def write(self, offset: int, data: bytes) -> None:
        view = memoryview(data)
        while view:
            written = os.pwrite(self.descriptor, view, offset)
            view, offset = view[written:], offset + written
            self.size = max(self.size, offset)

    def truncate(self, size: int) -> None:
        os.ftruncate(self.descriptor, size)
        self.size = size

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1


class PlainRevision(OpenFile):
    """A revision read from its plain file, or from history once something writes to that file in place."""

    def __init__(self, descriptor: int, entry: Entry, from_history: Callable[[], Source]) -> None:
        super().__init__(descriptor, entry.size)
        self._mtime_ns = entry.mtime_ns
        self._from_history = from_history
        self._kept: Source | None = None

    def read(self, offset: int, length: int) -> bytes:
        if self._kept is None:
            data = super().read(offset, length)
            status = os.fstat(self.descriptor)
            if (status.st_size, status.st_mtime_ns) == (self.size, self._mtime_ns):
                return data
            self._kept = self._from_history()
        return self._kept.read(offset, length)
