"""Accepts and rejects changes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from sharedosfs.admin.review.decision_commit import Recording, until_not_overtaken
from sharedosfs.admin.review.descriptions import describe_decisions
from sharedosfs.admin.review.held_rulings import HeldRulings
from sharedosfs.admin.review.landed_rulings import LandedRulings
from sharedosfs.admin.review.queue import Listed, Queue, Undecided
from sharedosfs.admin.review.renames import Rename
from sharedosfs.admin.review.results import Outcome, SkippedInfo
from sharedosfs.admin.review.selection import Selection
from sharedosfs.admin.review.terms import Terms, check_reason
from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.commit.checks import Overtaken
from sharedosfs.gateway.held import merges
from sharedosfs.gateway.held.changes import HeldChange
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import format_path
from sharedosfs.store.reviews import Verdict
from sharedosfs.store.store import Store


def accept(
    store: Store,
    change_ids: Sequence[str] = (),
    *,
    hunks: Sequence[int] = (),
    content: bytes | None = None,
    merged_into: int | None = None,
    **selectors: Any,
) -> Outcome:
    """Accept the changes with these ids, or those that the fields of a `Selection` choose, in one commit.

    `hunks` takes part of one change. `content` and `merged_into` are from `to_edit`, after the owner's edit.
    With ids, any conflict raises ReviewConflict and nothing is done. Otherwise conflicts are skipped.
    """
    if content is not None and (len(change_ids) != 1 or hunks):
        raise InvalidInput("edit one whole change at a time: give one id, and no hunks")
    terms = Terms(Verdict.ACCEPTED, hunks, content=content, merged_into=merged_into)
    return _decide(store, Selection(change_ids, **selectors), terms)


def reject(
    store: Store,
    change_ids: Sequence[str] = (),
    *,
    hunks: Sequence[int] = (),
    reason: str = "",
    **selectors: Any,
) -> Outcome:
    """Take changes out of the notes, as new revisions. They are chosen as for `accept`."""
    check_reason(reason)
    return _decide(store, Selection(change_ids, **selectors), Terms(Verdict.REJECTED, hunks, reason))


def _decide(store: Store, selection: Selection, terms: Terms) -> Outcome:
    selection.check()
    if terms.hunks and len(selection.ids) != 1:
        raise InvalidInput("hunks are numbered within a change, so give exactly one id with them")
    #: The renames of which one part cannot be carried out. They are left whole.
    left_whole: dict[str, SkippedInfo] = {}
    mended: set[str] = set()

    def attempt() -> Outcome:
        with Session(store, OWNER) as session, ExitStack() as drafts:
            recording, is_by_id = Recording(session, drafts), bool(selection.ids)
            with selection.load(store) as (queue, listed):
                skipped = (
                    list(_with_earlier_runs(queue, listed))
                    if selection.run and terms.verdict == Verdict.REJECTED
                    else []
                )
                skipped += left_whole.values()
                left = {each["id"] for each in skipped}
                chosen, renames = _taken_apart([each for each in listed if each.id not in left], terms)
                # Only one of the two changes files: the first for a rejection, the second for an acceptance.
                landed = LandedRulings(session, queue.landed, terms, is_by_id=is_by_id)
                takes = partial(replace(selection, unflagged=False).takes, queue)
                landed.rule_on([c for c in chosen if not isinstance(c, HeldChange)], takes, recording)
                held = HeldRulings(session, queue, terms, is_by_id=is_by_id)
                held_changes = [c for c in chosen if isinstance(c, HeldChange)]
                held.rule_on(held_changes, recording)
                rejected = [c.file for c in held_changes] if terms.verdict == Verdict.REJECTED else []
                unmended = merges.authors_without_folders(queue.catalog, rejected)
            if unmended - mended:
                # Or an author's mount may bring a folder back meanwhile, to be left waiting without its file.
                for author in unmended:
                    merges.bring_up_to_date(store, author, ())
                mended.update(unmended)
                raise Overtaken("the notes keep changing; try again")
            skipped += (*landed.skipped, *held.skipped)
            if broken := {rename: each for each in skipped if (rename := renames.get(each["id"]))}:
                left_whole.update({rename.id: {**each, "id": rename.id} for rename, each in broken.items()})
                raise Overtaken("the notes keep changing; try again")
            rulings = [*landed.rulings, *held.rulings]
            # Landed changes are taken out newest first, and held ones go in oldest first.
            for step, ruling in enumerate([*reversed(landed.rulings), *held.rulings]):
                rename = renames.get(ruling.decision.id)
                ruling.decision = ruling.decision._replace(
                    step=step, part_of=(rename.id, rename.path) if rename else None
                )
            recording.commit()
        return Outcome(
            decided=list(describe_decisions(each.decision for each in rulings)),
            skipped=skipped,
            rest=next((each.rest_id for each in rulings), None),
        )

    return until_not_overtaken(attempt)


def _with_earlier_runs(queue: Queue, listed: Sequence[Listed]) -> Iterator[SkippedInfo]:
    reason = "it includes the work of an earlier run; reject it by its id, or hunk by hunk"
    for change in listed:
        if len({save.run for save in queue.saves_of(change)}) > 1:
            yield SkippedInfo(
                id=change.id, path=format_path(change.path), author=change.author, reason=reason, clashes=[]
            )


def _taken_apart(listed: Sequence[Listed], terms: Terms) -> tuple[list[Undecided], dict[str, Rename]]:
    """With each rename's members in its place, and the rename of each of those by its id."""
    renames = [each for each in listed if isinstance(each, Rename)]
    if renames and (terms.hunks or terms.content is not None):
        raise InvalidInput("a rename has no hunks, and cannot be edited")
    chosen: list[Undecided] = [each for each in listed if not isinstance(each, Rename)]
    chosen += (member for rename in renames for member in rename.members)
    return list(dict.fromkeys(chosen)), {member.id: rename for rename in renames for member in rename.members}
