"""The copies and hard links that exist already when a rule or an exclusion is made."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from sharedosfs.policy.hiding import Mark, Reason
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.tool_names import is_temporary
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding import sketches
from sharedosfs.store.hiding.book import BookEditor, read_book
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.likeness import Arrival, Likeness
from sharedosfs.store.hiding.survey import Survey
from sharedosfs.store.records import FILE, Entry

_MOST_COMPARED = 500
#: Text that more visible files than this hold is a template.
_FEW_HOLDERS = 8


def add_look_alikes(survey: Survey, catalog: Catalog, contents: Contents) -> None:
    """Mark hard links and tools' temporary files. Other look-alikes are only listed."""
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
    suspects = set(islice(_suspects(catalog, {entry.path for _, entry in covered}), _MOST_COMPARED))
    compared = (entry for entry in files if entry.path in suspects or is_temporary(entry.path[-1]))
    arrivals = [Arrival(entry.path, contents.prints(entry), is_new=False) for entry in compared]
    if not arrivals:
        return
    likeness = Likeness(catalog, contents, book, arrivals, update_visible=lambda: None)
    surveyed = {source.id for source in survey.sources}
    for arrival in arrivals:
        for source, origin in likeness.origins(arrival).items():
            if source in surveyed and is_temporary(arrival.path[-1]):
                survey.marks[source, arrival.path] = Mark(arrival.path, Reason.LIKENESS, origin)
            elif source in surveyed:
                survey.look_alikes.setdefault(source, {})[arrival.path] = origin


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
    for sketch in sketches.all_sketches(catalog.reader, sketches.HIDDEN):
        if sketch.path in covered:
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
