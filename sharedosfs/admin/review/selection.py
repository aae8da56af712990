"""Chooses the changes that `accept` and `reject` decide on. Selectors combine: each narrows the others."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sharedosfs.admin.review.descriptions import flags_of
from sharedosfs.admin.review.queue import Listed, Queue, current_queue, find, tidy_id
from sharedosfs.errors import InvalidInput, NotFound
from sharedosfs.policy.paths import StorePath, is_within, printable
from sharedosfs.store import runs
from sharedosfs.store.engine import Reader
from sharedosfs.store.runs import Save
from sharedosfs.store.store import Store

_RUN_ID = re.compile(r"r([0-9a-f]{7,20})-([0-9]{1,12})")


def read_run_id(text: str) -> Save:
    """The run, and the last of its saves that the id covers."""
    if parsed := _RUN_ID.fullmatch(tidy_id(text)):
        return Save(parsed[1], int(parsed[2]))
    raise NotFound(f"there is no run {printable(text[:40])}; `mountctl review --runs` lists them")


def current_id(reader: Reader, run_id: str) -> str:
    name = read_run_id(run_id).run
    return f"r{name}-{runs.find(reader, name).saves}"


@dataclass(frozen=True)
class Selection:
    ids: Sequence[str] = ()
    by: str | None = None
    everything: bool = False
    run: str | None = None
    paths: Sequence[StorePath] = ()
    since_ms: int | None = None
    #: Leaves the flagged changes waiting.
    unflagged: bool = False
    #: The ids that a page has shown.
    among: Collection[str] | None = None

    def check(self) -> None:
        if isinstance(self.ids, str) or not all(isinstance(each, str) for each in self.ids):
            raise InvalidInput("each id is a string, as in the change's `id`")
        narrowed = (self.ids, self.by, self.run, self.paths, self.since_ms is not None, self.unflagged)
        if not (self.everything or any(narrowed)):
            raise InvalidInput(
                "say which changes: give their ids, --run, --path, --by, --since, --unflagged or --all"
            )

    @contextmanager
    def load(self, store: Store) -> Iterator[tuple[Queue, list[Listed]]]:
        if self.ids:
            with find(store, self.ids) as (queue, found):
                yield queue, [change for change in found if self.takes(queue, change)]
            return
        with current_queue(store) as queue:
            if (
                self.run
                and (last := read_run_id(self.run)).number > runs.find(queue.catalog.reader, last.run).saves
            ):
                raise NotFound(f"there is no run {self.run}; `mountctl review --runs` lists them")
            shown = queue.listed(lambda change: self.among is None or change.id in self.among)
            yield queue, [change for change in shown if self.takes(queue, change)]

    def takes(self, queue: Queue, change: Listed) -> bool:
        if self.run:
            shown, last = read_run_id(self.run), queue.saves_of(change)[-1]
            if last.run != shown.run or last.number > shown.number:
                return False
        return (
            self.by in (None, change.author)
            and change.time_ns >= (self.since_ms or 0) * 1_000_000
            and (not self.paths or any(is_within(each, top) for each in change.paths for top in self.paths))
            and not (self.unflagged and flags_of(queue, change))
        )
