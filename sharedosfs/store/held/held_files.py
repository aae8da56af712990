"""Held changes, as stored: for each actor, its own versions of the files that wait for the owner."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import path_key
from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.records import Entry, pack, unpack

#: Held versions are numbered from these, by a count of their author's own, so that they take no shared
#: number and tell nothing of anyone else's work. A `seq` must fit in a search index's key.
FIRST_REVISION = 1_000_000_000
FIRST_SEQ = 1 << 37

# What follows the actor in a key.
_COUNTER, _FILE = b"c", b"f"
ACTOR_BYTES = 16
_PAST_ANY_ID = b"\xff"


class Merge(NamedTuple):
    """What the author is shown once someone else has changed the shared file."""

    #: The shared file that this was worked out for. None if it is gone.
    shared: Entry | None
    #: None on a conflict, when the author goes on seeing its own version.
    entry: Entry | None


class HeldFile(NamedTuple):
    """One actor's net change to one file, folder or link."""

    author: str
    #: The id of `base`, or else of `entry`. With the author, it names this row.
    file_id: str
    #: The shared revision that the change was made from; None for something new.
    base: Entry | None
    #: The author's version; None for a deletion. For a rename, its path is not that of `base`.
    entry: Entry | None
    #: The same for files that one commit changed together, and that must be decided together.
    group: str
    #: The author's count at its last change to this file. It never repeats.
    number: int
    since_ns: int
    time_ns: int
    merge: Merge | None = None
    #: The fields of its first and its last `runs.Save`.
    saves: tuple[tuple[str, int], ...] = ()

    @classmethod
    def unpack(cls, row: bytes) -> "HeldFile":
        raw = cls(*unpack(row))
        merge = raw.merge and Merge(*map(_entry, raw.merge))
        return raw._replace(base=_entry(raw.base), entry=_entry(raw.entry), merge=merge)

    @property
    def path(self) -> StorePath:
        """Where the file is for its author, or was before its deletion."""
        return self.paths[-1]

    @property
    def paths(self) -> list[StorePath]:
        return [side.path for side in (self.base, self.entry) if side]

    @property
    def shown(self) -> Entry | None:
        """The version that its author sees."""
        return (self.merge and self.merge.entry) or self.entry

    @property
    def blobs(self) -> list[bytes]:
        sides = (self.base, self.entry, *(self.merge or ()))
        return [side.blob for side in sides if side and side.blob]


def _entry(fields: Any) -> Entry | None:
    return Entry._make(fields) if fields else None


def is_held_seq(seq: int) -> bool:
    return seq >= FIRST_SEQ


def held_files(reader: Reader, author: str | None = None) -> Iterator[HeldFile]:
    """One actor's, or everyone's."""
    prefix = actor_key(author) + _FILE if author else b""
    for key, row in reader.scan("held", prefix, prefix + _PAST_ANY_ID if author else None):
        if key[ACTOR_BYTES:].startswith(_FILE):
            yield HeldFile.unpack(row)


def held_files_named(reader: Reader, names: Iterable[str]) -> Iterator[HeldFile]:
    """At least those with one of these names, and the rest of their groups. Few rows are unpacked."""
    rows = [row for key, row in reader.scan("held") if key[ACTOR_BYTES:].startswith(_FILE)]

    def holding(texts: Iterable[str]) -> Iterator[HeldFile]:
        packed = list(map(pack, texts))
        return map(HeldFile.unpack, {row for each in packed for row in rows if each in row})

    return holding({file.group for file in holding(names)})


def find_held(reader: Reader, author: str, file_id: str) -> HeldFile | None:
    row = reader.get("held", _file_key(author, file_id))
    return HeldFile.unpack(row) if row else None


def count_of(reader: Reader, author: str) -> int:
    """Goes up with every change to the actor's held files, whoever makes it."""
    row = reader.get("held", actor_key(author) + _COUNTER)
    count: int = unpack(row) if row else 0
    return count


def advance_count(writer: Writer, author: str) -> int:
    count = count_of(writer, author) + 1
    writer.put("held", actor_key(author) + _COUNTER, pack(count))
    return count


def put_held(writer: Writer, held: HeldFile) -> None:
    """Use `Transaction.put_held`, which also wakes the author's mounts."""
    writer.put("held", _file_key(held.author, held.file_id), pack(held))
    advance_count(writer, held.author)


def drop_held(writer: Writer, held: HeldFile) -> None:
    writer.delete("held", _file_key(held.author, held.file_id))
    advance_count(writer, held.author)


def renumbered(writer: Writer, author: str, entry: Entry) -> Entry:
    """The entry as a new held version, under numbers that no other content has had or will have."""
    count = advance_count(writer, author)
    seq = FIRST_SEQ + count
    return entry._replace(revision=FIRST_REVISION + count, seq=seq, rewritten=seq, author=author, stamp=())


@lru_cache(maxsize=256)
def actor_key(author: str) -> bytes:
    return path_key((author,))


def _file_key(author: str, file_id: str) -> bytes:
    return actor_key(author) + _FILE + file_id.encode()
