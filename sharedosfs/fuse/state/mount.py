"""What all handlers share: the session, the inodes, the open files, and the rules for trusting caches.

Handlers run on one thread. They await only to wait for another mount or for a search, so all else that they
do is atomic with respect to each other.
"""

import errno
import itertools
import logging
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import trio
from pyfuse3 import EntryAttributes, FUSEError

from sharedosfs.errors import SharedOSError
from sharedosfs.fuse.options import MountOptions
from sharedosfs.fuse.state.caches import KernelCaches, drop_attributes
from sharedosfs.fuse.state.nodes import NOTHING_CACHED, Handle, Node, Nodes
from sharedosfs.fuse.state.save_queue import SaveQueue
from sharedosfs.gateway.audit_buffer import Caller, caller
from sharedosfs.gateway.commit import claims
from sharedosfs.gateway.handles.scratch import ScratchSpace
from sharedosfs.gateway.ops import reading
from sharedosfs.gateway.session import Session
from sharedosfs.platform import processes
from sharedosfs.policy.access import Access, Permissions
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.records import FILE, FOLDER, LINK, Entry
from sharedosfs.store.transaction import DEFAULT_MODES

T = TypeVar("T")

log = logging.getLogger(__name__)

#: How long the kernel trusts a name or size, and so how long a stopped mount's cached pages stay readable.
CACHE_SECONDS = 3.0
# The kernel rounds timeouts up to its tick.
_CLOCK_SLACK = 0.02
_REMEMBERED_ERRORS = 50
_TYPES = {FILE: stat.S_IFREG, FOLDER: stat.S_IFDIR, LINK: stat.S_IFLNK}


class Refusal(NamedTuple):
    time_ms: int
    code: str
    message: str


def show_size_and_times(result: EntryAttributes, entry: Entry) -> None:
    result.st_size = size = entry.size
    result.st_blocks = (size + 511) >> 9
    result.st_mtime_ns = result.st_ctime_ns = result.st_atime_ns = entry.mtime_ns


