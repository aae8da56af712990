"""The mounts of all machines. NOTIFY wakes them; their leases and answers are rows, which the asker polls.

Answering by NOTIFY would wake every mount for every answer.
"""

import fcntl
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sharedosfs.errors import SharedOSError, Unavailable
from sharedosfs.store.engine import BARRIER_WAIT, GRANTS_WAIT, Answerer, Message, Peer
from sharedosfs.store.postgres.commits import EVERY_MOUNT, Commits
from sharedosfs.store.postgres.connection import Parameter, Rows, Statement, number
from sharedosfs.store.postgres.follower import Follower
from sharedosfs.store.postgres.lease import CHANNEL, Lease, channel_of
from sharedosfs.store.records import unpack

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0003, 0.05
_SUSPECT_AFTER = 0.05

_LIVE = "SELECT id, about, {} FROM sharedosfs.mounts WHERE expires > clock_timestamp()"
_ALL = _LIVE.format("0")
_NAMED = "id = ANY(ARRAY(SELECT convert_from(each, 'UTF8') FROM unnest($1::bytea[]) AS each))"
_BEHIND = {
    Message.CHANGED: _LIVE.format("changed") + f" AND {_NAMED} AND changed < $2",
    Message.GRANTS: _LIVE.format("grants") + " AND id <> $1 AND grants < $2",
    Message.BARRIER: _LIVE.format("barrier") + " AND id = $1 AND barrier < $2",
}
_WAKE = "SELECT pg_notify(convert_from(channel, 'UTF8'), $2) FROM unnest($1::bytea[]) AS channel"
# Tickets follow the clock, so that they keep rising for a mount that was forgotten and has come back.
_ASK_BARRIER = """
UPDATE sharedosfs.mounts
SET barriers_asked = greatest(barriers_asked + 1, (extract(epoch FROM clock_timestamp()) * 1000)::bigint)
WHERE id = $1 AND expires > clock_timestamp()
RETURNING barriers_asked, barrier, pg_notify($2, barriers_asked || ' ' || id)
"""
_ANSWERED = "SELECT FROM sharedosfs.mounts WHERE id = $1 AND barrier >= $2"
_FORGET = "DELETE FROM sharedosfs.mounts WHERE id = $1"
_FORGET_OLD = (
    "DELETE FROM sharedosfs.mounts WHERE expires < clock_timestamp() - interval '1 hour' RETURNING id"
)


class _Mount(NamedTuple):
    id: str
    about: bytes
    #: The last commit or barrier for which it has answered the message at hand.
    answered: int


def _mounts(rows: Rows) -> list[_Mount]:
    return [_Mount(mount_id.decode(), about, number(answered)) for mount_id, about, answered in rows]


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
            self._sign_of(gone.decode()).unlink(missing_ok=True)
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

    def rest(self) -> None:
        if self.lease:
            self.lease.rest()

    def wake(self) -> None:
        if self.lease:
            self.lease.wake()

    def live(self) -> list[Peer]:
        return _peers(self._without_dead(_mounts(self._pool.run((_ALL,))[0])))

    def tell_changed(self) -> None:
        """Only the mounts that may hold what was changed. The others follow when they next renew."""
        untold = self._commits.untold()
        if not untold:
            return
        # The commit stands whatever happens here, and each mount will see it when it next renews.
        with suppress(SharedOSError):
            mounts = {peer.id.encode() for peer in self.live()} if EVERY_MOUNT in untold else set(untold)
            others = list(mounts - {self._commits.mount_id.encode()})
            self._tell(Message.CHANGED, others, list(map(channel_of, others)), max(untold.values()))
        self._commits.note_told(untold)

    def tell_grants(self) -> list[Peer]:
        deadline = time.monotonic() + GRANTS_WAIT
        try:
            version = self._follower.catch_up()
            return _peers(self._tell(Message.GRANTS, self._commits.mount_id, [CHANNEL.encode()], version))
        except Unavailable:
            # By then every lease has ended, or has been renewed in sight of the revocation.
            time.sleep(max(0.0, deadline - time.monotonic()))
            return []

    def barrier(self, peer_id: str, seconds: float = BARRIER_WAIT) -> bool:
        # That mount may need the lock in order to answer.
        self._commits.give_way()
        answered = False
        if rows := self._pool.run((_ASK_BARRIER, peer_id, channel_of(peer_id.encode())))[0]:
            ticket, last_answer = map(number, rows[0][:2])
            if last_answer >= self._overdue.get((Message.BARRIER, peer_id), 0):
                self._wait(Message.BARRIER, peer_id, ticket, seconds)
                answered = bool(self._pool.run((_ANSWERED, peer_id, ticket))[0])
        self._follower.catch_up()
        self._follower.touch()
        return answered

    def _tell(self, message: Message, whom: Parameter, channels: list[bytes], version: int) -> list[_Mount]:
        self._commits.give_way()
        return self._wait(message, whom, version, GRANTS_WAIT, (_WAKE, channels, message.value))

    def _wait(
        self, message: Message, whom: Parameter, mark: int, seconds: float, *first: Statement
    ) -> list[_Mount]:
        """Until each mount has answered, or its lease has ended. Returns those for which neither came."""
        began = time.monotonic()
        while True:
            behind = _mounts(self._pool.run(*first, (_BEHIND[message], whom, mark))[-1])
            first, waited = (), time.monotonic() - began
            if message != Message.GRANTS:
                behind = [
                    each for each in behind if each.answered >= self._overdue.get((message, each.id), 0)
                ]
            if waited > _SUSPECT_AFTER:
                behind = self._without_dead(behind)
            if not behind or waited > seconds:
                self._overdue.update({(message, each.id): mark for each in behind})
                return behind
            time.sleep(min(max(waited / 3, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def _sign_of(self, mount_id: str) -> Path:
        return self._folder / os.path.basename(mount_id)

    def _without_dead(self, mounts: list[_Mount]) -> list[_Mount]:
        """A mount of this machine is known to have died without waiting for its lease to end."""
        living = []
        for mount in mounts:
            sign = self._sign_of(mount.id)
            try:
                with sign.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                living.append(mount)
            else:
                self._pool.run((_FORGET, mount.id))
                sign.unlink(missing_ok=True)
        return living


def _peers(mounts: Iterable[_Mount]) -> list[Peer]:
    abouts = (unpack(mount.about) for mount in mounts)
    return [Peer(**{field: about[field] for field in Peer._fields}) for about in abouts]
