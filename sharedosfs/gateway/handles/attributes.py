"""Modes, times and extended attributes: our own, which are computed, and those that users set."""

from sharedosfs.errors import NotPermitted, TooLarge
from sharedosfs.gateway import barriers
from sharedosfs.gateway.authorship.credits import unreviewed_lines
from sharedosfs.gateway.commit.change_set import commit
from sharedosfs.gateway.commit.mutations import Attributes as Attributes
from sharedosfs.gateway.commit.mutations import SetAttributes
from sharedosfs.gateway.content import hash_content
from sharedosfs.gateway.session.permits import Need, Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.records import FILE, FOLDER, LINK, Entry
from sharedosfs.store.settings import MAX_FILE_SIZE

MAX_XATTR_BYTES = 64 << 10
_SHA256 = b"user.sharedos.sha256"
_UNREVIEWED = b"user.sharedos.unreviewed"


def permit_attributes(session: Session, path: StorePath, held: Permit | None = None) -> Permit | None:
    """Authorize chmod, utimens or a user xattr. None for an appender, whose change is to be ignored.

    `held` is the permit of a save that is open on the file.
    """
    permissions = session.refresh().at(path)
    if held and session.holds(held):
        return held
    if permit := session.permit_unspent("replace", path):
        return permit
    if not permissions.allows("append"):
        session.refuse(Need("replace", path), exhausted=permissions.allows("replace"))
    return None


def change_attributes(session: Session, permit: Permit, path: StorePath, attributes: Attributes) -> Entry:
    """Change a mode, time or xattrs. No revision is made."""
    with session.call_with(permit) as call:
        call.extra = {"attributes": sorted(attributes)}
        if not path:
            raise NotPermitted("the top of a store has no attributes to set")
        barriers.require(session, path)
        commit(session, call, changed := SetAttributes(path, attributes))
    return changed.result


def visible_xattrs(session: Session, entry: Entry, name: bytes | None = None) -> dict[bytes, bytes | None]:
    """All that the actor may see. The hash is None here, since it can be slow: ask `sha256` for it.

    With `name`, others may be left out.
    """
    # Linux lets a link have no user xattrs, and `rsync -X` fails on one that lists some.
    if entry.kind == LINK:
        return {}
    permissions = session.access.at(entry.path)
    found: dict[bytes, bytes | None] = dict(entry.xattrs) if permissions.shows_attributes else {}
    if permissions.allows("stat"):
        ours = {"actions": ",".join(session.actions_at(entry.path))}
        if entry.path:
            ours |= {"id": entry.id, "author": entry.author}
        if entry.kind != FOLDER:
            ours["revision"] = str(entry.revision)
        found |= {f"user.sharedos.{name}".encode(): value.encode() for name, value in ours.items()}
    if permissions.visible and session.held.overlay.has(entry.path):
        found[b"user.sharedos.held"] = b"true"
    # Only a file from outside can be larger, and hashing it would seem to hang `getfattr -d` and `cp -a`.
    if entry.kind == FILE and entry.size <= MAX_FILE_SIZE and session.may("read", permissions):
        found[_SHA256] = None
    if name in (None, _UNREVIEWED) and entry.kind == FILE and entry.seq and session.may("read", permissions):
        ranges = (f"{each['line']}-{each['endLine']}" for each in unreviewed_lines(session, entry))
        if value := ",".join(ranges)[:MAX_XATTR_BYTES]:
            found[_UNREVIEWED] = value.encode()
    return found


def check_xattr(session: Session, path: StorePath, name: bytes) -> None:
    """Refuse one of our xattrs to an actor that may not see it."""
    if name == _SHA256:
        _permit_hash(session, path)
    elif not session.access.at(path).allows("stat"):
        session.refuse(Need("stat", path))


def sha256(session: Session, entry: Entry) -> str:
    return hash_content(session, _permit_hash(session, entry.path), entry).hex()


def _permit_hash(session: Session, path: StorePath) -> Permit:
    return session.permit_unspent("read", path) or session.refuse(
        Need("read", path), exhausted=session.access.at(path).allows("read")
    )


def with_xattr(xattrs: tuple[tuple[bytes, bytes], ...], name: bytes, value: bytes | None) -> Attributes:
    """The attributes that set one xattr, or with None remove it."""
    changed = dict(xattrs)
    if value is None:
        changed.pop(name, None)
    else:
        changed[name] = value
        if sum(len(key) + len(data) for key, data in changed.items()) > MAX_XATTR_BYTES:
            raise TooLarge(f"a file's xattrs may take {MAX_XATTR_BYTES} bytes in all")
    return Attributes(xattrs=tuple(sorted(changed.items())))
