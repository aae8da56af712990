"""Checking a store against the numbered invariants in docs/format.md, and repairing what can be."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from sharedosfs.admin.review import retention
from sharedosfs.admin.upkeep import held_upkeep
from sharedosfs.errors import Busy, Damaged, SharedOSError
from sharedosfs.gateway.commit import recovery
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store import audit
from sharedosfs.store.catalog import Catalog, entry_key, history_key
from sharedosfs.store.content import blobs
from sharedosfs.store.content.collection import keeping_content, note_erasure
from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.grants import load_grants, uses_of
from sharedosfs.store.held.held_files import HeldFile, held_files
from sharedosfs.store.records import FILE, FOLDER, Change, Entry, Operation, Rescue, Snapshot, pack, unpack
from sharedosfs.store.reviews import Decision, all_decisions
from sharedosfs.store.snapshots import held_by
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction, new_id

Repair = Callable[[Transaction], object]
Faults = Iterator[tuple[str, Repair | None]]

_ATTEMPTS = 3


class Problem(NamedTuple):
    invariant: int
    message: str
    repaired: bool = False

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class _Fault(NamedTuple):
    invariant: int
    message: str
    repair: Repair | None = None


def check(store: Store, repair: bool = False) -> list[Problem]:
    """Checks a snapshot, beside running writers.

    First it does what any start does: finishes interrupted saves, and notices outside edits.
    """
    with suppress(SharedOSError):
        # Taking the lock completes the last commit of a process that has died.
        with store.engine.tree.locked_if_free():
            pass
        recovery.finish_dead_saves(store)
        store.notice_outside_edits()
        store.store_spooled_audit()
    with keeping_content(store.state):
        faults = _faults(store)
        if repair and any(fault.repair for fault in faults):
            _repair(store, faults)
    return [Problem(number, message, repair and fix is not None) for number, message, fix in faults]


def _repair(store: Store, faults: list[_Fault]) -> None:
    with Session(store, OWNER) as session:
        with session.audit.committing(durable=True) as transaction:
            for fault in faults:
                if fault.repair:
                    fault.repair(transaction)
            extra = {"type": "store.repaired", "problems": len(faults)}
            transaction.audit.append(session.audit.record("succeeded", None, None, extra=extra))
        _store_lost_content_again(session)
    store.notice_outside_edits()


def _faults(store: Store) -> list[_Fault]:
    for _ in range(_ATTEMPTS):
        with store.read() as catalog:
            last_erasure = catalog.reader.get("meta", blobs.COLLECTION)
            faults = [
                *_run(1, partial(_check_tree, store, catalog)),
                *_run(2, partial(_check_feed, catalog)),
                *_run(5, partial(_check_claims, store, catalog)),
                *_run(6, partial(_check_grants, catalog)),
                *_run(7, partial(_check_audit, catalog)),
                *_run(8, partial(retention.faults, catalog)),
            ]
            content = _Content()
            faults += _run(3, partial(content.collect, catalog))
        # Reading all content is slow, and a snapshot that is held keeps the catalog from reusing its pages.
        faults += _run(3, partial(_check_content, store, content))
        faults += _run(4, partial(_check_plain_files, store, content.entries))
        with store.read() as catalog:
            if not faults or catalog.reader.get("meta", blobs.COLLECTION) == last_erasure:
                return sorted(faults, key=lambda fault: fault.invariant)
    raise Busy("`gc` or `purge` is erasing content on another machine; check again when it has ended")


def _run(invariant: int, check: Callable[[], Faults]) -> Iterator[_Fault]:
    try:
        yield from (_Fault(invariant, message, repair) for message, repair in check())
    except (SharedOSError, ValueError, TypeError) as error:
        is_ours = isinstance(error, SharedOSError)
        yield _Fault(invariant, str(error) if is_ours else f"a record is unreadable: {error}")


def _entries(catalog: Catalog) -> Iterator[Entry]:
    return (Entry._make(unpack(row)) for _, row in catalog.reader.scan("entries"))


def _check_tree(store: Store, catalog: Catalog) -> Faults:
    ids: Counter[str] = Counter()
    for entry in _entries(catalog):
        ids[entry.id] += 1
        parent = catalog.entry(entry.path[:-1])
        if parent is None or parent.kind != FOLDER or catalog.entry(entry.path) != entry:
            yield f"{show_path(entry.path)} is in no folder", partial(_forget_entry, path=entry.path)
        if ids[entry.id] > 1:
            yield f"{show_path(entry.path)} has another file's id", partial(_renumber, entry=entry)
    for root in store.roots:
        if catalog.entry((root,)) is None:
            yield f"the root {root} is not in the catalog", None


def _forget_entry(transaction: Transaction, path: StorePath) -> None:
    parent = transaction.entry(path[:-1])
    if parent is None or parent.kind != FOLDER or transaction.entry(path) is None:
        transaction.writer.delete("entries", entry_key(path))


def _renumber(transaction: Transaction, entry: Entry) -> None:
    _restamp_if_unchanged(transaction, entry, id=new_id())


def _restamp_if_unchanged(transaction: Transaction, entry: Entry, **fields: Any) -> None:
    """The file may have been saved since the check saw it."""
    if (now := transaction.entry(entry.path)) and now.seq == entry.seq:
        transaction.restamp(now._replace(**fields))


def _check_feed(catalog: Catalog) -> Faults:
    latest: dict[StorePath, Change] = {}
    expected = 0
    for change in catalog.changes():
        expected += 1
        if change.seq != expected:
            yield f"the change feed lacks changes {expected} to {change.seq - 1}", None
            expected = change.seq
        if change.operation == Operation.TOUCH:
            continue
        before = latest[change.path].revision if change.path in latest else 0
        if change.revision != (before if change.ends_path else before + 1):
            yield f"{show_path(change.path)} goes from revision {before} to {change.revision}", None
        latest[change.path] = change
        key, row = history_key(change.path, change.revision, change.ends_path), pack(change.seq)
        if catalog.reader.get("history", key) != row:
            message = f"the history of {show_path(change.path)} lacks revision {change.revision}"
            yield message, partial(_index_history, key=key, row=row)
    if expected != catalog.head():
        yield f"the change feed ends at {expected}, not at {catalog.head()}", None
    for path, change in latest.items():
        entry = catalog.entry(path)
        if (entry and (entry.seq, entry.revision)) != (
            None if change.ends_path else (change.seq, change.revision)
        ):
            yield f"{show_path(path)} is not as its last change left it", None


def _index_history(transaction: Transaction, key: bytes, row: bytes) -> None:
    transaction.writer.put("history", key, row)


class _Objects:
    """Verifies each object once."""

    def __init__(self, store: Store) -> None:
        self._engine = store.engine
        self._whole: dict[bytes, bool] = {}
        #: Those that are there, and do not match their id.
        self.damaged: set[bytes] = set()

    def is_whole(self, blob: bytes) -> bool:
        # A log is a chain of appends, too long to recurse through.
        waiting: list[tuple[bytes, list[bytes] | None]] = [(blob, None)]
        while waiting:
            digest, parts = waiting.pop()
            if parts is not None:
                self._whole[digest] = all(self._whole[part] for part in parts)
            elif digest not in self._whole:
                try:
                    with self._engine.read() as reader:
                        parts = blobs.references(reader, digest)
                except Damaged:
                    self._whole[digest] = False
                    with self._engine.read() as reader:
                        self.damaged |= {digest} if reader.has_object(digest) else set()
                else:
                    waiting += [(digest, parts), *((part, None) for part in parts)]
        return self._whole[blob]


class _Content:
    """All that names content in one snapshot."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.changes: list[Change] = []
        self.rescues: list[Rescue] = []
        self.snapshots: list[Snapshot] = []
        self.decisions: list[Decision] = []
        self.held: list[HeldFile] = []

    def collect(self, catalog: Catalog) -> Faults:
        self.entries += (entry for entry in _entries(catalog) if entry.blob)
        self.changes += (change for change in catalog.changes() if change.blob)
        self.rescues, self.snapshots = catalog.rescues(), catalog.snapshots()
        self.decisions = [each for each in all_decisions(catalog.reader) if each.blobs]
        self.held += held_files(catalog.reader)
        yield from ()


