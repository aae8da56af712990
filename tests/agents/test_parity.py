"""The same calls get the same decisions and audit records through every adapter."""

import os
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

import sharedosfs
from sharedosfs.admin.audit import audit_log
from sharedosfs.policy.addresses import parse_address
from tests.agents.clients import call, http_client, http_server, mcp_client, mountctl, new_token

ACTOR = "agent:scout"
# The action, its path, and the grant that allows it.
CALLS = [
    ("list", "Memory", "Memory"),
    ("read", "Memory/a.md", "Memory"),
    ("replace", "Memory/a.md", "Memory"),
    ("append", "Memory/a.md", "Memory"),
    ("create", "Memory/b.md", "Memory"),
    ("delete", "Memory/b.md", "Memory"),
    ("grep", "Wiki", "Wiki"),
    ("read", "Wiki/w.md", "Wiki"),
    ("replace", "Wiki/w.md", None),
    ("append", "Wiki/w.md", None),
    ("create", "Wiki/x.md", None),
    ("delete", "Wiki/w.md", None),
    ("read", "Raw/r.md", None),
    ("grep", "Raw", None),
]
WRITES = ("create", "replace", "append")


@asynccontextmanager
async def through_mount(world):
    mount = world.mount(ACTOR)

    async def attempt(action, path):
        file = mount / path
        try:
            if action in WRITES:
                with file.open({"create": "x", "replace": "w", "append": "a"}[action]) as opened:
                    opened.write(action)
            elif action == "grep":
                (file / ".grep/old").read_text()
            else:
                {"list": os.listdir, "read": type(file).read_text, "delete": os.unlink}[action](file)
        except PermissionError:
            return False
        return True

    yield attempt
    mount.unmount()


@asynccontextmanager
async def through_cli(world):
    async def attempt(action, path):
        words = {"list": ["ls"], "grep": ["grep", "old"]}.get(action, [action])
        return {0: True, 3: False}[
            mountctl(world, *words, path, "--as", ACTOR, stdin=action, status=None).returncode
        ]

    yield attempt


async def call_tool(client, action, path):
    more = {"content": action} if action in WRITES else {"pattern": "old"} if action == "grep" else {}
    answer = await call(client, f"files_{action}", path=path, **more)
    return {None: True, "denied": False}[answer.get("status")]


@asynccontextmanager
async def through_mcp(world):
    async with mcp_client(world, ACTOR) as client:
        yield partial(call_tool, client)


@asynccontextmanager
async def through_http(world):
    with http_server(world) as server:
        async with http_client(server.url, new_token(world, ACTOR)) as client:
            yield partial(call_tool, client)


@asynccontextmanager
async def through_api(world):
    with sharedosfs.Store(world.store.folder) as store:
        actor = store.as_actor(ACTOR)

        async def attempt(action, path):
            arguments = (path, action) if action in WRITES else ("old", path) if action == "grep" else (path,)
            try:
                getattr(actor, action)(*arguments)
            except sharedosfs.Denied:
                return False
            return True

        yield attempt


@pytest.mark.parametrize("adapter", [through_mount, through_cli, through_mcp, through_http, through_api])
def test_same_decisions_and_audit_records(local_world, adapter):
    world = local_world
    for path in ("Memory/a.md", "Wiki/w.md", "Raw/r.md"):
        world.put(path, "old\n")
    given = {"Memory": "editor", "Wiki": "reader", "Raw": "list,stat"}
    grants = {root: world.grant(ACTOR, root, actions) for root, actions in given.items()}

    async def main():
        async with adapter(world) as attempt:
            return [await attempt(action, path) for action, path, _ in CALLS]

    assert trio.run(main) == [root is not None for _, _, root in CALLS]
    assert (world.read("Memory/a.md"), world.read("Wiki/w.md")) == ("replaceappend", "old\n")

    def logged(*types):
        return [
            (
                each["action"],
                "/".join(each["resource"]["path"]),
                each["outcome"],
                each.get("grantId") or each["reason"],
            )
            for each in audit_log.events(world.store, actor=parse_address(ACTOR))
            if each["type"] in types
        ]

    def wanted(outcome):
        return [
            (action, path, *((outcome, grants[root]) if root else ("denied", "no_matching_grant")))
            for action, path, root in CALLS
        ]

    assert logged("authorization.checked") == wanted("allowed")
    assert logged("resource.invoked", "tool.invoked") == wanted("succeeded")
