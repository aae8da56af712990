"""How a command asks for a sandbox."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from sharedosfs.admin.sandbox.allowances import Allowances
from sharedosfs.policy.addresses import Address


class Copy(NamedTuple):
    """A file or folder that is put into the actor's home before the command starts."""

    #: Its path as the command sees it, below the home folder or one of the client's `state_folders`.
    target: Path
    #: The content, or the owner's file or folder. If that is missing, the target is removed. Links are copied
    #: through, except that one into a root leads to the mount. What is hidden is left out.
    source: Path | bytes
    #: Leave a target that exists as it is.
    once: bool = False


class ClientNeeds(NamedTuple):
    """What `launch` adds for its client. All of it must come from the owner's own settings."""

    #: Each is HOST, HOST:PORT or a URL. Registries and the project's git hosts are added to them.
    hosts: Sequence[str] = ()
    #: Refused with no record and no request, such as telemetry.
    silent_hosts: Sequence[str] = ()
    #: Patterns for the owner's variables that stay although they look like credentials.
    keys: Sequence[str] = ()
    variables: Mapping[str, str] = MappingProxyType({})
    #: Folders that the client writes. One outside the home folder becomes the actor's own too.
    state_folders: Sequence[Path] = ()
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
