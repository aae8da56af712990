"""Names the project that a folder belongs to: a repository with its worktrees, or else the folder."""

import hashlib
import re
import socket
from pathlib import Path

from sharedosfs.agents.sandbox.repository import repository_of
from sharedosfs.agents.sandbox.secrets import homes, real
from sharedosfs.policy.paths import fold_name
from sharedosfs.store.engine import Reader
from sharedosfs.store.records import pack, unpack
from sharedosfs.store.store import Store

#: A row of `meta`: each project's name, by its folder.
_NAMES = b"projects"
_LONGEST_NAME = 60


def folder_of(place: Path) -> Path:
    place = real(place)
    found = repository_of(place)
    return found.main_folder if found and _may_be_project(found.main_folder) else place


def name_of(store: Store, place: Path) -> str | None:
    """The first project of a name has it plainly. The home folder, and those above it, are no project."""
    if not _may_be_project(folder := folder_of(place)) or folder == store.folder:
        return None
    with store.read() as catalog:
        if name := _names(catalog.reader).get(str(folder)):
            return name
    with store.engine.write() as writer:
        names, plain = _names(writer), _plain_name(folder)
        is_taken = fold_name(plain) in map(fold_name, names.values())
        names.setdefault(str(folder), _with_checksum(plain, str(folder)) if is_taken else plain)
        writer.put("meta", _NAMES, pack(names))
    return names[str(folder)]


def portable_name(place: Path) -> str | None:
    """For a remote server, which knows nothing of this machine's folders."""
    folder = folder_of(place)
    identity = f"{socket.gethostname()}:{folder}"
    return _with_checksum(_plain_name(folder), identity) if _may_be_project(folder) else None


def _may_be_project(folder: Path) -> bool:
    return folder != Path("/tmp") and not any(home.is_relative_to(folder) for home in homes())


def _names(reader: Reader) -> dict[str, str]:
    return dict(unpack(reader.get("meta", _NAMES) or pack({})))


def _plain_name(folder: Path) -> str:
    return re.sub(r"[^\w.-]", "-", folder.name).strip(".")[:_LONGEST_NAME] or "project"


def _with_checksum(name: str, identity: str) -> str:
    return f"{name}-{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:6]}"
