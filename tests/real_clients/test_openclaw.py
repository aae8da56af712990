"""The recipe of docs/agents.md for OpenClaw."""

import json

from tests.agents.clients import mountctl
from tests.real_clients.scripted_model import Call, serving
from tests.real_clients.user import play

WORKSPACE = "/run/sharedosfs/files/Memory"


def test_it_loads_the_shared_memory_and_its_own_additions_wait(world):
    known = "Ann drinks her tea black.\n"
    world.put("Memory/MEMORY.md", known)
    mountctl(world, "connect", "generic", "Memory", "--as", "agent:openclaw")

    def script():
        yield Call("write", {"path": "MEMORY.md", "content": f"{known}Ann walks on Sundays.\n"})

    with serving(script()) as model:
        models = [{"id": "scripted", "name": "scripted"}]
        provider = {"baseUrl": model.url, "apiKey": "dummy", "api": "anthropic-messages", "models": models}
        settings = {
            "models": {"providers": {"local": provider}},
            "agents": {"defaults": {"model": "local/scripted", "skipBootstrap": True}},
        }
        (folder := world.folder / "home/.openclaw").mkdir()
        (folder / "openclaw.json").write_text(json.dumps(settings))
        line = [
            "mountctl",
            "--store",
            world.store.folder,
            "run",
            "--as",
            "agent:openclaw",
            "--config",
            folder,
        ]
        line += ["--allow-host", model.url.replace("127.0.0.1", "localhost"), "--"]
        line += [
            "env",
            f"OPENCLAW_WORKSPACE_DIR={WORKSPACE}",
            "openclaw",
            "agent",
            "--local",
            "--agent",
            "main",
        ]
        play(world, [*line, "--message", "Hello"], world.folder / "work", {}, model)
    assert known.strip() in model.prompt
    assert world.read("Memory/MEMORY.md") == known
    mountctl(world, "accept", "--path", "Memory/MEMORY.md")
    assert "Sundays" in world.read("Memory/MEMORY.md")
