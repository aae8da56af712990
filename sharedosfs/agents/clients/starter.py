"""Becoming a client, with all that it needs to know of the notes.

`launch` runs this module inside the sandbox. What it writes then lands in the actor's own copy of the
client's settings, and no link that the agent has left there can lead it out.
"""

import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from sharedosfs.agents.clients import config_files
from sharedosfs.agents.clients.known import CODEX_RESULT_TOKENS, SERVER_NAME, Client, find_client
from sharedosfs.errors import InvalidInput

_CANNOT_RUN = 126
_GEMINI_EXTENSION = Path("extensions", SERVER_NAME)
_GEMINI_POLICY = Path("policies", f"{SERVER_NAME}.toml")


class Setup(NamedTuple):
    """What a client is told. It travels on a command line, so it holds no secret."""

    client: str
    #: The MCP server, as the client's configuration would describe it.
    server: dict[str, Any]
    instructions: str
    #: Where the notes are as files. None outside a sandbox, where the client keeps its own protections.
    mount: str | None = None
    #: A folder in the mount for what the client remembers by itself.
    memory: str | None = None

    def command(self, arguments: Sequence[str]) -> list[str]:
        """The command line that starts the client with these further arguments."""
        module = "sharedosfs.agents.clients.starter"
        return [sys.executable, "-P", "-m", module, json.dumps(self._asdict()), *arguments]


def start(setup: Setup, arguments: Sequence[str]) -> NoReturn:
    """Replace this process with the client."""
    client = find_client(setup.client)
    options = _PREPARERS[client.name](client, setup)
    # Python ignores these, and the client would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(client.program, [client.program, *options, *arguments])


def remove_leftovers(client: Client) -> None:
    """Take away the files that a start outside a sandbox put among the client's own settings."""
    if client.name == "gemini" and client.state_folder:
        shutil.rmtree(client.state_folder / _GEMINI_EXTENSION, ignore_errors=True)
        (client.state_folder / _GEMINI_POLICY).unlink(missing_ok=True)


def _prepare_claude_code(client: Client, setup: Setup) -> list[str]:
    servers = {SERVER_NAME: setup.server}
    # Joined with `=`, or these options would swallow a prompt that follows them.
    options = [
        f"--mcp-config={json.dumps({'mcpServers': servers})}",
        f"--append-system-prompt={setup.instructions}",
    ]
    if setup.mount is None:
        return [*options, f"--allowedTools=mcp__{SERVER_NAME}"]
    assert client.state_folder
    # It saves ~/.claude.json by a rename in the home folder, which is read-only here. With this variable,
    # that file lies in its own folder, and an answer to "trust this folder?" lasts.
    os.environ["CLAUDE_CONFIG_DIR"] = str(client.state_folder)
    os.environ["DISABLE_AUTOUPDATER"] = "1"
    for original in filter(Path.exists, client.other_state):
        if not (client.state_folder / original.name).exists():
            shutil.copy(original, client.state_folder)
    settings: dict[str, Any] = {
        # Its own sandbox would leave placeholder files in the notes.
        "sandbox": {"enabled": False},
        # With --add-dir, it would ask about this folder at every start.
        "permissions": {"additionalDirectories": [setup.mount]},
    }
    if setup.memory:
        settings["autoMemoryDirectory"] = setup.memory
    return [
        *options,
        f"--allowedTools=mcp__{SERVER_NAME},Read(/{setup.mount}/**),Edit(/{setup.mount}/**)",
        f"--settings={json.dumps(settings)}",
    ]


def _prepare_codex(client: Client, setup: Setup) -> list[str]:
    import tomlkit

    assert client.mcp_file
    own: Mapping[str, Any] = {}
    with suppress(OSError, ValueError):
        own = tomlkit.parse(client.mcp_file.read_text("utf-8-sig"))
    settings = dict(_dotted({"mcp_servers": {SERVER_NAME: setup.server}}))
    settings["developer_instructions"] = (
        f"{own.get('developer_instructions', '')}\n\n{setup.instructions}".strip()
    )
    if "tool_output_token_limit" not in own:
        settings["tool_output_token_limit"] = CODEX_RESULT_TOKENS
    if setup.mount:
        _drop_configured_server(client)
        # Its own sandbox would make the mount read-only, and leave placeholder folders in the notes.
        settings["sandbox_mode"] = "danger-full-access"
    return [f"--config={key}={tomlkit.item(value).as_string()}" for key, value in settings.items()]


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _prepare_gemini(client: Client, setup: Setup) -> list[str]:
    """No option gives it a server or instructions, so they come as an extension."""
    import tomlkit

    assert client.state_folder
    manifest = {"name": SERVER_NAME, "version": "1.0.0", "mcpServers": {SERVER_NAME: setup.server}}
    allowed: list[dict[str, Any]] = [{"mcpName": SERVER_NAME, "toolName": "*"}]
    if setup.mount:
        # A path with no `..` in it. The pattern is matched against the call's JSON, by RE2.
        in_mount = rf'"file_path":"{re.escape(setup.mount)}/([^".\\]|\.[^".\\])*"'
        allowed.append({"toolName": ["write_file", "replace"], "argsPattern": in_mount})
    rules = [rule | {"decision": "allow", "priority": 1} for rule in allowed]
    files = {
        _GEMINI_EXTENSION / "gemini-extension.json": json.dumps(manifest, indent=2),
        _GEMINI_EXTENSION / client.instructions_file: setup.instructions,
        _GEMINI_POLICY: tomlkit.dumps({"rule": rules}),
    }
    for name, text in files.items():
        config_files.save(client.state_folder / name, text + "\n")
    if setup.mount is None:
        return []
    _drop_configured_server(client)
    # It turns MCP off in a folder that it does not trust, and its own sandbox would lack the mount.
    os.environ |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_SANDBOX": "false"}
    return [f"--include-directories={setup.mount}"]


def _drop_configured_server(client: Client) -> None:
    """An entry that came with the copy may name another actor or store, and would be mixed with ours."""
    assert client.mcp_file
    # A link leads to the user's own file.
    if not client.mcp_file.is_symlink():
        with suppress(InvalidInput, OSError):
            config_files.remove_server(client, client.mcp_file)


_PREPARERS: dict[str, Callable[[Client, Setup], list[str]]] = {
    "claude-code": _prepare_claude_code,
    "codex": _prepare_codex,
    "gemini": _prepare_gemini,
}


def _main(described: str, *arguments: str) -> None:
    setup = Setup(**json.loads(described))
    try:
        start(setup, arguments)
    except OSError as error:
        print(f"mountctl: cannot start {setup.client} in the sandbox: {error}", file=sys.stderr)
        sys.exit(_CANNOT_RUN)


if __name__ == "__main__":
    _main(*sys.argv[1:])
