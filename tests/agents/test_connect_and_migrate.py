import json
import shlex
import tomllib

import pytest
import trio
from mcp import Client, StdioServerParameters

from sharedosfs.admin.access.grants import list_grants
from sharedosfs.agents.memory import migration
from sharedosfs.errors import InvalidInput
from sharedosfs.policy.wire import grant_from_json
from tests.agents.clients import call, environment, mountctl

OTHER_JSON = '\ufeff{\r\n\t"theme": "café",\r\n\t"mcpServers": {"other": {"command": "x"}}\r\n}\r\n'
OTHER_TOML = (
    '# Mine.\nmodel = "m"\n\n[mcp_servers.other]\ncommand = "x"  # Keep.\n\n[tui]\nanimations = false\n'
)


def granted(world):
    return [each.grant for each in list_grants(world.store)][1:]


@pytest.mark.parametrize(
    ("client", "name"),
    [
        ("claude-code", ".mcp.json"),
        ("codex", "home/.codex/config.toml"),
        ("gemini", "home/.gemini/settings.json"),
        ("cursor", "home/.cursor/mcp.json"),
    ],
)
def test_connect_writes_only_when_told_and_keeps_the_rest(local_world, client, name):
    file, is_toml = local_world.folder / name, name.endswith("toml")
    file.parent.mkdir(parents=True, exist_ok=True)
    before = (OTHER_TOML if is_toml else OTHER_JSON).encode()
    file.write_bytes(before)
    file.chmod(0o600)
    said = mountctl(local_world, "connect", client).stdout
    assert file.read_bytes() == before
    line = shlex.split(next(line for line in said.splitlines() if line.startswith("mountctl")))
    starting = ["run", "--as", "agent:cursor", "--config"] if client == "cursor" else ["launch", client]
    assert line[3:7] == starting and "files_context" in said
    mountctl(local_world, "connect", client, "Memory", "--write")
    text = file.read_text()
    config = tomllib.loads(text) if is_toml else json.loads(text)
    ours = config["mcp_servers" if is_toml else "mcpServers"].pop("sharedosfs")
    assert ours["args"][-3:] == ["mcp", "--as", f"agent:{client}"]
    assert not is_toml or config.pop("mcp_optional_startup_grace_ms") > 5_000
    assert config == (tomllib.loads(OTHER_TOML) if is_toml else json.loads(before))
    assert "# Keep." in text if is_toml else b'\r\n\t"theme": "caf\xc3\xa9"' in file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600 and len(granted(local_world)) == 1


def test_the_printed_server_serves_what_was_granted(local_world):
    for path in ("Wiki/a.md", "Wiki/Diary/b.md"):
        local_world.put(path, "x")
    arguments = ("generic", "Wiki", "--actions", "reader", "--except", "Wiki/Diary", "--json")
    server = json.loads(mountctl(local_world, "connect", *arguments).stdout)["server"]

    async def main():
        async with Client(StdioServerParameters(**server, env=environment(local_world))) as client:
            return await call(client, "files_list", path="Wiki")

    assert [entry["path"] for entry in trio.run(main)["entries"]] == ["Wiki/a.md"]


@pytest.mark.parametrize(
    ("content", "more"),
    [
        ('{ // mine\n"a": 1}', ()),
        ('{"mcpServers": []}', ()),
        ("{}", ("Wiki", "Nowhere")),
        ("{}", ("--except", "Wiki/a")),
    ],
)
def test_connect_changes_nothing_on_bad_input(local_world, content, more):
    file = local_world.folder / ".mcp.json"
    file.write_text(content)
    mountctl(local_world, "connect", "claude-code", "--write", *more, status=2)
    assert file.read_text() == content and not granted(local_world)


def test_connect_warns_when_an_earlier_grant_defeats_an_exclusion(local_world):
    wider = local_world.grant("agent:codex", "/", "reader")
    said = mountctl(local_world, "connect", "codex", "Wiki", "--except", "Wiki/Diary").stderr
    assert f"mountctl revoke {wider}" in said and said.count("still reaches") == 1


