"""The tools as SharedOS defines them, called through the Python API."""

import base64
import random
import subprocess
import sys
import unicodedata

import jsonschema
import pytest

import sharedosfs
from sharedosfs.admin.audit import audit_log
from sharedosfs.agents.tools.toolbox import TOOLS, Toolbox
from sharedosfs.policy.addresses import parse_address
from tests.world import eventually


@pytest.fixture
def store(local_world):
    local_world.drop_model()
    with sharedosfs.Store(local_world.store.folder) as opened:
        yield opened


@pytest.fixture
def scout(local_world, store):
    local_world.grant("agent:scout", "Memory", "*")
    local_world.put("Memory/a.md", "one\ntwo [[b]]\n")
    local_world.put("Wiki/hidden.md", "two\n")
    return store.as_actor("agent:scout")


def output(actor, tool, **arguments):
    result = actor.call(f"files.{tool}", arguments)
    assert result["status"] == "succeeded", result
    return result["output"]


def error(actor, tool, **arguments):
    result = actor.call(f"files.{tool}", arguments)
    return result["status"], result["error"]["code"]


def test_the_package_exports_only_the_api_and_imports_nothing_until_used():
    errors = [
        "AlreadyExists",
        "Conflict",
        "Denied",
        "InvalidInput",
        "NotFound",
        "SharedOSError",
        "Unavailable",
    ]
    assert dir(sharedosfs) == sorted([*errors, "Actor", "Store"]) == sorted(sharedosfs.__all__)
    assert all(issubclass(getattr(sharedosfs, name), sharedosfs.SharedOSError) for name in errors)
    probe = "import sys; old = set(sys.modules); import sharedosfs; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == ["sharedosfs"]


def test_the_typed_api(scout, store):
    assert scout.create(["Memory", "new", "b.md"], "walrus\n").revision == 1
    scout.append("Memory/new/b.md", b"seal\n", expect=1)
    snapshot = scout.snapshot_create("Memory", "before")
    scout.edit("Memory/new/b.md", "seal", "otter")
    assert scout.read("Memory/new/b.md", revision=2) == b"walrus\nseal\n"
    assert [hit["path"] for hit in scout.search("otter").results] == ["Memory/new/b.md"]
    assert [match["path"] for match in scout.grep("TWO").matches] == ["Memory/a.md"]
    assert scout.links("Memory/a.md").outgoing[0]["path"] == "Memory/new/b.md"
    assert scout.snapshot_restore("Memory", snapshot.id).restored == ["Memory/new/b.md"]
    assert scout.restore("Memory/new/b.md", 1).revision == len(scout.log("Memory/new/b.md")) == 5
    scout.move("Memory/new/b.md", "Memory/b.md")
    scout.delete("Memory/new")
    assert [info.path for info in scout.list("Memory")] == ["Memory/a.md", "Memory/b.md"]
    assert scout.changes(by="agent:scout")[-1].operation == "delete"
    for kind, attempt in {
        sharedosfs.Denied: lambda: scout.read("Wiki/hidden.md"),
        sharedosfs.Conflict: lambda: scout.replace("Memory/a.md", "unread"),
        sharedosfs.NotFound: lambda: scout.stat("Memory/absent"),
        sharedosfs.AlreadyExists: lambda: scout.create("Memory/a.md", ""),
        sharedosfs.InvalidInput: lambda: scout.read("Memory/../Wiki/hidden.md"),
        sharedosfs.Unavailable: lambda: (store.close(), scout.list()),
    }.items():
        with pytest.raises(kind):
            attempt()


def test_every_tool_with_sharedos_arguments(scout):
    file = ["Memory", "b.md"]
    made = output(scout, "create", path=file, content={"any": ["JSON"]}, metadata={"k": 1})
    assert (made["path"], made["revision"]) == ("Memory/b.md", 1) and made["id"]
    assert output(scout, "read", path=file)["content"] == '{"any": ["JSON"]}\n'
    assert output(scout, "replace", path=file, content="Fern\n", expectedVersion=" 1 ")["revision"] == 2
    snapshot = output(scout, "snapshot.create", path=["Memory"], label="then")["snapshotId"]
    assert output(scout, "append", path=file, content="moss\n", expectedVersion=2)["revision"] == 3
    (match,) = output(scout, "grep", path=[], pattern="f.rn", mode="regex", contextAfter=1)["matches"]
    assert (match["text"], match["after"], match["revision"]) == ("Fern", ["moss"], 3)
    assert output(scout, "grep", path=[], pattern="f.rn")["matches"] == []
    assert output(scout, "search", path=[], query="moss", limit=1)["results"][0]["id"] == made["id"]
    assert output(scout, "links", path=file)["incoming"][0]["path"] == "Memory/a.md"
    assert output(scout, "changes", path="/", since="2020-01-01")["changes"][0]["operation"] == "append"
    assert output(scout, "snapshot.list", path=["Memory"], limit=1)["snapshots"][0]["label"] == "then"
    version = output(scout, "stat", path=["Memory"])["version"]
    restored = output(
        scout, "snapshot.restore", path=["Memory"], snapshotId=snapshot, expectedVersion=version
    )
    assert [(each["path"], each["revision"]) for each in restored["restored"]] == [("Memory/b.md", 4)]
    assert output(scout, "move", path=file, to="Memory/MEMORY.md")["id"] == made["id"]
    assert output(scout, "context")["files"][0]["text"] == "Fern\n"
    assert [each["path"] for each in output(scout, "list", path=[])["entries"]] == ["Memory"]
    assert output(scout, "delete", path="Memory/MEMORY.md")["deleted"]


