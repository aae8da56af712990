"""One folder of a store as a framework's file tools need it, with paths that start at that folder."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sharedosfs.api import Actor
from sharedosfs.errors import AlreadyExists, Denied, InvalidInput, NotFound, NotPermitted, TooLarge
from sharedosfs.gateway.answers import GrepAnswer
from sharedosfs.gateway.ops import edits, notes, reads, writes
from sharedosfs.gateway.results import FileInfo
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.policy.paths import StorePath, check_path, parse_path, show_path
from sharedosfs.store.records import FILE, FOLDER
from sharedosfs.text.decoding import ExactText, UnreadableError

MAX_READ_BYTES = 256 << 20


class Opened(NamedTuple):
    path: StorePath
    content: bytes
    #: Tells the stale-save guard which part the model has been shown, as in lines 0 to 100 of 740.
    shown: Callable[[range, int], None]

    def text(self, *, keep_line_ends: bool = False) -> str:
        if keep_line_ends:
            with suppress(UnreadableError):
                return ExactText(self.content).text.encode(errors="replace").decode()
        return notes.as_text(self.content, self.path)


class Folder:
    def __init__(self, actor: Actor, top: str) -> None:
        self._actor, self._top = actor, parse_path(top)
        # Frameworks call tools from several threads, and a session's guard takes its calls in order.
        self._turn = threading.RLock()

    def kind(self, path: StorePath) -> str | None:
        """None where there is nothing, or nothing that the actor may know of."""
        with self._session() as session:
            view = View(session)
            view.refresh()
            entry = view.find(self._whole(path))
        # The top need not exist before the first file is made in it.
        return entry.kind if entry else None if path else FOLDER

    def require(self, path: StorePath) -> None:
        with self._session() as session:
            View(session).require(self._whole(path))

    def is_below_a_file(self, path: StorePath) -> bool:
        return any(self.kind(path[:depth]) == FILE for depth in range(1, len(path)))

    def children(self, path: StorePath) -> list[tuple[StorePath, FileInfo]]:
        """The files and folders in a folder, by name. Links are left out, as none is ever followed."""
        try:
            with self._session():
                listed = self._actor.list(self._whole(path))
        except NotFound:
            if path:
                raise
            return []
        return [(self.within(info.path), info) for info in listed if info.kind in (FILE, FOLDER)]

    def files_below(self, path: StorePath) -> Iterator[tuple[StorePath, FileInfo]]:
        for child, info in self.children(path):
            if info.kind == FILE:
                yield child, info
            else:
                with suppress(Denied, NotFound):
                    yield from self.files_below(child)

    def open(self, path: StorePath) -> Opened:
        whole = self._whole(path)
        with self._session() as session, reads.opened_in_part(session, whole) as file:
            if file.content.size > MAX_READ_BYTES:
                raise TooLarge(f"only files of up to {MAX_READ_BYTES >> 20} MiB can be read this way")
            return Opened(whole, file.content.read(0, file.content.size), file.count_as_read)

    def grep(self, text: str, path: StorePath) -> GrepAnswer:
        with self._session():
            return self._actor.grep(text, self._whole(path), case_sensitive=True)

    def create(self, path: StorePath, content: str | bytes) -> None:
        if not path:
            raise AlreadyExists(f"{show_path(self._top)} is a folder")
        with self._session():
            self._actor.create(self._whole(path), content)

    def write(self, path: StorePath, content: str | bytes) -> None:
        """Create the file, or replace it if the stale-save guard allows."""
        with self._session():
            if self.kind(path) is None:
                self.create(path, content)
            else:
                self._actor.replace(self._whole(path), content)

    def rewrite(self, path: StorePath, change: Callable[[str], str]) -> None:
        """Change a file's text atomically. `change` runs again if someone else saves the file meanwhile."""
        with self._session() as session:
            edits.rewrite(session, self._whole(path), change)

    def delete(self, path: StorePath) -> None:
        if not path:
            raise NotPermitted("the top folder cannot be deleted; delete what is in it")
        with self._session():
            self._actor.delete(self._whole(path), recursive=True)

    def move(self, source: StorePath, target: StorePath) -> None:
        """Makes the folders above `target` that are missing."""
        with self._session() as session:
            try:
                self._actor.move(self._whole(source), self._whole(target))
            except NotFound:
                if self.kind(source) is None:
                    raise
                for folder in (target[:depth] for depth in range(1, len(target))):
                    if self.kind(folder) is None:
                        writes.create_folder(session, self._whole(folder))
                self._actor.move(self._whole(source), self._whole(target))

    def within(self, path: str) -> StorePath:
        """A store's path, from this folder on."""
        return parse_path(path)[len(self._top) :]

    def _whole(self, path: StorePath) -> StorePath:
        return check_path((*self._top, *path))

    @contextmanager
    def _session(self) -> Iterator[Session]:
        with self._turn:
            try:
                yield self._actor._session
            except UnicodeEncodeError:
                raise InvalidInput("the text is not valid Unicode: it has half of a surrogate pair") from None
