"""Reads the labels of a stored file, for callers outside a write transaction's own judging."""

from contextlib import closing
from functools import cached_property

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.records import FILE, Entry
from sharedosfs.store.store import Readable, Store
from sharedosfs.text.labels import NO_LABELS, NoteLabels, labels_of


def stored_labels(
    store: Store, entry: Entry, words: frozenset[str], path: StorePath | None = None, appended: bytes = b""
) -> NoteLabels:
    """Those that the file has, or would have at `path` or with `appended` at its end."""
    if entry.kind != FILE:
        return NO_LABELS
    with closing(_OpenedOnUse(store, entry, appended)) as content:
        return labels_of(path or entry.path, content, words, None if appended else entry.blob)


class _OpenedOnUse:
    def __init__(self, store: Store, entry: Entry, appended: bytes) -> None:
        self._store, self._entry, self._appended = store, entry, appended
        self.size = entry.size + len(appended)

    @cached_property
    def _stored(self) -> Readable:
        return self._store.open_content(self._entry)

    def read(self, offset: int, length: int) -> bytes:
        end = self._entry.size
        stored = self._stored.read(offset, min(length, end - offset)) if offset < end else b""
        return stored + self._appended[max(offset - end, 0) : max(offset + length - end, 0)]

    def close(self) -> None:
        if "_stored" in vars(self):
            self._stored.close()
