"""Says which files are the owner's alone: dotfiles, dot-folders, and files that have no history.

They hold code that runs as the owner, or could not be brought back. This is the filesystem's rule, like a
reserved name. Only a grant that the owner issued at such a path, or below it, opens it.
"""

import shlex
from itertools import takewhile

from sharedosfs.errors import Denied
from sharedosfs.policy.access import Access
from sharedosfs.policy.paths import StorePath, format_path, is_within, printable, show_path
from sharedosfs.policy.tool_names import dot_paths_to, is_client_instruction, is_dot_path
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding.dot_folders import is_owners_write
from sharedosfs.store.records import FILE, FOLDER, Entry, Operation
from sharedosfs.store.reviews import TRUSTED

#: The reason in the audit log.
CLOSED = "owners_file"
_MOST_REVISIONS_READ = 200


def may_be_closed(path: StorePath, entry: Entry | None, author: str) -> bool:
    """A quick test, which spares nearly every change the rest."""
    return bool(dot_paths_to(path) or (entry and not entry.versioned and entry.sole_author != author))


def closed_part(access: Access, catalog: Catalog, path: StorePath, entry: Entry | None) -> StorePath | None:
    """The owner's folder or file that keeps the actor from changing `entry`, or from making the path."""
    marks = access.dot_folders
    parts = [
        folder
        for folder in dot_paths_to(path)
        if folder in marks and marks[folder].hides and not is_client_instruction(folder, path)
    ]
    if (entry is None and path[-1].lower() == ".git" and _holds_owners_files(catalog, path[:-1])) or (
        entry and _is_owners_file(catalog, entry)
    ):
        parts.append(path)
    grants = {grant.id for allowing in access.at(path).grants.values() for grant in allowing}
    issued_at = [each for grant in grants for each in access.issued_at[grant] if is_within(path, each)]
    # A grant at a folder without history, such as `.git`, is for the files in it.
    opened = next((each for each in issued_at if dot_paths_to(each)), None)
    for part in parts:
        if not any(is_within(each, part) for each in issued_at) and not (opened and part not in marks):
            return part
    return None


def refusal(actor: str, part: StorePath) -> Denied:
    command = printable(shlex.join(["mountctl", "grant", actor, format_path(part), "editor"]))
    return Denied(
        f"{show_path(part)} is the owner's to change, as are all dotfiles, dot-folders and files without "
        f"history that the owner has written; the owner can open it with `{command}`",
        CLOSED,
    )


def _is_owners_file(catalog: Catalog, entry: Entry) -> bool:
    if entry.kind == FOLDER or not (is_dot_path(entry.path) or (entry.kind == FILE and not entry.versioned)):
        return False
    history = catalog.history(entry.path, _MOST_REVISIONS_READ)
    past = list(takewhile(lambda change: not change.ends_path, (c for c in history if c.seq <= entry.seq)))
    was_moved_here = any(change.operation == Operation.MOVE_IN for change in past)
    return (was_moved_here and entry.sole_author in TRUSTED) or any(map(is_owners_write, past))


def _holds_owners_files(catalog: Catalog, folder: StorePath) -> bool:
    files = (entry for entry in catalog.walk(folder) if entry.kind != FOLDER)
    return any(entry.sole_author in (*TRUSTED, "") for entry in files)
