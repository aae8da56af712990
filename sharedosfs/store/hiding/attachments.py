"""Hides the files that a hidden note embeds or links, unless a visible note does the same.

Only the owner's own links count, and they lead to the files that they led to when they were written. So
nothing that an agent writes, moves or deletes hides or shows an attachment. The rows are in `prints`.
"""

import hashlib
import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sharedosfs.policy.hiding import AS_ATTACHMENT, Mark, Reason
from sharedosfs.policy.paths import StorePath, fold_name, fold_path, name_to_bytes
from sharedosfs.store.catalog import Catalog, path_key
from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.hiding import sketches
from sharedosfs.store.hiding.book import BookEditor
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.records import FILE, Change, Entry, Operation, pack, unpack
from sharedosfs.store.reviews import TRUSTED
from sharedosfs.text.decoding import decode_anyway
from sharedosfs.text.labels import is_note
from sharedosfs.text.mentions import mentions_in

#: Keys start with one of these. All but the first go on with the key of a file's name.
_TARGETS_OF_NOTE, _LINK, _FILE, _AGENTS_LINK = b"o", b"l", b"n", b"g"
_MOST_READ_BYTES = 16 << 20


class Link(NamedTuple):
    """One of the owner's links."""

    note: StorePath
    target: str
    #: The ids of the files that it has led to.
    files: tuple[str, ...] = ()
    #: Whether it has led to one file at a time. A link that may mean several makes none of them public.
    is_clear: bool = True


def links_of(contents: Contents, revision: Entry | Change | None) -> dict[str, str]:
    if revision is None or revision.kind != FILE or not is_note(revision.path[-1]):
        return {}
    return mentions_in(decode_anyway(contents.read(revision, _MOST_READ_BYTES)))


def owners_links(catalog: Catalog, contents: Contents, entry: Entry) -> set[str]:
    """For a note that was not followed as it was written: the targets that its history credits the owner
    with.
    """
    unplaced, owners = set(links_of(contents, entry)), set()
    past = [change for change in _past(catalog, entry) if change.blob] if unplaced else []
    if all(change.author in TRUSTED for change in past):
        return unplaced
    for change, earlier in zip(past, [*past[1:], None], strict=True):
        added = unplaced - links_of(contents, earlier).keys()
        owners |= added if change.author in TRUSTED and change.operation != Operation.RESTORE else set()
        unplaced -= added
    return owners


def _past(catalog: Catalog, entry: Entry) -> Iterator[Change]:
    """Newest first, through renames."""
    path: StorePath | None = entry.path
    before = entry.seq + 1
    while path:
        changes, path = (change for change in catalog.history(path) if change.seq < before), None
        for change in changes:
            if change.operation == Operation.MOVE_IN and change.revision == 1:
                path, before = change.other, change.seq
            elif change.operation != Operation.MOVE_IN or not is_note((change.other or ("",))[-1]):
                yield change


