"""The one kind of commit that changes grants and rules, and a way to try it without keeping it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sharedosfs.policy.addresses import OWNER
from sharedosfs.store.grants import StoredGrant, load_grants
from sharedosfs.store.hiding.book import RuleBook, read_book
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction

is_preview: ContextVar[bool] = ContextVar("is_preview", default=False)


class Previewed(Exception):
    """Ends a preview's transaction without a commit, and carries what it would have left."""

    def __init__(self, grants: list[StoredGrant], book: RuleBook) -> None:
        self.grants, self.book = grants, book


@contextmanager
def changing_access(store: Store) -> Iterator[Transaction]:
    """It is durable. Afterwards the caller tells the mounts."""
    with store.transaction(str(OWNER), durable=True, tell=False) as transaction:
        yield transaction
        if is_preview.get():
            transaction.finish()
            raise Previewed(list(load_grants(transaction.reader)), read_book(transaction.reader))
