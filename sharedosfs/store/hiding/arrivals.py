"""Hiding what arrives from outside or from the owner, if it is a hidden file by its inode or its text."""

from collections.abc import Iterator, Sequence
from functools import partial

from sharedosfs.policy.hiding import Mark, Reason
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Tree, Writer
from sharedosfs.store.hiding import sketches
from sharedosfs.store.hiding.book import BookEditor
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.likeness import Arrival, Likeness, resembles
from sharedosfs.store.hiding.samples import Sampler, Written
from sharedosfs.store.records import FILE, Change, Entry
from sharedosfs.text.fingerprints import HEAD_BYTES


class Guesser:
    def __init__(
        self, writer: Writer, tree: Tree, contents: Contents, book: BookEditor, sampler: Sampler
    ) -> None:
        self._writer = writer
        self._catalog = Catalog(writer)
        self._tree = tree
        self._contents = contents
        self._book = book
        self._sampler = sampler
        self._folders_tried: set[tuple[str, StorePath]] = set()
        self.has_hidden = False

    def find_hard_links(self, files: Sequence[Written]) -> None:
        for entry in (written.entry for written in files if written.entry.stamp):
            origin = sketches.hidden_path_of_inode(self._writer, entry.stamp[0])
            other = self._catalog.entry(origin) if origin and origin != entry.path else None
            if other and sketches.identity_of(entry) == sketches.identity_of(other):
                self._mark_like(
                    entry.path, Reason.HARD_LINK, dict.fromkeys(self._book.hiders_of(other.path), other.path)
                )

    def find_copies(self, files: Sequence[Written], arrivals_after: int) -> None:
        arrivals = [arrival for written in files if (arrival := self._as_arrival(written))]
        if not arrivals:
            return
        likeness = Likeness(
            self._catalog,
            self._contents,
            self._book,
            arrivals,
            partial(self._sampler.update_visible, arrivals_after),
        )
        found = {arrival.path: likeness.origins(arrival) for arrival in arrivals}
        for path, origins in found.items():
            self._mark_like(path, Reason.LIKENESS, origins)
        for path, origins in found.items():
            for source, origin in origins.items():
                self._follow_folder(source, origin, path)

    def _as_arrival(self, written: Written) -> Arrival | None:
        """None if it cannot be like a hidden note."""
        entry = written.entry
        if written.moved_from and not sketches.is_tools_copy(written.moved_from.path):
            return None
        if written.before and written.before.size >= HEAD_BYTES and entry.rewritten != entry.seq:
            return None
        if written.before and written.before.kind == FILE and not written.moved_from:
            added = self._contents.prints_of_new_lines(entry, written.before)
            if not sketches.may_be_like_hidden(self._writer, added):
                return None
        prints = self._sampler.prints_of(entry)
        if not sketches.may_be_like_hidden(self._writer, prints):
            return None
        past = self._sampler.past_prints(entry)
        if past and not sketches.may_be_like_hidden(self._writer, prints - past):
            return None
        return Arrival(entry.path, prints, past)

    def _mark_like(self, path: StorePath, reason: Reason, origins: dict[str, StorePath]) -> None:
        for source in origins.keys() - self._book.hiders_of(path).keys():
            self._book.put_mark(source, Mark(path, reason, origins[source]))
            self.has_hidden = True

    def _follow_folder(self, source: str, origin: StorePath, copy: StorePath) -> None:
        """Git renames a folder by making its files anew. What is added to it later is just as private."""
        old = self._book.hiders_of(origin)[source]
        inside = origin[len(old) :]
        new = copy[: len(copy) - len(inside)]
        if not inside or len(new) < 2 or copy[len(new) :] != inside or source in self._book.hiders_of(new):
            return
        folder, last = self._catalog.entry(new), self._last_revision(origin)
        if folder is None or last is None or folder.seq < last.seq or not self._tree.is_current(origin, None):
            return
        if (source, new) in self._folders_tried:
            return
        self._folders_tried.add((source, new))
        files = [entry.path[len(new) :] for entry in self._catalog.walk(new) if entry.kind == FILE]
        if 2 * sum(self._catalog.last_revision(old + name) > 0 for name in files) >= len(files):
            self._book.put_mark(source, Mark(new, Reason.RENAMED, origin=old))
            for path in (new + name for name in files):
                mark = self._book.marks_at(path).get(source)
                if mark and mark.reason == Reason.LIKENESS:
                    self._book.replace_mark(source, path, mark._replace(reason=Reason.RENAMED))

    def _last_revision(self, path: StorePath) -> Change | None:
        return self._catalog.revision(path, self._catalog.last_revision(path))


def remade_from(
    catalog: Catalog, tree: Tree, contents: Contents, places: Sequence[StorePath], entry: Entry
) -> Iterator[tuple[StorePath, StorePath]]:
    """Those of the places that were renamed by making them anew, as this new file shows, with their new
    paths.
    """
    for place in places:
        if len(place) < 2 or is_within(entry.path, place) or not tree.is_current(place, None):
            continue
        for depth in range(2, len(entry.path) + 1):
            old = place + entry.path[depth:]
            last = catalog.revision(old, catalog.last_revision(old))
            if (
                last
                and last.kind == FILE
                and (last.blob == entry.blob or resembles(contents.prints(last), contents.prints(entry)))
            ):
                yield place, entry.path[:depth]
                break
