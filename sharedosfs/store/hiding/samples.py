"""Keeping the samples of the files that one transaction writes."""

from typing import NamedTuple

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Writer
from sharedosfs.store.hiding import sketches
from sharedosfs.store.hiding.book import BookEditor
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.likeness import Prints
from sharedosfs.store.hiding.sketches import Sketch
from sharedosfs.store.records import FILE, Change, Entry, pack
from sharedosfs.store.reviews import TRUSTED


class Written(NamedTuple):
    """A file, folder or link that a transaction has put somewhere."""

    entry: Entry
    #: The file that the path held when the commit began.
    before: Entry | None
    #: Where it was, if it has only been moved.
    moved_from: Entry | None

    @property
    def is_trusted(self) -> bool:
        """Only such writes are compared with hidden notes. An agent could use that to test guesses."""
        return self.entry.author in TRUSTED


class Sampler:
    def __init__(self, writer: Writer, contents: Contents, book: BookEditor, head: int) -> None:
        self._head = head
        self._writer = writer
        self._catalog = Catalog(writer)
        self._contents = contents
        self._book = book
        self._prints: dict[StorePath, Prints] = {}

    def sample_if_hidden(self, written: Written) -> bool:
        """Returns whether it is."""
        entry, moved_from = written.entry, written.moved_from
        if not self._book.hiders_of(entry.path):
            return False
        known = sketches.sketch_at(self._writer, sketches.HIDDEN, entry.path)
        if not (known and known.revision == entry.revision):
            moved = moved_from and sketches.sketch_at(self._writer, sketches.HIDDEN, moved_from.path)
            prints = moved.sample if moved and moved.blob == entry.blob else self.prints_of(entry)
            sketches.put_hidden(self._writer, Sketch.of(entry, prints, hidden=True))
        return True

    def sample_visible_if_cheap(self, entry: Entry) -> None:
        """Others wait for `update_visible`. A file without history cannot: its sample is all its past."""
        if entry.path in self._prints or not entry.versioned:
            self.sample_visible(entry)

    def sample_visible(self, entry: Entry) -> None:
        if sketches.is_tools_copy(entry.path):
            sketches.drop_hidden(self._writer, entry.path)
        else:
            sketches.put_visible(self._writer, Sketch.of(entry, self.prints_of(entry), hidden=False))

    def update_visible(self, up_to: int) -> None:
        """Sample what has changed up to that `seq`, and forget what is gone."""
        last = max(up_to, cursor := sketches.cursor(self._writer))
        latest = {change.path: change.seq for change in self._catalog.changes(cursor)}
        for path in (path for path, seq in latest.items() if seq <= last):
            entry, known = self._catalog.entry(path), sketches.sketch_at(self._writer, sketches.VISIBLE, path)
            if entry is None or not sketches.is_compared(entry) or self._book.hiders_of(path):
                sketches.drop_visible(self._writer, path)
            elif not (known and known.revision == entry.revision):
                self.sample_visible(entry)
                self._prints.pop(path, None)
        self._writer.put(sketches.TABLE, sketches.CURSOR, pack(last))

    def prints_of(self, entry: Entry) -> Prints:
        if entry.path not in self._prints:
            self._prints[entry.path] = self._contents.prints(entry)
        return self._prints[entry.path]

    def earlier_revision(self, entry: Entry) -> Change | None:
        """What the path last held before this commit."""
        past = self._catalog.history(entry.path)
        return next((change for change in past if change.seq <= self._head and not change.ends_path), None)

    def past_prints(self, entry: Entry) -> Prints:
        earlier = self.earlier_revision(entry)
        if earlier is None or earlier.kind != FILE:
            return frozenset()
        if earlier.blob:
            return self._contents.prints(earlier)
        kinds = (sketches.HIDDEN, sketches.VISIBLE)
        known = filter(None, (sketches.sketch_at(self._writer, kind, entry.path) for kind in kinds))
        return frozenset(
            each for sketch in known if sketch.revision == earlier.revision for each in sketch.sample
        )
