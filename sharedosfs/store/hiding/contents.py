"""Reading a revision's labels and fingerprints, in a transaction that has not committed or outside one."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import cast

from sharedosfs.errors import Damaged
from sharedosfs.policy.paths import StorePath, fold_name
from sharedosfs.policy.tool_names import is_temporary, originals_of
from sharedosfs.store import blobs
from sharedosfs.store.engine import Engine, Reader, Tree
from sharedosfs.store.hiding.book import read_book
from sharedosfs.store.open_files import OpenFile
from sharedosfs.store.records import Change, Entry
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.fingerprints import HEAD_BYTES, fingerprints
from sharedosfs.text.labels import MAX_NOTE_BYTES, NO_LABELS, NoteLabels, is_note, read_labels

_LONG_NOTE_BYTES = 8 << 10


def note_name(path: StorePath) -> str | None:
    """The name by which to parse the file, if it is a note, or may be a tool's copy or draft of one."""
    name = path[-1]
    if is_note(name):
        return name
    if originals := originals_of(fold_name(name)):
        return next(filter(is_note, sorted(originals)), None)
    return f"{name}.md" if is_temporary(name) and not suffix_of(name.lstrip(".")) else None


def read_ahead(engine: Engine, content: blobs.Source) -> None:
    """Parse what may be a long note before the write lock is taken. `read_labels` remembers the result."""
    if not _LONG_NOTE_BYTES < content.size <= MAX_NOTE_BYTES:
        return
    with engine.read() as reader:
        words = read_book(reader).sources.words
    if words and b"\0" not in content.read(0, _LONG_NOTE_BYTES):
        read_labels("note.md", content.read(0, content.size), words)


class _AsEngine:
    """Lets a Blob read through one transaction."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def read(self) -> AbstractContextManager[Reader]:
        return nullcontext(self._reader)


class Contents:
    def __init__(self, reader: Reader, tree: Tree) -> None:
        self._engine = cast(Engine, _AsEngine(reader))
        self._tree = tree
        #: Where a file without history has its bytes until the commit: in a draft, or at its old path.
        self.pending: dict[StorePath, str | Entry] = {}
        #: What the commit is going to append to such a file.
        self.tails: dict[StorePath, bytes] = {}

    def labels(self, revision: Entry | Change, words: frozenset[str]) -> NoteLabels:
        name = note_name(revision.path) if words and revision.size else None
        if name is None:
            return NO_LABELS
        if revision.size > MAX_NOTE_BYTES:
            return NoteLabels(doubted=words) if is_note(revision.path[-1]) else NO_LABELS
        return read_labels(name, self._read(revision, revision.size), words)

    def prints(self, revision: Entry | Change) -> frozenset[int]:
        return fingerprints(revision.path[-1], self._read(revision, HEAD_BYTES))

    def prints_of_blob(self, path: StorePath, blob: bytes) -> Collection[int]:
        """Nothing, if `gc` or `purge` has erased it."""
        with suppress(Damaged):
            content = blobs.Blob(self._engine, blob)
            return fingerprints(path[-1], content.read(0, HEAD_BYTES))
        return ()

    def _read(self, revision: Entry | Change, length: int) -> bytes:
        if revision.blob:
            with suppress(Damaged):
                return blobs.Blob(self._engine, revision.blob).read(0, length)
        if not isinstance(revision, Entry):
            return b""
        place = self.pending.get(revision.path, revision)
        descriptor = (
            self._tree.open_draft(place) if isinstance(place, str) else self._tree.open_path(place.path)
        )
        if descriptor is None:
            return b""
        with closing(OpenFile(descriptor, os.fstat(descriptor).st_size)) as file:
            return (file.read(0, length) + self.tails.get(revision.path, b""))[:length]
