"""Deleting a snapshot, which lets `gc` remove what only that snapshot holds."""

from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.snapshots import find_snapshot
from sharedosfs.store.store import Store


def delete_snapshot(store: Store, path: StorePath, name: str) -> None:
    with Session(store, OWNER) as session, session.audit.committing() as transaction:
        snapshot = find_snapshot(transaction, path, name)
        transaction.drop_snapshot(snapshot)
        extra = {"type": "snapshot.deleted", "snapshotId": snapshot.id}
        transaction.audit.append(session.audit.record("succeeded", None, path, extra=extra))
