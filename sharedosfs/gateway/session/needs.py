"""Which actions an operation asks for, where that depends on what the actor holds."""

from sharedosfs.gateway.session.permits import Need
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.actions import Action
from sharedosfs.policy.paths import StorePath

#: What it takes to read an old revision.
OLD_CONTENT: tuple[Action, ...] = ("read", "snapshot:list")
RESTORE: Action = "snapshot:restore"


def overwrite_needs(session: Session, path: StorePath) -> list[Need]:
    """With `append` and `read` but no `replace`, an overwrite may still add to the end."""
    permissions = session.refresh().at(path)
    may_only_add = session.may("append", permissions) and not session.may("replace", permissions)
    if may_only_add and session.may("read", permissions):
        return [Need("read", path), Need("append", path)]
    return [Need("replace", path)]


def append_need(session: Session, path: StorePath) -> Need:
    """`replace` is enough to append."""
    permissions = session.refresh().at(path)
    may_only_replace = session.may("replace", permissions) and not session.may("append", permissions)
    return Need("replace" if may_only_replace else "append", path)


def removal_need(session: Session, path: StorePath, *, whole: bool, is_temporary: bool) -> Need:
    """The grant that made a temporary file is enough to take it away again."""
    may_delete = session.may("delete", session.refresh().at(path))
    return Need("create" if is_temporary and not may_delete else "delete", path, whole)


def old_content_needs(path: StorePath, whole: bool = False) -> list[Need]:
    return [Need(action, path, whole) for action in OLD_CONTENT]


def restore_needs(path: StorePath, whole: bool = False) -> list[Need]:
    return [Need(action, path, whole, spares_hidden=True) for action in (*OLD_CONTENT, RESTORE)]
