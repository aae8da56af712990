"""Taking back an acceptance or a rejection."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import takewhile

from sharedosfs.admin.review.decision_commit import Recording, changed_attributes, until_not_overtaken
from sharedosfs.admin.review.descriptions import describe_decisions, held_clashes, landed_clashes
from sharedosfs.admin.review.queue import tidy_id
from sharedosfs.admin.review.results import DecisionInfo, SkippedInfo
from sharedosfs.admin.review.terms import ReviewConflict
from sharedosfs.errors import Conflict, Damaged, NotFound
from sharedosfs.gateway import barriers
from sharedosfs.gateway.authorship.net_changes import Track
from sharedosfs.gateway.authorship.versions import Contents, NotKept, Reverted
from sharedosfs.gateway.revert.rewrites import Rewrite, obstacles
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import format_path, printable, show_path
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.held.held_files import held_files
from sharedosfs.store.records import FOLDER
from sharedosfs.store.reviews import Applied, Decision, Effect, Verdict, Version
from sharedosfs.store.store import Store
from sharedosfs.text.changes.word_revert import has_come_back


def reopen(store: Store, change_id: str) -> DecisionInfo:
    """Put the change back as it was before the decision, and waiting. Returns the decision that is gone."""
    change_id = tidy_id(change_id)
    return next(each for each in reopen_all(store, [change_id]) if each["id"] == change_id)


def decided_with(store: Store, change_id: str) -> list[str]:
    """The ids of all that one command decided."""
    with store.read() as catalog:
        time_ns = _chosen(catalog, [change_id])[0].time_ns
        latest = takewhile(
            lambda each: each.time_ns >= time_ns, reviews.latest_decisions(catalog.reader, None)
        )
        return [each.id for each in latest if each.time_ns == time_ns]


def reopen_all(store: Store, change_ids: Sequence[str] | None) -> list[DecisionInfo]:
    """In one commit. None stands for all that the last command decided.

    Held changes that were decided as one are reopened as one.
    """

    def attempt() -> list[DecisionInfo]:
        with Session(store, OWNER) as session, ExitStack() as drafts:
            _catch_up(session, change_ids)
            recording = Recording(session, drafts)
            with store.read() as catalog:
                chosen = _chosen(catalog, change_ids)
                _check_authors_have_not_gone_on(catalog, chosen)
                recording.rewrite(catalog, _rewrites(session, catalog, chosen))
            for each in chosen:
                recording.reopen(each)
            recording.commit()
        named = {tidy_id(each) for each in change_ids or ()}
        return list(
            describe_decisions(each._replace(part_of=None) if each.id in named else each for each in chosen)
        )

    return until_not_overtaken(attempt)


def _catch_up(session: Session, change_ids: Sequence[str] | None) -> None:
    store = session.store
    barriers.wait_for_saves(session, (), EVERYTHING)
    with store.read() as catalog:
        applied = (each for decision in _chosen(catalog, change_ids) for each in decision.applied)
        paths = [_track(store, catalog, each).changes[-1].path for each in applied]
    for path in paths:
        store.notice_outside_edits(path, 0)


def _chosen(catalog: Catalog, change_ids: Sequence[str] | None) -> list[Decision]:
    """The newest first."""
    latest = partial(reviews.latest_decisions, catalog.reader, None)
    if change_ids is None:
        if (last := next(latest(), None)) is None:
            raise NotFound("there is no decision to take back")
        named = [each.id for each in takewhile(lambda each: each.time_ns == last.time_ns, latest())]
    else:
        named = []
        for change_id in map(tidy_id, change_ids):
            parts = (
                [each.id for each in latest() if each.part_of and each.part_of[0] == change_id]
                if change_id[:1] == "m"
                else []
            )
            named += parts or [change_id]
    found = {each: _decision(catalog, each) for each in named}
    if groups := {each.group for each in found.values() if each.group}:
        oldest = min(each.time_ns for each in found.values())
        found |= {
            d.id: d for d in takewhile(lambda each: each.time_ns >= oldest, latest()) if d.group in groups
        }
    chosen = sorted(found.values(), key=lambda each: (-each.time_ns, -each.step))
    _check_statuses(catalog, chosen)
    return chosen


def _check_authors_have_not_gone_on(catalog: Catalog, chosen: list[Decision]) -> None:
    """A held change cannot come back over a later one by its author, which would be lost."""
    held = [decision for decision in chosen if decision.group]
    for decision in (decision for decision in held if not decision.held):
        raise _erased(decision)
    rows = [row for author in {each.author for each in held} for row in held_files(catalog.reader, author)]
    numbers = {(row.author, key): row.number for row in rows for key in (row.file_id, *row.paths)}
    for decision in held:
        file = decision.held_files[0]
        found = {numbers.get((file.author, key), 0) for key in (file.file_id, *file.paths)}
        if found - {0} != {decision.rest_number} - {0}:
            raise Conflict(
                f"{decision.author} has changed {show_path(decision.path)} again, or more of the change "
                "has been decided; decide on what waits there, or reopen the later decision, first"
            )


def _erased(decision: Decision) -> NotFound:
    return NotFound(
        f"the change to {show_path(decision.path)} cannot come back: `gc` or `purge` has erased it"
    )


def _decision(catalog: Catalog, change_id: str) -> Decision:
    is_id = change_id.isascii() and len(change_id) < 64
    decision = reviews.find_decision(catalog.reader, change_id) if is_id else None
    if decision is None:
        raise NotFound(
            f"there is no decision on {printable(change_id[:40])}; `mountctl review --decided` lists them"
        )
    return decision


def _check_statuses(catalog: Catalog, chosen: list[Decision]) -> None:
    """Each must be the last on its change, once those before it in the list are taken back."""
    taken_back: dict[bytes, reviews.Status] = {}
    for decision in chosen:
        for key, before, after in decision.statuses:
            if not (taken_back.get(key) or reviews.status_at(catalog.reader, key, after.author)).stands_as(
                after
            ):
                raise Conflict(
                    f"more of the change to {show_path(decision.path)} has been decided since; reopen that "
                    "first (`mountctl review --decided` lists it)"
                )
            taken_back[key] = before


def _track(store: Store, catalog: Catalog, applied: Applied) -> Track:
    change = reviews.change_at(catalog, applied.revision)
    if change is None:
        raise Damaged("a decision names a revision that the catalog lacks; run `mountctl fsck`")
    return Track(store.engine, catalog, change)


def _rewrites(session: Session, catalog: Catalog, chosen: list[Decision]) -> list[Rewrite]:
    """What takes back all that these decisions did to files. Several may have changed one file."""
    files: dict[int, tuple[Track, Rewrite]] = {}
    needed: dict[Rewrite, Decision] = {}
    for decision in chosen:
        for applied in decision.applied:
            own = _track(session.store, catalog, applied)
            track, rewrite = files.setdefault(
                own.changes[-1].seq, (own, Rewrite.of_track(catalog, own, own.current))
            )
            own.contents = track.contents
            _take_back(decision, applied, own, rewrite)
            # The others are the folders above it, which may be in use by now.
            if applied is decision.applied[0]:
                needed[rewrite] = decision
    rewrites = [
        rewrite
        for track, rewrite in files.values()
        if rewrite.attributes or not track.contents.is_nothing(Effect(track.current, rewrite.wanted))
    ]
    found = obstacles(session, catalog, rewrites)
    for rewrite in found.keys() & needed.keys():
        raise _refusal(needed[rewrite], Reverted(None, found[rewrite]))
    return [rewrite for rewrite in rewrites if rewrite not in found]


def _take_back(decision: Decision, applied: Applied, track: Track, rewrite: Rewrite) -> None:
    effect = applied.effect
    try:
        if not decision.held and _is_back_already(track.contents, effect, rewrite.wanted):
            return
        reverted = track.revert(effect, rewrite.wanted, track.changes[0])
    except NotKept:
        raise _erased(decision) from None
    if reverted.conflict:
        raise _refusal(decision, reverted)
    if effect.after and rewrite.wanted is None and effect.after.kind != FOLDER:
        raise _refusal(decision, Reverted(None, "the file has been deleted since"))
    rewrite.wanted = reverted.version
    if decision.held and not decision.hunks and applied is decision.applied[0]:
        file = decision.held_files[0]
        rewrite.attributes = changed_attributes(file.entry, file.base)


def _is_back_already(contents: Contents, effect: Effect, now: Version | None) -> bool:
    """Git may have brought the rejected lines back, and they must not stand there twice."""
    versions = [each for each in (*effect, now) if each and contents.has_lines(each)]
    is_in_place = len(versions) == 3 and versions[0].path == versions[1].path
    return is_in_place and has_come_back(*map(contents.read, versions))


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
