"""One file as search sees it: its text, passages, names, tags, links and date."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from sharedosfs.text import dates
from sharedosfs.text.decoding import UnreadableError, decode, is_media, suffix_of
from sharedosfs.text.encoded import without_encoded_data
from sharedosfs.text.formats import office, structured
from sharedosfs.text.formats.frontmatter import split_frontmatter
from sharedosfs.text.formats.markup import CUT_SHORT, NOTE_SUFFIXES, Markup, read_markup
from sharedosfs.text.links import MAX_LINKS, Link
from sharedosfs.text.passages import MAX_HEADING_CHARACTERS, MAX_PASSAGES, Layout, Passage, cut

MAX_TEXT_BYTES = 2 * 2**20
_MAX_WHOLE_BYTES = 32 * 2**20
_MAX_ALIASES = 100
_QUICK_MAIL_BYTES = 2**16

PAGE_SUFFIXES = frozenset({"html", "htm", "xhtml"})
_MAIL_SUFFIXES = frozenset({"eml", "mbox", "mht", "mhtml"})
# These may be mostly encoded data, so their text is capped only after that is taken out.
_READ_WHOLE = NOTE_SUFFIXES | PAGE_SUFFIXES | _MAIL_SUFFIXES | {"ipynb", "excalidraw", "canvas", "svg"}
_CAPPED = f"capped: only the first {MAX_TEXT_BYTES // 2**20} MiB are indexed"
_SAYS_SOMETHING = re.compile(r"[^\W\d_]{2}")
_HEADING_LINES = re.compile(r"\A(?:\s*#{1,6}[ \t].*\n)+")


@dataclass
class Document:
    text: str = ""
    passages: list[Passage] = field(default_factory=list)
    title: str = ""
    aliases: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    properties: dict[str, list[str]] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    day: int | None = None  # The date that the note gives itself.
    is_verbatim: bool = False  # `text` is all that the file says, so grep may rely on it.
    problem: str = ""  # Why some or all of the file was left out.

    @classmethod
    def without_text(cls) -> "Document":
        """It has one empty passage, under which its name is indexed."""
        return cls(passages=[Passage(start=0, end=0, line=1, end_line=1, heading="", page=0)])


def is_slow_to_read(name: str, size: int) -> bool:
    suffix = suffix_of(name)
    largest = _QUICK_MAIL_BYTES if suffix in _MAIL_SUFFIXES else MAX_TEXT_BYTES
    return suffix in office.KINDS or (size > largest and not is_media(name))


def may_hold_links(name: str) -> bool:
    return suffix_of(name) in NOTE_SUFFIXES | PAGE_SUFFIXES | {"canvas", "ipynb"}


def read_document(path: tuple[str, ...], size: int, read: Callable[[int], bytes]) -> Document:
    """Read a file of any kind. `read(n)` gives its first n bytes. One that cannot be read has only a name."""
    try:
        document = _read(path[-1], size, read)
    except UnreadableError as error:
        document = Document(problem=f"skipped: {error}")
    if len(document.passages) > MAX_PASSAGES:
        document.problem = f"capped: only the first {MAX_PASSAGES:,} passages are indexed"
        del document.passages[MAX_PASSAGES:]
    if len(document.links) > MAX_LINKS:
        document.problem = document.problem or CUT_SHORT
        del document.links[MAX_LINKS:]
    if document.title and path[-2:-1] == ("pages",):  # Logseq names a page by its title.
        document.aliases.append(document.title[:MAX_HEADING_CHARACTERS])
    document.passages = document.passages or Document.without_text().passages
    opening = next((passage.heading for passage in document.passages[:2] if passage.heading), "")
    document.title = (document.title or opening)[:MAX_HEADING_CHARACTERS]
    document.day = dates.day_in("/".join(path[1:][-3:])) or document.day or dates.day_in(document.title)
    return document


def text_to_embed(title: str, heading: str, passage: str) -> str:
    """A passage behind the headings that give it meaning. The file's name and a bare date are left
    out, so that a renamed file or a repeated passage needs no new vector."""
    context = [line for line in dict.fromkeys((title, heading)) if line and not dates.is_only_a_date(line)]
    return (
        "\n".join((*context, _HEADING_LINES.sub("", passage).strip()))
        if _SAYS_SOMETHING.search(passage)
        else ""
    )


def _read(name: str, size: int, read: Callable[[int], bytes]) -> Document:
    suffix = suffix_of(name)
    if is_media(name):
        raise UnreadableError("not text")
    if suffix in office.KINDS:
        if size > office.MAX_FILE_BYTES:
            raise UnreadableError(f"over {office.MAX_FILE_BYTES // 2**20} MiB")
        return _read_office(suffix, read(size))
    limit = _MAX_WHOLE_BYTES if suffix in _READ_WHOLE else MAX_TEXT_BYTES
    if suffix in _MAIL_SUFFIXES:
        document = _read_mail(read(limit))
    else:
        source = decode(read(limit))
        document = _read_note(name, source) if suffix in NOTE_SUFFIXES else _read_other(suffix, source)
        document.is_verbatim = size <= limit and document.text == source
    if size > limit and document.problem != _CAPPED:
        document.problem = f"capped: only the first {limit // 2**20} MiB are indexed"
    return document


def _of_text(text: str, problem: str = "") -> Document:
    """A document that has only its text so far, without encoded data and within the limit."""
    text = without_encoded_data(text)
    if len(text) > MAX_TEXT_BYTES // 4 and len(content := text.encode()) > MAX_TEXT_BYTES:
        return Document(content[:MAX_TEXT_BYTES].decode(errors="ignore"), problem=_CAPPED)
    return Document(text, problem=problem)


def _read_office(suffix: str, content: bytes) -> Document:
    reading = office.read(suffix, content, MAX_TEXT_BYTES + 1)
    document = _of_text(reading.text, reading.left_out and f"left out: {reading.left_out}")
    document.passages = cut(document.text, layout=Layout.PAGES if suffix == "pdf" else Layout.MARKDOWN)
    document.is_verbatim = not document.problem and office.SOFT_HYPHEN not in document.text
    return document


def _read_mail(content: bytes) -> Document:
    from sharedosfs.text.formats.mail import Mail

    problems = []

    def read_attachment(name: str, attached: bytes) -> str:
        inner = _read(name, len(attached), lambda limit: attached[:limit])
        if inner.problem:
            problems.append(f"part of {name} ({inner.problem})")
        return inner.text

    mail = Mail(content, read_attachment)
    left_out = ", ".join((*mail.left_out, *problems)[:10])
    document = _of_text(mail.text, left_out and f"left out: {left_out}")
    document.title, document.day, document.passages = mail.subject, mail.day, cut(document.text)
    return document


def _read_other(suffix: str, source: str) -> Document:
    title, extract = "", structured.Extract(source, links=[], tags=[])
    if suffix in PAGE_SUFFIXES:
        page = structured.Page(source)
        title, extract = page.title, structured.Extract(page.text, page.links, tags=[])
    elif suffix == "canvas":
        extract = structured.read_canvas(source)
    elif suffix == "ipynb":
        extract = structured.read_notebook(source)
    elif suffix == "excalidraw":
        extract = extract._replace(text=structured.read_drawing(source))
    elif suffix in ("json", "jsonl"):
        extract = extract._replace(text=structured.unescape_json(source))
    document = _of_text(extract.text)
    document.title, document.links, document.tags = title, extract.links, extract.tags
    document.passages = cut(document.text)
    return document


def _read_note(name: str, source: str) -> Document:
    document = _of_text(source)
    text = document.text
    _add_markup(document, read_markup(name, text))
    if suffix_of(name) == "org":
        document.passages = cut(text, layout=Layout.ORG)
        return document
    frontmatter, start = split_frontmatter(text)
    opening = text.find("\n") + 1
    document.passages = cut(text[: opening + len(frontmatter)], opening) if frontmatter else []
    document.passages += cut(text, start, Layout.MARKDOWN)
    return document


def _add_markup(document: Document, markup: Markup) -> None:
    document.title, document.tags, document.links = markup.title, markup.tags, markup.links
    document.aliases = [alias[:MAX_HEADING_CHARACTERS] for alias in markup.aliases[:_MAX_ALIASES]]
    document.ids, document.properties = markup.ids[:MAX_LINKS], markup.properties
    document.day = dates.day_in(markup.date) if markup.date else None
    document.problem = document.problem or markup.problem
