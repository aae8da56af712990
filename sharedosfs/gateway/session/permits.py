"""What an operation asks of a session, and what it gets if the grants allow it."""

from dataclasses import dataclass
from typing import NamedTuple

from sharedosfs.policy.actions import Action
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.records import Entry


class Need(NamedTuple):
    """One action at one path."""

    action: Action
    path: StorePath
    #: For all that is or could be below the path, as moving or deleting a folder needs.
    whole: bool = False
    #: For a whole folder, the one whose files are to be there and must not be hidden; None for its own.
    filled_from: StorePath | None = None
    #: For a whole folder, whether the call leaves hidden files alone, so that they need not stop it.
    spares_hidden: bool = False


@dataclass(slots=True)
class Permit:
    """A decision that allowed an action. Only a `Session` makes one, and nobody changes it.

    An open file keeps its permits, and they are checked against the grants again at every use.
    """

    action: Action
    path: StorePath
    grant: Grant
    #: Whether it is for each file below `path` at which the action is granted, as a search's is.
    below: bool = False
    #: Where the open file is now, if it was renamed after the decision.
    moved_to: StorePath | None = None
    #: Whether it is for a folder with all that it holds.
    whole: bool = False


class Use(NamedTuple):
    """What a mutation has done at one path, which a permit for any of these actions covers."""

    path: StorePath
    actions: tuple[Action, ...]
    #: The file that it changed or removed, as it was. None if it made one, or only carried one along.
    before: Entry | None = None
