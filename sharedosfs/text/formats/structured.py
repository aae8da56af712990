"""The words in HTML, JSON, notebooks, drawings and canvases, each on the line where the file has it."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any, NamedTuple

from sharedosfs.text.decoding import UnreadableError
from sharedosfs.text.formats.markdown import read_body
from sharedosfs.text.links import Link, LinkKind, local_target

_INLINE_ELEMENTS = frozenset(
    {"a", "b", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup", "u"}
)
_JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[\\nrt/])+")
_SPACES = re.compile(r"[^\S\n]+")
_CANVAS_ID = re.compile(r'"id"\s*:\s*"([^"\\]*)"')
_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?')
_READABLE_OUTPUTS = ("text/plain", "text/markdown", "text/latex")


class Extract(NamedTuple):
    text: str
    links: list[Link]
    tags: list[str]


class Page(HTMLParser):
    """An HTML page's visible text, title and links."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.title = ""
        self.links: list[Link] = []
        self._output, self._line = io.StringIO(), 1
        self._element = ""
        try:
            self.feed(source + "\n")  # Or text that ends in "&a" is held back.
        except AssertionError as error:  # How html.parser reports a malformed declaration.
            raise UnreadableError("not valid HTML") from error
        self.text = _SPACES.sub(" ", self._output.getvalue())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_endtag(tag)
        self._element = tag
        if tag == "a" and (target := local_target(dict(attrs).get("href") or "")):
            self.links.append(Link(target, self.getpos()[0], LinkKind.PATH))

    def handle_endtag(self, tag: str) -> None:
        self._element = ""
        if tag not in _INLINE_ELEMENTS:
            self.handle_data(" ")

    def handle_data(self, data: str) -> None:
        if self._element == "title":
            self.title = self.title or data.strip()
        if self._element not in ("script", "style"):
            skipped = max(self.getpos()[0] - self._line, 0)
            self._output.write("\n" * skipped + data)
            self._line += skipped + data.count("\n")


def unescape_json(source: str) -> str:
    """Many programs write "é" as "\\u00e9"."""
    return _JSON_ESCAPES.sub(lambda match: _one_line(json.loads(f'"{match[0]}"')), source)


def read_notebook(source: str) -> Extract:
    """The cells of a Jupyter notebook and the text that they printed, without images or metadata."""
    try:
        notebook = json.loads(source)
        sheets = notebook.get("worksheets", [notebook])  # Version 3 had several.
        cells = [cell for sheet in sheets for cell in sheet["cells"]]
        shown = {piece: words for cell in cells for piece, words in _shown_in_cell(cell)}
        prose = ["".join(cell.get("source", "")) for cell in cells if cell.get("cell_type") == "markdown"]
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        return Extract(unescape_json(source), [], [])
    lines = _strings_by_line(source, shown)
    line_of = {line.strip(): number for number, line in reversed(list(enumerate(lines, 1)))}
    links: list[Link] = []
    tags: list[str] = []
    for text in map(_encodable, prose):
        body, own_lines = read_body(text, 0), text.split("\n")
        links += (link._replace(line=line_of.get(own_lines[link.line].strip(), 1)) for link in body.links)
        tags += body.tags
    return Extract("\n".join(lines), links, tags)


def read_drawing(source: str) -> str:
    """The labels of an Excalidraw file."""
    try:
        elements = [element for element in json.loads(source)["elements"] if not element.get("isDeleted")]
        labels = [element[key] for element in elements for key in ("text", "name", "link") if key in element]
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        raise UnreadableError("not a valid drawing") from error
    return "\n".join(_strings_by_line(source, {label: label for label in labels if isinstance(label, str)}))


def _shown_in_cell(cell: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each JSON string that a reader of the notebook sees, with its words."""
    fields = [cell.get("source"), cell.get("input")]
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        fields += (output.get(key) for key in ("text", "ename", "evalue", "traceback"))
        fields += (data.get(kind) for kind in _READABLE_OUTPUTS)
        # A table comes as plain text too. Other HTML comes with a placeholder such as "<HTML object>".
        if (page := data.get("text/html")) and "".join(data.get("text/plain", "<")).startswith("<"):
            pieces = [page] if isinstance(page, str) else page
            yield max(pieces, key=len), Page("".join(pieces)).text
    for value in filter(None, fields):
        yield from ((piece, piece) for piece in ([value] if isinstance(value, str) else value))


def _strings_by_line(source: str, wanted: dict[str, str]) -> list[str]:
    """The lines of valid JSON, each reduced to the words that `wanted` gives for its string values."""

    def words(line: str) -> Iterator[str]:
        values = (json.loads(literal) for literal, colon in _JSON_STRING.findall(line) if not colon)
        return (_one_line(wanted[value]) for value in values if value in wanted)

    return [" ".join(words(line)) for line in source.split("\n")]


def read_canvas(source: str) -> Extract:
    """The cards and labels of an Obsidian canvas."""
    try:
        canvas = json.loads(source or "{}")
        items = [dict(item) for item in (*canvas.get("nodes", ()), *canvas.get("edges", ()))]
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableError("not a valid canvas") from error
    source_lines = source.split("\n")
    line_of = {
        name: number for number, line in enumerate(source_lines, 1) for name in _CANVAS_ID.findall(line)
    }
    lines: dict[int, list[str]] = defaultdict(list)
    links: list[Link] = []
    tags: list[str] = []
    for item in items:
        line = line_of.get(str(item.get("id")), 1)
        fields = {key: _encodable(value) for key, value in item.items() if isinstance(value, str)}
        lines[line] += (_one_line(fields[key]) for key in ("text", "label", "file", "url") if key in fields)
        card = read_body(fields.get("text", ""), line)
        links += (link._replace(line=line) for link in card.links)
        tags += card.tags
        if "file" in fields:
            links.append(Link(fields["file"], line, LinkKind.CARD))
    text = "\n".join(" ".join(lines.get(line, ())) for line in range(1, len(source_lines) + 1))
    return Extract(text, links, tags)


def _one_line(text: str) -> str:
    return _encodable(text).replace("\n", " ").replace("\r", " ")


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair.
