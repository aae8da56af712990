"""Running an agent, or serving it. Each command imports only what it needs."""

import functools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mountctl import common
from mountctl.common import ACTOR
from mountctl.printing import warn
from sharedosfs.errors import Denied
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.addresses import RUN_VARIABLE, Address
from sharedosfs.policy.paths import StorePath

if TYPE_CHECKING:
    from sharedosfs.store.store import Store

# Leaving --as out must not hand an agent the owner's grants.
agent_option = click.option("--as", "actor", type=ACTOR, required=True, help="Whose grants apply.")
_FILE = click.Path(exists=True, dir_okay=False)


_ALLOWANCES = {
    "--allow-read": ("PATH", "Let it read this too."),
    "--allow-write": ("PATH", "Let it write here too."),
    "--allow-host": (
        "HOST[:PORT]",
        "Let it reach this: example.org, '*.example.org', localhost:11434 or '*'.",
    ),
    "--env": ("NAME", "Pass this variable on, though it looks like a credential."),
    "--publish": ("PORT", "Let your browser reach its server, on loopback."),
    "--hide": ("PATH", "Hide this in a folder that it is given."),
}


def allowance_options(body: common.Body) -> common.Body:
    """Add the options that `sandbox` can keep, and pass them as `allowances`. Each may be repeated."""

    @functools.wraps(body)
    def command(**arguments: Any) -> None:
        from sharedosfs.admin.sandbox.allowances import Allowances

        given = {field: arguments.pop(field) for field in Allowances._fields}
        body(allowances=Allowances.parse(**given), **arguments)

    decorated: common.Body = command
    for name, (metavar, about) in reversed(_ALLOWANCES.items()):
        decorated = click.option(name, metavar=metavar, multiple=True, help=about)(decorated)
    return decorated


def sandbox_options(body: common.Body) -> common.Body:
    """The options that `run` and `launch` share."""
    about = "Give the actor its own lasting copy of this, such as ~/.aider."
    config = click.option("--config", "configs", type=click.Path(readable=False), multiple=True, help=about)
    return common.purpose_option(config(allowance_options(body)))


@click.command(context_settings={"allow_interspersed_args": False})
@agent_option
@click.option("--no-network", is_flag=True, help="Cut the command off from every network.")
@click.option("--keep-token", is_flag=True, help="Pass $SHAREDOSFS_TOKEN on, for a remote server.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@sandbox_options
def run(no_network: bool, **terms: Any) -> None:
    """Run a command in a sandbox where grants bind it.

    It gets the system and your programs, a home of its own, the working folder, the actor's files at
    $SHAREDOSFS_ROOT, and public addresses. `mountctl sandbox ACTOR` lists all that.

    \b
      mountctl run --as agent:scout -- sh -c 'ls $SHAREDOSFS_ROOT'
    """
    from sharedosfs.agents.sandbox import supervisor
    from sharedosfs.agents.sandbox.terms import Run

    sys.exit(supervisor.run(Run(common.store_folder(), network=not no_network, **terms), warn))


@click.command()
@click.option("--as", "actor", type=ACTOR, help="Whose grants apply. Needed, except with --http.")
@common.purpose_option
@click.option(
    "--project",
    type=click.Path(path_type=Path),
    default=".",
    metavar="FOLDER",
    help="Whose memory it serves. Default: this folder's project.",
)
@click.option("--http", "address", metavar="[HOST:]PORT", help="Serve HTTP. HOST is 127.0.0.1 by default.")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS, with this certificate.")
@click.option("--tls-key", type=_FILE, help="The certificate's key.")
@click.option("--behind-proxy", is_flag=True, help="Listen beyond loopback without TLS: a proxy provides it.")
@click.option(
    "--allow-host", "allow_hosts", metavar="NAME", multiple=True, help="Answer to this name. May be repeated."
)
def mcp(actor: Address | None, purpose: str, project: Path, address: str | None, **http_options: Any) -> None:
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
        _serve_stdio(actor, purpose, project)


def _serve_http(address: str, options: dict[str, Any]) -> None:
    from sharedosfs.agents.mcp import listener

    with common.open_store() as store:
        listener.serve(store, listener.Options(address, **options), click.echo)


def _serve_stdio(actor: Address, purpose: str, project: Path) -> None:
    from sharedosfs.agents.sandbox import relay

    if confined := relay.confined_actor():
        if str(actor) != confined:
            raise Denied(f"this sandbox acts as {confined}, and cannot act as {actor}")
        relay.relay_stdio()
        return
    from sharedosfs.gateway.session.guard import default_guard
    from sharedosfs.gateway.session.session import Session

    run = os.environ.get(RUN_VARIABLE) or os.urandom(6).hex()
    with (
        common.open_store() as store,
        Session(store, actor, purpose, guard=default_guard(actor), run=run) as session,
    ):
        from sharedosfs.agents.mcp.stdio import serve
        from sharedosfs.agents.memory.projects import name_of

        serve(session, lambda: _local_folders(store), name_of(store, project))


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
