"""One file's changes in order, through its renames and through the ways in which editors save.

History belongs to paths. A file goes on at another path when it is renamed to a free name, or deleted and
restored under an older one. It goes on at its own when it is replaced in any way: by a temporary file, after
a backup was made, or after it was deleted. A folder never leaves its path: the files in it do.
"""

from collections.abc import Iterable, Iterator

from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.tool_names import is_backup_name
from sharedosfs.store.catalog import Catalog, history_key
from sharedosfs.store.records import FOLDER, Change, Operation
from sharedosfs.store.reviews import change_at, other_end_of_return

_ONE_SAVE_NS = 10 * 10**9


def is_rename(catalog: Catalog, change: Change) -> bool:
    """Whether this is either half of a move that took a file, with its identity, to another name."""
    if change.kind == FOLDER:
        return False
    if change.operation == Operation.MOVE_OUT:
        departure, arrival = change, catalog.change(change.seq + 1)
    elif change.operation == Operation.MOVE_IN:
        departure, arrival = catalog.change(change.seq - 1), change
    else:
        return False
    source, target = departure.path, arrival.path
    if departure.id != arrival.id or (source[:-1] == target[:-1] and is_backup_name(target[-1], source[-1])):
        return False
    replaced = _before_at_path(catalog, arrival)
    is_save = replaced and replaced.operation == Operation.DELETE and is_one_save(replaced, arrival)
    return not (is_save and _is_fresh(catalog, departure))


def _is_fresh(catalog: Catalog, departure: Change) -> bool:
    """Whether the file that is moved was made a moment ago by its mover, as a temporary file is."""
    earlier = _before_at_path(catalog, departure)
    while earlier and not earlier.ends_path and is_one_save(earlier, departure):
        if earlier.operation == Operation.CREATE:
            return True
        earlier = _before_at_path(catalog, earlier)
    return False


def is_one_save(earlier: Change, later: Change) -> bool:
    """Whether two changes can be steps of one save, as those of `rm F; mv T F` are."""
    return earlier.author == later.author and 0 < later.time_ns - earlier.time_ns < _ONE_SAVE_NS


def previous(catalog: Catalog, change: Change) -> Change | None:
    if change.operation == Operation.MOVE_IN and is_rename(catalog, change):
        return catalog.change(change.seq - 1)
    if ending := _returned_from(catalog, change):
        return ending
    earlier = _before_at_path(catalog, change)
    if (
        earlier
        and earlier.ends_path
        and (is_rename(catalog, earlier) or other_end_of_return(catalog, earlier))
    ):
        return None
    return earlier


def following(catalog: Catalog, change: Change) -> Change | None:
    if not change.ends_path:
        return catalog.change_after(change)
    if is_rename(catalog, change):
        return catalog.change(change.seq + 1)
    if returned := other_end_of_return(catalog, change):
        return returned
    later = catalog.revision(change.path, change.revision + 1)
    return None if later is None or is_rename(catalog, later) or _returned_from(catalog, later) else later


def _returned_from(catalog: Catalog, change: Change) -> Change | None:
    may_be = change.revision > 1 and change.operation in (Operation.RESTORE, Operation.CREATE)
    return other_end_of_return(catalog, change) if may_be else None


def backwards(catalog: Catalog, change: Change | None) -> Iterator[Change]:
    """That change, and the file's earlier ones."""
    while change:
        yield change
        change = previous(catalog, change)


def forwards(catalog: Catalog, change: Change | None) -> Iterator[Change]:
    """That change, and the file's later ones."""
    while change:
        yield change
        change = following(catalog, change)


def paths_of(catalog: Catalog, changes: Iterable[Change]) -> set[StorePath]:
    """Every path at which the files of these changes have been."""
    seen: dict[int, StorePath] = {}
    for change in changes:
        if change.seq not in seen:
            seen |= {each.seq: each.path for walk in (backwards, forwards) for each in walk(catalog, change)}
    return set(seen.values())


def _before_at_path(catalog: Catalog, change: Change) -> Change | None:
    if change.ends_path:
        return catalog.revision(change.path, change.revision)
    if change.revision == 1:
        return None
    ending = change_at(catalog, history_key(change.path, change.revision - 1, ended=True))
    return ending or catalog.revision(change.path, change.revision - 1)
