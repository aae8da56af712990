"""What is at a path once other mounts have published the saves that were closed there.

A mount must not block, so for its session these functions do not wait: the mount has called
`wait_for_claims` on a thread first. It also hears of outside edits by itself, and need not scan for them.
Nothing here authorizes. It is for operations that have a permit, and is closed to adapters.
"""

from sharedosfs.errors import NotFound
from sharedosfs.gateway import lookup
from sharedosfs.gateway.commit.claims import claims_near, is_live
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, fold_name, format_path, show_path
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import Claim, Entry


def find(session: Session, path: StorePath) -> Entry | None:
    if session.waits_for_peers:
        wait_for_saves(session, path)
    return lookup.find(session, path)


def find_visible(session: Session, path: StorePath) -> Entry | None:
    """For choosing what to ask for, ahead of a decision that must not turn on a hidden file."""
    entry = find(session, path) if session.refresh().at(path).visible else None
    return entry if entry and session.access.at(path).visible else None


def require(session: Session, path: StorePath) -> Entry:
    access, entry = session.access, find(session, path)
    if session.access is not access and access.at(path).visible and not session.access.at(path).visible:
        raise session.not_there(path)
    if entry is None:
        raise NotFound(f"{show_path(path)} does not exist{_suggest_twin(session, path)}")
    return entry


def require_file(session: Session, path: StorePath) -> Entry:
    return lookup.as_file(require(session, path))


def wait_for_saves(session: Session, path: StorePath, depth: int = 0) -> None:
    """Take in the closed saves at `path` and up to `depth` levels below."""
    session.refresh()
    if session.waits_for_peers and (claims := claims_near(session, path, depth)):
        wait_for_claims(session, claims)


def catch_up_below(session: Session, path: StorePath) -> None:
    """Take in every closed save and outside edit at or below `path`."""
    wait_for_saves(session, path, EVERYTHING)
    session.store.notice_outside_edits(path)
    session.refresh()


def catch_up_for_search(session: Session, path: StorePath) -> None:
    """Like `catch_up_below`, but a mount skips the scan: each hit is checked anyway.

    In a large store the scan takes far longer than the search, so it is left to a mount if one is running.
    """
    store = session.store
    if not session.waits_for_peers:
        session.refresh()
    elif store.catalog_cache.counters.changes < store.settings.many_files:
        catch_up_below(session, path)
    else:
        catch_up_for_feed(session, path)
        session.refresh()


def catch_up_for_feed(session: Session, path: StorePath) -> None:
    """Like `catch_up_below`, but the scan is left to a mount if one is running."""
    wait_for_saves(session, path, EVERYTHING)
    if session.waits_for_peers and not session.store.engine.peers.live():
        session.store.notice_outside_edits(path)


def catch_up_for_listing(session: Session, folder: StorePath) -> None:
    """Take in the outside edits in one folder. For a mount, a look at the names is enough."""
    tree = session.store.engine.tree
    if session.waits_for_peers or not tree.same_names(folder, session.store.catalog_cache.listing(folder)):
        session.store.notice_outside_edits(folder, 1)
        session.refresh()


def wait_for_claims(session: Session, claims: list[Claim]) -> None:
    """Block until each of these saves whose file was closed before now has been published."""
    for holder in {claim.holder for claim in claims}:
        drafts = {claim.draft for claim in claims if claim.holder == holder}
        if session.store.engine.peers.barrier(holder):
            session.lapsed -= drafts
            continue
        if not drafts <= session.lapsed and not is_live(session, holder):
            session.store.drafts.wait_for_exit(holder)
        session.lapsed |= drafts
        from sharedosfs.gateway.commit.recovery import finish_dead_saves

        finish_dead_saves(session.store, [holder])
    session.refresh()


def _suggest_twin(session: Session, path: StorePath) -> str:
    """A hint at a name that differs only in Unicode form or letter case. A mount could show it to no one."""
    if not session.waits_for_peers:
        return ""
    twin: StorePath = ()
    for name in path:
        names = list(session.catalog_cache.listing(twin))
        similar = (
            [name] if name in names else [other for other in names if fold_name(other) == fold_name(name)]
        )
        found = next((other for other in similar if session.access.at((*twin, other)).visible), None)
        if found is None:
            return ""
        twin = (*twin, found)
    return f"; did you mean {show_path(twin)} ({format_path(twin)!a})?"
