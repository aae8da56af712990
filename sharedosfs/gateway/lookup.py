"""What is at a path, without waiting for other mounts, so that it is safe under the write lock.

Nothing here authorizes. It is for operations that have a permit, and is closed to adapters.
"""

from sharedosfs.errors import IsAFolder, IsALink
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.records import FOLDER, LINK, Entry


def find(session: Session, path: StorePath) -> Entry | None:
    """What has been published at `path`, outside edits included."""
    entry = session.catalog_cache.entry(path)
    if session.store.engine.tree.is_current(path, entry):
        return _judged(session, entry)
    session.store.notice_outside_edits(path, 0)
    session.refresh()
    return _judged(session, session.catalog_cache.entry(path))


def _judged(session: Session, entry: Entry | None) -> Entry | None:
    """A revision may hide its own path, so the session's access must be at least as new as the entry."""
    known = session.catalog_cache.counters
    if entry and (entry.seq > known.changes or known.grants != session.grants_version):
        session.refresh()
    return entry


def as_file(entry: Entry) -> Entry:
    """The entry, unless it is a folder or a link."""
    if entry.kind == FOLDER:
        raise IsAFolder(f"{show_path(entry.path)} is a folder")
    if entry.kind == LINK:
        raise IsALink(f"{show_path(entry.path)} is a symbolic link, which is never followed; name its target")
    return entry
