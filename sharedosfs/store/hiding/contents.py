"""Reads a revision's labels and fingerprints, in a transaction that has not committed or outside one."""

import os
from collections.abc import Collection, Hashable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import NamedTuple, cast

from sharedosfs.errors import Damaged
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.engine import Engine, Reader, Tree
from sharedosfs.store.hiding.file_labels import labels_of
from sharedosfs.store.records import FILE, Change, Entry
from sharedosfs.text.fingerprints import HEAD_BYTES, fingerprints
from sharedosfs.text.labels import Labels, fold
from sharedosfs.text.lines import is_utf8

_END_BYTES = 4 << 10
_MOST_LOGS, _MOST_RECENT = 256, 64
#: The last bytes of the logs that this process has appended to, by blob.
_ends: dict[bytes | None, bytes] = {}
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


class _AsEngine:
    """Lets a Blob read through one transaction."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def read(self) -> AbstractContextManager[Reader]:
        return nullcontext(self._reader)


class Contents:
    def __init__(self, reader: Reader, tree: Tree) -> None:
        self._engine = cast(Engine, _AsEngine(reader))
        self._catalog = Catalog(reader)
        self._tree = tree
        #: Where a file without history has its bytes until the commit: in a draft, or at its old path.
        self.pending: dict[StorePath, str | Entry] = {}
        #: For the files that the commit has only appended to. A plain file does not have these bytes yet.
        self.appends: dict[StorePath, Appends] = {}

    def labels(
        self, revision: Entry | Change, words: frozenset[str], path: StorePath | None = None
    ) -> Labels:
        """Those that it has, or would have at `path`."""
        if revision.kind != FILE:
            return ()
        key = revision.blob or self._key_without_history(revision)
        return labels_of(self._catalog, path or revision.path, _Lazy(self, revision), words, key)

    def may_gain_labels(self, entry: Entry, appends: Appends, words: frozenset[str]) -> bool:
        """Spares a long log being read again for each line that it gains. A word may span two appends."""
        known = _ends.pop(appends.base, None) if appends.base else None
        start = max(0, entry.size - len(appends.data) - _END_BYTES)
        end = self.read(entry, entry.size - start, start) if known is None else known + appends.data
        if len(_ends) >= _MOST_LOGS:
            _ends.clear()
        _ends[entry.blob] = end[-_END_BYTES:]
        text = fold(end.decode(errors="replace"))
        is_plain = is_utf8(appends.data) and "\0" not in text and "\\" not in text
        return not is_plain or any(word.partition(" ")[0] in text for word in words)

    def _key_without_history(self, revision: Entry | Change) -> Hashable:
        if not isinstance(revision, Entry) or revision.path in self.appends:
            return None
        place = self.pending.get(revision.path, revision)
        return place if isinstance(place, str) else place.stamp

    def prints(self, revision: Entry | Change) -> frozenset[int]:
        return fingerprints(revision.path[-1], self.read(revision, HEAD_BYTES))

    def prints_of_blob(self, path: StorePath, blob: bytes) -> Collection[int]:
        """Nothing, if `gc` or `purge` has erased it."""
        with suppress(Damaged):
            content = blobs.Blob(self._engine, blob)
            return fingerprints(path[-1], content.read(0, HEAD_BYTES))
        return ()

    def prints_of_new_lines(self, entry: Entry, before: Entry) -> frozenset[int]:
        """Much quicker than `prints` after a small edit. In UTF-16, a line cannot be read by itself."""
        head = self.read(entry, HEAD_BYTES)
        if b"\0" in head or before.blob is None:
            return fingerprints(entry.path[-1], head)
        lines, known = head.split(b"\n"), set(self.read(before, HEAD_BYTES).split(b"\n"))
        new = [line for line in lines if line not in known]
        return fingerprints(entry.path[-1], head if 2 * len(new) > len(lines) else b"\n".join(new))

    def read(self, revision: Entry | Change, length: int, offset: int = 0) -> bytes:
        """Nothing, if the content was not kept."""
        if revision.blob and (recent := _recent.get(revision.blob)) is not None:
            return recent[offset : offset + length]
        if revision.blob:
            with suppress(Damaged):
                return blobs.Blob(self._engine, revision.blob).read(offset, length)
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
            added = appends.data[max(0, offset - file.size) :] if appends else b""
            return (file.read(offset, length) + added)[:length]


class _Lazy:
    """A revision as a source of bytes, which is not opened if its labels are remembered."""

    def __init__(self, contents: Contents, revision: Entry | Change) -> None:
        self._contents, self._revision, self.size = contents, revision, revision.size

    def read(self, offset: int, length: int) -> bytes:
        return self._contents.read(self._revision, length, offset)
