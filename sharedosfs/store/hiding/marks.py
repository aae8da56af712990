"""Marking the paths that patterns, tags and properties cover, and carrying marks along with renames."""

from collections.abc import Iterator, Sequence

from sharedosfs.policy.addresses import EXTERNAL
from sharedosfs.policy.hiding import ANY_SOURCE, OWNERS, Mark, Reason
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.policy.patterns import compile_patterns
from sharedosfs.policy.tool_names import is_temporary
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.hiding.book import BookEditor, Source
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.file_labels import is_read
from sharedosfs.store.records import FOLDER, Entry, Operation
from sharedosfs.store.reviews import TRUSTED

#: These marks follow from where a file came from, and the owner may overrule them.
GUESSES = (
    Reason.RENAMED,
    Reason.LIKENESS,
    Reason.HARD_LINK,
    Reason.ATTACHMENT,
    Reason.EARLIER_SELF,
    Reason.COPY_FOLDER,
)


def pattern_marks(sources: Sequence[Source], path: StorePath, kind: str) -> Iterator[tuple[str, Mark]]:
    """Only the topmost path that a pattern covers gets a mark."""
    text = "/".join(path)
    if not (sources and compile_patterns(tuple(each.selector.text for each in sources))(f"{text}/")):
        return
    covering = [(each.id, compile_patterns((each.selector.text,))) for each in sources]
    covering = [(source, covers) for source, covers in covering if covers(text + "/" * (kind == FOLDER))]
    if not covering:
        yield ANY_SOURCE, Mark(path, Reason.NOT_A_FOLDER)
    for source, covers in covering:
        if len(path) == 1 or not covers("/".join(path[:-1]) + "/"):
            yield source, Mark(path, Reason.PATTERN)


def mark_content(book: BookEditor, catalog: Catalog, source: str, path: StorePath) -> None:
    """Hide a note for its tag or property, with its past under earlier names."""
    earlier = book.marks_at(path).get(source)
    book.put_mark(source, Mark(path, Reason.CONTENT))
    if not (earlier and earlier.reason == Reason.CONTENT):
        for name, revision in _former_names(catalog, path):
            known = book.marks_at(name).get(source)
            if not (known and known.hides):
                book.put_mark(source, Mark(name, Reason.PAST, origin=path, hidden_revisions=revision))


def unmark_content(book: BookEditor, catalog: Catalog, source: str, path: StorePath) -> None:
    """The note has lost its tag or property. The revisions that had it are judged by their own content."""
    book.put_mark(source, Mark(path, Reason.PAST))
    for name, _ in _former_names(catalog, path):
        known = book.marks_at(name).get(source)
        if known and known.reason == Reason.PAST and known.origin:
            book.replace_mark(source, name, Mark(name, Reason.PAST))


def _former_names(catalog: Catalog, path: StorePath) -> Iterator[tuple[StorePath, int]]:
    """Where the file was before each of its moves, with its last revision there."""
    before_seq, seen = float("inf"), {path}
    while True:
        past = (change for change in catalog.history(path) if change.seq < before_seq)
        move = next((c for c in past if c.other and _is_renamed_here(c.operation, c.other)), None)
        if move is None or move.other is None or move.other in seen:
            return
        path, before_seq = move.other, move.seq
        seen.add(path)
        yield path, catalog.change(move.seq - 1).revision


def is_earlier_self(catalog: Catalog, contents: Contents, entry: Entry) -> bool:
    """Whether a restore, or a save from outside, has taken a note back to before the owner changed it."""
    if entry.author != str(EXTERNAL) and catalog.change(entry.seq).operation != Operation.RESTORE:
        return False
    names = [(entry.path, entry.revision - 1), *_former_names(catalog, entry.path)]
    has_owner_written, now_ns = False, catalog.change(entry.seq).time_ns
    for change in (c for path, last in names for c in catalog.history(path) if c.revision <= last):
        if change.time_ns == now_ns:
            continue
        if has_owner_written and change.blob and change.size == entry.size:
            is_hashed = blobs.is_sha256(change.blob) and blobs.is_sha256(entry.blob or b"")
            if change.blob == entry.blob or (
                not is_hashed and contents.read(change, change.size) == contents.read(entry, entry.size)
            ):
                return True
        has_owner_written = has_owner_written or (change.author in TRUSTED and not change.ends_path)
    return False


def _is_renamed_here(operation: str, origin: StorePath) -> bool:
    return operation == Operation.MOVE_IN and not is_temporary(origin[-1])


def carry_marks(
    book: BookEditor, catalog: Catalog, source: StorePath, target: StorePath, *, is_outside: bool
) -> set[tuple[str, StorePath]]:
    """Hide at its new place whatever a rename carried along. Returns each source and path that got a mark.

    Only a rename made outside keeps hidden what it takes out of a hidden folder: inside, the owner meant it.
    """
    carried: list[tuple[str, Mark]] = []
    arrived = catalog.entry(target)
    is_folder = arrived is not None and arrived.kind == FOLDER
    for old in [path for path in book.marked_paths() if is_within(path, source)] if is_folder else [source]:
        new = (*target, *old[len(source) :])
        if old == source or catalog.entry(new):
            marks = book.marks_at(old).items()
            carried += ((key, moved) for key, mark in marks if (moved := _moved(book, key, mark, new)))
    if is_outside:
        above = book.hiders_of(source[:-1]).keys() - book.hiders_of(target).keys()
        carried += ((key, Mark(target, Reason.RENAMED, origin=source)) for key in above)
    for key, mark in carried:
        book.put_mark(key, mark)
    return {(key, mark.path) for key, mark in carried}


def _moved(book: BookEditor, source: str, mark: Mark, path: StorePath) -> Mark | None:
    there = book.marks_at(path).get(source)
    if source == OWNERS:
        return None
    if mark.overruled and not mark.hides:
        return Mark(path, Reason.PAST, overruled=mark.overruled)
    # A note is being saved through a temporary file, and its own content will decide.
    is_save = (
        there and there.reason == Reason.CONTENT and (mark.origin == path or is_temporary(mark.path[-1]))
    )
    if not mark.hides or is_save or (mark.reason == Reason.CONTENT and is_read(path)):
        return None
    if mark.reason in GUESSES:
        return Mark(path, mark.reason, mark.origin)
    return Mark(path, Reason.RENAMED, origin=mark.path)
