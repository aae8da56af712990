"""Bringing the marks up to date in the commit that changes a file, so that no revision is served unjudged."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from sharedosfs.policy.addresses import EXTERNAL
from sharedosfs.policy.exclusions import new_places, selectors_of
from sharedosfs.policy.hiding import ANY_SOURCE, Mark, Reason
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.rules import Rule
from sharedosfs.policy.tool_names import is_temporary
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content.blobs import Prepared
from sharedosfs.store.engine import Tree, Writer
from sharedosfs.store.grants import grants_with_exclusions
from sharedosfs.store.hiding import sketches
from sharedosfs.store.hiding.arrivals import Guesser
from sharedosfs.store.hiding.book import BookEditor, Source, read_book
from sharedosfs.store.hiding.contents import Appends, Contents, remember
from sharedosfs.store.hiding.likeness import resembles
from sharedosfs.store.hiding.marks import carry_marks, mark_content, pattern_marks, unmark_content
from sharedosfs.store.hiding.samples import Sampler, Written
from sharedosfs.store.hiding.survey import Survey
from sharedosfs.store.records import FILE, FOLDER, Entry
from sharedosfs.text.labels import NO_LABELS, is_note


class Tracker:
    """Hears what one transaction does, and judges it at the end."""

    def __init__(self, writer: Writer, tree: Tree, author: str, head: int) -> None:
        self._writer = writer
        self._tree = tree
        self._is_outside = author == str(EXTERNAL)
        self._head = head
        self._catalog = Catalog(writer)
        self._contents = Contents(writer, tree)
        self._written: dict[StorePath, Written] = {}
        self._renames: list[tuple[StorePath, StorePath]] = []
        self._surveys: list[Survey] = []
        self._carried: set[tuple[str, StorePath]] = set()
        self.exclusions_changed = False
        #: Files count as visible before this commit's arrivals if they were so at this change.
        self.arrivals_after = head

    @cached_property
    def book(self) -> BookEditor:
        return BookEditor(read_book(self._writer))

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self._writer, self._contents, self.book)

    def wrote(self, entry: Entry, before: Entry | None, draft: str | None, moved_from: Entry | None) -> None:
        if not self.book.sources.by_id:
            return
        if entry.blob is None and (place := draft or (not self._is_outside and moved_from)):
            self._contents.pending[entry.path] = place
        if entry.rewritten == entry.seq:
            self._contents.appends.pop(entry.path, None)
        if earlier := self._written.get(entry.path):
            before, moved_from = earlier.before, earlier.moved_from and moved_from
        self._written[entry.path] = Written(entry, before, moved_from)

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
        """These are no longer hidden, so their text is public from now on."""
        for top in filter(None, map(self._catalog.entry, paths)):
            for entry in filter(sketches.is_compared, self._catalog.subtree(top)):
                if not self.book.hiders_of(entry.path):
                    self._sampler.sample_visible(entry)

    def finish(self) -> bool:
        """Returns whether the book has changed."""
        if self.exclusions_changed:
            grants = (stored.grant for stored in grants_with_exclusions(self._writer))
            self.book.set_sources(self.book.sources.rules, (s for g in grants for s in selectors_of(g)))
        # A transaction that touches no file, as for an audit record, never reads the book.
        if "book" not in vars(self):
            return False
        self._take_in_new_sources()
        for source, target in self._renames:
            self._carried |= carry_marks(
                self.book, self._catalog, source, target, is_outside=self._is_outside
            )
        for written in self._written.values():
            self._judge(written)
        self._guess_and_sample([each for each in self._written.values() if sketches.is_compared(each.entry)])
        return self.book.save(self._writer)

    def _guess_and_sample(self, files: Sequence[Written]) -> None:
        """Hidden files are sampled first, so that a copy is known even if it arrives with its original."""
        sampler = self._sampler
        visible = [each for each in files if not sampler.sample_if_hidden(each)]
        if trusted := [each for each in files if each.is_trusted]:
            guesser = Guesser(self._writer, self._tree, self._contents, self.book, sampler)
            guesser.find_hard_links(trusted)
            guesser.find_copies(trusted, self.arrivals_after)
            if guesser.has_hidden:
                visible = [each for each in visible if not sampler.sample_if_hidden(each)]
        for written in visible:
            sampler.sample_visible_if_cheap(written.entry)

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
                mark_content(book, self._catalog, source, path)
            elif source == ANY_SOURCE or source in book.sources.by_id:
                known = book.marks_at(path).get(source)
                if not known or known.reason == Reason.CONTENT:
                    book.put_mark(source, mark)
        for _, entry in survey.covered(self._catalog):
            if sketches.is_compared(entry) and entry.path not in self._written:
                self._sampler.sample_if_hidden(Written(entry, None, None))

    def _judge(self, written: Written) -> None:
        """By the file's own name and content."""
        book, entry, path = self.book, written.entry, written.entry.path
        is_new = written.before is None or written.before.kind != entry.kind
        if is_new:
            self._forget_earlier_file(entry)
            for key, mark in pattern_marks(book.sources.of_patterns, path, entry.kind):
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
                mark_content(book, self._catalog, source.id, path)
            elif source.id in marks and marks[source.id].reason == Reason.CONTENT:
                unmark_content(book, self._catalog, source.id, path)
                # Its old copies stay hidden, so from now on it must vouch for its own text.
                self.shown([path])

    def _forget_earlier_file(self, entry: Entry) -> None:
        """A name outlives its file. Unless this is the same note saved anew, only its past stays hidden."""
        path = entry.path
        marks = {k: mark for k, mark in self.book.marks_at(path).items() if (k, path) not in self._carried}
        if not marks or (
            entry.kind == FILE and resembles(self._sampler.prints_of(entry), self._sampler.past_prints(entry))
        ):
            return
        for source, mark in marks.items():
            if source == ANY_SOURCE:
                self.book.replace_mark(source, path, None)
            elif mark.hides and (entry.kind != FOLDER or mark.reason != Reason.RENAMED):
                self.book.put_mark(source, Mark(path, Reason.PAST, hidden_revisions=entry.revision - 1))


def _is_own_draft(written: Written, source: Source) -> bool:
    """An agent that saves through a temporary file must still be able to rename it over the note."""
    name = written.entry.path[-1]
    is_bound = not (written.is_trusted or source.exempts(written.entry.author))
    return is_bound and (is_temporary(name) or not is_note(name))


def _after_rename(rule: Rule, source: StorePath, target: StorePath) -> Rule:
    places = [path for path in new_places(rule.paths, source, target) if path not in rule.paths]
    return rule._replace(renamed_to=(*rule.renamed_to, *places)) if places else rule
