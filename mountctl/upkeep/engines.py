"""Moving a store between engines."""

from pathlib import Path

import click

from mountctl.common import json_option
from mountctl.printing import counted, print_json, safe, warn
from sharedosfs.errors import InvalidInput


@click.group()
def store() -> None:
    """Move a store between engines."""


@store.command()
@click.argument("source")
@click.argument("target")
@click.option(
    "--engine", metavar="URL", help="The engine of a TARGET that is yet to be made. Default: local."
)
@json_option
def copy(source: str, target: str, engine: str | None, as_json: bool) -> None:
    """Copy a store with its ids, history, grants and audit log, and verify the copy.

    SOURCE and TARGET are store folders. TARGET is made unless it is a store already, which must be unused.
    SOURCE stays as it is.

    \b
    mountctl store copy ~/store ~/team --engine postgresql://db.example.com/notes
    mountctl store copy ~/team ~/plain
    """
    from sharedosfs.admin.upkeep import store_copy
    from sharedosfs.store.store import Store

    if not (source and target) or "://" in source or "://" in target:
        raise InvalidInput(
            "SOURCE and TARGET are store folders; give the target's database with --engine URL, "
            "and join the source's with `mountctl init FOLDER --engine URL`"
        )
    with Store.open(source) as opened:
        copied = store_copy.copy(opened, Path(target), engine)
        writers = [peer for peer in opened.engine.peers.live() if not peer.read_only]
    if writers:
        warn(
            f"the source has {counted(len(writers), 'mount')}; what is saved there from now on is not copied"
        )
    for path in copied.unsettled:
        warn(f"{path} has no history, and kept changing, went or was unreadable; its copy is unsure")
    if as_json:
        counts = {"files": copied.files, "changes": copied.changes, "grants": copied.grants}
        print_json(
            {**counts, "auditRecords": copied.audit_records, "verified": True, "unsettled": copied.unsettled}
        )
        return
    nouns = ("file", "change", "grant", "audit record")
    numbers = (copied.files, copied.changes, copied.grants, copied.audit_records)
    click.echo(safe(f"Copied to {target} and verified: {', '.join(map(counted, numbers, nouns))}."))
