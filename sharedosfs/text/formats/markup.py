"""A note's properties, tags, names and links. Whatever search finds here, rules find too."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from sharedosfs.text.decoding import UnreadableError, suffix_of
from sharedosfs.text.encoded import without_encoded_data
from sharedosfs.text.formats import frontmatter, markdown, org
from sharedosfs.text.links import ID_PREFIX, MAX_LINKS, Link

# Raise `labels.VERSION` whenever the same text comes to give other tags or properties.

MARKDOWN_SUFFIXES = frozenset({"md", "markdown", "mdx", "mdown", "qmd", "rmd"})
NOTE_SUFFIXES = MARKDOWN_SUFFIXES | {"org"}
CUT_SHORT = "capped: links and tags past the limits are plain words"

_LISTED = re.compile(r'#?\[\[([^\[\]]+)\]\]|"([^"]+)"|((?:(?!#?\[\[)[^,，])+)')
_TAGS_KEY = re.compile(r"^tags?:.*(?:\n[ \t-].*)*", re.IGNORECASE | re.MULTILINE)
_QUOTED_OR_WORD = re.compile(r'"([^"]+)"|(\S+)')
_TAG_IN_LIST = re.compile(r"[^\s,，#\[\]]+")


@dataclass
class Markup:
    #: By lower-case key, from frontmatter, Logseq's `key:: value` lines, and org's keywords and drawers.
    properties: dict[str, list[str]] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)  # As written, from the text and the properties.
    title: str = ""
    aliases: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)  # Of its entries and blocks, as links name them.
    links: list[Link] = field(default_factory=list)
    date: str = ""
    problem: str = ""  # Why some tags, properties or links may be missing.


def has_markup(name: str) -> bool:
    return suffix_of(name) in NOTE_SUFFIXES


def read_markup(name: str, text: str) -> Markup:
    """Read a note as org if its name says so, and otherwise as Markdown. `text` is from `decode`."""
    markup, text = Markup(), without_encoded_data(text)
    if suffix_of(name) == "org":
        body = org.read_body(text)
    else:
        source, start = frontmatter.split_frontmatter(text)
        if source:
            _add_frontmatter(markup, source)
        body = markdown.read_body(text[start:], text.count("\n", 0, start) + 1)
    markup.tags += body.tags
    markup.links += body.links
    for each in body.properties:
        _add_property(markup, each)
    if body.is_cut_short or len(markup.links) > MAX_LINKS:
        markup.problem = markup.problem or CUT_SHORT
        del markup.links[MAX_LINKS:]
    return markup


def _add_frontmatter(markup: Markup, source: str) -> None:
    try:
        markup.properties = frontmatter.read_properties(source)
    except UnreadableError as error:
        markup.problem = f"{error}, so it is indexed as plain text"
        return

    def values(*keys: str) -> list[str]:
        return [value for key in keys for value in markup.properties.get(key, ())]

    markup.title = " ".join(values("title"))
    markup.aliases = values("aliases", "alias")
    markup.tags = _words_of(values("tags", "tag"))
    # To YAML, `tags: #private` is a comment. Its writer meant a tag.
    markup.tags += (tag for listed in _TAGS_KEY.findall(source) for tag in markdown.TAG.findall(listed))
    markup.links = list(frontmatter.wikilinks_in_properties(source))
    markup.date = " ".join(values("date", "created"))


def _add_property(markup: Markup, found: markdown.Property) -> None:
    key, value = found.key, found.value
    items = [item for groups in _LISTED.findall(value) if (item := "".join(groups).strip())]
    markup.properties.setdefault(key, []).extend(dict.fromkeys(filter(None, (value, *items))))
    if key in ("tags", "tag", "filetags", "roam_tags"):
        # Logseq parts them by commas alone, and org by colons or spaces.
        whole = (item.removeprefix("#") for item in items if ":" not in item and " #" not in item)
        markup.tags += dict.fromkeys((*whole, *_words_of(item.replace(":", " ") for item in items)))
    elif key == "id" and value:
        markup.ids.append(ID_PREFIX + value)
    elif key == "roam_aliases":
        markup.aliases += (quoted or word for quoted, word in _QUOTED_OR_WORD.findall(value))
    elif found.is_of_page and key in ("alias", "aliases"):
        markup.aliases += items
    elif found.is_of_page and key == "title" and value:  # Logseq and org-roam link to a page by its title.
        markup.title = markup.title or value
        markup.aliases.append(value)
    elif found.is_of_page and key in ("date", "created"):
        markup.date = markup.date or value


def _words_of(values: Iterable[str]) -> list[str]:
    return [tag for value in values for tag in _TAG_IN_LIST.findall(value)]
