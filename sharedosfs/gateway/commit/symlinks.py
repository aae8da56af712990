"""Where an actor's symlinks may point. Other people's tools will follow them, with those people's rights."""

from sharedosfs.errors import NotPermitted
from sharedosfs.gateway.session.permits import Need
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.actions import ACTIONS
from sharedosfs.policy.paths import StorePath, printable, show_path


def check_link(session: Session, path: StorePath, target: str) -> None:
    access = session.access
    if session.any_symlinks or (
        all(map(access.top.whole_folder_grants, ACTIONS)) and not access.top.may_hide_below
    ):
        return
    names = [name for name in target.split("/") if name not in ("", ".")]
    climbs = next((index for index, name in enumerate(names) if name != ".."), len(names))
    # Above a root, a real folder's neighbours are not the store's.
    depth = len(path) - 1 - climbs
    if not target.startswith("/") and depth >= 1 and ".." not in names[climbs:]:
        place = (*path[:depth], *names[climbs:])
        needs = (Need("read", place, whole=True), Need("replace", place, whole=True))
        if all(map(session.whole_folder_grants, needs)) and not _would_test_a_name(session, place):
            return
    raise NotPermitted(
        f"the link {show_path(path)} may not point to {printable(target)}: it must be relative, have `..` "
        "only at its start, and lie in a folder where you may read and replace everything"
    )


def _would_test_a_name(session: Session, place: StorePath) -> bool:
    """A link to a tagged note is refused, so one to nothing is too, unless a create would tell anyway."""
    access = session.access
    return (
        access.may_hide_by_content(place)
        and not access.at(place).allows("create")
        and session.catalog_cache.entry(place) is None
    )
