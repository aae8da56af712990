"""Making the kernel forget.

Dropping attributes never blocks. Dropping pages or names waits for requests in flight, and would deadlock on
the thread that answers them, so one thread of its own does that.
"""

import queue
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pyfuse3

from sharedosfs.fuse.state.nodes import ROOT_INODE, Node, Nodes
from sharedosfs.store.records import FOLDER, Claim, Counters, Operation
from sharedosfs.store.store import Store

_MOST_CHANGES = 20_000
_MOST_PASSING_NAMES = 512


def drop_attributes(node: Node | None) -> None:
    if node is not None:
        # The kernel may have forgotten the inode by itself.
        with suppress(OSError):
            pyfuse3.invalidate_inode(node.inode, attr_only=True)


class KernelCaches:
    def __init__(self, store: Store, nodes: Nodes) -> None:
        self._store = store
        self._nodes = nodes
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="invalidation", daemon=True)
        self._following = threading.Lock()
        self._followed: Counters = store.catalog_cache.counters
        self._claims: set[Claim] = set()
        self._passing: OrderedDict[Node, None] = OrderedDict()
        self._stopped = False
        #: The version of the grants for which the mount has dropped what it must.
        self.grants_adopted = self._followed.grants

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
        """Pages, attributes and names. Each name must go: a shell inside a folder never passes its parent."""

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
        """The kernel keeps names until memory is short, and there is no end to queries. Old ones must go."""
        self._passing[node] = None
        self._passing.move_to_end(node)
        if len(self._passing) > _MOST_PASSING_NAMES:
            oldest, _ = self._passing.popitem(last=False)
            if self._nodes.is_named(oldest):
                self.drop_name(oldest)

    def follow_feed(self) -> None:
        """Drop the attributes of whatever has changed or been claimed. Safe from any thread."""
        by_key = self._nodes.by_key
        with self._following, self._store.read() as catalog:
            if self._stopped:
                return
            counters, followed = catalog.counters(), self._followed
            stale: set[Node | None] = set()
            if counters.changes - followed.changes > _MOST_CHANGES:
                stale.update(list(by_key.values()))
            elif counters.changes != followed.changes:
                for change in catalog.changes(followed.changes):
                    stale.add(by_key.get(change.path[:-1]))
                    node = by_key.get(change.path)
                    if node and change.seq > node.entry.seq and not node.scratch:
                        stale.add(node)
                        replaced = node.handles and change.operation not in (
                            Operation.APPEND,
                            Operation.TOUCH,
                        )
                        # The kernel would not ask again: it gets the old answers, or sees the wrong kind.
                        other_kind = change.kind != node.entry.kind or (
                            change.ends_path and change.kind == FOLDER
                        )
                        if replaced or other_kind:
                            self.drop_name(node)
            # A rename can move an exclusion, and does not wait for pages to be dropped as `revoke` does.
            if counters.grants > max(followed.grants, self.grants_adopted):
                stale.update(node for node in list(self._nodes.by_inode.values()) if node.handles)
            if counters.claims != followed.claims:
                known, self._claims = self._claims, set(catalog.claims(but_of=self._store.drafts.holder))
                # Only once: a drop makes the kernel discard the answer to a stat that is under way.
                for node in filter(None, (by_key.get(claim.path) for claim in self._claims - known)):
                    stale.add(node)
                    # An open inode keeps its revision, so its name must be looked up again after the save.
                    if node.handles:
                        self.drop_name(node)
            for node in stale:
                drop_attributes(node)
            self._followed = counters

    def _work(self) -> None:
        while job := self._jobs.get():
            job()


def _drop_name(node: Node) -> None:
    if node.inode != ROOT_INODE:
        with suppress(OSError):
            pyfuse3.invalidate_entry(node.parent, node.name)
