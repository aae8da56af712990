"""Scratch files: the temporary, swap and backup files that editors make beside the file they save.

An actor that may change a file, but may not create and delete its neighbours, gets these as private files of
its mount. Renaming one is judged by the target alone.
"""

from contextlib import closing

from sharedosfs.errors import Denied, NoSpace, SharedOSError
from sharedosfs.gateway import barriers
from sharedosfs.gateway.commit import publication, recovery
from sharedosfs.gateway.commit.checks import check_new_name
from sharedosfs.gateway.commit.content_writes import Handover
from sharedosfs.gateway.commit.hold_check import may_hold_in
from sharedosfs.gateway.commit.mutations import (
    Attributes,
)
from sharedosfs.gateway.commit.publication import SaveConditions
from sharedosfs.gateway.content import open_content
from sharedosfs.gateway.ops import writes
from sharedosfs.gateway.session.guard import check_revision
from sharedosfs.gateway.session.needs import (
    overwrite_needs,
)
from sharedosfs.gateway.session.permits import Need, Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.access import Permissions
from sharedosfs.policy.actions import Action
from sharedosfs.policy.paths import StorePath, name_to_bytes, show_path
from sharedosfs.policy.tool_names import EDITOR_STATE, is_temporary, without_random_suffix
from sharedosfs.store.content.drafts import Draft
from sharedosfs.store.records import FILE, LINK, PERMISSION_BITS, Claim, Entry
from sharedosfs.store.settings import Patterns
from sharedosfs.store.transaction import new_entry

MAX_BYTES = 256 << 20
MAX_FILES = 1024

_EDITOR_STATE = Patterns(EDITOR_STATE)
_FOR_REAL_TEMPORARY_FILES: tuple[Action, ...] = ("read", "create", "delete")


class Scratch:
    def __init__(self, permit: Permit, kind: str, draft: Draft | None) -> None:
        self.path = permit.path
        #: Why the actor may have it: a grant to change something beside it, or to read what it copies.
        self.permit = permit
        self.draft = draft
        self.claim: Claim | None = None
        #: Why it could not be renamed into the store. Tools then delete it, and it is kept for `recover`.
        self.refusal = ""
        self.meant_for: StorePath | None = None
        self.attributes = Attributes()
        self._blank = new_entry(self.path, kind)

    def entry(self) -> Entry:
        size = self.draft.size if self.draft else len(name_to_bytes(self.attributes.get("link_target", "")))
        return self._blank._replace(path=self.path, size=size, **self.attributes)


