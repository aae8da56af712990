"""What a query asks for. Whatever is not recognised is plain text: there are no syntax errors."""

import re
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from sharedosfs.search.index.record import AUTHOR, TAG, label
from sharedosfs.search.index.terms import UNSPACED_RUN, fold, is_stop_word, terms_of
from sharedosfs.text import dates

Phrase = tuple[int, ...]  # One term, or several that must follow one another.

MAX_WORDS = 64
_MAX_EMBEDDED_CHUNKS = 200
_MAX_CONDITIONS = 32

_PART = re.compile(r'(?P<minus>-?)(?:(?P<key>(?i:tag|since|by)):)?(?:"(?P<quoted>[^"]*)"|(?P<bare>\S+))')
_TYPED_QUOTES = str.maketrans("“”„＂", '""""')
_IDENTIFIER = re.compile(r"[^\W_]_[^\W_]|[^\W_][-./:]\d")
_DOTTED = re.compile(r"[^\W_][./:]+[^\W_]|\d-[^\W_]")
_ASKS_WHEN = re.compile(
    r"(?:when|how long|since when|(?:in |on )?(?:what|which) (?:year|month|day|date))\b", re.I
)
_SPAN = re.compile(r"(\d{1,5})([smhdw])", re.ASCII)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass
class Query:
    text: str = ""  # The query less its filters: what is embedded.
    words: list[Phrase] = field(default_factory=list)  # In order, without repeats.
    required: list[Phrase] = field(default_factory=list)
    excluded: list[Phrase] = field(default_factory=list)
    tags: list[int] = field(default_factory=list)  # Labels. A file needs every tag, and any one author.
    authors: list[int] = field(default_factory=list)
    excluded_labels: list[int] = field(default_factory=list)
    since: datetime | None = None
    periods: list[dates.Period] = field(default_factory=list)
    asks_when: bool = False

    @property
    def chunks(self) -> list[str]:
        """What the model reads, as it stands between spaces."""
        return self.text.split()[:_MAX_EMBEDDED_CHUNKS]

    @property
    def selects_files(self) -> bool:
        return bool(self.tags or self.authors or self.since)


def parse_query(source: str, now: datetime) -> Query:
    """`now` is local time, as are the dates in the query."""
    query = Query()
    plain: list[str] = []
    for count, part in enumerate(_PART.finditer(source.translate(_TYPED_QUOTES))):
        value = part["bare"] or part["quoted"]
        has_room = count < _MAX_CONDITIONS or sum(map(len, _conditions(query))) < _MAX_CONDITIONS
        if not has_room or not _add_condition(query, part, value, now):
            plain.append(part[0])
        elif not part["minus"] and not part["key"]:
            plain.append(value)
    query.text = " ".join(plain)
    query.periods = dates.periods_in(query.text, now.date())
    query.asks_when = bool(_ASKS_WHEN.match(query.text))
    words = [word for chunk in query.text.split() for word in words_of(chunk)]
    telling = [word for word in words if len(word) > 1 or not is_stop_word(word[0])]
    query.words = list(dict.fromkeys((*(telling or words), *query.required)))[:MAX_WORDS]
    return query


def _conditions(query: Query) -> tuple[list[Phrase] | list[int], ...]:
    return query.required, query.excluded, query.tags, query.authors, query.excluded_labels


def _add_condition(query: Query, part: re.Match[str], value: str, now: datetime) -> bool:
    key, is_negated = (part["key"] or "").lower(), bool(part["minus"])
    if key == "since":
        since = None if is_negated else _read_time(value, now)
        query.since = since or query.since
        return since is not None
    if key:
        labels = query.excluded_labels if is_negated else query.tags if key == "tag" else query.authors
        labels.append(label(TAG if key == "tag" else AUTHOR, value.removeprefix("#")))
        return True
    # "--force" and "-5" are not exclusions.
    is_condition = part["quoted"] is not None or (is_negated and value[0].isalpha())
    if not is_condition or not (phrase := terms_of(value)):
        return False
    (query.excluded if is_negated else query.required).append(phrase)
    return True


def words_of(chunk: str) -> list[Phrase]:
    words: list[Phrase] = []
    for index, piece in enumerate(UNSPACED_RUN.split(fold(chunk))):
        terms = terms_of(piece)
        if index % 2 and len(terms) > 1:  # Where a script has no spaces, each pair of characters is a word.
            words += zip(terms, terms[1:], strict=False)  # noqa: RUF007
            continue
        if len(terms) > 1 and (_IDENTIFIER.search(piece) or _DOTTED.search(piece)):
            words.append(terms)
        if len(terms) == 1 or not _IDENTIFIER.search(piece):  # OPS-417 should not find OPS-418.
            words += ((term,) for term in terms)
    return words


def _read_time(text: str, now: datetime) -> datetime | None:
    text = {"today": str(now.date()), "yesterday": str(now.date() - timedelta(1))}.get(text.lower(), text)
    try:
        if span := _SPAN.fullmatch(text):
            moment = now - timedelta(**{_UNITS[span[2]]: int(span[1])})
        elif "T" not in text and (day := dates.day_in(text)):
            moment = datetime.combine(date.fromordinal(day), datetime.min.time())
        else:  # A timestamp, a month or a year.
            moment = datetime.fromisoformat(text + {4: "-01-01", 7: "-01"}.get(len(text), ""))
        return moment.astimezone()
    except (ValueError, OverflowError):
        return None
