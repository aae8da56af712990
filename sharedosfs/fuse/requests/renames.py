"""The rename request, which is also how most editors save."""

import errno

import pyfuse3
from pyfuse3 import FUSEError

from sharedosfs.errors import AlreadyExists, Busy, NotEmpty, NotPermitted
from sharedosfs.fuse.requests.names import Place, check_still_there, drop_name, is_private_backup, place_of
from sharedosfs.fuse.state.caches import drop_attributes
from sharedosfs.fuse.state.mount import Mount
from sharedosfs.fuse.state.nodes import Node, NodeState
from sharedosfs.gateway import ahead
from sharedosfs.gateway.handles import opens
from sharedosfs.gateway.ops import moves
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.policy.paths import show_path
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FILE, Entry


async def rename(mount: Mount, old: tuple[int, bytes], new: tuple[int, bytes], flags: int, pid: int) -> None:
    if flags & ~pyfuse3.RENAME_NOREPLACE:
        raise FUSEError(errno.EINVAL)
    mount.enter(pid)
    source, target = place_of(mount, *old), place_of(mount, *new)
    await mount.work_ahead(ahead.of_renaming(mount.session, source.path, target.path))
    await mount.wait_for_saves(source.path, EVERYTHING)
    await mount.wait_for_saves(target.path, 1)
    node, replaced = mount.nodes.by_key.get(source.key), mount.nodes.by_key.get(target.key)
    if node is None:
        raise FUSEError(errno.ESTALE)
    if node.virtual or (replaced and replaced.virtual):
        raise NotPermitted("the names of virtual files are reserved; choose another")
    outdated: set[Node] = set()
    if node.scratch:
        permit = _rename_scratch(mount, node, target, overwrite=not flags)
    elif node.entry.kind == FILE and is_private_backup(mount, source.key, target):
        _make_private_backup(mount, node, target)
        permit = None
    else:
        renamed = _rename_real(mount, node, source, target, overwrite=not flags)
        permit, outdated = renamed.permit, _catch_up(mount, node, renamed.carried)
    for key in {target.key, target.path, source.path}:
        if (other := mount.nodes.by_key.get(key)) is not node:
            drop_name(mount, other)
    moved = mount.nodes.rename(node, target.parent, target.key)
    if permit:
        _follow(mount, moved, outdated, target, permit)
    if target.expect is not None or source.expect is not None:
        # The kernel has moved the inode into or out of `.expect`, where it must not be trusted.
        mount.nodes.unname(node)
    drop_attributes(node)


def _rename_real(mount: Mount, node: Node, source: Place, target: Place, *, overwrite: bool) -> moves.Moved:
    if node.state is not NodeState.NEW:
        check_still_there(mount, source)
    if mount.nodes.unlisted_in(target.key):
        raise NotEmpty(f"{show_path(target.path)} holds files that are still being written")
    replaced = mount.nodes.by_key.get(target.key)
    for end in (node, replaced):
        if end and end.save and (end is node or end.state is NodeState.NEW):
            mount.saves.publish(end, end.save, last=False)
    for each in filter(None, (replaced, *mount.nodes.subtree(node))):
        mount.saves.before_losing_name(each)
    return moves.rename(
        mount.session,
        source.path,
        target.path,
        overwrite=overwrite,
        expect=source.expect,
        expect_target=target.expect,
    )


def _catch_up(mount: Mount, top: Node, carried: list[Entry]) -> set[Node]:
    """Bring the inodes up to what has moved. Returns those that show a revision which had been replaced."""
    entries, outdated = {entry.path: entry for entry in carried}, set()
    for node in mount.nodes.subtree(top):
        if node.virtual or node.scratch:
            continue
        entry = entries.get(node.entry.path)
        if entry and node.state is not NodeState.NEW and node.continues_as(entry):
            mount.nodes.update(node, entry)
        else:
            outdated.add(node)
    return outdated


def _rename_scratch(mount: Mount, node: Node, target: Place, *, overwrite: bool) -> Permit | None:
    scratch = node.scratch
    assert scratch is not None
    exists = mount.view.find(target.path) is not None
    if exists and not overwrite:
        raise AlreadyExists(f"{show_path(target.path)} exists already")
    if not exists and target.expect is None and mount.scratch.takes(target.path):
        scratch.path = target.path
        return None
    permit = mount.scratch.publish(scratch, target.path, exists=exists, expect=target.expect)
    node.become_stored()
    for handle in node.handles:
        handle.may_write = permit if handle.may_write else None
        handle.may_read = opens.to_read_back(mount.session, permit) if handle.may_read else None
    return permit


def _make_private_backup(mount: Mount, node: Node, target: Place) -> None:
    """The kernel takes the inode along to the new name. The file stays, and gets another when looked up."""
    if node.save:
        raise Busy(f"{show_path(node.key)} is open for writing; close it first")
    node.become_scratch(mount.scratch.copy(node.key, target.path))
    mount.nodes.unlisted.add(node)
    for handle in node.handles:
        handle.may_write = None


def _follow(mount: Mount, moved: list[Node], outdated: set[Node], target: Place, permit: Permit) -> None:
    """Point the moved inodes, and the files that are open on them, at their new entries."""
    mount.refresh()
    for node in moved:
        path = target.path + node.key[len(target.key) :]
        if node.virtual or node.expect is not None:
            mount.nodes.unname(node)
            continue
        if node.scratch:
            node.scratch.path = path
            continue
        if node in outdated and node.handles and not node.save:
            # An open revision stays where it was replaced, whether or not the kernel had let go of its name.
            mount.nodes.unname(node)
            mount.caches.drop_name(node)
            continue
        entry = (None if node in outdated else mount.view.last_recorded(path)) or node.entry._replace(
            path=path
        )
        if node.save:
            node.save.follow(entry, permit)
        if node.cached == node.entry.seq:
            node.cached = entry.seq
        node.entry = entry
        for handle in node.handles:
            if handle.may_read:
                handle.may_read = opens.to_read_renamed(mount.session, handle.may_read, path)
            if handle.may_write:
                handle.may_write = opens.to_write_renamed(
                    mount.session, handle.may_write if handle.appending else None, permit, path
                )
