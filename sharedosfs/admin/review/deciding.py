"""Accepting and rejecting changes."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from sharedosfs.admin.review.choosing import catch_up, find
from sharedosfs.admin.review.describing import describe_decision
from sharedosfs.admin.review.landed import Landed, LandedChanges
from sharedosfs.admin.review.landed_rulings import LandedRulings
from sharedosfs.admin.review.recording import Recording, until_not_overtaken
from sharedosfs.admin.review.results import Outcome
from sharedosfs.admin.review.terms import Terms
from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.store.reviews import Verdict
from sharedosfs.store.store import Store

MAX_REASON_LENGTH = 2_000


def accept(
    store: Store,
    change_ids: Sequence[str] = (),
    *,
    by: str | None = None,
    everything: bool = False,
    hunks: Sequence[int] = (),
    content: bytes | None = None,
) -> Outcome:
    """Accept the changes with these ids, all of one actor's, or `everything`, in one commit.

    `hunks` takes part of one change. `content` is what `content_of` gave, as the owner has edited it.
    With ids, any conflict raises ReviewConflict and nothing is done. Otherwise conflicts are skipped.
    """
    if content is not None and (len(change_ids) != 1 or hunks):
        raise InvalidInput("edit one whole change at a time: give one id, and no hunks")
    return _decide(
        store, _Choice(change_ids, by, everything), Terms(Verdict.ACCEPTED, hunks, content=content)
    )


def reject(
    store: Store,
    change_ids: Sequence[str] = (),
    *,
    by: str | None = None,
    everything: bool = False,
    hunks: Sequence[int] = (),
    reason: str = "",
) -> Outcome:
    """Take changes out of the notes, as new revisions. They are chosen as for `accept`."""
    if len(reason) > MAX_REASON_LENGTH:
        raise InvalidInput(f"a reason has at most {MAX_REASON_LENGTH:,} characters")
    return _decide(store, _Choice(change_ids, by, everything), Terms(Verdict.REJECTED, hunks, reason))


@dataclass(frozen=True)
class _Choice:
    ids: Sequence[str]
    by: str | None
    everything: bool

    def check(self, terms: Terms) -> None:
        if isinstance(self.ids, str) or not all(isinstance(each, str) for each in self.ids):
            raise InvalidInput("each id is a string, as in the change's `id`")
        if not self.ids and self.by is None and not self.everything:
            raise InvalidInput("say which changes: give their ids, --by ACTOR or --all")
        if self.ids and (self.by is not None or self.everything):
            raise InvalidInput("give either ids, or --by or --all")
        if terms.hunks and len(self.ids) != 1:
            raise InvalidInput("hunks are numbered within a change, so give exactly one id with them")

    def load(self, store: Store) -> AbstractContextManager[tuple[LandedChanges, list[Landed]]]:
        return find(store, self.ids) if self.ids else self._load_all(store)

    @contextmanager
    def _load_all(self, store: Store) -> Iterator[tuple[LandedChanges, list[Landed]]]:
        with catch_up(store, LandedChanges) as landed:
            yield landed, landed.shown(lambda change: self.by in (None, change.author))


def _decide(store: Store, choice: _Choice, terms: Terms) -> Outcome:
    choice.check(terms)

    def attempt() -> Outcome:
        with Session(store, OWNER) as session, ExitStack() as drafts:
            recording = Recording(session, drafts)
            with choice.load(store) as (landed, chosen):
                plan = LandedRulings(session, landed, terms, is_by_id=bool(choice.ids))
                plan.rule_on(chosen, choice.by)
                recording.rewrite(landed.catalog, plan.rewrites)
            for ruling in plan.rulings:
                recording.decide(ruling)
            recording.commit()
        decided = [describe_decision(each.decision) for each in plan.rulings]
        return Outcome(decided=decided, skipped=plan.skipped, rest=plan.rest_id)

    return until_not_overtaken(attempt)
