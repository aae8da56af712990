"""The tools, served to one MCP client on stdin and stdout."""

import os
import signal
from contextlib import ExitStack

import trio
from mcp.server.stdio import stdio_server

from sharedosfs.agents.mcp.endpoint import MAX_ANSWER_BYTES, WATCH_SECONDS, Endpoint, announce_changes
from sharedosfs.agents.tools.local_paths import LocalFolders
from sharedosfs.agents.tools.toolbox import Toolbox
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.upkeep import Upkeep, start_indexing, stop_indexing


def serve(session: Session, local_folders: LocalFolders, project: str | None) -> None:
    """Return when the client closes stdin."""
    with ExitStack() as cleanup:
        upkeep = Upkeep()
        cleanup.callback(upkeep.close)
        upkeep.add(session)
        start_indexing(session)
        cleanup.callback(stop_indexing, session)
        trio.run(_serve, session, Toolbox(session, MAX_ANSWER_BYTES, local_folders, project))


async def _serve(session: Session, toolbox: Toolbox) -> None:
    endpoint = Endpoint(session, toolbox, trio.to_thread.run_sync)

    async def leave(status: int) -> None:
        with trio.CancelScope(shield=True):
            try:
                await endpoint.close(session.close)
            finally:
                # The SDK's thread is blocked on stdin, and cannot be cancelled.
                os._exit(status)

    async def leave_on_signal() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGHUP, signal.SIGINT) as signals:
            async for number in signals:
                await leave(128 + number)

    async def watch() -> None:
        while True:
            await trio.sleep(WATCH_SECONDS)
            await announce_changes([endpoint], trio.to_thread.run_sync)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(leave_on_signal)
        nursery.start_soon(watch)
        try:
            async with stdio_server() as (incoming, outgoing):
                await endpoint.run(incoming, outgoing)
        except* ConnectionError:
            # The client has left without waiting for its answers.
            await leave(0)
        nursery.cancel_scope.cancel()
