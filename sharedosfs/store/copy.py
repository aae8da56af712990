"""Copying a whole store into an unused one, on any engine, and verifying the result.

The tables come from one snapshot of the source, whose writers go on. Content never changes under its id, so
it is copied afterwards. The target cannot be opened from the first row that is written until the copy has
been verified, and one that is left unfinished can be copied into again.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from sharedosfs.errors import AlreadyExists, Busy, Damaged, InvalidInput, TooLarge, Unavailable
from sharedosfs.platform.files import sync_disk
from sharedosfs.policy.addresses import EXTERNAL
from sharedosfs.policy.paths import StorePath, format_path, show_path
from sharedosfs.store import audit
from sharedosfs.store.catalog import Catalog, entry_key
from sharedosfs.store.content import blobs
from sharedosfs.store.content.collection import in_batches, is_collection_row, keeping_content
from sharedosfs.store.content.drafts import Draft
from sharedosfs.store.content.open_files import OpenFile, data_of
from sharedosfs.store.engine import TABLES, Engine, Reader, Step
from sharedosfs.store.grants import load_grants
from sharedosfs.store.records import FILE, FOLDER, Entry, number_key, pack
from sharedosfs.store.settings import (
    LOCAL_ENGINE,
    MAX_KEPT_SIZE,
    Root,
    Settings,
    check_roots,
    load_settings,
    save_settings,
)
from sharedosfs.store.store import UNFINISHED_COPY, Store, open_engine, share_settings
from sharedosfs.store.transaction import transacting

_BATCH_ITEMS, _BATCH_FILES, _BATCH_BYTES = 2000, 200, 8 << 20
_READS_OF_A_CHANGING_FILE = 3
# Entries depend on the engine, and a claim belongs to a mount of the source.
COPIED_AS_THEY_ARE = tuple(table for table in TABLES if table not in ("meta", "entries", "claims"))
#: Rows of `meta` in a backup: whose it is, and the last of that store's changes that it has.
BACKUP_MARK, BACKUP_HEAD = b"backup", b"backup_head"
_SET_LAST = (b"format", b"settings", UNFINISHED_COPY, BACKUP_MARK, BACKUP_HEAD)

Row = tuple[bytes, bytes]


class Copied(NamedTuple):
    files: int
    changes: int
    grants: int
    audit_records: int
    #: Files without history that were written to all the while, or deleted, or could not be read.
    unsettled: tuple[str, ...] = ()


class _Moment(NamedTuple):
    """What is remembered of the source's snapshot, once its tables have been copied."""

    table_hashes: dict[str, bytes]
    #: Each folder before what it holds.
    entries: list[Entry]
    objects: list[bytes]
    head: int
    audit_head: tuple[int, bytes]
    format: bytes


def copy_store(source: Store, folder: Path, mark: bytes | None = None) -> Copied:
    """Copy the source as it is now. `folder` holds an unused store, or an unfinished copy.

    A backup is finished with its `mark`.
    """
    if folder == source.folder:
        raise InvalidInput("the source and the target are the same store")
    old = load_settings(folder)
    settings = settings_for(source.settings, old, folder)
    with closing(open_engine(folder, old)) as engine:
        _empty(engine, old, settings, source, folder)
    _make_roots(old, settings, folder)
    with keeping_content(source.state):
        with closing(open_engine(folder, settings)) as engine:
            with source.read() as catalog:
                moment = _moment_of(catalog, _copy_tables(catalog.reader, engine))
            # Files without history come first, since only they can change.
            files = Files(source, Store(folder, settings, engine))
            files.copy(moment.entries)
            copy_objects(source, moment.objects, engine)
        # Opened afresh, so that what is verified comes from the engine and not from a cache.
        with closing(open_engine(folder, settings)) as engine:
            copied = _verify(source, moment, files, Store(folder, settings, engine))
            _finish(engine, settings, moment, files, mark)
    return copied


def bring_up_to_date(source: Store) -> None:
    """Before a copy: record what has happened outside."""
    if offline := source.engine.tree.offline_roots():
        raise Unavailable(
            f"the root {offline[0]} is offline; bring its folder back, so that it is copied too"
        )
    source.notice_outside_edits()
    source.store_spooled_audit()


