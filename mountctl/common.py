"""What commands share: the store, the session and argument types.

`--store` is added to every command by `main`, so a command only asks for `store_folder()` or `@with_store`.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mountctl.moments import Moment as Moment
from mountctl.moments import parse_moment
from sharedosfs.errors import InvalidInput, NotFound
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.actions import parse_actions
from sharedosfs.policy.addresses import OWNER, Address, parse_address
from sharedosfs.policy.paths import StorePath, name_from_bytes, parse_path, show_path

if TYPE_CHECKING:
    from sharedosfs.store.store import Store

Body = Callable[..., None]

STORE_VARIABLE = "SHAREDOSFS_STORE"
_STORE_KEY = "mountctl.store"


def remember_store(ctx: click.Context, _: click.Parameter | None, value: str | None) -> None:
    if value == "":
        raise click.UsageError("The store's path is empty.")
    if value is not None:
        ctx.meta[_STORE_KEY] = value


def default_store() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return _resolved(os.environ.get(STORE_VARIABLE) or f"{data}/sharedosfs/store")


def store_folder() -> Path:
    """The absolute path of the store that this command is about, which need not exist."""
    return named_store() or default_store()


def named_store() -> Path | None:
    named = click.get_current_context().meta.get(_STORE_KEY) or os.environ.get(STORE_VARIABLE)
    return _resolved(named) if named else None


def _resolved(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def open_store() -> "Store":
    from sharedosfs.store.store import Store

    return Store.open(reachable_store())


def reachable_store() -> Path:
    """The store's folder, unless this process is one that should not open it."""
    from sharedosfs.store.ownership import check_not_root_on_others_store
    from sharedosfs.store.settings import STATE_FOLDER

    folder = store_folder()
    if (
        "SHAREDOSFS_ACTOR" in os.environ
        and not os.path.exists(folder / STATE_FOLDER)
        and (mount := os.environ.get("SHAREDOSFS_ROOT"))
    ):
        raise NotFound(f"there is no store in this sandbox; your files are in {mount}")
    check_not_root_on_others_store(folder)
    return folder


def tell_newly_hidden(store: "Store") -> None:
    """Once after an upgrade. An agent's client keeps what `mcp` and `launch` say, so they leave it."""
    from sharedosfs.store.upgrade import take_newly_hidden

    is_for_owner = click.get_current_context().info_name not in ("mcp", "run", "launch", "context")
    if is_for_owner and (paths := take_newly_hidden(store.engine)):
        click.echo("This release reads rules more widely. These are now hidden too:", err=True)
        click.echo("\n".join(f"  {show_path(path)}" for path in paths), err=True)
        click.echo("`mountctl access ACTOR --hidden` says why, and `mountctl unhide` overrules.", err=True)


def with_store(body: Body) -> Body:
    """Pass the open store as `store`."""

    @functools.wraps(body)
    def command(**arguments: Any) -> None:
        with open_store() as store:
            tell_newly_hidden(store)
            body(store=store, **arguments)

    return command


class _Parsed(click.ParamType[object]):
    """Text that one of our own parsers reads. Its InvalidInput reaches the user as one line."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        if not isinstance(value, str):
            return value
        # Names in a store are UTF-8 whatever the locale.
        return self._parse(name_from_bytes(os.fsencode(value)))


def _parse_path(text: str) -> StorePath:
    # An unset shell variable must not grant, undo or delete the whole store.
    if not text.strip():
        raise InvalidInput("the path is empty; write / for the whole store")
    return parse_path(text)


#: These give text, a StorePath, an Address, a tuple of actions and a Moment.
TEXT = _Parsed("text", str)
PATH = _Parsed("path", _parse_path)
ACTOR = _Parsed("actor", parse_address)
ACTIONS = _Parsed("actions", parse_actions)
TIME = _Parsed("time", parse_moment)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
actor_option = click.option(
    "--as", "actor", type=ACTOR, default=str(OWNER), help=f"Act with this actor's grants. Default: {OWNER}."
)
purpose_option = click.option(
    "--purpose",
    default=DEFAULT_PURPOSE,
    metavar="PURPOSE",
    help=f"What the access is for. Default: {DEFAULT_PURPOSE}.",
)


def with_session(body: Body) -> Body:
    """Add --as and --purpose, and pass the open `session`."""

    @functools.wraps(body)
    def command(actor: Address, purpose: str, **arguments: Any) -> None:
        from sharedosfs.gateway.session.session import Session

        with open_store() as store, Session(store, actor, purpose) as session:
            body(session=session, **arguments)

    return actor_option(purpose_option(command))
