"""What grants and rules come to at this moment, for the administrator's questions."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cache

from sharedosfs.admin.access.grants import list_grants, state_of
from sharedosfs.policy.access import Access, Permissions, granted_dots, hiding_of, lineage
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.exclusions import selectors_of
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.hiding import Hiding, Mark, Reason, source_of
from sharedosfs.policy.paths import StorePath, fold_path, show_path
from sharedosfs.policy.rules import Rule, RuleKind
from sharedosfs.policy.selectors import Selector, SelectorKind
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.grants import StoredGrant
from sharedosfs.store.hiding.book import RuleBook, read_book
from sharedosfs.store.records import FOLDER, Entry
from sharedosfs.store.roots import unserved_roots
from sharedosfs.store.store import Store
from sharedosfs.text.decoding import decode_anyway
from sharedosfs.text.labels import fold
from sharedosfs.text.lines import MAX_DIFF_BYTES

_SHOWN_CHARACTERS = 160
_ENDED = ("revoked", "expired", "orphaned")


class Limit:
    """One rule, or one exclusion of a grant, with all that it hides."""

    def __init__(
        self, selector: Selector, hiding: Hiding, marks: Mapping[StorePath, Mark], rule: Rule | None
    ) -> None:
        self.selector = selector
        self.hiding = hiding
        self.rule = rule
        self._marks = {fold_path(path): mark for path, mark in marks.items() if mark.hides}
        self._paths = {fold_path(path) for path in (*hiding.excluded, *hiding.paths)}

    def why(self, part: StorePath) -> tuple[str, StorePath | None]:
        """The reason for what `hidden_part` returned, and the hidden file that it comes from."""
        folded = fold_path(part)
        if folded in self._paths:
            is_first = folded == fold_path(self.selector.path)
            return (SelectorKind.PATH.value, None) if is_first else (Reason.RENAMED.value, self.selector.path)
        if self.hiding.matches("/".join(part)):
            return Reason.PATTERN.value, None
        if mark := self._marks.get(folded):
            return (self.selector.kind if mark.reason == Reason.CONTENT else mark.reason).value, mark.origin
        is_owned = part in self.hiding.dot_folders or part[:-1] in self.hiding.dot_folders
        return (Reason.COPY_FOLDER.value if is_owned else "copy name"), None

    def line_of(self, store: Store, entry: Entry) -> tuple[int, str] | tuple[None, None]:
        """The first line whose tag or property hides the file."""
        mark = self._marks.get(fold_path(entry.path))
        labels = store.labels(entry, frozenset({self.selector.word})) if self.selector.reads_content else ()
        overruled = mark.overruled if mark else ()
        lines = [each.line for each in labels if each.line and self.selector.covers_labels([each], overruled)]
        if not lines:
            return None, None
        text = decode_anyway(store.read_bytes(entry, MAX_DIFF_BYTES)).split("\n")[min(lines) - 1].strip()
        start = max(0, fold(text).find(self.selector.word) - _SHOWN_CHARACTERS // 2)
        return min(lines), text[start : start + _SHOWN_CHARACTERS]

    def __str__(self) -> str:
        return f"rule {self.rule.id} ({self.selector})" if self.rule else f"--except {self.selector}"


def describe_reason(reason: str, part: StorePath, origin: StorePath | None) -> str:
    shown = show_path(origin) if origin else ""
    return {
        Reason.RENAMED: f"it was renamed from {shown}",
        Reason.LIKENESS: f"it has the text of {shown}",
        Reason.HARD_LINK: f"it is a hard link to {shown}",
        Reason.ATTACHMENT: f"{shown} embeds or links it",
        Reason.EARLIER_SELF: "it lost its tag by going back to an earlier revision",
        Reason.COPY_FOLDER: f"{show_path(part)} may hold copies of hidden files",
        "copy name": "tools give its name to a copy of a hidden file",
    }.get(reason, f"by its {reason}")


class Inspection:
    """Nothing here spends a use or is audited."""

    def __init__(self, store: Store, *, scan: bool = True) -> None:
        """A process that watches for outside edits need not `scan` every folder for them."""
        self._store = store
        store.follow_settings()
        if scan:
            store.notice_outside_edits()
        self.listed = list_grants(store)
        self.grants = {each.grant.id: each.grant for each in self.listed if each.state not in _ENDED}
        self.spent = {each.grant.id for each in self.listed if each.state == "spent"}
        self.now = store.now_ms()
        with store.read() as catalog:
            self.book = read_book(catalog.reader)
            self.removed_roots = unserved_roots(catalog, store.settings)
        self._limit = cache(self._make_limit)

    def access(self, actor: Address, purpose: str) -> Access:
        return Access(
            self.grants, actor, purpose, self.now, self.book.rules, self.book.marks, self.removed_roots
        )

    def access_of(self, grant: Grant, *, with_limits: bool = True) -> Access:
        """What one grant allows, for a purpose that it is good for."""
        line = lineage(grant, self.grants)
        purpose = next(iter(grant.constraints.purposes or ("general",)))
        grants = {link.id: link if with_limits else link._replace(metadata=None) for link in line}
        rules = self.book.rules if with_limits else ()
        access = Access(grants, grant.subject, purpose, self.now, rules, self.book.marks, self.removed_roots)
        return access.without(grants.keys() - {grant.id})

    def limits_of(self, grant: Grant) -> list[Limit]:
        line = lineage(grant, self.grants)
        rules = [rule for rule in self.book.rules if rule.kind == RuleKind.HIDE and rule.binds(line)]
        exclusions = dict.fromkeys(selector for link in line for selector in selectors_of(link))
        return [self._limit(each, granted_dots(line)) for each in (*rules, *exclusions)]

    def with_state(self, grants: Sequence[StoredGrant], book: RuleBook) -> "Inspection":
        """How things would stand with these grants and rules. Only `access` may be asked of it."""
        other, stored = copy(self), {each.grant.id: each for each in grants}
        other.now, other.book = self._store.now_ms(), book
        other.grants = {
            key: each.grant for key, each in stored.items() if state_of(each, stored, other.now) not in _ENDED
        }
        return other

    def _make_limit(self, source: Rule | Selector, granted: frozenset[StorePath]) -> Limit:
        marks = self.book.marks
        if isinstance(source, Rule):
            return Limit(
                source.selector, hiding_of((), [source], marks, granted), marks.get(source.id, {}), source
            )
        return Limit(
            source, hiding_of([source], (), marks, granted), marks.get(source_of(source), {}), rule=None
        )


def walk_with(
    catalog: Catalog, accesses: Sequence[Permissions], path: StorePath = ()
) -> Iterator[tuple[Entry, list[Permissions]]]:
    """All that the first of these can see below the path, with each one's permissions there."""
    for entry in catalog.children(path):
        here = [permissions.child(entry.path[-1]) for permissions in accesses]
        if here[0].visible:
            yield entry, here
            if entry.kind == FOLDER:
                yield from walk_with(catalog, here, entry.path)
