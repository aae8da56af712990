"""What actors have asked the owner for, and the owner's answers. They are rows of the table `reviews`."""

import hashlib
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import path_key
from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.records import pack, unpack

_REQUEST = b"q"
_PAST_ANY_SUFFIX = b"\xff" * 64


class RequestKind(StrEnum):
    ACCESS = "access"
    HOST = "host"


class RequestState(StrEnum):
    WAITING = "waiting"
    ALLOWED = "allowed"
    DENIED = "denied"


class Request(NamedTuple):
    """An actor has one row for each path or host that it has asked for."""

    actor: str
    kind: str
    #: Empty for a host.
    path: StorePath
    #: `HOST` or `HOST:PORT`. Empty for access.
    host: str
    actions: tuple[str, ...]
    purpose: str
    #: The actor's own words.
    reason: str
    time_ns: int
    state: str = RequestState.WAITING.value
    #: The owner's words.
    answer: str = ""
    decided_ns: int = 0
    #: When what was allowed ends; 0 for never.
    expires_ms: int = 0

    @property
    def id(self) -> str:
        """It covers all that allowing would open, so asking for more makes another id."""
        covered = pack((self.actor, self.kind, self.path, self.host, self.actions, self.purpose))
        return "q" + hashlib.blake2b(covered, digest_size=6).hexdigest()

    def is_allowed_at(self, now_ms: int) -> bool:
        return self.state == RequestState.ALLOWED and not 0 < self.expires_ms <= now_ms


def requests_of(reader: Reader, actor: str | None = None) -> Iterator[Request]:
    """One actor's, or everyone's."""
    prefix = _REQUEST + (path_key((actor,)) if actor else b"")
    return (Request(*unpack(row)) for _, row in reader.scan("reviews", prefix, prefix + _PAST_ANY_SUFFIX))


def find_like(reader: Reader, request: Request) -> Request | None:
    """The same actor's request for the same path or host."""
    row = reader.get("reviews", _key(request))
    return Request(*unpack(row)) if row else None


def put_request(writer: Writer, request: Request) -> None:
    writer.put("reviews", _key(request), pack(request))


def drop_request(writer: Writer, request: Request) -> None:
    writer.delete("reviews", _key(request))


def _key(request: Request) -> bytes:
    subject = path_key((request.kind, request.purpose, request.host, *request.path))
    return _REQUEST + path_key((request.actor,)) + subject
