"""Reading a revision's labels and fingerprints, in a transaction that has not committed or outside one."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import NamedTuple, cast

from sharedosfs.errors import Damaged
from sharedosfs.policy.paths import StorePath, fold_name
from sharedosfs.policy.selectors import MAX_SELECTOR_CHARACTERS
from sharedosfs.policy.tool_names import is_temporary, originals_of
from sharedosfs.store.content import blobs
from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.engine import Engine, Reader, Tree
from sharedosfs.store.hiding.book import read_book
from sharedosfs.store.records import Change, Entry
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.fingerprints import HEAD_BYTES, fingerprints
from sharedosfs.text.labels import MAX_NOTE_BYTES, NO_LABELS, NoteLabels, is_note, is_silent_on, read_labels

_LONG_NOTE_BYTES = 8 << 10
_END_BYTES = 4 * MAX_SELECTOR_CHARACTERS
_MOST_LOGS, _MOST_RECENT = 256, 64

#: The last bytes of the logs that this process has appended to, and that spell none of the words.
_silent_ends: dict[tuple[bytes | None, frozenset[str]], bytes] = {}


#: The last small contents that this process has saved, by blob. The next save is often of the same note.
_recent: dict[bytes, bytes] = {}


def remember(blob: blobs.Prepared) -> None:
    if blob.size <= HEAD_BYTES and not blob.pieces:
        if len(_recent) >= _MOST_RECENT:
            _recent.clear()
        _recent[blob.id] = blobs.content_of_small(blob)


class Appends(NamedTuple):
    """What one commit has added to a file."""

    base: bytes | None
    data: bytes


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
        #: For the files that the commit has only appended to. A plain file does not have these bytes yet.
        self.appends: dict[StorePath, Appends] = {}

    def labels(self, revision: Entry | Change, words: frozenset[str]) -> NoteLabels:
        name = note_name(revision.path) if words and revision.size else None
        if name is None:
            return NO_LABELS
        if revision.size > MAX_NOTE_BYTES:
            return NoteLabels(doubted=words) if is_note(revision.path[-1]) else NO_LABELS
        return read_labels(name, self._read(revision, revision.size), words)

    def labels_after_append(self, entry: Entry, appends: Appends, words: frozenset[str]) -> NoteLabels:
        """Like `labels`. A long log with none of the words is not read again for each line it gains."""
        if entry.blob is None or entry.size > MAX_NOTE_BYTES or note_name(entry.path) is None:
            return self.labels(entry, words)
        end = _silent_ends.pop((appends.base, words), None)
        content = self._read(entry, entry.size) if end is None else end + appends.data
        if not is_silent_on(content, words):
            return self.labels(entry, words)
        if len(_silent_ends) >= _MOST_LOGS:
            _silent_ends.clear()
        # A word may span two appends.
        _silent_ends[entry.blob, words] = content[-_END_BYTES:].decode(errors="ignore").encode()
        return NO_LABELS

    def prints(self, revision: Entry | Change) -> frozenset[int]:
        return fingerprints(revision.path[-1], self._read(revision, HEAD_BYTES))

    def prints_of_blob(self, path: StorePath, blob: bytes) -> Collection[int]:
        """Nothing, if `gc` or `purge` has erased it."""
        with suppress(Damaged):
            content = blobs.Blob(self._engine, blob)
            return fingerprints(path[-1], content.read(0, HEAD_BYTES))
        return ()

    def prints_of_new_lines(self, entry: Entry, before: Entry) -> frozenset[int]:
        """Much quicker than `prints` after a small edit. In UTF-16, a line cannot be read by itself."""
        head = self._read(entry, HEAD_BYTES)
        if b"\0" in head or before.blob is None:
            return fingerprints(entry.path[-1], head)
        lines, known = head.split(b"\n"), set(self._read(before, HEAD_BYTES).split(b"\n"))
        new = [line for line in lines if line not in known]
        return fingerprints(entry.path[-1], head if 2 * len(new) > len(lines) else b"\n".join(new))

    def _read(self, revision: Entry | Change, length: int) -> bytes:
        if revision.blob and (recent := _recent.get(revision.blob)) is not None:
            return recent[:length]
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
            appends = self.appends.get(revision.path)
            return (file.read(0, length) + (appends.data if appends else b""))[:length]
