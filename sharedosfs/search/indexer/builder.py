"""Bringing one index up to date, a short step at a time. Each step ends with a publish.

There is no journal. A step compares the catalog with the keys that the segments hold, so whichever
process takes the lock next carries on from wherever the last one died.
"""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from sharedosfs.policy.paths import StorePath
from sharedosfs.search.embedding.embedder import Embedder
from sharedosfs.search.embedding.model import ModelError
from sharedosfs.search.index.arrays import Array, Arrays, locate, write_arrays
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.directory import DOCUMENTS, MEMORY, DamagedIndexError, Manifest
from sharedosfs.search.index.entry_records import read_record
from sharedosfs.search.index.hnsw import GraphFolder
from sharedosfs.search.index.listing import LISTING_FILE
from sharedosfs.search.index.obsidian import VaultFilter
from sharedosfs.search.index.published import IndexReader, PublishedIndex
from sharedosfs.search.index.record import Facts, Record
from sharedosfs.search.index.scope import Scope
from sharedosfs.search.index.segment import Segment
from sharedosfs.search.index.selection import Selection
from sharedosfs.search.index.vectors import VectorPart, known_vectors
from sharedosfs.search.query.meaning import Meanings
from sharedosfs.search.resources import Resources
from sharedosfs.store.content.space import SPARE_BYTES, require_room
from sharedosfs.text.document import is_slow_to_read

_STEP_SECONDS = 2.0
_STEP_TERMS = 170_000
_MERGE_WIDTH = 4
_SMALLEST_TIER = 2_500  # Sizes are in terms. A merge holds some 60 bytes for each.
_LARGEST_STEP = 750_000
# An eighth of the index, within these bounds. Memory is merged inside a mount, which must stay small.
_LARGEST_SEGMENT = {MEMORY: (750_000, 3_200_000), DOCUMENTS: (3_200_000, 6_400_000)}
_LEAST_LIVE_SHARE = 0.6


@dataclass(frozen=True)
class Progress:
    role: str
    files: int
    files_indexed: int  # By keyword.
    passages: int  # Of those files.
    passages_embedded: int
    pending: int  # Files that lack keywords or, given a model, vectors.
    files_not_english: int