def _empty(engine: Engine, old: Settings, settings: Settings, source: Store, folder: Path) -> None:
    if engine.peers.live():
        raise Busy(f"the store at {folder} is mounted; unmount it before copying into it")
    with engine.read() as reader:
        if reader.get("meta", UNFINISHED_COPY):
            _remove_copied_files(engine, Catalog(reader), old)
    used = AlreadyExists(f"the store at {folder} has been used; copy into a new folder and an empty database")
    roots = [*old.roots.values(), *settings.roots.values()]
    if any(root.folder and root.folder.is_dir() and os.listdir(root.folder) for root in roots):
        raise used
    with source.read() as original:
        first_id = original.change(1).id
    with engine.write(durable=True) as writer:
        if not writer.get("meta", UNFINISHED_COPY):
            catalog = Catalog(writer)
            if catalog.change(1).id == first_id:
                raise InvalidInput("the target is the same store as the source, or a copy of it already")
            if any(len(change.path) > 1 for change in catalog.changes()) or len(load_grants(writer)) > 1:
                raise used
        writer.put("meta", UNFINISHED_COPY, pack(True))
        writer.delete("meta", b"format")
    for table in TABLES:
        _empty_table(engine, table)
    _erase_objects(engine)


def _remove_copied_files(engine: Engine, catalog: Catalog, settings: Settings) -> None:
    """Only what an earlier try has put there, and that is still as it left it."""
    with engine.tree.locked():
        for entry in reversed(list(catalog.walk(()))):
            root = settings.roots.get(entry.path[0])
            if root and root.folder and len(entry.path) > 1:
                real = root.folder.joinpath(*entry.path[1:])
                if entry.kind == FOLDER:
                    with suppress(OSError):
                        real.rmdir()
                elif engine.tree.is_current(entry.path, entry):
                    real.unlink()


def _empty_table(engine: Engine, table: str) -> None:
    while True:
        with engine.write() as writer:
            keys = {key for key, _ in writer.scan(table, limit=_BATCH_ITEMS)}
            keys -= {UNFINISHED_COPY} if table == "meta" else set()
            for key in keys:
                writer.delete(table, key)
        if not keys:
            return


def _erase_objects(engine: Engine) -> None:
    """What an earlier try has left may have been purged from the source since."""
    with engine.read() as reader:
        digests = list(reader.object_digests())
    for batch in in_batches(digests):
        with engine.write() as writer:
            for digest in batch:
                writer.delete_object(digest)
    if digests:
        engine.reclaim()


def settings_for(source: Settings, old: Settings, folder: Path) -> Settings:
    """The source's roots and lists. A root that the target has adopted keeps its place."""
    roots = {}
    for name, root in source.roots.items():
        place = old.roots[name].folder if name in old.roots else folder / name
        roots[name] = Root(root.role, place if old.engine == LOCAL_ENGINE else None)
    check_roots(folder, roots)
    return source._replace(engine=old.engine, roots=roots)


def _make_roots(old: Settings, settings: Settings, folder: Path) -> None:
    for name in old.roots.keys() - settings.roots.keys():
        if old.roots[name].folder == folder / name:
            with suppress(OSError):
                (folder / name).rmdir()
    for root in settings.roots.values():
        if root.folder:
            root.folder.mkdir(exist_ok=True)
    save_settings(folder, settings)


def _moment_of(catalog: Catalog, table_hashes: dict[str, bytes]) -> _Moment:
    return _Moment(
        table_hashes=table_hashes,
        entries=list(catalog.walk(())),
        objects=list(catalog.reader.object_digests()),
        head=catalog.head(),
        audit_head=audit.head(catalog.reader),
        format=catalog.reader.get("meta", b"format") or b"",
    )


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[1])
        if len(batch) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _hash_of_rows(rows: Iterable[Row]) -> bytes:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(pack(row))
    return digest.digest()


def _copy_tables(source: Reader, target: Engine) -> dict[str, bytes]:
    """Returns a hash of each table that is copied as it is."""
    for table in (*COPIED_AS_THEY_ARE, "meta"):
        for batch in _batches(source.scan(table)):
            with target.write() as writer:
                for key, value in batch:
                    if is_copied(table, key):
                        writer.put(table, key, value)
    return {table: _hash_of_rows(source.scan(table)) for table in COPIED_AS_THEY_ARE}


