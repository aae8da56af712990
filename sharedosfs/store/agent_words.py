"""Remembers the lines that agents wrote, as hashes of their words, to know them again wherever they arrive.

The rows are in `prints`. They catch up with the feed when something arrives, so an agent's save pays nothing.
"""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from sharedosfs.errors import Damaged
from sharedosfs.policy.paths import StorePath
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import Engine, Reader, Writer
from sharedosfs.store.records import FILE, Change, Operation, pack, unpack
from sharedosfs.store.reviews import TRUSTED
from sharedosfs.text.changes.words import words_of
from sharedosfs.text.decoding import UnreadableError, decode, is_media

_TABLE = "prints"
#: Keys: a line by its hash, and the lengths of the lines that start with some words.
_LINE, _LENGTHS = b"w", b"s"
_CURSOR = b"cursor of words"
#: A line of fewer words tells too little, and is known only beside its neighbours or in its own file.
TELLING_WORDS = 4
MAX_FOLLOWED_BYTES = 4 << 20
_CHANGES_A_COMMIT = 200
_MOST_WRITINGS = 8

Words = tuple[str, ...]


class Writing(NamedTuple):
    """One revision in which an agent wrote a line."""

    revision: bytes
    author: str
    #: Of the line as it was spelled there, for decisions on hunks.
    checksum: bytes


def key_of(*parts: Sequence[str]) -> bytes:
    return _LINE + hashlib.blake2b(pack(parts), digest_size=12).digest()


def keys_of_line(words: Words, path: StorePath, before: Words, after: Words) -> list[bytes]:
    """`before` and `after` are the nearest lines that have words."""
    if len(words) >= TELLING_WORDS:
        return [key_of(words)]
    sides = [key_of(("before",), before, words)] * bool(before) + [key_of(("after",), words, after)] * bool(
        after
    )
    return [key_of(("in",), path, words), *sides]


def lengths_from(reader: Reader, first_words: Words) -> Sequence[int]:
    """Of the remembered lines that start with these `TELLING_WORDS`, longest first."""
    row = reader.get(_TABLE, _LENGTHS + key_of(first_words)[1:])
    return unpack(row) if row else ()


def writings(reader: Reader, key: bytes) -> list[Writing]:
    row = reader.get(_TABLE, key)
    return [Writing(*each) for each in unpack(row)] if row else []


def verdicts(reader: Reader, found: Sequence[Writing]) -> set[str]:
    decision = partial(reviews.find_decision, reader)
    statuses = ((reviews.status_at(reader, each.revision, each.author), each) for each in found)
    return {reviews.verdict_on_line(status, each.checksum, decision) for status, each in statuses}


def add_writing(writer: Writer, key: bytes, writing: Writing) -> None:
    """The first is kept, since it says when an agent first had these words."""
    if writing not in (known := writings(writer, key)):
        writer.put(_TABLE, key, pack([*known[:1], *known[1:][2 - _MOST_WRITINGS :], writing]))


def has_any(reader: Reader) -> bool:
    return any(reader.scan(_TABLE, _LINE, _LINE + b"\xff" * 13, limit=1))


def catch_up(engine: Engine) -> None:
    """Take in what agents have written since the last call."""
    while True:
        with engine.read() as reader:
            catalog, row = Catalog(reader), reader.get(_TABLE, _CURSOR)
            changes = (each for each in catalog.changes(unpack(row) if row else catalog.upgraded_at()))
            looked_at = list(islice(changes, _CHANGES_A_COMMIT))
            found = [each for change in looked_at for each in _lines_added_by(engine, catalog, change)]
        # A short tail that holds nothing is quicker to read again than to note.
        if not found and len(looked_at) < _CHANGES_A_COMMIT // 4:
            return
        with engine.write() as writer:
            for words, key, writing in found:
                add_writing(writer, key, writing)
                if len(words) >= TELLING_WORDS and len(words) not in (
                    known := lengths_from(writer, words[:TELLING_WORDS])
                ):
                    lengths = sorted({*known, len(words)}, reverse=True)
                    writer.put(_TABLE, _LENGTHS + key_of(words[:TELLING_WORDS])[1:], pack(lengths))
            writer.put(_TABLE, _CURSOR, pack(looked_at[-1].seq))


def forget(writer: Writer, revisions: Collection[bytes], lines: Collection[Words]) -> None:
    """For `purge`, since a hash could confirm a guess. `lines` are all that those revisions held."""
    for key, row in list(writer.scan(_TABLE, _LINE, _LINE + b"\xff" * 13)):
        kept = [each for each in unpack(row) if each[0] not in revisions]
        if len(kept) < len(unpack(row)):
            writer.put(_TABLE, key, pack(kept)) if kept else writer.delete(_TABLE, key)
    for words in lines:
        if len(words) >= TELLING_WORDS and not writings(writer, key_of(words)):
            start = _LENGTHS + key_of(words[:TELLING_WORDS])[1:]
            lengths = [each for each in lengths_from(writer, words[:TELLING_WORDS]) if each != len(words)]
            writer.put(_TABLE, start, pack(lengths)) if lengths else writer.delete(_TABLE, start)


def lines_at(engine: Engine, change: Change | None, start: int = 0) -> list[str]:
    """Nothing for what is not text, is too large, or was not kept."""
    if (
        change
        and change.kind == FILE
        and change.blob
        and change.size <= MAX_FOLLOWED_BYTES
        and not is_media(change.path[-1])
    ):
        with suppress(Damaged, UnreadableError):
            return decode(blobs.Blob(engine, change.blob).read(start, change.size)).split("\n")
    return []


def _lines_added_by(
    engine: Engine, catalog: Catalog, change: Change
) -> Iterator[tuple[Words, bytes, Writing]]:
    if change.author in TRUSTED or change.ends_path or change.operation == Operation.TOUCH:
        return
    earlier = catalog.revision(change.path, change.revision - 1)
    if change.operation == Operation.MOVE_IN and (
        earlier is None or catalog.ended(change.path, earlier.revision)
    ):
        return
    # A long log is not read again for each line.
    start = max(0, earlier.size - 4096) & ~3 if earlier and change.operation == Operation.APPEND else 0
    lines = lines_at(engine, change, start)
    known = set(lines_at(engine, earlier, start)) if lines else set()
    if known.issuperset(lines):
        return
    worded = [(line, words) for line in lines if (words := words_of(line))]
    old = {words_of(line) for line in known.difference(lines)}
    for number, (line, words) in enumerate(worded):
        if line not in known and words not in old:
            before, after = (worded[n][1] if 0 <= n < len(worded) else () for n in (number - 1, number + 1))
            writing = Writing(reviews.key_of(change), change.author, reviews.line_checksum(line))
            yield from ((words, key, writing) for key in keys_of_line(words, change.path, before, after))
