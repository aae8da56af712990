"""Bytes to text, the same way for search, grep and rules."""

import codecs

_MEDIA_SUFFIXES = frozenset(
    """7z avi avif bmp bz2 dmg exe flac gif gz heic ico iso jar jpeg jpg m4a mkv mov mp3 mp4 o ogg
    onnx otf png pyc so tar tif tiff ttf wasm wav webm webp woff woff2 xz zip zst""".split()  # noqa: SIM905
)


class UnreadableError(Exception):
    """A file has no text that can be indexed. The message is the reason that `status` shows."""


def suffix_of(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def is_media(name: str) -> bool:
    return suffix_of(name) in _MEDIA_SUFFIXES


def decode(content: bytes) -> str:
    """The text of a file, or of its start, with "\\n" line ends."""
    text = content.decode(encoding_of(content), "replace").removeprefix("\ufeff").replace("\0", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def encoding_of(content: bytes) -> str:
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
    text, length = codecs.utf_8_decode(content, "ignore", len(content) < 2**16)  # A long one may be cut.
    strays = length - len(text.encode())
    return not strays or len(text) - len(text.encode("ascii", "ignore")) > 2 * strays
