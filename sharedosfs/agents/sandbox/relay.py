"""Lets `mountctl mcp` and `context` work in a sandbox, by running them outside as the run's actor."""

import os
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

#: What a sandbox holds of ours. Clients start servers with a cleaned environment, so these places are fixed.
ROOT = Path("/run/sharedosfs/files")
SOCKET, ACTOR_FILE = ROOT.with_name("mcp.sock"), ROOT.with_name("actor")
CONTEXT_SOCKET = ROOT.with_name("context.sock")
SOCKETS = (SOCKET, CONTEXT_SOCKET)
SOCKET_VARIABLE, ACTOR_VARIABLE = "SHAREDOSFS_MCP_SOCKET", "SHAREDOSFS_ACTOR"
MAX_SERVERS = 16
_PIECE = 1 << 16
_LAST_WORDS_SECONDS = 3


@contextmanager
def listening(place: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(place))
        listener.listen()
        yield listener


@contextmanager
def serving(listener: socket.socket, command: Sequence[str]) -> Iterator[None]:
    """Run `command` on each connection. The sandbox chooses nothing about it."""
    servers: list[subprocess.Popen[bytes]] = []

    def accept() -> None:
        with suppress(OSError):
            while True:
                with listener.accept()[0] as line:
                    servers[:] = [server for server in servers if server.poll() is None]
                    if len(servers) < MAX_SERVERS:
                        end = line.fileno()
                        servers.append(
                            subprocess.Popen(command, stdin=end, stdout=end, cwd="/", start_new_session=True)
                        )

    acceptor = threading.Thread(target=accept, daemon=True)
    acceptor.start()
    try:
        yield
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        acceptor.join()
        for server in servers:
            with suppress(subprocess.TimeoutExpired):
                server.wait(_LAST_WORDS_SECONDS)
            server.kill()


def confined_actor() -> str | None:
    """The actor of the sandbox that this process is in, if it is in one."""
    try:
        return ACTOR_FILE.read_bytes().decode()
    except OSError:
        return None


def relay_stdio(server: Path = SOCKET, *, sends: bool = True) -> None:
    """Pass messages between this process's client and the server outside, until either leaves."""
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(str(server))

        def send() -> None:
            with suppress(OSError):
                while data := os.read(0, _PIECE):
                    line.sendall(data)
                line.shutdown(socket.SHUT_WR)

        if sends:
            threading.Thread(target=send, daemon=True).start()
        with suppress(ConnectionError), open(1, "wb", closefd=False) as output:
            while data := line.recv(_PIECE):
                output.write(data)
                output.flush()
