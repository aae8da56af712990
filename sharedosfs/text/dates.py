"""Dates as people write them in names, headings and questions. Days are `date.toordinal()` numbers.

Forms such as 01/02/2031 are left alone: they mean different days in different countries.
"""

import calendar
import re
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)(?!\d)"


def _compiled(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE | re.ASCII) for pattern in patterns]


_FULL_DATES = _compiled(
    rf"(?<!\d){_YEAR}[-_./年](?P<month>\d\d?)[-_./月](?P<day>\d\d?)(?!\d)",
    r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?:\d{4}|\d{6})?(?!\d)",
    rf"\b{_DAY} (?:of )?{_MONTH},? ?{_YEAR}",
    rf"\b{_MONTH} {_DAY}(?:, ?| ){_YEAR}",
)
_PARTIAL_DATES = _compiled(
    rf"\b{_MONTH},? (?:of )?{_YEAR}",
    rf"(?<!\d){_YEAR}-(?P<month>\d\d)(?![\d-])",
    rf"\b{_MONTH} {_DAY}\b",
    rf"\b{_DAY} (?:of )?{_MONTH}",
    rf"\b(?:in|of|during|since|last|early|late|mid)[ -]{_MONTH}",
    rf"\b(?:in|of|during) {_YEAR}",
)
_DAYS_AGO = {"today": (0, 0), "yesterday": (1, 1), "this week": (6, 0), "last week": (13, 1)}
_RELATIVE = re.compile(
    rf"\b(?:{'|'.join(_DAYS_AGO)}|(?:this|last) (?:month|year))\b", re.IGNORECASE | re.ASCII
)
_CLOCK_AND_WEEKDAY = re.compile(
    r"\d\d?:\d\d(?::\d\d)?|\b(?:[ap]m|on|at|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b|\W", re.IGNORECASE
)


@dataclass(frozen=True)
class Period:
    """A day, month or year. Without a year, it comes round in every year."""

    year: int | None
    month: int | None
    day: int | None

    def days(self, default_year: int) -> tuple[int, int] | None:
        """The first and last day, or None if the calendar has no such date."""
        year, last_month = self.year or default_year, self.month or 12
        try:
            first = date(year, self.month or 1, self.day or 1)
            last = date(year, last_month, self.day or calendar.monthrange(year, last_month)[1])
        except ValueError:
            return None
        return first.toordinal(), last.toordinal()


def day_in(text: str) -> int | None:
    """The first whole date in a name, heading or frontmatter value."""
    for pattern in _FULL_DATES:
        if (match := pattern.search(text)) and (period := _period(match)).month and period.day:
            days = period.days(1)
            return days[0] if days else None
    return None


@lru_cache(64)  # Asked again for each passage under a heading.
def is_only_a_date(text: str) -> bool:
    return any(
        (match := pattern.search(text)) and not _CLOCK_AND_WEEKDAY.sub("", text.replace(match[0], " "))
        for pattern in _FULL_DATES
    )


def periods_in(question: str, today: date) -> list[Period]:
    """The times that a question asks about."""
    periods: list[Period] = []
    for pattern in (*_FULL_DATES, *_PARTIAL_DATES):
        periods += map(_period, pattern.finditer(question))
        question = pattern.sub(" ", question)
    for words in _RELATIVE.findall(question):
        periods += _relative_periods(words.lower(), today)
    return list(dict.fromkeys(periods))[:16]


def _relative_periods(words: str, today: date) -> list[Period]:
    back = words.startswith("last")
    if words.endswith("year"):
        return [Period(today.year - back, None, None)]
    if words.endswith("month"):
        year, month = divmod(today.year * 12 + today.month - 1 - back, 12)
        return [Period(year, month + 1, None)]
    earliest, latest = _DAYS_AGO[words]
    days = (date.fromordinal(today.toordinal() - ago) for ago in range(latest, earliest + 1))
    return [Period(day.year, day.month, day.day) for day in days]


def _period(match: re.Match[str]) -> Period:
    year, month, day = (match.groupdict().get(name) for name in ("year", "month", "day"))
    if month and not month.isdigit():
        month = str(_MONTHS.index(month[:3].lower()) + 1)
    return Period(int(year) if year else None, int(month) if month else None, int(day) if day else None)
