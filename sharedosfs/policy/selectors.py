"""Selectors: how rules and exclusions name files, by path, pattern, tag or property."""

from collections.abc import Collection, Container, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from sharedosfs.errors import InvalidInput
from sharedosfs.policy.paths import StorePath, fold_name, format_path, parse_path
from sharedosfs.policy.patterns import compile_patterns

#: For a pattern, tag or property.
MAX_SELECTOR_CHARACTERS = 256

FLAGS = ("deletes", "instructions", "invisible", "hides", "secret")
_WILDCARDS = frozenset("*?[")
_NO = frozenset({"false", "no", "off"})
_YES = frozenset({"true", "yes", "on"})
_NOTHING = frozenset({"", "null", "~"})


class SelectorKind(StrEnum):
    PATH = "path"
    PATTERN = "pattern"
    TAG = "tag"
    PROPERTY = "property"
    #: For holds alone: the changes that review would flag so.
    FLAG = "flag"


class Label(Protocol):
    """A tag or property that a file has. `sharedosfs.text.labels` finds them."""

    @property
    def word(self) -> str: ...
    @property
    def values(self) -> Sequence[str] | None: ...
    @property
    def line_id(self) -> bytes: ...
    @property
    def is_doubt(self) -> bool: ...


Labels = Iterable[Label]


class Selector(NamedTuple):
    kind: SelectorKind
    #: As it was typed, without `tag:` or `property:`.
    text: str

    @classmethod
    def of_path(cls, path: StorePath) -> "Selector":
        return cls(SelectorKind.PATH, format_path(path))

    def __str__(self) -> str:
        return (
            f"{self.kind}:{self.text}" if self.reads_content or self.kind == SelectorKind.FLAG else self.text
        )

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

    def may_cover_in(self, root: str) -> bool:
        """Whether anything in that root could be covered, now or later."""
        first = self.text.removeprefix("/").partition("/")[0]
        is_anchored = self.kind == SelectorKind.PATH or (
            "/" in self.text.rstrip("/") and _WILDCARDS.isdisjoint(first)
        )
        return self.reads_content or not is_anchored or fold_name(first) == fold_name(root)

    def covers_labels(self, labels: Labels, overruled: Container[bytes] = ()) -> bool:
        return any(self.covers(label) and label.line_id not in overruled for label in labels)

    def covers(self, label: Label) -> bool:
        if not self.reads_content or label.word != self.word:
            return False
        if label.is_doubt:
            return True
        if self.kind == SelectorKind.TAG or label.values is None:
            return self.kind == SelectorKind.TAG and label.values is None
        values, wanted = set(label.values), fold_name(self.text.partition("=")[2])
        if not wanted:
            return bool(values - _NO - _NOTHING)
        spellings = next((same for same in (_NO, _YES) if wanted in same), None)
        return not values.isdisjoint(spellings or {wanted, wanted.strip("[]"), f"[[{wanted}]]"})


def parse_selector(text: str, roots: Collection[str]) -> Selector:
    """Read a selector that is not the path of something that exists: the caller tries that first."""
    text = text.strip()
    prefix, colon, rest = text.partition(":")
    if colon and prefix.lower() in (SelectorKind.TAG, SelectorKind.PROPERTY):
        return check_selector(Selector(SelectorKind(prefix.lower()), _tidied(rest)))
    if colon and prefix.lower() == SelectorKind.FLAG:
        if (flag := rest.strip().lower()) not in FLAGS:
            raise InvalidInput(f"{text[:80]!r} is no flag; they are {', '.join(FLAGS)}")
        return Selector(SelectorKind.FLAG, flag)
    if colon and prefix.lower() in ("tags", "prop", "properties"):
        raise InvalidInput(f"{text!r} is not a selector; write tag:NAME, property:KEY or property:KEY=VALUE")
    if text.startswith("#"):
        raise InvalidInput(f"{text!r} is not a selector; for the tag, write tag:{text.lstrip('#')}")
    if text.startswith("!"):
        raise InvalidInput(f"{text!r} is not a selector: a pattern cannot take back what another covers")
    if "/" not in text.rstrip("/") or not _WILDCARDS.isdisjoint(text):
        check_length(text)
    path = parse_path(text)
    if not path:
        raise InvalidInput("the selector is empty, or the whole store; name a path, pattern, tag or property")
    if _WILDCARDS.isdisjoint(text) and fold_name(path[0]) in map(fold_name, roots):
        return Selector.of_path(path)
    return check_selector(Selector(SelectorKind.PATTERN, text.removeprefix("./")))


def check_selector(selector: Selector) -> Selector:
    """Return a pattern, tag or property that is well formed."""
    text, shown = selector.text, str(selector)[:80]
    check_length(text)
    if not text.replace("\u200d", "").isprintable():  # It joins emoji.
        raise InvalidInput(f"{shown!r} holds a character that cannot be printed")
    if selector.kind == SelectorKind.PATTERN:
        compile_patterns((text,))
    elif selector.kind == SelectorKind.TAG:
        if not all(text.split("/")) or not {*"#,*?[]"}.isdisjoint(text):
            raise InvalidInput(
                f"{shown!r} does not name one tag; write tag:private, which covers #private/money too"
            )
    elif not selector.word or text.endswith("=") or ":" in selector.word or "==" in text:
        raise InvalidInput(f"{shown!r} does not name a property; write property:KEY or property:KEY=VALUE")
    return selector


def check_length(text: str) -> None:
    if len(text) > MAX_SELECTOR_CHARACTERS:
        raise InvalidInput(f"a pattern, tag or property has at most {MAX_SELECTOR_CHARACTERS} characters")


def _tidied(text: str) -> str:
    parts = text.strip().removeprefix("#").split("=", 1)
    return "=".join(part.strip().strip("\"'") for part in parts).removesuffix("#" * (len(parts) == 1))
