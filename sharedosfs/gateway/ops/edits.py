"""Replaces one piece of text in a file, atomically."""

import random
import time
import unicodedata
from collections import Counter
from collections.abc import Callable

from sharedosfs.errors import Busy, InvalidInput, TooLarge
from sharedosfs.gateway import barriers
from sharedosfs.gateway.commit.change_set import commit
from sharedosfs.gateway.commit.checks import Overtaken
from sharedosfs.gateway.commit.claims import check_database
from sharedosfs.gateway.commit.content_writes import staged_edit
from sharedosfs.gateway.content import read_content
from sharedosfs.gateway.results import FileInfo, describe
from sharedosfs.gateway.session.guard import check_revision
from sharedosfs.gateway.session.permits import Need
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.engine import Interrupted
from sharedosfs.text.decoding import ExactText, UnreadableError
from sharedosfs.text.lines import LINE_END, count_line_ends

MAX_EDITED_BYTES = 64 << 20
_ATTEMPTS = 100


def edit(session: Session, path: StorePath, old: str, new: str, *, expect: int | None = None) -> FileInfo:
    """Replace the one occurrence of `old`. That match is the guard: changes elsewhere are kept."""
    if not old:
        raise InvalidInput("`old` is empty; give the text to replace, or append to the file instead")
    return rewrite(session, path, lambda before: substitute(before, old, new, show_path(path)), expect=expect)


def rewrite(
    session: Session, path: StorePath, change: Callable[[str], str], *, expect: int | None = None
) -> FileInfo:
    """Save what `change` makes of the text. It is called again if someone else saves the file first."""
    # What `change` finds tells of the content, so this needs `read` too.
    with session.call_needing(Need("read", path), Need("replace", path)) as call:
        may_read, _ = call.permits
        for attempt in range(_ATTEMPTS):
            base = call.entry = barriers.require_file(session, path)
            check_revision(path, base, expect)
            check_database(session, path)
            if base.size > MAX_EDITED_BYTES:
                raise TooLarge(f"only files of up to {MAX_EDITED_BYTES >> 20} MiB can be edited this way")
            before = read_content(session, may_read, base)
            after = _changed(before, change, path)
            if after != before:
                try:
                    with staged_edit(session, path, base, after) as write:
                        commit(session, call, write, durable=True)
                except (Overtaken, Interrupted):
                    time.sleep(random.uniform(0, 0.002 * attempt))
                    continue
                base = write.result
            return describe(session, base, written=True)
        raise Busy(f"{show_path(path)} keeps changing; try again")


def _changed(content: bytes, change: Callable[[str], str], path: StorePath) -> bytes:
    try:
        file = ExactText(content)
        return file.saved(change(file.text))
    except UnreadableError as error:
        raise InvalidInput(
            f"{show_path(path)} cannot be edited so ({error}); replace the whole file"
        ) from None


def substitute(text: str, old: str, new: str, name: str) -> str:
    # Nobody can see which line ends a file has, or how its accents are composed.
    spellings = [(old, new)]
    if "\r" in text and "\r" not in old + new:
        ends = [end for end, _ in Counter(LINE_END.findall(text)).most_common()]
        spellings = [(old.replace("\n", end), new.replace("\n", end)) for end in ends]
    spellings += [(unicodedata.normalize(form, o), n) for o, n in spellings for form in ("NFC", "NFD")]
    for wanted, replacement in spellings:
        start = text.find(wanted)
        if start < 0:
            continue
        if (again := text.find(wanted, start + 1)) >= 0:
            first, second = (count_line_ends(text[:offset]) + 1 for offset in (start, again))
            raise InvalidInput(
                f"`old` occurs more than once in {name} (lines {first} and {second}); "
                "add some of the text around it, so that it is unique"
            )
        return text[:start] + replacement + text[start + len(wanted) :]
    raise InvalidInput(f"`old` does not occur in {name}; read the file again and copy the text exactly")
