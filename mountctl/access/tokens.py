"""Making, listing and ending the tokens that `mcp --http` accepts."""

import click

from mountctl import common
from mountctl.common import ACTOR, TIME, Moment, json_option, with_store
from mountctl.printing import local_time, note, print_json, print_table, warn
from sharedosfs.admin.access import grants, tokens
from sharedosfs.policy.addresses import Address
from sharedosfs.store.store import Store


@click.group()
def token() -> None:
    """Let an agent elsewhere sign in to `mcp --http`."""


@token.command()
@click.argument("actor", type=ACTOR)
@common.purpose_option
@click.option("--expires", type=TIME, help="End after a span such as 30d, or at a date or timestamp.")
@json_option
@with_store
def create(store: Store, actor: Address, purpose: str, expires: Moment | None, as_json: bool) -> None:
    """Print a new token for ACTOR. It is shown this once.

    Whoever has it acts as ACTOR, under that actor's grants.
    """
    made = tokens.create(store, actor, purpose, expires.ahead(store.now_ms()) if expires else None)
    if as_json:
        print_json({**made.token.to_json(), "token": made.secret})
    else:
        click.echo(made.secret)
        note(f"This token acts as {actor}. To end it: mountctl token revoke {made.token.id}")
    if not any(each.grant.subject == actor and each.state == "live" for each in grants.list_grants(store)):
        warn(f"warning: {actor} has no grant yet; give it one with `mountctl grant`")


@token.command("list")
@json_option
@with_store
def list_tokens(store: Store, as_json: bool) -> None:
    """List the tokens that have not been revoked, without their secrets."""
    found, now = tokens.list_tokens(store), store.now_ms()
    if as_json:
        print_json([each.to_json() for each in found])
        return
    print_table(
        ("id", "actor", "state", "purpose", "created", "expires"),
        (
            (
                each.id,
                each.actor,
                "expired" if each.has_expired(now) else "live",
                each.purpose,
                local_time(each.to_json()["created"]),
                local_time(each.to_json()["expires"]),
            )
            for each in found
        ),
    )


@token.command()
@click.argument("token_id", metavar="ID")
@with_store
def revoke(store: Store, token_id: str) -> None:
    """End a token, from its next request on. The actor keeps its grants."""
    tokens.revoke(store, token_id.strip())
