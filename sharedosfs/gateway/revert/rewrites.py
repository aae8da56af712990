"""Plans the mutations that turn files into given versions. Every revert and acceptance goes through it."""

import os
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from sharedosfs.gateway.authorship.net_changes import Track
from sharedosfs.gateway.authorship.versions import Contents
from sharedosfs.gateway.commit.claims import reservations
from sharedosfs.gateway.commit.content_writes import Origin, Write
from sharedosfs.gateway.commit.mutations import (
    Attributes,
    Bookkeeping,
    MakeFolder,
    MakeLink,
    Move,
    Mutation,
    Remove,
    SetAttributes,
)
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, folders_above, name_from_bytes, show_path
from sharedosfs.store.carried_lines import plan_steps
from sharedosfs.store.catalog import Catalog, history_key
from sharedosfs.store.content import blobs
from sharedosfs.store.held.overlay import OverlaidCatalog
from sharedosfs.store.records import FOLDER, LINK, Change, Entry, Operation
from sharedosfs.store.reviews import Version, key_of, note_return
from sharedosfs.store.transaction import Content, Transaction

#: The `seq` of an entry that an earlier rewrite of the same commit will have made.
PLANNED_SEQ = -1
#: Syncing thousands of drafts at once would keep the disk from everyone else's commits.
_STAGED_A_SYNC = 500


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
    return found | in_the_way(catalog, [each for each in rewrites if each not in found])


def in_the_way(catalog: Catalog, rewrites: Sequence[Rewrite]) -> dict[Rewrite, str]:
    """Those that other files keep from being carried out, each with the reason."""
    found: dict[Rewrite, str] = {}
    while more := dict(_blocked(catalog, [each for each in rewrites if each not in found])):
        found |= more
    return found


def _blocked(catalog: Catalog, rewrites: Sequence[Rewrite]) -> Iterator[tuple[Rewrite, str]]:
    leaving = {rewrite.now.path for rewrite in rewrites if rewrite.now}
    arriving = {rewrite.wanted.path: rewrite for rewrite in reversed(rewrites) if rewrite.wanted}
    needed = folders_above(arriving)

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
        elif any(kind_afterwards(folder) not in (None, FOLDER) for folder in folders_above([wanted.path])):
            yield rewrite, "a file now stands where its folder was"


@dataclass
class _MoveOnward(Move):
    """A move of what an earlier mutation of the same change set has left."""

    earlier: Mutation | None = None

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        if self.earlier:
            self.source = self.earlier.result
        return super().apply(session, transaction)


@dataclass
class _Bind(Bookkeeping):
    """Tells the next mutation what an earlier one has left at the path."""

    tell: Callable[[Entry | None], None]

    def apply(self, session: Session, transaction: Transaction) -> None:
        self.tell(transaction.entry(self.path))


@dataclass
class _NoteReturn(Bookkeeping):
    """Lets line authorship follow a file that is deleted at one name, and restored at another."""

    #: The deletion's key in history.
    ending: bytes

    def apply(self, session: Session, transaction: Transaction) -> None:
        # A held version is in no history.
        if not isinstance(transaction, OverlaidCatalog):
            note_return(transaction, transaction.writer, self.ending, self.path)


class _FreeIds:
    """Gives a file back the id that it had, unless another path has that now."""

    def __init__(self, catalog: Catalog, freed: Container[str]) -> None:
        self._catalog = catalog
        self._freed = freed
        self._taken: set[str] = set()
        self._passed_on: dict[int, set[str]] = {}

    def take(self, wanted: Version, *, is_new: bool) -> str | None:
        last = next(self._catalog.history(wanted.path, 1), None)
        is_free = wanted.id in self._freed or (self._ended_by(last, wanted.id) if last else is_new)
        if wanted.id in self._taken or not is_free:
            return None
        self._taken.add(wanted.id)
        return wanted.id

    def _ended_by(self, last: Change, file_id: str) -> bool:
        if last.operation != Operation.DELETE or last.id != file_id:
            return False
        # An earlier restore may have deleted it here and, in the same commit, put it back elsewhere.
        if last.time_ns not in self._passed_on:
            commit = takewhile(lambda change: change.time_ns == last.time_ns, self._catalog.changes(last.seq))
            self._passed_on[last.time_ns] = {change.id for change in commit if not change.ends_path}
        return file_id not in self._passed_on[last.time_ns]


def _bound(mutation: Mutation) -> list[Mutation]:
    for name in ("planned", "source", "replaces"):
        entry = getattr(mutation, name, None)
        if entry and entry.seq == PLANNED_SEQ:
            return [_Bind(entry.path, partial(setattr, mutation, name)), mutation]
    return [mutation]