class Builder:
    """Keeps one index. `step`, `purge` and `clear` are for the holder of its lock."""

    def __init__(
        self, resources: Resources, role: str, pause: Callable[[], None] = lambda: None, threads: int = 1
    ) -> None:
        """`pause` is called between small pieces of work. It may sleep, or raise to abandon the step."""
        self.role = role
        self.directory = resources.directories[role]
        self.reader = IndexReader(self.directory)
        self._resources, self._pause, self._threads = resources, pause, threads
        self._scope = Scope(resources.store, Selection(ignored=resources.ignored, role=role))
        self._published = PublishedIndex(parts={}, model="", is_whole=True)
        self._corpus = Corpus(np.empty(0, np.uint64), ())
        self._batch = 32
        self._erased = resources.store.state / f"{role}.erased"

    def step(self, *, vectors: bool = True, may_finish: bool = True) -> bool:
        """Do a few seconds of indexing. Returns whether there may be more to do."""
        try:
            circumstances = self._resources.circumstances(self.role)
            if self._resources.last_erasure() != (
                self._erased.read_bytes() if self._erased.exists() else b""
            ):
                self.purge()
                return True
            self._look()
            self._list_files()
            has_added = self._add_files()
            if has_added and len(self._corpus.missing):
                self._merge(keep_dead=True)
                return True
            has_merged = self._merge(keep_dead=False)
            has_embedded = vectors and self._add_vectors()
            if has_added or has_merged or has_embedded:
                return True
            if not self._published.is_whole:
                self._publish(self._published.manifest())
                return True
            if vectors and may_finish and not len(self._corpus.missing):
                self._resources.mark_complete(self.role, self._scope.seq, circumstances)
            return bool(len(self._corpus.missing))
        except DamagedIndexError as error:
            self.reader.discard(error)
            return True
        finally:
            self.reader.release_pages()

    def purge(self) -> None:
        """Rewrite every segment that holds a file which is no longer current."""
        erasure = self._resources.last_erasure()
        self.reader.verify()
        self._look()
        whole = {share.segment for share in self._corpus.shares if share.is_whole}
        for segment in [segment for segment in self._published.parts if segment not in whole]:
            self._replace([segment], spare=0)  # The owner must be able to erase on a full disk.
        if self.directory.top.exists():
            self._publish(self._published.manifest())
        self._drop_shortcuts()
        self._erased.write_bytes(erasure)

    def clear(self) -> None:
        self._drop_shortcuts()
        self._publish(Manifest())

    def progress(self) -> Progress:
        self._look()
        corpus, identity = self._corpus, self._resources.model_identity()
        lacking = self._lacking(identity)
        unfinished = len(np.unique(corpus.file_of[lacking])) if identity else 0
        passages = int(np.count_nonzero(corpus.vector_keys))
        english = np.bincount(corpus.file_of, corpus.is_english, corpus.file_count)
        return Progress(
            role=self.role,
            files=self._scope.count,
            files_indexed=corpus.file_count,
            passages=passages,
            passages_embedded=passages - len(lacking),
            pending=len(corpus.missing) + unfinished,
            files_not_english=int(np.count_nonzero(2 * english < np.diff(corpus.first_passage))),
        )

    def vault_filters(self) -> dict[StorePath, VaultFilter]:
        self._look()
        return self._scope.vault_filters

    def troubled_files(self) -> list[Facts]:
        self._look()
        return sorted(map(self._corpus.facts, np.flatnonzero(self._corpus.column("has_problem")).tolist()))

    def _look(self) -> None:
        self._resources.store.engine.catch_up()
        if (ignored := self._resources.ignored) != self._scope.selection.ignored:
            self._scope = Scope(self._resources.store, Selection(ignored=ignored, role=self.role))
        self._scope.refresh(self._pause)
        self._published = self.reader.published()
        self._corpus = Corpus(self._scope.keys(), self._published.parts, self._corpus)

    def _publish(self, manifest: Manifest) -> None:
        self.directory.publish(manifest)
        self._look()

    def _list_files(self) -> None:
        """Keep a large store's listing recent enough that catching up from it is quick."""
        many = self._resources.settings.many_files
        if self.role != DOCUMENTS or self._scope.count <= many:
            return
        if self._scope.changes_since_listing() > many:
            require_room(self._resources.store.state, SPARE_BYTES)
            self._scope.publish_listing()
            self._look()

    def _drop_shortcuts(self) -> None:
        """The listing and the graphs are made again from what is current."""
        if self.role == DOCUMENTS:
            (self._resources.store.state / LISTING_FILE).unlink(missing_ok=True)
            GraphFolder(self._resources.store.state).clear()

    def _add_files(self) -> bool:
        records: list[Record] = []
        slow = []
        deadline, terms = time.monotonic() + _STEP_SECONDS, 0
        room = max(_STEP_TERMS, min(self._scope.count * 10, _LARGEST_STEP))
        # In the order of their paths, so that a search of one folder touches few segments.
        for key, entry in self._scope.entries(self._corpus.missing):
            if is_slow_to_read(entry.path[-1], entry.size):
                slow.append((key, entry))
                continue
            self._pause()
            records.append(read_record(self._resources.store, key, entry))
            if (terms := terms + len(records[-1].terms) // 8) > room or time.monotonic() > deadline:
                break
        for key, entry in () if records else slow:
            self._pause()
            records.append(read_record(self._resources.store, key, entry))
            if time.monotonic() > deadline:
                break
        if records:
            self._replace([], records)
        return bool(records)

    def _merge(self, *, keep_dead: bool) -> bool:
        """Do one merge that is due. `keep_dead` leaves old vectors for a renamed file to use."""
        live = {
            share.segment: int(share.segment.token_counts[share.files].sum()) for share in self._corpus.shares
        }
        if not keep_dead:
            for segment in self._published.parts:
                if live.get(segment, 0) < _LEAST_LIVE_SHARE * segment.token_counts.sum():
                    self._replace(list({segment} | (self._published.parts.keys() - live.keys())))
                    return True
        largest = np.clip(sum(live.values()) // 8, *_LARGEST_SEGMENT[self.role])
        tiers: dict[int, list[Segment]] = {}
        for segment in sorted(live, key=live.__getitem__):
            tier = tiers.setdefault(int(math.log(max(live[segment] / _SMALLEST_TIER, 1), _MERGE_WIDTH)), [])
            tier.append(segment)
            fitting = bisect_right(list(accumulate(map(live.__getitem__, tier))), largest)
            if len(tier) == _MERGE_WIDTH and fitting > 1:
                self._replace(tier[:fitting])
                return True
        return False

    def _replace(self, old: Sequence[Segment], new: Sequence[Record] = (), spare: int = SPARE_BYTES) -> None:
        """Publish one segment of `new` and what still lives in `old`, with every vector already known."""
        records = list(new)
        for share in self._corpus.shares:
            for file in share.files.tolist() if share.segment in old else ():
                self._pause()
                records.append(share.segment.record(file))
        manifest = self._published.manifest()
        for segment in old:
            manifest.segments.pop(segment.name, None)
        if records:
            segment = Segment.build(records)
            del records
            passages, matrix = known_vectors(segment.keyword["vector_keys"], self._published.parts.items())
            parts = [VectorPart.build(passages, matrix)] if len(passages) else []
            self._require_room([segment.keyword, segment.graph, *(part.arrays for part in parts)], spare)
            name = self._write("keyword", segment.keyword)
            self._write("graph", segment.graph, name)
            manifest.segments[name] = [self._write("vector", part.arrays) for part in parts]
        self._publish(manifest)

    def _lacking(self, identity: str) -> Array:
        parts = self._published.parts if self._published.model == identity else {}
        return Meanings(self._corpus, self._corpus.place(parts)).lacking

    def _add_vectors(self) -> bool:
        identity = self._resources.model_identity()
        if not identity or not len(self._lacking(identity)):
            return False
        try:
            embedder = self._resources.embedder()
        except ModelError:
            return False
        if self._published.model != embedder.identity:
            self._publish(
                Manifest({segment.name: [] for segment in self._published.parts}, embedder.identity)
            )
        corpus, lacking = self._corpus, self._lacking(embedder.identity)
        started = time.monotonic()
        newest = lacking[
            np.argsort(-corpus.column("modified")[corpus.file_of[lacking]], kind="stable")[: self._batch]
        ]
        keys, firsts = np.unique(corpus.vector_keys[newest], return_index=True)
        if not len(keys):
            return True
        matrix = self._vectors_for(embedder, keys, newest[firsts])
        pace = _STEP_SECONDS * 2 / max(time.monotonic() - started, 0.01)
        self._batch = int(min(max(len(newest) * min(pace, 4), 16), 20_000))
        self._publish_vectors(lacking, keys, matrix)
        return True

    def _vectors_for(self, embedder: Embedder, keys: Array, passages: Array) -> Array:
        def embed(index: int) -> Array:
            self._pause()
            segment, passage = self._corpus.passage(passages.item(index))
            return self._resources.embed(embedder, keys.item(index), segment.text_to_embed(passage))

        matrix = np.zeros((len(keys), embedder.dimensions), np.int8)
        known, vectors = known_vectors(keys, self._published.parts.items())
        if len(known):
            matrix[known] = vectors
        unknown = np.setdiff1d(np.arange(len(keys)), known).tolist()
        names = {f"{embedder.identity}:{keys.item(index):x}".encode(): index for index in unknown}
        shared = self._resources.store.shared_vectors
        for name, vector in shared.get_many(list(names)).items():
            if len(vector) == embedder.dimensions:
                matrix[names.pop(name)] = np.frombuffer(vector, np.int8)
        if names:
            with ThreadPoolExecutor(self._threads) as pool:
                matrix[list(names.values())] = list(pool.map(embed, names.values()))
            shared.put_many({name: matrix[index].tobytes() for name, index in names.items()})
        return matrix

    def _publish_vectors(self, lacking: Array, keys: Array, matrix: Array) -> None:
        found, rows = locate(keys, self._corpus.vector_keys[lacking])
        gains: dict[Segment, list[tuple[int, int]]] = {}
        for passage, row in zip(lacking[found].tolist(), rows.tolist(), strict=True):
            segment, number = self._corpus.passage(passage)
            gains.setdefault(segment, []).append((number, row))
        manifest = self._published.manifest()
        for segment, pairs in gains.items():
            passages, vectors = np.array([number for number, _ in pairs]), matrix[[row for _, row in pairs]]
            parts = list(self._published.parts[segment])
            held = len(passages) + sum(len(part.passages) for part in parts)
            is_complete = held == np.count_nonzero(segment.keyword["vector_keys"])
            # Parts halve in size down the list, so each vector is rewritten only a few times.
            while parts and (is_complete or len(parts[-1].passages) <= 2 * len(passages)):
                part = parts.pop()
                passages = np.concatenate((part.passages, passages))
                vectors = np.concatenate((part.arrays["matrix"], vectors))
            arrays = VectorPart.build(passages, vectors).arrays
            self._require_room([arrays], SPARE_BYTES)
            written = self._write("vector", arrays)
            manifest.segments[segment.name] = [*(part.name for part in parts), written]
        self._publish(manifest)

    def _require_room(self, files: Sequence[Arrays], spare: int) -> None:
        size = sum(array.nbytes for arrays in files for array in arrays.values())
        require_room(self._resources.store.state, size + spare)

    def _write(self, kind: str, arrays: Arrays, name: str = "") -> str:
        path = self.directory.new_file(kind, name)
        write_arrays(path, arrays)
        return path.name
