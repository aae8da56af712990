"""What a virtual file or folder can do. The kinds are in `queries`, `past` and `guide`."""

import json
import re
from typing import NamedTuple

from sharedosfs.errors import NotFound, NotPermitted
from sharedosfs.fuse.options import MountOptions
from sharedosfs.fuse.refusals import Refusals
from sharedosfs.gateway.handles.scratch import ScratchSpace
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.content import blobs
from sharedosfs.store.records import FILE, FOLDER

_NUMBER = re.compile(r"0|[1-9][0-9]{0,13}")


class Asker(NamedTuple):
    """What virtual files need of the mount on which they are read."""

    session: Session
    view: View
    options: MountOptions
    scratch: ScratchSpace
    refusals: Refusals
    #: What has been written to files in `.search` and `.grep`, oldest first.
    queries: dict[StorePath, bytes]


class Virtual:
    """A file that is worked out when it is read.

    The methods that may be slow (`names`, `content`, `make_folder`) run on a thread of their own.
    """

    kind = FILE
    #: Whether it must wait for other mounts' saves below `path`, and needs the store at all.
    needs_store = True
    is_writable = False
    size = 0
    mtime_ns = 0

    def __init__(self, path: StorePath) -> None:
        #: The real file or folder that it tells of.
        self.path = path

    def child(self, asker: Asker, name: str) -> "Virtual":
        raise NotFound(f"there is no {name!r} here")

    def names(self, asker: Asker) -> list[str]:
        return []

    def content(self, asker: Asker) -> blobs.Source:
        raise NotPermitted("this virtual file cannot be read")

    def write(self, asker: Asker, offset: int | None, data: bytes) -> None:
        raise self._read_only()

    def truncate(self, asker: Asker, size: int) -> None:
        raise self._read_only()

    def make_folder(self, asker: Asker, name: str) -> "Virtual":
        raise self._read_only()

    def remove(self, asker: Asker, name: str) -> None:
        raise self._read_only()

    def _read_only(self) -> NotPermitted:
        return NotPermitted("this is virtual and read-only, and its name is reserved; see /.sharedos/README")


class VirtualFolder(Virtual):
    kind = FOLDER


class Expect(VirtualFolder):
    """`.expect`"""

    def child(self, asker: Asker, name: str) -> Virtual:
        return Expecting(self.path, parse_number(name))


class Expecting(VirtualFolder):
    """`.expect/N`, whose names are the real folder's files."""

    is_writable = True

    def __init__(self, path: StorePath, revision: int) -> None:
        super().__init__(path)
        self.revision = revision


def parse_number(name: str) -> int:
    if not _NUMBER.fullmatch(name):
        raise NotFound(f"{name!r} is not a revision number")
    return int(name)


def json_text(value: object) -> str:
    """Readable where it is Unicode, and escaped where a name is not."""
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()


def text(content: str) -> blobs.Bytes:
    """Names that are not UTF-8 come out as the bytes that they are."""
    ending = "\n" if content and not content.endswith("\n") else ""
    return blobs.Bytes((content + ending).encode("utf-8", "surrogateescape"))