def test_only_usable_tools_are_listed_and_listing_spends_no_use(local_world, store):
    local_world.put("Wiki/a.md", "x")
    local_world.grant("agent:once", "Wiki", "read", max_uses=1)
    once = store.as_actor("agent:once")
    assert [tool["name"] for tool in once.tools()] == ["files.read", "files.context", "files.request"]
    assert error(once, "read", path="Wiki/absent.md") == ("failed", "not_found")
    assert once.tools() == []
    assert error(once, "read", path="Wiki/a.md") == ("denied", "tool_unavailable")
    everything = store.as_actor("human:owner").tools()
    assert len(everything) == 20
    for tool in everything:
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])


def test_a_call_is_tested_in_sharedos_order_and_audited(local_world, store):
    local_world.grant("agent:narrow", "Memory/a.md", "stat")
    actor = store.as_actor("agent:narrow")
    codes = [
        actor.call("files.absent", {"bad": 1}, trace_id="other"),
        actor.call("files.read", {"bad": 1}, trace_id=actor.trace_id),
        actor.call("files.stat", {"path": ["Wiki"], "bad": 1}),
        actor.call("files.stat", {"path": ["Memory"]}, call_id="c4"),
    ]
    wanted = ["trace_mismatch", "tool_unavailable", "invalid_tool_arguments", "no_matching_grant"]
    assert [result["error"]["code"] for result in codes] == wanted
    assert [result["status"] for result in codes] == ["denied", "denied", "failed", "denied"]
    eventually(lambda: len(local_world.audit("agent:narrow")) == 4, 5)
    events = audit_log.events(local_world.store, actor=parse_address("agent:narrow"))
    assert [event["reason"] for event in events if event["type"] == "tool.invoked"] == wanted
    assert [event["type"] for event in events].count("authorization.checked") == 1
    assert (events[-1]["tool"], events[-1]["operationId"]) == ("files.stat", "c4")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("create", {"path": [], "content": ""}),
        ("create", {"path": ["Memory", "..", "x"], "content": ""}),
        ("create", {"path": ["Memory", "a/b"], "content": ""}),
        ("create", {"path": ["x"] * 65, "content": ""}),
        ("create", {"path": "Memory/x"}),
        ("create", {"path": "Memory/x", "content": {"base64": "@@"}}),
        ("create", {"path": "Memory/x", "content": "\ud800"}),
        ("append", {"path": "Memory/a.md", "content": "x", "expectedVersion": True}),
        ("delete", {"path": "Memory/a.md", "recursive": "yes"}),
        ("search", {"path": "/", "query": "  "}),
        ("search", {"path": "/", "query": "x", "limit": 101}),
        ("grep", {"path": "/", "pattern": "(", "mode": "regex"}),
        ("edit", {"path": "Memory/a.md", "old": "o", "new": ""}),
        ("edit", {"path": "Memory/a.md", "old": "absent", "new": ""}),
    ],
)
def test_bad_arguments_are_audited_and_change_nothing(local_world, store, scout, tool, arguments):
    before = scout.stat("Memory").version
    assert error(scout, tool, **arguments) == ("failed", "invalid_tool_arguments")
    assert scout.stat("Memory").version == before
    store.close()
    assert [record.outcome for record in local_world.audit("agent:scout")].count("failed") == 1


def test_no_arguments_break_a_tool(scout, caplog):
    chance = random.Random(5)
    values = [
        None,
        True,
        0,
        -1,
        3,
        1.5,
        10**30,
        float("nan"),
        "",
        "x",
        "\0",
        "\udc80",
        "²",
        [],
        [1],
        [[]],
        {},
    ]
    values += [{"base64": 1}, "Memory", "Memory/a.md", "/", "regex", "agent:x", "9" * 200]
    for _ in range(1500):
        name, tool = chance.choice(list(TOOLS.items()))
        wanted = [key for key, each in tool.arguments.items() if each.required or chance.random() < 0.4]
        arguments = {key: chance.choice(values) for key in wanted} | {"path": chance.choice(values[-6:-3])}
        assert scout.call(name, arguments)["status"] in ("succeeded", "failed", "denied")
    assert not caplog.records, caplog.text


