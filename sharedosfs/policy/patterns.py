"""Patterns as in `.gitignore`, in any letter case. pathspec reads them, and RE2 matches in linear time."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from sharedosfs.errors import InvalidInput

_MEMORY_FOR_MATCHING = 64 << 20


@lru_cache(maxsize=512)
def compile_patterns(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """A test of whether any of them covers a path. A folder's path ends in a slash."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.dot_nl = options.never_capture = True
    options.max_mem = _MEMORY_FOR_MATCHING
    try:
        search = re2.compile("|".join(map(_expression, patterns)).encode(), options).search
    except re2.error:
        raise InvalidInput(
            f"{patterns[0]!r} is not a valid pattern: between [ and ], write characters and rising ranges"
        ) from None
    return lambda path: search(_fold(path).encode(errors="replace")) is not None


def _expression(pattern: str) -> str:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    # To git, `a/**/` is the folders in `a`. pathspec would take it for `a` itself.
    folded = _fold(pattern) + ("*/" if pattern.endswith("/**/") else "")
    try:
        expression, includes = GitIgnoreSpecPattern.pattern_to_regex(folded)
    except ValueError:
        expression, includes = None, None
    # pathspec misreads classes such as [[:alpha:]].
    if not (isinstance(expression, str) and includes) or "[:" in pattern:
        raise InvalidInput(
            f"{pattern!r} is not a valid pattern: close each [, and put a backslash before a plain [, ! or #"
        )
    # Nor does its [!a] leave out the slash.
    return "(?:" + re.sub(r"\[\^(?![]/-])", "[^/", expression).replace("?P<ps_d>", "?:") + ")"


def _fold(text: str) -> str:
    # Composed, so that ? stands for a letter with its accent.
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())
