"""One access context: an actor and a purpose on one store. All authorization is decided here."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, NoReturn, Self

from sharedosfs.errors import (
    Absent,
    Denied,
    Hidden,
    InvalidInput,
    NotFound,
    ReadOnly,
    SharedOSError,
    SplitAuthority,
)
from sharedosfs.gateway.held.held_work import HeldWork
from sharedosfs.gateway.session import closed_files
from sharedosfs.gateway.session.audit_buffer import AuditBuffer
from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.guard import Guard
from sharedosfs.gateway.session.new_dotfiles import NewDotfiles
from sharedosfs.gateway.session.permits import Need, Permit, Use
from sharedosfs.gateway.session.whole_folders import whole_folder_grants
from sharedosfs.policy.access import DEFAULT_PURPOSE, Access, Permissions
from sharedosfs.policy.actions import ACTIONS, READER, Action
from sharedosfs.policy.addresses import EXTERNAL, OWNER, RUN_VARIABLE, Address
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath, is_within, show_path
from sharedosfs.store import runs
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.catalog_cache import CatalogCache
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.grants import grants_for, load_grants, set_uses, suspended, uses_of
from sharedosfs.store.held.overlay import OverlaidCache, OverlaidCatalog, overlaid
from sharedosfs.store.hiding.book import EMPTY_BOOK, read_book
from sharedosfs.store.records import Entry
from sharedosfs.store.roots import unserved_roots
from sharedosfs.store.store import Store

_READ_ONLY_ACTIONS = frozenset({*READER, "snapshot:list"})
_SETTINGS_READ_EVERY_MS = 250
_SAVING: tuple[Action, ...] = ("create", "replace", "append")
#: The actions that can change a file.
CHANGING: tuple[Action, ...] = (*_SAVING, "delete", "snapshot:restore")


class Backup(NamedTuple):
    """Where an editor has renamed a file that it is about to write again, and the id that the file had."""

    file_id: str
    path: StorePath


class Session:
    """Decides what one actor may do, and makes the permits and calls that prove it.

    Adapters pass it to operations, and otherwise use only `actor`, `purpose`, `trace_id`, `flush` and
    `close`. Close it, or `flush` it about once a second, so that reads reach the audit log.
    """

    def __init__(
        self,
        store: Store,
        actor: Address,
        purpose: str = DEFAULT_PURPOSE,
        *,
        guard: str = "off",
        read_only: bool = False,
        any_symlinks: bool = False,
        waits_for_peers: bool = True,
        run: str = "",
        holds_all: bool = False,
    ) -> None:
        """A mount must not block, so it clears `waits_for_peers` and waits on a thread: see `barriers`.

        Sessions with one `run` are reviewed as one. With `holds_all`, every change waits, whatever the rules.
        """
        if not 0 < len(purpose) <= 512 or not purpose.isprintable():
            raise InvalidInput("a purpose has 1 to 512 printable characters")
        if actor == EXTERNAL:
            raise InvalidInput(f"{EXTERNAL} stands for edits made outside the store; choose another name")
        self.store = store
        self.held = HeldWork(store, str(actor))
        self.actor = actor
        self.author = str(actor)
        self.purpose = purpose
        self.run = run
        self.holds_all = holds_all
        #: The unreviewed passages of files that it has read, by `seq` and the version of the reviews.
        self.unreviewed: dict[tuple[int, int], list[Any]] = {}
        self.read_only = read_only
        self.any_symlinks = any_symlinks
        self.waits_for_peers = waits_for_peers
        self.audit = AuditBuffer(store, actor, purpose)
        self.access = Access({}, actor, purpose, 0)
        self.grants_version = -1
        #: Drafts of stopped mounts, whose reservations have lapsed.
        self.lapsed: set[str] = set()
        #: Files that an editor has renamed to a backup, by the name that it is about to write again.
        self.backed_up: dict[StorePath, Backup] = {}
        self.new_dotfiles = NewDotfiles(self.author)
        #: The last files that this actor has hidden from itself by a tag or property, until it is told.
        self.hidden_by_itself: deque[StorePath] = deque(maxlen=50)
        self._grants: dict[str, Grant] = {}
        self._book = EMPTY_BOOK
        self._removed_roots = frozenset[str]()
        self._settings_stamp: tuple[int, ...] = ()
        self._settings_read_at = 0
        self._has_unrecorded_expiry = False
        self._loading = threading.RLock()
        self.refresh()
        self.guard = Guard(guard, actor, self.catalog_cache.counters.changes)

    @property
    def trace_id(self) -> str:
        return self.audit.trace_id

    @property
    def catalog_cache(self) -> CatalogCache | OverlaidCache:
        """The process's copy of the catalog, with the actor's held changes laid over it."""
        return self.held.cache

    @contextmanager
    def read(self) -> Iterator[Catalog]:
        """Like `Store.read`, with the actor's held changes laid over the entries."""
        with self.store.read() as catalog:
            yield self.as_seen(catalog)

    def as_seen(self, catalog: Catalog) -> Catalog:
        """A transaction's catalog as this actor sees it."""
        is_plain = isinstance(catalog, OverlaidCatalog) or not self.held.may_matter(self.access)
        return catalog if is_plain else overlaid(catalog, self.held.read(catalog, self.access))

    def flush(self) -> None:
        """Store the audit records that are waiting. It waits for no writer."""
        if self._has_unrecorded_expiry:
            self._end_expired()
        self.audit.flush()

    def close(self) -> None:
        self.flush()
        # A sandbox's run is ended by whatever made it.
        if self.run and self.run != os.environ.get(RUN_VARIABLE):
            end_run(self.store, self.author, self.run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The first failure is the one worth reporting.
        with suppress(SharedOSError) if error else nullcontext():
            self.close()

    def refresh(self) -> Access:
        """Catch up with other processes and with the clock. Raises if the grants cannot be read."""
        shared = self.store.catalog_cache
        shared.catch_up()
        now = self.store.now_ms()
        if shared.counters.grants != self.grants_version or self._are_settings_edited(now):
            with self.store.read() as catalog:
                self._load_access(catalog)
            now = self.store.now_ms()
        access = self.access
        if not access.valid_from <= now < access.valid_until:
            self._compile()
            self._end_expired()
        if self.held.may_matter(self.access):
            self.held.catch_up(self.access)
        return self.access

    def refresh_within(self, catalog: Catalog) -> None:
        """Like `refresh`, from inside a transaction."""
        if catalog.counters().grants != self.grants_version:
            self._load_access(catalog)
        elif self.store.now_ms() >= self.access.valid_until:
            self._compile()

    def _are_settings_edited(self, now: int) -> bool:
        """A root that someone deletes from `settings.json` must stop being served."""
        if 0 <= now - self._settings_read_at < _SETTINGS_READ_EVERY_MS:
            return False
        stamp = self.store.reread_settings()
        self._settings_read_at = now
        return stamp != self._settings_stamp

    def _load_access(self, catalog: Catalog) -> None:
        version, stamp = catalog.counters().grants, self.store.reread_settings()
        grants, book = grants_for(catalog.reader, self.actor), read_book(catalog.reader)
        if waiting := suspended(catalog.reader):
            grants = {key: grant for key, grant in grants.items() if key not in waiting}
        self.store.follow_settings_within(catalog.reader)
        removed_roots = unserved_roots(catalog, self.store.settings)
        with self._loading:
            if version > self.grants_version or (
                version == self.grants_version and stamp != self._settings_stamp
            ):
                self._grants, self._book = grants, book
                self._removed_roots, self._settings_stamp = removed_roots, stamp
                self._compile()
                self.grants_version = version
                # Makes the next refresh look for grants that have expired unseen.
                if any(self._has_expired(grant) for grant in grants.values()):
                    self.access.valid_until = float("-inf")

    def call(self, action: Action, path: StorePath, *, whole: bool = False) -> Call:
        """Authorize one action. Use the result as a context manager around the work."""
        return self.call_needing(Need(action, path, whole))

    def call_needing(self, *needs: Need, opens_file: bool = False) -> Call:
        """Authorize several actions together. The last is the main one."""
        return Call(self.audit, self.authorize(*needs), opens_file=opens_file)

    def call_with(self, *permits: Permit) -> Call:
        """A call under decisions that have been made, and not logged yet."""
        return Call(self.audit, permits)

    def resume(self, permit: Permit) -> Call:
        """Work through an open file, whose decision is in the log already."""
        call = self.call_with(permit)
        call.extra = {"decided": True}
        return call

    def call_below(self, action: Action, path: StorePath) -> tuple[Call, Access]:
        """Authorize an action on whatever is granted at or below `path`; the Access says what that is."""
        access = self.refresh()
        self.audit.require_working()
        self.check_mode(action)
        self._refuse_if_absent(Need(action, path), has_past=action in ("stat", "snapshot:restore"))
        access = self.access
        permissions = access.at(path)
        candidates = permissions.grants_at_or_below(action)
        free = [grant for grant in permissions.whole_folder_grants(action) if not grant.constraints.max_uses]
        limited = [] if free else [grant for grant in candidates if grant.constraints.max_uses]
        spent = {grant.id for grant in limited if not self._spend([[grant]])}
        if free and permissions.may_hide_below:
            # They might reach what is hidden from the others, and have not been paid for.
            spent = {grant.id for grant in candidates if grant.constraints.max_uses}
        usable = free or [grant for grant in candidates if grant.id not in spent]
        if not usable:
            self.refuse(Need(action, path), exhausted=bool(spent))
        call = self.call_with(Permit(action, path, usable[0], below=True))
        call.decided_under = access
        return call, access.without(spent)

    def authorize(self, *needs: Need, one_grant: bool = False, splittable: bool = False) -> list[Permit]:
        """Decide a set of needs together, spending at most one use of any grant. A denial is logged."""
        access = self.refresh()
        self.audit.require_working()
        # An excluded folder may have been renamed outside, and be at one of these paths by now.
        for need in needs if access.has_exclusions else ():
            if self.store.notice_outside_edits(need.path, EVERYTHING if need.whole else 0):
                access = self.refresh()
        choices = []
        for need in needs:
            self.check_mode(need.action)
            if access.label_words:
                self._refuse_if_absent(need, has_past=any(each.action == "snapshot:list" for each in needs))
                access = self.access
            here = access.at(need.path)
            grants = here.whole_folder_grants(need.action) if need.whole else here.grants.get(need.action)
            choices.append(grants or self.refuse(need))
        # Only now, so that a call which the grants refuse anyway tells nothing of a folder's hidden files.
        for number, need in enumerate(needs):
            if need.whole:
                choices[number] = self.whole_folder_grants(need) or self.refuse(need)
        # A commit checks this too, but a file that is written in place must be refused when it is opened.
        for need in needs:
            if need.action in _SAVING and self.actor != OWNER:
                try:
                    self.check_not_closed(need.path, self.catalog_cache.entry(need.path))
                except Denied as error:
                    self.audit.add(self.audit.record("denied", need.action, need.path, reason=error.code))
                    raise
        if one_grant:
            shared = [grant for grant in choices[0] if all(grant in others for others in choices)]
            if not shared:
                self._refuse_split(needs[-1], splittable)
            choices = [tuple(shared)]
        chosen = self._spend(choices)
        if chosen is None:
            self.refuse(needs[-1], exhausted=True)
        chosen = chosen * len(needs) if one_grant else chosen
        return [
            Permit(need.action, need.path, grant, whole=need.whole)
            for need, grant in zip(needs, chosen, strict=True)
        ]

    def whole_folder_grants(self, need: Need) -> tuple[Grant, ...]:
        """The grants that allow the action on everything in the folder, with nothing there hidden now."""
        with self.store.read() as catalog:
            return whole_folder_grants(self.access, catalog, need)

    def _refuse_if_absent(self, need: Need, *, has_past: bool) -> None:
        """Answer for a missing file as for a hidden one, or an actor could guess the names of tagged notes.

        A mount needs no such care: its lookup gives ENOENT for both.
        """
        path, cache = need.path, self.catalog_cache
        if need.action == "create" or not (self.waits_for_peers and self.access.may_hide_by_content(path)):
            return
        if cache.entry(path) or path in cache.claims or not self.access.at(path).visible:
            return
        if self.store.notice_outside_edits(path, 0):
            self.refresh()
        with self.store.read() as catalog:
            if catalog.entry(path) or (has_past and catalog.last_revision(path)):
                return
        self.audit.add(self.audit.record("failed", need.action, path, reason=NotFound.code))
        raise self.not_there(path)

    def not_there(self, path: StorePath) -> Hidden:
        kind = Absent if self.access.may_hide_by_content(path) else Hidden
        return kind(f"{show_path(path)} does not exist, or {self.actor} has no grant for it")

    def permit_read(self, path: StorePath) -> Permit:
        """`authorize` for the opening of a file that has just been looked up: a mount's hottest path."""
        grants = self.access.at(path).grants.get("read")
        if grants and grants[0].constraints.max_uses is None:
            self.audit.require_working()
            return Permit("read", path, grants[0])
        (permit,) = self.authorize(Need("read", path))
        return permit

    def permit_unspent(self, action: Action, path: StorePath) -> Permit | None:
        """A permit that costs no use, for what only accompanies an action, as chmod does a save."""
        self.check_mode(action)
        grant = next(filter(self.has_uses_left, self.access.at(path).grants.get(action, ())), None)
        return Permit(action, path, grant) if grant else None

    def permit_own_names(self, folder: StorePath) -> Permit | None:
        """For listing just the names that the actor's own grants spell out. None if it has no grant there."""
        permissions = self.access.at(folder)
        grants = (grant for action in ACTIONS for grant in permissions.grants_at_or_below(action))
        grant = next(grants, None)
        return Permit("list", folder, grant) if grant else None

    def permit_own_work(self, path: StorePath) -> Permit:
        """For hearing how its changes at or below `path` stand, which any grant to make one there allows."""
        self.audit.require_working()
        permissions = self.access.at(path)
        for action in CHANGING:
            if grants := permissions.grants_at_or_below(action):
                return Permit("stat", path, grants[0])
        return self.refuse(Need("replace", path))

    def permit_scratch(self, path: StorePath) -> Permit | None:
        """For a scratch file, which any grant to change something beside it allows."""
        if len(path) < 2 or self.read_only:
            return None
        folder = self.access.at(path[:-1])
        # No file has the empty name, so it stands for all that no grant names.
        for permissions in map(folder.child, ("", *sorted(folder.named))):
            for action in _SAVING:
                if grants := permissions.grants.get(action):
                    return Permit("create", path, grants[0])
        return None

    def permit_again(self, action: Action, path: StorePath, grant_id: str) -> Permit | None:
        """The permit that an open file had under that grant, if the grant allows this at `path` now."""
        self.check_mode(action)
        grants = self.access.at(path).grants.get(action, ())
        return next((Permit(action, path, grant) for grant in grants if grant.id == grant_id), None)

    def permit_reading_back(self, written: Permit) -> Permit:
        """For a descriptor on a scratch file that became real. It holds only while `read` is granted."""
        return Permit("read", written.path, written.grant)

    def permit_within(self, folder: Permit, path: StorePath) -> Permit:
        """What a permit for a whole folder, or for one file, comes to at a path that it covers."""
        assert is_within(path, folder.path)
        return Permit(folder.action, path, folder.grant)

    def follow_rename(self, reading: Permit, path: StorePath) -> Permit:
        """An open file that this session renames stays readable under the decision made at its old name."""
        return Permit(reading.action, reading.path, reading.grant, moved_to=path)

    def check_mode(self, action: Action) -> None:
        if self.read_only and action not in _READ_ONLY_ACTIONS:
            raise ReadOnly("this mount is read-only")

    def may(self, action: Action, permissions: Permissions) -> bool:
        """Whether a call would be allowed now. Spends and logs nothing."""
        if self.read_only and action not in _READ_ONLY_ACTIONS:
            return False
        return any(map(self.has_uses_left, permissions.grants.get(action, ())))

    def actions_at(self, path: StorePath) -> list[Action]:
        """What `may` be done there."""
        permissions = self.access.at(path)
        return [action for action in ACTIONS if self.may(action, permissions)]

    def has_uses_left(self, grant: Grant) -> bool:
        if grant.constraints.max_uses is None:
            return True
        with self.store.read() as catalog:
            return uses_of(catalog.reader, grant.id) < grant.constraints.max_uses

    def holds(self, permit: Permit) -> bool:
        """Whether a permit is still good. It outlives its grant's last use, but not expiry or revocation."""
        grants = self.access.at(permit.path).grants.get(permit.action, ())
        return any(grant.id == permit.grant.id or grant.constraints.max_uses is None for grant in grants)

    def check_permit(self, permit: Permit) -> None:
        self.check_mode(permit.action)
        if not self.holds(permit):
            raise Denied(
                f"the grant for {permit.action} on {show_path(permit.path)} was revoked or has expired"
            )

    def check_call(self, call: Call) -> None:
        """Inside the call's transaction: a revocation or expiry that came first must win."""
        if call.decided_under is None:
            for permit in call.permits:
                self.check_permit(permit)
        elif not self.access.includes(call.decided_under):
            raise Denied("a grant was revoked, expired or narrowed during the call; try again")

    def uncovered(self, call: Call, uses: Iterable[Use]) -> Iterator[Use]:
        """Those for which the call has no permit. A folder's permit reaches what is granted in it now."""
        exact = {(permit.action, permit.path) for permit in call.permits}
        wide = [permit for permit in call.permits if permit.whole or permit.below]

        def is_covered(path: StorePath, action: Action) -> bool:
            return (action, path) in exact or (
                any(permit.action == action and is_within(path, permit.path) for permit in wide)
                and self.access.at(path).allows(action)
            )

        return (use for use in uses if not any(is_covered(use.path, action) for action in use.actions))

    def check_not_closed(self, path: StorePath, entry: Entry | None, catalog: Catalog | None = None) -> None:
        """Refuse a change to the owner's own files: see `closed_files`. `entry` is what was at the path."""
        if entry and not entry.versioned and self.store.settings.keeps_history(path, entry.size):
            # It has moved to where files have a history, and gets one before it is changed.
            entry = entry._replace(versioned=True)
        if self.actor != OWNER and closed_files.may_be_closed(path, entry, self.author):
            with nullcontext(catalog) if catalog else self.store.read() as within:
                if part := closed_files.closed_part(self.access, within, path, entry):
                    raise closed_files.refusal(self.author, part)

    def widen(self, call: Call, use: Use) -> bool:
        """Give the call a permit for what goes along with it, such as a missing folder. It costs no use."""
        if not any(self.uncovered(call, [use])):
            return True
        permit = next(filter(None, (self.permit_unspent(action, use.path) for action in use.actions)), None)
        if permit:
            call.permits = [permit, *call.permits]
        return permit is not None

    def check_open_file(self, permit: Permit) -> None:
        """`check_permit`, for a request that no Call will log."""
        try:
            self.check_permit(permit)
        except Denied as error:
            self.audit.add(self.audit.record("denied", permit.action, permit.path, reason=error.code))
            raise

    def refuse(self, need: Need, *, exhausted: bool = False) -> NoReturn:
        """Log a denial and raise it. Nothing in it depends on what the store holds."""
        action, path = need.action, need.path
        reason = "grant_exhausted" if exhausted else "no_matching_grant"
        self.audit.add(self.audit.record("denied", action, path, reason=reason))
        permissions, shown = self.access.at(path), show_path(path)
        if exhausted:
            raise Denied(
                f"{self.actor} has used up its grant for {action} on {shown}; ask for another", reason
            )
        if action == "create" and self.access.may_hide_by_content(path):
            # What else it may do there would tell whether a tag hides the name.
            raise Denied(f"{self.actor} has no grant for create on {shown}; ask the owner for one")
        if not (permissions.visible or (action == "create" and self.access.at(path[:-1]).visible)):
            raise self.not_there(path)
        extent = " and everything that could be in it" if need.whole else ""
        allowed = (
            f"here it may: {', '.join(permissions.grants)}" if permissions.grants else "it has no action here"
        )
        raise Denied(
            f"{self.actor} has no grant for {action} on {shown}{extent} ({allowed}); ask the owner for one"
        )

    def _refuse_split(self, need: Need, splittable: bool) -> NoReturn:
        self.audit.add(self.audit.record("denied", need.action, need.path, reason="no_matching_grant"))
        raise (SplitAuthority if splittable else Denied)(
            f"no single grant covers both ends of this move to {show_path(need.path)}; copy, then delete"
        )

    def _spend(self, choices: Sequence[Sequence[Grant]]) -> list[Grant] | None:
        """The first grant of each choice that has a use left."""
        if all(choice[0].constraints.max_uses is None for choice in choices):
            return [choice[0] for choice in choices]
        with self.store.engine.write() as writer:
            uses = {grant.id: uses_of(writer, grant.id) for choice in choices for grant in choice}
            chosen = []
            for choice in choices:
                left = [
                    g for g in choice if g.constraints.max_uses is None or uses[g.id] < g.constraints.max_uses
                ]
                if not left:
                    return None
                chosen.append(left[0])
            for grant in chosen:
                if grant.constraints.max_uses:
                    set_uses(writer, grant.id, uses[grant.id] + 1)
        return chosen

    def _compile(self) -> None:
        with self._loading:
            self.access = Access(
                self._grants,
                self.actor,
                self.purpose,
                self.store.now_ms(),
                self._book.rules,
                self._book.marks,
                self._removed_roots,
            )

    def _has_expired(self, grant: Grant) -> bool:
        return (
            bool(grant.constraints.expires_at or grant.revoked_at)
            and grant.window()[1] <= self.store.now_ms()
        )

    def _end_expired(self) -> None:
        """Record expiry, so that a clock set back cannot bring a grant to life again."""
        self._has_unrecorded_expiry = any(map(self._has_expired, self._grants.values()))
        if not self._has_unrecorded_expiry:
            return
        # A reader waits for no writer, so `flush` may have to try again.
        with suppress(SharedOSError), self.store.engine.tree.locked_if_free() as is_locked:
            if is_locked:
                self._has_unrecorded_expiry = False
                with self.store.transaction(self.author, tell=False) as transaction:
                    for stored in load_grants(transaction.reader):
                        if not stored.ended and self._has_expired(stored.grant):
                            transaction.put_grant(stored._replace(ended=True))


def end_run(store: Store, author: str, key: str) -> str:
    """Let `watch` sum it up. Returns the start of its runs' ids, or nothing if it has saved nothing."""
    with store.read() as catalog:
        if not runs.latest(catalog.reader, author, key)[0]:
            return ""
    with suppress(SharedOSError), store.engine.write() as writer:
        runs.end(writer, author, key)
    return runs.session_id(author, key)
