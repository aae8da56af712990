"""The mounts of one machine, reached through Unix sockets in the state folder."""

import errno
import json
import os
import select
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from sharedosfs.platform.files import short_socket_path
from sharedosfs.platform.processes import is_stopped, pid_of_peer
from sharedosfs.store.engine import BARRIER_WAIT, GRANTS_WAIT, Answerer, Message, Peer

# A peer that is merely busy gets this long. One that is stopped is not waited for.
_CHANGED_WAIT = 2.0
_GLANCE = 0.05
_SOCKET, _ABOUT = ".sock", ".json"


class _Line:
    """A connection to one peer, which answers each byte with a byte."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._pid = pid_of_peer(connection)
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        self._owed = 0
        self.dead = False

    def send(self, message: Message) -> None:
        try:
            self._owed += self._socket.send(message.encode(), socket.MSG_NOSIGNAL)
        except BlockingIOError:
            pass
        except OSError:
            self.dead = True

    def wait(self, deadline: float, *, even_if_stopped: bool = False) -> bool:
        """Whether all that was sent has been answered."""
        while self._owed and not self.dead:
            left = deadline - time.monotonic()
            if self._poller.poll(1000 * max(0, min(left, _GLANCE))):
                try:
                    answers = len(self._socket.recv(4096))
                except OSError:
                    answers = 0
                self._owed, self.dead = self._owed - answers, not answers
            elif left <= 0 or (not even_if_stopped and is_stopped(self._pid)):
                break
        return not self._owed and not self.dead

    def close(self) -> None:
        self._socket.close()


class LocalPeers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._me: str | None = None
        self._listener: socket.socket | None = None
        self._lines: dict[str, _Line] = {}
        self._telling = threading.Lock()
        self._unanswered_barriers: dict[str, _Line] = {}
        #: It hung up on a barrier, so it is dying, though its socket may accept for a moment more.
        self._dying: set[str] = set()

    def join(self, peer: Peer, answer: Answerer) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        self._me = peer.id
        (self._folder / (peer.id + _ABOUT)).write_text(json.dumps(peer._asdict()))
        self._listener = socket.socket(socket.AF_UNIX)
        # Listening before it gets its name, since a socket that refuses is taken for a dead mount's.
        self._at(peer.id, self._listener.bind)
        self._listener.listen(1024)
        (self._folder / peer.id).rename(self._folder / (peer.id + _SOCKET))
        threading.Thread(target=_serve, args=(self._listener, answer), name="peers", daemon=True).start()

    def leave(self) -> None:
        if self._me and self._listener:
            self._forget(self._me)
            self._listener.shutdown(socket.SHUT_RDWR)
            self._me = self._listener = None
        for line in (*self._lines.values(), *self._unanswered_barriers.values()):
            line.close()
        self._lines, self._unanswered_barriers = {}, {}

    def rest(self) -> None:
        pass

    def wake(self) -> None:
        pass

    def live(self) -> list[Peer]:
        peers = []
        for peer_id in sorted(set(self._ids()) - self._dying):
            with suppress(BlockingIOError):
                if (line := self._connect(peer_id)) is None:
                    continue
                line.close()
            peers += self._about(peer_id)
        return peers

    def tell_changed(self) -> None:
        with self._telling:
            ids = set(self._ids()) - {self._me}
            for gone in [known for known, line in self._lines.items() if line.dead or known not in ids]:
                self._lines.pop(gone).close()
            for peer_id in ids - self._lines.keys():
                with suppress(BlockingIOError):
                    if line := self._connect(peer_id):
                        self._lines[peer_id] = line
            keeping_up = [line for line in self._lines.values() if line.wait(0)]
            for line in self._lines.values():
                line.send(Message.CHANGED)
            deadline = time.monotonic() + _CHANGED_WAIT
            for line in keeping_up:
                line.wait(deadline)

    def tell_grants(self) -> list[Peer]:
        lines, silent = {}, []
        for peer_id in set(self._ids()) - {self._me}:
            try:
                if line := self._connect(peer_id):
                    line.send(Message.GRANTS)
                    lines[peer_id] = line
            except BlockingIOError:
                silent += self._about(peer_id)
        deadline = time.monotonic() + GRANTS_WAIT
        for peer_id, line in lines.items():
            if not line.wait(deadline, even_if_stopped=True) and not line.dead:
                silent += self._about(peer_id)
            line.close()
        return silent

    def barrier(self, peer_id: str, seconds: float = BARRIER_WAIT) -> bool:
        if earlier := self._unanswered_barriers.pop(peer_id, None):
            if not earlier.wait(0) and not earlier.dead:
                self._unanswered_barriers[peer_id] = earlier
                return False
            earlier.close()
        try:
            line = self._connect(peer_id)
        except BlockingIOError:
            return False
        if line is None:
            return False
        line.send(Message.BARRIER)
        answered = line.wait(time.monotonic() + seconds)
        if line.dead:
            self._dying.add(peer_id)
        if answered or line.dead:
            line.close()
        else:
            self._unanswered_barriers[peer_id] = line
        return answered

    def _ids(self) -> list[str]:
        try:
            return [name.removesuffix(_SOCKET) for name in os.listdir(self._folder) if name.endswith(_SOCKET)]
        except FileNotFoundError:
            return []

    def _about(self, peer_id: str) -> list[Peer]:
        try:
            about = json.loads((self._folder / (peer_id + _ABOUT)).read_bytes())
        except FileNotFoundError:
            return []
        return [Peer(**{field: about[field] for field in Peer._fields})]

    def _connect(self, peer_id: str) -> _Line | None:
        """None if the peer is dead. Raises BlockingIOError if it has long stopped accepting."""
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            self._at(peer_id + _SOCKET, connection.connect)
        except (ConnectionRefusedError, FileNotFoundError):
            connection.close()
            self._forget(peer_id)
            return None
        except OSError:
            connection.close()
            raise
        return _Line(connection)

    def _at(self, name: str, use: Callable[[str], None]) -> None:
        with short_socket_path(self._folder, name) as path:
            use(path)

    def _forget(self, peer_id: str) -> None:
        for suffix in (_SOCKET, _ABOUT):
            with suppress(OSError):
                (self._folder / (peer_id + suffix)).unlink()


def _serve(listener: socket.socket, answer: Answerer) -> None:
    with listener, selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ, listener)
        while True:
            for key, _ in selector.select():
                if key.data is listener:
                    try:
                        connection = listener.accept()[0]
                    except OSError as error:
                        if error.errno == errno.EINVAL:
                            return
                        time.sleep(_GLANCE)
                        continue
                    selector.register(connection, selectors.EVENT_READ, connection)
                    continue
                try:
                    messages = key.data.recv(4096)
                except OSError:
                    messages = b""
                if not messages:
                    selector.unregister(key.data)
                    key.data.close()
                for message in messages.decode():
                    answer(Message(message), partial(_reply, key.data))


def _reply(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.send(b".", socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
