"""Changing the catalog, in one transaction. Every change also goes into the feed and history."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from sharedosfs.policy.exclusions import follow_move, selectors_of
from sharedosfs.policy.paths import StorePath, check_path, name_to_bytes
from sharedosfs.store import audit, reviews
from sharedosfs.store.catalog import Catalog, entry_key, history_key, path_key
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import Engine, Step, Tree, Writer
from sharedosfs.store.grants import StoredGrant, grants_with_exclusions, save_grant
from sharedosfs.store.held import held_files
from sharedosfs.store.records import (
    DEFAULT_MODES,
    FILE,
    FOLDER,
    PERMISSION_BITS,
    Change,
    Claim,
    Entry,
    Operation,
    Rescue,
    Snapshot,
    number_key,
    pack,
)
from sharedosfs.store.runs import Save

if TYPE_CHECKING:
    from sharedosfs.store import carried_lines
    from sharedosfs.store.hiding.tracker import Tracker


def new_id() -> str:
    return os.urandom(12).hex()


def new_entry(path: StorePath, kind: str) -> Entry:
    """An entry that no commit has numbered yet."""
    return Entry(path, kind, new_id(), 0, 0, 0, DEFAULT_MODES[kind], 0, "")


class Content(NamedTuple):
    """A file's new content, ready to commit."""

    size: int
    versioned: bool
    blob: blobs.Prepared | None
    #: The draft that becomes the plain file; None when the plain file holds the content already.
    draft: str | None = None
    #: The revisions that come first, if it carries agents' lines.
    steps: Sequence["carried_lines.Step"] = ()


