"""The Python API: open a store, act as an actor, call the operations."""

from __future__ import annotations

import atexit
import builtins
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

from sharedosfs.errors import InvalidInput, Unavailable
from sharedosfs.gateway.events import Event
from sharedosfs.gateway.history import feed, restore, revisions, snapshots
from sharedosfs.gateway.history.snapshots import SnapshotInfo
from sharedosfs.gateway.ops import edits, moves, reads, writes
from sharedosfs.gateway.results import FileInfo, MoveInfo, Undone
from sharedosfs.gateway.session.guard import default_guard
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.upkeep import Upkeep
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.actions import parse_actions
from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.paths import StorePath, check_path, format_path, parse_path
from sharedosfs.policy.rules import RuleKind
from sharedosfs.store.ownership import check_not_root_on_others_store
from sharedosfs.store.store import Store as _OpenStore

if TYPE_CHECKING:
    from sharedosfs.admin.access.rules import RuleInfo
    from sharedosfs.admin.review import BlameLine, ChangeInfo, DecisionInfo, Outcome, RunInfo
    from sharedosfs.agents.memory.context import Context
    from sharedosfs.agents.memory.facts import Remembered
    from sharedosfs.agents.tools.toolbox import Toolbox
    from sharedosfs.gateway.answers import GrepAnswer, LinksAnswer, SearchAnswer
    from sharedosfs.gateway.requests import RequestInfo

#: "Memory/notes.md", or its segments. "/" is the whole store.
PathLike = str | Sequence[str]


