"""The MCP server, as the SDK's own client sees it."""

import json
import os
import subprocess

import pytest
import trio
from mcp import types

from tests.agents.clients import call, command_line, environment, mcp_client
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
            names = "list stat read search grep create links changes context review remember request"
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
            assert len(json.dumps(part)) <= 36_000
            assert part["next"].endswith(f"startLine={part['content'].count(chr(10)) + 1}")
            page = await call(client, "files_list", path="Memory")
            entries = page["entries"]
            while "next" in page:
                assert page["next"].endswith(f"offset={len(entries)}")
                page = await call(client, "files_list", path="Memory", offset=len(entries))
                entries = entries + page["entries"]
            assert len({entry["path"] for entry in entries}) == 402 > len(page["entries"])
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


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_agent_that_starts_with_no_tools_hears_of_a_grant(local_world, mode):
    async def main():
        heard = trio.Event()

        async def listen(message):
            if isinstance(message, types.ToolListChangedNotification):
                heard.set()

        async with mcp_client(local_world, "agent:new", mode=mode, message_handler=listen) as client:
            assert (await client.list_tools()).tools == []
            with trio.fail_after(30):
                if mode == "legacy":
                    local_world.grant("agent:new", "Wiki", "list")
                    await heard.wait()
                else:
                    async with client.listen(tools_list_changed=True) as changes:
                        local_world.grant("agent:new", "Wiki", "list")
                        await anext(aiter(changes))
            assert [tool.name for tool in (await client.list_tools()).tools] == [
                "files_list",
                "files_request",
            ]

    trio.run(main)


def test_paths_of_the_agents_own_tools_and_geminis_extra_key_are_taken(local_world):
    world = local_world
    world.put("Memory/a.md", "a")
    world.put("Wiki/hidden.md", "hidden")
    mount = world.agent("scout", "Memory", "editor")

    async def main():
        async with mcp_client(world, "agent:scout") as client:
            for path in (mount / "Memory/a.md", world.plain("Memory/a.md"), "/Memory/a.md"):
                answer = await call(client, "files_read", path=str(path), wait_for_previous=True)
                assert (answer["path"], answer["content"]) == ("Memory/a.md", "a")
            for path in (world.plain("Wiki/hidden.md"), mount / "Memory/../Wiki/hidden.md", "/etc/passwd"):
                assert (await call(client, "files_read", path=str(path)))["status"] == "denied"
            assert len((await call(client, "files_list", path=str(mount)))["entries"]) == 1
            moved = await call(client, "files_move", path="Memory/a.md", to=str(mount / "Memory/b.md"))
            assert moved["path"] == "Memory/b.md"

    trio.run(main)


def test_the_server_ends_quietly_when_its_client_leaves(local_world):
    local_world.grant("agent:scout", "Memory", "reader")
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    line = command_line(local_world, "mcp", "--as", "agent:scout")
    with subprocess.Popen(line, env=environment(local_world), text=True, **pipes) as server:
        server.stdout.close()
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        print(json.dumps(message), file=server.stdin, flush=True)
        server.stdin.close()
        assert (server.wait(60), server.stderr.read()) == (0, "")
