"""Review: what waits, run by run, and the owner's decisions on it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from starlette.responses import JSONResponse, Response

from sharedosfs.admin import review
from sharedosfs.admin.access import grants, rules
from sharedosfs.admin.review import ChangeInfo, Outcome, requests
from sharedosfs.admin.review.runs import runs_of
from sharedosfs.admin.upkeep import backup_record
from sharedosfs.console import diffs
from sharedosfs.console.desk import Desk
from sharedosfs.console.pages import counted, render, shown_name
from sharedosfs.console.routes import Fields, Screen, done
from sharedosfs.console.screens.access import access_version
from sharedosfs.errors import Conflict, InvalidInput, NotFound, TooLarge
from sharedosfs.policy.addresses import OWNER
from sharedosfs.text.changes.editable import Editable

MAX_EDITED_BYTES = 1 << 20
_PAGE_SIZE = 25
_DECISIONS_A_PAGE = 100
#: How many files of one commit are shown in the list, and on its own page.
_FILES_IN_A_LIST, _FILES_ON_ITS_OWN = 5, 200
_ATTEMPTS = 3

screen = Screen()


class Card(NamedTuple):
    """What is decided as one: a change, or the held changes that one commit made."""

    files: list[tuple[ChangeInfo, diffs.Diff]]
    #: Including those that there is no room for.
    members: list[ChangeInfo]

    @property
    def first(self) -> ChangeInfo:
        return self.members[0]

    @property
    def is_whole(self) -> bool:
        return len(self.files) == len(self.members) and all(diff.is_whole for _, diff in self.files)


def _units(changes: Sequence[ChangeInfo]) -> list[list[ChangeInfo]]:
    """The members of each card. Deletions come first, and then the other flagged ones."""
    units: dict[str, list[ChangeInfo]] = {}
    for change in sorted(changes, key=lambda c: (not c["flags"], "deletes" not in c["flags"], c["path"])):
        units.setdefault(change.get("group", change["id"]), []).append(change)
    return list(units.values())


def _cards(desk: Desk, units: Sequence[list[ChangeInfo]], *, is_alone: bool = False) -> list[Card]:
    most, room = (_FILES_ON_ITS_OWN, diffs.ON_ITS_OWN) if is_alone else (_FILES_IN_A_LIST, diffs.IN_A_LIST)
    shown = desk.details([change["id"] for unit in units for change in unit[:most]])
    laid_out = {c["id"]: (c, diffs.lay_out([hunk["diff"] for hunk in c["hunks"]], room)) for c in shown}
    return [Card([laid_out[change["id"]] for change in unit[:most]], unit) for unit in units]


def _newest(desk: Desk) -> str:
    """Whatever has a later time is news to the page that is being drawn."""
    return max((each["time"] for each in (*desk.waiting(), *requests.list_requests(desk.store))), default="0")


@screen.page("/")
def waiting(desk: Desk, fields: Fields) -> str:
    # An agent may save again between the list and the diffs.
    for _ in range(_ATTEMPTS - 1):
        with suppress(Conflict):
            return _waiting(desk, fields)
    return _waiting(desk, fields)


def _waiting(desk: Desk, fields: Fields) -> str:
    newest, everything, store = _newest(desk), desk.waiting(), desk.store
    runs = sorted(runs_of(everything), key=lambda run: (run["author"], run["since"]))
    by = fields.text("by") if any(run["author"] == fields.text("by") for run in runs) else ""
    places = {run["id"]: place for place, run in enumerate(runs)}
    units = _units([change for change in everything if by in ("", change["author"])])
    # Every run's flagged changes come before any run's routine ones.
    units.sort(key=lambda unit: (not unit[0]["flags"], places[unit[0]["run"]]))
    page_count = max(1, -(-len(units) // _PAGE_SIZE))
    page = min(fields.number("page") or 1, page_count)
    cards = _cards(desk, units[(page - 1) * _PAGE_SIZE : page * _PAGE_SIZE])
    sections = [(runs[places[run]], list(own)) for run, own in groupby(cards, lambda card: card.first["run"])]
    backup = backup_record.load(store.folder)
    return render(
        "review.html",
        newest=newest,
        total=len(everything),
        authors={
            author: sum(run["changes"] for run in own) for author, own in groupby(runs, lambda r: r["author"])
        },
        by=by,
        sections=sections,
        page=page,
        page_count=page_count,
        requests=requests.list_requests(store),
        kept_hidden=rules.kept_hidden(store),
        backup=backup_record.describe(backup, store.now_ms()),
        is_backup_bad=backup is not None and backup.needs_attention(store.now_ms()),
        has_agents=bool(everything) or any(each.grant.subject != OWNER for each in grants.list_grants(store)),
    )


def _one_card(desk: Desk, fields: Fields, *, is_alone: bool) -> Card:
    """By its id, or else whatever that author has waiting at that path now."""
    change_id, place = fields.text("id"), (fields.text("by"), fields.text("path"))
    for unit in _units(desk.waiting()):
        if any(each["id"] == change_id or (each["author"], each["path"]) == place for each in unit):
            return _cards(desk, [unit], is_alone=is_alone)[0]
    if change_id:
        # This says why.
        review.show(desk.store, [change_id])
    raise NotFound("that change no longer waits")


@screen.page("/review/change")
def one_change(desk: Desk, fields: Fields) -> str:
    return render("change.html", card=_one_card(desk, fields, is_alone=True))


@screen.part("/review/card")
def card(desk: Desk, fields: Fields) -> str:
    is_alone = bool(fields.text("alone"))
    return render("card.html", card=_one_card(desk, fields, is_alone=is_alone), is_alone=is_alone)


@screen.page("/review/decided")
def decided(desk: Desk, fields: Fields) -> str:
    version, skip = review.version(desk.store), fields.number("skip") or 0
    found = review.decisions(desk.store, limit=skip + _DECISIONS_A_PAGE + 1)[skip:]
    return render(
        "decided.html",
        version=version,
        commands=[list(own) for _, own in groupby(found[:_DECISIONS_A_PAGE], lambda each: each["time"])],
        older=len(found) > _DECISIONS_A_PAGE and skip + _DECISIONS_A_PAGE,
    )


@screen.part("/review/pulse")
def pulse(desk: Desk, fields: Fields) -> Response:
    """Every open page asks for this, to learn what it would show if it were drawn again."""
    changes, newest = desk.waiting(), fields.text("newest")
    later = (each for each in (*changes, *requests.list_requests(desk.store)) if each["time"] > newest)
    version = access_version(desk) if fields.text("screen") == "access" else review.version(desk.store)
    return JSONResponse(
        {
            "waiting": len(changes),
            "later": sum(1 for _ in later) if newest else 0,
            "stale": sorted(set(fields.text("shown").split()) - {change["id"] for change in changes}),
            "version": version,
        }
    )


@screen.part("/review/editor")
def editor(desk: Desk, fields: Fields) -> str:
    (change,) = review.show(desk.store, [fields.text("id")])
    file, merged_into = _editable(desk, change["id"])
    return render("editor.html", change=change, text=file.text, merged_into=merged_into)


def _editable(desk: Desk, change_id: str) -> tuple[Editable, int | None]:
    content, merged_into = review.to_edit(desk.store, change_id)
    if len(content) > MAX_EDITED_BYTES:
        raise TooLarge(
            f"this page edits files of up to {MAX_EDITED_BYTES >> 20} MiB; "
            f"use `mountctl accept {change_id} --edit`"
        )
    return Editable(content), merged_into


@screen.action("/review/accept")
def accept(desk: Desk, fields: Fields) -> Response:
    return _report("Accepted", review.accept(desk.store, **_choice(fields)))


@screen.action("/review/accept-edited")
def accept_edited(desk: Desk, fields: Fields) -> Response:
    change_id = fields.text("id")
    content = _editable(desk, change_id)[0].saved(fields.text("text"))
    outcome = review.accept(
        desk.store, [change_id], content=content, merged_into=fields.number("merged_into")
    )
    return _report("Accepted", outcome, "your edit of ")


@screen.action("/review/reject")
def reject(desk: Desk, fields: Fields) -> Response:
    outcome = review.reject(desk.store, **_choice(fields), reason=fields.text("reason").strip())
    return _report("Rejected", outcome)


def _choice(fields: Fields) -> dict[str, Any]:
    """An id names the content that was shown, and a run's id the saves that it had by then."""
    if run := fields.text("run"):
        return {"run": run, "unflagged": bool(fields.text("unflagged"))}
    hunk = fields.number("hunk")
    return {"change_ids": fields.text("id").split(), "hunks": [] if hunk is None else [hunk]}


def _named(decisions: Sequence[review.DecisionInfo]) -> str:
    if len(decisions) != 1:
        return counted(len(decisions), "change")
    return ("part of " if decisions[0]["hunks"] else "") + shown_name(decisions[0]["path"])


def _report(verdict: str, outcome: Outcome, part: str = "") -> Response:
    return done(
        f"{verdict} {part}{_named(outcome['decided'])}.",
        verdict=verdict,
        decided=(decision["id"] for decision in outcome["decided"]),
        details=render("skipped.html", skipped=outcome["skipped"]) if outcome["skipped"] else "",
        rest=outcome["rest"] or "",
    )


@screen.action("/review/reopen")
def reopen(desk: Desk, fields: Fields) -> Response:
    if not (ids := fields.text("id").split()):
        raise InvalidInput("say which decision to take back")
    ids = review.decided_with(desk.store, ids[0]) if fields.text("whole") else ids
    return done(f"Took back the decision on {_named(review.reopen_all(desk.store, ids))}.")
