"""Knowing where you stand: what is hidden from an actor, and who can reach a path."""

import shlex
from typing import TypedDict

from sharedosfs.admin.access.inspection import Inspection, describe_reason, walk_with
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, format_path
from sharedosfs.policy.selectors import SelectorKind
from sharedosfs.store.store import Store


class HiddenFile(TypedDict):
    path: str
    kind: str
    #: path, pattern, tag, property, renamed, likeness, hard link, attachment, earlier revision, copy name or
    #: copy folder.
    reason: str
    #: The rule's id; None for an exclusion.
    rule: str | None
    #: The grant that would otherwise reach it.
    grant: str
    selector: str
    #: The hidden file that it was renamed from, is like, or is linked to.
    origin: str | None
    explanation: str
    #: For a tag or property, the number and the text of the line that has it.
    line: int | None
    text: str | None


class Reacher(TypedDict):
    actor: str
    actions: list[str]
    grant: str
    #: Empty for any.
    purposes: list[str]
    #: Whether its changes here wait for the owner, by a rule for a path or a pattern.
    held: bool


def hidden_from(store: Store, actor: Address, purpose: str = DEFAULT_PURPOSE) -> list[HiddenFile]:
    """What the actor's grants would reach but for a rule or an exclusion. A copy folder is one item."""
    inspection, found = Inspection(store), {}
    access = inspection.access(actor, purpose)
    with store.read() as catalog:
        for grant in access.grants:
            limits, unlimited = inspection.limits_of(grant), inspection.access_of(grant, with_limits=False)
            for entry, (_, permissions) in walk_with(catalog, [unlimited.top, access.top]) if limits else ():
                if permissions.visible or entry.path in found:
                    continue
                parts = ((limit, part) for limit in limits if (part := limit.hiding.hidden_part(entry.path)))
                causes = [(limit, part, *limit.why(part)) for limit, part in parts]
                # A direct reason says more than a guess.
                limit, part, reason, origin = min(causes, key=lambda cause: cause[2] not in set(SelectorKind))
                if reason != "copy folder" or part == entry.path:
                    line, text = (
                        limit.line_of(store, entry) if limit.selector.kind == reason else (None, None)
                    )
                    explanation = f"{limit}: {describe_reason(reason, part, origin)}"
                    if line:
                        explanation += f", in line {line}: {text}"
                    elif part in limit.hiding.dot_folders and limit.hiding.could_open(part):
                        command = shlex.join(["mountctl", "grant", str(actor), format_path(part), "reader"])
                        explanation += f"; `{command}` opens it"
                    found[entry.path] = HiddenFile(
                        path=format_path(entry.path),
                        kind=entry.kind,
                        reason=reason,
                        rule=limit.rule.id if limit.rule else None,
                        grant=grant.id,
                        selector=str(limit.selector),
                        origin=format_path(origin) if origin else None,
                        explanation=explanation,
                        line=line,
                        text=text,
                    )
    return [found[path] for path in sorted(found)]


def who(store: Store, path: StorePath, *, scan: bool = True) -> list[Reacher]:
    """Each live grant that allows anything at the path, once rules and exclusions are taken into account."""
    inspection, found = Inspection(store, scan=scan), []
    for grant in (each.grant for each in inspection.listed if each.state == "live"):
        if any(capability.reaches(path) for capability in grant.capabilities):
            access = inspection.access_of(grant)
            if actions := list(access.at(path).grants):
                purposes = list(grant.constraints.purposes or ())
                held = access.holds_path(path)
                found.append(
                    Reacher(
                        actor=str(grant.subject),
                        actions=actions,
                        grant=grant.id,
                        purposes=purposes,
                        held=held,
                    )
                )
    return sorted(found, key=lambda each: each["actor"])
