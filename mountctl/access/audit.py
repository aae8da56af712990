"""Reading and verifying the audit log."""

import json
import sys
from collections import deque

import click

from mountctl.common import ACTOR, PATH, TIME, Moment, json_option, with_store
from mountctl.printing import counted, print_json, rounds
from sharedosfs.admin.audit import audit_log
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.store import Store


@click.command()
@click.option("--actor", type=ACTOR, help="Only this actor's calls.")
@click.option("--path", type=PATH, help="Only calls at or below this path, or that disclosed a file there.")
@click.option("--denied", is_flag=True, help="Only denials. Tools' routine probes are summed up at the end.")
@click.option("--since", type=TIME, help="Only since a date, a timestamp, or a span ago such as 1h.")
@click.option("-n", "--limit", type=click.IntRange(0, 10**9), metavar="N", help="Only the last N records.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing records as they come.")
@click.option("--verify", is_flag=True, help="Check the whole hash chain, and print its head.")
@json_option
@with_store
def audit(
    store: Store,
    actor: Address | None,
    path: StorePath | None,
    denied: bool,
    since: Moment | None,
    limit: int | None,
    follow: bool,
    verify: bool,
    as_json: bool,
) -> None:
    """Show who did what, and what was refused, oldest first.

    With --json, each line is a SharedOS event; an operation gives two, its decision and its result.
    """
    if verify:
        head = audit_log.verify(store)
        if as_json:
            print_json({"ok": True, **head}, one_line=True)
        else:
            click.echo(f"the audit chain is whole: {counted(head['records'], 'record')}, head {head['hash']}")
        return
    since_ms = since.ago(store.now_ms()) if since else 0
    log = audit_log.Log(store, actor=actor, path=path, denied=denied, since_ms=since_ms)
    probes = audit_log.Probes()
    for is_first in rounds(follow):
        for logged in deque(log.more(), limit) if is_first and limit is not None else log.more():
            if as_json:
                events = (event for event in logged.events() if event["outcome"] == "denied" or not denied)
                sys.stdout.writelines(json.dumps(event) + "\n" for event in events)
            elif not (denied and probes.take(logged)):
                sys.stdout.write(logged.to_text() + "\n")
        sys.stdout.writelines(line + "\n" for line in probes.summaries())
