"""Brings what a client remembers by itself into its project's memory, as that actor's held changes."""

from pathlib import Path
from typing import NamedTuple

from sharedosfs.admin.access.arrivals import why_hidden
from sharedosfs.agents.memory.places import INDEX, folder_for
from sharedosfs.errors import SharedOSError
from sharedosfs.gateway.ops import reads, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.store import Store
from sharedosfs.text.decoding import decode_anyway

_LARGEST_FILE = 8 << 20


class Intake(NamedTuple):
    files: int
    #: With the reason for each.
    left_out: dict[Path, str]


def bring_in(store: Store, actor: Address, purpose: str, project: str, source: Path) -> Intake | None:
    """The originals are left alone. None if the actor has no memory to keep them in."""
    with Session(store, actor, purpose, holds_all=True) as session:
        if (folder := folder_for(session, project)) is None:
            return None
        files, left_out = 0, {}
        for file in sorted(each for each in source.rglob("*") if each.is_symlink() or not each.is_dir()):
            path = (*folder, *file.relative_to(source).parts)
            try:
                # A link may lead to a hidden note.
                if file.is_symlink() or not file.is_file() or file.stat().st_size > _LARGEST_FILE:
                    left_out[file] = f"it is no plain file of up to {_LARGEST_FILE >> 20} MiB"
                elif why := why_hidden(store, actor, purpose, path, content := file.read_bytes()):
                    left_out[file] = why
                else:
                    files += _add(session, path, content)
            except (SharedOSError, OSError) as error:
                left_out[file] = str(error)
    return Intake(files, left_out)


def _add(session: Session, path: StorePath, content: bytes) -> bool:
    """Another client may have brought a file of that name. Returns whether this one said anything new."""
    if View(session).find(path) is None:
        writes.create(session, path, content)
        return True
    known = set(decode_anyway(reads.read(session, path)[1]).split("\n"))
    lines = decode_anyway(content).split("\n")
    if new := [line for line in lines if line not in known]:
        writes.append_line(session, path, "\n".join(new if path[-1] == INDEX else lines).encode())
    return bool(new)
