"""One query against one corpus: choosing the mode that can run, and turning the ranking into hits."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sharedosfs.policy.paths import StorePath
from sharedosfs.search.embedding.embedder import Embedder
from sharedosfs.search.embedding.model import ModelError, ModelMissingError
from sharedosfs.search.index.arrays import Array
from sharedosfs.search.index.corpus import Corpus, Phrase
from sharedosfs.search.index.segment import Segment
from sharedosfs.search.index.selection import MEMORY_BIT
from sharedosfs.search.index.vectors import VectorPart, known_vectors, unit
from sharedosfs.search.query.example import Example
from sharedosfs.search.query.field import Field
from sharedosfs.search.query.meaning import Meanings
from sharedosfs.search.query.nearest import Cover, ScopeGraphs
from sharedosfs.search.query.parser import Query
from sharedosfs.search.query.query_terms import Wording
from sharedosfs.search.query.scores import Ranked, Semantics, rank
from sharedosfs.search.resources import Resources
from sharedosfs.text.formats.office import SOFT_HYPHEN

# How much a search embeds by itself before it answers with `pending`.
_CATCH_UP_EMBEDDINGS = 64
_CATCH_UP_PASSAGES = 20_000
_LARGE_SCOPE = 1_000

Parts = Mapping[Segment, Sequence[VectorPart]]


class Excerpt(NamedTuple):
    heading: str
    line: int
    end_line: int
    page: int
    text: str


class Hit(NamedTuple):
    path: StorePath
    key: int
    score: float
    excerpts: list[Excerpt]


class Found(NamedTuple):
    hits: list[Hit]
    mode: str
    pending: int
    notice: str  # Why the mode is not the one asked for.
    searched_for: str = ""  # The query's text, if it was corrected.


class Ranker:
    """A corpus with its vectors, those made on the spot included."""

    def __init__(self, resources: Resources, corpus: Corpus, graphs: ScopeGraphs | None = None) -> None:
        self.corpus = corpus
        self._graphs = graphs
        self.has_own_vectors = False
        self._resources = resources
        self._made_from: object = None
        self._meanings = Meanings(corpus, {})

    def search(
        self,
        query: Query,
        mode: str,
        limit: int,
        parts_of: Callable[[str], Parts],
        examples: Sequence[Example] = (),
    ) -> Found:
        """Answer a query. `parts_of` gives the stored vectors of the model with some identity."""
        embedder, notice = None, ""
        try:
            if mode != "keyword" and (query.has_words or examples) and self.corpus.file_count:
                embedder = self._resources.embedder()
            elif mode != "keyword":
                self._resources.model.files()
        except ModelError as error:
            # The actor is told no path of the host.
            is_missing = isinstance(error, ModelMissingError)
            advice = "`mountctl index --wait` fetches one" if is_missing else "`mountctl doctor` says why"
            mode, notice = "keyword", f"no embedding model is available; {advice}"
        identity = embedder.identity if embedder else self._resources.model_identity()
        parts = parts_of(identity)
        if (made_from := (identity, [*parts.values()])) != self._made_from:
            self._meanings, self.has_own_vectors = Meanings(self.corpus, self.corpus.place(parts)), False
            self._made_from = made_from
        wording = Wording(self.corpus, query, embedder.knows if embedder else lambda _: False)
        if embedder and len(self._meanings.lacking):
            self._fill_in(embedder, wording.words, mode, parts)
        meanings = self._meanings
        if embedder and not meanings.count and len(meanings.lacking):
            mode, notice = "keyword", "no vectors are ready yet"
        semantics = None
        if embedder and meanings.count:
            vectors = [self._vector_of(embedder, example, parts) for example in examples]
            semantics = Semantics(embedder, meanings, is_alone=mode == "semantic", examples=vectors)
        is_large = self.corpus.passage_count >= self._resources.settings.large_scope
        ranked = rank(
            self.corpus, query, wording, semantics, examples, self._cover if is_large else self._whole
        )
        return Found(
            hits=list(map(self._hit, ranked[:limit])),
            mode=mode,
            pending=len(self.corpus.missing) + (meanings.unfinished_files if identity else 0),
            notice=notice,
            searched_for=wording.text if wording.is_altered else "",
        )

    @cached_property
    def _whole(self) -> Field:
        return Field(self.corpus, np.arange(self.corpus.file_count))

    def _cover(self) -> Cover:
        if not self._graphs:
            return Cover([], self._whole)
        least = self._resources.settings.large_scope
        return self._graphs.cover(self._meanings, self._resources.graph_generation(), least)

    def _vector_of(self, embedder: Embedder, example: Example, parts: Parts) -> Array:
        keys = list(example.passages)
        known, stored = known_vectors(np.array(keys, np.uint64), parts.items())
        vectors = {keys[index]: vector for index, vector in zip(known.tolist(), stored, strict=True)}
        total = np.zeros(embedder.dimensions)
        for key, text in example.passages.items():
            vector = vectors[key] if key in vectors else self._resources.embed(embedder, key, text)
            total += unit(vector.astype(np.float64))
        return unit(total)

    def _fill_in(self, embedder: Embedder, words: Collection[Phrase], mode: str, parts: Parts) -> None:
        """Find or make the vectors that are lacking, if they are few."""
        corpus, lacking = self.corpus, self._meanings.lacking
        is_memory = (corpus.keys[corpus.file_of[lacking]] & np.uint64(MEMORY_BIT)) != 0
        made: dict[int, Array] = {}
        for passages in (lacking[is_memory], lacking[~is_memory]):
            if (
                not 0 < len(passages) <= _CATCH_UP_PASSAGES
                or len(np.unique(corpus.file_of[passages])) > _CATCH_UP_EMBEDDINGS
            ):
                continue
            known, vectors = known_vectors(corpus.vector_keys[passages], parts.items())
            made.update(zip(passages[known].tolist(), vectors, strict=True))
            unknown = np.delete(passages, known)
            if mode == "hybrid" and corpus.file_count > _LARGE_SCOPE:
                unknown = unknown[~_has_every_word(corpus, words)[corpus.file_of[unknown]]]
            if len(np.unique(corpus.vector_keys[unknown])) <= _CATCH_UP_EMBEDDINGS:
                for passage in unknown.tolist():
                    segment, number = corpus.passage(passage)
                    key = corpus.vector_keys.item(passage)
                    made[passage] = self._resources.embed(embedder, key, segment.text_to_embed(number))
        if made:
            self._meanings = self._meanings.with_part(
                VectorPart.build(np.array([*made]), np.array([*made.values()]))
            )
            self.has_own_vectors = True

    def _hit(self, ranked: Ranked) -> Hit:
        facts = self.corpus.facts(ranked.file)
        excerpts = []
        for passage in ranked.passages:
            segment, number = self.corpus.passage(passage)
            row = segment.passage_row(number)
            text = self.corpus.passage_text(passage).replace(SOFT_HYPHEN, "")
            heading = facts.headings[row.heading]
            excerpts.append(Excerpt(heading, line=row.line, end_line=row.end_line, page=row.page, text=text))
        return Hit(facts.path, key=self.corpus.keys.item(ranked.file), score=ranked.score, excerpts=excerpts)


def _has_every_word(corpus: Corpus, words: Collection[Phrase]) -> Array:
    """Which files hold all the words. They are found without their vectors, which are slow to make."""
    counts = np.zeros(corpus.file_count, np.int32)
    for word in words:
        counts[corpus.files_holding(word)] += 1
    has_all: Array = counts == len(words)
    return has_all
