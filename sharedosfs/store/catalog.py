"""Reading the catalog: current entries, history, the change feed, claims, rescues and snapshots."""

import hashlib
from collections.abc import Iterator
from functools import lru_cache

from sharedosfs.errors import Damaged, NotAFolder, NotFound
from sharedosfs.policy.paths import StorePath, name_from_bytes, name_to_bytes, show_path
from sharedosfs.store.engine import Reader
from sharedosfs.store.records import (
    FOLDER,
    Change,
    Claim,
    Counters,
    Entry,
    Rescue,
    Snapshot,
    number_key,
    pack,
    unpack,
)

TOP = Entry((), FOLDER, "", 0, 0, 0, 0o755, 0, "")

_PAST_ANY_SUFFIX = b"\xff" * 256
#: A clock that is set back leaves older times amid newer ones. So many in a row end a search by time.
_MOST_OUT_OF_ORDER = 1_000
_PACKED_FOLDER = pack(FOLDER)


@lru_cache(maxsize=256)
def path_key(path: StorePath) -> bytes:
    """A fixed-length key, since a path may be longer than an engine's keys."""
    return hashlib.blake2b(name_to_bytes("/".join(path)), digest_size=16).digest()


def entry_key(path: StorePath) -> bytes:
    return path_key(path[:-1]) + name_to_bytes(path[-1])


def history_key(path: StorePath, revision: int, ended: bool) -> bytes:
    return path_key(path) + (revision * 2 + (1 if ended else 0)).to_bytes(6, "big")


class Catalog:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def counters(self) -> Counters:
        # The claims' counter has a row of its own, since an engine may keep claims less durably.
        row, claims = self.reader.get("meta", b"counters"), self.reader.get("meta", b"claims")
        changes = grants = 0
        if row:
            fields = unpack(row)
            # Before format 3 they were the row's own fields.
            changes, grants, *_ = fields[0] if len(fields) == 1 else fields
        return Counters(changes, grants, unpack(claims) if claims else 0)

    def upgraded_at(self) -> int:
        """The `seq` of the last change that was made in format 1; 0 in a store that never had it."""
        row = self.reader.get("meta", b"upgraded_at")
        return int(unpack(row)) if row else 0

    def head(self) -> int:
        """The `seq` of the newest change."""
        return self.counters().changes

    def entry(self, path: StorePath) -> Entry | None:
        if not path:
            return TOP
        row = self.reader.get("entries", entry_key(path))
        return Entry._make(unpack(row)) if row else None

    def children(self, path: StorePath) -> list[Entry]:
        """In the order of their names' bytes."""
        return [Entry._make(unpack(row)) for row in self._under("entries", path)]

    def children_from(self, path: StorePath, first: str, limit: int) -> list[Entry]:
        """One page of `children`, which starts at that name or the next."""
        rows = self.reader.scan(
            "entries", entry_key((*path, first)), path_key(path) + _PAST_ANY_SUFFIX, limit=limit
        )
        return [Entry._make(unpack(row)) for _, row in rows]

    def names_in(self, path: StorePath) -> list[str]:
        """Quicker than `children`, since no row is unpacked."""
        prefix = path_key(path)
        rows = self.reader.scan("entries", prefix, prefix + _PAST_ANY_SUFFIX)
        return [name_from_bytes(key.removeprefix(prefix)) for key, _ in rows]

    def folders_in(self, path: StorePath) -> list[StorePath]:
        """Quicker than `children`, since most rows need not be unpacked."""
        entries = (Entry._make(unpack(row)) for row in self._under("entries", path) if _PACKED_FOLDER in row)
        return [entry.path for entry in entries if entry.kind == FOLDER]

    def walk(self, path: StorePath) -> Iterator[Entry]:
        """Everything below `path`, each folder before what it holds."""
        for entry in self.children(path):
            yield entry
            if entry.kind == FOLDER:
                yield from self.walk(entry.path)

    def subtree(self, entry: Entry) -> list[Entry]:
        return [entry, *self.walk(entry.path)] if entry.kind == FOLDER else [entry]

    def is_empty(self, path: StorePath) -> bool:
        return not any(self._under("entries", path, limit=1))

    def require_folder(self, path: StorePath) -> None:
        entry = self.entry(path)
        if entry is None:
            raise NotFound(f"the folder {show_path(path)} does not exist")
        if entry.kind != FOLDER:
            raise NotAFolder(f"{show_path(path)} is not a folder")

    def change(self, seq: int) -> Change:
        row = self.reader.get("changes", number_key(seq))
        if row is None:
            raise Damaged(f"the catalog lacks change {seq}; run `mountctl fsck`")
        return Change._make(unpack(row))

    def changes(self, after: int = 0, *, reverse: bool = False, limit: int | None = None) -> Iterator[Change]:
        for _, row in self.reader.scan("changes", number_key(after + 1), reverse=reverse, limit=limit):
            yield Change._make(unpack(row))

    def changes_since(self, time_ns: int, after: int = 0) -> Iterator[Change]:
        """Those made at that time or later, newest first."""
        older = 0
        for change in self.changes(after, reverse=True):
            older = older + 1 if change.time_ns < time_ns else 0
            if not older:
                yield change
            elif older == _MOST_OUT_OF_ORDER:
                return

    def history(self, path: StorePath, limit: int | None = None) -> Iterator[Change]:
        """What happened at a path, newest first."""
        for row in self._under("history", path, reverse=True, limit=limit):
            yield self.change(unpack(row))

    def revision(self, path: StorePath, number: int) -> Change | None:
        row = self.reader.get("history", history_key(path, number, False)) if 0 < number < 1 << 47 else None
        return self.change(unpack(row)) if row else None

    def change_after(self, revision: Change) -> Change | None:
        """What ended a revision, or replaced it."""
        row = self.reader.get("history", history_key(revision.path, revision.revision, True))
        return self.change(unpack(row)) if row else self.revision(revision.path, revision.revision + 1)

    def ended(self, path: StorePath, number: int) -> bool:
        """Whether that revision was deleted or moved away, and not overwritten."""
        return number > 0 and self.reader.get("history", history_key(path, number, True)) is not None

    def last_revision(self, path: StorePath) -> int:
        return next((change.revision for change in self.history(path, limit=1)), 0)

    def claims(self, but_of: str = "") -> list[Claim]:
        """All, or all but one holder's."""
        skipped = f"{but_of}/".encode()
        return [
            Claim._make(unpack(row)) for key, row in self.reader.scan("claims") if not key.startswith(skipped)
        ]

    def rescues(self) -> list[Rescue]:
        return sorted(
            (Rescue._make(unpack(row)) for _, row in self.reader.scan("rescues")),
            key=lambda rescue: rescue.time_ns,
        )

    def snapshots(self, path: StorePath | None = None) -> list[Snapshot]:
        """Those of one path, or all; newest first."""
        rows = (
            (row for _, row in self.reader.scan("snapshots"))
            if path is None
            else self._under("snapshots", path)
        )
        return sorted((Snapshot._make(unpack(row)) for row in rows), key=lambda snapshot: -snapshot.time_ns)

    def _under(
        self, table: str, path: StorePath, *, reverse: bool = False, limit: int | None = None
    ) -> Iterator[bytes]:
        prefix = path_key(path)
        for _, row in self.reader.scan(
            table, prefix, prefix + _PAST_ANY_SUFFIX, reverse=reverse, limit=limit
        ):
            yield row
