"""Ways of reaching a test's store from outside its process."""

import json
import os
import select
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from sharedosfs.admin.access import tokens
from sharedosfs.policy.addresses import parse_address


def command_line(world, *arguments):
    return [sys.executable, "-m", "mountctl", "--store", str(world.store.folder), *map(str, arguments)]


def environment(world, **more):
    """With a home of its own, so that no test sees or changes the real one."""
    home = world.folder / "home"
    home.mkdir(exist_ok=True)
    kept = {
        name: value for name, value in os.environ.items() if name not in ("CODEX_HOME", "CLAUDE_CONFIG_DIR")
    }
    return {**kept, "HOME": str(home), "HF_HUB_OFFLINE": "1", "LC_ALL": "C.UTF-8", **more}


def mountctl(world, *arguments, status=0, stdin="", cwd=None, env=None):
    done = subprocess.run(
        command_line(world, *arguments),
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd or world.folder,
        env=environment(world, **(env or {})),
        timeout=90,
    )
    assert status in (None, done.returncode), done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


@asynccontextmanager
async def mcp_client(world, actor, *, prefix=(), **options):
    program, *arguments = [*prefix, *command_line(world, "mcp", "--as", actor)]
    server = StdioServerParameters(command=program, args=arguments, env=environment(world), cwd="/")
    async with Client(server, **options) as client:
        yield client


class HttpServer(NamedTuple):
    url: str
    process: subprocess.Popen
    log: object


@contextmanager
def http_server(world, *options, address="0", limits=None, env=None):
    """`limits` gives other values to the server's constants, as in {"channels.MAX_SESSIONS": 2}."""
    line = command_line(world, "mcp", "--http", address, *options)
    if limits:
        changes = "".join(f"{name} = {value!r}; " for name, value in limits.items())
        imports = "from sharedosfs.agents.mcp import admission, channels, listener"
        line[1:3] = ["-c", f"{imports}; {changes}import mountctl.__main__"]
    log = world.folder / "http.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            line, stdout=subprocess.PIPE, stderr=errors, text=True, env=env or environment(world)
        ) as server,
    ):
        try:
            assert select.select([server.stdout], [], [], 60)[0], "the server did not start"
            url = server.stdout.readline().strip()
            assert url, log.read_text()
            yield HttpServer(url, server, log)
            server.terminate()
            assert server.wait(30) == 0, log.read_text()
        finally:
            server.kill()
    assert "Traceback" not in log.read_text() and tokens.PREFIX not in log.read_text(), log.read_text()


def new_token(world, actor, **options):
    return tokens.create(world.store, parse_address(actor), **options).secret


@asynccontextmanager
async def http_client(url, token, *, verify=False, **options):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, verify=verify, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    answer = json.loads(result.content[0].text)
    assert answer == result.structured_content
    assert result.is_error == ("error" in answer)
    return answer
