"""No answer is longer than a client passes on, and no agent overwrites what it was not shown."""

import base64
import json
import random

import pytest

from sharedosfs.agents.mcp.endpoint import MAX_ANSWER_BYTES
from sharedosfs.agents.tools.toolbox import Toolbox

LONG_FILES = {
    "lines": b"".join(b"line %d of the log\n" % number for number in range(5_000)),
    "fits only unescaped": b'"\t\\\n' * 8_000,
    "control characters": b"\x01" * 20_000,
    "one line": "é🦫".encode() * 12_000,
    "utf-16": ("Grüße\r\n" * 5_000).encode("utf-16"),
    "binary": random.Random(0).randbytes(60_000),
}


@pytest.fixture
def ask(local_world):
    local_world.grant("agent:a", "/", "*")
    tools = Toolbox(local_world.session("agent:a", guard="strict"), MAX_ANSWER_BYTES)

    def ask(tool, **arguments):
        result = tools.call(f"files_{tool}", arguments)
        answer = result.get("output") or result["error"]
        assert len(json.dumps(answer, ensure_ascii=False).encode()) <= MAX_ANSWER_BYTES
        return answer

    return ask


def is_refused(ask, path="Memory/a"):
    return ask("replace", path=path, content="short").get("code") == "version_conflict"


@pytest.mark.parametrize("kind", LONG_FILES)
def test_only_the_last_page_clears_the_guard(local_world, ask, kind):
    local_world.put("Memory/a", LONG_FILES[kind])
    seen, further = b"", {}
    while further is not None:
        assert is_refused(ask)
        page = ask("read", path="Memory/a", **further)
        content = page["content"]
        seen += content.encode() if isinstance(content, str) else base64.b64decode(content["base64"])
        name, _, number = page.get("next", "").rpartition(" ")[2].partition("=")
        further = {name: int(number)} if number else None
    assert seen == LONG_FILES[kind] and not is_refused(ask)


def test_parts_count_in_any_order_but_only_of_one_revision(local_world, ask):
    local_world.put("Memory/a", "1\n2\n3\n")
    ask("read", path="Memory/a", startLine=3)
    ask("read", path="Memory/a", endLine=1)
    assert "only in part" in ask("replace", path="Memory/a", content="")["message"]
    local_world.put("Memory/a", "4\n5\n6\n")
    ask("read", path="Memory/a", startLine=2, endLine=2)
    ask("edit", path="Memory/a", old="5", new="7")
    assert is_refused(ask)
    for line in (3, 1, 2, 2):
        ask("read", path="Memory/a", startLine=line, endLine=line)
    assert not is_refused(ask)


def test_a_part_of_its_own_earlier_work_does_not_clear_it_either(local_world, ask):
    ask("create", path="Memory/a", content="1\n2\n")
    later_run = Toolbox(local_world.session("agent:a", guard="strict"), MAX_ANSWER_BYTES)
    later_run.call("files_read", {"path": "Memory/a", "endLine": 1})
    assert later_run.call("files_replace", {"path": "Memory/a", "content": ""})["status"] == "failed"


def test_context_clears_it_only_for_what_the_answer_holds(local_world, ask):
    local_world.put("Memory/MEMORY.md", '"quoted"\t"words"\n' * 1_600)
    local_world.put("Memory/USER.md", "Short.\n")
    files = {each["path"]: each for each in ask("context", budget=100_000)["files"]}
    assert files["Memory/MEMORY.md"]["partial"] and len(files["Memory/MEMORY.md"]["text"]) > 10_000
    assert is_refused(ask, "Memory/MEMORY.md") and not is_refused(ask, "Memory/USER.md")


def test_every_other_answer_fits(local_world, ask):
    local_world.put("Wiki/wide.md", ("marmot " + '"' * 900 + "\n") * 250)
    for number in range(70):
        local_world.put(f"Wiki/{number}" + '"' * 240 + ".md", "marmot [[wide]]\n")
    answers = [
        ask("grep", path="Wiki/wide.md", pattern="marmot", contextAfter=100),
        ask("grep", path="Wiki", pattern="marmot"),
        ask("search", path="Wiki", query="marmot " + "é" * 3_000, mode="keyword", limit=100),
        ask("changes", path="Wiki", limit=1_000),
        ask("links", path="Wiki/wide.md"),
        ask("list", path="Wiki"),
    ]
    assert all(answer["truncated"] and answer["next"] for answer in answers)


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        ("- milk", "- eggs", "- milk\n- eggs\n"),
        ("- milk\n", "- eggs\n", "- milk\n- eggs\n"),
        ("", "- eggs", "- eggs\n"),
        ("\ufeff", "- eggs", "\ufeff- eggs\n"),
        ("- tea\r\n- milk", "- eggs\n- jam", "- tea\r\n- milk\r\n- eggs\r\n- jam\r\n"),
    ],
)
def test_append_with_line(world, before, content, after):
    world.put("Memory/list.md", before)
    world.grant("agent:a", "Memory/list.md", "append")
    tools = Toolbox(world.session("agent:a"))
    arguments = {"path": "Memory/list.md", "content": content, "line": True}
    assert (
        tools.call("files_append", arguments | {"expectedVersion": 9})["error"]["code"] == "version_conflict"
    )
    assert tools.call("files_append", arguments)["status"] == "succeeded"
    assert world.read("Memory/list.md") == after
