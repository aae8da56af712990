"""Searching files, their links and git history. Above the actor's grants, the granted part answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from sharedosfs.errors import InvalidInput
from sharedosfs.gateway import barriers
from sharedosfs.gateway.answers import (
    CommitResult,
    CommitsAnswer,
    Link,
    LinksAnswer,
    Passage,
    SearchAnswer,
    SearchResult,
)
from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.access import Access
from sharedosfs.policy.actions import Action
from sharedosfs.policy.paths import StorePath, format_path
from sharedosfs.policy.times import format_instant
from sharedosfs.search.index.selection import Selection, key_of
from sharedosfs.search.service import Service
from sharedosfs.store.records import FILE, Entry

if TYPE_CHECKING:
    from sharedosfs.search.query.graph import Edge
    from sharedosfs.search.query.ranker import Excerpt, Found, Hit

MODES = ("hybrid", "keyword", "semantic")
MAX_LIMIT = 100
MAX_QUERY_CHARACTERS = 8_192


class Scope(NamedTuple):
    """What an authorized search or grep works with."""

    service: Service
    #: The grants that it goes by.
    access: Access
    call: Call


def search(
    session: Session, path: StorePath, query: str, *, limit: int = 10, mode: str | None = None
) -> SearchAnswer:
    mode = _check_request(query, limit, mode)
    with looking_below(session, "search", path) as (service, access, call):
        selection = Selection(path, service.resources.ignored, access=access, held=session.held)
        for attempt in range(3):
            found = service.searcher.search(selection, query, mode, limit)
            session.refresh()
            fresh = [(hit, entry) for hit in found.hits if (entry := _still_current(session, hit))]
            if len(fresh) == len(found.hits):
                break
            if attempt:
                barriers.catch_up_below(session, path)
        now = session.refresh()  # A grant may have ended meanwhile.
        results = [_result(hit, entry) for hit, entry in fresh if now.at(hit.path).allows("search")]
        call.disclose(result["path"] for result in results)
    return SearchAnswer(query, found.mode, found.pending, results, found.notice).corrected_to(
        found.searched_for
    )


def links(session: Session, path: StorePath) -> LinksAnswer:
    """Links from and to a note, among the files that the actor may search. The ".md" may be left off."""
    path = _with_suffix(session, path)
    with session.call("search", path) as call:
        barriers.catch_up_for_search(session, ())
        call.entry = barriers.require_file(session, path)
        paid = call.permit.grant.id
        access = session.access
        access = access.without({grant.id for grant in access.grants if grant.constraints.max_uses} - {paid})
        service = Service.of(session.store)
        outgoing, incoming, pending = service.searcher.links(
            Selection((), service.resources.ignored, access=access, held=session.held), path
        )
        session.refresh()
        session.check_permit(call.permit)
    service.keep_up()
    return LinksAnswer(
        format_path(path),
        [_link(session, edge, edge.target) for edge in outgoing],
        [link for edge in incoming if (link := _link(session, edge, edge.source))["path"]],
        pending,
    )


def commits(
    session: Session, path: StorePath, query: str, *, limit: int = 10, mode: str | None = None
) -> CommitsAnswer:
    """Commits of the repositories at, below or around `path` of which the actor may search every file."""
    from sharedosfs.search.git.commits import find_repositories

    mode = _check_request(query, limit, mode)
    with looking_below(session, "search", path) as (service, access, _):
        repositories = find_repositories(service.resources, path, access)
        repositories = [each for each in repositories if _may_search_history(access, each)]
        found: Found
        hits, found = service.searcher.commits(repositories, query, mode, limit)
        now = session.refresh()
        results: list[CommitResult] = [
            {
                "repository": format_path(repository),
                "commit": commit.id,
                "author": commit.author,
                "date": format_instant(commit.time * 1000),
                "score": score,
                "message": commit.message,
            }
            for repository, commit, score in hits
            if _may_search_history(now, repository)
        ]
    return CommitsAnswer(query, found.mode, found.pending, results, found.notice).corrected_to(
        found.searched_for
    )


def _may_search_history(access: Access, repository: StorePath) -> bool:
    """`.git` is hidden above every file that is or was hidden."""
    return bool(
        access.at((*repository, ".git")).whole_folder_grants("search")
        and access.at(repository).whole_folder_grants("search")
    )


@contextmanager
def looking_below(session: Session, action: Action, path: StorePath) -> Iterator[Scope]:
    """Authorize and audit a search or grep, and bring the catalog up to date for it."""
    call, access = session.call_below(action, path)
    service = Service.of(session.store)
    with call:
        barriers.catch_up_for_search(session, path)
        call.entry = barriers.require(session, path)
        # Catching up can move an exclusion after a folder that was renamed outside.
        if (now := session.refresh()) is not access:
            access = now.without({grant.id for grant in now.grants} - {grant.id for grant in access.grants})
        yield Scope(service, access, call)
    service.keep_up()


def check_length(what: str, text: str) -> None:
    if not isinstance(text, str) or not text:
        raise InvalidInput(f"the {what} is empty; give some text to look for")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InvalidInput(f"a {what} has at most {MAX_QUERY_CHARACTERS:,} characters, not {len(text):,}")


def _check_request(query: str, limit: int, mode: str | None) -> str:
    check_length("query", query)
    if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
        raise InvalidInput(f"the limit must be a whole number from 1 to {MAX_LIMIT}, not {limit!r}")
    if mode is not None and mode not in MODES:
        raise InvalidInput(f"unknown mode {mode!r}; choose {', '.join(MODES)}")
    return mode or MODES[0]


def _still_current(session: Session, hit: "Hit") -> Entry | None:
    entry = barriers.find(session, hit.path)
    return entry if entry and key_of(session.store, entry) == hit.key else None


def _result(hit: "Hit", entry: Entry) -> SearchResult:
    best, *more = hit.excerpts
    return {
        "path": format_path(hit.path),
        "id": entry.id,
        "revision": entry.revision,
        "author": entry.author,
        "modified": format_instant(entry.mtime_ns // 1_000_000),
        **_passage(best),
        "score": hit.score,
        "more": list(map(_passage, more)),
    }


def _passage(excerpt: "Excerpt") -> Passage:
    passage = Passage(
        heading=excerpt.heading, line=excerpt.line, endLine=excerpt.end_line, snippet=excerpt.text
    )
    if excerpt.page:
        passage["page"] = excerpt.page
    return passage


def _link(session: Session, edge: "Edge", other: StorePath | None) -> Link:
    entry = barriers.find(session, other) if other and session.access.at(other).allows("search") else None
    return {
        "path": format_path(entry.path) if entry else None,
        "id": entry.id if entry else None,
        "revision": entry.revision if entry else None,
        "line": edge.line,
        "target": edge.text,
    }


def _with_suffix(session: Session, path: StorePath) -> StorePath:
    access = session.refresh()
    for candidate in (path, (*path[:-1], f"{path[-1]}.md")) if path else ():
        if (
            access.at(candidate).allows("search")
            and (entry := barriers.find(session, candidate))
            and entry.kind == FILE
        ):
            return candidate
    return path
