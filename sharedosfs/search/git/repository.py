"""Reading commits out of a repository's files.

Agents can write a repository's config, hooks and alternates, so git itself is never run. Every byte comes
through the catalog, which follows no link and holds nothing outside the roots.
"""

import heapq
import re
import struct
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

from sharedosfs.errors import Conflict, Damaged, NotFound
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.records import FILE
from sharedosfs.store.store import Readable, Store

MAX_OBJECT_BYTES = 2**20
MAX_MESSAGE_CHARACTERS = 4_000
_MAX_DELTA_DEPTH = 100
_MAX_BRANCHES = 1_000
_MAX_PACKS = 200
_COMMIT, _OFFSET_DELTA, _REFERENCE_DELTA = 1, 6, 7

_OBJECT_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_TIP = re.compile(rb"^(%b)(?: refs/heads/.*)?\r?$" % _OBJECT_ID, re.MULTILINE)
_PARENT = re.compile(rb"^parent (%b)$" % _OBJECT_ID, re.MULTILINE)
_AUTHOR = re.compile(rb"^author ([^<\n]{0,200})<[^>\n]*> (\d{1,11}) ", re.MULTILINE)
_ENCODING = re.compile(rb"^encoding ([\w-]{1,40})$", re.MULTILINE)
_DAMAGE = (zlib.error, struct.error, ValueError, LookupError, Conflict, Damaged, NotFound)


class Commit(NamedTuple):
    id: str
    time: int
    author: str
    message: str
    parents: str  # Ids, with spaces between.


class Repository(ExitStack):
    """Leaving its `with` block closes the pack files."""

    def __init__(self, store: Store, folder: StorePath) -> None:
        super().__init__()
        self._store, self._git = store, (*folder, ".git")
        self._packed = lru_cache(32)(self._read_packed)

    def tips(self) -> list[str]:
        """The commits that HEAD and the local branches name."""
        with self._store.read() as catalog:
            branches = [entry.path[len(self._git) :] for entry in catalog.walk((*self._git, "refs", "heads"))]
        loose = {b"/".join(name.encode(errors="replace") for name in branch) for branch in branches}
        lines = [self._read(name, 100) for name in (("HEAD",), *branches[:_MAX_BRANCHES])]
        packed = self._read(("packed-refs",), 2**22).splitlines()
        lines += (line for line in packed if line.partition(b" ")[2] not in loose)
        return sorted({tip.decode() for line in lines for tip in _TIP.findall(line)})[:_MAX_BRANCHES]

    def history(self, tips: Iterable[str], known: Callable[[str], Commit | None]) -> Iterator[Commit]:
        """Newest first. What is missing or damaged, as in a shallow clone, ends that line of history."""
        seen: set[str] = set()
        waiting: list[tuple[int, Commit]] = []
        while True:
            for commit_id in set(tips) - seen:
                seen.add(commit_id)
                if commit := known(commit_id) or self._commit(commit_id):
                    heapq.heappush(waiting, (-commit.time, commit))
            if not waiting:
                return
            yield (commit := heapq.heappop(waiting)[1])
            tips = commit.parents.split()

    def _commit(self, commit_id: str) -> Commit | None:
        try:
            header, _, body = self._object(bytes.fromhex(commit_id), 0).partition(b"\n\n")
        except _DAMAGE:
            return None
        if not (author := _AUTHOR.search(header)):
            return None
        encoding = "utf-8"
        with suppress(LookupError, UnicodeError):
            if (declared := _ENCODING.search(header)) and b"a".decode(declared[1].decode()) == "a":
                encoding = declared[1].decode()
        name, message = (
            part.decode(encoding, "replace").encode(errors="replace").decode().strip()
            for part in (author[1], body)
        )
        parents = b" ".join(_PARENT.findall(header)[:64]).decode()
        return Commit(commit_id, int(author[2]), name, message[:MAX_MESSAGE_CHARACTERS], parents)

    def _object(self, object_id: bytes, depth: int) -> bytes:
        if loose := self._read(("objects", object_id.hex()[:2], object_id.hex()[2:]), MAX_OBJECT_BYTES):
            kind, _, content = zlib.decompressobj().decompress(loose, MAX_OBJECT_BYTES).partition(b"\0")
            return content if kind.startswith(b"commit ") else b""
        for index, pack in self._packs:
            if (offset := _offset_in(index, object_id)) is not None:
                return self._packed(pack, offset, len(object_id), depth)
        raise KeyError(object_id)

    def _read_packed(self, pack: Readable, offset: int, id_length: int, depth: int) -> bytes:
        header = iter(head := pack.read(offset, 64))
        byte = head[0]
        kind = byte >> 4 & 7
        for byte in header:  # The size, which the compressed stream also tells.
            if byte < 128:
                break
        if depth > _MAX_DELTA_DEPTH or kind not in (_COMMIT, _OFFSET_DELTA, _REFERENCE_DELTA):
            raise ValueError("not a commit")
        base = b""
        if kind == _OFFSET_DELTA:
            distance = -1
            for byte in header:
                distance = (distance + 1) << 7 | byte & 127
                if byte < 128:
                    break
            if not 0 < distance <= offset:
                raise ValueError("bad delta")
            base = self._packed(pack, offset - distance, id_length, depth + 1)
        elif kind == _REFERENCE_DELTA:
            base = self._object(bytes(next(header, 0) for _ in range(id_length)), depth + 1)
        start = offset + len(head) - len(list(header))
        stream, content = zlib.decompressobj(), b""
        for position in range(start, start + MAX_OBJECT_BYTES, 2048):
            content += stream.decompress(pack.read(position, 2048), MAX_OBJECT_BYTES)
            if stream.eof or len(content) >= MAX_OBJECT_BYTES:
                break
        return content if kind == _COMMIT else _apply_delta(base, content)

    @cached_property
    def _packs(self) -> list[tuple[Readable, Readable]]:
        with self._store.read() as catalog:
            files = {
                entry.path[-1]: entry
                for entry in catalog.children((*self._git, "objects", "pack"))
                if entry.kind == FILE
            }
        names = [name[:-4] for name in files if name.endswith(".idx") and f"{name[:-4]}.pack" in files]

        def opened(name: str) -> Readable:
            return self.enter_context(closing(self._store.open_content(files[name])))

        return [(opened(f"{name}.idx"), opened(f"{name}.pack")) for name in names[:_MAX_PACKS]]

    def _read(self, name: StorePath, limit: int) -> bytes:
        with self._store.read() as catalog:
            entry = catalog.entry((*self._git, *name))
        with suppress(*_DAMAGE):
            return self._store.read_bytes(entry, limit) if entry and entry.kind == FILE else b""
        return b""