class Store:
    """A store made by `mountctl init`. Any number of threads may share it. Close it, or use `with`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        check_not_root_on_others_store(Path(folder).expanduser())
        self._store: _OpenStore | None = _OpenStore.open(folder)
        self._lock = threading.RLock()
        self._upkeep = Upkeep()
        self._is_indexing = False
        self._process = os.getpid()
        atexit.register(self.close)

    def as_actor(
        self,
        actor: str,
        purpose: str = DEFAULT_PURPOSE,
        *,
        guard: Literal["strict", "stale", "off"] | None = None,
    ) -> Actor:
        """Act with the grants of, say, "agent:scout". Keep the result: it remembers what it has read."""
        address = parse_address(actor)
        self._opened()
        with self._lock:
            session = Session(self._opened(), address, purpose, guard=guard or default_guard(address))
            self._upkeep.add(session)
        return Actor(self, session)

    def grant(
        self,
        actor: str,
        path: PathLike,
        actions: str | Sequence[str],
        *,
        exact: bool = False,
        exclude: str | Sequence[str] = (),
        expires: datetime | timedelta | None = None,
        purposes: str | Sequence[str] = (),
        max_uses: int | None = None,
        delegable: int | None = None,
    ) -> str:
        """Let an actor do, say, "reader" or "read,append" at and below a path. Returns the grant's id.

        `exclude` takes the selectors of `hide`. What `mountctl grant` warns of is a `UserWarning` here.
        """
        from sharedosfs.admin.access import grant_warnings, grants
        from sharedosfs.admin.access.selectors import read_exclusions

        store = self._opened()
        if isinstance(path, str) and not path.strip():
            raise InvalidInput('the path is empty; write "/" for the whole store')
        issued = grants.issue(
            store,
            parse_address(actor),
            _path(path),
            parse_actions(",".join(_texts(actions))),
            exact=exact,
            exclude=read_exclusions(store, _texts(exclude)),
            expires_ms=_expiry(expires, store.now_ms()),
            purposes=_texts(purposes),
            max_uses=max_uses,
            delegable=delegable,
        )
        for warning in grant_warnings.warnings_for(store, issued):
            warnings.warn(warning, stacklevel=2)
        return issued.id

    def grants(self, actor: str | None = None) -> list[dict[str, Any]]:
        """Every grant, or one actor's, in SharedOS's JSON form with its `state` and `uses`."""
        from sharedosfs.admin.access import grants

        wanted = parse_address(actor) if actor else None
        listed = grants.list_grants(self._opened())
        return [each.to_json() for each in listed if wanted in (None, each.grant.subject)]

    def revoke(self, grant_id: str | None = None, *, actor: str | None = None) -> None:
        """End a grant, or all of an actor's, with all that derives from them, on open files too."""
        from sharedosfs.admin.access import grants

        if grant_id is not None and actor is None:
            grants.require_confirmed(grants.revoke(self._opened(), grant_id))
        elif actor is not None and grant_id is None:
            grants.require_confirmed(grants.revoke_actor(self._opened(), parse_address(actor)).silent)
        else:
            raise InvalidInput("give either a grant's id or an actor")

    def hide(
        self,
        *selectors: str,
        only: str | Sequence[str] = (),
        unless: str | Sequence[str] = (),
        force: bool = False,
    ) -> list[str]:
        """Keep notes from every actor, by "Wiki/Diary", "*.key", "tag:private" or "property:share=false".

        Returns an id for each. `only` and `unless` are the actors of `mountctl hide --for` and `--unless`.
        """
        return self._add_rules(RuleKind.HIDE, selectors, only, unless, force)

    def hold(
        self,
        *selectors: str,
        only: str | Sequence[str] = (),
        unless: str | Sequence[str] = (),
        force: bool = False,
    ) -> list[str]:
        """Make changes to notes wait for `review`. It takes and returns what `hide` does."""
        return self._add_rules(RuleKind.HOLD, selectors, only, unless, force)

    def rules(self) -> list[RuleInfo]:
        """Oldest first, as `mountctl rules --json` prints them."""
        from sharedosfs.admin.access import rules

        return list(map(rules.describe, rules.list_rules(self._opened())))

    def remove_rule(self, rule_id: str) -> None:
        from sharedosfs.admin.access import grants, rules

        grants.require_confirmed(rules.remove_rule(self._opened(), rule_id))

    def unhide(self, path: PathLike) -> list[str]:
        """Overrule the guesses that files at or below the path are hidden ones. Returns their paths."""
        from sharedosfs.admin.access import rules

        return list(map(format_path, rules.unhide(self._opened(), _path(path))))

    @property
    def review(self) -> Review:
        """The administrator's review of what actors have changed. No Actor leads to it."""
        return Review(self)

    def close(self) -> None:
        if self._is_inherited():
            return
        with self._lock:
            store, self._store = self._store, None
        if store is None:
            return
        atexit.unregister(self.close)
        with store:
            try:
                self._upkeep.close()
            finally:
                if self._is_indexing:
                    from sharedosfs.admin.upkeep import indexes

                    indexes.stop(store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_inherited(self) -> bool:
        """A forked child has none of the store's threads, and its locks and connections are the parent's."""
        return self._process != os.getpid()

    def _opened(self) -> _OpenStore:
        if self._is_inherited():
            raise Unavailable(
                "this Store was opened before the process forked; open it only after the fork, or start "
                'workers with multiprocessing\'s "spawn" or "forkserver"'
            )
        if self._store is None:
            raise Unavailable("this Store has been closed; open another")
        return self._store

    def _add_rules(
        self,
        kind: RuleKind,
        selectors: Sequence[str],
        only: str | Sequence[str],
        unless: str | Sequence[str],
        force: bool,
    ) -> list[str]:
        from sharedosfs.admin.access import grants, rules

        bound, exempt = (list(map(parse_address, _texts(actors))) for actors in (only, unless))
        result = rules.add_rules(
            self._opened(), kind, selectors, for_actors=bound, unless_actors=exempt, force=force
        )
        for warning in (warning for each in result.added for warning in each.warnings):
            warnings.warn(warning, stacklevel=3)
        grants.require_confirmed(result.silent)
        return [each.rule.id for each in result.added]

    def _keep_indexed(self) -> None:
        """Only a program that searches pays for indexing."""
        from sharedosfs.admin.upkeep import indexes

        with self._lock:
            if not self._is_indexing:
                indexes.start(self._opened())
                self._is_indexing = True


class Selectors(TypedDict, total=False):
    """As the options of `mountctl accept`."""

    run: str
    paths: Sequence[PathLike]
    since: datetime
    unflagged: bool


def _selection(by: str | None, everything: bool, selectors: Selectors) -> dict[str, Any]:
    if unknown := selectors.keys() - Selectors.__annotations__.keys():
        raise TypeError(f"there is no selector {min(unknown)!r}")
    since, paths = selectors.get("since"), selectors.get("paths", ())
    return {
        "by": _actor(by),
        "everything": everything,
        "run": selectors.get("run"),
        "paths": list(map(_path, [paths] if isinstance(paths, str) else paths)),
        "since_ms": int(since.timestamp() * 1000) if since else None,
        "unflagged": selectors.get("unflagged", False),
    }


class Review:
    """Listing changes and deciding on them. Results are the dictionaries that `mountctl --json` prints."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def changes(
        self,
        path: PathLike = "/",
        *,
        by: str | None = None,
        since: datetime | None = None,
        diff: bool = False,
    ) -> list[ChangeInfo]:
        """The undecided changes, oldest first; with `diff`, each with its hunks."""
        from sharedosfs.admin import review

        since_ms = int(since.timestamp() * 1000) if since else 0
        return review.changes(
            self._store._opened(), _path(path), by=_actor(by), since_ms=since_ms, with_diff=diff
        )

    def runs(self, path: PathLike = "/", *, by: str | None = None) -> list[RunInfo]:
        """The undecided changes summed up by run, oldest first."""
        from sharedosfs.admin.review.runs import runs_of

        return runs_of(self.changes(path, by=by))

    def accept(
        self,
        *ids: str,
        by: str | None = None,
        everything: bool = False,
        hunks: Sequence[int] = (),
        content: str | bytes | None = None,
        **selectors: Unpack[Selectors],
    ) -> Outcome:
        """Accept changes by id, or those that the selectors choose together.

        `content` is your edit of one change's version. With ids, a stale one or a conflict raises Conflict.
        Otherwise conflicts are skipped.
        """
        from sharedosfs.admin import review

        edited = None if content is None else _bytes(content)
        chosen = _selection(by, everything, selectors)
        return review.accept(self._store._opened(), ids, hunks=hunks, content=edited, **chosen)

    def reject(
        self,
        *ids: str,
        by: str | None = None,
        everything: bool = False,
        hunks: Sequence[int] = (),
        reason: str = "",
        **selectors: Unpack[Selectors],
    ) -> Outcome:
        """Take changes out of the notes. They are chosen as for `accept`."""
        from sharedosfs.admin import review

        chosen = _selection(by, everything, selectors)
        return review.reject(self._store._opened(), ids, hunks=hunks, reason=reason, **chosen)

    def reopen(self, change_id: str) -> DecisionInfo:
        from sharedosfs.admin import review

        return review.reopen(self._store._opened(), change_id)

    def reopen_all(self, *ids: str, last: bool = False) -> list[DecisionInfo]:
        """Take back several decisions in one commit, or with `last` all of the last call's."""
        from sharedosfs.admin import review

        return review.reopen_all(self._store._opened(), None if last else ids)

    def requests(self) -> list[RequestInfo]:
        """What actors have asked for, and you have not answered."""
        from sharedosfs.admin.review import requests

        return requests.list_requests(self._store._opened())

    def allow(self, request_id: str, *, expires: datetime | None = None) -> RequestInfo:
        from sharedosfs.admin.review import requests

        expires_ms = int(expires.timestamp() * 1000) if expires else None
        return requests.allow(self._store._opened(), request_id, expires_ms=expires_ms)

    def deny(self, request_id: str, *, reason: str = "") -> RequestInfo:
        from sharedosfs.admin.review import requests

        return requests.deny(self._store._opened(), request_id, reason=reason)

    def decisions(
        self, path: PathLike = "/", *, by: str | None = None, limit: int = 100
    ) -> list[DecisionInfo]:
        """Newest first."""
        from sharedosfs.admin import review

        return review.decisions(self._store._opened(), _path(path), by=_actor(by), limit=limit)

    def blame(self, path: PathLike) -> list[BlameLine]:
        from sharedosfs.admin import review

        return review.blame(self._store._opened(), _path(path))


class Actor:
    """One actor's access to a store. Every call is authorized and audited; `expect` is a revision."""

    def __init__(self, store: Store, session: Session) -> None:
        self._store = store
        self._own_session = session
        self._is_closed = False

    def close(self) -> None:
        """Store its last audit records, and let it go. Closing the store does this for every actor."""
        if self._store._is_inherited():
            return
        with self._store._lock:
            if not self._is_closed and self._store._store is not None:
                self._store._upkeep.remove(self._own_session)
            self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def list(self, path: PathLike = "/") -> builtins.list[FileInfo]:
        return reads.list_folder(self._session, _path(path))

    def stat(self, path: PathLike) -> FileInfo:
        return reads.stat(self._session, _path(path))

    def read(self, path: PathLike, *, revision: int | None = None) -> bytes:
        if revision is None:
            return reads.read(self._session, _path(path))[1]
        content = revisions.open_revision(self._session, _path(path), revision)
        return content.read(0, content.size)

    def create(self, path: PathLike, content: str | bytes) -> FileInfo:
        """Make a new file, and any missing folders above it."""
        return writes.create(self._session, _path(path), _bytes(content))

    def replace(self, path: PathLike, content: str | bytes, *, expect: int | None = None) -> FileInfo:
        return writes.replace(self._session, _path(path), _bytes(content), expect=expect)

    def append(self, path: PathLike, content: str | bytes, *, expect: int | None = None) -> FileInfo:
        return writes.append(self._session, _path(path), _bytes(content), expect=expect)

    def edit(self, path: PathLike, old: str, new: str, *, expect: int | None = None) -> FileInfo:
        """Replace the one occurrence of `old`, atomically."""
        return edits.edit(self._session, _path(path), old, new, expect=expect)

    def delete(self, path: PathLike, *, expect: int | str | None = None, recursive: bool = False) -> FileInfo:
        return writes.delete(self._session, _path(path), expect=expect, recursive=recursive)

    def move(
        self,
        path: PathLike,
        to: PathLike,
        *,
        overwrite: bool = False,
        expect: int | None = None,
        update_links: bool = False,
    ) -> MoveInfo:
        """With `update_links`, the same commit rewrites links, and the result's `links` says where."""
        links: moves.LinkCare = "update" if update_links else "ignore"
        return moves.move(
            self._session, _path(path), _path(to), overwrite=overwrite, expect=expect, links=links
        )

    def search(
        self,
        query: str,
        path: PathLike = "/",
        *,
        limit: int = 10,
        mode: Literal["hybrid", "keyword", "semantic"] | None = None,
    ) -> SearchAnswer:
        from sharedosfs.gateway.ops import searches

        self._store._keep_indexed()
        return searches.search(self._session, _path(path), query, limit=limit, mode=mode)

    def grep(
        self,
        pattern: str,
        path: PathLike = "/",
        *,
        regex: bool = False,
        case_sensitive: bool = False,
        context: int = 0,
    ) -> GrepAnswer:
        from sharedosfs.gateway.ops.grep import grep

        session, place = self._session, _path(path)
        return grep(
            session, place, pattern, regex=regex, case_sensitive=case_sensitive, before=context, after=context
        )

    def links(self, path: PathLike) -> LinksAnswer:
        from sharedosfs.gateway.ops import searches

        return searches.links(self._session, _path(path))

    def context(
        self,
        query: str | None = None,
        *,
        budget: int = 4_000,
        path: PathLike = "/",
        project: str | None = None,
        accepted_only: bool = False,
    ) -> Context:
        """Pinned files, recent daily logs and passages for the query, in about `budget` tokens.

        Others' lines that the owner has not accepted are marked, or with `accepted_only` left out.
        """
        from sharedosfs.agents.memory.context import gather

        return gather(self._session, query, budget, _path(path), project=project, accepted_only=accepted_only)

    def remember(self, text: str, *, project: str | None = None) -> Remembered:
        """Add a line to that project's MEMORY.md, or else to the one for everywhere, unless it is there."""
        from sharedosfs.agents.memory.facts import remember

        return remember(self._session, text, project)

    def changes(
        self, path: PathLike = "/", *, by: str | None = None, since: datetime | None = None, limit: int = 100
    ) -> builtins.list[Event]:
        """The last `limit` changes, oldest first."""
        since_ms = int(since.timestamp() * 1000) if since else 0
        return feed.changes(self._session, _path(path), by=by, since_ms=since_ms, limit=limit)

    def log(self, path: PathLike) -> builtins.list[Event]:
        """A path's revisions, newest first."""
        return revisions.log(self._session, _path(path))

    def restore(self, path: PathLike, revision: int, *, expect: int | None = None) -> FileInfo:
        return restore.restore(self._session, _path(path), revision, expect=expect)

    def snapshot_create(self, path: PathLike, label: str | None = None) -> SnapshotInfo:
        return snapshots.create(self._session, _path(path), label)

    def snapshot_list(self, path: PathLike, *, limit: int | None = None) -> builtins.list[SnapshotInfo]:
        return snapshots.list_snapshots(self._session, _path(path), limit)

    def snapshot_restore(
        self, path: PathLike, snapshot_id: str, *, expect: int | str | None = None
    ) -> Undone:
        return snapshots.restore(self._session, _path(path), snapshot_id, expect=expect)

    @property
    def trace_id(self) -> str:
        """What this actor's audit events carry as `traceId`."""
        return self._own_session.trace_id

    def tools(self) -> builtins.list[dict[str, Any]]:
        """The SharedOS definitions of the tools that the actor can use."""
        return self._toolbox.definitions()

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        call_id: str | None = None,
        trace_id: str | None = None,
    ) -> dict[str, Any]:
        """Call a tool, such as "files.read". A refusal is a SharedOS result here, not an exception."""
        return self._toolbox.call(tool, arguments, call_id, trace_id)

    @property
    def _session(self) -> Session:
        self._store._opened()
        if self._is_closed:
            raise Unavailable("this Actor has been closed; call `as_actor` again")
        return self._own_session

    @property
    def _toolbox(self) -> Toolbox:
        from sharedosfs.agents.tools.toolbox import Toolbox

        return Toolbox(self._session)


