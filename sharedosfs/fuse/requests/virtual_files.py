"""The kernel's requests about virtual files."""

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio
from pyfuse3 import FileInfo

from sharedosfs.errors import Denied, NotFound, NotPermitted, TooManyOpen
from sharedosfs.fuse.state.mount import Mount
from sharedosfs.fuse.state.nodes import ROOT_INODE, Node
from sharedosfs.fuse.virtual.base import Expect, Expecting, Virtual
from sharedosfs.fuse.virtual.guide import Guide
from sharedosfs.fuse.virtual.past import Changes, Revisions, Snapshots
from sharedosfs.fuse.virtual.queries import Questions
from sharedosfs.gateway.audit_buffer import caller
from sharedosfs.gateway.ops import reading
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store import blobs
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER, Entry

T = TypeVar("T")

GUIDE = ".sharedos"
MAX_OPEN = 256

_IN_EVERY_FOLDER: dict[str, Callable[[StorePath], Virtual]] = {
    **{tool: partial(Questions, tool=tool) for tool in (".search", ".grep", ".links")},
    ".changes": Changes,
    ".revisions": Revisions,
    ".expect": Expect,
    ".snapshots": Snapshots,
}
_WORKERS = trio.CapacityLimiter(4)


async def lookup(mount: Mount, parent: Node, name: str, pid: int) -> Node | None:
    """None if the name is a real file's."""
    above = parent.virtual
    if above is None:
        if name == GUIDE and parent.inode == ROOT_INODE:
            return guide_node(mount)
        if name not in _IN_EVERY_FOLDER:
            return None
        mount.enter(pid)
        reading.resolve(mount.session, parent.key)
        return _node(mount, parent, name, _IN_EVERY_FOLDER[name](parent.key))
    if isinstance(above, Expecting):
        return None
    if above.needs_store:
        mount.enter(pid)
        # Whether the name exists may turn on a save that another mount has closed.
        for path in (above.path, (*above.path, name)):
            await mount.settle(path)
    return _node(mount, parent, name, above.child(mount, name))


def lookup_listed(mount: Mount, parent: Node, name: str) -> Node | None:
    assert parent.virtual is not None
    permissions = mount.session.access.at((*parent.virtual.path, name))
    # Asking for what the actor may not have would fill the audit log with denials that it never caused.
    if isinstance(parent.virtual, Revisions) and not (
        permissions.allows("read") and permissions.allows("snapshot:list")
    ):
        return None
    try:
        return _node(mount, parent, name, parent.virtual.child(mount, name))
    except NotFound:
        return None


def guide_node(mount: Mount) -> Node:
    return _node(mount, mount.nodes.by_inode[ROOT_INODE], GUIDE, Guide(()))


def _node(mount: Mount, parent: Node, name: str, virtual: Virtual) -> Node:
    key = (*parent.key, name)
    mode = (0o555 if virtual.kind == FOLDER else 0o444) | virtual.is_writable * 0o200
    entry = Entry(virtual.path, virtual.kind, "", 0, 0, virtual.size, mode, virtual.mtime_ns, "")
    node = mount.nodes.by_key.get(key)
    if node is None or node.entry.kind != virtual.kind or node.parent != parent.inode:
        node = mount.nodes.add(parent, entry, key)
    node.entry, node.virtual = entry, virtual
    # Other folders are few, and a shell may be inside one.
    if virtual.kind != FOLDER or isinstance(virtual, Expecting):
        mount.caches.note_passing_name(node)
    return node


async def _work_out(mount: Mount, virtual: Virtual, work: Callable[[], T]) -> T:
    mount.save_queue.publish()
    if not virtual.needs_store:
        return work()
    await mount.settle(virtual.path, EVERYTHING)
    return await mount.on_thread(work, _WORKERS)


async def list_names(mount: Mount, node: Node, pid: int) -> list[str]:
    assert node.virtual is not None
    if node.virtual.needs_store:
        mount.enter(pid)
    return await _work_out(mount, node.virtual, partial(node.virtual.names, mount))


async def make_folder(mount: Mount, parent: Node, name: str) -> Node:
    assert parent.virtual is not None
    made = await _work_out(mount, parent.virtual, partial(parent.virtual.make_folder, mount, name))
    return _node(mount, parent, name, made)


def remove(mount: Mount, parent: Node, name: str) -> bool:
    """False if the name is a real file's."""
    node = mount.nodes.by_key.get((*parent.key, name))
    if parent.virtual is None or isinstance(parent.virtual, Expecting):
        if node and node.virtual:
            raise NotPermitted(f"{show_path(node.key)} is virtual, and cannot be removed")
        return False
    parent.virtual.remove(mount, name)
    if node:
        mount.nodes.unname(node)
    return True


class OpenVirtual:
    """The answer is worked out once, so that it does not shift between reads."""

    def __init__(self, mount: Mount, virtual: Virtual, appending: bool) -> None:
        self._mount = mount
        self._virtual = virtual
        self._appending = appending
        self._caller = caller.get()
        self._answer: blobs.Source | None = None
        self._access = mount.session.access

    @classmethod
    async def open(cls, mount: Mount, node: Node, flags: int, pid: int, others: int) -> "OpenVirtual":
        virtual = node.virtual
        assert virtual is not None
        if virtual.needs_store:
            mount.enter(pid)
        if others >= MAX_OPEN:
            raise TooManyOpen(f"a mount keeps at most {MAX_OPEN} virtual files open; close some")
        opened = cls(mount, virtual, bool(flags & os.O_APPEND))
        reads_only = flags & os.O_ACCMODE == os.O_RDONLY
        if not reads_only and not virtual.is_writable:
            virtual.write(mount, 0, b"")
        if flags & os.O_TRUNC:
            virtual.truncate(mount, 0)
        if reads_only:
            await opened._work_out()
        return opened

    def file_info(self, number: int) -> FileInfo:
        return FileInfo(number, direct_io=True, keep_cache=False)

    async def read(self, offset: int, length: int) -> bytes:
        answer = self._answer or await self._work_out()
        if self._virtual.needs_store and not self._mount.refresh().includes(self._access):
            raise Denied("a grant has ended since this was opened; open it again")
        return answer.read(offset, length)

    def write(self, offset: int, data: bytes) -> None:
        self._virtual.write(self._mount, None if self._appending else offset, data)
        self._answer = None

    async def _work_out(self) -> blobs.Source:
        caller.set(self._caller)
        self._access = self._mount.session.access
        self._answer = await _work_out(
            self._mount, self._virtual, partial(self._virtual.content, self._mount)
        )
        return self._answer
