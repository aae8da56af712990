"""What the memory tools need of the gateway: finding notes, and reading them as text."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from sharedosfs.errors import InvalidInput
from sharedosfs.gateway import barriers
from sharedosfs.gateway.authorship.credits import (
    NOT_LINES,
    Credit,
    credit_of_whole,
    credits_of,
    unreviewed_lines,
)
from sharedosfs.gateway.authorship.credits import Unreviewed as Unreviewed
from sharedosfs.gateway.content import read_content
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.records import FILE, Entry
from sharedosfs.text.dates import day_in
from sharedosfs.text.decoding import UnreadableError, decode
from sharedosfs.text.lines import split_text

_NOTE_SUFFIXES = (".md", ".markdown", ".txt")


def known_files(session: Session, path: StorePath, is_wanted: Callable[[str], bool] = bool) -> list[Entry]:
    """The files at or below `path` whose names the actor could learn by listing. Search's ignored are out."""
    access = session.refresh()
    if any(map(session.has_uses_left, access.at(path).grants_at_or_below("list"))):
        call, listing = session.call_below("list", path)
        with call:
            barriers.catch_up_below(session, path)
            call.entry = barriers.require(session, path)
        usable = {grant.id for grant in listing.grants}
    else:
        barriers.catch_up_below(session, path)
        usable = set()
    # Catching up can move an exclusion.
    access = session.refresh()
    listing = access.without({grant.id for grant in access.grants} - usable)

    def is_known(file: StorePath) -> bool:
        return file[-1] in access.at(file[:-1]).named or (
            listing.at(file[:-1]).allows("list") and listing.at(file).visible
        )

    ignored = session.store.settings.no_index
    with session.read() as catalog:
        top = catalog.entry(path)
        entries = catalog.subtree(top) if top else []
    return [
        each
        for each in entries
        if each.kind == FILE
        and is_wanted(each.path[-1])
        and is_known(each.path)
        and not ignored.match(each.path)
    ]


def day_of(path: StorePath) -> date | None:
    """The day of a daily log, which is a note with a whole date in its name."""
    day = day_in(path[-1]) if path[-1].lower().endswith(_NOTE_SUFFIXES) else None
    return date.fromordinal(day) if day else None


def as_text(content: bytes, path: StorePath) -> str:
    try:
        return decode(content)
    except UnreadableError:
        raise InvalidInput(f"{show_path(path)} is not text") from None


class CreditedNote(NamedTuple):
    entry: Entry
    #: None for a file that has no lines, such as a PDF.
    text: str | None
    is_whole: bool
    #: One for each line; or one for all of a file without lines.
    credits: list[Credit]


def peek(session: Session, path: StorePath, limit: int) -> CreditedNote:
    """Read a file's start, and who wrote it. The guard does not count this: see `View.count_as_read`."""
    with session.call("read", path) as call:
        entry = call.entry = barriers.require_file(session, path)
        content = read_content(session, call.permit, entry, limit)
    is_whole = entry.size <= len(content)
    with suppress(UnreadableError):
        if not content.startswith(NOT_LINES):
            text = decode(content)
            return CreditedNote(entry, text, is_whole, credits_of(session, entry, split_text(text)))
    return CreditedNote(entry, None, is_whole, [credit_of_whole(session, entry)])


def unreviewed_in(session: Session, path: StorePath, revision: int) -> list[Unreviewed]:
    """For a file of which the actor has just been shown some text.

    It is not read for it again, nor logged.
    """
    entry = session.catalog_cache.entry(path)
    is_shown = any(map(session.access.at(path).allows, ("read", "search", "grep")))
    if entry is None or entry.kind != FILE or not is_shown:
        return []
    if entry.revision != revision:
        with session.store.read() as catalog:
            shown = catalog.revision(path, revision)
        entry = entry._replace(seq=shown.seq, blob=shown.blob, size=shown.size, stamp=()) if shown else entry
    return unreviewed_lines(session, entry)
