"""What a person meets at a first start: a sign-in that is lent, and questions on a terminal."""

import base64
import json
import os
import pty
import re
import select
import subprocess
import termios
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from tests.agents.clients import mountctl
from tests.real_clients.drivers import PROMPT, ClaudeCode, Codex, Gemini
from tests.real_clients.scripted_model import Call, serving
from tests.real_clients.user import play, printed_line, tool, users_environment


def short_script():
    assert "lettuce" in (yield from tool("read", path="V/garden.md"))["content"]


def script_on_terminal(client):
    if client.name == "claude-code":
        # Given a prompt at its start, it tells the model to wait for a server in this way.
        yield Call("ToolSearch", {"query": "files_read", "max_results": 1})
    yield from short_script()


def unsigned_jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def sign_claude_in(home, env):
    del env["ANTHROPIC_API_KEY"]
    tokens = {"accessToken": "dummy-access", "refreshToken": "dummy-refresh", "scopes": ["user:inference"]}
    (home / ".claude").mkdir()
    sign_in = {"claudeAiOauth": tokens | {"expiresAt": int(time.time() + 3600) * 1000}}
    (home / ".claude/.credentials.json").write_text(json.dumps(sign_in))
    return "dummy-access"


def sign_codex_in(home, env):
    config = home / ".codex/config.toml"
    config.write_text(config.read_text().replace("wire_api", "requires_openai_auth = true\nwire_api"))
    access = unsigned_jwt(exp=int(time.time() + 86_400))
    tokens = {"id_token": unsigned_jwt(), "access_token": access, "refresh_token": "dummy-refresh"}
    sign_in = {"tokens": tokens | {"account_id": "dummy"}, "last_refresh": datetime.now(UTC).isoformat()}
    (home / ".codex/auth.json").write_text(json.dumps(sign_in))
    return access


@pytest.mark.parametrize(("client", "sign_in"), [(ClaudeCode(), sign_claude_in), (Codex(), sign_codex_in)])
def test_a_sign_in_works_in_the_sandbox_without_its_refresh_token(world, client, sign_in):
    home = world.folder / "home"
    with serving(short_script()) as model:
        env = client.point_at(model.url, home)
        access = sign_in(home, env)
        line = printed_line(mountctl(world, "connect", client.name, "V").stdout)
        play(world, [*line, "--", *client.headless], world.folder / "work", env, model)
    assert model.headers["Authorization"] == f"Bearer {access}"
    copied = [file.read_bytes() for file in (world.store.state / "agents").rglob("*") if file.is_file()]
    assert any(access.encode() in text for text in copied)
    assert not any(b"dummy-refresh" in text for text in copied)


class Terminal:
    def __init__(self, descriptor):
        self._descriptor, self._said = descriptor, b""

    @property
    def text(self):
        """Without escape sequences or spaces, since a client may draw a space by moving the cursor."""
        return re.sub(r"\x1b\[[0-9;?<>=]*[ -/]*[@-~]|\s", "", self._said.decode(errors="replace"))

    def wait_until(self, condition):
        deadline = time.monotonic() + 40
        while not condition():
            assert time.monotonic() < deadline, self.text[-3000:]
            if select.select([self._descriptor], [], [], 0.1)[0]:
                self._said += (more := os.read(self._descriptor, 1 << 16))
                if b"\x1b[6n" in more:
                    self.type("\x1b[1;1R")

    def type(self, keys):
        os.write(self._descriptor, keys.encode())


@contextmanager
def on_terminal(line, cwd, env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(
        ["setsid", "--ctty", *line], cwd=cwd, env=env | {"TERM": "xterm"}, **streams
    ) as process:
        try:
            yield Terminal(ours)
            process.terminate()
            process.wait(30)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize(
    ("client", "arguments"),
    [(ClaudeCode(), [PROMPT]), (Codex(), [PROMPT]), (Gemini(), ["--model=gemini-2.5-pro", "-i", PROMPT])],
    ids=["claude-code", "codex", "gemini"],
)
def test_on_a_terminal_it_asks_for_trust_at_most_once(world, client, arguments):
    home, work = world.folder / "home", world.folder / "work"
    known = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
    (home / ".claude.json").write_text(json.dumps(known))
    line = printed_line(mountctl(world, "connect", client.name, "V", "Memory").stdout)
    asked = []
    with serving(None) as model:
        env = users_environment(world) | client.point_at(model.url, home)
        for _ in range(2):
            model.start(script_on_terminal(client))
            with on_terminal([*line, "--", *arguments], work, env) as terminal:
                terminal.wait_until(lambda: model.has_finished() or "trustthis" in terminal.text.lower())
                asked.append(not model.has_finished())
                if asked[-1]:
                    for key in client.trusting_keys:
                        time.sleep(1)
                        terminal.type(key)
                    terminal.wait_until(model.has_finished)
    assert not asked[1]
    assert json.loads((home / ".claude.json").read_text()) == known
