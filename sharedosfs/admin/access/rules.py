"""The administrator's changes to rules. Each is durable and audited before any mount hears of it."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

from sharedosfs.admin.access.changing import changing_access
from sharedosfs.admin.access.grants import LAST_SAVES_WAIT, log_event
from sharedosfs.admin.access.inspection import describe_reason
from sharedosfs.admin.access.selectors import covered_files, files_by_source, read_selectors
from sharedosfs.errors import InvalidInput, NotFound, TooLarge
from sharedosfs.gateway.commit.claims import wait_for_closed_saves
from sharedosfs.policy.access import hiding_of
from sharedosfs.policy.addresses import EXTERNAL, OWNER, Address
from sharedosfs.policy.hiding import ANY_SOURCE, AS_ATTACHMENT, Mark, Reason
from sharedosfs.policy.paths import StorePath, fold_name, format_path, is_within, printable, show_path
from sharedosfs.policy.rules import Rule, RuleKind
from sharedosfs.policy.selectors import SelectorKind
from sharedosfs.policy.times import format_instant
from sharedosfs.policy.tool_names import originals_of
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content.space import using_reserve
from sharedosfs.store.engine import Peer
from sharedosfs.store.grants import load_grants
from sharedosfs.store.hiding import preparation
from sharedosfs.store.hiding.book import BookEditor, Source, read_book
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.marks import GUESSES
from sharedosfs.store.hiding.survey import in_any_spelling
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction, new_id

MAX_RULES = 1_000
MAX_ACTORS_OF_A_RULE = 1_000
_NAMED_IN_A_WARNING = 10
_COPIES_NAMED = 50

RuleInfo = TypedDict(
    "RuleInfo",
    {
        "id": str,
        "kind": str,
        "selector": str,
        "selectorKind": str,
        "for": list[str],
        "unless": list[str],
        "renamedTo": list[str],
        "created": str,
    },
)


class Added(NamedTuple):
    rule: Rule
    #: How many files it covers now.
    files: int
    #: What else it hides.
    notes: list[str]
    #: What whoever made it may not have meant.
    warnings: list[str]


class RulesAdded(NamedTuple):
    added: list[Added]
    #: The mounts that did not confirm in time.
    silent: list[Peer]


def describe(rule: Rule) -> RuleInfo:
    return {
        "id": rule.id,
        "kind": rule.kind.value,
        "selector": str(rule.selector),
        "selectorKind": rule.selector.kind.value,
        "for": list(map(str, rule.for_actors)),
        "unless": list(map(str, rule.unless_actors)),
        "renamedTo": list(map(format_path, rule.renamed_to)),
        "created": format_instant(rule.created_ms),
    }


def list_rules(store: Store) -> list[Rule]:
    """Oldest first."""
    with store.read() as catalog:
        return list(read_book(catalog.reader).rules)


def add_rules(
    store: Store,
    kind: RuleKind,
    selectors: Sequence[str],
    *,
    for_actors: Sequence[Address] = (),
    unless_actors: Sequence[Address] = (),
    force: bool = False,
) -> RulesAdded:
    """Make one rule for each selector: all of them, or none. A rule that exists already is returned."""
    _check_actors(for_actors, unless_actors)
    if not selectors:
        raise InvalidInput("name at least one path, pattern, tag or property")
    _check_room(len(selectors))
    actors = (tuple(dict.fromkeys(for_actors)), tuple(dict.fromkeys(unless_actors)))
    with using_reserve(store.state):
        existing = list_rules(store)
        first_ms = max((store.now_ms(), *(rule.created_ms + 1 for rule in existing)))
        known = {_terms(rule): rule for rule in existing}
        asked = (
            Rule(new_id(), kind, selector, *actors, created_ms=created_ms)
            for created_ms, selector in enumerate(
                read_selectors(store, selectors, force=force, flags=kind == RuleKind.HOLD), first_ms
            )
        )
        rules = [known.get(_terms(rule), rule) for rule in asked]
        new = [rule for rule in rules if _terms(rule) not in known]
        _check_room(len(existing) + len(new))
        look = preparation.prepare if kind == RuleKind.HIDE else preparation.survey
        survey = look(store.engine, list(map(Source.of_rule, rules)))
        wait_for_closed_saves(store, LAST_SAVES_WAIT)
        with changing_access(store) as transaction:
            transaction.hiding.set_rules((*transaction.hiding.book.sources.rules, *new))
            if kind == RuleKind.HIDE:
                transaction.hiding.add_survey(survey)
            for rule in new:
                _log(store, transaction, "rule.added", rule)
    silent = store.engine.peers.tell_grants()
    files = files_by_source(store, survey)
    return RulesAdded([_report(store, rule, files[rule.id]) for rule in rules], silent)


def remove_rule(store: Store, rule_id: str) -> list[Peer]:
    """End a rule, and every likeness that it found. Returns the mounts that did not confirm in time."""
    with changing_access(store) as transaction:
        rules = {rule.id: rule for rule in transaction.hiding.book.sources.rules}
        if rule_id not in rules:
            raise NotFound(f"there is no rule {rule_id!r}; `mountctl rules` lists their ids")
        _log(store, transaction, "rule.removed", rules.pop(rule_id))
        transaction.hiding.set_rules(rules.values())
    silent = store.engine.peers.tell_grants()
    preparation.sample_shown(store.engine)
    return silent


def unhide(store: Store, path: StorePath) -> list[StorePath]:
    """Overrule the guesses by which files at or below `path` are hidden. Returns those files."""
    store.notice_outside_edits(path)
    with changing_access(store) as transaction:
        freed = _overrule(store, transaction, path)
        log_event(store, transaction, path, {"type": "file.unhidden", "files": len(freed)})
    store.engine.peers.tell_grants()
    return freed


def can_unhide(store: Store, path: StorePath) -> bool:
    """Whether all that hides this very file or folder is a guess."""
    with store.read() as catalog:
        book = BookEditor(read_book(catalog.reader))
        hiders = book.hiders_of(path)
        marks = book.marks_at(path)
        guessed = (
            place == path and source in marks and _overruled(store, catalog, book, source, marks[source])
            for source, place in hiders.items()
        )
        return all(guessed) if hiders else _is_named_as_copy(book, catalog, path)


def _overruled(store: Store, catalog: Catalog, book: BookEditor, source: str, mark: Mark) -> Mark | None:
    """The mark without its guess. None if it is no guess."""
    more: Sequence[bytes] = [AS_ATTACHMENT] if mark.reason == Reason.ATTACHMENT else ()
    if mark.reason == Reason.CONTENT:
        more = _doubtful_lines(store, catalog, book.sources.by_id[source], mark.path)
    if not (more or mark.reason in GUESSES):
        return None
    return mark._replace(reason=Reason.PAST, origin=None, overruled=(*mark.overruled, *more))


def _overrule(store: Store, transaction: Transaction, path: StorePath) -> list[StorePath]:
    book, freed = transaction.hiding.book, set()
    for marked in [each for each in book.marked_paths() if is_within(each, path)]:
        for source, mark in list(book.marks_at(marked).items()):
            # A tag is overruled only in a note that is named.
            is_asked = mark.reason != Reason.CONTENT or marked == path
            if is_asked and (shown := _overruled(store, transaction, book, source, mark)):
                is_kept = shown.overruled or mark.reason == Reason.EARLIER_SELF
                book.replace_mark(source, marked, shown if is_kept else None)
                freed.add(marked)
    if _is_named_as_copy(book, transaction, path):
        book.put_mark(ANY_SOURCE, Mark(path, Reason.NOT_A_COPY))
        freed.add(path)
    if not freed:
        raise InvalidInput(
            f"{show_path(path)} is not hidden by a guess; `mountctl access ACTOR --hidden` says what "
            "hides it, and `mountctl rules remove ID` ends a rule"
        )
    transaction.hiding.shown(freed)
    return sorted(freed)


def _doubtful_lines(store: Store, catalog: Catalog, source: Source, path: StorePath) -> list[bytes]:
    """The ids of the lines that hide the file. Nothing, if search too would take one as a tag."""
    if (entry := catalog.entry(path)) is None:
        return []
    labels = Contents(catalog.reader, store.engine.tree).labels(entry, frozenset({source.selector.word}))
    ids = [label.line_id for label in labels if source.selector.covers(label)]
    # With none at all, an earlier release has hidden it in doubt.
    return (ids or [b"earlier"]) if all(ids) else []


def kept_hidden(store: Store) -> list[StorePath]:
    """The notes that have lost their tag by going back to an earlier revision, and wait for `unhide`."""
    with store.read() as catalog:
        marks = (mark for each in read_book(catalog.reader).marks.values() for mark in each.values())
        return sorted({m.path for m in marks if m.reason == Reason.EARLIER_SELF and catalog.entry(m.path)})


def describe_kept_hidden(path: str) -> str:
    command = shlex.join(["mountctl", "unhide", path])
    return f"{path} lost its tag by going back to an earlier revision, and stays hidden; `{command}` shows it"


def idle_rules(store: Store) -> list[Rule]:
    """Those that cover no file now."""
    store.notice_outside_edits()
    with store.read() as catalog:
        book = read_book(catalog.reader)
        unproven = [
            rule
            for rule in book.rules
            if rule.selector.kind != SelectorKind.FLAG
            and not any(in_any_spelling(catalog, path) for path in rule.paths)
            and not any(m.hides and catalog.entry(m.path) for m in book.marks.get(rule.id, {}).values())
        ]
    holds = [rule.selector for rule in unproven if rule.kind == RuleKind.HOLD and not rule.paths]
    covered = covered_files(store, holds) if holds else {}
    return [rule for rule in unproven if not covered.get(rule.selector)]


def describe_idle(rule: Rule) -> str:
    return f"{rule.kind} {printable(str(rule.selector))} covers no file now; check its spelling"


def _is_named_as_copy(book: BookEditor, catalog: Catalog, path: StorePath) -> bool:
    originals = originals_of(fold_name(path[-1])) if path and catalog.entry(path) else set()
    beside = {*originals, *(name for name in catalog.names_in(path[:-1]) if fold_name(name) in originals)}
    beside.update(each[-1] for each in book.marked_paths() if fold_name(each[-1]) in originals)
    places = ((*path[:-1], name) for name in beside)
    return any(place in book.hiders_of(place).values() for place in places)


def _terms(rule: Rule) -> object:
    return rule.kind, rule.selector, frozenset(rule.for_actors), frozenset(rule.unless_actors)


def _check_room(count: int) -> None:
    if count > MAX_RULES:
        raise TooLarge(f"a store holds at most {MAX_RULES:,} rules; use a folder, a pattern or a tag")


def _check_actors(for_actors: Sequence[Address], unless_actors: Sequence[Address]) -> None:
    if len(for_actors) + len(unless_actors) > MAX_ACTORS_OF_A_RULE:
        raise TooLarge(f"a rule names at most {MAX_ACTORS_OF_A_RULE:,} actors")
    for actor in for_actors:
        if actor in (OWNER, EXTERNAL):
            raise InvalidInput(f"no rule binds {actor}; name another actor, or none for all of them")
        if actor in unless_actors:
            raise InvalidInput(f"{actor} is both bound by the rule and exempt from it; name it once")


def _log(store: Store, transaction: Transaction, event: str, rule: Rule) -> None:
    info = describe(rule)
    extra = {"type": event, "ruleId": rule.id, "rule": info["kind"], "selector": info["selector"]}
    log_event(
        store,
        transaction,
        next(iter(rule.paths), None),
        {**extra, "for": info["for"], "unless": info["unless"]},
    )


def _report(store: Store, rule: Rule, files: list[StorePath]) -> Added:
    warnings = list(_stranger_warnings(store, rule))
    if not files and rule.selector.kind != SelectorKind.FLAG:
        warnings.append(
            f"{printable(str(rule.selector))} covers no file now; check its spelling. The rule is kept"
        )
    with store.read() as catalog:
        book = read_book(catalog.reader)
    marks = sorted(book.marks.get(rule.id, {}).values())
    notes = [
        f"{show_path(mark.path)} is hidden too: {describe_reason(mark.reason, mark.path, mark.origin)}"
        for mark in marks
        if mark.reason in (Reason.LIKENESS, Reason.HARD_LINK)
    ]
    if (more := len(notes) - _COPIES_NAMED) > 0:
        notes[_COPIES_NAMED:] = [f"so are {more:,} more copies; `mountctl access ACTOR --hidden` lists them"]
    if attachments := [mark.path for mark in marks if mark.reason == Reason.ATTACHMENT]:
        notes.append(f"also hidden, as attachments: {_some(attachments)}")
    if rule.kind == RuleKind.HIDE:
        hiding = hiding_of((), [rule], book.marks)
        folders = [
            path
            for path, mark in hiding.dot_folders.items()
            if mark.hides and hiding.hidden_part(path) == path
        ]
        folders += (mark.path for mark in marks if mark.reason == Reason.COPY_FOLDER)
        notes += [f"also hidden, since they may hold copies: {_some(sorted(folders))}"] if folders else []
    return Added(rule, len(files), notes, warnings)


def _stranger_warnings(store: Store, rule: Rule) -> Iterator[str]:
    if rule.for_actors:
        with store.read() as catalog:
            known = {stored.grant.subject for stored in load_grants(catalog.reader)}
        yield from (
            f"{actor} has no grant yet; check its name" for actor in rule.for_actors if actor not in known
        )


def _some(paths: Sequence[StorePath]) -> str:
    more = len(paths) - _NAMED_IN_A_WARNING
    return ", ".join(map(show_path, paths[:_NAMED_IN_A_WARNING])) + (
        f" and {more:,} more" if more > 0 else ""
    )
