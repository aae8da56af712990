"""Setting an agent's client up: its grants, its configuration and its instructions."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mountctl import common
from mountctl.agents import remote_input
from mountctl.common import ACTIONS, ACTOR, PATH, json_option
from mountctl.printing import note, print_json, safe, warn
from sharedosfs.agents.clients import config_files, connections, known
from sharedosfs.agents.clients.client import TOKEN_VARIABLE, Client
from sharedosfs.agents.clients.connections import Local, Remote
from sharedosfs.errors import InvalidInput
from sharedosfs.policy.addresses import OWNER, Address, parse_address
from sharedosfs.policy.paths import StorePath, is_within, show_path

if TYPE_CHECKING:
    from sharedosfs.policy.grants import Grant
    from sharedosfs.store.store import Store

CLIENT = click.Choice([client.name for client in known.all_clients()])

name_option = click.option("--as", "actor", type=ACTOR, help="The agent's name. Default: agent:CLIENT.")


@click.command()
@click.argument("name", metavar="CLIENT", type=CLIENT)
@click.argument("paths", metavar="[PATH]...", type=PATH, nargs=-1)
@name_option
@click.option(
    "--actions", type=ACTIONS, help="What it may do. Default: editor, but outside memory without delete."
)
@click.option(
    "--except",
    "exclude",
    type=common.TEXT,
    metavar="SELECTOR",
    multiple=True,
    help="Leave out this path, pattern, tag:T or property:K=V. May be repeated.",
)
@click.option(
    "--no-hold", is_flag=True, help="Do not hold its changes to instructions, nor those with secrets."
)
@click.option("--url", help=f"Use this `mcp --http` server. Its token comes from stdin or ${TOKEN_VARIABLE}.")
@click.option("--write", is_flag=True, help="Add the server to the client's configuration file.")
@click.option("--file", type=click.Path(dir_okay=False), help="That file, if not the client's usual one.")
@json_option
def connect(
    name: str,
    paths: tuple[StorePath, ...],
    actor: Address | None,
    actions: tuple[str, ...] | None,
    exclude: tuple[str, ...],
    no_hold: bool,
    url: str | None,
    write: bool,
    file: str | None,
    as_json: bool,
) -> None:
    """Grant an agent each PATH, and print how to start it.

    CLIENT is claude-code, codex, opencode, gemini, cursor or generic. Without a PATH, an agent that has no
    grant yet gets Memory. Its changes to what agents load unasked, and those with secrets, wait for you.

    \b
      mountctl connect claude-code Memory Wiki --except Wiki/Diary
      mountctl connect codex --url https://notes.example:8765/mcp
    """
    client = known.find_client(name)
    named = file or client.mcp_file
    target = Path(named).expanduser().absolute() if named else None
    if write and target is None:
        raise InvalidInput("a generic client has no usual configuration file; name one with --file")
    if url is not None:
        if paths or actor or actions or exclude:
            raise InvalidInput(
                "with --url, the token says who the agent is; make its grants on the server's machine"
            )
        _connect_remote(client, remote_input.server_url(url), target, write, as_json)
        return
    actor = actor or parse_address(client.actor)
    with common.open_store() as store:
        entry = client.local_entry(known.server_command(store.folder, actor))
        edited = config_files.with_server(client, target, entry) if write else ""
        record_file = connections.local_file(store.folder, actor, client.name)
        before = live_grants(store, actor)
        record = connections.load(Local, record_file) or Local()
        grants = _grant(store, actor, paths, actions, exclude)
        record.grants += [grant.id for grant in grants if grant not in before]
        if write and target:
            record.files = list(dict.fromkeys([*record.files, str(target)]))
        if not (no_hold or record.has_chosen_holds):
            add_default_holds(store, actor, record)
        record.has_chosen_holds = True
        connections.save(record, record_file)
        if write and target:
            config_files.save(target, edited)
            if any(
                root.folder and target.resolve().is_relative_to(root.folder) for root in store.roots.values()
            ):
                warn(f"warning: {target} now lies among your notes; `mountctl launch` needs no such file")
        _report_local(store.folder, client, actor, grants, target, write, as_json)


def add_default_holds(store: "Store", actor: Address, record: Local) -> None:
    from sharedosfs.admin.access import rules
    from sharedosfs.policy.rules import RuleKind

    if actor == OWNER:
        return
    known_rules = rules.list_rules(store)
    added = rules.add_rules(
        store, RuleKind.HOLD, ["flag:instructions", "flag:secret"], for_actors=[actor]
    ).added
    record.rules += (each.rule.id for each in added if each.rule not in known_rules)
    note(f"What {actor} writes to instructions and memory, and any secret, now waits for `mountctl review`.")


def live_grants(store: "Store", actor: Address) -> list["Grant"]:
    from sharedosfs.admin.access.grants import list_grants

    listed = list_grants(store)
    return [each.grant for each in listed if each.state == "live" and each.grant.subject == actor]


def places_of(grants: Sequence["Grant"]) -> list[str]:
    paths = (capability.resource.path for grant in grants for capability in grant.capabilities)
    return list(dict.fromkeys(map(show_path, paths)))


def _report_local(
    store: Path,
    client: Client,
    actor: Address,
    grants: Sequence["Grant"],
    target: Path | None,
    written: bool,
    as_json: bool,
) -> None:
    mountctl = ["mountctl", "--store", str(store)]
    configs = [word for place in client.configs() for word in ("--config", place)]
    run = [*mountctl, "run", "--as", str(actor), *configs, "--", client.program]
    launch = None
    if client.package:
        launch = [
            *mountctl,
            "launch",
            client.name,
            *([] if str(actor) == client.actor else ["--as", str(actor)]),
        ]
    entry = client.local_entry(known.server_command(store, actor))
    paragraph = known.instructions(str(actor), places_of(grants))
    if as_json:
        about = {"actor": str(actor), "grants": [grant.id for grant in grants], "launch": launch, "run": run}
        where = {"file": target and str(target), "written": written, "instructions": paragraph}
        print_json(about | {"server": entry} | where)
        return
    granted = (
        f"  {show_path(each.resource.path)}: {','.join(each.actions)} (grant {grant.id})"
        for grant in grants
        for each in grant.capabilities
    )
    configuring = _how_to_configure(config_files.with_server(client, None, entry), target, written)
    instructing = f"Add this to {client.instructions_file}:\n\n{paragraph}"
    if launch:
        steps = [
            "This starts it in a sandbox, with its tools, the notes as files, and instructions:",
            shlex.join(launch),
            "That is all. The rest is for starting it another way, as from an editor. Grants then bind only\n"
            "its MCP tools.",
            f"1. {configuring}",
            f"2. {instructing}",
        ]
    else:
        steps = [
            f"1. {configuring}",
            "2. If it has a shell or file tools, grants bind it only in the sandbox. Start it with:",
            shlex.join(run),
            f"3. {instructing}",
        ]
    click.echo(safe("\n\n".join(["\n".join([f"{actor} may use:", *granted]), *steps])))


def _how_to_configure(snippet: str, target: Path | None, written: bool) -> str:
    if written:
        return f"Added to {target}:\n\n{snippet.strip()}"
    where = f"{target} (--write does it)" if target else "its MCP configuration"
    return f"Add this to {where}:\n\n{snippet.strip()}"


def _connect_remote(client: Client, url: str, target: Path | None, write: bool, as_json: bool) -> None:
    entry = client.remote_entry(url)
    edited = config_files.with_server(client, target, entry) if write else ""
    record_file = connections.remote_file(client.name)
    earlier = connections.load(Remote, record_file)
    record = Remote(url=url, token=remote_input.read_token(), files=earlier.files if earlier else [])
    if write and target:
        record.files = list(dict.fromkeys([*record.files, str(target)]))
    connections.save(record, record_file)
    if write and target:
        config_files.save(target, edited)
    launch = ["mountctl", "launch", client.name, "--remote"] if client.package else None
    paragraph = known.remote_instructions()
    if as_json:
        about = {"url": url, "tokenFile": str(record_file), "launch": launch, "server": entry}
        print_json(about | {"file": target and str(target), "written": write, "instructions": paragraph})
        return
    steps = [f"The token is kept in {record_file}."]
    if launch:
        steps += [
            "This starts the client with its tools, the token and instructions:",
            shlex.join(launch),
            "That is all. The rest is for starting it another way.",
        ]
    steps += [
        f"1. {_how_to_configure(config_files.with_server(client, None, entry), target, write)}",
        f"2. Start it with the token in the environment variable {TOKEN_VARIABLE}.",
        f"3. Add this to {client.instructions_file}:\n\n{paragraph}",
    ]
    click.echo(safe("\n\n".join(steps)))


def _grant(
    store: "Store",
    actor: Address,
    paths: Sequence[StorePath],
    actions: tuple[str, ...] | None,
    exclude: Sequence[str],
) -> list["Grant"]:
    """The actor's live grants afterwards. Asking again for one that it has adds nothing."""
    from sharedosfs.admin.access.grant_warnings import warnings_for
    from sharedosfs.admin.access.grants import issue
    from sharedosfs.admin.access.selectors import read_exclusions
    from sharedosfs.policy.actions import READER
    from sharedosfs.policy.exclusions import selectors_of
    from sharedosfs.policy.grants import Capability, Constraints, Resource
    from sharedosfs.policy.selectors import SelectorKind

    held = live_grants(store, actor)
    if not paths and (actions or exclude or not held):
        paths = [(name,) for name, root in store.roots.items() if root.role == "memory"]
    for path in paths:
        if path and path[0] not in store.roots:
            raise InvalidInput(
                f"there is no root {show_path(path[:1])}; the roots are {', '.join(store.roots)}"
            )
    exclusions = read_exclusions(store, exclude)
    excluded_paths = [each.path for each in exclusions if each.kind == SelectorKind.PATH]
    for excluded in excluded_paths:
        if not any(is_within(excluded[:-1], path) for path in paths) or not excluded:
            raise InvalidInput(
                f"cannot exclude {show_path(excluded)}: it is not below a PATH that is granted"
            )
    for path in dict.fromkeys(paths):
        if any(is_within(path, excluded) for excluded in excluded_paths):
            continue
        below = [each for each in exclusions if each.kind != SelectorKind.PATH or is_within(each.path, path)]
        # Memory must be tended, and a rename needs all of its actions from one grant.
        is_memory = bool(path) and store.roots[path[0]].role == "memory"
        allowed = actions or (*READER, "create", "replace", "append", *["delete"] * is_memory)
        wanted = ((Capability(Resource("files", path), allowed),), Constraints(), set(below))
        if not any((each.capabilities, each.constraints, set(selectors_of(each))) == wanted for each in held):
            held.append(issue(store, actor, path, allowed, exclude=below))
            for warning in warnings_for(store, held[-1]):
                warn(f"warning: {warning}")
    return held
