"""Changes that are made in one call: create, replace, append, folders, links and delete."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from sharedosfs.errors import AlreadyExists, Conflict, IsAFolder, NotAFolder, NotPermitted
from sharedosfs.gateway import barriers
from sharedosfs.gateway.commit import publication
from sharedosfs.gateway.commit.change_set import commit
from sharedosfs.gateway.commit.checks import check_new_name, check_version
from sharedosfs.gateway.commit.mutations import Delete, MakeFolder, MakeLink
from sharedosfs.gateway.commit.publication import SaveConditions
from sharedosfs.gateway.commit.symlinks import check_link
from sharedosfs.gateway.content import as_line_of
from sharedosfs.gateway.results import FileInfo, describe
from sharedosfs.gateway.session.guard import check_revision
from sharedosfs.gateway.session.needs import append_need, overwrite_needs, removal_need
from sharedosfs.gateway.session.permits import Need
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content.drafts import Draft
from sharedosfs.store.records import FOLDER, Entry

#: Bytes, or pieces of them in order.
Data = bytes | Iterable[bytes]
_EXACT_ATTEMPTS = 3


def create(session: Session, path: StorePath, data: Data, *, parents: bool = True) -> FileInfo:
    """Make a new file. Each missing folder above it needs `create` too."""
    missing = _missing_folders(session, path) if parents else ()
    with session.call_needing(*(Need("create", each) for each in (*missing, path))) as call:
        check_new_name(path)
        if barriers.find(session, path):
            raise AlreadyExists(f"{show_path(path)} exists already; replace it or append to it instead")
        for folder in missing:
            check_new_name(folder)
        conditions = SaveConditions(path, folders=missing, durable=True)
        with _drafted(session, data) as draft:
            return _written(session, publication.publish(session, call, draft, conditions))


def replace(session: Session, path: StorePath, data: Data, *, expect: int | None = None) -> FileInfo:
    """Overwrite a file. With `append` and `read` but no `replace`, what only adds to the end is appended."""
    with session.call_needing(*overwrite_needs(session, path)) as call, _drafted(session, data) as draft:
        if expect is not None:
            check_revision(path, barriers.find(session, path), expect)
        before = barriers.require_file(session, path)
        conditions = SaveConditions(path, expect=expect, durable=True)
        return _written(session, publication.overwrite(session, call, draft, before, conditions))


def append(session: Session, path: StorePath, data: Data, *, expect: int | None = None) -> FileInfo:
    with session.call_needing(append_need(session, path)) as call, _drafted(session, data) as tail:
        barriers.wait_for_saves(session, path)
        conditions = SaveConditions(path, expect=expect, durable=True)
        return _written(session, publication.append(session, call, tail, conditions))


def append_line(session: Session, path: StorePath, text: bytes, *, expect: int | None = None) -> FileInfo:
    """Append `text` as lines of its own, whether or not the file or the text ends with a line end."""
    with session.call_needing(append_need(session, path)) as call:

        def append_to(before: Entry, revision: int | None) -> FileInfo:
            with _drafted(session, as_line_of(session, call.permit, before, text)) as tail:
                conditions = SaveConditions(path, expect=revision, durable=True)
                return _written(session, publication.append(session, call, tail, conditions))

        for _ in range(_EXACT_ATTEMPTS if expect is None else 0):
            before = barriers.require_file(session, path)
            with suppress(Conflict):
                return append_to(before, before.revision)
        # An append never conflicts, so among many writers it goes by how the file ended a moment ago.
        return append_to(barriers.require_file(session, path), expect)


def create_folder(session: Session, path: StorePath) -> FileInfo:
    return _written(session, make_folder(session, path))


def make_folder(session: Session, path: StorePath, mode: int | None = None) -> Entry:
    """`create_folder`, with the entry that a mount needs for its inode."""
    with session.call("create", path) as call:
        check_new_name(path)
        barriers.wait_for_saves(session, path)
        commit(session, call, made := MakeFolder(path, mode))
    return made.result


def make_link(session: Session, path: StorePath, target: str) -> Entry:
    with session.call("create", path) as call:
        check_link(session, path, target)
        check_new_name(path)
        barriers.wait_for_saves(session, path)
        commit(session, call, made := MakeLink(path, target))
    return made.result


def delete(
    session: Session,
    path: StorePath,
    *,
    expect: int | str | None = None,
    recursive: bool = False,
    folder: bool | None = None,
) -> FileInfo:
    """Remove a file, link or folder.

    `expect` is a revision, or a folder's version. `folder` insists on one kind, as rmdir and unlink do.
    """
    permissions = session.refresh().at(path)
    entry = barriers.find_visible(session, path)
    is_folder = entry is not None and entry.kind == FOLDER
    if is_folder:
        barriers.wait_for_saves(session, path, 1)
    # "Not empty" would tell of hidden files, unless the actor can list them all anyway.
    whole = is_folder and (recursive or not permissions.lists_everything)
    need = removal_need(session, path, whole=whole, is_temporary=session.new_dotfiles.is_temporary(entry))
    with session.call_needing(need) as call:
        if need.action != "delete":
            call.extra = {"withdrawn": True}
        if entry is None:
            check_version(session, path, [], expect)
        entry = call.entry = entry or barriers.require(session, path)
        if len(path) < 2:
            raise NotPermitted("a root cannot be deleted")
        if folder not in (None, is_folder):
            raise (NotAFolder if folder else IsAFolder)(f"{show_path(path)} is a {entry.kind}")
        if recursive and is_folder:
            barriers.catch_up_below(session, path)
        with session.read() as catalog:
            subtree = catalog.subtree(entry) if recursive else [entry]
        commit(session, call, deleted := Delete(path, subtree, recursive, expect))
    session.new_dotfiles.forget(path)
    return _written(session, deleted.result)


@contextmanager
def _drafted(session: Session, data: Data) -> Iterator[Draft]:
    with session.store.drafts.temporary() as draft:
        for piece in (data,) if isinstance(data, bytes) else data:
            draft.write(draft.size, piece)
        yield draft


def _missing_folders(session: Session, path: StorePath) -> tuple[StorePath, ...]:
    if not session.refresh().at(path).allows("create"):
        return ()
    above = (path[:depth] for depth in range(2, len(path)))
    return tuple(folder for folder in above if barriers.find(session, folder) is None)


def _written(session: Session, entry: Entry) -> FileInfo:
    # An actor that may only delete learns nothing of what it deleted.
    return describe(session, entry, written=entry.author == session.author)
