"""Gives a sandbox a network of its own, and the few ways between that and this machine's."""

import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from sharedosfs.admin.sandbox.hosts import LOCALHOST, Host
from sharedosfs.agents.sandbox import proxy
from sharedosfs.agents.sandbox.destinations import Destinations, Refused
from sharedosfs.errors import SharedOSError
from sharedosfs.platform.isolation import pass_on_rights
from sharedosfs.platform.namespaces import NetworkNamespace, find_program

#: slirp4netns's own addresses.
_NAME_SERVER, _OWN_IPV6, _GATEWAY_IPV6 = "10.0.2.3", "fd00::100/64", "fd00::2"
RESOLVER_SETTINGS = f"nameserver {_NAME_SERVER}\n"
_TUN = "/dev/net/tun"
_LOOPBACK = "127.0.0.1"
MAX_CONNECTIONS = 512
_LOOK_EVERY_SECONDS = 0.5

Handler = Callable[[socket.socket], None]


def missing_requirements() -> list[str]:
    missing = []
    for program, package in (("bwrap", "bubblewrap"), ("ip", "iproute2"), ("slirp4netns", "slirp4netns")):
        try:
            find_program(program, package)
        except SharedOSError as error:
            missing.append(str(error))
    if not os.access(_TUN, os.R_OK | os.W_OK):
        missing.append(f"`run` needs {_TUN} for its network; run `sudo chmod 666 {_TUN}`, its usual mode")
    return missing


