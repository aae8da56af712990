"""Starts a connected client, with its memory loaded."""

import copy
import json
import multiprocessing
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mountctl import common
from mountctl.agents.connect import add_default_holds, live_grants, name_option, places_of
from mountctl.agents.run import sandbox_options
from mountctl.printing import counted, note, safe, warn
from sharedosfs.agents.clients import connections, known, starter
from sharedosfs.agents.clients.client import TOKEN_VARIABLE, Client, Setup
from sharedosfs.agents.clients.connections import Local, Remote
from sharedosfs.agents.sandbox.relay import ROOT
from sharedosfs.agents.sandbox.terms import Run
from sharedosfs.errors import Denied, InvalidInput, NotFound, SharedOSError
from sharedosfs.policy.addresses import Address, parse_address
from sharedosfs.store.settings import settings_file

if TYPE_CHECKING:
    from sharedosfs.store.store import Store


@click.command()
@click.argument(
    "name", metavar="CLIENT", type=click.Choice([c.name for c in known.all_clients() if c.package])
)
@click.argument("arguments", metavar="[-- ARGS]...", nargs=-1, type=click.UNPROCESSED)
@name_option
@click.option("--remote", is_flag=True, help="Use the server that `connect --url` named.")
@sandbox_options
def launch(
    name: str, arguments: Sequence[str], actor: Address | None, remote: bool, purpose: str, **terms: Any
) -> None:
    """Start claude-code, codex, opencode or gemini, with its memory.

    It runs in the sandbox of `run`, where it reaches only its model, package registries and the project's git
    hosts. It has the MCP tools, and its own tools work on the notes. ARGS go to the client.

    \b
      mountctl launch claude-code
      mountctl launch codex -- exec "Summarise this week's notes"
    """
    client = known.find_client(name)
    if shutil.which(client.program) is None:
        raise NotFound(f"`{client.program}` is not on the PATH; run `npm install -g {client.package}`")
    store, acting = common.store_folder(), actor or parse_address(client.actor)
    has_store = settings_file(store).exists()
    remote = remote or (not has_store and connections.remote_file(name).exists())
    server = _remote_server(client) if remote else None
    if server and not has_store:
        # With no notes on this machine there is nothing to mount, and a container may allow no sandbox.
        if terms["configs"] or any(terms["allowances"]):
            raise InvalidInput(f"there is no store at {store}, so no sandbox is made; drop its options")
        starter.start(_remote_setup(client, server), arguments)
    if server:
        wait_for_setup = _in_another_process(lambda: _remote_setup(client, server, str(ROOT)))
    else:
        wait_for_setup = _in_another_process(lambda: _local_setup(client, acting, purpose))
    from sharedosfs.agents.sandbox import supervisor

    assert client.needs
    needs = client.needs()
    request = Run(
        store,
        acting,
        purpose,
        starter.command(arguments),
        keep_token=remote,
        client=needs._replace(servers=[*needs.servers, server.url]) if server else needs,
        handed_over=lambda: {starter.SETUP_FILE.name: json.dumps(wait_for_setup()._asdict()).encode()},
        program=client.program,
        **terms,
    )
    sys.exit(supervisor.run(request, warn))


def _in_another_process(work: Callable[[], Setup]) -> Callable[[], Setup]:
    """A sandbox is made by a process with one thread, and a store may start more. Returns a wait for it."""
    processes = multiprocessing.get_context("fork")
    answers, answer = processes.Pipe(duplex=False)

    def send() -> None:
        try:
            answer.send(work())
        except (SharedOSError, OSError) as error:
            answer.send(error)

    processes.Process(target=send).start()
    answer.close()

    def wait() -> Setup:
        result: Setup | Exception = answers.recv()
        if isinstance(result, Exception):
            raise result
        return result

    return wait


def _remote_server(client: Client) -> Remote:
    """Also puts the token into this process's environment."""
    saved = connections.load(Remote, connections.remote_file(client.name))
    if saved is None:
        raise NotFound(
            f"{client.name} knows no remote server; run `mountctl connect {client.name} --url URL`"
        )
    os.environ[TOKEN_VARIABLE] = saved.token
    return saved


def _remote_setup(client: Client, server: Remote, mount: str | None = None) -> Setup:
    from sharedosfs.agents.memory.projects import portable_name
    from sharedosfs.agents.memory.remote import fetch_context

    paragraphs = [known.remote_instructions(), *[known.SANDBOX] * bool(mount)]
    if project := portable_name(Path.cwd()):
        paragraphs.append(f"Give `project` as {json.dumps(project)} to `files_context` and `files_remember`.")
    try:
        paragraphs += (
            [known.LOADED, memory] if (memory := fetch_context(server.url, server.token, project)) else []
        )
    except SharedOSError as error:
        warn(f"warning: it starts without its memory, since {error}")
    return Setup(client.name, client.remote_entry(server.url), "\n\n".join(paragraphs), mount)


def _local_setup(client: Client, actor: Address, purpose: str) -> Setup:
    from sharedosfs.agents.memory import context, places, projects
    from sharedosfs.gateway.session.session import Session

    with common.open_store() as store:
        if not (grants := live_grants(store, actor)):
            named = [] if str(actor) == client.actor else ["--as", str(actor)]
            connecting = shlex.join(["mountctl", "connect", client.name, *named])
            raise Denied(f"{actor} has no grant in {store.folder}; run `{connecting}` first")
        project = projects.name_of(store, Path.cwd())
        _catch_up(store, client, actor, purpose, project)
        with Session(store, actor, purpose) as session:
            folder, memory = places.folder_for(session, project), ""
            with suppress(Denied):
                memory = context.gather(session, project=project).to_text()
    paragraphs = [known.instructions(str(actor), places_of(grants), ROOT), known.SANDBOX]
    return Setup(
        client=client.name,
        server=client.local_entry(known.server_command(store.folder, actor)),
        instructions="\n\n".join([*paragraphs, *[known.LOADED, safe(memory)] * bool(memory)]),
        mount=str(ROOT),
        memory=str(ROOT.joinpath(*folder)) if folder else None,
        reload=shlex.join([sys.executable, "-P", "-m", "mountctl", "context", "--project"]),
    )


def _catch_up(store: "Store", client: Client, actor: Address, purpose: str, project: str | None) -> None:
    """What is done once: the default holds, and bringing in what the client remembers of this project."""
    file = connections.local_file(store.folder, actor, client.name)
    record = connections.load(Local, file)
    before, record = copy.deepcopy(record), record or Local()
    # An actor that was granted by hand has the rules that its owner chose.
    if before and not record.has_chosen_holds:
        add_default_holds(store, actor, record)
    record.has_chosen_holds = bool(before)
    if project and client.own_memory and project not in record.projects:
        from sharedosfs.agents.memory.intake import bring_in
        from sharedosfs.agents.memory.projects import folder_of

        if done := bring_in(store, actor, purpose, project, client.own_memory(folder_of(Path.cwd()))):
            record.projects.append(project)
            if done.files:
                note(f"Brought in {counted(done.files, 'memory file')}; others get them once you accept.")
            for name, why in done.left_out.items():
                warn(f"left out {name}: {why}")
    if record != (before or Local()):
        record.has_chosen_holds = True
        connections.save(record, file)
