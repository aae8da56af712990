"""Storing the content of files that have no history, before something destroys it."""

from contextlib import closing

from sharedosfs.gateway.commit.checks import Overtaken
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.records import FILE, Entry
from sharedosfs.store.settings import MAX_KEPT_SIZE, check_keepable

_KEPT_A_COMMIT = 64


def keep_for_undo(session: Session, entries: list[Entry]) -> None:
    """Store the content of those files that have no history, before they are destroyed."""
    store = session.store
    unkept = [entry for entry in entries if entry.kind == FILE and not entry.versioned]
    if unkept:
        with store.read() as catalog:
            unkept = [entry for entry in unkept if catalog.change(entry.seq).blob is None]
    # A person may destroy a file that is too large to keep. Anyone else is refused.
    if session.actor.kind == "human":
        unkept = [entry for entry in unkept if entry.size <= MAX_KEPT_SIZE]
    for start in range(0, len(unkept), _KEPT_A_COMMIT):
        prepared = [
            (entry, stored_content(session, entry)) for entry in unkept[start : start + _KEPT_A_COMMIT]
        ]
        with store.transaction(session.author) as transaction:
            for entry, blob in prepared:
                transaction.keep_content(entry, blob)


def with_history(session: Session, entry: Entry) -> Entry:
    """Before an overwrite, start the history of a file that has moved or shrunk into having one."""
    store, path = session.store, entry.path
    if (
        entry.versioned
        or path in session.catalog_cache.claims
        or not store.settings.keeps_history(path, entry.size)
    ):
        return entry
    blob = stored_content(session, entry)
    with store.transaction(session.author, path) as transaction:
        now = transaction.entry(path)
        if now is None or now.seq != entry.seq:
            raise Overtaken(f"{show_path(path)} was changed just now; read it again")
        transaction.keep_content(now, blob)
        return transaction.restamp(now._replace(blob=blob.id, versioned=True))


def stored_content(session: Session, entry: Entry) -> blobs.Prepared:
    if entry.blob:
        return blobs.stored(entry.blob, entry.size)
    check_keepable(entry.size)
    if entry.size > blobs.PIECE:
        with session.store.read() as catalog:
            if kept := catalog.change(entry.seq).blob:
                return blobs.stored(kept, entry.size)
    with closing(session.store.open_content(entry)) as content:
        return blobs.prepare(session.store.engine, content)