class Network:
    """It starts with loopback alone. Make it before the command starts, and `serve` afterwards."""

    def __init__(self, destinations: Destinations, stack: ExitStack) -> None:
        self._destinations, self._stack = destinations, stack
        self._listeners: list[tuple[socket.socket, Handler]] = []
        self._forwarded: set[int | None] = set()
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        try:
            self.namespace = NetworkNamespace()
        except OSError as error:
            raise SharedOSError(f"cannot make the sandbox's network ({error.strerror})") from None
        self.namespace.configure(["link set lo up"])

    def open_to_public(self, named: Sequence[Host]) -> None:
        """For `run`: any protocol, to every address that is public or `named`."""
        closed = self._destinations.closed_networks
        has_ipv6 = _has_route_to_ipv6()
        self._start_slirp(has_ipv6)
        # Rules, since a socket that is bound to a device would pass over a route that prohibits.
        for version in (4, 6) if has_ipv6 else (4,):
            commands = [f"rule add priority 1 to {_NAME_SERVER} lookup main"]
            if version == 6:
                commands = [
                    f"address add {_OWN_IPV6} dev tap0 nodad",
                    f"route add default via {_GATEWAY_IPV6} metric 1",
                ]
            for host in (each for each in named if each.address and each.address.version == version):
                port = f"dport {host.port}" if host.port else ""
                commands.append(f"rule add priority 1 to {host.address} {port} lookup main")
            commands += (
                f"rule add priority 2 to {each} prohibit" for each in closed if each.version == version
            )
            self.namespace.configure(commands, f"-{version}")

    def add_proxy(self, explain: Callable[[Host, Refused], str]) -> dict[str, str]:
        """Returns the variables that lead programs to it."""
        listener = self._listen_inside(0)
        self._listeners.append((listener, proxy.Proxy(self._destinations, explain).serve))
        url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        variables = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "localhost,127.0.0.1,::1"}
        return {
            **variables,
            **{name.lower(): value for name, value in variables.items()},
            "NODE_USE_ENV_PROXY": "1",
        }

    def forward(self, hosts: Sequence[Host]) -> None:
        """Lead each `localhost:PORT` among them to this machine's."""
        for port in {host.port for host in hosts if host.name == LOCALHOST} - self._forwarded:
            listener = self._listen_inside(port or 0)
            self._forwarded.add(port)
            self._listeners.append((listener, partial(self._to_machine, port)))

    def publish(self, port: int) -> None:
        try:
            listener = self._stack.enter_context(socket.create_server((_LOOPBACK, port)))
        except OSError as error:
            raise SharedOSError(f"--publish: cannot listen on port {port} ({error.strerror})") from None
        self._listeners.append((listener, partial(self._to_sandbox, port)))

    def serve(self) -> None:
        while self._listeners:
            threading.Thread(target=self._accept, args=self._listeners.pop(), daemon=True).start()

    def follow(self, sign_in_ports: Sequence[int]) -> None:
        """Until the run ends, open newly allowed ports, and publish a sign-in's while that is in use."""
        ended = threading.Event()
        follower = threading.Thread(target=self._follow, args=(sign_in_ports, ended), daemon=True)
        follower.start()
        self._stack.callback(follower.join)
        self._stack.callback(ended.set)

    def _follow(self, sign_in_ports: Sequence[int], ended: threading.Event) -> None:
        published: dict[int, socket.socket] = {}
        while not ended.wait(_LOOK_EVERY_SECONDS):
            with suppress(OSError, SharedOSError):
                self.forward(self._destinations.named())
            table = self.namespace.within(_listening_sockets) if sign_in_ports else ""
            for port in sign_in_ports:
                if f":{port:04X} " not in table and port in published:
                    published.pop(port).shutdown(socket.SHUT_RDWR)
                elif f":{port:04X} " in table and port not in published:
                    with suppress(SharedOSError):
                        self.publish(port)
                        published[port] = self._listeners[-1][0]
            self.serve()

    def _start_slirp(self, has_ipv6: bool) -> None:
        if missing := missing_requirements():
            raise SharedOSError(f"{missing[0]}, or use --no-network")
        (ready, its_ready), (its_lifeline, lifeline) = os.pipe(), os.pipe()
        self._stack.callback(os.close, lifeline)
        inherited = (its_ready, its_lifeline, self.namespace.descriptor)
        command = [find_program("slirp4netns", "slirp4netns"), "--configure", "--mtu=65520"]
        command += ["--disable-host-loopback", "--enable-seccomp", *["--enable-ipv6"] * has_ipv6]
        command += [f"--ready-fd={its_ready}", f"--exit-fd={its_lifeline}", "--netns-type=path"]
        with tempfile.TemporaryFile() as log:
            self._slirp = subprocess.Popen(
                [*command, f"/proc/self/fd/{self.namespace.descriptor}", "tap0"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=inherited,
                start_new_session=True,
                preexec_fn=pass_on_rights,
            )
            os.close(its_ready)
            os.close(its_lifeline)
            with open(ready, "rb", buffering=0) as said:
                if not said.read(1):
                    log.seek(0)
                    raise SharedOSError(
                        f"cannot set up the sandbox's network: {os.fsdecode(log.read()).strip()}"
                    )

    def _listen_inside(self, port: int) -> socket.socket:
        return self._stack.enter_context(
            self.namespace.within(partial(socket.create_server, (_LOOPBACK, port)))
        )

    def _to_machine(self, port: int | None, client: socket.socket) -> None:
        with suppress(Refused):
            self._destinations.addresses_of(Host(LOCALHOST, port), may_pass_on=False)
            with proxy.connect(LOCALHOST, port) as server:
                proxy.join(client, server)

    def _to_sandbox(self, port: int, client: socket.socket) -> None:
        with self.namespace.within(partial(proxy.connect, LOCALHOST, port)) as server:
            proxy.join(client, server)

    def _accept(self, listener: socket.socket, handle: Handler) -> None:
        def attend(client: socket.socket) -> None:
            try:
                with client, suppress(OSError, SharedOSError):
                    handle(client)
            finally:
                self._room.release()

        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                self._room.acquire()
                threading.Thread(target=attend, args=(client,), daemon=True).start()


def _listening_sockets() -> str:
    tables = (Path("/proc/thread-self/net", name) for name in ("tcp", "tcp6"))
    rows = (row.split() for table in tables if table.exists() for row in table.read_text().splitlines())
    return " ".join(f"{row[1]} " for row in rows if row[3] == "0A")


def _has_route_to_ipv6() -> bool:
    """Without one, programs would try addresses that cannot answer."""
    with suppress(OSError):
        rows = (row.split() for row in Path("/proc/net/ipv6_route").read_text().splitlines())
        return any(row[-1] != "lo" and (row[1] == "00" or row[0][0] in "23") for row in rows)
    return False
