"""Whose content has reached whom, by the audit log."""

from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import NamedTuple, TypedDict

from sharedosfs.admin.audit.audit_log import Log
from sharedosfs.gateway.authorship import lineage
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, format_path, is_within
from sharedosfs.policy.times import format_instant
from sharedosfs.store.audit import DISCLOSED, Record, disclosed_by
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.store import Store

WAYS = ("read", "search", "grep", "context")


class Disclosure(TypedDict):
    actor: str
    path: str
    #: Some of read, search, grep and context.
    how: list[str]
    count: int
    last: str


class Name(NamedTuple):
    """A path at which a file has been."""

    path: StorePath
    since_ms: float = -inf
    until_ms: float = inf

    def was_used_at(self, time_ms: int) -> bool:
        return self.since_ms <= time_ms <= self.until_ms


def names_of(catalog: Catalog, path: StorePath) -> Iterator[Name]:
    """The path itself, for all time, and then where the file that is or was last there has come from."""
    yield Name(path)
    name: Name | None = None
    for change in lineage.backwards(catalog, next(catalog.history(path, 1), None)):
        if name and change.path != name.path:
            yield name
            name = None
        if change.path != path:
            time_ms = change.time_ns // 1_000_000
            name = Name(change.path, time_ms, name.until_ms if name else time_ms)
    if name:
        yield name


def seen(
    store: Store, path: StorePath = (), *, actor: Address | None = None, since_ms: int = 0
) -> list[Disclosure]:
    """One item for each actor and each file at or below `path` of which it was given any content.

    What it was given under a file's earlier name counts for that file too.
    """
    renamed: dict[StorePath, list[tuple[Name, StorePath]]] = {}
    with store.read() as catalog:
        top = catalog.entry(path)
        for file in ([each.path for each in catalog.subtree(top)] if top else [path]) if path else ():
            for name in islice(names_of(catalog, file), 1, None):
                renamed.setdefault(name.path, []).append((name, file))
    found: dict[tuple[str, StorePath], Disclosure] = {}
    for logged in Log(store, actor=actor, path=() if renamed else path, since_ms=since_ms).more():
        record = logged.link.record
        for given, way in disclosures_in(record):
            later = [file for name, file in renamed.get(given, ()) if name.was_used_at(record.time_ms)]
            for file in later or [given] * is_within(given, path):
                item = found.setdefault(
                    (record.actor, file),
                    Disclosure(actor=record.actor, path=format_path(file), how=[], count=0, last=""),
                )
                item["how"] = [each for each in WAYS if each == way or each in item["how"]]
                item["count"] += 1
                item["last"] = max(item["last"], format_instant(record.time_ms))
    return [found[key] for key in sorted(found)]


def disclosures_in(record: Record) -> Iterator[tuple[StorePath, str]]:
    """The files whose content one audited call returned, and in which way."""
    extra, action = record.extra or {}, record.action
    is_for_context = extra.get("via") == "context"
    if action == "read":
        # Other calls need `read` too, as a rename does, without returning anything.
        is_shown = record.outcome == "succeeded" or (record.outcome == "allowed" and DISCLOSED in extra)
        if record.path and is_shown:
            yield record.path, "context" if is_for_context else action
    elif action in ("search", "grep") and record.outcome == "succeeded" and not is_for_context:
        # `context` reads each hit that it uses.
        yield from ((file, action) for file in disclosed_by(extra))
