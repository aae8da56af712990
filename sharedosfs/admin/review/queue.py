"""Finding the changes that ids name, as the store is now."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from sharedosfs.admin.review.landed import FileChange, Landed, LandedChanges
from sharedosfs.admin.review.renames import Rename, Side, find_renames
from sharedosfs.admin.review.revocations import Revocations
from sharedosfs.errors import Conflict, NotFound, SharedOSError
from sharedosfs.gateway import barriers
from sharedosfs.gateway.authorship import lineage
from sharedosfs.gateway.held.changes import HeldChange, HeldChanges
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath, printable, show_path
from sharedosfs.store import reviews, runs
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.held.held_files import held_files, held_files_named
from sharedosfs.store.records import FOLDER, Change
from sharedosfs.store.runs import Save
from sharedosfs.store.store import Store

_LANDED_ID = re.compile(r"([1-9][0-9]{0,17})-[0-9a-f]{6}")
_HELD_ID = re.compile(r"h[1-9][0-9]{0,17}-[0-9a-f]{6}")

_RENAME_ID = re.compile(r"m[0-9a-f]{10}")

Undecided = Landed | HeldChange
#: What the owner is shown as one change.
Listed = Undecided | Rename


class Queue:
    """What waits, as of one view of the catalog."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        ids: Sequence[str] | None = None,
        *,
        near: list[Change] | None = None,
        file: StorePath | None = None,
    ) -> None:
        """With `ids`, it may hold only what deciding on those needs, and with `file` what listing that needs.

        With `near`, it holds the landed changes to the files of those revisions, and all held ones.
        """
        self.store = store
        self.catalog = catalog
        self.find = cache(catalog.entry)
        self._run = cache(partial(runs.find, catalog.reader))
        self.revocations = Revocations(store, catalog)
        held = held_files(catalog.reader)
        if ids is not None and not any(map(_RENAME_ID.fullmatch, ids)):
            landed_ids = [each for each in ids if not _HELD_ID.fullmatch(each)]
            near = _saves_to_load(store, catalog, landed_ids)
            held = held if len(landed_ids) < len(ids) else iter(())
        elif file and (history := list(catalog.history(file))):
            if not any(depends_on_others(store, change) for change in history):
                near = history
                names = {path[-1] for path in lineage.paths_of(catalog, history)}
                held = held_files_named(catalog.reader, names)
        elif file and any(
            each.path == file and each.blobs for each in held_files_named(catalog.reader, [file[-1]])
        ):
            near, held = [], held_files_named(catalog.reader, [file[-1]])
        self._is_whole = near is None
        self.landed = LandedChanges(store, catalog, near=near)
        self.held = HeldChanges(store, catalog, held)

    def shown(self, wanted: Callable[[FileChange | HeldChange], bool] = lambda _: True) -> list[Undecided]:
        """Oldest first."""
        changes = [*self.landed.shown(wanted), *filter(wanted, self.held.shown)]
        return sorted(changes, key=lambda change: change.time_ns)

    def listed(self, wanted: Callable[[Listed], bool] = lambda _: True) -> list[Listed]:
        """As `shown`, with each renamed folder as one change. A queue that is not whole cannot tell those."""
        shown = self.shown()
        renames = list(find_renames(shown, self._is_gone)) if self._is_whole else []
        members = {id(each) for rename in renames for each in rename.members}
        changes: list[Listed] = [*(each for each in shown if id(each) not in members), *renames]
        return sorted(filter(wanted, changes), key=lambda change: change.time_ns)

    def saves_of(self, change: Listed) -> list[Save]:
        """Oldest first. Those from before there were runs count as one run for each author."""
        if isinstance(change, Rename):
            return [save for each in change.members for save in self.saves_of(each)]
        if isinstance(change, HeldChange):
            saves = list(change.file.saves)
        else:
            saves = [self.landed.statuses[reviews.key_of(each)].save for each in change.revisions]
        return [
            Save(run or f"{runs.session_id(change.author, '')}0", number) for run, number in saves or [Save()]
        ]

    def run_id(self, save: Save) -> str:
        return f"r{save.run}-{self._run(save.run).saves}"

    def _is_gone(self, side: Side, folder: StorePath) -> bool:
        author, is_held = side
        removal = self.held.implied.get((author, folder)) if is_held else None
        return bool(removal and removal.file.entry is None) or self.find(folder) is None

    def paths(self) -> set[StorePath]:
        landed = {track.changes[-1].path for track in self.landed.tracks}
        return landed.union(*({change.shared_path, change.path} for change in self.held.shown))


