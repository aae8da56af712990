"""Describes Codex."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sharedosfs.agents.clients import config_files
from sharedosfs.agents.clients.client import (
    SERVER_NAME,
    TOKEN_VARIABLE,
    Client,
    Setup,
    copies_of,
    folder_named_by,
    text_of,
)
from sharedosfs.agents.sandbox.terms import ClientNeeds, Copy
from sharedosfs.errors import InvalidInput

#: For a model that it does not know, Codex would cut a result in the middle at about 12,000 bytes.
RESULT_TOKENS = 10_000
_OPTIONS = {
    "startup_timeout_sec": 60,
    # `codex exec` cancels the calls that it would ask about. Grants decide those.
    "default_tools_approval_mode": "approve",
    # What these return clears the stale-save guard, so the model must get all of it.
    "tools": {name: {"output_token_limit": RESULT_TOKENS} for name in ("files_read", "files_context")},
}
_SETTINGS = (
    "auth.json",
    "AGENTS.md",
    "AGENTS.override.md",
    "hooks.json",
    "agents",
    "prompts",
    "rules",
    "skills",
)
_FROM_OWNER = ".codex/from-owner.toml"
_SIGN_IN_PORT = 1455


def describe() -> Client:
    return Client(
        name="codex",
        actor="agent:codex",
        program="codex",
        state=(_folder(),),
        mcp_file=_folder() / "config.toml",
        servers_key="mcp_servers",
        local_entry=lambda command: {"command": command[0], "args": list(command[1:]), **_OPTIONS},
        remote_entry=lambda url: {"url": url, "bearer_token_env_var": TOKEN_VARIABLE, **_OPTIONS},
        # Or it would start its first turn without our tools.
        other_settings=(("mcp_optional_startup_grace_ms", 15_000),),
        package="@openai/codex",
        needs=_needs,
        prepare=_prepare,
    )


def _folder() -> Path:
    return folder_named_by("CODEX_HOME", Path.home() / ".codex")


def _read(file: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text_of(file))
    except ValueError as error:
        raise InvalidInput(f"{file} is not TOML ({error})") from None


def _needs() -> ClientNeeds:
    import tomlkit

    settings = _read(_folder() / "config.toml")
    # An entry of ours may name another actor or store, and would be mixed with this run's.
    servers = {name: each for name, each in settings.get("mcp_servers", {}).items() if name != SERVER_NAME}
    projects = {
        path: each for path, each in settings.get("projects", {}).items() if Path.cwd().is_relative_to(path)
    }
    lent = tomlkit.dumps(settings | {"mcp_servers": servers, "projects": projects})
    providers = list(settings.get("model_providers", {}).values())
    addresses = [
        os.environ.get("OPENAI_BASE_URL"),
        *map(settings.get, ("openai_base_url", "chatgpt_base_url")),
    ]
    return ClientNeeds(
        hosts=[
            "api.openai.com",
            "auth.openai.com",
            "chatgpt.com",
            *(each.get("url") for each in servers.values()),
        ],
        servers=list(filter(None, (*addresses, *(each.get("base_url") for each in providers)))),
        silent_hosts=["ab.chatgpt.com", "*.sentry.io", "*.statsig.com", "*.oaistatic.com"],
        keys=["OPENAI_*", "CODEX_API_KEY", *(each["env_key"] for each in providers if "env_key" in each)],
        variables={"CODEX_HOME": None},
        copies=[
            *copies_of(
                _folder(), ".codex", (*_SETTINGS, *(each.name for each in _folder().glob("*.config.toml")))
            ),
            *copies_of(Path.home() / ".agents", ".agents", ["skills"]),
            Copy(Path(_FROM_OWNER), lent.encode()),
        ],
        sign_in_ports=[_SIGN_IN_PORT],
    )


def _prepare(setup: Setup, arguments: Sequence[str]) -> list[str]:
    import tomlkit

    file = _folder() / "config.toml"
    own = _read(Path.home() / _FROM_OWNER if setup.mount else file)
    # It starts its turn without a server that is not required.
    ours: dict[str, Any] = dict(_dotted({"mcp_servers": {SERVER_NAME: {**setup.server, "required": True}}}))
    instructions = f"{own.get('developer_instructions', '')}\n\n{setup.instructions}".strip()
    if "tool_output_token_limit" not in own:
        ours["tool_output_token_limit"] = RESULT_TOKENS
    if setup.mount:
        # An answer to "trust this folder?" lasts.
        with suppress(InvalidInput):
            own["projects"] = _read(file).get("projects", {}) | own.get("projects", {})
        config_files.save(file, tomlkit.dumps(own | {"developer_instructions": instructions}))
        # At each start it would ask for GitHub, to fetch a list of plugins.
        ours["features.plugins"] = own.get("features", {}).get("plugins", False)
        # Its own sandbox would make the mount read-only, and leave placeholder folders in the notes.
        ours |= {"sandbox_mode": "danger-full-access", "check_for_update_on_startup": False}
    else:
        ours["developer_instructions"] = instructions
    return [*(f"--config={key}={tomlkit.item(value).as_string()}" for key, value in ours.items()), *arguments]


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