def test_the_stale_save_guard(local_world, scout):
    file = "Memory/a.md"
    assert error(scout, "replace", path=file, content="x") == ("failed", "version_conflict")
    output(scout, "edit", path=file, old="one", new="1")
    assert error(scout, "replace", path=file, content="x") == ("failed", "version_conflict")
    output(scout, "read", path=file)
    output(scout, "edit", path=file, old="two", new="2")
    output(scout, "replace", path=file, content="mine")
    local_world.put(file, "theirs")
    assert error(scout, "replace", path=file, content="x") == ("failed", "version_conflict")
    assert error(scout, "append", path=file, content="x", expectedVersion="v1") == (
        "failed",
        "version_conflict",
    )
    assert local_world.read(file) == "theirs"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"k=V\r\nz\r\n", "V", "$$ \\1", b"k=$$ \\1\r\nz\r\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny", b"x\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"\xef\xbb\xbfa\r\nb\nc", "b\nc", "d\ne", b"\xef\xbb\xbfa\r\nd\ne"),
        (b"caf\xe9 V", "V", "W", b"caf\xe9 W"),
        ("e\u0301te\u0301!".encode(), "\xe9t\xe9", "summer", b"summer!"),
        (b"aaa", "aa", "b", None),
        (b"caf\xe9 V", "V", "\xe9", b"caf\xe9 \xe9"),
        (b"caf\xe9 V", "V", "\u6986", None),
    ],
)
def test_an_edit_is_literal_and_leaves_other_bytes(local_world, scout, before, old, new, after):
    local_world.put("Memory/e.md", before)
    result = scout.call("files_edit", {"path": "Memory/e.md", "old": old, "new": new})
    assert result["status"] == ("succeeded" if after else "failed")
    assert local_world.plain("Memory/e.md").read_bytes() == (after or before)


def test_an_edit_tells_nothing_to_an_actor_that_cannot_read(local_world, store):
    local_world.put("Wiki/a.md", "secret")
    local_world.grant("agent:blind", "Wiki", "replace")
    local_world.grant("agent:blind", "Raw", "read")
    blind = store.as_actor("agent:blind")
    answers = [blind.call("files.edit", {"path": "Wiki/a.md", "old": old, "new": ""}) for old in ("sec", "x")]
    assert answers[0]["error"] == answers[1]["error"] and answers[0]["status"] == "denied"


def test_a_twin_in_another_unicode_form_is_suggested_only_if_visible(local_world, scout):
    for root in ("Memory", "Wiki"):
        local_world.put(unicodedata.normalize("NFD", f"{root}/été.md"), "x")
    said = [scout.call("files.read", {"path": f"{root}/été.md"})["error"] for root in ("Memory", "Wiki")]
    assert "did you mean Memory/e\u0301te\u0301.md" in said[0]["message"]
    assert "did you mean" not in said[1]["message"]


@pytest.mark.parametrize("kind", ["lines", "one line", "binary", "cp1252"])
def test_following_next_gives_the_whole_file(local_world, kind):
    content = {
        "lines": "".join(f"línea {n}\r\n" for n in range(500)).encode() + b"end",
        "one line": "仓库".encode() * 900,
        "binary": random.Random(1).randbytes(4000),
        "cp1252": "Un café très sucré.\n".encode("cp1252") * 200,
    }[kind]
    local_world.put("Wiki/f", content)
    tools, arguments, got = Toolbox(local_world.owner, 1000), {}, b""
    while True:
        answer = tools.call("files.read", {"path": "Wiki/f", **arguments})["output"]
        part = answer["content"]
        got += part.encode() if isinstance(part, str) else base64.b64decode(part["base64"])
        if "next" not in answer:
            break
        name, value = answer["next"].split()[-1].split("=")
        arguments = {name: int(value)}
    assert got == content and arguments


def test_a_range_of_lines(local_world, scout):
    local_world.put("Memory/n.md", "1\n2\n3\n4")
    ranges = [{"startLine": 2, "endLine": 3}, {"endLine": 1}, {"startLine": 4}, {"startLine": 9}]
    assert [output(scout, "read", path="Memory/n.md", **each)["content"] for each in ranges] == [
        "2\n3\n",
        "1\n",
        "4",
        "",
    ]


def test_a_move_lists_the_links_that_it_breaks_or_updates_them(local_world, scout):
    output(scout, "create", path="Memory/b.md", content="bee")
    moved = output(scout, "move", path="Memory/b.md", to="Memory/c.md", updateLinks=True)
    assert (moved["updatedLinks"], local_world.read("Memory/a.md")) == (["Memory/a.md"], "one\ntwo [[c]]\n")
    assert scout.move("Memory/c.md", "Memory/d.md", update_links=True).links.updated == ["Memory/a.md"]
    moved = output(scout, "move", path="Memory/d.md", to="Memory/e.md")
    assert moved["brokenLinks"] == [{"path": "Memory/a.md", "line": 2, "target": "d", "reason": ""}]
