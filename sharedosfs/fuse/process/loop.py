"""A quicker way for pyfuse3 to wait for requests.

A trip through trio's scheduler costs more than most requests do. While they keep coming, this waits in `poll`
itself and lets the scheduler run only now and then. Like `pyfuse3.asyncio`, it replaces `pyfuse3.trio`.
"""

import select
import signal
from time import monotonic, perf_counter
from types import SimpleNamespace

import pyfuse3
import trio

from sharedosfs.fuse.state.mount import CACHE_SECONDS, Mount
from sharedosfs.store.engine import Peers

_TURN = 0.025
#: While a thread's result or a peer's message may be waiting for the scheduler.
_SHORT_TURN = 0.004
_HURRY_SECONDS = 0.1
_LINGER_MS = 1
_UNBLOCK_SECONDS = 0.5
# With a busy client the queue is never empty, but it is first in, first out.
_LONGEST_QUEUE = 512
# By then the kernel trusts none of the answers that it was given.
_REST_AFTER = CACHE_SECONDS + 0.25


class _NoLock:
    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass


class RequestLoop:
    def __init__(self, device: int, mount: Mount, peers: Peers) -> None:
        self._peers = peers
        self._mount, self._saves = mount, mount.saves
        self._poller = select.poll()
        self._poller.register(device, select.POLLIN)
        self._waiting = trio.Lock()
        self._turn_began = self._hurried_until = 0.0
        self._served = self._served_before = 0
        self._unused_since = monotonic()
        self._is_resting = False
        self._ending = False

    async def serve(self) -> None:
        """Until the mount is detached, or `end` is called."""
        lowlevel = SimpleNamespace(
            wait_readable=self._wait_readable,
            current_task=trio.lowlevel.current_task,
            current_trio_token=trio.lowlevel.current_trio_token,
            notify_closing=trio.lowlevel.notify_closing,
        )
        vars(pyfuse3)["trio"] = SimpleNamespace(
            Lock=_NoLock,
            open_nursery=trio.open_nursery,
            ClosedResourceError=trio.ClosedResourceError,
            lowlevel=lowlevel,
        )
        # A killed client takes its request back. If that happens just after `poll`, pyfuse3's read blocks
        # until the next request, and nothing else would run meanwhile. Any signal ends that read.
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, _UNBLOCK_SECONDS, _UNBLOCK_SECONDS)
        try:
            await pyfuse3.main(max_tasks=256)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def end(self) -> None:
        self._ending = True
        pyfuse3.terminate()

    def hurry(self) -> None:
        """Let the scheduler run after the current request. Safe from any thread."""
        self._turn_began, self._hurried_until = 0.0, perf_counter() + _HURRY_SECONDS

    def rest_if_unused(self) -> None:
        """Call it now and then, between requests."""
        if self._served != self._served_before or self._mount.threads_at_work:
            self._served_before, self._unused_since = self._served, monotonic()
        elif monotonic() - self._unused_since > _REST_AFTER:
            self._is_resting = True
            self._peers.rest()

    async def drain(self) -> None:
        """Return once every request that is queued now has been taken up."""
        last = self._served + _LONGEST_QUEUE
        while self._poller.poll(0) and self._served < last and not self._ending:
            await trio.lowlevel.checkpoint()

    async def _wait_readable(self, device: int) -> None:
        if self._saves.queue.waiting:
            self._saves.publish_queued_if_due(lambda: self._poller.poll(_LINGER_MS))
        now = perf_counter()
        turn = _SHORT_TURN if self._mount.threads_at_work or now < self._hurried_until else _TURN
        # Only the task that has just answered comes here within a turn; any others are parked below.
        if now - self._turn_began >= turn or not self._poller.poll(_LINGER_MS):
            async with self._waiting:
                while not (self._ending or self._poller.poll(0)):
                    await trio.lowlevel.wait_readable(device)
            if self._ending:
                raise trio.ClosedResourceError
            self._turn_began = perf_counter()
        self._served += 1
        if self._is_resting:
            self._is_resting = False
            self._peers.wake()
