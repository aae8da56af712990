"""Access: the tree as an actor finds it, beside the rules, grants and tokens that make it so."""

import zlib

from sharedosfs.admin import folders
from sharedosfs.admin.access import overview, rules, tokens
from sharedosfs.admin.access.grants import list_grants
from sharedosfs.admin.review import requests
from sharedosfs.admin.sandbox import allowances
from sharedosfs.admin.sandbox.allowances import Allowances
from sharedosfs.console.desk import Desk
from sharedosfs.console.pages import render
from sharedosfs.console.routes import Fields, Screen
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.paths import StorePath, fold_name
from sharedosfs.store.records import FOLDER, Entry

#: Of actors, grants, rules, tokens or hidden files.
_MOST_LISTED = 500

screen = Screen()


def folders_first(entry: Entry) -> tuple[bool, str]:
    return entry.kind != FOLDER, fold_name(entry.path[-1])


def access_version(desk: Desk) -> str:
    """Differs once a grant, a rule, what they hide, a token or a sandbox has changed."""
    with desk.store.read() as catalog:
        grants = catalog.counters().grants
    others = ([each.id for each in tokens.list_tokens(desk.store)], allowances.all_kept(desk.store.folder))
    return f"{grants}.{zlib.crc32(ascii(others).encode())}"


@screen.page("/access")
def access(desk: Desk, fields: Fields) -> str:
    version = access_version(desk)
    grants = [each for each in list_grants(desk.store) if each.state in ("live", "pending")]
    all_tokens = tokens.list_tokens(desk.store)
    actors = sorted(({each.grant.subject for each in grants} | {each.actor for each in all_tokens}) - {OWNER})
    actor = fields.actor() if fields.text("actor") else next(iter(actors), None)
    own = [each for each in grants if each.grant.subject == actor]
    purposes = sorted({purpose for each in own for purpose in each.grant.constraints.purposes or ()})
    purpose = fields.text("purpose", DEFAULT_PURPOSE)
    granted = (capability.resource.path for each in own for capability in each.grant.capabilities)
    first_root = next(granted, ())[:1]
    return render(
        "access.html",
        actors=list(dict.fromkeys([*actors[:_MOST_LISTED], *([actor] if actor else [])])),
        actor=actor,
        version=version,
        sandbox=_sandbox(desk, actor) if actor else [],
        purposes=list(dict.fromkeys([DEFAULT_PURPOSE, *purposes])),
        purpose=purpose,
        branch=_branch(desk, actor, purpose, (), opened=first_root) if actor else None,
        grants=own,
        rules=list(map(rules.describe, rules.list_rules(desk.store))),
        tokens=[each for each in all_tokens if each.actor == actor],
        roots=list(desk.store.roots),
        now_ms=desk.store.now_ms(),
        most=_MOST_LISTED,
    )


def _sandbox(desk: Desk, actor: Address) -> list[tuple[str, str]]:
    """What the owner has added to it, as options of `mountctl sandbox`."""
    answered = Allowances(allow_host=tuple(requests.allowed_hosts(desk.store, str(actor))))
    return allowances.kept(desk.store.folder, actor).plus(answered).options()


@screen.part("/access/folder")
def folder(desk: Desk, fields: Fields) -> str:
    purpose = fields.text("purpose", DEFAULT_PURPOSE)
    branch = _branch(desk, fields.actor(), purpose, fields.path(), start=fields.text("start"))
    return render("branch.html", branch=branch)


def _branch(
    desk: Desk, actor: Address, purpose: str, path: StorePath, *, start: str = "", opened: StorePath = ()
) -> dict[str, object]:
    page = folders.folder_page(desk.store, path, start)
    return {
        "actor": actor,
        "purpose": purpose,
        "path": path,
        "opened": opened,
        "rows": folders.standings(desk.store, actor, purpose, sorted(page.entries, key=folders_first)),
        "next_name": page.next_name,
    }


@screen.part("/access/hidden")
def hidden(desk: Desk, fields: Fields) -> str:
    files = overview.hidden_from(desk.store, fields.actor(), fields.text("purpose", DEFAULT_PURPOSE))
    return render("hidden.html", actor=fields.actor(), files=files, most=_MOST_LISTED)
