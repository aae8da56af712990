"""What one actor sees of a store. Adapters learn all that they know from here, and from operations."""

import os
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple, NoReturn

from sharedosfs.gateway import barriers, content, lookup
from sharedosfs.gateway.commit.claims import claims_near
from sharedosfs.gateway.results import FileInfo, describe
from sharedosfs.gateway.session.audit_buffer import Outcome
from sharedosfs.gateway.session.permits import Need, Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.access import Access, Permissions
from sharedosfs.policy.actions import ACTIONS, Action
from sharedosfs.policy.exclusions import selectors_of
from sharedosfs.policy.grants import Capability, Constraints
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import TOP as TOP
from sharedosfs.store.records import FOLDER, Entry
from sharedosfs.store.store import Readable as Readable


class Detail(Enum):
    """How much of an entry the actor may be shown."""

    #: Its name and kind.
    NAME = auto()
    #: Its mode too. A folder's time would tell of names that the actor cannot list.
    MODE = auto()
    #: Its size and times too.
    ALL = auto()


class OwnGrant(NamedTuple):
    """One of the actor's grants, without the paths that it excludes: naming those would disclose them."""

    id: str
    capabilities: tuple[Capability, ...]
    constraints: Constraints
    has_exclusions: bool
    is_used_up: bool