def _path(path: PathLike) -> StorePath:
    if isinstance(path, str | os.PathLike):
        return parse_path(os.fspath(path))
    if not isinstance(path, Sequence) or not all(isinstance(name, str) for name in path):
        raise InvalidInput('a path is a string such as "Memory/notes.md", or a sequence of its segments')
    return check_path(tuple(path))


def _actor(actor: str | None) -> str | None:
    return None if actor is None else str(parse_address(actor))


def _texts(given: str | Sequence[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(text, str) for text in texts):
        raise InvalidInput(f"expected a string or a list of strings, not {given!r}")
    return texts


def _expiry(expires: datetime | timedelta | None, now_ms: int) -> int | None:
    if expires is None:
        return None
    if isinstance(expires, timedelta):
        expires_ms = now_ms + expires // timedelta(milliseconds=1)
    elif isinstance(expires, datetime):
        expires_ms = int(expires.timestamp() * 1000)
    else:
        raise InvalidInput(f"`expires` is a datetime or a timedelta, not {expires!r}")
    if expires_ms <= now_ms:
        raise InvalidInput("`expires` is not in the future")
    return expires_ms


def _bytes(content: str | bytes) -> bytes:
    if not isinstance(content, str | bytes | bytearray | memoryview):
        raise InvalidInput(f"content is str or bytes, not {type(content).__name__}")
    return content.encode() if isinstance(content, str) else bytes(content)
