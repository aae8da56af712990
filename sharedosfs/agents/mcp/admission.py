"""What an HTTP request must pass before it reaches a session: its host, its token and its size."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from urllib.parse import urlsplit

import anyio
from mcp import types
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from sharedosfs.admin.access import tokens
from sharedosfs.admin.access.tokens import Token
from sharedosfs.agents.mcp.channels import MAX_BODY_BYTES, Channel, Channels, Refusal
from sharedosfs.errors import SharedOSError
from sharedosfs.store.store import Store

PATH = "/mcp"
#: Requests under way, open streams included, and the bytes of their bodies.
MAX_REQUESTS_A_TOKEN, MAX_BYTES_A_TOKEN = 512, 2 * MAX_BODY_BYTES
#: The longest silence in a request or its answer, and the longest that a whole body may take.
STALL_SECONDS, BODY_SECONDS = 10, 300
_MAX_OPENING_BYTES = 1 << 20
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_VERIFYING_THREADS = 4


class Admission:
    """The server's ASGI application. `names` are the hosts that it answers to, beside its own addresses."""

    def __init__(self, store: Store, channels: Channels, names: Collection[str]) -> None:
        self._store, self._channels, self._names = store, channels, names
        # Its own, so that a refusal never waits for agents' calls.
        self._verifying = anyio.CapacityLimiter(_VERIFYING_THREADS)
        self._requests: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._check_host(request)
            if request.url.path.rstrip("/") != PATH:
                raise Refusal(HTTPStatus.NOT_FOUND, f"the server is at {PATH}")
            token = await self._verify(request)
            with self._counted(token, _declared_size(request)):
                body = await _read_body(request)
                await self._dispatch(request, token, body, send)
        except Refusal as refusal:
            await _response(refusal)(scope, receive, send)
        except ClientDisconnect:
            await _response(Refusal(HTTPStatus.BAD_REQUEST, "the request broke off"))(scope, receive, send)

    def _check_host(self, request: Request) -> None:
        """A web page can make a browser reach this server under a name that the page controls."""
        host = request.headers.get("host", "")
        own_address = request.scope["server"][0].removeprefix("::ffff:")
        if host_name(host) not in (*_LOOPBACK_NAMES, own_address, *self._names):
            message = "the server does not answer to this Host; start it with --allow-host NAME"
            raise Refusal(HTTPStatus.MISDIRECTED_REQUEST, message)
        for origin in request.headers.getlist("origin"):
            place = origin.partition("://")[2]
            if place.lower() != host.lower() and host_name(place) not in self._names:
                raise Refusal(HTTPStatus.FORBIDDEN, "the server takes no request from a page of this Origin")

    async def _verify(self, request: Request) -> Token:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            message = "send a token from `mountctl token create`, as `Authorization: Bearer TOKEN`"
            raise Refusal(HTTPStatus.UNAUTHORIZED, message)
        try:
            token = await anyio.to_thread.run_sync(
                tokens.verify, self._store, secret.strip(), limiter=self._verifying
            )
        except (SharedOSError, OSError):
            # The cause may name the database, and the caller is not known yet.
            raise Refusal(
                HTTPStatus.SERVICE_UNAVAILABLE, "the store cannot be reached; try again later"
            ) from None
        if token is None:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "the token is wrong, was revoked or has expired")
        return token

    @contextmanager
    def _counted(self, token: Token, size: int) -> Iterator[None]:
        if (
            self._requests[token.id] >= MAX_REQUESTS_A_TOKEN
            or self._bytes[token.id] + size > MAX_BYTES_A_TOKEN
        ):
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, "this token has too much under way; wait for answers")
        self._requests[token.id] += 1
        self._bytes[token.id] += size
        try:
            yield
        finally:
            self._requests[token.id] -= 1
            self._bytes[token.id] -= size

    async def _dispatch(self, request: Request, token: Token, body: bytes, send: Send) -> None:
        protocol = request.headers.get(MCP_PROTOCOL_VERSION_HEADER)
        if protocol is not None and protocol not in HANDSHAKE_PROTOCOL_VERSIONS:
            await _hand_over(self._channels.sessionless(token), request, body, send)
        elif (session_id := request.headers.get(MCP_SESSION_ID_HEADER)) is not None:
            channel = self._channels.find(token, session_id)
            await _hand_over(channel, request, body, send)
            if channel.transport and channel.transport.is_terminated:
                self._channels.end(channel)
        elif request.method == "POST" and _is_initialize(body):
            channel = self._channels.open_session(token)
            if await _hand_over(channel, request, body, send) != HTTPStatus.OK:
                self._channels.end(channel)
        else:
            message = "a request without an Mcp-Session-Id must be a POST of `initialize`, in JSON"
            raise Refusal(HTTPStatus.BAD_REQUEST, message)


def host_name(authority: str) -> str | None:
    """The name or address in `NAME[:PORT]`, in lower case. None if that is malformed."""
    with suppress(ValueError):
        parts = urlsplit(f"//{authority}")
        if parts.netloc == authority and "@" not in authority and parts.port != 0:
            return parts.hostname
    return None


def _declared_size(request: Request) -> int:
    """A body that comes in chunks may reach any size, so it counts as a share of the largest."""
    if "transfer-encoding" in request.headers:
        return MAX_BODY_BYTES // 8
    size = int(request.headers.get("content-length", 0))
    if size > MAX_BODY_BYTES:
        raise _too_large()
    return size


def _too_large() -> Refusal:
    message = f"a request has at most {MAX_BODY_BYTES >> 20} MiB; write a large file in parts, by appending"
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


async def _read_body(request: Request) -> bytes:
    body, last_moment = bytearray(), anyio.current_time() + BODY_SECONDS
    with anyio.move_on_after(STALL_SECONDS) as patience:
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                raise _too_large()
            patience.deadline = min(anyio.current_time() + STALL_SECONDS, last_moment)
        return bytes(body)
    raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "the request's body came too slowly")


def _is_initialize(body: bytes) -> bool:
    with suppress(ValueError, RecursionError, AttributeError):
        return len(body) <= _MAX_OPENING_BYTES and json.loads(body).get("method") == "initialize"
    return False


async def _hand_over(channel: Channel, request: Request, body: bytes, send: Send) -> int | None:
    """Let the channel answer a request whose body has been read. Returns the status that it gave."""
    unread: list[Message] = [{"type": "http.request", "body": body}]
    status = None

    async def replay() -> Message:
        return unread.pop() if unread else await request.receive()

    async def note_status(message: Message) -> None:
        nonlocal status
        status = message.get("status", status)
        await send(message)

    await channel.handle(request.scope, replay, note_status)
    return status


def _response(refusal: Refusal) -> JSONResponse:
    error = {"code": types.INVALID_REQUEST, "message": str(refusal)}
    headers = {
        HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": 'Bearer realm="sharedosfs"'},
        HTTPStatus.REQUEST_TIMEOUT: {"Connection": "close"},
    }
    return JSONResponse(
        {"jsonrpc": "2.0", "id": None, "error": error}, refusal.status, headers.get(refusal.status)
    )
