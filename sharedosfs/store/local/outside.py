"""Turning edits made outside any mount into revisions by `service:external`."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from typing import NamedTuple

from sharedosfs.errors import Busy, Damaged
from sharedosfs.platform.files import PLACE_ONLY
from sharedosfs.policy.addresses import EXTERNAL
from sharedosfs.policy.paths import StorePath, name_from_bytes, name_to_bytes
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content import blobs
from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.engine import EVERYTHING, Engine
from sharedosfs.store.hiding.book import BookEditor, read_book
from sharedosfs.store.hiding.file_labels import read_ahead
from sharedosfs.store.hiding.sketches import hidden_path_of_inode
from sharedosfs.store.local.plain import PlainFolders, kind_of, matches, read_xattrs, stamp_of
from sharedosfs.store.local.scan import Difference, Scan
from sharedosfs.store.records import FILE, FOLDER, LINK, PERMISSION_BITS, Entry, Operation
from sharedosfs.store.settings import MAX_KEPT_SIZE, Settings
from sharedosfs.store.transaction import Content, Transaction, new_entry, transacting

_BATCH_FILES, _BATCH_BYTES = 1000, 16 << 20


class _Read(NamedTuple):
    """A plain file that differs from the catalog, as it was read."""

    before: Entry | None
    #: Its attributes.
    like: Entry
    #: None if only those have changed.
    content: Content | None = None
    operation: Operation | None = None


class OutsideEdits:
    def __init__(self, engine: Engine, plain: PlainFolders, settings: Settings) -> None:
        self._engine = engine
        self._plain = plain
        self._settings = settings

    def notice(self, paths: Collection[StorePath], depth: int, *, complete: bool = False) -> bool:
        """`complete` says that `paths` has both ends of any rename, so that no wider look is needed."""
        found = self._scan(paths, depth)
        if not found:
            return False
        if self._may_be_half_a_rename(found.values(), complete) and not (() in paths and depth == EVERYTHING):
            found = self._scan([()], EVERYTHING)
        # What we saw may have been another process in mid-commit.
        with self._engine.tree.locked():
            found = self._scan({*found, *self._last_places_of_hidden(found.values())}, 0)
            with self._engine.read() as reader:
                began = Catalog(reader).head()
            files = self._record_structure(sorted(found.values(), key=lambda item: item.path))
        # Reading is the slow part, so it goes without the lock, but for files that were overtaken meanwhile.
        if overtaken := self._record_files(self._hidden_first(files), began):
            with self._engine.tree.locked():
                again = sorted(self._scan(overtaken, 0).values(), key=lambda item: item.path)
                self._record_files(self._record_structure(again), began)
        return bool(found)

    def _scan(self, paths: Iterable[StorePath], depth: int) -> dict[StorePath, Difference]:
        found: dict[StorePath, Difference] = {}
        with self._engine.read() as reader:
            catalog = Catalog(reader)
            scan = Scan(self._plain, catalog)
            for path in sorted(paths):
                if depth or path not in found:
                    found.update((item.path, item) for item in scan.differences(path, depth))
            for claim in catalog.claims() if found else ():
                if claim.in_place:
                    found.pop(claim.path, None)
        return found

    def _may_be_half_a_rename(self, found: Collection[Difference], complete: bool) -> bool:
        """A file that has only replaced another is how editors save, so it is worth no wider look."""
        return not complete and not all(
            item.entry and item.status and (item.same_inode or (item.same_kind and item.entry.kind != FOLDER))
            for item in found
        )

    def _last_places_of_hidden(self, found: Iterable[Difference]) -> set[StorePath]:
        """Where those of the new inodes were that are hidden files', and the folders above."""
        inodes = [item.status.st_ino for item in found if item.status and not item.same_inode]
        with self._engine.read() as reader:
            places = list(filter(None, (hidden_path_of_inode(reader, inode) for inode in inodes)))
        return {place[:depth] for place in places for depth in range(2, len(place) + 1)}

    def _hidden_first(self, paths: list[StorePath]) -> list[StorePath]:
        """A copy can only be recognised once its original has been recorded."""
        with self._engine.read() as reader:
            book = BookEditor(read_book(reader))
        return sorted(paths, key=lambda path: not book.hiders_of(path)) if book.sources.by_id else paths

    def _transacting(self) -> AbstractContextManager[Transaction]:
        return transacting(self._engine, str(EXTERNAL), plain_is_done=True)

    def _record_structure(self, found: list[Difference]) -> list[StorePath]:
        """Commit moves, deletions, folders and links at once. Returns the files that are left to read."""
        if all(
            item.same_kind and item.same_inode and item.entry and item.entry.kind == FILE for item in found
        ):
            return [item.path for item in found]
        left = {
            item.entry.stamp[0]: item
            for item in found
            if item.entry and item.entry.stamp and not item.same_inode
        }
        with self._transacting() as transaction:
            arrivals = {item.path: source for item in found if (source := self._came_from(item, left))}
            moves = {
                path: source.entry for path, source in arrivals.items() if source.entry and not source.status
            }
            moves = {item.path: moves[item.path] for item in found if not item.entry and item.path in moves}
            for path, source in arrivals.items():
                parent = arrivals.get(path[:-1])
                if parent is None or (*parent.path, path[-1]) != source.path:
                    transaction.follow_rename(source.path, path)
            moved = {entry.path for entry in moves.values()}
            for item in reversed(found):
                if item.entry and not item.same_kind and item.path not in moved:
                    transaction.remove(item.entry)
            for item in found:
                if entry := moves.get(item.path):
                    transaction.relocate(entry, entry._replace(path=item.path))
                if item.status and kind_of(item.status) != FILE:
                    self._record_folder_or_link(transaction, item.path, item.status)
        return [item.path for item in found if item.status and kind_of(item.status) == FILE]

    def _came_from(self, item: Difference, left: dict[int, Difference]) -> Difference | None:
        source = left.get(item.status.st_ino) if item.status and not item.same_inode else None
        if not (item.status and source and source.entry) or source.entry.kind != kind_of(item.status):
            return None
        if self._plain.birth_ns(item.path) > source.entry.stamp[-1]:
            return None
        return left.pop(item.status.st_ino)

    def _record_folder_or_link(
        self, transaction: Transaction, path: StorePath, status: os.stat_result
    ) -> None:
        before = transaction.entry(path)
        if stat.S_ISDIR(status.st_mode):
            like = _as_found(before or transaction.blank(path, FOLDER), status)
            transaction.restamp(like) if before else transaction.make_folder(like)
            return
        try:
            with self._plain.folder(path[:-1]) as folder:
                target = name_from_bytes(os.readlink(name_to_bytes(path[-1]), dir_fd=folder))
        except OSError:
            return
        like = _as_found(before or transaction.blank(path, LINK), status)
        transaction.restamp(like) if before and before.link_target == target else transaction.make_link(
            like, target
        )

    def _record_files(self, paths: list[StorePath], began: int) -> list[StorePath]:
        """Returns those that were replaced, or changed in the catalog, after they were read."""
        pending, overtaken = iter(paths), []
        while batch := list(self._read_batch(pending)):
            with self._engine.tree.locked():
                differing = self._scan([read.like.path for read in batch], 0)
                with self._transacting() as transaction:
                    # A visible note that was renamed by making it anew has just been recorded as deleted.
                    transaction.hiding.arrivals_after = began
                    for read in batch:
                        path = read.like.path
                        if path not in differing:
                            continue
                        if not _is_as_read(read, differing[path]) or transaction.entry(path[:-1]) is None:
                            overtaken.append(path)
                        elif read.content is None:
                            transaction.restamp(read.like)
                        else:
                            transaction.write(path, read.content, like=read.like, operation=read.operation)
        return overtaken

    def _read_batch(self, paths: Iterator[StorePath]) -> Iterator[_Read]:
        files = size = 0
        for path in paths:
            with self._engine.read() as reader:
                before = Catalog(reader).entry(path)
            with suppress(FileNotFoundError, NotADirectoryError, Busy):
                if read := self._read_file(path, before):
                    yield read
                    files, size = files + 1, size + (read.content.size if read.content else 0)
            if files >= _BATCH_FILES or size >= _BATCH_BYTES:
                return

    def _read_file(self, path: StorePath, before: Entry | None) -> _Read | None:
        try:
            descriptor = self._plain.open(path, os.O_RDONLY)
        except PermissionError:
            descriptor = self._plain.open(path, PLACE_ONLY)
            readable = False
        except OSError:
            return None
        else:
            readable = True
        status = os.fstat(descriptor)
        with closing(OpenFile(descriptor, status.st_size)) as file:
            if kind_of(status) != FILE or (before and matches(before, status)):
                return None
            like = _as_found(before or new_entry(path, FILE), status)._replace(xattrs=read_xattrs(descriptor))
            keepable = readable and file.size <= MAX_KEPT_SIZE
            if not (keepable and self._settings.keeps_history(path, file.size, before)):
                same = before and before.stamp[1:3] == like.stamp[1:3]
                if readable and not same:
                    read_ahead(self._engine, path, file, like.stamp)
                return _Read(before, like, None if same else Content(file.size, versioned=False, blob=None))
            grown = bool(before and before.blob and self._starts_with(file, before.blob, before.size))
            if grown and before and before.size == file.size:
                return _Read(before, like)
            blob = blobs.prepare(self._engine, file)
            read_ahead(self._engine, path, file, blob.id)
            from sharedosfs.store.carried_lines import plan_steps

            # Only a file that grew in place is an append: `tail -f` must keep its inode.
            appended = grown and before is not None and before.stamp[:1] == like.stamp[:1]
            content = Content(
                blob.size, versioned=True, blob=blob, steps=plan_steps(self._engine, path, before, file)
            )
            return _Read(before, like, content, Operation.APPEND if appended else None)

    def _starts_with(self, file: OpenFile, blob: bytes, size: int) -> bool:
        if file.size < size:
            return False
        if blobs.is_sha256(blob):
            return blobs.sha256_of(OpenFile(file.descriptor, size)) == blob
        try:
            return blobs.starts_with(file, blobs.Blob(self._engine, blob))
        except Damaged:
            return False


def _is_as_read(read: _Read, now: Difference) -> bool:
    """The file may have grown since: its stamp is then out of date, and it is read again next time."""
    return now.entry == read.before and now.status is not None and now.status.st_ino == read.like.stamp[0]


def _as_found(entry: Entry, status: os.stat_result) -> Entry:
    stamp = stamp_of(status)
    # The plain mode can be wider than the one that was asked for; that is no outside chmod.
    mode = entry.mode if entry.stamp[3:4] == (stamp.mode,) else stamp.mode & PERMISSION_BITS
    return entry._replace(mode=mode, mtime_ns=stamp.mtime_ns, stamp=stamp)