def is_copied(table: str, key: bytes) -> bool:
    return table != "meta" or not (key in _SET_LAST or is_collection_row(key))


def _objects(source: Store, digests: list[bytes]) -> Iterator[Row]:
    for batch in in_batches(digests):
        with source.engine.read() as reader:
            for digest in batch:
                if (data := reader.get_object(digest)) is None:
                    raise Busy(
                        "content left the source during the copy; wait for any `gc` or `purge` on another "
                        "machine, run `mountctl fsck` on the source, then copy again"
                    )
                yield digest, data


def copy_objects(source: Store, digests: list[bytes], target: Engine) -> None:
    for batch in _batches(_objects(source, digests)):
        with target.write() as writer:
            for digest, data in batch:
                writer.put_object(digest, data)


def _fingerprint(content: blobs.Source) -> bytes:
    """Equal for equal content. Unlike its SHA-256, it costs nothing for holes."""
    digest = hashlib.sha256(pack(content.size))
    for offset, data in data_of(content):
        digest.update(pack(offset))
        digest.update(data)
    return digest.digest()


class Staged(NamedTuple):
    """An entry as the target will hold it, with the draft or the new blob that its content needs there."""

    entry: Entry
    draft: str | None = None
    blob: blobs.Prepared | None = None


class Files:
    """Copies the entries, and what the target needs beside objects to give them their content."""

    def __init__(self, source: Store, target: Store) -> None:
        self._source = source
        self._target = target
        #: Of each file that has no blob in the source, as it was read.
        self.fingerprints: dict[StorePath, bytes] = {}
        #: Copied as they were at no single moment.
        self.torn: list[StorePath] = []
        #: Copied as empty, for now.
        self.gone: list[StorePath] = []

    def copy(self, entries: list[Entry]) -> None:
        self.place_roots([entry for entry in entries if len(entry.path) == 1])
        inner = [entry for entry in entries if len(entry.path) > 1]
        inner.sort(key=lambda entry: (entry.kind != FOLDER, entry.blob is not None))
        waiting = inner[::-1]
        with closing(self._target.drafts):
            while waiting:
                self._copy_batch(waiting)
                # All at once, it would keep the disk from the source's writers.
                self._target.sync_drafts()

    def place_roots(self, roots: list[Entry]) -> None:
        """Their folders exist already, so the engine only has to recognise them."""
        engine = self._target.engine
        with engine.write() as writer:
            for entry in roots:
                stamp: tuple[int, ...] = ()
                if (root := self._target.roots.get(entry.path[0])) and root.folder:
                    with closing(OpenFile(os.open(root.folder, os.O_RDONLY), 0)) as real:
                        stamp = engine.tree.stamp_written(real.descriptor)
                writer.put("entries", entry_key(entry.path), pack(entry._replace(stamp=stamp)))

    def _copy_batch(self, waiting: list[Entry]) -> None:
        with ExitStack() as drafts:
            staged: list[Staged] = []
            size = 0
            while waiting and len(staged) < _BATCH_FILES and size < _BATCH_BYTES:
                staged.append(self.stage(waiting.pop(), drafts))
                size += staged[-1].entry.size
            with self._target.engine.write() as writer:
                for entry, draft, blob in staged:
                    if blob:
                        blobs.store(writer, blob)
                    is_served = entry.path[0] in self._target.roots
                    placed = writer.after_commit(Step(None, entry, draft)) if is_served else entry
                    writer.put("entries", entry_key(entry.path), pack(placed))

    def stage(self, entry: Entry, drafts: ExitStack) -> Staged:
        bare, engine = entry._replace(stamp=()), self._target.engine
        is_served = entry.path[0] in self._target.roots
        if entry.kind != FILE or not is_served or (entry.blob and not engine.tree.holds_content):
            return Staged(bare)
        draft = drafts.enter_context(self._target.drafts.temporary())
        if entry.blob:
            # From the store, which checks its hashes. A plain file may have decayed unnoticed.
            draft.fill(blobs.Blob(self._source.engine, entry.blob))
            draft.sync_if_large()
            # Thousands may be staged at once.
            draft.close()
            return Staged(bare._replace(blob=entry.blob if entry.versioned else None), draft.name)
        self._read_without_history(entry, draft)
        self.fingerprints[entry.path] = _fingerprint(draft)
        bare = bare._replace(size=draft.size)
        if engine.tree.holds_content:
            draft.sync_if_large()
            draft.close()
            return Staged(bare, draft.name)
        if draft.size > MAX_KEPT_SIZE:
            raise TooLarge(
                f"{show_path(entry.path)} is larger than the {MAX_KEPT_SIZE >> 30} GiB that a database "
                "keeps of a file; move it out of the store, then copy again"
            )
        blob = blobs.prepare(engine, draft)
        return Staged(bare._replace(blob=blob.id), blob=blob)

    def _read_without_history(self, entry: Entry, draft: Draft) -> None:
        """Such a file is written in place, so it is copied as it is now, which may be later than the rest."""
        for _ in range(_READS_OF_A_CHANGING_FILE):
            if (descriptor := self._open_plain(entry)) is None:
                self.gone.append(entry.path)
                return
            before = os.fstat(descriptor)
            with closing(OpenFile(descriptor, before.st_size)) as file:
                draft.fill(file)
                after = os.fstat(descriptor)
            if (before.st_size, before.st_mtime_ns) == (after.st_size, after.st_mtime_ns):
                return
        self.torn.append(entry.path)

    def _open_plain(self, entry: Entry) -> int | None:
        """The entry's file, or the one that has replaced it."""
        return self._source.engine.tree.open_path(entry.path)


