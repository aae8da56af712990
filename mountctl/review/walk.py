"""`review -i`: deciding on changes one by one, each as its own commit."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from mountctl.printing import note, warn
from mountctl.review.output import change_text, hunk_text, print_outcome, summarise, warn_of
from sharedosfs.admin import review
from sharedosfs.admin.review import ChangeInfo, Outcome
from sharedosfs.admin.review.runs import describe_run, runs_of
from sharedosfs.errors import SharedOSError
from sharedosfs.policy.paths import printable
from sharedosfs.store.store import Store

_SYNONYMS = {"y": "a", "n": "r"}


def walk(store: Store, changes: Sequence[ChangeInfo], *, coloured: bool) -> None:
    note(f"{summarise(changes)}.")
    try:
        for run in runs_of(changes):
            own = sorted(
                (each for each in changes if each["run"] == run["id"]), key=lambda each: not each["flags"]
            )
            click.echo(printable(f"\n{describe_run(run)}."))
            _walk_run(store, own, coloured=coloured)
    except click.Abort:
        click.echo()


def _walk_run(store: Store, changes: Sequence[ChangeInfo], *, coloured: bool) -> None:
    """The flagged ones come first. After them, all the rest may be accepted at once."""
    for number, listed in enumerate(changes):
        click.echo(f"\n({number + 1}/{len(changes)}) ", nl=False)
        rest = [] if listed["flags"] else [each["id"] for each in changes[number:]]
        try:
            if _decide_on(store, listed["id"], rest, coloured=coloured):
                return
        except SharedOSError as error:
            warn(str(error))


def accept_edited(store: Store, change_id: str) -> Outcome:
    """Open the change's version in the user's editor, and accept what is saved."""
    (change,) = review.show(store, [change_id])
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    # Agents cannot read the store's own folder. One of them chose the name, so only its type is kept.
    with tempfile.TemporaryDirectory(prefix="edit-", dir=store.state) as folder:
        suffix = Path(change["path"]).suffix
        file = Path(folder, "change" + (suffix if suffix[1:].isalnum() else ""))
        content, merged_into = review.to_edit(store, change_id)
        file.write_bytes(content)
        if status := subprocess.call(f"{editor} {shlex.quote(str(file))}", shell=True):
            raise SharedOSError(f"the editor, {editor}, ended with status {status}, so nothing was changed")
        edited = file.read_bytes()
    try:
        return review.accept(store, [change_id], content=edited, merged_into=merged_into)
    except SharedOSError:
        descriptor, kept = tempfile.mkstemp(prefix="edited-", suffix=file.suffix, dir=store.state)
        with open(descriptor, "wb") as copy:
            copy.write(edited)
        note(f"Your edit is kept in {kept}.")
        raise


def _decide_on(store: Store, change_id: str, rest: Sequence[str], *, coloured: bool) -> bool:
    """Returns whether the rest of the run, which has these ids, was accepted too."""
    (change,) = review.show(store, [change_id])
    click.echo(change_text(change, coloured=coloured), nl=False, color=coloured)
    choices = ["accept", "reject"]
    if len(change["hunks"]) > 1:
        choices.append("hunks")
    if change["type"] == "file" and change["kind"] != "delete" and not change_id.startswith("m"):
        choices.append("edit")
    if len(rest) > 1:
        choices.append("whole run")
    match _ask(choices):
        case "whole run":
            print_outcome(outcome := review.accept(store, everything=True, among=rest))
            warn_of(outcome["skipped"])
            return True
        case "accept":
            print_outcome(review.accept(store, [change_id]))
        case "reject":
            print_outcome(review.reject(store, [change_id], reason=_ask_reason()))
        case "edit":
            print_outcome(accept_edited(store, change_id))
        case "hunks":
            _decide_on_hunks(store, change, coloured=coloured)
    return False


def _decide_on_hunks(store: Store, change: ChangeInfo, *, coloured: bool) -> None:
    skipped = 0
    while skipped < len(change["hunks"]):
        hunk = change["hunks"][skipped]
        click.echo(hunk_text(hunk, coloured=coloured), nl=False, color=coloured)
        match _ask(["accept", "reject"]):
            case "accept":
                outcome = review.accept(store, [change["id"]], hunks=[hunk["n"]])
            case "reject":
                outcome = review.reject(store, [change["id"]], hunks=[hunk["n"]], reason=_ask_reason())
            case _:
                skipped += 1
                continue
        print_outcome(Outcome(decided=outcome["decided"], skipped=[], rest=None))
        if outcome["rest"] is None:
            return
        (change,) = review.show(store, [outcome["rest"]])


def _ask(choices: Sequence[str]) -> str:
    """One of the choices, or "skip". Quitting raises Abort, as the end of input does."""
    by_letter = {word[0]: word for word in (*choices, "skip", "quit")}
    question = ", ".join(f"[{word[0]}]{word[1:]}" for word in by_letter.values())
    while True:
        typed = click.prompt(question, prompt_suffix="? ").strip().lower()
        answer = typed if typed in by_letter.values() else by_letter.get(_SYNONYMS.get(typed, typed))
        if answer == "quit":
            raise click.Abort
        if answer:
            return answer


def _ask_reason() -> str:
    reason: str = click.prompt("Reason, which the agent is told (optional)", default="", show_default=False)
    return reason.strip()
