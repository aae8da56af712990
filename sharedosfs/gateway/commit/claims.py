"""Other mounts' saves in progress: finding them, and respecting what they have reserved."""

import time

from sharedosfs.errors import AlreadyExists, Busy, Conflict
from sharedosfs.gateway.session.session import Session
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


def is_live(session: Session, holder: str) -> bool:
    return any(peer.id == holder for peer in session.store.engine.peers.live())


def wait_for_closed_saves(store: Store, seconds: float) -> None:
    """Give every mount this long, in all, to publish what has been closed on it."""
    deadline = time.monotonic() + seconds
    with store.read() as catalog:
        holders = {claim.holder for claim in catalog.claims() if not claim.private}
    for holder in holders:
        store.engine.peers.barrier(holder, max(0.0, deadline - time.monotonic()))


def check_database(session: Session, path: StorePath) -> None:
    """Refuse a database that another mount has open for writing, since file locks do not cross mounts."""
    if path in session.catalog_cache.claims and _DATABASES.match(path):
        raise Busy(
            f"the database {show_path(path)} is open for writing on another mount; close it there first"
        )


def _binds(claim: Claim, session: Session) -> bool:
    return not claim.private and (not claim.held or claim.author == session.author)


def reservations(session: Session, catalog: Catalog) -> dict[StorePath, str]:
    """The paths that other mounts have reserved, and for whom."""
    return {
        claim.path: claim.author
        for claim in catalog.claims()
        if (claim.guarded or claim.in_place) and claim.draft not in session.lapsed and _binds(claim, session)
    }


def check_unreserved(session: Session, catalog: Catalog, path: StorePath, *, exclusive: bool = False) -> None:
    """Refuse to overwrite, move or delete what another mount is saving, at `path` or below."""
    for claim in catalog.claims(but_of=session.store.drafts.holder):
        if not (_binds(claim, session) and is_within(claim.path, path)):
            continue
        lapsed = claim.draft in session.lapsed
        # A lock file stays taken while its maker is merely stopped.
        if exclusive and (not lapsed or is_live(session, claim.holder)):
            raise AlreadyExists(f"{show_path(path)} is being made on another mount")
        if _DATABASES.match(claim.path) and not lapsed:
            raise Busy(f"the database {show_path(claim.path)} is open on another mount; close it there first")
        if (claim.guarded or claim.in_place) and not lapsed:
            raise Conflict(
                f"{show_path(claim.path)} is being saved on another mount; read it again, then retry"
            )
