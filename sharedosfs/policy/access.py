"""One actor's live grants and the rules that bind them, compiled so that a decision costs a dictionary
look-up per path segment."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from itertools import chain
from math import inf
from typing import NamedTuple

from sharedosfs.policy.actions import ACTIONS, NAMESPACE
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.decisions import is_in_force
from sharedosfs.policy.exclusions import selectors_of
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.hiding import ANY_SOURCE, OWNERS, HiddenNames, Hiding, Mark, Marks, source_of
from sharedosfs.policy.paths import StorePath, fold_name, fold_path, is_within
from sharedosfs.policy.patterns import compile_patterns
from sharedosfs.policy.rules import Rule, RuleKind
from sharedosfs.policy.selectors import Labels, Selector, SelectorKind
from sharedosfs.policy.tool_names import dot_paths_to

NAMESPACE_ID = "default"
DEFAULT_PURPOSE = "general"

_SHOWS_ATTRIBUTES = ("stat", "read", "replace", "append")
_MOST_REMEMBERED_NAMES = 200_000
_NO_MARKS: Marks = {}


class Reach(NamedTuple):
    """One capability, seen from some folder: its path is what remains below that folder."""

    grant: Grant
    actions: tuple[str, ...]
    descendants: bool
    path: StorePath
    #: None when nothing at or below the folder can be hidden.
    hiding: Hiding | None
    #: The hidden names below the folder.
    names: HiddenNames | None = None


class _Memory:
    """Bounds what the Permissions of one Access remember, since an actor can ask about any name."""

    def __init__(self) -> None:
        self._filled: list[dict[str, Permissions]] = []
        self._count = 0

    def keep(self, by_name: dict[str, "Permissions"], name: str, child: "Permissions") -> None:
        if self._count > _MOST_REMEMBERED_NAMES:
            filled, self._filled, self._count = self._filled, [], 0
            for each in filled:
                each.clear()
        if not by_name:
            self._filled.append(by_name)
        by_name[name] = child
        self._count += 1


class Permissions:
    """What the actor may do at one path. Paths that nothing tells apart share one Permissions."""

    __slots__ = ("_by_name", "_prefix", "_shared", "grants", "named", "shows_attributes", "visible")

    def __init__(self, shared: "_Shared", prefix: str = "") -> None:
        self._shared = shared
        #: This path and a slash, where a pattern needs it.
        self._prefix = prefix
        self._by_name: dict[str, Permissions] = {}
        #: The grants that allow each action here, oldest first.
        self.grants = shared.grants
        #: The next segments of paths written in the actor's own capabilities.
        self.named = shared.named
        self.visible = shared.visible
        self.shows_attributes = shared.shows_attributes

    def allows(self, action: str) -> bool:
        return action in self.grants

    def allows_at_or_below(self, action: str) -> bool:
        return any(action in reach.actions for reach in self._shared.reaches)

    def grants_at_or_below(self, action: str) -> tuple[Grant, ...]:
        reaches = self._shared.reaches
        return tuple({reach.grant.id: reach.grant for reach in reaches if action in reach.actions}.values())

    def whole_folder_grants(self, action: str) -> tuple[Grant, ...]:
        """The grants that allow `action` on all that is or could be below here, with no path excluded.

        Where `may_hide_below`, the caller must also ask about each file that is there now.
        """
        whole = (
            reach
            for reach in self._shared.reaches
            if reach.descendants and not reach.path and not (reach.names and reach.names.excludes)
        )
        return _by_action(whole).get(action, ())

    @property
    def is_uniform(self) -> bool:
        """Whether all below here stands as this does."""
        return self._shared.is_uniform

    @property
    def may_hide_below(self) -> bool:
        return any(reach.hiding for reach in self._shared.reaches)

    @property
    def lists_everything(self) -> bool:
        """Whether a listing here leaves no name out. The answer does not depend on any note's tags."""
        return self._shared.lists_everything

    def child(self, name: str) -> "Permissions":
        shared = self._shared
        if shared.is_uniform:
            return self
        if not shared.hiders:
            return shared.below(name, ()).permissions
        child = self._by_name.get(name)
        if child is None:
            below = shared.below(name, shared.fates(name, self._prefix + name))
            child = Permissions(below, f"{self._prefix}{name}/") if below.has_patterns else below.permissions
            shared.memory.keep(self._by_name, name, child)
        return child