class Rights:
    """The actor's access at one moment, for telling what has changed since."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def includes(self, earlier: "Rights") -> bool:
        """Whether nothing has been taken away since."""
        return self._access.includes(earlier._access)

    def is_same(self, other: "Rights") -> bool:
        return self._access.is_same(other._access)

    def shows_same(self, other: "Rights", path: StorePath) -> bool:
        """Whether the path is visible under both, or under neither."""
        return self._access.at(path).visible == other._access.at(path).visible

    def allows_same(self, other: "Rights", path: StorePath) -> bool:
        return self._access.at(path).grants.keys() == other._access.at(path).grants.keys()


class View:
    """Lookup, listing and content, with all that the actor may not see left out.

    Answers are as of the last `refresh`. Nothing here spends a use of a grant, or changes a file.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._shared = session.store.catalog_cache
        self._rights = Rights(session.access)
        self.holds = session.holds
        self.check_open_file = session.check_open_file
        self.actions_at = session.actions_at
        self.now_ms = session.store.now_ms

    def refresh(self) -> Rights:
        """Catch up with other processes and with the clock. Raises if the grants cannot be read."""
        self._session.refresh()
        return self.rights

    @property
    def rights(self) -> Rights:
        """The same object for as long as the actor's access stays the same."""
        rights, access = self._rights, self._session.access
        if rights._access is not access:
            rights = self._rights = Rights(access)
        return rights

    @property
    def grants_version(self) -> int:
        return self._session.grants_version

    def seconds_until_expiry(self) -> float:
        """Until the next grant begins or ends by itself."""
        return (self._session.access.valid_until - self.now_ms()) / 1000

    def seconds_trusted(self) -> float:
        """For how long an answer may be cached, unless a change is announced."""
        return min(self.seconds_until_expiry(), self._session.store.engine.lease_left())

    # Names

    def is_visible(self, path: StorePath) -> bool:
        """Whether the actor may learn that something is at the path, or that nothing is."""
        return self._session.access.at(path).visible

    def require_visible(self, path: StorePath) -> None:
        """Refuse, and log, the lookup of a path that the actor may not know of."""
        session = self._session
        access = session.refresh()
        # An outside edit may have taken the tag away.
        if not access.at(path).visible and access.may_hide_by_content(path):
            lookup.find(session, path)
        if not session.access.at(path).visible:
            session.audit.add_refused_lookup(path)
            raise session.not_there(path)

    def take_hidden_by_itself(self) -> list[StorePath]:
        """The files that the actor has hidden from itself by saving them, since the last call."""
        hidden = self._session.hidden_by_itself
        return [hidden.popleft() for _ in range(len(hidden))]

    def find(self, path: StorePath) -> Entry | None:
        """What is at the path, outside edits included. None if nothing is, or it is hidden."""
        session = self._session
        access = session.access
        if not access.at(path).visible:
            return None
        entry = barriers.find(session, path)
        # Recording an outside edit may have hidden it.
        return entry if session.access is access or self.is_visible(path) else None

    def require(self, path: StorePath) -> Entry:
        """Like `find`, but raises."""
        self.require_visible(path)
        entry = barriers.require(self._session, path)
        self.require_visible(path)
        return entry

    def last_recorded(self, path: StorePath) -> Entry | None:
        """Like `find`, but without a look at the plain file."""
        return self._session.catalog_cache.entry(path) if self.is_visible(path) else None

    def describe(self, path: StorePath) -> FileInfo | None:
        """What the actor may know of a file that it has just changed."""
        self._session.refresh()
        entry = self.last_recorded(path)
        return entry and describe(self._session, entry)

    def is_held(self, path: StorePath) -> bool:
        """Whether a change of the actor's own waits there for the owner."""
        return self._session.held.overlay.has(path) and self.is_visible(path)

    def detail(self, entry: Entry) -> Detail:
        return _detail(self._session.access.at(entry.path), entry)

    def shows_attributes(self, path: StorePath) -> bool:
        return self._session.access.at(path).shows_attributes

    def entries_in(self, folder: StorePath) -> Callable[[str], tuple[Entry, Detail] | None]:
        """A quick way to look up many names of one folder, for a listing that is open."""
        permissions, entries = self._session.access.at(folder), self._session.catalog_cache.listing(folder)

        def look_up(name: str) -> tuple[Entry, Detail] | None:
            if (entry := entries.get(name)) and (child := permissions.child(name)).visible:
                return entry, _detail(child, entry)
            return None

        return look_up

    def granted_names(self, folder: StorePath) -> frozenset[str]:
        """The names in the folder that the actor's own grants spell out."""
        return self._session.access.at(folder).named

    def roots(self, role: str | None = None) -> list[str]:
        """The roots that the actor may know of."""
        roots = self._session.store.roots.items()
        return [name for name, root in roots if role in (None, root.role) and self.is_visible((name,))]

    def offline_roots(self) -> list[str]:
        return [name for name in self._session.store.engine.tree.offline_roots() if self.is_visible((name,))]

    # Content

    def open(self, permit: Permit, entry: Entry) -> Readable:
        """The bytes of that revision. The caller closes the result."""
        return content.open_content(self._session, permit, entry)

    def count_as_read(self, path: StorePath, revision: int) -> None:
        """Tell the stale-save guard that the whole of this revision has been shown to the actor."""
        entry = self._session.catalog_cache.entry(path)
        if entry and entry.revision == revision and self.is_granted("read", path):
            self._session.guard.saw(entry)

    def sync(self, path: StorePath) -> None:
        """Make all that is committed, and the content at `path`, survive a power cut."""
        self._session.store.engine.sync(path)

    def disk_usage(self) -> os.statvfs_result:
        return os.statvfs(self._session.store.state)

    # Other mounts' saves

    @property
    def has_claims(self) -> bool:
        """Whether another process is saving any file at all, which is seldom."""
        return bool(self._shared.claims)

    def is_claimed(self, path: StorePath) -> bool:
        return path in self._shared.claims

    def waiter_for_saves(self, path: StorePath, depth: int = 0) -> Callable[[], None] | None:
        """A function that blocks until the saves closed there are published. None if there are none."""
        claims = claims_near(self._session, path, depth)
        return (lambda: barriers.wait_for_claims(self._session, claims)) if claims else None

    # What the actor may do

    def may(self, action: Action, path: StorePath) -> bool:
        """Whether the call would be allowed now."""
        return self._session.may(action, self._session.access.at(path))

    def is_granted(self, action: Action, path: StorePath) -> bool:
        """Like `may`, but also if the grant has no use left."""
        return self._session.access.at(path).allows(action)

    def is_granted_below(self, action: Action, path: StorePath) -> bool:
        """Whether it `is_granted` anywhere at or below the path."""
        return self._session.access.at(path).allows_at_or_below(action)

    def may_somewhere(self, action: Action) -> bool:
        session = self._session
        return any(map(session.has_uses_left, session.access.top.grants_at_or_below(action)))

    def refuse(self, action: Action, path: StorePath) -> NoReturn:
        """Log and raise the denial of an action that the actor `may` not take."""
        self._session.refuse(Need(action, path), exhausted=self.is_granted(action, path))

    def own_grants(self) -> Iterator[OwnGrant]:
        session = self._session
        for grant in session.access.grants:
            yield OwnGrant(
                id=grant.id,
                capabilities=grant.capabilities,
                constraints=grant.constraints,
                has_exclusions=bool(selectors_of(grant)),
                is_used_up=not session.has_uses_left(grant),
            )

    # What only the adapter knows of, for the audit log

    def log_lookup(self, entry: Entry) -> None:
        permissions, audit = self._session.access.at(entry.path), self._session.audit
        grants = (grant for action in ACTIONS for grant in permissions.grants_at_or_below(action))
        audit.add(
            audit.record("succeeded", "stat", entry.path, next(grants, None), entry, extra={"lookup": True})
        )

    def log_tools_listed(self, tools: Sequence[str]) -> None:
        audit = self._session.audit
        extra = {"type": "tool.catalog.listed", "visibleTools": tools}
        audit.add(audit.record("succeeded", None, None, extra=extra))

    def log_tool_refused(self, outcome: Outcome, reason: str) -> None:
        """For a tool call that ended before it reached an operation."""
        audit = self._session.audit
        audit.add(audit.record(outcome, None, None, reason=reason))


def _detail(permissions: Permissions, entry: Entry) -> Detail:
    if not permissions.shows_attributes:
        return Detail.NAME
    return Detail.ALL if entry.kind != FOLDER or permissions.lists_everything else Detail.MODE
