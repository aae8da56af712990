"""Looking at what agents changed, and deciding on it."""

import sys
from collections.abc import Callable
from typing import Any

import click

from mountctl.common import ACTOR, PATH, TIME, Body, Moment, json_option, with_session, with_store
from mountctl.diffs import colour_option, is_coloured
from mountctl.printing import local_time, note, print_json, print_table
from mountctl.review.output import (
    change_text,
    print_changes,
    print_decisions,
    print_outcome,
    print_runs,
    summarise,
    warn_of,
)
from sharedosfs.admin import review
from sharedosfs.admin.review.runs import runs_of
from sharedosfs.errors import Conflict
from sharedosfs.gateway.history.blame import blame as blame_lines
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, format_path, printable
from sharedosfs.store.store import Store
from sharedosfs.text.invisible import reveal


@click.command("review")
@click.argument("path", type=PATH, default="/")
@click.option("--by", type=ACTOR, help="Only this actor's changes.")
@click.option(
    "--since", type=TIME, help="Only those saved since a date, a timestamp, or a span ago such as 1h."
)
@click.option("--run", metavar="RUN", help="Only this run's changes.")
@click.option(
    "--runs", "by_run", is_flag=True, help="A line for each run instead: who, when, where and how much."
)
@click.option("--diff", "with_diff", is_flag=True, help="Show each change's hunks.")
@click.option("-i", "--interactive", is_flag=True, help="Go through them, and decide on each.")
@click.option("--decided", is_flag=True, help="List the last 100 decisions, or all --since, for `reopen`.")
@colour_option
@json_option
@with_store
def list_changes(
    store: Store,
    path: StorePath,
    by: Address | None,
    since: Moment | None,
    run: str | None,
    by_run: bool,
    with_diff: bool,
    interactive: bool,
    decided: bool,
    colour: str,
    as_json: bool,
) -> None:
    """List the changes that you have yet to accept or reject.

    A change is all that one actor has done to one file since you last decided on it.
    """
    if interactive and (as_json or decided or not sys.stdin.isatty()):
        raise click.UsageError("-i needs a terminal, and goes with neither --json nor --decided.")
    author, since_ms = _name(by), since.ago(store.now_ms()) if since else 0
    if decided:
        _list_decisions(
            review.decisions(store, path, by=author, since_ms=since_ms, limit=None if since else 100), as_json
        )
        return
    found = review.changes(
        store, path, by=author, since_ms=since_ms, run=run, with_diff=with_diff and not interactive
    )
    coloured = is_coloured(colour)
    if as_json:
        print_json(runs_of(found) if by_run else found)
    elif not found:
        note(f"Nothing to review{f' in {format_path(path)}' if path else ''}.")
    elif interactive:
        from mountctl.review.walk import walk

        walk(store, found, coloured=coloured)
    elif by_run:
        print_runs(runs_of(found))
        note("See one with `mountctl review --run RUN`, and clear it with `accept --run RUN --unflagged`.")
    else:
        if with_diff:
            click.echo("\n".join(change_text(c, coloured=coloured) for c in found), nl=False, color=coloured)
        else:
            print_changes(found)
        note(f"{summarise(found)}. Decide with `mountctl accept ID`, `reject ID` or `review -i`.")


def _list_decisions(decisions: list[review.DecisionInfo], as_json: bool) -> None:
    if as_json:
        print_json(decisions)
    elif decisions:
        print_decisions(decisions)
    else:
        note("No decisions yet.")


def _choosing(command: Body) -> Body:
    """The arguments by which `accept` and `reject` choose changes."""
    options: list[Callable[[Body], Body]] = [
        click.argument("ids", metavar="[ID]...", nargs=-1),
        click.option("--run", metavar="RUN", help="Those of this run, as `review --runs` showed it."),
        click.option("--path", "paths", type=PATH, multiple=True, help="Those at or below this. Repeatable."),
        click.option("--by", type=ACTOR, help="Those of this actor."),
        click.option("--since", type=TIME, help="Those saved since a date, a timestamp, or a span ago."),
        click.option("--unflagged", is_flag=True, help="Leave the flagged ones waiting."),
        click.option("--all", "everything", is_flag=True, help="All changes."),
        click.option(
            "--hunk", "hunks", type=int, multiple=True, metavar="N", help="Only this hunk. Repeatable."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_choosing
@click.option("--edit", is_flag=True, help="Edit the change in $EDITOR first.")
@json_option
@with_store
def accept(store: Store, ids: tuple[str, ...], edit: bool, as_json: bool, **options: Any) -> None:
    """Accept changes, and merge held ones into the notes.

    Exits with 4 if an id is out of date, or the same lines have been changed since. Selectors, which combine,
    skip such changes and accept the rest.
    """
    if not edit:
        _report(review.accept(store, ids, **_selectors(store, **options)), as_json)
    elif len(ids) != 1 or any(options.values()):
        raise click.UsageError("--edit takes exactly one ID, and no --hunk or selector.")
    else:
        from mountctl.review.walk import accept_edited

        _report(accept_edited(store, ids[0]), as_json)


@click.command()
@_choosing
@click.option("--reason", default="", metavar="TEXT", help="Why. The change's author can read it.")
@json_option
@with_store
def reject(store: Store, ids: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Take changes out of the notes, keeping what others wrote since.

    Nothing is erased. Exits with 4 if an id is out of date, or the same lines have been changed since.
    Selectors, which combine, skip such changes and reject the rest.
    """
    outcome = review.reject(store, ids, **_selectors(store, **options))
    _report(outcome, as_json)


def _selectors(store: Store, by: Address | None, since: Moment | None, **others: Any) -> dict[str, Any]:
    return {"by": _name(by), "since_ms": since.ago(store.now_ms()) if since else None, **others}


def _name(actor: Address | None) -> str | None:
    return str(actor) if actor else None


def _report(outcome: review.Outcome, as_json: bool) -> None:
    if as_json:
        print_json(outcome)
    else:
        print_outcome(outcome)
    warn_of(outcome["skipped"])
    if outcome["skipped"]:
        sys.exit(Conflict.exit_status)


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--last", is_flag=True, help="All that the last `accept` or `reject` decided.")
@json_option
@with_store
def reopen(store: Store, ids: tuple[str, ...], last: bool, as_json: bool) -> None:
    """Take back acceptances or rejections.

    Each change is put back as it was, and waits again. `review --decided` lists the ids.
    """
    if bool(ids) == last:
        raise click.UsageError("Give ids, or --last.")
    decisions = [review.reopen(store, ids[0])] if len(ids) == 1 else review.reopen_all(store, ids or None)
    if as_json:
        print_json(decisions[0] if len(ids) == 1 else decisions)
    for decision in () if as_json else decisions:
        what = f"{decision['kind']} {reveal(decision['path'])} by {decision['author']}"
        click.echo(printable(f"reopened {decision['id']}: {what}"))


@click.command()
@click.argument("path", type=PATH)
@json_option
@with_session
def blame(session: Session, path: StorePath, as_json: bool) -> None:
    """Show who wrote each line of a file, and whether you have accepted it."""
    lines = blame_lines(session, path)
    if as_json:
        print_json(lines)
        return
    times = {instant: local_time(instant) for instant in {line["time"] for line in lines}}
    print_table(
        ("line", "revision", "time", "author", "accepted", "text"),
        (
            (
                line["line"],
                line["revision"],
                times[line["time"]],
                line["author"],
                "yes" if line["accepted"] else "no",
                reveal(line["text"]).expandtabs(4),
            )
            for line in lines
        ),
    )
