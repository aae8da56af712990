"""Requests about attributes: stat, chmod, times, xattrs and access."""

import errno
import os
from typing import Any

from pyfuse3 import EntryAttributes, FUSEError, SetattrFields

from sharedosfs.errors import Denied, NotPermitted
from sharedosfs.fuse.requests import contents
from sharedosfs.fuse.state import node_saves
from sharedosfs.fuse.state.mount import CACHE_SECONDS, Mount
from sharedosfs.fuse.state.nodes import ROOT_INODE, Handle, Node
from sharedosfs.gateway.ops import reading, writing, xattrs
from sharedosfs.policy.paths import show_path
from sharedosfs.store.blobs import PIECE
from sharedosfs.store.records import FOLDER, OUR_XATTRS, Entry
from sharedosfs.store.transaction import PERMISSION_BITS

# The range of times that fits the catalog and every disk.
_EARLIEST_NS, _LATEST_NS = -(2**63), 2**63 - 1


async def get_attributes(mount: Mount, node: Node, pid: int) -> EntryAttributes:
    # These stay reachable when the store is not, so that `/.sharedos/errors` can say why.
    if node.virtual or node.inode == ROOT_INODE:
        return mount.attributes(node, None, 0 if node.virtual else CACHE_SECONDS)
    await _bring_up_to_date(mount, node, pid, "getattr")
    return mount.attributes_of(node)


async def _bring_up_to_date(mount: Mount, node: Node, pid: int, request: str) -> Entry:
    """What the node shows now. A file that is open goes on showing its own revision."""
    mount.enter(pid, node.entry.path)
    if node.scratch:
        mount.scratch.check_usable(node.scratch)
        return node.scratch.entry()
    session, path = mount.session, node.entry.path
    if session.catalog_cache.claims:
        await mount.settle(path)
    permissions = session.access.at(path)
    if node.handles and (
        not permissions.visible or (node.revoked and not permissions.allows("read")) or mount.is_cut_off(node)
    ):
        # The kernel asks for attributes ahead of a read, so this is where a read is refused.
        for permit in (handle.may_read for handle in node.handles):
            if permit and permit.action == "read":
                session.check_open_file(permit)
        raise Denied(f"the grant for {show_path(path)} was revoked or has expired")
    if not permissions.visible:
        reading.resolve(session, path)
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
            node.virtual.truncate(mount, wanted.st_size)
        return mount.attributes_of(node)
    await _bring_up_to_date(mount, node, pid, "setattr")
    changes: dict[str, Any] = {}
    if fields.update_size:
        contents.truncate(mount, node, handle, wanted.st_size)
    elif fields.update_mtime:
        changes["mtime_ns"] = max(_EARLIEST_NS, min(wanted.st_mtime_ns, _LATEST_NS))
    if fields.update_mode:
        changes["mode"] = wanted.st_mode & PERMISSION_BITS
    # Every file belongs to the mount's user, and access times are not kept: those requests change nothing.
    if changes or not fields.update_size:
        _change(mount, node, changes)
    return mount.attributes_of(node)


def _change(mount: Mount, node: Node, changes: dict[str, Any]) -> None:
    if node.scratch:
        node.scratch.attributes.update(changes)
        return
    save = node_saves.live_save(node)
    held = save.permit if save and save.permit.action != "append" else None
    permit = writing.permit_attributes(mount.session, node.entry.path, held)
    if permit is None or not changes:
        return
    if save and save.dirty:
        save.set_attributes(changes)
    elif mount.current(node) is None:
        # The file is open, and its path is another file's by now.
        mount.nodes.update(node, node.entry._replace(**changes))
    else:
        mount.save_queue.publish()
        mount.nodes.update(node, writing.set_attributes(mount.session, permit, node.entry.path, changes))


async def _xattrs(mount: Mount, node: Node, pid: int) -> dict[bytes, bytes | None]:
    if node.virtual:
        return {}
    entry = await _bring_up_to_date(mount, node, pid, "xattr")
    return dict(entry.xattrs) if node.scratch or node.is_unborn else xattrs.visible(mount.session, entry)


async def list_xattrs(mount: Mount, node: Node, pid: int) -> list[bytes]:
    return list(await _xattrs(mount, node, pid))


async def get_xattr(mount: Mount, node: Node, name: bytes, pid: int) -> bytes:
    found = await _xattrs(mount, node, pid)
    if name not in found:
        if not (node.virtual or node.scratch or node.is_unborn) and name.startswith(OUR_XATTRS):
            xattrs.check_xattr(mount.session, node.entry.path, name)
        raise FUSEError(errno.ENODATA)
    value = found[name]
    if value is None:
        entry = node.entry
        # Hashing a large file that was appended to, or has no history, takes a while.
        if entry.size > PIECE:
            return (await mount.on_thread(lambda: xattrs.sha256(mount.session, entry))).encode()
        return xattrs.sha256(mount.session, entry).encode()
    return value


async def set_xattr(mount: Mount, node: Node, name: bytes, value: bytes | None, pid: int) -> None:
    """None removes. Ours are computed, so setting them does nothing: `cp -a` must not fail on them."""
    if node.virtual:
        raise NotPermitted("a virtual file has no xattrs")
    entry = await _bring_up_to_date(mount, node, pid, "xattr")
    if name.startswith(OUR_XATTRS):
        return
    if value is None and name not in await _xattrs(mount, node, pid):
        raise FUSEError(errno.ENODATA)
    _change(mount, node, xattrs.with_xattr(entry.xattrs, name, value))


async def may_access(mount: Mount, node: Node, mask: int, pid: int) -> bool:
    """From the grants, not from the mode."""
    if node.virtual:
        return not mask & os.W_OK or node.virtual.is_writable
    if node.inode == ROOT_INODE:
        return not mask & os.W_OK
    entry = await _bring_up_to_date(mount, node, pid, "access")
    session = mount.session
    permissions = session.access.at(entry.path)
    if entry.kind == FOLDER:
        readable = session.may("list", permissions) or bool(permissions.named)
        writable, runnable = bool(mask & os.W_OK) and mount.scratch.may_change_in(entry.path), True
    else:
        readable = bool(node.scratch) or session.may("read", permissions)
        writable = (
            bool(node.scratch) or session.may("replace", permissions) or session.may("append", permissions)
        )
        runnable = readable and bool(entry.mode & 0o111)
    return not mask & ~(readable * os.R_OK | writable * os.W_OK | runnable * os.X_OK)
