"""The kinds of change that a change set holds. Those that carry content are in `content_writes`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypedDict

from sharedosfs.errors import AlreadyExists, Conflict, NotEmpty
from sharedosfs.gateway.commit import large_commits
from sharedosfs.gateway.commit.checks import (
    Overtaken,
    check_none_hidden,
    check_overwrite,
    check_unchanged,
    check_version,
)
from sharedosfs.gateway.commit.claims import check_unreserved
from sharedosfs.gateway.commit.symlinks import check_link
from sharedosfs.gateway.session.guard import Guard
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER, LINK, Entry
from sharedosfs.store.transaction import Transaction


class Attributes(TypedDict, total=False):
    """The fields of an Entry that a writer may choose."""

    id: str
    mode: int
    mtime_ns: int
    xattrs: tuple[tuple[bytes, bytes], ...]
    link_target: str


@dataclass
class Mutation:
    """One change at one path. It is planned outside the write lock, and applied under it."""

    path: StorePath
    #: The entry that it left at its path, or removed from there. Set by the commit.
    result: Entry = field(init=False, repr=False)

    #: Whether it only records what has happened to a plain file, while the permit held.
    is_done_already = False
    #: Whether `apply` may be run more than once, and before the new changes have their final `seq`.
    can_be_rehearsed = True

    @property
    def paths(self) -> Sequence[StorePath]:
        """Where outside edits must be recorded first."""
        return (self.path,)

    @property
    def depth(self) -> int:
        """How many levels below `paths` that goes."""
        return 0

    def check_guard(self, session: Session) -> None:
        """Refuse to overwrite what the actor has not seen."""

    def destroys(self, session: Session) -> Sequence[Entry]:
        """The files whose content `undo` will need, even if they have no history."""
        return ()

    def apply(self, session: Session, transaction: Transaction) -> Entry | None:
        """Check and make the change. Returns the entry to name in the audit log, if any."""
        raise NotImplementedError

    def inform(self, guard: Guard) -> None:
        """After the commit, note what the actor knows of the file now."""

    def extent(self, session: Session) -> int:
        """How many entries it changes. The count may stop at `large_commits.LARGE`."""
        return 1

    def renumber(self, as_committed: Callable[[Entry], Entry]) -> None:
        """Correct the entries that `apply` has kept, if that was a rehearsal."""
        if hasattr(self, "result"):
            self.result = as_committed(self.result)


def by_others(session: Session, entries: Sequence[Entry]) -> list[Entry]:
    """An actor may destroy its own files without history for good, as a build does all day."""
    return [entry for entry in entries if entry.sole_author != session.author]


@dataclass
class Unchanged(Mutation):
    """Changes nothing, but fails the change set if the path is no longer as planned."""

    planned: Entry | None

    def apply(self, session: Session, transaction: Transaction) -> None:
        check_unchanged(transaction, self.path, self.planned)


@dataclass
class Alongside(Mutation):
    """Work in the same transaction that changes no file: a snapshot, or a decision."""

    work: Callable[[Transaction], object]

    can_be_rehearsed = False

    @property
    def paths(self) -> Sequence[StorePath]:
        return ()

    def apply(self, session: Session, transaction: Transaction) -> None:
        self.work(transaction)


@dataclass
class Check(Alongside):
    """Work that only reads, and raises to fail the change set."""

    can_be_rehearsed = True


@dataclass
class MakeFolder(Mutation):
    mode: int | None = None
    file_id: str | None = None
    #: For a folder that is made only because something goes into it.
    if_missing: bool = False

    def apply(self, session: Session, transaction: Transaction) -> Entry | None:
        if self.if_missing and (there := transaction.entry(self.path)):
            self.result = there
            return None
        _check_vacant(session, transaction, self.path, exclusive=not self.if_missing)
        blank = transaction.blank(self.path, FOLDER, mode=self.mode)
        self.result = transaction.make_folder(blank._replace(id=self.file_id or blank.id))
        return None if self.if_missing else self.result


@dataclass
class MakeLink(Mutation):
    target: str
    mode: int | None = None
    file_id: str | None = None
    #: The link that it takes the place of.
    replaces: Entry | None = None

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        if self.replaces:
            check_unchanged(transaction, self.path, self.replaces)
            check_unreserved(session, transaction, self.path)
        else:
            _check_vacant(session, transaction, self.path, exclusive=True)
        blank = transaction.blank(self.path, LINK, self.replaces, self.mode)
        self.result = transaction.make_link(blank._replace(id=self.file_id or blank.id), self.target)
        return self.result


def _check_vacant(session: Session, transaction: Transaction, path: StorePath, *, exclusive: bool) -> None:
    if transaction.entry(path):
        raise AlreadyExists(f"{show_path(path)} exists already")
    transaction.require_folder(path[:-1])
    if exclusive:
        check_unreserved(session, transaction, path, exclusive=True)


@dataclass
class SetAttributes(Mutation):
    """Change a mode, time or xattrs. No revision is made."""

    attributes: Attributes

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        before = transaction.entry(self.path)
        if before is None:
            raise Conflict(f"{show_path(self.path)} was deleted just now")
        self.result = transaction.set_attributes(before, before._replace(**self.attributes))
        return self.result


@dataclass
class Remove(Mutation):
    """Remove a file, link or empty folder, provided that it is still as planned."""

    planned: Entry
    #: Whether the actor chose this very file. After a restore it need not know that the file is gone.
    is_named: bool = True

    def destroys(self, session: Session) -> Sequence[Entry]:
        return (self.planned,)

    def apply(self, session: Session, transaction: Transaction) -> None:
        self.result = check_unchanged(transaction, self.path, self.planned) or self.planned
        if self.result.kind == FOLDER and not transaction.is_empty(self.path):
            raise Overtaken(f"something was put in {show_path(self.path)} just now; try again")
        check_unreserved(session, transaction, self.path)
        transaction.remove(self.result)

    def inform(self, guard: Guard) -> None:
        if self.is_named:
            guard.forget(self.path)


@dataclass
class Delete(Mutation):
    """Remove whatever is at the path at the commit, as `rm` and `rmdir` do."""

    #: What was there when it was planned, the path's own entry first.
    subtree: list[Entry]
    recursive: bool = False
    #: A revision, or a folder's version.
    expect: int | str | None = None

    @property
    def depth(self) -> int:
        if self.recursive:
            return EVERYTHING
        return 1 if self.subtree[0].kind == FOLDER else 0

    def destroys(self, session: Session) -> Sequence[Entry]:
        return by_others(session, self.subtree)

    def extent(self, session: Session) -> int:
        return len(self.subtree)

    def apply(self, session: Session, transaction: Transaction) -> None:
        now, is_folder = transaction.entry(self.path), self.subtree[0].kind == FOLDER
        if now is None or (now.kind == FOLDER) != is_folder:
            raise Overtaken(f"{show_path(self.path)} was changed just now; look again")
        if is_folder and not self.recursive and not transaction.is_empty(self.path):
            raise NotEmpty(f"the folder {show_path(self.path)} is not empty; delete it recursively")
        self.result, self.subtree = now, transaction.subtree(now)
        check_none_hidden(session, transaction, (entry.path for entry in self.subtree[1:]), "delete")
        check_version(session, self.path, self.subtree, self.expect)
        check_unreserved(session, transaction, self.path)
        for entry in reversed(self.subtree):
            transaction.remove(entry)

    def inform(self, guard: Guard) -> None:
        for entry in self.subtree:
            guard.forget(entry.path)


@dataclass
class Move(Mutation):
    """Move `source`, with all that it holds, to `path`."""

    source: Entry
    replaces: Entry | None = None
    #: Whether an exact guard has passed for the target, which then needs no stale-save guard.
    is_expected: bool = False
    #: The id at the target, if neither the source's nor that of the file which it replaces.
    file_id: str | None = None
    #: The content of a file that gets a history by this move.
    new_history: blobs.Prepared | None = None
    #: All that moved, as it was at its old path. Set by the commit.
    carried: list[Entry] = field(init=False, repr=False)
    _arrived: list[Entry] = field(init=False, repr=False)

    @property
    def paths(self) -> Sequence[StorePath]:
        return (self.source.path, self.path)

    @property
    def depth(self) -> int:
        return EVERYTHING if self.source.kind == FOLDER else 0

    def check_guard(self, session: Session) -> None:
        source, replaced = self.source, self.replaces
        if replaced and not self.is_expected and not (source.blob and source.blob == replaced.blob):
            check_overwrite(session, replaced)

    def destroys(self, session: Session) -> Sequence[Entry]:
        return by_others(session, [self.replaces]) if self.replaces else ()

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        source = check_unchanged(transaction, self.source.path, self.source) or self.source
        replaced = check_unchanged(transaction, self.path, self.replaces)
        if self.new_history:
            source = source._replace(blob=blobs.store(transaction.writer, self.new_history), versioned=True)
        transaction.require_folder(self.path[:-1])
        if replaced and replaced.kind == FOLDER and not transaction.is_empty(self.path):
            raise NotEmpty(f"the folder {show_path(self.path)} is not empty")
        check_unreserved(session, transaction, source.path)
        check_unreserved(session, transaction, self.path)
        self.carried = transaction.subtree(source)
        inside = [entry.path[len(source.path) :] for entry in self.carried[1:]]
        check_none_hidden(session, transaction, (source.path + rest for rest in inside), "delete")
        check_none_hidden(
            session, transaction, (self.path + rest for rest in inside), "replace" if replaced else "create"
        )
        for entry in self.carried:
            if entry.kind == LINK:
                check_link(session, self.path + entry.path[len(source.path) :], entry.link_target)
        self.result = transaction.move(source, self.path, file_id=self.file_id)
        self._arrived = transaction.subtree(self.result)
        return self.result

    def extent(self, session: Session) -> int:
        if self.source.kind != FOLDER:
            return 1
        with session.store.read() as catalog:
            return 1 + sum(1 for _ in islice(catalog.walk(self.source.path), large_commits.LARGE))

    def renumber(self, as_committed: Callable[[Entry], Entry]) -> None:
        super().renumber(as_committed)
        self._arrived = list(map(as_committed, self._arrived))

    def inform(self, guard: Guard) -> None:
        for before, after in zip(self.carried, self._arrived, strict=True):
            guard.carry(before, after)
