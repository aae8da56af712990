"""What a storage engine provides. Everything above this interface is the same code on every engine.

An engine is a set of ordered tables and a content-addressed object store under serial write transactions.
Because writers take turns, a guard checked in a transaction holds at its commit, use counts are exact, and
the change feed and the audit chain have no gaps.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Protocol

from sharedosfs.errors import Unavailable
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.records import Entry

#: The tables that came after format 1. An engine makes any of them that a store lacks.
NEW_TABLES = ("rules", "hidden", "prints", "held", "reviews", "authorship", "tokens")
TABLES = (
    "meta",
    "entries",
    "changes",
    "history",
    "claims",
    "rescues",
    "snapshots",
    "grants",
    "uses",
    "audit",
    "audit_index",
    *NEW_TABLES,
)

EVERYTHING = 1 << 16


class Interrupted(Unavailable):
    """A write transaction broke off and changed nothing, so it is safe to run again."""


class Reader(Protocol):
    """One consistent view. Keys have 1 to 500 bytes and sort bytewise."""

    def get(self, table: str, key: bytes) -> bytes | None: ...

    def scan(
        self,
        table: str,
        start: bytes = b"",
        stop: bytes | None = None,
        *,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Iterator[tuple[bytes, bytes]]:
        """Rows with `start <= key < stop`. The table must not be changed while the scan runs."""

    def has_object(self, digest: bytes) -> bool: ...

    def get_object(self, digest: bytes) -> bytes | None: ...

    def object_digests(self) -> Iterator[bytes]: ...


class Step(NamedTuple):
    """What a commit asks of the plain folders: turn `before` into `after`."""

    before: Entry | None
    after: Entry | None
    #: The draft that holds the new content.
    draft: str | None = None
    #: The blob whose last `after.size - before.size` bytes are to be appended.
    tail: bytes | None = None
    #: For a move, the entry that it replaces.
    replaced: Entry | None = None


class Writer(Reader, Protocol):
    """A transaction that sees its own writes. It commits when its block ends without an exception."""

    #: Set once the commit is certain, which it can be even when a step after it raises.
    committed: bool

    def put(self, table: str, key: bytes, value: bytes) -> None: ...

    def put_many(self, table: str, rows: Sequence[tuple[bytes, bytes]]) -> None:
        """Quicker than a `put` for each. The rows are in the order of their keys, and none is a claim."""

    def delete(self, table: str, key: bytes) -> None: ...

    def put_object(self, digest: bytes, data: bytes) -> None:
        """Store the object, unless the digest is there already."""

    def delete_object(self, digest: bytes) -> None: ...

    def after_commit(self, step: Step) -> Entry | None:
        """Queue a step, or raise if it cannot work. Returns `step.after` with the stamp that it will have."""


class LaterSteps:
    """The steps of a large commit, to be applied after it. As it stands, for an engine without any."""

    def commit_with(self, writer: Writer) -> None:
        pass

    def apply(self) -> None:
        """Call this once the commit is certain and has let go of the lock."""


class Watch(Protocol):
    def notice(self) -> None:
        """Turn the outside edits reported so far into revisions. Never waits for more."""

    def close(self) -> None: ...


class DraftFile(Protocol):
    name: str

    def keep_twin(self, descriptor: int) -> None: ...

    @property
    def twin_descriptor(self) -> int | None: ...


class Tree:
    """The plain folders. As it stands, this class serves an engine that has none."""

    #: Whether current content lives here, so that a file without history needs no blob.
    holds_content = False

    def locked(self) -> AbstractContextManager[object]:
        """Keep our other processes out, from a look for outside edits until the commit that follows it."""
        return nullcontext()

    def locked_if_free(self) -> AbstractContextManager[bool]:
        """Like `locked`, for a reader: it gives False rather than wait for another writer."""
        return nullcontext(True)

    def is_current(self, path: StorePath, entry: Entry | None) -> bool:
        """A quick check that nothing outside has changed, made or removed the path."""
        return True

    def same_names(self, folder: StorePath, names: Iterable[str]) -> bool:
        """A quick check that the folder holds just these names."""
        return True

    def notice(self, path: StorePath, depth: int) -> bool:
        """Turn outside edits at `path`, and `depth` levels below, into revisions. True if there were any."""
        return False

    def open(self, entry: Entry, *, write: bool = False) -> int | None:
        """A descriptor of the plain file, if that still holds this revision."""
        return None

    def open_path(self, path: StorePath) -> int | None:
        """A descriptor for reading whatever the plain file holds now."""
        return None

    def open_draft(self, name: str) -> int | None:
        """A descriptor for reading a draft that is to become a plain file."""
        return None

    def check_writable(self, folder: StorePath) -> None:
        """Raise now if a save into this folder would fail later, when its writer can no longer be told."""

    def prepare_draft(self, draft: DraftFile, path: StorePath) -> None:
        """Get a draft ready for being published there, so that its commit need copy nothing."""

    def plan(self, step: Step, delay_ns: int = 0) -> Step:
        """What `Writer.after_commit` would queue, for a step that may wait so long. It needs no lock."""
        return step

    def later(self, steps: Sequence[Step], journal: str, *, durable: bool) -> LaterSteps:
        """Get planned steps ready. `journal` names a draft that the caller keeps until they are applied."""
        return LaterSteps()

    def catch_up(self, paths: Sequence[StorePath]) -> bool:
        """Apply the steps that large commits have left at or below these paths. True if there were any."""
        return False

    def stamp_written(self, descriptor: int) -> tuple[int, ...]:
        """The stamp of a plain file that was written in place."""
        return ()

    def watch(self) -> Watch | None:
        """Notice all outside edits so far, and start listening for more."""
        return None

    def set_roots(self, folders: Mapping[str, Path]) -> None:
        pass

    def offline_roots(self) -> list[str]:
        return []

    def strays(self) -> Iterator[tuple[StorePath, str]]:
        """What the plain folders hold that a store cannot serve, with the reason."""
        return iter(())


class Peer(NamedTuple):
    """A live mount."""

    id: str
    host: str
    pid: int
    mount_point: str
    actor: str
    purpose: str
    #: The Unix user that the mount admits.
    uid: int
    read_only: bool = False
    sandboxed: bool = False


class Message(StrEnum):
    CHANGED = "c"
    GRANTS = "g"
    BARRIER = "b"


#: Called on the engine's own thread with a message, and a function to call (from any thread) when done.
Answerer = Callable[[Message, Callable[[], None]], None]

GRANTS_WAIT = 5.0
BARRIER_WAIT = 8.0


class Peers(Protocol):
    """The mounts of a store. Messages only wake them; the catalog is the truth."""

    def join(self, peer: Peer, answer: Answerer) -> None: ...

    def leave(self) -> None: ...

    def rest(self) -> None:
        """This mount's kernel answers nothing by itself now, so until `wake` it need not hear of changes."""

    def wake(self) -> None:
        """A request has come. Reads from now on see every change that has been told."""

    def live(self) -> list[Peer]: ...

    def tell_changed(self) -> None:
        """Wait until the mounts that they concern have seen this process's commits.

        A silent one delays this once, briefly. Any other mount may learn of them a second later.
        """

    def tell_grants(self) -> list[Peer]:
        """Wait up to GRANTS_WAIT seconds for them to drop what grants no longer allow. Returns the silent."""

    def barrier(self, peer_id: str, seconds: float = BARRIER_WAIT) -> bool:
        """Wait until that mount has published every file closed on it. False if it is dead or stopped."""


