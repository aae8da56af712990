"""The changes that wait outside the notes, until the owner accepts them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from sharedosfs.admin.access.grants import state_of
from sharedosfs.gateway.authorship.net_changes import Track
from sharedosfs.gateway.authorship.versions import Contents, NotKept, Reverted
from sharedosfs.gateway.commit.mutations import Attributes
from sharedosfs.policy.actions import READER
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.grants import load_grants
from sharedosfs.store.held.held_files import HeldFile, held_files
from sharedosfs.store.records import FILE, FOLDER, Entry, pack
from sharedosfs.store.reviews import Effect, Version
from sharedosfs.store.store import Store
from sharedosfs.text.lines import emptied

_CHANGES_NOTHING = {*READER, "snapshot:list"}
BASE_PURGED = "the revision that it was made from has been purged"


def held_id(file: HeldFile, newest_of_group: int) -> str:
    """Its author's count at the last save, and a checksum that covers all that would be decided with it."""
    covered = pack((file.author, file.file_id, newest_of_group))
    return f"h{file.number}-{hashlib.blake2b(covered, digest_size=3).hexdigest()}"


def changed_attributes(before: Entry | None, after: Entry | None) -> Attributes:
    changed = Attributes()
    if after and (before is None or before.mode != after.mode):
        changed["mode"] = after.mode
    if after and after.xattrs != (before.xattrs if before else ()):
        changed["xattrs"] = after.xattrs
    return changed


@dataclass(eq=False)
class HeldChange:
    file: HeldFile
    contents: Contents
    _store: Store
    _catalog: Catalog
    id: str = ""
    #: It, and the others that one commit made.
    group: list["HeldChange"] = field(default_factory=list)

    @property
    def author(self) -> str:
        return self.file.author

    @property
    def path(self) -> StorePath:
        return self.file.path

    @property
    def paths(self) -> set[StorePath]:
        return set(self.file.paths)

    @property
    def since_ns(self) -> int:
        return self.file.since_ns

    @property
    def time_ns(self) -> int:
        return self.file.time_ns

    @property
    def effect(self) -> Effect:
        return Effect(Version.of(self.file.base), Version.of(self.file.entry))

    @property
    def is_folder(self) -> bool:
        return all(side.kind == FOLDER for side in self.effect if side)

    @cached_property
    def track(self) -> Track | None:
        """The shared file from the base on, if someone has changed it since."""
        base = self.file.base
        shared = base and self._catalog.entry(base.path)
        if base is None or (shared and shared.seq == base.seq):
            return None
        return Track(self._store.engine, self._catalog, self._catalog.change(base.seq), self.contents)

    @property
    def shared_path(self) -> StorePath:
        """Where the file that it would be merged into is now."""
        return self.track.changes[-1].path if self.track else self.file.paths[0]

    def shared(self) -> Entry | None:
        return None if self.track and not self.track.current else self._catalog.entry(self.shared_path)

    def applied(self, effect: Effect, current: Version | None) -> Reverted:
        """What the shared file would become by `effect`, which is this change or a part of it."""
        try:
            return self._applied(effect.before, effect.after, current)
        except NotKept:
            return Reverted(current, BASE_PURGED)

    def _applied(self, base: Version | None, own: Version | None, current: Version | None) -> Reverted:
        contents = self.contents
        if own is None:
            is_same = current is None or current == base or contents.same(current, base)
            return Reverted(None) if is_same else Reverted(current, "it has been changed since")
        if base and current is None:
            return Reverted(None, "it has been deleted since")
        if base is None and current and current.kind == own.kind == FILE and contents.has_lines(own):
            # Two who start the same daily log have both appended to it.
            base = contents.make(own, emptied(contents.read(own)))
        # A change is applied by reverting its opposite.
        opposite = Effect(own, base)
        if self.track:
            return self.track.revert(opposite, current, self.track.changes[0])
        return contents.revert(opposite, current)


class HeldChanges:
    def __init__(self, store: Store, catalog: Catalog, *, is_wanted: bool = True) -> None:
        self._store = store
        self._catalog = catalog
        files = sorted(
            held_files(catalog.reader) if is_wanted else (), key=lambda file: (file.time_ns, file.number)
        )
        # One for all, since a change may be merged into what the acceptance of another has made.
        contents = Contents(store.engine, brings_back=False)
        changes = [HeldChange(file, contents, store, catalog) for file in files]
        holding = {(each.author, above) for each in changes for above in folders_above(each.paths)}
        #: Folders that are made or removed only along with what they hold, by author and path.
        self.implied = {
            (each.author, each.path): each
            for each in changes
            if each.is_folder and (each.author, each.path) in holding and not all(each.effect)
        }
        #: Oldest first.
        self.shown = [each for each in changes if self.implied.get((each.author, each.path)) is not each]
        groups: dict[tuple[str, str], list[HeldChange]] = {}
        for change in self.shown:
            change.group = groups.setdefault((change.author, change.file.group), [])
            change.group.append(change)
        for group in groups.values():
            newest = max(change.file.number for change in group)
            for change in group:
                change.id = held_id(change.file, newest)

    def is_revoked(self, change: HeldChange) -> bool:
        """Whether the grant that allowed it was revoked, and no other does. One that expired was not."""
        states = {state for top, state in self._granted.get(change.author, ()) if is_within(change.path, top)}
        return not states.isdisjoint(("revoked", "orphaned")) and "live" not in states

    @cached_property
    def _granted(self) -> dict[str, set[tuple[StorePath, str]]]:
        stored = {each.grant.id: each for each in load_grants(self._catalog.reader)}
        granted: dict[str, set[tuple[StorePath, str]]] = {}
        for each in stored.values():
            state = state_of(each, stored, self._store.now_ms())
            writing = (c for c in each.grant.capabilities if not set(c.actions) <= _CHANGES_NOTHING)
            granted.setdefault(str(each.grant.subject), set()).update(
                (c.resource.path, state) for c in writing
            )
        return granted


def folders_above(paths: Iterable[StorePath]) -> set[StorePath]:
    return {path[:depth] for path in paths for depth in range(2, len(path))}
