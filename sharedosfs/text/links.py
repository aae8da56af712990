"""A link as a note writes it, before it is resolved to a file."""

import re
from enum import IntEnum
from typing import NamedTuple
from urllib.parse import unquote

MAX_LINKS = 5_000
#: Before the id of an org entry or a Logseq block, both as a link's target and as a name of its note.
ID_PREFIX = "id:"

WIKILINK = re.compile(r"!?\[\[([^\[\]\n]{1,500})\]\]")
BLOCK_REFERENCE = re.compile(r"\(\(([0-9a-f-]{36})\)\)")  # Logseq's.
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")


class LinkKind(IntEnum):
    NAME = 0  # [[Elm]] or an id: looked up across the vault.
    PATH = 1  # [a](Elm.md), href or org's file: link: from the note's own folder first.
    CARD = 2  # A canvas's file: always from the top of the vault.


class Link(NamedTuple):
    target: str  # As written, without its heading, block or label.
    line: int
    kind: LinkKind = LinkKind.NAME


def local_target(address: str) -> str:
    """The file that a URL reference names, or "" if it points elsewhere."""
    return "" if _URL.match(address) else unquote(address.partition("#")[0])


def is_url(address: str) -> bool:
    return bool(_URL.match(address))


def wikilink_target(inside: str) -> str:
    # Inside a table the bar is written "\|".
    return inside.partition("|")[0].removesuffix("\\").partition("#")[0].strip()
