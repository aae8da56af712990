"""One indexed file, packed and ready to go into a segment."""

import struct
from bisect import bisect_right
from collections import Counter
from enum import IntEnum
from typing import NamedTuple
from urllib.parse import unquote

import msgpack
import numpy as np

from sharedosfs.policy.paths import StorePath, name_from_bytes, name_to_bytes
from sharedosfs.search.index.terms import digest, packed_names, packed_parts, packed_terms, simplify
from sharedosfs.text import dates
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.document import Document, text_to_embed
from sharedosfs.text.formats.markup import NOTE_SUFFIXES
from sharedosfs.text.languages import LANGUAGES, Language, Stretch, stretches_of
from sharedosfs.text.links import Link


class FileRow(NamedTuple):
    modified: int  # In seconds.
    day: int  # The note's own date, or 0.
    languages: int  # One bit for each of LANGUAGES.
    is_verbatim: bool
    has_problem: bool


class PassageRow(NamedTuple):
    start: int  # In bytes of the file's text.
    end: int
    line: int
    end_line: int
    page: int
    heading: int  # Its place in the file's `Facts.headings`.
    length: int  # In terms.
    language: int  # The main one's place in LANGUAGES.


FILE_ROW = np.dtype([(name, "<i8") for name in FileRow._fields])
PASSAGE_ROW = np.dtype([(name, "<u4") for name in PassageRow._fields])
_pack_file = struct.Struct(f"<{len(FileRow._fields)}q").pack
_pack_passage = struct.Struct(f"<{len(PassageRow._fields)}I").pack
_NUMBER_OF = {language: number for number, language in enumerate(LANGUAGES)}


class LabelKind(IntEnum):
    NAME = 0
    LINK = 1
    TAG = 2
    AUTHOR = 3
    PROPERTY = 4


KIND_BITS = 0b111


class Facts(NamedTuple):
    path: StorePath
    title: str
    headings: list[str]
    problem: str

    def pack(self) -> bytes:
        fields = (name_to_bytes("/".join(self.path)), self.title, self.headings, self.problem)
        packed: bytes = msgpack.packb(fields, unicode_errors="replace")
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> "Facts":
        path, title, headings, problem = msgpack.unpackb(packed)
        return cls(tuple(name_from_bytes(path).split("/")), title, headings, problem)


class Record(NamedTuple):
    key: int  # Names one revision at one path.
    row: bytes
    terms: bytes
    passages: bytes
    vector_keys: bytes  # For each passage, the hash of what is embedded, or 0 if nothing is.
    text: bytes
    facts: bytes
    labels: bytes
    links: bytes
    properties: bytes


def label(kind: LabelKind, value: str) -> int:
    """Something exact that a file can be looked up by. The lowest bits are its kind."""
    return digest(simplify(value)) & ~KIND_BITS | kind


def note_name(reference: str) -> str:
    """What a path or a link's target is matched by: its last segment, less any ".md" or ".org"."""
    name = reference.rstrip("/").rpartition("/")[2]
    return name.rpartition(".")[0] if suffix_of(name) in NOTE_SUFFIXES else name


def journal_name(text: str) -> str:
    """One name for a day however it is written, or "": Logseq links to 2031_03_04.md as [[Mar 4th, 2031]]."""
    return f"day:{dates.day_in(text)}" if dates.is_only_a_date(text) else ""


def names_by_path(path: StorePath) -> set[str]:
    """What a link may call a file, whatever it holds."""
    name = note_name(path[-1])
    if name == path[-1]:
        return {name}
    return {name, page_name(name), journal_name(name) if path[-2:-1] == ("journals",) else ""} - {""}


def page_name(name: str) -> str:
    """The Logseq page that a note of this name holds: `Trip___Oslo%3F` is "Trip/Oslo?"."""
    return unquote(name.replace("___", "/"))


