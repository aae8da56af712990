"""Searching, and keeping the indexes."""

import sys
from typing import Any

import click

from mountctl.common import PATH, json_option, with_session, with_store
from mountctl.printing import counted, print_json, safe
from sharedosfs.admin.upkeep import indexes
from sharedosfs.gateway.answers import CommitsAnswer, GrepAnswer, LinksAnswer, SearchAnswer
from sharedosfs.gateway.ops import grep as grepping
from sharedosfs.gateway.ops import searches
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.store import Store

_SKIPPED_SHOWN = 10

below_argument = click.argument("path", type=PATH, default="/")
limit_option = click.option(
    "-n", "--limit", type=int, default=10, metavar="N", help="At most N results, up to 100. Default: 10."
)
mode_option = click.option("--mode", type=click.Choice(searches.MODES), help="How to rank. Default: hybrid.")


def _print(answer: SearchAnswer | CommitsAnswer | LinksAnswer | GrepAnswer, as_json: bool) -> None:
    if as_json:
        print_json(answer.to_json())
    else:
        click.echo(answer.to_text(), nl=False)


@click.command()
@click.argument("query")
@below_argument
@limit_option
@mode_option
@json_option
@with_session
def search(
    session: Session, query: str, path: StorePath, limit: int, mode: str | None, as_json: bool
) -> None:
    """Search the files below PATH by meaning, keywords and links.

    QUERY may hold "a phrase", -word, tag:x, property:key=value, path:PATTERN, like:PATH, since:DATE and
    by:ACTOR. Put -- before one that starts with -.
    """
    _print(searches.search(session, path, query, limit=limit, mode=mode), as_json)


@click.command()
@click.argument("pattern")
@below_argument
@click.option("-E", "--regex", is_flag=True, help="PATTERN is a regular expression (RE2), not a literal.")
@click.option("-s", "--case-sensitive", is_flag=True, help="Tell capitals from small letters.")
@click.option("-B", "--before", type=int, metavar="N", help="Show N lines before each match.")
@click.option("-A", "--after", type=int, metavar="N", help="Show N lines after each match.")
@click.option("-C", "--context", type=int, default=0, metavar="N", help="Show N lines on both sides.")
@json_option
@with_session
def grep(
    session: Session,
    pattern: str,
    path: StorePath,
    before: int | None,
    after: int | None,
    context: int,
    as_json: bool,
    **how: bool,
) -> None:
    """Find the lines below PATH that hold PATTERN."""
    before, after = (context if lines is None else lines for lines in (before, after))
    _print(grepping.grep(session, path, pattern, before=before, after=after, **how), as_json)


@click.command()
@click.argument("path", type=PATH)
@json_option
@with_session
def links(session: Session, path: StorePath, as_json: bool) -> None:
    """List the links from and to a note."""
    _print(searches.links(session, path), as_json)


@click.command()
@click.argument("query")
@below_argument
@limit_option
@mode_option
@json_option
@with_session
def commits(
    session: Session, query: str, path: StorePath, limit: int, mode: str | None, as_json: bool
) -> None:
    """Search the commit messages of git repositories below PATH."""
    _print(searches.commits(session, path, query, limit=limit, mode=mode), as_json)


@click.command()
@click.option("--wait", is_flag=True, help="Fetch the model if needed, and return when nothing is pending.")
@click.option("--rebuild", is_flag=True, help="Throw the indexes away first.")
@click.option("--worker", is_flag=True, help="Keep indexing documents in the foreground, as a service does.")
@click.option(
    "--model",
    metavar="NAME|FOLDER",
    help="From now on use default, multilingual, none, a Hugging Face model or a folder.",
)
@click.option("--model-file", "file", metavar="NAME", help="The model's ONNX file, from its folder.")
@click.option("--model-revision", "revision", metavar="COMMIT", help="The model's revision on Hugging Face.")
@click.option("--pooling", type=click.Choice(["mean", "cls"]), help="How the model's tokens are combined.")
@click.option("--query-prefix", metavar="TEXT", help="What the model expects before a query.")
@click.option("--passage-prefix", metavar="TEXT", help="What the model expects before a passage.")
@click.option("--max-tokens", type=int, metavar="N", help="How much of a passage the model reads.")
@click.option("--unrelated", type=float, metavar="COSINE", help="What the model gives to unrelated texts.")
@json_option
@with_store
def index(
    store: Store,
    wait: bool,
    rebuild: bool,
    worker: bool,
    model: str | None,
    as_json: bool,
    **model_options: str | int | float | None,
) -> None:
    """Bring the search indexes up to date, or choose the model.

    Keywords are indexed before this returns. Without --wait, vectors follow in the background.
    """
    if worker and (wait or rebuild):
        raise click.UsageError("--worker does not go with --wait or --rebuild.")
    if model:
        indexes.set_model(store, None if model == "default" else model, **model_options)
    elif any(value is not None for value in model_options.values()):
        raise click.UsageError("Options that describe a model need --model.")
    if worker:
        indexes.run_worker(store)
        return
    status = update_index(store, wait=wait, rebuild=rebuild)
    if as_json:
        print_json(status)
    else:
        click.echo(safe("\n".join(describe_index(status))))


def update_index(store: Store, *, wait: bool, rebuild: bool = False) -> dict[str, Any]:
    """Shows its progress on a terminal."""

    def show(line: str) -> None:
        if sys.stderr.isatty():
            sys.stderr.write(f"\r\x1b[K{line}")
            sys.stderr.flush()

    try:
        return indexes.update(
            store,
            wait=wait,
            rebuild=rebuild,
            progress=lambda at: show(
                f"{at.role}: {at.files_indexed:,} of {at.files:,} files, "
                f"{at.passages_embedded:,} of {at.passages:,} passages embedded"
            ),
        )
    finally:
        show("")


def describe_index(status: dict[str, Any]) -> list[str]:
    model = status["model"]
    state = model["problem"] or ("ready" if model["ready"] else "search is by keyword")
    lines = [f"model: {model['name']} ({state})"]
    if "advice" in model:
        lines.append(model["advice"])
    for role in ("memory", "documents"):
        part = status[role]
        sizes = f"{counted(part['files'], 'file')}, {counted(part['passages'], 'passage')}"
        lines.append(f"{role}: {sizes}, {part['pending']:,} pending")
    shown = status["skipped"][:_SKIPPED_SHOWN]
    lines += (f"not fully indexed: {item['path']}: {item['reason']}" for item in shown)
    if more := status["skippedCount"] - len(shown):
        lines.append(f"not fully indexed: {more:,} more; --json lists them")
    return lines
