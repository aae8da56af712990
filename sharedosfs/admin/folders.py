"""One folder at a time, at a cost that does not grow with the store: as it is, and as an actor finds it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from sharedosfs.admin.access.inspection import Inspection, describe_reason
from sharedosfs.errors import NotAFolder, NotFound
from sharedosfs.policy.access import Access
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.policy.rules import Rule
from sharedosfs.policy.selectors import SelectorKind
from sharedosfs.store.hiding.marks import GUESSES
from sharedosfs.store.records import FOLDER, Entry
from sharedosfs.store.store import Store

PAGE_SIZE = 150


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
        return Standing(entry, "hidden", reason=source + because, is_guess=reason in (*GUESSES, "copy name"))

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
        if access.holds_labels(store.labels(entry, access.label_words)):
            return rule
    return None
