"""A file that is open for writing on a mount: its draft, its claim, and publishing it."""

import errno
import os
from contextlib import closing, nullcontext, suppress
from enum import Enum, auto
from typing import NamedTuple, Self

from sharedosfs.errors import AlreadyExists, Conflict, Denied, SharedOSError, TooLarge, Unavailable
from sharedosfs.gateway import barriers
from sharedosfs.gateway.commit import publication
from sharedosfs.gateway.commit.change_set import commit
from sharedosfs.gateway.commit.checks import check_new_name, check_overwrite
from sharedosfs.gateway.commit.claims import check_unreserved
from sharedosfs.gateway.commit.content_writes import Handover, Origin, Write, WrittenInPlace
from sharedosfs.gateway.commit.hold_check import check_open, is_nearly_full
from sharedosfs.gateway.commit.mutations import Attributes
from sharedosfs.gateway.commit.publication import SaveConditions, only_appends
from sharedosfs.gateway.commit.recovery import INTERRUPTED, rescue
from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.guard import check_revision
from sharedosfs.gateway.session.needs import append_need
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import show_path
from sharedosfs.store.content.drafts import Draft
from sharedosfs.store.content.open_files import OpenFile
from sharedosfs.store.records import FILE, PERMISSION_BITS, Claim, Entry
from sharedosfs.store.settings import MAX_HISTORY_SIZE, check_file_size, check_keepable
from sharedosfs.store.transaction import new_entry, new_id


class SaveState(Enum):
    """Where a save stands.

    CLEAN --write--> DIRTY --publish--> CLEAN
                     DIRTY --a write fails--> SPOILED
    any   --publishing fails, or the grant ends--> ABANDONED
    """

    #: All that was written has been published.
    CLEAN = auto()
    #: It holds writes that have not been published.
    DIRTY = auto()
    #: Its draft lacks a write, so is not what the writer meant. It will go to `recover`, and no further.
    SPOILED = auto()
    #: It has failed, and holds nothing more to publish or rescue.
    ABANDONED = auto()


class UnlinkedBase:
    """The content of a file without history, kept open for descriptors that may write to it, but not read."""

    def __init__(self, session: Session, entry: Entry) -> None:
        self._content = session.store.open_content(entry)

    def close(self) -> None:
        self._content.close()


class _Copy(NamedTuple):
    base: Entry
    draft: Draft


