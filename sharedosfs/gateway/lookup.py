"""What is at a path, without waiting for other mounts, so that it is safe under the write lock.

Nothing here authorizes. It is for operations that have a permit, and is closed to adapters.
"""

from sharedosfs.errors import IsAFolder, IsALink
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.records import FOLDER, LINK, Entry


def find(session: Session, path: StorePath) -> Entry | None:
    """What has been published at `path`, outside edits included, or the actor's own held version."""
    store = session.store
    shared = store.catalog_cache.entry(path)
    if not store.engine.tree.is_current(path, shared):
        store.notice_outside_edits(path, 0)
        session.refresh()
        shared = store.catalog_cache.entry(path)
    _catch_up_with(session, shared)
    overlay = session.held.overlay
    return overlay.entry(path, shared) if overlay.files else shared


def _catch_up_with(session: Session, entry: Entry | None) -> None:
    """A revision may hide its own path, so the session's access must be at least as new as the entry."""
    known = session.store.catalog_cache.counters
    if entry and (entry.seq > known.changes or known.grants != session.grants_version):
        session.refresh()


def as_file(entry: Entry) -> Entry:
    """The entry, unless it is a folder or a link."""
    if entry.kind == FOLDER:
        raise IsAFolder(f"{show_path(entry.path)} is a folder")
    if entry.kind == LINK:
        raise IsALink(f"{show_path(entry.path)} is a symbolic link, which is never followed; name its target")
    return entry
