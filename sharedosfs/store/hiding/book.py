"""A store's rules, the exclusions of its grants, and the marks of both, as stored and as held in memory."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.hiding import OWNERS, Mark, Marks, Reason, source_of
from sharedosfs.policy.paths import StorePath, fold_path, name_to_bytes
from sharedosfs.policy.rules import Rule, RuleKind
from sharedosfs.policy.selectors import Selector, SelectorKind
from sharedosfs.store.catalog import path_key
from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.records import pack, unpack

#: A row of `meta` that gets a new random value whenever the book changes.
_EDITION = b"rules"
#: A row of `meta`: the last few editions, each with the marks that changed after it.
_STEPS = b"rule_steps"
_MOST_STEPS, _LARGEST_STEP = 8, 100
_RULE, _EXCLUSION = b"r", b"x"
_MOST_EDITIONS = 4


class Source(NamedTuple):
    """Something that hides files: a `hide` rule, or an exclusion that some grants have."""

    id: str
    selector: Selector
    #: For a path, where it is and has been.
    paths: tuple[StorePath, ...]
    #: None for an exclusion.
    rule: Rule | None

    @classmethod
    def of_rule(cls, rule: Rule) -> "Source":
        return cls(rule.id, rule.selector, rule.paths, rule)

    @classmethod
    def of_exclusion(cls, selector: Selector) -> "Source":
        paths = (selector.path,) if selector.kind == SelectorKind.PATH else ()
        return cls(source_of(selector), selector, paths, rule=None)

    @property
    def binds_everyone(self) -> bool:
        return self.rule is not None and not (self.rule.for_actors or self.rule.unless_actors)

    def exempts(self, actor: str) -> bool:
        rule = self.rule
        if rule is None:
            return False
        is_left_out = bool(rule.for_actors) and actor not in map(str, rule.for_actors)
        return is_left_out or actor in map(str, rule.unless_actors)


class Sources:
    """Rules and exclusions, arranged for judging a file."""

    def __init__(
        self, rules: Iterable[Rule], exclusions: Iterable[Selector], others: Iterable[Source] = ()
    ) -> None:
        #: Oldest first, and holds too.
        self.rules = tuple(sorted(rules, key=lambda rule: (rule.created_ms, rule.id)))
        self.exclusions = frozenset(exclusions)
        hiding = (Source.of_rule(rule) for rule in self.rules if rule.kind == RuleKind.HIDE)
        self.by_id = {
            source.id: source for source in (*hiding, *map(Source.of_exclusion, self.exclusions), *others)
        }
        self.of_content = [each for each in self.by_id.values() if each.selector.reads_content]
        self.of_patterns = [
            each for each in self.by_id.values() if each.selector.kind == SelectorKind.PATTERN
        ]
        self.words = frozenset(source.selector.word for source in self.of_content)
        #: With those of holds. Files are read for all of them at once.
        self.all_words = self.words | {
            each.selector.word for each in self.rules if each.selector.reads_content
        }

    @cached_property
    def by_folded_path(self) -> Mapping[StorePath, list[str]]:
        found: dict[StorePath, list[str]] = {}
        for source in self.by_id.values():
            for path in source.paths:
                found.setdefault(fold_path(path), []).append(source.id)
        return found


class RuleBook:
    """One edition of all that limits grants. It never changes."""

    def __init__(self, sources: Sources, marks: Marks) -> None:
        self.sources = sources
        self.rules = sources.rules
        self.marks = marks

    @cached_property
    def marks_by_path(self) -> Mapping[StorePath, Mapping[str, Mark]]:
        found: dict[StorePath, dict[str, Mark]] = {}
        for source, marks in self.marks.items():
            for path, mark in marks.items():
                found.setdefault(path, {})[source] = mark
        return found


EMPTY_BOOK = RuleBook(Sources((), ()), {})
# An edition's name is random, so it stands for the same book in every store and transaction.
_editions: dict[bytes, RuleBook] = {}


def read_book(reader: Reader) -> RuleBook:
    """Costs one look-up, unless the book has changed."""
    edition = reader.get("meta", _EDITION)
    if edition is None:
        return EMPTY_BOOK
    return _editions.get(edition) or _remember(edition, _follow(reader) or _load(reader))


class BookEditor:
    """The book as one transaction sees and changes it."""

    def __init__(self, book: RuleBook) -> None:
        self._book = book
        self.sources = book.sources
        #: By path and source. None for a mark that is gone.
        self._changed: dict[StorePath, dict[str, Mark | None]] = {}

    def marks_at(self, path: StorePath) -> Mapping[str, Mark]:
        stored = self._book.marks_by_path.get(path, {})
        if path not in self._changed:
            return stored
        return {source: mark for source, mark in {**stored, **self._changed[path]}.items() if mark}

    def is_owned(self, folder: StorePath) -> bool:
        mark = self.marks_at(folder).get(OWNERS)
        return mark is not None and mark.hides

    def newly_hidden(self) -> dict[str, set[StorePath]]:
        """By source, the paths that have been given a mark that hides them, and had none."""
        found: dict[str, set[StorePath]] = {}
        for path, source, mark in self._changed_marks():
            earlier = self._book.marks.get(source, {}).get(path)
            if mark and mark.hides and source != OWNERS and not (earlier and earlier.hides):
                found.setdefault(source, set()).add(path)
        return found

    def new_sources(self) -> list[Source]:
        known = self._book.sources
        if self.sources is known:
            return []
        return [source for source in self.sources.by_id.values() if source.id not in known.by_id]

    def marked_paths(self) -> set[StorePath]:
        return {*self._book.marks_by_path, *self._changed}

    def hiders_of(self, path: StorePath) -> dict[str, StorePath]:
        """The sources that hide the path, each with the topmost path that it covers on the way there."""
        found: dict[str, StorePath] = {}
        by_path = self.sources.by_folded_path
        folded = fold_path(path) if by_path else ()
        for depth in range(len(path), 0, -1):
            above = path[:depth]
            for source in by_path.get(folded[:depth], ()):
                found[source] = above
            for source, mark in self.marks_at(above).items():
                if mark.hides and source != OWNERS:
                    found[source] = above
        return found

    def put_mark(self, source: str, mark: Mark) -> None:
        """Revisions that an earlier mark kept hidden stay so, and what was overruled stays overruled."""
        if earlier := self.marks_at(mark.path).get(source):
            mark = mark._replace(
                hidden_revisions=max(mark.hidden_revisions, earlier.hidden_revisions),
                overruled=tuple(sorted({*mark.overruled, *earlier.overruled})),
            )
        self.replace_mark(source, mark.path, mark)

    def replace_mark(self, source: str, path: StorePath, mark: Mark | None) -> None:
        if self.marks_at(path).get(source) != mark:
            self._changed.setdefault(path, {})[source] = mark

    def set_sources(self, rules: Iterable[Rule], exclusions: Iterable[Selector]) -> None:
        """The marks of a source end with it."""
        before, self.sources = self.sources, Sources(rules, exclusions)
        if gone := before.by_id.keys() - self.sources.by_id.keys():
            for path in self.marked_paths():
                for source in gone & self.marks_at(path).keys():
                    self.replace_mark(source, path, None)

    def try_out(self, sources: Iterable[Source]) -> None:
        """Add sources to a book that will not be saved."""
        self.sources = Sources(self.sources.rules, self.sources.exclusions, sources)

    def save(self, writer: Writer) -> bool:
        """Returns whether anything changed."""
        changed_sources = self._save_sources(writer)
        changed = list(self._changed_marks())
        for path, source, mark in changed:
            if mark:
                writer.put("hidden", _key_of(source) + path_key(path), pack((source, *mark)))
            else:
                writer.delete("hidden", _key_of(source) + path_key(path))
        if not (changed or changed_sources):
            return False
        steps = []
        if not changed_sources and len(changed) <= _LARGEST_STEP:
            earlier = unpack(writer.get("meta", _STEPS) or pack(()))
            steps = [*earlier[1 - _MOST_STEPS :], (writer.get("meta", _EDITION), changed)]
        writer.put("meta", _STEPS, pack(steps))
        writer.put("meta", _EDITION, edition := os.urandom(16))
        _remember(edition, RuleBook(self.sources, _with(self._book.marks, changed)))
        return True

    def _changed_marks(self) -> Iterator[tuple[StorePath, str, Mark | None]]:
        for path, marks in self._changed.items():
            for source, mark in marks.items():
                if mark != self._book.marks.get(source, {}).get(path):
                    yield path, source, mark

    def _save_sources(self, writer: Writer) -> bool:
        if self.sources is self._book.sources:
            return False
        before, after = _rows_of(self._book.sources), _rows_of(self.sources)
        for key in before.keys() - after.keys():
            writer.delete("rules", key)
        for key, row in after.items() - before.items():
            writer.put("rules", key, row)
        return before != after


def _remember(edition: bytes, book: RuleBook) -> RuleBook:
    for old in list(_editions)[: 1 - _MOST_EDITIONS]:
        _editions.pop(old, None)
    _editions[edition] = book
    return book


def _key_of(source: str) -> bytes:
    return hashlib.blake2b(name_to_bytes(source), digest_size=12).digest()


def _rows_of(sources: Sources) -> dict[bytes, bytes]:
    rows = {_EXCLUSION + _key_of(source_of(each)): pack(each) for each in sources.exclusions}
    for rule in sources.rules:
        actors = ([str(actor) for actor in listed] for listed in (rule.for_actors, rule.unless_actors))
        fields = (rule.id, rule.kind, rule.selector, *actors, rule.created_ms, rule.renamed_to)
        rows[_RULE + rule.id.encode()] = pack(fields)
    return rows


def _with(marks: Marks, changed: Iterable[tuple[StorePath, str, Mark | None]]) -> Marks:
    copies: dict[str, dict[StorePath, Mark]] = {}
    for path, source, mark in changed:
        if source not in copies:
            copies[source] = dict(marks.get(source, {}))
        if mark:
            copies[source][path] = mark
        else:
            del copies[source][path]
    return {source: each for source, each in {**marks, **copies}.items() if each}


def _follow(reader: Reader) -> RuleBook | None:
    """The current book, if it is only a few marks away from one that this process has."""
    later: list[tuple[StorePath, str, Mark | None]] = []
    for edition, changed in reversed(unpack(reader.get("meta", _STEPS) or pack(()))):
        later[:0] = ((path, source, fields and _mark(*fields)) for path, source, fields in changed)
        if known := _editions.get(edition):
            return RuleBook(known.sources, _with(known.marks, later))
    return None


def _mark(path: StorePath, reason: str, *rest: Any) -> Mark:
    return Mark(path, Reason(reason), *rest)


def _load(reader: Reader) -> RuleBook:
    rules, exclusions = [], []
    for key, row in reader.scan("rules"):
        if key.startswith(_EXCLUSION):
            exclusions.append(_selector(*unpack(row)))
            continue
        rule_id, kind, selector, for_actors, unless_actors, created_ms, renamed_to = unpack(row)
        rules.append(
            Rule(
                rule_id,
                RuleKind(kind),
                _selector(*selector),
                for_actors=tuple(map(parse_address, for_actors)),
                unless_actors=tuple(map(parse_address, unless_actors)),
                created_ms=created_ms,
                renamed_to=renamed_to,
            )
        )
    marks: dict[str, dict[StorePath, Mark]] = {}
    for _, row in reader.scan("hidden"):
        source, path, *fields = unpack(row)
        marks.setdefault(source, {})[path] = _mark(path, *fields)
    return RuleBook(Sources(rules, exclusions), marks)


def _selector(kind: str, text: str) -> Selector:
    return Selector(SelectorKind(kind), text)
