"""The audit log: a hash chain of records, stored in batches, with a summary of every block for filters."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import zstandard

from sharedosfs.errors import Damaged
from sharedosfs.policy.paths import StorePath, is_within, name_to_bytes
from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.records import number_key, pack, unpack

_BLOCK = 256
_START = bytes(32)
_COMPRESS_FROM = 4
_DENIED = "denied"
#: A key of a record's `extra`: a list of paths, as text.
DISCLOSED = "disclosed"
#: How long a process may keep the records of reads before it stores them.
FLUSH_SECONDS = 0.5


class Record(NamedTuple):
    """One operation: its decision and its result."""

    time_ms: int
    actor: str
    purpose: str
    trace_id: str
    #: succeeded, failed or denied; `allowed` for a decision that has no result of its own.
    outcome: str
    action: str | None
    path: StorePath | None
    grant_id: str | None = None
    #: None for the owner.
    authority: str | None = None
    reason: str | None = None
    file_id: str | None = None
    revision: int | None = None
    pid: int | None = None
    command: str | None = None
    #: `type`, `tool` and `operationId` become fields of the event; the rest joins its metadata.
    extra: Mapping[str, Any] | None = None


class Link(NamedTuple):
    """A record with its place in the chain."""

    seq: int
    previous: bytes
    hash: bytes
    record: Record


class Filter(NamedTuple):
    actor: str | None = None
    path: StorePath | None = None
    denied: bool = False
    since_ms: int = 0

    def admits(self, record: Record) -> bool:
        return (
            record.time_ms >= self.since_ms
            and self.actor in (None, record.actor)
            and (not self.denied or record.outcome == _DENIED)
            and (not self.path or any(is_within(each, self.path) for each in _paths_of(record)))
        )

    def terms(self) -> list[bytes]:
        wanted = [
            self.actor,
            _DENIED if self.denied else None,
            "/" + "/".join(self.path) if self.path else None,
        ]
        return [_term(text) for text in wanted if text]


def disclosed_by(extra: Mapping[str, Any] | None) -> list[StorePath]:
    """The files of which a call returned some content, besides its own path."""
    return [tuple(text.split("/")) for text in extra.get(DISCLOSED, ())] if extra else []


def _paths_of(record: Record) -> list[StorePath]:
    return [*([] if record.path is None else [record.path]), *disclosed_by(record.extra)]


def head(reader: Reader) -> tuple[int, bytes]:
    """The newest record's `seq` and hash."""
    row = reader.get("meta", b"audit")
    seq, digest = unpack(row) if row else (0, _START)
    return seq, digest


def append(writer: Writer, records: Sequence[tuple[Any, ...]]) -> None:
    """Records are tuples in Record's order. No batch spans two blocks."""
    if not records:
        return
    seq, digest = head(writer)
    done = 0
    while done < len(records):
        batch = records[done : done + _BLOCK - seq % _BLOCK]
        packed, previous = list(map(pack, batch)), digest
        for data in packed:
            digest = hashlib.sha256(digest + data).digest()
        body = zstandard.compress(pack(packed), 1) if len(packed) >= _COMPRESS_FROM else packed
        writer.put("audit", number_key(seq + 1), pack((previous, body)))
        seq, done = seq + len(batch), done + len(batch)
        if seq % _BLOCK == 0:
            block = (
                batch if len(batch) == _BLOCK else [link.record for link in _links(writer, seq - _BLOCK, seq)]
            )
            writer.put("audit_index", number_key(seq), _summary(block))
    writer.put("meta", b"audit", pack((seq, digest)))


def search(reader: Reader, wanted: Filter, after: int = 0) -> Iterator[Link]:
    """Matching records, oldest first."""
    terms, sealed = wanted.terms(), after
    for key, row in reader.scan("audit_index", number_key(after + 1)):
        start, sealed = sealed, int.from_bytes(key, "big")
        newest, present = unpack(row)
        if newest >= wanted.since_ms and all(term in present for term in terms):
            yield from (link for link in _links(reader, start, sealed) if wanted.admits(link.record))
    yield from (link for link in _links(reader, sealed, None) if wanted.admits(link.record))


def blocks_backwards(reader: Reader, wanted: Filter, last: int) -> Iterator[list[Link]]:
    """The blocks up to record `last` that may hold a match, whole and unfiltered. All is newest first."""
    terms, sealed = wanted.terms(), last - last % _BLOCK
    if last > sealed:
        yield [link for link in _links(reader, sealed, last) if link.seq <= last][::-1]
    for key, row in reader.scan("audit_index", stop=number_key(sealed + 1), reverse=True):
        end = int.from_bytes(key, "big")
        newest, present = unpack(row)
        if newest >= wanted.since_ms and all(term in present for term in terms):
            yield list(_links(reader, end - _BLOCK, end))[::-1]


def verify(reader: Reader) -> tuple[int, bytes]:
    """Check every link and summary, and return the head. Raises Damaged at the first fault."""
    seq, digest = 0, _START
    block: list[Record] = []
    for link in _links(reader, 0, None):
        if (link.seq, link.previous) != (seq + 1, digest):
            raise Damaged(f"the audit chain breaks after record {seq}: a record was changed or removed")
        seq, digest = link.seq, link.hash
        block.append(link.record)
        if seq % _BLOCK == 0:
            if reader.get("audit_index", number_key(seq)) != _summary(block):
                raise Damaged(f"the audit records up to {seq} do not match their summary: one was changed")
            block.clear()
    if (seq, digest) != head(reader):
        raise Damaged(
            f"the audit chain ends at record {seq}, not at its head: a record was changed or removed"
        )
    return seq, digest


def _links(reader: Reader, after: int, last: int | None) -> Iterator[Link]:
    start = number_key(after - after % _BLOCK + 1)
    for key, row in reader.scan("audit", start, None if last is None else number_key(last + 1)):
        first = int.from_bytes(key, "big")
        try:
            digest, body = unpack(row)
            packed = unpack(zstandard.decompress(body)) if isinstance(body, bytes) else body
            records = [Record(*unpack(data)) for data in packed]
        except (ValueError, TypeError, zstandard.ZstdError):
            raise Damaged(f"audit record {first} is unreadable: it was changed") from None
        for seq, (data, record) in enumerate(zip(packed, records, strict=True), first):
            previous, digest = digest, hashlib.sha256(digest + data).digest()
            if seq > after:
                yield Link(seq, previous, digest, record)


_TIME, _ACTOR, _OUTCOME, _PATH, _EXTRA = map(
    Record._fields.index, ("time_ms", "actor", "outcome", "path", "extra")
)


def _summary(block: Iterable[tuple[Any, ...]]) -> bytes:
    columns = list(zip(*block, strict=False))
    paths = {path for path in columns[_PATH] if path}
    paths.update(path for extra in columns[_EXTRA] if extra for path in disclosed_by(extra))
    paths |= {
        folder[:depth] for folder in {path[:-1] for path in paths} for depth in range(1, len(folder) + 1)
    }
    texts = {*columns[_ACTOR], *columns[_OUTCOME], *("/" + "/".join(path) for path in paths)}
    return pack((max(columns[_TIME]), b"".join(sorted(map(_term, texts)))))


def _term(text: str) -> bytes:
    return zlib.crc32(name_to_bytes(text)).to_bytes(4, "big")
