"""What all handlers share: the session, the inodes, the open files, and the rules for trusting caches.

Handlers run on one thread. They await only for another mount, a search or the hashing of a large file, so all
else that they do is atomic with respect to each other.
"""

import errno
import itertools
import stat
from collections.abc import Callable
from typing import TypeVar

import trio
from pyfuse3 import EntryAttributes, FUSEError

from sharedosfs.errors import NotFound
from sharedosfs.fuse.options import MountOptions
from sharedosfs.fuse.refusals import Refusals
from sharedosfs.fuse.state.caches import KernelCaches, drop_attributes
from sharedosfs.fuse.state.node_saves import NodeSaves
from sharedosfs.fuse.state.nodes import NOTHING_CACHED, Handle, Node, Nodes, NodeState
from sharedosfs.fuse.virtual.base import Asker
from sharedosfs.gateway.handles.scratch import ScratchSpace
from sharedosfs.gateway.handles.updates import UpdateReader
from sharedosfs.gateway.session.audit_buffer import Caller, caller
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import Detail, Rights, View
from sharedosfs.platform import processes
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.records import DEFAULT_MODES, FILE, FOLDER, LINK, Entry

T = TypeVar("T")


#: How long the kernel trusts a name or size, and so how long a stopped mount's cached pages stay readable.
CACHE_SECONDS = 3.0
# The kernel rounds timeouts up to its tick.
_CLOCK_SLACK = 0.02
_TYPES = {FILE: stat.S_IFREG, FOLDER: stat.S_IFDIR, LINK: stat.S_IFLNK}


def show_size_and_times(result: EntryAttributes, entry: Entry) -> None:
    result.st_size = size = entry.size
    result.st_blocks = (size + 511) >> 9
    result.st_mtime_ns = result.st_ctime_ns = result.st_atime_ns = entry.mtime_ns


