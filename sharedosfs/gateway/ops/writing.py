"""Changes that are made in one call: create, replace, append, folders, links, attributes and delete."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sharedosfs.errors import AlreadyExists, Conflict, IsAFolder, NotAFolder, NotEmpty, NotPermitted
from sharedosfs.gateway.calls import Call, Need, Permit
from sharedosfs.gateway.commit import publishing
from sharedosfs.gateway.commit.claims import check_unreserved, settle_near
from sharedosfs.gateway.commit.preserving import keep_for_undo, with_history
from sharedosfs.gateway.commit.publishing import SaveConditions, check_new_name, check_overwrite
from sharedosfs.gateway.commit.symlinks import check_link
from sharedosfs.gateway.guard import check_revision
from sharedosfs.gateway.ops.reading import (
    FileInfo,
    catch_up_below,
    current,
    describe,
    existing,
    existing_file,
    version_of,
)
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store import blobs
from sharedosfs.store.drafts import Draft
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER, LINK, Entry
from sharedosfs.store.transaction import Transaction

#: Bytes, or pieces of them in order.
Data = bytes | Iterable[bytes]


def create(session: Session, path: StorePath, data: Data, *, parents: bool = True) -> FileInfo:
    """Make a new file. Each missing folder above it needs `create` too."""
    missing = _missing_folders(session, path) if parents else ()
    with Call(session, session.authorize(*(Need("create", each) for each in (*missing, path)))) as call:
        check_new_name(path)
        if current(session, path):
            raise AlreadyExists(f"{show_path(path)} exists already; replace it or append to it instead")
        for folder in missing:
            check_new_name(folder)
        with _drafted(session, data) as draft:
            return _written(
                session,
                publishing.publish(session, call, draft, SaveConditions(path, folders=missing, durable=True)),
            )


def replace(session: Session, path: StorePath, data: Data, *, expect: int | None = None) -> FileInfo:
    """With `append` and `read` but no `replace`, content that only adds to the end is appended."""
    with start_overwrite(session, path) as call, _drafted(session, data) as draft:
        return _written(
            session, overwrite(session, call, draft, SaveConditions(path, expect=expect, durable=True))
        )


def start_overwrite(session: Session, path: StorePath) -> Call:
    return Call(session, session.authorize(*overwrite_needs(session, path)))


def overwrite_needs(session: Session, path: StorePath) -> list[Need]:
    permissions = session.refresh().at(path)
    if (
        not session.may("replace", permissions)
        and session.may("append", permissions)
        and session.may("read", permissions)
    ):
        return [Need("read", path), Need("append", path)]
    return [Need("replace", path)]


def overwrite(session: Session, call: Call, draft: Draft, conditions: SaveConditions) -> Entry:
    """Put a finished draft over whatever the file holds now, if the guards allow."""
    if conditions.expect is not None:
        check_revision(conditions.path, current(session, conditions.path), conditions.expect)
    entry = call.entry = with_history(session, existing_file(session, conditions.path))
    guarded = conditions.expect is not None or (session.guard.is_on and entry.versioned)
    conditions = conditions._replace(base=entry, guarded=guarded)
    if call.permits[-1].action == "append":
        return publishing.append_by_rewrite(session, call, draft, conditions)
    if conditions.expect is None and not (
        entry.size == draft.size and session.store.sha256(entry) == blobs.sha256_of(draft)
    ):
        check_overwrite(session, entry)
    if entry.sole_author != session.author:
        keep_for_undo(session, [entry])
    return publishing.publish(session, call, draft, conditions)


def append(session: Session, path: StorePath, data: Data, *, expect: int | None = None) -> FileInfo:
    with session.call(append_action(session, path), path) as call, _drafted(session, data) as tail:
        settle_near(session, path)
        return _written(
            session, publishing.append(session, call, tail, SaveConditions(path, expect=expect, durable=True))
        )


def append_action(session: Session, path: StorePath) -> str:
    permissions = session.refresh().at(path)
    return (
        "replace"
        if not session.may("append", permissions) and session.may("replace", permissions)
        else "append"
    )


def make_folder(session: Session, path: StorePath, mode: int | None = None) -> Entry:
    with session.call("create", path) as call, _creating(session, call, path) as transaction:
        entry = call.entry = transaction.make_folder(transaction.blank(path, FOLDER, mode=mode))
    return entry


def make_link(session: Session, path: StorePath, target: str) -> Entry:
    with session.call("create", path) as call:
        check_link(session, path, target)
        with _creating(session, call, path) as transaction:
            entry = call.entry = transaction.make_link(transaction.blank(path, LINK), target)
    return entry


def permit_attributes(session: Session, path: StorePath, held: Permit | None = None) -> Permit | None:
    """Authorize chmod, utimens or a user xattr. None for an appender, whose change is to be ignored.

    `held` is the permit of a save that is open on the file.
    """
    permissions = session.refresh().at(path)
    if held and session.holds(held):
        return held
    if grant := next(filter(session.has_uses_left, permissions.grants.get("replace", ())), None):
        return Permit("replace", path, grant)
    if not permissions.allows("append"):
        session.refuse(Need("replace", path), exhausted=permissions.allows("replace"))
    return None


def set_attributes(session: Session, permit: Permit, path: StorePath, attributes: dict[str, Any]) -> Entry:
    """Change the Entry's `mode`, `mtime_ns` or `xattrs`. No revision is made."""
    with Call(session, [permit]) as call:
        call.extra = {"attributes": sorted(attributes)}
        if not path:
            raise NotPermitted("the top of a store has no attributes to set")
        existing(session, path)
        with call.commit(path) as transaction:
            before = transaction.entry(path)
            if before is None:
                raise Conflict(f"{show_path(path)} was deleted just now")
            entry = call.entry = transaction.set_attributes(before, before._replace(**attributes))
    return entry


