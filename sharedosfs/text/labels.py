"""Finds the tags and properties that rules go by: wherever the writer could have meant one.

Search asks what a note's own app would make of it. This is a scan instead, which no markup can blind, since a
note that is hidden in error costs one command and one that is shown in error cannot be taken back.
"""

import hashlib
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from sharedosfs.text.decoding import decode_anyway, suffix_of

#: Of search's parser, and of this scan. Raise one whenever it comes to give other labels for the same text:
#: stores are then judged again.
VERSION = (2, 3)
#: With more places to look at than this, a file counts as having each word that stands in it.
_MOST_PLACES = 10_000
_MOST_LABELS = 200
#: How far a line, a key's value and the head are followed, in characters.
_LINE, _VALUE, _HEAD = 2_000, 20_000, 256_000
_MOST_PARSED = 1 << 20

# YAML and JSON can spell a letter by its number.
_ESCAPE = r"\\(?:x([2-9a-fA-F][0-9a-fA-F])|u((?!00[01])[0-9a-fA-F]{4})|(/))"
_FENCE = r"(?m)^[ \t>]*+(?:[-*+] +|\d+[.)] +)?(`{3,}+(?=[^`\n]*+$)|~{3,}+)([^\n]*)"
_CODE_SPAN = r"(?<![`\\])(`++)(?:(?!\1(?!`))(?:[^`]++|`++))*+\1(?!`)"
_ADDRESS = (
    r"""(?:://|\bwww\.)(?:[^\s<>"'|()\[\]]|\([^\s()]*+\))*+"""
    r"""|\]\((?:[^\s()]*+(?=\)|\s+["'])|<[^<>]*+>)|href=["'][^\s"']*+"""
    r"|(?<!#)\[\[[^\[\]|#]*+(?<!\s)#[^\[\]|]*+(?=\||\]\])"
)
_TAG_KEYS = r"(?:\w{0,20}(?:tags?|keywords?)(?:[_-]?list)?|labels?|categor(?:y|ies))"
_BEFORE_KEY = r"""(?:^[ \t>*+_#:%<!-]{0,200}+|(?P<inline>[{,\[(.]|name=)\s{0,200}+)\\?["'“‘]?"""
_AFTER_KEY = r"""\\?["'”’*_]*+[ \t]*+(?:::?|=|content=)[*_]*+"""
_NEXT_KEY = r"""[,}]\s*+["']?[\w-]++["']?\s*+[:=]|\}"""
#: A paragraph without such a line is prose, and ends the head.
_HEAD_LINE = (
    r"(?m)^(?:[ \t]|#|[—–+;=`~%-]{2,}|[{}\[<]"
    r"""|[-*>"' _:]*+(?:[\w.-]++["'*_ ]*+[:=]|\w[\w -]{0,40}+["'*_]*+: *+\S))"""
)


class Label(NamedTuple):
    #: The folded tag or key that was asked for.
    word: str
    #: A property's values, folded. None for a tag.
    values: tuple[str, ...] | None
    #: Counted from 1. It is 0 for a file's name, and for what only search's parser found.
    line: int = 0
    #: A checksum of that line, by which the owner can overrule it. Empty for what cannot be overruled.
    line_id: bytes = b""
    #: Whether the file could not be read whole, so that the word stands for any tag or value.
    is_doubt: bool = False
    #: For `[[word]]`, which is a tag only in a Logseq graph.
    needs_graph: bool = False


Labels = tuple[Label, ...]


def is_note(name: str) -> bool:
    """Whether people write notes in files of this name."""
    return suffix_of(name) in _note_suffixes()


@cache
def _note_suffixes() -> frozenset[str]:
    from sharedosfs.text.formats.markup import NOTE_SUFFIXES

    return NOTE_SUFFIXES | {"txt", "canvas"}


def labels_in_name(name: str, words: frozenset[str]) -> Labels:
    """Denote's keywords, as in `20310304T1200--pay__money_private.org`."""
    if "__" not in name:
        return ()
    found = re.findall(r"(?<![_])__([^\W_][^.=@]*)", fold(name).lstrip("_"))
    return tuple(Label(word, None) for word in words & {w for each in found for w in re.split("_|--", each)})


def read_labels(suffix: str, content: bytes, words: frozenset[str], *, is_start: bool = True) -> Labels:
    """The labels of a text, or of a later part of one. `words` are the folded tags and keys that matter."""
    text = decode_anyway(content, "replace")
    folded = fold(re.sub(_ESCAPE, _unescaped, text) if "\\" in text else text)
    present = [word for word in words if word.partition(" ")[0] in folded]
    if not present:
        return ()
    from sharedosfs.text.formats.markup import MARKDOWN_SUFFIXES, NOTE_SUFFIXES

    # Past the parser's limits, nothing could tell whether search takes a fence as this scan does.
    is_whole = is_start and len(text) <= _MOST_PARSED
    scan = _Scan(folded, has_head=is_start, has_code=is_whole and suffix in MARKDOWN_SUFFIXES)
    found: list[Label] = []
    for word in sorted(present):
        labels = list(islice(scan.labels(word), _MOST_LABELS + 1))
        is_doubt = scan.places > _MOST_PLACES or len(labels) > _MOST_LABELS
        found += [*labels, Label(word, None, is_doubt=True)] if is_doubt else labels
    if is_whole and scan.places and suffix in NOTE_SUFFIXES:
        found += _as_search_reads(suffix, text, present)
    return tuple(found)


