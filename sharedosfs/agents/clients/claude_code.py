"""Describes Claude Code."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sharedosfs.agents.clients import config_files
from sharedosfs.agents.clients.client import (
    SERVER_NAME,
    Client,
    Setup,
    command_entry,
    copies_of,
    folder_named_by,
    http_entry,
    text_of,
)
from sharedosfs.agents.sandbox.terms import ClientNeeds, Copy
from sharedosfs.errors import InvalidInput

_SETTINGS = (
    *("settings.json", "settings.local.json", "keybindings.json", "CLAUDE.md", ".credentials.json"),
    *("agents", "commands", "hooks", "output-styles", "rules", "skills"),
)
#: Of `.claude.json`, which also holds the history of every project.
_STATE_KEYS = (
    *(
        "mcpServers",
        "oauthAccount",
        "primaryApiKey",
        "customApiKeyResponses",
        "userID",
        "theme",
        "editorMode",
    ),
    *("hasCompletedOnboarding", "lastOnboardingVersion", "bypassPermissionsModeAccepted"),
)
_PROJECT_KEYS = ("hasTrustDialogAccepted", "mcpServers", "allowedTools", "enabledMcpjsonServers")
_FROM_OWNER = ".claude/from-owner.json"
# Otherwise the model sees the tools only after it has searched for them.
_OPTIONS = {"alwaysLoad": True}


def describe() -> Client:
    folder = _folder()
    return Client(
        name="claude-code",
        actor="agent:claude-code",
        program="claude",
        state=tuple(each for each in (folder, _state_file()) if each.parent != folder),
        mcp_file=Path(".mcp.json"),
        instructions_file="CLAUDE.md",
        local_entry=lambda command: {"type": "stdio", **command_entry(command), **_OPTIONS},
        remote_entry=lambda url: http_entry(url) | _OPTIONS,
        package="@anthropic-ai/claude-code",
        needs=_needs,
        prepare=_prepare,
        own_memory=lambda project: (
            folder / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(project)) / "memory"
        ),
    )


def _folder() -> Path:
    return folder_named_by("CLAUDE_CONFIG_DIR", Path.home() / ".claude")


def _state_file() -> Path:
    return folder_named_by("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"


def _table(text: str) -> dict[str, Any]:
    """The client itself says what is wrong with a malformed file."""
    with suppress(ValueError):
        if isinstance(found := json.loads(text), dict):
            return found
    return {}


def _needs() -> ClientNeeds:
    state, here = _table(text_of(_state_file())), str(Path.cwd())
    project = {
        key: value for key, value in state.get("projects", {}).get(here, {}).items() if key in _PROJECT_KEYS
    }
    lent = {key: state[key] for key in _STATE_KEYS if key in state} | {"projects": {here: project}}
    servers = [*state.get("mcpServers", {}).values(), *project.get("mcpServers", {}).values()]
    environment = {**os.environ, **_table(text_of(_folder() / "settings.json")).get("env", {})}
    return ClientNeeds(
        hosts=[
            "api.anthropic.com",
            "claude.ai",
            "platform.claude.com",
            *(each.get("url") for each in servers),
        ],
        servers=[
            value for name, value in environment.items() if re.fullmatch(r"ANTHROPIC_\w*BASE_URL", name)
        ],
        silent_hosts=[
            "*.datadoghq.com",
            "*.sentry.io",
            "*.statsig.com",
            "statsig.anthropic.com",
            "downloads.claude.ai",
        ],
        keys=["ANTHROPIC_*", "CLAUDE_CODE_*", "AWS_BEARER_TOKEN_BEDROCK"],
        variables={"CLAUDE_CONFIG_DIR": None, "DISABLE_AUTOUPDATER": "1"},
        copies=[
            *copies_of(_folder(), ".claude", _SETTINGS),
            Copy(Path(_FROM_OWNER), json.dumps(lent).encode()),
        ],
        readable=[_folder() / "plugins"],
    )


def _prepare(setup: Setup, arguments: Sequence[str]) -> list[str]:
    # Of each of these options it takes only the last, so the owner's are merged with ours.
    given, rest = _take_out(
        arguments, ("--settings", "--append-system-prompt", "--append-system-prompt-file")
    )
    prompts = [
        *given["--append-system-prompt"],
        *(Path(f).read_text() for f in given["--append-system-prompt-file"]),
    ]
    allowed = [f"mcp__{SERVER_NAME}"]
    settings: dict[str, Any] = {}
    for each in given["--settings"]:
        try:
            settings = _merged(
                settings, json.loads(each if each.lstrip()[:1] == "{" else Path(each).read_text())
            )
        except ValueError as error:
            raise InvalidInput(f"--settings is not JSON ({error})") from None
    if setup.mount:
        own_file = _state_file()
        lent, own = _table(text_of(Path.home() / _FROM_OWNER)), _table(text_of(own_file))
        config_files.save(own_file, json.dumps(_merged({**own, "mcpServers": {}}, lent)))
        allowed += (f"{tool}(/{setup.mount}/**)" for tool in ("Read", "Edit"))
        # Its own sandbox would leave placeholder files in the notes. With --add-dir it would ask at each
        # start.
        ours = {"sandbox": {"enabled": False}, "permissions": {"additionalDirectories": [setup.mount]}}
        settings = _merged(settings, ours)
    if setup.memory:
        settings["autoMemoryDirectory"] = setup.memory
    if setup.reload:
        hook = {"matcher": "compact|clear|resume", "hooks": [{"type": "command", "command": setup.reload}]}
        settings = _merged(settings, {"hooks": {"SessionStart": [hook]}})
    # Other users can read a command line.
    with tempfile.NamedTemporaryFile("w", prefix="sharedosfs-", suffix=".md", delete=False) as prompt:
        prompt.write("\n\n".join([*prompts, setup.instructions]))
    # Joined with `=`, or these options would swallow a prompt that follows them.
    return [
        f"--mcp-config={json.dumps({'mcpServers': {SERVER_NAME: setup.server}})}",
        f"--append-system-prompt-file={prompt.name}",
        f"--allowedTools={','.join(allowed)}",
        f"--settings={json.dumps(settings)}",
        *rest,
    ]


def _take_out(arguments: Sequence[str], names: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    found: dict[str, list[str]] = {name: [] for name in names}
    rest, words = [], iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if name in found:
            found[name].append(value if equals else next(words, ""))
        else:
            rest += [word, *words] if word == "--" else [word]
    return found, rest


def _merged(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _merged(first.get(key), value) for key, value in second.items()}
    if isinstance(first, list) and isinstance(second, list):
        return [*first, *(each for each in second if each not in first)]
    return second
