"""Turns bytes into text and back, the same way for search, grep, rules and edits."""

import codecs
from contextlib import suppress

_TEXTLESS_SUFFIXES = frozenset(
    """avi avif bmp flac gif heic ico jpeg jpg m4a mkv mov mp3 mp4 ogg otf png tif tiff ttf wav webm webp
    woff woff2""".split()  # noqa: SIM905
)
_MEDIA_SUFFIXES = _TEXTLESS_SUFFIXES | frozenset(
    "7z bz2 dmg exe gz iso jar o onnx pyc so tar wasm xz zip zst".split()  # noqa: SIM905
)

# These codecs keep the order of bytes, which chardet does not report. UTF-32's mark starts with UTF-16's.
BYTE_ORDER_MARKS = {
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-8": codecs.BOM_UTF8,
}
_ANY_MARK = tuple(BYTE_ORDER_MARKS.values())
#: `encoding_of` allows for a character that is cut off at the end of a sample this long.
SAMPLE_BYTES = 2**16


class UnreadableError(Exception):
    """A file has no text that can be indexed. The message is the reason that `status` shows."""


def suffix_of(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def is_media(name: str) -> bool:
    return suffix_of(name) in _MEDIA_SUFFIXES


def is_textless(name: str) -> bool:
    """Whether it is a picture, sound, film or font, in which nobody would look for lines."""
    return suffix_of(name) in _TEXTLESS_SUFFIXES


def decode(content: bytes) -> str:
    """The text of a file, or of its start, with "\\n" line ends."""
    text = content.decode(encoding_of(content), "replace").removeprefix("\ufeff").replace("\0", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def decode_anyway(content: bytes, errors: str = "backslashreplace") -> str:
    """As `decode`, and of a file that is not text, whatever can be read."""
    try:
        return decode(content)
    except UnreadableError:
        return content.replace(b"\0", b"").decode(errors=errors)


def encode(text: str, encoding: str, errors: str = "strict") -> bytes:
    """Raises UnreadableError, which names the character that does not fit."""
    try:
        return text.encode(encoding, errors)
    except UnicodeEncodeError as error:
        raise UnreadableError(f"its encoding, {encoding}, cannot hold {text[error.start]!r}") from None


class ExactText:
    """A file's text with its own line ends, to change and write back with every other byte as it was."""

    def __init__(self, content: bytes) -> None:
        """Raises UnreadableError."""
        self._mark, self._encoding = mark_of(content), encoding_of(content)
        # Stray bytes are kept, but a clean file never gains one.
        for self._errors in ("strict", "surrogateescape"):
            with suppress(UnicodeError, UnreadableError):
                self.text = content[len(self._mark) :].decode(self._encoding, self._errors)
                if self.saved(self.text) == content:
                    return
        raise UnreadableError(f"its bytes do not survive being read as {self._encoding}")

    def saved(self, text: str) -> bytes:
        return self._mark + encode(text, self._encoding, self._errors)


def marked_encoding(content: bytes) -> str:
    """The encoding that the byte order mark names; empty if there is none."""
    if not content.startswith(_ANY_MARK):
        return ""
    return next(name for name, mark in BYTE_ORDER_MARKS.items() if content.startswith(mark))


def mark_of(content: bytes) -> bytes:
    return BYTE_ORDER_MARKS.get(marked_encoding(content), b"")


def encoding_of(content: bytes) -> str:
    if marked := marked_encoding(content):
        return marked
    if _is_utf8(content):
        return "utf-8"
    import chardet

    eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO | chardet.EncodingEra.LEGACY_MAC
    found = chardet.detect(content, encoding_era=eras, max_bytes=len(content), prefer_superset=True)
    if found["encoding"] is None:
        raise UnreadableError("not text")
    return found["encoding"]


def _is_utf8(content: bytes) -> bool:
    """Spares nearly every file chardet's time and memory. Unlike chardet, it forgives a stray byte."""
    if content.count(0) > 1 + len(content) // 1000:
        return False
    text, length = codecs.utf_8_decode(content, "ignore", len(content) < SAMPLE_BYTES)
    strays = length - len(text.encode())
    return not strays or len(text) - len(text.encode("ascii", "ignore")) > 2 * strays
