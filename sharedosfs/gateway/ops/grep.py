"""Finding lines by a literal or a regular expression, under the `grep` action."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from sharedosfs.errors import Conflict, Damaged, InvalidInput
from sharedosfs.gateway import barriers
from sharedosfs.gateway.answers import GrepAnswer, GrepMatch
from sharedosfs.gateway.content import read_content
from sharedosfs.gateway.ops.searches import check_length, looking_below
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, format_path
from sharedosfs.search.index.selection import Selection, key_of
from sharedosfs.store.records import FILE, Entry
from sharedosfs.store.settings import Patterns
from sharedosfs.text.decoding import UnreadableError, decode, is_media, is_textless
from sharedosfs.text.formats.office import is_office

if TYPE_CHECKING:
    from sharedosfs.search.query.matcher import Pattern
    from sharedosfs.search.searcher import Extracted

MAX_MATCHES = 1_000
MAX_OUTPUT_CHARACTERS = 2**20
MAX_CONTEXT_LINES = 100
MAX_LINE_BYTES = 1_000
MAX_FILE_BYTES = 64 * 2**20
_MAX_INCOMPLETE = 1_000


def grep(
    session: Session,
    path: StorePath,
    pattern: str,
    *,
    regex: bool = False,
    case_sensitive: bool = False,
    before: int = 0,
    after: int = 0,
) -> GrepAnswer:
    """Find matching lines. What search ignores, such as `.git`, is read only when `path` leads into it."""
    from sharedosfs.search.query.matcher import Pattern

    check_length("pattern", pattern)
    if not all(type(count) is int and 0 <= count <= MAX_CONTEXT_LINES for count in (before, after)):
        raise InvalidInput(f"context is a whole number of lines from 0 to {MAX_CONTEXT_LINES}")
    compiled = Pattern(pattern, regex=regex, case_sensitive=case_sensitive)
    matches: list[GrepMatch] = []
    incomplete: list[str] = []
    room, truncated = MAX_OUTPUT_CHARACTERS, False
    with looking_below(session, "grep", path) as (service, access, call):
        ignored = service.resources.ignored
        is_file = (entry := barriers.find(session, path)) is not None and entry.kind == FILE
        ignored = () if is_file or Patterns(ignored).match((*path, "")) else ignored
        selection = Selection(path, ignored, access=access, action="grep", held=session.held)
        for candidate in service.searcher.may_match(selection, compiled):
            extracted = service.searcher.extracted(selection, candidate) if is_office(candidate[-1]) else None
            for match in _matches_in(
                session, call.permit, candidate, extracted, compiled, before, after, incomplete
            ):
                if truncated := len(matches) == MAX_MATCHES or room < 0:
                    break
                matches.append(match)
                room -= sum(len(line) + 50 for line in (*match["before"], match["text"], *match["after"]))
            if truncated:
                break
        call.disclose(match["path"] for match in matches)
    return GrepAnswer(
        pattern, matches, truncated or len(incomplete) > _MAX_INCOMPLETE, incomplete[:_MAX_INCOMPLETE]
    )


def _matches_in(
    session: Session,
    permit: Permit,
    path: StorePath,
    extracted: "Extracted | None",
    pattern: "Pattern",
    before: int,
    after: int,
    incomplete: list[str],
) -> Iterator[GrepMatch]:
    session.refresh()
    entry = None if is_textless(path[-1]) else barriers.find(session, path)
    if not entry or entry.kind != FILE or not session.access.at(path).allows("grep"):
        return
    text, is_whole = b"", False
    if is_office(path[-1]):  # Too slow to read for each grep.
        if extracted and extracted.key == key_of(session.store, entry):
            text, is_whole = extracted.text, extracted.is_whole
    elif not is_media(path[-1]):
        with suppress(UnreadableError, Conflict, Damaged, OSError):
            text, is_whole = _text_of(session, permit, entry), entry.size <= MAX_FILE_BYTES
    if not is_whole:
        incomplete.append(format_path(path))
    for line in pattern.lines(text, before, after):
        yield {
            "path": format_path(path),
            "id": entry.id,
            "revision": entry.revision,
            "line": line.number,
            "text": _clipped(line.text, line.column),
            "before": list(map(_clipped, line.before)),
            "after": list(map(_clipped, line.after)),
        }


def _text_of(session: Session, permit: Permit, entry: Entry) -> bytes:
    if entry.size > 2**20:  # Its start is enough to tell a large binary file.
        decode(read_content(session, permit, entry, 2**16))
    return decode(read_content(session, permit, entry, MAX_FILE_BYTES)).encode()


def _clipped(line: bytes, column: int = 0) -> str:
    """A long line is cut down to the part around its match."""
    start = max(min(column - MAX_LINE_BYTES // 4, len(line) - MAX_LINE_BYTES), 0)
    kept = line[start : start + MAX_LINE_BYTES].decode(errors="ignore")
    return ("…" if start else "") + kept + ("…" if start + MAX_LINE_BYTES < len(line) else "")
