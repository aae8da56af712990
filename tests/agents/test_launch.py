"""`launch`, `disconnect` and `connect --url`, with stand-ins for the clients of tests/real_clients."""

import json
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
import trio

from sharedosfs.admin.access import grants
from sharedosfs.agents.sandbox import sign_ins
from sharedosfs.fuse.process.kernel import missing_requirements
from tests.agents.clients import call, command_line, mcp_client, mountctl
from tests.world import World, require

MOUNT = "/run/sharedosfs/files"
TOKEN = "sharedosfs_" + "5a" * 32
URL = "https://notes.invalid:8765/mcp"
STAND_IN = f"""#!{sys.executable}
import json, os, pathlib, sys
state = pathlib.Path.home() / f".{{os.path.basename(sys.argv[0])}}"
files = {{path.name: path.read_text() for path in state.rglob("*") if path.is_file()}}
print(json.dumps({{"arguments": sys.argv[1:], "environment": dict(os.environ), "files": files}}))
"""


@pytest.fixture
def user():
    """A store outside /tmp, which a sandbox replaces, beside a home folder and the stand-ins."""
    require(shutil.which("bwrap") and not missing_requirements(), "needs bubblewrap and FUSE")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, World.on("local", folder) as world:
        for name in ("bin", "home"):
            (world.folder / name).mkdir()
        for program in ("claude", "codex", "gemini"):
            (world.folder / "bin" / program).write_text(STAND_IN)
            (world.folder / "bin" / program).chmod(0o755)
        yield world


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def launch(world, *arguments):
    path = f"{world.folder / 'bin'}:{os.environ['PATH']}"
    return json.loads(mountctl(world, "launch", *arguments, env={"PATH": path}).stdout)


def inside(world, script, *options, **how):
    return mountctl(world, "run", "--as", "agent:other", *options, "--", "sh", "-c", script, **how).stdout


def live(world):
    return [each.grant.id for each in grants.list_grants(world.store)[1:] if each.state == "live"]


def test_claude_code_is_given_its_server_folders_and_memory(user):
    write(user.folder / "home/.claude.json", '{"theme": "dark"}')
    mountctl(user, "connect", "claude-code", "Wiki", "Memory/Agents", "--as", "agent:a b")
    seen = launch(user, "claude-code", "--as", "agent:a b", "--", "-p", "--as is")
    *ours, first, second = seen["arguments"]
    options = dict(each.split("=", 1) for each in ours)
    assert (first, second) == ("-p", "--as is") and f"Edit(/{MOUNT}/**)" in options["--allowedTools"]
    assert json.loads(options["--mcp-config"])["mcpServers"]["sharedosfs"]["args"][-1] == "agent:a b"
    assert json.loads(options["--settings"])["autoMemoryDirectory"] == f"{MOUNT}/Memory/Agents/a-b"
    assert "Wiki, Memory/Agents" in options["--append-system-prompt"]
    assert seen["files"][".claude.json"] == '{"theme": "dark"}'
    assert list((user.folder / "home/.claude").iterdir()) == [] and user.names("Memory") == []


def test_codex_keeps_its_instructions_and_drops_a_stale_server(user):
    config = write(user.folder / "home/.codex/config.toml", 'developer_instructions = "Say \\"hi\\"."\n')
    mountctl(user, "connect", "codex", "--as", "agent:earlier", "--write")
    mountctl(user, "connect", "codex")
    seen = launch(user, "codex")
    settings = tomllib.loads("\n".join(each.removeprefix("--config=") for each in seen["arguments"]))
    assert settings["developer_instructions"].startswith('Say "hi".\n\nYou share notes')
    assert settings["sandbox_mode"] == "danger-full-access"
    server = settings["mcp_servers"]["sharedosfs"]
    assert server["required"] and server["args"][-1] == "agent:codex"
    assert "agent:earlier" not in seen["files"]["config.toml"] and "agent:earlier" in config.read_text()


def test_gemini_gets_an_extension_in_its_own_copy(user):
    mountctl(user, "connect", "gemini")
    seen = launch(user, "gemini")
    assert seen["arguments"] == [f"--include-directories={MOUNT}"] and MOUNT in seen["files"]["GEMINI.md"]
    assert "sharedosfs" in json.loads(seen["files"]["gemini-extension.json"])["mcpServers"]
    assert list((user.folder / "home/.gemini").iterdir()) == []


def test_launch_says_what_is_missing(user):
    found = {"PATH": str(user.folder / "bin")}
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


def test_disconnect_ends_a_connection_of_which_there_is_no_record(local_world):
    mountctl(local_world, "connect", "gemini", "--write")
    shutil.rmtree(local_world.store.state / "agents")
    mountctl(local_world, "disconnect", "gemini")
    assert live(local_world) == [] and not (local_world.folder / "home/.gemini/settings.json").exists()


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


def test_the_sandbox_hides_browser_profiles_and_refresh_tokens(user):
    home = user.folder / "home"
    profiles = [
        ".mozilla/firefox/a/cookies",
        ".config/chromium/Default/Cookies",
        "snap/firefox/common/cookies",
    ]
    for name in [*profiles, "elsewhere/google-chrome/Cookies", ".config/editor/settings"]:
        write(home / name, f"{name}\n")
    write(home / ".claude/.credentials.json", '{"oauth": {"accessToken": "a", "refreshToken": "r"}}')
    script = "find ~ -type f -exec cat {} +"
    said = inside(user, script, "--config", "~/.claude", env={"XDG_CONFIG_HOME": str(home / "elsewhere")})
    assert (
        said.replace(".config/editor/settings\n", "", 1)
        == '{"oauth": {"accessToken": "a", "refreshToken": ""}}'
    )


def test_a_sign_in_is_lent_afresh_until_the_agent_has_its_own(tmp_path):
    def sign_in(folder, access, refresh):
        write(
            folder / "auth.json", json.dumps({"tokens": {"access_token": access, "refresh_token": refresh}})
        )

    def after_lending():
        sign_ins.lend(original, copy)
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
