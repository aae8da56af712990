"""Reads a file's labels.

This alone decides which files have any, how they are read, and what is remembered.
"""

import zlib
from collections.abc import Hashable

from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.tool_names import GENERATED_FOLDERS, PACKAGE_FOLDERS, SOURCE_SUFFIXES
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content.blobs import Source
from sharedosfs.store.engine import Engine
from sharedosfs.store.hiding.book import read_book
from sharedosfs.store.reviews import TRUSTED
from sharedosfs.text.decoding import is_media, mark_of, suffix_of
from sharedosfs.text.labels import Labels, is_note, labels_in_name, read_labels

#: A larger file is read in parts, which overlap by more than any label with its key.
_PART_BYTES, _OVERLAP_BYTES = 16 << 20, 128 << 10
_SNIFFED_BYTES, _SAMPLE_BYTES = 1024, 64 << 10
#: Shorter files take less time to read under the write lock than to look up twice.
_WORTH_READING_AHEAD = 8 << 10
_MOST_REMEMBERED = 20_000
_NOBODYS_FOLDERS = frozenset({*GENERATED_FOLDERS, *PACKAGE_FOLDERS})

_remembered: dict[tuple[Hashable, str], tuple[frozenset[str], Labels]] = {}


def is_read(path: StorePath) -> bool:
    """Whether the file's content is read for labels, if it turns out to be text."""
    name = path[-1]
    is_other = (
        suffix_of(name) in SOURCE_SUFFIXES or is_media(name) or not _NOBODYS_FOLDERS.isdisjoint(path[:-1])
    )
    return not is_other or is_note(name)


def labels_of(
    catalog: Catalog, path: StorePath, content: Source, words: frozenset[str], key: Hashable = None
) -> Labels:
    """Those among `words` that the content would have at that path. `key` stands for the content alone."""
    if not words:
        return ()
    labels = _of_content(path, content, words, key) if content.size and is_read(path) else ()
    if any(label.needs_graph for label in labels) and not _is_in_graph(catalog, path):
        labels = tuple(label for label in labels if not label.needs_graph)
    return labels + labels_in_name(path[-1], words)


def read_ahead(engine: Engine, path: StorePath, content: Source, key: Hashable) -> None:
    """Read a long file before the write lock is taken, for every rule that could ask about it."""
    if content.size > _WORTH_READING_AHEAD and is_read(path):
        with engine.read() as reader:
            words = read_book(reader).sources.all_words
        if words:
            _of_content(path, content, words, key)


def _of_content(path: StorePath, content: Source, words: frozenset[str], key: Hashable) -> Labels:
    suffix = suffix_of(path[-1])
    known_words, labels = _remembered.get((key, suffix), (frozenset(), ()))
    if not words <= known_words:
        labels = _read(path[-1], content, words)
        if key:
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            _remembered[key, suffix] = (words, labels)
    return labels


def _read(name: str, content: Source, words: frozenset[str]) -> Labels:
    if not (is_note(name) or _may_be_text(content.read(0, _SAMPLE_BYTES))):
        return ()
    first = content.read(0, _PART_BYTES)
    labels = read_labels(suffix_of(name), first, words)
    for start in range(_PART_BYTES, content.size, _PART_BYTES):
        part = mark_of(first) + content.read(start - _OVERLAP_BYTES, _PART_BYTES + _OVERLAP_BYTES)
        labels += tuple(each._replace(line=0) for each in read_labels("", part, words, is_start=False))
    return labels


def _may_be_text(sample: bytes) -> bool:
    """UTF-16 without a mark has many single zeros. A binary format has runs of them, or its own signature."""
    if mark_of(start := sample[:_SNIFFED_BYTES]):
        return True
    if b"\0\0\0\0" in start or start.startswith((b"%PDF-", b"PK\3\4")):
        return False
    # So much text always compresses. What is compressed or encrypted already does not.
    is_noise = len(sample) == _SAMPLE_BYTES and len(zlib.compress(sample, 1)) >= len(sample)
    return not is_noise


def _is_in_graph(catalog: Catalog, path: StorePath) -> bool:
    """Whether the owner keeps a Logseq graph above the file. An agent cannot make it one."""
    folders = (catalog.entry((*path[:depth], "logseq")) for depth in range(1, len(path)))
    return any(folder and folder.sole_author in TRUSTED for folder in folders)
