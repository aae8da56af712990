"""Bearer tokens, by which agents elsewhere prove who they are. The store keeps only their hashes."""

import hashlib
import secrets
from typing import NamedTuple, TypedDict

from sharedosfs.admin.access.changing import changing_access
from sharedosfs.errors import InvalidInput, NotFound, TooLarge
from sharedosfs.gateway.session.audit_buffer import AuditBuffer
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.addresses import EXTERNAL, OWNER, Address, parse_address
from sharedosfs.policy.times import format_instant
from sharedosfs.store.engine import Reader
from sharedosfs.store.records import pack, unpack
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction, new_id

#: Lets secret scanners, and people, tell a token from an id.
PREFIX = "sharedosfs_"
MAX_TOKENS = 10_000
_MAX_PURPOSE_LENGTH = 512
_SECRET_BYTES = 32
_TABLE = "tokens"


class TokenJson(TypedDict):
    id: str
    actor: str
    purpose: str
    expires: str | None
    created: str


class Token(NamedTuple):
    """All that is known of a token but its secret."""

    id: str
    actor: Address
    purpose: str
    created_ms: int
    expires_ms: int | None

    def has_expired(self, now_ms: int) -> bool:
        return self.expires_ms is not None and self.expires_ms <= now_ms

    def to_json(self) -> TokenJson:
        return TokenJson(
            id=self.id,
            actor=str(self.actor),
            purpose=self.purpose,
            expires=None if self.expires_ms is None else format_instant(self.expires_ms),
            created=format_instant(self.created_ms),
        )


class NewToken(NamedTuple):
    token: Token
    #: What the agent sends. It cannot be had again.
    secret: str


def create(
    store: Store, actor: Address, purpose: str = DEFAULT_PURPOSE, expires_ms: int | None = None
) -> NewToken:
    """Make a token that acts as `actor`, with whatever grants that has at the time of each call."""
    if actor in (OWNER, EXTERNAL):
        raise InvalidInput(f"there can be no token for {actor}; name an agent, as in agent:laptop")
    if not 0 < len(purpose) <= _MAX_PURPOSE_LENGTH or not purpose.isprintable():
        raise InvalidInput(f"a purpose has 1 to {_MAX_PURPOSE_LENGTH} printable characters")
    token = Token(new_id(), actor, purpose, created_ms=store.now_ms(), expires_ms=expires_ms)
    if token.has_expired(token.created_ms):
        raise InvalidInput("the token's expiry is not in the future; give a span such as 2h, or a later date")
    secret = PREFIX + secrets.token_hex(_SECRET_BYTES)
    with changing_access(store) as transaction:
        if sum(1 for _ in transaction.reader.scan(_TABLE)) >= MAX_TOKENS:
            raise TooLarge(f"a store holds at most {MAX_TOKENS:,} tokens, expired ones included; revoke some")
        transaction.writer.put(_TABLE, _key(secret), pack(token._asdict() | {"actor": str(actor)}))
        _log(store, transaction, "token.created", token)
    return NewToken(token, secret)


def list_tokens(store: Store) -> list[Token]:
    """Oldest first, with those that have expired. A revoked token is gone."""
    with store.read() as catalog:
        return sorted(_by_key(catalog.reader).values(), key=lambda token: token.created_ms)


def revoke(store: Store, token_id: str) -> Token:
    """End a token, from its next request on."""
    with changing_access(store) as transaction:
        for key, token in _by_key(transaction.reader).items():
            if token.id == token_id:
                transaction.writer.delete(_TABLE, key)
                _log(store, transaction, "token.revoked", token)
                return token
    # What was given may be the secret, so it is not repeated.
    raise NotFound("no token has that id; `mountctl token list` shows their ids")


def verify(store: Store, secret: str) -> Token | None:
    """The token that has this secret, unless it was revoked or has expired."""
    with store.read() as catalog:
        row = catalog.reader.get(_TABLE, _key(secret))
    if row is None:
        return None
    token = _token(row)
    return None if token.has_expired(store.now_ms()) else token


def _key(secret: str) -> bytes:
    # A secret is 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _by_key(reader: Reader) -> dict[bytes, Token]:
    return {key: _token(row) for key, row in reader.scan(_TABLE)}


def _token(row: bytes) -> Token:
    fields = unpack(row)
    return Token(
        id=fields["id"],
        actor=parse_address(fields["actor"]),
        purpose=fields["purpose"],
        created_ms=fields["created_ms"],
        expires_ms=fields["expires_ms"],
    )


def _log(store: Store, transaction: Transaction, event: str, token: Token) -> None:
    extra = {"type": event, "tokenId": token.id, "tokenActor": str(token.actor)}
    record = AuditBuffer(store, OWNER, DEFAULT_PURPOSE).record("succeeded", None, None, extra=extra)
    transaction.audit.append(record)
