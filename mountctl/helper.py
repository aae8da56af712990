"""`mount.fuse.sharedosfs`, which mount(8) runs for `-t fuse.sharedosfs`. It has mount's exit statuses."""

import sys
from pathlib import Path

import click

from mountctl.printing import describe_error, safe
from sharedosfs.errors import InvalidInput, SharedOSError
from sharedosfs.fuse.options import parse_options
from sharedosfs.fuse.process import launch
from sharedosfs.store.settings import load_settings

_NAME = "mount.fuse.sharedosfs"
_USAGE, _MOUNT_FAILURE = 1, 32


@click.command(_NAME, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("store")
@click.argument("folder", metavar="DIR")
@click.option("-o", "options", multiple=True, metavar="OPTIONS", help="See `mountctl mount --help`.")
@click.option("-f", "fake", is_flag=True, help="Check the arguments, and mount nothing.")
@click.option("-v", "verbose", is_flag=True, help="Say what was mounted.")
@click.option("-N", "namespace", hidden=True)
@click.option("-t", expose_value=False, hidden=True)
# Even a sloppy mount refuses unknown options: a misspelt actor= would mount with the owner's grants.
@click.option("-s", "-n", is_flag=True, expose_value=False, hidden=True)
def helper(
    store: str, folder: str, options: tuple[str, ...], fake: bool, verbose: bool, namespace: str | None
) -> None:
    """Mount STORE at DIR."""
    if namespace:
        raise InvalidInput("-N is not supported; run mount under `nsenter --mount` instead")
    parsed, store_folder = parse_options(",".join(options)), Path(store).resolve()
    if fake:
        load_settings(store_folder)
        return
    pid = launch.start(store_folder, Path(folder).absolute(), parsed)
    if verbose:
        click.echo(safe(f"{_NAME}: {store} is mounted at {folder} by process {pid}"))


def main() -> int:
    try:
        helper.main(prog_name=_NAME, standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return _USAGE
    except click.Abort:
        return _MOUNT_FAILURE
    except (SharedOSError, OSError) as error:
        click.echo(f"{_NAME}: {safe(describe_error(error))}", err=True)
        return _USAGE if isinstance(error, InvalidInput) else _MOUNT_FAILURE
    return 0


if __name__ == "__main__":
    sys.exit(main())
