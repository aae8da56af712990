"""`mcp --http`: the listening socket, its connections, and the life of the process."""

import asyncio
import ipaddress
import resource
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import ClassVar, NamedTuple

import anyio
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from sharedosfs.admin.upkeep import indexes
from sharedosfs.agents.mcp import admission
from sharedosfs.agents.mcp.channels import Channels
from sharedosfs.errors import InvalidInput, SharedOSError
from sharedosfs.gateway.upkeep import Upkeep
from sharedosfs.store.store import Store

#: Connections that have no request under way. Past this, the one that has waited longest is closed.
MAX_WAITING_CONNECTIONS = 512
#: Longer than clients and proxies keep an idle connection, so that it is they who close it.
_KEEP_ALIVE_SECONDS = 120
_LAST_ANSWERS_SECONDS = 10
_BACKLOG = 1_024


class Options(NamedTuple):
    #: `[HOST:]PORT`. Port 0 takes any free one.
    address: str
    tls_cert: str | None = None
    tls_key: str | None = None
    behind_proxy: bool = False
    allow_hosts: Sequence[str] = ()


def serve(store: Store, options: Options, ready: Callable[[str], object]) -> None:
    """Serve until a signal comes. `ready` is given the server's URL once that can be reached."""
    if bool(options.tls_cert) != bool(options.tls_key):
        raise InvalidInput("give --tls-cert and --tls-key together")
    host, port = _parse_address(options.address)
    names = {host, *map(_allowed_name, options.allow_hosts)}
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(_listen(host, port, options))
        upkeep = Upkeep()
        cleanup.callback(upkeep.close)
        indexes.start(store)
        cleanup.callback(indexes.stop, store)
        authority = f"[{host}]" if ":" in host else host
        scheme = "https" if options.tls_cert else "http"
        url = f"{scheme}://{authority}:{listener.getsockname()[1]}{admission.PATH}"

        async def run() -> None:
            async with anyio.create_task_group() as lives:
                channels = Channels(store, upkeep, lives)
                server = _Server(admission.Admission(store, channels, names), channels, options)
                ready(url)
                async with anyio.create_task_group() as watching:
                    watching.start_soon(channels.watch)
                    await server.serve([listener])
                    watching.cancel_scope.cancel()
                channels.end_all()

        _check_certificate(options)
        asyncio.run(run())


def _parse_address(text: str) -> tuple[str, int]:
    before, _, port = text.rpartition(":")
    host = admission.host_name(before) if before else "127.0.0.1"
    if not (host and port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 1 << 16):
        raise InvalidInput(
            f"--http takes a port, or a host and port, as in 8765 or 0.0.0.0:8765; not {text!r}"
        )
    return host, int(port)


def _allowed_name(text: str) -> str:
    name = admission.host_name(text) or admission.host_name(f"[{text}]")
    if name is None or "*" in name:
        raise InvalidInput(f"--allow-host takes one name or address, such as notes.example; not {text!r}")
    return name


def _listen(host: str, port: int, options: Options) -> socket.socket:
    try:
        # Many clients try only the IPv4 address of a name such as localhost.
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if not (ipaddress.ip_address(address[0]).is_loopback or options.tls_cert or options.behind_proxy):
            raise InvalidInput(
                f"{host} is not loopback, so tokens and notes would cross the network unencrypted; give "
                "--tls-cert and --tls-key, or --behind-proxy if a proxy or tunnel encrypts them"
            )
        listener = socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, UnicodeError) as error:
        raise SharedOSError(f"cannot listen on {options.address}: {error}") from None
    # An answer's head and body are written apart, and the second must not wait for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _check_certificate(options: Options) -> None:
    if options.tls_cert:
        import ssl

        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(options.tls_cert, options.tls_key, password="")
        except OSError as error:
            raise InvalidInput(
                f"cannot use {options.tls_cert} and {options.tls_key} ({error.strerror}); they must be a "
                "certificate and its key, in PEM, without a password"
            ) from None


class _Server(uvicorn.Server):
    def __init__(self, app: admission.Admission, channels: Channels, options: Options) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            lifespan="off",
            # A request's line is whatever its sender likes, and may hold a token.
            access_log=False,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_LAST_ANSWERS_SECONDS,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
        )
        super().__init__(config)
        self._channels = channels
        # uvicorn raises the signal again when it has stopped, which must not cut the audit log's last write.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self.handle_exit)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._channels.end_streams()
        await super().shutdown(sockets)


class _Connection(H11Protocol):
    """Closes a connection that stalls. uvicorn would wait for ever for a request's head, or for a reader."""

    _waiting: ClassVar[dict["_Connection", None]] = {}
    _head_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_waiting()
        self._expect_head()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._is_answering():
            self._stop_waiting()
        else:
            self._expect_head()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not (self._is_answering() or self.transport.is_closing()):
            self._start_waiting()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(admission.STALL_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_waiting()

    def _is_answering(self) -> bool:
        return bool(self.cycle) and not self.cycle.response_complete

    def _expect_head(self) -> None:
        if self._head_timer is None:
            self._head_timer = self.loop.call_later(admission.STALL_SECONDS, self.transport.abort)

    def _start_waiting(self) -> None:
        self._waiting[self] = None
        if len(self._waiting) > MAX_WAITING_CONNECTIONS:
            longest = next(iter(self._waiting))
            longest._stop_waiting()
            longest.transport.abort()

    def _stop_waiting(self) -> None:
        self._waiting.pop(self, None)
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
