"""The administrator's ways to drop old content: `gc` by age, and `purge` for a secret.

Both keep the record of every change, so that revision numbers never repeat and the feed has no gaps.
They decide from a snapshot and commit in batches, so nobody waits for them, and a second run finishes one
that was cut short.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sharedosfs.admin.review import retention
from sharedosfs.admin.upkeep import held_upkeep
from sharedosfs.errors import InvalidInput, NotFound
from sharedosfs.gateway.barriers import catch_up_below
from sharedosfs.gateway.commit import recovery
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath, format_path, is_within, show_path
from sharedosfs.policy.tool_names import is_named_after
from sharedosfs.store import agent_words
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.content.collection import Collection, erasing_content, in_batches, note_erasure
from sharedosfs.store.content.space import using_reserve
from sharedosfs.store.hiding import sketches
from sharedosfs.store.records import Change, Operation, Rescue
from sharedosfs.store.reviews import TRUSTED, key_of
from sharedosfs.store.snapshots import held_by
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction
from sharedosfs.text.changes.words import words_of

KEEP_DAYS = 30
_DAY_NS = 86_400 * 10**9


class Collected(NamedTuple):
    revisions: int
    objects: int
    dry_run: bool

    def to_json(self) -> dict[str, Any]:
        return {"revisions": self.revisions, "objects": self.objects, "dryRun": self.dry_run}


class Purged(NamedTuple):
    revisions: int
    recoverable: int
    #: Files that hold some of that content now, which must be edited or deleted first.
    still_current: list[str]
    #: Other files that began as a copy of some of it, and were then appended to.
    grown_from_copies: list[str]
    #: The files there that have held changes, which may have some of that content.
    held: list[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "revisions": self.revisions,
            "recoverable": self.recoverable,
            "stillCurrent": self.still_current,
            "grownFromCopies": self.grown_from_copies,
            **({"held": self.held} if self.held else {}),
        }


def gc(store: Store, keep_days: float = KEEP_DAYS, dry_run: bool = False) -> Collected:
    """Drop the content of revisions that were last current too long ago, and that nothing needs."""
    if not keep_days >= 0:
        raise InvalidInput("the days to keep cannot be negative")
    with using_reserve(store.state), erasing_content(store.state), Session(store, OWNER) as session:
        recovery.finish_dead_saves(store)
        in_snapshots = _InSnapshots(store)
        with store.read() as catalog:
            before_ns = store.engine.now_ns() - keep_days * _DAY_NS
            review = retention.Retention(store, catalog, before_ns)
            superseded = [each for each in _superseded(catalog, before_ns) if each.seq not in review.needed]
            old = in_snapshots.leave_out(catalog, superseded)
        if dry_run:
            return Collected(len(old), len(Collection(store.engine).find_unused(old)), dry_run)
        retention.preserve_authorship(store, old)
        review.forget_the_rest()
        dropped: list[Change] = []
        for batch in in_batches(old):
            with store.transaction(session.author) as transaction:
                dropped += _drop_content(transaction, in_snapshots.leave_out(transaction, batch))
        with session.audit.committing(durable=True) as transaction:
            extra = {"type": "store.collected", "revisions": len(dropped)}
            transaction.audit.append(session.audit.record("succeeded", None, None, extra=extra))
        return Collected(len(dropped), Collection(store.engine).erase(dropped), dry_run)


def purge(store: Store, path: StorePath, revision: int | None = None) -> Purged:
    """Erase the old content of a file, or of all below a folder, wherever the store holds a copy of it."""
    from sharedosfs.admin.upkeep import indexes

    with using_reserve(store.state), erasing_content(store.state), Session(store, OWNER) as session:
        recovery.finish_dead_saves(store)
        # Copies may be anywhere.
        catch_up_below(session, ())
        with store.read() as catalog:
            current = {entry.seq for entry in catalog.walk(())}
            past = _named_revisions(catalog, path, revision)
            named = {change.seq: change for change in past if change.size and change.seq not in current}
            holders, grown = _holders(store, catalog, list(named.values()))
        erased = [change for change in holders if change.seq not in current]
        agent_words.catch_up(store.engine)
        by_agents = [change for change in erased if change.author not in TRUSTED]
        lines = {
            words_of(line) for change in by_agents for line in agent_words.lines_at(store.engine, change)
        }
        with store.transaction(session.author) as transaction:
            agent_words.forget(transaction.writer, set(map(key_of, by_agents)), lines)
        retention.preserve_authorship(store, erased)
        retention.forget_purged(store, path, [*past, *erased])
        held_upkeep.rebase_off(store, erased)
        # The file's own first revisions go last: by them a purge that was cut short finds the rest again.
        for batch in in_batches(sorted(erased, key=lambda change: (change.seq in named, -change.seq))):
            with store.transaction(session.author) as transaction:
                _drop_content(transaction, batch)
        with store.read() as catalog:
            fingerprinted = sketches.of_revisions(catalog.reader, erased)
        with session.audit.committing(durable=True) as transaction:
            # They could confirm a guess at the secret.
            sketches.drop(transaction.writer, fingerprinted)
            rescues = _rescues_of(transaction, path, past, erased)
            for item in rescues:
                transaction.drop_rescue(item)
            extra = {"type": "content.purged", "revisions": len(erased), "revision": revision}
            transaction.audit.append(session.audit.record("succeeded", None, path, extra=extra))
        Collection(store.engine).erase(erased)
        indexes.erase_old_content(store)
    still_current = sorted(format_path(change.path) for change in holders if change.seq in current)
    held = sorted({format_path(file.path) for file in held_upkeep.waiting_at(store, path, past)})
    return Purged(len(erased), len(rescues), still_current, list(map(format_path, grown)), held)


class _InSnapshots:
    """The revisions that snapshots hold. Each snapshot is read once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: set[bytes] = set()
        self._held: set[int] = set()

    def leave_out(self, catalog: Catalog, changes: Iterable[Change]) -> list[Change]:
        for snapshot in catalog.snapshots():
            if snapshot.manifest not in self._read:
                self._read.add(snapshot.manifest)
                self._held.update(held_by(self._store, snapshot))
        return [change for change in changes if change.seq not in self._held]


