"""RFC 3339 instants, as whole milliseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)", re.ASCII)


def parse_instant(text: str) -> int | None:
    """The instant, or None if it is unreadable."""
    if not _RFC_3339.fullmatch(text):
        return None
    try:
        return (datetime.fromisoformat(text) - _EPOCH) // _MILLISECOND
    except ValueError:
        return None


def format_instant(milliseconds: int) -> str:
    moment = _EPOCH + milliseconds * _MILLISECOND
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def show_instant(instant: str) -> str:
    """For a person: in local time, to the second. Text that is no instant is left as it is."""
    try:
        return datetime.fromisoformat(instant).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    except (ValueError, OverflowError):
        return instant


def describe_span(milliseconds: int) -> str:
    """In its largest whole unit, as in "3 days"."""
    minutes = max(0, milliseconds) // 60_000
    units = {"day": 1440, "hour": 60, "minute": 1}
    amount, unit = next(
        (minutes // size, unit) for unit, size in units.items() if minutes >= size or size == 1
    )
    return f"{amount:,} {unit}{'' if amount == 1 else 's'}"
