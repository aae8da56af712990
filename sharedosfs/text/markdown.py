"""What Markdown says beyond its words: frontmatter, links and tags."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from sharedosfs.text.decoding import UnreadableError

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline

MAX_FRONTMATTER_CHARACTERS = 64 * 1024
MAX_FRONTMATTER_DEPTH = 20
MAX_LINKS = 5_000
_MAX_PARSED_LINES = 10_000
_MAX_PARSED_CHARACTERS = 512 * 1024
_MAX_PARAGRAPH_CHARACTERS = 50_000

_FRONTMATTER = re.compile(r"---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_WIKILINK = re.compile(r"!?\[\[([^\[\]\n]{1,500})\]\]")
_TAG = re.compile(r"#([\w/-]{1,200})")
_MAY_LINK_OR_TAG = re.compile(r"\[\[|\]\(|\]\[|\]:|#(?<!\S#)[\w/-]")
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")


class Link(NamedTuple):
    target: str  # As written, without its heading, block or label.
    line: int


def split_frontmatter(text: str) -> tuple[str, int]:
    """Return the YAML, if any, and where the body starts."""
    match = _FRONTMATTER.match(text)
    return (match[1], match.end()) if match else ("", 0)


def read_properties(source: str) -> dict[str, list[str]]:
    """Each top-level key with the plain values under it.

    Only the parser's events are read. No object is built and no alias expanded, so the cost is linear.
    """
    import yaml

    if len(source) > MAX_FRONTMATTER_CHARACTERS:
        raise UnreadableError(f"frontmatter is over {MAX_FRONTMATTER_CHARACTERS // 1024} KiB")
    properties: dict[str, list[str]] = {}
    values: list[str] | None = None
    depth = 0
    try:
        for event in yaml.parse(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
                if depth > MAX_FRONTMATTER_DEPTH:
                    raise UnreadableError(f"frontmatter nests more than {MAX_FRONTMATTER_DEPTH} deep")
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            elif isinstance(event, yaml.ScalarEvent) and depth == 1 and values is None:
                values = properties.setdefault(event.value.lower(), [])
                continue
            elif isinstance(event, yaml.ScalarEvent) and values is not None and event.value:
                values.append(event.value)
            if depth == 1:
                values = None
    except yaml.YAMLError as error:
        raise UnreadableError("frontmatter is not valid YAML") from error
    return properties


def wikilinks_in_properties(source: str) -> Iterator[Link]:
    for number, line in enumerate(source[:MAX_FRONTMATTER_CHARACTERS].split("\n"), 2):
        for inside in _WIKILINK.findall(line):
            if target := _wikilink_target(inside):
                yield Link(target, number)


def links_and_tags(body: str, first_line: int) -> tuple[list[Link], list[str]]:
    """Links to other files, and #tags. Code, comments and escaped brackets hold neither."""
    links: list[Link] = []
    tags: list[str] = []
    if not _MAY_LINK_OR_TAG.search(body):  # The parser costs more than the rest of indexing together.
        return links, tags
    parser = _parser()
    body = "\n".join(body[:_MAX_PARSED_CHARACTERS].split("\n")[:_MAX_PARSED_LINES])
    references: dict[str, object] = {}
    for block in parser.parse(body, references):
        if block.type != "inline" or not block.map or len(links) + len(tags) >= MAX_LINKS:
            continue
        if not _MAY_LINK_OR_TAG.search(block.content) and not (references and "[" in block.content):
            continue
        line = first_line + block.map[0]
        for token in parser.inline.parse(block.content[:_MAX_PARAGRAPH_CHARACTERS], parser, references, []):
            if token.type in ("softbreak", "hardbreak"):
                line += 1
            elif token.type == "tag":
                tags.append(token.content)
            elif token.type == "wikilink":
                links.append(Link(_wikilink_target(token.content), line))
            elif token.type in ("link_open", "image"):
                links.append(
                    Link(local_target(str(token.attrGet("href") or token.attrGet("src") or "")), line)
                )
    return [link for link in links if link.target][:MAX_LINKS], tags[:MAX_LINKS]


def local_target(address: str) -> str:
    """The file that a URL reference names, or "" if it points elsewhere."""
    return "" if _URL.match(address) else unquote(address.partition("#")[0])


def _wikilink_target(inside: str) -> str:
    # Inside a table the bar is written "\|".
    return inside.partition("|")[0].removesuffix("\\").partition("#")[0].strip()


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").disable(["emphasis", "entity", "lheading"])
    parser.core.ruler.enableOnly(["block"])  # Only paragraphs that may hold a link are parsed further.
    parser.inline.ruler.before("link", "wikilink", _wikilink_rule)
    parser.inline.ruler.before("link", "tag", _tag_rule)
    return parser


def _wikilink_rule(state: "StateInline", silent: bool) -> bool:
    return _take(state, silent, "wikilink", _WIKILINK.match(state.src, state.pos, state.posMax))


def _tag_rule(state: "StateInline", silent: bool) -> bool:
    if state.pos and not state.src[state.pos - 1].isspace():
        return False
    match = _TAG.match(state.src, state.pos, state.posMax)
    return match is not None and not match[1].isdigit() and _take(state, silent, "tag", match)


def _take(state: "StateInline", silent: bool, kind: str, match: re.Match[str] | None) -> bool:
    if match is None:
        return False
    if not silent:
        state.push(kind, "", 0).content = match[1]
    state.pos = match.end()
    return True