class SharedVectors:
    """Embeddings that machines share. As it stands, this class serves an engine on one machine."""

    def get_many(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        return {}

    def put_many(self, vectors: Mapping[bytes, bytes]) -> None:
        pass

    def clear(self) -> None:
        pass


class Engine(Protocol):
    """Safe to use from any thread. Failures are SharedOSErrors."""

    @property
    def tree(self) -> Tree: ...

    @property
    def peers(self) -> Peers: ...

    @property
    def shared_vectors(self) -> SharedVectors: ...

    def read(self) -> AbstractContextManager[Reader]: ...

    def write(self, *, durable: bool = False) -> AbstractContextManager[Writer]:
        """Every commit survives the death of the process; a durable one survives a power cut too."""

    def generation(self) -> int:
        """A number that differs after any commit that this process must know of. Very cheap on a mount."""

    def catch_up(self) -> None:
        """See every commit so far. On a mount, reads may otherwise lag where its actor has no grant."""

    def now_ns(self) -> int:
        """The store's clock."""

    def lease_left(self) -> float:
        """For how many seconds more this process may trust what it has read."""

    def sync(self, path: StorePath) -> None:
        """Make all that is committed, and the content at `path`, survive a power cut."""

    def reclaim(self) -> None:
        """Erase the bytes of deleted objects."""

    def close(self) -> None: ...
