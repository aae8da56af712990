"""Giving, listing, ending and explaining grants."""

import gzip
import json
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import click

from mountctl import common
from mountctl.common import ACTIONS, ACTOR, PATH, TEXT, TIME, Body, Moment, json_option, with_store
from mountctl.printing import counted, print_json, print_table, warn
from sharedosfs.admin.access import explanations, grant_files, overview
from sharedosfs.admin.access import grants as admin_grants
from sharedosfs.admin.access.grant_warnings import warnings_for
from sharedosfs.admin.access.grants import require_confirmed
from sharedosfs.admin.access.rules import list_rules
from sharedosfs.admin.access.selectors import read_exclusions
from sharedosfs.errors import Denied, InvalidInput
from sharedosfs.policy.actions import ACTIONS as ALL_ACTIONS
from sharedosfs.policy.actions import brief_actions
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.exclusions import selectors_of
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath, format_path, printable, show_path
from sharedosfs.policy.wire import decide_json, grant_to_json
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.store import Store

_ACTIONS_HELP = """\b
ACTIONS is a list with commas, from:
  list stat read search grep                       (together: reader)
  create replace append delete                     (with those above: editor)
  snapshot:create snapshot:list snapshot:restore   (with all above: '*')"""


def _terms(body: Body) -> Body:
    """The arguments that `grant` and `delegate` share."""
    parameters = [
        click.argument("actor", type=ACTOR),
        click.argument("path", type=PATH),
        click.argument("actions", type=ACTIONS),
        click.option("--exact", is_flag=True, help="Cover PATH alone, and nothing below it."),
        click.option(
            "--except",
            "exclude",
            type=TEXT,
            metavar="SELECTOR",
            multiple=True,
            help="Leave out this path, pattern, tag:T or property:K=V. May be repeated.",
        ),
        click.option("--expires", type=TIME, help="End after a span such as 2h, or at a date or timestamp."),
        click.option(
            "--purpose",
            "purposes",
            multiple=True,
            metavar="P",
            help="Only for this purpose. May be repeated.",
        ),
        click.option("--max-uses", type=click.IntRange(1), metavar="N", help="End after N operations."),
        click.option("--delegable", type=click.IntRange(0), metavar="N", help="May be passed on, N deep."),
        json_option,
    ]
    for parameter in reversed(parameters):
        body = parameter(body)
    return body


@click.command(epilog=_ACTIONS_HELP)
@_terms
@with_store
def grant(
    store: Store, exclude: tuple[str, ...], expires: Moment | None, as_json: bool, **terms: Any
) -> None:
    """Let ACTOR do ACTIONS at and below PATH. Prints the grant's id.

    \b
      mountctl grant agent:scout Wiki reader --except Wiki/Diary
      mountctl grant agent:scout Memory/log.md read,append --expires 2h
    """
    terms |= {"exclude": read_exclusions(store, exclude), "expires_ms": _expiry(store, expires)}
    _report(store, admin_grants.issue(store, **terms), as_json)


@click.command(epilog=_ACTIONS_HELP)
@click.argument("parent_id", metavar="ID")
@_terms
@click.option(
    "--as", "by", type=ACTOR, default=str(OWNER), help="Who delegates: the grant's holder or owner."
)
@with_store
def delegate(
    store: Store,
    parent_id: str,
    exclude: tuple[str, ...],
    expires: Moment | None,
    as_json: bool,
    **terms: Any,
) -> None:
    """Pass on part of grant ID. Prints the new grant's id.

    The new grant can only be narrower, and it ends when ID does.
    """
    terms |= {"exclude": read_exclusions(store, exclude), "expires_ms": _expiry(store, expires)}
    _report(store, admin_grants.delegate(store, parent_id.strip(), **terms), as_json)


def _expiry(store: Store, expires: Moment | None) -> int | None:
    now = store.now_ms()
    if expires and expires.ahead(now) <= now:
        raise InvalidInput("--expires is not in the future; give a span such as 2h, or a later date")
    return expires.ahead(now) if expires else None


