"""Review: what waits, by agent, and the owner's decisions on it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.responses import JSONResponse, Response

from sharedosfs.admin import review
from sharedosfs.admin.access import grants
from sharedosfs.admin.review import ChangeInfo, Outcome
from sharedosfs.console import diffs
from sharedosfs.console.desk import Desk
from sharedosfs.console.pages import counted, render, shown_name
from sharedosfs.console.routes import Fields, Screen, done
from sharedosfs.errors import Conflict, InvalidInput, SharedOSError, TooLarge
from sharedosfs.policy.addresses import OWNER
from sharedosfs.text.changes.editable import Editable

MAX_EDITED_BYTES = 1 << 20
_PAGE_SIZE = 25
_DECISIONS_SHOWN = 100
_ATTEMPTS = 3

screen = Screen()


class Night(NamedTuple):
    """All of one agent's undecided changes, with those that most need a look first."""

    author: str
    changes: list[ChangeInfo]

    @property
    def ids(self) -> str:
        return " ".join(change["id"] for change in self.changes)

    @property
    def deletions(self) -> int:
        return sum(1 for change in self.changes if _deletes(change))

    @property
    def held(self) -> int:
        return sum(1 for change in self.changes if change["state"] == "held")


class Card(NamedTuple):
    change: ChangeInfo
    diff: diffs.Diff

    @classmethod
    def of(cls, change: ChangeInfo, room: diffs.Room) -> "Card":
        return cls(change, diffs.lay_out([hunk["diff"] for hunk in change.get("hunks", ())], room))


def _deletes(change: ChangeInfo) -> bool:
    return change["kind"] == "delete" or "deletes" in change["flags"]


def _is_routine(change: ChangeInfo) -> bool:
    return not (change["flags"] or _deletes(change))


def _nights(changes: Sequence[ChangeInfo]) -> list[Night]:
    by_author: dict[str, list[ChangeInfo]] = {}
    for change in sorted(changes, key=lambda each: (_is_routine(each), not _deletes(each), each["path"])):
        by_author.setdefault(change["author"], []).append(change)
    # Agents keep their places while the owner works through one's changes.
    return [Night(author, by_author[author]) for author in sorted(by_author)]


@screen.page("/")
def waiting(desk: Desk, fields: Fields) -> str:
    # An agent may save again between the list and the diffs.
    for _ in range(_ATTEMPTS - 1):
        with suppress(Conflict):
            return _waiting(desk, fields)
    return _waiting(desk, fields)


def _waiting(desk: Desk, fields: Fields) -> str:
    version, everything = review.version(desk.store), desk.waiting()
    nights = _nights(everything)
    chosen = [night for night in nights if night.author == fields.text("by")] or nights
    # No agent's routine edits push another's flagged changes on to a later page.
    queue = sorted((change for night in chosen for change in night.changes), key=_is_routine)
    page_count = max(1, -(-len(queue) // _PAGE_SIZE))
    page = min(fields.number("page") or 1, page_count)
    shown = desk.details([change["id"] for change in queue[(page - 1) * _PAGE_SIZE : page * _PAGE_SIZE]])
    sections = [
        (night, [Card.of(change, diffs.IN_A_LIST) for change in shown if change["author"] == night.author])
        for night in chosen
    ]
    return render(
        "review.html",
        version=version,
        total=len(everything),
        nights=nights,
        by=chosen[0].author if chosen is not nights else "",
        sections=sorted(
            ((night, cards) for night, cards in sections if cards),
            key=lambda section: _is_routine(section[1][0].change),
        ),
        page=page,
        page_count=page_count,
        has_agents=bool(everything)
        or any(each.grant.subject != OWNER for each in grants.list_grants(desk.store)),
    )


@screen.page("/review/change")
def one_change(desk: Desk, fields: Fields) -> str:
    (change,) = review.show(desk.store, [fields.text("id")])
    return render("change.html", card=Card.of(change, diffs.ON_ITS_OWN))


@screen.page("/review/decided")
def decided(desk: Desk, fields: Fields) -> str:
    return render(
        "decided.html",
        version=review.version(desk.store),
        decisions=review.decisions(desk.store, limit=_DECISIONS_SHOWN),
        total=len(desk.waiting()),
    )


@screen.part("/review/pulse")
def pulse(desk: Desk, fields: Fields) -> Response:
    """Every open page asks for this, to learn that something has changed."""
    return JSONResponse({"version": review.version(desk.store), "waiting": len(desk.waiting())})


@screen.part("/review/editor")
def editor(desk: Desk, fields: Fields) -> str:
    (change,) = review.show(desk.store, [fields.text("id")])
    return render("editor.html", change=change, text=_editable(desk, change["id"]).text)


def _editable(desk: Desk, change_id: str) -> Editable:
    content = review.content_of(desk.store, change_id)
    if len(content) > MAX_EDITED_BYTES:
        raise TooLarge(
            f"this page edits files of up to {MAX_EDITED_BYTES >> 20} MiB; "
            f"use `mountctl accept {change_id} --edit`"
        )
    return Editable(content)


@screen.action("/review/accept")
def accept(desk: Desk, fields: Fields) -> Response:
    return _report("Accepted", review.accept(desk.store, **_choice(fields)), fields)


@screen.action("/review/accept-edited")
def accept_edited(desk: Desk, fields: Fields) -> Response:
    content = _editable(desk, fields.text("id")).saved(fields.text("text"))
    return _report(
        "Accepted your edit of", review.accept(desk.store, [fields.text("id")], content=content), fields
    )


@screen.action("/review/reject")
def reject(desk: Desk, fields: Fields) -> Response:
    outcome = review.reject(desk.store, **_choice(fields), reason=fields.text("reason").strip())
    return _report("Rejected", outcome, fields)


def _choice(fields: Fields) -> dict[str, Any]:
    ids, hunk = fields.text("id").split(), fields.number("hunk")
    if by := fields.text("by"):
        # What the agent has done since the page was drawn goes on waiting.
        return {"by": by, "among": set(ids)}
    return {"change_ids": ids, "hunks": [] if hunk is None else [hunk]}


def _report(verb: str, outcome: Outcome, fields: Fields) -> Response:
    decisions, skipped = outcome["decided"], outcome["skipped"]
    if len(decisions) == 1:
        what = ("part of " if decisions[0]["hunks"] else "") + shown_name(decisions[0]["path"])
    else:
        what = counted(len(decisions), "change")
    overtaken = len(fields.text("id").split()) - len(decisions) - len(skipped)
    remark = f" {overtaken:,} had changed since the page showed them." if overtaken > 0 else ""
    return done(
        f"{verb} {what}.{remark}",
        undo_ids=dict.fromkeys(decision["id"] for decision in decisions),
        details=render("skipped.html", skipped=skipped) if skipped else "",
        rest=outcome["rest"] or "",
    )


@screen.action("/review/reopen")
def reopen(desk: Desk, fields: Fields) -> Response:
    ids, failures = fields.text("id").split(), []
    if not ids:
        raise InvalidInput("say which decision to take back")
    for change_id in reversed(ids):
        try:
            review.reopen(desk.store, change_id)
        except SharedOSError as error:
            if len(ids) == 1:
                raise
            failures.append(error)
    details = render("report.html", heading="Some decisions stand", warnings=failures) if failures else ""
    return done(f"Took back {counted(len(ids) - len(failures), 'decision')}.", details=details)
