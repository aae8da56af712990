"""The plain-file steps of large commits, which are applied after the commit has let go of the lock.

The catalog names each such commit's journal until all its steps are done. Meanwhile the paths concerned lag:
no scan takes them for outside edits, readers get their content from history, and a commit that touches one
applies the waiting steps there first. If the journal's process dies, the next writer finishes it.
"""

import os
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.engine import Reader, Step, Writer
from sharedosfs.store.local.tables import LOCAL
from sharedosfs.store.records import Entry, pack, unpack

_JOURNALS = b"backlog"
_COUNT_BYTES = 4
#: The states of a step. One that waits has zero.
DONE, FAILED = 1, 2


def step_from(fields: Sequence[Any]) -> Step:
    """A step as it was unpacked."""
    before, after, draft, tail, replaced = fields
    return Step(
        before=before and Entry._make(before),
        after=after and Entry._make(after),
        draft=draft,
        tail=tail,
        replaced=replaced and Entry._make(replaced),
    )


def path_of(step: Step) -> StorePath:
    subject = step.after or step.before
    assert subject is not None
    return subject.path


class Journal:
    """A file among its process's drafts: how many steps, a byte of state for each, and the steps.

    None of them is a move.
    """

    def __init__(self, file: Path, paths: Sequence[StorePath], packed_steps: Sequence[bytes]) -> None:
        self._file = file
        self._paths = paths
        self._packed_steps = packed_steps
        # A path can have two steps, when a file gives way to a folder or the reverse.
        self._last_step = {path: number for number, path in enumerate(paths)}
        self._folders = {
            parent[:length] for parent in {path[:-1] for path in paths} for length in range(len(parent) + 1)
        }
        self.roots = {folder[0] for folder in self._folders if folder}

    @classmethod
    def write(cls, file: Path, steps: Sequence[Step]) -> "Journal":
        paths, packed_steps = list(map(path_of, steps)), list(map(pack, steps))
        file.write_bytes(len(steps).to_bytes(_COUNT_BYTES) + bytes(len(steps)) + pack((paths, packed_steps)))
        return cls(file, paths, packed_steps)

    @classmethod
    def read(cls, file: Path) -> "Journal":
        """One that is lost has no steps, and the plain files are the truth again."""
        try:
            data = file.read_bytes()
            paths, packed_steps = unpack(data[_COUNT_BYTES + int.from_bytes(data[:_COUNT_BYTES]) :])
        except (FileNotFoundError, ValueError):
            return cls(file, (), ())
        return cls(file, paths, packed_steps)

    def step(self, number: int) -> Step:
        return step_from(unpack(self._packed_steps[number]))

    def exists(self) -> bool:
        return bool(self._paths) and self._file.exists()

    def states(self) -> bytes:
        try:
            with self._file.open("rb", buffering=0) as file:
                return os.pread(file.fileno(), len(self._paths), _COUNT_BYTES)
        except FileNotFoundError:
            return bytes([DONE]) * len(self._paths)

    def note(self, states: bytearray) -> None:
        with closing(OpenFile(os.open(self._file, os.O_WRONLY), 0)) as file:
            file.write(_COUNT_BYTES, bytes(states))

    def failed(self) -> list[StorePath]:
        return [path for path, state in zip(self._paths, self.states(), strict=True) if state == FAILED]

    def outermost_lagging(self, path: StorePath, states: bytes) -> StorePath | None:
        """The path itself or a folder above it, if a step there waits."""
        for length in range(1, len(path) + 1):
            number = self._last_step.get(path[:length])
            if number is not None and not states[number]:
                return path[:length]
        return None

    def in_the_way_of(self, paths: Iterable[StorePath]) -> list[int]:
        """The waiting steps that must come before any change at or below these paths, in order."""
        states = self.states()
        tops = {self.outermost_lagging(path, states) or path for path in paths}
        tops = {top for top in tops if top in self._last_step or top in self._folders}
        lengths = {len(top) for top in tops}
        return [
            number
            for number, path in enumerate(self._paths if tops else ())
            if not states[number] and any(path[:length] in tops for length in lengths)
        ]


class _Lagging:
    def __init__(self, journals: list[Journal], is_folder: Callable[[StorePath], bool]) -> None:
        self._journals = [(journal, journal.states()) for journal in journals]
        self._is_folder = cache(is_folder)

    def __contains__(self, path: object) -> bool:
        assert isinstance(path, tuple)
        tops = (journal.outermost_lagging(path, states) for journal, states in self._journals)
        # If someone outside has taken the folder away, no step will bring back what it held.
        return any(top and self._is_folder(top[:-1]) for top in tops)


class Backlog:
    """The journals of one store, each read once."""

    def __init__(self, drafts: Path) -> None:
        self._drafts = drafts
        self._read: dict[str, Journal] = {}

    def names(self, reader: Reader) -> tuple[str, ...]:
        row = reader.get(LOCAL, _JOURNALS)
        names: tuple[str, ...] = unpack(row) if row else ()
        if self._read.keys() - names:
            self._read = {name: journal for name, journal in list(self._read.items()) if name in names}
        return names

    def journal(self, name: str) -> Journal:
        if (journal := self._read.get(name)) is None:
            journal = self._read[name] = Journal.read(self._drafts / name)
        return journal

    def lagging(self, reader: Reader, is_folder: Callable[[StorePath], bool]) -> Container[StorePath]:
        """The paths where the plain folders are yet to match that view of the catalog."""
        names = self.names(reader)
        return _Lagging(list(map(self.journal, names)), is_folder) if names else ()

    def add(self, writer: Writer, name: str, journal: Journal) -> None:
        writer.put(LOCAL, _JOURNALS, pack((*self.names(writer), name)))
        self._read[name] = journal

    def remove(self, writer: Writer, name: str) -> None:
        if others := [other for other in self.names(writer) if other != name]:
            writer.put(LOCAL, _JOURNALS, pack(others))
        else:
            writer.delete(LOCAL, _JOURNALS)
