"""Setting an agent's client up: its grants, its configuration and its instructions."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mountctl import common
from mountctl.common import ACTIONS, ACTOR, PATH, json_option
from mountctl.printing import print_json, safe, warn
from sharedosfs.errors import InvalidInput
from sharedosfs.policy.addresses import Address, parse_address
from sharedosfs.policy.paths import StorePath, is_within, show_path

if TYPE_CHECKING:
    from sharedosfs.policy.grants import Grant
    from sharedosfs.store.store import Store


@click.command()
@click.argument("client", type=click.Choice(["claude-code", "codex", "gemini", "cursor", "generic"]))
@click.argument("paths", metavar="[PATH]...", type=PATH, nargs=-1)
@click.option("--as", "actor", type=ACTOR, help="The agent's name. Default: agent:CLIENT.")
@click.option("--actions", type=ACTIONS, help="What it may do. Default: reader,create,replace,append.")
@click.option("--except", "exclude", type=PATH, multiple=True, help="Hide this path. May be repeated.")
@click.option("--write", is_flag=True, help="Add the server to the client's configuration file.")
@click.option("--file", type=click.Path(dir_okay=False), help="That file, if not the client's usual one.")
@json_option
@common.with_store
def connect(
    store: "Store",
    client: str,
    paths: tuple[StorePath, ...],
    actor: Address | None,
    actions: tuple[str, ...] | None,
    exclude: tuple[StorePath, ...],
    write: bool,
    file: str | None,
    as_json: bool,
) -> None:
    """Grant an agent each PATH, and print how to start it.

    Without a PATH, an agent that has no grant yet gets Memory.

    \b
      mountctl connect claude-code Memory Wiki --except Wiki/Diary --write
    """
    from sharedosfs.agents import clients

    chosen = clients.find_client(client)
    actor = actor or parse_address(chosen.actor)
    named = file or chosen.mcp_file
    target = Path(named).expanduser().absolute() if named else None
    if write and target is None:
        raise InvalidInput("a generic client has no usual configuration file; name one with --file")
    # A client that is started from a desktop does not have the shell's PATH.
    script = Path(sys.executable).with_name("mountctl")
    program = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "mountctl"]
    server = [*program, "--store", str(store.folder), "mcp", "--as", str(actor)]
    snippet = clients.with_server(chosen, None, server)
    edited = clients.with_server(chosen, target, server) if write else ""
    grants = _grant(store, actor, paths, actions, exclude)
    if write and target:
        clients.save(target, edited)
    configs = [word for place in chosen.configs() for word in ("--config", place)]
    line = [
        "mountctl",
        "--store",
        str(store.folder),
        "run",
        "--as",
        str(actor),
        *configs,
        "--",
        chosen.program,
    ]
    held = [(grant.id, capability) for grant in grants for capability in grant.capabilities]
    places = list(dict.fromkeys(show_path(capability.resource.path) for _, capability in held))
    paragraph = clients.instructions(str(actor), places)
    if as_json:
        about = {"actor": str(actor), "grants": [grant.id for grant in grants], "run": line}
        where = {"file": target and str(target), "written": write, "instructions": paragraph}
        print_json(about | {"server": chosen.entry(server)} | where)
        return
    granted = (
        f"  {show_path(each.resource.path)}: {','.join(each.actions)} (grant {key})" for key, each in held
    )
    where_to = f"Added to {target}" if write else f"Add this to {target or 'its MCP configuration'}"
    sections = (
        "\n".join((f"{actor} may use:", *granted)),
        f"1. {where_to}{' (--write does it)' * bool(target and not write)}:\n\n{snippet.strip()}",
        "2. If it has a shell or file tools, grants bind it only in the sandbox. Start it with:",
        shlex.join(line),
        f"3. Add this to {chosen.instructions_file}:\n\n{paragraph}",
    )
    click.echo(safe("\n\n".join(sections)))


def _grant(
    store: "Store",
    actor: Address,
    paths: Sequence[StorePath],
    actions: tuple[str, ...] | None,
    exclude: Sequence[StorePath],
) -> list["Grant"]:
    """The actor's live grants afterwards. Asking again for one that it has adds nothing."""
    from sharedosfs.admin import explaining, granting
    from sharedosfs.gateway.session import Session
    from sharedosfs.policy.actions import READER
    from sharedosfs.policy.exclusions import exclusions_of
    from sharedosfs.policy.grants import Capability, Constraints, Resource

    held = [each.grant for each in granting.list_grants(store) if each.state == "live"]
    held = [grant for grant in held if grant.subject == actor]
    if not paths and (actions or exclude or not held):
        paths = [(name,) for name, root in store.roots.items() if root.role == "memory"]
    actions = actions or (*READER, "create", "replace", "append")
    for path in paths:
        if path and path[0] not in store.roots:
            raise InvalidInput(
                f"there is no root {show_path(path[:1])}; the roots are {', '.join(store.roots)}"
            )
    for excluded in exclude:
        if not any(is_within(excluded[:-1], path) for path in paths) or not excluded:
            raise InvalidInput(
                f"cannot exclude {show_path(excluded)}: it is not below a PATH that is granted"
            )
    for path in dict.fromkeys(paths):
        if any(is_within(path, excluded) for excluded in exclude):
            continue
        below = tuple(dict.fromkeys(each for each in exclude if is_within(each, path)))
        wanted = ((Capability(Resource("files", path), actions),), Constraints(), below)
        if not any((each.capabilities, each.constraints, exclusions_of(each)) == wanted for each in held):
            held.append(granting.issue(store, actor, path, actions, exclude=below))
            for warning in explaining.warnings_for(store, held[-1]):
                warn(f"warning: {warning}")
    with Session(store, actor) as session:
        for excluded in exclude:
            for grant in {
                each.id for grants in session.access.at(excluded).grants.values() for each in grants
            }:
                warn(
                    f"warning: {actor} still reaches {show_path(excluded)} through an earlier grant; "
                    f"run `mountctl revoke {grant}`"
                )
    return held
