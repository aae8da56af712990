"""The MCP sessions of the HTTP server. Each has a gateway session, and so a stale-save guard, of its own."""

import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.streamable_http import StreamableHTTPServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.types import ASGIApp, Receive, Scope, Send

from sharedosfs.admin.access import tokens
from sharedosfs.admin.access.tokens import Token
from sharedosfs.agents.mcp.endpoint import MAX_ANSWER_BYTES, WATCH_SECONDS, Endpoint, announce_changes
from sharedosfs.agents.sandbox.relay import ROOT
from sharedosfs.agents.tools.toolbox import Toolbox
from sharedosfs.errors import SharedOSError
from sharedosfs.gateway.session import audit_buffer
from sharedosfs.gateway.session.guard import default_guard
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.upkeep import Upkeep
from sharedosfs.store.store import Store

MAX_SESSIONS, MAX_SESSIONS_A_TOKEN = 2_048, 128
#: Content of 16 MiB grows when it is written as JSON.
MAX_BODY_BYTES = 64 << 20
IDLE_SECONDS = 24 * 3600
#: Many clients exit without ending their session. At a limit, one that has been idle this long makes room.
ABANDONED_SECONDS = 60
_THREADS, _THREADS_A_TOKEN = 16, 4

_log = logging.getLogger(__name__)


class Refusal(Exception):
    """A request that is answered with this status, and goes no further."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Channel:
    """One MCP session. One with no id takes its token's requests of protocol 2026-07-28, which has none."""

    def __init__(self, token: Token, session_id: str | None) -> None:
        self.token, self.session_id = token, session_id
        self.endpoint: Endpoint | None = None
        self.transport: StreamableHTTPServerTransport | None = None
        self.app: ASGIApp | None = None
        self.opened, self.ended = anyio.Event(), anyio.Event()
        self._requests = 0
        self._used_at = time.monotonic()

    def idle_seconds(self) -> float:
        return 0 if self._requests else time.monotonic() - self._used_at

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._requests += 1
        try:
            await self.opened.wait()
            if self.app is None:
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the store cannot be reached; try again later")
            await self.app(scope, receive, send)
        finally:
            self._requests -= 1
            self._used_at = time.monotonic()


class _Holder:
    """What one token has open."""

    def __init__(self) -> None:
        self.channels: dict[str | None, Channel] = {}
        #: So that one agent's slow calls cannot take every thread.
        self.threads = anyio.Semaphore(_THREADS_A_TOKEN)


