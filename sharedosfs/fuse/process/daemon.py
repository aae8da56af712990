"""A mount's life: starting, answering peers, the chores between requests, and ending."""

import gc
import itertools
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Self

import pyfuse3
import trio

from sharedosfs.errors import SharedOSError
from sharedosfs.fuse.options import MountOptions
from sharedosfs.fuse.process.loop import RequestLoop
from sharedosfs.fuse.requests.operations import Operations
from sharedosfs.fuse.state.mount import Mount
from sharedosfs.gateway import upkeep
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import RUN_VARIABLE
from sharedosfs.store.audit import FLUSH_SECONDS
from sharedosfs.store.engine import Message, Peer
from sharedosfs.store.store import Store

log = logging.getLogger(__name__)

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_CHORE_SECONDS = 0.25
# Reads may wait a second for the audit log; this leaves room for a slow commit.
_CHORES_A_SWEEP = 8


class Daemon:
    """Made before the mount is attached, and closed after it is detached."""

    def __init__(
        self, store: Store, point: Path, options: MountOptions, uid: int, gid: int, sandboxed: bool
    ) -> None:
        self._store = store
        self._closing = ExitStack()
        self._session = Session(
            store,
            options.actor,
            options.purpose,
            guard=options.guard_mode,
            read_only=options.read_only,
            any_symlinks=options.any_symlinks,
            waits_for_peers=False,
            run=os.environ.get(RUN_VARIABLE) or os.urandom(6).hex(),
        )
        upkeep.finish_dead_saves(self._session)
        self._watch = store.engine.tree.watch()
        if self._watch:
            self._closing.enter_context(closing(self._watch))
        self._mount = Mount(self._session, options, uid, gid)
        self._me = Peer(
            id=store.drafts.holder,
            host=socket.gethostname(),
            pid=os.getpid(),
            mount_point=str(point),
            actor=str(options.actor),
            purpose=options.purpose,
            uid=uid,
            read_only=options.read_only,
            sandboxed=sandboxed,
        )
        self._last_trouble = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def run(self, device: int, ready: Callable[[], None], lifeline: int | None) -> None:
        logging.basicConfig(format=f"%(asctime)s sharedosfs[{os.getpid()}]: %(message)s")
        _tune_process()
        # A descriptor of its own, since libfuse closes the one that it is given.
        pyfuse3.init(Operations(self._mount), f"/dev/fd/{os.dup(device)}", set())
        self._closing.callback(self._end)
        self._mount.caches.start()
        trio.run(self._serve, device, ready, lifeline)

    def _end(self) -> None:
        with ExitStack() as steps:
            steps.callback(pyfuse3.close, unmount=False)
            steps.callback(self._mount.caches.stop)
            steps.callback(self._store.engine.peers.leave)
            steps.callback(upkeep.stop_indexing, self._session)
            steps.callback(self._session.close)
            steps.callback(upkeep.end_stray_claims, self._session)
            steps.callback(self._mount.scratch.close)
            self._mount.saves.end_all()

    async def _serve(self, device: int, ready: Callable[[], None], lifeline: int | None) -> None:
        self._loop = RequestLoop(device, self._mount, self._store.engine.peers)
        self._token = trio.lowlevel.current_trio_token()
        # Once the loop has ended, a signal must not cut short the last saves and audit records.
        for number in _ENDING_SIGNALS:
            signal.signal(number, lambda *_: None)
        with trio.open_signal_receiver(*_ENDING_SIGNALS) as signals:
            # Outside the nursery, which would wrap a refusal in a group.
            self._store.engine.peers.join(self._me, self._answer)
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._end_after, partial(anext, signals))
                if lifeline is not None:
                    self._nursery.start_soon(self._end_after, partial(_end_of_pipe, lifeline))
                self._nursery.start_soon(self._do_chores)
                self._nursery.start_soon(self._repeat, self._session.flush, FLUSH_SECONDS)
                finish_dead_saves = partial(upkeep.finish_dead_saves, self._session)
                self._nursery.start_soon(self._repeat, finish_dead_saves, _CHORE_SECONDS * _CHORES_A_SWEEP)
                if self._watch:
                    self._nursery.start_soon(self._repeat, self._watch.notice, _CHORE_SECONDS)
                ready()
                await self._loop.serve()
                self._nursery.cancel_scope.cancel()

    async def _end_after(self, event: Callable[[], Awaitable[object]]) -> None:
        await event()
        await self._loop.drain()
        self._loop.end()

    def _answer(self, message: Message, done: Callable[[], None]) -> None:
        """On the engine's thread. A change is answered here: our loop may itself be waiting on a peer."""
        if message == Message.CHANGED:
            self._attempt(self._mount.caches.follow_feed)
            self._mount.caches.wait_for_old_names()
            done()
            return
        work = self._pass_barrier if message == Message.BARRIER else self._take_in_grants
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._start_soon, work, done)
        self._loop.hurry()

    def _start_soon(
        self, work: Callable[[Callable[[], None]], Awaitable[None]], done: Callable[[], None]
    ) -> None:
        if not self._nursery.cancel_scope.cancel_called:
            self._nursery.start_soon(work, done)

    async def _pass_barrier(self, done: Callable[[], None]) -> None:
        """If a file's last `close` has returned, its release is in the queue."""
        await self._loop.drain()
        self._mount.saves.publish_queued()
        done()

    async def _take_in_grants(self, done: Callable[[], None]) -> None:
        self._attempt(self._mount.refresh)
        self._mount.caches.when_done(done)

    async def _do_chores(self) -> None:
        session, mount = self._session, self._mount
        for count in itertools.count(1):
            await trio.sleep(max(0.01, min(_CHORE_SECONDS, mount.view.seconds_until_expiry())))
            mount.forget_callers()
            self._loop.rest_if_unused()
            # The task that took up the last request may have ended without waiting for another.
            mount.saves.publish_queued_if_due(lambda: True)
            if count == 1:
                self._attempt(partial(upkeep.start_indexing, session))
            if not self._attempt(mount.refresh):
                continue
            # The peers' thread may be working through a large commit.
            if not mount.caches.is_following:
                self._attempt(mount.caches.follow_feed)
            if count % _CHORES_A_SWEEP == 0:
                in_use = mount.saves.drafts_in_use() | mount.scratch.draft_names()
                self._attempt(partial(upkeep.end_stray_claims, session, in_use))

    async def _repeat(self, chore: Callable[[], object], seconds: float) -> None:
        """A chore that may be slow, or wait for the lock, runs on a thread beside the requests."""
        # Requests may have taken all the shared threads.
        own_thread = trio.CapacityLimiter(1)
        while True:
            await trio.sleep(seconds)
            await self._mount.on_thread(partial(self._attempt, chore), own_thread)

    def _attempt(self, chore: Callable[[], object]) -> bool:
        """No failure may end the mount. One that repeats is logged once."""
        try:
            chore()
        except Exception as error:
            if str(error) != self._last_trouble:
                self._last_trouble = str(error)
                log.error("%s", error, exc_info=not isinstance(error, SharedOSError | OSError))
            return False
        return True


async def _end_of_pipe(pipe: int) -> None:
    while True:
        await trio.lowlevel.wait_readable(pipe)
        if not os.read(pipe, 4096):
            return


def _tune_process() -> None:
    # Each file that is being read or written holds a descriptor here too.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A busy thread holds the interpreter for this long at each of a request's system calls.
    sys.setswitchinterval(0.0005)
    # Nodes and entries hold no cycles, and walking 100,000 of them would stall requests.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
