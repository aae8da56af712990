"""Edits a client's MCP configuration without losing the rest of it."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from sharedosfs.agents.clients.client import SERVER_NAME, Client
from sharedosfs.errors import InvalidInput

_MAX_CONFIG_BYTES = 64 << 20
# A client refuses an entry that mixes a command's keys with an address's.
_LOCAL_KEYS = ("type", "command", "args", "env", "env_vars", "cwd")
_REMOTE_KEYS = (
    "type",
    "url",
    "httpUrl",
    "oauth",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
)


def with_server(client: Client, file: Path | None, entry: Mapping[str, Any]) -> str:
    """The text of `file`, or of a new one, with our server in it. Nothing is written."""
    document = _Document(client, file)
    ours = document.table(document.servers(), SERVER_NAME)
    for key, value in client.other_settings:
        document.top.setdefault(key, value)
    for key in _LOCAL_KEYS if "url" in entry else _REMOTE_KEYS:
        ours.pop(key, None)
    # An earlier release set this, with which Codex cannot start in any folder while our server cannot.
    ours.pop("required", None)
    ours.update(entry)
    return document.text()


def server_in(client: Client, file: Path) -> Mapping[str, Any]:
    """Our server's entry in `file`, which is empty if there is none."""
    document = _Document(client, file)
    return document.table(document.servers(), SERVER_NAME)


def remove_server(client: Client, file: Path) -> None:
    """Take our server out of `file`, and remove the file if it holds nothing else."""
    document = _Document(client, file)
    servers = document.servers()
    if servers.pop(SERVER_NAME, None) is None:
        return
    if not servers:
        del document.top[document.servers_key]
    for key, value in client.other_settings:
        if document.top.get(key) == value:
            del document.top[key]
    if document.text().strip() in ("", "{}") and not file.is_symlink():
        file.unlink()
    else:
        save(file, document.text())


def save(file: Path, text: str, new_mode: int | None = None) -> None:
    """Atomically, through any symlink, and with the mode that the file had."""
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as staging:
        staged = Path(staging, file.name)
        with staged.open("wb") as output:
            output.write(text.encode(errors="backslashreplace"))
            output.flush()
            os.fsync(output.fileno())
        if mode := file.stat().st_mode if file.exists() else new_mode:
            staged.chmod(mode)
        staged.replace(file)


class _Document:
    """A configuration file, parsed so that it can be written back in its own style."""

    def __init__(self, client: Client, file: Path | None) -> None:
        self._file, self._is_toml = file, client.mcp_file is not None and client.mcp_file.suffix == ".toml"
        self._before = _read(file) if file and file.exists() else ""
        self.servers_key = client.servers_key
        self.top: Any
        try:
            if self._is_toml:
                import tomlkit

                self.top = tomlkit.parse(self._before)
                self._no_servers: object = tomlkit.table(is_super_table=True)
            else:
                self.top = json.loads(self._before) if self._before.strip() else {}
                self._no_servers = {}
        except (ValueError, RecursionError) as error:
            raise self._malformed(str(error)) from None

    def servers(self) -> MutableMapping[str, Any]:
        return self.table(self.top, self.servers_key, self._no_servers)

    def table(self, parent: object, name: str, empty: object = None) -> MutableMapping[str, Any]:
        """The table of this name, which is added if it is missing."""
        if isinstance(parent, MutableMapping):
            if name not in parent:
                parent[name] = {} if empty is None else empty
            if isinstance(found := parent[name], MutableMapping):
                return found
        raise self._malformed(f"{name} cannot be a table of settings there")

    def text(self) -> str:
        if self._is_toml:
            after = str(self.top.as_string())
        else:
            indent = re.search(r'^([ \t]+)"', self._before, re.MULTILINE)
            after = json.dumps(self.top, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
        return re.sub(r"\r?\n", "\r\n", after) if "\r\n" in self._before else after

    def _malformed(self, cause: str) -> InvalidInput:
        return InvalidInput(
            f"cannot edit {self._file}, which is not plain {'TOML' if self._is_toml else 'JSON'} ({cause}); "
            f"correct it, or edit its {SERVER_NAME} entry by hand"
        )


def _read(file: Path) -> str:
    if file.stat().st_size > _MAX_CONFIG_BYTES:
        raise InvalidInput(f"{file} is larger than {_MAX_CONFIG_BYTES >> 20} MiB, so it is no configuration")
    try:
        return file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f"cannot edit {file}, which is not UTF-8; save it as that") from None
