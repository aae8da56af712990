"""What must be known of a client in order to connect it and to launch it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sharedosfs.agents.sandbox.terms import ClientNeeds, Copy
from sharedosfs.errors import InvalidInput

SERVER_NAME = "sharedosfs"
#: A client's configuration names this, and never holds the token: other agents can read that file.
TOKEN_VARIABLE = "SHAREDOSFS_TOKEN"

Entry = dict[str, Any]


class Setup(NamedTuple):
    """What a launched client is told."""

    client: str
    #: The MCP server, as the client's configuration would describe it.
    server: Entry
    #: How to use the notes, and then the memory that it starts with.
    instructions: str
    #: Where the notes are as files. None outside a sandbox, where the client keeps its own protections.
    mount: str | None = None
    #: A folder in the mount for what the client remembers by itself.
    memory: str | None = None
    #: A shell command that prints the memory afresh.
    reload: str | None = None


def command_entry(command: Sequence[str]) -> Entry:
    refuse_variables(command)
    return {"command": command[0], "args": list(command[1:])}


def http_entry(url: str) -> Entry:
    refuse_variables([url])
    return {"type": "http", "url": url, "headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}}


class Client(NamedTuple):
    name: str
    actor: str
    program: str
    #: Where it keeps its settings and its sign-in, for `run --config`. The first is made if it is missing.
    state: tuple[Path, ...]
    #: The file that lists its MCP servers, and their key in it.
    mcp_file: Path | None
    servers_key: str = "mcpServers"
    instructions_file: str = "AGENTS.md"
    #: Its settings for a server that it starts itself, and for one that it reaches over HTTP.
    local_entry: Callable[[Sequence[str]], Entry] = command_entry
    remote_entry: Callable[[str], Entry] = http_entry
    #: What it needs beside that entry, unless the owner has set it otherwise.
    other_settings: tuple[tuple[str, int], ...] = ()
    #: The rest is for those that `launch` can start. This is its name on npm.
    package: str | None = None
    #: What its sandbox is given. It runs outside, and reads only the owner's own settings.
    needs: Callable[[], ClientNeeds] | None = None
    #: Runs just before the client, in its sandbox. Takes the owner's arguments, and returns all of them.
    prepare: Callable[[Setup, Sequence[str]], list[str]] | None = None
    #: The folder of what it remembers by itself of the project in a given folder.
    own_memory: Callable[[Path], Path] | None = None
    #: What a start without a sandbox leaves among its settings.
    leftovers: tuple[Path, ...] = ()

    def configs(self) -> list[str]:
        """What `run --config` should copy."""
        return [str(place) for place in (*self.state[:1], *filter(Path.exists, self.state[1:]))]


def folder_named_by(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def copies_of(folder: Path, target: str, names: Iterable[str]) -> Iterator[Copy]:
    """Those names in the owner's folder, for `target` in the actor's home."""
    return (Copy(Path(target, name), folder / name) for name in names)


def text_of(file: Path) -> str:
    """Nothing, if there is no such file."""
    return file.read_text("utf-8-sig", "replace") if file.is_file() else ""


def refuse_variables(words: Sequence[str]) -> None:
    if risky := [word for word in words if re.search(r"\$[\w{]|\{(env|file):", word)]:
        raise InvalidInput(f"the client would expand part of {risky[0]}; use a name or path without $ or {{")
