"""Extended attributes: ours, which are computed from the catalog and the grants, and the users' own."""

from typing import Any

from sharedosfs.errors import TooLarge
from sharedosfs.gateway.calls import Need
from sharedosfs.gateway.ops.reading import actions_at
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.records import FILE, FOLDER, LINK, Entry

MAX_XATTR_BYTES = 64 << 10
_SHA256 = b"user.sharedos.sha256"


def visible(session: Session, entry: Entry) -> dict[bytes, bytes | None]:
    """All that the actor may see. The hash is None here, since it can be slow: ask `sha256` for it."""
    # Linux lets a link have no user xattrs, and `rsync -X` fails on one that lists some.
    if entry.kind == LINK:
        return {}
    permissions = session.access.at(entry.path)
    found: dict[bytes, bytes | None] = dict(entry.xattrs) if permissions.shows_attributes else {}
    if permissions.allows("stat"):
        ours = {"actions": ",".join(actions_at(session, permissions))}
        if entry.path:
            ours |= {"id": entry.id, "author": entry.author}
        if entry.kind != FOLDER:
            ours["revision"] = str(entry.revision)
        found |= {f"user.sharedos.{name}".encode(): value.encode() for name, value in ours.items()}
    if entry.kind == FILE and session.may("read", permissions):
        found[_SHA256] = None
    return found


def check_xattr(session: Session, path: StorePath, name: bytes) -> None:
    """Refuse one of our xattrs to an actor that may not see it."""
    action = "read" if name == _SHA256 else "stat"
    permissions = session.access.at(path)
    if not (session.may(action, permissions) if action == "read" else permissions.allows(action)):
        session.refuse(Need(action, path), exhausted=permissions.allows(action))


def sha256(session: Session, entry: Entry) -> str:
    check_xattr(session, entry.path, _SHA256)
    return session.store.sha256(entry).hex()


def with_xattr(xattrs: tuple[tuple[bytes, bytes], ...], name: bytes, value: bytes | None) -> dict[str, Any]:
    changed = tuple(
        sorted([item for item in xattrs if item[0] != name] + ([] if value is None else [(name, value)]))
    )
    if value is not None and sum(len(key) + len(data) for key, data in changed) > MAX_XATTR_BYTES:
        raise TooLarge(f"a file's xattrs may take {MAX_XATTR_BYTES} bytes in all")
    return {"xattrs": changed}
