"""Finds the copies and hard links that exist already when a rule is made, or when the owner tags a note."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from sharedosfs.policy.hiding import Mark, Reason
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.tool_names import is_temporary
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding import sketches
from sharedosfs.store.hiding.book import BookEditor, read_book
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.likeness import Arrival, Likeness, is_template
from sharedosfs.store.hiding.survey import Survey
from sharedosfs.store.records import FILE, Entry, Operation
from sharedosfs.store.reviews import TRUSTED

_MOST_COMPARED = 500
#: Text that more visible files than this hold is a template.
_FEW_HOLDERS = 8
#: In bytes. Stubs such as `TODO`, or an outliner's empty `-`, are alike by chance.
_SHORTEST_COPY = 16


def add_look_alikes(survey: Survey, catalog: Catalog, contents: Contents) -> None:
    """Add to the survey the marks of hard links and older copies."""
    book = BookEditor(read_book(catalog.reader))
    book.try_out(survey.sources)
    for (source, _), mark in survey.marks.items():
        book.put_mark(source, mark)
    covered = [(source, entry) for source, entry in survey.covered(catalog) if entry.kind == FILE]
    if not covered:
        return
    files = [entry for entry in catalog.walk(()) if sketches.is_compared(entry)]
    for source, mark in _hard_links(covered, files):
        if source not in book.hiders_of(mark.path):
            book.put_mark(source, mark)
            survey.marks[source, mark.path] = mark
    temporary = [entry for entry in files if is_temporary(entry.path[-1])]
    for source, mark in older_copies(catalog, contents, book, covered, temporary):
        survey.marks[source, mark.path] = mark


def older_copies(
    catalog: Catalog,
    contents: Contents,
    book: BookEditor,
    covered: Sequence[tuple[str, Entry]],
    also_compared: Sequence[Entry] = (),
) -> list[tuple[str, Mark]]:
    """The visible files that have the text of covered ones, but for templates and what agents wrote."""
    paths, sources = {entry.path for _, entry in covered}, {source for source, _ in covered}
    suspects = map(catalog.entry, islice(_suspects(catalog, paths), _MOST_COMPARED))
    arrivals = [
        Arrival(entry.path, contents.prints(entry))
        for entry in dict.fromkeys((*filter(None, suspects), *also_compared))
        if entry.size >= _SHORTEST_COPY and _is_owners(catalog, entry) and not is_template(entry.path)
    ]
    if not arrivals:
        return []
    likeness = Likeness(catalog, contents, book, arrivals, update_visible=lambda: None)
    return [
        (source, Mark(old.path, Reason.LIKENESS, origin))
        for old in arrivals
        for origin in likeness.originals(old)
        for source in (sources & book.hiders_of(origin).keys()) - book.hiders_of(old.path).keys()
    ]


def _is_owners(catalog: Catalog, entry: Entry) -> bool:
    """An agent could plant guesses at a note's text, and see which of them vanish."""
    saves = (change for change in catalog.history(entry.path) if change.operation != Operation.MOVE_IN)
    # Of one commit's revisions, all but the last only give carried lines back to their authors.
    authors = {next(steps).author for _, steps in groupby(saves, lambda change: change.time_ns)}
    return authors <= TRUSTED and (bool(authors) or entry.sole_author in TRUSTED)


def _hard_links(covered: list[tuple[str, Entry]], files: list[Entry]) -> Iterator[tuple[str, Mark]]:
    hidden: dict[tuple[int, ...], list[tuple[str, StorePath]]] = {}
    for source, entry in covered:
        if identity := sketches.identity_of(entry):
            hidden.setdefault(identity, []).append((source, entry.path))
    for entry in files:
        for source, origin in hidden.get(sketches.identity_of(entry), ()):
            if origin != entry.path:
                yield source, Mark(entry.path, Reason.HARD_LINK, origin)


def _suspects(catalog: Catalog, covered: set[StorePath]) -> Iterator[StorePath]:
    """The visible files whose samples are mostly text that covered files have, and few others."""
    hidden: set[int] = set()
    for path in covered:
        if sketch := sketches.sketch_at(catalog.reader, sketches.HIDDEN, path):
            hidden.update(sketch.sample[: 2 * sketches.VISIBLE_SAMPLE])
    holders: Counter[int] = Counter()
    sharing = []
    for sketch in sketches.all_sketches(catalog.reader, sketches.VISIBLE):
        if shared := hidden.intersection(sketch.sample):
            holders.update(shared)
            sharing.append(sketch)
    common = {fingerprint for fingerprint, count in holders.items() if count > _FEW_HOLDERS}
    for sketch in sharing:
        own = set(sketch.sample) - common
        if own and 2 * len(own & hidden) >= len(own):
            yield sketch.path
