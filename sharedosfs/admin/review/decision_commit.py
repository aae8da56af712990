"""Committing decisions: their rows, their audit records and what they do to files, all or nothing."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from sharedosfs.gateway.authorship.versions import Contents
from sharedosfs.gateway.commit.change_set import ChangeSet
from sharedosfs.gateway.commit.checks import Overtaken
from sharedosfs.gateway.commit.mutations import Alongside, Attributes, Mutation
from sharedosfs.gateway.held.changes import held_id
from sharedosfs.gateway.revert.rewrites import Rewrite, Rewriting
from sharedosfs.gateway.session.needs import RESTORE
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store import agent_words, reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.held import held_files
from sharedosfs.store.held.held_files import HeldFile
from sharedosfs.store.records import Entry
from sharedosfs.store.reviews import Applied, Decision, Effect
from sharedosfs.store.transaction import Transaction

T = TypeVar("T")

_ATTEMPTS = 5


@dataclass
class Ruling:
    """A decision that is planned. It gets its time, and the places of its effects, in the commit."""

    decision: Decision
    #: Holds the versions that were made for it.
    contents: Contents
    #: What it does to each file or folder, and the rewrite that carries that out.
    effects: list[tuple[Effect, Rewrite]] = field(default_factory=list)
    #: The row that a decision on some hunks of a held change leaves.
    still_held: HeldFile | None = None
    #: The id of what such a decision leaves waiting. For a held change, the commit sets it.
    rest_id: str | None = None
    #: For a held change, where its file has been renamed to since, if anywhere.
    moved_to: Sequence[StorePath] = ()
    #: The lines of its saves that an acceptance does not cover, by their keys.
    unshown: Sequence[tuple[bytes, agent_words.Writing]] = ()


def until_not_overtaken(attempt: Callable[[], T]) -> T:
    """An agent that is busy appending must not keep the owner from deciding."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return attempt()
        except Overtaken:
            continue
    return attempt()


def changed_attributes(before: Entry | None, after: Entry | None) -> Attributes:
    changed = Attributes()
    if after and (before is None or before.mode != after.mode):
        changed["mode"] = after.mode
    if after and after.xattrs != (before.xattrs if before else ()):
        changed["xattrs"] = after.xattrs
    return changed


class Recording:
    """One commit. Build it while the plan's view of the catalog is open, and commit it afterwards."""

    def __init__(self, session: Session, drafts: ExitStack) -> None:
        self._session = session
        self._drafts = drafts
        self._mutations: list[Mutation] = []

    def rewrite(self, catalog: Catalog, rewrites: Sequence[Rewrite], *, author: str | None = None) -> None:
        """With an `author`, these are that actor's revisions, and accepted."""
        mutations = Rewriting(self._session, catalog, rewrites, self._drafts).mutations()
        if author:
            begin, end = (partial(_write_as, name) for name in (author, self._session.author))
            mutations = [Alongside((), begin), *mutations, Alongside((), end)]
        self._mutations += mutations

    def decide(self, ruling: Ruling) -> None:
        """After `rewrite`."""
        effects = [ruling.decision.rest, *(effect for effect, _ in ruling.effects)]
        needed = [blob for effect in effects if effect for blob in effect.blobs]
        needed += ruling.still_held.blobs if ruling.still_held else ()
        kept = list(map(ruling.contents.prepared, needed))
        self._mutations.append(Alongside((), partial(self._put, ruling, kept)))

    def reopen(self, decision: Decision) -> None:
        self._mutations.append(Alongside((), partial(self._drop, decision)))

    def commit(self) -> None:
        if self._mutations:
            with self._session.call(RESTORE, (), whole=True) as call:
                call.extra = {"review": True}
                changes = ChangeSet(self._session, durable=True)
                changes.add(call, self._mutations, logs_file=False)
                changes.commit()

    def _put(self, ruling: Ruling, kept: list[blobs.Prepared], transaction: Transaction) -> None:
        for blob in kept:
            blobs.store(transaction.writer, blob)
        applied = tuple(
            Applied(effect, reviews.key_of(next(transaction.history(rewrite.path or _path_of(effect), 1))))
            for effect, rewrite in ruling.effects
        )
        decision = ruling.decision = ruling.decision._replace(time_ns=transaction.now_ns, applied=applied)
        for key, before, after in decision.statuses:
            _change_status(transaction, decision, key, before, after)
        for key, writing in ruling.unshown:
            agent_words.add_writing(transaction.writer, key, writing)
        for file in decision.held_files:
            _check_held(transaction, file, file.number)
            transaction.drop_held(file)
        if ruling.still_held:
            rest = _put_held(
                transaction,
                ruling.still_held._replace(
                    number=held_files.advance_count(transaction.writer, decision.author)
                ),
            )
            ruling.rest_id = held_id(rest, rest.number, ruling.moved_to)
            decision = decision._replace(rest_number=rest.number)
        reviews.put_decision(transaction.writer, decision)
        self._log(transaction, f"review.{decision.verdict}", decision)

    def _drop(self, decision: Decision, transaction: Transaction) -> None:
        for key, before, after in decision.statuses:
            _change_status(transaction, decision, key, after, before)
        if reviews.find_decision(transaction.reader, decision.id) != decision:
            raise Overtaken(f"the decision on {show_path(decision.path)} was changed just now; look again")
        for number, file in enumerate(decision.held_files):
            if number == 0:
                _check_held(transaction, file, decision.rest_number)
            _put_held(transaction, file)
            # A session with no rule to hold it, and nothing waiting, looks again only at such news.
            transaction.grants_changed()
        reviews.drop_decision(transaction.writer, decision)
        self._log(transaction, "review.reopened", decision)

    def _log(self, transaction: Transaction, event: str, decision: Decision) -> None:
        transaction.changes_review = True
        extra: dict[str, object] = {"type": event, "changeId": decision.id, "changeAuthor": decision.author}
        if decision.hunks:
            extra["hunks"] = decision.hunks
        transaction.audit.append(self._session.audit.record("succeeded", None, decision.path, extra=extra))


def _write_as(author: str, transaction: Transaction) -> None:
    transaction.author = author
    transaction.is_accepted = author not in reviews.TRUSTED


def _check_held(transaction: Transaction, file: HeldFile, number: int) -> None:
    """That the author's row for this file has that number; 0 is no row."""
    now = held_files.find_held(transaction.reader, file.author, file.file_id)
    if (now.number if now else 0) != number:
        raise Overtaken(f"{file.author} has changed {show_path(file.path)} again just now; look again")


def _put_held(transaction: Transaction, file: HeldFile) -> HeldFile:
    """Its author may have seen other content since, so the version gets a new revision number."""
    file = file._replace(
        entry=file.entry and held_files.renumbered(transaction.writer, file.author, file.entry)
    )
    transaction.put_held(file)
    return file


def _path_of(effect: Effect) -> tuple[str, ...]:
    return next(side.path for side in effect if side)


def _change_status(
    transaction: Transaction, decision: Decision, key: bytes, old: reviews.Status, new: reviews.Status
) -> None:
    if not reviews.status_at(transaction.reader, key, old.author).stands_as(old):
        raise Overtaken(f"the change to {show_path(decision.path)} was decided on just now; look again")
    reviews.set_status(transaction.writer, key, new)
