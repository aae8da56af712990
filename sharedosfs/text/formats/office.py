"""The text of PDF and docx files.

A few kilobytes of either can expand to gigabytes or loop for hours, so each is read in a process of
its own, under limits on memory and time. Pages come back separated by form feeds.
"""

import io
import json
import re
import resource
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

from sharedosfs.text.decoding import UnreadableError, suffix_of

MAX_FILE_BYTES = 64 * 2**20
MAX_EXPANDED_BYTES = 256 * 2**20
MAX_MEMORY_BYTES = 2**30
MAX_CPU_SECONDS = 60
KINDS = ("pdf", "docx")
SOFT_HYPHEN = "\u00ad"

_BROKEN_WORD = re.compile(r"(?<=[^\W\d_])[-\u00ad\u2010] ?\n ?(?P<rest>[^\W\d_]\S*)[ \n]?")
# What docx2python writes in place of pictures, around links and before notes.
_DOCX_MARKS = re.compile(
    r'----(?:footnote|endnote|media/)[^ ]*?----|----Image alt text---->|<a href="[^"]*">|</a>'
    r"|^(?:footnote|endnote)-?\d+\)\t"
)
_PAGES_NAMED = 10


class Reading(NamedTuple):
    text: str
    left_out: str  # What could not be read, if anything.


def is_office(name: str) -> bool:
    return suffix_of(name) in KINDS


def read(kind: str, content: bytes, max_characters: int) -> Reading:
    command = [sys.executable, "-P", "-m", __name__, kind, str(max_characters)]
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=5 * MAX_CPU_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise UnreadableError("took too long to read") from error
    if done.returncode < 0:
        raise UnreadableError(f"took over {MAX_CPU_SECONDS} seconds or too much memory to read")
    if done.returncode:
        raise UnreadableError(done.stdout.decode() or f"damaged {kind}")
    reading = Reading(**json.loads(done.stdout))
    if not reading.text.strip():
        raise UnreadableError("holds no text (scans are not read)")
    return reading


def _pdf_pages(content: bytes, left_out: list[str]) -> Iterator[str]:
    import pypdf

    for number, page in enumerate(pypdf.PdfReader(io.BytesIO(content)).pages, 1):
        try:
            text = _BROKEN_WORD.sub(_rejoined, page.extract_text())
            annotations = [each.get_object() for each in page.annotations or ()]
            is_scan = not text.strip() and len(page.images) > 0
        except (pypdf.errors.PyPdfError, ValueError, LookupError, TypeError):
            text, annotations, is_scan = "", [], True
        if is_scan:
            left_out.append(str(number))
        # Comments, and what was typed into a form.
        remarks = (each[key] for each in annotations if each for key in ("/Contents", "/V") if key in each)
        typed = (remark for remark in remarks if isinstance(remark, pypdf.generic.TextStringObject))
        yield "\n".join((text, *typed)).replace("\f", " ").replace("\r", "\n") + "\n\f\n"


def _rejoined(match: re.Match[str]) -> str:
    """A soft hyphen lets both "refrigerator" and the halves of "well-known" be found."""
    rest = match["rest"]
    return (
        f"{SOFT_HYPHEN}{rest}\n"
        if rest[0].islower() or match.string[match.start() - 1].isupper()
        else match[0]
    )


def _docx_lines(content: bytes) -> Iterator[str]:
    from docx2python import docx2python
    from docx2python.iterators import iter_at_depth

    # zipfile never yields more than the size that a member declares.
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    if sum(member.file_size for member in members) > MAX_EXPANDED_BYTES:
        raise UnreadableError(f"expands to over {MAX_EXPANDED_BYTES // 2**20} MiB")
    with docx2python(io.BytesIO(content), duplicate_merged_cells=False) as document:
        parts = ("officeDocument", "footnotes", "endnotes", "comments", "header", "footer")
        for file in (file for part in parts for file in document.docx_reader.files_of_type(part)):
            for paragraph in iter_at_depth(file.content, 4):
                text = _DOCX_MARKS.sub("", "".join(paragraph.run_strings))
                if text.strip():
                    yield f"# {text}\n" if paragraph.style.startswith(("Heading", "Title")) else f"{text}\n"


def _main(kind: str, room: int) -> int:
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_DATA: MAX_MEMORY_BYTES,
        resource.RLIMIT_CPU: MAX_CPU_SECONDS,
    }
    for limited, most in limits.items():
        # A lower limit, as from ulimit or a unit file, cannot be raised.
        inherited = resource.getrlimit(limited)[1]
        most = most if inherited == resource.RLIM_INFINITY else min(most, inherited)
        resource.setrlimit(limited, (most, most))
    content, pieces = sys.stdin.buffer.read(), []
    pages: list[str] = []
    try:
        for piece in _pdf_pages(content, pages) if kind == "pdf" else _docx_lines(content):
            pieces.append(piece[:room])
            if (room := room - len(piece)) <= 0:
                break
    except Exception as error:  # Damaged input makes these libraries raise nearly anything.
        is_ours = isinstance(error, UnreadableError)
        sys.stdout.write(str(error) if is_ours else f"damaged or locked {kind} ({type(error).__name__})")
        return 1
    text = "".join(pieces).replace("\0", "").encode(errors="replace").decode()
    named = ", ".join(pages[:_PAGES_NAMED]) + (" and more" if len(pages) > _PAGES_NAMED else "")
    left_out = f"pages that are scanned or damaged ({named})" if pages else ""
    json.dump(Reading(text, left_out)._asdict(), sys.stdout)
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1], int(sys.argv[2])))
