"""Many agents through one HTTP server, beside one agent over stdio."""

import asyncio
import os
import random
import sys
import time
from contextlib import AsyncExitStack
from statistics import median

from mcp import Client, StdioServerParameters

from bench.rig import WORDS, Row, index_with_generated_vectors, megabytes, store_of, write_notes
from tests.agents.clients import call, http_client, http_server, new_token
from tests.world import eventually

AGENTS, NOTES = 100, 2_000
ROUNDS, TIMED_CALLS = 5, 200
LOG = "Memory/log.md"


def measure(folder):
    write_notes(folder / "notes", NOTES)
    with store_of(folder / "world", folder / "notes", grants=3, indexed=True) as world:
        world.put(LOG, "")
        world.put("Memory/timed.md", "")
        index_with_generated_vectors(world)
        # With the real home folder, which has the model.
        with http_server(world, env=dict(os.environ)) as server:
            yield from asyncio.run(compare(world, server))


async def compare(world, server):
    pid_file = world.folder / "stdio.pid"
    command = [
        sys.executable,
        "-m",
        "mountctl",
        "--store",
        str(world.store.folder),
        "mcp",
        "--as",
        "agent:scout",
    ]
    arguments = ["-c", 'echo $$ > "$0" && exec "$@"', str(pid_file), *command]
    async with (
        Client(StdioServerParameters(command="sh", args=arguments, env=dict(os.environ))) as stdio,
        http_client(server.url, new_token(world, "agent:scout")) as http,
    ):
        await work(stdio, "stdio")
        one_server = megabytes(int(pid_file.read_text()), "VmHWM")
        rows = [await race_call(stdio, http, name, tool, **given) for name, tool, given in CALLS]
    await crowd(world, server.url)
    work_done = f"Peak memory of a server for {AGENTS} agents at once, with no append lost"
    return [
        *rows,
        Row(work_done, megabytes(server.process.pid, "VmHWM"), "one stdio server", one_server, 3, "MB"),
    ]


CALLS = [
    ("Read a note", "files_read", {"path": "Wiki/0000/note-000000.md"}),
    ("Hybrid search", "files_search", {"path": "Wiki", "query": "garden budget meeting"}),
    ("Append a line", "files_append", {"path": "Memory/timed.md", "content": "A line.\n"}),
]


async def race_call(stdio, http, name, tool, **given):
    by_stdio, by_http = [], []
    for _ in range(TIMED_CALLS):
        for client, taken in ((stdio, by_stdio), (http, by_http)):
            start = time.perf_counter()
            result = await client.call_tool(tool, given)
            taken.append(time.perf_counter() - start)
            assert not result.is_error, result
    return Row(f"{name} over HTTP, one agent", median(by_http), "stdio", median(by_stdio), 2)


async def work(client, name):
    rng = random.Random(name)
    for number in range(ROUNDS):
        found = await call(client, "files_search", path="Wiki", query=" ".join(rng.sample(WORDS[:60], 3)))
        assert found["mode"] == "hybrid", found
        assert (await call(client, "files_read", path=found["results"][0]["path"]))["content"]
        assert (await call(client, "files_append", path=LOG, content=f"{name} {number}\n"))["revision"]


async def crowd(world, url):
    names = [f"agent:{number}" for number in range(AGENTS)]
    async with AsyncExitStack() as stack:
        clients = []
        for name in names:
            world.grant(name, "Wiki", "reader")
            world.grant(name, "Memory", "reader,append")
            clients.append(await stack.enter_async_context(http_client(url, new_token(world, name))))
        await asyncio.gather(*map(work, clients, names))
    wanted = [f"{name} {number}" for name in ("stdio", *names) for number in range(ROUNDS)]
    assert sorted(world.read(LOG).splitlines()) == sorted(wanted)

    def readers():
        return [record.actor for record in world.audit() if record.action == "read" and record.actor in names]

    eventually(lambda: sorted(readers()) == sorted(names * ROUNDS), 10)
