"""The words in HTML, JSON and Obsidian canvas files, each kept on the line where the file has it."""

import io
import json
import re
from collections import defaultdict
from html.parser import HTMLParser

from sharedosfs.text.decoding import UnreadableError
from sharedosfs.text.markdown import Link, links_and_tags, local_target

_INLINE_ELEMENTS = frozenset(
    {"a", "b", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup", "u"}
)
_JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[\\nrt/])+")
_SPACES = re.compile(r"[^\S\n]+")
_CANVAS_ID = re.compile(r'"id"\s*:\s*"([^"\\]*)"')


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
            self.links.append(Link(target, self.getpos()[0]))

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


def read_canvas(source: str) -> tuple[str, list[Link], list[str]]:
    """A canvas's text, links and tags."""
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
        card_links, card_tags = links_and_tags(fields.get("text", ""), line)
        links += (Link(link.target, line) for link in card_links)
        tags += card_tags
        if "file" in fields:
            links.append(Link(fields["file"], line))
    return "\n".join(" ".join(lines.get(line, ())) for line in range(1, len(source_lines) + 1)), links, tags


def _one_line(text: str) -> str:
    return _encodable(text).replace("\n", " ").replace("\r", " ")


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair.
