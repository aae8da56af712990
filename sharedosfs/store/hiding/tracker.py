"""Brings the marks up to date in the commit that changes a file, so that no revision is served unjudged."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from sharedosfs.policy.addresses import EXTERNAL
from sharedosfs.policy.exclusions import new_places, selectors_of
from sharedosfs.policy.hiding import ANY_SOURCE, OWNERS, Mark, Reason
from sharedosfs.policy.paths import StorePath, fold_name
from sharedosfs.policy.rules import Rule, RuleKind
from sharedosfs.policy.tool_names import dot_paths_to, is_temporary, originals_of, without_random_suffix
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content.blobs import Prepared
from sharedosfs.store.engine import Tree, Writer
from sharedosfs.store.grants import grants_with_exclusions
from sharedosfs.store.hiding import dot_folders, sketches
from sharedosfs.store.hiding.arrivals import Guesser, remade_from
from sharedosfs.store.hiding.attachments import Attachments, owners_links
from sharedosfs.store.hiding.book import BookEditor, Source, read_book
from sharedosfs.store.hiding.contents import Appends, Contents, remember
from sharedosfs.store.hiding.likeness import resembles
from sharedosfs.store.hiding.look_alikes import older_copies
from sharedosfs.store.hiding.marks import (
    carry_marks,
    is_earlier_self,
    mark_content,
    pattern_marks,
    unmark_content,
)
from sharedosfs.store.hiding.samples import Sampler, Written
from sharedosfs.store.hiding.survey import Survey
from sharedosfs.store.records import FILE, FOLDER, Change, Entry, Operation
from sharedosfs.store.reviews import TRUSTED
from sharedosfs.text.labels import is_note

_BY_LABEL = (Reason.CONTENT, Reason.EARLIER_SELF)


class Tracker:
    """Hears what one transaction does, and judges it at the end."""

    def __init__(self, writer: Writer, tree: Tree, author: str, head: int) -> None:
        self._writer = writer
        self._tree = tree
        self._is_outside = author == str(EXTERNAL)
        self._head = head
        self._deleted: set[StorePath] = set()
        #: The notes that the owner's writes have given a tag or property, by source.
        self._tagged: list[tuple[str, Entry]] = []
        self._catalog = Catalog(writer)
        self._contents = Contents(writer, tree)
        self._written: dict[StorePath, Written] = {}
        self._renames: list[tuple[StorePath, StorePath]] = []
        self._surveys: list[Survey] = []
        self._surveyed: set[str] = set()
        self._carried: set[tuple[str, StorePath]] = set()
        self.exclusions_changed = False
        #: Files count as visible before this commit's arrivals if they were so at this change.
        self.arrivals_after = head

    @cached_property
    def book(self) -> BookEditor:
        return BookEditor(read_book(self._writer))

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self._writer, self._contents, self.book, self._head)

    @cached_property
    def _attachments(self) -> Attachments:
        return Attachments(self._writer, self._contents, self.book)

    def recorded(self, change: Change) -> None:
        if dot_paths_to(change.path) or (change.kind == FOLDER and change.ends_path):
            dot_folders.follow(self.book, change)
        if change.operation == Operation.DELETE and change.author in TRUSTED and self.book.sources.by_id:
            self._deleted.add(change.path)

    def wrote(self, entry: Entry, before: Entry | None, draft: str | None, moved_from: Entry | None) -> None:
        if self._is_outside and not (before or moved_from) and entry.kind == FILE:
            self._follow_holds(entry)
        if not self.book.sources.by_id:
            return
        if entry.blob is None and (place := draft or (not self._is_outside and moved_from)):
            self._contents.pending[entry.path] = place
        if entry.rewritten == entry.seq:
            self._contents.appends.pop(entry.path, None)
        if earlier := self._written.get(entry.path):
            before, moved_from = earlier.before, earlier.moved_from and moved_from
        self._written[entry.path] = Written(entry, before, moved_from)

    def _follow_holds(self, entry: Entry) -> None:
        rules = self.book.sources.rules
        held = [path for rule in rules if rule.kind == RuleKind.HOLD for path in rule.paths]
        for source, target in remade_from(self._catalog, self._tree, self._contents, held, entry):
            self.set_rules(
                _after_rename(r, source, target) if r.kind == RuleKind.HOLD else r
                for r in self.book.sources.rules
            )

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

    def shown(self, paths: Iterable[StorePath], *, by_owner: bool = True) -> None:
        """These are no longer hidden, so their text is public from now on."""
        for top in filter(None, map(self._catalog.entry, paths)):
            for entry in filter(sketches.is_compared, self._catalog.subtree(top)):
                if not self.book.hiders_of(entry.path):
                    self._sampler.sample_visible(entry)
                    self._attachments.look_again([entry.path] if by_owner else ())

    def finish(self) -> bool:
        """Returns whether the book has changed."""
        self.judge()
        return "book" in vars(self) and self.book.save(self._writer)

    def judge(self) -> None:
        """Bring the book up to date with all that it has heard of so far."""
        if self.exclusions_changed:
            grants = (stored.grant for stored in grants_with_exclusions(self._writer))
            self.book.set_sources(self.book.sources.rules, (s for g in grants for s in selectors_of(g)))
        if "book" not in vars(self):
            return
        self._take_in_new_sources()
        for source, target in self._renames:
            self._carried |= carry_marks(
                self.book, self._catalog, source, target, is_outside=self._is_outside
            )
        for written in self._written.values():
            self._judge(written)
        files = [each for each in self._written.values() if sketches.is_compared(each.entry)]
        self._guess_and_sample(files)
        if self.book.sources.by_id:
            self._follow_hidden_notes(files)
        self._written, self._renames, self._tagged, self._surveys = {}, [], [], []

    def _follow_hidden_notes(self, files: Sequence[Written]) -> None:
        """Hide what goes with the notes that the owner has hidden.

        An agent's act hides only what it writes.
        """
        book, attachments = self.book, self._attachments
        if self._tagged:
            self._sampler.update_visible(self._head)
            for source, mark in older_copies(self._catalog, self._contents, book, self._tagged):
                book.put_mark(source, mark)
                self._sample_hidden(mark.path)
        for written in files:
            if written.before is None or written.moved_from:
                attachments.file_arrived(written.entry, is_trusted=written.is_trusted)
        for written in files:
            self._follow_links(written)
        for path in self._deleted - self._written.keys():
            if not book.hiders_of(path):
                attachments.set_links(path, set())
        by_agents = {path for path, written in self._written.items() if not written.is_trusted}
        hidden = {source: paths - by_agents for source, paths in book.newly_hidden().items()}
        for added in book.new_sources():
            hidden.setdefault(added.id, set()).update(added.paths)
        for source_id, paths in hidden.items():
            dot_folders.hide_repositories_above(book, self._catalog, source_id, paths)
            attachments.look_again(paths)
        attachments.settle()
        for path in set().union(*book.newly_hidden().values()) - self._written.keys():
            self._sample_hidden(path)

    def _follow_links(self, written: Written) -> None:
        entry, moved_from = written.entry, written.moved_from
        if not is_note(entry.path[-1]):
            return
        earlier = [written.before]
        if entry.path in self._contents.appends and not written.is_trusted:
            appended = self._contents.appends[entry.path].data
            if b"." not in appended or not any(sign in appended for sign in (b"[", b"=", b":")):
                return
        if moved_from and not sketches.is_tools_copy(moved_from.path):
            self._attachments.note_moved(moved_from.path, entry.path)
            earlier.append(moved_from)
        self._attachments.note_written(entry, filter(None, earlier), is_trusted=written.is_trusted)

    def _sample_hidden(self, path: StorePath) -> None:
        if (entry := self._catalog.entry(path)) and sketches.is_compared(entry):
            self._sampler.sample_if_hidden(Written(entry, None, None))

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
        self._surveyed |= {source.id for survey in self._surveys for source in survey.sources}
        if unsurveyed := [source for source in book.new_sources() if source.id not in self._surveyed]:
            has_names_alone = all(source.paths for source in unsurveyed)
            self._surveys.append(Survey(unsurveyed, head=self._head if has_names_alone else 0))
        for survey in self._surveys:
            for path in survey.catch_up(self._catalog, self._contents):
                if not book.hiders_of(path) and path not in self._written:
                    sketches.drop_hidden(self._writer, path)
                if (entry := self._catalog.entry(path)) and sketches.is_compared(entry):
                    self._attachments.file_arrived(entry, is_trusted=entry.author in TRUSTED)
                    self._attachments.set_links(path, owners_links(self._catalog, self._contents, entry))
            self._apply(survey)

    def _apply(self, survey: Survey) -> None:
        book = self.book
        for (source, path), mark in survey.marks.items():
            known = book.marks_at(path).get(source)
            if known and known.overruled and not known.hides:
                continue
            if mark.reason == Reason.CONTENT and source in book.sources.by_id:
                mark_content(book, self._catalog, source, path)
            elif (source == ANY_SOURCE or source in book.sources.by_id) and (
                not known or (known.reason == Reason.CONTENT and not survey.only_adds)
            ):
                book.put_mark(source, mark)
        for _, entry in survey.covered(self._catalog):
            self._attachments.look_again([entry.path])
            if sketches.is_compared(entry) and entry.path not in self._written:
                self._sampler.sample_if_hidden(Written(entry, None, None))

    def _judge(self, written: Written) -> None:
        """By the file's own name and content."""
        book, entry, path = self.book, written.entry, written.entry.path
        # Read first, since a note that git deletes and makes anew is still the same note.
        was_tagged = {key for key, mark in book.marks_at(path).items() if mark.reason in _BY_LABEL}
        if written.before is None or written.before.kind != entry.kind:
            self._forget_earlier_file(entry)
            for key, mark in pattern_marks(book.sources.of_patterns, path, entry.kind):
                book.put_mark(key, mark)
        appends, words = self._contents.appends.get(path), book.sources.words
        if not words or (appends and not self._contents.may_gain_labels(entry, appends, words)):
            return
        labels, marks = self._contents.labels(entry, words), book.marks_at(path)
        for source in book.sources.of_content if marks or labels else ():
            known = marks.get(source.id)
            is_covered = source.selector.covers_labels(labels, known.overruled if known else ())
            if is_covered and not _is_own_draft(written, source):
                mark_content(book, self._catalog, source.id, path)
                if source.id not in was_tagged and _is_owners_tagging(written):
                    self._tagged.append((source.id, entry))
            elif source.id in was_tagged and is_earlier_self(self._catalog, self._contents, entry):
                book.put_mark(source.id, Mark(path, Reason.EARLIER_SELF))
            elif known and known.reason == Reason.CONTENT:
                unmark_content(book, self._catalog, source.id, path)
                # Its old copies stay hidden, so from now on it must vouch for its own text.
                self.shown([path], by_owner=written.is_trusted)

    def _forget_earlier_file(self, entry: Entry) -> None:
        """A name outlives its file. Unless this is the same note saved anew, only its past stays hidden."""
        path = entry.path
        marks = {k: mark for k, mark in self.book.marks_at(path).items() if (k, path) not in self._carried}
        marks.pop(OWNERS, None)
        # A mark where there has never been a file was put there for this one.
        is_first = bool(marks) and ANY_SOURCE not in marks and self._sampler.earlier_revision(entry) is None
        if (
            not marks
            or is_first
            or (
                entry.kind == FILE
                and resembles(self._sampler.prints_of(entry), self._sampler.past_prints(entry))
            )
        ):
            return
        for source, mark in marks.items():
            if source == ANY_SOURCE:
                self.book.replace_mark(source, path, None)
            elif mark.reason == Reason.ATTACHMENT and entry.kind == FILE:
                continue
            elif mark.hides and (entry.kind != FOLDER or mark.reason != Reason.RENAMED):
                self.book.put_mark(source, Mark(path, Reason.PAST, hidden_revisions=entry.revision - 1))


def _is_owners_tagging(written: Written) -> bool:
    """A backup that holds the tag is left by taking it out of the note, and a rename adds none."""
    entry, moved_from = written.entry, written.moved_from
    is_renamed = moved_from and not sketches.is_tools_copy(moved_from.path)
    is_note_itself = sketches.is_compared(entry) and not sketches.is_tools_copy(entry.path)
    return written.is_trusted and is_note_itself and not is_renamed


def _is_own_draft(written: Written, source: Source) -> bool:
    """An agent that saves through a temporary file must still be able to rename it over the note."""
    name = written.entry.path[-1]
    is_bound = not (written.is_trusted or source.exempts(written.entry.author))
    may_be_draft = name.startswith(".") or originals_of(fold_name(name)) or without_random_suffix(name)
    return is_bound and (is_temporary(name) or bool(may_be_draft and not is_note(name)))


def _after_rename(rule: Rule, source: StorePath, target: StorePath) -> Rule:
    places = [path for path in new_places(rule.paths, source, target) if path not in rule.paths]
    return rule._replace(renamed_to=(*rule.renamed_to, *places)) if places else rule
