"""Judges held changes: where each would land, with what content, and whether it conflicts.

The owner's review and the author's own view both ask here, so that they agree.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sharedosfs.gateway.authorship.net_changes import Track
from sharedosfs.gateway.authorship.versions import Contents, NotKept, Reverted
from sharedosfs.policy.access import DEFAULT_PURPOSE, Access
from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.paths import StorePath, folders_above
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.grants import grants_for
from sharedosfs.store.held.held_files import HeldFile
from sharedosfs.store.hiding.book import read_book
from sharedosfs.store.records import FILE, FOLDER, Entry, pack
from sharedosfs.store.reviews import Effect, Version
from sharedosfs.store.store import Store
from sharedosfs.text.lines import emptied

MOVED_AWAY = "it has been moved to where its author may not make this change"
BASE_PURGED = "the revision that it was made from has been purged"


def held_id(file: HeldFile, newest_of_group: int, moved_to: Sequence[StorePath]) -> str:
    """Its author's count at the last save, and a checksum that covers all that it would change, and where."""
    covered = pack((file.author, file.file_id, newest_of_group, *moved_to))
    return f"h{file.number}-{hashlib.blake2b(covered, digest_size=3).hexdigest()}"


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
        """Where its acceptance would leave the file."""
        return self.moved_to or self.file.path

    @property
    def paths(self) -> set[StorePath]:
        return {self.path, *self.file.paths}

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

    @cached_property
    def moved_to(self) -> StorePath | None:
        """Where someone has renamed the file to, if the change follows it: only within its author's grant."""
        if not self._is_moved:
            return None
        author, reader = parse_address(self.author), self._catalog.reader
        book, grants = read_book(reader), grants_for(reader, author)
        access = Access(grants, author, DEFAULT_PURPOSE, self._store.now_ms(), book.rules, book.marks)
        needed = ("replace", "append") if self.file.entry else ("delete",)
        return self.shared_path if any(map(access.at(self.shared_path).allows, needed)) else None

    @property
    def _is_moved(self) -> bool:
        return bool(self.track and self.track.current) and self.shared_path not in self.file.paths

    @cached_property
    def outcome(self) -> Reverted:
        """What accepting it now would make of the shared file."""
        leaving = {each.shared_path for each in self.group or [self] if each.file.base}
        is_apart = self.file.base is None and self.path in leaving
        applied = self.applied(self.effect, None if is_apart else Version.of(self.shared()))
        wanted = applied.version
        is_elsewhere = wanted and self.file.base and wanted.path not in leaving
        if wanted and is_elsewhere and not applied.conflict and self._catalog.entry(wanted.path):
            return applied._replace(conflict="another file has its new name now")
        return applied

    def shared(self) -> Entry | None:
        return None if self.track and not self.track.current else self._catalog.entry(self.shared_path)

    def applied(self, effect: Effect, current: Version | None) -> Reverted:
        """What the shared file would become by `effect`, which is this change or a part of it."""
        if self._is_moved and not self.moved_to:
            return Reverted(current, MOVED_AWAY)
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
    def __init__(self, store: Store, catalog: Catalog, files: Iterable[HeldFile]) -> None:
        files = sorted(files, key=lambda file: (file.time_ns, file.number))
        # One for all, since a change may be merged into what the acceptance of another has made.
        contents = Contents(store.engine, brings_back=False)
        changes = [HeldChange(file, contents, store, catalog) for file in files]
        holding = {(each.author, above) for each in changes for above in folders_above(each.file.paths)}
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
            moved_to = [change.moved_to for change in group if change.moved_to]
            for change in group:
                change.id = held_id(change.file, newest, moved_to)
