"""A mount's side of the peers' protocol: it holds a lease, and answers messages, on a thread of its own."""

import hashlib
import logging
import os
import select
import threading
import time
from contextlib import suppress
from enum import Enum, auto
from functools import partial

from sharedosfs.errors import SharedOSError, Unavailable
from sharedosfs.store.engine import Answerer, Message, Peer
from sharedosfs.store.postgres.connection import Connection, Lost, number
from sharedosfs.store.postgres.follower import NEWEST_FLUSHED, Follower, elapsed_ns
from sharedosfs.store.records import pack

#: For how many seconds a mount trusts what it has read, from the moment that it asked to renew.
LEASE = 4.0
# Others count the lease as a little longer, in which time the mount drops its caches.
_MARGIN = 0.5
_RENEW_EVERY, _RECONNECT_EVERY = 1.0, 0.1
_GRACE = 0.5
#: Every mount listens here, and on a channel of its own.
CHANNEL = "sharedosfs"

_RENEW = f"""
INSERT INTO sharedosfs.mounts
SELECT $1, $2, clock_timestamp() + interval '{LEASE + _MARGIN} s', version, version
FROM ({NEWEST_FLUSHED}) AS newest
ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, about = excluded.about
RETURNING barriers_asked, barrier
"""
# An answer that a crash loses is given again, so it need not wait for the disk.
_ANSWER = """
UPDATE sharedosfs.mounts
SET changed = greatest(changed, $2), grants = greatest(grants, $3), barrier = greatest(barrier, $4)
WHERE id = $1 RETURNING set_config('synchronous_commit', 'off', true)
"""

_log = logging.getLogger(__name__)


class _Attention(Enum):
    """A mount that nobody uses need not be told of changes, if it catches up before it next serves."""

    AWAKE = auto()
    #: It rests once a change is told to it. In a quiet store it so never has to wake.
    IDLE = auto()
    RESTING = auto()
    #: Until a renewal has told the writers, and caught up.
    WAKING = auto()


def channel_of(mount_id: bytes) -> bytes:
    return f"{CHANNEL}_{hashlib.blake2b(mount_id, digest_size=16).hexdigest()}".encode()


