"""The operations on files, with content on standard input and output."""

import sys
from collections.abc import Iterator

import click

from mountctl.common import PATH, json_option, with_session
from mountctl.printing import PIECE, local_time, note, print_content, print_json, print_table, warn
from sharedosfs.errors import NotAFolder
from sharedosfs.gateway.ops import reads
from sharedosfs.gateway.results import FileInfo
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, printable

_MARKS = {"folder": "/", "link": "@"}

path_argument = click.argument("path", type=PATH)
expect_option = click.option(
    "--expect",
    type=click.IntRange(0),
    metavar="N",
    help="Only if the file is at revision N; otherwise exit with 4.",
)


@click.command()
@click.argument("path", type=PATH, default="/")
@click.option("-l", "--long", is_flag=True, help="Show revision, size, time and author too.")
@json_option
@with_session
def ls(session: Session, path: StorePath, long: bool, as_json: bool) -> None:
    """List a folder."""
    try:
        infos = reads.list_folder(session, path)
    except NotAFolder:
        infos = [reads.stat(session, path)]
    names = [printable(info.path.rpartition("/")[2]) + _MARKS.get(info.kind, "") for info in infos]
    if as_json:
        print_json([info.to_json() for info in infos])
    elif long:
        print_table(
            ("revision", "size", "modified", "author", "name"),
            (
                (info.revision, info.size, local_time(info.modified), info.author, name)
                for info, name in zip(infos, names, strict=True)
            ),
        )
    elif names:
        click.echo("\n".join(names))


@click.command()
@path_argument
@json_option
@with_session
def stat(session: Session, path: StorePath, as_json: bool) -> None:
    """Show a file's id, revision and author, or a folder's version."""
    fields = reads.stat(session, path).to_json()
    if as_json:
        print_json(fields)
        return
    del fields["revision" if fields["kind"] == "folder" else "version"]
    for name, value in fields.items():
        if value is not None:
            click.echo(f"{name + ':':10}{printable(str(value))}")


@click.command()
@path_argument
@click.option("--revision", type=click.IntRange(1), metavar="N", help="What the path held at revision N.")
@with_session
def read(session: Session, path: StorePath, revision: int | None) -> None:
    """Write a file's bytes to standard output."""
    if revision:
        from sharedosfs.gateway.history import revisions

        print_content(revisions.open_revision(session, path, revision))
        return
    with reads.opened(session, path) as (_, content):
        # The reader of a pipe may take its time, and the record must not wait for it.
        session.flush()
        print_content(content)


@click.command()
@path_argument
@click.option("--folder", is_flag=True, help="Make an empty folder instead.")
@json_option
@with_session
def create(session: Session, path: StorePath, folder: bool, as_json: bool) -> None:
    """Make a new file from standard input, and any folders above it."""
    from sharedosfs.gateway.ops import writes

    if folder:
        report(writes.create_folder(session, path), as_json)
    else:
        report(writes.create(session, path, _input()), as_json)


@click.command()
@path_argument
@expect_option
@json_option
@with_session
def replace(session: Session, path: StorePath, expect: int | None, as_json: bool) -> None:
    """Replace a file's content with standard input."""
    from sharedosfs.gateway.ops import writes

    report(writes.replace(session, path, _input(), expect=expect), as_json)


@click.command()
@path_argument
@expect_option
@json_option
@with_session
def append(session: Session, path: StorePath, expect: int | None, as_json: bool) -> None:
    """Add standard input to the end of a file."""
    from sharedosfs.gateway.ops import writes

    report(writes.append(session, path, _input(), expect=expect), as_json)


@click.command()
@path_argument
@click.option(
    "--expect", metavar="N", help="Only at this revision, or version of a folder; otherwise exit 4."
)
@click.option("-r", "--recursive", is_flag=True, help="Delete a folder with all that it holds.")
@json_option
@with_session
def delete(session: Session, path: StorePath, expect: str | None, recursive: bool, as_json: bool) -> None:
    """Delete a file or folder. Its history stays."""
    from sharedosfs.gateway.ops import writes

    info = writes.delete(session, path, expect=expect and expect.strip(), recursive=recursive)
    if as_json:
        print_json(info.to_json())


@click.command()
@click.argument("source", type=PATH)
@click.argument("target", type=PATH)
@click.option("--overwrite", is_flag=True, help="Replace TARGET if it exists.")
@click.option("--update-links", is_flag=True, help="Rewrite the links that would break, in the same commit.")
@expect_option
@json_option
@with_session
def move(
    session: Session,
    source: StorePath,
    target: StorePath,
    overwrite: bool,
    update_links: bool,
    expect: int | None,
    as_json: bool,
) -> None:
    """Rename a file or folder. TARGET is its whole new path."""
    # Here, since it loads search, which would slow the start of every other command on files.
    from sharedosfs.gateway.ops import moves

    links: moves.LinkCare = "update" if update_links else "warn"
    info = moves.move(session, source, target, overwrite=overwrite, expect=expect, links=links)
    report(info, as_json)
    for path in () if as_json else info.links.updated:
        click.echo(f"{printable(path)}: links updated")
    for line in info.links.details():
        note(printable(line))
    if warning := info.links.summary():
        advice = "; to mend them, move it back, and then again with --update-links"
        note(f"warning: {warning}{advice if info.links.broken and not update_links else ''}")


def report(info: FileInfo, as_json: bool) -> None:
    if info.held:
        note(f"{printable(info.path)} is held: only you see the change until the owner has reviewed it")
    if info.hidden:
        warn(f"warning: {printable(info.path)} was saved, and its tags or properties now hide it from you")
    if as_json:
        print_json(info.to_json())
    else:
        click.echo(printable(info.path) + (f": revision {info.revision}" if info.revision else ""))


def _input() -> Iterator[bytes]:
    if sys.stdin.isatty():
        note("Type the content, then press Ctrl-D.")
    while piece := sys.stdin.buffer.read(PIECE):
        yield piece