#: What becomes of a Hiding one level down: the name is hidden (True), or these names lie below it.
_Fate = bool | HiddenNames | None


class _Shared:
    """All of a Permissions that does not depend on the path's own spelling."""

    def __init__(
        self, reaches: list[Reach], listed: bool, memory: _Memory, absent: frozenset[str] = frozenset()
    ) -> None:
        self.absent = absent
        self.reaches = reaches
        self.memory = memory
        self.grants = _by_action(reach for reach in reaches if not reach.path)
        self.named = frozenset(reach.path[0] for reach in reaches if reach.path)
        self.visible = listed or bool(reaches)
        self.shows_attributes = any(action in self.grants for action in _SHOWS_ATTRIBUTES)
        self.lists_everything = not absent and any(map(_lists_everything, reaches))
        self.hiders = {
            id(reach.hiding): (reach.hiding, reach.names)
            for reach in reaches
            if reach.hiding and (reach.names or reach.hiding.patterns)
        }
        self.has_patterns = any(hiding.patterns for hiding, _ in self.hiders.values())
        #: Whether all below here stands as this does.
        self.is_uniform = (
            bool(reaches)
            and not (self.hiders or absent)
            and all(reach.descendants and not reach.path for reach in reaches)
        )
        self._below: dict[tuple[str | None, tuple[_Fate, ...]], _Shared] = {}
        self.permissions = Permissions(self)

    def fates(self, name: str, path: str) -> tuple[_Fate, ...]:
        folded = fold_name(name)
        return tuple(
            (names and names.hides(folded)) or hiding.matches(path) or (names and names.below.get(folded))
            for hiding, names in self.hiders.values()
        )

    def below(self, name: str, fates: tuple[_Fate, ...]) -> "_Shared":
        if name in self.absent:
            return _Shared([], False, self.memory)
        key = (name if name in self.named else None, fates)
        try:
            return self._below[key]
        except KeyError:
            below = self._below[key] = self._descend(*key)
            return below

    def _descend(self, name: str | None, fates: tuple[_Fate, ...]) -> "_Shared":
        fate_of = dict(zip(self.hiders, fates, strict=True))
        reaches, listed = [], False
        for reach in self.reaches:
            fate = fate_of.get(id(reach.hiding))
            if fate is True:
                continue
            listed = listed or (not reach.path and "list" in reach.actions)
            if reach.path[0] == name if reach.path else reach.descendants:
                hiding = reach.hiding if fate or (reach.hiding and reach.hiding.is_open_ended) else None
                reaches.append(reach._replace(path=reach.path[1:], hiding=hiding, names=fate or None))
        if not self.absent and reaches == self.reaches and self.visible == (listed or bool(reaches)):
            return self
        return _Shared(reaches, listed, self.memory)


def _lists_everything(reach: Reach) -> bool:
    may_hide = reach.hiding and (
        reach.hiding.is_open_ended or (reach.names and (reach.names.hidden or reach.names.only))
    )
    return not reach.path and "list" in reach.actions and not may_hide


def _by_action(reaches: Iterable[Reach]) -> dict[str, tuple[Grant, ...]]:
    found: dict[str, dict[str, Grant]] = {}
    for reach in reaches:
        for action in reach.actions:
            found.setdefault(action, {})[reach.grant.id] = reach.grant
    return {action: tuple(found[action].values()) for action in ACTIONS if action in found}


