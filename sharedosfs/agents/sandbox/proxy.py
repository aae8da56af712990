"""An HTTP proxy that lets a sandbox reach its allowed hosts, and says why it refuses the others."""

import base64
import socket
import threading
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from sharedosfs.admin.sandbox.hosts import LOCALHOST, Host, parse_host
from sharedosfs.agents.sandbox.destinations import Destinations, Refused
from sharedosfs.errors import InvalidInput

_PIECE = 256 << 10
_CONNECT_SECONDS = 30
_FOR_THE_PROXY = (
    b"proxy-authorization",
    b"proxy-connection",
    b"connection",
    b"keep-alive",
    b"host",
    b"expect",
)


def owners_proxies() -> dict[str, str]:
    """By scheme, with `all` and `no`."""
    return urllib.request.getproxies_environment()


class Proxy:
    def __init__(self, destinations: Destinations, explain: Callable[[Host, Refused], str]) -> None:
        """`explain` records a refusal, and returns the words for it."""
        self._destinations, self._explain = destinations, explain
        self._upstream = owners_proxies()

    def serve(self, client: socket.socket) -> None:
        """One request, or one tunnel."""
        incoming = h11.Connection(h11.SERVER)
        try:
            request = _next(incoming, client)
            if not isinstance(request, h11.Request):
                return
            target, is_tunnel = request.target.decode(), request.method == b"CONNECT"
            host = parse_host(target)
            if host.port is None or "*" in host.name or is_tunnel == target.startswith("http://"):
                raise InvalidInput("this is a proxy; give it a whole http:// address, or CONNECT HOST:PORT")
            server, upstream = self._connect(host, is_tunnel)
        except Refused as refusal:
            _answer(client, 403, self._explain(host, refusal))
        except (InvalidInput, h11.ProtocolError, UnicodeError) as error:
            _answer(client, 400, str(error))
        except OSError as error:
            _answer(client, 502, f"cannot reach that host: {error}")
        else:
            with server:
                if is_tunnel:
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    server.sendall(incoming.trailing_data[0])
                    join(client, server)
                else:
                    _pass_on(request, incoming, client, server, upstream)

    def _connect(self, host: Host, is_tunnel: bool) -> tuple[socket.socket, SplitResult | None]:
        """Also returns the owner's proxy, if the socket leads to one that takes plain requests itself."""
        url = self._upstream.get("https" if is_tunnel else "http") or self._upstream.get("all")
        is_direct = host.name == LOCALHOST or urllib.request.proxy_bypass(str(host))
        upstream = urlsplit(url if "://" in url else f"http://{url}") if url and not is_direct else None
        addresses = self._destinations.addresses_of(host, may_pass_on=upstream is not None)
        if upstream is None:
            # By address, since a second lookup could give another.
            for address in addresses[:-1]:
                with suppress(OSError):
                    return connect(address, host.port), None
            return connect(addresses[-1], host.port), None
        if upstream.scheme == "http" and not is_tunnel:
            return connect(upstream.hostname or "", upstream.port or 80), upstream
        from python_socks import ProxyError
        from python_socks.sync import Proxy as Upstream

        try:
            scheme = {"socks5h": "socks5", "socks": "socks5", "socks4a": "socks4"}.get(
                upstream.scheme, upstream.scheme
            )
            through = Upstream.from_url(upstream._replace(scheme=scheme).geturl())
            server: socket.socket = through.connect(host.name, host.port or 0, _CONNECT_SECONDS)
        except (ProxyError, ValueError) as error:
            raise OSError(f"the owner's proxy did not connect ({type(error).__name__})") from None
        server.settimeout(None)
        return server, None


def connect(address: str, port: int | None) -> socket.socket:
    server = socket.create_connection((address, port or 0), _CONNECT_SECONDS)
    server.settimeout(None)
    return server


def join(one: socket.socket, other: socket.socket) -> None:
    """Pass bytes both ways, until both have ended."""
    back = threading.Thread(target=_pour, args=(other, one), daemon=True)
    back.start()
    _pour(one, other)
    back.join()


def _pour(source: socket.socket, target: socket.socket) -> None:
    piece = memoryview(bytearray(_PIECE))
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while length := source.recv_into(piece):
            target.sendall(piece[:length])
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _next(incoming: h11.Connection, client: socket.socket) -> object:
    while (event := incoming.next_event()) is h11.NEED_DATA:
        incoming.receive_data(client.recv(_PIECE))
    return event


def _pass_on(
    request: h11.Request,
    incoming: h11.Connection,
    client: socket.socket,
    server: socket.socket,
    upstream: SplitResult | None,
) -> None:
    """Exactly one request, or a second could name a host that nothing has checked."""
    parts = urlsplit(request.target.decode())
    parts = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=parts.path or "/")
    headers = [(b"Host", parts.netloc.encode()), (b"Connection", b"close")]
    headers += (each for each in request.headers.raw_items() if each[0].lower() not in _FOR_THE_PROXY)
    if upstream and upstream.username:
        pair = unquote(f"{upstream.username}:{upstream.password or ''}").encode()
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(pair)))
    target = (parts if upstream else parts._replace(scheme="", netloc="")).geturl()
    outgoing = h11.Connection(h11.CLIENT)
    with suppress(h11.ProtocolError):
        server.sendall(outgoing.send(h11.Request(method=request.method, target=target, headers=headers)))
        if incoming.they_are_waiting_for_100_continue:
            client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        while isinstance(event := _next(incoming, client), h11.Data):
            server.sendall(outgoing.send(event))
        server.sendall(outgoing.send(h11.EndOfMessage()))
        _pour(server, client)


def _answer(client: socket.socket, status: int, words: str) -> None:
    """Of a tunnel that fails, most programs show only the status line."""
    text = " ".join(words.split()).encode("ascii", "replace")
    head = b"HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nConnection: close\r\n" % (status, text)
    client.sendall(head + b"Content-Length: %d\r\n\r\n%s\n" % (len(text) + 1, text))