def _offset_in(index: Readable, object_id: bytes) -> int | None:
    """Look an object up in a version 2 pack index."""
    magic, *fan_out = struct.unpack(">8s256I", index.read(0, 1032))
    if magic != b"\xfftOc\0\0\0\2":
        return None
    size, count = len(object_id), fan_out[-1]

    def id_at(place: int) -> bytes:
        return index.read(1032 + place * size, size)

    place = bisect_left(
        range(count), object_id, ([0, *fan_out])[object_id[0]], fan_out[object_id[0]], key=id_at
    )
    if place >= count or id_at(place) != object_id:
        return None
    table = 1032 + count * (size + 4)
    offset = int.from_bytes(index.read(table + place * 4, 4))
    return (
        offset if offset < 2**31 else int.from_bytes(index.read(table + count * 4 + (offset - 2**31) * 8, 8))
    )


def _apply_delta(base: bytes, delta: bytes) -> bytes:
    position = 0
    for _ in range(2):  # The sizes of the base and of the result.
        while delta[position] > 127:
            position += 1
        position += 1
    result = bytearray()
    while position < len(delta) and len(result) < MAX_OBJECT_BYTES:
        command, position = delta[position], position + 1
        if command < 128:
            result += delta[position : position + command]
            position += command
            continue
        fields = bytearray(7)
        for bit in range(7):
            if command >> bit & 1:
                fields[bit], position = delta[position], position + 1
        start = int.from_bytes(fields[:4], "little")
        result += base[start : start + (int.from_bytes(fields[4:], "little") or 0x10000)]
    return bytes(result[:MAX_OBJECT_BYTES])
