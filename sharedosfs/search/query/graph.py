"""Links and tags among the files of a corpus. A link to any other file is simply unresolved."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sharedosfs.policy.paths import StorePath
from sharedosfs.search.index.arrays import Array
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.record import KIND_BITS, LabelKind, label, names_sought
from sharedosfs.search.query.link_targets import Resolver, Vault
from sharedosfs.text.links import Link

_SEEDS = 5
_LINK_WORTH = 2 / _SEEDS
_SHARED_TAG_WORTH = _LINK_WORTH / 4


class Edge(NamedTuple):
    source: StorePath
    line: int
    text: str  # The target as it was written.
    target: StorePath | None


class _Marks(NamedTuple):
    """A file's labels without their kinds, so that a link and the name that it seeks are equal."""

    names: set[int]
    links: set[int]
    tags: set[int]

    @classmethod
    def of(cls, corpus: Corpus, file: int) -> "_Marks":
        marks = cls(names=set(), links=set(), tags=set())
        by_kind: dict[int, set[int]] = {
            LabelKind.NAME: marks.names,
            LabelKind.LINK: marks.links,
            LabelKind.TAG: marks.tags,
        }
        segment, number = corpus.file(file)
        for each in segment.labels(number).tolist():
            if (kind := each & KIND_BITS) in by_kind:
                by_kind[kind].add(each - kind)
        return marks


def support(corpus: Corpus, files: Sequence[int]) -> Array:
    """For each file, best first, from 0 to 1: is it linked with the first few, or tagged like them?"""
    marks = [_Marks.of(corpus, file) for file in files]
    supported = [0.0] * len(files)
    for seed in marks[:_SEEDS]:
        for index, other in enumerate(marks):
            if other is seed:
                continue
            if seed.links & other.names or seed.names & other.links:
                supported[index] += _LINK_WORTH
            elif seed.tags & other.tags:
                supported[index] += _SHARED_TAG_WORTH
    return np.minimum(supported, 1)


class Graph:
    """The links of one corpus, followed forwards and backwards."""

    def __init__(self, corpus: Corpus, vault_of: Callable[[StorePath], Vault]) -> None:
        self.corpus = corpus
        self.resolver = Resolver(self._named, vault_of)

    def links_in(self, file: int) -> list[Link]:
        segment, number = self.corpus.file(file)
        return list(dict.fromkeys(segment.links(number)))

    def edges_from(self, file: int) -> list[Edge]:
        source = self.corpus.path(file)
        edges = (
            Edge(source, link.line, link.target, self.resolver.resolve(source, link))
            for link in self.links_in(file)
        )
        return list(dict.fromkeys(edges))

    def edges_to(self, file: int) -> list[Edge]:
        path, names = self.corpus.path(file), self.names_of(file)
        edges = set()
        for other in self.files_seeking(names) - {file}:
            source = self.corpus.path(other)
            for link in self.links_in(other):
                if seeks_any(link, names) and self.resolver.resolve(source, link) == path:
                    edges.add(Edge(source, link.line, link.target, path))
        return sorted(edges)

    def names_of(self, file: int) -> set[int]:
        """The labels of the links that may lead to a file."""
        return {name | LabelKind.LINK for name in _Marks.of(self.corpus, file).names}

    def files_seeking(self, names: Iterable[int]) -> set[int]:
        return {file for name in names for file in self.corpus.files_labelled(name).tolist()}

    def _named(self, name: str) -> Iterable[StorePath]:
        return map(self.corpus.path, self.corpus.files_labelled(label(LabelKind.NAME, name)).tolist())


def seeks_any(link: Link, names: set[int]) -> bool:
    return any(label(LabelKind.LINK, name) in names for name in names_sought(link))