def _report(store: Store, issued: Grant, as_json: bool) -> None:
    click.echo(json.dumps(grant_to_json(issued)) if as_json else issued.id)
    for warning in warnings_for(store, issued):
        warn(f"warning: {warning}")


@click.command()
@click.argument("grant_id", metavar="[ID]", required=False)
@click.option("--actor", type=ACTOR, help="End all of this actor's grants, and print their ids.")
@with_store
def revoke(store: Store, grant_id: str | None, actor: Address | None) -> None:
    """End a grant and all derived from it, on open files too.

    Waits up to 5 seconds for every mount to drop its caches, and fails if one does not.
    """
    if grant_id is not None and actor is None:
        require_confirmed(admin_grants.revoke(store, grant_id.strip()))
    elif actor is not None and grant_id is None:
        revoked = admin_grants.revoke_actor(store, actor)
        sys.stdout.writelines(f"{printable(each)}\n" for each in revoked.grant_ids)
        require_confirmed(revoked.silent)
    else:
        raise click.UsageError("Give either a grant's ID or --actor ACTOR.")


@click.group(invoke_without_command=True)
@click.option("--actor", type=ACTOR, help="Only this actor's grants.")
@click.option("--live", is_flag=True, help="Leave out grants that allow nothing now.")
@json_option
@click.pass_context
def grants(ctx: click.Context, actor: Address | None, live: bool, as_json: bool) -> None:
    """List grants, or export or import them."""
    if ctx.invoked_subcommand:
        return
    with common.open_store() as store:
        listed = [
            each
            for each in admin_grants.list_grants(store)
            if actor in (None, each.grant.subject) and (each.state == "live" or not live)
        ]
    if as_json:
        print_json([each.to_json() for each in listed])
        return
    print_table(
        ("id", "actor", "state", "actions", "path", "limits"),
        (
            (each.grant.id, each.grant.subject, each.state, brief_actions(actions), where, each.limits)
            for each in listed
            for resource, actions, scope in each.grant.capabilities
            for where in [format_path(resource.path) + (" (exact)" if scope == "exact" else "")]
        ),
    )


@grants.command("export")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@with_store
def export_grants(store: Store, file: str) -> None:
    """Write every grant as SharedOS JSON, to FILE or standard output."""
    exported = grant_files.export_grants(store)
    with click.open_file(file, "w") as output:
        click.echo(json.dumps(list(map(grant_to_json, exported)), indent=2), output)
    if narrowed := [each.id for each in exported if selectors_of(each)]:
        warn(
            "warning: SharedOS ignores exclusions, and would allow the excluded paths of: "
            + ", ".join(narrowed)
        )
    if rules := list_rules(store):
        warn(
            f"warning: SharedOS knows no rules, so the {counted(len(rules), 'rule')} of this store would not "
            "limit these grants there; `mountctl rules` lists them"
        )


@grants.command("import")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@json_option
@with_store
def import_grants(store: Store, file: str, as_json: bool) -> None:
    """Add the grants in FILE (- for standard input): all of them, or none.

    Every delegated grant is derived again. No revocation is cleared and no use count is reset.
    """
    try:
        with click.open_file(file, "rb") as source:
            parsed = grant_files.parse_grant_file(source.read(grant_files.MAX_FILE_BYTES + 1))
        result = grant_files.import_grants(store, parsed)
    except InvalidInput as error:
        raise InvalidInput(f"nothing was imported from {file}: {error}") from None
    if as_json:
        print_json(result.to_json())
    else:
        click.echo(", ".join(f"{len(ids)} {what}" for what, ids in result.to_json().items()))
    require_confirmed(result.silent)


