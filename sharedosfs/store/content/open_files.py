"""Reading and writing a file by its descriptor."""

import os
from collections.abc import Callable, Iterable, Iterator

from sharedosfs.platform.files import data_ranges
from sharedosfs.store.content.blobs import PIECE, Source, is_zeros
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

    def extend(self, source: Source, start: int = 0) -> None:
        """Add what `source` holds from `start` on. A sparse file stays sparse, and costs only its data."""
        shift, end = self.size - start, max(start, source.size)
        for offset, data in data_of(source, start):
            self.write(offset + shift, data)
        self.truncate(end + shift)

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


def data_of(source: Source, start: int = 0) -> Iterator[tuple[int, bytes]]:
    """The pieces that are not all zeros, with their offsets. Equal content gives equal pieces."""
    size, offset = source.size, start
    # A plain revision may have to turn to history, where the plain file's holes mean nothing.
    parts: Iterable[range] = [range(size)]
    if size > PIECE and isinstance(source, OpenFile) and not isinstance(source, PlainRevision):
        parts = data_ranges(source.descriptor, size)
    for part in parts:
        offset = max(offset, part.start - (part.start - start) % PIECE)
        while offset < part.stop:
            data = source.read(offset, min(PIECE, size - offset))
            if not is_zeros(data):
                yield offset, data
            offset += PIECE
