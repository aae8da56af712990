"""Filling templates. Every value is escaped, and its invisible characters are revealed."""

import zlib
from datetime import date, datetime
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from sharedosfs.policy.actions import brief_actions
from sharedosfs.policy.addresses import EXTERNAL, OWNER
from sharedosfs.policy.paths import StorePath, format_path, name_to_bytes, printable
from sharedosfs.policy.times import parse_instant
from sharedosfs.policy.tool_names import is_temporary
from sharedosfs.text.invisible import reveal

#: As many as the style sheet has.
_HUES = 6
_FRIENDLY_NAMES = {str(OWNER): "you", str(EXTERNAL): "you, outside"}


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def url(page: str, /, **fields: object) -> str:
    """Empty fields are left out, and a plain tuple is a path."""
    texts = {
        name: format_path(value) if type(value) is tuple else str(value)
        for name, value in fields.items()
        if value
    }
    return page + (
        f"?{urlencode(texts, safe='/:', errors='surrogateescape', quote_via=quote)}" if texts else ""
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown_name(name: str | StorePath) -> str:
    """A file's name or path, on one line."""
    return printable(reveal(name if isinstance(name, str) else format_path(name)))


def friendly_name(actor: object) -> str:
    return _FRIENDLY_NAMES.get(str(actor), str(actor))


def hue_of(actor: object) -> str:
    """The class that gives an actor the same colour on every screen."""
    is_owner = str(actor) in _FRIENDLY_NAMES
    return "hue-owner" if is_owner else f"hue-{zlib.crc32(name_to_bytes(str(actor))) % _HUES}"


def _when(instant: str | int, precise: bool = False) -> Markup:
    """An instant, as text or in milliseconds, in this machine's time."""
    milliseconds = (parse_instant(instant) or 0) if isinstance(instant, str) else instant
    try:
        moment, today = datetime.fromtimestamp(milliseconds / 1000).astimezone(), date.today()
    except (ValueError, OverflowError, OSError):
        return Markup("at an impossible time")
    day = {0: "today", 1: "yesterday"}.get((today - moment.date()).days, f"{moment.day} {moment:%b}")
    clock = f"{moment:%H:%M:%S}" if precise else f"{moment:%H:%M}"
    text = f"{day} {clock} {moment:%Z}" if moment.year == today.year else f"{day} {moment.year}"
    return Markup('<time title="{}">{}</time>').format(f"{moment:%Y-%m-%d %H:%M:%S %Z}", text)


def _size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return counted(count, "byte")


def _sentence(message: object) -> Markup:
    """One of the product's messages, whose backquotes mark commands."""
    text = reveal(str(message)).rstrip(".")
    first_word = text.partition(" ")[0]
    parts = (text[:1].upper() + text[1:] if first_word.isalpha() else text).split("`")
    marked = (
        Markup("<code>{}</code>").format(part) if n % 2 else escape(part) for n, part in enumerate(parts)
    )
    return Markup().join(marked) + "."


def _finalize(value: object) -> object:
    return value if isinstance(value, Markup) else reveal(str(value))


_templates = Environment(
    loader=PackageLoader("sharedosfs.console"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["url"] = url
_templates.tests["temporary"] = lambda path: is_temporary(path.rpartition("/")[2])
_templates.filters.update(
    actions=lambda actions: brief_actions(actions).replace(",", ", ").replace("*", "everything"),
    counted=counted,
    friendly=friendly_name,
    grouped="{:,}".format,
    hue=hue_of,
    name=shown_name,
    sentence=_sentence,
    size=_size,
    when=_when,
)