class Lease:
    def __init__(self, follower: Follower, peer: Peer, answer: Answerer) -> None:
        self._follower = follower
        self._pool = follower.pool
        self._peer = peer
        self._answer = answer
        self._ends_ns = 0
        self._attention = _Attention.AWAKE
        self._renew_at = 0.0
        self._state = threading.Condition()
        self._ended = self._grace_spent = False
        #: Answers that are yet to be sent: a commit's number, or a barrier's.
        self._answers: dict[Message, int] = {}
        self._last_barrier = 0
        self._connection = self._listen()
        self._renew()
        self._last_told = follower.flushed
        self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._thread = threading.Thread(target=self._run, name="peers", daemon=True)
        self._thread.start()

    def left(self) -> float:
        return max(0.0, (self._ends_ns - elapsed_ns()) / 1e9)

    def require(self) -> None:
        if self._may_serve():
            return
        if threading.current_thread() is self._thread:
            if self.left():
                return
        # A process that was merely stopped renews in a moment. Only one call of each lapse waits for that.
        elif self.left() or not (self._grace_spent or self._pool.is_down):
            with self._state:
                if self._state.wait_for(self._may_serve, max(self.left(), _GRACE)):
                    return
                self._grace_spent = True
        raise Unavailable("this mount has lost touch with the database; it will resume by itself")

    def _may_serve(self) -> bool:
        return self._ends_ns > elapsed_ns() and self._attention is not _Attention.WAKING

    def rest(self) -> None:
        self._turn(_Attention.AWAKE, _Attention.IDLE)

    def wake(self) -> None:
        with self._state:
            self._turn(_Attention.IDLE, _Attention.AWAKE)
            if self._turn(_Attention.RESTING, _Attention.WAKING) and not self._ended:
                os.eventfd_write(self._bell, 1)

    def _turn(self, old: _Attention, new: _Attention) -> bool:
        with self._state:
            applies = self._attention is old
            if applies:
                self._attention = new
        return applies

    def end(self) -> None:
        with self._state:
            self._ended, self._ends_ns = True, 0
            os.eventfd_write(self._bell, 1)
        if threading.current_thread() is not self._thread:
            self._thread.join(_GRACE)

    def _run(self) -> None:
        while not self._ended:
            began = time.monotonic()
            try:
                self._serve()
            except SharedOSError as error:
                self._connection.close()
                if isinstance(error, Lost) and not self._ended:
                    self._pool.note_outage(began, error)
                time.sleep(_RECONNECT_EVERY)
        self._connection.close()
        with self._state:
            os.close(self._bell)

    def _serve(self) -> None:
        missed_messages = self._connection.closed
        if missed_messages:
            self._connection = self._listen()
            self._last_barrier = 0
        payloads = set(self._connection.notifications())
        tickets = [
            int(ticket)
            for ticket, _, target in (payload.partition(b" ") for payload in payloads)
            if target == self._peer.id.encode() and ticket.isdigit()
        ]
        grants = missed_messages or not self.left() or Message.GRANTS.encode() in payloads
        changed = missed_messages or Message.CHANGED.encode() in payloads
        if missed_messages or not self._may_serve() or time.monotonic() >= self._renew_at:
            tickets.append(self._renew())
        elif grants or changed:
            self._follower.catch_up(self._connection)
        elif not payloads and not self._answers:
            self._sleep()
            return
        self._deliver(changed, grants, max(tickets, default=0))
        self._send_answers()
        if changed and self._turn(_Attention.IDLE, _Attention.RESTING):
            self._renew_at = 0.0

    def _listen(self) -> Connection:
        connection = self._pool.connect()
        connection.run((f"LISTEN {CHANNEL}",), (f"LISTEN {channel_of(self._peer.id.encode()).decode()}",))
        return connection

    def _renew(self) -> int:
        """Returns the last barrier that was asked for, if it is unanswered."""
        asked_ns, self._renew_at = elapsed_ns(), time.monotonic() + _RENEW_EVERY
        attention = self._attention
        about = pack({**self._peer._asdict(), "resting": attention is _Attention.RESTING})
        ((asked, answered),) = self._connection.run((_RENEW, self._peer.id, about))[0]
        # Only after the renewal has committed: whoever revokes either sees the new lease, or is seen here.
        self._follower.catch_up(self._connection)
        self._pool.note_recovery()
        if not self.left():
            self._follower.touch()
        with self._state:
            if not self._ended:
                self._ends_ns, self._grace_spent = asked_ns + int(LEASE * 1e9), False
            if attention is _Attention.WAKING:
                self._attention = _Attention.AWAKE
            self._state.notify_all()
        return number(asked) if asked != answered else 0

    def _deliver(self, changed: bool, grants: bool, barrier: int) -> None:
        version = self._follower.flushed
        if grants:
            self._follower.touch()
            self._tell(Message.GRANTS, version)
        if changed or version != self._last_told:
            self._last_told = version
            self._tell(Message.CHANGED, version)
        if barrier > self._last_barrier:
            self._last_barrier = barrier
            self._tell(Message.BARRIER, barrier)

    def _tell(self, message: Message, mark: int) -> None:
        try:
            self._answer(message, partial(self._note_answer, message, mark))
        except SharedOSError:
            raise
        except Exception:
            _log.exception("a message from another mount went unanswered")

    def _note_answer(self, message: Message, mark: int) -> None:
        with self._state:
            self._answers[message] = max(mark, self._answers.get(message, 0))
            if not self._ended and threading.current_thread() is not self._thread:
                os.eventfd_write(self._bell, 1)

    def _send_answers(self) -> None:
        with self._state:
            answers, self._answers = self._answers, {}
        if answers:
            order = (Message.CHANGED, Message.GRANTS, Message.BARRIER)
            changed, grants, barrier = (answers.get(message, 0) for message in order)
            self._connection.run((_ANSWER, self._peer.id, changed, grants, barrier))

    def _sleep(self) -> None:
        poller = select.poll()
        poller.register(self._bell, select.POLLIN)
        poller.register(self._connection.socket, select.POLLIN)
        poller.poll(max(0.0, self._renew_at - time.monotonic()) * 1000)
        with suppress(BlockingIOError):
            os.eventfd_read(self._bell)
