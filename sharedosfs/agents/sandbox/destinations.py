"""Decides where a sandbox may connect to."""

import json
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_interface, ip_network

from sharedosfs.admin.sandbox.hosts import EVERY_PUBLIC, LOCALHOST, Host, IPAddress, parse_host
from sharedosfs.errors import InvalidInput
from sharedosfs.platform.namespaces import ip

Network = IPv4Network | IPv6Network
#: Every address that is not on the internet. In IPv6, only 2000::/3 is.
PRIVATE = tuple(
    map(
        ip_network,
        (
            *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
            *("192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"),
            *("::/3", "2001::/32", "2002::/16", "4000::/2", "8000::/1"),
        ),
    )
)
REGISTRIES = (
    *(
        "pypi.org",
        "files.pythonhosted.org",
        "registry.npmjs.org",
        "registry.yarnpkg.com",
        "jsr.io",
        "npm.jsr.io",
    ),
    *("crates.io", "index.crates.io", "static.crates.io", "proxy.golang.org", "sum.golang.org"),
    *("rubygems.org", "index.rubygems.org", "repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org"),
    *("conda.anaconda.org", "api.nuget.org", "repo.packagist.org", "repo.hex.pm", "pub.dev"),
)
#: The owner's own mirrors.
REGISTRY_VARIABLES = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "npm_config_registry", "GOPROXY")
_LOCAL_NAMES = (".local", ".localhost", ".internal", ".lan", ".home.arpa")


class Refused(Exception):
    """`host` is what the owner would have to allow."""

    def __init__(self, host: Host, why: str) -> None:
        super().__init__(why)
        self.host = host


def hosts_in(texts: Iterable[str | None]) -> list[Host]:
    """Settings may hold anything, and what is no host opens nothing."""
    found = []
    for text in filter(None, texts):
        with suppress(InvalidInput):
            found.append(parse_host(text))
    return found


class Destinations:
    def __init__(
        self, public: Sequence[Host], servers: Sequence[Host], named: Callable[[], Sequence[Host]]
    ) -> None:
        """`public` are open wherever they are public. `servers` are open wherever they are.

        `named` gives what the owner has allowed so far. A private address is open only if that names it.
        """
        self.public, self.servers, self.named = public, servers, named

    @cached_property
    def closed_networks(self) -> list[Network]:
        """With this machine's addresses. Its IPv6 neighbours are a private network, whatever their prefix."""
        links = json.loads(ip(["-json", "address"]))
        own = [
            ip_interface(f"{a['local']}/{a['prefixlen']}")
            for link in links
            for a in link.get("addr_info", ())
        ]
        more = {
            each.network if each.version == 6 else ip_network(each.ip) for each in own if _is_global(each.ip)
        }
        return [*PRIVATE, *more]

    def addresses_of(self, host: Host, *, may_pass_on: bool) -> list[str]:
        """Those at which it may be reached. Raises Refused, and OSError if it has none.

        With `may_pass_on`, a name that only the owner's proxy can resolve gives an empty list.
        """
        is_server = any(each.covers(host) for each in self.servers)
        is_listed = is_server or any(each.covers(host) for each in self.public)
        # A name is looked up only once it is allowed, since a lookup can carry data out.
        if not (is_listed or any(each.covers(host) for each in self.named())):
            is_usual = host.port in (80, 443) and not host.address and host.name != LOCALHOST
            raise Refused(Host(host.name) if is_usual else host, "it is not among the allowed hosts")
        try:
            found = [str(each[4][0]) for each in socket.getaddrinfo(host.name, None, type=socket.SOCK_STREAM)]
        except socket.gaierror:
            if may_pass_on and "." in host.name and not host.name.endswith(_LOCAL_NAMES):
                return []
            raise
        places = {
            address: parse_host(f"[{address}]:{host.port}" if ":" in address else f"{address}:{host.port}")
            for address in found
        }
        allowed = [address for address, place in places.items() if is_server or self._is_open(place)]
        if not allowed or (may_pass_on and len(allowed) < len(places)):
            closed = next(place for address, place in places.items() if address not in allowed)
            raise Refused(closed, "it is on this machine or a private network")
        return allowed

    def _is_open(self, place: Host) -> bool:
        address = place.address
        if address and not any(address in each for each in self.closed_networks):
            return True
        return any(each.covers(place) for each in self.named() if each.name != EVERY_PUBLIC)


def _is_global(address: IPAddress) -> bool:
    return not any(ip_address(address) in each for each in PRIVATE)
