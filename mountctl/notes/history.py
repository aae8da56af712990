"""Looking at the past, and bringing it back."""

import click

from mountctl import common
from mountctl.common import ACTOR, PATH, TIME, Moment, json_option, with_session
from mountctl.diffs import colour_option, print_patch
from mountctl.notes.files import expect_option, path_argument, report
from mountctl.printing import (
    local_time,
    note,
    print_content,
    print_json,
    print_table,
    rounds,
)
from sharedosfs.admin.upkeep.snapshots import delete_snapshot
from sharedosfs.gateway.events import Event
from sharedosfs.gateway.history import recoverable, revisions, snapshots
from sharedosfs.gateway.history.feed import Feed
from sharedosfs.gateway.history.restore import restore as restore_revision
from sharedosfs.gateway.history.undo import undo as undo_changes
from sharedosfs.gateway.results import Undone
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, printable
from sharedosfs.store.store import Store

_SINCE_HELP = "A date, a timestamp, or a span ago such as 1h."

limit_option = click.option(
    "-n", "--limit", type=click.IntRange(1, 10**9), metavar="N", help="Only the newest N."
)


@click.command()
@path_argument
@limit_option
@json_option
@with_session
def log(session: Session, path: StorePath, limit: int | None, as_json: bool) -> None:
    """List a file's revisions, newest first, through its renames."""
    events = revisions.log(session, path, limit=limit)
    if as_json:
        print_json([event.to_json() for event in events])
        return
    print_table(
        ("revision", "time", "author", "size", "change"),
        ((e.revision, local_time(e.time), e.author, e.size, _change(e, events[0].path)) for e in events),
    )


def _change(event: Event, path: str) -> str:
    has_content = event.kind != "folder" and event.operation not in ("delete", "moved-away")
    words = [
        event.operation,
        event.other and f"{'from' if event.operation == 'move' else 'to'} {event.other}",
        event.path != path and f"at {event.path}",
        event.recovered and "(recovered)",
        has_content and not event.kept and "(content not kept)",
    ]
    return " ".join(word for word in words if isinstance(word, str))


@click.command()
@path_argument
@click.argument("old", metavar="[N", type=click.IntRange(0), required=False)
@click.argument("new", metavar="[M]]", type=click.IntRange(0), required=False)
@colour_option
@json_option
@with_session
def diff(
    session: Session, path: StorePath, old: int | None, new: int | None, colour: str, as_json: bool
) -> None:
    """Compare revisions N and M of a file.

    M is the last revision by default, and N the one before it.
    """
    text = revisions.diff(session, path, old, new)
    if as_json:
        print_json({"path": "/".join(path), "diff": text})
    else:
        print_patch(text, colour)