def _check_content(store: Store, content: _Content) -> Faults:
    objects = _Objects(store)
    for entry in content.entries:
        if entry.blob and not objects.is_whole(entry.blob):
            descriptor = store.engine.tree.open(entry)
            if descriptor is not None:
                os.close(descriptor)
            repair = None if descriptor is None else partial(_restamp_if_unchanged, entry=entry, blob=None)
            yield f"the stored copy of {show_path(entry.path)} is damaged", repair
    for change in content.changes:
        if change.blob and not objects.is_whole(change.blob):
            message = f"the content of revision {change.revision} of {show_path(change.path)} is damaged"
            yield message, partial(Transaction.rewrite_change, change=change._replace(blob=None))
    for item in content.rescues:
        if not objects.is_whole(item.blob):
            yield (
                f"the bytes kept for {show_path(item.path)} are damaged",
                partial(Transaction.drop_rescue, rescue=item),
            )
    for decision in content.decisions:
        if not all(map(objects.is_whole, decision.blobs)):
            message = f"the content kept for the decision {decision.id} is damaged"
            yield message, partial(retention.drop_content, change_id=decision.id)
    for file in content.held:
        if not all(map(objects.is_whole, file.blobs)):
            is_whole = not (file.entry and file.entry.blob) or objects.is_whole(file.entry.blob)
            message = f"the content of {file.author}'s held change to {show_path(file.path)} is damaged"
            yield message, partial(held_upkeep.repair, file=file, is_version_whole=is_whole)
    for snapshot in content.snapshots:
        if not objects.is_whole(snapshot.manifest):
            yield (
                f"the snapshot {snapshot.id} is damaged",
                partial(Transaction.drop_snapshot, snapshot=snapshot),
            )
        else:
            with store.read() as catalog:
                for seq in held_by(store, snapshot):
                    catalog.change(seq)
    # Left in place, it would pass for a good copy when the same content is saved again.
    for digest in objects.damaged:
        yield f"the object {digest.hex()[:12]} does not match its id", partial(_delete_object, digest=digest)


