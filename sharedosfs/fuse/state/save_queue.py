"""Saves that are closed in quick succession, as by `cp -r` or a checkout, wait a moment to share a commit.

A waiting save is claimed and flushed, so it outlives a crash of the mount. It is published before any
request that concerns it, before any other change, and when another process asks.
"""

from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from sharedosfs.fuse.state.nodes import Node
from sharedosfs.gateway.handles.saves import Save
from sharedosfs.gateway.session.audit_buffer import Caller
from sharedosfs.policy.paths import StorePath

_MOST_SAVES = 32
#: Each write has checked that the disk has room for its own file, and a megabyte more.
MOST_BYTES = 256 << 10
_LONGEST_WAIT = 0.025


class ClosedSave(NamedTuple):
    node: Node
    save: Save
    who: Caller


class SaveQueue:
    def __init__(self) -> None:
        self.waiting: dict[StorePath, ClosedSave] = {}
        #: The waiting files, and the folders above them.
        self._concerned: set[StorePath] = set()
        self._bytes = 0
        self._due = 0.0

    def add(self, closed: ClosedSave, size: int) -> None:
        path = closed.save.path
        if not self.waiting:
            self._due = monotonic() + _LONGEST_WAIT
        self.waiting[path] = closed
        self._concerned.update(path[:depth] for depth in range(len(path) + 1))
        self._bytes += size

    @property
    def is_full(self) -> bool:
        return len(self.waiting) >= _MOST_SAVES or self._bytes >= MOST_BYTES

    def is_due(self, may_grow: Callable[[], object]) -> bool:
        """Whether the first save has waited long enough, or the mount has fallen idle."""
        return monotonic() >= self._due or not may_grow()

    def concerns(self, path: StorePath) -> bool:
        # Whether `a.md.XXXXXX` is a scratch file depends on whether `a.md` exists.
        return path in self._concerned or (*path[:-1], path[-1].rpartition(".")[0]) in self.waiting

    def take_all(self) -> list[ClosedSave]:
        closed, self.waiting = list(self.waiting.values()), {}
        self._concerned, self._bytes = set(), 0
        return closed
