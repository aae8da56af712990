"""`Backend` beside the framework's own `FilesystemBackend`, and under grants."""

import os
import random
from dataclasses import asdict

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend, filesystem
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import sharedosfs
from sharedosfs.integrations.deepagents import Backend

LONG = bool(os.environ.get("SHAREDOSFS_LONG"))
NAMES = ("a.md", "b.txt", "d", "e", "é f.md", ".dot")
PIECES = ("one", "One", "two", "aa", "a", "\n", "\n", " ", "é", "a.b")
GLOBS = ("*", "*.md", "**/*.md", "d/*", "/*.{md,txt}", "d/**", ".*", "../*")


@pytest.fixture
def store(world):
    with sharedosfs.Store(world.store.folder) as opened:
        yield opened


def random_call(rng, root):
    existing = sorted(f"/{path.relative_to(root)}" for path in root.rglob("*"))

    def path():
        if existing and rng.random() < 0.6:
            return rng.choice(existing)
        return "/" + "/".join(rng.choices(NAMES, k=rng.choice((1, 1, 2, 3))))

    def text(most, least=0):
        return "".join(rng.choices(PIECES, k=rng.randint(least, most)))

    folder = rng.choice([None, "/", "/absent", *(each for each in existing if (root / each[1:]).is_dir())])
    return rng.choice(
        [
            ("ls", (rng.choice(("/", path())),)),
            ("read", (path(),)),
            ("read", (path(), rng.randint(-1, 3), rng.randint(0, 3))),
            ("read", ("/p.png",)),
            ("write", (path(), text(9))),
            ("write", (path(), text(9))),
            ("edit", (path(), text(1), text(3), rng.random() < 0.5)),
            ("delete", (path(),)),
            ("glob", (rng.choice(GLOBS), rng.choice((folder, path())))),
            ("grep", (text(2, 1).replace("\n", "o"), folder, rng.choice((None, *GLOBS)))),
            ("upload_files", ([(path(), text(5).encode()), ("/p.png", b"\x89PNG\0\xff")],)),
            ("download_files", ([path(), path()],)),
        ]
    )


def comparable(result):
    """Without times, the order of a folder's files, or the system's own words for an error."""
    if isinstance(result, list):
        return result
    fields = asdict(result)
    for key in fields.keys() & {"entries", "matches"}:
        for item in fields[key] or ():
            item["modified_at"] = bool(item.get("modified_at"))
        fields[key] = fields[key] and sorted(fields[key], key=lambda item: item["path"])
    if (fields["error"] or "").startswith(("Error writing file", "Error editing file")):
        fields["error"] = fields["error"].partition("': ")[0]
    return fields


@pytest.mark.parametrize("seed", range(20 if LONG else 1))
def test_it_answers_as_the_frameworks_own_backend_does(world, store, tmp_path, monkeypatch, seed):
    # Where it finds ripgrep, its answers depend on that program's version and ignore files.
    monkeypatch.setattr(filesystem, "_resolve_ripgrep_path", lambda: None)
    world.grant("agent:deep", "Workspace", "editor")
    (root := tmp_path / "theirs").mkdir()
    ours, theirs = Backend(store.as_actor("agent:deep"), "Workspace"), FilesystemBackend(root)
    rng, succeeded = random.Random(seed), set()
    for _ in range(600):
        name, arguments = random_call(rng, root)
        wanted = getattr(theirs, name)(*arguments)
        assert comparable(getattr(ours, name)(*arguments)) == comparable(wanted), (name, arguments)
        succeeded |= set() if getattr(wanted, "error", None) else {name}
    assert len(succeeded) == 9
    for file in filter(os.path.isfile, root.rglob("*")):
        assert ours.download_files([str(file.relative_to(root))])[0].content == file.read_bytes()


@pytest.mark.plain_folders
def test_grants_and_the_guard_decide(world, store):
    world.put("Wiki/log.md", "".join(f"line {number}\r\n" for number in range(30)))
    world.put("Wiki/Diary/day.md", "line of the walrus")
    world.put("Wiki/many.txt", "line\n" * 1_100)
    world.put("Wiki/z.md", "line")
    world.grant("agent:deep", "Wiki", "reader,replace", exclude=["Wiki/Diary"])
    backend = Backend(store.as_actor("agent:deep"))
    assert [entry["path"] for entry in backend.ls("/").entries] == ["/Wiki/"]
    assert [match["path"] for match in backend.glob("*.md").matches] == ["/Wiki/log.md", "/Wiki/z.md"]
    assert len(backend.grep("line", glob="*.md").matches) == 31 and backend.grep("line").truncated
    assert len(backend.grep("line", "/Wiki/log.md", max_count=2).matches) == 2
    assert backend.download_files(["/Wiki/Diary/day.md"])[0].error == "permission_denied"
    assert backend.read("/Wiki/../Raw/a.md").error and backend.write("/Wiki/new.md", "").error

    assert backend.edit("/Wiki/log.md", "line 1\nline 2\n", "one\n").occurrences == 1
    assert world.read("Wiki/log.md").startswith("line 0\r\none\r\nline 3\r\n")
    assert backend.read("/Wiki/log.md", limit=20).next_offset == 20
    assert "only in part" in backend.write("/Wiki/log.md", "short").error
    backend.read("/Wiki/log.md", offset=20)
    assert backend.write("/Wiki/log.md", "short").error is None


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


@pytest.mark.parametrize("text", [f"{'word ' * 40}\n" * 500, "word " * 20_000], ids=["lines", "one line"])
def test_what_the_framework_would_cut_is_not_overwritten(local_world, text):
    local_world.put("Memory/long.md", text)
    local_world.grant("agent:deep", "Memory", "editor")
    calls = [
        {"name": "read_file", "args": {"file_path": "/Memory/long.md", "limit": 2000}, "id": "1"},
        {"name": "write_file", "args": {"file_path": "/Memory/long.md", "content": "Short."}, "id": "2"},
    ]
    model = Scripted(
        messages=iter([*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("Done.")])
    )
    with sharedosfs.Store(local_world.store.folder) as store:
        agent = create_deep_agent(model, backend=Backend(store.as_actor("agent:deep")))
        assert "only in part" in agent.invoke({"messages": "Shorten."})["messages"][-2].content
    assert local_world.read("Memory/long.md") == text


@pytest.mark.plain_folders
def test_an_agent_of_the_framework_works_through_it(world, store):
    calls = [
        {"name": "write_file", "args": {"file_path": "/Memory/plan.md", "content": "Dig.\n"}, "id": "1"},
        {"name": "grep", "args": {"pattern": "Dig"}, "id": "2"},
    ]
    model = Scripted(
        messages=iter([*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("Done.")])
    )
    world.grant("agent:deep", "Memory", "editor")
    agent = create_deep_agent(model, backend=Backend(store.as_actor("agent:deep")))
    assert "/Memory/plan.md" in agent.invoke({"messages": "Plan."})["messages"][-2].content
    assert (world.read("Memory/plan.md"), world.stat("Memory/plan.md").author) == ("Dig.\n", "agent:deep")
