"""What an org file says beyond its words, as Emacs, org-roam and Logseq write it."""

import re
from collections.abc import Iterator

from sharedosfs.text.formats.markdown import TAG, Body, Property
from sharedosfs.text.links import BLOCK_REFERENCE, ID_PREFIX, MAX_LINKS, Link, LinkKind, is_url

HEADING = re.compile(r"\*+[ \t]+(\S.*)")
_HEADING_TAGS = re.compile(r":(?:[^\s:]+:)+")
_KEYWORD = re.compile(r"[ \t]*#\+([^\s:]+):(.*)")
_DRAWER_LINE = re.compile(r"[ \t]*:([^\s:]+?)\+?:(?:[ \t](.*))?$")
_LITERAL_BLOCK = re.compile(r"[ \t]*#\+(begin|end)_(?:src|example|export|comment)\b", re.IGNORECASE)
_LITERAL_LINE = re.compile(r"[ \t]*[#:](?: |$)")  # A comment, or fixed-width text.
_LITERAL_SPAN = re.compile(r"(?<![^\s(])([=~])(?=\S)[^=~\n]{1,500}\1(?!\w)")
_LINK = re.compile(r"\[\[([^\[\]\n]{1,500})\](?:\[[^\[\]\n]{0,500}\])?\]")
_INLINE_TAG = re.compile(rf"(?<!\S)(?:#\[\[([^\[\]\n]{{1,200}})\]\]|(?!#\+){TAG.pattern})")


def read_body(text: str) -> Body:
    """Links, tags, and the properties of keywords and drawers. Code and comments hold none of them."""
    body = Body()
    is_above_headings, is_in_drawer, is_literal = True, False, False
    for number, line in enumerate(text.split("\n"), 1):
        if heading := HEADING.match(line):
            is_above_headings = is_in_drawer = is_literal = False
            body.tags += _tags_of_heading(heading[1])
        elif edge := _LITERAL_BLOCK.match(line):
            is_literal = edge[1].lower() == "begin"
        if is_literal or _LITERAL_LINE.match(line):
            continue
        if keyword := _KEYWORD.match(line):
            body.properties.append(Property(keyword[1].lower(), keyword[2].strip(), is_of_page=True))
        elif entry := _DRAWER_LINE.match(line):
            key = entry[1].lower()
            if key in ("properties", "end"):
                is_in_drawer = key == "properties"
            elif is_in_drawer:
                body.properties.append(Property(key, (entry[2] or "").strip(), is_above_headings))
        if "[[" in line or "((" in line or "#" in line:
            prose = _LITERAL_SPAN.sub(" ", line)
            body.links += _links_in(prose, number)
            tags = (page or word for page, word in _INLINE_TAG.findall(prose))
            body.tags += (tag for tag in tags if not tag.isdigit())
    body.is_cut_short = max(len(body.links), len(body.tags)) > MAX_LINKS
    del body.links[MAX_LINKS:], body.tags[MAX_LINKS:]
    return body


def title_of_heading(heading: str) -> str:
    """A heading's text without its tags."""
    return heading.rsplit(maxsplit=1)[0] if _tags_of_heading(heading) else heading


def _tags_of_heading(heading: str) -> list[str]:
    last_word = heading.rsplit(maxsplit=1)[-1]
    return last_word.strip(":").split(":") if _HEADING_TAGS.fullmatch(last_word) else []


def _links_in(prose: str, line: int) -> Iterator[Link]:
    for address in _LINK.findall(prose):
        if address.startswith(("file:", "./", "../")):
            if path := address.removeprefix("file:").partition("::")[0]:
                yield Link(path, line, LinkKind.PATH)
        elif address.startswith(ID_PREFIX):
            yield Link(address.partition("::")[0], line)
        elif not address.startswith(("*", "#", "(")) and (not is_url(address) or ": " in address):
            yield Link(address.strip(), line)
    yield from (Link(ID_PREFIX + block, line) for block in BLOCK_REFERENCE.findall(prose))
