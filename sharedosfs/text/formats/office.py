"""The text of PDF, docx, odt and epub files.

A few kilobytes of any can expand to gigabytes or loop for hours, so each is read in a process of
its own, under limits on memory and time. Pages come back separated by form feeds.
"""

import io
import json
import posixpath
import re
import resource
import subprocess
import sys
import zipfile
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sharedosfs.text.decoding import UnreadableError, suffix_of

MAX_FILE_BYTES = 64 * 2**20
MAX_EXPANDED_BYTES = 256 * 2**20
MAX_MEMORY_BYTES = 2**30
MAX_CPU_SECONDS = 60
KINDS = ("pdf", "docx", "odt", "epub")
SOFT_HYPHEN = "\u00ad"

_BROKEN_WORD = re.compile(r"(?<=[^\W\d_])[-\u00ad\u2010] ?\n ?(?P<rest>[^\W\d_]\S*)[ \n]?")
_DOCX_PARTS = ("footnotes", "endnotes", "comments", "header", "footer")
_DOCX_SIGNS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# A note's or a text box's paragraphs come with the paragraph that they stand in.
_ODT_PARAGRAPHS = (
    "descendant::*[self::text:p or self::text:h][not(ancestor::text:p or ancestor::text:tracked-changes)]"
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
    """Elements go by their local names, which are the same in each dialect and under any prefix."""
    from lxml import etree

    archive, parser = zipfile.ZipFile(io.BytesIO(content)), etree.XMLParser(resolve_entities=False)

    def related(part: str, kinds: Collection[str]) -> Iterator[str]:
        folder, name = posixpath.split(part)
        if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) in archive.namelist():
            for relation in etree.fromstring(archive.read(listing), parser).iter("{*}Relationship"):
                if relation.get("Type", "").rpartition("/")[2] in kinds:
                    yield posixpath.normpath(posixpath.join("/", folder, relation.get("Target", "")))[1:]

    [body] = related("", ["officeDocument"])
    for part in (body, *related(body, _DOCX_PARTS)):
        tree = etree.fromstring(archive.read(part), parser)
        etree.strip_elements(tree, "{*}Fallback", "{*}moveFrom")  # They repeat what stands elsewhere.
        for paragraph in tree.iter("{*}p"):
            pieces = paragraph.iter("{*}t", *(f"{{*}}{name}" for name in _DOCX_SIGNS))
            own = (piece for piece in pieces if next(piece.iterancestors("{*}p")) is paragraph)
            text = "".join(_DOCX_SIGNS.get(etree.QName(piece).localname, piece.text or "") for piece in own)
            styles = [
                str(value) for style in paragraph.iterfind("{*}pPr/{*}pStyle") for value in style.values()
            ]
            if text := text.strip():
                yield f"# {text}\n" if "".join(styles).startswith(("Heading", "Title")) else f"{text}\n"


def _odt_lines(content: bytes) -> Iterator[str]:
    import odfdo

    document = odfdo.Document(io.BytesIO(content))
    for top in (document.body, *document.styles.get_elements("//style:master-page")):
        for paragraph in top.get_elements(_ODT_PARAGRAPHS):
            if text := paragraph.inner_text.strip():
                yield f"# {text}\n" if paragraph.tag == "text:h" else f"{text}\n"


def _epub_lines(content: bytes) -> Iterator[str]:
    from fast_ebook import epub

    yield epub.read_epub(content).to_markdown()  # type: ignore[attr-defined]  # Its stubs lack the method.


def _pieces(kind: str, content: bytes, left_out: list[str]) -> Iterator[str]:
    if kind == "pdf":
        return _pdf_pages(content, left_out)
    # zipfile never yields more than the size that a member declares.
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    if sum(member.file_size for member in members) > MAX_EXPANDED_BYTES:
        raise UnreadableError(f"expands to over {MAX_EXPANDED_BYTES // 2**20} MiB")
    return {"docx": _docx_lines, "odt": _odt_lines, "epub": _epub_lines}[kind](content)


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
        for piece in _pieces(kind, content, pages):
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
