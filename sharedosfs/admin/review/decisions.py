"""Accepting and rejecting changes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sharedosfs.admin.review.decision_commit import Recording, until_not_overtaken
from sharedosfs.admin.review.descriptions import describe_decision
from sharedosfs.admin.review.held_rulings import HeldRulings
from sharedosfs.admin.review.landed_rulings import LandedRulings
from sharedosfs.admin.review.queue import Queue, Undecided, current_queue, find
from sharedosfs.admin.review.results import Outcome
from sharedosfs.admin.review.terms import Terms, check_reason
from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.held.changes import HeldChange
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.store.reviews import Verdict
from sharedosfs.store.store import Store


def accept(
    store: Store,
    change_ids: Sequence[str] = (),
    *,
    by: str | None = None,
    everything: bool = False,
    among: Collection[str] | None = None,
    hunks: Sequence[int] = (),
    content: bytes | None = None,
) -> Outcome:
    """Accept the changes with these ids, all of one actor's, or `everything`, in one commit.

    `among` narrows the last two to the ids that a page has shown.
    `hunks` takes part of one change. `content` is what `content_of` gave, as the owner has edited it.
    With ids, any conflict raises ReviewConflict and nothing is done. Otherwise conflicts are skipped.
    """
    if content is not None and (len(change_ids) != 1 or hunks):
        raise InvalidInput("edit one whole change at a time: give one id, and no hunks")
    return _decide(
        store, _Choice(change_ids, by, everything, among), Terms(Verdict.ACCEPTED, hunks, content=content)
    )


def reject(
    store: Store,
    change_ids: Sequence[str] = (),
    *,
    by: str | None = None,
    everything: bool = False,
    among: Collection[str] | None = None,
    hunks: Sequence[int] = (),
    reason: str = "",
) -> Outcome:
    """Take changes out of the notes, as new revisions. They are chosen as for `accept`."""
    check_reason(reason)
    return _decide(store, _Choice(change_ids, by, everything, among), Terms(Verdict.REJECTED, hunks, reason))


@dataclass(frozen=True)
class _Choice:
    ids: Sequence[str]
    by: str | None
    everything: bool
    among: Collection[str] | None

    def check(self, terms: Terms) -> None:
        if isinstance(self.ids, str) or not all(isinstance(each, str) for each in self.ids):
            raise InvalidInput("each id is a string, as in the change's `id`")
        if not self.ids and self.by is None and not self.everything:
            raise InvalidInput("say which changes: give their ids, --by ACTOR or --all")
        if self.ids and (self.by is not None or self.everything):
            raise InvalidInput("give either ids, or --by or --all")
        if terms.hunks and len(self.ids) != 1:
            raise InvalidInput("hunks are numbered within a change, so give exactly one id with them")

    @contextmanager
    def load(self, store: Store) -> Iterator[tuple[Queue, list[Undecided]]]:
        if self.ids:
            with find(store, self.ids) as found:
                yield found
        else:
            with current_queue(store) as queue:
                shown = queue.shown(lambda change: self.by in (None, change.author))
                yield queue, [change for change in shown if self.among is None or change.id in self.among]


def _decide(store: Store, choice: _Choice, terms: Terms) -> Outcome:
    choice.check(terms)
    is_by_id = bool(choice.ids)

    def attempt() -> Outcome:
        with Session(store, OWNER) as session, ExitStack() as drafts:
            recording = Recording(session, drafts)
            with choice.load(store) as (queue, chosen):
                # Only one of the two changes files: the first for a rejection, the second for an acceptance.
                landed = LandedRulings(session, queue.landed, terms, is_by_id=is_by_id)
                landed.rule_on([c for c in chosen if not isinstance(c, HeldChange)], choice.by, recording)
                held = HeldRulings(session, queue, terms, is_by_id=is_by_id)
                held.rule_on([c for c in chosen if isinstance(c, HeldChange)], recording)
            recording.commit()
        rulings = [*landed.rulings, *held.rulings]
        return Outcome(
            decided=[describe_decision(each.decision) for each in rulings],
            skipped=[*landed.skipped, *held.skipped],
            rest=next((each.rest_id for each in rulings), None),
        )

    return until_not_overtaken(attempt)