class Transaction(Catalog):
    def __init__(
        self, writer: Writer, author: str, now_ns: int, tree: Tree, *, plain_is_done: bool = False
    ) -> None:
        """With `plain_is_done`, changes describe what has already happened in the plain folders."""
        super().__init__(writer)
        self.writer = writer
        self.author = self._first_author = author
        self.now_ns = now_ns
        self.recovered = False
        #: The run that its revisions belong to.
        self.save = Save()
        #: Set while the owner publishes what `author` had waiting, which then needs no further review.
        self.is_accepted = False
        #: Whether it has changed what review shows, other than through the feed.
        self.changes_review = False
        #: Audit records that are to commit with the changes.
        self.audit: list[tuple[Any, ...]] = []
        self._plain_is_done = plain_is_done
        self._counters = self._initial = super().counters()
        self._tree = tree
        #: Whether mounts must hear of something that no counter shows.
        self._is_worth_telling = False
        self._changed_folders: set[StorePath] = set()

    @cached_property
    def hiding(self) -> "Tracker":
        """A transaction that touches no file, as for an audit record, never needs it."""
        from sharedosfs.store.hiding.tracker import Tracker

        return Tracker(self.writer, self._tree, self._first_author, head=self._initial.changes)

    @property
    def changed(self) -> bool:
        return self._counters != self._initial or self._is_worth_telling or self.changes_review

    @property
    def changes_access(self) -> bool:
        """Whether it has changed a grant, a rule or what they hide."""
        return self._counters.grants != self._initial.grants

    @property
    def committed(self) -> bool:
        return self.writer.committed

    def write(
        self,
        path: StorePath,
        content: Content,
        *,
        operation: Operation | None = None,
        like: Entry | None = None,
    ) -> Entry:
        """Give `path` new content. `like` supplies the id, mode, times and xattrs."""
        before = on_disk = self.entry(path)
        if content.steps:
            like = like or self.blank(path, FILE, before)
            operation = operation if operation == Operation.RESTORE else None
            before = self._write_steps(before, like, content.steps, operation)
        blob = blobs.store(self.writer, content.blob) if content.blob else None
        self.hiding.stored(content.blob)
        after = (like or self.blank(path, FILE, before))._replace(
            size=content.size, blob=blob, versioned=content.versioned
        )
        step = Step(on_disk, None, draft=content.draft) if content.draft else None
        return self._put(before, after, operation, step)

    def _write_steps(
        self,
        before: Entry | None,
        like: Entry,
        steps: Sequence["carried_lines.Step"],
        operation: Operation | None,
    ) -> Entry | None:
        """These revisions are in history alone. No plain file ever holds them."""
        author, save = self.author, self.save
        for step in steps:
            self.author, self.save = step.author or author, Save(*step.save)
            blob = blobs.store(self.writer, step.content)
            after = like._replace(size=step.content.size, blob=blob, versioned=True)
            before = self._put(before, after, None if step.author else operation, None)
            for key, checksum in step.lines:
                revision = history_key(before.path, before.revision, ended=False)
                from sharedosfs.store import agent_words

                agent_words.add_writing(
                    self.writer, key, agent_words.Writing(revision, self.author, checksum)
                )
        self.author, self.save = author, save
        return before

    def append(self, before: Entry, data: bytes) -> Entry:
        """Add at most one piece of content."""
        if before.blob is None:
            blob, tail = None, blobs.store(self.writer, blobs.prepare_small(data))
        else:
            blob = tail = blobs.store_append(self.writer, before.blob, data)
        self.hiding.appended(before, data)
        after = before._replace(size=before.size + len(data), blob=blob, mtime_ns=self.now_ns)
        return self._put(before, after, Operation.APPEND, Step(before, None, tail=tail))

    def make_folder(self, like: Entry) -> Entry:
        return self._put(None, like, None, Step(None, None))

    def make_link(self, like: Entry, target: str) -> Entry:
        before = self.entry(like.path)
        blob = blobs.prepare_small(name_to_bytes(target))
        after = like._replace(size=blob.size, blob=blobs.store(self.writer, blob), link_target=target)
        return self._put(before, after, None, Step(before, None))

    def blank(
        self, path: StorePath, kind: str, before: Entry | None = None, mode: int | None = None
    ) -> Entry:
        """The attributes of something written now, over `before` if there is one."""
        entry = before if before and before.kind == kind else new_entry(path, kind)
        return entry._replace(
            id=before.id if before else entry.id,
            mode=entry.mode if mode is None else mode & PERMISSION_BITS,
            mtime_ns=self.now_ns,
        )

    def set_attributes(self, before: Entry, after: Entry) -> Entry:
        after = self._step(Step(before, after._replace(mode=after.mode & PERMISSION_BITS))) or after
        return self.restamp(after)

    def restamp(self, entry: Entry) -> Entry:
        """Store attributes that the plain file has already."""
        self.writer.put("entries", entry_key(entry.path), pack(entry))
        # A revision comes back with the mode that it last had.
        if (revision := self.change(entry.seq)).mode != entry.mode:
            self.rewrite_change(revision._replace(mode=entry.mode))
        self._record(entry, Operation.TOUCH)
        return entry

    def remove(self, entry: Entry) -> None:
        """Remove a file, link or empty folder."""
        self._step(Step(entry, None))
        self._vacate(entry, Operation.DELETE)

    def move(self, source: Entry, target: StorePath, *, file_id: str | None = None) -> Entry:
        """Move a file or a whole folder, over whatever is at `target`."""
        replaced = self.entry(target)
        below = self.subtree(source)[1:]
        moved = source._replace(path=target, id=file_id or (replaced.id if replaced else source.id))
        moved = self._step(Step(source, moved, replaced=replaced)) or moved
        self.follow_rename(source.path, target)
        after = self.relocate(source, moved)
        for entry in below:
            self.relocate(entry, entry._replace(path=check_path(target + entry.path[len(source.path) :])))
        self._changed_folders -= {target + entry.path[len(source.path) : -1] for entry in below}
        return after

    def relocate(self, source: Entry, moved: Entry) -> Entry:
        """Record the move of one entry, whatever it holds."""
        self._vacate(source, Operation.MOVE_OUT, moved.path)
        return self._put(self.entry(moved.path), moved, Operation.MOVE_IN, None, source)

    def follow_rename(self, source: StorePath, target: StorePath) -> None:
        """Keep hidden what was hidden at or below `source`."""
        self.hiding.renamed(source, target)
        if self.writer.get("meta", b"exclusions") is None:
            return
        for stored in grants_with_exclusions(self.writer):
            followed = follow_move(stored.grant, source, target)
            if followed != stored.grant:
                self.put_grant(stored._replace(grant=followed))

    def keep_content(self, entry: Entry, blob: blobs.Prepared) -> None:
        """Give the current revision of a file without history its content after all."""
        self.rewrite_change(self.change(entry.seq)._replace(blob=blobs.store(self.writer, blob)))

    def rewrite_change(self, change: Change) -> None:
        self.writer.put("changes", number_key(change.seq), pack(change))

    def put_grant(self, stored: StoredGrant) -> None:
        save_grant(self.writer, stored)
        if selectors_of(stored.grant):
            self.hiding.exclusions_changed = True
            # Lets a store without exclusions skip the work of following them.
            self.writer.put("meta", b"exclusions", pack(True))
        self.grants_changed()

    def count_changes(self, count: int) -> None:
        """So many have been written to the feed directly, as a rehearsal's are."""
        self._counters = self._counters._replace(changes=self._counters.changes + count)

    def grants_changed(self) -> None:
        self._counters = self._counters._replace(grants=self._counters.grants + 1)

    def put_claim(self, claim: Claim) -> None:
        self.writer.put("claims", claim.draft.encode(), pack(claim))
        self._counters = self._counters._replace(claims=self._counters.claims + 1)

    def drop_claim(self, claim: Claim) -> None:
        self.writer.delete("claims", claim.draft.encode())
        self._counters = self._counters._replace(claims=self._counters.claims + 1)

    def put_held(self, file: held_files.HeldFile) -> None:
        held_files.put_held(self.writer, file)
        self.changes_review = True

    def drop_held(self, file: held_files.HeldFile) -> None:
        held_files.drop_held(self.writer, file)
        self.changes_review = True

    def put_rescue(self, rescue: Rescue) -> None:
        self.writer.put("rescues", rescue.id.encode(), pack(rescue))

    def drop_rescue(self, rescue: Rescue) -> None:
        self.writer.delete("rescues", rescue.id.encode())

    def put_snapshot(self, snapshot: Snapshot) -> None:
        self._is_worth_telling = True
        self.writer.put("snapshots", path_key(snapshot.path) + snapshot.id.encode(), pack(snapshot))

    def drop_snapshot(self, snapshot: Snapshot) -> None:
        self._is_worth_telling = True
        self.writer.delete("snapshots", path_key(snapshot.path) + snapshot.id.encode())

    def finish(self) -> None:
        if "hiding" in vars(self) and self.hiding.finish():
            self.grants_changed()
        for path in self._changed_folders:
            if path and (folder := self.entry(path)) and folder.kind == FOLDER:
                self.writer.put("entries", entry_key(path), pack(folder._replace(mtime_ns=self.now_ns)))
        audit.append(self.writer, self.audit)
        if self.changes_review:
            reviews.advance_version(self.writer)
        changes, grants = self._counters.changes, self._counters.grants
        if (changes, grants) != (self._initial.changes, self._initial.grants):
            # A row of one field is what earlier releases cannot read: see `upgrade`.
            self.writer.put("meta", b"counters", pack([(changes, grants)]))
        if self._counters.claims != self._initial.claims:
            self.writer.put("meta", b"claims", pack(self._counters.claims))

    def _put(
        self,
        before: Entry | None,
        after: Entry,
        operation: Operation | None,
        step: Step | None,
        moved_from: Entry | None = None,
    ) -> Entry:
        operation = operation or (Operation.REPLACE if before else Operation.CREATE)
        seq = self._counters.changes + 1
        rewritten, sole_author = seq, self.author
        if operation == Operation.APPEND and before:
            rewritten = before.rewritten
            sole_author = self.author if before.sole_author == self.author else ""
        elif operation == Operation.MOVE_IN:
            sole_author = after.sole_author
        elif before and not after.versioned and before.sole_author != self.author:
            # Written in place, it still holds the others' work.
            sole_author = ""
        revision = 1 + (before.revision if before else self.last_revision(after.path))
        after = after._replace(
            revision=revision, seq=seq, author=self.author, rewritten=rewritten, sole_author=sole_author
        )
        if step:
            after = self._step(step._replace(after=after)) or after
        self.writer.put("entries", entry_key(after.path), pack(after))
        self._record(after, operation, moved_from.path if moved_from else None)
        self.hiding.wrote(after, before, step.draft if step else None, moved_from)
        if before is None:
            self._changed_folders.add(after.path[:-1])
        return after

    def _vacate(self, entry: Entry, operation: Operation, other: StorePath | None = None) -> None:
        self.writer.delete("entries", entry_key(entry.path))
        self._record(entry._replace(blob=None), operation, other)
        self.hiding.vacated(entry.path)
        self._changed_folders.add(entry.path[:-1])

    def _step(self, step: Step) -> Entry | None:
        return None if self._plain_is_done else self.writer.after_commit(step)

    def _record(self, entry: Entry, operation: Operation, other: StorePath | None = None) -> None:
        self._counters = self._counters._replace(changes=self._counters.changes + 1)
        change = Change(
            self._counters.changes,
            self.now_ns,
            operation.value,
            entry.path,
            entry.kind,
            entry.id,
            entry.revision,
            self.author,
            entry.blob if entry.versioned and operation != Operation.TOUCH else None,
            entry.size,
            entry.mode,
            other,
            self.recovered,
        )
        self.rewrite_change(change)
        if operation != Operation.TOUCH:
            self.hiding.recorded(change)
            self.writer.put(
                "history", history_key(entry.path, entry.revision, change.ends_path), pack(change.seq)
            )
            if not self.is_accepted:
                reviews.note_revision(self.writer, change, self.save)


@contextmanager
def transacting(
    engine: Engine, author: str, *, durable: bool = False, plain_is_done: bool = False
) -> Iterator[Transaction]:
    with engine.write(durable=durable) as writer:
        transaction = Transaction(writer, author, engine.now_ns(), engine.tree, plain_is_done=plain_is_done)
        yield transaction
        transaction.finish()
