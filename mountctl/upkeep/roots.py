"""Listing, adding, moving and removing a store's roots."""

from pathlib import Path

import click

from mountctl.common import TEXT, json_option, with_store
from mountctl.printing import counted, note, print_json, warn
from mountctl.upkeep.health import print_roots
from sharedosfs.admin.access import overview
from sharedosfs.admin.access.grants import require_confirmed
from sharedosfs.admin.upkeep import health, roots
from sharedosfs.errors import InvalidInput
from sharedosfs.policy.addresses import OWNER
from sharedosfs.store.settings import ROLES
from sharedosfs.store.store import Store


@click.group()
def root() -> None:
    """List, add, move or remove the store's roots."""


@root.command("list")
@json_option
@with_store
def list_roots(store: Store, as_json: bool) -> None:
    """Show each root with its role, size and folder."""
    store.notice_outside_edits()
    if as_json:
        print_json(health.roots(store))
    else:
        print_roots(health.roots(store))


@root.command()
@click.argument("definition", metavar="NAME=FOLDER", type=TEXT)
@click.option("--role", type=click.Choice(ROLES), default="documents", help="Default: documents.")
@json_option
@with_store
def add(store: Store, definition: str, role: str, as_json: bool) -> None:
    """Adopt FOLDER, where it is, as the root NAME. On PostgreSQL, give NAME alone.

    \b
      mountctl root add Papers=~/papers
    """
    name, _, folder = definition.partition("=")
    if not name.strip():
        raise InvalidInput(f"write NAME=FOLDER, as in Notes=~/notes, not {definition!r}")
    silent = roots.add_root(store, name.strip(), Path(folder) if folder else None, role)
    _report(store, name.strip(), as_json)
    if others := {each["actor"] for each in overview.who(store, (name.strip(),))} - {str(OWNER)}:
        warn(f"warning: grants that exist already open it to {', '.join(sorted(others))}")
    require_confirmed(silent)


@root.command()
@click.argument("name", type=TEXT)
@click.argument("folder", type=click.Path(readable=False, path_type=Path))
@json_option
@with_store
def move(store: Store, name: str, folder: Path, as_json: bool) -> None:
    """Say that the root NAME is in FOLDER now. Move the folder yourself first.

    Its files keep their history, and its grants and rules hold as before.
    """
    silent = roots.move_root(store, name, folder)
    _report(store, name, as_json)
    require_confirmed(silent)


@root.command()
@click.argument("name", type=TEXT)
@with_store
def remove(store: Store, name: str) -> None:
    """Serve the root NAME to no one. Its folder is left alone, and its history is kept."""
    silent = roots.remove_root(store, name)
    note(f"{name} is no longer served; `mountctl root add` brings it back")
    require_confirmed(silent)


def _report(store: Store, name: str, as_json: bool) -> None:
    (found,) = (each for each in health.roots(store) if each["name"] == name)
    if as_json:
        print_json(found)
    else:
        print_roots([found])
    if found["folder"] and (runs := sum(peer.sandboxed for peer in store.engine.peers.live())):
        warn(
            f"warning: {counted(runs, 'command')} under `mountctl run` can open that folder directly, "
            "since a sandbox hides only the roots that it started with; start them again"
        )