class Attachments:
    """One transaction's work. Tell it of files before notes, and `settle` at the end."""

    def __init__(self, writer: Writer, contents: Contents, book: BookEditor) -> None:
        self._writer = writer
        self._catalog = Catalog(writer)
        self._contents = contents
        self._book = book
        #: The keys of the names that the owner has done something about.
        self._unsettled: set[bytes] = set()

    def file_arrived(self, entry: Entry, *, is_trusted: bool) -> None:
        if entry.kind != FILE or is_note(entry.path[-1]) or sketches.is_tools_copy(entry.path):
            return
        name = _name_key(entry.path[-1])
        self._writer.put(sketches.TABLE, _FILE + name + path_key(entry.path), pack(entry.path))
        for link in self._links_to(name) if is_trusted else ():
            self._put(self._followed(link))

    def note_written(self, entry: Entry, earlier: Iterable[Entry | Change], *, is_trusted: bool) -> None:
        """`earlier` is what the path held, and what was moved here."""
        if sketches.is_tools_copy(entry.path) or not is_note(entry.path[-1]):
            return
        now = links_of(self._contents, entry)
        known = self._targets_of(entry.path)
        added = now.keys() - known
        for revision in earlier if added else ():
            added -= links_of(self._contents, revision).keys()
        if not is_trusted:
            for key in (key for target in added for key in _agents_keys(entry.path, target, now[target])):
                self._writer.put(sketches.TABLE, key, b"1")
            return
        # Git or a formatter may bring an agent's link back, and that must not make a hidden file public.
        is_hidden = bool(added and self._book.hiders_of(entry.path))
        own = {each for each in added if is_hidden or not self._is_agents(entry.path, each, now[each])}
        self.set_links(entry.path, own | (known & now.keys()))

    def note_moved(self, source: StorePath, target: StorePath) -> None:
        if not (moved := self._targets_of(source)) or sketches.is_tools_copy(target):
            return
        for each in moved:
            link = Link(*unpack(self._writer.get(sketches.TABLE, _link_key(source, each)) or b""))
            self._writer.delete(sketches.TABLE, _link_key(source, each))
            self._writer.put(sketches.TABLE, _link_key(target, each), pack(link._replace(note=target)))
        self._writer.delete(sketches.TABLE, _TARGETS_OF_NOTE + path_key(source))
        targets = sorted(moved | self._targets_of(target))
        self._writer.put(sketches.TABLE, _TARGETS_OF_NOTE + path_key(target), pack(targets))

    def set_links(self, note: StorePath, targets: set[str]) -> None:
        known = self._targets_of(note)
        if targets == known:
            return
        for target in known - targets:
            self._writer.delete(sketches.TABLE, _link_key(note, target))
            self._unsettled.add(_name_key(target))
        for target in targets - known:
            self._put(self._followed(Link(note, target)))
        self._writer.put(sketches.TABLE, _TARGETS_OF_NOTE + path_key(note), pack(sorted(targets)))

    def look_again(self, notes: Iterable[StorePath]) -> None:
        """The owner has hidden these, or shown them."""
        self._unsettled.update(_name_key(target) for note in notes for target in self._targets_of(note))

    def settle(self) -> None:
        for name in sorted(self._unsettled):
            links = [(link, self._book.hiders_of(link.note)) for link in self._links_to(name)]
            for file in self._files_named(name) if links else ():
                self._settle(file.path, [(link, hiders) for link, hiders in links if file.id in link.files])
        self._unsettled.clear()

    def _settle(self, path: StorePath, links: list[tuple[Link, dict[str, StorePath]]]) -> None:
        book = self._book
        if any(link.is_clear and not hiders for link, hiders in links):
            for source, mark in list(book.marks_at(path).items()):
                if mark.reason == Reason.ATTACHMENT:
                    book.put_mark(source, Mark(path, Reason.PAST))
            return
        for source, note in {source: link.note for link, hiders in links for source in hiders}.items():
            known = book.marks_at(path).get(source)
            if source not in book.hiders_of(path) and not (known and AS_ATTACHMENT in known.overruled):
                book.put_mark(source, Mark(path, Reason.ATTACHMENT, origin=note))

    def _followed(self, link: Link) -> Link:
        """With the files that it leads to now. One that an agent made cannot keep it from the owner's."""
        files = list(self._files_named(_name_key(link.target)))
        owners = _best(link, [entry for entry in files if self._is_owners(entry)])
        ids = {entry.id for entry in (*owners, *_best(link, files))}
        return link._replace(files=tuple(sorted(ids.union(link.files))), is_clear=len(owners or ids) <= 1)

    def _is_owners(self, entry: Entry) -> bool:
        return any(change.author in TRUSTED for change in _past(self._catalog, entry))

    def _is_agents(self, note: StorePath, target: str, line: str) -> bool:
        return any(self._writer.get(sketches.TABLE, key) for key in _agents_keys(note, target, line))

    def _put(self, link: Link) -> None:
        self._writer.put(sketches.TABLE, _link_key(link.note, link.target), pack(link))
        self._unsettled.add(_name_key(link.target))

    def _targets_of(self, note: StorePath) -> set[str]:
        row = self._writer.get(sketches.TABLE, _TARGETS_OF_NOTE + path_key(note))
        return set(unpack(row)) if row else set()

    def _links_to(self, name: bytes) -> list[Link]:
        return [Link(*unpack(row)) for row in _rows(self._writer, _LINK + name)]

    def _files_named(self, name: bytes) -> Iterator[Entry]:
        entries = (self._catalog.entry(unpack(row)) for row in _rows(self._writer, _FILE + name))
        return (entry for entry in entries if entry and entry.kind == FILE)


def _best(link: Link, files: list[Entry]) -> list[Entry]:
    """The file at that path from the note's folder or one above, or else all whose paths end that way."""
    note, target = fold_path(link.note), fold_name(link.target).lstrip("/")
    by_path = [("/".join(fold_path(entry.path)), entry) for entry in files]
    for depth in range(len(note) - 1, -1, -1):
        wanted = posixpath.normpath("/".join((*note[:depth], target)))
        if found := [entry for path, entry in by_path if path == wanted]:
            return found
    ending = "/" + "/".join(name for name in target.split("/") if name not in (".", ".."))
    found = [entry for path, entry in by_path if path.endswith(ending)]
    return [entry for entry in found if entry.path[0] == link.note[0]] or found


def _rows(reader: Reader, prefix: bytes) -> list[bytes]:
    return [row for _, row in reader.scan(sketches.TABLE, prefix, prefix + b"\xff" * 40)]


def _hashed(text: str) -> bytes:
    return hashlib.blake2b(name_to_bytes(text), digest_size=12).digest()


def _name_key(target: str) -> bytes:
    return _hashed(fold_name(target.rpartition("/")[2]))


def _link_key(note: StorePath, target: str) -> bytes:
    return _LINK + _name_key(target) + path_key(note) + _hashed(target)


def _agents_keys(note: StorePath, target: str, line: str) -> tuple[bytes, bytes]:
    """An agent's link is known again in its own note, and on its own line in any other."""
    prefix = _AGENTS_LINK + _name_key(target)
    return prefix + path_key(note), prefix + _hashed("".join(line.split()))
