"""Finding a snapshot, and what it holds."""

from sharedosfs.errors import NotFound
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.records import Snapshot, unpack
from sharedosfs.store.store import Store


def find_snapshot(catalog: Catalog, path: StorePath, name: str) -> Snapshot:
    """The snapshot with that id, or else the newest with that label."""
    snapshots = catalog.snapshots(path)
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.id != name):
        if name and name in (snapshot.id, snapshot.label):
            return snapshot
    raise NotFound(f"{show_path(path)} has no snapshot {name!r}; `mountctl snapshot list` shows those it has")


def held_by(store: Store, snapshot: Snapshot) -> tuple[int, ...]:
    """The `seq` of each revision in the snapshot."""
    manifest = blobs.Blob(store.engine, snapshot.manifest)
    return tuple(unpack(manifest.read(0, manifest.size)))
