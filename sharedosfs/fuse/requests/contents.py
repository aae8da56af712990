"""Requests about a file's bytes: opening, creating, reading, writing and closing."""

import errno
import os

from pyfuse3 import EntryAttributes, FileInfo, FUSEError

from sharedosfs.errors import AlreadyExists, Conflict, Denied, SharedOSError
from sharedosfs.fuse.requests.names import add_scratch, place_of
from sharedosfs.fuse.state.caches import drop_attributes
from sharedosfs.fuse.state.mount import Mount
from sharedosfs.fuse.state.nodes import Handle, Node
from sharedosfs.gateway import ahead
from sharedosfs.gateway.handles import opens
from sharedosfs.gateway.handles.saves import Save
from sharedosfs.gateway.session.audit_buffer import caller
from sharedosfs.gateway.session.guard import check_revision
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.policy.paths import show_path
from sharedosfs.store.records import Entry

_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC


async def open_file(mount: Mount, node: Node, flags: int, pid: int) -> FileInfo:
    mount.enter(pid, node.entry.path)
    if node.scratch:
        return _open_scratch(mount, node, flags)
    path = node.entry.path
    if mount.view.has_claims:
        await mount.wait_for_saves(path)
        if mount.view.is_claimed(path):
            # Once open, the inode keeps its revision, so its name must be looked up again after that save.
            mount.caches.drop_name(node)
    if not mount.view.is_visible(path):
        mount.view.require_visible(path)
    entry = mount.current(node) or mount.outdated(node, pid, "open")
    mount.retry_is_over(pid)
    if flags & _CHANGING:
        return _open_for_writing(mount, node, entry, flags)
    permit = opens.for_reading(mount.session, entry, node.expect)
    if entry.blob is None and not node.save:
        # Without history, only an open descriptor keeps the content through a rename or delete.
        node.open_content(mount.view, permit)
    return _opened(mount, Handle(node, caller.get(), permit))


def _opened(mount: Mount, handle: Handle) -> FileInfo:
    node = handle.node
    keep = mount.options.cache and (node.cached == node.entry.seq or node.scratch is not None)
    node.cached = node.entry.seq
    # Through the page cache an append would be split at page ends, and cached at the wrong offset.
    return FileInfo(
        mount.open_handle(handle), direct_io=handle.appending and not node.scratch, keep_cache=keep
    )


def _open_for_writing(mount: Mount, node: Node, entry: Entry, flags: int) -> FileInfo:
    mode, truncates = flags & os.O_ACCMODE, bool(flags & os.O_TRUNC)
    if not node.save:
        entry = node.entry = opens.start_history(mount.session, entry)
    handle = Handle(node, caller.get())
    handle.appending, handle.expect = bool(flags & os.O_APPEND) and mode != os.O_RDONLY, node.expect
    use = opens.Use(
        reads=mode != os.O_WRONLY, writes=mode != os.O_RDONLY, appends=handle.appending, truncates=truncates
    )
    with opens.for_writing(mount.session, entry, use, node.expect, joins=bool(node.live_save)) as permits:
        handle.may_read, handle.may_write = permits
        if truncates or not handle.appending:
            handle.save = mount.saves.join(node, handle.may_write)
    opened = _opened(mount, handle)
    if truncates and handle.save:
        handle.wrote, handle.expect = True, None
        try:
            handle.save.truncate(0)
        except BaseException:
            release(mount, opened.fh)
            raise
    return opened


def _open_scratch(mount: Mount, node: Node, flags: int) -> FileInfo:
    assert node.scratch is not None
    mount.scratch.check_usable(node.scratch)
    # These count only if the file is renamed into the store while it is open.
    placeholder = node.scratch.permit
    handle = Handle(node, caller.get(), placeholder if flags & os.O_ACCMODE != os.O_WRONLY else None)
    handle.may_write = placeholder if flags & _CHANGING else None
    handle.appending = bool(flags & os.O_APPEND)
    if flags & os.O_TRUNC:
        mount.scratch.truncate(node.scratch, 0)
    return _opened(mount, handle)


