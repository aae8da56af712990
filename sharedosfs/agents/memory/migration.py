"""Turning grants of the retired `memory` and `workspace` namespaces into `files` grants, never wider."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from sharedosfs.errors import InvalidInput, TooLarge
from sharedosfs.policy.access import DEFAULT_PURPOSE, NAMESPACE_ID, Access, authority_for, lineage
from sharedosfs.policy.actions import ACTIONS, ANY, NAMESPACE, READER
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.decisions import is_in_force
from sharedosfs.policy.exclusions import METADATA_KEY
from sharedosfs.policy.grants import Capability, Grant, Resource
from sharedosfs.policy.paths import StorePath, show_path

WRITE_ACTIONS = ("create", "replace", "append")
MAX_GRANTS_AN_ACTOR = 256
#: A name that no grant can spell.
_UNNAMED = "\\other"


class Migration(NamedTuple):
    grants: list[Grant]
    #: How many decisions were compared, and how many of them the new grants no longer allow.
    compared: int
    narrowed: int


def migrate(
    old: Sequence[Grant],
    write_as: Sequence[str] | None,
    roots: Mapping[str, str],
    known: Collection[Grant],
    now: int,
) -> Migration:
    """`roots` maps each old namespace to a root. `known` are the store's grants, which may be ancestors."""
    if write_as is not None and not set(write_as) <= set(WRITE_ACTIONS):
        raise InvalidInput("`write` can only become create, replace or append; grant anything else by itself")
    new = []
    for grant in old:
        try:
            capabilities = tuple(_convert(each, write_as, roots) for each in grant.capabilities)
            if capabilities != grant.capabilities and METADATA_KEY in (grant.metadata or {}):
                raise InvalidInput("it has exclusions, which belong to `files` grants; issue it anew")
        except InvalidInput as error:
            raise InvalidInput(f"grant {grant.id!r}: {error}") from None
        new.append(grant._replace(capabilities=capabilities))
    return Migration(new, *compare(old, new, write_as or (), roots, known, now))


def _convert(capability: Capability, write_as: Sequence[str] | None, roots: Mapping[str, str]) -> Capability:
    namespace, path, owner = capability.resource
    if namespace == NAMESPACE:
        return capability
    if namespace not in roots:
        raise InvalidInput(f"the namespace {namespace!r} has no root here; only memory and workspace have")
    actions: list[str] = []
    for action in capability.actions:
        if action in ("write", ANY):
            if write_as is None:
                raise InvalidInput(
                    f"`{action}` has no single meaning now; say what writing becomes, "
                    "as in --write-as create,append or --write-as create,replace,append"
                )
            # The new `*` would add delete and restore, which its issuer never had in mind.
            actions += (*READER, *write_as) if action == ANY else write_as
        elif action in ACTIONS:
            actions.append(action)
        else:
            raise InvalidInput(f"the action {action!r} has no counterpart; remove it from the file")
    resource = Resource(NAMESPACE, (roots[namespace], *path), owner)
    return Capability(resource, tuple(dict.fromkeys(actions)), capability.scope)


def compare(
    old: Sequence[Grant],
    new: Sequence[Grant],
    write_as: Sequence[str],
    roots: Mapping[str, str],
    known: Collection[Grant],
    now: int,
) -> tuple[int, int]:
    """Ask both sets about every path, action, purpose and time at which their answers could differ."""
    stored = {grant.id: grant for grant in known}
    old_by_id, new_by_id = (stored | {grant.id: grant for grant in grants} for grants in (old, new))
    by_actor: dict[Address, list[Grant]] = {}
    for grant in old:
        by_actor.setdefault(grant.subject, []).append(grant)
    if any(len(grants) > MAX_GRANTS_AN_ACTOR for grants in by_actor.values()):
        raise TooLarge(f"a file may hold at most {MAX_GRANTS_AN_ACTOR} grants for one actor; split it")
    compared = narrowed = 0
    for grant in new:
        line = {link.id: link for link in lineage(grant, new_by_id)}
        windows = (edge for link in line.values() for edge in link.window())
        instants = {now, *(int(edge) for edge in windows if now < edge < float("inf"))}
        for purpose in {DEFAULT_PURPOSE, *(grant.constraints.purposes or ())}:
            for instant in sorted(instants):
                access = Access(line, grant.subject, purpose, instant)
                before = _in_force(old_by_id[grant.id], old_by_id, purpose, instant)
                for path, action in ((path, action) for path in _probes(grant) for action in ACTIONS):
                    was = any(_covered(each, path, action, write_as, roots) for each in before)
                    is_now = grant in access.at(path).grants.get(action, ())
                    if is_now and not was:
                        raise InvalidInput(
                            f"grant {grant.id!r} would widen: it would let {grant.subject} {action} at "
                            f"{show_path(path).replace(_UNNAMED, '...')}, which it did not"
                        )
                    compared, narrowed = compared + 1, narrowed + (was and not is_now)
    return compared, narrowed


def _in_force(grant: Grant, grants: Mapping[str, Grant], purpose: str, instant: int) -> Sequence[Capability]:
    counts = grant.namespace_id == NAMESPACE_ID and grant.issuer == authority_for(grant, grants)
    return grant.capabilities if counts and is_in_force(grant, grants, instant, purpose) else ()


def _probes(grant: Grant) -> Iterator[StorePath]:
    for capability in grant.capabilities:
        path = capability.resource.path
        yield from dict.fromkeys((path, (*path, _UNNAMED), path[:-1], (*path[:-1], _UNNAMED)))


def _covered(
    old: Capability, path: StorePath, action: str, write_as: Sequence[str], roots: Mapping[str, str]
) -> bool:
    """Whether an old capability allowed what is now this action at this path."""
    namespace = old.resource.namespace
    if namespace == NAMESPACE:
        return old.covers(Resource(namespace, path), action, OWNER)
    names = (action, "write") if action in write_as else (action,)
    resource = Resource(namespace, path[1:])
    return path[:1] == (roots[namespace],) and any(old.covers(resource, name, OWNER) for name in names)
