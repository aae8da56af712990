"""What one real client remembers reaches another once the owner has accepted it."""

import re
from itertools import permutations

import pytest

from tests.agents.clients import mountctl
from tests.real_clients.drivers import ClaudeCode, Codex, Opencode
from tests.real_clients.scripted_model import serving
from tests.real_clients.user import SECRET, play, tool

HERE, EVERYWHERE = "The shop deploys on Tuesdays.", "Ann drinks her tea black."


def nothing():
    yield from ()


@pytest.fixture
def start(world):
    """Launches a client in a project with a script, and returns the first request that it makes."""
    mountctl(world, "hide", "tag:private")
    world.put("Memory/USER.md", f"#private\n{SECRET}\n")
    with serving(None) as model:

        def launch(client, project, script=nothing):
            (folder := world.folder / project).mkdir(exist_ok=True)
            env = client.point_at(model.url, world.folder / "home")
            model.start(script())
            line = ["mountctl", "--store", world.store.folder, "launch", client.name, "--", *client.headless]
            play(world, line, folder, env, model)
            return model.prompt

        yield launch
    assert not any(SECRET in request for request in model.requests)


@pytest.mark.parametrize(
    ("first", "second"),
    list(permutations([ClaudeCode(), Codex(), Opencode()], 2)),
    ids=lambda each: each.name,
)
def test_a_fact_goes_from_one_client_to_another(world, start, first, second):
    def remember():
        yield from tool("remember", text=HERE)
        yield from tool("remember", text=EVERYWHERE, scope="everywhere")

    for client in (first, second):
        mountctl(world, "connect", client.name, "Memory", "V")
    start(first, "shop", remember)
    assert HERE in (prompt := start(first, "shop")) and EVERYWHERE in prompt
    assert HERE not in (prompt := start(second, "shop")) and EVERYWHERE not in prompt
    mountctl(world, "accept", "--path", "Memory")
    assert HERE in (prompt := start(second, "shop")) and f"agent:{first.name}" in prompt
    assert HERE not in (prompt := start(second, "blog")) and EVERYWHERE in prompt


def test_claude_code_keeps_what_it_knew_of_each_project_and_goes_on_remembering_there(world, start):
    claude, facts = ClaudeCode(), {"shop": HERE, "blog": "The blog is built with Hugo."}
    for project, fact in facts.items():
        folder = (
            world.folder / "home/.claude/projects" / re.sub(r"[^a-zA-Z0-9]", "-", str(world.folder / project))
        )
        (folder / "memory").mkdir(parents=True)
        (folder / "memory/MEMORY.md").write_text(f"- {fact}\n")
    for client in (claude, Codex()):
        mountctl(world, "connect", client.name, "Memory")
    for project, fact in facts.items():
        prompt = start(claude, project)
        assert [each for each in facts.values() if each in prompt] == [fact]
        assert f"/run/sharedosfs/files/Memory/projects/{project}" in prompt

    def note_a_topic():
        yield claude.write(
            "/run/sharedosfs/files/Memory/projects/shop/stock.md", "Stock is counted in May.\n"
        )

    start(claude, "shop", note_a_topic)
    assert HERE not in start(Codex(), "shop")
    mountctl(world, "accept", "--path", "Memory")
    assert HERE in start(Codex(), "shop")
    assert world.read("Memory/projects/shop/stock.md") == "Stock is counted in May.\n"
