"""A remote server's address and token, as people give them to `connect --url`."""

import ipaddress
import os
import re
import sys
from urllib.parse import urlsplit

import click

from mountctl.printing import warn
from sharedosfs.agents.clients.client import TOKEN_VARIABLE
from sharedosfs.errors import InvalidInput

_MAX_TOKEN_BYTES = 4096


def server_url(text: str) -> str:
    """The address is never repeated in a message, since a token may have been pasted into it."""
    try:
        url = urlsplit(text.strip())
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or " " in url.geturl():
            raise ValueError
    except ValueError:
        raise InvalidInput("--url takes an address such as https://notes.example:8765/mcp") from None
    if "@" in url.netloc or url.query or url.fragment:
        raise InvalidInput("--url takes the server's address alone; give the token on stdin")
    if url.scheme == "http" and not _is_loopback(url.hostname):
        warn("warning: over http, the token and the notes cross the network unencrypted; prefer https")
    return url._replace(path=url.path.rstrip("/") or "/mcp").geturl()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_token() -> str:
    if sys.stdin.isatty():
        token = os.environ.get(TOKEN_VARIABLE) or str(click.prompt("Token", hide_input=True, err=True))
    else:
        from sharedosfs.text.decoding import decode

        token = os.environ.get(TOKEN_VARIABLE) or decode(sys.stdin.buffer.read(_MAX_TOKEN_BYTES)) or ""
    if found := re.fullmatch(r"\s*(?:Bearer +)?(sharedosfs_[0-9a-f]{64})\s*", token):
        return found[1]
    raise InvalidInput(
        f"--url needs the whole token that `mountctl token create` printed, on stdin or in ${TOKEN_VARIABLE}"
    )
