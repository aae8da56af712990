"""`.revisions`, `.changes` and `.snapshots`."""

from sharedosfs.errors import NotFound
from sharedosfs.fuse.virtual.base import Asker, Virtual, VirtualFolder, parse_number, text
from sharedosfs.gateway.history import feed, revisions, snapshots
from sharedosfs.gateway.ops import reads
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.records import FOLDER, Change


class Changes(Virtual):
    def content(self, asker: Asker) -> blobs.Source:
        return text("\n".join(event.to_text() for event in feed.changes(asker.session, self.path)))


class Revisions(VirtualFolder):
    """`.revisions`. It lists today's files; the names of deleted ones work too."""

    def child(self, asker: Asker, name: str) -> Virtual:
        path = (*self.path, name)
        if revisions.peek_revision(asker.session, path, None) is None:
            raise NotFound(f"{show_path(path)} has no history")
        return RevisionsOf(path)

    def names(self, asker: Asker) -> list[str]:
        listed = reads.list_folder(asker.session, self.path)
        return [info.path.rpartition("/")[2] for info in listed if info.kind != FOLDER]


class RevisionsOf(VirtualFolder):
    def child(self, asker: Asker, name: str) -> Virtual:
        change = revisions.peek_revision(asker.session, self.path, parse_number(name))
        assert change is not None
        return Revision(change)

    def names(self, asker: Asker) -> list[str]:
        events = revisions.log(asker.session, self.path, follow=False)
        return [str(event.revision) for event in reversed(events) if event.kept]


class Revision(Virtual):
    """Old content. A link's is shown as a file that holds its target."""

    def __init__(self, change: Change) -> None:
        super().__init__(change.path)
        self._change = change
        self.size, self.mtime_ns = change.size, change.time_ns

    def content(self, asker: Asker) -> blobs.Source:
        return revisions.open_revision(asker.session, self.path, self._change.revision)


class Snapshots(VirtualFolder):
    is_writable = True

    def child(self, asker: Asker, name: str) -> Virtual:
        is_granted = asker.view.is_granted
        # `mkdir` looks its label up first, and needs no grant to list.
        if is_granted("snapshot:create", self.path) and not is_granted("snapshot:list", self.path):
            raise NotFound("snapshots cannot be browsed without snapshot:list")
        return SnapshotFolder(self.path, snapshots.contents(asker.session, self.path, name))

    def names(self, asker: Asker) -> list[str]:
        return [snapshot.id for snapshot in snapshots.list_snapshots(asker.session, self.path)]

    def make_folder(self, asker: Asker, name: str) -> Virtual:
        snapshots.create(asker.session, self.path, name)
        return SnapshotFolder(self.path, {})


class SnapshotFolder(VirtualFolder):
    def __init__(self, path: StorePath, held: snapshots.Held) -> None:
        super().__init__(path)
        self._held = held

    def child(self, asker: Asker, name: str) -> Virtual:
        change = self._held.get(self.path, {}).get(name)
        if change is None or not snapshots.may_browse(asker.session, change):
            raise NotFound(f"the snapshot does not hold {name!r}, or you have no grant for it")
        return SnapshotFolder(change.path, self._held) if change.kind == FOLDER else Revision(change)

    def names(self, asker: Asker) -> list[str]:
        snapshots.permit_listing(asker.session, self.path)
        return list(self._held.get(self.path, ()))
