"""`launch`, `disconnect` and `connect --url`, with stand-ins for the clients of tests/real_clients."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import trio

from sharedosfs.admin.access import grants
from sharedosfs.agents.sandbox.home import Copier
from sharedosfs.agents.sandbox.terms import Copy
from tests.agents.clients import call, command_line, mcp_client, mountctl
from tests.rules.vault import secret
from tests.sandbox.rig import write
from tests.world import World

MOUNT = "/run/sharedosfs/files"
TOKEN = "sharedosfs_" + "5a" * 32
URL = "https://notes.invalid:8765/mcp"
STAND_IN = f"""#!{sys.executable}
import json, os, pathlib, sys
state = pathlib.Path.home() / f".{{os.path.basename(sys.argv[0])}}"
files = {{path.name: path.read_text() for path in state.rglob("*") if path.is_file()}}
for option, _, file in (each.partition("=") for each in sys.argv):
    if option == "--append-system-prompt-file":
        files["prompt"] = pathlib.Path(file).read_text()
print(json.dumps({{"arguments": sys.argv[1:], "environment": dict(os.environ), "files": files}}))
"""


@pytest.fixture
def user(place):
    """A store beside a home folder and the stand-ins."""
    with World.on("local", place) as world:
        world.drop_model()
        for name in ("bin", "home"):
            (world.folder / name).mkdir()
        for program in ("claude", "codex", "gemini"):
            (world.folder / "bin" / program).write_text(STAND_IN)
            (world.folder / "bin" / program).chmod(0o755)
        yield world


def launch(world, *arguments, cwd=None, env=None):
    path = f"{world.folder / 'bin'}:{os.environ['PATH']}"
    done = mountctl(world, "launch", *arguments, cwd=cwd, env={"PATH": path, **(env or {})})
    return json.loads(done.stdout) | {"said": done.stderr}


def inside(world, script, *options, **how):
    return mountctl(world, "run", "--as", "agent:other", *options, "--", "sh", "-c", script, **how).stdout


def live(world):
    return [each.grant.id for each in grants.list_grants(world.store)[1:] if each.state == "live"]


def options_of(seen):
    return dict(each.split("=", 1) for each in seen["arguments"] if "=" in each)


def test_claude_code_is_given_its_server_folders_and_memory(user):
    write(user.folder / "home/.claude.json", '{"theme": "dark", "projects": {"/other": {"history": ["x"]}}}')
    write(user.folder / "home/.claude/projects/other/transcript.jsonl", "an old talk")
    write(user.folder / "app/README", "")
    user.put("Memory/Agents/MEMORY.md", "- The owner likes tea.\n")
    mountctl(user, "connect", "claude-code", "Wiki", "Memory/Agents", "--as", "agent:a b")
    own = ("--settings", '{"model": "m"}', "--append-system-prompt", "Be brief.", "-p", "--as is")
    seen = launch(user, "claude-code", "--as", "agent:a b", "--", *own, cwd=user.folder / "app")
    options, settings = options_of(seen), json.loads(options_of(seen)["--settings"])
    assert seen["arguments"][-2:] == ["-p", "--as is"] and f"Edit(/{MOUNT}/**)" in options["--allowedTools"]
    assert json.loads(options["--mcp-config"])["mcpServers"]["sharedosfs"]["args"][-1] == "agent:a b"
    assert (settings["model"], settings["autoMemoryDirectory"]) == (
        "m",
        f"{MOUNT}/Memory/Agents/projects/app",
    )
    for words in ("Be brief.", "Wiki, Memory/Agents", "/run/sharedosfs/README", "The owner likes tea."):
        assert words in seen["files"]["prompt"]
    assert '"dark"' in seen["files"]["from-owner.json"]
    assert "/other" not in json.dumps(seen["files"]) and "transcript.jsonl" not in seen["files"]


def test_settings_come_afresh_and_a_link_into_a_root_leads_to_the_mount(user):
    home = user.folder / "home"
    user.put("Wiki/rules.md", "Shoes off.")
    user.put("Wiki/diary.md", "walrus")
    settings = write(user.folder / "dotfiles/settings.json", '{"theme": "dark"}')
    write(home / ".claude/skills/old/SKILL.md", "old")
    (home / ".claude/settings.json").symlink_to(settings)
    (home / ".claude/CLAUDE.md").symlink_to(user.plain("Wiki/rules.md"))
    (home / ".claude/skills/diary.md").symlink_to(user.plain("Wiki/diary.md"))
    mountctl(user, "connect", "claude-code", "Wiki", "--except", "Wiki/diary.md")
    first = launch(user, "claude-code")["files"]
    assert (first["CLAUDE.md"], first["SKILL.md"]) == ("Shoes off.", "old") and "diary.md" not in first
    settings.write_text('{"theme": "light"}')
    shutil.rmtree(home / ".claude/skills")
    second = launch(user, "claude-code")["files"]
    assert "light" in second["settings.json"] and "SKILL.md" not in second


def test_only_the_clients_own_keys_stay(user):
    mountctl(user, "connect", "codex")
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GH_TOKEN", "NPM_TOKEN", "EDITOR"), "x")
    assert keys.keys() & launch(user, "codex", "--env", "NPM_TOKEN", env=keys)["environment"].keys() == {
        "OPENAI_API_KEY",
        "NPM_TOKEN",
        "EDITOR",
    }
    assert "ANTHROPIC_API_KEY=x" in (given := inside(user, "env", env=keys)) and "_TOKEN=x" not in given


def test_the_first_launch_brings_in_each_projects_memory_but_nothing_private(user):
    mountctl(user, "hide", "tag:private")
    user.put("Wiki/diary.md", f"#private\n{secret(1)}")
    mountctl(user, "connect", "claude-code")
    mountctl(user, "connect", "codex")
    shop, other_shop = (write(user.folder / name / "README", "").parent for name in ("a/shop", "b/shop"))
    memories = {
        shop: {"MEMORY.md": "- Uses pnpm.\n", "pay.md": "#private salary", "copy.md": secret(1)},
        other_shop: {"MEMORY.md": "- Uses cargo.\n"},
    }
    for project, files in memories.items():
        for name, text in files.items():
            write(
                user.folder / "home/.claude/projects" / re.sub(r"\W|_", "-", str(project)) / "memory" / name,
                text,
            )
    first, second = (launch(user, "claude-code", cwd=project) for project in memories)
    assert "pnpm" in first["files"]["prompt"] and "cargo" not in first["files"]["prompt"]
    assert "cargo" in second["files"]["prompt"] and "pnpm" not in second["files"]["prompt"]
    assert "pay.md: " in first["said"] and "copy.md: it has the text of Wiki/diary.md" in first["said"]
    assert "pnpm" not in launch(user, "codex", cwd=shop)["files"]["config.toml"]
    waiting = json.loads(mountctl(user, "review", "--json").stdout)
    assert [(each["state"], each["path"][-9:]) for each in waiting] == [("held", "MEMORY.md")] * 2
    mountctl(user, "accept", "--path", "Memory")
    loaded = launch(user, "codex", cwd=shop)["files"]["config.toml"]
    assert "pnpm" in loaded and "agent:claude-code" in loaded and "cargo" not in loaded
    assert "Brought in" not in launch(user, "claude-code", cwd=shop)["said"]


def test_codex_keeps_its_instructions_and_drops_a_stale_server(user):
    config = write(user.folder / "home/.codex/config.toml", 'developer_instructions = "Say \\"hi\\"."\n')
    mountctl(user, "connect", "codex", "--as", "agent:earlier", "--write")
    mountctl(user, "connect", "codex")
    seen = launch(user, "codex")
    settings = tomllib.loads("\n".join(each.removeprefix("--config=") for each in seen["arguments"]))
    instructions = tomllib.loads(seen["files"]["config.toml"])["developer_instructions"]
    assert instructions.startswith('Say "hi".\n\nYou share notes')
    assert settings["sandbox_mode"] == "danger-full-access"
    server = settings["mcp_servers"]["sharedosfs"]
    assert server["required"] and server["args"][-1] == "agent:codex"
    assert "agent:earlier" not in seen["files"]["config.toml"] and "agent:earlier" in config.read_text()


def test_gemini_gets_an_extension_in_its_own_copy(user):
    mountctl(user, "connect", "gemini")
    seen = launch(user, "gemini")
    assert seen["arguments"] == [f"--include-directories={MOUNT}"] and MOUNT in seen["files"]["GEMINI.md"]
    assert "sharedosfs" in json.loads(seen["files"]["gemini-extension.json"])["mcpServers"]
    assert not (user.folder / "home/.gemini").exists()


def test_launch_says_what_is_missing(user):
    found = {"PATH": f"{user.folder / 'bin'}:{os.environ['PATH']}"}
    assert (
        "npm install -g @openai/codex"
        in mountctl(user, "launch", "codex", env={"PATH": "/none"}, status=1).stderr
    )
    assert "mountctl connect codex" in mountctl(user, "launch", "codex", env=found, status=3).stderr
    assert "--url" in mountctl(user, "launch", "codex", "--remote", env=found, status=1).stderr


def test_the_server_is_found_in_the_sandbox_with_a_cleaned_environment(user):
    user.grant("agent:codex", "Memory", "reader")
    user.put("Memory/a.md", "a")

    async def main():
        cleaning = command_line(user, "run", "--as", "agent:codex", "--", "env", "-i")
        async with mcp_client(user, "agent:codex", prefix=cleaning) as client:
            assert (await call(client, "files_read", path=f"{MOUNT}/Memory/a.md"))["content"] == "a"

    trio.run(main)


def test_disconnect_takes_back_what_connect_did_and_no_more(local_world):
    world = local_world
    before = '# Mine.\nmodel = "m"\n\n[mcp_servers.other]\ncommand = "x"\n'
    config = write(world.folder / "home/.codex/config.toml", before)
    by_hand = world.grant("agent:codex", "Raw", "reader")
    mountctl(world, "connect", "codex", "Wiki", "Memory", "--write")
    mountctl(world, "connect", "claude-code", "--write")
    assert "mountctl revoke --actor agent:codex" in mountctl(world, "disconnect", "codex").stderr
    assert config.read_text().strip() == before.strip()
    mountctl(world, "disconnect", "claude-code", cwd="/")
    assert live(world) == [by_hand] and not (world.folder / ".mcp.json").exists()
    assert "is not connected" in mountctl(world, "disconnect", "codex", status=1).stderr
    mountctl(world, "disconnect", "generic", "--as", "human:owner", status=1)
    assert live(world) == [by_hand] and world.names("Memory") == []


def test_a_remote_servers_token_reaches_its_client_and_no_other_agent(user):
    mountctl(user, "connect", "codex", "--write")
    typed = f"\ufeffBearer {TOKEN}\r\n"
    done = mountctl(
        user, "connect", "codex", "--url", URL.removesuffix("/mcp"), "--write", "--json", stdin=typed
    )
    file, config = Path(json.loads(done.stdout)["tokenFile"]), user.folder / "home/.codex/config.toml"
    entry = tomllib.loads(config.read_text())["mcp_servers"]["sharedosfs"]
    assert entry["url"] == URL and "command" not in entry
    assert TOKEN in file.read_text() and file.stat().st_mode & 0o777 == 0o600
    assert TOKEN not in done.stdout + done.stderr + config.read_text()

    seen = launch(user, "codex", "--remote")
    assert seen.pop("environment")["SHAREDOSFS_TOKEN"] == TOKEN and TOKEN not in json.dumps(seen)
    assert TOKEN not in inside(user, f"cat {file}; env", env={"SHAREDOSFS_TOKEN": TOKEN})
    mountctl(user, "disconnect", "codex")
    assert not file.exists() and not config.exists() and live(user) == []


def test_a_remote_client_needs_no_store(user):
    nowhere = ("--store", user.folder / "none")
    mountctl(user, "connect", "gemini", "--url", URL, *nowhere, env={"SHAREDOSFS_TOKEN": TOKEN})
    seen = launch(user, "gemini", *nowhere)
    assert seen["environment"]["SHAREDOSFS_TOKEN"] == TOKEN and URL in seen["files"]["gemini-extension.json"]
    mountctl(user, "disconnect", "gemini", *nowhere)
    assert [file for file in (user.folder / "home").rglob("*") if file.is_file()] == []


@pytest.mark.parametrize(
    ("arguments", "typed"),
    [
        (("--url", URL), ""),
        (("--url", URL), TOKEN[:-1]),
        (("--url", "notes.invalid:8765"), TOKEN),
        (("--url", f"{URL}?token={TOKEN}"), TOKEN),
        (("--url", URL, "Wiki"), TOKEN),
    ],
)
def test_a_bad_address_or_token_is_refused_and_not_repeated(local_world, arguments, typed):
    done = mountctl(local_world, "connect", "gemini", "--write", *arguments, stdin=typed, status=2)
    assert TOKEN[:-1] not in done.stderr and list((local_world.folder / "home").iterdir()) == []


def test_a_copy_of_settings_has_no_refresh_token_and_nothing_hidden(user):
    write(
        user.folder / "home/.claude/.credentials.json", '{"oauth": {"accessToken": "a", "refreshToken": "r"}}'
    )
    history = write(user.folder / "home/.claude/history", "walrus")
    script = "cat ~/.claude/.credentials.json ~/.claude/history || :"
    inside(user, script, "--config", "~/.claude")
    said = inside(user, script, "--config", "~/.claude", "--hide", history)
    assert said == '{"oauth": {"accessToken": "a", "refreshToken": ""}}'


def test_a_sign_in_is_lent_afresh_until_the_agent_has_its_own(tmp_path):
    def sign_in(folder, access, refresh):
        write(
            folder / "auth.json", json.dumps({"tokens": {"access_token": access, "refresh_token": refresh}})
        )

    def after_lending():
        Copier(lambda _: False, lambda _: None).put(copy, Copy(Path("auth.json"), original / "auth.json"))
        return tuple(json.loads((copy / "auth.json").read_text()).get("tokens", {}).values())

    original, copy = tmp_path / "original", tmp_path / "copies/copy"
    sign_in(original, "a1", "r1")
    sign_in(copy, "a1", "r1")
    assert after_lending() == ("a1", "")
    sign_in(original, "a2", "r2")
    assert after_lending() == ("a2", "")
    (copy / "auth.json").unlink()
    (copy / "auth.json").symlink_to(original / "auth.json")
    assert after_lending() == ("a2", "") and "r2" in (original / "auth.json").read_text()
    sign_in(copy, "mine", "my own")
    assert after_lending() == ("mine", "my own")
    write(copy / "auth.json", '{"OPENAI_API_KEY": "mine"}')
    assert after_lending() == ()
