"""Marks the dot-folders that are the owner's, since the owner or something outside has written in them."""

from sharedosfs.policy.hiding import OWNERS, Mark, Reason
from sharedosfs.policy.paths import StorePath, folders_above
from sharedosfs.policy.tool_names import UNSEARCHED_FOLDERS, dot_paths_to
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding.book import BookEditor
from sharedosfs.store.records import FOLDER, Change, Operation
from sharedosfs.store.reviews import TRUSTED

_WRITES = (Operation.CREATE, Operation.REPLACE, Operation.APPEND)


def is_owners_write(change: Change) -> bool:
    """Moving an agent's files, or taking its change back, leaves them the agent's."""
    return change.author in TRUSTED and change.operation in _WRITES


def follow(book: BookEditor, change: Change) -> None:
    """Take in a change to something in a dot-folder, or to the folder itself."""
    path = change.path
    if is_owners_write(change):
        for folder in dot_paths_to(path if change.kind == FOLDER else path[:-1]):
            book.put_mark(OWNERS, Mark(folder, Reason.OWNED))
    elif change.kind == FOLDER and change.ends_path and book.is_owned(path):
        # Its past stays the owner's, and an agent may make a folder of its own there.
        book.put_mark(OWNERS, Mark(path, Reason.PAST, hidden_revisions=change.seq))
        if change.other:
            book.put_mark(OWNERS, Mark(change.other, Reason.OWNED))


def hide_repositories_above(
    book: BookEditor, catalog: Catalog, source: str, paths: set[StorePath], names: tuple[str, ...] = (".git",)
) -> None:
    """An agent's own repository may hold a copy of what the owner has just hidden in it."""
    for folder in folders_above(paths) | {path[:1] for path in paths}:
        for place in ((*folder, *name.split("/")) for name in names):
            if not book.is_owned(place) and catalog.entry(place) and source not in book.hiders_of(place):
                book.put_mark(source, Mark(place, Reason.COPY_FOLDER))


def mark_existing(book: BookEditor, catalog: Catalog) -> None:
    """For a store of format 2, which hid tools' folders by their names. What it hid stays hidden."""
    for change in catalog.changes():
        if dot_paths_to(change.path):
            follow(book, change)
    for source in book.sources.by_id.values():
        marked = {path for path in book.marked_paths() if source.id in book.marks_at(path)}
        hide_repositories_above(book, catalog, source.id, {*source.paths, *marked}, UNSEARCHED_FOLDERS)
