"""Bytes to text, the same way for search and grep.

Left to itself, charset-normalizer takes some valid UTF-8 and short Windows-1252 texts for other encodings.
"""

import codecs

_MEDIA_SUFFIXES = frozenset(
    """7z avi avif bmp bz2 dmg exe flac gif gz heic ico iso jar jpeg jpg m4a mkv mov mp3 mp4 o ogg
    onnx otf png pyc so tar tif tiff ttf wasm wav webm webp woff woff2 xz zip zst""".split()  # noqa: SIM905
)
_WIDE_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


class UnreadableError(Exception):
    """A file has no text that can be indexed. The message is the reason that `status` shows."""


def suffix_of(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def is_media(name: str) -> bool:
    return suffix_of(name) in _MEDIA_SUFFIXES


def decode(content: bytes) -> str:
    """Return the text with "\\n" line ends. `content` may stop in the middle of a character."""
    text = _as_utf8(content)
    if text is None:
        text = _as_other_encoding(content)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _as_utf8(content: bytes) -> str | None:
    if b"\0" in content:
        # A stray NUL is left by some exports and crashes. UTF-16 and binary files have many more.
        if content.count(0) > 1 + len(content) // 1000:
            return None
        content = content.replace(b"\0", b" ")
    # Only a long text can have been cut, in which case its last few bytes are left out.
    text, _ = codecs.utf_8_decode(content, "replace", len(content) < 65536)
    # A stray byte among many sound characters is damage, and no sign of another encoding.
    strays = text.count("\ufffd") - content.count("\ufffd".encode()) if "\ufffd" in text else 0
    if strays and len(text) - len(text.encode("ascii", "ignore")) <= 3 * strays:
        return None
    return text.removeprefix("\ufeff")


def _as_other_encoding(content: bytes) -> str:
    from charset_normalizer import from_bytes

    guesses = from_bytes(content, cp_isolation=_WIDE_ENCODINGS if b"\0" in content else None)
    best = guesses.best()
    if best is None or "\0" in str(best):
        raise UnreadableError("not text")
    # A sentence or two fits many code pages equally well. Windows-1252 is by far the likeliest of them.
    for guess in guesses:
        if "cp1252" in guess.could_be_from_charset and guess.chaos <= best.chaos:
            return str(guess)
    return str(best)