@contextmanager
def current_queue(
    store: Store, ids: Sequence[str] | None = None, *, file: StorePath | None = None
) -> Iterator[Queue]:
    """After every closed save, and outside edits to the files concerned, have become revisions."""
    store.engine.catch_up()
    with Session(store, OWNER) as session:
        barriers.wait_for_saves(session, (), EVERYTHING)
    with store.read() as catalog:
        queue = Queue(store, catalog, ids, file=file)
        edited = [
            path for path in queue.paths() if not store.engine.tree.is_current(path, catalog.entry(path))
        ]
        if not edited:
            yield queue
            return
    for path in edited:
        store.notice_outside_edits(path, 0)
    with store.read() as catalog:
        yield Queue(store, catalog, ids, file=file)


@contextmanager
def find(store: Store, change_ids: Sequence[str]) -> Iterator[tuple[Queue, list[Listed]]]:
    """Each id once. Raises NotFound for one that never was, and Conflict for one that is out of date."""
    wanted = list(dict.fromkeys(map(tidy_id, change_ids)))
    with current_queue(store, wanted) as queue:
        shown: dict[str, Listed] = {change.id: change for change in queue.shown()}
        if any(map(_RENAME_ID.fullmatch, wanted)):
            shown |= {change.id: change for change in queue.listed()}
        for change_id in wanted:
            if change_id not in shown:
                raise _not_waiting(queue, change_id)
        yield queue, [shown[change_id] for change_id in wanted]


def tidy_id(change_id: str) -> str:
    return change_id.strip().lower()


def no_such_change(change_id: str) -> NotFound:
    return NotFound(
        f"there is no change {printable(change_id[:40])}; `mountctl review` lists those that wait"
    )


def _last_save(catalog: Catalog, change_id: str) -> Change:
    parsed = _LANDED_ID.fullmatch(change_id)
    if parsed and int(parsed[1]) <= catalog.head():
        change = catalog.change(int(parsed[1]))
        if change.author not in reviews.TRUSTED:
            return change
    raise no_such_change(change_id)


def _saves_to_load(store: Store, catalog: Catalog, change_ids: Sequence[str]) -> list[Change] | None:
    """None for all."""
    saves = [_last_save(catalog, change_id) for change_id in change_ids]
    return None if any(depends_on_others(store, save) for save in saves) else saves


def depends_on_others(store: Store, change: Change) -> bool:
    """How a folder, or a file without history, is listed depends on other files."""
    return change.kind == FOLDER or not store.settings.keeps_history(change.path, change.size)


def _not_waiting(queue: Queue, change_id: str) -> SharedOSError:
    if decision := reviews.find_decision(queue.catalog.reader, change_id):
        how = "in part, and the rest has a new id" if decision.hunks else "already"
        return Conflict(
            f"change {change_id} was {decision.verdict} {how}; `mountctl reopen {change_id}` takes that back"
        )
    if _HELD_ID.fullmatch(change_id) or _RENAME_ID.fullmatch(change_id):
        return Conflict(f"change {change_id} is out of date; `mountctl review` lists what waits now")
    save = _last_save(queue.catalog, change_id)
    file = {change.seq for change in lineage.forwards(queue.catalog, save)}
    newer = [
        change.id
        for change in queue.landed.shown()
        if change.author == save.author and any(each.seq in file for each in change.revisions)
    ]
    now = f"it is now {newer[0]}; look at it again" if newer else "nothing of it waits now"
    return Conflict(f"change {change_id} to {show_path(save.path)} by {save.author} is out of date: {now}")


def implied_folders(landed: LandedChanges, shown: Sequence[Landed]) -> list[FileChange]:
    """The changes to folders that do not show, and are decided along with what is below them."""
    listed = {id(change) for change in shown}
    return [
        change
        for change in landed.all
        if change.is_folder and id(change) not in listed and not landed.folder_without_history(change)
    ]
