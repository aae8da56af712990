"""Changes rules, grants and tokens, and answers requests.

Each change has a preview, which posts the same fields on to it.
"""

import difflib
from collections.abc import Collection, Mapping, Sequence

from starlette.responses import Response

from sharedosfs.admin.access import grants, previews, rules, tokens
from sharedosfs.admin.access.grant_warnings import warnings_for
from sharedosfs.admin.access.selectors import covered_files, read_exclusions, read_selectors
from sharedosfs.admin.review import requests
from sharedosfs.console.desk import Desk
from sharedosfs.console.pages import counted, render, shown_name, url
from sharedosfs.console.routes import Fields, Handler, Screen, done
from sharedosfs.errors import InvalidInput, NotFound
from sharedosfs.gateway.requests import what_is_asked
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.actions import brief_actions, parse_actions
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.rules import RuleKind
from sharedosfs.policy.selectors import Selector
from sharedosfs.store.engine import Peer

_FILES_SHOWN = 200
_HOUR_MS = 3_600_000
_MOST_HOURS = 100 * 365 * 24

screen = Screen()


def _preview(
    fields: Fields, heading: str, lists: Mapping[str, Collection[StorePath]], button: str, action: str
) -> str:
    shown = {title: sorted(files) for title, files in lists.items()}
    form = {"button": button, "action": action, "fields": fields.encoded}
    return render("preview.html", heading=heading, lists=shown, most=_FILES_SHOWN, **form)


def _tried(desk: Desk, fields: Fields, action: Handler) -> dict[str, Collection[StorePath]]:
    """What the action itself would do with these very fields."""
    effects = ("will see", "will no longer see", "will gain actions on", "will lose actions on")
    differences = previews.preview(desk.store, lambda: action(desk, fields))
    return {
        f"{actor} {effect}": files
        for actor, difference in differences.items()
        for effect, files in zip(effects, difference, strict=True)
        if files
    }


def _check_spelling(desk: Desk, fields: Fields, actor: Address, *, may_be_new: bool) -> None:
    known = {str(each.grant.subject) for each in grants.list_grants(desk.store)} - {str(OWNER)}
    if str(actor) in known or fields.text("is_new"):
        return
    if alike := difflib.get_close_matches(
        str(actor).partition(":")[2], [each.partition(":")[2] for each in known], n=1, cutoff=0.75
    ):
        meant = next(each for each in sorted(known) if each.partition(":")[2] == alike[0])
        raise InvalidInput(f"{actor} has no grant; did you mean {meant}? If not, say that it is a new agent")
    if not may_be_new:
        raise InvalidInput(f"{actor} has no grant; check its name, or say that it is a new agent")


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
    lists = _tried(desk, fields, add_rules)
    if _rule_kind(fields) == RuleKind.HIDE and lists:
        return _preview(fields, f"Hide these from {whom}?", lists, "Hide", "/access/rules/add")
    selectors = read_selectors(desk.store, fields.lines("selectors"), flags=True)
    lists = {f"{selector} covers": files for selector, files in covered_files(desk.store, selectors).items()}
    if _rule_kind(fields) == RuleKind.HIDE:
        return _preview(
            fields, f"Hide these from {whom}? None can see them now.", lists, "Hide", "/access/rules/add"
        )
    return _preview(fields, f"Hold changes to these by {whom}?", lists, "Hold", "/access/rules/add")


@screen.action("/access/rules/add")
def add_rules(desk: Desk, fields: Fields) -> Response:
    for actor in (*fields.actors("for"), *fields.actors("unless")):
        _check_spelling(desk, fields, actor, may_be_new=False)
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
    lists = _tried(desk, fields, remove_rule)
    rule = next(each for each in rules.list_rules(desk.store) if each.id == fields.text("id"))
    if rule.kind == RuleKind.HOLD:
        covered = covered_files(desk.store, [rule.selector, *map(Selector.of_path, rule.renamed_to)])
        lists = {"It will no longer hold changes to": set().union(*covered.values())}
    heading = f"Remove the rule that {rule.kind}s {rule.selector}?"
    return _preview(fields, heading, lists, "Remove the rule", "/access/rules/remove")


