"""Which old revisions an actor may know of, and read."""

from sharedosfs.errors import NotFound
from sharedosfs.gateway.session.needs import OLD_CONTENT
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.actions import Action
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.records import FILE, FOLDER, Change, Operation


def may_see_past(session: Session, path: StorePath) -> bool:
    """Whether a call for a path's old content would be allowed now."""
    permissions = session.access.at(path)
    return all(session.may(action, permissions) for action in OLD_CONTENT)


def may_read_revision(session: Session, catalog: Catalog, change: Change) -> bool:
    """Whether the call at hand may read this revision. It needs no use left: it may have spent the last."""
    permissions = session.access.at(change.path)
    return all(map(permissions.allows, OLD_CONTENT)) and not is_withheld(session, catalog, change)


def is_withheld(session: Session, catalog: Catalog, change: Change) -> bool:
    """Whether a revision stays hidden from the actor, though its path is not."""
    return _was_hidden(session, catalog, change) or _was_saved_as_hidden(session, catalog, change)


def may_know_of(session: Session, change: Change, action: Action = "read") -> bool:
    """False for the past of a hidden note under its former name, or of one whose name has been used again."""
    access = session.access
    return not access.has_exclusions or (
        access.at(change.path).visible
        and not access.hides_revision(change.path, change.revision, action, change.seq)
    )


def _was_hidden(session: Session, catalog: Catalog, change: Change) -> bool:
    """By a mark, or by the tags and properties that it had."""
    if not session.access.has_exclusions:
        return False
    # The catalog may be newer than the decision.
    session.refresh_within(catalog)
    access, path = session.access, change.path
    if not may_know_of(session, change):
        return True
    if change.kind != FILE or not access.label_words:
        return False
    labels = Contents(catalog.reader, session.store.engine.tree).labels(change, access.label_words)
    return access.hides_labels(path, labels)


def _was_saved_as_hidden(session: Session, catalog: Catalog, change: Change) -> bool:
    """Whether it is a temporary file that was renamed over one which the actor may not read."""
    ending = catalog.change_after(change)
    if ending is None or ending.operation != Operation.MOVE_OUT:
        return False
    arrival = catalog.change(ending.seq + 1)
    return arrival.id != change.id and not session.access.at(arrival.path).allows("read")


def find_revision(session: Session, catalog: Catalog, path: StorePath, number: int) -> Change:
    """A revision whose content is still kept, and is no secret from the actor."""
    change = catalog.revision(path, number)
    if change is None or change.kind == FOLDER:
        raise NotFound(f"{show_path(path)} has no revision {number}; `mountctl log` lists those it has")
    if change.blob is None or is_withheld(session, catalog, change):
        raise NotFound(
            f"the content of revision {number} of {show_path(path)} was not kept, or has been removed"
        )
    return change
