"""Content, deduplicated and compressed, as objects in the engine.

A blob's id is the SHA-256 of its bytes. The exception is a blob made by an append: it holds only its base's
id and the new tail, and has a shorter id, since hashing the whole file would cost its size.
"""

import hashlib
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple, Protocol

import zstandard

from sharedosfs.errors import Busy, Damaged
from sharedosfs.store.engine import Engine, Reader, Writer
from sharedosfs.store.records import pack, unpack

PIECE = 1 << 20
_PIECES_A_COMMIT = 4
_SMALLEST_COMPRESSED = 128
# Reading walks the chain of appends, so every so many are also stored as one.
_APPENDS_A_RUN = 256
_SHA256_LENGTH, _APPEND_ID_LENGTH = 32, 24
_PLAIN, _COMPRESSED, _LIST, _APPEND = b"p", b"z", b"l", b"a"

#: A row of `meta` that changes whenever objects are erased, and how it starts while more may follow.
COLLECTION, UNDER_WAY = b"collection", b"+"
#: With an object's id, a key of `meta`: the object was put to use since the collection's last commit.
SPARED = b"spared/"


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


class _Stored(NamedTuple):
    """The whole pieces at the start of a file."""

    pieces: tuple[bytes, ...]
    whole: "hashlib._Hash"


class Progress:
    """What `prepare` has stored of a file that is still being written, so that its next run goes on there.

    One thread may prepare while another writes.
    """

    def __init__(self) -> None:
        self._stored: _Stored | None = None
        self._changed_from = 0
        self._changing = threading.Lock()
        self.running = threading.Lock()

    def forget_from(self, offset: int) -> None:
        """Call this after the file has changed there."""
        with self._changing:
            self._changed_from = min(self._changed_from, offset)

    def resume(self, size: int) -> _Stored:
        """What still holds, as a run over so many bytes begins."""
        with self._changing:
            if not self._stored or len(self._stored.pieces) * PIECE > self._changed_from:
                self._stored = _Stored((), hashlib.sha256())
            self._changed_from = size
            return self._stored

    @property
    def stored_bytes(self) -> int:
        size = len(self._stored.pieces) * PIECE if self._stored else 0
        return size if size <= self._changed_from else 0

    def note(self, stored: _Stored) -> None:
        self._stored = stored


def prepare(engine: Engine, source: Source, progress: Progress | None = None) -> Prepared:
    """Hash and compress. A large blob's pieces are stored now, a few at a time, to let other writers in."""
    size = source.size
    if size <= PIECE:
        return prepare_small(source.read(0, size))
    progress = progress or Progress()
    with progress.running:
        earlier = progress.resume(size)
        with engine.read() as reader:
            if not all(map(reader.has_object, set(earlier.pieces))):
                earlier = _Stored((), hashlib.sha256())
        digests, whole = list(earlier.pieces), earlier.whole.copy()
        batch: dict[bytes, Prepared] = {}
        for offset in range(len(digests) * PIECE, size, PIECE):
            length = min(PIECE, size - offset)
            if len(data := source.read(offset, length)) != length:
                raise Busy("the file shrank while it was being read; try again")
            if length < PIECE:
                earlier = _Stored(tuple(digests), whole.copy())
            whole.update(data)
            piece = _zeros() if length == PIECE and is_zeros(data) else prepare_small(data)
            digests.append(piece.id)
            batch[piece.id] = piece
            if len(batch) == _PIECES_A_COMMIT or offset + length == size:
                _store_pieces(engine, batch.values())
                batch.clear()
        progress.note(earlier if size % PIECE else _Stored(tuple(digests), whole))
    listed = [(digest, min(PIECE, size - number * PIECE)) for number, digest in enumerate(digests)]
    return Prepared(whole.digest(), size, _LIST + pack(listed), tuple(set(digests)))


def _store_pieces(engine: Engine, pieces: Iterable[Prepared]) -> None:
    with engine.write() as writer:
        for piece in pieces:
            store(writer, piece)


def is_zeros(data: bytes) -> bool:
    return data[:1] == b"\0" and data == bytes(len(data))


@cache
def _zeros() -> Prepared:
    return prepare_small(bytes(PIECE))


def prepare_small(data: bytes) -> Prepared:
    return Prepared(hashlib.sha256(data).digest(), len(data), _encode(data))


def content_of_small(blob: Prepared) -> bytes:
    """The reverse of `prepare_small`."""
    return _decode(blob.encoded)


def stored(digest: bytes, size: int) -> Prepared:
    """A blob that is in the store already."""
    return Prepared(digest, size, b"", (digest,))


def store(writer: Writer, blob: Prepared) -> bytes:
    if not all(map(writer.has_object, blob.pieces)):
        raise Busy("`gc` removed content that was about to be used; try again")
    _spare_from_collection(writer, blob.id, has_parts=bool(blob.pieces))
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
    _spare_from_collection(writer, digest, has_parts=False)
    writer.put_object(digest, encoded)
    return digest


def _spare_from_collection(writer: Writer, digest: bytes, *, has_parts: bool) -> None:
    """A collection that is under way may have found this object unused, or its parts: see `collection`.

    An append's base needs no note, since it is a file's current content.
    """
    is_under_way = (writer.get("meta", COLLECTION) or b"").startswith(UNDER_WAY)
    if is_under_way and (has_parts or writer.has_object(digest)):
        writer.put("meta", SPARED + digest, b"1")


def last_bytes(reader: Reader, blob: bytes, length: int) -> bytes:
    """Without reading the rest. It may be less than `length`, but not less than the last append."""
    end = b""
    while len(end) < length and (encoded := _load(reader, blob))[:1] != _LIST:
        end = _own_bytes(blob, encoded) + end
        if encoded[:1] != _APPEND:
            break
        blob = _parse_append(encoded)[0]
    return end[-length:]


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
