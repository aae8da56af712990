"""From a catalog entry to its record."""

import logging

from sharedosfs.errors import Conflict, Damaged, NotFound
from sharedosfs.search.index.record import Record, make_record
from sharedosfs.store.records import Entry
from sharedosfs.store.settings import MAX_HISTORY_SIZE
from sharedosfs.store.store import Store
from sharedosfs.text.decoding import UnreadableError
from sharedosfs.text.document import Document, may_hold_links, read_document

_log = logging.getLogger(__name__)


def read_record(store: Store, key: int, entry: Entry) -> Record:
    """Whatever is wrong with the file itself becomes the record's problem, and stops nothing else."""
    failure = ""

    def read(limit: int) -> bytes:
        if failure:
            raise UnreadableError(failure)
        if not entry.versioned and entry.size > MAX_HISTORY_SIZE:
            raise UnreadableError(f"over {MAX_HISTORY_SIZE // 2**20} MiB")
        try:
            return store.read_bytes(entry, limit)
        except (Conflict, Damaged, NotFound, PermissionError) as error:
            raise UnreadableError("cannot be read") from error

    def record() -> Record:
        document = read_document(entry.path, entry.size, read)
        return make_record(key, entry.path, entry.author, entry.mtime_ns // 10**9, document)

    try:
        return record()
    except (ValueError, LookupError, RecursionError, OverflowError) as error:
        _log.warning("could not index %r", "/".join(entry.path), exc_info=True)
        failure = f"could not be parsed ({type(error).__name__})"
        return record()


def read_links_record(store: Store, key: int, entry: Entry) -> Record:
    """A record that is good for resolving links, for which most kinds of file need only their name."""
    if may_hold_links(entry.path[-1]):
        return read_record(store, key, entry)
    return make_record(key, entry.path, entry.author, modified=0, document=Document.without_text())
