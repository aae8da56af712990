"""Requests about attributes: stat, chmod, times, xattrs and access."""

import errno
import os

from pyfuse3 import EntryAttributes, FUSEError, SetattrFields

from sharedosfs.errors import Denied, NotPermitted
from sharedosfs.fuse.requests import contents
from sharedosfs.fuse.state.mount import CACHE_SECONDS, Mount
from sharedosfs.fuse.state.nodes import ROOT_INODE, Handle, Node, NodeState
from sharedosfs.gateway.handles.attributes import (
    Attributes,
    change_attributes,
    check_xattr,
    permit_attributes,
    sha256,
    visible_xattrs,
    with_xattr,
)
from sharedosfs.gateway.view import Detail
from sharedosfs.policy.paths import show_path
from sharedosfs.store.content.blobs import PIECE
from sharedosfs.store.records import FOLDER, OUR_XATTRS, PERMISSION_BITS, Entry

# The range of times that fits the catalog and every disk.
_EARLIEST_NS, _LATEST_NS = -(2**63), 2**63 - 1


async def get_attributes(mount: Mount, node: Node, pid: int) -> EntryAttributes:
    # These stay reachable when the store is not, so that `/.sharedos/errors` can say why.
    if node.virtual or node.inode == ROOT_INODE:
        return mount.attributes(node, Detail.ALL, 0 if node.virtual else CACHE_SECONDS)
    await _bring_up_to_date(mount, node, pid, "getattr")
    return mount.attributes_of(node)


async def _bring_up_to_date(mount: Mount, node: Node, pid: int, request: str) -> Entry:
    """What the node shows now. A file that is open goes on showing its own revision."""
    mount.enter(pid, node.entry.path)
    if node.scratch:
        mount.scratch.check_usable(node.scratch)
        return node.scratch.entry()
    view, path = mount.view, node.entry.path
    if mount.view.has_claims:
        await mount.wait_for_saves(path)
    is_visible = view.is_visible(path)
    if node.handles and (
        not is_visible or (node.revoked and not view.is_granted("read", path)) or node.is_cut_off(view)
    ):
        # The kernel asks for attributes ahead of a read, so this is where a read is refused.
        for permit in (handle.may_read for handle in node.handles):
            if permit and permit.action == "read":
                mount.view.check_open_file(permit)
        raise Denied(f"the grant for {show_path(path)} was revoked or has expired")
    if not is_visible:
        mount.view.require_visible(path)
    if (
        mount.current(node, replying=request == "getattr") is None
        and not node.handles
        and not (node.unlinked and node.entry.kind == FOLDER)
    ):
        mount.outdated(node, pid, request)
    return node.save.entry() if node.save and node.save.file else node.entry


async def set_attributes(
    mount: Mount, node: Node, wanted: EntryAttributes, fields: SetattrFields, handle: Handle | None, pid: int
) -> EntryAttributes:
    if node.virtual:
        if fields.update_size:
            node.virtual.truncate(mount.asker, wanted.st_size)
        return mount.attributes_of(node)
    await _bring_up_to_date(mount, node, pid, "setattr")
    changes = Attributes()
    if fields.update_size:
        await contents.truncate(mount, node, handle, wanted.st_size)
    elif fields.update_mtime:
        changes["mtime_ns"] = max(_EARLIEST_NS, min(wanted.st_mtime_ns, _LATEST_NS))
    if fields.update_mode:
        changes["mode"] = wanted.st_mode & PERMISSION_BITS
    # Every file belongs to the mount's user, and access times are not kept: those requests change nothing.
    if changes or not fields.update_size:
        _change(mount, node, changes)
    return mount.attributes_of(node)


def _change(mount: Mount, node: Node, changes: Attributes) -> None:
    if node.scratch:
        node.scratch.attributes.update(changes)
        return
    save = node.live_save
    held = save.permit if save and save.permit.action != "append" else None
    permit = permit_attributes(mount.session, node.entry.path, held)
    if permit is None or not changes:
        return
    if save and save.dirty:
        save.set_attributes(changes)
    elif mount.current(node) is None:
        # The file is open, and its path is another file's by now.
        mount.nodes.update(node, node.entry._replace(**changes))
    else:
        mount.saves.publish_queued()
        mount.nodes.update(node, change_attributes(mount.session, permit, node.entry.path, changes))


async def _xattrs(mount: Mount, node: Node, pid: int, name: bytes | None = None) -> dict[bytes, bytes | None]:
    if node.virtual:
        return {}
    entry = await _bring_up_to_date(mount, node, pid, "xattr")
    return dict(entry.xattrs) if node.is_private else visible_xattrs(mount.session, entry, name)


async def list_xattrs(mount: Mount, node: Node, pid: int) -> list[bytes]:
    return list(await _xattrs(mount, node, pid))


async def get_xattr(mount: Mount, node: Node, name: bytes, pid: int) -> bytes:
    found = await _xattrs(mount, node, pid, name)
    if name not in found:
        if node.state is NodeState.STORED and name.startswith(OUR_XATTRS):
            check_xattr(mount.session, node.entry.path, name)
        raise FUSEError(errno.ENODATA)
    value = found[name]
    if value is None:
        entry = node.entry
        # Hashing a large file that was appended to, or has no history, takes a while.
        if entry.size > PIECE:
            return (await mount.on_thread(lambda: sha256(mount.session, entry))).encode()
        return sha256(mount.session, entry).encode()
    return value


async def set_xattr(mount: Mount, node: Node, name: bytes, value: bytes | None, pid: int) -> None:
    """Set one, or with None remove it. Setting ours does nothing, so that `cp -a` works."""
    if node.virtual:
        raise NotPermitted("a virtual file has no xattrs")
    entry = await _bring_up_to_date(mount, node, pid, "xattr")
    if name.startswith(OUR_XATTRS):
        return
    if value is None and name not in await _xattrs(mount, node, pid):
        raise FUSEError(errno.ENODATA)
    _change(mount, node, with_xattr(entry.xattrs, name, value))


async def may_access(mount: Mount, node: Node, mask: int, pid: int) -> bool:
    """Answer access(2) from the grants, not from the mode."""
    if node.virtual:
        return not mask & os.W_OK or node.virtual.is_writable
    if node.inode == ROOT_INODE:
        return not mask & os.W_OK
    entry = await _bring_up_to_date(mount, node, pid, "access")
    view, path = mount.view, entry.path
    if entry.kind == FOLDER:
        readable = view.may("list", path) or bool(view.granted_names(path))
        writable, runnable = bool(mask & os.W_OK) and mount.scratch.may_change_in(path), True
    else:
        is_scratch = node.state is NodeState.SCRATCH
        readable = is_scratch or view.may("read", path)
        writable = is_scratch or view.may("replace", path) or view.may("append", path)
        runnable = readable and bool(entry.mode & 0o111)
    allowed = {os.R_OK: readable, os.W_OK: writable, os.X_OK: runnable}
    return all(is_allowed for bit, is_allowed in allowed.items() if mask & bit)
