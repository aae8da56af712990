"""Obsidian's "Excluded files", which search leaves out too."""

import json
from collections.abc import Sequence

from sharedosfs.errors import SharedOSError
from sharedosfs.policy.paths import name_to_bytes
from sharedosfs.store.records import FILE, Entry
from sharedosfs.store.store import Store

SETTINGS_FILE = (".obsidian", "app.json")
_MAX_FILTERS = 200


class VaultFilter:
    def __init__(self, filters: Sequence[str]) -> None:
        """Each filter is the start of a path in the vault, or a /regular expression/."""
        import re2

        options = re2.Options()
        options.case_sensitive = options.log_errors = False
        options.max_mem = 2**18
        #: The filters that are not applied, each with the reason.
        self.ignored = dict.fromkeys(filters[_MAX_FILTERS:][:1], f"only the first {_MAX_FILTERS} are read")
        self._patterns = []
        starts = []
        for text in filters[:_MAX_FILTERS]:
            if len(text) > 2 and text[0] == text[-1] == "/":
                try:
                    self._patterns.append(re2.compile(text[1:-1].encode(errors="replace"), options))
                except re2.error:
                    self.ignored[text] = "RE2 cannot run it; write it without look-around or back-references"
            else:
                starts.append(text.casefold())
        self._starts = tuple(starts)

    def excludes(self, path: str) -> bool:
        return path.casefold().startswith(self._starts) or any(
            pattern.search(name_to_bytes(path)) for pattern in self._patterns
        )


def read_filter(store: Store, settings: Entry) -> VaultFilter | None:
    """The filter in a vault's settings file, or None if it has none or cannot be read."""
    if settings.kind != FILE:
        return None
    try:
        filters = json.loads(store.read_bytes(settings, 2**20))["userIgnoreFilters"][:]
    except (SharedOSError, OSError, ValueError, KeyError, TypeError, RecursionError):
        return None
    return VaultFilter([text for text in filters if isinstance(text, str) and text.strip()])
