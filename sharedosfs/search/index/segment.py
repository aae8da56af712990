"""A segment: some files' text, terms, postings and links, as arrays that never change.

Files and passages are numbered within their segment. Nothing here says whether a file still exists or
who may see it: a reader uses only the files whose keys it took from the catalog.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgpack
import numpy as np

from sharedosfs.search.index.arrays import Array, ArrayFile, Arrays, offsets, run_starts
from sharedosfs.search.index.record import FILE_ROW, PASSAGE_ROW, Facts, PassageRow, Record
from sharedosfs.text.document import text_to_embed
from sharedosfs.text.links import Link, LinkKind


class Postings(NamedTuple):
    passages: Array  # Sorted.
    counts: Array  # How often each holds what was looked up.


class Segment:
    def __init__(self, name: str, keyword: Arrays, graph: Arrays) -> None:
        self.name = name
        self.keyword = keyword
        self.graph = graph
        self.keys = keyword["keys"]

    @classmethod
    def build(cls, records: Sequence[Record]) -> "Segment":
        """An unnamed segment in memory."""
        passages = np.frombuffer(b"".join(record.passages for record in records), "u1")
        lengths = passages.view(PASSAGE_ROW)["length"]
        keyword = {
            "keys": np.array([record.key for record in records], "<u8"),
            "files": np.frombuffer(b"".join(record.row for record in records), "u1"),
            "passages": passages,
            "first_token": offsets(lengths),
            **_postings(np.frombuffer(b"".join(record.terms for record in records), "<u8"), lengths),
            **_column("vector_keys", "<u8", [record.vector_keys for record in records]),
            **_column("text", "u1", [record.text for record in records]),
            **_column("facts", "u1", [record.facts for record in records]),
        }
        graph = {
            **_labels([record.labels for record in records]),
            **_column("links", "u1", [record.links for record in records]),
            **_column("properties", "u1", [record.properties for record in records]),
        }
        return cls("", keyword, graph)

    @cached_property
    def file_rows(self) -> Array:
        return self.keyword["files"].view(FILE_ROW)

    @cached_property
    def passage_rows(self) -> Array:
        return self.keyword["passages"].view(PASSAGE_ROW)

    @cached_property
    def first_passage(self) -> Array:
        return self.keyword["vector_keys.starts"]

    @cached_property
    def token_counts(self) -> Array:
        """How many terms each file has."""
        return np.diff(self.keyword["first_token"][self.first_passage])

    def record(self, file: int) -> Record:
        first, end = self.first_passage[file : file + 2]
        tokens = self.keyword["tokens"][self.keyword["first_token"][first] : self.keyword["first_token"][end]]
        return Record(
            key=int(self.keys[file]),
            row=self.file_rows[file].tobytes(),
            terms=self.keyword["terms"][tokens].tobytes(),
            passages=self.passage_rows[first:end].tobytes(),
            vector_keys=_cell(self.keyword, "vector_keys", file).tobytes(),
            text=_cell(self.keyword, "text", file).tobytes(),
            facts=_cell(self.keyword, "facts", file).tobytes(),
            labels=_cell(self.graph, "labels", file).tobytes(),
            links=_cell(self.graph, "links", file).tobytes(),
            properties=_cell(self.graph, "properties", file).tobytes(),
        )

    def facts(self, file: int) -> Facts:
        return Facts.unpack(_cell(self.keyword, "facts", file).tobytes())

    def labels(self, file: int) -> Array:
        return _cell(self.graph, "labels", file)

    def links(self, file: int) -> list[Link]:
        links = msgpack.unpackb(_cell(self.graph, "links", file).tobytes())
        return [Link(target, line, LinkKind(kind)) for target, line, kind in links]

    def properties(self, file: int) -> dict[str, list[str]]:
        return dict(msgpack.unpackb(_cell(self.graph, "properties", file).tobytes()))

    def files_labelled(self, label: int) -> Array:
        ordered, sought = self.graph["sorted_labels"], np.uint64(label)
        return self.graph["labelled_files"][
            ordered.searchsorted(sought) : ordered.searchsorted(sought, "right")
        ]

    def passage_text(self, file: int, passage: int) -> str:
        start, row = self.keyword["text.starts"].item(file), self.passage_row(passage)
        return self._text(start + row.start, start + row.end).decode()

    def file_text(self, file: int) -> bytes:
        return self._text(*self.keyword["text.starts"][file : file + 2].tolist())

    def passage_row(self, passage: int) -> PassageRow:
        return PassageRow._make(self.passage_rows.item(passage))

    def _text(self, start: int, end: int) -> bytes:
        if isinstance(self.keyword, ArrayFile):
            return self.keyword.read("text", start, end)
        return self.keyword["text"][start:end].tobytes()

    def text_to_embed(self, passage: int) -> str:
        file = int(np.searchsorted(self.first_passage, passage, "right")) - 1
        facts = self.facts(file)
        heading = facts.headings[self.passage_row(passage).heading]
        return text_to_embed(facts.title, heading, self.passage_text(file, passage))

    def postings(self, number: int) -> Postings:
        start, end = self.keyword["first_posting"][number : number + 2].tolist()
        return Postings(
            self.keyword["posting_passages"][start:end], self.keyword["posting_counts"][start:end]
        )


def _postings(stream: Array, lengths: Array) -> dict[str, Array]:
    ordered = np.sort(stream)
    terms = ordered[run_starts(ordered)]
    del ordered
    tokens = _places(terms, stream)
    pairs = tokens.astype("<u8")
    pairs <<= 32
    pairs |= np.repeat(np.arange(len(lengths), dtype="<u4"), lengths)
    pairs.sort()
    starts = run_starts(pairs)
    counts = np.diff(starts, append=len(pairs)).clip(max=255).astype("u1")
    pairs = pairs[starts]
    return {
        "terms": terms,
        "tokens": tokens.astype("<u2") if len(terms) <= 2**16 else tokens,
        "first_posting": np.searchsorted(pairs, np.arange(len(terms) + 1, dtype="<u8") << 32).astype("<u4"),
        "posting_passages": pairs.astype("<u2" if len(lengths) < 2**16 else "<u4"),
        "posting_counts": counts,
    }


def _places(terms: Array, stream: Array) -> Array:
    """Where each of many hashes stands in sorted `terms`. Its top bits nearly always tell at once."""
    shift = np.uint64(64 - min(len(terms).bit_length() + 5, 22))
    by_top_bits = np.zeros(2 ** (64 - int(shift)), "<u4")
    by_top_bits[terms >> shift] = np.arange(len(terms))
    places = by_top_bits.take((stream >> shift).view("<i8"))
    wrong = np.flatnonzero(terms.take(places) != stream)
    places[wrong] = np.searchsorted(terms, stream[wrong])
    return places


def _labels(cells: list[bytes]) -> dict[str, Array]:
    """Each file's labels, and each label's files."""
    arrays = _column("labels", "<u8", cells)
    order = np.argsort(arrays["labels"], kind="stable")
    files = np.repeat(np.arange(len(cells), dtype="<i4"), np.diff(arrays["labels.starts"]))
    return arrays | {"sorted_labels": arrays["labels"][order], "labelled_files": files[order]}


def _column(name: str, kind: str, cells: list[bytes]) -> dict[str, Array]:
    """Each file's run of values, end to end."""
    starts = offsets([len(cell) for cell in cells]) // np.dtype(kind).itemsize
    return {name: np.frombuffer(b"".join(cells), kind), f"{name}.starts": starts}


def _cell(arrays: Arrays, name: str, file: int) -> Array:
    start, end = arrays[f"{name}.starts"][file : file + 2].tolist()
    return arrays[name][start:end]
