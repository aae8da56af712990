"""A call through the gateway: what it needs, what it was allowed, and its one record in the audit log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from sharedosfs.errors import Denied
from sharedosfs.policy.access import Access
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.records import Entry
from sharedosfs.store.transaction import Transaction

if TYPE_CHECKING:
    from sharedosfs.gateway.session import Session


class Need(NamedTuple):
    action: str
    path: StorePath
    #: For all that is or could be below the path, as moving or deleting a folder needs.
    whole: bool = False


class Permit(NamedTuple):
    """A decision that allowed an action. An open file keeps one."""

    action: str
    path: StorePath
    grant: Grant


class Call:
    """An authorized operation, which is logged exactly once: with its commit, or when it ends."""

    def __init__(self, session: "Session", permits: Sequence[Permit], *, goes_on: bool = False) -> None:
        """With `goes_on`, success is logged as a decision alone, and `resumed` calls log the results."""
        self._goes_on = goes_on
        self._session = session
        self.permits = permits
        #: The file that the call was about, for the log.
        self.entry: Entry | None = None
        self.extra: dict[str, Any] | None = None
        #: For a call on whatever is granted below a path, the grants that it went by.
        self.decided_under: Access | None = None
        #: The commit only records what was written in place, while the permit held.
        self.is_done_already = False
        self._edit: Transaction | None = None

    @classmethod
    def resumed(cls, session: "Session", permit: Permit) -> Self:
        """Work through an open file, whose decision is in the log already."""
        call = cls(session, [permit])
        call.extra = {"decided": True}
        return call

    @contextmanager
    def commit(
        self, *paths: StorePath, depth: int = 0, durable: bool = False, tell: bool = True
    ) -> Iterator[Transaction]:
        """The call's transaction, begun after outside edits at `paths` have been noticed."""
        session = self._session
        with session.audit.committing(*paths, depth=depth, durable=durable, tell=tell) as transaction:
            session.refresh_within(transaction)
            self.check_still_allowed()
            yield transaction
            self.log_success(transaction)

    def log_success(self, transaction: Transaction) -> None:
        transaction.audit += self._records("succeeded", None)
        self._edit = transaction

    def check_still_allowed(self) -> None:
        """After `refresh_within` the call's transaction: a revocation or expiry that came first must win."""
        if self.decided_under is None:
            for permit in self.permits if not self.is_done_already else ():
                self._session.check_permit(permit)
        elif not self._session.access.includes(self.decided_under):
            raise Denied("a grant was revoked, expired or narrowed during the call; try again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.log_end(error)

    def log_end(self, error: BaseException | None) -> None:
        if error or not (self._edit and self._edit.committed):
            reason = getattr(error, "code", "failed") if error else None
            outcome = "denied" if isinstance(error, Denied) else "failed"
            if not error:
                outcome = "allowed" if self._goes_on else "succeeded"
            for record in self._records(outcome, reason):
                self._session.audit.add(record)

    def _records(self, outcome: str, reason: str | None) -> list[tuple[Any, ...]]:
        record = self._session.audit.record
        *others, (action, path, grant) = self.permits
        return [
            *(record("allowed", *permit, extra=self.extra) for permit in others),
            record(outcome, action, path, grant, self.entry, reason, self.extra),
        ]
