"""Listing, stat and reading."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from sharedosfs.errors import NotAFolder
from sharedosfs.gateway import barriers
from sharedosfs.gateway.commit.claims import check_database
from sharedosfs.gateway.content import GrantedContent, open_content
from sharedosfs.gateway.results import FileInfo, describe, folder_version
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content.blobs import Source
from sharedosfs.store.records import FOLDER


def stat(session: Session, path: StorePath) -> FileInfo:
    with session.call("stat", path) as call:
        entry = call.entry = barriers.require(session, path)
        info = describe(session, entry)
        if entry.kind != FOLDER:
            return info
        barriers.catch_up_below(session, path)
        with session.read() as catalog:
            return info._replace(version=folder_version(session, list(catalog.walk(path)))).with_remarks_of(
                info
            )


class Listing(NamedTuple):
    """A folder that has been opened for listing."""

    #: None when only the names written in the actor's own grants are listed.
    permit: Permit | None
    path: StorePath

    def names(self, session: Session) -> list[str]:
        names = list(session.catalog_cache.listing(self.path))
        # In this order, since a new file may have hidden its own name.
        permissions = session.refresh().at(self.path)
        if self.permit is None:
            names = [name for name in names if name in permissions.named]
        elif permissions.lists_everything:
            return names
        return [name for name in names if permissions.child(name).visible]


def open_listing(session: Session, path: StorePath) -> Listing:
    """Without `list`, the actor still learns which of the paths in its own grants exist."""
    barriers.wait_for_saves(session, path, 1)
    permissions = session.access.at(path)
    if session.may("list", permissions) or (path and not permissions.named):
        call = session.call("list", path)
        listing = Listing(call.permit, path)
    elif permit := session.permit_own_names(path):
        call, listing = session.call_with(permit), Listing(None, path)
    else:
        return Listing(None, path)
    with call:
        call.entry = barriers.require(session, path)
        if call.entry.kind != FOLDER:
            raise NotAFolder(f"{show_path(path)} is not a folder")
        barriers.catch_up_for_listing(session, path)
    return listing


def list_folder(session: Session, path: StorePath) -> list[FileInfo]:
    names = open_listing(session, path).names(session)
    entries = session.catalog_cache.listing(path)
    return [describe(session, entry) for name in sorted(names) if (entry := entries.get(name))]


class OpenedFile(NamedTuple):
    info: FileInfo
    content: Source
    #: Tells the stale-save guard what the actor was shown: a span, out of so many bytes or lines.
    count_as_read: Callable[[range, int], None]


@contextmanager
def opened(session: Session, path: StorePath) -> Iterator[tuple[FileInfo, Source]]:
    """A file's content, for reading all of it in pieces."""
    with opened_in_part(session, path) as file:
        file.count_as_read(range(file.content.size), file.content.size)
        yield file.info, file.content


@contextmanager
def opened_in_part(session: Session, path: StorePath) -> Iterator[OpenedFile]:
    """A file's content, for an adapter that may show only some of it."""
    with session.call("read", path) as call:
        entry = call.entry = barriers.require_file(session, path)
        check_database(session, path)
        content = open_content(session, call.permit, entry)
    with closing(content):
        yield OpenedFile(
            info=describe(session, entry),
            content=GrantedContent(session, call.permit, content),
            count_as_read=partial(session.guard.saw_part, entry),
        )


def read(session: Session, path: StorePath) -> tuple[FileInfo, bytes]:
    with opened(session, path) as (info, content):
        return info, content.read(0, content.size)


def read_link(session: Session, path: StorePath) -> str:
    with session.call("read", path) as call:
        call.entry = barriers.require(session, path)
        return call.entry.link_target
