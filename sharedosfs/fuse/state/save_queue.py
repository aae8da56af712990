"""Saves that are closed in quick succession, as by `cp -r` or a checkout, wait a moment to share a commit.

A waiting save is claimed and flushed, so it outlives a crash of the mount. It is published before any
request that concerns it, before any other change, and when another process asks (`files/claims.py`).
"""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import copy_context
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from sharedosfs.fuse.state import node_saves
from sharedosfs.fuse.state.nodes import Node
from sharedosfs.gateway.audit_buffer import Caller, caller
from sharedosfs.gateway.handles import group_commit
from sharedosfs.gateway.handles.saves import Save
from sharedosfs.policy.paths import StorePath

if TYPE_CHECKING:
    from sharedosfs.fuse.state.mount import Mount

_MOST_SAVES = 32
# Each write has checked that the disk has room for its own file, and a megabyte more.
_MOST_BYTES = 256 << 10
_LONGEST_WAIT = 0.025
# A save that was closed in time must not wait past its grant's expiry.
_EXPIRY_MARGIN_MS = 2_000


class _Closed(NamedTuple):
    node: Node
    save: Save
    who: Caller


class SaveQueue:
    def __init__(self, mount: "Mount") -> None:
        self._mount = mount
        self.waiting: dict[StorePath, _Closed] = {}
        #: The waiting files, and the folders above them.
        self._concerned: set[StorePath] = set()
        self._bytes = 0
        self._due = 0.0

    def take(self, node: Node, save: Save) -> bool:
        """Take over a save whose last descriptor was closed. False if it must be published at once."""
        mount, path = self._mount, save.path
        if not (
            save.file
            and save.can_share_a_commit
            and save.file.size <= _MOST_BYTES
            and node.expect is None
            # Another mount that has the file open would not wait for this save before it closes its own.
            and path not in mount.session.catalog_cache.claims
            and mount.session.access.valid_until - mount.session.store.now_ms() > _EXPIRY_MARGIN_MS
            and not any(handle.node.entry.path == path for handle in mount.handles.values())
        ):
            return False
        if not self.waiting:
            self._due = monotonic() + _LONGEST_WAIT
        self.waiting[path] = _Closed(node, save, caller.get())
        self._concerned.update(path[:depth] for depth in range(len(path) + 1))
        self._bytes += save.file.size
        if len(self.waiting) >= _MOST_SAVES or self._bytes >= _MOST_BYTES:
            self.publish()
        return True

    def end_unless(self, may_grow: Callable[[], object]) -> None:
        """Publish unasked: when the mount falls idle, or the first save has waited long enough."""
        if monotonic() >= self._due or not may_grow():
            self.publish()

    def concerns(self, path: StorePath) -> bool:
        # Whether `a.md.XXXXXX` is a scratch file depends on whether `a.md` exists.
        return path in self._concerned or (*path[:-1], path[-1].rpartition(".")[0]) in self.waiting

    def publish(self) -> None:
        """Never raises: a failure is the closed file's, and not that of the request at hand."""
        if self.waiting:
            closed, self.waiting = list(self.waiting.values()), {}
            self._concerned, self._bytes = set(), 0
            copy_context().run(self._publish, closed)

    def _publish(self, closed: list[_Closed]) -> None:
        mount = self._mount
        if len(closed) > 1:
            with mount.noting_failure(), ExitStack() as settling:
                for node, save, _ in closed:
                    settling.enter_context(node_saves.settling(mount, node, save))
                group_commit.publish(mount.session, [(save, who) for _, save, who in closed])
        for node, save, who in closed:
            caller.set(who)
            with mount.noting_failure():
                node_saves.publish_if_idle(mount, node, save)
