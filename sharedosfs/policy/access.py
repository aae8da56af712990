"""One actor's live grants, compiled so that a decision costs a dictionary look-up per path segment."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from typing import NamedTuple

from sharedosfs.policy.actions import ACTIONS, NAMESPACE
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.decisions import is_in_force
from sharedosfs.policy.exclusions import hidden_paths
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath, fold_name

NAMESPACE_ID = "default"
DEFAULT_PURPOSE = "general"

_SHOWS_ATTRIBUTES = ("stat", "read", "replace", "append")


class _Rule(NamedTuple):
    """One capability, seen from some folder: its paths are what remains below that folder."""

    grant: Grant
    actions: tuple[str, ...]
    descendants: bool
    path: StorePath
    hidden: frozenset[StorePath]


class Permissions:
    """What the actor may do at one path. Paths that no grant tells apart share one Standing."""

    __slots__ = (
        "_children",
        "_hidden_names",
        "_is_uniform",
        "_rules",
        "grants",
        "named",
        "shows_attributes",
        "visible",
    )

    def __init__(self, rules: list[_Rule], listed: bool) -> None:
        self._rules = rules
        self._children: dict[tuple[str | None, str | None], Permissions] = {}
        self._hidden_names = {path[0] for rule in rules for path in rule.hidden}
        #: The grants that allow each action here, oldest first.
        self.grants = _by_action(rule for rule in rules if not rule.path)
        #: The next segments of paths written in the actor's own capabilities.
        self.named = frozenset(rule.path[0] for rule in rules if rule.path)
        self.visible = listed or bool(rules)
        self.shows_attributes = any(action in self.grants for action in _SHOWS_ATTRIBUTES)
        #: Whether all below here stands as this does.
        self._is_uniform = bool(rules) and all(
            rule.descendants and not (rule.path or rule.hidden) for rule in rules
        )

    def allows(self, action: str) -> bool:
        return action in self.grants

    def allows_at_or_below(self, action: str) -> bool:
        return any(action in rule.actions for rule in self._rules)

    def grants_at_or_below(self, action: str) -> tuple[Grant, ...]:
        return tuple({rule.grant.id: rule.grant for rule in self._rules if action in rule.actions}.values())

    def whole_folder_grants(self, action: str) -> tuple[Grant, ...]:
        """The grants that allow `action` on all that is or could be below here."""
        whole = (rule for rule in self._rules if rule.descendants and not rule.path and not rule.hidden)
        return _by_action(whole).get(action, ())

    @property
    def lists_everything(self) -> bool:
        """Whether a listing here leaves no name out."""
        return any(
            not rule.path and "list" in rule.actions and all(len(path) > 1 for path in rule.hidden)
            for rule in self._rules
        )

    def child(self, name: str) -> "Permissions":
        if self._is_uniform:
            return self
        folded = fold_name(name) if self._hidden_names else None
        key = (name if name in self.named else None, folded if folded in self._hidden_names else None)
        try:
            return self._children[key]
        except KeyError:
            child = self._children[key] = self._descend(*key)
            return child

    def _descend(self, name: str | None, folded: str | None) -> "Permissions":
        rules, listed = [], False
        for rule in self._rules:
            if (folded,) in rule.hidden:
                continue
            listed = listed or (not rule.path and "list" in rule.actions)
            if rule.path[0] == name if rule.path else rule.descendants:
                hidden = frozenset(path[1:] for path in rule.hidden if path[0] == folded)
                rules.append(rule._replace(path=rule.path[1:], hidden=hidden))
        if rules == self._rules and self.visible == (listed or bool(rules)):
            return self
        return Permissions(rules, listed)


def _by_action(rules: Iterable[_Rule]) -> dict[str, tuple[Grant, ...]]:
    found: dict[str, dict[str, Grant]] = {}
    for rule in rules:
        for action in rule.actions:
            found.setdefault(action, {})[rule.grant.id] = rule.grant
    return {action: tuple(found[action].values()) for action in ACTIONS if action in found}


class Access:
    """Immutable, and right from `valid_from` until just before `valid_until`."""

    def __init__(self, grants: Mapping[str, Grant], actor: Address, purpose: str, now: int) -> None:
        """`grants` holds every grant of the store by id, oldest first."""
        own = [grant for grant in grants.values() if grant.subject == actor]
        self.grants = tuple(
            grant
            for grant in own
            if grant.namespace_id == NAMESPACE_ID
            and grant.issuer == authority_for(grant, grants)
            and is_in_force(grant, grants, now, purpose)
        )
        edges = [edge for grant in own for link in lineage(grant, grants) for edge in link.window()]
        self.valid_from = max((edge for edge in edges if edge <= now), default=float("-inf"))
        self.valid_until = min((edge for edge in edges if edge > now), default=float("inf"))
        self.rules = [rule for grant in self.grants for rule in _rules(grant, grants)]
        self.has_exclusions = any(rule.hidden for rule in self.rules)
        self.top = Permissions(self.rules, listed=True)

    def without(self, grant_ids: Collection[str]) -> "Access":
        if not grant_ids:
            return self
        narrowed = copy(self)
        narrowed.grants = tuple(grant for grant in self.grants if grant.id not in grant_ids)
        narrowed.rules = [rule for rule in self.rules if rule.grant.id not in grant_ids]
        narrowed.top = Permissions(narrowed.rules, listed=True)
        return narrowed

    def includes(self, other: "Access") -> bool:
        """Whether every grant of `other` is still here, unchanged."""
        return self is other or all(rule in self.rules for rule in other.rules)

    def at(self, path: StorePath) -> Permissions:
        permissions = self.top
        for name in path:
            permissions = permissions.child(name)
        return permissions


def _rules(grant: Grant, grants: Mapping[str, Grant]) -> Iterable[_Rule]:
    hidden = frozenset(path for link in lineage(grant, grants) for path in hidden_paths(link))
    for capability in grant.capabilities:
        namespace, path, owner = capability.resource
        actions = tuple(filter(capability.holds, ACTIONS))
        if actions and namespace == NAMESPACE and owner in (None, OWNER):
            yield _Rule(grant, actions, capability.scope == "descendants", path, hidden)


def lineage(grant: Grant, grants: Mapping[str, Grant]) -> list[Grant]:
    """The grant's known ancestors, then itself."""
    chain = grant.delegation.chain if grant.delegation else ()
    return [*(grants[link] for link in chain if link in grants), grant]


def authority_for(grant: Grant, grants: Mapping[str, Grant]) -> Address | None:
    """Who must have issued the grant for it to count."""
    if grant.delegation is None:
        return OWNER
    parent = grants.get(grant.delegation.parent_id)
    return parent.subject if parent else None
