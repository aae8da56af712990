"""Lends a client's sign-in to its copy in a sandbox.

A refresh token works once. If two copies hold it, the first to use it signs the other out. So the copy gets
the access token alone, afresh at each start, until the agent signs in for itself.
"""

import json
import os
import stat
from pathlib import Path
from typing import Any, NamedTuple

# Claude Code's, Codex's and opencode's, and those of Gemini CLI's MCP servers. Gemini's own refresh token can
# be reused.
SIGN_IN_FILES = (".credentials.json", "auth.json", "mcp-oauth-tokens.json")
_REFRESH_KEYS = ("refreshToken", "refresh_token", "refresh")
_MAX_BYTES = 1 << 20


class _SignIn(NamedTuple):
    without_refresh_tokens: object
    #: With "" among them if it was lent.
    refresh_tokens: set[str]


def to_lend(original: Path, name: str, folder: int) -> bytes | None:
    """What the copy, which is `name` in that folder, should hold now. None leaves it as it is."""
    theirs, copied = _read(original.resolve()), _read(name, folder)
    if theirs is None or (copied and (_is_own(copied, theirs) or not any(theirs.refresh_tokens))):
        return None
    return json.dumps(theirs.without_refresh_tokens).encode()


def _is_own(copied: _SignIn | None, original: _SignIn) -> bool:
    if copied is None or copied.refresh_tokens == {""}:
        return False
    return not any(copied.refresh_tokens & original.refresh_tokens)


def _read(file: Path | str, folder: int | None = None) -> _SignIn | None:
    """None for whatever is not a small JSON file. The agent may have left a link or a pipe there."""
    found: set[str] = set()

    def blank(table: dict[str, Any]) -> dict[str, Any]:
        keys = [key for key in _REFRESH_KEYS if isinstance(table.get(key), str)]
        found.update(table[key] for key in keys)
        return table | dict.fromkeys(keys, "")

    try:
        with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as opened:
            if not stat.S_ISREG(os.fstat(opened.fileno()).st_mode):
                return None
            return _SignIn(json.loads(opened.read(_MAX_BYTES), object_hook=blank), found)
    except (OSError, ValueError, RecursionError):
        return None
