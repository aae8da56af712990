"""The text of PDF and docx files.

A few kilobytes of either can expand to gigabytes or loop for hours, so each is read in a process of
its own, under limits on memory and time. Pages come back separated by form feeds.
"""

import io
import resource
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec

from sharedosfs.text.decoding import UnreadableError

MAX_FILE_BYTES = 64 * 2**20
MAX_EXPANDED_BYTES = 256 * 2**20
MAX_MEMORY_BYTES = 2**30
MAX_CPU_SECONDS = 60
LIBRARIES = {"pdf": "pypdf", "docx": "docx"}


def missing_library(kind: str) -> str:
    return f"reading {kind} needs the extra: pip install 'sharedosfs[formats]'"


def read(kind: str, content: bytes, max_characters: int) -> str:
    if find_spec(LIBRARIES[kind]) is None:
        raise UnreadableError(missing_library(kind))
    command = [sys.executable, "-P", "-m", __name__, kind, str(max_characters)]
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=5 * MAX_CPU_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise UnreadableError("took too long to read") from error
    if done.returncode < 0:
        raise UnreadableError(f"took over {MAX_CPU_SECONDS} seconds or too much memory to read")
    if done.returncode:
        raise UnreadableError(done.stdout.decode() or f"damaged {kind}")
    if not done.stdout.strip():
        raise UnreadableError("holds no text (scans are not read)")
    return done.stdout.decode()


def _pdf_pages(content: bytes) -> Iterator[str]:
    import pypdf

    for page in pypdf.PdfReader(io.BytesIO(content)).pages:
        yield page.extract_text().replace("\f", " ") + "\n\f\n"


def _docx_lines(content: bytes) -> Iterator[str]:
    import docx
    from docx.text.paragraph import Paragraph

    # zipfile never yields more than the size that a member declares.
    if (
        sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        > MAX_EXPANDED_BYTES
    ):
        raise UnreadableError(f"expands to over {MAX_EXPANDED_BYTES // 2**20} MiB")
    for block in docx.Document(io.BytesIO(content)).iter_inner_content():
        if isinstance(block, Paragraph):
            is_heading = block.style is not None and str(block.style.name).startswith(("Heading", "Title"))
            yield ("# " if is_heading else "") + block.text + "\n"
        else:
            yield from (" | ".join(cell.text for cell in row.cells) + "\n" for row in block.rows)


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
    pieces = []
    try:
        for piece in (_pdf_pages if kind == "pdf" else _docx_lines)(sys.stdin.buffer.read()):
            pieces.append(piece[:room])
            if (room := room - len(piece)) <= 0:
                break
    except Exception as error:  # Damaged input makes these libraries raise nearly anything.
        is_ours = isinstance(error, UnreadableError)
        sys.stdout.write(str(error) if is_ours else f"damaged or locked {kind} ({type(error).__name__})")
        return 1
    sys.stdout.buffer.write("".join(pieces).replace("\0", "").encode(errors="replace"))
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1], int(sys.argv[2])))
