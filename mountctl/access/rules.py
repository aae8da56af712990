"""Hiding notes by rule, and seeing who can reach what."""

from typing import Any

import click

from mountctl import common
from mountctl.common import ACTOR, PATH, TEXT, TIME, Body, Moment, json_option, with_store
from mountctl.printing import counted, local_time, note, print_json, print_table, warn
from sharedosfs.admin.access import overview
from sharedosfs.admin.access import rules as ruling
from sharedosfs.admin.access.grants import require_confirmed
from sharedosfs.admin.audit import disclosures
from sharedosfs.policy.actions import brief_actions
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, format_path, printable, show_path
from sharedosfs.policy.rules import RuleKind
from sharedosfs.store.store import Store

_SELECTORS_HELP = """\b
A SELECTOR is one of:
  Wiki/Diary  ~/notes/Diary        a path, and all below it
  '*.secret.md'  'Wiki/**/drafts/' a pattern as in .gitignore, in any letter case
  tag:private                      notes with that tag, or one below it
  property:share=false             notes with that value; without =, any but false, no or empty"""


def _terms(body: Body) -> Body:
    """The arguments that `hide` and `hold` share."""
    parameters = [
        click.argument("selectors", metavar="SELECTOR...", type=TEXT, nargs=-1, required=True),
        click.option(
            "--for",
            "for_actors",
            type=ACTOR,
            multiple=True,
            help="Bind only this actor, and those it delegates to. May be repeated.",
        ),
        click.option(
            "--unless", "unless_actors", type=ACTOR, multiple=True, help="Exempt this actor. May be repeated."
        ),
        click.option(
            "--force", is_flag=True, help="Keep a path that does not exist, and is much like one that does."
        ),
        json_option,
    ]
    for parameter in reversed(parameters):
        body = parameter(body)
    return body


def _add_rules(
    store: Store,
    kind: RuleKind,
    selectors: tuple[str, ...],
    for_actors: tuple[Address, ...],
    unless_actors: tuple[Address, ...],
    force: bool,
    as_json: bool,
) -> None:
    result = ruling.add_rules(
        store, kind, selectors, for_actors=for_actors, unless_actors=unless_actors, force=force
    )
    if as_json:
        print_json([{**ruling.describe(each.rule), "files": each.files} for each in result.added])
    for each in result.added:
        if not as_json:
            click.echo(each.rule.id)
        if each.files:
            note(f"{printable(str(each.rule.selector))} covers {counted(each.files, 'file')} now")
        for warning in each.warnings:
            warn(f"warning: {warning}")
    for line in dict.fromkeys(line for each in result.added for line in each.notes):
        note(line)
    require_confirmed(result.silent)


@click.command(epilog=_SELECTORS_HELP)
@_terms
@with_store
def hide(store: Store, **terms: Any) -> None:
    """Keep notes from every actor, whatever its grants. Prints each rule's id.

    A rule binds all grants, present and future, and takes effect on open files too. It follows a note through
    renames, and hides the copies that tools make of it. Only human:owner is never bound.

    \b
      mountctl hide tag:private Wiki/Diary '*.secret.md'
      mountctl hide Wiki/Health --unless agent:doctor
    """
    _add_rules(store, RuleKind.HIDE, **terms)


@click.command(epilog=_SELECTORS_HELP)
@_terms
@with_store
def hold(store: Store, **terms: Any) -> None:
    """Make changes to notes wait for your review. Prints each rule's id.

    The actor works as usual and sees its own version. Nobody else does until you accept it.

    \b
      mountctl hold Wiki --for agent:scout
      mountctl hold flag:instructions flag:secret   (also: deletes, invisible, hides)
    """
    _add_rules(store, RuleKind.HOLD, **terms)


@click.command()
@click.argument("path", type=PATH)
@json_option
@with_store
def unhide(store: Store, path: StorePath, as_json: bool) -> None:
    """Say that PATH was hidden by a wrong guess.

    Overrules what was hidden at or below PATH as a copy, an attachment or an earlier revision, and in one
    file the lines that only look like a tag. What a rule plainly covers stays hidden.
    """
    freed = ruling.unhide(store, path)
    if as_json:
        print_json(list(map(format_path, freed)))
    else:
        click.echo("\n".join(f"{show_path(each)} is no longer taken for a hidden file" for each in freed))


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def rules(ctx: click.Context, as_json: bool) -> None:
    """List the rules, or remove one."""
    if ctx.invoked_subcommand:
        return
    with common.open_store() as store:
        listed = list(map(ruling.describe, ruling.list_rules(store)))
        for rule in ruling.idle_rules(store):
            warn(f"warning: {ruling.describe_idle(rule)}")
    if as_json:
        print_json(listed)
        return
    print_table(
        ("id", "rule", "selector", "binds"),
        ((each["id"], each["kind"], _with_renames(each), _binds(each)) for each in listed),
    )


def _with_renames(rule: ruling.RuleInfo) -> str:
    return rule["selector"] + (f" (renamed to {', '.join(rule['renamedTo'])})" if rule["renamedTo"] else "")


def _binds(rule: ruling.RuleInfo) -> str:
    return (", ".join(rule["for"]) or "everyone") + (
        f" but {', '.join(rule['unless'])}" if rule["unless"] else ""
    )


@rules.command("remove")
@click.argument("rule_id", metavar="ID")
@with_store
def remove_rule(store: Store, rule_id: str) -> None:
    """End a rule, and every likeness that it found."""
    require_confirmed(ruling.remove_rule(store, rule_id.strip()))


@click.command()
@click.argument("path", type=PATH)
@json_option
@with_store
def who(store: Store, path: StorePath, as_json: bool) -> None:
    """Show who may do what at PATH, and by which grant."""
    found = overview.who(store, path)
    if as_json:
        print_json(found)
        return
    print_table(
        ("actor", "actions", "grant", "limits"),
        (
            (each["actor"], brief_actions(tuple(each["actions"])), each["grant"], _limits(each))
            for each in found
        ),
    )


def _limits(reacher: overview.Reacher) -> str:
    purposes = [f"for {' or '.join(reacher['purposes'])}"] if reacher["purposes"] else []
    return "; ".join([*purposes, *(["its changes are held"] if reacher["held"] else [])])


@click.command()
@click.argument("path", type=PATH, default="/")
@click.option("--actor", type=ACTOR, help="Only what reached this actor.")
@click.option("--since", type=TIME, help="Only since a date, a timestamp, or a span ago such as 1h.")
@json_option
@with_store
def seen(store: Store, path: StorePath, actor: Address | None, since: Moment | None, as_json: bool) -> None:
    """Show whose content has reached whom, by reading, search, grep or context."""
    found = disclosures.seen(store, path, actor=actor, since_ms=since.ago(store.now_ms()) if since else 0)
    if as_json:
        print_json(found)
        return
    print_table(
        ("actor", "path", "how", "count", "last"),
        (
            (e["actor"], e["path"], ",".join(e["how"]), f"{e['count']:,}", local_time(e["last"]))
            for e in found
        ),
    )
