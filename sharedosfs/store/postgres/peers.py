"""The mounts of all machines. NOTIFY wakes them; their leases and answers are rows, which the asker polls.

Answering by NOTIFY would wake every mount for every answer.
"""

import fcntl
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sharedosfs.errors import SharedOSError, Unavailable
from sharedosfs.store.engine import BARRIER_WAIT, GRANTS_WAIT, Answerer, Message, Peer
from sharedosfs.store.postgres.commits import Commits
from sharedosfs.store.postgres.connection import Rows, Statement, number
from sharedosfs.store.postgres.follower import Follower
from sharedosfs.store.postgres.lease import CHANNEL, Lease
from sharedosfs.store.records import unpack

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0003, 0.05
_SUSPECT_AFTER = 0.05

_LIVE = "SELECT id, about, {} FROM sharedosfs.mounts WHERE expires > clock_timestamp()"
_ALL = _LIVE.format("0")
_BEHIND = {
    Message.CHANGED: _LIVE.format("changed") + " AND id <> $1 AND changed < $2",
    Message.GRANTS: _LIVE.format("grants") + " AND id <> $1 AND grants < $2",
    Message.BARRIER: _LIVE.format("barrier") + " AND id = $1 AND barrier < $2",
}
_WAKE = f"SELECT pg_notify('{CHANNEL}', $1)"
# Tickets follow the clock, so that they keep rising for a mount that was forgotten and has come back.
_ASK_BARRIER = f"""
UPDATE sharedosfs.mounts
SET barriers_asked = greatest(barriers_asked + 1, (extract(epoch FROM clock_timestamp()) * 1000)::bigint)
WHERE id = $1 AND expires > clock_timestamp()
RETURNING barriers_asked, barrier, pg_notify('{CHANNEL}', barriers_asked || ' ' || id)
"""
_ANSWERED = "SELECT FROM sharedosfs.mounts WHERE id = $1 AND barrier >= $2"
_FORGET = "DELETE FROM sharedosfs.mounts WHERE id = $1"
_FORGET_OLD = (
    "DELETE FROM sharedosfs.mounts WHERE expires < clock_timestamp() - interval '1 hour' RETURNING id"
)


class PostgresPeers:
    def __init__(self, follower: Follower, commits: Commits, folder: Path) -> None:
        self._follower = follower
        self._pool = follower.pool
        self._commits = commits
        self._folder = folder
        self._sign_of_life = -1
        #: What each mount has failed to answer in time. It is not waited for again until it has.
        self._overdue: dict[tuple[Message, str], int] = {}
        self.lease: Lease | None = None

    def join(self, peer: Peer, answer: Answerer) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._sign_of_life = os.open(self._folder / peer.id, os.O_RDONLY | os.O_CREAT, 0o600)
        fcntl.flock(self._sign_of_life, fcntl.LOCK_EX)
        self._commits.mount_id = peer.id
        for (gone,) in self._pool.run((_FORGET_OLD,))[0]:
            self._sign_of(gone).unlink(missing_ok=True)
        self.lease = Lease(self._follower, peer, answer)

    def leave(self) -> None:
        lease, self.lease = self.lease, None
        if lease:
            lease.end()
        if me := self._commits.mount_id:
            self._commits.mount_id = ""
            if not self._pool.is_down:
                with suppress(SharedOSError):
                    self._pool.run((_FORGET, me))
            (self._folder / me).unlink(missing_ok=True)
            os.close(self._sign_of_life)

    def live(self) -> list[Peer]:
        return _peers(self._without_dead(self._pool.run((_ALL,))[0]))

    def tell_changed(self) -> None:
        if self._commits.latest_alone >= self._commits.latest:
            return
        # The commit stands whatever happens here, and each mount will see it when it next renews.
        with suppress(SharedOSError):
            self._tell(Message.CHANGED, self._commits.latest)

    def tell_grants(self) -> list[Peer]:
        deadline = time.monotonic() + GRANTS_WAIT
        try:
            return _peers(self._tell(Message.GRANTS, self._follower.catch_up()))
        except Unavailable:
            # By then every lease has ended, or has been renewed in sight of the revocation.
            time.sleep(max(0.0, deadline - time.monotonic()))
            return []

    def barrier(self, peer_id: str, seconds: float = BARRIER_WAIT) -> bool:
        # That mount may need the lock in order to answer.
        self._commits.give_way()
        answered = False
        if rows := self._pool.run((_ASK_BARRIER, peer_id))[0]:
            ticket, last_answer = number(rows[0][0]), number(rows[0][1])
            if last_answer >= self._overdue.get((Message.BARRIER, peer_id), 0):
                self._wait(Message.BARRIER, peer_id, ticket, seconds)
                answered = bool(self._pool.run((_ANSWERED, peer_id, ticket))[0])
        self._follower.catch_up()
        self._follower.touch()
        return answered

    def _tell(self, message: Message, version: int) -> Rows:
        self._commits.give_way()
        return self._wait(message, self._commits.mount_id, version, GRANTS_WAIT, (_WAKE, message.value))

    def _wait(self, message: Message, mount_id: str, mark: int, seconds: float, *first: Statement) -> Rows:
        """Until each mount has answered, or its lease has ended. Returns those for which neither came."""
        began = time.monotonic()
        while True:
            behind = self._pool.run(*first, (_BEHIND[message], mount_id, mark))[-1]
            first, waited = (), time.monotonic() - began
            if message != Message.GRANTS:
                behind = [r for r in behind if number(r[2]) >= self._overdue.get((message, r[0].decode()), 0)]
            if waited > _SUSPECT_AFTER:
                behind = self._without_dead(behind)
            if not behind or waited > seconds:
                self._overdue.update({(message, row[0].decode()): mark for row in behind})
                return behind
            time.sleep(min(max(waited / 3, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def _sign_of(self, mount_id: bytes) -> Path:
        return self._folder / os.path.basename(mount_id.decode())

    def _without_dead(self, mounts: Rows) -> Rows:
        """A mount of this machine is known to have died without waiting for its lease to end."""
        living = []
        for mount in mounts:
            sign = self._sign_of(mount[0])
            try:
                with sign.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                living.append(mount)
            else:
                self._pool.run((_FORGET, mount[0]))
                sign.unlink(missing_ok=True)
        return living


def _peers(mounts: Iterable[tuple[bytes, ...]]) -> list[Peer]:
    abouts = (unpack(mount[1]) for mount in mounts)
    return [Peer(**{field: about[field] for field in Peer._fields}) for about in abouts]