def _drop_content(transaction: Transaction, revisions: Sequence[Change]) -> Sequence[Change]:
    for change in revisions:
        transaction.rewrite_change(change._replace(blob=None))
    note_erasure(transaction.writer)
    transaction.changes_review = True
    return revisions


def _rescues_of(catalog: Catalog, path: StorePath, past: list[Change], erased: list[Change]) -> list[Rescue]:
    """The bytes kept for `recover` that are, or may hold, the content that is being purged."""
    tainted, names = {change.blob for change in erased}, {change.path for change in past}
    return [
        item
        for item in catalog.rescues()
        if item.blob in tainted
        or is_within(item.path, path)
        or any(_is_beside(item.path, name) for name in names)
    ]


def _superseded(catalog: Catalog, before_ns: float) -> list[Change]:
    latest: dict[StorePath, Change] = {}
    found = []
    for change in catalog.changes():
        if change.operation != Operation.TOUCH:
            earlier = latest.pop(change.path, None)
            if earlier and change.time_ns < before_ns:
                found.append(earlier)
            if change.blob:
                latest[change.path] = change
    return found


def _named_revisions(catalog: Catalog, path: StorePath, revision: int | None) -> list[Change]:
    if revision is not None:
        change, entry = catalog.revision(path, revision), catalog.entry(path)
        if change is None:
            raise NotFound(f"{show_path(path)} has no revision {revision}; `mountctl log` lists those it has")
        if entry and entry.seq == change.seq:
            raise InvalidInput(
                f"revision {revision} is what {show_path(path)} holds now; edit or delete it first"
            )
        return [change]
    ids = {change.id for change in catalog.changes() if is_within(change.path, path)}
    has_rescues = any(is_within(item.path, path) for item in catalog.rescues())
    if not (ids or has_rescues or retention.has_decisions(catalog, path)):
        raise NotFound(f"{show_path(path)} has no history")
    # A file's past under its other names is its past too.
    return [change for change in catalog.changes() if change.id in ids]


def _is_beside(rescued: StorePath, path: StorePath) -> bool:
    return rescued[:-1] == path[:-1] and is_named_after(rescued[-1], path[-1])


def _holders(store: Store, catalog: Catalog, named: list[Change]) -> tuple[list[Change], list[StorePath]]:
    """The revisions that are copies of these, or appends to them; and other files that grew from a copy.

    The latter are only reported: notes that start from one template share their first revision.
    """
    secrets, found, grown = {change.blob for change in named if change.blob}, [], set()
    ids = {change.id for change in named}
    # A copy of an appended file has the same bytes under another id.
    whole_sizes = {c.size for c in catalog.changes() if c.blob and blobs.is_sha256(c.blob)}
    for change in named:
        if change.blob and not blobs.is_sha256(change.blob) and change.size in whole_sizes:
            secrets.add(blobs.sha256_of(blobs.Blob(store.engine, change.blob)))
    last_held: set[StorePath] = set()
    for change in catalog.changes():
        if change.operation == Operation.TOUCH:
            continue
        appended = change.operation == Operation.APPEND and change.path in last_held
        if change.blob in secrets or (appended and change.id in ids):
            last_held.add(change.path)
            if change.blob:
                secrets.add(change.blob)
                found.append(change)
        else:
            last_held.discard(change.path)
            grown |= {change.path} if appended else set()
    return found, sorted(grown)
