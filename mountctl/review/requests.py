"""Lists and answers agents' requests for access and for hosts."""

import click

from mountctl import common
from mountctl.common import TIME, Moment, json_option, with_store
from mountctl.printing import counted, local_time, note, print_json, print_table
from sharedosfs.admin.review import requests as asked
from sharedosfs.gateway.requests import what_is_asked
from sharedosfs.policy.paths import printable
from sharedosfs.store.store import Store
from sharedosfs.text.invisible import reveal


@click.group(invoke_without_command=True)
@click.option("--decided", is_flag=True, help="List those that you have answered instead.")
@json_option
@click.pass_context
def requests(ctx: click.Context, decided: bool, as_json: bool) -> None:
    """List what agents ask for, or allow or deny it."""
    if ctx.invoked_subcommand:
        return
    with common.open_store() as store:
        listed = asked.list_requests(store, decided=decided)
    if as_json:
        print_json(listed)
    elif listed:
        print_table(
            ("id", "time", "actor", "asks for", "answer" if decided else "reason"),
            (
                (
                    r["id"],
                    local_time(r["time"]),
                    r["actor"],
                    reveal(what_is_asked(r)),
                    r["state"] if decided else reveal(r["reason"]),
                )
                for r in listed
            ),
        )
    else:
        note("No request has been answered." if decided else "No request waits.")


@requests.command()
@click.argument("request_id", metavar="ID")
@click.option("--expires", type=TIME, help="End it at a date, a timestamp, or after a span such as 1h.")
@json_option
@with_store
def allow(store: Store, request_id: str, expires: Moment | None, as_json: bool) -> None:
    """Grant what was asked for. Rules and the actor's exclusions still hold."""
    done = asked.allow(store, request_id, expires_ms=expires.ahead(store.now_ms()) if expires else None)
    if as_json:
        print_json(done)
    else:
        opened = (
            f", which opens {counted(done['files'], 'file')} (grant {done['grant']})" if done["grant"] else ""
        )
        click.echo(printable(f"allowed {done['actor']} {reveal(what_is_asked(done))}{opened}"))


@requests.command()
@click.argument("request_id", metavar="ID")
@click.option("--reason", default="", metavar="TEXT", help="Why. The agent can read it.")
@json_option
@with_store
def deny(store: Store, request_id: str, reason: str, as_json: bool) -> None:
    """Refuse a request. A host that is denied is not asked for again."""
    done = asked.deny(store, request_id, reason=reason)
    if as_json:
        print_json(done)
    else:
        click.echo(printable(f"denied {done['actor']} {reveal(what_is_asked(done))}"))
