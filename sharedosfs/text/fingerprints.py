"""Fingerprints of a file's text, by which a copy is known whatever its line ends, encoding or small edits."""

import hashlib
import re
import unicodedata
import zlib

from sharedosfs.text.decoding import UnreadableError, decode, is_media, suffix_of

#: Only so much of a file's start is read, which is enough for the compared text in any encoding.
HEAD_BYTES = 64 << 10
_COMPARED_CHARACTERS = 16 << 10

# Chinese, Japanese and Thai put no spaces between words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+"
_ASCII_WORDS = bytes(
    ord(character.lower() if character.isalnum() or character in "_\n" else " ")
    for character in map(chr, range(128))
).ljust(256)
_PRINTS_OF_A_BINARY = 4
_PACKED = frozenset({"pdf", "docx", "xlsx", "pptx", "odt", "ods", "epub"})


def fingerprints(name: str, head: bytes) -> frozenset[int]:
    """A 32-bit hash of every three words that follow each other on a line, and of every shorter line."""
    try:
        lines = [] if is_media(name) or suffix_of(name) in _PACKED else _lines_of_words(decode(head))
    except UnreadableError:
        return _of_binary(head)
    runs = [
        run
        for words in lines
        for run in (zip(words, words[1:], words[2:], strict=False) if len(words) > 2 else (words,))
        if run
    ]
    if not runs and head.strip():
        return _of_binary(head)
    return frozenset(map(zlib.crc32, map(b" ".join, runs)))


def _lines_of_words(text: str) -> list[list[bytes]]:
    text = text[:_COMPARED_CHARACTERS]
    if text.isascii():
        return list(map(bytes.split, text.encode().translate(_ASCII_WORDS).split(b"\n")))
    lines = unicodedata.normalize("NFKC", text).casefold().split("\n")
    words_of = re.compile(_WORD).findall  # Here, since that takes milliseconds.
    return [" ".join(words_of(line)).encode().split() for line in lines]


def _of_binary(head: bytes) -> frozenset[int]:
    digest = hashlib.sha256(head).digest()
    return frozenset(int.from_bytes(digest[4 * n : 4 * n + 4]) for n in range(_PRINTS_OF_A_BINARY))
