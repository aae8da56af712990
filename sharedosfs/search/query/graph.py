"""Links and tags among the files of a view. A link to any other file is simply unresolved."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sharedosfs.policy.paths import StorePath, fold_name, fold_path
from sharedosfs.search.index.arrays import Array
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.record import KIND_BITS, LINK, NAME, TAG, label, note_name

_SEEDS = 5
_SHARED_TAG = 0.25  # Of a link's worth.


class Edge(NamedTuple):
    source: StorePath
    line: int
    text: str  # The target as it was written.
    target: StorePath | None


def support(corpus: Corpus, files: Sequence[int]) -> Array:
    """For each file, best first, from 0 to 1: is it linked with the first few, or tagged like them?"""
    by_kind: list[list[set[int]]] = []
    for file in files:
        segment, number = corpus.file(file)
        by_kind.append([set(), set(), set(), set()])
        for each in segment.labels(number).tolist():
            by_kind[-1][each & KIND_BITS].add(each & ~KIND_BITS)
    supported = [0.0] * len(files)
    for place, seed in enumerate(by_kind[:_SEEDS]):
        for index, other in enumerate(by_kind):
            if seed[LINK] & other[NAME] or seed[NAME] & other[LINK]:
                supported[index] += (index != place) / _SEEDS * 2
            elif seed[TAG] & other[TAG]:
                supported[index] += (index != place) / _SEEDS * 2 * _SHARED_TAG
    return np.minimum(supported, 1)


def links_from(corpus: Corpus, file: int) -> list[Edge]:
    segment, number = corpus.file(file)
    source, links = corpus.path(file), segment.links(number)
    targets = {text: _resolve(corpus, source, text) for text in {link.target for link in links}}
    return [Edge(source, line, text, targets[text]) for text, line, _ in dict.fromkeys(links)]


def links_to(corpus: Corpus, file: int) -> list[Edge]:
    segment, number = corpus.file(file)
    path = corpus.path(file)
    wanted = {each ^ NAME ^ LINK for each in segment.labels(number).tolist() if each & KIND_BITS == NAME}
    edges = set()
    for other in {other for each in wanted for other in corpus.files_labelled(each).tolist()} - {file}:
        segment, number = corpus.file(other)
        source = corpus.path(other)
        for text, line, _ in segment.links(number):
            if label(LINK, note_name(text)) in wanted and _resolve(corpus, source, text) == path:
                edges.add(Edge(source, line, text, path))
    return sorted(edges)


def _resolve(corpus: Corpus, source: StorePath, text: str) -> StorePath | None:
    """As Obsidian does: a relative path, else the nearest file whose path ends that way, else an alias."""
    written = tuple(name for name in text.split("/") if name)
    if not written:
        return None
    relative = _comparable(tuple(posixpath.normpath("/".join((*source[:-1], *written))).split("/")))
    ending = _comparable(written)
    choices = []
    for path in map(corpus.path, corpus.files_labelled(label(NAME, note_name(text))).tolist()):
        own = _comparable(path)
        fit = 0 if own == relative else 1 if own[-len(ending) :] == ending else 2
        if fit < 2 or len(written) == 1:
            shared = len(posixpath.commonprefix([path[:-1], source[:-1]]))
            choices.append((fit, -shared, len(path), path))
    return min(choices)[-1] if choices else None


def _comparable(path: StorePath) -> StorePath:
    return (*fold_path(path[:-1]), fold_name(note_name(path[-1])))
