"""What review needs of `gc`, `purge` and `fsck`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

from sharedosfs.admin.review.landed import LandedChanges
from sharedosfs.errors import Damaged
from sharedosfs.gateway.authorship import lineage
from sharedosfs.gateway.authorship.blame import Blame, as_runs
from sharedosfs.gateway.authorship.net_changes import Track, tracks_of
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath, is_within, show_path
from sharedosfs.store import agent_words, reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content.collection import in_batches, note_erasure
from sharedosfs.store.records import Change, Operation
from sharedosfs.store.reviews import Decision, Run, Status, Verdict, Version, key_of
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction
from sharedosfs.text.changes.authorship import Authorship


class Retention:
    """One run of `gc`, as review sees it."""

    def __init__(self, store: Store, catalog: Catalog, before_ns: float) -> None:
        self._store = store
        self._before_ns = before_ns
        landed = LandedChanges(store, catalog)
        self._statuses = landed.statuses
        undecided = {
            change.track
            for change in landed.all
            if change.has_effect or change.revisions[-1].time_ns >= before_ns
        }
        #: The `seq` of each revision whose content an undecided change needs.
        self.needed = {seq for track in undecided for seq in self._turning_points(track)}
        lapsed = (change for change in landed.all if change.track not in undecided)
        self._lapsed = [key_of(revision) for change in lapsed for revision in change.revisions]

    def forget_the_rest(self) -> None:
        """Stop tracking changes of which nothing is left, and keeping the content of old decisions."""
        for batch in in_batches(self._lapsed):
            with self._store.transaction(str(OWNER)) as transaction:
                for key in batch:
                    status = self._statuses[key]
                    if reviews.status_at(transaction.reader, key, status.author) == status:
                        # Nobody has looked at these lines, so a restore must not bring them back as accepted.
                        reviews.set_status(
                            transaction.writer, key, status._replace(verdict=Verdict.REJECTED.value)
                        )
        with self._store.read() as catalog:
            in_use = {
                each
                for status in reviews.waiting_revisions(catalog.reader).values()
                for each in status.partial
            }
        _drop_content_of(self._store, lambda each: each.time_ns < self._before_ns and each.id not in in_use)

    def _turning_points(self, track: Track) -> Iterator[int]:
        """The revisions between which another writer took over. Those within one writer's run can go."""
        if track.base:
            yield track.base.seq
        for earlier, later in pairwise(track.changes):
            one, other = (self._statuses.get(key_of(each), ())[:3] for each in (earlier, later))
            is_turn = one != other
            if is_turn or track.needs_every_step:
                yield earlier.seq


def forget_purged(store: Store, below: StorePath, revisions: Sequence[Change]) -> None:
    """Decisions keep versions of their own, which may hold what is being purged from these files."""
    ids, paths = {change.id for change in revisions}, {change.path for change in revisions}

    def is_tainted(version: Version) -> bool:
        return version.id in ids or version.path in paths or is_within(version.path, below)

    _drop_content_of(store, lambda decision: any(map(is_tainted, decision.versions)))


def has_decisions(catalog: Catalog, below: StorePath) -> bool:
    """A held file that was rejected has no history, and may still have content to purge."""
    return any(is_within(decision.path, below) for decision in reviews.all_decisions(catalog.reader))


def _drop_content_of(store: Store, is_chosen: Callable[[Decision], bool]) -> None:
    with store.read() as catalog:
        chosen = [each.id for each in reviews.all_decisions(catalog.reader) if each.blobs and is_chosen(each)]
    for batch in in_batches(chosen):
        with store.transaction(str(OWNER)) as transaction:
            for change_id in batch:
                drop_content(transaction, change_id)


def drop_content(transaction: Transaction, change_id: str) -> None:
    if decision := reviews.find_decision(transaction.reader, change_id):
        reviews.put_decision(transaction.writer, decision.without_content())
        transaction.changes_review = True
        note_erasure(transaction.writer)


def preserve_authorship(store: Store, going: Sequence[Change]) -> None:
    """Store who wrote the lines of the revisions that stay, before earlier ones lose their content."""
    agent_words.catch_up(store.engine)
    seqs = {change.seq for change in going}
    with store.read() as catalog:
        tracks = list(tracks_of(store.engine, catalog, going))
        # A file that was moved over another has handed its lines on.
        ends = (track.changes[-1] for track in tracks)
        arrivals = [catalog.change(end.seq + 1) for end in ends if end.operation == Operation.MOVE_OUT]
        tracks += tracks_of(store.engine, catalog, (each for each in arrivals if each.seq not in seqs))
    for batch in in_batches(tracks):
        found: list[tuple[Change, list[Run]]] = []
        with store.read() as catalog:
            for track in batch:
                # `fsck` reports damage, which must not keep `gc` from making room.
                with suppress(Damaged):
                    found += _authorships(store, catalog, track, seqs)
        with store.transaction(str(OWNER)) as transaction:
            for revision, runs in found:
                reviews.put_authorship(transaction.writer, revision, runs)


def _authorships(
    store: Store, catalog: Catalog, track: Track, going: set[int]
) -> Iterator[tuple[Change, list[Run]]]:
    wanted, follows_gap = [], False
    for change in track.changes:
        if change.seq in going:
            follows_gap = True
        elif change.blob:
            takes_over = change.operation == Operation.MOVE_IN and not lineage.is_rename(catalog, change)
            if follows_gap or takes_over or change.operation == Operation.RESTORE:
                wanted.append(change)
            follows_gap = False
    missing = [each for each in wanted if reviews.stored_authorship(catalog.reader, each) is None]
    if not missing:
        return
    blame, seqs = Blame(store.engine, catalog), {change.seq for change in missing}
    authorship: Authorship[Change] = Authorship()
    for change in blame.replay(blame.history_for(missing), authorship):
        if change.seq in seqs:
            yield change, as_runs(authorship.origins)


def faults(catalog: Catalog) -> Iterator[tuple[str, Callable[[Transaction], object] | None]]:
    """For `fsck`: rows of review that name what the catalog lacks, each with its repair."""
    reader = catalog.reader
    for key, status in reviews.waiting_revisions(reader).items():
        change = reviews.change_at(catalog, key)
        if change is None or change.author != status.author:
            message = f"a revision by {status.author} waits for review, and is not in history"
            yield message, partial(_set_status, key=key, status=Status(status.author, Verdict.ACCEPTED.value))
        elif not all(reviews.find_decision(reader, change_id) for change_id in status.partial):
            message = f"a decision on part of a change to {show_path(change.path)} is missing"
            yield message, partial(_set_status, key=key, status=Status(status.author))


def _set_status(transaction: Transaction, key: bytes, status: Status) -> None:
    reviews.set_status(transaction.writer, key, status)
