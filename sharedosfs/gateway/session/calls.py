"""An authorized operation, and its one record in the audit log."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from sharedosfs.errors import Denied
from sharedosfs.gateway.session.audit_buffer import AuditBuffer, Outcome, caller
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.policy.access import Access
from sharedosfs.store.audit import DISCLOSED, Record
from sharedosfs.store.records import Entry
from sharedosfs.store.transaction import Transaction


@contextmanager
def logged_as_context() -> Iterator[None]:
    """Lets `seen` tell the reads that `context` makes from the actor's own."""
    who = caller.get()
    token = caller.set(who._replace(extra={**(who.extra or {}), "via": "context"}))
    try:
        yield
    finally:
        caller.reset(token)


class Call:
    """A context manager around an operation's work. It is logged exactly once: in its commit, or at its end.

    `Session.call` and its siblings make these.
    """

    def __init__(self, audit: AuditBuffer, permits: Sequence[Permit], *, opens_file: bool = False) -> None:
        """With `opens_file`, success is logged as a decision alone. Each write through it logs a result."""
        self._audit = audit
        self._success: Outcome = "allowed" if opens_file else "succeeded"
        self.permits = permits
        #: The file that the call was about, for the log.
        self.entry: Entry | None = None
        self.extra: dict[str, Any] | None = None
        #: For a call on whatever is granted below a path, the grants that it went by.
        self.decided_under: Access | None = None
        #: Whether its changes wait for the owner.
        self.is_held = False
        self._transaction: Transaction | None = None

    @property
    def permit(self) -> Permit:
        """The permit for the call's main action, which is its last need."""
        return self.permits[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.log_end(error)

    def disclose(self, paths: Iterable[str]) -> None:
        """Log that the call returned some content of these files."""
        if listed := list(dict.fromkeys(paths)):
            self.extra = {**(self.extra or {}), DISCLOSED: listed}

    def log_success(self, transaction: Transaction) -> None:
        if self.is_held:
            self.extra = {**(self.extra or {}), "held": True}
        transaction.audit += self._records("succeeded", None)
        self._transaction = transaction

    def log_end(self, error: BaseException | None) -> None:
        if error:
            outcome: Outcome = "denied" if isinstance(error, Denied) else "failed"
            records = self._records(outcome, getattr(error, "code", "failed"))
        elif self._transaction and self._transaction.committed:
            return
        else:
            records = self._records(self._success, None)
        for record in records:
            self._audit.add(record)

    def _records(self, outcome: Outcome, reason: str | None) -> list[Record]:
        record = self._audit.record
        *others, main = self.permits
        return [
            *(record("allowed", each.action, each.path, each.grant, extra=self.extra) for each in others),
            record(outcome, main.action, main.path, main.grant, self.entry, reason, self.extra),
        ]
