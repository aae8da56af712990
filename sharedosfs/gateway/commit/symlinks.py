"""Where an actor's symlinks may point. Other people's tools will follow them, with those people's rights."""

from sharedosfs.errors import NotPermitted
from sharedosfs.gateway.session import Session
from sharedosfs.policy.actions import ACTIONS
from sharedosfs.policy.paths import StorePath, printable, show_path


def check_link(session: Session, path: StorePath, target: str) -> None:
    access = session.access
    if session.any_symlinks or all(map(access.top.whole_folder_grants, ACTIONS)):
        return
    names = [name for name in target.split("/") if name not in ("", ".")]
    climbs = next((index for index, name in enumerate(names) if name != ".."), len(names))
    # Above a root, a real folder's neighbours are not the store's.
    depth = len(path) - 1 - climbs
    if not target.startswith("/") and depth >= 1 and ".." not in names[climbs:]:
        permissions = access.at((*path[:depth], *names[climbs:]))
        if permissions.whole_folder_grants("read") and permissions.whole_folder_grants("replace"):
            return
    raise NotPermitted(
        f"the link {show_path(path)} may not point to {printable(target)}: it must be relative, have `..` "
        "only at its start, and lie in a folder where you may read and replace everything"
    )