class Rewriting:
    """The mutations for rewrites that have no obstacles. Their content is held in `drafts`."""

    def __init__(
        self,
        session: Session,
        catalog: Catalog,
        rewrites: Sequence[Rewrite],
        drafts: ExitStack,
        *,
        lists_again: bool = False,
    ) -> None:
        """With `lists_again`, rejected lines that come back wait for review again."""
        self._lists_again = lists_again
        self._session = session
        self._catalog = catalog
        self._drafts = drafts
        self._rewrites = sorted(rewrites, key=lambda rewrite: rewrite.path)
        self._going = [each.now for each in rewrites if each.now and not each.stays]
        self._going_by_id = {entry.id: entry for entry in self._going}
        self._free_ids = _FreeIds(catalog, self._going_by_id)
        self._staged = 0
        self._folder_modes = {r.path: r.wanted.mode for r in rewrites if r.wanted and r.wanted.kind == FOLDER}
        self._folders_made: set[StorePath] = set()

    def mutations(self) -> list[Mutation]:
        going = sorted(self._going, key=lambda entry: entry.path, reverse=True)
        removals = [Remove(entry.path, entry, is_named=False) for entry in going]
        first: list[Mutation] = [each for each in removals if each.planned.kind != FOLDER]
        last: list[Mutation] = [each for each in removals if each.planned.kind == FOLDER]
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
                    shared = folders_above([now.path]) & folders_above([wanted.path])
                    aside = (*max(shared, default=now.path[:1]), f".moving-{os.urandom(6).hex()}")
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
                last += self._arrive(rewrite)
        return [each for mutation in first + last for each in _bound(mutation)]

    def _arrive(self, rewrite: Rewrite) -> Iterator[Mutation]:
        wanted, ending = rewrite.wanted, rewrite.ending
        assert wanted is not None
        file_id = self._free_ids.take(wanted, is_new=ending is None)
        yield self._write(rewrite, None, file_id)
        left = self._going_by_id.get(file_id or "")
        if wanted.kind == FOLDER:
            yield from [SetAttributes(wanted.path, rewrite.attributes)] if rewrite.attributes else ()
        elif ending and ending.path != wanted.path:
            yield _NoteReturn(wanted.path, key_of(ending))
        elif left and left.kind != FOLDER and left.seq != PLANNED_SEQ:
            yield _NoteReturn(wanted.path, history_key(left.path, left.revision, ended=True))

    def _update(self, rewrite: Rewrite, now: Entry) -> Mutation | None:
        if not rewrite.contents.same(Version.of(now), rewrite.wanted):
            return self._write(rewrite, now)
        return (
            SetAttributes(now.path, rewrite.attributes) if rewrite.attributes and now.kind != LINK else None
        )

    def _is_blocked(self, path: StorePath, removed: set[StorePath]) -> bool:
        there = (self._catalog.entry(each) for each in (*folders_above([path]), path) if each not in removed)
        return any(entry and (entry.path == path or entry.kind != FOLDER) for entry in there)

    def _folders_for(self, path: StorePath) -> list[Mutation]:
        missing = sorted(folders_above([path]) - self._folders_made)
        self._folders_made.update(missing)
        return [MakeFolder(folder, self._folder_modes.get(folder), if_missing=True) for folder in missing]

    def _write(self, rewrite: Rewrite, over: Entry | None, file_id: str | None = None) -> Mutation:
        wanted = rewrite.wanted
        assert wanted is not None
        path = over.path if over else wanted.path
        if wanted.kind == FOLDER:
            return MakeFolder(path, wanted.mode, file_id, if_missing=True)
        if wanted.kind == LINK:
            return MakeLink(path, name_from_bytes(rewrite.contents.read(wanted)), wanted.mode, file_id, over)
        attributes = Attributes() if over and rewrite.operation is None else Attributes(mode=wanted.mode)
        attributes.update(rewrite.attributes)
        if file_id:
            attributes["id"] = file_id
        content = self._stage(rewrite.contents, wanted, path, over)
        if self._lists_again and content.versioned:
            engine, source = self._session.store.engine, rewrite.contents.source(wanted)
            content = content._replace(steps=plan_steps(engine, path, over, source, only_rejected=True))
        return Write(path, over, content, Origin.HISTORY, rewrite.operation, attributes)

    def _stage(self, contents: Contents, wanted: Version, path: StorePath, over: Entry | None) -> Content:
        store = self._session.store
        self._staged += 1
        if self._staged % _STAGED_A_SYNC == 0:
            store.sync_drafts()
        versioned = store.settings.keeps_history(path, wanted.size, over)
        # It is closed at once, since thousands may be staged.
        with closing(self._drafts.enter_context(store.drafts.temporary())) as draft:
            draft.extend(contents.source(wanted))
            if wanted.blob is None or wanted.blob in contents.made:
                return store.stage(draft, path, versioned)
            if draft.size > blobs.PIECE:
                store.make_ready(draft, path)
        needs_blob = versioned or not store.engine.tree.holds_content
        return Content(
            wanted.size, versioned, blobs.stored(wanted.blob, wanted.size) if needs_blob else None, draft.name
        )
