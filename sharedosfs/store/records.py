"""What the catalog stores. Records are MessagePack arrays, so the order of fields is part of the format."""

import threading
from enum import StrEnum
from typing import Any, NamedTuple

import msgpack

from sharedosfs.policy.paths import StorePath

FORMAT = 3

FILE, FOLDER, LINK = "file", "folder", "link"
DEFAULT_MODES = {FILE: 0o644, FOLDER: 0o755, LINK: 0o777}
PERMISSION_BITS = 0o1777

#: These xattrs are computed, and never stored.
OUR_XATTRS = b"user.sharedos."


class _PerThread(threading.local):
    """Making a packer costs more than packing a record does."""

    def __init__(self) -> None:
        self.pack = msgpack.Packer(unicode_errors="surrogateescape", buf_size=4096).pack


_packer = _PerThread()


def pack(value: object) -> bytes:
    packed: bytes = _packer.pack(value)
    return packed


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, use_list=False, unicode_errors="surrogateescape")


def number_key(number: int) -> bytes:
    return number.to_bytes(8, "big")


class Entry(NamedTuple):
    """What is at a path now."""

    path: StorePath
    kind: str
    id: str
    revision: int
    #: Where the change that made this revision stands in the feed.
    seq: int
    size: int
    mode: int
    mtime_ns: int
    author: str
    #: The content's id; None for a folder, or when only the plain file holds the content.
    blob: bytes | None = None
    #: Whether revisions keep their content.
    versioned: bool = True
    #: The `seq` of the last change that was not an append.
    rewritten: int = 0
    #: Who wrote all that the file holds; empty once someone else has added to it.
    sole_author: str = ""
    xattrs: tuple[tuple[bytes, bytes], ...] = ()
    link_target: str = ""
    #: The engine's note of how the plain file looked.
    stamp: tuple[int, ...] = ()


class Operation(StrEnum):
    CREATE = "create"
    REPLACE = "replace"
    APPEND = "append"
    RESTORE = "restore"
    MOVE_IN = "move"
    MOVE_OUT = "moved-away"
    DELETE = "delete"
    #: Attributes alone changed. It wakes caches, and is no part of history.
    TOUCH = "touch"


class Change(NamedTuple):
    """One item of the feed, which is also one item of a path's history."""

    seq: int
    time_ns: int
    operation: str
    path: StorePath
    kind: str
    id: str
    revision: int
    author: str
    #: None when the content was never kept, or `gc` or `purge` has dropped it.
    blob: bytes | None
    size: int
    mode: int
    #: The other end of a move.
    other: StorePath | None = None
    recovered: bool = False

    @property
    def ends_path(self) -> bool:
        return self.operation in (Operation.DELETE, Operation.MOVE_OUT)


class Claim(NamedTuple):
    """A mount's word that it is writing a file, so that others wait for the save or rescue it."""

    #: The draft's name, which starts with its process's id.
    draft: str
    path: StorePath
    author: str
    purpose: str
    grant_id: str
    #: What the draft will be published as: create, replace or append.
    action: str
    #: The `seq` of the revision that the draft started from; 0 for a new file.
    base: int
    mode: int
    #: Others may not overwrite the path meanwhile, and the draft may not overwrite them.
    guarded: bool = True
    in_place: bool = False
    #: A scratch file: only ever rescued, never published.
    private: bool = False
    #: How much of that revision the draft's writer knows, if not all: the rest are others' appends.
    known_size: int | None = None
    #: The save will be held, so the claim concerns only its author's other mounts.
    held: bool = False

    @property
    def holder(self) -> str:
        return self.draft.partition("/")[0]


class Rescue(NamedTuple):
    """Bytes that were accepted and could not be published."""

    id: str
    time_ns: int
    path: StorePath
    author: str
    reason: str
    blob: bytes
    size: int
    #: Whether the draft began as a copy of the file.
    holds_old_content: bool


class Snapshot(NamedTuple):
    id: str
    time_ns: int
    path: StorePath
    label: str
    author: str
    #: A blob that lists the `seq` of every revision held.
    manifest: bytes


class Counters(NamedTuple):
    """One read of these tells a process what it must reload."""

    changes: int = 0
    grants: int = 0
    claims: int = 0
