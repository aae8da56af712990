"""Audit records that wait in files, because another writer had the lock when they were to be stored.

A file is written once, and outlives its process. Whoever next commits an audited change on this machine adds
its records to the chain, and then removes it. The commit names the files that it took, so a kill between
those two steps repeats no record.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sharedosfs.errors import Unavailable
from sharedosfs.store.engine import Writer
from sharedosfs.store.records import pack, unpack

_TAKEN = b"spooled"
_NAMES_REMEMBERED = 128
#: A commit takes files until it has this many records, so that it stays short.
_RECORDS_A_COMMIT = 2048


class Taken(NamedTuple):
    records: list[tuple[Any, ...]]
    #: To be removed once the commit is certain.
    names: list[str]


class AuditSpool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, records: Sequence[tuple[Any, ...]]) -> None:
        # The names sort by time.
        name = f"{time.time_ns():016x}{os.urandom(4).hex()}"
        unnamed = self._folder / f".{name}"
        try:
            self._folder.mkdir(0o700, exist_ok=True)
            unnamed.write_bytes(pack(records))
            unnamed.rename(self._folder / name)
        except OSError as error:
            self.remove([unnamed.name])
            raise Unavailable(f"cannot keep audit records in {self._folder}: {error.strerror}") from None

    def names(self) -> list[str]:
        """Oldest first."""
        try:
            return sorted(name for name in os.listdir(self._folder) if not name.startswith("."))
        except FileNotFoundError:
            return []

    def take(self, writer: Writer) -> Taken:
        """The oldest records, which the caller adds to the chain in this transaction."""
        taken = Taken(records=[], names=[])
        if not (waiting := self.names()):
            return taken
        earlier = unpack(writer.get("meta", _TAKEN) or pack(()))
        for name in waiting[: _NAMES_REMEMBERED // 2]:
            if len(taken.records) >= _RECORDS_A_COMMIT:
                break
            taken.names.append(name)
            # A power cut can leave a file without its bytes, as it can lose the last commits.
            with suppress(FileNotFoundError, ValueError):
                taken.records.extend(() if name in earlier else unpack((self._folder / name).read_bytes()))
        remembered = [name for name in earlier if name not in taken.names] + taken.names
        writer.put("meta", _TAKEN, pack(remembered[-_NAMES_REMEMBERED:]))
        return taken

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(OSError):
                (self._folder / name).unlink()