@click.command()
@click.argument("actor", type=ACTOR, required=False)
@click.argument("path", type=PATH, required=False)
@click.argument("action", type=ACTIONS, required=False)
@common.purpose_option
@click.option(
    "--batch",
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Decide SharedOS requests, one JSON object a line (FILE.gz too). Needs no store.",
)
@json_option
def check(
    actor: Address | None,
    path: StorePath | None,
    action: tuple[str, ...] | None,
    purpose: str,
    batch: str | None,
    as_json: bool,
) -> None:
    """Explain whether ACTOR may do ACTION at PATH.

    Exits with 0 if it may and 3 if not. No use is spent.
    """
    if batch is not None and actor is None:
        sys.stdout.writelines(json.dumps(decision) + "\n" for decision in _decide_lines(batch))
        sys.stdout.flush()
        return
    if batch is not None or actor is None or path is None or action is None:
        raise click.UsageError("Give either ACTOR PATH ACTION or --batch FILE.")
    if len(action) > 1 or action[0] not in ALL_ACTIONS:
        raise InvalidInput(f"check one action at a time; `mountctl access {actor}` shows them all")
    with common.open_store() as store:
        explanation = explanations.explain(store, actor, purpose, path, action[0])
    decision, request = explanation.decision, f"{action[0]} {show_path(path)}"
    if as_json:
        print_json(explanation.to_json())
    elif decision.allowed:
        click.echo(f"allowed: {actor} may {request}, by grant {decision.grant_id}")
    else:
        click.echo(f"denied: {actor} may not {request} ({decision.reason})")
        for line in [f"grant {key}: {why}" for key, why in explanation.reasons.items()] or [
            "it has no grant"
        ]:
            click.echo(f"  {printable(line)}")
    if not decision.allowed:
        sys.exit(Denied.exit_status)


def _decide_lines(file: str) -> Iterator[dict[str, object]]:
    number = 0
    try:
        with gzip.open(file) if file.endswith(".gz") else click.open_file(file, "rb") as lines:
            while line := lines.readline(grant_files.MAX_FILE_BYTES + 1):
                number += 1
                if line.strip():
                    yield decide_json(grant_files.load_json(line)).to_json()
    except (InvalidInput, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidInput(f"{file}, line {max(number, 1)}: {error}") from None


@click.command()
@click.argument("actor", type=ACTOR)
@common.purpose_option
@click.option("--depth", type=click.IntRange(1), metavar="N", help="Draw only N levels.")
@click.option("--hidden", is_flag=True, help="List instead what is kept from ACTOR, and why.")
@json_option
@with_store
def access(
    store: Store, actor: Address, purpose: str, depth: int | None, hidden: bool, as_json: bool
) -> None:
    """Draw the tree that ACTOR sees, with its actions.

    Actions are shown where they differ from those of the folder above.
    """
    if hidden:
        _print_hidden(actor, overview.hidden_from(store, actor, purpose), as_json)
        return
    top = explanations.access_tree(store, actor, purpose, depth or EVERYTHING)
    if as_json:
        print_json(top.to_json())
    elif top.actions or top.children:
        click.echo("\n".join(["/" + _label(top.actions, ()), *_draw(top, "")]))
    else:
        click.echo(f"{actor} sees nothing; `mountctl grant` gives it access")


def _print_hidden(actor: Address, files: list[overview.HiddenFile], as_json: bool) -> None:
    if as_json:
        print_json(files)
    elif files:
        rows = (
            (each["path"] + ("/" if each["kind"] == "folder" else ""), each["explanation"]) for each in files
        )
        print_table(("path", "hidden by"), rows)
    else:
        click.echo(f"nothing that its grants cover is hidden from {actor}")


def _draw(folder: explanations.Seen, indent: str) -> Iterator[str]:
    for child in folder.children:
        branch, below = ("└── ", "    ") if child is folder.children[-1] else ("├── ", "│   ")
        name = show_path(child.path[-1:]) + {"folder": "/", "missing": " (does not exist)"}.get(
            child.kind, ""
        )
        yield indent + branch + name + _label(child.actions, folder.actions)
        yield from _draw(child, indent + below)


def _label(actions: tuple[str, ...], above: tuple[str, ...]) -> str:
    return (
        ""
        if actions == above
        else "  " + click.style(f"[{brief_actions(actions) or 'name only'}]", fg="green")
    )
