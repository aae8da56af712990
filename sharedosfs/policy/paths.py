"""Paths in a store: tuples of segments that start at a root's name."""

import unicodedata
from collections.abc import Iterable

from sharedosfs.errors import InvalidInput, NameTooLong

StorePath = tuple[str, ...]

MAX_DEPTH = 64
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 3072

# Virtual files answer to these in every folder, so no real file may have them.
RESERVED_NAMES = frozenset({".search", ".grep", ".links", ".changes", ".revisions", ".expect", ".snapshots"})
#: Starts the name of a file that is on its way into a root on another disk.
STAGING_PREFIX = ".sharedosfs-"


def is_reserved(name: str) -> bool:
    return name in RESERVED_NAMES or name.startswith(STAGING_PREFIX)


def name_from_bytes(name: bytes) -> str:
    """Decode a file name losslessly, whatever the locale."""
    return name.decode("utf-8", "surrogateescape")


def name_to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def parse_path(text: str) -> StorePath:
    """Read `Memory/a.md`. Outer and doubled slashes and `.` are dropped; `/` is the whole store."""
    return check_path(tuple(segment for segment in text.split("/") if segment not in ("", ".")))


def check_path(path: StorePath) -> StorePath:
    """Return `path` if a POSIX folder could hold it, within our limits."""
    if len(path) > MAX_DEPTH:
        raise NameTooLong(f"a path has at most {MAX_DEPTH} segments")
    total = 0
    for segment in path:
        if segment in ("", ".", "..") or "/" in segment or "\0" in segment:
            raise InvalidInput(
                f"{segment!r} cannot be part of a path; write the path from its root, as in Memory/notes.md"
            )
        try:
            length = len(name_to_bytes(segment))
        except UnicodeEncodeError:
            raise InvalidInput(f"{segment!r} is not valid Unicode") from None
        total += length + 1
        if length > MAX_NAME_BYTES or total > MAX_PATH_BYTES:
            raise NameTooLong(f"a name has at most {MAX_NAME_BYTES} bytes, and a path {MAX_PATH_BYTES}")
    return path


def format_path(path: StorePath) -> str:
    return "/".join(path) or "/"


def show_path(path: StorePath) -> str:
    """The path for a message or a line of output: no name can break the line or drive a terminal."""
    return printable(format_path(path))


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") else char for char in text
    )


def is_within(path: StorePath, folder: StorePath) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return path[: len(folder)] == folder


def fold_name(name: str) -> str:
    """One spelling for names that differ only in letter case or Unicode form."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())


def fold_path(path: StorePath) -> StorePath:
    return tuple(map(fold_name, path))


def folders_above(paths: Iterable[StorePath]) -> set[StorePath]:
    """The folders that hold these, without the roots."""
    return {path[:depth] for path in paths for depth in range(2, len(path))}
