"""Content, deduplicated and compressed, as objects in the engine.

A blob's id is the SHA-256 of its bytes. The exception is a blob made by an append: it holds only its base's
id and the new tail, and has a shorter id, since hashing the whole file would cost its size.
"""

import hashlib
import threading
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple, Protocol

import zstandard

from sharedosfs.errors import Busy, Damaged
from sharedosfs.store.engine import Engine, Reader, Writer
from sharedosfs.store.records import pack, unpack

PIECE = 1 << 20
_PIECES_A_COMMIT = 8
_SMALLEST_COMPRESSED = 128
# Reading walks the chain of appends, so every so many are also stored as one.
_APPENDS_A_RUN = 256
_SHA256_LENGTH, _APPEND_ID_LENGTH = 32, 24
_PLAIN, _COMPRESSED, _LIST, _APPEND = b"p", b"z", b"l", b"a"


class _PerThread(threading.local):
    """Making a compressor costs more than compressing a note does."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor().compress


_compressor = _PerThread()


class Source(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, length: int) -> bytes: ...


class Bytes(NamedTuple):
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, length: int) -> bytes:
        return self.data[offset : offset + length]


def pieces_of(source: Source, start: int = 0) -> Iterator[bytes]:
    size = source.size
    for offset in range(start, size, PIECE):
        yield source.read(offset, min(PIECE, size - offset))


def sha256_of(source: Source) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces_of(source):
        digest.update(piece)
    return digest.digest()


def is_sha256(blob: bytes) -> bool:
    return len(blob) == _SHA256_LENGTH


def starts_with(source: Source, prefix: Source) -> bool:
    return source.size >= prefix.size and all(
        source.read(number * PIECE, len(piece)) == piece for number, piece in enumerate(pieces_of(prefix))
    )


class Prepared(NamedTuple):
    """A blob that one short transaction can finish storing."""

    id: bytes
    size: int
    encoded: bytes
    pieces: tuple[bytes, ...] = ()


def prepare(engine: Engine, source: Source) -> Prepared:
    """Hash and compress. A large blob's pieces are stored now, a few at a time, to let other writers in."""
    if source.size <= PIECE:
        return prepare_small(source.read(0, source.size))
    whole, batch = hashlib.sha256(), []
    pieces: list[tuple[bytes, int]] = []
    last = (source.size - 1) // PIECE
    for number, data in enumerate(pieces_of(source)):
        whole.update(data)
        batch.append(prepare_small(data))
        if len(batch) == _PIECES_A_COMMIT or number == last:
            with engine.write() as writer:
                pieces += [(store(writer, piece), piece.size) for piece in batch]
            batch.clear()
    size = sum(length for _, length in pieces)
    if size != source.size:
        raise Busy("the file shrank while it was being read; try again")
    return Prepared(whole.digest(), size, _LIST + pack(pieces), tuple(digest for digest, _ in pieces))


def prepare_small(data: bytes) -> Prepared:
    return Prepared(hashlib.sha256(data).digest(), len(data), _encode(data))


def stored(digest: bytes, size: int) -> Prepared:
    """A blob that is in the store already."""
    return Prepared(digest, size, b"", (digest,))


def store(writer: Writer, blob: Prepared) -> bytes:
    if not all(map(writer.has_object, blob.pieces)):
        raise Busy("`gc` removed content that was about to be used; try again")
    writer.put_object(blob.id, blob.encoded)
    return blob.id


def store_append(writer: Writer, base: bytes, tail: bytes) -> bytes:
    """The blob that is `base` followed by `tail`."""
    run = 0 if is_sha256(base) else _parse_append(_load(writer, base))[1]
    if run + 1 == _APPENDS_A_RUN:
        while run and len(tail) < PIECE:
            base, run, earlier = _parse_append(_load(writer, base))
            tail, run = earlier + tail, run - 1
        run = -1
    encoded = _APPEND + pack((base, run + 1, _encode(tail)))
    digest = _append_id(encoded)
    writer.put_object(digest, encoded)
    return digest