def names_sought(link: Link) -> set[str]:
    """The names, one of which the file that a link leads to must have."""
    return {note_name(link.target), link.target, journal_name(link.target)} - {""}


def make_record(key: int, path: StorePath, author: str, modified: int, document: Document) -> Record:
    """Pack a document for the index. `modified` is in seconds."""
    text = document.text
    names = dict.fromkeys((page_name(note_name(path[-1])), document.title, *document.aliases))
    stretches = stretches_of(text or " ".join(names))
    lead = packed_names(names, stretches[0].language)
    headings: dict[str, int] = {}
    terms, rows, vector_keys = [], [], []
    position = byte = 0
    for passage in document.passages:
        own_text = text[passage.start : passage.end]
        first_byte = byte + len(text[position : passage.start].encode())
        position, byte = passage.end, first_byte + len(own_text.encode())
        own_terms, language = _analyse(own_text, passage.start, stretches)
        terms.append(lead + own_terms + packed_parts(own_text, language))
        lead = b""
        row = PassageRow(
            start=first_byte,
            end=byte,
            line=passage.line,
            end_line=passage.end_line,
            page=passage.page,
            heading=headings.setdefault(passage.heading, len(headings)),
            length=len(terms[-1]) // 8,
            language=_NUMBER_OF[language],
        )
        rows.append(_pack_passage(*row))
        vector_keys.append(vector_key(text_to_embed(document.title, passage.heading, own_text)))
    labels = _labels(path, author, document)
    file_row = FileRow(
        modified=modified,
        day=document.day or 0,
        languages=sum({1 << _NUMBER_OF[stretch.language] for stretch in stretches}),
        is_verbatim=document.is_verbatim,
        has_problem=bool(document.problem),
    )
    return Record(
        key=key,
        row=_pack_file(*file_row),
        terms=b"".join(terms),
        passages=b"".join(rows),
        vector_keys=struct.pack(f"<{len(vector_keys)}Q", *vector_keys),
        text=text.encode() + b"\n",
        facts=Facts(path, document.title, list(headings), document.problem).pack(),
        labels=struct.pack(f"<{len(labels)}Q", *labels),
        links=msgpack.packb(document.links, unicode_errors="replace"),
        properties=msgpack.packb(document.properties, unicode_errors="replace"),
    )


def vector_key(embedded_text: str) -> int:
    return digest(embedded_text) if embedded_text else 0


def _analyse(passage: str, start: int, stretches: list[Stretch]) -> tuple[bytes, Language]:
    """The terms of a passage that stands at `start` in its text, and the language of most of it."""
    if len(stretches) == 1:
        return packed_terms(passage, stretches[0].language), stretches[0].language
    first = bisect_right(stretches, start, key=lambda stretch: stretch.start) - 1
    end = bisect_right(stretches, start + len(passage), key=lambda stretch: stretch.start)
    edges = [0, *(stretch.start - start for stretch in stretches[first + 1 : end]), len(passage)]
    terms, shares = b"", Counter[Language]()
    for stretch, left, right in zip(stretches[first:end], edges, edges[1:], strict=False):
        terms += packed_terms(passage[left:right], stretch.language)
        shares[stretch.language] += right - left
    return terms, max(shares, key=shares.__getitem__)


def _labels(path: StorePath, author: str, document: Document) -> list[int]:
    names = (*names_by_path(path), *document.aliases, *document.ids)
    labels = {label(LabelKind.AUTHOR, author), label(LabelKind.AUTHOR, author.partition(":")[2])}
    labels.update(label(LabelKind.NAME, name) for name in names)
    labels.update(label(LabelKind.LINK, name) for link in document.links for name in names_sought(link))
    labels.update(label(LabelKind.PROPERTY, key) for key in document.properties)
    for tag in set(document.tags):
        levels = tag.split("/")[:10]  # tag:a finds #a/b.
        labels.update(label(LabelKind.TAG, "/".join(levels[:depth])) for depth in range(1, len(levels) + 1))
    return sorted(labels)