class ScratchSpace:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = session.store
        self._files: set[Scratch] = set()

    @property
    def used(self) -> int:
        return sum(scratch.draft.size for scratch in list(self._files) if scratch.draft)

    def draft_names(self) -> set[str]:
        return {scratch.draft.name for scratch in self._files if scratch.draft}

    def takes(self, path: StorePath, *, by_mkstemp: bool = False, exclusive: bool = False) -> bool:
        """Whether a new file of this name is to be a scratch file."""
        permissions = self._session.access.at(path)
        if exclusive and path[-1].startswith(".") and self._may_only_replace(permissions):
            return self.may_change_in(path[:-1])
        # A held save leaves no trace in the real folder, so neither may the files that an editor makes.
        if may_hold_in(self._session, path[:-1]):
            is_editors = by_mkstemp or self._looks_temporary(path) or _EDITOR_STATE.match(path)
            return is_editors and self.may_change_in(path[:-1])
        if all(self._session.may(action, permissions) for action in _FOR_REAL_TEMPORARY_FILES):
            return False
        return (by_mkstemp or self._looks_temporary(path)) and self.may_change_in(path[:-1])

    def may_change_in(self, folder: StorePath) -> bool:
        return self._session.permit_scratch((*folder, "")) is not None

    def is_usable(self, scratch: Scratch) -> bool:
        if scratch.permit.action == "read" and not self._session.holds(scratch.permit):
            return False
        return self.may_change_in(scratch.path[:-1])

    def check_usable(self, scratch: Scratch) -> None:
        if not self.is_usable(scratch):
            raise Denied(f"the grant that allowed the scratch file {show_path(scratch.path)} has ended")

    def create(self, path: StorePath, mode: int) -> Scratch:
        scratch = self._add(self._permit(path), FILE)
        scratch.attributes["mode"] = mode & PERMISSION_BITS
        return scratch

    def link(self, path: StorePath, target: str) -> Scratch:
        scratch = self._add(self._permit(path), LINK)
        scratch.attributes["link_target"] = target
        return scratch

    def copy(self, source: StorePath, path: StorePath) -> Scratch:
        """An editor's backup. Making it does not count as having read the file."""
        with self._session.call("read", source) as call:
            entry = call.entry = barriers.require_file(self._session, source)
            self._check_room(entry.size)
            scratch = self._add(call.permit, FILE)
            scratch.path = path
            scratch.attributes = Attributes(mode=entry.mode, mtime_ns=entry.mtime_ns, xattrs=entry.xattrs)
            try:
                with closing(open_content(self._session, call.permit, entry)) as content:
                    self._draft(scratch).extend(content)
            except BaseException:
                self.remove(scratch)
                raise
        return scratch

    def read(self, scratch: Scratch, offset: int, length: int) -> bytes:
        return self._draft(scratch).read(offset, length)

    def write(self, scratch: Scratch, offset: int | None, data: bytes) -> None:
        draft = self._draft(scratch)
        start = draft.size if offset is None else offset
        self._check_room(start + len(data) - draft.size)
        self._claim(scratch, draft)
        draft.write(start, data)
        scratch.attributes["mtime_ns"] = self._store.engine.now_ns()

    def truncate(self, scratch: Scratch, size: int) -> None:
        draft = self._draft(scratch)
        self._check_room(size - draft.size)
        draft.truncate(size)
        scratch.attributes["mtime_ns"] = self._store.engine.now_ns()

    def publish(self, scratch: Scratch, target: StorePath, *, exists: bool, expect: int | None) -> Permit:
        """Rename a scratch file into the store: a replace if the target exists, and otherwise a create."""
        session = self._session
        self.check_usable(scratch)
        if scratch.draft is None:
            writes.make_link(session, target, scratch.entry().link_target)
            self.remove(scratch)
            return scratch.permit
        conditions = SaveConditions(
            target, expect=expect, attributes=scratch.attributes, handover=Handover(ends=scratch.claim)
        )
        needs = overwrite_needs(session, target) if exists else [Need("create", target)]
        try:
            with session.call_needing(*needs) as call:
                if exists:
                    if expect is not None:
                        check_revision(target, barriers.find(session, target), expect)
                    before = barriers.require_file(session, target)
                    publication.overwrite(session, call, scratch.draft, before, conditions)
                else:
                    check_new_name(target)
                    publication.publish(session, call, scratch.draft, conditions)
        except SharedOSError as error:
            scratch.refusal, scratch.meant_for = str(error), target if exists else None
            raise
        scratch.claim = None
        self.remove(scratch)
        return call.permit

    def remove(self, scratch: Scratch) -> None:
        if scratch not in self._files:
            return
        self._files.remove(scratch)
        kept = scratch.draft if scratch.refusal else None
        if scratch.draft and not (kept and scratch.claim):
            scratch.draft.discard()
        if scratch.claim:
            recovery.rescue(
                self._store,
                scratch.claim._replace(path=scratch.meant_for or scratch.path),
                kept,
                scratch.refusal,
            )

    def close(self) -> None:
        for scratch in list(self._files):
            scratch.refusal = scratch.refusal or recovery.SCRATCH_LEFT
            self.remove(scratch)

    def _claim(self, scratch: Scratch, draft: Draft) -> None:
        """Record the file at its first write, so that it is found again if this process dies."""
        if scratch.claim is None:
            session, is_copy = self._session, scratch.permit.action == "read"
            claim = Claim(
                draft=draft.name,
                path=scratch.path,
                author=session.author,
                purpose=session.purpose,
                grant_id=scratch.permit.grant.id,
                action="create",
                # Any base marks it as holding old content, which `recover` gives only to a reader.
                base=1 if is_copy else 0,
                mode=0,
                guarded=False,
                private=True,
            )
            with self._store.transaction(session.author, tell=False) as transaction:
                transaction.put_claim(claim)
            scratch.claim = claim

    def _may_only_replace(self, permissions: Permissions) -> bool:
        """Then a new dotfile cannot be meant to stay. With `create` it might, and `NewDotfiles` judges it."""
        return self._session.may("replace", permissions) and not self._session.may("create", permissions)

    def _looks_temporary(self, path: StorePath) -> bool:
        if is_temporary(path[-1]):
            return True
        stem = without_random_suffix(path[-1])
        saved = (*path[:-1], stem or "")
        if not (stem and self._session.access.at(saved).visible):
            return False
        entry = self._session.catalog_cache.entry(saved)
        return entry is not None and entry.kind == FILE

    def _permit(self, path: StorePath) -> Permit:
        permit = self._session.permit_scratch(path)
        if permit is None:
            self._session.check_mode("create")
            self._session.refuse(Need("create", path))
        return permit

    def _add(self, permit: Permit, kind: str) -> Scratch:
        if len(self._files) >= MAX_FILES:
            raise NoSpace(f"a mount keeps at most {MAX_FILES} scratch files; delete some")
        scratch = Scratch(permit, kind, self._store.drafts.create() if kind == FILE else None)
        scratch.attributes["mtime_ns"] = self._store.engine.now_ns()
        self._files.add(scratch)
        return scratch

    def _draft(self, scratch: Scratch) -> Draft:
        self.check_usable(scratch)
        assert scratch.draft is not None
        return scratch.draft

    def _check_room(self, more: int) -> None:
        if more > 0 and self.used + more > MAX_BYTES:
            raise NoSpace(
                f"a mount's scratch files may take {MAX_BYTES >> 20} MiB in all; save in place instead"
            )
