"""Showing the administrator what grants come to. Nothing here spends a use or is audited."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sharedosfs.admin.granting import Listed, list_grants
from sharedosfs.policy.access import Access, Permissions, hiding_of, lineage
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.decisions import Decision
from sharedosfs.policy.exclusions import exclusions_of, selectors_of
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath, fold_name, fold_path, format_path, show_path
from sharedosfs.policy.tool_names import CODE_FOLDERS
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER
from sharedosfs.store.store import Store

_WRITING = ("create", "replace", "append")
_ENDED = ("revoked", "expired", "orphaned")


class Explanation(NamedTuple):
    decision: Decision
    #: For a denial, why each of the actor's grants does not apply.
    reasons: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return self.decision.to_json() | ({"grants": self.reasons} if self.reasons else {})


class Seen(NamedTuple):
    """A file or folder in the tree that an actor sees."""

    path: StorePath
    #: `missing` for a path that a grant names and that does not exist.
    kind: str
    actions: tuple[str, ...]
    children: list["Seen"]

    def to_json(self) -> dict[str, Any]:
        children = [child.to_json() for child in self.children]
        return {**self._asdict(), "path": format_path(self.path), "children": children}


def explain(store: Store, actor: Address, purpose: str, path: StorePath, action: str) -> Explanation:
    listed, access, spent = _access(store, actor, purpose)
    matching = access.at(path).grants.get(action, ())
    if usable := [grant for grant in matching if grant.id not in spent]:
        return Explanation(Decision("allowed", usable[0].id), {})
    grants = {each.grant.id: each.grant for each in listed}
    reasons = {
        each.grant.id: _why_not(each, grants, purpose, path, action)
        for each in listed
        if each.grant.subject == actor
    }
    return Explanation(Decision("grant_exhausted" if matching else "no_matching_grant"), reasons)


def access_tree(store: Store, actor: Address, purpose: str, depth: int = EVERYTHING) -> Seen:
    """What listing each folder would show the actor, and what its grants name besides."""
    _, access, spent = _access(store, actor, purpose)
    with store.read() as catalog:
        return _seen(catalog, (), FOLDER, access.without(spent).top, depth)


def warnings_for(store: Store, grant: Grant) -> list[str]:
    """What whoever issued the grant may not have meant."""
    path = grant.capabilities[0].resource.path
    store.notice_outside_edits(path)
    with store.read() as catalog:
        warnings = [
            f"{show_path(excluded)} does not exist, so it hides nothing yet; check its spelling"
            for excluded in exclusions_of(grant)
            if not _exists_in_any_spelling(catalog, excluded)
        ]
        if path and path[0] not in store.roots:
            warnings.append(f"{show_path(path[:1])} is not a root; the roots are {', '.join(store.roots)}")
        elif catalog.entry(path) is None:
            warnings.append(f"{show_path(path)} does not exist yet")
        if grant.subject.kind != "human":
            warnings += _code_warnings(catalog, grant)
    return warnings


def _access(store: Store, actor: Address, purpose: str) -> tuple[list[Listed], Access, set[str]]:
    store.notice_outside_edits()
    listed = list_grants(store)
    grants = {each.grant.id: each.grant for each in listed if each.state not in _ENDED}
    spent = {each.grant.id for each in listed if each.state == "spent"}
    return listed, Access(grants, actor, purpose, store.now_ms()), spent


def _why_not(listed: Listed, grants: Mapping[str, Grant], purpose: str, path: StorePath, action: str) -> str:
    grant = listed.grant
    reaching = [capability for capability in grant.capabilities if capability.reaches(path)]
    if not reaching:
        places = (
            ("exactly " if scope == "exact" else "") + show_path(resource.path)
            for resource, _, scope in grant.capabilities
        )
        return f"it covers only {', '.join(places)}"
    if not any(capability.holds(action) for capability in reaching):
        return f"it allows only {', '.join(name for each in reaching for name in each.actions)} there"
    if listed.state != "live":
        return (
            "a grant that it derives from has ended"
            if listed.state == "orphaned"
            else f"it is {listed.state}"
        )
    for link in reversed(lineage(grant, grants)):
        if (purposes := link.constraints.purposes) and purpose not in purposes:
            return f"it is only for the purpose {' or '.join(purposes)}"
        if hidden := hiding_of(selectors_of(link), (), {}).hidden_part(path):
            return f"it excludes {show_path(hidden)}"
    return "a grant that it derives from is not live yet"


def _seen(catalog: Catalog, path: StorePath, kind: str, permissions: Permissions, depth: int) -> Seen:
    children = []
    if depth > 0 and kind in (FOLDER, "missing"):
        kinds = dict.fromkeys(permissions.named, "missing")
        kinds |= {entry.path[-1]: entry.kind for entry in catalog.children(path)}
        children = [
            _seen(catalog, (*path, name), kinds[name], permissions.child(name), depth - 1)
            for name in sorted(kinds)
            if (permissions.allows("list") or name in permissions.named) and permissions.child(name).visible
        ]
    return Seen(path, kind, tuple(permissions.grants), children)


def _exists_in_any_spelling(catalog: Catalog, path: StorePath) -> bool:
    found: list[StorePath] = [()]
    for name in fold_path(path):
        found = [
            e.path for folder in found for e in catalog.children(folder) if fold_name(e.path[-1]) == name
        ]
    return bool(found)


def _code_warnings(catalog: Catalog, grant: Grant) -> Iterator[str]:
    (capability,) = grant.capabilities
    if not any(map(capability.holds, _WRITING)):
        return
    path, hiding = capability.resource.path, hiding_of(selectors_of(grant), (), {})
    folders = [path]
    while folders:
        folder = folders.pop()
        if hiding.hidden_part(folder):
            continue
        if name := next((name for name in folder if name in CODE_FOLDERS), None):
            advice = (
                "" if folder == path else f"; to prevent it, grant again with --except {show_path(folder)}"
            )
            yield f"{grant.subject} may write in {show_path(folder)}, which {CODE_FOLDERS[name]}{advice}"
        elif capability.scope != "exact":
            folders += catalog.folders_in(folder)
