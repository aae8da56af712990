"""`MemoryTool` beside the SDK's own local tool, and under grants."""

import os
import random
import re

import pytest
from anthropic.lib.tools import ToolError
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool

import sharedosfs
from sharedosfs.integrations.anthropic import MemoryTool

LONG = bool(os.environ.get("SHAREDOSFS_LONG"))
NAMES = ("a.md", "b.md", "d", "e", "é f.md", ".dot")
PIECES = ("one", "two", "aa", "a", "\n", "\n", "\r\n", " ", "é", "\t", "x" * 700)


@pytest.fixture
def store(world):
    with sharedosfs.Store(world.store.folder) as opened:
        yield opened


def outcome(tool, **command):
    try:
        return tool.call(command)
    except ToolError as error:
        return f"failed: {error}"


def files_in(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def random_command(rng, existing):
    def path():
        if existing and rng.random() < 0.6:
            return f"/memories/{rng.choice(existing)}"
        return "/memories/" + "/".join(rng.choices(NAMES, k=rng.choice((1, 1, 2, 3))))

    def text(most):
        return "".join(rng.choices(PIECES, k=rng.randint(0, most)))

    odd = rng.choice(("/memories", "/memories/", "/memories/../a.md", "/memories/d/../a.md", "/a.md"))
    source, target = path(), path()
    return rng.choice(
        [
            {"command": "view", "path": path()},
            {"command": "view", "path": odd},
            {"command": "view", "path": path(), "view_range": [rng.randint(-1, 4), rng.randint(-2, 6)]},
            {"command": "create", "path": path(), "file_text": text(9)},
            {"command": "create", "path": target, "file_text": text(9)},
            {"command": "str_replace", "path": path(), "old_str": text(1), "new_str": text(3)},
            {"command": "insert", "path": path(), "insert_line": rng.randint(-1, 3), "insert_text": text(3)},
            {"command": "delete", "path": path()},
            # The SDK's tool makes the folders for a move into itself, and then fails.
            {"command": "rename", "old_path": source, "new_path": target}
            if not target.startswith(f"{source}/")
            else {"command": "view", "path": source},
        ]
    )


def without_folder_sizes(answer):
    """They depend on the disk."""
    return re.sub(r"(?m)^[\d.]+[BK](\t.*/$)|(?<=items:\n)[\d.]+[BK]", r"\1", answer)


@pytest.mark.parametrize("seed", range(20 if LONG else 1))
def test_it_answers_as_the_sdks_own_tool_does(world, store, tmp_path, seed):
    world.grant("agent:claude", "Memory/claude", "editor")
    ours = MemoryTool(store.as_actor("agent:claude"), "Memory/claude")
    theirs, rng = BetaLocalFilesystemMemoryTool(tmp_path / "theirs"), random.Random(seed)
    succeeded = set()
    for _ in range(600):
        command = random_command(rng, sorted(files_in(theirs.memory_root)))
        # A lone CR ends a line here, and not in the SDK's tool, so no command splits a CRLF.
        if command.get("old_str") == "\n" or command.get("insert_text", "").rstrip("\n").endswith("\r"):
            continue
        wanted = outcome(theirs, **command)
        assert without_folder_sizes(outcome(ours, **command)) == without_folder_sizes(wanted), command
        succeeded |= set() if wanted.startswith("failed") else {command["command"]}
    assert len(succeeded) == 6
    for name, content in files_in(theirs.memory_root).items():
        assert content is False or world.read(f"Memory/claude/{name}").encode() == content
    assert ours.clear_all_memory() == theirs.clear_all_memory() and world.names("Memory/claude") == []


@pytest.mark.plain_folders
def test_grants_decide_and_bad_commands_change_nothing(world, store):
    notes = {"a.md": "\ufeffone\r\n".encode(), "old.md": "un café crème, s'il vous plaît\n".encode("cp1252")}
    for name, content in (notes | {"Diary/day.md": b"walrus"}).items():
        world.put(f"Memory/{name}", content)
    world.grant("agent:claude", "Memory", "reader,replace", exclude=["Memory/Diary"])
    tool = MemoryTool(store.as_actor("agent:claude"))
    assert "Diary" not in outcome(tool, command="view", path="/memories")
    assert "café crème" in outcome(tool, command="view", path="/memories/old.md")
    for command, said in [
        ({"command": "view", "path": "/memories/Diary/day.md"}, "no grant"),
        ({"command": "view", "path": "/memories/../Wiki"}, "outside the root"),
        ({"command": "create", "path": "/memories/b.md", "file_text": ""}, "no grant for create"),
        ({"command": "delete", "path": "/memories/a.md"}, "no grant for delete"),
        ({"command": "rename", "old_path": "/memories/a.md", "new_path": "/memories/d/b.md"}, "no grant"),
        (
            {"command": "insert", "path": "/memories/old.md", "insert_line": 0, "insert_text": "榆"},
            "cannot hold '榆'",
        ),
        (
            {"command": "insert", "path": "/memories/a.md", "insert_line": "top", "insert_text": ""},
            "malformed",
        ),
        ({"command": "str_replace", "path": "/memories/a.md", "old_str": "one"}, "`new_str`"),
        ({"command": "view", "path": "/memories/a\0"}, "cannot be part of a path"),
        ({"command": "forget"}, "malformed"),
    ]:
        answer = outcome(tool, **command)
        assert answer.startswith("failed") and said in answer
    assert files_in(world.plain("Memory")) == notes | {"Diary": False, "Diary/day.md": b"walrus"}
    outcome(tool, command="insert", path="/memories/a.md", insert_line=0, insert_text="zero\r\n")
    assert (world.read("Memory/a.md"), world.stat("Memory/a.md").author) == (
        "\ufeffzero\r\none\r\n",
        "agent:claude",
    )


@pytest.mark.plain_folders
def test_the_sdks_own_tool_works_on_a_mount_without_delete(world):
    world.put("Memory/memories/a.md", "one\n")
    mount = world.agent("claude", "Memory", "reader,create,replace,append")
    tool = BetaLocalFilesystemMemoryTool(mount / "Memory")
    tool.call({"command": "str_replace", "path": "/memories/a.md", "old_str": "one", "new_str": "two"})
    tool.call({"command": "create", "path": "/memories/.kept", "file_text": "kept\n"})
    assert (world.read("Memory/memories/a.md"), world.read("Memory/memories/.kept")) == ("two\n", "kept\n")
    assert world.names("Memory/memories") == [".kept", "a.md"]
