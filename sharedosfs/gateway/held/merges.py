"""Keeps an actor's held files in step with what others do to the shared ones."""

from collections.abc import Iterable
from typing import NamedTuple

from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.held.held_files import HeldFile, Merge, advance_count, find_held, held_files, renumbered
from sharedosfs.store.held.overlay import OverlaidCatalog, Overlay
from sharedosfs.store.records import FILE, FOLDER, Entry
from sharedosfs.store.reviews import Version
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction, new_id


class PlannedMerge(NamedTuple):
    file: HeldFile
    shared: Entry | None
    #: None on a conflict.
    content: blobs.Prepared | None


def shared_file_of(catalog: Catalog, file: HeldFile) -> Entry | None:
    """What everyone else has, at the path that the change started from."""
    return catalog.entry(file.paths[0])


def is_outrun(catalog: Catalog, file: HeldFile) -> bool:
    """Whether someone has changed the shared file since the author's version was last merged with it."""
    if file.entry is None or file.entry.kind != FILE:
        return False
    known, shared = file.merge.shared if file.merge else file.base, shared_file_of(catalog, file)
    return (known and known.seq) != (shared and shared.seq)


def plan_merge(store: Store, catalog: Catalog, file: HeldFile) -> PlannedMerge:
    """The slow part, for outside the write lock. The author is shown what an acceptance would make."""
    from sharedosfs.gateway.authorship.versions import Contents
    from sharedosfs.gateway.held.changes import HeldChange

    contents, shared = Contents(store.engine, brings_back=False), shared_file_of(catalog, file)
    change = HeldChange(file, contents, store, catalog)
    if not (shared and shared.blob and shared == change.shared()):
        return PlannedMerge(file, shared, None)
    merged, conflict, *_ = change.applied(change.effect, Version.of(shared))
    if conflict or merged is None or merged.blob is None:
        return PlannedMerge(file, shared, None)
    return PlannedMerge(file, shared, contents.prepared(merged.blob, merged.size))


def merged_entry(transaction: Transaction, planned: PlannedMerge) -> Entry | None:
    """Store the merge's content, and return it as a new version. None on a conflict."""
    file, shared, content = planned
    if not (content and shared and file.entry):
        return None
    own, base = file.entry, file.base or file.entry
    entry = own._replace(
        blob=blobs.store(transaction.writer, content),
        size=content.size,
        mode=shared.mode if own.mode == base.mode else own.mode,
        xattrs=shared.xattrs if own.xattrs == base.xattrs else own.xattrs,
        mtime_ns=max(own.mtime_ns, shared.mtime_ns),
        sole_author="",
    )
    return renumbered(transaction.writer, file.author, entry)


def needs_folders_mended(catalog: Catalog, overlay: Overlay, files: Iterable[HeldFile]) -> bool:
    """Whether one of these has lost its folder, or is a new folder that someone else has made too."""
    seen = OverlaidCatalog(catalog.reader, overlay)
    folders = {file.path[:-1] for file in files if file.entry}
    return any(seen.entry(folder) is None for folder in folders) or any(
        _is_made_already(catalog, file) for file in files
    )


def authors_without_folders(catalog: Catalog, files: Iterable[HeldFile]) -> set[str]:
    """Those of these files' authors whose next look would bring back a folder for one of them."""
    homeless: dict[str, list[HeldFile]] = {}
    for file in files:
        if file.entry and catalog.entry(file.path[:-1]) is None:
            homeless.setdefault(file.author, []).append(file)
    return {
        author
        for author, own in homeless.items()
        if needs_folders_mended(catalog, Overlay(files=held_files(catalog.reader, author)), own)
    }


def bring_up_to_date(store: Store, author: str, merges: Iterable[PlannedMerge]) -> None:
    """Record the merges, but for files that have changed again, and mend the folders."""
    with store.transaction(author) as transaction:
        for planned in merges:
            if find_held(transaction.reader, author, planned.file.file_id) == planned.file:
                merge = Merge(planned.shared, merged_entry(transaction, planned))
                transaction.put_held(planned.file._replace(merge=merge))
        _mend_folders(transaction, author)


def _is_made_already(catalog: Catalog, file: HeldFile) -> bool:
    if file.base or file.entry is None or file.entry.kind != FOLDER:
        return False
    shared = catalog.entry(file.path)
    return shared is not None and shared.kind == FOLDER


def _mend_folders(transaction: Transaction, author: str) -> None:
    overlay = Overlay(files=held_files(transaction.reader, author))
    seen = OverlaidCatalog(transaction.reader, overlay)
    for file in list(overlay.files.values()):
        if _is_made_already(transaction, file) and file.path not in overlay.vacated:
            transaction.drop_held(file)
            overlay.drop(file.file_id)
    needed = {path[:depth] for path in overlay.occupants for depth in range(2, len(path))}
    for path in sorted(needed):
        if seen.entry(path) is None:
            folder = renumbered(transaction.writer, author, transaction.blank(path, FOLDER))
            number, now_ns = advance_count(transaction.writer, author), transaction.now_ns
            file = HeldFile(author, folder.id, None, folder, new_id(), number, now_ns, now_ns)
            transaction.put_held(file)
            overlay.put(file)
