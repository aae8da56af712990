"""How changes and decisions are shown on a terminal."""

from collections.abc import Sequence

import click

from mountctl.diffs import in_colour
from mountctl.printing import counted, local_time, note, print_table, warn
from sharedosfs.admin.review import ChangeInfo, DecisionInfo, HunkInfo, Outcome, RunInfo, SkippedInfo
from sharedosfs.admin.review.terms import explain_clashes, explain_skipped
from sharedosfs.policy.paths import printable
from sharedosfs.text.invisible import reveal

_FILES_SHOWN = 20


def print_changes(changes: Sequence[ChangeInfo]) -> None:
    print_table(
        ("id", "time", "author", "state", "kind", "lines", "path", "flags"),
        (
            (
                c["id"],
                local_time(c["time"]),
                c["author"],
                c["state"],
                c["kind"],
                _lines(c),
                _place(c),
                _marks(c),
            )
            for c in changes
        ),
    )


def print_runs(runs: Sequence[RunInfo]) -> None:
    print_table(
        ("run", "from", "to", "author", "changes", "held", "lines", "in", "flags"),
        (
            (
                *(run["id"], local_time(run["since"]), local_time(run["time"]), run["author"]),
                *(f"{run['changes']:,}", f"{run['held']:,}", f"+{run['added']} -{run['removed']}"),
                reveal(", ".join(run["folders"])),
                ", ".join(f"{count:,} {flag}" for flag, count in run["flags"].items()),
            )
            for run in runs
        ),
    )


def summarise(changes: Sequence[ChangeInfo]) -> str:
    held = sum(change["state"] == "held" for change in changes)
    deleting = sum("deletes" in change["flags"] for change in changes)
    parts = [f"{held:,} held" if held else "", f"{deleting:,} with deletions" if deleting else ""]
    details = ", ".join(filter(None, parts))
    return f"{counted(len(changes), 'change')} to review{f' ({details})' if details else ''}"


def change_text(change: ChangeInfo, *, coloured: bool) -> str:
    """A heading, then each hunk under its number."""
    words = (change["id"], change["state"], change["kind"], _place(change), f"by {change['author']}")
    details = (local_time(change["time"]), _lines(change), _marks(change))
    heading = printable(f"{' '.join(words)}  {'  '.join(filter(None, details))}")
    lines = [click.style(heading, bold=True) if coloured else heading]
    if change["note"]:
        lines.append(printable(f"  {change['note']}"))
    files = change.get("files", [])
    lines += (f"  {printable(reveal(path))}" for path in files[:_FILES_SHOWN])
    if len(files) > _FILES_SHOWN:
        lines.append(f"  and {len(files) - _FILES_SHOWN:,} more, which --json lists")
    lines += explain_clashes(change["author"], change.get("clashes", []))
    hunks = "".join(hunk_text(hunk, coloured=coloured) for hunk in change.get("hunks", []))
    return "\n".join(lines) + "\n" + hunks


def hunk_text(hunk: HunkInfo, *, coloured: bool) -> str:
    """Its invisible characters are revealed already, so it cannot drive the terminal."""
    return f"hunk {hunk['n']}\n{in_colour(hunk['diff']) if coloured else hunk['diff']}"


def print_decisions(decisions: Sequence[DecisionInfo]) -> None:
    print_table(
        ("id", "time", "author", "decision", "path", "reason"),
        (
            (d["id"], local_time(d["time"]), d["author"], _verdict(d), reveal(d["path"]), d["reason"] or None)
            for d in decisions
        ),
    )


def print_outcome(outcome: Outcome) -> None:
    for decision in outcome["decided"]:
        what = f"{decision['id']}: {decision['kind']} {reveal(decision['path'])} by {decision['author']}"
        click.echo(printable(f"{_verdict(decision)}{' of' if decision['hunks'] else ''} {what}"))
    if outcome["rest"]:
        note(f"The rest is now change {outcome['rest']}, with its hunks numbered anew.")
    if not (outcome["decided"] or outcome["skipped"]):
        note("Nothing was waiting.")


def warn_of(skipped: Sequence[SkippedInfo]) -> None:
    for each in skipped:
        warn(f"skipped {explain_skipped(each)}")


def _verdict(decision: DecisionInfo) -> str:
    hunks = decision["hunks"]
    which = f" hunk{'s' if len(hunks) > 1 else ''} {', '.join(map(str, hunks))}" if hunks else ""
    return decision["verdict"] + which


def _lines(change: ChangeInfo) -> str:
    if "files" in change:
        return counted(len(change["files"]), "file")
    return f"+{change['added']} -{change['removed']}"


def _place(change: ChangeInfo) -> str:
    path = change["path"] + ("/" if change["type"] == "folder" else "")
    return reveal(f"{change['oldPath']} -> {path}" if change["oldPath"] else path)


def _marks(change: ChangeInfo) -> str:
    states = {
        "conflict": change["conflict"],
        "not revertible": not change["revertible"],
        "revoked": change["revoked"],
        "includes an earlier run": change["includesEarlierRun"],
        f"group {change.get('group')}": "group" in change,
    }
    return ", ".join([*change["flags"], *(word for word, applies in states.items() if applies)])
