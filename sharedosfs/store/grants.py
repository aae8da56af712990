"""Grants and their use counts, as stored."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from sharedosfs.policy.addresses import Address
from sharedosfs.policy.exclusions import METADATA_KEY
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.wire import grant_from_json, grant_to_json
from sharedosfs.store.catalog import path_key
from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.records import number_key, pack, unpack


class StoredGrant(NamedTuple):
    #: Its place in the order of issue.
    number: int
    grant: Grant
    #: Revoked, or seen to have expired. No clock that is set back can undo this.
    ended: bool = False


def load_grants(reader: Reader) -> list[StoredGrant]:
    """Oldest first."""
    return [_stored(row) for row in _rows(reader)]


def suspended(reader: Reader) -> frozenset[str]:
    """The ids of the grants that a restore has brought back, which count only once they are confirmed."""
    row = reader.get("meta", b"suspended")
    return frozenset(unpack(row)) if row else frozenset()


def suspend(writer: Writer, grant_ids: list[str]) -> None:
    writer.put("meta", b"suspended", pack(grant_ids))


def grants_for(reader: Reader, actor: Address) -> dict[str, Grant]:
    """The actor's grants that have not ended, and their ancestors, oldest first. No other is parsed."""
    rows, subject = [row for row in _rows(reader) if not row.ended], str(actor)
    own = (_parse(row.text) for row in rows if row.subject == subject)
    wanted = {
        link for grant in own for link in (grant.id, *(grant.delegation.chain if grant.delegation else ()))
    }
    return {row.id: _parse(row.text) for row in rows if row.id in wanted}


def grants_with_exclusions(reader: Reader) -> list[StoredGrant]:
    return [_stored(row) for row in _rows(reader) if not row.ended and METADATA_KEY in row.text]


def save_grant(writer: Writer, stored: StoredGrant) -> None:
    number, grant, ended = stored
    row = (json.dumps(grant_to_json(grant)), ended, grant.id, str(grant.subject))
    writer.put("grants", number_key(number), pack(row))


class _Row(NamedTuple):
    number: int
    text: str
    ended: bool
    id: str
    subject: str


def _rows(reader: Reader) -> Iterator[_Row]:
    return (_Row(int.from_bytes(key, "big"), *unpack(row)) for key, row in reader.scan("grants"))


def _stored(row: _Row) -> StoredGrant:
    return StoredGrant(row.number, _parse(row.text), row.ended)


@lru_cache(maxsize=4096)
def _parse(text: str) -> Grant:
    return grant_from_json(json.loads(text))


def next_number(reader: Reader) -> int:
    return 1 + next(
        (int.from_bytes(key, "big") for key, _ in reader.scan("grants", reverse=True, limit=1)), 0
    )


def uses_of(reader: Reader, grant_id: str) -> int:
    row = reader.get("uses", _use_key(grant_id))
    return int(unpack(row)) if row else 0


def set_uses(writer: Writer, grant_id: str, count: int) -> None:
    writer.put("uses", _use_key(grant_id), pack(count))


def _use_key(grant_id: str) -> bytes:
    return path_key((ascii(grant_id),))
