"""The YAML at the top of a Markdown note."""

import re
from collections.abc import Iterator

from sharedosfs.text.decoding import UnreadableError
from sharedosfs.text.links import WIKILINK, Link, wikilink_target

MAX_FRONTMATTER_CHARACTERS = 64 * 1024
MAX_FRONTMATTER_DEPTH = 20

_FRONTMATTER = re.compile(r"---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)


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
        for inside in WIKILINK.findall(line):
            if target := wikilink_target(inside):
                yield Link(target, number)
