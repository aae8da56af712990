"""Other mounts' saves in progress: waiting for them, respecting them, and finishing those of the dead."""

import time

from sharedosfs.errors import AlreadyExists, Busy, Conflict
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, is_within, show_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import Claim
from sharedosfs.store.settings import DATABASES, Patterns
from sharedosfs.store.store import Store

_DATABASES = Patterns(DATABASES)


def claims_near(session: Session, path: StorePath, depth: int = 0) -> list[Claim]:
    """Other processes' claims on `path` and up to `depth` levels below."""
    claims = session.catalog_cache.claims
    if depth == 0 or not claims:
        return claims.get(path, [])
    return [
        claim
        for claimed, group in claims.items()
        if is_within(claimed, path) and len(claimed) - len(path) <= depth
        for claim in group
    ]


def settle(session: Session, claims: list[Claim]) -> None:
    """Block until every save whose file was closed before now has been published."""
    from sharedosfs.gateway.commit.recovery import finish_dead_saves

    for holder in {claim.holder for claim in claims}:
        drafts = {claim.draft for claim in claims if claim.holder == holder}
        if session.store.engine.peers.barrier(holder):
            session.lapsed -= drafts
            continue
        if not drafts <= session.lapsed and not _is_live(session, holder):
            session.store.drafts.wait_for_exit(holder)
        session.lapsed |= drafts
        finish_dead_saves(session.store, [holder])
    session.refresh()


def _is_live(session: Session, holder: str) -> bool:
    return any(peer.id == holder for peer in session.store.engine.peers.live())


def settle_near(session: Session, path: StorePath, depth: int = 0) -> None:
    session.refresh()
    if session.waits_for_peers and (claims := claims_near(session, path, depth)):
        settle(session, claims)


def wait_for_closed_saves(store: Store, seconds: float) -> None:
    """Give every mount this long, in all, to publish what has been closed on it."""
    deadline = time.monotonic() + seconds
    with store.read() as catalog:
        holders = {claim.holder for claim in catalog.claims() if not claim.private}
    for holder in holders:
        store.engine.peers.barrier(holder, max(0.0, deadline - time.monotonic()))


def check_database(session: Session, path: StorePath) -> None:
    """File locks do not cross mounts, so a database may be open on only one of them."""
    if path in session.catalog_cache.claims and _DATABASES.match(path):
        raise Busy(
            f"the database {show_path(path)} is open for writing on another mount; close it there first"
        )


def reservations(session: Session, catalog: Catalog) -> dict[StorePath, str]:
    """The paths that other mounts have reserved, and for whom."""
    return {
        claim.path: claim.author
        for claim in catalog.claims()
        if (claim.guarded or claim.in_place) and claim.draft not in session.lapsed
    }


def check_unreserved(session: Session, catalog: Catalog, path: StorePath, *, exclusive: bool = False) -> None:
    """Refuse to overwrite, move or delete what another mount is saving, at `path` or below."""
    for claim in catalog.claims(but_of=session.store.drafts.holder):
        if claim.private or not is_within(claim.path, path):
            continue
        lapsed = claim.draft in session.lapsed
        # A lock file stays taken while its maker is merely stopped.
        if exclusive and (not lapsed or _is_live(session, claim.holder)):
            raise AlreadyExists(f"{show_path(path)} is being made on another mount")
        if _DATABASES.match(claim.path) and not lapsed:
            raise Busy(f"the database {show_path(claim.path)} is open on another mount; close it there first")
        if (claim.guarded or claim.in_place) and not lapsed:
            raise Conflict(
                f"{show_path(claim.path)} is being saved on another mount; read it again, then retry"
            )
