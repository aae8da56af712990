"""How a command asks for a sandbox."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from sharedosfs.admin.sandbox.allowances import Allowances
from sharedosfs.policy.addresses import Address


class Copy(NamedTuple):
    """A file or folder that is put into the actor's home before the command starts."""

    #: Its path below the home folder.
    target: Path
    #: The content, or the owner's file or folder. If that is missing, the target is removed. Links are copied
    #: through, except that one into a root leads to the mount. What is hidden is left out.
    source: Path | bytes
    #: Leave a target that exists as it is.
    once: bool = False


class ClientNeeds(NamedTuple):
    """What `launch` adds for its client. All of it must come from the owner's own settings."""

    #: Each is HOST, HOST:PORT or a URL, and must be public. Registries and the project's git hosts are added.
    hosts: Sequence[str] = ()
    #: The model's address, and a remote server's. These may be private.
    servers: Sequence[str] = ()
    #: Refused with no record and no request, such as telemetry.
    silent_hosts: Sequence[str] = ()
    #: Patterns for the owner's variables that stay although they look like credentials.
    keys: Sequence[str] = ()
    #: Variables to set. None takes one away.
    variables: Mapping[str, str | None] = MappingProxyType({})
    copies: Sequence[Copy] = ()
    #: Shown read-only where they exist, such as plugins or the programs of MCP servers.
    readable: Sequence[Path] = ()
    #: Published on loopback while the client listens on them.
    sign_in_ports: Sequence[int] = ()


class Run(NamedTuple):
    store: Path
    actor: Address
    purpose: str
    command: Sequence[str]
    #: This run's own, besides those that are kept for the actor.
    allowances: Allowances = Allowances()
    configs: Sequence[str] = ()
    network: bool = True
    #: Whether the remote server's token in the environment is the command's own.
    keep_token: bool = False
    #: With a client, the network reaches only named hosts.
    client: ClientNeeds | None = None
    #: Gives files for the command to read in /run/sharedosfs, by name. It is called as late as may be.
    handed_over: Callable[[], Mapping[str, bytes]] = dict
    #: The program that the command goes on to start, if it is only a starter.
    program: str | None = None
