"""Finding the changes that ids name, as the store is now."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from sharedosfs.admin.review.landed import FileChange, Landed, LandedChanges
from sharedosfs.errors import Conflict, NotFound, SharedOSError
from sharedosfs.gateway import waiting
from sharedosfs.gateway.authorship import lineage
from sharedosfs.gateway.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import printable, show_path
from sharedosfs.store import reviews
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER, Change
from sharedosfs.store.store import Store

_LANDED_ID = re.compile(r"([1-9][0-9]{0,17})-[0-9a-f]{6}")


@contextmanager
def catch_up(store: Store, load: Callable[[Store, Catalog], LandedChanges]) -> Iterator[LandedChanges]:
    """Load changes, after every closed save, and outside edits to their own files, have become revisions."""
    with Session(store, OWNER) as session:
        waiting.wait_for_saves(session, (), EVERYTHING)
    tree = store.engine.tree
    with store.read() as catalog:
        landed = load(store, catalog)
        paths = (track.changes[-1].path for track in landed.tracks)
        edited = [path for path in paths if not tree.is_current(path, catalog.entry(path))]
        if not edited:
            yield landed
            return
    for path in edited:
        store.notice_outside_edits(path, 0)
    with store.read() as catalog:
        yield load(store, catalog)


@contextmanager
def find(store: Store, change_ids: Sequence[str]) -> Iterator[tuple[LandedChanges, list[Landed]]]:
    """Each id once. Raises NotFound for one that never was, and Conflict for one that is out of date."""
    wanted = list(dict.fromkeys(map(tidy_id, change_ids)))
    with catch_up(store, partial(_load_near, wanted)) as landed:
        shown = {change.id: change for change in landed.shown()}
        for change_id in wanted:
            if change_id not in shown:
                raise _not_waiting(landed, change_id, list(shown.values()))
        yield landed, [shown[change_id] for change_id in wanted]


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


def _load_near(change_ids: Sequence[str], store: Store, catalog: Catalog) -> LandedChanges:
    saves = [_last_save(catalog, change_id) for change_id in change_ids]
    # How these are listed depends on other files.
    if any(save.kind == FOLDER or not store.settings.keeps_history(save.path, save.size) for save in saves):
        return LandedChanges(store, catalog)
    return LandedChanges(store, catalog, near=saves)


def _not_waiting(landed: LandedChanges, change_id: str, shown: list[Landed]) -> SharedOSError:
    catalog = landed.catalog
    save = _last_save(catalog, change_id)
    file = {change.seq for change in lineage.forwards(catalog, save)}
    newer = [
        change.id
        for change in shown
        if change.author == save.author and any(each.seq in file for each in change.revisions)
    ]
    if decision := reviews.find_decision(catalog.reader, change_id):
        rest = f", and the rest of it is now {newer[0]}" if decision.hunks and newer else ""
        return Conflict(
            f"change {change_id} was {decision.verdict} {'in part' if decision.hunks else 'already'}{rest}; "
            f"`mountctl reopen {change_id}` takes that back"
        )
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