class Channels:
    """All that are open, by token. A token can reach no other's, whatever id it names."""

    def __init__(self, store: Store, upkeep: Upkeep, tasks: TaskGroup) -> None:
        self._store, self._upkeep, self._tasks = store, upkeep, tasks
        self._holders: dict[str, _Holder] = {}
        self._threads = anyio.CapacityLimiter(_THREADS)

    def find(self, token: Token, session_id: str) -> Channel:
        holder = self._holders.get(token.id)
        if holder is None or session_id not in holder.channels:
            raise Refusal(HTTPStatus.NOT_FOUND, "there is no such session; initialize a new one")
        return holder.channels[session_id]

    def open_session(self, token: Token) -> Channel:
        return self._open(Channel(token, secrets.token_hex(16)))

    def sessionless(self, token: Token) -> Channel:
        holder = self._holders.get(token.id)
        return (holder and holder.channels.get(None)) or self._open(Channel(token, None))

    def end(self, channel: Channel) -> None:
        if channel.ended.is_set():
            return
        channel.ended.set()
        holder = self._holders[channel.token.id]
        del holder.channels[channel.session_id]
        if not holder.channels:
            del self._holders[channel.token.id]

    def end_streams(self) -> None:
        """Close what clients keep open to hear of changes. Calls under way still get their answers."""
        for channel in self._all():
            if channel.endpoint:
                channel.endpoint.end_subscriptions()
            if channel.transport:
                channel.transport.close_standalone_sse_stream()

    def end_all(self) -> None:
        for channel in self._all():
            self.end(channel)

    async def watch(self) -> None:
        """For ever: end channels that are idle or whose token has ended, and announce changes of tools."""
        while True:
            await anyio.sleep(WATCH_SECONDS)
            if channels := self._all():
                with suppress(SharedOSError, OSError):
                    live = await anyio.to_thread.run_sync(self._live_tokens)
                    for channel in channels:
                        if channel.token.id not in live or channel.idle_seconds() > IDLE_SECONDS:
                            self.end(channel)
                    endpoints = (channel.endpoint for channel in self._all() if channel.endpoint)
                    await announce_changes(endpoints, anyio.to_thread.run_sync)

    def _live_tokens(self) -> set[str]:
        now = self._store.now_ms()
        return {token.id for token in tokens.list_tokens(self._store) if not token.has_expired(now)}

    def _all(self) -> list[Channel]:
        return [channel for holder in self._holders.values() for channel in holder.channels.values()]

    def _open(self, channel: Channel) -> Channel:
        holder = self._holders.get(channel.token.id) or _Holder()
        if len(holder.channels) >= MAX_SESSIONS_A_TOKEN and not self._make_room(
            list(holder.channels.values())
        ):
            message = (
                f"a token has at most {MAX_SESSIONS_A_TOKEN} sessions; end one, or try again in a minute"
            )
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, message)
        if len(everyone := self._all()) >= MAX_SESSIONS and not self._make_room(everyone):
            message = f"the server has its limit of {MAX_SESSIONS:,} sessions; try again in a minute"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, message)
        self._holders[channel.token.id] = holder
        holder.channels[channel.session_id] = channel
        self._tasks.start_soon(self._keep, channel, holder)
        return channel

    def _make_room(self, among: list[Channel]) -> bool:
        idlest = max(among, key=Channel.idle_seconds)
        if idlest.idle_seconds() < ABANDONED_SECONDS:
            return False
        self.end(idlest)
        return True

    async def _keep(self, channel: Channel, holder: _Holder) -> None:
        """A channel's whole life. No failure in it may reach the others."""

        async def in_thread(work: Callable[[], Any]) -> Any:
            audit_buffer.caller.set(audit_buffer.THIS_PROCESS._replace(extra={"tokenId": channel.token.id}))
            async with holder.threads:
                return await anyio.to_thread.run_sync(work, limiter=self._threads)

        def open_endpoint() -> tuple[Session, Endpoint]:
            token = channel.token
            session = Session(
                self._store,
                token.actor,
                token.purpose,
                guard=default_guard(token.actor),
                run=os.urandom(6).hex(),
            )
            endpoint = Endpoint(session, Toolbox(session, MAX_ANSWER_BYTES, lambda: {ROOT: ()}), in_thread)
            self._upkeep.add(session)
            return session, endpoint

        try:
            session, endpoint = await in_thread(open_endpoint)
            try:
                carrying = self._with_session if channel.session_id else _without_session
                async with carrying(channel, endpoint) as channel.app:
                    channel.endpoint = endpoint
                    channel.opened.set()
                    await channel.ended.wait()
            finally:
                with anyio.CancelScope(shield=True):
                    await endpoint.close(partial(self._upkeep.remove, session))
        except SharedOSError as error:
            _log.warning("a session of %s failed: %s", channel.token.actor, error)
        except Exception:
            _log.exception("a session of %s failed", channel.token.actor)
        finally:
            channel.app = None
            channel.opened.set()
            self.end(channel)

    @asynccontextmanager
    async def _with_session(self, channel: Channel, endpoint: Endpoint) -> AsyncIterator[ASGIApp]:
        transport = StreamableHTTPServerTransport(channel.session_id, is_json_response_enabled=True)

        async def answer(task_status: TaskStatus[None]) -> None:
            async with transport.connect() as (incoming, outgoing):
                task_status.started()
                await endpoint.run(incoming, outgoing)
            self.end(channel)

        async with anyio.create_task_group() as answering:
            await answering.start(answer)
            channel.transport = transport
            yield transport.handle_request
            await transport.terminate()


@asynccontextmanager
async def _without_session(_: Channel, endpoint: Endpoint) -> AsyncIterator[ASGIApp]:
    async def discover(*_: ServerRequestContext[Any] | object) -> types.DiscoverResult:
        # Without sessions, a token's clients share a guard. So one that can choose is told to open a session.
        return types.DiscoverResult(
            supported_versions=list(HANDSHAKE_PROTOCOL_VERSIONS),
            capabilities=types.ServerCapabilities(tools=types.ToolsCapability(list_changed=True)),
        )

    endpoint.server.add_request_handler("server/discover", types.RequestParams, discover)
    manager = StreamableHTTPSessionManager(
        endpoint.server, json_response=True, stateless=True, max_request_body_size=MAX_BODY_BYTES
    )
    async with manager.run():
        yield manager.handle_request
