"""One folder at a time, at a cost that does not grow with the store: as it is, and as an actor finds it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from sharedosfs.admin.access.inspection import Inspection, describe_reason
from sharedosfs.admin.access.rules import can_unhide
from sharedosfs.errors import NotAFolder, NotFound
from sharedosfs.policy.access import Access
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.policy.rules import Rule
from sharedosfs.policy.selectors import SelectorKind
from sharedosfs.store.records import FOLDER, Change, Entry
from sharedosfs.store.store import Store

PAGE_SIZE = 150
_MOST_CHANGES_READ = 20_000


class FolderPage(NamedTuple):
    entries: list[Entry]
    #: The name at which the next page starts. None at the end.
    next_name: str | None


class Standing(NamedTuple):
    """How one file or folder stands for an actor."""

    entry: Entry
    state: Literal["open", "held", "hidden", "ungranted"]
    #: Empty where it sees only the name, or nothing.
    actions: tuple[str, ...] = ()
    #: What hides or holds it, in words.
    reason: str = ""
    #: Whether it is hidden only by a guess, which `unhide` overrules.
    is_guess: bool = False
    #: For a tag or property, the line that has it.
    line: str = ""


def entry_at(store: Store, path: StorePath) -> Entry | None:
    store.notice_outside_edits(path, 0)
    with store.read() as catalog:
        return catalog.entry(path) if not path or path[0] in store.roots else None


def folder_page(store: Store, path: StorePath, first_name: str = "") -> FolderPage:
    """Pages follow the order of names' bytes. Outside edits show once a watch has noticed them."""
    folder = entry_at(store, path)
    if folder is None:
        raise NotFound(f"{show_path(path)} does not exist")
    if folder.kind != FOLDER:
        raise NotAFolder(f"{show_path(path)} is not a folder")
    with store.read() as catalog:
        entries = catalog.children_from(path, first_name, PAGE_SIZE + 1)
    served = [entry for entry in entries[:PAGE_SIZE] if entry.path[0] in store.roots]
    return FolderPage(served, entries[-1].path[-1] if len(entries) > PAGE_SIZE else None)


def has_past(store: Store, path: StorePath) -> bool:
    with store.read() as catalog:
        return bool(catalog.last_revision(path))


def last_contents(store: Store, path: StorePath) -> tuple[Change, list[Change]] | None:
    """For a folder that is gone: the change that ended it, and those that ended what was in it."""
    with store.read() as catalog:
        ending = next(catalog.history(path, 1), None)
        if ending is None or ending.kind != FOLDER:
            return None
        earlier = catalog.changes(max(0, ending.seq - _MOST_CHANGES_READ), limit=_MOST_CHANGES_READ)
        gone = {each.path: each for each in earlier if each.path[:-1] == path and each.ends_path}
        return ending, [gone[each] for each in sorted(gone)]


def standings(store: Store, actor: Address, purpose: str, entries: Iterable[Entry]) -> list[Standing]:
    inspection = Inspection(store, scan=False)
    access = inspection.access(actor, purpose).without(inspection.spent)
    reaching = [
        (inspection.access_of(grant, with_limits=False), inspection.limits_of(grant))
        for grant in access.grants
    ]
    holding = {
        rule: Access(inspection.grants, actor, purpose, inspection.now, [rule]) for rule in access.holds
    }

    def of_unseen(entry: Entry) -> Standing:
        limits = (limit for free, limits in reaching if free.at(entry.path).visible for limit in limits)
        causes = [
            (limit, part, *limit.why(part))
            for limit in limits
            if (part := limit.hiding.hidden_part(entry.path))
        ]
        if not causes:
            return Standing(entry, "ungranted")
        # A direct reason says more than a guess.
        limit, part, reason, origin = next((c for c in causes if c[2] in set(SelectorKind)), causes[0])
        source = f"the rule {limit.selector}" if limit.rule else f"its grant's exclusion {limit.selector}"
        because = "" if reason in set(SelectorKind) else f": {describe_reason(reason, part, origin)}"
        number, text = limit.line_of(store, entry) if limit.selector.kind == reason else (None, None)
        is_guess = all(each[1] == entry.path for each in causes) and can_unhide(store, entry.path)
        return Standing(
            entry, "hidden", (), source + because, is_guess, f"line {number}: {text}" if number else ""
        )

    def of_seen(entry: Entry) -> Standing:
        actions = tuple(access.at(entry.path).grants)
        rule = _holding_rule(store, holding, entry) if actions else None
        if rule is None:
            return Standing(entry, "open", actions)
        return Standing(entry, "held", actions, f"the rule {rule.selector}")

    return [of_seen(entry) if access.at(entry.path).visible else of_unseen(entry) for entry in entries]


def _holding_rule(store: Store, holding: dict[Rule, Access], entry: Entry) -> Rule | None:
    for rule, access in holding.items():
        if access.holds_path(entry.path):
            return rule
        if access.holds_labels(store.labels(entry, access.held_words)):
            return rule
    return None
