"""The twelve actions of the `files` namespace."""

from collections.abc import Collection, Iterable
from typing import Literal

from sharedosfs.errors import InvalidInput

NAMESPACE = "files"
ANY = "*"

Action = Literal[
    "list", "stat", "read", "search", "grep", "create", "replace", "append", "delete",
    "snapshot:create", "snapshot:list", "snapshot:restore",
]  # fmt: skip

READER: tuple[Action, ...] = ("list", "stat", "read", "search", "grep")
EDITOR: tuple[Action, ...] = (*READER, "create", "replace", "append", "delete")
ACTIONS: tuple[Action, ...] = (*EDITOR, "snapshot:create", "snapshot:list", "snapshot:restore")
_SHORTHANDS = {"reader": READER, "editor": EDITOR}


def check_actions(actions: Iterable[str]) -> None:
    for action in actions:
        if action == "write":
            raise InvalidInput("'write' is not an action; choose from create, replace and append")
        if action != ANY and action not in ACTIONS:
            raise InvalidInput(
                f"unknown action {action!r}; choose from {', '.join(ACTIONS)}, reader, editor or *"
            )


def parse_actions(text: str) -> tuple[str, ...]:
    """Read a comma-separated list, spelling out `reader` and `editor`."""
    names = text.replace(",", " ").lower().split()
    actions = tuple(dict.fromkeys(action for name in names for action in _SHORTHANDS.get(name, (name,))))
    if not actions:
        raise InvalidInput("name at least one action, such as reader or read,append")
    check_actions(actions)
    return actions


def brief_actions(actions: Collection[str]) -> str:
    """The inverse of `parse_actions`, in as few words as may be."""
    for name, group in ((ANY, ACTIONS), ("editor", EDITOR), ("reader", READER)):
        if set(group) <= set(actions):
            return ",".join((name, *(action for action in actions if action not in group)))
    return ",".join(actions)
