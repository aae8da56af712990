"""The mutations that give a file new content."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto

from sharedosfs.errors import Conflict, NotFound
from sharedosfs.gateway.commit.checks import check_new_name, check_overwrite, check_unchanged
from sharedosfs.gateway.commit.claims import check_unreserved
from sharedosfs.gateway.commit.mutations import MAKING, REPLACING, Attributes, Mutation, by_others
from sharedosfs.gateway.commit.preservation import with_history
from sharedosfs.gateway.lookup import as_file
from sharedosfs.gateway.session.guard import Guard, check_revision
from sharedosfs.gateway.session.permits import Use
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.actions import Action
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.carried_lines import plan_steps
from sharedosfs.store.content.drafts import Draft
from sharedosfs.store.records import FILE, Claim, Entry, Operation
from sharedosfs.store.reviews import TRUSTED
from sharedosfs.store.settings import check_file_size
from sharedosfs.store.transaction import Content, Transaction

#: The handle that made a file goes on adding to it.
_ADDING: tuple[Action, ...] = ("append", "replace", "create")


class Origin(Enum):
    """Where new content comes from, which decides what its writer has seen, and what `undo` must keep."""

    #: The writer supplied all of it in one call.
    WHOLE = auto()
    #: It wrote all of it through an open file. Without history, that counts as writing in place.
    OPEN_FILE = auto()
    #: It changed one part, as `edit` does, and need not have seen the rest.
    PART = auto()
    #: It added to the end, which destroys nothing and waits for no reservation.
    TAIL = auto()
    #: It is an old revision.
    HISTORY = auto()


@dataclass(frozen=True)
class Handover:
    """What a commit does for an open save, besides storing its content."""

    #: The claim that ends, and the one that follows it if the file stays open.
    ends: Claim | None = None
    begins: Claim | None = None
    #: Whether another process publishes it, after its mount died.
    recovered: bool = False

    def apply(self, transaction: Transaction, after: Entry) -> None:
        if self.ends:
            transaction.drop_claim(self.ends)
        if self.begins:
            transaction.put_claim(self.begins._replace(base=after.seq, in_place=after.blob is None))


NO_HANDOVER = Handover()


@dataclass
class Write(Mutation):
    """Put staged content at a path that is still as planned. Equal content makes no revision."""

    planned: Entry | None
    content: Content
    origin: Origin = Origin.WHOLE
    operation: Operation | None = None
    attributes: Attributes = field(default_factory=Attributes)
    handover: Handover = NO_HANDOVER
    #: Whether the file holds these bytes already.
    is_same: bool = False
    #: The revision that the stale-save guard must find seen, unless something else guards this write.
    must_have_seen: Entry | None = None
    #: Whether others' appends were added to the content, after its writer had finished.
    is_rebased: bool = False

    @classmethod
    def of_draft(
        cls, session: Session, path: StorePath, planned: Entry | None, draft: Draft, origin: Origin
    ) -> "Write":
        """Do the slow part now, outside the write lock: hashing, compressing and storing large pieces."""
        store = session.store
        if planned and origin in (Origin.WHOLE, Origin.PART):
            planned = with_history(session, planned)
        content = store.stage(draft, path, store.settings.keeps_history(path, draft.size, planned))
        is_same = bool(
            planned
            and planned.kind == FILE
            and planned.size == draft.size
            and content.blob
            and store.sha256(planned) == content.blob.id
        )
        if session.author in TRUSTED and content.versioned and not is_same:
            content = content._replace(steps=plan_steps(store.engine, path, planned, draft))
        return cls(path, planned, content, origin, is_same=is_same)

    def check_guard(self, session: Session) -> None:
        if self.must_have_seen and not self.is_same:
            check_overwrite(session, self.must_have_seen)

    def destroys(self, session: Session) -> Sequence[Entry]:
        if self.planned is None or self.origin in (Origin.OPEN_FILE, Origin.TAIL):
            return ()
        return [self.planned] if self.origin == Origin.HISTORY else by_others(session, [self.planned])

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        before = check_unchanged(transaction, self.path, self.planned)
        if self.origin != Origin.TAIL:
            check_unreserved(session, transaction, self.path)
        transaction.require_folder(self.path[:-1])
        transaction.recovered = self.handover.recovered
        like = transaction.blank(self.path, FILE, before)._replace(**self.attributes)
        if before and self.is_same:
            self.result = transaction.set_attributes(before, like)
        else:
            self.result = transaction.write(self.path, self.content, like=like, operation=self.operation)
        self.handover.apply(transaction, self.result)
        return self.result

    def uses(self, session: Session) -> Iterable[Use]:
        if self.planned is None:
            return [Use(self.path, MAKING)]
        if self.operation == Operation.APPEND:
            return [Use(self.path, _ADDING, self.planned)]
        # The handle that made a file goes on writing to it.
        return [
            Use(
                self.path,
                ("replace", "create") if self.origin == Origin.OPEN_FILE else REPLACING,
                self.planned,
            )
        ]

    def inform(self, guard: Guard) -> None:
        if self.origin == Origin.HISTORY:
            return
        if self.planned and self.origin in (Origin.PART, Origin.TAIL):
            guard.carry(self.planned, self.result)
        elif self.planned and self.is_rebased and not self.is_same:
            guard.saw(self.planned)
        else:
            guard.saw(self.result)


@contextmanager
def staged_edit(session: Session, path: StorePath, planned: Entry | None, data: bytes) -> Iterator[Write]:
    """A write of content that was worked out from the file's own. Commit it inside the block."""
    if planned is None:
        check_new_name(path)
    with session.store.drafts.temporary() as draft:
        draft.write(0, data)
        yield Write.of_draft(session, path, planned, draft, Origin.PART)