@screen.action("/access/rules/remove")
def remove_rule(desk: Desk, fields: Fields) -> Response:
    return _done("Removed the rule.", silent=rules.remove_rule(desk.store, fields.text("id")))


@screen.action("/access/unhide/preview")
def preview_unhide(desk: Desk, fields: Fields) -> str:
    heading = f"Is {shown_name(fields.path())} hidden in error?"
    return _preview(fields, heading, _tried(desk, fields, unhide), "Unhide", "/access/unhide")


@screen.action("/access/unhide")
def unhide(desk: Desk, fields: Fields) -> Response:
    return _done(f"Unhid {counted(len(rules.unhide(desk.store, fields.path())), 'file')}.")


def _granted_path(desk: Desk, fields: Fields) -> StorePath:
    if not fields.text("path").strip():
        raise InvalidInput("the path is empty; write / for the whole store")
    if (path := fields.path()) and path[0] not in desk.store.roots:
        raise InvalidInput(f"there is no root {path[0]}; the roots are {', '.join(desk.store.roots)}")
    return path


@screen.action("/access/grants/preview")
def preview_grant(desk: Desk, fields: Fields) -> str:
    lists, actions = _tried(desk, fields, add_grant), brief_actions(parse_actions(fields.text("actions")))
    heading = f"Grant {fields.actor()} {actions} on {shown_name(fields.path())}?"
    return _preview(fields, heading, lists, "Grant", "/access/grants/add")


@screen.action("/access/grants/add")
def add_grant(desk: Desk, fields: Fields) -> Response:
    _check_spelling(desk, fields, fields.actor(), may_be_new=True)
    grant = grants.issue(
        desk.store,
        fields.actor(),
        _granted_path(desk, fields),
        parse_actions(fields.text("actions")),
        exclude=read_exclusions(desk.store, fields.lines("except")),
        expires_ms=_expiry(desk, fields),
    )
    warnings, message = warnings_for(desk.store, grant), f"Granted to {grant.subject}."
    details = render("report.html", heading=message, warnings=warnings) if warnings else ""
    return done(message, details=details, then=url("/access", actor=grant.subject))


@screen.action("/access/grants/preview-removal")
def preview_revocation(desk: Desk, fields: Fields) -> str:
    lists = _tried(desk, fields, revoke_grant)
    return _preview(fields, "Revoke this grant?", lists, "Revoke", "/access/grants/remove")


@screen.action("/access/grants/remove")
def revoke_grant(desk: Desk, fields: Fields) -> Response:
    return _done("Revoked the grant.", silent=grants.revoke(desk.store, fields.text("id")))


@screen.action("/access/tokens/preview")
def preview_token(desk: Desk, fields: Fields) -> str:
    _tried(desk, fields, add_token)
    files = previews.reachable(desk.store, fields.actor(), fields.text("purpose", DEFAULT_PURPOSE))
    heading = f"Make a token for {fields.actor()}?"
    return _preview(fields, heading, {"Whoever has it will reach": files}, "Make it", "/access/tokens/add")


@screen.action("/access/tokens/add")
def add_token(desk: Desk, fields: Fields) -> Response:
    _check_spelling(desk, fields, fields.actor(), may_be_new=False)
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


@screen.action("/review/requests/preview")
def preview_request(desk: Desk, fields: Fields) -> str:
    lists = _tried(desk, fields, allow_request)
    return _preview(fields, "Allow this request?", lists, "Allow", "/review/requests/allow")


@screen.action("/review/requests/allow")
def allow_request(desk: Desk, fields: Fields) -> Response:
    allowed = requests.allow(desk.store, fields.text("id"))
    return done(f"Allowed {what_is_asked(allowed)}.", verdict="Allowed", decided=[allowed["id"]])


@screen.action("/review/requests/deny")
def deny_request(desk: Desk, fields: Fields) -> Response:
    denied = requests.deny(desk.store, fields.text("id"), reason=fields.text("reason").strip())
    return done(f"Denied {what_is_asked(denied)}.", verdict="Denied", decided=[denied["id"]])