async def create(
    mount: Mount, parent_inode: int, name: bytes, mode: int, flags: int, pid: int
) -> tuple[FileInfo, EntryAttributes]:
    place, session = place_of(mount, parent_inode, name), mount.session
    mount.enter(pid, place.path)
    mount.retry_is_over(pid)
    by_mkstemp = flags & (os.O_ACCMODE | os.O_EXCL) == os.O_RDWR | os.O_EXCL and mode & 0o777 == 0o600
    is_scratch = mount.scratch.takes(place.path, by_mkstemp=by_mkstemp, exclusive=bool(flags & os.O_EXCL))
    if place.expect is None and is_scratch:
        node = add_scratch(mount, place, mount.scratch.create(place.path, mode))
        return _open_scratch(mount, node, flags), mount.reply_with(node)
    await mount.wait_for_saves(place.path)
    exclusive, appending = bool(flags & os.O_EXCL) or place.expect is not None, bool(flags & os.O_APPEND)
    try:
        with opens.for_creating(session, place.path) as permit:
            check_revision(place.path, None, place.expect)
            mount.saves.check_alone(place.path, place.expect)
            save = Save.of_new_file(session, permit, mode, exclusive=exclusive, appending=appending)
    except AlreadyExists as error:
        if flags & os.O_EXCL:
            raise
        if place.expect is not None:
            raise Conflict(str(error)) from None
        # It was made since the kernel looked; this sends the kernel back to open it.
        raise FUSEError(errno.ESTALE) from None
    node = mount.nodes.add(place.parent, save.entry(), place.key)
    node.expect = place.expect
    handle = Handle(node, caller.get(), permit)
    handle.may_write, handle.appending, handle.wrote = permit, appending, True
    handle.save = mount.saves.attach(node, save)
    return _opened(mount, handle), mount.reply_with(node)


def read(mount: Mount, handle: Handle, offset: int, length: int) -> bytes:
    mount.refresh()
    node, session = handle.node, mount.session
    if node.scratch:
        return mount.scratch.read(node.scratch, offset, length)
    permit = handle.may_read
    if permit is None:
        raise FUSEError(errno.EBADF)
    mount.view.check_open_file(permit)
    if permit.action == "create":
        opens.check_own_content(session, node.entry)
    save = node.save
    if save and save is handle.save:
        save.reached(offset + length)
    if save and save.file and not save.failure:
        return save.file.read(offset, length)
    return node.open_content(mount.view, permit).read(offset, length)


async def write(mount: Mount, handle: Handle, offset: int, data: bytes) -> None:
    caller.set(handle.caller)
    node = handle.node
    if node.scratch and handle.may_write:
        mount.refresh()
        mount.scratch.write(node.scratch, None if handle.appending else offset, data)
        return
    permit, view = _check_writer(mount, handle), mount.view
    if handle.appending and view.is_claimed(permit.path) and view.last_recorded(permit.path) is None:
        # Another mount may have just put a new file in its place, as when a log is rotated.
        await mount.wait_for_saves(permit.path)
        permit = _check_writer(mount, handle)
    if handle.appending:
        _append(mount, handle, permit, data)
    else:
        handle.save = save = handle.save or mount.saves.join(node, permit)
        if await mount.work_ahead(ahead.of_first_write(mount.session, save)):
            _check_writer(mount, handle)
        handle.wrote = True
        save.write(offset, data)


def _check_writer(mount: Mount, handle: Handle) -> Permit:
    if handle.may_write is None:
        raise Denied(f"{show_path(handle.node.key)} was renamed; open it again to write to it")
    try:
        mount.refresh()
        mount.view.check_open_file(handle.may_write)
    except Exception as error:
        # The draft now lacks a write, so it is not what its writer meant.
        if handle.save:
            handle.save.fail(error)
        raise
    return handle.may_write