@dataclass
class Append(Mutation):
    """Add at most one piece of content, at wherever the file ends at the commit."""

    data: bytes
    expect: int | None = None
    handover: Handover = NO_HANDOVER
    _before: Entry = field(init=False, repr=False)

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        self._before = before = appendable(self.path, transaction.entry(self.path), self.expect)
        check_file_size(before.size + len(self.data))
        transaction.recovered = self.handover.recovered
        self.result = transaction.append(before, self.data) if self.data else before
        self.handover.apply(transaction, self.result)
        return self.result

    def uses(self, session: Session) -> Iterable[Use]:
        return [Use(self.path, _ADDING, self._before)]

    def inform(self, guard: Guard) -> None:
        guard.carry(self._before, self.result)


def appendable(path: StorePath, entry: Entry | None, expect: int | None) -> Entry:
    """The entry, if it is a file at the expected revision."""
    check_revision(path, entry, expect)
    if entry is None:
        raise NotFound(f"{show_path(path)} does not exist")
    return as_file(entry)


@dataclass
class WrittenInPlace(Mutation):
    """Record what was written straight into a plain file that has no history."""

    stamp: tuple[int, ...]
    size: int
    mtime_ns: int
    attributes: Attributes
    handover: Handover

    is_done_already = True

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        before = transaction.entry(self.path)
        if before is None or before.stamp[:1] != self.stamp[:1]:
            raise Conflict(f"{show_path(self.path)} was replaced or deleted while it was open")
        like = before._replace(stamp=self.stamp, mtime_ns=self.mtime_ns)
        after = transaction.write(self.path, Content(self.size, versioned=False, blob=None), like=like)
        self.result = transaction.set_attributes(after, after._replace(**self.attributes))
        self.handover.apply(transaction, self.result)
        return self.result

    def uses(self, session: Session) -> Iterable[Use]:
        return [Use(self.path, ("replace", "create"), self.result)]

    def inform(self, guard: Guard) -> None:
        guard.saw(self.result)
