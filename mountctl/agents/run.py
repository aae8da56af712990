"""Running an agent, or serving it. Each command imports only what it needs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mountctl import common
from mountctl.common import ACTOR
from sharedosfs.errors import Denied
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath

if TYPE_CHECKING:
    from sharedosfs.store.store import Store

# Leaving --as out must not hand an agent the owner's grants.
agent_option = click.option("--as", "actor", type=ACTOR, required=True, help="Whose grants apply.")
_FILE = click.Path(exists=True, dir_okay=False)


def _places(name: str, variable: str, about: str) -> Callable[[common.Body], common.Body]:
    return click.option(name, variable, type=click.Path(readable=False), multiple=True, help=about)


def sandbox_options(body: common.Body) -> common.Body:
    """The options that `run` and `launch` share."""
    options = [
        common.purpose_option,
        _places("--allow-write", "allow_write", "Let the command write here too. May be repeated."),
        _places("--config", "configs", "Give the actor its own lasting copy of this, such as ~/.claude."),
        _places("--hide", "hide", "Hide this too, such as ~/.ssh or a backup of the notes."),
        click.option(
            "--allow-abstract-sockets",
            is_flag=True,
            help="Start even if this kernel cannot hide X11's or D-Bus's.",
        ),
    ]
    for option in reversed(options):
        body = option(body)
    return body


@click.command(context_settings={"allow_interspersed_args": False})
@agent_option
@sandbox_options
@click.option("--no-network", is_flag=True, help="Cut the command off from every network.")
@click.option("--keep-token", is_flag=True, help="Pass $SHAREDOSFS_TOKEN on, for a remote server.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(no_network: bool, **terms: Any) -> None:
    """Run a command in a sandbox where grants bind it.

    The actor's files are at $SHAREDOSFS_ROOT. The store, its roots, other mounts, other processes and
    session sockets are hidden. The rest is read-only, but for /tmp and the working folder.

    \b
      mountctl run --as agent:scout -- sh -c 'ls $SHAREDOSFS_ROOT'
    """
    from sharedosfs.agents.sandbox import supervisor

    sys.exit(supervisor.run(supervisor.Run(common.store_folder(), network=not no_network, **terms)))


@click.command()
@click.option("--as", "actor", type=ACTOR, help="Whose grants apply. Needed, except with --http.")
@common.purpose_option
@click.option("--http", "address", metavar="[HOST:]PORT", help="Serve HTTP. HOST is 127.0.0.1 by default.")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS, with this certificate.")
@click.option("--tls-key", type=_FILE, help="The certificate's key.")
@click.option("--behind-proxy", is_flag=True, help="Listen beyond loopback without TLS: a proxy provides it.")
@click.option(
    "--allow-host", "allow_hosts", metavar="NAME", multiple=True, help="Answer to this name. May be repeated."
)
def mcp(actor: Address | None, purpose: str, address: str | None, **http_options: Any) -> None:
    """Serve the tools over MCP: to one agent, or by HTTP to many.

    With --as, it speaks on stdin and stdout. With --http, it prints its URL, and each request's token says
    who acts. Neither needs a mount. `mountctl connect` prints a client's configuration.

    \b
      mountctl mcp --as agent:scout
      mountctl mcp --http 8765
    """
    if address is not None:
        if actor or purpose != DEFAULT_PURPOSE:
            raise click.UsageError(
                "With --http, each token has its actor and purpose; drop --as and --purpose."
            )
        _serve_http(address, http_options)
    elif any(http_options.values()):
        raise click.UsageError("--tls-cert, --tls-key, --behind-proxy and --allow-host need --http.")
    elif actor is None:
        raise click.UsageError("Missing option '--as', or '--http'.")
    else:
        _serve_stdio(actor, purpose)


def _serve_http(address: str, options: dict[str, Any]) -> None:
    from sharedosfs.agents.mcp import listener

    with common.open_store() as store:
        listener.serve(store, listener.Options(address, **options), click.echo)


def _serve_stdio(actor: Address, purpose: str) -> None:
    from sharedosfs.agents.sandbox import relay

    if confined := relay.confined_actor():
        if str(actor) != confined:
            raise Denied(f"this sandbox acts as {confined}, and cannot act as {actor}")
        relay.relay_stdio()
        return
    from sharedosfs.gateway.session.guard import default_guard
    from sharedosfs.gateway.session.session import Session

    with common.open_store() as store, Session(store, actor, purpose, guard=default_guard(actor)) as session:
        from sharedosfs.agents.mcp.stdio import serve

        serve(session, lambda: _local_folders(store))


def _local_folders(store: "Store") -> dict[Path, StorePath]:
    """Wherever an agent's own file tools may find the store's files: a sandbox, a mount or a root."""
    from sharedosfs.agents.sandbox.relay import ROOT
    from sharedosfs.platform.mount_table import our_mounts, read_mounts

    mounts = (mount for mount in our_mounts(read_mounts()) if Path(mount.source) == store.folder)
    return {
        **{root.folder: (name,) for name, root in store.roots.items() if root.folder},
        **{mount.point: mount.top.parts[1:] for mount in mounts},
        ROOT: (),
    }
