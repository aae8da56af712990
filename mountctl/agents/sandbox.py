"""Shows what an actor's sandbox is given, and keeps additions to it."""

import shlex
from pathlib import Path

import click

from mountctl import common
from mountctl.agents.run import allowance_options
from mountctl.common import ACTOR, json_option, with_store
from mountctl.printing import note, print_json, print_table, safe
from sharedosfs.admin.review import requests
from sharedosfs.admin.sandbox import allowances as kept
from sharedosfs.admin.sandbox.allowances import Allowances
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.addresses import Address
from sharedosfs.store.store import Store


@click.command()
@click.argument("actor", type=ACTOR)
@click.option("--remove", is_flag=True, help="Drop the given options instead.")
@click.option("--reset", is_flag=True, help="Empty its home, with its caches, sign-ins and transcripts.")
@json_option
@allowance_options
@with_store
def sandbox(
    store: Store, actor: Address, allowances: Allowances, remove: bool, reset: bool, as_json: bool
) -> None:
    """Show what ACTOR's sandbox is given here, or keep options for all its runs.

    \b
      mountctl sandbox agent:codex
      mountctl sandbox agent:codex --allow-read ~/data --allow-host docs.python.org
    """
    if remove and not any(allowances):
        raise click.UsageError("Say what to remove, as in --remove --allow-host example.org.")
    if reset:
        from sharedosfs.agents.sandbox.home import empty

        for folder in filter(Path.is_dir, kept.actor_folder(store.folder, actor).glob("*")):
            empty(folder)
        note(f"Emptied the home of {actor}.")
    if remove:
        answered = tuple(
            host for host in allowances.allow_host if requests.forget_host(store, str(actor), host)
        )
        not_kept = Allowances(allow_host=answered).minus(kept.kept(store.folder, actor))
        kept.drop(store.folder, actor, allowances.minus(not_kept))
    elif any(allowances):
        _check(actor, allowances)
        kept.keep(store.folder, actor, allowances)
        for host in allowances.allow_host:
            requests.forget_host(store, str(actor), host)
    if as_json or not (reset or any(allowances)):
        _show(store, actor, as_json)


def _check(actor: Address, allowances: Allowances) -> None:
    """Refuse now what every later run would refuse."""
    from sharedosfs.agents.sandbox.plan import Plan
    from sharedosfs.agents.sandbox.terms import Run

    Plan(Run(common.store_folder(), actor, DEFAULT_PURPOSE, ["true"], allowances))


def _show(store: Store, actor: Address, as_json: bool) -> None:
    from sharedosfs.agents.clients import known
    from sharedosfs.agents.sandbox.description import describe
    from sharedosfs.agents.sandbox.plan import Plan
    from sharedosfs.agents.sandbox.terms import Run

    client = next((each for each in known.all_clients() if each.needs and each.actor == str(actor)), None)
    needs = client.needs() if client and client.needs else None
    plan = Plan(
        Run(store.folder, actor, DEFAULT_PURPOSE, [client.program if client else "true"], client=needs)
    )
    plan.layout.cover_hidden()
    found = describe(plan)
    found["hosts"] += [*(needs.servers if needs else ()), *plan.allowances.allow_host]
    found["hosts"] += requests.allowed_hosts(store, str(actor))
    if as_json:
        print_json(found)
        return
    print_table(
        ("path", "access", "why"), ((each["path"], each["access"], each["why"]) for each in found["files"])
    )
    hosts = ("every public address" if each == "*" else each for each in found["hosts"])
    options = shlex.join(word for pair in plan.allowances.options() for word in pair)
    lines = [
        f"starts in: {found['folder']}",
        f"its home is kept in: {found['home']}",
        f"hosts{' under `launch`' * bool(needs)}: {', '.join(hosts)}",
        f"variables withheld: {', '.join(found['withheld']) or 'none'}",
        f"kept for all its runs: {options or 'nothing'}",
    ]
    click.echo(safe("\n" + "\n".join(lines)))
