"""The MCP server, as the SDK's own client sees it."""

import os

import pytest
import trio

from tests.agents.clients import call, mcp_client
from tests.world import eventually


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_session(local_world, mode):
    world = local_world
    grant = world.grant("agent:scout", "Memory", "reader,create")
    world.put("Memory/long.md", "a line of the log\n" * 20_000)
    world.put("Wiki/hidden.md", "a line")
    for number in range(400):
        world.plain(f"Memory/note-{number:03}.md").write_text("")
    world.plain("Memory").joinpath(os.fsdecode(b"caf\xe9")).write_text("")

    async def main():
        async with mcp_client(world, "agent:scout", mode=mode) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            names = "list stat read search grep create links changes context"
            assert list(tools) == [f"files_{name}" for name in names.split()]
            assert tools["files_read"].annotations.read_only_hint

            for tool, arguments, code in [
                ("files_read", {"file": "x"}, "invalid_tool_arguments"),
                ("files_read", {"path": "Memory/../Wiki/hidden.md"}, "invalid_tool_arguments"),
                (
                    "files_create",
                    {"path": "Memory/big", "content": "x" * (17 << 20)},
                    "invalid_tool_arguments",
                ),
                ("files_read", {"path": "Wiki/hidden.md"}, "no_matching_grant"),
                ("files_read", {"path": "Memory/big"}, "not_found"),
                ("files_read", {"path": "Memory"}, "tool_execution_failed"),
                ("files_create", {"path": "Memory/long.md", "content": ""}, "already_exists"),
                ("files_delete", {"path": "Memory/long.md"}, "tool_unavailable"),
            ]:
                assert (await call(client, tool, **arguments))["error"]["code"] == code

            part = await call(client, "files_read", path="Memory/long.md")
            assert len(part["content"]) <= 48_000
            assert part["next"].endswith(f"startLine={part['content'].count(chr(10)) + 1}")
            first = await call(client, "files_list", path="Memory")
            assert first["next"].endswith(f"offset={len(first['entries'])}")
            rest = await call(client, "files_list", path="Memory", offset=len(first["entries"]))
            assert len({entry["path"] for entry in first["entries"] + rest["entries"]}) == 402
            found = await call(client, "files_search", path="/", query="line", mode="keyword")
            assert [hit["path"] for hit in found["results"]] == ["Memory/long.md"]
            eventually(
                lambda: (log := world.audit("agent:scout")) and log[-1].extra["tool"] == "files.search", 5
            )

            world.revoke(grant)
            assert (await call(client, "files_read", path="Memory/long.md"))["status"] == "denied"
            assert (await client.list_tools()).tools == []

    trio.run(main)


def test_two_clients_make_100_edits_to_one_file_at_once(world):
    world.put("Memory/list.md", "".join(f"<{number}>\n" for number in range(100)))
    answers, ready = [], []

    async def edit(client, number):
        answers.append(
            await call(client, "files_edit", path="Memory/list.md", old=f"<{number}>", new=f"{number}!")
        )

    async def agent(name, numbers):
        world.grant(name, "Memory", "editor")
        async with mcp_client(world, name) as client, trio.open_nursery() as edits:
            ready.append(name)
            while len(ready) < 2:
                await trio.sleep(0.01)
            for number in numbers:
                edits.start_soon(edit, client, number)

    async def main():
        async with trio.open_nursery() as agents:
            agents.start_soon(agent, "agent:a", range(0, 100, 2))
            agents.start_soon(agent, "agent:b", range(1, 100, 2))

    trio.run(main)
    assert sorted(answer.get("revision", 0) for answer in answers) == list(range(2, 102))
    wanted = "".join(f"{number}!\n" for number in range(100))
    assert world.read("Memory/list.md") == wanted
    if world.store.roots["Memory"].folder:
        assert world.plain("Memory/list.md").read_text() == wanted
