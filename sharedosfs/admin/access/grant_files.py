"""Grants as files: export, and an import that takes all of a file or none of it."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sharedosfs.admin.access.grants import (
    LAST_SAVES_WAIT,
    MAX_EXCLUSIONS,
    add_grant,
    log_change,
    survey_exclusions,
)
from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.commit.claims import wait_for_closed_saves
from sharedosfs.policy.access import NAMESPACE_ID
from sharedosfs.policy.actions import NAMESPACE, check_actions
from sharedosfs.policy.addresses import EXTERNAL, OWNER, parse_address
from sharedosfs.policy.delegation import DelegationRefused, DelegationRequest, derive
from sharedosfs.policy.exclusions import METADATA_KEY, SELECTORS_KEY, selectors_of, with_exclusions
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.times import parse_instant
from sharedosfs.policy.wire import MAX_CHAIN, grant_from_json, grant_to_json
from sharedosfs.store.engine import Peer
from sharedosfs.store.grants import StoredGrant, load_grants
from sharedosfs.store.store import Store

MAX_FILE_BYTES = 32 << 20
MAX_NESTING = 32


class Imported(NamedTuple):
    added: list[str]
    #: Known grants that the file revokes, or excludes more from.
    narrowed: list[str]
    unchanged: list[str]
    #: The mounts that did not confirm in time.
    silent: list[Peer]

    def to_json(self) -> dict[str, Any]:
        return {"added": self.added, "narrowed": self.narrowed, "unchanged": self.unchanged}


def export_grants(store: Store) -> list[Grant]:
    """Ended ones too, so that an import elsewhere carries the revocations."""
    with store.read() as catalog:
        return [stored.grant for stored in load_grants(catalog.reader)]


def load_json(data: bytes) -> Any:
    """JSON within our limits. A repeated field is refused, since readers differ on which one counts."""
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"it is larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    too_deep = InvalidInput(f"it is nested more than {MAX_NESTING} deep")
    try:
        value = json.loads(data, object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise too_deep from None
    except UnicodeDecodeError as error:
        raise InvalidInput(f"byte {error.start} is not valid Unicode; save it as UTF-8") from None
    except ValueError as error:
        raise InvalidInput(f"it is not valid JSON ({error})") from None
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
    if level:
        raise too_deep
    return value


def parse_grant_file(data: bytes) -> list[Grant]:
    """A list of grants, an object whose `grants` field is one, or a single grant."""
    value = load_json(data)
    if isinstance(value, dict):
        value = value["grants"] if value.keys() == {"grants"} else [value]
    if not isinstance(value, list):
        raise InvalidInput("it must hold a JSON list of grants, as `mountctl grants export` prints")
    return [grant_from_json(item, f"grants[{index}]") for index, item in enumerate(value)]


def import_grants(store: Store, grants: Sequence[Grant]) -> Imported:
    """Add new grants. Of a grant that the store knows, a file can only take authority away."""
    if repeated := _repeated([grant.id for grant in grants]):
        raise InvalidInput(f"the id {repeated[0]!r} is used twice")
    for grant in grants:
        try:
            _check_applies_here(grant)
        except InvalidInput as error:
            raise InvalidInput(f"grant {grant.id!r}: {error}") from None
    survey = survey_exclusions(store, [each for grant in grants for each in selectors_of(grant)])
    wait_for_closed_saves(store, LAST_SAVES_WAIT)
    with store.transaction(str(OWNER), durable=True, tell=False) as transaction:
        transaction.hiding.add_survey(survey)
        stored = {each.grant.id: each for each in load_grants(transaction.reader)}
        known = {grant.id: grant for grant in grants} | {key: each.grant for key, each in stored.items()}
        grants = [_with_chain(grant, known) for grant in grants]
        known = {grant.id: grant for grant in grants} | {key: each.grant for key, each in stored.items()}
        for grant in grants:
            _check_derivation(grant, known)
        new = [grant for grant in grants if grant.id not in stored]
        narrowed, unchanged = [], []
        for grant in (grant for grant in grants if grant.id in stored):
            before = stored[grant.id]
            after = _merged(before, grant, transaction.now_ns // 10**6)
            if after.grant == before.grant:
                unchanged.append(grant.id)
                continue
            narrowed.append(grant.id)
            transaction.put_grant(after)
            revoked = after.grant.revoked_at != before.grant.revoked_at
            log_change(store, transaction, "grant.revoked" if revoked else "grant.issued", after.grant)
        add_grant(store, transaction, new)
    return Imported([grant.id for grant in new], narrowed, unchanged, store.engine.peers.tell_grants())


def _check_applies_here(grant: Grant) -> None:
    """Refuse what could never allow a call here, so that nobody relies on it."""
    if not grant.id.isprintable():
        raise InvalidInput("its id must be printable")
    if parse_address(str(grant.subject)) == EXTERNAL:
        raise InvalidInput(f"{EXTERNAL} stands for edits made outside the store")
    if grant.namespace_id != NAMESPACE_ID:
        raise InvalidInput(f"its namespaceId must be {NAMESPACE_ID!r}, not {grant.namespace_id!r}")
    if grant.delegation is None and grant.issuer != OWNER:
        raise InvalidInput(f"its issuer must be {OWNER}, not {str(grant.issuer)!r}, unless it is delegated")
    for resource, actions, _ in grant.capabilities:
        if resource.namespace != NAMESPACE:
            raise InvalidInput(
                f"the namespace must be {NAMESPACE!r}, not {resource.namespace!r}; "
                "`mountctl migrate` converts memory and workspace grants"
            )
        if resource.owner not in (None, OWNER):
            raise InvalidInput(f"a resource's owner must be {OWNER}, not {str(resource.owner)!r}")
        check_actions(actions)
    if len(selectors_of(grant)) > MAX_EXCLUSIONS:
        raise InvalidInput(f"a grant has at most {MAX_EXCLUSIONS:,} exclusions")


def _with_chain(grant: Grant, known: Mapping[str, Grant]) -> Grant:
    """A grant that names only its parent, as it would have been derived from that."""
    if grant.delegation is None or grant.delegation.chain:
        return grant
    chain, link = list[str](), grant
    while link.delegation and link.delegation.parent_id in known:
        if len(chain) == MAX_CHAIN:
            raise InvalidInput(f"grant {grant.id!r}: its parents form a circle, or are over {MAX_CHAIN} deep")
        link = known[link.delegation.parent_id]
        chain.insert(0, link.id)
    # There, a grant that states no depth may not be passed on.
    depth = grant.constraints.delegation_depth or 0
    return grant._replace(
        constraints=grant.constraints._replace(delegation_depth=depth),
        delegation=grant.delegation._replace(depth=depth, chain=tuple(chain)),
    )


def _check_derivation(grant: Grant, known: Mapping[str, Grant]) -> None:
    """A chain is one longer than its parent's, so checking every link also rules out a cycle."""
    if grant.delegation is None:
        return
    parent = known.get(grant.delegation.parent_id)
    if parent is None:
        raise InvalidInput(
            f"grant {grant.id!r}: its parent {grant.delegation.parent_id!r} is in neither file nor store"
        )
    request = DelegationRequest(
        grant.id, grant.subject, grant.capabilities, grant.constraints, grant.issued_at, grant.metadata
    )
    try:
        derived = derive(parent, request)._replace(revoked_at=grant.revoked_at)
    except DelegationRefused as error:
        raise InvalidInput(f"grant {grant.id!r}: {error}") from None
    if field := _difference(grant, derived):
        raise InvalidInput(f"grant {grant.id!r}: deriving it from {parent.id!r} gives another {field!r}")


def _merged(stored: StoredGrant, incoming: Grant, now: int) -> StoredGrant:
    held = stored.grant
    if field := _difference(_lasting_part(held), _lasting_part(incoming)):
        raise InvalidInput(
            f"grant {held.id!r}: the store has it with another {field!r}; revoke it, and use a new id"
        )
    revocations = filter(None, (held.revoked_at, incoming.revoked_at))
    grant = with_exclusions(held, selectors_of(incoming))._replace(
        revoked_at=min(revocations, key=lambda text: parse_instant(text) or 0, default=None)
    )
    return stored._replace(grant=grant, ended=stored.ended or grant.window()[1] <= now)


def _lasting_part(grant: Grant) -> Grant:
    metadata = {
        key: value
        for key, value in (grant.metadata or {}).items()
        if key not in (METADATA_KEY, SELECTORS_KEY)
    }
    return grant._replace(revoked_at=None, metadata=metadata)


def _difference(one: Grant, other: Grant) -> str | None:
    first, second = grant_to_json(one), grant_to_json(other)
    return next((field for field in first | second if first.get(field) != second.get(field)), None)


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise InvalidInput(f"an object has the field {_repeated([name for name, _ in pairs])[0]!r} twice")
    return fields


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number
