"""Requests about names: looking up, making and removing."""

import errno
from contextlib import nullcontext, suppress
from typing import NamedTuple

from pyfuse3 import EntryAttributes, FUSEError

from sharedosfs.errors import Absent, Conflict, NotEmpty, NotPermitted
from sharedosfs.fuse.requests import virtual_files
from sharedosfs.fuse.state.caches import drop_attributes
from sharedosfs.fuse.state.mount import Mount
from sharedosfs.fuse.state.nodes import Node, NodeState
from sharedosfs.fuse.virtual.base import Expecting
from sharedosfs.gateway import ahead
from sharedosfs.gateway.handles import opens
from sharedosfs.gateway.handles.scratch import Scratch
from sharedosfs.gateway.ops import reads, writes
from sharedosfs.policy.paths import MAX_NAME_BYTES, StorePath, name_from_bytes, name_to_bytes, show_path
from sharedosfs.policy.tool_names import is_backup_name
from sharedosfs.store.records import FOLDER


class Place(NamedTuple):
    """A name in a folder that holds real files: an ordinary one, or `.expect/N`."""

    parent: Node
    key: StorePath
    path: StorePath
    expect: int | None = None


def place_of(mount: Mount, parent_inode: int, name: bytes) -> Place:
    parent, text = mount.nodes.by_inode[parent_inode], name_from_bytes(name)
    key = (*parent.key, text)
    if parent.virtual is None:
        return Place(parent, key, key)
    if isinstance(parent.virtual, Expecting):
        return Place(parent, key, (*parent.virtual.path, text), parent.virtual.revision)
    raise NotPermitted(f"{show_path(parent.key)} is virtual, and cannot be changed")


async def lookup(mount: Mount, parent_inode: int, name: bytes, pid: int) -> EntryAttributes:
    if len(name) > MAX_NAME_BYTES:
        raise FUSEError(errno.ENAMETOOLONG)
    if found := await virtual_files.lookup(
        mount, mount.nodes.by_inode[parent_inode], name_from_bytes(name), pid
    ):
        return mount.reply_with(found)
    place, view = place_of(mount, parent_inode, name), mount.view
    mount.enter(pid, place.path)
    if mount.view.has_claims:
        await mount.wait_for_saves(place.path)
    node = mount.nodes.by_key.get(place.key)
    if node and node.scratch and mount.scratch.is_usable(node.scratch):
        return mount.reply_with(node)
    rights, entry = view.rights, view.find(place.path)
    if view.rights is not rights:
        # Recording an outside edit may have hidden this file, and others.
        mount.refresh()
    if entry is None and not view.is_visible(place.path):
        mount.retry_is_over(pid)
        # Where tags may hide a note, a guarded save fails alike on a hidden and on a missing one.
        with suppress(Absent) if place.expect else nullcontext():
            view.require_visible(place.path)
        entry = view.find(place.path)
    if entry is not None and not (entry.kind == FOLDER and place.expect is not None):
        node = mount.nodes.for_entry(place.parent, entry, place.key)
        node.expect = place.expect
    elif not (node and node.state is NodeState.NEW):
        mount.retry_is_over(pid)
        if place.expect:
            raise Conflict(f"{show_path(place.path)} is not a file at revision {place.expect}; look again")
        # Never cached: the kernel cannot be made to forget a miss without blocking.
        raise FUSEError(errno.ENOENT)
    if not mount.options.cache:
        view.log_lookup(node.entry)
    return mount.reply_with(node)


async def make_folder(mount: Mount, parent_inode: int, name: bytes, mode: int, pid: int) -> EntryAttributes:
    mount.enter(pid)
    parent = mount.nodes.by_inode[parent_inode]
    if parent.virtual:
        return mount.reply_with(await virtual_files.make_folder(mount, parent, name_from_bytes(name)))
    path = (*parent.key, name_from_bytes(name))
    await mount.wait_for_saves(path)
    return mount.reply_with(mount.nodes.add(parent, writes.make_folder(mount.session, path, mode)))


async def make_link(mount: Mount, parent_inode: int, name: bytes, target: bytes, pid: int) -> EntryAttributes:
    mount.enter(pid)
    place, text = place_of(mount, parent_inode, name), name_from_bytes(target)
    if place.expect is not None:
        raise NotPermitted("links cannot be made through .expect")
    if mount.scratch.takes(place.path):
        return mount.reply_with(add_scratch(mount, place, mount.scratch.link(place.path, text)))
    await mount.wait_for_saves(place.path)
    return mount.reply_with(mount.nodes.add(place.parent, writes.make_link(mount.session, place.path, text)))


def read_link(mount: Mount, node: Node, pid: int) -> bytes:
    mount.enter(pid)
    if node.scratch:
        return name_to_bytes(node.scratch.entry().link_target)
    target = reads.read_link(mount.session, node.entry.path)
    if not target:
        raise FUSEError(errno.ESTALE)
    return name_to_bytes(target)


def hard_link(mount: Mount, node: Node, parent_inode: int, name: bytes, pid: int) -> EntryAttributes:
    """Refused, except that an editor's backup becomes a private copy."""
    mount.enter(pid)
    place = place_of(mount, parent_inode, name)
    if node.virtual or node.scratch or not is_private_backup(mount, node.key, place):
        raise NotPermitted("hard links are not supported, since a file has one path and one history; copy it")
    return mount.reply_with(add_scratch(mount, place, mount.scratch.copy(node.key, place.path)))


def is_private_backup(mount: Mount, source: StorePath, place: Place) -> bool:
    return (
        source[:-1] == place.key[:-1]
        and is_backup_name(place.key[-1], source[-1])
        and mount.scratch.takes(place.path)
    )


def add_scratch(mount: Mount, place: Place, scratch: Scratch) -> Node:
    node = mount.nodes.add(place.parent, scratch.entry())
    node.become_scratch(scratch)
    mount.nodes.unlisted.add(node)
    return node


async def remove(mount: Mount, parent_inode: int, name: bytes, pid: int, *, folder: bool) -> None:
    mount.enter(pid)
    if virtual_files.remove(mount, mount.nodes.by_inode[parent_inode], name_from_bytes(name)):
        return
    place = place_of(mount, parent_inode, name)
    await mount.work_ahead(ahead.of_deleting(mount.session, place.path))
    await mount.wait_for_saves(place.path, 1 if folder else 0)
    node = mount.nodes.by_key.get(place.key)
    if folder and mount.nodes.unlisted_in(place.key):
        raise NotEmpty(f"{show_path(place.path)} holds files that are still being written")
    if node and node.state is NodeState.NEW:
        opens.delete_unpublished(mount.session, place.path)
    elif not (node and node.scratch):
        check_still_there(mount, place)
        mount.saves.before_losing_name(node)
        writes.delete(mount.session, place.path, expect=place.expect, folder=folder)
    for key in {place.key, place.path}:
        drop_name(mount, mount.nodes.by_key.get(key))


def check_still_there(mount: Mount, place: Place) -> None:
    """Refuse a name that the kernel cached before another mount removed it."""
    if place.expect is None:
        mount.view.require(place.path)


def drop_name(mount: Mount, node: Node | None) -> None:
    """The file is gone from its folder, and lives on only for whoever has it open."""
    if node is None:
        return
    mount.nodes.unname(node)
    node.unlinked = True
    drop_attributes(node)
    if node.save:
        node.save.orphan()
    if node.scratch and not node.handles:
        mount.scratch.remove(node.scratch)
