"""Bringing back one old revision."""

from sharedosfs.errors import IsAFolder
from sharedosfs.gateway import barriers
from sharedosfs.gateway.past import find_revision
from sharedosfs.gateway.results import FileInfo, describe
from sharedosfs.gateway.revert.restores import Reversal, put_back
from sharedosfs.gateway.session.guard import check_revision
from sharedosfs.gateway.session.needs import old_content_needs, restore_needs
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.records import FOLDER


def restore(
    session: Session,
    path: StorePath,
    number: int,
    *,
    expect: int | None = None,
    source: StorePath | None = None,
) -> FileInfo:
    """Make revision `number` the content again, as a new revision.

    `source` is an earlier name that had it.
    """
    earlier = old_content_needs(source) if source else []
    with session.call_needing(*earlier, *restore_needs(path)) as call:
        entry = barriers.find(session, path)
        check_revision(path, entry, expect)
        if entry and entry.kind == FOLDER:
            raise IsAFolder(f"{show_path(path)} is a folder now; move it away first")
        with session.store.read() as catalog:
            wanted = find_revision(session, catalog, source or path, number)._replace(path=path)
        put_back(session, call, {path: Reversal(entry, wanted)}, path)
    return describe(session, barriers.require(session, path))