def delete(
    session: Session,
    path: StorePath,
    *,
    expect: int | str | None = None,
    recursive: bool = False,
    folder: bool | None = None,
) -> FileInfo:
    """`expect` is a revision, or a folder's version. `folder` insists on one kind, as rmdir and unlink do."""
    permissions = session.refresh().at(path)
    entry = current(session, path) if permissions.visible else None
    is_folder = entry is not None and entry.kind == FOLDER
    if is_folder:
        settle_near(session, path, 1)
    # "Not empty" would tell of hidden files, unless the actor can list them all anyway.
    whole = is_folder and (recursive or not permissions.lists_everything)
    with session.call("delete", path, whole=whole) as call:
        if entry is None:
            check_expected(session, path, [], expect)
        entry = call.entry = entry or existing(session, path)
        if len(path) < 2:
            raise NotPermitted("a root cannot be deleted")
        if folder not in (None, is_folder):
            raise (NotAFolder if folder else IsAFolder)(f"{show_path(path)} is a {entry.kind}")
        if recursive and is_folder:
            catch_up_below(session, path)
        with session.store.read() as catalog:
            doomed = catalog.subtree(entry) if recursive else [entry]
        keep_for_undo(session, [each for each in doomed if each.sole_author != session.author])
        with call.commit(path, depth=EVERYTHING if recursive else int(is_folder)) as transaction:
            now = transaction.entry(path)
            if now is None or (now.kind == FOLDER) != is_folder:
                raise Conflict(f"{show_path(path)} was changed just now; look again")
            if is_folder and not recursive and not transaction.is_empty(path):
                raise NotEmpty(f"the folder {show_path(path)} is not empty; delete it recursively")
            doomed = transaction.subtree(now)
            check_expected(session, path, doomed, expect)
            check_unreserved(session, transaction, path)
            for each in reversed(doomed):
                transaction.remove(each)
    for each in doomed:
        session.guard.forget(each.path)
    return _written(session, now)


def check_expected(session: Session, path: StorePath, subtree: list[Entry], expect: int | str | None) -> None:
    """Check a file's revision or a folder's version."""
    if expect is None:
        return
    if subtree and subtree[0].kind == FOLDER:
        actual = version_of(session, subtree[1:])
    else:
        actual = str(subtree[0].revision if subtree else 0)
    if actual != str(expect):
        raise Conflict(f"{show_path(path)} is not at version {expect}; look at it again and redo the change")


@contextmanager
def _creating(session: Session, call: Call, path: StorePath) -> Iterator[Transaction]:
    check_new_name(path)
    settle_near(session, path)
    with call.commit(path) as transaction:
        if transaction.entry(path):
            raise AlreadyExists(f"{show_path(path)} exists already")
        transaction.require_folder(path[:-1])
        check_unreserved(session, transaction, path, exclusive=True)
        yield transaction


@contextmanager
def _drafted(session: Session, data: Data) -> Iterator[Draft]:
    with session.store.drafts.temporary() as draft:
        for piece in (data,) if isinstance(data, bytes) else data:
            draft.write(draft.size, piece)
        yield draft


def _missing_folders(session: Session, path: StorePath) -> tuple[StorePath, ...]:
    if not session.refresh().at(path).allows("create"):
        return ()
    return tuple(path[:depth] for depth in range(2, len(path)) if current(session, path[:depth]) is None)


def _written(session: Session, entry: Entry) -> FileInfo:
    permissions = session.access.at(entry.path)
    # An actor that may only delete learns nothing of what it deleted.
    return describe(entry, permissions, written=entry.author == session.author)
