"""An agent's memory: loading it at the start, and folding old logs."""

import functools
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mountctl import common
from mountctl.common import PATH, TIME, Moment, json_option
from mountctl.printing import counted, note, print_json, print_table, safe
from sharedosfs.gateway.view import View
from sharedosfs.policy.paths import StorePath, show_path

if TYPE_CHECKING:
    from sharedosfs.gateway.session.session import Session


def _from_a_sandbox_too(body: common.Body) -> common.Body:
    """There is no store in one, so what `launch` loaded is asked for outside."""

    @functools.wraps(body)
    def command(**arguments: Any) -> None:
        from sharedosfs.agents.sandbox import relay

        if arguments["project"] and relay.confined_actor():
            relay.relay_stdio(relay.CONTEXT_SOCKET, sends=False)
        else:
            body(**arguments)

    return command


@click.command()
@click.argument("query", required=False)
@click.option(
    "--budget", type=int, default=4_000, metavar="TOKENS", help="Default: 4000, at 4 bytes a token."
)
@click.option("--path", type=PATH, default="/", help="Take everything from this folder.")
@click.option(
    "--accepted-only", is_flag=True, help="Leave out others' lines that the owner has not accepted."
)
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    is_flag=False,
    flag_value=".",
    metavar="[FOLDER]",
    help="Add the memory of this folder's project, as `launch` does.",
)
@json_option
@_from_a_sandbox_too
@common.with_session
def context(
    session: "Session",
    query: str | None,
    budget: int,
    path: StorePath,
    accepted_only: bool,
    project: Path | None,
    as_json: bool,
) -> None:
    """Print what an agent should load at its start.

    That is its pinned files (MEMORY.md, IDENTITY.md, SOUL.md, USER.md), its recent daily logs, then
    passages for QUERY, each with its path, revision and authors. Lines that another agent wrote, and the
    owner has not accepted, are marked.
    """
    from sharedosfs.agents.memory.context import gather
    from sharedosfs.agents.memory.projects import name_of

    name = name_of(session.store, project) if project else None
    gathered = gather(session, query, budget, path, project=name, accepted_only=accepted_only)
    if as_json:
        print_json(gathered.to_json())
    elif gathered.pieces:
        click.echo(safe(gathered.to_text()), nl=False)
    else:
        note(f"Nothing to load: no MEMORY.md, daily log or passage that {session.actor} may read fits.")


@click.command()
@click.argument("path", type=PATH)
@click.option(
    "--before",
    "--older-than",
    type=TIME,
    default="7d",
    help="Fold logs of days before this. Default: 7d ago.",
)
@click.option("--into", type=PATH, help="The digest, which is added to. Default: PATH/digest.md.")
@click.option("--with", "command", metavar="COMMAND", help="A shell command that summarises its stdin.")
@click.option("--timeout", type=click.FloatRange(0.01, 86_400), default=300, help="For COMMAND, in seconds.")
@click.option("--delete", is_flag=True, help="Delete the logs, in the same commit.")
@click.option("--dry-run", is_flag=True, help="Print what the digest would gain, and change nothing.")
@json_option
@common.with_session
def compact(session: "Session", path: StorePath, before: Moment, as_json: bool, **terms: Any) -> None:
    """Fold old daily logs into a digest that cites them.

    A daily log is a note in or below PATH with a date in its name, such as 2031-01-02.md. Repeats are
    dropped, unless COMMAND writes a summary instead. Either everything happens, or nothing does.
    """
    from sharedosfs.agents.memory import compaction

    day = date.fromtimestamp(max(before.ago(View(session).now_ms()), 0) / 1000)
    done = compaction.compact(session, path, day, **terms)
    if as_json:
        print_json(done.to_json())
    elif not done.sources:
        note(f"Nothing to fold: {show_path(path)} has no daily log from before {day} that its digest lacks.")
    elif terms["dry_run"] or done.digest is None:
        click.echo(safe(done.text), nl=False)
    else:
        folded = f"Folded {counted(len(done.sources), 'log')} into {done.digest.path}"
        click.echo(safe(f"{folded} (revision {done.digest.revision}){', and deleted them' * done.deleted}."))


@click.group()
def memory() -> None:
    """Look after the agents' memory."""


@memory.command()
@json_option
@common.with_session
def check(session: "Session", as_json: bool) -> None:
    """List repeats, near repeats, and files that outgrow what a client loads."""
    from sharedosfs.agents.memory import facts

    findings = facts.check(session)
    if as_json:
        print_json(findings)
    elif findings:
        rows = (
            (
                f"{each['path']}:{each['line']}",
                each["kind"],
                each["of"] and f"{each['of']['path']}:{each['of']['line']}",
                each["text"],
            )
            for each in findings
        )
        print_table(("where", "what", "of", "text"), rows)
    else:
        note("Memory has no repeats, and all of it fits what clients load.")
