"""Replacing one piece of text in a file, atomically."""

import random
import time
import unicodedata

from sharedosfs.errors import Busy, InvalidInput, TooLarge
from sharedosfs.gateway.calls import Call, Need
from sharedosfs.gateway.commit import batch
from sharedosfs.gateway.commit.claims import check_database
from sharedosfs.gateway.guard import check_revision
from sharedosfs.gateway.ops.reading import FileInfo, describe, existing_file
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.engine import Interrupted

MAX_EDITED_BYTES = 64 << 20
_ATTEMPTS = 100


def edit(session: Session, path: StorePath, old: str, new: str, *, expect: int | None = None) -> FileInfo:
    """The match is its own guard: others' changes elsewhere in the file are kept, and never conflict."""
    if not old:
        raise InvalidInput("`old` is empty; give the text to replace, or append to the file instead")
    # Whether the text matches tells of the content, so this needs `read` too.
    with Call(session, session.authorize(Need("read", path), Need("replace", path))) as call:
        for attempt in range(_ATTEMPTS):
            base = call.entry = existing_file(session, path)
            check_revision(path, base, expect)
            check_database(session, path)
            if base.size > MAX_EDITED_BYTES:
                raise TooLarge(f"only files of up to {MAX_EDITED_BYTES >> 20} MiB can be edited this way")
            before = session.store.read_bytes(base)
            after = substitute(before, old, new, show_path(path))
            if after != before:
                try:
                    (base,) = batch.commit(session, call, [batch.Write(path, base, after)])
                except (batch.Overtaken, Interrupted):
                    time.sleep(random.uniform(0, 0.002 * attempt))
                    continue
            return describe(base, session.access.at(path), written=True)
        raise Busy(f"{show_path(path)} keeps changing; try again")


def substitute(content: bytes, old: str, new: str, name: str) -> bytes:
    if not new.isascii() and content.decode(errors="ignore").encode() != content:
        raise InvalidInput(f"{name} is not UTF-8, so `new` would mix encodings; replace the whole file")
    # Nobody can see whether a file has CRLF line ends, or how its accents are composed.
    spellings = [(old, new)]
    if b"\r\n" in content and "\r" not in old + new:
        windows = (old.replace("\n", "\r\n"), new.replace("\n", "\r\n"))
        spellings.insert(int(content.count(b"\n") > content.count(b"\r\n")), windows)
    spellings += [(unicodedata.normalize(form, o), n) for o, n in spellings for form in ("NFC", "NFD")]
    for wanted, replacement in spellings:
        found = wanted.encode()
        start = content.find(found)
        if start < 0:
            continue
        if (again := content.find(found, start + 1)) >= 0:
            first, second = (content.count(b"\n", 0, offset) + 1 for offset in (start, again))
            raise InvalidInput(
                f"`old` occurs more than once in {name} (lines {first} and {second}); "
                "add some of the text around it, so that it is unique"
            )
        return content[:start] + replacement.encode() + content[start + len(found) :]
    raise InvalidInput(f"`old` does not occur in {name}; read the file again and copy the text exactly")
