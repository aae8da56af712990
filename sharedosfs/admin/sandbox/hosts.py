"""The hosts that `--allow-host` names."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from sharedosfs.errors import InvalidInput

IPAddress = IPv4Address | IPv6Address

EVERY_PUBLIC, LOCALHOST = "*", "localhost"
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
#: Resolvers read a name that ends in a number, such as 0x7f.1, as an address.
_ENDS_IN_NUMBER = re.compile(r"(.*\.)?(\d+|0x[0-9a-f]*)")
_LONGEST_NAME = 253
_USUAL_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}


class Host(NamedTuple):
    #: A name, an address, `*.NAME` or `*`, each in its one spelling.
    name: str
    #: None stands for every port.
    port: int | None = None

    def __str__(self) -> str:
        if self.port is None:
            return self.name
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    @property
    def address(self) -> IPAddress | None:
        return _address(self.name)

    def covers(self, other: "Host") -> bool:
        if self.port not in (None, other.port):
            return False
        return other.name.endswith(self.name[1:]) if self.name.startswith("*") else self.name == other.name


def parse_host(text: str) -> Host:
    """Reads HOST, HOST:PORT or a URL. A URL stands for its host and port."""
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"//[{text}]" if _is_ipv6(text) else f"//{text}")
        if not parts.scheme and (parts.path.strip("/") or parts.username):
            raise ValueError(text)
        port = _USUAL_PORTS.get(parts.scheme) if parts.port is None else parts.port
        host = Host(_one_spelling(parts.hostname or ""), port)
    except ValueError:
        raise InvalidInput(
            f"{text[:80]!r} is no host; write example.org, '*.example.org', 192.168.1.5:8080, "
            "localhost:11434 or '*'"
        ) from None
    if host.port == 0 or (host.name == LOCALHOST and host.port is None):
        raise InvalidInput(f"{text} needs a port, as in localhost:11434")
    return host


def _one_spelling(name: str) -> str:
    if address := _address(name):
        return LOCALHOST if str(address) in ("127.0.0.1", "::1", "0.0.0.0", "::") else str(address)
    name = name.removesuffix(".").encode("idna").decode().lower()
    is_name = len(name) <= _LONGEST_NAME and _NAME.fullmatch(name) and not _ENDS_IN_NUMBER.fullmatch(name)
    if not is_name and name != EVERY_PUBLIC:
        raise ValueError(name)
    return name


def _is_ipv6(text: str) -> bool:
    return ":" in text and _address(text) is not None


def _address(text: str) -> IPAddress | None:
    with suppress(ValueError):
        address = ip_address(text.partition("%")[0])
        return getattr(address, "ipv4_mapped", None) or address
    return None