class Mount:
    def __init__(self, session: Session, options: MountOptions, uid: int, gid: int) -> None:
        self.session = session
        self.options = options
        self.uid, self.gid = uid, gid
        self.nodes = Nodes()
        self.caches = KernelCaches(session.store, self.nodes)
        self.scratch = ScratchSpace(session)
        self.save_queue = SaveQueue(self)
        self.handles: dict[int, Handle] = {}
        #: What has been written to files in `.search` and `.grep`, oldest first.
        self.queries: dict[StorePath, bytes] = {}
        self.threads_at_work = 0
        self.numbers = itertools.count(1)
        self.refusals: deque[Refusal] = deque(maxlen=_REMEMBERED_ERRORS)
        #: What the kernel's caches were filled under; None while the grants cannot be read.
        self._access: Access | None = session.access
        self._callers: dict[int, Caller] = {}
        self._retrying: dict[tuple[int, str], int] = {}

    def enter(self, pid: int, only: StorePath | None = None) -> Access:
        """Begin a request: note who makes it, and catch up. `only` is all that the request is about."""
        if self.save_queue.waiting and (only is None or self.save_queue.concerns(only)):
            self.save_queue.publish()
        caller.set(self._callers.get(pid) or self._identify(pid))
        return self.refresh()

    def refresh(self) -> Access:
        try:
            access = self.session.refresh()
        except Exception:
            self._adopt(None)
            raise
        if access is not self._access:
            self._adopt(access)
        return access

    def forget_callers(self) -> None:
        """Process ids are reused, and a process's name changes when it runs a program."""
        self._callers.clear()
        if len(self._retrying) > 1000:
            self._retrying.clear()

    async def settle(self, path: StorePath, depth: int = 0) -> None:
        """Wait for saves that other mounts have closed there to be published."""
        if near := claims.claims_near(self.session, path, depth):
            await self.on_thread(lambda: claims.settle(self.session, near))
            self.save_queue.publish()
            self.refresh()

    async def on_thread(self, work: Callable[[], T], limiter: trio.CapacityLimiter | None = None) -> T:
        """Other requests are answered meanwhile."""
        self.threads_at_work += 1
        try:
            return await trio.to_thread.run_sync(work, limiter=limiter)
        finally:
            self.threads_at_work -= 1

    def cache_seconds(self) -> float:
        if not self.options.cache:
            return 0.0
        store = self.session.store
        until_change = (self.session.access.valid_until - store.now_ms()) / 1000
        return max(0.0, min(CACHE_SECONDS, min(until_change, store.engine.lease_left()) - _CLOCK_SLACK))

    def attributes(self, node: Node, permissions: Permissions | None, seconds: float) -> EntryAttributes:
        """`standing` is None for what belongs to the mount alone."""
        entry, save = node.entry, node.save
        if node.scratch:
            entry = node.scratch.entry()
        elif save and save.file:
            entry = save.entry()
        shown = (
            permissions is None
            or permissions.shows_attributes
            or (save is not None and save.permit.action == "create")
        )
        # While another mount saves the file, each stat must come here and wait for it.
        others = self.session.catalog_cache.claims
        is_volatile = node.virtual or node.expect is not None or (others and entry.path in others)
        result = self.blank_attributes(0 if is_volatile else seconds)
        result.st_ino = node.inode
        result.st_mode = _TYPES[entry.kind] | (entry.mode if shown else DEFAULT_MODES[entry.kind])
        if node.unlinked:
            result.st_nlink = 0
        if shown and (entry.kind != FOLDER or permissions is None or permissions.lists_everything):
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
        permissions = None if node.scratch or node.virtual else self.session.access.at(node.entry.path)
        return self.attributes(node, permissions, 0 if node.virtual else self.cache_seconds())

    def current(self, node: Node, *, replying: bool = False) -> Entry | None:
        """The node's entry as it is now, or None if the node no longer shows what is at its path."""
        if self.nodes.by_key.get(node.key) is not node:
            return None
        entry = reading.current(self.session, node.entry.path)
        if entry is node.entry:
            return entry
        if node.is_unborn and node.save:
            return None if entry else node.save.entry()
        if entry is None or not node.continues_as(entry):
            return None
        # A drop during the kernel's own request for attributes would make it discard the reply.
        if entry.seq != node.entry.seq and not replying:
            drop_attributes(node)
        self.nodes.update(node, entry)
        return entry

    def outdated(self, node: Node, pid: int, request: str) -> Entry:
        """Send the kernel back to look the name up. It retries only once, so that retry is served."""
        refused = self._retrying.pop((pid, request), None)
        if refused is None or node.looked_up < refused:
            self._retrying[pid, request] = next(self.numbers)
            raise FUSEError(errno.ESTALE)
        entry = reading.existing(self.session, node.entry.path)
        if not node.handles and entry.kind == node.entry.kind:
            node.entry, node.cached = entry, NOTHING_CACHED
            drop_attributes(None if request == "getattr" else node)
        return node.entry

    def retry_is_over(self, pid: int) -> None:
        if self._retrying:
            self._retrying.pop((pid, "open"), None)

    def changed_here(self, node: Node, entry: Entry) -> None:
        """This mount has committed `entry` through `node`. Another inode may stand for the same path."""
        node.entry = entry
        if (named := self.nodes.by_key.get(entry.path)) is not node:
            drop_attributes(named)

    def open_handle(self, handle: Handle) -> int:
        number = next(self.numbers)
        self.handles[number] = handle
        handle.node.handles += (handle,)
        return number

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note_refusal(error)

    def note_refusal(self, error: Exception) -> None:
        if not isinstance(error, SharedOSError | OSError):
            log.error("a request failed unexpectedly", exc_info=error)
        number = getattr(error, "errno", None) or errno.EIO
        refusal = Refusal(self.session.store.now_ms(), errno.errorcode.get(number, "EIO"), str(error))
        if self.refusals and self.refusals[-1][1:] == refusal[1:]:
            self.refusals.pop()
        self.refusals.append(refusal)

    def _adopt(self, access: Access | None) -> None:
        old, self._access = self._access, access
        try:
            for node in list(self.nodes.unlisted) if access else ():
                if node.save:
                    node.save.end_if_revoked()
        finally:
            if old is not None and (access is None or access.rules != old.rules):
                self._drop_caches(old, access)
            # In this order, since a search's thread may load newer grants at any moment.
            version = self.session.grants_version
            if access is self.session.access:
                self.caches.grants_adopted = version

    def _drop_caches(self, old: Access, access: Access | None) -> None:
        # Their names get new inodes, so that these can refuse everything.
        for handle in self.handles.values() if access else ():
            if self.is_cut_off(handle.node):
                self.nodes.unname(handle.node)
        self.caches.drop_everything_of(
            [
                node
                for node in self.nodes.by_inode.values()
                if access is None or self._differs(node, old, access)
            ]
        )

    def is_cut_off(self, node: Node) -> bool:
        """Open to read under an ended grant. Its size would show as 0, which a reader takes for the end."""
        saving = node.save is not None and node.save.failure is None
        if node.scratch or saving or self.session.access.at(node.entry.path).shows_attributes:
            return False
        return any(handle.may_read and not self.session.holds(handle.may_read) for handle in node.handles)

    def _differs(self, node: Node, old: Access, new: Access) -> bool:
        if node.scratch:
            return not self.scratch.is_usable(node.scratch)
        if any(handle.may_read and not self.session.holds(handle.may_read) for handle in node.handles):
            return True
        before, after = old.at(node.entry.path), new.at(node.entry.path)
        if node.entry.kind == FOLDER and before.visible == after.visible:
            # A folder has no pages, and dropping its name would unseat whatever is mounted on it.
            drop_attributes(node)
            return False
        return before.visible != after.visible or before.grants.keys() != after.grants.keys()

    def _identify(self, thread: int) -> Caller:
        found = self._callers[thread] = Caller(*processes.process_of_thread(thread))
        return found
