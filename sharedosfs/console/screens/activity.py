"""Activity: what each agent did over time, the notes that it saw, and the records behind both."""

import time
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from sharedosfs.admin.audit import activity
from sharedosfs.admin.audit.activity import ActorActivity, Count, Deed
from sharedosfs.console.desk import Desk
from sharedosfs.console.pages import render, url
from sharedosfs.console.routes import Fields, Screen
from sharedosfs.errors import InvalidInput
from sharedosfs.store.audit import Filter

_CHARTED = (Deed.READ, Deed.SEARCH, Deed.CHANGE, Deed.REFUSAL)
_FIRST_NOTES = 6
_PAGE_SIZE = 100
#: How long a page counts records for, before it shows what it has and says that more are coming.
_COUNTING_SECONDS = 0.02

screen = Screen()


class Period(NamedTuple):
    name: str
    bars: int
    hours_a_bar: int
    #: The axis names every so many bars, in this format.
    bars_a_label: int
    label: str

    def edges(self, now_ms: int) -> list[datetime]:
        """In local time, so that a day's bar starts at midnight even when the clocks have changed."""
        now = datetime.fromtimestamp(now_ms / 1000)
        last = datetime(now.year, now.month, now.day, now.hour - now.hour % self.hours_a_bar)
        return [last + timedelta(hours=self.hours_a_bar * n) for n in range(1 - self.bars, 2)]

    def is_labelled(self, start: datetime) -> bool:
        return (start.toordinal() * 24 + start.hour) // self.hours_a_bar % self.bars_a_label == 0


_PERIODS = {
    "day": Period("24 hours", bars=24, hours_a_bar=1, bars_a_label=6, label="%H:%M"),
    "week": Period("7 days", bars=28, hours_a_bar=6, bars_a_label=4, label="%a"),
    "month": Period("30 days", bars=30, hours_a_bar=24, bars_a_label=7, label="%-d %b"),
}


class Bar(NamedTuple):
    #: As a share of the row's tallest.
    height: float
    label: str
    address: str


class ChartRow(NamedTuple):
    deed: Deed
    total: int
    address: str
    #: None where nothing happened.
    bars: list[Bar | None]


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def _row(done: ActorActivity, deed: Deed, edges: list[datetime]) -> ChartRow:
    def address(count: Count, start: datetime, stop: datetime) -> str:
        span = {"since": _milliseconds(start), "until": _milliseconds(stop)}
        return url("/activity/records", actor=done.actor, deed=deed, **span, start=count.last_seq)

    counts = done.counts[deed]
    total, tallest = Count.total(counts), max(count.records for count in counts)
    bars = [
        Bar(
            count.records / tallest,
            f"{deed} from {start:%a %-d %b %H:%M}: {count.records:,}",
            address(count, start, stop),
        )
        if count.records
        else None
        for count, (start, stop) in zip(counts, pairwise(edges), strict=True)
    ]
    return ChartRow(deed, total.records, address(total, edges[0], edges[-1]), bars)


def count_for_a_moment(desk: Desk) -> int:
    """Returns how many records the tally still lacks."""
    desk.store.store_spooled_audit()
    deadline = time.monotonic() + _COUNTING_SECONDS
    while (left := desk.tally.advance()) and time.monotonic() < deadline:
        pass
    return left


@screen.page("/activity")
def overview(desk: Desk, fields: Fields) -> str:
    uncounted = count_for_a_moment(desk)
    period = _PERIODS.get(fields.text("period"), _PERIODS["day"])
    edges = period.edges(desk.store.now_ms())
    since_ms = _milliseconds(edges[0])
    agents = [
        {
            "actor": done.actor,
            "rows": [_row(done, deed, edges) for deed in _CHARTED],
            "probes": _row(done, Deed.PROBE, edges),
            "held": sum(c["author"] == done.actor and c["state"] == "held" for c in desk.waiting()),
            "files_seen": done.files_seen,
            "seen": desk.tally.seen_by(done.actor, since_ms, limit=_FIRST_NOTES),
        }
        for done in desk.tally.over(list(map(_milliseconds, edges)))
    ]
    return render(
        "activity.html",
        agents=agents,
        periods=_PERIODS,
        period=period,
        axis=[start.strftime(period.label) if period.is_labelled(start) else "" for start in edges[:-1]],
        since_ms=since_ms,
        uncounted=uncounted,
    )


@screen.page("/activity/seen")
def seen(desk: Desk, fields: Fields) -> str:
    uncounted = count_for_a_moment(desk)
    actor, since_ms, skip = str(fields.actor()), fields.number("since") or 0, fields.number("skip") or 0
    found = desk.tally.seen_by(actor, since_ms, skip=skip, limit=_PAGE_SIZE + 1)
    older = url("/activity/seen", actor=actor, since=since_ms, skip=skip + _PAGE_SIZE)
    return render(
        "seen.html",
        actor=actor,
        since_ms=since_ms,
        seen=found[:_PAGE_SIZE],
        older=older if len(found) > _PAGE_SIZE else "",
        uncounted=uncounted,
    )


@screen.page("/activity/records")
def records(desk: Desk, fields: Fields) -> str:
    if fields.text("deed") not in ("", *Deed):
        raise InvalidInput(f"choose the records of {', '.join(Deed)}, or of all")
    deed = Deed(fields.text("deed")) if fields.text("deed") else None
    wanted = Filter(
        actor=fields.text("actor") or None, path=fields.path(), since_ms=fields.number("since") or 0
    )
    until_ms = fields.number("until")
    page = activity.latest_records(
        desk.store, wanted, deed=deed, until_ms=until_ms, from_seq=fields.number("start"), limit=_PAGE_SIZE
    )
    same = {"actor": wanted.actor, "path": wanted.path, "since": wanted.since_ms, "until": until_ms}
    return render(
        "records.html",
        wanted=wanted,
        until_ms=until_ms,
        deed=deed,
        tabs={each: url("/activity/records", **same, deed=each) for each in (None, *Deed)},
        records=page.records,
        older=page.next_seq and url("/activity/records", **same, deed=deed, start=page.next_seq),
    )
