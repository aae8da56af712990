"""Brings a copy of a store up to date, in one commit, so that a kill leaves either its old state or its new.

New content goes in before that commit, and content that the source no longer has is erased after it.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from sharedosfs.policy.paths import StorePath, format_path
from sharedosfs.store.catalog import Catalog, entry_key
from sharedosfs.store.content.collection import in_batches, keeping_content
from sharedosfs.store.copy import (
    BACKUP_HEAD,
    BACKUP_MARK,
    COPIED_AS_THEY_ARE,
    Files,
    copy_objects,
    is_copied,
)
from sharedosfs.store.engine import Reader, Step, Writer
from sharedosfs.store.records import FOLDER, Entry, pack, unpack
from sharedosfs.store.store import Store

#: A table is compared in parts, each of which is held in memory.
_ROWS_A_PART = 20_000


class Updated(NamedTuple):
    #: How many paths were brought up to date.
    paths: int
    #: Files without history that were written to all the while, or deleted, or could not be read.
    unsettled: list[str]


def update_copy(source: Store, target: Store, mark: bytes) -> Updated:
    with keeping_content(source.state), ExitStack() as drafts:
        with target.read() as copy:
            known = unpack(copy.reader.get("meta", BACKUP_HEAD) or pack(0))
        with source.read() as catalog:
            touched = {change.path for change in catalog.changes(known)}
        # Someone may have edited the copy's plain files.
        for path in touched:
            target.notice_outside_edits(path, 0)
        with source.read() as catalog, target.read() as copy:
            head, objects = catalog.head(), set(catalog.reader.object_digests())
            stored = set(copy.reader.object_digests())
            rows = [
                (table, key, value)
                for table in (*COPIED_AS_THEY_ARE, "meta")
                for key, value in _differences(catalog.reader, copy.reader, table)
                if is_copied(table, key)
            ]
            paths = _changed_paths(catalog, copy, known)
            entries = [(path, copy.entry(path), catalog.entry(path)) for path in sorted(paths)]
        copy_objects(source, sorted(objects - stored), target.engine)
        files = Files(source, target)
        staged = {}
        for path, old, new in entries:
            if new and not _has_same_content(old, new):
                staged[path] = files.stage(new, drafts)
        target.sync_drafts()
        with target.engine.write(durable=True) as writer:
            for table, key, value in rows:
                writer.put(table, key, value) if value is not None else writer.delete(table, key)
            for path, old, new in reversed(entries):
                if old and (new is None or new.kind != old.kind):
                    _put(target, writer, path, Step(old, None))
            for path, old, new in entries:
                if new:
                    entry, draft, _ = staged.get(path) or (
                        new._replace(stamp=old.stamp if old else ()),
                        None,
                        None,
                    )
                    _put(
                        target,
                        writer,
                        path,
                        Step(old if old and old.kind == new.kind else None, entry, draft),
                    )
            writer.put("meta", BACKUP_MARK, mark)
            writer.put("meta", BACKUP_HEAD, pack(head))
    for batch in in_batches(sorted(stored - objects)):
        with target.engine.write() as writer:
            for digest in batch:
                writer.delete_object(digest)
    target.engine.reclaim()
    return Updated(len(paths), sorted(map(format_path, files.torn + files.gone)))


def _changed_paths(source: Catalog, copy: Catalog, known: int) -> set[StorePath]:
    """With the folders that hold them, whose times have changed too."""
    paths = {change.path for catalog in (source, copy) for change in catalog.changes(known)}
    return paths | {path[:-1] for path in paths if len(path) > 1}


def _has_same_content(old: Entry | None, new: Entry) -> bool:
    return (
        old is not None
        and old.kind == new.kind
        and (new.kind == FOLDER or (old.blob is not None and old.blob == new.blob))
    )


def _put(target: Store, writer: Writer, path: StorePath, step: Step) -> None:
    before, after = step.before, step.after
    is_kept_folder = before and after and after.kind == FOLDER
    if len(path) > 1 and path[0] in target.roots and not is_kept_folder:
        after = writer.after_commit(step)
    writer.put("entries", entry_key(path), pack(after)) if after else writer.delete(
        "entries", entry_key(path)
    )


def _differences(source: Reader, copy: Reader, table: str) -> Iterator[tuple[bytes, bytes | None]]:
    """The rows that the copy lacks or has otherwise, and with None those that it alone has."""
    start: bytes | None = b""
    while start is not None:
        ours = list(source.scan(table, start, limit=_ROWS_A_PART + 1))
        stop = ours.pop()[0] if len(ours) > _ROWS_A_PART else None
        if ours != (theirs := list(copy.scan(table, start, stop))):
            wanted, found = dict(ours), dict(theirs)
            yield from ((key, None) for key in found.keys() - wanted.keys())
            yield from ((key, value) for key, value in ours if found.get(key) != value)
        start = stop
