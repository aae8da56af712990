"""Making a store, and mounting it."""

import os
import shlex
import socket
from contextlib import suppress
from pathlib import Path

import click

from mountctl import common
from mountctl.common import ACTOR, json_option
from mountctl.printing import counted, note, print_json, safe
from sharedosfs.errors import InvalidInput
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.store.settings import LOCAL_ENGINE

# click must not look at the folder: a dead mount fails every call, and a hung one never answers.
mount_point_argument = click.argument("folder", metavar="DIR", type=click.Path(readable=False))


@click.command()
@click.argument("folder", metavar="[STORE]", type=click.Path(file_okay=False), required=False)
@click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="NAME=FOLDER",
    help="Adopt FOLDER, where it is, as the root NAME. May be repeated.",
)
@click.option("--engine", default=LOCAL_ENGINE, metavar="URL", help="Keep the store in PostgreSQL.")
@json_option
@click.pass_context
def init(ctx: click.Context, folder: str | None, roots: tuple[str, ...], engine: str, as_json: bool) -> None:
    """Make a store, with the roots Raw, Memory, Workspace and Wiki.

    Adopted folders are neither moved nor changed.

    \b
      mountctl init --root Notes=~/notes
    """
    from mountctl.upkeep.health import print_roots
    from sharedosfs.admin.upkeep import health
    from sharedosfs.store.store import Store

    common.remember_store(ctx, None, folder)
    with Store.create(common.store_folder(), _adopted(roots), engine) as store:
        found = health.roots(store)
    if as_json:
        print_json({"store": str(store.folder), "roots": found})
        return
    click.echo(safe(f"made a store with {counted(len(found), 'root')} at {store.folder}"))
    print_roots(found)
    if store.folder != common.default_store():
        note(f"To make it the default: export {common.STORE_VARIABLE}={shlex.quote(str(store.folder))}")


def _adopted(roots: tuple[str, ...]) -> dict[str, Path]:
    adopted = {}
    for root in roots:
        name, _, folder = root.partition("=")
        if not (name.strip() and folder):
            raise InvalidInput(f"--root takes NAME=FOLDER, as in --root Notes=~/notes, not {root!r}")
        if name.strip() in adopted:
            raise InvalidInput(f"the root {name} is named twice; give each folder a name of its own")
        adopted[name.strip()] = Path(os.path.expanduser(folder))
    return adopted


@click.command()
@mount_point_argument
@click.option("--as", "actor", type=ACTOR, help="Whose grants the mount has. Default: human:owner.")
@click.option("--purpose", metavar="PURPOSE", help="What the access is for. Default: general.")
@click.option("-o", "--options", multiple=True, metavar="OPTIONS", help="Mount options, with commas.")
@click.option("-f", "--foreground", is_flag=True, help="Serve in this process, until it is ended.")
def mount(
    folder: str, actor: Address | None, purpose: str | None, options: tuple[str, ...], foreground: bool
) -> None:
    """Mount the store at DIR for one actor. Needs no root.

    Returns once the mount serves.

    \b
    OPTIONS:
      ro                      refuse every change
      noexec                  let no file be run
      guard=stale|strict|off  which blind overwrites are refused
      cache=none              decide and audit every lookup
      symlinks=any            allow links to any target
      uid=N,gid=N             admit this Unix user instead (root only)
    """
    from sharedosfs.fuse.options import parse_options
    from sharedosfs.fuse.process import launch

    parsed = parse_options(",".join(options))
    chosen = parsed._replace(
        actor=actor or parsed.actor, purpose=parsed.purpose if purpose is None else purpose
    )
    if parsed.actor not in (OWNER, chosen.actor) or parsed.purpose not in (DEFAULT_PURPOSE, chosen.purpose):
        raise InvalidInput("-o disagrees with --as or --purpose; give the actor and the purpose once")
    arguments = (common.store_folder(), _absolute(folder), chosen)
    if foreground:
        from sharedosfs.fuse.process import startup

        startup.serve(*arguments, _tell_systemd)
    else:
        launch.start(*arguments)


def _tell_systemd() -> None:
    if address := os.environ.pop("NOTIFY_SOCKET", None):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)


@click.command()
@mount_point_argument
def umount(folder: str) -> None:
    """Unmount DIR."""
    from sharedosfs.fuse.process import launch

    launch.unmount(_absolute(folder))


def _absolute(folder: str) -> Path:
    if not folder:
        raise InvalidInput("the mount point is empty; name a folder")
    return Path(os.path.expanduser(folder)).absolute()
