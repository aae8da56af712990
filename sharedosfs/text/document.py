"""One file as search sees it: its text, passages, names, tags, links and date."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from sharedosfs.text import dates, formats, markdown, office
from sharedosfs.text.decoding import UnreadableError, decode, is_media, suffix_of
from sharedosfs.text.markdown import Link
from sharedosfs.text.passages import MAX_HEADING_CHARACTERS, MAX_PASSAGES, Passage, cut

MAX_TEXT_BYTES = 2 * 2**20
_MAX_NAMES = 100

MARKDOWN_SUFFIXES = frozenset({"md", "markdown", "mdx", "mdown", "qmd", "rmd"})
_SAYS_SOMETHING = re.compile(r"[^\W\d_]{2}")
_HEADING_LINES = re.compile(r"\A(?:\s*#{1,6}[ \t].*\n)+")


@dataclass
class Document:
    text: str = ""
    passages: list[Passage] = field(default_factory=list)
    title: str = ""
    aliases: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    day: int | None = None  # The date that the note gives itself.
    is_verbatim: bool = False  # `text` is all that the file says, so grep may rely on it.
    problem: str = ""  # Why some or all of the file was left out.


def is_slow_to_read(name: str, size: int) -> bool:
    return suffix_of(name) in office.LIBRARIES or (size > MAX_TEXT_BYTES and not is_media(name))


def read_document(path: tuple[str, ...], size: int, read: Callable[[int], bytes]) -> Document:
    """`read(n)` gives the file's first n bytes. A file that cannot be read is still found by its name."""
    document = Document()
    try:
        _fill(document, path[-1], size, read)
    except UnreadableError as error:
        document = Document(problem=f"skipped: {error}")
    if len(document.passages) > MAX_PASSAGES:
        document.problem = f"capped: only the first {MAX_PASSAGES:,} passages are indexed"
        del document.passages[MAX_PASSAGES:]
    document.passages = document.passages or [Passage(0, 0, 1, 1, "", 0)]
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


def _fill(document: Document, name: str, size: int, read: Callable[[int], bytes]) -> None:
    suffix = suffix_of(name)
    if is_media(name):
        raise UnreadableError("not text")
    if suffix in office.LIBRARIES:
        if size > office.MAX_FILE_BYTES:
            raise UnreadableError(f"over {office.MAX_FILE_BYTES // 2**20} MiB")
        text = office.read(suffix, read(size), MAX_TEXT_BYTES)
        is_capped = len(text) >= MAX_TEXT_BYTES
    else:
        text = decode(read(MAX_TEXT_BYTES))
        is_capped = size > MAX_TEXT_BYTES
    document.text = text
    if suffix in MARKDOWN_SUFFIXES:
        _fill_from_markdown(document)
    else:
        _fill_from_other(document, suffix)
    if is_capped:
        document.problem = f"capped: only the first {MAX_TEXT_BYTES // 2**20} MiB are indexed"
    document.is_verbatim = not is_capped and suffix not in office.LIBRARIES and document.text == text


def _fill_from_other(document: Document, suffix: str) -> None:
    if suffix in ("html", "htm", "xhtml"):
        page = formats.Page(document.text)
        document.text, document.title, document.links = page.text, page.title, page.links
    elif suffix == "canvas":
        document.text, document.links, document.tags = formats.read_canvas(document.text)
    elif suffix in ("json", "jsonl", "ipynb"):
        document.text = formats.unescape_json(document.text)
    del document.links[markdown.MAX_LINKS :]
    document.passages = cut(document.text, has_headings=suffix == "docx", has_pages=suffix == "pdf")


def _fill_from_markdown(document: Document) -> None:
    text = document.text
    source, start = markdown.split_frontmatter(text)
    document.links, document.tags = markdown.links_and_tags(text[start:], text.count("\n", 0, start) + 1)
    opening = text.find("\n") + 1
    document.passages = cut(text[: opening + len(source)], opening) if source else []
    document.passages += cut(text, start, has_headings=True)
    if not source:
        return
    try:
        properties = markdown.read_properties(source)
    except UnreadableError as error:
        document.problem = f"{error}, so it is indexed as plain text"
        return

    def values(*keys: str) -> list[str]:
        return [value for key in keys for value in properties.get(key, ())][:_MAX_NAMES]

    document.title = " ".join(values("title"))
    document.aliases = [alias[:MAX_HEADING_CHARACTERS] for alias in values("aliases", "alias")]
    document.tags += (tag for value in values("tags", "tag") for tag in re.findall(r"[^\s,#]+", value))
    document.links[:0] = markdown.wikilinks_in_properties(source)
    document.day = dates.day_in(" ".join(values("date", "created")))