def labels_of_properties(properties: Mapping[str, Sequence[str]]) -> Iterator[Label]:
    return (
        Label(fold(key), tuple(fold(each.strip()) for each in values)) for key, values in properties.items()
    )


def fold(text: str) -> str:
    """As `policy.paths.fold_name` folds the selectors' words."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


def _unescaped(escape: re.Match[str]) -> str:
    return escape[3] or chr(int(escape[1] or escape[2], 16))


def _as_search_reads(suffix: str, text: str, words: list[str]) -> Iterator[Label]:
    """These are never missed, and never overruled."""
    from sharedosfs.text.formats.markup import read_markup

    markup = read_markup(f"note.{suffix}", text)
    tags = {f"{fold(tag)}/" for tag in markup.tags}
    yield from (Label(word, None) for word in words if any(tag.startswith(f"{word}/") for tag in tags))
    yield from (label for label in labels_of_properties(markup.properties) if label.word in words)


class _Scan:
    """One folded text. It looks only where a word stands beside a sign, so its cost is linear."""

    def __init__(self, text: str, *, has_head: bool, has_code: bool) -> None:
        self._text = text
        self._has_head = has_head
        self._has_code = has_code
        self._counted = (0, 1)
        #: How many places it has looked at.
        self.places = 0

    def labels(self, word: str) -> Iterator[Label]:
        spelled = "[ _-]".join(map(re.escape, word.split(" ")))
        yield from self._tags_in_text(word, spelled)
        yield from self._tags_under_keys(word, spelled)
        yield from self._properties(word, spelled)

    def _tags_in_text(self, word: str, spelled: str) -> Iterator[Label]:
        text = self._text
        for found in self._each(rf"{spelled}(?:(?<=[#:]{spelled})|(?<=\[\[{spelled}))"):
            start, end = found.span()
            sign, after = text[start - 1], text[end : end + 2]
            if sign == ":":
                is_tag = after[:1] == ":" and (after, text[start - 2 : start]) != ("::", "::")
            else:
                is_tag = _ends_tag(text, end) if sign == "#" else after == "]]" or after[:1] == "/"
            if is_tag and not (self._is_in_code(start) or self._is_within(_ADDRESS, start)):
                needs_graph = sign == "[" and text[start - 3 : start - 2] != "#"
                yield self._label(word, None, start)._replace(needs_graph=needs_graph)

    def _tags_under_keys(self, word: str, spelled: str) -> Iterator[Label]:
        text, head = self._text, self._head
        listed = re.compile(rf"(?<![^\W_])(?<![^\W_][/_-]){spelled}|(?<=/){spelled}(?=(?:\.md)?(?:\]\]|\|))")
        for start, end in self._tag_lists:
            # A YAML alias leads to anywhere in the head.
            is_alias = re.search(r"(?:^|[\s\[,])\*\w", text[start:end])
            for found in listed.finditer(text, *((0, max(head, end)) if is_alias else (start, end))):
                if _ends_tag(text, found.end()):
                    self.places += 1
                    yield self._label(word, None, found.start())

    def _properties(self, word: str, spelled: str) -> Iterator[Label]:
        text = self._text
        for found in self._each(rf"{spelled}(?:{_AFTER_KEY}|(?<=property: {spelled})[ +]|\+:)"):
            start = found.start()
            before = text[self._line_start(start) : start]
            is_org = re.fullmatch(r"\s*(?:#\+(?:property:\s+)?|:)", before)
            is_field = found[0].endswith("::") and not re.search(r"[^\W_][_-]?$", before[-2:])
            key = re.search(f"{_BEFORE_KEY}$", before) if start < self._head else None
            if key or ((is_org or is_field) and not self._is_in_code(start)):
                end = self._end_of_value(start, found.end(), is_inline=bool(key and key["inline"]))
                value = text[found.end() : end]
                if is_field and before.endswith(("[", "(")):
                    value = re.split(r"[\])](?![\]])", value.replace("]]", "\0"))[0].replace("\0", "]]")
                elif value.lstrip().startswith("*"):
                    yield self._label(word, None, start)._replace(is_doubt=True)
                yield self._label(word, _values_in(value), start)

    @cached_property
    def _tag_lists(self) -> list[tuple[int, int]]:
        """Where the values of keys such as `tags` are. After the head, such a key must start its line."""
        lists, end = [], 0
        if not any(stem in self._text for stem in ("tag", "keyword", "label", "categor")):
            return []
        for found in self._each(rf"(?:tag|keyword|label|categor)[\w-]{{0,6}}+{_AFTER_KEY}"):
            line = self._line_start(found.start())
            key = re.search(rf"{_BEFORE_KEY}{_TAG_KEYS}{_AFTER_KEY}$", self._text[line : found.end()])
            if key is None or found.start() < end:
                continue
            if line < self._head or not (key["inline"] or self._is_in_code(found.start())):
                end = self._end_of_value(found.start(), found.end(), is_inline=bool(key["inline"]))
                lists.append((found.end(), end))
        return lists

    def _end_of_value(self, key: int, start: int, *, is_inline: bool) -> int:
        """The rest of the line, with the lines that are nested under it or that an open bracket takes."""
        text = self._text
        first, *later = text[start : start + _VALUE].split("\n")
        own_line = text[self._line_start(key) : key]
        indent = len(own_line) - len(own_line.lstrip(" \t-"))
        takes_items = not re.sub(r"[&!]\S*|# .*", "", first).strip()
        end, depth = start + len(first), first.count("[") - first.count("]")
        for line in () if text[start - 2 : start] == "::" else later:
            bare = line.lstrip()
            is_nested = not bare or len(line) - len(bare) > indent
            is_item = takes_items and re.match(r"[-*+] |-[^-]|[#\[]", bare)
            if not (is_nested or is_item or (depth > 0 and not re.match(r"[\w ]+[:=]|---|\+\+\+", bare))):
                break
            if not bare and depth <= 0 and not takes_items:
                break
            end, depth = end + 1 + len(line), depth + line.count("[") - line.count("]")
        following = re.compile(_NEXT_KEY).search(text, start, end) if is_inline else None
        return following.start() if following and text[start:end].lstrip()[:1] != "{" else end

    @cached_property
    def _head(self) -> int:
        """Where the prose starts. A title may come first."""
        if not self._has_head:
            return 0
        for number, paragraph in enumerate(re.finditer(r"(?:[^\n]++\n?)++", self._text[:_HEAD])):
            is_title = number == 0 and re.fullmatch(r"[^\n]{0,200}(?<![.:!?])\n", paragraph[0])
            if not (is_title or re.search(_HEAD_LINE, paragraph[0])):
                return paragraph.start()
        return min(len(self._text), _HEAD)

    @cached_property
    def _fences(self) -> list[int]:
        """Where closed code fences start and end, by turns."""
        edges: list[int] = []
        opening: re.Match[str] | None = None
        for fence in re.finditer(_FENCE, self._text):
            if opening is None:
                opening = fence
            elif fence[1].startswith(opening[1]) and not fence[2].strip():
                edges += (opening.end(), fence.start())
                opening = None
        return edges

    def _is_in_code(self, position: int) -> bool:
        return self._has_code and (
            bisect_right(self._fences, position) % 2 == 1 or self._is_within(_CODE_SPAN, position)
        )

    def _is_within(self, pattern: str, position: int) -> bool:
        start = self._line_start(position)
        line = self._text[start : position + _LINE].partition("\n")[0]
        return any(each.start() < position - start < each.end() for each in re.finditer(pattern, line))

    def _line_start(self, position: int) -> int:
        earliest = max(0, position - _LINE)
        return self._text.rfind("\n", earliest, position) + 1 or earliest

    def _each(self, pattern: str) -> Iterator[re.Match[str]]:
        for found in re.finditer(pattern, self._text):
            self.places += 1
            if self.places > _MOST_PLACES:
                return
            yield found

    def _label(self, word: str, values: tuple[str, ...] | None, position: int) -> Label:
        known, number = self._counted if self._counted[0] <= position else (0, 1)
        self._counted = (position, number + self._text.count("\n", known, position))
        line = self._text[self._line_start(position) : position + _LINE].partition("\n")[0]
        line_id = hashlib.blake2b(line.strip().encode(errors="replace"), digest_size=8).digest()
        return Label(word, values, self._counted[1], line_id)


def _ends_tag(text: str, end: int) -> bool:
    """False where a longer tag goes on. Chinese and Japanese go on without a space."""
    following = text[end : end + 20].lstrip("_-")[:1] or " "
    if text[end - 1].isascii() and unicodedata.east_asian_width(following) == "W":
        return True
    is_accent = unicodedata.category(following)[0] == "M" and unicodedata.category(text[end - 1])[0] != "S"
    return not (following.isalnum() or is_accent)


def _values_in(value: str) -> tuple[str, ...]:
    """The whole, and each item of it. A link counts by its target's last name too."""
    value = re.sub(r"(?m)\s# .*$", "", value)
    targets = re.findall(r"\[\[([^\[\]|#]*+)|\]\(([^()#]*+)", value)
    names = ("".join(each).rpartition("/")[2].removesuffix(".md") for each in targets)
    items = (value, *re.split(r"""[\n,\[\]{}"“”]""", value), *names, *re.findall(r"^ *(true|false) ", value))
    bare = (re.sub(r"^[-*] |^[|>][+-]?$|^!!\w+", "", item.strip()).strip(" \t\"'‘’,\\") for item in items)
    return tuple(dict.fromkeys(item for item in bare if item.strip("[]{} ")))
