"""Changing rules, grants and tokens. Each change has a preview, which posts the same fields on to it."""

from collections.abc import Mapping, Sequence

from starlette.responses import Response

from sharedosfs.admin.access import grants, overview, previews, rules, tokens
from sharedosfs.admin.access.grant_warnings import warnings_for
from sharedosfs.admin.access.selectors import read_exclusions
from sharedosfs.console.desk import Desk
from sharedosfs.console.pages import counted, render, shown_name, url
from sharedosfs.console.routes import Fields, Screen, done
from sharedosfs.errors import InvalidInput, NotFound
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.actions import brief_actions, parse_actions
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.rules import RuleKind
from sharedosfs.store.engine import Peer

_FILES_SHOWN = 200
_HOUR_MS = 3_600_000
_MOST_HOURS = 100 * 365 * 24

screen = Screen()


def _preview(
    fields: Fields, heading: str, lists: Mapping[str, Sequence[str | StorePath]], button: str, action: str
) -> str:
    return render(
        "preview.html", heading=heading, lists=lists, button=button, action=action, fields=fields.encoded,
        most=_FILES_SHOWN,
    )  # fmt: skip


def _done(message: str, warnings: Sequence[str] = (), silent: Sequence[Peer] = ()) -> Response:
    unconfirmed = (
        f"no word came from the mount at {peer.mount_point} (pid {peer.pid} on {peer.host}); "
        "what it has cached may still be read, so resume or unmount it"
        for peer in silent
    )
    remarks = [*warnings, *unconfirmed]
    return done(message, details=render("report.html", heading=message, warnings=remarks) if remarks else "")


def _expiry(desk: Desk, fields: Fields) -> int | None:
    hours = fields.number("hours")
    return desk.store.now_ms() + min(hours, _MOST_HOURS) * _HOUR_MS if hours else None


def _rule_kind(fields: Fields) -> RuleKind:
    if fields.text("kind") not in set(RuleKind):
        raise InvalidInput("a rule is either hide or hold")
    return RuleKind(fields.text("kind"))


@screen.action("/access/rules/preview")
def preview_rules(desk: Desk, fields: Fields) -> str:
    bound, exempt = (", ".join(map(str, fields.actors(name))) for name in ("for", "unless"))
    whom = (bound or "every agent") + (f" but {exempt}" if exempt else "")
    if not fields.lines("selectors"):
        raise InvalidInput("name a path, a pattern, a tag or a property")
    covered = overview.preview_rule(desk.store, fields.lines("selectors"))
    lists = {f"{selector} covers": files for selector, files in covered.items()}
    if _rule_kind(fields) == RuleKind.HIDE:
        return _preview(fields, f"Hide these from {whom}?", lists, "Hide", "/access/rules/add")
    return _preview(fields, f"Hold changes to these by {whom}?", lists, "Hold", "/access/rules/add")


@screen.action("/access/rules/add")
def add_rules(desk: Desk, fields: Fields) -> Response:
    result = rules.add_rules(
        desk.store,
        _rule_kind(fields),
        fields.lines("selectors"),
        for_actors=fields.actors("for"),
        unless_actors=fields.actors("unless"),
    )
    remarks = dict.fromkeys(line for each in result.added for line in (*each.warnings, *each.notes))
    return _done(f"Added {counted(len(result.added), 'rule')}.", list(remarks), result.silent)


@screen.action("/access/rules/preview-removal")
def preview_rule_removal(desk: Desk, fields: Fields) -> str:
    freed = previews.freed_from_rule(desk.store, fields.text("id"))
    rule = next((each for each in rules.list_rules(desk.store) if each.id == fields.text("id")), None)
    if rule is None:
        raise NotFound("that rule has been removed")
    effect = "will see" if rule.kind == RuleKind.HIDE else "will no longer be held by it on"
    lists = {f"{actor} {effect}": files for actor, files in freed.items()}
    heading = f"Remove the rule that {rule.kind}s {rule.selector}?"
    return _preview(fields, heading, lists, "Remove the rule", "/access/rules/remove")


