"""One indexed file, packed and ready to go into a segment."""

import struct
from typing import NamedTuple

import msgpack

from sharedosfs.policy.paths import StorePath, name_from_bytes, name_to_bytes
from sharedosfs.search.index.terms import BOUNDARY, digest, fold, packed_terms
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.document import Document, text_to_embed
from sharedosfs.text.markup import MARKDOWN_SUFFIXES

# The columns of a file's row.
MODIFIED, DAY, FLAGS = range(3)
VERBATIM, HAS_PROBLEM = 1, 2
# The columns of a passage's row. START and END count bytes of the file's text, LENGTH its terms.
START, END, LINE, END_LINE, PAGE, HEADING, LENGTH = range(7)
# The kinds of label.
NAME, LINK, TAG, AUTHOR = range(4)
KIND_BITS = 3
_PASSAGE_ROW = struct.Struct("<7I")
_BOUNDARY = BOUNDARY.to_bytes(8, "little")


class Facts(NamedTuple):
    path: StorePath
    title: str
    headings: list[str]
    problem: str

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(
            (name_to_bytes("/".join(self.path)), *self[1:]), unicode_errors="replace"
        )
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> "Facts":
        path, title, headings, problem = msgpack.unpackb(packed)
        return cls(tuple(name_from_bytes(path).split("/")), title, headings, problem)


class Record(NamedTuple):
    key: int  # Names one revision at one path.
    row: tuple[int, int, int]
    terms: bytes
    passages: bytes
    vector_keys: bytes  # For each passage, the hash of what is embedded, or 0 if nothing is.
    text: bytes
    facts: bytes
    labels: bytes
    links: bytes


def label(kind: int, value: str) -> int:
    """Something exact that a file can be looked up by. The lowest two bits are its kind."""
    return digest(fold(value)) & ~KIND_BITS | kind


def note_name(reference: str) -> str:
    """What a path or a link's target is matched by: its last segment, less any ".md"."""
    name = reference.rstrip("/").rpartition("/")[2]
    return name.rpartition(".")[0] if suffix_of(name) in MARKDOWN_SUFFIXES else name


def make_record(key: int, path: StorePath, author: str, modified: int, document: Document) -> Record:
    """`modified` is in seconds."""
    text = document.text
    names = dict.fromkeys((note_name(path[-1]), document.title, *document.aliases))
    lead = _BOUNDARY + b"".join(packed_terms(name) + _BOUNDARY for name in names)
    headings: dict[str, int] = {}
    terms, rows, vector_keys = [], [], []
    position = byte = 0
    for start, end, line, end_line, heading, page in document.passages:
        passage = text[start:end]
        first_byte = byte + len(text[position:start].encode())
        position, byte = end, first_byte + len(passage.encode())
        terms.append(lead + packed_terms(passage))
        lead = b""
        number = headings.setdefault(heading, len(headings))
        rows.append(_PASSAGE_ROW.pack(first_byte, byte, line, end_line, page, number, len(terms[-1]) // 8))
        vector_keys.append(vector_key(text_to_embed(document.title, heading, passage)))
    labels = _labels(path, author, document)
    flags = VERBATIM * document.is_verbatim | HAS_PROBLEM * bool(document.problem)
    return Record(
        key,
        (modified, document.day or 0, flags),
        b"".join(terms),
        b"".join(rows),
        struct.pack(f"<{len(vector_keys)}Q", *vector_keys),
        text.encode() + b"\n",
        Facts(path, document.title, list(headings), document.problem).pack(),
        struct.pack(f"<{len(labels)}Q", *labels),
        msgpack.packb(document.links, unicode_errors="replace"),
    )


def vector_key(embedded_text: str) -> int:
    return digest(embedded_text) if embedded_text else 0


def _labels(path: StorePath, author: str, document: Document) -> list[int]:
    labels = {label(AUTHOR, author), label(AUTHOR, author.partition(":")[2])}
    labels.update(label(NAME, name) for name in (note_name(path[-1]), *document.aliases))
    labels.update(label(LINK, note_name(link.target)) for link in document.links)
    for tag in set(document.tags):
        levels = tag.split("/")[:10]  # tag:a finds #a/b.
        labels.update(label(TAG, "/".join(levels[:depth])) for depth in range(1, len(levels) + 1))
    return sorted(labels)
