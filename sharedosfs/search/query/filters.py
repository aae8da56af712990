"""Which files of a corpus pass a query's filters."""

from collections.abc import Sequence

import numpy as np

from sharedosfs.policy.paths import fold_name
from sharedosfs.policy.patterns import compile_patterns
from sharedosfs.policy.selectors import Selector
from sharedosfs.search.index.arrays import Array
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.record import LabelKind, label
from sharedosfs.search.query.parser import Query
from sharedosfs.search.query.query_terms import Wording
from sharedosfs.text.labels import labels_of_properties


def passing(corpus: Corpus, query: Query, wording: Wording) -> Array:
    """For each file, whether it may be a result."""
    wanted, unwanted = query.wanted, query.unwanted
    needed = [
        *map(corpus.files_holding, wording.required),
        *map(corpus.files_labelled, wanted.tags),
        *(_with_property(corpus, selector) for selector in wanted.properties),
    ]
    if wanted.authors:
        needed.append(np.concatenate([corpus.files_labelled(author) for author in wanted.authors]))
    if wanted.paths:
        needed.append(_at_any(corpus, wanted.paths))
    barred = [
        *map(corpus.files_holding, wording.excluded),
        *map(corpus.files_labelled, (*unwanted.tags, *unwanted.authors)),
        *(_with_property(corpus, selector) for selector in unwanted.properties),
    ]
    if unwanted.paths:
        barred.append(_at_any(corpus, unwanted.paths))
    passes = np.ones(corpus.file_count, bool)
    for files in needed:
        is_among = np.zeros(corpus.file_count, bool)
        is_among[files] = True
        passes &= is_among
    for files in barred:
        passes[files] = False
    for moment, is_within in ((query.since, np.greater_equal), (query.until, np.less_equal)):
        if moment:
            days, modified = corpus.column("day"), corpus.column("modified")
            passes &= np.where(
                days > 0, is_within(days, moment.toordinal()), is_within(modified, int(moment.timestamp()))
            )
    return passes


def _with_property(corpus: Corpus, selector: Selector) -> Array:
    def is_covered(file: int) -> bool:
        segment, number = corpus.file(file)
        return selector.covers_labels(labels_of_properties(segment.properties(number)))

    having_key = corpus.files_labelled(label(LabelKind.PROPERTY, selector.word)).tolist()
    return np.array(list(filter(is_covered, having_key)), np.int64)


def _at_any(corpus: Corpus, texts: Sequence[str]) -> Array:
    """As in a rule, each text is a path if that exists, and otherwise a pattern as in .gitignore."""
    files: list[int] = []
    for text in texts:
        folder = fold_name(text.strip("/")) + "/"
        below = [file for file, path in enumerate(corpus.paths) if f"{fold_name(path)}/".startswith(folder)]
        covers = compile_patterns((text,))
        files += below or [file for file, path in enumerate(corpus.paths) if covers(path)]
    return np.array(files, np.int64)
