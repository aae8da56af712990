"""Describes opencode."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sharedosfs.agents.clients.client import (
    SERVER_NAME,
    TOKEN_VARIABLE,
    Client,
    Entry,
    Setup,
    copies_of,
    folder_named_by,
    refuse_variables,
    text_of,
)
from sharedosfs.agents.sandbox.terms import ClientNeeds
from sharedosfs.agents.sandbox.variables import MODEL_KEYS

_CONFIGS = ("opencode.json", "opencode.jsonc", "config.json")
_SETTINGS = (
    *(*_CONFIGS, "tui.json", "AGENTS.md", "package.json"),
    *(
        name + s
        for name in ("agent", "command", "mode", "plugin", "skill", "theme", "tool")
        for s in ("", "s")
    ),
)
#: It works with any provider. Each is opened if the owner has a key for it, or has signed in to it.
_PROVIDERS = {
    "anthropic": ("api.anthropic.com",),
    "openai": ("api.openai.com", "auth.openai.com", "chatgpt.com"),
    "google": ("generativelanguage.googleapis.com",),
    "github-copilot": ("*.githubcopilot.com",),
    "openrouter": ("openrouter.ai",),
    "mistral": ("api.mistral.ai",),
    "groq": ("api.groq.com",),
    "deepseek": ("api.deepseek.com",),
    "xai": ("api.x.ai",),
}
_TIMEOUT_MS = 60_000


def describe() -> Client:
    folder = _folder()
    return Client(
        name="opencode",
        actor="agent:opencode",
        program="opencode",
        state=(folder, _data_folder()),
        mcp_file=folder / "opencode.json",
        servers_key="mcp",
        local_entry=_local_entry,
        remote_entry=_remote_entry,
        package="opencode-ai",
        needs=_needs,
        prepare=_prepare,
    )


def _folder() -> Path:
    return folder_named_by("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode"


def _data_folder() -> Path:
    return folder_named_by("XDG_DATA_HOME", Path.home() / ".local/share") / "opencode"


def _local_entry(command: Sequence[str]) -> Entry:
    refuse_variables(command)
    return {"type": "local", "command": list(command), "timeout": _TIMEOUT_MS}


def _remote_entry(url: str) -> Entry:
    refuse_variables([url])
    headers = {"Authorization": f"Bearer {{env:{TOKEN_VARIABLE}}}"}
    return {"type": "remote", "url": url, "headers": headers, "oauth": False, "timeout": _TIMEOUT_MS}


def _needs() -> ClientNeeds:
    named = [Path(each) for each in [os.environ.get("OPENCODE_CONFIG")] if each]
    # Its settings may have comments, and only a few of their strings matter here.
    texts = [text_of(each) for each in (*(_folder() / name for name in _CONFIGS), *named)]
    settings = re.sub(r"(?m)^\s*//.*", "", "\n".join([*texts, os.environ.get("OPENCODE_CONFIG_CONTENT", "")]))
    variables = re.findall(r"\{env:(\w+)\}", settings)
    settings = re.sub(r"\{env:(\w+)\}", lambda found: os.environ.get(found[1], ""), settings)
    known = f"{text_of(_data_folder() / 'auth.json')} {settings} {' '.join(os.environ)}".lower()
    providers = (
        host
        for name, hosts in _PROVIDERS.items()
        if re.search(f'"{name}["/]|{name}_\\w*key', known)
        for host in hosts
    )
    return ClientNeeds(
        hosts=[
            "opencode.ai",
            "*.opencode.ai",
            "models.dev",
            *providers,
            *re.findall(r'"url"\s*:\s*"([^"]+)', settings),
        ],
        servers=re.findall(r'"baseURL"\s*:\s*"([^"]+)', settings),
        keys=[*MODEL_KEYS, "OPENCODE_*", *variables],
        variables={"OPENCODE_DISABLE_AUTOUPDATE": "1"},
        copies=[
            *copies_of(_folder(), ".config/opencode", _SETTINGS),
            *copies_of(_data_folder(), ".local/share/opencode", ["auth.json"]),
        ],
        readable=named,
    )


def _prepare(setup: Setup, arguments: Sequence[str]) -> list[str]:
    with tempfile.NamedTemporaryFile("w", prefix="sharedosfs-", suffix=".md", delete=False) as prompt:
        prompt.write(setup.instructions)
    settings: dict[str, Any] = json.loads(os.environ.get("OPENCODE_CONFIG_CONTENT") or "{}")
    settings.setdefault("mcp", {})[SERVER_NAME] = {**setup.server, "enabled": True}
    settings.setdefault("instructions", []).append(prompt.name)
    if setup.mount:
        settings.setdefault("permission", {})["external_directory"] = {f"{setup.mount}/*": "allow"}
    os.environ["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings)
    return list(arguments)
