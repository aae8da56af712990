"""The table `prints`: a sample of each file's fingerprints, to find the few files worth comparing.

Hidden files' samples are always current, and outlive the files. A few of their fingerprints are also rows of
their own, so that a save learns with a dozen look-ups that it is like none of them. Visible files' samples
only serve to recognise templates, and catch up with the feed when they are needed.
"""

import struct
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sharedosfs.policy.paths import StorePath, fold_name
from sharedosfs.policy.tool_names import GENERATED_FOLDERS, dot_paths_to, is_temporary, originals_of
from sharedosfs.store.catalog import path_key
from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.records import FILE, Change, Entry, number_key, pack, unpack

TABLE = "prints"
HIDDEN, VISIBLE = b"h", b"v"
#: The `seq` up to which visible files have their samples.
CURSOR = b"cursor"
_TRIGGER, _INODE = b"t", b"i"

HIDDEN_SAMPLE = 256
VISIBLE_SAMPLE = 64
_TRIGGERS = 12


class Sketch(NamedTuple):
    path: StorePath
    revision: int
    blob: bytes | None
    #: 0 on an engine without plain files.
    inode: int
    #: The lowest fingerprints in order, four bytes each.
    packed: bytes

    @classmethod
    def of(cls, entry: Entry, prints: Iterable[int], *, hidden: bool) -> "Sketch":
        lowest = sorted(prints)[: HIDDEN_SAMPLE if hidden else VISIBLE_SAMPLE]
        inode = entry.stamp[0] if entry.stamp else 0
        return cls(entry.path, entry.revision, entry.blob, inode, struct.pack(f"<{len(lowest)}I", *lowest))

    @property
    def sample(self) -> tuple[int, ...]:
        return struct.unpack(f"<{len(self.packed) // 4}I", self.packed)


def is_compared(entry: Entry) -> bool:
    return entry.kind == FILE and not any(name in GENERATED_FOLDERS for name in entry.path[1:-1])


def identity_of(entry: Entry) -> tuple[int, ...]:
    """What hard links have in common. Inode numbers alone repeat from disk to disk."""
    return entry.stamp[:3]


def is_tools_copy(path: StorePath) -> bool:
    """Whether its name says that a tool made it. Such a file proves no text public."""
    return is_temporary(path[-1]) or bool(originals_of(fold_name(path[-1])) or dot_paths_to(path[:-1]))


def sketch_at(reader: Reader, kind: bytes, path: StorePath) -> Sketch | None:
    row = reader.get(TABLE, kind + path_key(path))
    return Sketch._make(unpack(row)) if row else None


def all_sketches(reader: Reader, kind: bytes) -> Iterator[Sketch]:
    return (Sketch._make(unpack(row)) for _, row in reader.scan(TABLE, kind, kind + b"\xff" * 17))


def cursor(reader: Reader) -> int:
    row = reader.get(TABLE, CURSOR)
    return int(unpack(row)) if row else 0


def may_be_like_hidden(reader: Reader, prints: Collection[int]) -> bool:
    """Two texts that are mostly the same have mostly the same lowest fingerprints."""
    lowest = sorted(prints)[:_TRIGGERS]
    hits = sum(reader.get(TABLE, _trigger_key(each)) is not None for each in lowest)
    return hits >= (2 if len(lowest) > _TRIGGERS // 2 else 1)


def hidden_path_of_inode(reader: Reader, inode: int) -> StorePath | None:
    """Where a hidden file with that inode number was last seen."""
    row = reader.get(TABLE, _INODE + number_key(inode))
    return unpack(row) if row else None


def put_visible(writer: Writer, sketch: Sketch) -> None:
    drop_hidden(writer, sketch.path)
    writer.put(TABLE, VISIBLE + path_key(sketch.path), pack(sketch))


def drop_visible(writer: Writer, path: StorePath) -> None:
    writer.delete(TABLE, VISIBLE + path_key(path))


def put_hidden(writer: Writer, sketch: Sketch) -> None:
    _replace_hidden(writer, sketch_at(writer, HIDDEN, sketch.path), sketch)
    drop_visible(writer, sketch.path)
    writer.put(TABLE, HIDDEN + path_key(sketch.path), pack(sketch))


def drop_hidden(writer: Writer, path: StorePath) -> None:
    if old := sketch_at(writer, HIDDEN, path):
        _replace_hidden(writer, old, None)
        writer.delete(TABLE, HIDDEN + path_key(path))


def of_revisions(reader: Reader, revisions: Iterable[Change]) -> list[tuple[bytes, Sketch]]:
    """Each with its kind."""
    numbers = {(change.path, change.revision) for change in revisions}
    paths = {path for path, _ in numbers}
    found = ((kind, sketch_at(reader, kind, path)) for path in paths for kind in (HIDDEN, VISIBLE))
    return [(kind, sketch) for kind, sketch in found if sketch and (sketch.path, sketch.revision) in numbers]


def drop(writer: Writer, found: Iterable[tuple[bytes, Sketch]]) -> None:
    for kind, sketch in found:
        if sketch_at(writer, kind, sketch.path) == sketch:
            (drop_hidden if kind == HIDDEN else drop_visible)(writer, sketch.path)


def _replace_hidden(writer: Writer, old: Sketch | None, new: Sketch | None) -> None:
    """A trigger's row counts the sketches that have it."""
    gains = Counter(new.sample[:_TRIGGERS] if new else ())
    gains.subtract(old.sample[:_TRIGGERS] if old else ())
    for fingerprint, gain in gains.items():
        if gain:
            key = _trigger_key(fingerprint)
            if (count := unpack(writer.get(TABLE, key) or pack(0)) + gain) > 0:
                writer.put(TABLE, key, pack(count))
            else:
                writer.delete(TABLE, key)
    if old and old.inode and hidden_path_of_inode(writer, old.inode) == old.path:
        writer.delete(TABLE, _INODE + number_key(old.inode))
    if new and new.inode:
        writer.put(TABLE, _INODE + number_key(new.inode), pack(new.path))


def _trigger_key(fingerprint: int) -> bytes:
    return _TRIGGER + fingerprint.to_bytes(4)
