"""The owner's web page."""

import sys

import click

from mountctl.common import with_store
from mountctl.printing import note
from sharedosfs.store.store import Store


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: any free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@with_store
def console(store: Store, port: int, no_browser: bool) -> None:
    """Review changes, and see who can see what, in a browser.

    Serves the page on this machine alone, and prints its address. That address works once, and whoever
    opens it is the administrator until this command ends.
    """
    from sharedosfs.console.server import serve

    def announce(address: str) -> None:
        click.echo(address)
        if sys.stdin and sys.stdin.isatty():
            note("This address works once. Press Enter for another, or Ctrl-C to stop.")

    serve(store, port, announce, open_browser=not no_browser)
