"""Starting a connected client."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from mountctl import common
from mountctl.agents.connect import live_grants, name_option, places_of
from mountctl.agents.run import sandbox_options
from sharedosfs.agents.clients import connections, known, starter
from sharedosfs.agents.clients.connections import Remote
from sharedosfs.agents.clients.known import TOKEN_VARIABLE, Client
from sharedosfs.agents.clients.starter import Setup
from sharedosfs.agents.sandbox.relay import ROOT
from sharedosfs.errors import Denied, InvalidInput, NotFound
from sharedosfs.policy.actions import Action
from sharedosfs.policy.addresses import Address, parse_address
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.settings import settings_file

if TYPE_CHECKING:
    from sharedosfs.policy.grants import Grant
    from sharedosfs.store.store import Store

_LONGEST_FOLDER_NAME = 60
_FOR_MEMORY: tuple[Action, ...] = ("read", "create", "replace")


@click.command()
@click.argument("name", metavar="CLIENT", type=click.Choice(["claude-code", "codex", "gemini"]))
@click.argument("arguments", metavar="[-- ARGS]...", nargs=-1, type=click.UNPROCESSED)
@name_option
@click.option("--remote", is_flag=True, help="Use the server that `connect --url` named.")
@sandbox_options
def launch(
    name: str,
    arguments: Sequence[str],
    actor: Address | None,
    remote: bool,
    purpose: str,
    allow_write: Sequence[str],
    configs: Sequence[str],
    hide: Sequence[str],
    allow_abstract_sockets: bool,
) -> None:
    """Start claude-code, codex or gemini, ready to work on the notes.

    It runs in the sandbox of `run`. It has the MCP tools, its own tools work on the notes, and it is told
    where they are. ARGS go to the client.

    \b
      mountctl launch claude-code
      mountctl launch codex -- exec "Summarise this week's notes"
    """
    client = known.find_client(name)
    if shutil.which(client.program) is None:
        raise NotFound(f"`{client.program}` is not on the PATH; run `npm install -g {client.package}`")
    store, actor = common.store_folder(), actor or parse_address(client.actor)
    options = [
        *(f"--allow-write={place}" for place in allow_write),
        *(f"--config={place}" for place in configs),
        *(f"--hide={place}" for place in hide),
        *(["--allow-abstract-sockets"] if allow_abstract_sockets else []),
    ]
    has_store = settings_file(store).exists()
    if remote or (not has_store and connections.remote_file(name).exists()):
        setup = _remote_setup(client)
        if not has_store:
            # With no notes on this machine there is nothing to mount, and a container may allow no sandbox.
            if options:
                raise InvalidInput(f"there is no store at {store}, so no sandbox is made; drop its options")
            starter.start(setup, arguments)
        setup = setup._replace(mount=str(ROOT))
        options.append("--keep-token")
    else:
        with common.open_store() as opened:
            setup = _local_setup(opened, client, actor, purpose)
    run = [
        "run",
        f"--store={store}",
        f"--as={actor}",
        f"--purpose={purpose}",
        f"--config={client.state_folder}",
    ]
    # A sandbox is made by a process with one thread, and opening a store may have started more.
    command = [sys.executable, "-P", "-m", "mountctl", *run, *options, "--", *setup.command(arguments)]
    os.execv(sys.executable, command)


def _remote_setup(client: Client) -> Setup:
    """Also puts the token into this process's environment."""
    saved = connections.load(Remote, connections.remote_file(client.name))
    if saved is None:
        raise NotFound(
            f"{client.name} knows no remote server; run `mountctl connect {client.name} --url URL`"
        )
    os.environ[TOKEN_VARIABLE] = saved.token
    return Setup(client.name, client.remote_entry(saved.url), known.remote_instructions())


def _local_setup(store: "Store", client: Client, actor: Address, purpose: str) -> Setup:
    grants = live_grants(store, actor)
    if not grants:
        named = [] if str(actor) == client.actor else ["--as", str(actor)]
        connecting = shlex.join(["mountctl", "connect", client.name, *named])
        raise Denied(f"{actor} has no grant in {store.folder}; run `{connecting}` first")
    memory = _memory_folder(store, actor, purpose, grants)
    return Setup(
        client=client.name,
        server=client.local_entry(known.server_command(store.folder, actor)),
        instructions=known.instructions(str(actor), places_of(grants), ROOT),
        mount=str(ROOT),
        memory=str(ROOT.joinpath(*memory)) if memory else None,
    )


def _memory_folder(
    store: "Store", actor: Address, purpose: str, grants: Sequence["Grant"]
) -> StorePath | None:
    """A folder of the actor's name, as high in a memory root as it may keep files."""
    from sharedosfs.gateway.session.session import Session
    from sharedosfs.gateway.view import View

    roots = [name for name, root in store.roots.items() if root.role == "memory"]
    granted = (capability.resource.path for grant in grants for capability in grant.capabilities)
    places = [*((root,) for root in roots), *(path for path in granted if path and path[0] in roots)]
    name = re.sub(r"[^\w-]", "-", actor.id)[:_LONGEST_FOLDER_NAME]
    with Session(store, actor, purpose) as session:
        for place in places:
            index = (*place, name, "MEMORY.md")
            if all(View(session).may(action, index) for action in _FOR_MEMORY):
                return (*place, name)
    return None
