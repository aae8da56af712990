"""What must hold for a change to commit."""

from sharedosfs.errors import Conflict, NotPermitted
from sharedosfs.gateway.results import folder_version
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, check_path, is_reserved, show_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import FOLDER, Entry


class Overtaken(Conflict):
    """A file changed between planning a change set and committing it. Planning again may work."""


def check_unchanged(catalog: Catalog, path: StorePath, planned: Entry | None) -> Entry | None:
    """What is at `path`, provided that it is still the revision that was planned on."""
    now = catalog.entry(path)
    if (now and now.seq) != (planned and planned.seq):
        raise Overtaken(f"{show_path(path)} was changed just now, so nothing was done; try again")
    return now


def check_new_name(path: StorePath) -> None:
    check_path(path)
    if len(path) < 2:
        raise NotPermitted("the top of a store holds only its roots; choose a path inside one")
    if is_reserved(path[-1]):
        raise NotPermitted(f"the name {show_path(path[-1:])} is reserved; choose another")


def check_overwrite(session: Session, entry: Entry) -> None:
    """The stale-save guard. It spares an actor that cannot read, which would have no way to clear it."""
    if session.access.at(entry.path).allows("read"):
        session.guard.check(entry)


def check_version(session: Session, path: StorePath, subtree: list[Entry], expect: int | str | None) -> None:
    """The exact guard, for a revision or a version of a folder. `subtree` starts with the path itself."""
    if expect is None:
        return
    if subtree and subtree[0].kind == FOLDER:
        actual = folder_version(session, subtree[1:])
    else:
        actual = str(subtree[0].revision if subtree else 0)
    if actual != str(expect):
        raise Conflict(f"{show_path(path)} is not at version {expect}; look at it again and redo the change")
