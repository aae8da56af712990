"""Asks a remote server for an actor's memory, before its client starts."""

import json

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from sharedosfs.errors import Unavailable
from sharedosfs.text.invisible import reveal

_SECONDS = 15


def fetch_context(url: str, token: str, project: str | None) -> str:
    """As the tool gives it, with each file's authors and unreviewed lines. Empty if there is nothing."""

    async def ask() -> object:
        with anyio.fail_after(_SECONDS):
            async with (
                httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
                Client(streamable_http_client(url, http_client=http)) as client,
            ):
                result = await client.call_tool("files_context", {"project": project} if project else {})
                return (result.structured_content or {}).get("files")

    try:
        files = anyio.run(ask)
    except Exception:  # The SDK wraps whatever the network raises, in groups.
        raise Unavailable(f"{url} did not answer, or refused the token") from None
    return reveal(json.dumps(files, ensure_ascii=False, indent=1)) if files else ""