@screen.action("/access/rules/remove")
def remove_rule(desk: Desk, fields: Fields) -> Response:
    return _done("Removed the rule.", silent=rules.remove_rule(desk.store, fields.text("id")))


@screen.action("/access/unhide/preview")
def preview_unhide(desk: Desk, fields: Fields) -> str:
    lists = {"Agents with a grant there will see": [fields.path()]}
    return _preview(fields, "Is this no copy of a hidden note?", lists, "Unhide", "/access/unhide")


@screen.action("/access/unhide")
def unhide(desk: Desk, fields: Fields) -> Response:
    return _done(f"Unhid {counted(len(rules.unhide(desk.store, fields.path())), 'file')}.")


def _granted_path(fields: Fields) -> StorePath:
    if not fields.text("path").strip():
        raise InvalidInput("the path is empty; write / for the whole store")
    return fields.path()


@screen.action("/access/grants/preview")
def preview_grant(desk: Desk, fields: Fields) -> str:
    actor, path, actions = fields.actor(), _granted_path(fields), parse_actions(fields.text("actions"))
    preview = overview.preview_grant(desk.store, actor, path, exclude=fields.lines("except"))
    lists = {"It will reach": preview["files"]}
    if preview["hidden"]:
        lists["Rules and exclusions keep from it"] = preview["hidden"]
    heading = f"Grant {actor} {brief_actions(actions)} on {shown_name(path)}?"
    return _preview(fields, heading, lists, "Grant", "/access/grants/add")


@screen.action("/access/grants/add")
def add_grant(desk: Desk, fields: Fields) -> Response:
    grant = grants.issue(
        desk.store,
        fields.actor(),
        _granted_path(fields),
        parse_actions(fields.text("actions")),
        exclude=read_exclusions(desk.store, fields.lines("except")),
        expires_ms=_expiry(desk, fields),
    )
    warnings, message = warnings_for(desk.store, grant), f"Granted to {grant.subject}."
    details = render("report.html", heading=message, warnings=warnings) if warnings else ""
    return done(message, details=details, then=url("/access", actor=grant.subject))


@screen.action("/access/grants/preview-removal")
def preview_revocation(desk: Desk, fields: Fields) -> str:
    lost = previews.lost_with_grant(desk.store, fields.text("id"))
    lists = {f"{actor} will lose actions on": files for actor, files in lost.items()}
    return _preview(fields, "Revoke this grant?", lists, "Revoke", "/access/grants/remove")


@screen.action("/access/grants/remove")
def revoke_grant(desk: Desk, fields: Fields) -> Response:
    return _done("Revoked the grant.", silent=grants.revoke(desk.store, fields.text("id")))


@screen.action("/access/tokens/preview")
def preview_token(desk: Desk, fields: Fields) -> str:
    files = previews.reachable(desk.store, fields.actor(), fields.text("purpose", DEFAULT_PURPOSE))
    heading = f"Make a token for {fields.actor()}?"
    return _preview(fields, heading, {"Whoever has it will reach": files}, "Make it", "/access/tokens/add")


@screen.action("/access/tokens/add")
def add_token(desk: Desk, fields: Fields) -> Response:
    purpose = fields.text("purpose", DEFAULT_PURPOSE)
    made = tokens.create(desk.store, fields.actor(), purpose, _expiry(desk, fields))
    return done("Made a token.", details=render("token.html", made=made))


@screen.action("/access/tokens/preview-removal")
def preview_token_removal(desk: Desk, fields: Fields) -> str:
    token = next((each for each in tokens.list_tokens(desk.store) if each.id == fields.text("id")), None)
    if token is None:
        raise NotFound("that token has been revoked")
    lists = {"It will no longer open": previews.reachable(desk.store, token.actor, token.purpose)}
    return _preview(fields, f"Revoke this token of {token.actor}?", lists, "Revoke", "/access/tokens/remove")


@screen.action("/access/tokens/remove")
def revoke_token(desk: Desk, fields: Fields) -> Response:
    tokens.revoke(desk.store, fields.text("id"))
    return _done("Revoked the token.")