class Access:
    """Immutable, and right from `valid_from` until just before `valid_until`."""

    def __init__(
        self,
        grants: Mapping[str, Grant],
        actor: Address,
        purpose: str,
        now: int,
        rules: Sequence[Rule] = (),
        marks: Marks = _NO_MARKS,
        removed_roots: frozenset[str] = frozenset(),
    ) -> None:
        """`grants` holds the actor's grants and their ancestors by id, oldest first."""
        self.removed_roots = removed_roots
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
        lineages = [lineage(grant, grants) for grant in self.grants]
        self._hidings = _hidings(lineages, rules, marks)
        #: The marks on the owner's dot-folders.
        self.dot_folders: Mapping[StorePath, Mark] = marks.get(OWNERS, {})
        #: By grant, the paths that the owner named when it issued the first of its line.
        self.issued_at = {line[-1].id: [c.resource.path for c in line[0].capabilities] for line in lineages}
        #: Whether a rule or an exclusion keeps anything from the actor.
        self.has_exclusions = bool(self._hidings)
        #: The hold rules that bind the actor, through any of its grants.
        self.holds = tuple(r for r in rules if r.kind == RuleKind.HOLD and any(map(r.binds, lineages)))
        self.held_flags = frozenset(
            r.selector.text for r in self.holds if r.selector.kind == SelectorKind.FLAG
        )
        #: The tags and keys by which changes are held.
        self.held_words = frozenset(rule.selector.word for rule in self.holds if rule.selector.reads_content)
        selectors = {each for hiding in self._hidings.values() for each in hiding.labels}
        #: What `read_labels` must look for. While this is empty, no content matters.
        self.label_words = self.held_words | {selector.word for selector in selectors}
        self._set_reaches([r for grant in self.grants for r in _reaches(grant, self._hidings.get(grant.id))])

    def _set_reaches(self, reaches: list[Reach]) -> None:
        self._reaches = reaches
        placed = [reach._replace(names=reach.hiding.names if reach.hiding else None) for reach in reaches]
        self.top = _Shared(placed, True, _Memory(), self.removed_roots).permissions

    def without(self, grant_ids: Collection[str]) -> "Access":
        if not grant_ids:
            return self
        narrowed = copy(self)
        narrowed.grants = tuple(grant for grant in self.grants if grant.id not in grant_ids)
        narrowed._set_reaches([reach for reach in self._reaches if reach.grant.id not in grant_ids])
        return narrowed

    def includes(self, other: "Access") -> bool:
        """Whether every grant of `other` is still here, with the same hidden from it."""
        if self is other:
            return True
        return self.removed_roots <= other.removed_roots and all(
            reach in self._reaches for reach in other._reaches
        )

    def is_same(self, other: "Access") -> bool:
        return (self._reaches, self.removed_roots) == (other._reaches, other.removed_roots)

    def at(self, path: StorePath) -> Permissions:
        permissions = self.top
        for name in path:
            permissions = permissions.child(name)
        return permissions

    def may_hide_by_content(self, path: StorePath) -> bool:
        """Whether a tag or property could hide a note at the path, or at a name above it."""
        return any(
            reach.hiding
            and reach.hiding.labels
            and (is_within(path, reach.path) or is_within(reach.path, path))
            for reach in self._reaches
        )

    def holds_path(self, path: StorePath) -> bool:
        """Whether a hold rule covers the path, by a path or a pattern."""
        folded = fold_path(path)
        if any(is_within(folded, fold_path(held)) for rule in self.holds for held in rule.paths):
            return True
        patterns = tuple(r.selector.text for r in self.holds if r.selector.kind == SelectorKind.PATTERN)
        return bool(patterns) and compile_patterns(patterns)("/".join(path) + "/")

    def holds_labels(self, labels: Labels) -> bool:
        """Whether a hold rule covers a note with these tags and properties."""
        return any(rule.selector.covers_labels(labels) for rule in self.holds)

    def hides_labels(self, path: StorePath, labels: Labels, action: str = "read") -> bool:
        """Whether these tags and properties would take the action at the path away from the actor."""
        hidings = [self._hidings.get(grant.id) for grant in self.at(path).grants.get(action, ())]
        return bool(hidings) and all(hiding and hiding.covers_labels(path, labels) for hiding in hidings)

    def hides_revision(self, path: StorePath, revision: int, action: str = "read", seq: float = inf) -> bool:
        """Whether that revision was hidden, or is of a note that is hidden under another name now."""
        hidings = [self._hidings.get(grant.id) for grant in self.at(path).grants.get(action, ())]
        return bool(hidings) and all(
            hiding and (hiding.hides_revision(path, revision) or hiding.hides_change(path, seq))
            for hiding in hidings
        )


