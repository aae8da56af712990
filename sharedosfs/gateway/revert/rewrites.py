"""Turning files into given versions in one commit, with a rename wherever the version has another path."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from sharedosfs.gateway.authorship.net_changes import Track
from sharedosfs.gateway.authorship.versions import Contents
from sharedosfs.gateway.commit.claims import reservations
from sharedosfs.gateway.commit.content_writes import Origin, Write
from sharedosfs.gateway.commit.mutations import (
    Attributes,
    MakeFolder,
    MakeLink,
    Move,
    Mutation,
    Remove,
    SetAttributes,
)
from sharedosfs.gateway.revert.restores import FreeIds, NoteReturn, Reversal
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, name_from_bytes, show_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.records import FOLDER, LINK, Change, Entry, Operation
from sharedosfs.store.reviews import Version, key_of
from sharedosfs.store.transaction import Transaction

#: The `seq` of an entry that an earlier rewrite of the same commit will have made.
PLANNED_SEQ = -1


@dataclass(eq=False)
class Rewrite:
    now: Entry | None
    wanted: Version | None
    contents: Contents
    #: RESTORE leaves lines that come back with their authors. None makes them the writer's.
    operation: Operation | None = Operation.RESTORE
    #: For a file that comes back, the change that deleted it.
    ending: Change | None = None
    #: A mode and xattrs to set as well.
    attributes: Attributes = field(default_factory=Attributes)

    @classmethod
    def of_track(
        cls,
        catalog: Catalog,
        track: Track,
        wanted: Version | None,
        operation: Operation | None = Operation.RESTORE,
    ) -> "Rewrite":
        if track.current:
            return cls(catalog.entry(track.current.path), wanted, track.contents, operation)
        return cls(None, wanted, track.contents, operation, track.changes[-1])

    @property
    def stays(self) -> bool:
        """Whether the same file is there afterwards, at one path or another."""
        return self.now is not None and self.wanted is not None and self.now.kind == self.wanted.kind

    @property
    def path(self) -> StorePath:
        side = self.wanted or self.now
        return side.path if side else ()


def obstacles(session: Session, catalog: Catalog, rewrites: Sequence[Rewrite]) -> dict[Rewrite, str]:
    """Those that cannot be carried out, even together with the others, each with the reason."""
    reserved = reservations(session, catalog)
    offline = session.store.engine.tree.offline_roots()
    found: dict[Rewrite, str] = {}
    for rewrite in rewrites:
        for path in (side.path for side in (rewrite.now, rewrite.wanted) if side):
            if path in reserved:
                found[rewrite] = f"{reserved[path]} has it open for writing; revoke that grant first"
            elif path[0] in offline or path[0] not in session.store.roots:
                found[rewrite] = f"the root {show_path(path[:1])} is offline, or has been removed"
    while more := dict(_in_the_way(catalog, [each for each in rewrites if each not in found])):
        found |= more
    return found


def _in_the_way(catalog: Catalog, rewrites: Sequence[Rewrite]) -> Iterator[tuple[Rewrite, str]]:
    leaving = {rewrite.now.path for rewrite in rewrites if rewrite.now}
    arriving = {rewrite.wanted.path: rewrite for rewrite in reversed(rewrites) if rewrite.wanted}
    needed = {folder for path in arriving for folder in _folders_above(path)}

    def kind_afterwards(path: StorePath) -> str | None:
        side = arriving[path].wanted if path in arriving else None if path in leaving else catalog.entry(path)
        return side.kind if side else None

    for rewrite in rewrites:
        now, wanted = rewrite.now, rewrite.wanted
        if now and now.kind == FOLDER and not rewrite.stays:
            staying = (child for child in catalog.children(now.path) if child.path not in leaving)
            if now.path in needed or any(staying):
                yield rewrite, "the folder holds other files now"
        if wanted is None:
            continue
        is_taken = wanted.path not in leaving and catalog.entry(wanted.path) is not None
        if is_taken or arriving[wanted.path] is not rewrite:
            yield rewrite, f"another file has the name {show_path(wanted.path)} now"
        elif any(kind_afterwards(folder) not in (None, FOLDER) for folder in _folders_above(wanted.path)):
            yield rewrite, "a file now stands where its folder was"


def _folders_above(path: StorePath) -> list[StorePath]:
    return [path[:depth] for depth in range(2, len(path))]


@dataclass
class _MoveOnward(Move):
    """A move of what an earlier mutation of the same change set has left."""

    earlier: Mutation | None = None

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        if self.earlier:
            self.source = self.earlier.result
        return super().apply(session, transaction)


@dataclass
class _Bind(Mutation):
    """Tells the next mutation what an earlier one has left at the path."""

    tell: Callable[[Entry | None], None]

    def apply(self, session: Session, transaction: Transaction) -> None:
        self.tell(transaction.entry(self.path))


def _bound(mutation: Mutation) -> list[Mutation]:
    for name in ("planned", "source", "replaces"):
        entry = getattr(mutation, name, None)
        if entry and entry.seq == PLANNED_SEQ:
            return [_Bind(entry.path, partial(setattr, mutation, name)), mutation]
    return [mutation]


class Rewriting:
    """The mutations for rewrites that have no obstacles. Their content is held in `drafts`."""

    def __init__(
        self, session: Session, catalog: Catalog, rewrites: Sequence[Rewrite], drafts: ExitStack
    ) -> None:
        self._session = session
        self._catalog = catalog
        self._drafts = drafts
        self._rewrites = sorted(rewrites, key=lambda rewrite: rewrite.path)
        self._free_ids = FreeIds(catalog, set())
        self._folder_modes = {r.path: r.wanted.mode for r in rewrites if r.wanted and r.wanted.kind == FOLDER}
        self._folders_made: set[StorePath] = set()

    def mutations(self) -> list[Mutation]:
        going = [rewrite.now for rewrite in self._rewrites if rewrite.now and not rewrite.stays]
        going.sort(key=lambda entry: entry.path, reverse=True)
        first: list[Mutation] = [Remove(entry.path, entry) for entry in going if entry.kind != FOLDER]
        last: list[Mutation] = [Remove(entry.path, entry) for entry in going if entry.kind == FOLDER]
        removed = {mutation.path for mutation in first}
        arrivals: list[tuple[Rewrite, Mutation | None]] = []
        for rewrite in self._rewrites:
            now, wanted = rewrite.now, rewrite.wanted
            if wanted and now and rewrite.stays:
                written = self._update(rewrite, now)
                first += [written] if written else []
                if wanted.path == now.path:
                    continue
                if self._is_blocked(wanted.path, removed):
                    # Files that swap names must step aside first.
                    aside = (now.path[0], f".moving-{os.urandom(6).hex()}")
                    first.append(_MoveOnward(aside, now, earlier=written))
                    arrivals.append((rewrite, first[-1]))
                else:
                    first += [*self._folders_for(wanted.path), _MoveOnward(wanted.path, now, earlier=written)]
            elif wanted:
                arrivals.append((rewrite, None))
        for rewrite, stepped_aside in arrivals:
            last += self._folders_for(rewrite.path)
            if stepped_aside and rewrite.now:
                last.append(_MoveOnward(rewrite.path, rewrite.now, earlier=stepped_aside))
            else:
                last.append(self._write(rewrite, None))
                if rewrite.wanted and rewrite.wanted.kind == FOLDER and rewrite.attributes:
                    last.append(SetAttributes(rewrite.path, rewrite.attributes))
                if rewrite.ending and rewrite.ending.path != rewrite.path:
                    last.append(NoteReturn(rewrite.path, key_of(rewrite.ending)))
        return [each for mutation in first + last for each in _bound(mutation)]

    def _update(self, rewrite: Rewrite, now: Entry) -> Mutation | None:
        if not rewrite.contents.same(Version.of(now), rewrite.wanted):
            return self._write(rewrite, now)
        return (
            SetAttributes(now.path, rewrite.attributes) if rewrite.attributes and now.kind != LINK else None
        )

    def _is_blocked(self, path: StorePath, removed: set[StorePath]) -> bool:
        there = (self._catalog.entry(each) for each in (*_folders_above(path), path) if each not in removed)
        return any(entry and (entry.path == path or entry.kind != FOLDER) for entry in there)

    def _folders_for(self, path: StorePath) -> list[Mutation]:
        missing = [folder for folder in _folders_above(path) if folder not in self._folders_made]
        self._folders_made.update(missing)
        return [MakeFolder(folder, self._folder_modes.get(folder), if_missing=True) for folder in missing]

    def _write(self, rewrite: Rewrite, over: Entry | None) -> Mutation:
        wanted, store = rewrite.wanted, self._session.store
        assert wanted is not None
        path = over.path if over else wanted.path
        if wanted.kind == FOLDER:
            return MakeFolder(path, wanted.mode, if_missing=True)
        file_id = None if over else self._free_id(rewrite, wanted)
        if wanted.kind == LINK:
            return MakeLink(path, name_from_bytes(rewrite.contents.read(wanted)), wanted.mode, file_id, over)
        draft = self._drafts.enter_context(store.drafts.temporary())
        draft.extend(rewrite.contents.source(wanted))
        content = store.stage(draft, path, store.settings.keeps_history(path, wanted.size, over))
        if content.blob and wanted.blob and wanted.blob not in rewrite.contents.made:
            # Content that was appended to would otherwise be stored again, under another id.
            content = content._replace(blob=blobs.stored(wanted.blob, wanted.size))
        # Thousands may be staged at once.
        draft.close()
        attributes = Attributes() if over else Attributes(mode=wanted.mode)
        attributes.update(rewrite.attributes)
        if file_id:
            attributes["id"] = file_id
        return Write(path, over, content, Origin.HISTORY, rewrite.operation, attributes)

    def _free_id(self, rewrite: Rewrite, wanted: Version) -> str | None:
        """The version's own id, unless another file may have that by now."""
        last = next(self._catalog.history(wanted.path, 1), None)
        if last is None:
            return None if rewrite.ending else wanted.id
        return self._free_ids.take(Reversal(None, last)) if last.id == wanted.id else None
