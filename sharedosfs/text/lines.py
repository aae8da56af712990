"""Splits files into lines and counts them. Everywhere, a line ends at LF, CRLF or a lone CR."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from sharedosfs.text.decoding import BYTE_ORDER_MARKS, mark_of, marked_encoding

#: Larger files are compared, merged and decided on as a whole.
MAX_DIFF_BYTES = 16 << 20
LINE_END = re.compile(r"\r\n|\r|\n")
_PIECE = 1 << 20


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
    if marked_as := marked_encoding(content):
        content = content.removeprefix(BYTE_ORDER_MARKS[marked_as])
        if is_wide(marked_as):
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
    mark = BYTE_ORDER_MARKS.get(marked_as, b"")
    return mark + (content.decode().encode(marked_as) if is_wide(marked_as) else content)


def emptied(content: bytes) -> bytes:
    """The file without any lines."""
    return mark_of(content)


def is_wide(encoding: str) -> bool:
    return encoding.startswith(("utf-16", "utf-32"))


def split_keeping_ends(text: str) -> list[str]:
    """Unlike `str.splitlines`, this takes no form feed or other separator for a line end."""
    return re.findall(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++", text)


def count_line_ends(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def start_of_line(read: Callable[[int, int], bytes], size: int, line: int) -> int:
    """The offset of a line, counted from 1, or the end if there are fewer. `read` takes offset and length."""
    if line <= 1:
        return 0
    marked_as = marked_encoding(read(0, 4))
    # Either way, the text encodes to as many bytes as it came from.
    codec = marked_as if is_wide(marked_as) else "latin-1"
    offset = 0
    while text := read(offset, _PIECE).decode(codec, "replace"):
        if offset + _PIECE < size and len(text) > 1:
            text = text.removesuffix("\r")  # The next piece may start with its LF.
        if (ends := count_line_ends(text)) >= line - 1:
            end = next(islice(LINE_END.finditer(text), line - 2, None)).end()
            return offset + len(text[:end].encode(codec))
        line -= ends
        offset = min(offset + len(text.encode(codec)), size)
    return size


def is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeError:
        return False
    return True


def split_text(text: str) -> list[str]:
    """Decoded text as lines without their ends, as search and `context` number them."""
    lines = text.split("\n")
    return lines if lines[-1] else lines[:-1]
