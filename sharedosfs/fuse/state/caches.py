"""Making the kernel forget.

Dropping attributes never blocks. Dropping pages or names waits for requests in flight, and would deadlock on
the thread that answers them, so one thread of its own does that.

A drop also makes the kernel discard any attributes that are on their way to it, and a read then goes by the
size that it had before. So where an inode's size may change behind the kernel's back, its attributes are
dropped once, and are never cached or dropped again.
"""

import queue
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pyfuse3

from sharedosfs.fuse.state.nodes import ROOT_INODE, Node, Nodes
from sharedosfs.gateway.handles.updates import UpdateReader
from sharedosfs.store.held.held_files import is_held_seq
from sharedosfs.store.records import FILE, FOLDER, Change, Operation

_MOST_PASSING_NAMES = 512
#: Short, since a drop waits for requests in that folder, and one of them may be waiting for the writer.
NAMES_WAIT_SECONDS = 0.1
_dropping = threading.Lock()


def drop_attributes(node: Node | None, *, for_good: bool = False) -> None:
    if node is None:
        return
    with _dropping:
        if node.caches_attributes:
            node.caches_attributes = not for_good
            # The kernel may have forgotten the inode by itself.
            with suppress(OSError):
                pyfuse3.invalidate_inode(node.inode, attr_only=True)


class KernelCaches:
    def __init__(self, updates: UpdateReader, nodes: Nodes, grants_version: int) -> None:
        self._updates = updates
        self._nodes = nodes
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="invalidation", daemon=True)
        self._following = threading.Lock()
        self._passing: OrderedDict[Node, None] = OrderedDict()
        self._stopped = False
        self._old_names_dropped: threading.Event | None = None
        #: The version of the grants for which the mount has dropped what it must.
        self.grants_adopted = grants_version

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Call once the mount is detached, which ends any wait in the kernel."""
        with self._following:
            self._stopped = True
        self._jobs.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def when_done(self, then: Callable[[], None]) -> None:
        self._jobs.put(then)

    def drop_everything_of(self, nodes: list[Node]) -> None:
        """Drop pages, attributes and every name: a shell inside a folder never passes its parent."""

        def drop() -> None:
            for node in nodes:
                with suppress(OSError):
                    pyfuse3.invalidate_inode(node.inode)
                node.revoked = False
            for node in reversed(nodes):
                _drop_name(node)

        for node in nodes:
            node.revoked = True
        self._jobs.put(drop)

    def drop_name(self, node: Node) -> None:
        self._jobs.put(partial(_drop_name, node))

    def note_passing_name(self, node: Node) -> None:
        """Drop the oldest query's name. The kernel would keep them all until memory ran short."""
        self._passing[node] = None
        self._passing.move_to_end(node)
        if len(self._passing) > _MOST_PASSING_NAMES:
            oldest, _ = self._passing.popitem(last=False)
            if self._nodes.is_named(oldest):
                self.drop_name(oldest)

    @property
    def is_following(self) -> bool:
        return self._following.locked()

    def follow_feed(self) -> None:
        """Drop the attributes of whatever has changed or been claimed. Safe from any thread."""
        by_key = self._nodes.by_key
        with self._following:
            if self._stopped:
                return
            updates = self._updates.next()
            stale: set[Node | None] = set(by_key.values()) if updates.changes is None else set()
            rewritten: set[Node] = set()
            for change in updates.changes or ():
                stale.add(by_key.get(change.path[:-1]))
                node = by_key.get(change.path)
                if node and not node.scratch and (change.seq > node.entry.seq or is_held_seq(node.entry.seq)):
                    (stale if change.operation == Operation.TOUCH else rewritten).add(node)
                    if _needs_new_lookup(node, change):
                        self._drop_old_name(node)
            for path, shown in updates.held.items():
                stale.add(by_key.get(path[:-1]))
                node = by_key.get(path)
                if node and not node.is_private and node.entry != shown:
                    rewritten.add(node)
                    if not node.continues_as(shown) and (
                        node.handles or not shown or shown.kind != node.entry.kind
                    ):
                        self._drop_old_name(node)
            # A rename can move an exclusion, and does not wait for pages to be dropped as `revoke` does.
            if updates.grants_version and updates.grants_version > self.grants_adopted:
                stale.update(node for node in list(self._nodes.by_inode.values()) if node.handles)
            for node in filter(None, map(by_key.get, updates.claimed)):
                stale.add(node)
                # An open inode keeps its revision, so its name must be looked up again after the save.
                if node.handles:
                    self.drop_name(node)
            for node in rewritten:
                drop_attributes(node, for_good=node.entry.kind == FILE)
            for node in stale:
                drop_attributes(node)

    def wait_for_old_names(self) -> None:
        """Until the kernel drops the name of a file that is open, `stat` there finds the open revision."""
        if dropped := self._old_names_dropped:
            dropped.wait(NAMES_WAIT_SECONDS)

    def _drop_old_name(self, node: Node) -> None:
        self.drop_name(node)
        dropped = self._old_names_dropped = threading.Event()
        self.when_done(dropped.set)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()


def _needs_new_lookup(node: Node, change: Change) -> bool:
    """Whether the kernel would not ask again by itself, and so get old answers or see the wrong kind."""
    is_replaced = bool(node.handles) and change.operation not in (Operation.APPEND, Operation.TOUCH)
    return is_replaced or change.kind != node.entry.kind or (change.ends_path and change.kind == FOLDER)


def _drop_name(node: Node) -> None:
    if node.inode != ROOT_INODE:
        with suppress(OSError):
            pyfuse3.invalidate_entry(node.parent, node.name)
