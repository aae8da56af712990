"""The feed as a person would tell it: one item for a rename, and one for a save by any editor."""

from collections.abc import Callable

from sharedosfs.gateway.authorship import lineage
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.tool_names import is_temporary
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import FOLDER, Change, Operation

#: No editor's temporary file has more changes. Looking further would make a long feed slow.
_MOST_STEPS = 16


class Coalescer:
    """Leaves a change out only if the one that stands for it is shown."""

    def __init__(self, catalog: Catalog, is_shown: Callable[[StorePath], bool]) -> None:
        self._catalog = catalog
        self._is_shown = is_shown

    def coalesce(self, change: Change) -> Change | None:
        """The change as it is to be told, or None if it is a mere step of a save or a rename."""
        if change.other and not self._is_shown(change.other):
            return change
        if change.operation == Operation.MOVE_OUT:
            return None
        if change.kind == FOLDER:
            return change
        if self._came_and_went(change) or (change.ends_path and self._is_saved_again(change)):
            return None
        if change.operation not in (Operation.CREATE, Operation.MOVE_IN):
            return change
        if change.other and not self._came_and_went(self._catalog.change(change.seq - 1)):
            return change
        earlier = lineage.previous(self._catalog, change)
        replaces = (
            earlier
            and earlier.path == change.path
            and (not earlier.ends_path or self._is_saved_again(earlier))
        )
        return change._replace(
            operation=(Operation.REPLACE if replaces else Operation.CREATE).value, other=None
        )

    def _is_saved_again(self, ending: Change) -> bool:
        later = lineage.following(self._catalog, ending)
        return later is not None and later.path == ending.path and lineage.is_one_save(ending, later)

    def _came_and_went(self, change: Change) -> bool:
        """Whether it is of a temporary file that one writer made, and then removed or moved into place."""
        if not is_temporary(change.path[-1]):
            return False
        first = last = change
        for _ in range(_MOST_STEPS):
            if first.operation not in (Operation.CREATE, Operation.MOVE_IN):
                first = (
                    self._catalog.revision(first.path, first.revision - (0 if first.ends_path else 1))
                    or first
                )
            if not last.ends_path:
                last = self._catalog.change_after(last) or last
        is_made = first.operation == Operation.CREATE or (
            first.operation == Operation.MOVE_IN and self._is_saved_again(self._catalog.change(first.seq - 1))
        )
        others = [each.other for each in (first, last) if each.other]
        is_own = first.author == change.author == last.author
        return is_made and last.ends_path and is_own and all(map(self._is_shown, others))
