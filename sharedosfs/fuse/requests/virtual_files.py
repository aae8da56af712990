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
from sharedosfs.gateway.session.audit_buffer import caller
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content import blobs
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
    """The virtual node of that name. None if the name is a real file's."""
    above = parent.virtual
    if above is None:
        if name == GUIDE and parent.inode == ROOT_INODE:
            return guide_node(mount)
        if name not in _IN_EVERY_FOLDER:
            return None
        mount.enter(pid)
        mount.view.require_visible(parent.key)
        return _node(mount, parent, name, _IN_EVERY_FOLDER[name](parent.key))
    if isinstance(above, Expecting):
        return None
    if above.needs_store:
        mount.enter(pid)
        # Whether the name exists may turn on a save that another mount has closed.
        for path in (above.path, (*above.path, name)):
            await mount.wait_for_saves(path)
    return _node(mount, parent, name, above.child(mount.asker, name))


def lookup_listed(mount: Mount, parent: Node, name: str) -> Node | None:
    assert parent.virtual is not None
    path, is_granted = (*parent.virtual.path, name), mount.view.is_granted
    # Asking for what the actor may not have would fill the audit log with denials that it never caused.
    if isinstance(parent.virtual, Revisions) and not (
        is_granted("read", path) and is_granted("snapshot:list", path)
    ):
        return None
    try:
        return _node(mount, parent, name, parent.virtual.child(mount.asker, name))
    except NotFound:
        return None


def guide_node(mount: Mount) -> Node:
    return _node(mount, mount.nodes.by_inode[ROOT_INODE], GUIDE, Guide(()))


def _node(mount: Mount, parent: Node, name: str, virtual: Virtual) -> Node:
    key = (*parent.key, name)
    mode = (0o555 if virtual.kind == FOLDER else 0o444) | (0o200 if virtual.is_writable else 0)
    entry = Entry(
        virtual.path,
        virtual.kind,
        id="",
        revision=0,
        seq=0,
        size=virtual.size,
        mode=mode,
        mtime_ns=virtual.mtime_ns,
        author="",
    )
    node = mount.nodes.by_key.get(key)
    if node is None or node.entry.kind != virtual.kind or node.parent != parent.inode:
        node = mount.nodes.add(parent, entry, key)
    node.entry, node.virtual = entry, virtual
    # Other folders are few, and a shell may be inside one.
    if virtual.kind != FOLDER or isinstance(virtual, Expecting):
        mount.caches.note_passing_name(node)
    return node


async def _work_out(mount: Mount, virtual: Virtual, work: Callable[[], T]) -> T:
    mount.saves.publish_queued()
    if not virtual.needs_store:
        return work()
    await mount.wait_for_saves(virtual.path, EVERYTHING)
    return await mount.on_thread(work, _WORKERS)


async def list_names(mount: Mount, node: Node, pid: int) -> list[str]:
    assert node.virtual is not None
    if node.virtual.needs_store:
        mount.enter(pid)
    return await _work_out(mount, node.virtual, partial(node.virtual.names, mount.asker))


async def make_folder(mount: Mount, parent: Node, name: str) -> Node:
    assert parent.virtual is not None
    made = await _work_out(mount, parent.virtual, partial(parent.virtual.make_folder, mount.asker, name))
    return _node(mount, parent, name, made)


def remove(mount: Mount, parent: Node, name: str) -> bool:
    """Remove a virtual name. False if the name is a real file's."""
    node = mount.nodes.by_key.get((*parent.key, name))
    if parent.virtual is None or isinstance(parent.virtual, Expecting):
        if node and node.virtual:
            raise NotPermitted(f"{show_path(node.key)} is virtual, and cannot be removed")
        return False
    parent.virtual.remove(mount.asker, name)
    if node:
        mount.nodes.unname(node)
    return True


class OpenVirtual:
    """An open virtual file. Its answer is worked out once, so that it does not shift between reads."""

    def __init__(self, mount: Mount, virtual: Virtual, appending: bool) -> None:
        self._mount = mount
        self._virtual = virtual
        self._appending = appending
        self._caller = caller.get()
        self._answer: blobs.Source | None = None
        self._rights = mount.view.rights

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
            virtual.write(mount.asker, 0, b"")
        if flags & os.O_TRUNC:
            virtual.truncate(mount.asker, 0)
        if reads_only:
            await opened._work_out()
        return opened

    def file_info(self, number: int) -> FileInfo:
        return FileInfo(number, direct_io=True, keep_cache=False)

    async def read(self, offset: int, length: int) -> bytes:
        answer = self._answer or await self._work_out()
        if self._virtual.needs_store and not self._mount.refresh().includes(self._rights):
            raise Denied("a grant has ended since this was opened; open it again")
        return answer.read(offset, length)

    def write(self, offset: int, data: bytes) -> None:
        self._virtual.write(self._mount.asker, None if self._appending else offset, data)
        self._answer = None

    async def _work_out(self) -> blobs.Source:
        caller.set(self._caller)
        self._rights = self._mount.view.rights
        self._answer = await _work_out(
            self._mount, self._virtual, partial(self._virtual.content, self._mount.asker)
        )
        return self._answer
