"""Finding what new rules and exclusions cover among all that the store holds and has held."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sharedosfs.policy.hiding import Mark, Reason
from sharedosfs.policy.paths import StorePath, fold_name, fold_path
from sharedosfs.policy.selectors import SelectorKind
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding.book import Source
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.marks import pattern_marks
from sharedosfs.store.records import FILE, Change, Entry, Operation


@dataclass
class Survey:
    """What some sources cover, as of one change. Most of it is done before the write lock is taken."""

    sources: Sequence[Source]
    head: int = 0
    #: By source and path.
    marks: dict[tuple[str, StorePath], Mark] = field(default_factory=dict)
    #: Whether the sources have marks already, none of which may go.
    only_adds: bool = False

    def catch_up(self, catalog: Catalog, contents: Contents) -> set[StorePath]:
        """Returns the paths that have changed since the last call."""
        patterns = [each for each in self.sources if each.selector.kind == SelectorKind.PATTERN]
        of_content = [each for each in self.sources if each.selector.reads_content]
        words = frozenset(each.selector.word for each in of_content)
        latest: dict[StorePath, Change] = {}

        def judge(revision: Change) -> None:
            entry = catalog.entry(revision.path) if revision.blob is None else None
            is_current = entry is not None and entry.revision == revision.revision
            labels = contents.labels(entry if entry and is_current else revision, words)
            for source in of_content:
                key = (source.id, revision.path)
                if revision.kind == FILE and source.selector.covers_labels(labels):
                    self.marks[key] = Mark(revision.path, Reason.CONTENT)
                elif key in self.marks and (revision.blob or is_current):
                    self.marks[key] = Mark(revision.path, Reason.PAST)

        for change in catalog.changes(self.head):
            self.head = change.seq
            if change.operation == Operation.TOUCH or change.ends_path:
                continue
            earlier = latest.get(change.path)
            if earlier is None or earlier.kind != change.kind:
                for source, mark in pattern_marks(patterns, change.path, change.kind):
                    self.marks[source, mark.path] = mark
            # An append holds all of the revision before it.
            if earlier and words and change.operation != Operation.APPEND:
                judge(earlier)
            latest[change.path] = change
        for change in latest.values() if words else ():
            judge(change)
        return set(latest)

    def covered(self, catalog: Catalog) -> Iterator[tuple[str, Entry]]:
        """Each source with all that it covers now."""
        for source in self.sources:
            for top in (entry for path in source.paths for entry in in_any_spelling(catalog, path)):
                yield from ((source.id, entry) for entry in catalog.subtree(top))
        for (source_id, path), mark in self.marks.items():
            if mark.reason in (Reason.CONTENT, Reason.PATTERN) and (marked := catalog.entry(path)):
                yield from ((source_id, entry) for entry in catalog.subtree(marked))


def in_any_spelling(catalog: Catalog, path: StorePath) -> list[Entry]:
    """What is at the path, in any letter case or Unicode form."""
    found = [entry for entry in [catalog.entry(())] if entry]
    for name in fold_path(path):
        found = [
            entry
            for folder in found
            for each in catalog.names_in(folder.path)
            if fold_name(each) == name and (entry := catalog.entry((*folder.path, each)))
        ]
    return found
