"""Decides when the owner is told of what waits, and in which words. It never quotes a note."""

import time
from collections.abc import Callable, Iterator
from typing import TypedDict

from sharedosfs.admin.access import rules
from sharedosfs.admin.review import lists, requests
from sharedosfs.admin.review.results import ChangeInfo
from sharedosfs.admin.review.runs import describe_run, runs_of
from sharedosfs.admin.review.selection import read_run_id
from sharedosfs.admin.review.worklist import Worklist
from sharedosfs.admin.upkeep import backup_record
from sharedosfs.gateway.requests import what_is_asked
from sharedosfs.policy.paths import format_path, printable
from sharedosfs.store import runs
from sharedosfs.store.store import Store

MANY_DELETIONS = 5
_MOST_LINES = 6
#: After each notice the next waits longer, up to the last of these, until all has been quiet for that long.
PAUSES_SECONDS = (0, 2, 10, 60, 300)
#: Listing a flood of changes again takes at most this share of the time.
_BUSY_SHARE = 0.1


class Notice(TypedDict):
    #: How many wait in all.
    held: int
    landed: int
    flagged: int
    requests: int
    #: What is new.
    text: str


class News:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._worklist = Worklist(store)
        self._changes: list[ChangeInfo] = []
        self._version = ""
        self._told: set[object] = set()
        self._in_a_row, self._last_told, self._next_listing = 0, float("-inf"), 0.0

    def look(self, clock: Callable[[], float] = time.monotonic) -> Notice | None:
        """What there is to tell now, if anything."""
        if clock() - self._last_told > 2 * PAUSES_SECONDS[-1]:
            self._in_a_row = 0
        if clock() - self._last_told < PAUSES_SECONDS[min(self._in_a_row, len(PAUSES_SECONDS) - 1)]:
            return None
        self._store.engine.catch_up()
        if (version := lists.version(self._store)) != self._version and (
            began := clock()
        ) >= self._next_listing:
            self._changes, self._version = self._worklist.changes(), version
            self._next_listing = began + (clock() - began) / _BUSY_SHARE
        asked = requests.list_requests(self._store)
        items: dict[object, str] = {
            **{
                each["id"]: f"{each['actor']} asks for {what_is_asked(each)}: {each['reason'][:200]}".rstrip(
                    ": "
                )
                for each in asked
            },
            **dict(self._items()),
        }
        lines = list(dict.fromkeys(text for key, text in items.items() if key not in self._told))
        self._told = set(items)
        if not lines:
            return None
        self._in_a_row, self._last_told = self._in_a_row + 1, clock()
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1:,} more"]
        held = sum(each["state"] == "held" for each in self._changes)
        return Notice(
            held=held,
            landed=len(self._changes) - held,
            flagged=sum(bool(each["flags"]) for each in self._changes),
            requests=len(asked),
            text="\n".join(map(printable, lines)),
        )

    def _items(self) -> Iterator[tuple[object, str]]:
        """All that is worth telling once, each with what it is known by."""
        store = self._store
        for path in map(format_path, rules.kept_hidden(store)):
            yield ("hidden", path), rules.describe_kept_hidden(path)
        if (backup := backup_record.load(store.folder)) and backup.failure:
            yield ("backup", backup.failed_ms), f"the backup failed: {backup.failure}"
        for change in (each for each in self._changes if each["state"] == "held"):
            yield (
                ("held", change["author"], change["path"]),
                f"{change['author']} has changes that are held for you",
            )
        for run in runs_of(self._changes):
            name = read_run_id(run["id"]).run
            with store.read() as catalog:
                state = runs.find(catalog.reader, name)
            if state.has_ended or store.engine.now_ns() - state.last_ns > runs.REST_NS:
                yield ("ended", name, state.saves), describe_run(run)
            elif (deletions := run["flags"].get("deletes", 0)) >= MANY_DELETIONS:
                yield (
                    ("deletes", name),
                    f"{run['author']} has deleted {deletions:,} files, or most of their text",
                )