class Mount:
    def __init__(self, session: Session, options: MountOptions, uid: int, gid: int) -> None:
        self.session = session
        self.view = view = View(session)
        self.options = options
        self.uid, self.gid = uid, gid
        self.nodes = Nodes()
        self.refusals = Refusals(view.now_ms)
        self.caches = KernelCaches(UpdateReader(session), self.nodes, view.grants_version)
        self.scratch = ScratchSpace(session)
        self.saves = NodeSaves(session, view, self.nodes, self.refusals)
        self.asker = Asker(session, view, options, self.scratch, self.refusals, queries={})
        self.threads_at_work = 0
        self.numbers = itertools.count(1)
        #: What the kernel's caches were filled under; None while the grants cannot be read.
        self._rights: Rights | None = view.rights
        self._callers: dict[int, Caller] = {}
        self._retrying: dict[tuple[int, str], int] = {}

    def enter(self, pid: int, only: StorePath | None = None) -> None:
        """Begin a request: note who makes it, and catch up. `only` is all that the request is about."""
        queue = self.saves.queue
        if queue.waiting and (only is None or queue.concerns(only)):
            self.saves.publish_queued()
        caller.set(self._callers.get(pid) or self._identify(pid))
        self.refresh()

    def refresh(self) -> Rights:
        """Catch up, and make the kernel drop whatever the actor may no longer see."""
        try:
            rights = self.view.refresh()
        except Exception:
            self._adopt(None)
            raise
        if rights is not self._rights:
            self._adopt(rights)
        return rights

    def forget_callers(self) -> None:
        """Call often: process ids are reused, and a process's name changes when it runs a program."""
        self._callers.clear()
        if len(self._retrying) > 1000:
            self._retrying.clear()

    async def wait_for_saves(self, path: StorePath, depth: int = 0) -> None:
        """Wait for saves that other mounts have closed there to be published."""
        if wait := self.view.waiter_for_saves(path, depth):
            await self.on_thread(wait)
            self.saves.publish_queued()
            self.refresh()

    async def work_ahead(self, work: Callable[[], None] | None) -> bool:
        """Do the slow part of a request, if it has one, while others are answered. True if it had."""
        if work is None:
            return False
        await self.on_thread(work)
        self.saves.publish_queued()
        self.refresh()
        return True

    async def on_thread(self, work: Callable[[], T], limiter: trio.CapacityLimiter | None = None) -> T:
        """Run slow work while other requests are answered."""
        self.threads_at_work += 1
        try:
            return await trio.to_thread.run_sync(work, limiter=limiter)
        finally:
            self.threads_at_work -= 1

    def cache_seconds(self) -> float:
        if not self.options.cache:
            return 0.0
        return max(0.0, min(CACHE_SECONDS, self.view.seconds_trusted() - _CLOCK_SLACK))

    def attributes(self, node: Node, detail: Detail, seconds: float) -> EntryAttributes:
        entry, save = node.entry, node.save
        if node.scratch:
            entry = node.scratch.entry()
        elif save and save.file:
            entry = save.entry()
        if save and save.permit.action == "create":
            detail = Detail.ALL
        # While another mount saves the file, each stat must come here and wait for it.
        is_volatile = node.virtual or node.expect is not None or self.view.is_claimed(entry.path)
        result = self.blank_attributes(0 if is_volatile else seconds)
        if not node.caches_attributes:
            result.attr_timeout = 0
        result.st_ino = node.inode
        result.st_mode = _TYPES[entry.kind] | (
            DEFAULT_MODES[entry.kind] if detail is Detail.NAME else entry.mode
        )
        if node.unlinked:
            result.st_nlink = 0
        if detail is Detail.ALL:
            show_size_and_times(result, entry)
        return result

    def blank_attributes(self, seconds: float) -> EntryAttributes:
        result = EntryAttributes()
        result.st_uid, result.st_gid = self.uid, self.gid
        result.entry_timeout = result.attr_timeout = seconds
        return result

    def reply_with(self, node: Node) -> EntryAttributes:
        """The attributes for a reply that gives the kernel a reference to the node."""
        result = self.attributes_of(node)
        node.lookups += 1
        node.looked_up = next(self.numbers)
        return result

    def attributes_of(self, node: Node) -> EntryAttributes:
        detail = Detail.ALL if node.scratch or node.virtual else self.view.detail(node.entry)
        return self.attributes(node, detail, 0 if node.virtual else self.cache_seconds())

    def current(self, node: Node, *, replying: bool = False) -> Entry | None:
        """The node's entry as it is now, or None if the node no longer shows what is at its path."""
        if self.nodes.by_key.get(node.key) is not node:
            return None
        entry = self.view.find(node.entry.path)
        if entry is node.entry:
            return entry
        if node.save and node.state is NodeState.NEW:
            return None if entry else node.save.entry()
        if entry is None or not node.continues_as(entry):
            return None
        # A drop during the kernel's own request for attributes would make it discard the reply.
        if entry.seq != node.entry.seq and not replying:
            drop_attributes(node, for_good=entry.size != node.entry.size)
        self.nodes.update(node, entry)
        return entry

    def outdated(self, node: Node, pid: int, request: str) -> Entry:
        """Send the kernel back to look the name up. It retries only once, so that retry is served."""
        refused = self._retrying.pop((pid, request), None)
        if refused is None or node.looked_up < refused:
            self._retrying[pid, request] = next(self.numbers)
            raise FUSEError(errno.ESTALE)
        entry = self.view.require(node.entry.path)
        if not node.handles and entry.kind == node.entry.kind:
            node.entry, node.cached = entry, NOTHING_CACHED
            drop_attributes(node, for_good=entry.kind == FILE)
        return node.entry

    def retry_is_over(self, pid: int) -> None:
        if self._retrying:
            self._retrying.pop((pid, "open"), None)

    def open_handle(self, handle: Handle) -> int:
        number = next(self.numbers)
        self.nodes.handles[number] = handle
        handle.node.handles += (handle,)
        return number

    def _adopt(self, rights: Rights | None) -> None:
        old, self._rights = self._rights, rights
        for path in self.view.take_hidden_by_itself():
            self.refusals.note(
                NotFound(f"{show_path(path)} was saved, and its tags or properties now hide it from you")
            )
        try:
            for node in list(self.nodes.unlisted) if rights else ():
                if node.save:
                    node.save.end_if_revoked()
        finally:
            if old is not None and (rights is None or not rights.is_same(old)):
                self._drop_caches(old, rights)
            # In this order, since a search's thread may load newer grants at any moment.
            version = self.view.grants_version
            if rights is self.view.rights:
                self.caches.grants_adopted = version

    def _drop_caches(self, old: Rights, rights: Rights | None) -> None:
        # Their names get new inodes, so that these can refuse everything.
        for handle in self.nodes.handles.values() if rights else ():
            if handle.node.is_cut_off(self.view):
                self.nodes.unname(handle.node)
        nodes = self.nodes.by_inode.values()
        self.caches.drop_everything_of(
            [node for node in nodes if rights is None or self._differs(node, old, rights)]
        )

    def _differs(self, node: Node, old: Rights, new: Rights) -> bool:
        if node.scratch:
            return not self.scratch.is_usable(node.scratch)
        path = node.entry.path
        if node.has_lost_a_reader(self.view) or not new.shows_same(old, path):
            return True
        if node.entry.kind == FOLDER:
            # A folder has no pages, and dropping its name would unseat whatever is mounted on it.
            drop_attributes(node)
            return False
        return not new.allows_same(old, path)

    def _identify(self, thread: int) -> Caller:
        found = self._callers[thread] = Caller(*processes.process_of_thread(thread))
        return found
