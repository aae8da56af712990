"""Taking back an acceptance or a rejection."""

from contextlib import ExitStack

from sharedosfs.admin.review.choosing import tidy_id
from sharedosfs.admin.review.describing import describe_decision, landed_clashes
from sharedosfs.admin.review.recording import Recording, until_not_overtaken
from sharedosfs.admin.review.results import DecisionInfo, SkippedInfo
from sharedosfs.admin.review.terms import ReviewConflict
from sharedosfs.errors import Conflict, Damaged, NotFound
from sharedosfs.gateway import waiting
from sharedosfs.gateway.authorship.net_changes import Track
from sharedosfs.gateway.authorship.rewrites import Rewrite, obstacles
from sharedosfs.gateway.authorship.versions import NotKept, Reverted
from sharedosfs.gateway.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import format_path, printable, show_path
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER
from sharedosfs.store.reviews import Applied, Decision, Effect
from sharedosfs.store.store import Store


def reopen(store: Store, change_id: str) -> DecisionInfo:
    """Put the change back as it was before the decision, and waiting. Returns the decision that is gone."""

    def attempt() -> DecisionInfo:
        with Session(store, OWNER) as session, ExitStack() as drafts:
            _catch_up(session, change_id)
            recording = Recording(session, drafts)
            with store.read() as catalog:
                decision = _latest_decision(catalog, change_id)
                recording.rewrite(catalog, _rewrites(session, catalog, decision))
            recording.reopen(decision)
            recording.commit()
        return describe_decision(decision)

    change_id = tidy_id(change_id)
    return until_not_overtaken(attempt)


def _catch_up(session: Session, change_id: str) -> None:
    store = session.store
    waiting.wait_for_saves(session, (), EVERYTHING)
    with store.read() as catalog:
        applied = _latest_decision(catalog, change_id).applied
        paths = [_track(store, catalog, each).changes[-1].path for each in applied]
    for path in paths:
        store.notice_outside_edits(path, 0)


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


def _rewrites(session: Session, catalog: Catalog, decision: Decision) -> list[Rewrite]:
    def refuse(reverted: Reverted) -> ReviewConflict:
        clashes = landed_clashes(reverted.clashes)
        for clash in clashes:
            clash["original"], clash["change"] = clash["change"], clash["original"]
        path = format_path(decision.path)
        return ReviewConflict(
            SkippedInfo(
                id=decision.id, path=path, author=decision.author, reason=reverted.conflict, clashes=clashes
            )
        )

    rewrites = []
    for applied in decision.applied:
        track = _track(session.store, catalog, applied)
        try:
            reverted = track.contents.revert(applied.effect, track.current)
        except NotKept:
            raise NotFound(
                f"the change to {show_path(decision.path)} cannot come back: `gc` or `purge` has erased it"
            ) from None
        if reverted.conflict:
            raise refuse(reverted)
        if applied.effect.after and track.current is None and applied.effect.after.kind != FOLDER:
            raise refuse(Reverted(None, "the file has been deleted since"))
        if not track.contents.is_nothing(Effect(track.current, reverted.version)):
            rewrites.append(Rewrite.of_track(catalog, track, reverted.version))
    found = obstacles(session, catalog, rewrites)
    # The first is the change itself. The rest are the folders above it, which may be in use by now.
    if rewrites and rewrites[0] in found:
        raise refuse(Reverted(None, found[rewrites[0]]))
    return [rewrite for rewrite in rewrites if rewrite not in found]
