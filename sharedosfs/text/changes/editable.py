"""A file as text to edit in a form, and back again with every untouched line's bytes as they were."""

from collections import Counter

from sharedosfs.errors import InvalidInput
from sharedosfs.text.changes.diff import diff
from sharedosfs.text.decoding import UnreadableError, encode, encoding_of
from sharedosfs.text.invisible import reveal
from sharedosfs.text.lines import join_lines, split_lines


class Editable:
    """`text` has "\\n" line ends, and its invisible characters are revealed so that they can be taken out."""

    def __init__(self, content: bytes) -> None:
        try:
            lines = split_lines(content)
            if lines is None:
                raise UnreadableError
            self._encoding = "utf-8" if lines.marked_as else encoding_of(content)
            texts = [line.decode(self._encoding, "surrogateescape") for line in lines.bare]
        except (UnreadableError, UnicodeError):
            raise InvalidInput("this file is not text, so it can only be taken whole") from None
        self._lines = lines
        self._shown = list(map(reveal, texts))
        self._characters = {reveal(each): each for each in set("".join(texts)) if reveal(each) != each}
        is_ended = bool(texts) and bool(lines.end(len(texts) - 1))
        self.text = "\n".join(self._shown) + ("\n" if is_ended else "")

    def saved(self, edited: str) -> bytes:
        """The file with that text, in its own encoding and line ends."""
        typed = edited.replace("\r\n", "\n").split("\n")
        is_ended = not typed[-1]
        if is_ended:
            typed.pop()
        ends = Counter(filter(None, map(self._lines.end, range(len(self._shown)))))
        usual_end = max(ends, key=ends.__getitem__, default=b"\n")
        lines: list[bytes] = []
        kept_from = 0
        for edit in diff(self._shown, typed):
            lines += self._lines.whole[kept_from : edit.old_start]
            lines += (self._encode(line) + usual_end for line in typed[edit.new_start : edit.new_stop])
            kept_from = edit.old_stop
        lines += self._lines.whole[kept_from:]
        lines = [line if line.endswith((b"\n", b"\r")) else line + usual_end for line in lines]
        if lines and not is_ended:
            lines[-1] = lines[-1].rstrip(b"\r\n")
        return join_lines(lines, self._lines.marked_as)

    def _encode(self, line: str) -> bytes:
        for revealed, character in self._characters.items():
            line = line.replace(revealed, character)
        try:
            return encode(line, self._encoding, "strict" if self._lines.marked_as else "surrogateescape")
        except UnreadableError as error:
            raise InvalidInput(f"this file cannot be saved so: {error}; leave that out") from None