def _append(mount: Mount, handle: Handle, permit: Permit, data: bytes) -> None:
    """Publish the write at once, at the true end: buffering would lose other mounts' lines."""
    node = handle.node
    save = handle.save or node.live_save
    if node.unlinked:
        save = handle.save = save or mount.saves.join(node, permit)
    if save and (handle.save or (save.file and save.permit.action != "append")):
        save.write(save.entry().size, data)
        if not node.unlinked:
            handle.save, handle.wrote = None, False
            mount.saves.publish_if_idle(node, save)
        return
    mount.saves.publish_queued()
    entry = opens.append(mount.session, permit, node.entry, data, handle.expect)
    handle.expect = None
    if node.continues_as(entry):
        mount.nodes.update(node, entry)
        if save and save.entry().size + len(data) == entry.size:
            save.reached(entry.size)
    drop_attributes(mount.nodes.by_key.get(entry.path), for_good=True)


async def truncate(mount: Mount, node: Node, handle: Handle | None, size: int) -> None:
    if node.scratch:
        mount.scratch.truncate(node.scratch, size)
    elif handle and handle.may_write and handle.may_write.action != "append" and not handle.appending:
        permit = _check_writer(mount, handle)
        handle.save = save = handle.save or mount.saves.join(node, permit)
        if size and await mount.work_ahead(ahead.of_first_write(mount.session, save)):
            _check_writer(mount, handle)
        handle.wrote = True
        save.truncate(size)
    else:
        use = opens.Use(reads=False, writes=False, appends=False, truncates=True)
        joins = bool(node.live_save) or node.unlinked
        if not (node.save or node.unlinked):
            node.entry = opens.start_history(mount.session, node.entry)
        with opens.for_writing(mount.session, node.entry, use, node.expect, joins=joins) as (_, permit):
            save = mount.saves.join(node, permit)
        if handle and node.unlinked:
            handle.save = save
        try:
            save.truncate(size)
            await _store_pieces(mount, save)
        finally:
            mount.saves.publish_if_idle(node, save)


async def _store_pieces(mount: Mount, save: Save | None) -> None:
    """Spare a large save's commit its slow part, at a time when its writer can still hear of a failure."""
    if save and save.dirty:
        try:
            await mount.work_ahead(ahead.of_publishing(mount.session, save))
        except (SharedOSError, OSError) as error:
            save.fail(error)
            raise


async def flush(mount: Mount, handle: Handle) -> None:
    await _store_pieces(mount, handle.save)
    if handle.save and handle.wrote:
        mount.refresh()
        handle.save.flush()
        # The next stat must queue behind the release if it would show another inode, or others' appends.
        save, now = handle.save, mount.view.last_recorded(handle.save.path)
        if handle.node.expect is not None or (now and save.base and now.size != save.base.size):
            drop_attributes(mount.nodes.by_key.get(save.path))


async def sync(mount: Mount, handle: Handle) -> None:
    caller.set(handle.caller)
    node = handle.node
    await _store_pieces(mount, handle.save or node.live_save)
    if node.scratch or node.unlinked:
        return
    mount.saves.publish_queued()
    mount.refresh()
    if save := handle.save or node.live_save:
        mount.saves.sync(node, save)
    else:
        mount.view.sync(node.entry.path)


def release(mount: Mount, number: int) -> None:
    """The last descriptor of an open is gone. Must not await: a barrier counts on the save being queued."""
    handle = mount.nodes.handles.pop(number)
    node = handle.node
    node.handles = (
        () if len(node.handles) == 1 else tuple(each for each in node.handles if each is not handle)
    )
    try:
        if save := handle.save or (node.save if node.unlinked else None):
            caller.set(handle.caller)
            mount.saves.after_close(node, save)
    finally:
        if not node.handles:
            node.drop_content()
            if node.unlinked and node.scratch:
                mount.scratch.remove(node.scratch)
            if node.lookups <= 0:
                mount.nodes.forget(node)
