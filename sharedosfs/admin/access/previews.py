"""What a change to grants or rules would do, found by making it and then not committing it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sharedosfs.admin.access.changing import Previewed, is_preview
from sharedosfs.admin.access.inspection import Inspection
from sharedosfs.policy.access import DEFAULT_PURPOSE, Access, Permissions
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding import preparation
from sharedosfs.store.records import FOLDER
from sharedosfs.store.store import Store


class Difference(NamedTuple):
    """The files on which one actor's standing would change."""

    shown: set[StorePath]
    hidden: set[StorePath]
    #: It knows of these before and after, and would gain or lose some action.
    gaining: set[StorePath]
    losing: set[StorePath]


def preview(store: Store, change: Callable[[], object]) -> dict[Address, Difference]:
    """`change` calls one of the functions of `grants`, `rules` or `tokens`.

    Whatever that refuses is raised here.
    """
    now, previewing = Inspection(store), is_preview.set(True)
    try:
        change()
        raise AssertionError("that is no change of access")
    except Previewed as outcome:
        then = now.with_state(outcome.grants, outcome.book)
    finally:
        is_preview.reset(previewing)
        preparation.sample_shown(store.engine)
    grants = [grant for each in (now, then) for grant in each.grants.values() if grant.subject != OWNER]
    found: dict[Address, Difference] = {}
    for actor, purpose in {
        (g.subject, p) for g in grants for p in g.constraints.purposes or (DEFAULT_PURPOSE,)
    }:
        known = found.setdefault(actor, Difference(set(), set(), set(), set()))
        _add_to(known, store, *(each.access(actor, purpose).without(each.spent) for each in (now, then)))
    return {actor: found[actor] for actor in sorted(found) if any(found[actor])}


def reachable(store: Store, actor: Address, purpose: str = DEFAULT_PURPOSE) -> list[StorePath]:
    """The files that a token would open."""
    now, found = Inspection(store), Difference(set(), set(), set(), set())
    _add_to(found, store, Access({}, actor, purpose, now.now), now.access(actor, purpose).without(now.spent))
    return sorted(found.shown)


def _add_to(found: Difference, store: Store, before: Access, after: Access) -> None:
    with store.read() as catalog:
        for path, old, new in _files(catalog, (), before.top, after.top):
            if old.visible != new.visible:
                (found.shown if new.visible else found.hidden).add(path)
            else:
                found.gaining.update([path] if new.grants.keys() - old.grants.keys() else ())
                found.losing.update([path] if old.grants.keys() - new.grants.keys() else ())


def _files(
    catalog: Catalog, folder: StorePath, before: Permissions, after: Permissions
) -> Iterator[tuple[StorePath, Permissions, Permissions]]:
    for entry in catalog.children(folder):
        old, new = before.child(entry.path[-1]), after.child(entry.path[-1])
        if old.visible or new.visible:
            yield from (
                _files(catalog, entry.path, old, new) if entry.kind == FOLDER else [(entry.path, old, new)]
            )
