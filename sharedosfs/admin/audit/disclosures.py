"""Whose content has reached whom, by the audit log."""

from collections.abc import Iterator
from typing import TypedDict

from sharedosfs.admin.audit.audit_log import Log
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, format_path, is_within
from sharedosfs.policy.times import format_instant
from sharedosfs.store.audit import DISCLOSED, Record, disclosed_by
from sharedosfs.store.store import Store

_WAYS = ("read", "search", "grep", "context")


class Disclosure(TypedDict):
    actor: str
    path: str
    #: Some of read, search, grep and context.
    how: list[str]
    count: int
    last: str


def seen(
    store: Store, path: StorePath = (), *, actor: Address | None = None, since_ms: int = 0
) -> list[Disclosure]:
    """One item for each actor and each file at or below `path` of which it was given any content."""
    found: dict[tuple[str, StorePath], Disclosure] = {}
    for logged in Log(store, actor=actor, path=path, since_ms=since_ms).more():
        record = logged.link.record
        for file, way in disclosures_in(record):
            if is_within(file, path):
                item = found.setdefault(
                    (record.actor, file),
                    Disclosure(actor=record.actor, path=format_path(file), how=[], count=0, last=""),
                )
                item["how"] = [each for each in _WAYS if each == way or each in item["how"]]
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
