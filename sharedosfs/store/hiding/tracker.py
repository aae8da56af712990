"""Bringing the marks up to date in the commit that changes a file, so that no revision is served unjudged."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from sharedosfs.policy.addresses import EXTERNAL, OWNER
from sharedosfs.policy.exclusions import new_places, selectors_of
from sharedosfs.policy.hiding import ANY_SOURCE, Mark, Reason
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.rules import Rule
from sharedosfs.policy.tool_names import is_temporary
from sharedosfs.store.blobs import Prepared
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Tree, Writer
from sharedosfs.store.grants import grants_with_exclusions
from sharedosfs.store.hiding import marking, sketches
from sharedosfs.store.hiding.book import BookEditor, Source, read_book
from sharedosfs.store.hiding.contents import Appends, Contents, remember
from sharedosfs.store.hiding.likeness import Arrival, Likeness, Prints, resembles
from sharedosfs.store.hiding.sketches import Sketch
from sharedosfs.store.hiding.survey import Survey
from sharedosfs.store.records import FILE, FOLDER, Change, Entry, pack
from sharedosfs.text.fingerprints import HEAD_BYTES
from sharedosfs.text.labels import NO_LABELS, is_note

#: Only their writes are compared with hidden notes. An agent could use the comparison to test guesses.
_TRUSTED = (str(OWNER), str(EXTERNAL))


class _Written(NamedTuple):
    entry: Entry
    #: The file that the path held when the commit began.
    before: Entry | None
    #: Where it was, if it has only been moved.
    moved_from: Entry | None

    @property
    def is_trusted(self) -> bool:
        return self.entry.author in _TRUSTED


class Tracker:
    """Hears what one transaction does, and judges it at the end."""

    def __init__(self, writer: Writer, tree: Tree, author: str, head: int) -> None:
        self._writer = writer
        self._tree = tree
        self._author = author
        self._head = head
        self._catalog = Catalog(writer)
        self._contents = Contents(writer, tree)
        self._written: dict[StorePath, _Written] = {}
        self._renames: list[tuple[StorePath, StorePath]] = []
        self._surveys: list[Survey] = []
        self._prints: dict[StorePath, Prints] = {}
        self._carried: set[tuple[str, StorePath]] = set()
        self._has_guessed = False
        self.exclusions_changed = False
        #: Files count as visible before this commit's arrivals if they were so at this change.
        self.arrivals_after = head

    @cached_property
    def book(self) -> BookEditor:
        return BookEditor(read_book(self._writer))

    def wrote(self, entry: Entry, before: Entry | None, draft: str | None, moved_from: Entry | None) -> None:
        if not self.book.sources.by_id:
            return
        if entry.blob is None and (place := draft or (self._author != str(EXTERNAL) and moved_from)):
            self._contents.pending[entry.path] = place
        if entry.rewritten == entry.seq:
            self._contents.appends.pop(entry.path, None)
        if earlier := self._written.get(entry.path):
            before, moved_from = earlier.before, earlier.moved_from and moved_from
        self._written[entry.path] = _Written(entry, before, moved_from)

    def stored(self, blob: Prepared | None) -> None:
        if blob and self.book.sources.by_id:
            remember(blob)

    def appended(self, before: Entry, data: bytes) -> None:
        if self.book.sources.by_id:
            earlier = self._contents.appends.get(before.path, Appends(before.blob, b""))
            self._contents.appends[before.path] = earlier._replace(data=earlier.data + data)

    def vacated(self, path: StorePath) -> None:
        self._written.pop(path, None)

    def renamed(self, source: StorePath, target: StorePath) -> None:
        """A file or folder, with all that it holds."""
        rules = self.book.sources.rules
        if rules or self.book.sources.by_id:
            self._renames.append((source, target))
        if (followed := tuple(_after_rename(rule, source, target) for rule in rules)) != rules:
            self.set_rules(followed)

    def set_rules(self, rules: Iterable[Rule]) -> None:
        self.book.set_sources(rules, self.book.sources.exclusions)

    def add_survey(self, survey: Survey) -> None:
        """Of sources that this transaction adds, or whose marks are to be made again."""
        if survey.sources:
            self._surveys.append(survey)

    def shown(self, paths: Iterable[StorePath]) -> None:
        """The owner has said that these are no copies, so their text is public from now on."""
        for top in filter(None, map(self._catalog.entry, paths)):
            for entry in filter(sketches.is_compared, self._catalog.subtree(top)):
                if not self.book.hiders_of(entry.path):
                    self._sample_visible(entry)

    def finish(self) -> bool:
        """Returns whether the book has changed."""
        if self.exclusions_changed:
            grants = (stored.grant for stored in grants_with_exclusions(self._writer))
            self.book.set_sources(self.book.sources.rules, (s for g in grants for s in selectors_of(g)))
        if "book" not in vars(self):
            return False
        self._take_in_new_sources()
        is_outside = self._author == str(EXTERNAL)
        for source, target in self._renames:
            self._carried |= marking.carry_marks(
                self.book, self._catalog, source, target, is_outside=is_outside
            )
        for written in self._written.values():
            self._judge(written)
        files = [each for each in self._written.values() if sketches.is_compared(each.entry)]
        visible = [each for each in files if not self._sample_if_hidden(each)]
        if trusted := [each for each in files if each.is_trusted]:
            self._find_hard_links(trusted)
            self._find_copies(trusted)
        if self._has_guessed:
            visible = [each for each in visible if not self._sample_if_hidden(each)]
        for written in visible:
            # Without history, its sample is all that its next revision will know of its past.
            if written.entry.path in self._prints or not written.entry.versioned:
                self._sample_visible(written.entry)
        return self.book.save(self._writer)

    def _take_in_new_sources(self) -> None:
        book = self.book
        surveyed = {source.id for survey in self._surveys for source in survey.sources}
        if unsurveyed := [source for source in book.new_sources() if source.id not in surveyed]:
            has_names_alone = all(source.paths for source in unsurveyed)
            self._surveys.append(Survey(unsurveyed, head=self._head if has_names_alone else 0))
        for survey in self._surveys:
            for path in survey.catch_up(self._catalog, self._contents):
                if not book.hiders_of(path) and path not in self._written:
                    sketches.drop_hidden(self._writer, path)
            self._apply(survey)

    def _apply(self, survey: Survey) -> None:
        book = self.book
        for (source, path), mark in survey.marks.items():
            if mark.reason == Reason.CONTENT and source in book.sources.by_id:
                marking.mark_content(book, self._catalog, source, path)
            elif source == ANY_SOURCE or source in book.sources.by_id:
                known = book.marks_at(path).get(source)
                if not known or known.reason == Reason.CONTENT:
                    book.put_mark(source, mark)
        for _, entry in survey.covered(self._catalog):
            if sketches.is_compared(entry) and entry.path not in self._written:
                self._sample_if_hidden(_Written(entry, None, None))

    def _judge(self, written: _Written) -> None:
        """By the file's own name and content."""
        book, entry, path = self.book, written.entry, written.entry.path
        is_new = written.before is None or written.before.kind != entry.kind
        if is_new:
            self._forget_earlier_file(entry)
            for key, mark in marking.pattern_marks(book.sources.of_patterns, path, entry.kind):
                book.put_mark(key, mark)
        if not book.sources.of_content:
            return
        if appends := self._contents.appends.get(path):
            labels = self._contents.labels_after_append(entry, appends, book.sources.words)
        else:
            labels = self._contents.labels(entry, book.sources.words) if entry.kind == FILE else NO_LABELS
        marks = book.marks_at(path)
        for source in book.sources.of_content if marks or labels != NO_LABELS else ():
            if source.selector.covers_labels(labels) and not _is_own_draft(written, source):
                marking.mark_content(book, self._catalog, source.id, path)
            elif source.id in marks and marks[source.id].reason == Reason.CONTENT:
                marking.unmark_content(book, self._catalog, source.id, path)
                # Its old copies stay hidden, so from now on it must vouch for its own text.
                self.shown([path])

    def _forget_earlier_file(self, entry: Entry) -> None:
        """A name outlives its file. Unless this is the same note saved anew, only its past stays hidden."""
        path = entry.path
        marks = {k: mark for k, mark in self.book.marks_at(path).items() if (k, path) not in self._carried}
        if not marks or (entry.kind == FILE and resembles(self._prints_of(entry), self._past_prints(entry))):
            return
        for source, mark in marks.items():
            if source == ANY_SOURCE:
                self.book.replace_mark(source, path, None)
            elif mark.hides and (entry.kind != FOLDER or mark.reason != Reason.RENAMED):
                self.book.put_mark(source, Mark(path, Reason.PAST, hidden_revisions=entry.revision - 1))

    def _find_hard_links(self, files: Sequence[_Written]) -> None:
        for entry in (written.entry for written in files if written.entry.stamp):
            origin = sketches.hidden_path_of_inode(self._writer, entry.stamp[0])
            other = self._catalog.entry(origin) if origin and origin != entry.path else None
            if other and sketches.identity_of(entry) == sketches.identity_of(other):
                self._mark_like(
                    entry.path, Reason.HARD_LINK, dict.fromkeys(self.book.hiders_of(other.path), other.path)
                )

    def _find_copies(self, files: Sequence[_Written]) -> None:
        arrivals = [arrival for written in files if (arrival := self._as_arrival(written))]
        if not arrivals:
            return
        likeness = Likeness(self._catalog, self._contents, self.book, arrivals, self._update_visible)
        found = {arrival.path: likeness.origins(arrival) for arrival in arrivals}
        for path, origins in found.items():
            self._mark_like(path, Reason.LIKENESS, origins)
        for path, origins in found.items():
            for source, origin in origins.items():
                self._follow_folder(source, origin, path)

    def _as_arrival(self, written: _Written) -> Arrival | None:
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
        prints = self._prints_of(entry)
        if not sketches.may_be_like_hidden(self._writer, prints):
            return None
        past = self._past_prints(entry)
        if past and not sketches.may_be_like_hidden(self._writer, prints - past):
            return None
        return Arrival(entry.path, prints, past)

    def _mark_like(self, path: StorePath, reason: Reason, origins: dict[str, StorePath]) -> None:
        for source in origins.keys() - self.book.hiders_of(path).keys():
            self.book.put_mark(source, Mark(path, reason, origins[source]))
            self._has_guessed = True

    def _follow_folder(self, source: str, origin: StorePath, copy: StorePath) -> None:
        """Git renames a folder by making its files anew. What is added to it later is just as private."""
        old = self.book.hiders_of(origin)[source]
        inside = origin[len(old) :]
        new = copy[: len(copy) - len(inside)]
        if not inside or len(new) < 2 or copy[len(new) :] != inside or source in self.book.hiders_of(new):
            return
        folder, last = self._catalog.entry(new), self._last_revision(origin)
        if folder is None or last is None or folder.seq < last.seq or not self._tree.is_current(origin, None):
            return
        files = [entry.path[len(new) :] for entry in self._catalog.walk(new) if entry.kind == FILE]
        if 2 * sum(self._catalog.last_revision(old + name) > 0 for name in files) >= len(files):
            self.book.put_mark(source, Mark(new, Reason.RENAMED, origin=old))
            for path in (new + name for name in files):
                mark = self.book.marks_at(path).get(source)
                if mark and mark.reason == Reason.LIKENESS:
                    self.book.replace_mark(source, path, mark._replace(reason=Reason.RENAMED))

    def _sample_if_hidden(self, written: _Written) -> bool:
        entry, moved_from = written.entry, written.moved_from
        if not self.book.hiders_of(entry.path):
            return False
        known = sketches.sketch_at(self._writer, sketches.HIDDEN, entry.path)
        if not (known and known.revision == entry.revision):
            moved = moved_from and sketches.sketch_at(self._writer, sketches.HIDDEN, moved_from.path)
            prints = moved.sample if moved and moved.blob == entry.blob else self._prints_of(entry)
            sketches.put_hidden(self._writer, Sketch.of(entry, prints, hidden=True))
        return True

    def _sample_visible(self, entry: Entry) -> None:
        if sketches.is_tools_copy(entry.path):
            sketches.drop_hidden(self._writer, entry.path)
        else:
            sketches.put_visible(self._writer, Sketch.of(entry, self._prints_of(entry), hidden=False))

    def _update_visible(self) -> None:
        """Sample what agents have written, and forget what is gone. This commit's own files come later."""
        last = max(self.arrivals_after, cursor := sketches.cursor(self._writer))
        latest = {change.path: change.seq for change in self._catalog.changes(cursor)}
        for path in (path for path, seq in latest.items() if seq <= last):
            entry, known = self._catalog.entry(path), sketches.sketch_at(self._writer, sketches.VISIBLE, path)
            if entry is None or not sketches.is_compared(entry) or self.book.hiders_of(path):
                sketches.drop_visible(self._writer, path)
            elif not (known and known.revision == entry.revision):
                self._sample_visible(entry)
                self._prints.pop(path, None)
        self._writer.put(sketches.TABLE, sketches.CURSOR, pack(last))

    def _prints_of(self, entry: Entry) -> Prints:
        if entry.path not in self._prints:
            self._prints[entry.path] = self._contents.prints(entry)
        return self._prints[entry.path]

    def _past_prints(self, entry: Entry) -> Prints:
        earlier = self._catalog.revision(entry.path, entry.revision - 1)
        if earlier is None or earlier.kind != FILE:
            return frozenset()
        if earlier.blob:
            return self._contents.prints(earlier)
        kinds = (sketches.HIDDEN, sketches.VISIBLE)
        known = filter(None, (sketches.sketch_at(self._writer, kind, entry.path) for kind in kinds))
        return frozenset(
            each for sketch in known if sketch.revision == earlier.revision for each in sketch.sample
        )

    def _last_revision(self, path: StorePath) -> Change | None:
        return self._catalog.revision(path, self._catalog.last_revision(path))


def _is_own_draft(written: _Written, source: Source) -> bool:
    """An agent that saves through a temporary file must still be able to rename it over the note."""
    name = written.entry.path[-1]
    is_bound = not (written.is_trusted or source.exempts(written.entry.author))
    return is_bound and (is_temporary(name) or not is_note(name))


def _after_rename(rule: Rule, source: StorePath, target: StorePath) -> Rule:
    places = [path for path in new_places(rule.paths, source, target) if path not in rule.paths]
    return rule._replace(renamed_to=(*rule.renamed_to, *places)) if places else rule
