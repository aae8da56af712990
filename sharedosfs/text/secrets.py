"""Tells whether a line looks like it holds a key or a password, by the patterns of detect-secrets."""

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detect_secrets.plugins.base import BasePlugin

#: Loading the library takes a fifth of a second, and every pattern needs one of these.
_SIGNS = r"[\w+/=-]{20}|PRIVATE KEY|://[^\s/]+@|(?i:passw|pwd|secret|api.?key)\w*['\"]?\s*[:=]"
#: It has none yet for these providers' keys, nor for a password without quotes.
_NEWER = (
    r"(?<![A-Za-z0-9])(?:sk-(?:ant|or|proj|svcacct)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}|AIza[\w-]{35}|hf_[A-Za-z]{34}|gsk_\w{48,}"
    r"|(?i:password|passwd|secret_access_key|api_?key)\s*[:=]\s*(?=[\w+/!@#%-]*\d)(?=\d*[^\d\s])[\w+/!@#%-]{8,}(?!\S)"
    r"|xai-\w{60,}|github_pat_\w{50,}|npm_[A-Za-z0-9]{36}|sharedosfs_[0-9a-f]{64})"
)
#: An address is no secret, and the other takes words in capitals for keys.
_LEFT_OUT = ("IPPublicDetector", "ArtifactoryDetector")
_LONGEST_LINE = 2_000


def may_hold_secret(content: bytes) -> bool:
    """A quick test, for any encoding."""
    return b"\0" in content or _signs().search(content) is not None


@cache
def _signs() -> Any:
    import re2

    return re2.compile(_SIGNS.encode())


def find_secret(lines: Iterable[str]) -> str | None:
    """What the first one looks like."""
    for line in filter(re.compile(_SIGNS).search, lines):
        for part in (line[n : n + _LONGEST_LINE] for n in range(0, len(line), _LONGEST_LINE // 2)):
            if kind := _kind_in(part):
                return kind
    return None


def _kind_in(text: str) -> str | None:
    from detect_secrets.filters import heuristic

    if re.search(_NEWER, text):
        return "a key or password"
    for detector in _detectors():
        for found in detector.analyze_string(text):
            is_keyword = type(detector).__name__ in ("KeywordDetector", "BasicAuthDetector")
            is_stand_in = heuristic.is_templated_secret(found) or heuristic.is_prefixed_with_dollar_sign(
                found
            )
            # After `password =`, a plain word is more often a name or a placeholder.
            if not is_keyword or (not is_stand_in and len(found) > 5 and re.fullmatch(r"\S*\d\S*", found)):
                return str(detector.secret_type)
    return None


@cache
def _detectors() -> list["BasePlugin"]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector
    from detect_secrets.plugins.keyword import KeywordDetector

    kinds: Iterable[Any] = get_mapping_from_secret_type_to_class().values()
    by_pattern = (
        each for each in kinds if issubclass(each, RegexBasedDetector) and each.__name__ not in _LEFT_OUT
    )
    return [*(each() for each in by_pattern), KeywordDetector()]
