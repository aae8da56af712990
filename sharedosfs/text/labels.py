"""A note's tags and properties, as rules need them: from its own bytes, and erring towards finding one.

Every command loads this module, so the parser is imported only once a rule needs it.
"""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple, Protocol

from sharedosfs.text.decoding import UnreadableError, decode, suffix_of

#: A larger note is not read, and counts as having every tag and property.
MAX_NOTE_BYTES = 64 << 20

_MOST_REMEMBERED = 4096
_YAML_ALIAS = re.compile(r"[:\-\[,] *\*\w|<<:")
_PROPERTY_LINE = re.compile(r"^(?:[^\s:]{1,100}|\w[^\n:]{0,100}):(?: |$)", re.MULTILINE)
_TOML_FRONTMATTER = re.compile(r"\s*\+\+\+[ \t]*\n(.*?)(?:^\+\+\+|\Z)", re.DOTALL | re.MULTILINE)
# Obsidian wants a space before a tag, and Logseq does not. `](#` starts a link to a heading.
_PUNCTUATION_BEFORE_TAG = r"((?<!\])\(|[,;\u3001\u3002\uff08\uff0c\uff1b])#"


class NoteLabels(NamedTuple):
    tags: Sequence[str] = ()
    properties: Mapping[str, Sequence[str]] = {}
    #: Those of the words asked for that stand in a note which could not be parsed whole.
    doubted: frozenset[str] = frozenset()


NO_LABELS = NoteLabels()

# Lets a save be parsed before the write lock is taken, and not again under it.
_remembered: dict[tuple[bytes, str, frozenset[str]], NoteLabels] = {}


def labels_version() -> tuple[int, int]:
    """What an earlier version has judged is judged again. Raise the second part for a change made here."""
    from sharedosfs.text.formats.markup import PARSER_VERSION

    return PARSER_VERSION, 2


def is_note(name: str) -> bool:
    """Whether a file of this name can have tags and properties."""
    return suffix_of(name) in _note_suffixes()


@cache
def _note_suffixes() -> frozenset[str]:
    from sharedosfs.text.formats.markup import NOTE_SUFFIXES

    return NOTE_SUFFIXES | {"txt", "canvas"}


class Content(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, length: int) -> bytes: ...


def labels_of(
    path: tuple[str, ...], content: bytes | Content, words: frozenset[str], blob: bytes | None = None
) -> NoteLabels:
    """The labels of any file, as far as `words` go. They are remembered under `blob`, if it is given."""
    if not (words and path and is_note(path[-1])):
        return NO_LABELS
    if not isinstance(content, bytes):
        if content.size > MAX_NOTE_BYTES:
            return NoteLabels(doubted=words)
        content = content.read(0, content.size)
    return read_labels(path[-1], content, words)


def read_labels(name: str, content: bytes, words: frozenset[str]) -> NoteLabels:
    """The labels of a note. `words` are the folded tags and keys that matter: one without them is not parsed.

    It is read as Markdown unless `name` says otherwise, so ask `is_note` first.
    """
    suffix = suffix_of(name) if suffix_of(name) in ("org", "canvas") else "md"
    if is_silent_on(content, words):
        return NO_LABELS
    key = (hashlib.blake2b(content, digest_size=16).digest(), suffix, words)
    labels = _remembered.get(key)
    if labels is None:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        labels = _remembered[key] = _read(suffix, _text_of(content), words)
    return labels


def is_silent_on(content: bytes, words: frozenset[str]) -> bool:
    """Whether this is UTF-8 that cannot spell any of the words, and so has no label that matters."""
    if b"\0" in content or b"\\" in content:
        return False
    try:
        return not _words_in(_fold(content.decode()), words)
    except UnicodeDecodeError:
        return False


def _text_of(content: bytes) -> str:
    try:
        return decode(content)
    except UnreadableError:
        return content.replace(b"\0", b"").decode(errors="replace")


def _read(suffix: str, text: str, words: frozenset[str]) -> NoteLabels:
    from sharedosfs.text.formats.frontmatter import split_frontmatter
    from sharedosfs.text.formats.markdown import MAX_PARSED_CHARACTERS, TAG
    from sharedosfs.text.formats.markup import read_markup

    folded = _fold(text)
    present = _words_in(folded, words)
    if len(text) > 2 * MAX_PARSED_CHARACTERS:
        return NoteLabels(doubted=present)
    if suffix == "canvas":
        return _read_canvas(text, present)
    frontmatter, body_start = split_frontmatter(text)
    # YAML can spell a letter with a backslash.
    if not present and "\\" not in frontmatter:
        return NO_LABELS
    if not body_start and _has_broken_frontmatter(text):
        return NoteLabels(doubted=present)
    if suffix == "md" and not _may_be_labelled(folded, _fold(frontmatter), present):
        # The word is in the prose alone, which matters only if the frontmatter is broken.
        text = text[:body_start]
    body = re.sub(_PUNCTUATION_BEFORE_TAG, r"\1 #", text[body_start:])
    markup = read_markup(f"note.{suffix}", text[:body_start] + body)
    # To YAML, `tags: #private` is a comment. Its writer meant a tag.
    tags = (*markup.tags, *TAG.findall(frontmatter))
    is_in_doubt = markup.problem or (frontmatter.strip() and not markup.properties)
    doubted = present if is_in_doubt else frozenset()
    if _YAML_ALIAS.search(frontmatter):
        doubted |= _words_in(_fold(frontmatter), words)
    if toml := _TOML_FRONTMATTER.match(folded):
        doubted |= _words_in(toml[1], words)
    return NoteLabels(tuple(dict.fromkeys(tags)), markup.properties, doubted)


def _read_canvas(text: str, present: frozenset[str]) -> NoteLabels:
    from sharedosfs.text.formats.structured import read_canvas

    try:
        return NoteLabels(tuple(read_canvas(text).tags)) if present or "\\u" in text else NO_LABELS
    except UnreadableError:
        return NoteLabels(doubted=present)


def _has_broken_frontmatter(text: str) -> bool:
    """It is never opened or never closed, or has blank lines before it."""
    paragraph = text.lstrip()[:1000].replace("---\n\n", "---\n", 1).partition("\n\n")[0]
    has_fence = paragraph.startswith("---") or "---" in paragraph.split("\n")
    return has_fence and _PROPERTY_LINE.search(paragraph) is not None


def _may_be_labelled(folded: str, frontmatter: str, present: frozenset[str]) -> bool:
    """Spares the parser a note that only has the word in its prose."""
    if "\\" in frontmatter or _words_in(frontmatter, present):
        return True
    return any(_words_in(line, present) for line in folded.split("\n") if "#" in line or "::" in line)


def _words_in(folded: str, words: frozenset[str]) -> frozenset[str]:
    return frozenset(word for word in words if word in folded)


def _fold(text: str) -> str:
    """As `policy.paths.fold_name` folds the selectors' words."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