def old_grant(name, namespace, path, actions, scope="descendants", **more):
    return {
        "id": name,
        "namespaceId": "default",
        "subject": {"kind": "agent", "agentId": "old"},
        "issuer": {"kind": "human", "userId": "owner"},
        "capabilities": [
            {"resource": {"namespace": namespace, "path": path}, "actions": actions, "scope": scope}
        ],
        "constraints": {},
        "issuedAt": "2020-01-01T00:00:00Z",
        **more,
    }


def migrate(world, grants, *options, **how):
    (world.folder / "old.json").write_text(
        grants if isinstance(grants, str) else json.dumps(grants), "utf-8-sig"
    )
    return mountctl(world, "migrate", "old.json", *options, **how)


def child_of(parent, namespace, path):
    return old_grant(
        "child",
        namespace,
        path,
        ["write"],
        subject={"kind": "agent", "agentId": "helper"},
        issuer={"kind": "agent", "agentId": "old"},
        constraints={"delegationDepth": 0},
        delegation={"parentGrantId": parent, "depth": 0, "chain": [parent]},
    )


PARENT = old_grant("m", "memory", ["Self"], ["read", "write"], constraints={"delegationDepth": 1})


def test_migrate_maps_roots_and_write_and_never_adds_delete(local_world):
    grants = [PARENT, child_of("m", "memory", ["Self", "a.md"]), old_grant("w", "workspace", [], ["*"])]
    migrate(local_world, grants, "--write-as", "create,append", "--dry-run")
    assert not granted(local_world)
    migrate(local_world, grants, "--write-as", "create,append")
    assert [
        (each.resource.path, each.actions) for grant in granted(local_world) for each in grant.capabilities
    ] == [
        (("Memory", "Self"), ("read", "create", "append")),
        (("Memory", "Self", "a.md"), ("create", "append")),
        (("Workspace",), ("list", "stat", "read", "search", "grep", "create", "append")),
    ]
    mountctl(local_world, "check", "agent:helper", "Memory/Self/a.md", "append")


@pytest.mark.parametrize(
    ("bad", "write_as", "said"),
    [
        (PARENT | {"id": "n"}, None, "say what writing becomes"),
        (PARENT | {"id": "n"}, "create,delete", "can only become"),
        (old_grant("c", "calendar", [], ["read"]), "append", "'calendar'"),
        (old_grant("f", "memory", [], ["forget"]), "append", "'forget'"),
        (child_of("m", "memory", []), "append", "capability_not_within_parent"),
        ("[{", "append", "not valid JSON"),
    ],
)
def test_a_file_that_cannot_be_migrated_changes_nothing(local_world, bad, write_as, said):
    options = ("--write-as", write_as) if write_as else ()
    assert (
        said
        in migrate(local_world, bad if isinstance(bad, str) else [PARENT, bad], *options, status=2).stderr
    )
    assert not granted(local_world)


@pytest.mark.parametrize(
    "wider",
    [
        old_grant("g", "files", ["Memory", "a"], ["read"]),
        old_grant("g", "files", ["Memory"], ["read"], "exact"),
        old_grant("g", "files", ["Memory", "a"], ["read", "delete"], "exact"),
        old_grant("g", "files", ["Memory", "a"], ["read"], "exact"),
    ],
    ids=["scope", "path", "action", "purpose"],
)
def test_the_comparison_catches_each_way_of_widening(wider, request):
    limit = {"purposes": ["one"]} if "purpose" in request.node.name else {}
    old = grant_from_json(old_grant("g", "memory", ["a"], ["read"], "exact", constraints=limit))
    with pytest.raises(InvalidInput, match="would widen"):
        migration.compare([old], [grant_from_json(wider)], (), {"memory": "Memory"}, (), 1_700_000_000_000)
