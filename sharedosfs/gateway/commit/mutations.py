"""The kinds of change that a change set holds. Those that carry content are in `content_writes`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypedDict

from sharedosfs.errors import AlreadyExists, Conflict, NotEmpty
from sharedosfs.gateway.commit import large_commits
from sharedosfs.gateway.commit.checks import (
    Overtaken,
    check_overwrite,
    check_unchanged,
    check_version,
)
from sharedosfs.gateway.commit.claims import check_unreserved
from sharedosfs.gateway.commit.symlinks import check_link
from sharedosfs.gateway.session.closed_files import may_be_closed
from sharedosfs.gateway.session.guard import Guard
from sharedosfs.gateway.session.needs import RESTORE
from sharedosfs.gateway.session.permits import Use
from sharedosfs.gateway.session.session import CHANGING, Session
from sharedosfs.policy.actions import Action
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER, LINK, Entry
from sharedosfs.store.transaction import Transaction

MAKING: tuple[Action, ...] = ("create", RESTORE)
REPLACING: tuple[Action, ...] = ("replace", RESTORE)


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

    def uses(self, session: Session) -> Iterable[Use]:
        """All that `apply` has just changed. The change set is refused unless its permits cover that."""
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


def _removals(session: Session, entries: Iterable[Entry]) -> Iterator[Use]:
    """The grant that made a temporary file is enough to take it away again."""
    for entry in entries:
        is_temporary = session.new_dotfiles.is_temporary(entry)
        yield Use(entry.path, ("delete", *MAKING) if is_temporary else ("delete", RESTORE), entry)


def _to_check(session: Session, subtree: list[Entry]) -> list[Entry]:
    """Where nothing is hidden, a permit that covers one file in a folder covers them all."""
    if session.access.has_exclusions:
        return subtree
    return [*subtree[:2], *(each for each in subtree[2:] if may_be_closed(each.path, each, session.author))]


@dataclass
class Bookkeeping(Mutation):
    """A step that changes no file, and so needs no permit and is never held."""

    def uses(self, session: Session) -> Iterable[Use]:
        return ()


@dataclass
class Unchanged(Bookkeeping):
    """Changes nothing, but fails the change set if the path is no longer as planned."""

    planned: Entry | None

    def apply(self, session: Session, transaction: Transaction) -> None:
        check_unchanged(transaction, self.path, self.planned)


@dataclass
class Alongside(Bookkeeping):
    """Work in the same transaction: a check, a snapshot or a decision. It may be run more than once."""

    work: Callable[[Transaction], object]

    @property
    def paths(self) -> Sequence[StorePath]:
        return ()

    def apply(self, session: Session, transaction: Transaction) -> None:
        self.work(transaction)


@dataclass
class MakeFolder(Mutation):
    mode: int | None = None
    file_id: str | None = None
    #: For a folder that is made only because something goes into it.
    if_missing: bool = False
    _is_made: bool = field(init=False, repr=False)

    def apply(self, session: Session, transaction: Transaction) -> Entry | None:
        there = transaction.entry(self.path) if self.if_missing else None
        self._is_made = there is None
        if there:
            self.result = there
            return None
        _check_vacant(session, transaction, self.path, exclusive=not self.if_missing)
        blank = transaction.blank(self.path, FOLDER, mode=self.mode)
        self.result = transaction.make_folder(blank._replace(id=self.file_id or blank.id))
        return None if self.if_missing else self.result

    def uses(self, session: Session) -> Iterable[Use]:
        return [Use(self.path, MAKING)] if self._is_made else ()


@dataclass
class MakeLink(Mutation):
    target: str
    mode: int | None = None
    file_id: str | None = None
    #: The link that it takes the place of.
    replaces: Entry | None = None

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        check_link(session, self.path, self.target)
        if self.replaces:
            check_unchanged(transaction, self.path, self.replaces)
            check_unreserved(session, transaction, self.path)
        else:
            _check_vacant(session, transaction, self.path, exclusive=True)
        blank = transaction.blank(self.path, LINK, self.replaces, self.mode)
        self.result = transaction.make_link(blank._replace(id=self.file_id or blank.id), self.target)
        return self.result

    def uses(self, session: Session) -> Iterable[Use]:
        return [Use(self.path, REPLACING if self.replaces else MAKING, self.replaces)]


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

    def uses(self, session: Session) -> Iterable[Use]:
        # Whoever has the file open for writing may set them.
        return [Use(self.path, tuple(action for action in CHANGING if action != "delete"), self.result)]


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

    def uses(self, session: Session) -> Iterable[Use]:
        return _removals(session, [self.result])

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
        check_version(session, self.path, self.subtree, self.expect)
        check_unreserved(session, transaction, self.path)
        for entry in reversed(self.subtree):
            transaction.remove(entry)

    def uses(self, session: Session) -> Iterable[Use]:
        return _removals(session, _to_check(session, self.subtree))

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
        for entry in self.carried:
            if entry.kind == LINK:
                check_link(session, self.path + entry.path[len(source.path) :], entry.link_target)
        self.result = transaction.move(source, self.path, file_id=self.file_id)
        self._arrived = transaction.subtree(self.result)
        return self.result

    def uses(self, session: Session) -> Iterator[Use]:
        arriving = REPLACING if self.replaces else MAKING
        yield from _removals(session, self.carried[:1])
        yield Use(self.source.path, ("read", RESTORE))
        yield Use(self.path, arriving, self.replaces)
        for entry in _to_check(session, self.carried)[1:]:
            yield Use(entry.path, ("delete", RESTORE), entry if entry.kind == FOLDER else None)
            yield Use(
                self.path + entry.path[len(self.source.path) :],
                arriving,
                entry if entry.kind == FOLDER else None,
            )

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