def _hidings(lineages: list[list[Grant]], rules: Sequence[Rule], marks: Marks) -> dict[str, Hiding]:
    """By grant. Grants with the same limits share one Hiding, and so its tree of names."""
    hidings: dict[str, Hiding] = {}
    shared: dict[object, Hiding] = {}
    for line in lineages:
        exclusions = tuple(dict.fromkeys(selector for link in line for selector in selectors_of(link)))
        binding = tuple(rule for rule in rules if rule.kind == RuleKind.HIDE and rule.binds(line))
        if exclusions or binding:
            key = (exclusions, binding, granted_dots(line))
            if key not in shared:
                shared[key] = hiding_of(exclusions, binding, marks, granted_dots(line))
            hidings[line[-1].id] = shared[key]
    return hidings


def granted_dots(line: Sequence[Grant]) -> frozenset[StorePath]:
    """The paths in dot-folders that the owner has named. An actor cannot open one by delegating it."""
    return frozenset(each.resource.path for each in line[0].capabilities if dot_paths_to(each.resource.path))


def hiding_of(
    exclusions: Sequence[Selector],
    rules: Sequence[Rule],
    marks: Marks,
    granted: frozenset[StorePath] = frozenset(),
) -> Hiding:
    selectors = (*exclusions, *(rule.selector for rule in rules))
    sources = (*map(source_of, exclusions), *(rule.id for rule in rules))
    paths = frozenset(path for rule in rules for path in rule.paths)
    owned = marks.get(OWNERS, {})
    # A hidden file may have been moved to another root.
    marked = {path[0] for path in chain(paths, *(marks.get(each, ()) for each in sources))} if owned else ()
    roots = {path[0] for path in owned}
    roots = {root for root in roots if root in marked or any(each.may_cover_in(root) for each in selectors)}
    return Hiding(
        excluded=frozenset(each.path for each in exclusions if each.kind == SelectorKind.PATH),
        paths=paths,
        patterns=tuple(each.text for each in selectors if each.kind == SelectorKind.PATTERN),
        labels=tuple(each for each in selectors if each.reads_content),
        marks=tuple(marks[source] for source in (*sources, ANY_SOURCE) if marks.get(source)),
        dot_folders={path: mark for path, mark in owned.items() if path[0] in roots},
        granted_dots=granted,
    )


def _reaches(grant: Grant, hiding: Hiding | None) -> Iterable[Reach]:
    for capability in grant.capabilities:
        resource = capability.resource
        actions = tuple(filter(capability.holds, ACTIONS))
        if actions and resource.namespace == NAMESPACE and resource.owner in (None, OWNER):
            yield Reach(grant, actions, capability.scope == "descendants", resource.path, hiding)


def lineage(grant: Grant, grants: Mapping[str, Grant]) -> list[Grant]:
    """The grant's known ancestors, then itself."""
    links = grant.delegation.chain if grant.delegation else ()
    return [*(grants[link] for link in links if link in grants), grant]


def authority_for(grant: Grant, grants: Mapping[str, Grant]) -> Address | None:
    """Who must have issued the grant for it to count."""
    if grant.delegation is None:
        return OWNER
    parent = grants.get(grant.delegation.parent_id)
    return parent.subject if parent else None
