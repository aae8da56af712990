"""Notes: searching and browsing, and one note with its authors, past, links and readers."""

from starlette.responses import RedirectResponse, Response

from sharedosfs.admin import folders, review
from sharedosfs.admin.access import overview, rules
from sharedosfs.console import diffs
from sharedosfs.console.desk import Desk
from sharedosfs.console.markdown import IMAGE_TYPES, render_note, section_of
from sharedosfs.console.pages import render, url
from sharedosfs.console.routes import Fields, Screen, done
from sharedosfs.console.screens.access import folders_first
from sharedosfs.console.screens.activity import count_for_a_moment
from sharedosfs.errors import InvalidInput, NotFound, TooLarge
from sharedosfs.gateway.history import revisions
from sharedosfs.gateway.history.restore import restore as restore_revision
from sharedosfs.gateway.ops import reads, searches
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath, format_path, parse_path, show_path
from sharedosfs.store.records import FILE, FOLDER, Entry
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.invisible import reveal

MAX_SHOWN_BYTES = 512 << 10
MAX_SHOWN_LINES = 10_000
MAX_IMAGE_BYTES = 32 << 20
_RENDERED_SUFFIXES = ("md", "markdown", "org")
_RESULTS = 20
_FIRST_REVISIONS = 50
_MOST_LINKS = 50

screen = Screen()


@screen.page("/notes")
def notes(desk: Desk, fields: Fields) -> str:
    path = fields.path()
    if query := fields.text("q").strip():
        limit = min(fields.number("limit") or _RESULTS, searches.MAX_LIMIT)
        with desk.searcher() as owner:
            answer = searches.search(owner, path, query, limit=limit)
        return render(
            "search.html",
            path=path,
            query=query,
            answer=answer,
            snippets=[diffs.with_words_marked(reveal(each["snippet"]), query) for each in answer.results],
            limit=limit,
            most=searches.MAX_LIMIT,
        )
    entry = folders.entry_at(desk.store, path)
    if entry and entry.kind == FOLDER:
        page = folders.folder_page(desk.store, path, fields.text("start"))
        entries = sorted(page.entries, key=folders_first)
        return render("folder.html", path=path, query="", entries=entries, next_name=page.next_name)
    if entry is None and (gone := folders.last_contents(desk.store, path)):
        return render("gone.html", path=path, ending=gone[0], contents=gone[1])
    return _note(desk, path, entry, fields)


def _note(desk: Desk, path: StorePath, entry: Entry | None, fields: Fields) -> str:
    """A note that has been deleted still has its past."""
    view = fields.text("view", "page") if entry else "history"
    shown = format_path(path)
    held = [c for c in desk.waiting() if c["state"] == "held" and shown in (c["path"], c["oldPath"])]
    if entry is None and held and not folders.has_past(desk.store, path):
        body: dict[str, object] = {"instead": "this note is not in your folder until you accept it"}
    elif view == "history":
        limit = fields.number("limit") or _FIRST_REVISIONS
        with desk.owner() as owner:
            events = revisions.log(owner, path, limit=limit + 1)
        body = {"events": events[:limit], "more": len(events) > limit and 4 * limit}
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
        held=held,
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
    if is_rendered and suffix in _RENDERED_SUFFIXES:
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
    path, source = fields.path(), fields.path("source") or None
    with desk.owner() as owner:
        info = restore_revision(owner, path, number, expect=fields.number("expect") or 0, source=source)
    message = f"Restored revision {number}, as revision {info.revision}."
    if path not in rules.kept_hidden(desk.store):
        return done(message)
    return done(
        message,
        details=render("report.html", heading=message, warnings=[rules.describe_kept_hidden(info.path)]),
    )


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


@screen.part("/notes/embedded")
def embedded(desk: Desk, fields: Fields) -> str:
    """Another note, or the part of it under one heading. Its own embeds are only links."""
    try:
        path = _linked_path(desk, fields)
        entry = folders.entry_at(desk.store, path)
        is_note = entry and entry.size <= MAX_SHOWN_BYTES and suffix_of(path[-1]) in _RENDERED_SUFFIXES
        lines = review.blame(desk.store, path) if is_note else []
    except (NotFound, InvalidInput):
        return ""
    return render_note(path, section_of(lines, fields.text("part"))[:MAX_SHOWN_LINES], is_embedded=True)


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
