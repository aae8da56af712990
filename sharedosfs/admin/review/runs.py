"""Sums up what waits, run by run."""

from collections import Counter
from collections.abc import Sequence

from sharedosfs.admin.review import lists, requests
from sharedosfs.admin.review.results import ChangeInfo, RunInfo
from sharedosfs.gateway.session.session import end_run
from sharedosfs.policy.addresses import Address
from sharedosfs.store.store import Store

_FOLDERS_NAMED = 3


def runs_of(changes: Sequence[ChangeInfo]) -> list[RunInfo]:
    """Oldest first."""
    by_run: dict[str, list[ChangeInfo]] = {}
    for change in changes:
        by_run.setdefault(change["run"], []).append(change)
    return sorted((_sum_up(run, own) for run, own in by_run.items()), key=lambda run: run["time"])


def describe_run(run: RunInfo) -> str:
    flags = ", ".join(f"{count:,} {flag}" for flag, count in run["flags"].items())
    details = ", ".join(
        [*[f"{run['held']:,} held"] * bool(run["held"]), *[f"flagged: {flags}"] * bool(flags)]
    )
    count = f"{run['changes']:,} change{'s' * (run['changes'] != 1)}"
    return f"{run['author']} made {count} in {', '.join(run['folders'])}{f' ({details})' if details else ''}"


def closing_line(store: Store, actor: Address, key: str) -> str:
    """End a sandbox's run, and say what it has changed and what waits."""
    session = end_run(store, str(actor), key)
    changes = (
        [each for each in lists.changes(store, by=str(actor)) if each["run"][1:].startswith(session)]
        if session
        else []
    )
    parts = [
        f"{describe_run(run)}; `mountctl review --run {run['id']}` shows them" for run in runs_of(changes)
    ]
    if asked := len(requests.list_requests(store, by=str(actor))):
        parts.append(f"{asked} request{' waits' if asked == 1 else 's wait'} in `mountctl requests`")
    return "; ".join(parts if changes else [f"{actor} changed no notes", *parts])


def _sum_up(run: str, changes: list[ChangeInfo]) -> RunInfo:
    folders = Counter("/".join(each["path"].split("/")[:-1][:2]) for each in changes)
    return RunInfo(
        id=run,
        author=changes[0]["author"],
        since=min(each["time" if each["includesEarlierRun"] else "since"] for each in changes),
        time=max(each["time"] for each in changes),
        folders=[folder for folder, _ in folders.most_common(_FOLDERS_NAMED)],
        changes=len(changes),
        held=sum(each["state"] == "held" for each in changes),
        flagged=sum(bool(each["flags"]) for each in changes),
        added=sum(each["added"] for each in changes),
        removed=sum(each["removed"] for each in changes),
        flags=dict(Counter(flag for each in changes for flag in each["flags"])),
    )
