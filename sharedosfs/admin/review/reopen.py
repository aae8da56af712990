"""Taking back an acceptance or a rejection."""

from contextlib import ExitStack
from itertools import takewhile

from sharedosfs.admin.review.decision_commit import Recording, changed_attributes, until_not_overtaken
from sharedosfs.admin.review.descriptions import describe_decision, held_clashes, landed_clashes
from sharedosfs.admin.review.queue import tidy_id
from sharedosfs.admin.review.results import DecisionInfo, SkippedInfo
from sharedosfs.admin.review.terms import ReviewConflict
from sharedosfs.errors import Conflict, Damaged, NotFound
from sharedosfs.gateway import barriers
from sharedosfs.gateway.authorship.net_changes import Track
from sharedosfs.gateway.authorship.versions import NotKept, Reverted
from sharedosfs.gateway.revert.rewrites import Rewrite, obstacles
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import format_path, printable, show_path
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.held.held_files import held_files
from sharedosfs.store.records import FOLDER
from sharedosfs.store.reviews import Applied, Decision, Effect, Verdict
from sharedosfs.store.store import Store


def reopen(store: Store, change_id: str) -> DecisionInfo:
    """Put the change back as it was before the decision, and waiting. Returns the decision that is gone.

    Held changes that were decided as one are reopened as one.
    """

    def attempt() -> DecisionInfo:
        with Session(store, OWNER) as session, ExitStack() as drafts:
            _catch_up(session, change_id)
            recording = Recording(session, drafts)
            with store.read() as catalog:
                decision = _latest_decision(catalog, change_id)
                group = _group_of(catalog, decision)
                _check_author_has_not_gone_on(catalog, group)
                recording.rewrite(catalog, _rewrites(session, catalog, group))
            for each in group:
                recording.reopen(each)
            recording.commit()
        return describe_decision(decision)

    change_id = tidy_id(change_id)
    return until_not_overtaken(attempt)


def _catch_up(session: Session, change_id: str) -> None:
    store = session.store
    barriers.wait_for_saves(session, (), EVERYTHING)
    with store.read() as catalog:
        group = _group_of(catalog, _latest_decision(catalog, change_id))
        paths = [_track(store, catalog, a).changes[-1].path for each in group for a in each.applied]
    for path in paths:
        store.notice_outside_edits(path, 0)


def _group_of(catalog: Catalog, decision: Decision) -> list[Decision]:
    if not decision.group:
        return [decision]
    latest = reviews.latest_decisions(catalog.reader, decision.author)
    recent = takewhile(lambda each: each.time_ns >= decision.time_ns, latest)
    return [each for each in recent if each.group == decision.group]


def _check_author_has_not_gone_on(catalog: Catalog, group: list[Decision]) -> None:
    """A held change cannot come back over a later one by its author, which would be lost."""
    if not group[0].group:
        return
    if not all(decision.held for decision in group):
        raise _erased(group[0])
    rows = list(held_files(catalog.reader, group[0].author))
    by_path = {path: row for row in rows for path in row.paths}
    by_id = {row.file_id: row for row in rows}
    for decision in group:
        file = decision.held_files[0]
        found = [by_id.get(file.file_id), *map(by_path.get, file.paths)]
        if {row.number for row in found if row} != {decision.rest_number} - {0}:
            raise Conflict(
                f"{decision.author} has changed {show_path(decision.path)} again, or more of the change "
                "has been decided; decide on what waits there, or reopen the later decision, first"
            )


def _erased(decision: Decision) -> NotFound:
    return NotFound(
        f"the change to {show_path(decision.path)} cannot come back: `gc` or `purge` has erased it"
    )


def _latest_decision(catalog: Catalog, change_id: str) -> Decision:
    is_id = change_id.isascii() and len(change_id) < 64
    decision = reviews.find_decision(catalog.reader, change_id) if is_id else None
    if decision is None:
        raise NotFound(
            f"there is no decision on {printable(change_id[:40])}; `mountctl review --decided` lists them"
        )
    for key, _, after in decision.statuses:
        status = reviews.status_at(catalog.reader, key, after.author)
        if status != after:
            raise Conflict(
                f"more of the change to {show_path(decision.path)} has been decided since; reopen that first "
                "(`mountctl review --decided` lists it)"
            )
    return decision


def _track(store: Store, catalog: Catalog, applied: Applied) -> Track:
    change = reviews.change_at(catalog, applied.revision)
    if change is None:
        raise Damaged("a decision names a revision that the catalog lacks; run `mountctl fsck`")
    return Track(store.engine, catalog, change)


def _rewrites(session: Session, catalog: Catalog, group: list[Decision]) -> list[Rewrite]:
    """What takes back all that these decisions did to files."""
    rewrites: list[Rewrite] = []
    needed: dict[Rewrite, Decision] = {}
    for decision in group:
        for applied in decision.applied:
            if rewrite := _rewrite(session.store, catalog, decision, applied):
                rewrites.append(rewrite)
                # The others are the folders above it, which may be in use by now.
                if applied is decision.applied[0]:
                    needed[rewrite] = decision
    found = obstacles(session, catalog, rewrites)
    for rewrite in found.keys() & needed.keys():
        raise _refusal(needed[rewrite], Reverted(None, found[rewrite]))
    return [rewrite for rewrite in rewrites if rewrite not in found]


def _rewrite(store: Store, catalog: Catalog, decision: Decision, applied: Applied) -> Rewrite | None:
    track, effect = _track(store, catalog, applied), applied.effect
    try:
        reverted = track.revert(effect, track.current, track.changes[0])
    except NotKept:
        raise _erased(decision) from None
    if reverted.conflict:
        raise _refusal(decision, reverted)
    if effect.after and track.current is None and effect.after.kind != FOLDER:
        raise _refusal(decision, Reverted(None, "the file has been deleted since"))
    rewrite = Rewrite.of_track(catalog, track, reverted.version)
    if decision.held and not decision.hunks and applied is decision.applied[0]:
        file = decision.held_files[0]
        rewrite.attributes = changed_attributes(file.entry, file.base)
    is_nothing = track.contents.is_nothing(Effect(track.current, reverted.version))
    return None if is_nothing and not rewrite.attributes else rewrite


def _refusal(decision: Decision, reverted: Reverted) -> ReviewConflict:
    as_shown = held_clashes if decision.verdict == Verdict.REJECTED else landed_clashes
    return ReviewConflict(
        SkippedInfo(
            id=decision.id,
            path=format_path(decision.path),
            author=decision.author,
            reason=reverted.conflict,
            clashes=as_shown(reverted.clashes),
        )
    )
