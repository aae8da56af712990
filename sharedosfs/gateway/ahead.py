"""The slow parts of requests on large files, which a mount runs on a thread before it answers them.

Each function returns the work, or None if there is too little. The work only spares the request its time: it
changes nothing that anyone sees, and the request does it again if the file has changed meanwhile.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from sharedosfs.errors import Busy, SharedOSError
from sharedosfs.gateway.commit.mutations import by_others
from sharedosfs.gateway.commit.preservation import keep_for_undo
from sharedosfs.gateway.handles.saves import Save
from sharedosfs.gateway.session.session import Session
from sharedosfs.platform.files import sync_data_in_steps
from sharedosfs.policy.actions import Action
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.content import blobs
from sharedosfs.store.content.drafts import Draft
from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.records import FILE, Entry

Work = Callable[[], None]


def of_first_write(session: Session, save: Save) -> Work | None:
    """Copying the old content into a draft."""
    store, base = session.store, save.base
    if save.file or save.failure or base is None or base.size <= blobs.PIECE:
        return None

    def copy() -> None:
        draft = store.drafts.create()
        try:
            store.engine.tree.prepare_draft(draft, base.path)
            with closing(store.open_content(base)) as content:
                draft.extend(content)
        except (SharedOSError, OSError):
            draft.discard()
        else:
            save.offer_copy(base, draft)

    return copy


def of_publishing(session: Session, save: Save) -> Work | None:
    """Hashing the draft, storing its pieces, and getting it to the disk. The work must be run."""
    store, file, base = session.store, save.file, save.base
    if (
        file is None
        or file.size <= blobs.PIECE
        or save.failure
        or save.orphaned
        or not isinstance(file, Draft)
    ):
        return None
    is_kept = store.settings.keeps_history(save.path, file.size, base) or not store.engine.tree.holds_content
    # Descriptors of its own, since another request may end the save meanwhile.
    opened = ExitStack()
    content = opened.enter_context(closing(OpenFile(os.dup(file.descriptor), file.size)))
    published = opened.enter_context(closing(OpenFile(os.dup((file.twin or file).descriptor), file.size)))

    def store_pieces() -> None:
        with opened, suppress(Busy):
            if is_kept:
                blobs.prepare(store.engine, content, file.progress)
            if is_kept and base and base.blob and base.size == content.size:
                store.sha256(base)
            if store.engine.tree.holds_content:
                sync_data_in_steps(published.descriptor)

    return store_pieces


def of_deleting(session: Session, path: StorePath) -> Work | None:
    """Keeping a file without history for `undo`."""
    return _keeping(session, by_others(session, _large_without_history(session, path, "delete")))


def of_renaming(session: Session, source: StorePath, target: StorePath) -> Work | None:
    """The same for the file that is replaced, and storing the content of one that gets a history."""
    replaced = session.catalog_cache.entry(target)
    if not session.may("replace" if replaced else "create", session.access.at(target)):
        return None
    gaining = [
        entry
        for entry in _large_without_history(session, source, "delete")
        if session.store.settings.keeps_history(target, entry.size, replaced)
    ]
    return _keeping(session, gaining + by_others(session, _large_without_history(session, target, "replace")))


def _large_without_history(session: Session, path: StorePath, action: Action) -> list[Entry]:
    entry = session.catalog_cache.entry(path)
    if entry is None or entry.kind != FILE or entry.versioned or entry.size <= blobs.PIECE:
        return []
    if not session.may(action, session.access.at(path)):
        return []
    with session.store.read() as catalog:
        is_being_written = any(claim.path == path for claim in catalog.claims())
    return [] if is_being_written else [entry]


def _keeping(session: Session, entries: list[Entry]) -> Work | None:
    def keep() -> None:
        with suppress(SharedOSError):
            keep_for_undo(session, entries)

    return keep if entries else None
