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
from sharedosfs.store.reviews import TRUSTED, Verdict
from sharedosfs.text.changes.words import TELLING_WORDS, all_words, phrase_of, words_of
from sharedosfs.text.decoding import UnreadableError, decode, is_media

_TABLE = "prints"
#: Keys: a line by its hash, and the lengths of the lines that start with some words.
_LINE, _LENGTHS = b"w", b"s"
_CURSOR = b"cursor of words"
MAX_FOLLOWED_BYTES = 4 << 20
_CHANGES_A_COMMIT = 200
_MOST_WRITINGS = 8
_BYTES_BEFORE = 200

Words = tuple[str, ...]


class Writing(NamedTuple):
    """One revision in which an agent wrote a line."""

    revision: bytes
    author: str
    #: Of the line as it was spelled there, for decisions on hunks.
    checksum: bytes
    #: Whether it had gone again when its change was accepted, so that the owner never saw it.
    is_unshown: bool = False


def key_of(*parts: Sequence[str]) -> bytes:
    return _LINE + hashlib.blake2b(pack(parts), digest_size=12).digest()


def keys_of_line(words: Words, path: StorePath, before: Words, after: Words) -> dict[bytes, Words]:
    """Each with the phrase that it stands for. `before` and `after` are the nearest lines that have words."""
    if len(words) >= TELLING_WORDS:
        return {key_of(words): words}
    keys: dict[bytes, Words] = {key_of(("in",), path, words): ()}
    if before:
        keys[key_of(("before",), before, words)] = before + words
    if after:
        keys[key_of(("after",), words, after)] = words + after
    return keys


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
    return {
        Verdict.REJECTED if each.is_unshown else reviews.verdict_on_line(status, each.checksum, decision)
        for status, each in statuses
    }


def add_writing(writer: Writer, key: bytes, writing: Writing) -> None:
    """The first is kept, since it says when an agent first had these words."""
    known = {each.revision: each for each in writings(writer, key)}
    if writing.is_unshown or writing.revision not in known:
        first, *later = (known | {writing.revision: writing}).values()
        writer.put(_TABLE, key, pack([first, *later[1 - _MOST_WRITINGS :]]))


def unshown(engine: Engine, catalog: Catalog, saves: Sequence[Change]) -> Iterator[tuple[bytes, Writing]]:
    """The lines of an agent's saves of one file that the last of them lacks. Git may bring them back."""
    last = saves[-1]
    only_grew = all(each.operation == Operation.APPEND for each in saves[1:])
    if only_grew and (last.path, last.revision) == (saves[0].path, saves[0].revision + len(saves) - 1):
        return
    shown = all_words(lines_at(engine, last))
    for change in saves[:-1]:
        for words, key, writing in _lines_added_by(engine, catalog, change):
            if phrase_of(words) not in shown:
                yield key, writing._replace(is_unshown=True)


def has_any(reader: Reader) -> bool:
    return any(reader.scan(_TABLE, _LINE, _LINE + b"\xff" * 13, limit=1))


def catch_up(engine: Engine) -> None:
    """Take in what agents have written since the last call."""
    head = None
    while True:
        with engine.read() as reader:
            catalog, row = Catalog(reader), reader.get(_TABLE, _CURSOR)
            changes = catalog.changes(unpack(row) if row else catalog.upgraded_at())
            # A busy agent must not keep this going.
            head = head or catalog.head()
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
        if looked_at[-1].seq >= head:
            return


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


def lines_at(engine: Engine, change: Change | None) -> list[str]:
    """Nothing for what is not text, is too large, or was not kept."""
    if change and change.blob and _is_followed(change):
        with suppress(Damaged, UnreadableError):
            return decode(blobs.Blob(engine, change.blob).read(0, change.size)).split("\n")
    return []


def _is_followed(change: Change) -> bool:
    return change.kind == FILE and change.size <= MAX_FOLLOWED_BYTES and not is_media(change.path[-1])


def _ends_of(reader: Reader, earlier: Change, append: Change) -> tuple[list[str], list[str]] | None:
    """The last lines before and after an append to UTF-8, so that a log is not read again for each line."""
    if not (append.operation == Operation.APPEND and append.blob and _is_followed(append)):
        return None
    added = append.size - earlier.size
    with suppress(Damaged, UnicodeError):
        end = blobs.last_bytes(reader, append.blob, min(append.size, added + _BYTES_BEFORE))
        end = end[end.find(b"\n") + 1 :] if len(end) < append.size else end
        if b"\0" not in end and len(end) >= added:
            return end[: len(end) - added].decode().split("\n"), end.decode().split("\n")
    return None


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
    ends = earlier and _ends_of(catalog.reader, earlier, change)
    lines = ends[1] if ends else lines_at(engine, change)
    known = set(ends[0] if ends else lines_at(engine, earlier) if lines else ())
    if known.issuperset(lines):
        return
    worded = [(line, words) for line in lines if (words := words_of(line))]
    old = {words_of(line) for line in known.difference(lines)}
    for number, (line, words) in enumerate(worded):
        if line not in known and words not in old:
            before, after = (worded[n][1] if 0 <= n < len(worded) else () for n in (number - 1, number + 1))
            writing = Writing(reviews.key_of(change), change.author, reviews.line_checksum(line))
            yield from ((words, key, writing) for key in keys_of_line(words, change.path, before, after))
