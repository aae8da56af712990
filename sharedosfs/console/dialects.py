"""Turns Logseq's blocks and org into Markdown, line for line, so that each line keeps its author."""

import re
import textwrap
from collections.abc import Iterator, Sequence

_BLOCK_EDGE = re.compile(r"([ \t]*(?:- )?)#\+(BEGIN|END)_(\w+)(.*)", re.IGNORECASE)
_CODE_BLOCKS = ("src", "example", "query", "export")
_ORG_LINK = re.compile(r"\[\[([^\[\]]{1,500})\](?:\[([^\[\]]{1,500})\])?\]")
_ORG_EMPHASIS = re.compile(r"(?<![^\s(])([*/=~+])(?=\S)(.{1,200}?)(?<=\S)\1(?![^\s).,;:!?])")
_EMPHASIS = {"*": "**", "/": "*", "=": "`", "~": "`", "+": "~~"}
_ORG_PROPERTY = re.compile(r"^(\s*)(?:#\+|:)(?!BEGIN_|END_)([\w-]+):(?= )", re.IGNORECASE)
_DEEPEST = 30


def from_logseq(lines: Sequence[str]) -> Iterator[str]:
    """Other Markdown comes through as it is."""
    is_outline = any(line.startswith("\t- ") for line in lines) and any(
        line.startswith("- ") for line in lines
    )
    block = indent = ""
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        edge = _BLOCK_EDGE.fullmatch(line)
        if edge and not block and edge[2].upper() == "BEGIN":
            block, indent = edge[3].lower(), edge[1].replace("-", " ")
            opening = "````" if block in _CODE_BLOCKS else "> " if block == "quote" else f"> [!{block}]"
            yield edge[1] + opening + edge[4]
        elif edge and (edge[2].upper(), edge[3].lower(), edge[4].strip()) == ("END", block, ""):
            yield indent + "````" * (block in _CODE_BLOCKS)
            block = ""
        elif block:
            yield indent + "> " * (block not in _CODE_BLOCKS) + line.removeprefix(indent)
        else:
            # Logseq writes no bullet before a page's first heading.
            yield "- " * (is_outline and line.startswith("#") and following.startswith("\t")) + line


def from_org(lines: Sequence[str]) -> Iterator[str]:
    """Top headings stay headings, and those below them become an outline."""
    import orgparse

    try:
        nodes = list(orgparse.loadi(lines)[1:])
    except (ValueError, AssertionError):
        nodes = []
    starts = [node.linenumber - 1 for node in nodes]
    converted = list(_org_body(lines[: starts[0] if starts else None], ""))
    depths: list[int] = []
    for node, start, stop in zip(nodes, starts, [*starts[1:], None], strict=False):
        depths = [*(each for each in depths if each < node.level), *[node.level] * (node.level > 1)]
        indent = "  " * min(len(depths), _DEEPEST)
        title = lines[start].lstrip("*").strip()
        if node.shallow_tags:
            title = " ".join(
                [title.rpartition(" ")[0].rstrip(), *(f"#{tag}" for tag in sorted(node.shallow_tags))]
            )
        converted.append((f"{indent[2:]}- " if depths else "## ") + _org_inline(title))
        converted += _org_body(lines[start + 1 : stop], indent)
    return from_logseq(converted)


def _org_body(lines: Sequence[str], indent: str) -> Iterator[str]:
    is_code = False
    for line in textwrap.dedent("".join(f"{each}\n" for each in lines)).split("\n")[:-1]:
        if edge := _BLOCK_EDGE.fullmatch(line):
            is_code = edge[2].upper() == "BEGIN" and edge[3].lower() in _CODE_BLOCKS
        elif line.strip().upper() in (":PROPERTIES:", ":END:"):
            line = ""
        elif re.fullmatch(r"\s*\|[-+|]+\s*", line):
            line = line.replace("+", "|")
        elif not is_code:
            line = _org_inline(_ORG_PROPERTY.sub(r"\1\2::", line))
        yield indent + line


def _org_inline(text: str) -> str:
    def link(found: re.Match[str]) -> str:
        target, label = found[1].removeprefix("file:"), found[2]
        if target != found[1] or "://" in target or target.startswith("."):
            return f"{'' if label or '://' in target else '!'}[{label or target}](<{target}>)"
        return f"[[{target}|{label}]]" if label else found[0]

    text = _ORG_EMPHASIS.sub(lambda found: found[2].join([_EMPHASIS[found[1]]] * 2), text)
    return _ORG_LINK.sub(link, text)
