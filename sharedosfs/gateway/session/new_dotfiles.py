"""Dotfiles that a mount has only just made, which may turn out to be temporary.

Many programs save by writing a dotfile of any name and renaming it over the file. Its name does not tell it
from a `.gitignore` that is meant to stay, so it is made as a real file, and judged by what is done with it.
If it is renamed at once, that only finishes its making, and needs no grant to delete.
"""

import time
from dataclasses import dataclass

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.records import FILE, Entry

NEW_FOR_SECONDS = 60
_MOST_KEPT = 1024


@dataclass
class _Made:
    at: float
    is_temporary: bool = False


class NewDotfiles:
    def __init__(self, author: str) -> None:
        self._author = author
        self._made: dict[StorePath, _Made] = {}

    def note(self, path: StorePath) -> None:
        if path[-1].startswith("."):
            self._made[path] = _Made(time.monotonic())
            if len(self._made) > _MOST_KEPT:
                del self._made[next(iter(self._made))]

    def take_as_temporary(self, entry: Entry | None) -> bool:
        """For a rename of this file: whether it is one of them."""
        if made := self._find(entry):
            made.is_temporary = True
        return made is not None

    def is_temporary(self, entry: Entry | None) -> bool:
        """Whether a rename of it was tried. A program whose rename is refused deletes the file."""
        made = self._find(entry)
        return made is not None and made.is_temporary

    def forget(self, path: StorePath) -> None:
        self._made.pop(path, None)

    def _find(self, entry: Entry | None) -> _Made | None:
        if entry is None or entry.kind != FILE or entry.sole_author != self._author:
            return None
        made = self._made.get(entry.path)
        return made if made and time.monotonic() - made.at < NEW_FOR_SECONDS else None
