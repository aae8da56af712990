"""`.search`, `.grep` and `.links`: reading a file asks the question in its name, or the one written to it."""

import json
import re
from typing import Any

from sharedosfs.errors import InvalidInput, TooLarge
from sharedosfs.fuse.virtual.base import Asker, Virtual, VirtualFolder, json_text, text
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.content import blobs

MAX_WRITTEN_BYTES = 64 << 10
#: Past this, the query that was written longest ago is forgotten.
MAX_WRITTEN_QUERIES = 256

# The fields of a written JSON question: their types, and the gateway's names for them.
_FIELDS: dict[str, dict[str, tuple[type, str]]] = {
    ".search": {"query": (str, "query"), "limit": (int, "limit"), "mode": (str, "mode")},
    ".grep": {
        "pattern": (str, "pattern"),
        "query": (str, "pattern"),
        "mode": (str, "mode"),
        "regex": (bool, "regex"),
        "caseSensitive": (bool, "case_sensitive"),
        "contextBefore": (int, "before"),
        "contextAfter": (int, "after"),
    },
}
_SUBJECT = {".search": "query", ".grep": "pattern", ".links": "name"}


class Questions(VirtualFolder):
    def __init__(self, path: StorePath, tool: str) -> None:
        super().__init__(path)
        self._tool = tool
        self.is_writable = tool in _FIELDS

    def child(self, asker: Asker, name: str) -> Virtual:
        return Question(self.path, self._tool, name)

    def names(self, asker: Asker) -> list[str]:
        return [key[-1] for key in list(asker.queries) if key[:-1] == (*self.path, self._tool)]

    def remove(self, asker: Asker, name: str) -> None:
        asker.queries.pop((*self.path, self._tool, name), None)


class Question(Virtual):
    def __init__(self, path: StorePath, tool: str, name: str) -> None:
        super().__init__(path)
        self._tool, self._name = tool, name
        self._key = (*path, tool, name)
        self.is_writable = tool in _FIELDS

    def content(self, asker: Asker) -> blobs.Source:
        written = asker.queries.get(self._key, b"").decode("utf-8-sig", "replace").strip()
        stem, _, suffix = self._name.rpartition(".")
        if not stem or suffix not in ("json", "txt"):
            stem, suffix = self._name, ""
        fields = self._parse_json(written)
        as_json = suffix == "json" or (fields is not None and suffix != "txt")
        answer = self._ask(asker, {_SUBJECT[self._tool]: written or stem} if fields is None else fields)
        return text(json_text(answer.to_json()) if as_json else answer.to_text())

    def write(self, asker: Asker, offset: int | None, data: bytes) -> None:
        old = asker.queries.get(self._key, b"")
        start = len(old) if offset is None else offset
        self._check_length(start + len(data))
        self._keep(asker, old[:start].ljust(start) + data + old[start + len(data) :])

    def truncate(self, asker: Asker, size: int) -> None:
        self._check_length(size)
        self._keep(asker, asker.queries.get(self._key, b"")[:size])

    def _check_length(self, size: int) -> None:
        if not self.is_writable:
            raise self._read_only()
        if size > MAX_WRITTEN_BYTES:
            raise TooLarge(f"a written query has at most {MAX_WRITTEN_BYTES} bytes")

    def _keep(self, asker: Asker, query: bytes) -> None:
        asker.queries.pop(self._key, None)
        asker.queries[self._key] = query
        if len(asker.queries) > MAX_WRITTEN_QUERIES:
            del asker.queries[next(iter(asker.queries))]

    def _parse_json(self, written: str) -> dict[str, Any] | None:
        """The fields of a query that is a JSON object, or None for a plain query."""
        try:
            given = json.loads(written) if written.startswith("{") else None
        except (ValueError, RecursionError) as error:
            names = "|".join(_FIELDS[self._tool])
            if re.search(rf"""[{{,]\s*["'“]?(?:{names})["'”]?\s*:""", written):
                raise InvalidInput(
                    f"the query is not valid JSON ({error}); correct it, or write plain words"
                ) from None
            return None
        if given is None:
            return None
        known, fields = _FIELDS[self._tool], {}
        for name, value in given.items():
            if name not in known or type(value) is not known[name][0]:
                shapes = ", ".join(f"{field} ({kind.__name__})" for field, (kind, _) in known.items())
                raise InvalidInput(f"bad field {name!r} in a {self._tool} query; it may have: {shapes}")
            fields[known[name][1]] = value
        if _SUBJECT[self._tool] not in fields:
            raise InvalidInput(f"a JSON query for {self._tool} needs the field {_SUBJECT[self._tool]!r}")
        return fields

    def _ask(self, asker: Asker, fields: dict[str, Any]) -> Any:
        from sharedosfs.gateway.ops import grep, searches

        session, subject = asker.session, fields.pop(_SUBJECT[self._tool])
        if self._tool == ".search":
            return searches.search(session, self.path, subject, **fields)
        if self._tool == ".links":
            return searches.links(session, (*self.path, subject))
        mode = fields.pop("mode", "literal")
        if mode not in ("literal", "regex"):
            raise InvalidInput(f"a grep's mode is literal or regex, not {mode!r}")
        return grep.grep(session, self.path, subject, **{"regex": mode == "regex", **fields})