def _delete_object(transaction: Transaction, digest: bytes) -> None:
    transaction.writer.delete_object(digest)
    note_erasure(transaction.writer)


def _store_lost_content_again(session: Session) -> None:
    store = session.store
    with store.read() as catalog:
        lost = [
            entry for entry in _entries(catalog) if entry.kind == FILE and entry.versioned and not entry.blob
        ]
    for entry in lost:
        with closing(store.open_content(entry)) as content:
            blob = blobs.prepare(store.engine, content)
        with store.transaction(session.author, durable=True) as transaction:
            transaction.keep_content(entry, blob)
            _restamp_if_unchanged(transaction, entry, blob=blob.id)


def _check_plain_files(store: Store, entries: list[Entry]) -> Faults:
    """Finds a change that kept the file's size and times, as bit rot does."""
    for entry in entries:
        if entry.kind != FILE or not entry.blob or (descriptor := store.engine.tree.open(entry)) is None:
            continue
        with closing(OpenFile(descriptor, entry.size)) as file, suppress(Damaged):
            digest = (
                entry.blob
                if blobs.is_sha256(entry.blob)
                else blobs.sha256_of(blobs.Blob(store.engine, entry.blob))
            )
            # One that was written to meanwhile is an outside edit or an append, and no fault.
            if blobs.sha256_of(file) != digest and store.engine.tree.is_current(entry.path, entry):
                message = f"the plain file {show_path(entry.path)} differs from its revision {entry.revision}"
                yield message, partial(_restamp_if_unchanged, entry=entry, stamp=())


def _check_claims(store: Store, catalog: Catalog) -> Faults:
    claims = catalog.claims()
    alive = {peer.id for peer in store.engine.peers.live()} | set(store.drafts.holders()) if claims else set()
    # A mount may have ended since the snapshot, and its claims with it.
    with store.read() as newest:
        in_force = newest.claims()
    for claim in claims:
        if claim.holder not in alive and claim in in_force:
            message = f"{show_path(claim.path)} is claimed by a mount that is gone, and its draft is not here"
            yield message, partial(Transaction.drop_claim, claim=claim)


def _check_grants(catalog: Catalog) -> Faults:
    grants = {stored.grant.id: stored.grant for stored in load_grants(catalog.reader)}
    for grant in grants.values():
        if grant.delegation and not set(grant.delegation.chain) <= grants.keys():
            yield f"the grant {grant.id} lacks an ancestor", None
        if uses_of(catalog.reader, grant.id) > (grant.constraints.max_uses or 0):
            yield f"the grant {grant.id} was used more often than it allows", None


def _check_audit(catalog: Catalog) -> Faults:
    audit.verify(catalog.reader)
    yield from ()
