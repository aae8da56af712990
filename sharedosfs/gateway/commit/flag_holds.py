"""Finds the mutations that `hold flag:F` keeps waiting. It reads content, so it runs before the write lock.

Such a hold touches only the flagged files: never a folder as such, a temporary file, or one without history.
"""

from contextlib import closing
from functools import cache, partial

from sharedosfs.gateway.authorship.flags import flags_of_content, is_loaded_unasked
from sharedosfs.gateway.authorship.versions import Contents
from sharedosfs.gateway.commit.content_writes import Append, Write
from sharedosfs.gateway.commit.mutations import Delete, MakeLink, Move, Mutation, Remove, SetAttributes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.tool_names import is_temporary
from sharedosfs.store.records import FILE, FOLDER, Entry
from sharedosfs.store.reviews import Effect, Version
from sharedosfs.text.lines import MAX_DIFF_BYTES


def is_flagged(session: Session, mutation: Mutation) -> bool:
    flags = session.access.held_flags
    if "instructions" in flags and any(holds_path(session, path) for path in _files(session, mutation)):
        return True
    if not flags - {"instructions"} or not _may_wait(session, mutation.path):
        return False
    contents = Contents(session.store.engine)
    if (effect := _effect(session, contents, mutation)) is None:
        return False
    with session.store.read() as catalog:
        return bool(
            flags_of_content(catalog, contents, effect, flags, cache(partial(contents.compare, effect)))
        )


def holds_path(session: Session, path: StorePath) -> bool:
    """Whether every change to that file waits."""

    def find(other: StorePath) -> Entry | None:
        # What a hidden file imports must not show.
        entry = session.catalog_cache.entry(other)
        return entry if entry and session.access.at(other).allows("read") else None

    is_wanted = "instructions" in session.access.held_flags and _may_wait(session, path)
    return is_wanted and is_loaded_unasked(session.store, find, path)


def _may_wait(session: Session, path: StorePath) -> bool:
    return len(path) > 1 and not is_temporary(path[-1]) and session.store.settings.keeps_history(path, 0)


def _files(session: Session, mutation: Mutation) -> list[StorePath]:
    """The paths of the files and links that it changes."""
    entries: list[Entry] = []
    match mutation:
        case Write(content=content):
            return [mutation.path] * content.versioned
        case Append() | MakeLink():
            return [mutation.path]
        case SetAttributes():
            entries = list(filter(None, [session.catalog_cache.entry(mutation.path)]))
        case Remove(planned=planned):
            entries = [planned]
        case Delete(subtree=subtree):
            entries = subtree
        case Move(source=source):
            with session.read() as catalog:
                entries = catalog.subtree(source)
            entries += [each._replace(path=mutation.path + each.path[len(source.path) :]) for each in entries]
    return [entry.path for entry in entries if entry.kind != FOLDER]


def _effect(session: Session, contents: Contents, mutation: Mutation) -> Effect | None:
    def made(content: bytes) -> Version:
        return contents.make(Version(mutation.path, FILE, "", 0, 0, None), content)

    match mutation:
        case Write(planned=planned, content=content) if content.versioned and content.size <= MAX_DIFF_BYTES:
            draft = session.store.drafts.reopen(content.draft or "")
            assert draft is not None
            with closing(draft):
                return Effect(Version.of(planned), made(draft.read(0, draft.size)))
        case Append(data=data) if (before := session.catalog_cache.entry(mutation.path)) and before.versioned:
            # A key may be written in two pieces.
            with closing(session.store.open_content(before)) as old:
                begun = old.read(max(0, before.size - 256), 256).rpartition(b"\n")[2]
            return Effect(made(begun), made(begun + data))
        case Move(source=source, replaces=replaces) if source.kind == FILE and source.blob:
            is_save = replaces or is_temporary(source.path[-1])
            return Effect(
                Version.of(replaces if is_save else source), Version.of(source._replace(path=mutation.path))
            )
        case Remove(planned=entry) | Delete(subtree=[entry, *_]) if entry.kind != FOLDER:
            return Effect(Version.of(entry), None)
        case Delete(subtree=[_, entry, *_]):
            return Effect(Version.of(entry), None)
    return None
