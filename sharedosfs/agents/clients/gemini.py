"""Describes Gemini CLI."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sharedosfs.agents.clients import config_files
from sharedosfs.agents.clients.client import SERVER_NAME, Client, Setup, copies_of, folder_named_by
from sharedosfs.agents.sandbox.terms import ClientNeeds
from sharedosfs.errors import InvalidInput

_SETTINGS = (
    *("settings.json", "GEMINI.md", "oauth_creds.json", "google_accounts.json", "mcp-oauth-tokens.json"),
    *("commands", "extensions", "policies", "skills"),
)


def describe() -> Client:
    folder = folder_named_by("GEMINI_CLI_HOME", Path.home()) / ".gemini"
    needs = ClientNeeds(
        hosts=[
            f"{name}.googleapis.com"
            for name in ("generativelanguage", "cloudcode-pa", "oauth2", "aiplatform")
        ],
        servers=list(filter(None, [os.environ.get("GOOGLE_GEMINI_BASE_URL")])),
        silent_hosts=["play.googleapis.com"],
        keys=["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        # It turns MCP off in a folder that it does not trust, and its own sandbox would lack the mount.
        variables={"GEMINI_CLI_HOME": None, "GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_SANDBOX": "false"},
        copies=list(copies_of(folder, ".gemini", _SETTINGS)),
    )
    return Client(
        name="gemini",
        actor="agent:gemini",
        program="gemini",
        state=(folder,),
        mcp_file=folder / "settings.json",
        instructions_file="GEMINI.md",
        package="@google/gemini-cli",
        needs=lambda: needs,
        prepare=_prepare,
        leftovers=(folder / "extensions" / SERVER_NAME, folder / "policies" / f"{SERVER_NAME}.toml"),
    )


def _prepare(setup: Setup, arguments: Sequence[str]) -> list[str]:
    """No option gives it a server or instructions, so they come as an extension."""
    import tomlkit

    client = describe()
    extension, policy = client.leftovers
    manifest = {"name": SERVER_NAME, "version": "1.0.0", "mcpServers": {SERVER_NAME: setup.server}}
    allowed: list[dict[str, Any]] = [{"mcpName": SERVER_NAME, "toolName": "*"}]
    if setup.mount:
        # A path with no `..` in it. The pattern is matched against the call's JSON, by RE2.
        in_mount = rf'"file_path":"{re.escape(setup.mount)}/([^".\\]|\.[^".\\])*"'
        allowed.append({"toolName": ["write_file", "replace"], "argsPattern": in_mount})
    files = {
        extension / "gemini-extension.json": json.dumps(manifest, indent=2),
        extension / client.instructions_file: setup.instructions,
        policy: tomlkit.dumps({"rule": [rule | {"decision": "allow", "priority": 1} for rule in allowed]}),
    }
    for file, text in files.items():
        config_files.save(file, text + "\n")
    if setup.mount is None or client.mcp_file is None:
        return list(arguments)
    # An entry that came with the copy may name another actor or store, and would be mixed with ours.
    with suppress(InvalidInput, OSError):
        config_files.remove_server(client, client.mcp_file)
    return [f"--include-directories={setup.mount}", *arguments]