def last_bytes(reader: Reader, blob: bytes, length: int) -> bytes:
    """The end of a blob that has at least so much in its own object."""
    return _own_bytes(blob, _load(reader, blob))[-length:]


def references(reader: Reader, digest: bytes) -> list[bytes]:
    """The objects that this one needs. Raises Damaged if it is missing or does not match its id."""
    encoded = _load(reader, digest)
    if encoded[:1] == _LIST:
        return [piece for piece, _ in _parse_list(digest, encoded)]
    _own_bytes(digest, encoded)
    return [_parse_append(encoded)[0]] if encoded[:1] == _APPEND else []


class Blob:
    """Random access to a blob, holding one piece in memory."""

    def __init__(self, engine: Engine, digest: bytes) -> None:
        self._engine = engine
        self._loaded = (b"", b"")
        extents: list[tuple[bytes, int]] = []
        with engine.read() as reader:
            while True:
                encoded = _load(reader, digest)
                if encoded[:1] == _LIST:
                    extents += reversed(_parse_list(digest, encoded))
                    break
                self._loaded = (digest, _own_bytes(digest, encoded))
                extents.append((digest, len(self._loaded[1])))
                if encoded[:1] != _APPEND:
                    break
                digest = _parse_append(encoded)[0]
        extents.reverse()
        self._digests = [digest for digest, _ in extents]
        self._starts = list(accumulate((length for _, length in extents), initial=0))
        self.size = self._starts[-1]

    def read(self, offset: int, length: int) -> bytes:
        parts, end = [], min(offset + length, self.size)
        while offset < end:
            index = bisect_right(self._starts, offset) - 1
            start = self._starts[index]
            parts.append(self._extent(self._digests[index])[offset - start : end - start])
            offset = self._starts[index + 1]
        return b"".join(parts)

    def _extent(self, digest: bytes) -> bytes:
        loaded = self._loaded
        if loaded[0] != digest:
            with self._engine.read() as reader:
                loaded = self._loaded = (digest, _own_bytes(digest, _load(reader, digest)))
        return loaded[1]

    def close(self) -> None:
        self._loaded = (b"", b"")


def _encode(data: bytes) -> bytes:
    if len(data) >= _SMALLEST_COMPRESSED and len(smaller := _compressor.compress(data)) < len(data):
        return _COMPRESSED + smaller
    return _PLAIN + data


def _decode(encoded: bytes) -> bytes:
    return zstandard.decompress(encoded[1:]) if encoded[:1] == _COMPRESSED else encoded[1:]


def _append_id(encoded: bytes) -> bytes:
    return hashlib.blake2b(encoded, digest_size=_APPEND_ID_LENGTH).digest()


def _parse_append(encoded: bytes) -> tuple[bytes, int, bytes]:
    base, run, tail = unpack(encoded[1:])
    return base, run, _decode(tail)


def _parse_list(digest: bytes, encoded: bytes) -> list[tuple[bytes, int]]:
    try:
        return [(piece, length) for piece, length in unpack(encoded[1:])]
    except (ValueError, TypeError):
        raise _damaged(digest) from None


def _own_bytes(digest: bytes, encoded: bytes) -> bytes:
    if not is_sha256(digest):
        return _parse_append(encoded)[2]
    try:
        data = _decode(encoded)
    except (zstandard.ZstdError, MemoryError):
        raise _damaged(digest) from None
    if hashlib.sha256(data).digest() != digest:
        raise _damaged(digest)
    return data


def _load(reader: Reader, digest: bytes) -> bytes:
    encoded = reader.get_object(digest)
    if encoded is None or (not is_sha256(digest) and _append_id(encoded) != digest):
        raise _damaged(digest)
    return encoded


def _damaged(digest: bytes) -> Damaged:
    return Damaged(f"stored content {digest.hex()[:12]} is missing or damaged; run `mountctl fsck --repair`")
