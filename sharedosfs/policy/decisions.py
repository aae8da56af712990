"""The SharedOS authorizer. It knows nothing of files, of our actions or of exclusions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sharedosfs.policy.addresses import Address
from sharedosfs.policy.grants import Grant, Resource
from sharedosfs.policy.times import parse_instant


class AccessContext(NamedTuple):
    namespace_id: str
    actor: Address
    authority: Address
    owner: Address
    purpose: str
    trace_id: str
    now: str
    grants: Sequence[Grant]


class Decision(NamedTuple):
    reason: str
    grant_id: str | None = None

    @property
    def allowed(self) -> bool:
        return self.grant_id is not None

    def to_json(self) -> dict[str, object]:
        matched = {"matchedGrantId": self.grant_id} if self.allowed else {}
        return {"allowed": self.allowed, "reasonCode": self.reason, **matched}


def decide(
    context: AccessContext,
    resource: Resource,
    action: str,
    ancestors: Mapping[str, Grant],
    usage: Mapping[str, int],
) -> Decision:
    now = parse_instant(context.now)
    if now is None or not context.purpose or not context.trace_id:
        return Decision("invalid_context")
    if not action or not resource.namespace or resource.owner not in (None, context.owner):
        return Decision("invalid_request")
    reason = "no_matching_grant"
    for grant in context.grants:
        if (
            grant.subject == context.actor
            and grant.issuer == context.authority
            and grant.namespace_id == context.namespace_id
            and any(capability.covers(resource, action, context.owner) for capability in grant.capabilities)
            and is_in_force(grant, ancestors, now, context.purpose)
        ):
            limit = grant.constraints.max_uses
            if limit is None or usage.get(grant.id, 0) < limit:
                return Decision("allowed", grant.id)
            reason = "grant_exhausted"
    return Decision(reason)


def is_in_force(grant: Grant, ancestors: Mapping[str, Grant], now: int, purpose: str) -> bool:
    """Whether the grant is live, its chain is well formed, and every ancestor is live too."""
    if not grant.is_live(now, purpose):
        return False
    if grant.delegation is None:
        return True
    parent_id, depth, chain = grant.delegation
    return (
        chain[-1:] == (parent_id,)
        and len({*chain, grant.id}) == len(chain) + 1
        and depth == grant.constraints.delegation_depth
        and all(
            link in ancestors
            and ancestors[link].namespace_id == grant.namespace_id
            and ancestors[link].is_live(now, purpose)
            for link in chain
        )
    )
