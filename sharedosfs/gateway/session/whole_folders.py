"""Whether a grant covers all that a folder holds now, which rules can only tell file by file."""

from collections.abc import Iterator

from sharedosfs.gateway.session.permits import Need
from sharedosfs.policy.access import Access, Permissions
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import FOLDER


def whole_folder_grants(access: Access, catalog: Catalog, need: Need) -> tuple[Grant, ...]:
    permissions = access.at(need.path)
    grants = permissions.whole_folder_grants(need.action)
    if need.spares_hidden:
        return grants
    for below in _below(catalog, need.filled_from or need.path, permissions, access.removed_roots):
        allowing = {grant.id for grant in below.grants.get(need.action, ())}
        if not (grants := tuple(grant for grant in grants if grant.id in allowing)):
            break
    return grants


def _below(
    catalog: Catalog, folder: StorePath, permissions: Permissions, removed_roots: frozenset[str]
) -> Iterator[Permissions]:
    for entry in catalog.children(folder) if permissions.may_hide_below else ():
        if entry.path[0] not in removed_roots:
            yield (child := permissions.child(entry.path[-1]))
            if entry.kind == FOLDER:
                yield from _below(catalog, entry.path, child, removed_roots)