class Save:
    """The writes to one open file, which all of a mount's descriptors on it share, as in POSIX.

    Writes go to a draft, which is made at the first of them. A file without history is written in place.
    """

    def __init__(self, session: Session, permit: Permit, base: Entry | None, guarded: bool) -> None:
        self._session = session
        self._store = session.store
        self._guarded = guarded
        self._claim: Claim | None = None
        self._latest: Entry | None = None
        self.state = SaveState.CLEAN
        #: Why it is SPOILED or ABANDONED. All further writes get this error.
        self.failure: Exception | None = None
        self.draft_name = self._store.drafts.new_name()
        self.permit = permit
        self.path = permit.path
        #: The revision that writing started from; None until a new file is first published.
        self.base = base
        self.file: OpenFile | None = None
        #: Entry fields that are to be set with the content.
        self.attributes = Attributes()
        #: An unlinked file lives on for its open descriptors alone, in any state, and is never published.
        self.orphaned = False
        #: A new file opened to append to joins one that another mount makes first.
        self._joins_rival = False
        self._has_chosen_attributes = False
        #: Whether it is known, ahead of its content, that it will wait for the owner.
        self._is_held = False
        self._offered: _Copy | None = None

    @classmethod
    def over(cls, session: Session, permit: Permit, entry: Entry, expect: int | None) -> Self:
        """Start overwriting a file. The caller has checked the stale-save guard, and logs the call."""
        adds_only = permit.action == "append"
        guarded = expect is not None or (session.guard.is_on and entry.versioned and not adds_only)
        save = cls(session, permit, entry, guarded)
        save._is_held = check_open(session, entry.path, entry)
        session.store.engine.tree.check_writable(entry.path[:-1])
        with session.store.transaction(session.author, entry.path) as transaction:
            session.refresh_within(transaction)
            session.check_permit(permit)
            now = session.as_seen(transaction).entry(entry.path)
            check_revision(entry.path, now, expect)
            if now is None or (now.rewritten != entry.rewritten and entry.versioned):
                raise Conflict(f"{show_path(entry.path)} was changed just now; read it again")
            if not adds_only:
                check_unreserved(session, transaction, entry.path)
            save.base = now
            claim = save._new_claim()
            transaction.put_claim(claim)
        save._claim = claim
        save._open_in_place()
        return save

    @classmethod
    def of_unlinked(cls, session: Session, permit: Permit, entry: Entry, kept: UnlinkedBase | None) -> Self:
        """Start writing to a file that has lost its name."""
        save = cls(session, permit, entry, guarded=False)
        save.orphaned = True
        save.file = draft = session.store.drafts.create(save.draft_name)
        with nullcontext(kept._content) if kept else closing(session.store.open_content(entry)) as source:
            draft.extend(source)
        return save

    @classmethod
    def of_new_file(
        cls, session: Session, permit: Permit, mode: int, *, exclusive: bool, appending: bool
    ) -> Self:
        """Start a file that others will see once it is published."""
        path = permit.path
        check_new_name(path)
        session.store.engine.tree.check_writable(path[:-1])
        backup = session.backed_up.get(path)
        if backup and (old := barriers.find(session, backup.path)):
            check_overwrite(session, old)
        save = cls(session, permit, None, exclusive or (session.guard.is_on and not appending))
        save._joins_rival = appending and not exclusive
        save._is_held = check_open(session, path, None)
        save.attributes = Attributes(id=backup.file_id if backup else new_id(), mode=mode & PERMISSION_BITS)
        claim = save._new_claim()
        with session.store.transaction(session.author, path) as transaction:
            session.refresh_within(transaction)
            session.check_permit(permit)
            seen = session.as_seen(transaction)
            if seen.entry(path):
                raise AlreadyExists(f"{show_path(path)} exists already")
            seen.require_folder(path[:-1])
            if exclusive or not appending:
                check_unreserved(session, transaction, path, exclusive=exclusive)
            transaction.put_claim(claim)
        session.backed_up.pop(path, None)
        save._claim = claim
        try:
            save.truncate(0)
        except BaseException:
            save.close()
            raise
        return save

    @property
    def dirty(self) -> bool:
        """Whether there are writes to publish, or to rescue."""
        return self.state in (SaveState.DIRTY, SaveState.SPOILED)

    @property
    def in_place(self) -> bool:
        return self.file is not None and not isinstance(self.file, Draft)

    def catch_up(self, entry: Entry) -> None:
        """Hear of an append, or a change of attributes, that came before any write."""
        if not self.base or self.dirty or entry.rewritten != self.base.rewritten:
            return
        self._latest = entry
        if self.file:
            self.file.size = entry.size
        if self.file or entry.size == self.base.size:
            self.base = entry

    def reached(self, end: int) -> None:
        """Note that the writer has read or written up to `end`, and so knows of the appends before that.

        Until then they stay out of the draft, to land after it.
        """
        if self.base and self._latest and not self.file and end > self.base.size:
            self.base = self._latest

    def entry(self) -> Entry:
        """The file as its own mount sees it."""
        base = self.base or new_entry(self.path, FILE)._replace(author=self._session.author)
        return base._replace(size=self.file.size if self.file else base.size, **self.attributes)

    def write(self, offset: int, data: bytes) -> None:
        if self.failure:
            raise self.failure
        try:
            if self.permit.action == "append" and not self.orphaned:
                self._check_only_adds(offset, data)
            self.reached(offset)
            self._check_size(offset + len(data))
            self._writable(None).write(offset, data)
            self._check_room()
        except (SharedOSError, OSError) as error:
            self.fail(error)
            raise

    def truncate(self, size: int) -> None:
        try:
            self.reached(size)
            self._check_size(size)
            self._writable(size).truncate(size)
            if size:
                self._check_room()
        except (SharedOSError, OSError) as error:
            self.fail(error)
            raise

    def offer_copy(self, base: Entry, draft: Draft) -> None:
        """Take over a draft that holds `base`, for the first write. Safe from any thread."""
        earlier, self._offered = self._offered, _Copy(base, draft)
        if earlier:
            earlier.draft.discard()

    def set_attributes(self, changes: Attributes) -> None:
        self.attributes.update(changes)
        self._has_chosen_attributes = True

    def fail(self, error: Exception) -> None:
        """A write was refused or cut short. What is written in place is there already, and stays."""
        if isinstance(self.file, Draft):
            self._spoil(error)
            self.file.mark_flushed(False)

    def flush(self) -> None:
        """A descriptor was closed. No close is known to be the last, but its caller can hear of trouble."""
        if self.failure:
            raise self.failure
        if isinstance(self.file, Draft) and not self.orphaned:
            if self.base and self._guarded:
                now = barriers.find(self._session, self.path)
                if now is None or now.rewritten != self.base.rewritten:
                    raise Conflict(
                        f"{show_path(self.path)} was changed by someone else; see `mountctl recover`"
                    )
            if self._has_chosen_attributes:
                self.file.keep_attributes(dict(self.attributes))
            self.file.mark_flushed(True)
            # After the last close, nobody could be told that there is no room for it to wait.
            if is_nearly_full(self._session, self.file.size):
                self.publish(last=False)

    def sync(self) -> None:
        if self.failure:
            raise self.failure
        if self.file and self.in_place:
            os.fsync(self.file.descriptor)
        elif self.dirty:
            self.publish(last=False, durable=True)
        self._store.engine.sync(self.path)

    def publish(self, *, last: bool, durable: bool = False) -> None:
        """Commit what was written. If that is refused, the bytes are kept for `recover`."""
        if not self.dirty or self.orphaned or self.file is None:
            return
        next_name = self._store.drafts.new_name()
        known_size = None if self.permit.action == "append" or self._joins_rival else self.file.size
        next_claim = None if last else self._new_claim()._replace(draft=next_name, known_size=known_size)
        conditions = self._conditions(durable, next_claim)
        try:
            with self._session.resume(self.permit) as call:
                entry = self._commit(call, self.file, conditions)
        except (SharedOSError, OSError) as error:
            self.give_up(error)
            raise
        self._published_as(entry)
        self.base = entry if known_size is None or self.in_place else entry._replace(size=known_size)
        self._claim, self.draft_name = next_claim, next_name
        # The creating handle may write its own file, but never over someone else's save.
        self._guarded = self._guarded or (self.permit.action == "create" and entry.versioned)
        if isinstance(self.file, Draft):
            self.file.discard()
            self.file = None
            if not last:
                self._open_in_place()

    @property
    def can_share_a_commit(self) -> bool:
        """Whether it is a whole new content, with nothing to do but what `stage` and `write` do."""
        is_plain = not (self.failure or self.orphaned or self._joins_rival or self.permit.action == "append")
        return is_plain and self.dirty and isinstance(self.file, Draft) and self.file.flushed

    def stage(self) -> Write:
        """Its part of a shared commit. Raises Conflict if it must have a commit of its own after all."""
        before, base = self._session.catalog_cache.entry(self.path), self.base
        if not self.can_share_a_commit or (before and before.size) != (base and base.size):
            raise Conflict(f"{show_path(self.path)} has changed since it was opened")
        assert isinstance(self.file, Draft)
        return publication.stage(self._session, self.file, before, self._conditions())

    def finish(self, entry: Entry) -> None:
        """A shared commit has published it, and ended its claim."""
        self._published_as(entry)
        self.base, self._claim = entry, None
        self.close()

    def follow(self, entry: Entry, permit: Permit) -> None:
        """This mount has renamed the file, or a folder above it. `entry` is its base at the new path."""
        session, self.path = self._session, entry.path
        # A folder that takes an empty one's place moves under `replace`, which makes no new file.
        creating = None if self.base else session.permit_again("create", self.path, permit.grant.id)
        self.permit = creating or session.permit_within(permit, self.path)
        if self.base:
            self._latest, self.base = entry, entry._replace(size=self.base.size)
        # Under its new name the file may have a history, which writes in place would go round.
        if self.file and self.in_place and entry.blob:
            self.file.close()
            self.file = None
        if self._claim:
            with self._store.transaction(self._session.author) as transaction:
                self._claim = self._new_claim()
                transaction.put_claim(self._claim)

    def orphan(self) -> None:
        self.orphaned = True
        self._drop_claim()

    @property
    def published(self) -> Entry | None:
        """The newest revision that this save knows of."""
        return self._latest or self.base

    def end_if_revoked(self) -> None:
        """End the save if its grant has ended, so that the path does not stay reserved."""
        if self._claim and not self._session.holds(self.permit):
            self._spoil(Denied(f"the grant for {show_path(self.path)} was revoked or has expired"))
            with suppress(SharedOSError):
                self.publish(last=True)
            self.close()

    def interrupt(self) -> None:
        """The mount is ending while the file is open."""
        if isinstance(self.file, Draft) and not self.file.flushed:
            self._spoil(self.failure or Unavailable(INTERRUPTED))
        try:
            self.publish(last=True)
        finally:
            self.close()

    def close(self) -> None:
        """End the save, dropping whatever has not been published."""
        if isinstance(self.file, Draft):
            self.file.discard()
        elif self.file:
            self.file.close()
        if self._offered:
            self._offered.draft.discard()
        self.file = self._offered = None
        self._drop_claim()

    def _published_as(self, entry: Entry) -> None:
        self.state, self._latest, self.attributes = SaveState.CLEAN, entry, Attributes()

    def _spoil(self, error: Exception) -> None:
        self.state = SaveState.SPOILED if self.dirty else SaveState.ABANDONED
        self.failure = error

    def _conditions(self, durable: bool = False, next_claim: Claim | None = None) -> SaveConditions:
        return SaveConditions(
            self.path,
            self.base,
            self._guarded or self._joins_rival,
            attributes=self.attributes,
            durable=durable,
            origin=Origin.OPEN_FILE,
            handover=Handover(ends=self._claim, begins=next_claim),
        )

    def _commit(self, call: Call, file: OpenFile, conditions: SaveConditions) -> Entry:
        session = self._session
        if not isinstance(file, Draft):
            return self._commit_in_place(call, file, conditions)
        if self.failure:
            raise self.failure
        session.refresh()
        session.check_permit(self.permit)
        if self.permit.action == "append":
            return publication.append_by_rewrite(session, call, file, conditions)
        try:
            return publication.publish(session, call, file, conditions)
        except AlreadyExists:
            if not self._joins_rival:
                raise
        call.permits = session.authorize(append_need(session, self.path))
        call.extra = None
        return publication.append(session, call, file, conditions)

    def _commit_in_place(self, call: Call, file: OpenFile, conditions: SaveConditions) -> Entry:
        status = os.fstat(file.descriptor)
        stamp = self._store.engine.tree.stamp_written(file.descriptor)
        written = WrittenInPlace(
            self.path, stamp, status.st_size, status.st_mtime_ns, self.attributes, conditions.handover
        )
        commit(self._session, call, written, tell_mounts=False)
        return written.result

    def give_up(self, error: Exception) -> None:
        """Keep the bytes, and refuse all further writes: they would build on content that was not saved."""
        draft = self.file
        # A writer that was told of a full disk has its own copy, and ours would keep the disk full.
        disk_was_full = getattr(self.failure, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        adds_nothing = self.permit.action == "append" and self.entry().size <= (
            self.base.size if self.base else 0
        )
        self.state, self.failure = SaveState.ABANDONED, error
        if isinstance(draft, Draft) and self._claim and not (disk_was_full or adds_nothing):
            claim, self._claim, self.file = self._claim, None, None
            draft.mark_flushed(False)
            rescue(self._store, claim, draft, str(error))
        self.close()

    def _writable(self, keep: int | None) -> OpenFile:
        if self.file is None:
            self._start_draft(keep)
        assert self.file is not None
        self.state = SaveState.SPOILED if self.failure else SaveState.DIRTY
        self.attributes["mtime_ns"] = self._store.engine.now_ns()
        return self.file

    def _start_draft(self, keep: int | None) -> None:
        offered, self._offered = self._offered, None
        if offered and offered.base == self.base:
            self.file = offered.draft
            offered.draft.take_name(self.draft_name)
            return
        if offered:
            offered.draft.discard()
        self.file = draft = self._store.drafts.create(self.draft_name)
        self._store.engine.tree.prepare_draft(draft, self.path)
        if self.base and keep != 0:
            with closing(self._store.open_content(self.base)) as content:
                draft.extend(content)
            draft.truncate(self.base.size)

    def _check_size(self, size: int) -> None:
        # A hold may have come since the file was opened, and what is written in place could not wait.
        if self.base and not (self.base.versioned or self.orphaned):
            check_open(self._session, self.path, self.base)
        if self._is_held and self.base is None and size > MAX_HISTORY_SIZE:
            raise TooLarge(
                f"a new file of over {MAX_HISTORY_SIZE >> 20} MiB cannot wait for the owner's review"
            )
        if size > (self.file.size if self.file else 0):
            check_file_size(size)
        if not self._store.engine.tree.holds_content or (
            self.base and self.base.versioned and not self.orphaned
        ):
            check_keepable(size)

    def _check_room(self) -> None:
        if isinstance(self.file, Draft):
            has_history = bool(self.base and self.base.versioned) or self.file.size <= MAX_HISTORY_SIZE
            self.file.check_room(self.file.size if has_history else 0)

    def _open_in_place(self) -> None:
        if self.base and self.base.blob is None and self.permit.action != "append":
            descriptor = self._store.engine.tree.open(self.base, write=True)
            if descriptor is not None:
                self.file = OpenFile(descriptor, os.fstat(descriptor).st_size)

    def _check_only_adds(self, offset: int, data: bytes) -> None:
        if self.base and offset < self.base.size:
            with closing(self._store.open_content(self.base)) as content:
                if not data.startswith(content.read(offset, len(data))):
                    raise only_appends(self.path)

    def _new_claim(self) -> Claim:
        session, base = self._session, self.base
        return Claim(
            draft=self.draft_name,
            path=self.path,
            author=session.author,
            purpose=session.purpose,
            grant_id=self.permit.grant.id,
            action=self.permit.action,
            base=base.seq if base else 0,
            mode=self.attributes.get("mode", base.mode if base else 0),
            guarded=self._guarded,
            in_place=base is not None and base.blob is None and self.permit.action != "append",
            held=self._is_held,
        )

    def _drop_claim(self) -> None:
        claim, self._claim = self._claim, None
        if claim:
            rescue(self._store, claim, None, "")
