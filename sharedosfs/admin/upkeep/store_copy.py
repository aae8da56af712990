"""The administrator's move of a store to another engine or folder."""

from pathlib import Path

from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.commit.claims import wait_for_closed_saves
from sharedosfs.gateway.commit.recovery import finish_dead_saves
from sharedosfs.store.copy import Copied, bring_up_to_date, copy_store
from sharedosfs.store.copy_folders import copy_folders, remember_copy_folders
from sharedosfs.store.engine import BARRIER_WAIT
from sharedosfs.store.settings import LOCAL_ENGINE, ROLES, load_settings, settings_file
from sharedosfs.store.store import Store


def check_outside(source: Store, target: Path) -> None:
    """A copy inside a root would be served to agents, with all that is hidden from them."""
    for name, root in source.roots.items():
        if root.folder and target.is_relative_to(root.folder.resolve()):
            raise InvalidInput(f"{target} is inside the source's root {name}; choose a folder elsewhere")


def settle(source: Store) -> None:
    """Take in every save that has been closed, and every outside edit."""
    wait_for_closed_saves(source, BARRIER_WAIT)
    finish_dead_saves(source)
    bring_up_to_date(source)


def copy(source: Store, target: Path, engine: str | None = None) -> Copied:
    """`target` is an unused store, or a folder in which to make one on `engine`."""
    target = target.expanduser().resolve()
    check_outside(source, target)
    if not settings_file(target).exists():
        Store.create(target, engine=engine or LOCAL_ENGINE).close()
    elif engine not in (None, load_settings(target).engine):
        raise InvalidInput(f"the store at {target} has another engine; drop --engine, or name a new folder")
    if target != source.folder:
        roots = (root.folder for root in load_settings(target).roots.values() if root.folder)
        remember_copy_folders(source.folder, [target, *(at for at in roots if at.parent != target)])
    settle(source)
    copied = copy_store(source, target)
    # The copy may take the source's place, and its sandboxes must then hide the source too.
    left = [source.folder, *(root.folder for root in source.roots.values() if root.folder)]
    remember_copy_folders(target, (at for at in left + copy_folders(source.folder) if at != target))
    with Store.open(target) as store:
        # An index of the unused store follows a feed that is gone.
        if any((store.state / role).exists() for role in ROLES):
            from sharedosfs.admin.upkeep import indexes

            indexes.update(store, rebuild=True)
            indexes.stop(store)
    return copied