@click.command()
@click.argument("path", type=PATH, default="/")
@click.option("--by", type=ACTOR, help="Only this actor's changes.")
@click.option("--since", type=TIME, help=_SINCE_HELP)
@click.option(
    "--diff", "with_diff", is_flag=True, help="Show what each did, with a rename or an editor's save as one."
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing changes as they come.")
@limit_option
@colour_option
@json_option
@with_session
def changes(
    session: Session,
    path: StorePath,
    by: Address | None,
    since: Moment | None,
    with_diff: bool,
    follow: bool,
    limit: int | None,
    colour: str,
    as_json: bool,
) -> None:
    """List the changes at and below PATH, oldest first."""
    since_ms = since.ago(View(session).now_ms()) if since else 0
    feed = Feed(session, path, by=str(by) if by else None, since_ms=since_ms, coalesce=with_diff)
    for is_first in rounds(follow):
        for event in feed.more(limit if is_first else None):
            text = revisions.diff_of(session, event) if with_diff else ""
            if as_json:
                print_json(event.to_json() | ({"diff": text} if with_diff else {}), one_line=True)
            else:
                click.echo(event._replace(time=local_time(event.time) or "").to_text())
                print_patch(text, colour)
        session.flush()


@click.command()
@path_argument
@click.argument("revision", metavar="N", type=click.IntRange(1))
@expect_option
@json_option
@with_session
def restore(session: Session, path: StorePath, revision: int, expect: int | None, as_json: bool) -> None:
    """Bring back revision N of a file, as a new revision."""
    report(restore_revision(session, path, revision, expect=expect), as_json)


@click.command()
@click.argument("path", type=PATH, default="/")
@click.option("--by", type=ACTOR, required=True, help="Whose changes to take back.")
@click.option("--since", type=TIME, required=True, help=_SINCE_HELP)
@click.option(
    "--merge", is_flag=True, help="Also take its lines out of files that others have changed since."
)
@click.option("--dry-run", is_flag=True, help="Say what would be done, and do nothing.")
@json_option
@with_session
def undo(
    session: Session, path: StorePath, by: Address, since: Moment, merge: bool, dry_run: bool, as_json: bool
) -> None:
    """Take back all that an actor has changed since some time.

    Files that someone else has changed since are skipped and reported, unless --merge can keep their
    lines. No history is erased.
    """
    done = undo_changes(
        session, str(by), since.ago(View(session).now_ms()), path, dry_run=dry_run, merge=merge
    )
    _report_restored(done, as_json, dry_run)


def _report_restored(done: Undone, as_json: bool, dry_run: bool = False) -> None:
    if done.held:
        note("this is held: only you see it until the owner has reviewed it")
    if as_json:
        print_json(done.to_json())
        return
    restored, removed = ("would restore", "would remove") if dry_run else ("restored", "removed")
    lines = [
        *(f"{restored} {path}" for path in done.restored),
        *(f"{removed} {path}" for path in done.removed),
        *(f"skipped {path}: {reason}" for path, reason in done.skipped.items()),
    ]
    click.echo("\n".join(map(printable, lines)) or "nothing to change")


@click.group()
def snapshot() -> None:
    """Create, list and restore snapshots of a file or folder."""


@snapshot.command("create")
@path_argument
@click.option("--label", help="A name that can stand for the id.")
@json_option
@with_session
def create_snapshot(session: Session, path: StorePath, label: str | None, as_json: bool) -> None:
    """Record what PATH holds now. Prints the snapshot's id."""
    made = snapshots.create(session, path, label)
    if as_json:
        print_json(made.to_json())
    else:
        click.echo(made.id)


@snapshot.command("list")
@path_argument
@limit_option
@json_option
@with_session
def list_snapshots(session: Session, path: StorePath, limit: int | None, as_json: bool) -> None:
    """List the snapshots of PATH, newest first."""
    found = snapshots.list_snapshots(session, path, limit)
    if as_json:
        print_json([each.to_json() for each in found])
    else:
        rows = ((each.id, local_time(each.time), each.author, each.label) for each in found)
        print_table(("id", "time", "author", "label"), rows)


@snapshot.command("restore")
@path_argument
@click.argument("name", metavar="ID")
@click.option(
    "--expect", metavar="V", help="Only at this version, which `stat` shows; otherwise exit with 4."
)
@json_option
@with_session
def restore_snapshot(session: Session, path: StorePath, name: str, expect: str | None, as_json: bool) -> None:
    """Make PATH as the snapshot has it, all at once. No history is erased."""
    _report_restored(snapshots.restore(session, path, name.strip(), expect=expect), as_json)


@snapshot.command("delete")
@path_argument
@click.argument("name", metavar="ID")
@common.with_store
def remove_snapshot(store: Store, path: StorePath, name: str) -> None:
    """Forget a snapshot, so that `gc` may remove what only it holds."""
    delete_snapshot(store, path, name.strip())


@click.command()
@click.argument("rescue_id", metavar="[ID]", required=False)
@click.option("--discard", is_flag=True, help="Forget the bytes kept under ID.")
@json_option
@with_session
def recover(session: Session, rescue_id: str | None, discard: bool, as_json: bool) -> None:
    """List saves that could not be published, or print one's bytes.

    An actor gets its own, and the owner everyone's.
    """
    if rescue_id is not None and discard:
        recoverable.discard_recoverable(session, rescue_id.strip())
    elif rescue_id is not None:
        with recoverable.open_recoverable(session, rescue_id.strip()) as content:
            print_content(content)
    elif discard:
        raise click.UsageError("--discard needs an ID.")
    elif as_json:
        print_json([item.to_json() for item in recoverable.list_recoverable(session)])
    elif kept := recoverable.list_recoverable(session):
        print_table(
            ("id", "time", "author", "size", "path", "reason"),
            ((i.id, local_time(i.time), i.author, i.size, i.path, i.reason) for i in kept),
        )
        note("`mountctl recover ID > FILE` gets one back.")
    else:
        click.echo("nothing to recover")
