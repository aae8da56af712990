"""The indexed files of one scope, numbered afresh as if no others existed.

Ranking sees only a corpus. That is what keeps hidden files out of every score and count.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from sharedosfs.policy.paths import StorePath
from sharedosfs.search.index.arrays import Array, locate, offsets, run_starts, spans
from sharedosfs.search.index.record import Facts
from sharedosfs.search.index.segment import Postings, Segment
from sharedosfs.search.index.vectors import VectorPart
from sharedosfs.text.languages import ENGLISH, LANGUAGES, Language

#: The terms that one word may have been indexed as, in the languages of a corpus.
Forms = tuple[int, ...]
#: One word, or several that must follow one another.
Phrase = tuple[Forms, ...]

_CACHED_TERMS = 200_000
_COMMON = 20_000
_KEPT_POSTINGS = 4_000_000


class Placement(NamedTuple):
    passages: Array  # Sorted, in the corpus's numbering.
    rows: Array  # Where a part has the vector of each.


class Share:
    """The files that one segment gives to a corpus."""

    def __init__(self, segment: Segment, files: Array) -> None:
        self.segment = segment
        self.files = files.astype(np.int32)
        starts = segment.first_passage[files]
        self.passage_counts = (segment.first_passage[files + 1] - starts).astype(np.int32)
        self.passages = spans(starts, self.passage_counts).astype(np.int32)
        self.is_whole = len(files) == len(segment.keys)

    @cached_property
    def lengths(self) -> Array:
        first_token = self.segment.keyword["first_token"]
        return np.diff(first_token).astype(np.int32).take(self.passages)

    @cached_property
    def languages(self) -> int:
        """One bit for each that its files are in."""
        return int(np.bitwise_or.reduce(self.segment.file_rows["languages"][self.files]))

    @cached_property
    def _places(self) -> Array:
        places = np.full(self.segment.first_passage[-1], -1, np.int32)
        places[self.passages] = np.arange(len(self.passages))
        return places

    @cached_property
    def _left_out(self) -> Array:
        return np.flatnonzero(self._places < 0).astype(self.segment.keyword["posting_passages"].dtype)

    def keep(self, passages: Array, values: Array) -> tuple[Array, Array]:
        """Drop what is outside the corpus from sorted passages, and renumber the rest within this share."""
        if self.is_whole:
            return passages.astype(np.int32), values
        start, end = passages.searchsorted(
            np.array([self.passages[0], self.passages[-1] + 1], passages.dtype)
        )
        places = self._places.take(passages[start:end])
        inside = places >= 0
        return places[inside], values[start:end][inside]

    def frequency(self, number: int) -> int:
        """How many of its passages hold the term with that number in the segment."""
        passages = self.segment.postings(number).passages
        if self.is_whole:
            return len(passages)
        if len(self._left_out) < len(passages):
            return len(passages) - len(locate(passages, self._left_out).among_wanted)
        return int(np.count_nonzero(self._places.take(passages) >= 0))

    def postings(self, places: list[list[int]]) -> Postings | None:
        """`places` has, for each word of a phrase, the numbers of its forms in the segment."""
        if not all(places):
            return None
        if len(places) == 1:
            return self._postings_of_any(places[0])
        # Look around each place where the phrase's rarest word stands.
        sizes = [sum(len(self.segment.postings(number).passages) for number in numbers) for numbers in places]
        anchor = sizes.index(min(sizes))
        holders = self._postings_of_any(places[anchor]).passages
        tokens = self.segment.keyword["tokens"]
        positions = spans(self.segment.keyword["first_token"][self.passages[holders]], self.lengths[holders])
        owners = np.repeat(holders, self.lengths[holders])
        for index in (anchor, *range(len(places))):
            standing = tokens.take(positions + (index - anchor), mode="wrap")
            matches = np.logical_or.reduce([standing == number for number in places[index]])
            positions, owners = positions[matches], owners[matches]
            if not len(positions):
                return None
        return Postings(*np.unique(owners, return_counts=True))

    def _postings_of_any(self, numbers: list[int]) -> Postings:
        found = list(map(self.segment.postings, numbers))
        passages, counts = _join(each.passages for each in found), _join(each.counts for each in found)
        if len(found) > 1:
            order = np.argsort(passages, kind="stable")  # It merges the sorted runs.
            starts = run_starts(passages := passages.take(order))
            passages, counts = (
                passages.take(starts),
                np.add.reduceat(counts.take(order), starts, dtype=np.uint16),
            )
        return Postings(*self.keep(passages, counts))


class Corpus:
    def __init__(self, keys: Array, segments: Iterable[Segment], earlier: "Corpus | None" = None) -> None:
        """Gather the files with some sorted keys. Those that no segment holds end up in `missing`.

        What an `earlier` corpus has worked out about a segment is used again if that gives the same files.
        """
        self.shares: list[Share] = []
        known = {share.segment: share for share in earlier.shares} if earlier else {}
        unclaimed = np.ones(len(keys), bool)
        for segment in segments:
            files, places = locate(keys, segment.keys)
            if len(files := files[unclaimed[places]]):
                share = known.get(segment)
                self.shares.append(
                    share if share and np.array_equal(share.files, files) else Share(segment, files)
                )
                unclaimed[places] = False
        self.missing = keys[unclaimed]
        self._first_files: list[int] = offsets([len(share.files) for share in self.shares]).tolist()
        self._first_passages: list[int] = offsets([len(share.passages) for share in self.shares]).tolist()
        self.file_count, self.passage_count = self._first_files[-1], self._first_passages[-1]
        self.first_passage = offsets(_join(share.passage_counts for share in self.shares))
        self._numbers: dict[int, dict[Share, int]] = {}  # Each term's, in the segments that have it.
        self._frequencies: dict[int, int] = {}
        self._common: dict[Phrase, tuple[Postings, int]] = {}
        self._columns: dict[str, Array] = {}
        self._paths: dict[int, StorePath] = {}
        self._placed: dict[VectorPart, Placement] = {}

    @cached_property
    def keys(self) -> Array:
        return _join(share.segment.keys[share.files] for share in self.shares)

    def column(self, name: str) -> Array:
        """One field of each file's `FileRow`."""
        if name not in self._columns:
            self._columns[name] = _join(share.segment.file_rows[name][share.files] for share in self.shares)
        return self._columns[name]

    @cached_property
    def languages(self) -> list[Language]:
        present = reduce(or_, (share.languages for share in self.shares), 0)
        return [language for number, language in enumerate(LANGUAGES) if present >> number & 1] or [ENGLISH]

    @cached_property
    def is_english(self) -> Array:
        """Whether each passage is mostly in English."""
        numbers = _join(share.segment.passage_rows["language"][share.passages] for share in self.shares)
        is_english: Array = numbers == LANGUAGES.index(ENGLISH)
        return is_english

    @cached_property
    def file_of(self) -> Array:
        return np.repeat(np.arange(self.file_count, dtype=np.int32), np.diff(self.first_passage))

    @cached_property
    def passage_lengths(self) -> Array:
        return _relative(_join(share.lengths for share in self.shares))

    @cached_property
    def file_lengths(self) -> Array:
        return _relative(_join(share.segment.token_counts[share.files] for share in self.shares))

    @cached_property
    def vector_keys(self) -> Array:
        return _join(share.segment.keyword["vector_keys"][share.passages] for share in self.shares)

    @cached_property
    def days(self) -> tuple[Array, Array]:
        """The files' own dates, sorted, with 0 for none; and which of them each file has."""
        days = np.unique(self.column("day"))
        return days, days.searchsorted(self.column("day")).astype(np.int32)

    @cached_property
    def times(self) -> Array:
        """In seconds: each file's own date, or else when it was last changed."""
        days = self.column("day")
        return np.where(days > 0, (days - date(1970, 1, 1).toordinal()) * 86400, self.column("modified"))

    @cached_property
    def paths(self) -> list[str]:
        """Every file's, joined by slashes."""
        return ["/".join(self.facts(file).path) for file in range(self.file_count)]

    def path(self, file: int) -> StorePath:
        if (path := self._paths.get(file)) is None:
            path = self._paths[file] = self.facts(file).path
        return path

    def look_up(self, terms: Iterable[int]) -> None:
        """Find terms in every segment. Many at once cost hardly more than one."""
        if unknown := [term for term in terms if term not in self._numbers]:
            self._numbers |= {term: {} for term in unknown}
            wanted = np.array(unknown, np.uint64)
            for share in self.shares:
                found, numbers = locate(share.segment.keyword["terms"], wanted)
                for index, number in zip(found.tolist(), numbers.tolist(), strict=True):
                    self._numbers[unknown[index]][share] = number

    def forget_terms(self) -> None:
        """Between queries, so that what is remembered of terms stays small."""
        if len(self._numbers) * len(self.shares) > _CACHED_TERMS:
            self._numbers, self._frequencies = {}, {}

    def holds(self, term: int) -> bool:
        self.look_up((term,))
        return any(share.is_whole or share.frequency(number) for share, number in self._numbers[term].items())

    def frequency(self, term: int) -> int:
        """How many passages hold a term."""
        if term not in self._frequencies:
            self.look_up((term,))
            self._frequencies[term] = sum(
                share.frequency(number) for share, number in self._numbers[term].items()
            )
        return self._frequencies[term]

    def terms_present(self, terms: Array) -> list[int]:
        """Those of many terms that some passage holds."""
        indexed = _join(locate(share.segment.keyword["terms"], terms).among_wanted for share in self.shares)
        return [term for term in terms[np.unique(indexed)].tolist() if self.holds(term)]

    def files_with(self, keys: Array) -> Array:
        """The number of the file with each of some sorted keys, or -1."""
        files = np.full(len(keys), -1, np.int32)
        found, places = locate(keys, self.keys)
        files[places] = found
        return files

    def file(self, file: int) -> tuple[Segment, int]:
        index = bisect_right(self._first_files, file) - 1
        return self.shares[index].segment, self.shares[index].files.item(file - self._first_files[index])

    def passage(self, passage: int) -> tuple[Segment, int]:
        index = bisect_right(self._first_passages, passage) - 1
        return self.shares[index].segment, self.shares[index].passages.item(
            passage - self._first_passages[index]
        )

    def facts(self, file: int) -> Facts:
        segment, number = self.file(file)
        return segment.facts(number)

    def passage_text(self, passage: int) -> str:
        segment, number = self.passage(passage)
        _, file = self.file(self.file_of.item(passage))
        return segment.passage_text(file, number)

    def passages_of(self, files: Array) -> Array:
        return spans(self.first_passage[files], self.first_passage[files + 1] - self.first_passage[files])

    def postings(self, phrase: Phrase) -> Postings:
        self.look_up(term for forms in phrase for term in forms)
        words = [list(filter(None, map(self._numbers.get, forms))) for forms in phrase]
        found = [
            (each, first)
            for share, first in self._numbered()
            if (each := share.postings([[form[share] for form in word if share in form] for word in words]))
        ]
        return Postings(
            _join(each.passages + first for each, first in found), _join(each.counts for each, _ in found)
        )

    def occurrences(self, phrase: Phrase) -> tuple[Postings, int]:
        """Where a phrase stands, and in how many files. Common words are dear to gather, so they are kept."""
        if (found := self._common.pop(phrase, None)) is None:
            postings = self.postings(phrase)
            found = postings, len(run_starts(self.file_of.take(postings.passages)))
        if len(found[0].passages) > _COMMON:
            self._common[phrase] = found
            while sum(len(each.passages) for each, _ in self._common.values()) > _KEPT_POSTINGS:
                del self._common[next(iter(self._common))]
        return found

    def files_holding(self, phrase: Phrase) -> Array:
        """A file is named once for each passage that holds the phrase."""
        return self.file_of.take(self.postings(phrase).passages)

    def files_labelled(self, label: int) -> Array:
        numbered = zip(self.shares, self._first_files, strict=False)
        return _join(
            locate(share.files, share.segment.files_labelled(label)).among_ordered + first
            for share, first in numbered
        )

    def terms(self, passages: Array) -> tuple[Array, Array]:
        """The terms of some sorted passages, end to end, and how many each passage has."""
        streams, counts = [], []
        edges = np.searchsorted(passages, self._first_passages).tolist()
        for index, (share, first) in enumerate(self._numbered()):
            if len(own := passages[edges[index] : edges[index + 1]] - first):
                arrays = share.segment.keyword
                counts.append(share.lengths[own])
                places = spans(arrays["first_token"].take(share.passages.take(own)), counts[-1])
                streams.append(arrays["terms"].take(arrays["tokens"].take(places)))
        return _join(streams), _join(counts)

    def place(self, parts: Mapping[Segment, Sequence[VectorPart]]) -> dict[VectorPart, Placement]:
        """For each part, the corpus's passages that it has vectors for, and their rows in it."""
        placed = {}
        for share, first in self._numbered():
            for part in parts.get(share.segment, ()):
                if part in self._placed:
                    placed[part] = self._placed[part]
                else:
                    passages, rows = share.keep(part.passages, np.arange(len(part.passages), dtype=np.int32))
                    placed[part] = Placement(passages + first, rows)
        self._placed = placed
        return {part: found for part, found in placed.items() if len(found.passages)}

    def _numbered(self) -> Iterator[tuple[Share, int]]:
        return zip(self.shares, self._first_passages, strict=False)


def _join(arrays: Iterable[Array]) -> Array:
    pieces = list(arrays)
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces) if pieces else np.empty(0, np.int64)


def _relative(lengths: Array) -> Array:
    relative: Array = np.multiply(lengths, len(lengths) / max(int(lengths.sum()), 1), dtype=np.float32)
    return relative
