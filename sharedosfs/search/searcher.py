"""Answering from the published indexes, after catching up with whatever they do not hold yet."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from sharedosfs.platform.processes import release_freed_memory
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.search.index.arrays import Array
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.directory import DamagedIndexError
from sharedosfs.search.index.entry_records import read_links_record, read_record
from sharedosfs.search.index.hnsw import GraphFolder
from sharedosfs.search.index.published import IndexReader
from sharedosfs.search.index.record import LabelKind, Record, label, note_name
from sharedosfs.search.index.scope import Scope
from sharedosfs.search.index.segment import Segment
from sharedosfs.search.index.selection import MEMORY_BIT, Selection
from sharedosfs.search.query import matcher
from sharedosfs.search.query.example import Example
from sharedosfs.search.query.graph import Edge, Graph
from sharedosfs.search.query.link_targets import Vault, vault_around
from sharedosfs.search.query.moves import BrokenLink, PlannedMove
from sharedosfs.search.query.nearest import ScopeGraphs
from sharedosfs.search.query.parser import chunks_of, parse_query
from sharedosfs.search.query.ranker import Found, Parts, Ranker
from sharedosfs.search.resources import Resources
from sharedosfs.store.records import FILE
from sharedosfs.text.document import is_slow_to_read, may_hold_links
from sharedosfs.text.formats.office import SOFT_HYPHEN

if TYPE_CHECKING:
    from sharedosfs.search.git.commits import CommitHit, CommitSearch

# How much a search does by itself before it answers with `pending`.
_CATCH_UP_FILES = 2_500
_CATCH_UP_FILES_OF_MANY = 200
_CATCH_UP_BYTES = 8 * 2**20
_CATCH_UP_SECONDS = 5.0
_CACHED_SCOPES = 16
_CACHED_FILES = 250_000

_Answer = TypeVar("_Answer")


class Links(NamedTuple):
    outgoing: list[Edge]
    incoming: list[Edge]
    pending: int  # Files that are not read yet.


class Breakage(NamedTuple):
    links: list[BrokenLink]
    pending: int  # Files whose links are not known.


class Extracted(NamedTuple):
    """What the index has read of a PDF or an office document."""

    key: int
    text: bytes
    is_whole: bool


class _Covered:
    """One scope with the corpus that answers for it."""

    def __init__(self, resources: Resources, selection: Selection, graphs: GraphFolder) -> None:
        self.scope = Scope(resources.store, selection)
        self.graphs = ScopeGraphs(resources.store, graphs, selection.access)
        self.segments: list[Segment] | None = None
        self.unpublished: Segment | None = None  # Files that this process read for itself.
        self.ranker = Ranker(resources, Corpus(np.empty(0, np.uint64), ()))

    def file_at(self, path: StorePath) -> int | None:
        if (key := self.scope.key_at(path)) is None:
            return None
        files = np.flatnonzero(self.ranker.corpus.keys == np.uint64(key))
        return int(files[0]) if len(files) else None


class Searcher:
    """Answers searches, links and greps for any scope, from any thread."""

    def __init__(self, resources: Resources) -> None:
        #: Set when an answer needed work that the indexes should have held.
        self.is_behind = False
        self._resources = resources
        self._readers = [IndexReader(directory) for directory in resources.directories.values()]
        self._graphs = GraphFolder(resources.store.state)
        self._covered: dict[Selection, _Covered] = {}
        self._commits: CommitSearch | None = None
        self._has_built_much = False
        self._lock = threading.Lock()

    def search(self, selection: Selection, text: str, mode: str, limit: int) -> Found:
        query = parse_query(text, datetime.now().astimezone())
        # The model is the slowest part, so it starts before anything else.
        if mode != "keyword" and query.has_words and (embedder := self._resources.loaded_embedder):
            embedder.read_query(chunks_of(query.text))
        examples = [example for name in query.like if (example := self._example(selection, name))]

        def answer(covered: _Covered, parts_of: Callable[[str], Parts]) -> Found:
            found = covered.ranker.search(query, mode, limit, parts_of, examples)
            if len(examples) < len(query.like):
                found = found._replace(hits=[], notice="like: names no file that can be searched")
            self.is_behind |= covered.ranker.has_own_vectors or found.pending > 0
            return found

        return self._answer(selection, answer)

    def links(self, selection: Selection, path: StorePath) -> Links:
        def answer(covered: _Covered, _: object) -> Links:
            graph, file = Graph(covered.ranker.corpus, self._vault_around), covered.file_at(path)
            return Links(
                outgoing=[] if file is None else graph.edges_from(file),
                incoming=[] if file is None else graph.edges_to(file),
                pending=len(graph.corpus.missing),
            )

        return self._answer(selection, answer)

    def broken_by(
        self, selection: Selection, source: StorePath, target: StorePath, *, read_all: bool
    ) -> Breakage:
        """The links that a move would break. Without `read_all`, no more is read than for a search."""

        def answer(covered: _Covered, _: object) -> Breakage:
            corpus = covered.ranker.corpus
            unread = (
                read_links_record(self._resources.store, key, entry)
                for key, entry in covered.scope.entries(corpus.missing)
                if read_all or not may_hold_links(entry.path[-1])
            )
            segments = [share.segment for share in corpus.shares]
            while records := list(islice(unread, _CATCH_UP_FILES_OF_MANY)):
                segments.append(Segment.build(records))
            corpus = Corpus(covered.scope.keys(), segments) if len(corpus.missing) else corpus
            files = np.flatnonzero(np.isin(corpus.keys, covered.scope.keys_within(source))).tolist()
            move = PlannedMove(Graph(corpus, self._vault_around), set(files), source, target)
            return Breakage(move.broken_links(), pending=len(corpus.missing))

        return self._answer(selection, answer)

    def may_match(self, selection: Selection, pattern: matcher.Pattern) -> list[StorePath]:
        """The files in scope, less those whose indexed text shows that they cannot match."""

        def answer(covered: _Covered, _: object) -> list[StorePath]:
            corpus = covered.ranker.corpus
            matching = np.fromiter(matcher.candidates(corpus, pattern), np.uint64)
            return sorted(covered.scope.paths(np.union1d(corpus.missing, matching)))

        return self._answer(selection, answer)

    def extracted(self, selection: Selection, path: StorePath) -> Extracted | None:
        """A file's indexed text, or None if it has not been read yet."""

        def answer(covered: _Covered, _: object) -> Extracted | None:
            if (file := covered.file_at(path)) is None:
                return None
            segment, number = covered.ranker.corpus.file(file)
            return Extracted(
                key=segment.keys.item(number),
                text=segment.file_text(number).replace(SOFT_HYPHEN.encode(), b""),
                is_whole=not segment.file_rows["has_problem"][number],
            )

        return self._answer(selection, answer)

    def commits(
        self, repositories: list[StorePath], text: str, mode: str, limit: int
    ) -> tuple[list["CommitHit"], Found]:
        from sharedosfs.search.git.commits import CommitSearch

        with self._lock:
            if not self._commits or self._commits.state != CommitSearch.state_of(
                self._resources, repositories
            ):
                self._commits = CommitSearch(self._resources, repositories)
            answer = self._commits.search(parse_query(text, datetime.now().astimezone()), mode, limit)
            self.is_behind |= self._commits.is_behind
            return answer

    def _vault_around(self, folder: StorePath) -> Vault:
        with self._resources.store.read() as catalog:
            return vault_around(catalog, folder)

    def _example(self, selection: Selection, name: str) -> Example | None:
        """The file that `like:` names: by its path from the top or the folder searched, or by its name."""
        written = tuple(part for part in name.split("/") if part)
        paths = [
            (*start, *written[:-1], written[-1] + suffix)
            for start in (((), selection.folder) if written else ())
            for suffix in ("", ".md")
        ]

        def within_folder(covered: _Covered, _: object) -> Example | None:
            corpus = covered.ranker.corpus
            files = [file for file in map(covered.file_at, paths) if file is not None]
            if not files and len(written) == 1:
                named = corpus.files_labelled(label(LabelKind.NAME, note_name(name)))
                files = sorted(named.tolist(), key=corpus.path)
            return Example.of(corpus, files[0]) if files else None

        for path in (path for path in paths if len(path) > 1 and not is_within(path, selection.folder)):
            with self._resources.store.read() as catalog:
                is_file = (entry := catalog.entry(path)) is not None and entry.kind == FILE
            if is_file and (example := self._answer(selection._replace(folder=path), within_folder)):
                return example
        return self._answer(selection, within_folder)

    def _answer(
        self, selection: Selection, answer: Callable[[_Covered, Callable[[str], Parts]], _Answer]
    ) -> _Answer:
        with self._lock:
            self._resources.searches_running += 1
            self._has_built_much = False
            try:
                while True:
                    try:
                        return answer(*self._catch_up(selection))
                    except DamagedIndexError as error:
                        for reader in self._readers:
                            reader.discard(error)
                        self._covered.clear()
            finally:
                self._resources.searches_running -= 1
                if self._has_built_much:
                    release_freed_memory()
                # Without a model a mount is to stay small. The pages remain in the kernel's cache.
                for reader in () if self._resources.loaded_embedder else self._readers:
                    reader.release_pages()

    def _catch_up(self, selection: Selection) -> tuple[_Covered, Callable[[str], Parts]]:
        covered = self._covered.pop(selection, None) or _Covered(self._resources, selection, self._graphs)
        published_indexes = [reader.published() for reader in self._readers]
        segments = [segment for published in published_indexes for segment in published.parts]
        if covered.scope.refresh() or segments != covered.segments:
            keys = covered.scope.keys()
            corpus = Corpus(keys, segments, covered.ranker.corpus)
            if selection.action != "grep" or covered.scope.overlay.files:
                covered.unpublished = self._read_ahead(covered, corpus.missing)
            self.is_behind |= len(corpus.missing) > 0
            if covered.unpublished:
                corpus = Corpus(keys, [*segments, covered.unpublished], corpus)
            self._has_built_much = len(keys) > _CACHED_FILES
            covered.segments, covered.ranker = segments, Ranker(self._resources, corpus, covered.graphs)
        self._covered[selection] = covered
        self._forget_old_scopes()

        def parts_of(identity: str) -> Parts:
            usable = (published for published in published_indexes if published.model == identity)
            return {segment: parts for published in usable for segment, parts in published.parts.items()}

        return covered, parts_of

    def _forget_old_scopes(self) -> None:
        """The latest scope that is over the limit by itself is kept too: it is the dearest to gather."""
        room, has_giant = _CACHED_FILES, False
        for age, (selection, covered) in enumerate(reversed([*self._covered.items()])):
            count = covered.ranker.corpus.file_count + len(covered.ranker.corpus.missing)
            if count > _CACHED_FILES and not has_giant:
                has_giant = True
            elif count > room or age >= _CACHED_SCOPES:
                del self._covered[selection]
            else:
                room -= count

    def _read_ahead(self, covered: _Covered, missing: Array) -> Segment | None:
        """Index the newest of the files that no published segment holds, memory first."""
        is_memory = (missing & np.uint64(MEMORY_BIT)) != 0
        earlier = covered.unpublished
        have = {key: file for file, key in enumerate(earlier.keys.tolist())} if earlier else {}
        records: list[Record] = []
        deadline, room = time.monotonic() + _CATCH_UP_SECONDS, _CATCH_UP_BYTES
        for keys in (missing[is_memory], missing[~is_memory]):
            wanted = set((keys if len(keys) <= _CATCH_UP_FILES else keys[-_CATCH_UP_FILES_OF_MANY:]).tolist())
            if earlier:
                records += (earlier.record(have[key]) for key in wanted & have.keys())
            for key, entry in sorted(
                covered.scope.entries(np.array(sorted(wanted - have.keys()), np.uint64)), reverse=True
            ):
                if room < 0 or time.monotonic() > deadline:
                    break
                if key & MEMORY_BIT or not is_slow_to_read(entry.path[-1], entry.size):
                    with suppress(OSError):
                        records.append(read_record(self._resources.store, key, entry))
                        room -= len(records[-1].text)
        return Segment.build(records) if records else None
