"""Showing the administrator what grants come to. Nothing here spends a use or is audited."""

from typing import Any, NamedTuple

from sharedosfs.admin.access.grants import Listed
from sharedosfs.admin.access.inspection import Inspection, describe_reason
from sharedosfs.policy.access import Permissions, lineage
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.decisions import Decision
from sharedosfs.policy.paths import StorePath, format_path, show_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER
from sharedosfs.store.store import Store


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
    inspection = Inspection(store)
    matching = inspection.access(actor, purpose).at(path).grants.get(action, ())
    if usable := [grant for grant in matching if grant.id not in inspection.spent]:
        return Explanation(Decision("allowed", usable[0].id), {})
    reasons = {
        each.grant.id: _why_not(each, inspection, purpose, path, action)
        for each in inspection.listed
        if each.grant.subject == actor
    }
    return Explanation(Decision("grant_exhausted" if matching else "no_matching_grant"), reasons)


def access_tree(store: Store, actor: Address, purpose: str, depth: int = EVERYTHING) -> Seen:
    """What listing each folder would show the actor, and what its grants name besides."""
    inspection = Inspection(store)
    access = inspection.access(actor, purpose).without(inspection.spent)
    with store.read() as catalog:
        return _seen(catalog, (), FOLDER, access.top, depth)


def _why_not(listed: Listed, inspection: Inspection, purpose: str, path: StorePath, action: str) -> str:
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
    for link in reversed(lineage(grant, inspection.grants)):
        if (purposes := link.constraints.purposes) and purpose not in purposes:
            return f"it is only for the purpose {' or '.join(purposes)}"
    if path and path[0] in inspection.removed_roots:
        return f"the root {show_path(path[:1])} has been removed"
    for limit in inspection.limits_of(grant):
        if part := limit.hiding.hidden_part(path):
            reason, origin = limit.why(part)
            verdict = f"{limit} hides" if limit.rule else "it excludes"
            because = "" if reason == "path" else f": {describe_reason(reason, part, origin)}"
            return f"{verdict} {show_path(part)}{because}"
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
