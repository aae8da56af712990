"""The SharedOS JSON form of grants. Reading checks the shape and names the field at fault."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sharedosfs.errors import InvalidInput
from sharedosfs.policy.addresses import ID_FIELDS, Address
from sharedosfs.policy.decisions import AccessContext, Decision, decide
from sharedosfs.policy.delegation import DelegationRequest
from sharedosfs.policy.grants import Capability, Constraints, Delegation, Grant, Resource
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.times import parse_instant

MAX_CHAIN = 16

T = TypeVar("T")
Reader = Callable[[Any, str], T]

_UNSPELLABLE = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]")


class _Object:
    """A JSON object that may have only the given fields."""

    def __init__(self, value: Any, where: str, fields: str) -> None:
        self._value, self._where = _mapping(value, where), where
        if unknown := sorted(set(value) - set(fields.split())):
            raise InvalidInput(f"{where} has the unknown field {unknown[0]!r}; it may have: {fields}")

    def need(self, field: str, read: Reader[T]) -> T:
        if field not in self._value:
            raise InvalidInput(f"{self._where} lacks the field {field!r}")
        return read(self._value[field], f"{self._where}.{field}")

    def get(self, field: str, read: Reader[T]) -> T | None:
        return self.need(field, read) if field in self._value else None


def _mapping(value: Any, where: str) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput(f"{where} must be a JSON object")
    return value


def _string(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{where} must be a string")
    return value


def _text(longest: int) -> Reader[str]:
    def read(value: Any, where: str) -> str:
        text = _string(value, where).strip()
        if not 0 < len(text.encode("utf-16-le", "surrogatepass")) // 2 <= longest:
            raise InvalidInput(f"{where} must have 1 to {longest} characters")
        return text

    return read


def _integer(least: int) -> Reader[int]:
    def read(value: Any, where: str) -> int:
        if type(value) is not int or not least <= value < 2**53:
            raise InvalidInput(f"{where} must be a whole number, at least {least}")
        return value

    return read


def _list(item: Reader[T], fewest: int, most: int) -> Reader[tuple[T, ...]]:
    def read(value: Any, where: str) -> tuple[T, ...]:
        if not isinstance(value, list) or not fewest <= len(value) <= most:
            raise InvalidInput(f"{where} must be a list of {fewest} to {most} items")
        return tuple(item(element, f"{where}[{index}]") for index, element in enumerate(value))

    return read


_id = _text(256)


def _time(value: Any, where: str) -> str:
    text = _string(value, where)
    if parse_instant(text) is None:
        raise InvalidInput(f"{where} must be a time such as 2031-01-02T03:04:05Z, not {text[:40]!r}")
    return text


def _segment(value: Any, where: str) -> str:
    segment = _id(value, where)
    if segment in (".", "..") or _UNSPELLABLE.search(segment):
        raise InvalidInput(f"{where}: a grant cannot spell the name {segment!r}; grant its folder instead")
    return segment


path_from_json: Reader[StorePath] = _list(_segment, 0, 64)


def _scope(value: Any, where: str) -> str:
    if value not in ("exact", "descendants"):
        raise InvalidInput(f"{where} must be 'exact' or 'descendants'")
    return str(value)


def _address(value: Any, where: str) -> Address:
    kind = _mapping(value, where).get("kind")
    if not isinstance(kind, str) or kind not in ID_FIELDS:
        raise InvalidInput(f"{where}.kind must be one of {', '.join(ID_FIELDS)}")
    return Address(kind, _Object(value, where, f"kind {ID_FIELDS[kind]}").need(ID_FIELDS[kind], _id))


def _resource(value: Any, where: str, namespace: Reader[str] = _id) -> Resource:
    fields = _Object(value, where, "namespace path owner")
    return Resource(
        fields.need("namespace", namespace),
        fields.need("path", path_from_json),
        fields.get("owner", _address),
    )


def _capability(value: Any, where: str) -> Capability:
    fields = _Object(value, where, "resource actions scope")
    return Capability(
        fields.need("resource", _resource),
        fields.need("actions", _list(_text(128), 1, 64)),
        fields.need("scope", _scope),
    )


def _constraints(value: Any, where: str, time: Reader[str]) -> Constraints:
    fields = _Object(value, where, "purposes notBefore expiresAt maxUses delegationDepth")
    return Constraints(
        fields.get("purposes", _list(_text(512), 1, 64)),
        fields.get("notBefore", time),
        fields.get("expiresAt", time),
        fields.get("maxUses", _integer(1)),
        fields.get("delegationDepth", _integer(0)),
    )


def _delegation(value: Any, where: str) -> Delegation:
    fields = _Object(value, where, "parentGrantId depth chain")
    return Delegation(
        fields.need("parentGrantId", _id),
        fields.need("depth", _integer(0)),
        fields.need("chain", _list(_id, 1, MAX_CHAIN)),
    )


def _grant(value: Any, where: str, time: Reader[str] = _string) -> Grant:
    fields = _Object(
        value,
        where,
        "id namespaceId subject issuer capabilities constraints issuedAt revokedAt metadata "
        + ("parentGrantId" if isinstance(value, dict) and "parentGrantId" in value else "delegation"),
    )
    # SharedOS's present form names only the parent. `grants import` fills in the rest.
    parent_id = fields.get("parentGrantId", _id)
    return Grant(
        fields.need("id", _id),
        fields.need("namespaceId", _id),
        fields.need("subject", _address),
        fields.need("issuer", _address),
        fields.need("capabilities", _list(_capability, 1, 64)),
        fields.need("constraints", lambda inner, at: _constraints(inner, at, time)),
        fields.need("issuedAt", time),
        fields.get("revokedAt", time),
        Delegation(parent_id, 0, ()) if parent_id else fields.get("delegation", _delegation),
        fields.get("metadata", _mapping),
    )


def grant_from_json(value: Any, where: str = "grant") -> Grant:
    grant = _grant(value, where, _time)
    start, end = grant.constraints.not_before, grant.constraints.expires_at
    if start and end and (parse_instant(start) or 0) > (parse_instant(end) or 0):
        raise InvalidInput(f"{where}.constraints: notBefore is later than expiresAt")
    return grant


def delegation_request_from_json(value: Any, where: str = "request") -> DelegationRequest:
    fields = _Object(value, where, "id subject capabilities constraints issuedAt metadata")
    return DelegationRequest(
        fields.need("id", _id),
        fields.need("subject", _address),
        fields.need("capabilities", _list(_capability, 0, 64)),
        fields.get("constraints", lambda inner, at: _constraints(inner, at, _string)) or Constraints(),
        fields.need("issuedAt", _time),
        fields.get("metadata", _mapping),
    )


def _context(value: Any, where: str) -> AccessContext:
    fields = _Object(
        value, where, "namespaceId actor authority owner purpose traceId now grants enabledToolNamespaces"
    )
    return AccessContext(
        fields.need("namespaceId", _id),
        fields.need("actor", _address),
        fields.need("authority", _address),
        fields.need("owner", _address),
        fields.need("purpose", _string),
        fields.need("traceId", _string),
        fields.need("now", _string),
        fields.need("grants", _list(_grant, 0, 256)),
    )


def decide_json(case: Any) -> Decision:
    """Decide `{context, request, ancestors?, usage?}`, which needs no store."""
    fields = _Object(case, "line", "context request ancestors usage expect")
    request = fields.need("request", lambda value, at: _Object(value, at, "resource action"))
    usage = fields.get("usage", _mapping) or {}
    return decide(
        fields.need("context", _context),
        request.need("resource", lambda value, at: _resource(value, at, _string)),
        request.need("action", _string),
        {grant.id: grant for grant in fields.get("ancestors", _list(_grant, 0, 4096)) or ()},
        {grant_id: _integer(0)(count, f"usage.{grant_id}") for grant_id, count in usage.items()},
    )


def present(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def resource_to_json(resource: Resource) -> dict[str, Any]:
    owner = resource.owner.to_json() if resource.owner else None
    return present(namespace=resource.namespace, path=list(resource.path), owner=owner)


def grant_to_json(grant: Grant) -> dict[str, Any]:
    limits, link = grant.constraints, grant.delegation
    return present(
        id=grant.id,
        namespaceId=grant.namespace_id,
        subject=grant.subject.to_json(),
        issuer=grant.issuer.to_json(),
        capabilities=[
            {"resource": resource_to_json(resource), "actions": list(actions), "scope": scope}
            for resource, actions, scope in grant.capabilities
        ],
        constraints=present(
            purposes=list(limits.purposes) if limits.purposes else None,
            notBefore=limits.not_before,
            expiresAt=limits.expires_at,
            maxUses=limits.max_uses,
            delegationDepth=limits.delegation_depth,
        ),
        issuedAt=grant.issued_at,
        revokedAt=grant.revoked_at,
        delegation={"parentGrantId": link.parent_id, "depth": link.depth, "chain": list(link.chain)}
        if link
        else None,
        metadata=grant.metadata,
    )
