"""`/.sharedos`: where an agent learns how to use its mount, what it may do, and why it was refused."""

import json
from collections.abc import Callable

from sharedosfs.errors import InvalidInput, SharedOSError
from sharedosfs.fuse.virtual.base import Asker, Virtual, VirtualFolder, text
from sharedosfs.gateway.ops.own_review import OwnReview, own_review
from sharedosfs.gateway.requests import ask_for_access, own_requests, request_line
from sharedosfs.gateway.session.session import CHANGING
from sharedosfs.policy.paths import parse_path, printable, show_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store.content import blobs

_LONGEST_REQUEST = 16 << 10
_README = """\
These are ordinary files, shared with other agents and people. You see only what you have been granted.
Every call is audited, and every save is a revision that the owner can undo.

Find things. These work in every folder, though `ls` does not show them:
  cat 'DIR/.search/what did we decide'   by meaning and keyword; add .json for JSON
                                         also: "a phrase" -word tag:x since:2031-01-02 by:agent:NAME
                                         property:key=value path:*.org like:NOTE
  cat 'DIR/.grep/exact text'             lines that hold the text
  cat DIR/.links/NOTE.md                 links from and to a note
  cat DIR/.changes                       what changed lately, and who changed it
For a long query, or one with a slash, write it and read it back:
  echo 'lib/io.py' > DIR/.search/q; cat DIR/.search/q
  echo '{"pattern": "OPS-[0-9]+", "mode": "regex"}' > DIR/.grep/q; cat DIR/.grep/q

Save without losing anyone's work:
  Read a file before you overwrite it. "Stale file handle" means that it holds something you have not
  seen: read it again, merge, and save again. Appending with >> never conflicts.
  getfattr -d FILE                       its id, revision and author, what you may do to it, and `unreviewed`:
                                         the lines of other agents that the owner has not accepted
  echo text > DIR/.expect/7/FILE         save only if FILE is still at revision 7 (0: only if it is new)

Look back, if you have snapshot:list:
  cat DIR/.revisions/FILE/3              what FILE held at revision 3
  mkdir DIR/.snapshots/LABEL             take a snapshot; `ls DIR/.snapshots` lists them

In this folder: `whoami` has your grants, and `errors` says why a call was refused and what to do.
`review` lists your changes that wait for the owner, which only you can see so far, and the latest decisions.
To ask the owner for more, write to `request`, and find the answer in `review`:
  echo '{"path": "Wiki/Plans", "actions": ["reader"], "reason": "..."}' > request
"""


def _whoami(asker: Asker) -> str:
    session = asker.session
    lines = [f"actor: {session.actor}", f"purpose: {session.purpose}", "grants:"]
    asker.view.refresh()
    for grant in asker.view.own_grants():
        limits = grant.constraints
        notes = [f"grant {grant.id}"]
        notes += [f"expires {limits.expires_at}"] if limits.expires_at else []
        notes += [f"at most {limits.max_uses} uses"] if limits.max_uses else []
        notes += ["used up"] if grant.is_used_up else []
        notes += ["some paths are excluded"] if grant.has_exclusions else []
        for resource, actions, scope in grant.capabilities:
            extent = "only" if scope == "exact" else "and below"
            lines.append(f"  {show_path(resource.path)} {extent}: {','.join(actions)} ({'; '.join(notes)})")
    return "\n".join(map(printable, lines if len(lines) > 3 else [*lines, "  none"]))


def _errors(asker: Asker) -> str:
    lines = [
        f"{format_instant(when)} {code} {printable(message)}"
        for when, code, message in asker.refusals.latest()
    ]
    return "\n".join(lines) or "# no call has been refused"


def _status(asker: Asker) -> str:
    session, options = asker.session, asker.options
    try:
        asker.view.refresh()
        offline = asker.view.offline_roots()
        state = f"serving, but offline: {', '.join(offline)}" if offline else "serving"
    except SharedOSError as error:
        state = f"refusing all calls: {error}"
    facts = {
        "state": state,
        "actor": session.actor,
        "mode": "read-only" if options.read_only else "read-write",
        "guard": options.guard_mode,
        "cache": "default" if options.cache else "none",
        "symlinks": "any" if options.any_symlinks else "checked",
        "scratch bytes": asker.scratch.used,
    }
    return "\n".join(printable(f"{name}: {value}") for name, value in facts.items())


_PAGES: dict[str, Callable[[Asker], str]] = {
    "README": lambda _: _README,
    "whoami": _whoami,
    "errors": _errors,
    "status": _status,
}


class Guide(VirtualFolder):
    needs_store = False

    def child(self, asker: Asker, name: str) -> Virtual:
        if name == "review":
            return Review(())
        if name == "request":
            return Request(())
        return Page(name) if name in _PAGES else super().child(asker, name)

    def names(self, asker: Asker) -> list[str]:
        return [*_PAGES, "review", "request"]


class Review(Virtual):
    def content(self, asker: Asker) -> blobs.Source:
        # Reading this whole folder must not be an error for an actor that can change nothing.
        may_change = any(asker.view.is_granted_below(action, ()) for action in CHANGING)
        return text(
            (
                own_review(asker.session) if may_change else OwnReview([], [], own_requests(asker.session))
            ).to_text()
        )


class Request(Virtual):
    """Takes one JSON object, in one write or in several."""

    is_writable = True
    _KEY = (".sharedos", "request")

    def content(self, asker: Asker) -> blobs.Source:
        return text("\n".join(map(request_line, own_requests(asker.session))))

    def truncate(self, asker: Asker, size: int) -> None:
        asker.queries.pop(self._KEY, None)

    def write(self, asker: Asker, offset: int | None, data: bytes) -> None:
        written = (asker.queries.pop(self._KEY, b"") if offset != 0 else b"") + data
        try:
            asked = json.loads(written)
        except (ValueError, RecursionError):
            is_cut = written.lstrip()[:1] == b"{" and not written.rstrip().endswith(b"}")
            if not written.strip() or (is_cut and len(written) < _LONGEST_REQUEST):
                asker.queries[self._KEY] = written
                return
            asked = None
        match asked:
            case {"path": str(path), "actions": str() | list() as actions, "reason": str(reason)}:
                listed = [actions] if isinstance(actions, str) else list(map(str, actions))
                ask_for_access(asker.session, parse_path(path), listed, reason)
            case _:
                raise InvalidInput('write one JSON object: {"path": ..., "actions": [...], "reason": ...}')


class Page(Virtual):
    needs_store = False

    def __init__(self, name: str) -> None:
        super().__init__(())
        self._render = _PAGES[name]

    def content(self, asker: Asker) -> blobs.Source:
        return text(self._render(asker))
