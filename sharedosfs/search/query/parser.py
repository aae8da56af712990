"""What a query asks for. Whatever is not recognised is plain text: there are no syntax errors."""

import re
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import pairwise

from sharedosfs.errors import InvalidInput
from sharedosfs.policy.selectors import Selector, SelectorKind, check_selector, parse_selector
from sharedosfs.search.index.record import LabelKind, label
from sharedosfs.search.index.terms import UNSPACED_RUN, lower_case, words_in
from sharedosfs.text import dates

Words = tuple[str, ...]  # One word, or several that must follow one another.

_MAX_EMBEDDED_CHUNKS = 200
_MAX_CONDITIONS = 32

_PART = re.compile(
    r"(?P<minus>-?)(?:(?P<key>(?ai:tag|property|path|like|since|until|by)):)?"
    r'(?:(?(key)(?P<name>[^\s"=]+=)?)"(?P<quoted>[^"]*)"|(?P<bare>\S+))'  # As in property:status="on hold".
)
_TYPED_QUOTES = str.maketrans("“”„＂", '""""')
_IDENTIFIER = re.compile(r"[^\W_]_[^\W_]|[^\W_][-./:]\d")
_DOTTED = re.compile(r"[^\W_][./:]+[^\W_]|\d-[^\W_]")
_ASKS_WHEN = re.compile(
    r"(?:when|how long|since when|(?:in |on )?(?:what|which) (?:year|month|day|date))\b", re.I
)
_SPAN = re.compile(r"(\d{1,5})([smhdw])", re.ASCII)
_MONTH_OR_YEAR = re.compile(r"(\d{4})(?:-(0[1-9]|1[0-2]))?", re.ASCII)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass
class Conditions:
    phrases: list[Words] = field(default_factory=list)
    tags: list[int] = field(default_factory=list)  # As labels.
    properties: list[Selector] = field(default_factory=list)
    authors: list[int] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)


@dataclass
class Query:
    text: str = ""  # The query less its filters.
    #: A file needs every phrase, tag and property, any one author and any one path.
    wanted: Conditions = field(default_factory=Conditions)
    unwanted: Conditions = field(default_factory=Conditions)
    like: list[str] = field(default_factory=list)  # Files that it should resemble.
    since: datetime | None = None
    until: datetime | None = None  # The last moment that counts.
    periods: list[dates.Period] = field(default_factory=list)
    asks_when: bool = False

    @cached_property
    def has_words(self) -> bool:
        return bool(words_in(self.text))

    @property
    def selects_files(self) -> bool:
        return self.wanted != Conditions() or bool(self.since or self.until)


def parse_query(source: str, now: datetime) -> Query:
    """Part a query's filters from its text. `now` is local time, as are the dates in the query."""
    query = Query()
    plain: list[str] = []
    conditions = 0
    for part in _PART.finditer(source.translate(_TYPED_QUOTES)):
        value = part["bare"] or (part["name"] or "") + part["quoted"]
        if conditions == _MAX_CONDITIONS or not _add_condition(query, part, value, now):
            plain.append(part[0])
            continue
        conditions += 1
        if not part["minus"] and not part["key"]:
            plain.append(value)
    query.text = " ".join(plain)
    query.periods = dates.periods_in(query.text, now.date())
    query.asks_when = bool(_ASKS_WHEN.match(query.text))
    return query


def chunks_of(text: str) -> list[str]:
    """What the model reads of a query's text, as it stands between spaces."""
    return text.split()[:_MAX_EMBEDDED_CHUNKS]


def words_of(chunk: str) -> list[Words]:
    """What is looked up for a chunk: its words, and the whole where that is an identifier."""
    found: list[Words] = []
    for index, piece in enumerate(UNSPACED_RUN.split(lower_case(chunk))):
        words, is_unspaced = tuple(words_in(piece)), index % 2 == 1
        if is_unspaced and len(words) > 1:  # Where a script has no spaces, each pair of characters is a word.
            found += pairwise(words)
            continue
        if len(words) > 1 and (_IDENTIFIER.search(piece) or _DOTTED.search(piece)):
            found.append(words)
        if len(words) == 1 or not _IDENTIFIER.search(piece):  # OPS-417 should not find OPS-418.
            found += ((word,) for word in words)
    return found


def _add_condition(query: Query, part: re.Match[str], value: str, now: datetime) -> bool:
    key, is_negated = (part["key"] or "").lower(), bool(part["minus"])
    if not value or (is_negated and key in ("since", "until", "like")):
        return False
    if key == "since":
        since = _read_time(value, now)
        query.since = since or query.since
        return since is not None
    if key == "until":
        until = _read_time(value, now, at_end=True)
        query.until = until or query.until
        return until is not None
    conditions = query.unwanted if is_negated else query.wanted
    try:
        if key == "like":
            query.like.append(value)
        elif key == "path":
            conditions.paths.append(
                check_selector(Selector(SelectorKind.PATTERN, value.removeprefix("./"))).text
            )
        elif key == "property":
            conditions.properties.append(parse_selector(f"property:{value}", roots=()))
        elif key == "tag":
            conditions.tags.append(label(LabelKind.TAG, value.removeprefix("#")))
        elif key == "by":
            conditions.authors.append(label(LabelKind.AUTHOR, value))
        # "--force" and "-5" are not exclusions.
        elif (part["quoted"] or (is_negated and value[0].isalpha())) and (words := words_in(value)):
            conditions.phrases.append(tuple(words))
        else:
            return False
    except InvalidInput:
        return False
    return True


def _read_time(text: str, now: datetime, *, at_end: bool = False) -> datetime | None:
    """A day, month or year stands for its first moment, or `at_end` its last."""
    text = {"today": str(now.date()), "yesterday": str(now.date() - timedelta(1))}.get(text.lower(), text)
    try:
        if span := _SPAN.fullmatch(text):
            return (now - timedelta(**{_UNITS[span[2]]: int(span[1])})).astimezone()
        if "T" not in text and (day := dates.day_in(text)):
            days: tuple[int, int] | None = (day, day)
        elif match := _MONTH_OR_YEAR.fullmatch(text):
            days = dates.Period(int(match[1]), int(match[2]) if match[2] else None, None).days(0)
        else:
            return datetime.fromisoformat(text).astimezone()
        return (
            days
            and datetime.combine(
                date.fromordinal(days[at_end]), time.max if at_end else time.min
            ).astimezone()
        )
    except (ValueError, OverflowError):
        return None
