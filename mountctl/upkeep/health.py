"""The administrator's look at a store, and its upkeep."""

import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import click

from mountctl import common
from mountctl.common import PATH, json_option, with_store
from mountctl.notes.search import describe_index
from mountctl.printing import counted, note, print_json, print_table, warn
from sharedosfs.admin import review
from sharedosfs.admin.access.rules import describe_kept_hidden
from sharedosfs.admin.audit import disclosures
from sharedosfs.admin.upkeep import backup_record, health, maintenance
from sharedosfs.admin.upkeep import fsck as checking
from sharedosfs.admin.upkeep.doctor import OK, PROBLEM, SUSPENDED, WARNING, Finding, examine
from sharedosfs.fuse.process.kernel import missing_requirements
from sharedosfs.policy.paths import StorePath, printable, show_path
from sharedosfs.store.audit import FLUSH_SECONDS
from sharedosfs.store.reviews import TRUSTED
from sharedosfs.store.store import Store

_COLOURS = {OK: "green", WARNING: "yellow", PROBLEM: "red"}
_ENFORCEMENT = {True: "enforced", False: "guard rail", None: "unknown"}


@click.command()
@json_option
@with_store
def status(store: Store, as_json: bool) -> None:
    """Show the store's roots, mounts, grants, changes to review and indexes."""
    found = health.status(store)
    if as_json:
        print_json(found)
        return
    click.echo(f"store: {printable(found['store'])} ({found['engine']} engine)\n")
    print_roots(found["roots"])
    if found["mounts"]:
        click.echo()
        print_table(
            ("mount", "actor", "host", "pid", "grants"),
            (
                (m["mountPoint"], m["actor"], m["host"], m["pid"], _ENFORCEMENT[m["enforced"]])
                for m in found["mounts"]
            ),
        )
    history = [
        counted(found["changes"], "change"),
        counted(found["snapshots"], "snapshot"),
        counted(found["auditRecords"], "audit record"),
        f"{counted(found['recoverable'], 'save')} to recover",
    ]
    lines = [
        f"grants: {', '.join(f'{count:,} {state}' for state, count in found['grants'].items())}",
        f"history: {', '.join(history)}",
        f"review: {review.describe_backlog(found['review'], store.now_ms())}",
        f"backup: {backup_record.describe(backup_record.load(store.folder), store.now_ms())}",
        *[f"backup: {SUSPENDED}"] * bool(found["suspendedGrants"]),
        *(f"hidden: {describe_kept_hidden(path)}" for path in found["keptHidden"]),
        *describe_index(found["index"]),
    ]
    click.echo("\n" + "\n".join(map(printable, lines)))


def print_roots(roots: Sequence[Mapping[str, Any]]) -> None:
    print_table(
        ("root", "role", "files", "bytes", "folder"),
        ((r["name"], r["role"], f"{r['files']:,}", f"{r['bytes']:,}", _place(r)) for r in roots),
    )
    for warning in (warning for root in roots for warning in root["warnings"]):
        click.echo(printable(warning))


def _place(root: Mapping[str, Any]) -> str:
    return (root["folder"] or "-") + ("" if root["online"] else " (offline)")


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check this machine and the store, and say what to fix.

    Says for each live mount whether grants are enforced or only a guard rail. Exits with 1 on a problem, but
    not on a warning.
    """
    from sharedosfs.agents.sandbox import network

    findings = [Finding(PROBLEM, "machine", missing) for missing in missing_requirements()]
    findings = findings or [Finding(OK, "machine", "FUSE is ready")]
    findings += (Finding(WARNING, "machine", missing) for missing in network.missing_requirements())
    findings += examine(common.reachable_store())
    is_ok = all(finding.level != PROBLEM for finding in findings)
    if as_json:
        print_json({"ok": is_ok, "findings": [finding.to_json() for finding in findings]})
    else:
        for level, topic, message in findings:
            click.echo(f"{click.style(level.ljust(7), fg=_COLOURS[level])}  {topic}: {printable(message)}")
    sys.exit(0 if is_ok else 1)


@click.command()
@click.option("--repair", is_flag=True, help="Repair what can be repaired.")
@json_option
@with_store
def fsck(store: Store, repair: bool, as_json: bool) -> None:
    """Check the catalog, all content and the audit chain.

    Exits with 1 if a problem remains. Saves wait while it runs.
    """
    problems = checking.check(store, repair)
    is_ok = all(problem.repaired for problem in problems)
    if as_json:
        print_json({"ok": is_ok, "problems": [problem.to_json() for problem in problems]})
    else:
        lines = [f"invariant {p.invariant}: {p.message}{' (repaired)' * p.repaired}" for p in problems]
        click.echo("\n".join(map(printable, lines)) or "the store is sound")
        if not (is_ok or repair):
            note("`mountctl fsck --repair` repairs what it can.")
    sys.exit(0 if is_ok else 1)


@click.command()
@click.option(
    "--keep-days",
    type=click.IntRange(0, 10**6),
    default=maintenance.KEEP_DAYS,
    metavar="N",
    help=f"Keep what was current within N days. Default: {maintenance.KEEP_DAYS}.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@json_option
@with_store
def gc(store: Store, keep_days: int, dry_run: bool, as_json: bool) -> None:
    """Remove the content of old revisions that no snapshot or undecided change needs."""
    collected = maintenance.gc(store, keep_days, dry_run)
    if as_json:
        print_json(collected.to_json())
    else:
        verb = "would remove" if dry_run else "removed"
        click.echo(f"{verb} the content of {counted(collected.revisions, 'old revision')}")


@click.command()
@click.argument("path", type=PATH)
@click.argument("revision", metavar="[N]", type=click.IntRange(1), required=False)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, as it does on a terminal.")
@json_option
@with_store
def purge(store: Store, path: StorePath, revision: int | None, yes: bool, as_json: bool) -> None:
    """Erase a path's old content for good, as for a pasted secret.

    Erases revision N, or every old revision, from history, snapshots, recovery and indexes. What the file
    holds now stays, so edit or delete it first.
    """
    if sys.stdin.isatty() and not yes:
        what = f"revision {revision}" if revision else "all old content"
        click.confirm(f"Erase {what} of {show_path(path)} for good?", abort=True, err=True)
    logged_by = time.monotonic() + 1.5 * FLUSH_SECONDS
    purged = maintenance.purge(store, path, revision)
    time.sleep(max(logged_by - time.monotonic(), 0))
    # A client keeps what it read or wrote in its transcripts.
    with store.read() as catalog:
        writers = {change.author for change in catalog.history(path)}
    readers = sorted({each["actor"] for each in disclosures.seen(store, path)}.union(writers) - TRUSTED)
    for actor in readers:
        emptying = shlex.join(["mountctl", "sandbox", actor, "--reset"])
        warn(f"warning: {actor} has seen it, and may have it in a transcript; `{emptying}` empties its home")
    if as_json:
        print_json({**purged.to_json(), "readers": readers})
    else:
        saves = counted(purged.recoverable, "unpublished save")
        click.echo(f"erased {counted(purged.revisions, 'revision')} and {saves}")
    for other in purged.grown_from_copies:
        warn(f"warning: {printable(other)} began as a copy of an erased revision; purge it if need be")
    for waiting in purged.held:
        warn(f"warning: a change to {printable(waiting)} is held; if it has the secret, reject it and purge")
    for holder in purged.still_current:
        warn(f"warning: {printable(holder)} holds that content now; edit or delete it, then purge it")
