"""Finding a literal or a regular expression in lines, in linear time."""

import re
import unicodedata
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import re2

from sharedosfs.errors import InvalidInput

if TYPE_CHECKING:
    from sharedosfs.search.index.corpus import Corpus

# With these, a pattern may match one file's text and not that text among others.
_SEES_TEXT_EDGES = re.compile(r"\\[AzC]|\(\?[a-zA-Z]*-")


class Line(NamedTuple):
    number: int
    column: int  # Of its first match, in bytes.
    text: bytes
    before: list[bytes]
    after: list[bytes]


class Pattern:
    def __init__(self, source: str, *, regex: bool, case_sensitive: bool) -> None:
        options = re2.Options()
        options.case_sensitive = case_sensitive
        options.never_nl = options.never_capture = True
        options.log_errors = False
        self.can_use_index = not (regex and _SEES_TEXT_EDGES.search(source))
        if "\n" in source:
            raise InvalidInput("grep matches within one line, and the pattern has a line break")
        if not regex:  # An accent is found whether it is stored as one character or two.
            forms = {source, unicodedata.normalize("NFC", source), unicodedata.normalize("NFD", source)}
            source = "|".join(re2.escape(form.encode(errors="replace").decode()) for form in sorted(forms))
        try:
            self._compiled = re2.compile(b"(?m)" + source.encode(errors="replace"), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            raise InvalidInput(
                f"bad regular expression ({str(reason).replace('(?m)', '')}); the syntax is RE2's, "
                "which has no look-around or back-references"
            ) from None

    def find(self, text: bytes | memoryview, start: int, end: int) -> int | None:
        match = self._compiled.search(text, start, end)
        return None if match is None or match.start() >= end else int(match.start())

    def lines(self, text: bytes, before: int, after: int) -> Iterator[Line]:
        text = text if text.endswith(b"\n") or not text else text + b"\n"
        number = end = 0
        while (found := self.find(text, end, len(text))) is not None:
            number += text.count(b"\n", end, found) + 1
            first = start = text.rfind(b"\n", 0, found) + 1
            last = end = text.index(b"\n", found) + 1
            for _ in range(before):
                first = text.rfind(b"\n", 0, max(first - 1, 0)) + 1
            for _ in range(after):
                last = text.find(b"\n", last) + 1 or last
            above, below = text[first:start].splitlines(), text[end:last].splitlines()
            yield Line(number, column=found - start, text=text[start : end - 1], before=above, after=below)


def candidates(corpus: "Corpus", pattern: Pattern) -> Iterator[int]:
    """The keys of a corpus's files that match, or whose indexed text is not the whole story."""
    import numpy as np

    from sharedosfs.search.index.arrays import ArrayFile

    for share in corpus.shares:
        segment = share.segment
        is_known = (segment.file_rows["is_verbatim"][share.files] != 0) & pattern.can_use_index
        yield from segment.keys[share.files[~is_known]].tolist()
        if not len(files := share.files[is_known]):
            continue
        text, starts = segment.keyword["text"].data, segment.keyword["text.starts"]
        # Files out of scope are never scanned, or the time taken would tell of their text.
        gaps = np.flatnonzero(np.diff(files) > 1)
        firsts, lasts = files[np.r_[0, gaps + 1]], files[np.r_[gaps, -1]]
        for start, end in zip(starts[firsts].tolist(), starts[lasts + 1].tolist(), strict=True):
            while (found := pattern.find(text, start, end)) is not None:
                file = int(starts.searchsorted(found, "right")) - 1
                yield segment.keys.item(file)
                start = starts.item(file + 1)
        if isinstance(segment.keyword, ArrayFile) and len(files) > 500:
            segment.keyword.release_pages()
