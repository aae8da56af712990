"""The one way in which an actor's changes are committed: of one file or of many, all or nothing."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

from sharedosfs.errors import Denied, SharedOSError
from sharedosfs.gateway.commit import large_commits
from sharedosfs.gateway.commit.checks import Overtaken
from sharedosfs.gateway.commit.content_writes import Append, Write
from sharedosfs.gateway.commit.flag_holds import is_flagged
from sharedosfs.gateway.commit.hold_check import Holding
from sharedosfs.gateway.commit.mutations import Move, Mutation
from sharedosfs.gateway.commit.preservation import keep_for_undo
from sharedosfs.gateway.session.audit_buffer import Caller, caller
from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath
from sharedosfs.store import runs
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.reviews import TRUSTED
from sharedosfs.store.transaction import Transaction


class _Part(NamedTuple):
    """One call's share of a change set."""

    call: Call
    mutations: Sequence[Mutation]
    who: Caller
    author: str
    logs_file: bool


class ChangeSet:
    """Mutations that commit together. In order, `commit`:

    1. runs the stale-save guard, and stores content without history that is about to be destroyed;
    2. takes the write lock, and records outside edits at the paths concerned;
    3. checks that each call is still allowed;
    4. applies each mutation, which checks that its file is as planned and not reserved by another mount:
       to the shared files, or under a hold to the actor's own versions (`hold_check`);
    5. checks that each call's permits cover all that its mutations did;
    6. logs each call, in the same transaction;
    7. tells the guard what the actor now knows.

    A large one does steps 4 and 5 beforehand, against a snapshot: see `large_commits`.
    """

    def __init__(
        self,
        session: Session,
        *,
        durable: bool = False,
        tell_mounts: bool = True,
        scan_below: StorePath | None = None,
        held_whole: bool = False,
    ) -> None:
        """`scan_below` names a folder to scan for outside edits, in place of each mutation's own path.

        With `held_whole`, a hold on any of the calls holds them all.
        """
        self._held_whole = held_whole
        self._session = session
        self._durable = durable
        self._tell_mounts = tell_mounts
        self._scan_below = scan_below
        self._parts: list[_Part] = []
        self._transaction: Transaction | None = None
        self._holding: Holding | None = None
        self._flags = frozenset[str]()
        self._flagged: set[int] = set()

    def add(
        self, call: Call, mutations: Sequence[Mutation], *, author: str | None = None, logs_file: bool = True
    ) -> None:
        """`call` holds a permit for each mutation. With `logs_file`, its record names the last file written.

        Only the administrator names an `author`, to publish what someone else wrote.
        """
        self._parts.append(_Part(call, mutations, caller.get(), author or self._session.author, logs_file))

    @property
    def is_committed(self) -> bool:
        """True even if `commit` raised, when the catalog took the changes and a plain file then did not."""
        return self._transaction is not None and self._transaction.committed

    def commit(self) -> None:
        """Afterwards each mutation has its `result`."""
        session = self._session
        mutations = [mutation for part in self._parts for mutation in part.mutations]
        for mutation in mutations:
            mutation.check_guard(session)
        keep_for_undo(session, [entry for mutation in mutations for entry in mutation.destroys(session)])
        self._judge_flags(mutations)
        paths, depth = self._to_scan(mutations)
        if not self._commit_if_large(mutations, paths, depth):
            with session.audit.committing(
                *paths, depth=depth, durable=self._durable, tell=self._tell_mounts
            ) as transaction:
                self._check_calls(transaction)
                self._apply(transaction)
                self._log_calls(transaction)
        if self._holding:
            self._holding.adopt()
        for mutation in mutations:
            mutation.inform(session.guard)
        if session.access.label_words and self._transaction and self._transaction.changes_access:
            self._note_hidden(mutations)

    def _judge_flags(self, mutations: Iterable[Mutation]) -> None:
        if self._flags != (flags := self._session.access.held_flags):
            self._flags, self._flagged = (
                flags,
                {id(each) for each in mutations if is_flagged(self._session, each)},
            )

    def _note_hidden(self, mutations: list[Mutation]) -> None:
        """An actor that writes a hidden tag is told where its note has gone."""
        written = [each.path for each in mutations if isinstance(each, Write | Append | Move)]
        with suppress(SharedOSError):
            access = self._session.refresh()
            self._session.hidden_by_itself += (path for path in written if not access.at(path).visible)

    def _commit_if_large(self, mutations: list[Mutation], paths: list[StorePath], depth: int) -> bool:
        extent = sum(mutation.extent(self._session) for mutation in mutations)
        if extent < large_commits.LARGE:
            return False

        access = self._session.access

        def conclude(transaction: Transaction) -> None:
            self._check_calls(transaction)
            if self._session.access.holds != access.holds:
                raise Overtaken("a rule was changed just now, so nothing was done; try again")
            if self._session.access is not access:
                self._check_covered(transaction)
            self._log_calls(transaction)

        change = large_commits.LargeChange(
            paths,
            depth,
            extent=extent,
            work=self._apply,
            conclude=conclude,
            durable=self._durable,
            tell_mounts=self._tell_mounts,
        )
        if (rehearsal := large_commits.commit(self._session, change)) is None:
            return False
        for mutation in mutations:
            mutation.renumber(rehearsal.renumbered)
        return True

    def _check_calls(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._session.refresh_within(transaction)
        for part in self._parts:
            if not all(mutation.is_done_already for mutation in part.mutations) or not part.mutations:
                self._session.check_call(part.call)

    def _apply(self, transaction: Transaction) -> None:
        session = self._session
        # Again only if a rule has come since.
        self._judge_flags(mutation for part in self._parts for mutation in part.mutations)
        may_hold = session.holds_all or session.held.may_matter(session.access)
        holding = self._holding = Holding(session, transaction, self._flagged) if may_hold else None
        if session.author not in TRUSTED:
            transaction.save = runs.note_save(
                transaction.writer, session.author, session.run, transaction.now_ns
            )
        for parts in [self._parts] if self._held_whole else ([part] for part in self._parts):
            mutations = [mutation for part in parts for mutation in part.mutations]
            transaction.author = parts[0].author
            with holding.transaction_for(mutations) if holding else nullcontext(transaction) as target:
                for part in parts:
                    for mutation in part.mutations:
                        written = mutation.apply(session, target)
                        if written and part.logs_file:
                            part.call.entry = written
                    part.call.is_held = target is not transaction
        self._check_covered(transaction)

    def _check_covered(self, catalog: Transaction) -> None:
        session = self._session
        for part in self._parts:
            uses = [use for mutation in part.mutations for use in mutation.uses(session)]
            if any(session.uncovered(part.call, uses)):
                # The path is not named, since it may have been hidden just now.
                raise Denied("this would change a file that your grant does not cover, so nothing was done")
            for use in uses:
                session.check_not_closed(use.path, use.before, catalog)

    def _log_calls(self, transaction: Transaction) -> None:
        for part in self._parts:
            token = caller.set(part.who)
            try:
                part.call.log_success(transaction)
            finally:
                caller.reset(token)

    def _to_scan(self, mutations: list[Mutation]) -> tuple[list[StorePath], int]:
        if self._scan_below is not None:
            return [self._scan_below], EVERYTHING
        scanned = [mutation for mutation in mutations if not mutation.is_done_already]
        paths = dict.fromkeys(path for mutation in scanned for path in mutation.paths)
        return list(paths), max((mutation.depth for mutation in scanned), default=0)


def commit(
    session: Session, call: Call, *mutations: Mutation, durable: bool = False, tell_mounts: bool = True
) -> None:
    """A change set of one call."""
    changes = ChangeSet(session, durable=durable, tell_mounts=tell_mounts)
    changes.add(call, mutations)
    changes.commit()
