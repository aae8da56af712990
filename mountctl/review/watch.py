"""Tells the owner what waits, by a desktop notification or a command."""

import html
import json
import shutil
import subprocess
import time
from contextlib import suppress

import click

from mountctl.common import with_store
from mountctl.printing import safe, warn
from sharedosfs.admin.review.news import News, Notice
from sharedosfs.errors import Busy, Unavailable
from sharedosfs.store.store import Store

_LOOK_EVERY_SECONDS = 0.5
_COMMAND_SECONDS = 60


@click.command()
@click.option(
    "--exec", "command", metavar="COMMAND", help="Run this shell command instead, with JSON on stdin."
)
@with_store
def watch(store: Store, command: str | None) -> None:
    """Tell you of requests, held changes and finished runs, until stopped.

    COMMAND gets `held`, `landed`, `flagged` and `requests` as counts, and `text`. No note is ever quoted.
    """
    if command is None and not shutil.which("notify-send"):
        warn("warning: there is no notify-send, so notices are only printed; install libnotify-bin")
    news = News(store)
    while True:
        # A database may be out of reach for a while.
        with suppress(Busy, Unavailable):
            if notice := news.look():
                click.echo(safe(notice["text"]))
                _send(notice, command)
        store.check_still_there()
        time.sleep(_LOOK_EVERY_SECONDS)


def _send(notice: Notice, command: str | None) -> None:
    if command is None and not shutil.which("notify-send"):
        return
    # A notification's body is markup, and notify-send reads backslashes in it.
    body = html.escape(notice["text"], quote=False).replace("\\", "\\\\")
    line = (
        ["sh", "-c", command]
        if command
        else ["notify-send", "--app-name=sharedosfs", "--", "Your agents", body]
    )
    try:
        done = subprocess.run(
            line, input=f"{json.dumps(notice)}\n".encode(), timeout=_COMMAND_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        warn(f"warning: {line[0]} took over {_COMMAND_SECONDS} seconds, and was stopped")
    else:
        if done.returncode:
            warn(f"warning: {command or line[0]} ended with status {done.returncode}")
