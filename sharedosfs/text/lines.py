"""A file as lines that can be compared, rearranged and written back byte for byte."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass

#: Larger files are compared, merged and decided on as a whole.
MAX_DIFF_BYTES = 16 << 20

_PLAIN = ""
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-8": codecs.BOM_UTF8,
}
_ANY_MARK = tuple(_MARKS.values())


@dataclass(frozen=True, slots=True)
class Lines:
    """Wide encodings are held as UTF-8. The bytes of any other are held as they are, whatever they mean."""

    #: The encoding that the file's byte order mark names; empty if it has none.
    marked_as: str
    #: Each line with its line end, which only the last may lack.
    whole: list[bytes]
    #: The same lines without their ends. Lines are matched by these.
    bare: list[bytes]

    def end(self, index: int) -> bytes:
        return self.whole[index][len(self.bare[index]) :]

    def ends(self) -> set[bytes]:
        """The kinds of line end that occur."""
        content = b"".join(self.whole)
        both = content.count(b"\r\n")
        counts = {b"\r\n": both, b"\n": content.count(b"\n") - both, b"\r": content.count(b"\r") - both}
        return {end for end, count in counts.items() if count}


def split_lines(content: bytes) -> Lines | None:
    """None for a file that goes whole: one that is binary, or too large."""
    if len(content) > MAX_DIFF_BYTES:
        return None
    marked_as = _PLAIN
    if content.startswith(_ANY_MARK):
        marked_as = next(name for name, mark in _MARKS.items() if content.startswith(mark))
        content = content.removeprefix(_MARKS[marked_as])
        if marked_as != "utf-8":
            try:
                content = content.decode(marked_as).encode()
            except UnicodeError:
                return None
    if not goes_by_lines(content):
        return None
    return Lines(marked_as, content.splitlines(keepends=True), content.splitlines())


def goes_by_lines(content: bytes) -> bool:
    """Whether content that is in no wide encoding is text, and small enough."""
    if len(content) > MAX_DIFF_BYTES or content.startswith(b"%PDF-"):
        return False
    # One stray NUL must not let a writer pass a note off as binary, and so hide its lines from review.
    return b"\0" not in content or (content.count(0) <= 1 + len(content) // 1000 and is_utf8(content))


def join_lines(lines: Iterable[bytes], marked_as: str) -> bytes:
    """The inverse of `split_lines`. Raises UnicodeError if a wide encoding cannot hold the lines."""
    content = b"".join(lines)
    if marked_as == _PLAIN:
        return content
    return _MARKS[marked_as] + (content if marked_as == "utf-8" else content.decode().encode(marked_as))


def emptied(content: bytes) -> bytes:
    """The file without any lines: its byte order mark, if it has one."""
    return next((mark for mark in _ANY_MARK if content.startswith(mark)), b"")


def is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeError:
        return False
    return True