def _verify(source: Store, moment: _Moment, files: Files, target: Store) -> Copied:
    def require(same: bool, what: str) -> None:
        if not same:
            raise Damaged(
                f"the copy differs from the source in {what}; run `mountctl fsck` on the source, check the "
                "target's disk, then copy again"
            )

    with target.read() as copy:
        for table, table_hash in moment.table_hashes.items():
            # An engine may add to the feed that it has made a folder.
            stop = number_key(moment.head + 1) if table == "changes" else None
            require(_hash_of_rows(copy.reader.scan(table, stop=stop)) == table_hash, f"the table {table}")
        for digest, data in _objects(source, moment.objects):
            require(copy.reader.get_object(digest) == data, f"the stored content {digest.hex()[:12]}")
        require(audit.head(copy.reader) == moment.audit_head, "the audit log")
        for ours, theirs in zip_longest(moment.entries, copy.walk(())):
            shown = show_path((ours or theirs).path)
            require(bool(ours and theirs) and _essence(ours) == _essence(theirs), shown)
            require(target.engine.tree.is_current(theirs.path, theirs), shown)
            if ours.kind == FILE and ours.path[0] in target.roots:
                expected = files.fingerprints.get(ours.path) or _fingerprint(
                    blobs.Blob(source.engine, ours.blob or b"")
                )
                require(_fingerprint_of(target, theirs) == expected, shown)
        return Copied(
            files=sum(1 for entry in moment.entries if entry.kind == FILE) - len(files.gone),
            changes=moment.head,
            grants=len(load_grants(copy.reader)),
            audit_records=audit.verify(copy.reader)[0],
            unsettled=tuple(sorted(map(format_path, files.torn + files.gone))),
        )


def _essence(entry: Entry) -> Entry:
    """What must be the same on every engine, however late a file without history was read."""
    return entry._replace(stamp=()) if entry.versioned else entry._replace(stamp=(), blob=None, size=0)


def _fingerprint_of(store: Store, entry: Entry) -> bytes:
    with closing(store.open_content(entry)) as content:
        return _fingerprint(content)


def _finish(engine: Engine, settings: Settings, moment: _Moment, files: Files, mark: bytes | None) -> None:
    with transacting(engine, str(EXTERNAL)) as transaction:
        for entry in filter(None, map(transaction.entry, files.gone)):
            transaction.remove(entry)
    for root in settings.roots.values():
        if root.folder:
            sync_disk(root.folder)
    with engine.write(durable=True) as writer:
        share_settings(writer, settings)
        writer.put("meta", b"format", moment.format)
        if mark:
            writer.put("meta", BACKUP_MARK, mark)
            writer.put("meta", BACKUP_HEAD, pack(moment.head))
        writer.delete("meta", UNFINISHED_COPY)
