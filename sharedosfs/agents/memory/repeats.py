"""A digest without a model: each log under its citation, less what has been said before."""

import re
import unicodedata
from collections.abc import Iterator

from sharedosfs.gateway.ops.digests import Note
from sharedosfs.policy.paths import show_path

_HEADING = re.compile(r"(#{1,6}) +(.*)")
_FENCE = re.compile(r"`{3,}|~{3,}")
_BULLET = re.compile(r"^[-*+] +")
_CITATION = re.compile(r".+ \(revision \d+\)")
_CLOCK_OR_DATE = re.compile(r"\d\d?:\d\d|\d{4}-\d\d-\d\d")


def cite(log: Note) -> str:
    return f"{show_path(log.path)} (revision {log.revision})"


def drop_repeats(so_far: str, logs: list[Note]) -> str:
    """Each log under its citation, less what an earlier one said under the same heading."""
    seen = {key for key, _ in _blocks(so_far) if key}
    sections = []
    for log in logs:
        kept = [f"## {cite(log)}"]
        # The headings, each with its level, and the spacing that are written only if a block follows.
        waiting: list[tuple[int, str]] = []
        for key, block in _blocks(log.text):
            if heading := _HEADING.fullmatch(block):
                level = len(heading[1])
                kept += [""] * (kept[-1] != "")
                waiting = [each for each in waiting if each[0] < level]
                waiting.append((level, f"{'#' * min(level + 2, 6)} {heading[2]}"))
                # A heading may be all that a log says of something.
                if key and key not in seen:
                    seen.add(key)
                    kept += [text for _, text in waiting]
                    waiting = []
            elif not key:
                kept += [""] * (kept[-1] != "")
            elif key not in seen:
                seen.add(key)
                kept += [*(text for _, text in waiting), block]
                waiting = []
        sections.append("\n".join(kept).rstrip("\n") + "\n")
    return "\n".join(sections)


def _blocks(text: str) -> Iterator[tuple[tuple[str, ...] | None, str]]:
    """Headings and statements, each with the key by which a repeat is known. Blank lines have none."""
    topics: list[tuple[int, str]] = []
    shift = 0
    for block in _split(text):
        heading = _HEADING.fullmatch(block)
        if heading and len(heading[1]) == 2 and _CITATION.fullmatch(heading[2]):
            topics, shift = [], 2
            yield None, block
            continue
        words = unicodedata.normalize("NFC", " ".join(_BULLET.sub("", block).split()))
        if heading:
            level, words = len(heading[1]) - shift, " ".join(heading[2].split())
            topics = [topic for topic in topics if topic[0] < level]
            yield ("#", *(name for _, name in topics), words), block
            # "Allergic to nuts" under two people's names is two facts; under two titles or times, it is one.
            if level > 1 and not _CLOCK_OR_DATE.search(words):
                topics.append((level, words))
        else:
            exact = block if _FENCE.match(block) else words
            yield (*(name for _, name in topics), exact) if words else None, block


def _split(text: str) -> list[str]:
    """Lines; but a code fence, frontmatter, a table, or a line and those indented under it, stay together."""
    lines = text.split("\n")
    blocks: list[list[str]] = []
    if lines[0] == "---" and "---" in lines[1:]:
        end = lines.index("---", 1)
        lines = ["```yaml", *lines[1:end], "```", *lines[end + 1 :]]
    fence = ""
    for line in lines:
        last = blocks[-1][-1] if blocks else ""
        follows = line[:1] in (" ", "\t") or (line.startswith("|") and last.startswith("|"))
        if fence or (follows and line.strip() and last.strip() and not _HEADING.fullmatch(last)):
            blocks[-1].append(line)
        else:
            blocks.append([line])
        if mark := _FENCE.match(line.lstrip()):
            closes = fence and mark[0].startswith(fence)
            fence = "" if closes else fence or ("" if mark[0] in line.lstrip()[mark.end() :] else mark[0])
    if fence:
        blocks[-1].append(fence)
    return ["\n".join(block) for block in blocks]
