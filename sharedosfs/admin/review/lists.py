"""Looking at what waits, and at what was decided."""

from collections.abc import Sequence
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from sharedosfs.admin.review.descriptions import describe, describe_decisions, instant
from sharedosfs.admin.review.landed import FolderWrites
from sharedosfs.admin.review.queue import Queue, current_queue, find
from sharedosfs.admin.review.renames import Rename
from sharedosfs.admin.review.results import Backlog, ChangeInfo, DecisionInfo
from sharedosfs.admin.review.selection import Selection
from sharedosfs.errors import InvalidInput, NotFound
from sharedosfs.gateway.held.changes import HeldChange
from sharedosfs.gateway.history.blame import BlameLine
from sharedosfs.gateway.history.blame import blame as blame_lines
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath, is_within, show_path
from sharedosfs.policy.times import describe_span, parse_instant
from sharedosfs.store import reviews
from sharedosfs.store.records import FILE
from sharedosfs.store.store import Store
from sharedosfs.text.changes.merge import merge
from sharedosfs.text.lines import MAX_DIFF_BYTES


def changes(
    store: Store,
    path: StorePath = (),
    *,
    by: str | None = None,
    since_ms: int = 0,
    run: str | None = None,
    with_diff: bool = False,
) -> list[ChangeInfo]:
    """The undecided changes at and below `path`, oldest first."""

    selection = Selection(by=by, run=run, paths=[path], since_ms=since_ms)
    with current_queue(store, file=path) as queue:
        found = [
            describe(queue, each, with_diff=with_diff)
            for each in queue.listed(partial(selection.takes, queue))
        ]
        if not (found or queue.catalog.entry(path) or queue.catalog.last_revision(path)):
            raise NotFound(f"{show_path(path)} does not exist, and never has")
        return found


def show(store: Store, change_ids: Sequence[str]) -> list[ChangeInfo]:
    """Those changes with their hunks, at the cost of their own files. A stale id raises Conflict."""
    with find(store, change_ids) as (queue, found):
        return [describe(queue, each, with_diff=True) for each in found]


class ToEdit(NamedTuple):
    content: bytes
    #: For a held change that conflicts, the `seq` of the shared version that `content` has been merged into.
    merged_into: int | None = None


def to_edit(store: Store, change_id: str) -> ToEdit:
    """The file as the change left it, to be edited and given to `accept`.

    Where it clashes, it has both sides.
    """
    with find(store, [change_id]) as (queue, (change,)):
        if (
            isinstance(change, FolderWrites | Rename)
            or not (after := change.effect.after)
            or after.kind != FILE
        ):
            raise InvalidInput(f"change {change_id} leaves no file to edit")
        if after.size > MAX_DIFF_BYTES:
            raise InvalidInput(
                f"{show_path(after.path)} is too large to edit (over {MAX_DIFF_BYTES >> 20} MiB)"
            )
        read = change.contents.read
        if isinstance(change, HeldChange) and change.outcome.clashes and (shared := change.shared()):
            now, before = queue.catalog.change(shared.seq), change.effect.before
            merged = merge(read(before) if before else b"", read(now), read(after), keep_both=True)
            return ToEdit(merged.content, shared.seq)
        return ToEdit(read(after))


def decisions(
    store: Store, path: StorePath = (), *, by: str | None = None, since_ms: int = 0, limit: int | None = 100
) -> list[DecisionInfo]:
    """The latest decisions that stand, newest first."""
    with store.read() as catalog:
        latest = reviews.latest_decisions(catalog.reader, by)
        recent = takewhile(lambda each: each.time_ns >= since_ms * 1_000_000, latest)
        return list(islice(describe_decisions(d for d in recent if is_within(d.path, path)), limit))


def blame(store: Store, path: StorePath) -> list[BlameLine]:
    """Who wrote each line of a file, and whether it has been accepted."""
    with Session(store, OWNER) as session:
        return blame_lines(session, path)


def backlog(store: Store) -> Backlog:
    """How much waits, and since when. It compares no file that only one actor has changed."""
    with store.read() as catalog:
        shown = Queue(store, catalog).listed()
    held = sum(
        isinstance(each.members[0] if isinstance(each, Rename) else each, HeldChange) for each in shown
    )
    oldest = min((change.since_ns for change in shown), default=None)
    return Backlog(landed=len(shown) - held, held=held, since=None if oldest is None else instant(oldest))


def describe_backlog(backlog: Backlog, now_ms: int) -> str:
    count = backlog["landed"] + backlog["held"]
    if not count:
        return "nothing waits"
    age = describe_span(now_ms - (parse_instant(backlog["since"] or "") or now_ms))
    waits = "1 change waits" if count == 1 else f"{count:,} changes wait"
    return f"{waits} ({backlog['held']:,} held), the oldest for {age}; `mountctl review` lists them"


def version(store: Store) -> str:
    """Differs whenever `changes` may answer differently, and costs two reads. Cache and poll by it."""
    with store.read() as catalog:
        counters = catalog.counters()
        return f"{counters.changes}.{counters.grants}.{reviews.version(catalog.reader)}"
