"""The rows that say what is being written right now.

They must outlive a process, but not a power cut, so they are kept out of LMDB, whose commits wait for the
disk. Versions go to two files in turn, and a third says which is in force; so a killed writer spoils nothing.
"""

import mmap
import os
import zlib
from contextlib import ExitStack, closing
from pathlib import Path

from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.records import number_key, pack, unpack

Rows = dict[tuple[str, bytes], bytes]

_HEADER = _VERSION_BYTES = 8


def is_in_claims_file(table: str, key: bytes) -> bool:
    return table == "claims" or (key == b"claims" and table == "meta")


class ClaimsFile:
    """Anyone may read. Only the holder of the write lock may change it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, exist_ok=True)
        with ExitStack() as files:
            self._version, *self._slots = (
                files.enter_context(
                    closing(OpenFile(os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600), 0))
                )
                for name in ("version", "even", "odd")
            )
            if os.fstat(self._version.descriptor).st_size < _VERSION_BYTES:
                self._version.truncate(_VERSION_BYTES)
            # Every request reads this, and a system call would hand the interpreter to any busy thread.
            self._mapped = files.enter_context(
                mmap.mmap(self._version.descriptor, _VERSION_BYTES, prot=mmap.PROT_READ)
            )
            self.close = files.pop_all().close
        self._known: tuple[int, Rows] = (0, {})

    def version(self) -> int:
        return int.from_bytes(self._mapped[:], "big")

    def rows(self) -> Rows:
        """Not to be changed by the caller."""
        while True:
            known, version = self._known, self.version()
            if version == known[0]:
                return known[1]
            rows = self._load(version)
            # If a writer was not the cause of a bad copy, a power cut was, and no claim survives that.
            if rows is not None or version == self.version():
                self._known = (version, rows or {})
                return rows or {}

    def prepare(self, rows: Rows) -> int:
        """Write the next version, and return its number. Nobody sees it until `put_in_force`."""
        version = self.version() + 1
        data = pack((version, [(*key, value) for key, value in rows.items()]))
        header = len(data).to_bytes(4, "big") + zlib.crc32(data).to_bytes(4, "big")
        self._slots[version % 2].write(0, header + data)
        return version

    def put_in_force(self, version: int, rows: Rows | None = None) -> None:
        if self.version() == version - 1:
            self._version.write(0, number_key(version))
            if rows is not None:
                self._known = (version, rows)

    def _load(self, version: int) -> Rows | None:
        descriptor = self._slots[version % 2].descriptor
        data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        length, checksum = int.from_bytes(data[:4], "big"), int.from_bytes(data[4:_HEADER], "big")
        body = data[_HEADER : _HEADER + length]
        if not body or zlib.crc32(body) != checksum:
            return None
        written, rows = unpack(body)
        return {(table, key): value for table, key, value in rows} if written == version else None
