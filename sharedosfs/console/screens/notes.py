"""Notes: searching and browsing, and one note with its authors, past, links and readers."""

from starlette.responses import RedirectResponse, Response

from sharedosfs.admin import folders, review
from sharedosfs.admin.access import overview
from sharedosfs.console import diffs
from sharedosfs.console.desk import Desk
from sharedosfs.console.markdown import IMAGE_TYPES, render_note
from sharedosfs.console.pages import render, url
from sharedosfs.console.routes import Fields, Screen, done
from sharedosfs.console.screens.access import folders_first
from sharedosfs.console.screens.activity import count_for_a_moment
from sharedosfs.errors import InvalidInput, NotFound, TooLarge
from sharedosfs.gateway.history import revisions
from sharedosfs.gateway.history.restore import restore as restore_revision
from sharedosfs.gateway.ops import reads, searches
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath, parse_path, show_path
from sharedosfs.store.records import FILE, FOLDER, Entry
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.invisible import reveal

MAX_SHOWN_BYTES = 512 << 10
MAX_SHOWN_LINES = 10_000
MAX_IMAGE_BYTES = 32 << 20
_MARKDOWN_SUFFIXES = ("md", "markdown")
_RESULTS = 20
_FIRST_REVISIONS = 50
_MOST_LINKS = 50

screen = Screen()


@screen.page("/notes")
def notes(desk: Desk, fields: Fields) -> str:
    path = fields.path()
    if query := fields.text("q").strip():
        with desk.searcher() as owner:
            answer = searches.search(owner, path, query, limit=_RESULTS)
        return render("search.html", path=path, query=query, answer=answer)
    entry = folders.entry_at(desk.store, path)
    if entry and entry.kind == FOLDER:
        page = folders.folder_page(desk.store, path, fields.text("start"))
        entries = sorted(page.entries, key=folders_first)
        return render("folder.html", path=path, query="", entries=entries, next_name=page.next_name)
    return _note(desk, path, entry, fields)


def _note(desk: Desk, path: StorePath, entry: Entry | None, fields: Fields) -> str:
    """A note that has been deleted still has its past."""
    view = fields.text("view", "page") if entry else "history"
    if view == "history":
        limit = fields.number("limit") or _FIRST_REVISIONS
        with desk.owner() as owner:
            events = revisions.log(owner, path, limit=limit + 1)
        body: dict[str, object] = {"events": events[:limit], "more": len(events) > limit and 4 * limit}
    else:
        assert entry
        body = _content(desk, entry, is_rendered=view != "lines")
    uncounted = count_for_a_moment(desk)
    return render(
        "note.html",
        path=path,
        entry=entry,
        view=view,
        body=body,
        reachers=[each for each in overview.who(desk.store, path, scan=False) if each["actor"] != str(OWNER)],
        readers=desk.tally.readers_of(path),
        uncounted=uncounted,
    )


def _content(desk: Desk, entry: Entry, *, is_rendered: bool) -> dict[str, object]:
    suffix = suffix_of(entry.path[-1])
    if entry.kind != FILE:
        return {"instead": f"this is a symbolic link to {entry.link_target}, which is not followed"}
    if suffix in IMAGE_TYPES and entry.size <= MAX_IMAGE_BYTES:
        return {"image": url("/notes/image", path=entry.path)}
    elsewhere = f"open it in its folder, or with `mountctl read {show_path(entry.path)}`"
    too_large = (
        f"this file is too large to show here (over {MAX_SHOWN_BYTES >> 10} KiB or {MAX_SHOWN_LINES:,} lines)"
    )
    if entry.size > MAX_SHOWN_BYTES:
        return {"instead": f"{too_large}; {elsewhere}"}
    try:
        lines = review.blame(desk.store, entry.path)
    except InvalidInput:
        return {"instead": f"this is a binary file, with no text to show; {elsewhere}"}
    if len(lines) > MAX_SHOWN_LINES:
        return {"instead": f"{too_large}; {elsewhere}"}
    if not lines:
        return {"instead": "this file is empty"}
    if is_rendered and suffix in _MARKDOWN_SUFFIXES:
        return {"html": render_note(entry.path, lines), "waits": not all(line["accepted"] for line in lines)}
    return {"lines": [(line, diffs.pieces_of(reveal(line["text"]))) for line in lines]}


@screen.part("/notes/diff")
def revision_diff(desk: Desk, fields: Fields) -> str:
    with desk.owner() as owner:
        patch = revisions.diff(owner, fields.path(), new=fields.number("revision"))
    return render("revision.html", diff=diffs.lay_out(diffs.hunks_in(patch), diffs.ON_ITS_OWN))


@screen.action("/notes/restore")
def restore(desk: Desk, fields: Fields) -> Response:
    number = fields.number("revision") or 0
    with desk.owner() as owner:
        info = restore_revision(owner, fields.path(), number, expect=fields.number("expect") or 0)
    return done(f"Restored revision {number}, as revision {info.revision}.")


@screen.part("/notes/links")
def links(desk: Desk, fields: Fields) -> str:
    with desk.searcher() as owner:
        answer = searches.links(owner, fields.path())
    return render(
        "links.html",
        outgoing=list({link["path"] or link["target"]: link for link in answer.outgoing}.values()),
        incoming=list({link["path"]: link for link in answer.incoming}.values()),
        pending=answer.pending,
        most=_MOST_LINKS,
    )


def _linked_path(desk: Desk, fields: Fields) -> StorePath:
    """The file that a note's link leads to, or the note itself if no link is named."""
    if not (target := fields.text("target")):
        return fields.path()
    with desk.searcher() as owner:
        outgoing = searches.links(owner, fields.path()).outgoing
    for link in outgoing:
        if link["target"] == target and link["path"]:
            return parse_path(link["path"])
    raise NotFound(f"the link to {target} leads to no note; it may not have been written yet")


@screen.page("/notes/linked")
def linked(desk: Desk, fields: Fields) -> Response:
    return RedirectResponse(url("/notes", path=_linked_path(desk, fields)), 303)


@screen.part("/notes/image")
def image(desk: Desk, fields: Fields) -> Response:
    path = _linked_path(desk, fields)
    kind = IMAGE_TYPES.get(suffix_of(path[-1])) if path else None
    if kind is None:
        raise InvalidInput(f"{show_path(path)} is not an image that the console shows")
    with desk.owner() as owner, reads.opened(owner, path) as (_, content):
        if content.size > MAX_IMAGE_BYTES:
            raise TooLarge(f"the console shows images of up to {MAX_IMAGE_BYTES >> 20} MiB")
        return Response(content.read(0, content.size), media_type=kind)
