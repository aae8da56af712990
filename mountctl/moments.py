"""Times as people type them."""

import re
import time
from datetime import date, datetime, timedelta
from typing import NamedTuple

from sharedosfs.errors import InvalidInput


class Moment(NamedTuple):
    """An instant, or a span whose direction the option decides."""

    milliseconds: int
    is_span: bool

    def ago(self, now_ms: int) -> int:
        return now_ms - self.milliseconds if self.is_span else self.milliseconds

    def ahead(self, now_ms: int) -> int:
        return now_ms + self.milliseconds if self.is_span else self.milliseconds


_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w week weeks",
        365 * 86400: "y year years",
    }.items()
    for name in names.split()
}
_SPAN_PART = r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([a-zA-Z]+) ?"
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_LONGEST_SPAN = 1000 * _UNITS["y"]


def parse_moment(text: str) -> Moment:
    """A span such as `1h30m`, or an ISO 8601 date or timestamp, which is local time unless it has a zone."""
    text = " ".join(text.split())
    span = text.removesuffix(" ago")
    # `1M` is a month to some and a minute to others.
    if re.fullmatch(f"(?:{_SPAN_PART})+", span) and not re.search(r"[0-9] ?M\b", span):
        parts = [(float(count), _UNITS.get(unit.lower(), 0)) for count, unit in re.findall(_SPAN_PART, span)]
        seconds = sum(count * unit for count, unit in parts)
        if all(unit for _, unit in parts) and seconds <= _LONGEST_SPAN:
            if span == text:
                return Moment(round(seconds * 1000), True)
            return Moment(round((time.time() - seconds) * 1000), False)
    if text.lower() in _DAYS_FROM_TODAY:
        text = str(date.today() + timedelta(_DAYS_FROM_TODAY[text.lower()]))
    try:
        moment = datetime.fromisoformat(text.upper())
        if 1900 < moment.year < 9999:
            return Moment(round(moment.timestamp() * 1000), False)
    except ValueError:
        pass
    raise InvalidInput(
        f"cannot read {text[:40]!r} as a time; write a span such as 90s, 15m, 2h or 7d, "
        "a date such as 2031-01-02, or a timestamp such as 2031-01-02T15:04Z"
    )
