"""What a search or an index is to cover, and the key that names a file's revision in it."""

import zlib
from typing import NamedTuple, Protocol

from sharedosfs.policy.access import Access
from sharedosfs.policy.paths import StorePath, name_to_bytes
from sharedosfs.search.index.directory import MEMORY
from sharedosfs.store.held.overlay import Overlay
from sharedosfs.store.records import Entry
from sharedosfs.store.store import Store

MEMORY_BIT = 1
_SEQ_SHIFT = 26


class HasOverlay(Protocol):
    @property
    def overlay(self) -> Overlay: ...


class Selection(NamedTuple):
    folder: StorePath = ()  # Or one file.
    ignored: tuple[str, ...] = ()
    role: str | None = None
    access: Access | None = None  # None for an index, which covers files whoever may see them.
    action: str = "search"
    obeys_obsidian: bool = True  # Whether a vault's "Excluded files" are left out.
    #: The actor's held changes. No index holds those, so each search reads them for itself.
    held: HasOverlay | None = None


def key_of(store: Store, entry: Entry) -> int:
    """Names a revision in every index. Keys sort by age, and a memory file's has MEMORY_BIT."""
    # The checksum tells apart revisions that have the same `seq` because a backup was restored.
    checksum = zlib.crc32(entry.blob or b"", zlib.crc32(name_to_bytes("/".join(entry.path))))
    role_bit = MEMORY_BIT if role_of(store, entry.path) == MEMORY else 0
    return entry.seq << _SEQ_SHIFT | (checksum & 0x1FFFFFF) << 1 | role_bit


def seq_of(key: int) -> int:
    return key >> _SEQ_SHIFT


def role_of(store: Store, path: StorePath) -> str | None:
    root = store.roots.get(path[0])
    return root.role if root else None
