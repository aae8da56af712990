"""What the body of a Markdown note says beyond its words, in the dialects of Obsidian and Logseq."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from sharedosfs.text.links import (
    BLOCK_REFERENCE,
    ID_PREFIX,
    MAX_LINKS,
    WIKILINK,
    Link,
    LinkKind,
    local_target,
    wikilink_target,
)

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

MAX_PARSED_LINES = 10_000
MAX_PARSED_CHARACTERS = 512 * 1024
_MAX_PARAGRAPH_CHARACTERS = 50_000

# Anything but spaces and punctuation, so that emoji and the vowel signs of Indic scripts belong to a tag.
_TAG_CHARACTER = (
    r"[^\s\x00-,.:-@\[-^`{-\xbf\u060c\u061b\u061f\u0964\u0965\u2000-\u200b\u200e-\u206f\u2e00-\u2e7f"
    r"\u3000-\u3004\u3008-\u303f\uff01-\uff0f\uff1a-\uff20\ufffd]"
)
TAG = re.compile(rf"#({_TAG_CHARACTER}{{1,200}})")
_PAGE_AS_ADDRESS = re.compile(r"\]\((\[\[[^\[\]\n]{1,500}\]\])\)")  # Logseq's [label]([[Page]]).
_COMMENT_MARK = re.compile(r"%%")
_PROPERTY = re.compile(r"^ *([^\s:`\[\]()]{1,100})::(?: (.*))?$", re.MULTILINE)
_FOOTNOTE = re.compile(r"^ {0,3}\[\^[^\]\s]{1,100}\]: *", re.MULTILINE)
_INDENTED_BULLET = re.compile(r"\n[ \t]{2,}- |\n\t+- ")
_BULLET = re.compile(r"([ \t]*)-(?: |$)")
_FENCE = re.compile(r"[ \t]*(?:- )?(`{3,}(?=[^`]*$)|~{3,})")
_SIGNS = ("[[", "](", "][", "]:", "::", "((")
_TAG_START = re.compile(rf"#(?<![^\s*]#){_TAG_CHARACTER}")


class Property(NamedTuple):
    key: str
    value: str
    is_of_page: bool  # It stands in the first block, and so describes the whole note.


@dataclass
class Body:
    links: list[Link] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    properties: list[Property] = field(default_factory=list)
    is_cut_short: bool = False  # A limit was reached, and there may be more of each.


def read_body(text: str, first_line: int) -> Body:
    """Links, #tags and `key:: value` lines. Code holds none of them, and comments hold no links."""
    if not _may_hold_markup(text):  # The parser costs more than the rest of indexing together.
        return Body()
    parsed = "\n".join(text[:MAX_PARSED_CHARACTERS].split("\n")[:MAX_PARSED_LINES])
    body = Body(is_cut_short=_may_hold_markup(text[len(parsed) :]))
    parser = _parser()
    references: dict[str, object] = {}
    blocks = (block for block in parser.parse(_as_commonmark(parsed), references) if block.type == "inline")
    comment_start: int | None = None  # How many links there were before the open comment.
    for number, block in enumerate(blocks):
        content = block.content[:_MAX_PARAGRAPH_CHARACTERS]
        body.is_cut_short |= _may_hold_markup(block.content[len(content) :])
        if not block.map or not (_may_hold_markup(content) or "%%" in content or references):
            continue
        if len(body.links) > MAX_LINKS and len(body.tags) > MAX_LINKS:
            break
        if "::" in content:
            body.properties += (
                Property(key.lower(), value.strip(), is_of_page=number == 0)
                for key, value in _PROPERTY.findall(content)
            )
        line = first_line + block.map[0]
        for token in parser.inline.parse(content, parser, references, []):
            if token.type in ("softbreak", "hardbreak"):
                line += 1
            elif token.type == "tag":
                body.tags.append(token.content)
            elif token.type == "comment_mark" and comment_start is None:
                comment_start = len(body.links)
            elif token.type == "comment_mark":
                del body.links[comment_start:]
                comment_start = None
            else:
                body.links += (link for link in _links_in(token, line) if link.target)
    body.is_cut_short |= max(len(body.links), len(body.tags)) > MAX_LINKS
    del body.links[MAX_LINKS:], body.tags[MAX_LINKS:]
    return body


def _may_hold_markup(text: str) -> bool:
    return any(sign in text for sign in _SIGNS) or bool(_TAG_START.search(text))


def _links_in(token: "Token", line: int) -> Iterator[Link]:
    if token.type == "wikilink":
        yield Link(wikilink_target(token.content), line)
    elif token.type in ("link_open", "image"):
        address = str(token.attrGet("href") or token.attrGet("src") or "")
        if reference := BLOCK_REFERENCE.fullmatch(address):
            yield Link(ID_PREFIX + reference[1], line)
        else:
            yield Link(local_target(address), line, LinkKind.PATH)
    elif token.type == "text":
        yield from (Link(ID_PREFIX + block, line) for block in BLOCK_REFERENCE.findall(token.content))


def _as_commonmark(text: str) -> str:
    """The same lines, less what CommonMark would misread: to it a footnote defines a link's address,
    and an outline that is indented under a heading is code."""
    text = _PAGE_AS_ADDRESS.sub(r"] \1", _FOOTNOTE.sub("", text))
    return "\n".join(_flattened(text.split("\n"))) if _INDENTED_BULLET.search("\n" + text) else text


def _flattened(lines: list[str]) -> Iterator[str]:
    """An outline with every item at the top level."""
    indent = fence = ""
    for line in lines:
        if not fence and (bullet := _BULLET.match(line)):
            indent = bullet[1]
        elif line.strip() and not line.startswith(indent):
            indent = ""
        if marks := _FENCE.match(line):
            fence = "" if fence and marks[1].startswith(fence) else fence or marks[1]
        yield line.removeprefix(indent)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").disable(["emphasis", "entity", "lheading"])
    parser.core.ruler.enableOnly(["block"])  # Only paragraphs that may hold a link are parsed further.
    parser.inline.ruler.before("link", "wikilink", _wikilink_rule)
    parser.inline.ruler.before("link", "tag", _tag_rule)
    parser.inline.ruler.before("link", "comment_mark", _comment_rule)
    return parser


def _wikilink_rule(state: "StateInline", silent: bool) -> bool:
    match = WIKILINK.match(state.src, state.pos, state.posMax)
    return match is not None and _take(state, silent, "wikilink", match[1], match.end())


def _comment_rule(state: "StateInline", silent: bool) -> bool:
    match = _COMMENT_MARK.match(state.src, state.pos, state.posMax)
    return match is not None and _take(state, silent, "comment_mark", "", match.end())


def _tag_rule(state: "StateInline", silent: bool) -> bool:
    before = state.src[state.pos - 1] if state.pos else " "
    if state.src[state.pos] != "#" or not (before.isspace() or before == "*"):
        return False
    if page := WIKILINK.match(state.src, state.pos + 1, state.posMax):  # Logseq's #[[two words]].
        return _take(state, silent, "tag", page[1], state.pos + 1)  # The link follows.
    match = TAG.match(state.src, state.pos, state.posMax)
    return match is not None and not match[1].isdigit() and _take(state, silent, "tag", match[1], match.end())


def _take(state: "StateInline", silent: bool, kind: str, content: str, end: int) -> bool:
    if not silent:
        state.push(kind, "", 0).content = content
    state.pos = end
    return True
