"""pyfuse3's entry points. Each hands its request on, and no exception but a FUSEError gets back out."""

import errno
import functools
import os
import stat
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext, SetattrFields, StatvfsData

from sharedosfs.errors import Hidden, NotFound, NotPermitted
from sharedosfs.fuse.requests import attributes, contents, names, renames
from sharedosfs.fuse.requests.folders import OpenFolder
from sharedosfs.fuse.requests.virtual_files import OpenVirtual
from sharedosfs.fuse.state.mount import Mount
from sharedosfs.fuse.state.nodes import Handle
from sharedosfs.policy.paths import MAX_NAME_BYTES

P = ParamSpec("P")
T = TypeVar("T")


def _answered(handler: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(handler)
    async def answer(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return await handler(*arguments, **named)
        except FUSEError:
            raise
        except Exception as error:
            operations = arguments[0]
            assert isinstance(operations, Operations)
            raise operations.refusal(error) from None

    return answer


def _check_namespace(name: bytes) -> None:
    # Told ENODATA instead, `ls -l` would ask again for every file.
    if not name.startswith(b"user."):
        raise FUSEError(errno.EOPNOTSUPP)


class Operations(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, mount: Mount) -> None:
        super().__init__()
        self._mount = mount
        self._nodes = mount.nodes.by_inode
        self._handles = mount.nodes.handles
        self._folders: dict[int, tuple[OpenFolder, int]] = {}
        self._virtuals: dict[int, OpenVirtual] = {}

    def refusal(self, error: Exception) -> FUSEError:
        # Programs probe for missing names all the time.
        if not isinstance(error, Hidden | NotFound):
            self._mount.refusals.note(error)
        return FUSEError(getattr(error, "errno", None) or errno.EIO)

    @_answered
    async def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        return await names.lookup(self._mount, parent_inode, name, ctx.pid)

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for inode, count in inode_list:
            if node := self._nodes.get(inode):
                self._mount.nodes.forget(node, count)

    @_answered
    async def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        return await attributes.get_attributes(self._mount, self._nodes[inode], ctx.pid)

    @_answered
    async def setattr(
        self, inode: int, attr: EntryAttributes, fields: SetattrFields, fh: int | None, ctx: RequestContext
    ) -> EntryAttributes:
        handle = self._handles.get(fh or 0)
        return await attributes.set_attributes(self._mount, self._nodes[inode], attr, fields, handle, ctx.pid)

    @_answered
    async def access(self, inode: int, mode: int, ctx: RequestContext) -> bool:
        return await attributes.may_access(self._mount, self._nodes[inode], mode, ctx.pid)

    @_answered
    async def getxattr(self, inode: int, name: bytes, ctx: RequestContext) -> bytes:
        _check_namespace(name)
        return await attributes.get_xattr(self._mount, self._nodes[inode], name, ctx.pid)

    @_answered
    async def listxattr(self, inode: int, ctx: RequestContext) -> Sequence[bytes]:
        return await attributes.list_xattrs(self._mount, self._nodes[inode], ctx.pid)

    @_answered
    async def setxattr(self, inode: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        _check_namespace(name)
        await attributes.set_xattr(self._mount, self._nodes[inode], name, value, ctx.pid)

    @_answered
    async def removexattr(self, inode: int, name: bytes, ctx: RequestContext) -> None:
        _check_namespace(name)
        await attributes.set_xattr(self._mount, self._nodes[inode], name, None, ctx.pid)

    @_answered
    async def readlink(self, inode: int, ctx: RequestContext) -> bytes:
        return names.read_link(self._mount, self._nodes[inode], ctx.pid)

    @_answered
    async def mkdir(self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext) -> EntryAttributes:
        return await names.make_folder(self._mount, parent_inode, name, mode, ctx.pid)

    @_answered
    async def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        if not stat.S_ISREG(mode):
            raise NotPermitted("a store holds files, folders and links, but no pipes, sockets or devices")
        flags = os.O_WRONLY | os.O_EXCL
        opened, entry = await contents.create(self._mount, parent_inode, name, mode, flags, ctx.pid)
        contents.release(self._mount, opened.fh)
        return entry

    @_answered
    async def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        return await names.make_link(self._mount, parent_inode, name, target, ctx.pid)

    @_answered
    async def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        return names.hard_link(self._mount, self._nodes[inode], new_parent_inode, new_name, ctx.pid)

    @_answered
    async def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        await names.remove(self._mount, parent_inode, name, ctx.pid, folder=False)

    @_answered
    async def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        await names.remove(self._mount, parent_inode, name, ctx.pid, folder=True)

    @_answered
    async def rename(
        self,
        parent_inode_old: int,
        name_old: bytes,
        parent_inode_new: int,
        name_new: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        await renames.rename(
            self._mount, (parent_inode_old, name_old), (parent_inode_new, name_new), flags, ctx.pid
        )

    @_answered
    async def opendir(self, inode: int, ctx: RequestContext) -> int:
        folder = await OpenFolder.open(self._mount, self._nodes[inode], ctx.pid)
        number = next(self._mount.numbers)
        self._folders[number] = (folder, inode)
        return number

    @_answered
    async def readdir(self, fh: int, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        await self._folders[fh][0].read(start_id, token)

    @_answered
    async def fsyncdir(self, fh: int, datasync: bool) -> None:
        self._mount.saves.publish_queued()
        self._mount.view.sync(self._nodes[self._folders[fh][1]].entry.path)

    async def releasedir(self, fh: int) -> None:
        self._folders.pop(fh, None)

    @_answered
    async def open(self, inode: int, flags: int, ctx: RequestContext) -> FileInfo:
        node = self._nodes[inode]
        if node.virtual is None:
            return await contents.open_file(self._mount, node, flags, ctx.pid)
        opened = await OpenVirtual.open(self._mount, node, flags, ctx.pid, len(self._virtuals))
        number = next(self._mount.numbers)
        self._virtuals[number] = opened
        return opened.file_info(number)

    @_answered
    async def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        return await contents.create(self._mount, parent_inode, name, mode, flags, ctx.pid)

    @_answered
    async def read(self, fh: int, off: int, size: int) -> bytes:
        if handle := self._handles.get(fh):
            return contents.read(self._mount, handle, off, size)
        return await self._virtuals[fh].read(off, size)

    @_answered
    async def write(self, fh: int, off: int, buf: bytes) -> int:
        if handle := self._handles.get(fh):
            await contents.write(self._mount, handle, off, buf)
        else:
            self._virtuals[fh].write(off, buf)
        return len(buf)

    async def flush(self, fh: int) -> None:
        handle = self._handles.get(fh)
        if handle and handle.wrote:
            await self._flush(handle)
        elif self._mount.options.read_only:
            # The kernel then stops asking, for the whole mount.
            raise FUSEError(errno.ENOSYS)

    @_answered
    async def _flush(self, handle: Handle) -> None:
        await contents.flush(self._mount, handle)

    @_answered
    async def fsync(self, fh: int, datasync: bool) -> None:
        if handle := self._handles.get(fh):
            await contents.sync(self._mount, handle)

    @_answered
    async def release(self, fh: int) -> None:
        if fh in self._handles:
            contents.release(self._mount, fh)
        else:
            del self._virtuals[fh]

    @_answered
    async def statfs(self, ctx: RequestContext) -> StatvfsData:
        disk, result = self._mount.view.disk_usage(), StatvfsData()
        for field in (
            "f_bsize",
            "f_frsize",
            "f_blocks",
            "f_bfree",
            "f_bavail",
            "f_files",
            "f_ffree",
            "f_favail",
        ):
            setattr(result, field, getattr(disk, field))
        result.f_namemax = MAX_NAME_BYTES
        return result
