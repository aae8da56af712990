"""Selectors: how rules and exclusions name files, by path, pattern, tag or property."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from sharedosfs.errors import InvalidInput
from sharedosfs.policy.paths import StorePath, fold_name, format_path, parse_path
from sharedosfs.policy.patterns import compile_patterns

#: For a pattern, tag or property.
MAX_SELECTOR_CHARACTERS = 256

_WILDCARDS = frozenset("*?[")
_NO = frozenset({"false", "no", "off"})
_YES = frozenset({"true", "yes", "on"})
_NOTHING = frozenset({"", "null", "~"})


class SelectorKind(StrEnum):
    PATH = "path"
    PATTERN = "pattern"
    TAG = "tag"
    PROPERTY = "property"


class Labels(Protocol):
    """What a note says of itself. `sharedosfs.text.labels` reads it."""

    @property
    def tags(self) -> Collection[str]: ...

    @property
    def properties(self) -> Mapping[str, Sequence[str]]: ...

    @property
    def doubted(self) -> Collection[str]:
        """The selectors' words that stand in a note which could not be parsed whole."""


class Selector(NamedTuple):
    kind: SelectorKind
    #: As it was typed, without `tag:` or `property:`.
    text: str

    @classmethod
    def of_path(cls, path: StorePath) -> "Selector":
        return cls(SelectorKind.PATH, format_path(path))

    def __str__(self) -> str:
        return f"{self.kind}:{self.text}" if self.reads_content else self.text

    @property
    def reads_content(self) -> bool:
        return self.kind in (SelectorKind.TAG, SelectorKind.PROPERTY)

    @property
    def path(self) -> StorePath:
        return tuple(filter(None, self.text.split("/")))

    @property
    def word(self) -> str:
        """The tag or the key, folded. A note that lacks this text cannot be covered."""
        return fold_name(self.text.partition("=")[0] if self.kind == SelectorKind.PROPERTY else self.text)

    def covers_labels(self, labels: Labels) -> bool:
        if not self.reads_content:
            return False
        word = self.word
        if word in labels.doubted:
            return True
        if self.kind == SelectorKind.TAG:
            return any(f"{fold_name(tag)}/".startswith(f"{word}/") for tag in labels.tags)
        found = (labels.properties[key] for key in labels.properties if fold_name(key) == word)
        values = {fold_name(value.strip()) for listed in found for value in listed}
        wanted = fold_name(self.text.partition("=")[2])
        if not wanted:
            return bool(values - _NO - _NOTHING)
        spellings = next((same for same in (_NO, _YES) if wanted in same), {wanted, f"[[{wanted}]]"})
        return not values.isdisjoint(spellings)


def parse_selector(text: str, roots: Collection[str]) -> Selector:
    """Read a selector that is not the path of something that exists: the caller tries that first."""
    text = text.strip()
    prefix, colon, rest = text.partition(":")
    if colon and prefix.lower() in (SelectorKind.TAG, SelectorKind.PROPERTY):
        return check_selector(Selector(SelectorKind(prefix.lower()), _tidied(rest)))
    if colon and prefix.lower() in ("tags", "prop", "properties"):
        raise InvalidInput(f"{text!r} is not a selector; write tag:NAME, property:KEY or property:KEY=VALUE")
    if text.startswith("#"):
        raise InvalidInput(f"{text!r} is not a selector; for the tag, write tag:{text.lstrip('#')}")
    if text.startswith("!"):
        raise InvalidInput(f"{text!r} is not a selector: a pattern cannot take back what another covers")
    path = parse_path(text)
    if not path:
        raise InvalidInput("the selector is empty, or the whole store; name a path, pattern, tag or property")
    if _WILDCARDS.isdisjoint(text) and fold_name(path[0]) in map(fold_name, roots):
        return Selector.of_path(path)
    return check_selector(Selector(SelectorKind.PATTERN, text.removeprefix("./")))


def check_selector(selector: Selector) -> Selector:
    """Return a pattern, tag or property that is well formed."""
    text, shown = selector.text, str(selector)[:80]
    if len(text) > MAX_SELECTOR_CHARACTERS:
        raise InvalidInput(f"a pattern, tag or property has at most {MAX_SELECTOR_CHARACTERS} characters")
    if not text.replace("\u200d", "").isprintable():  # It joins emoji.
        raise InvalidInput(f"{shown!r} holds a character that cannot be printed")
    if selector.kind == SelectorKind.PATTERN:
        compile_patterns((text,))
    elif selector.kind == SelectorKind.TAG:
        if not all(text.split("/")) or not {*"#,*?[] "}.isdisjoint(text):
            raise InvalidInput(
                f"{shown!r} does not name one tag; write tag:private, which covers #private/money too"
            )
    elif not selector.word or text.endswith("=") or ":" in selector.word or "==" in text:
        raise InvalidInput(f"{shown!r} does not name a property; write property:KEY or property:KEY=VALUE")
    return selector


def _tidied(text: str) -> str:
    parts = text.strip().removeprefix("#").split("=", 1)
    return "=".join(part.strip().strip("\"'") for part in parts)
