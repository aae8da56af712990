"""What review answers. These are also the JSON of the commands."""

from typing import Literal, NotRequired, TypedDict

from sharedosfs.gateway.authorship.flags import Flag as Flag

State = Literal["landed", "held"]
Kind = Literal["create", "edit", "delete", "rename"]


class HunkInfo(TypedDict):
    n: int
    #: Unified, with invisible characters revealed. A line that starts with a backslash is a remark.
    diff: str


class ClashInfo(TypedDict):
    """Lines that both the change and someone else have changed."""

    #: Where they are in the file now.
    line: int
    original: str
    change: str
    current: str


class ChangeInfo(TypedDict):
    id: str
    path: str
    #: Where a renamed file was.
    oldPath: str | None
    author: str
    state: State
    kind: Kind
    #: file, folder or link.
    type: str
    added: int
    removed: int
    #: Whether a landed change cannot be rejected, or a held one accepted, because of what was done since.
    conflict: bool
    #: False for writes without history, and when the earlier content has been purged.
    revertible: bool
    #: The reason for either of those, in words.
    note: str | None
    flags: list[Flag]
    #: The actor's first and last save.
    since: str
    time: str
    #: Whether the author of a held change has no grant left.
    revoked: bool
    #: The run of its last save, and whether it holds saves of an earlier one.
    run: str
    includesEarlierRun: bool
    #: The same for held changes that one commit made, and that are decided together.
    group: NotRequired[str]
    #: For writes without history and for a renamed folder, the files below `path`.
    files: NotRequired[list[str]]
    hunks: NotRequired[list[HunkInfo]]
    clashes: NotRequired[list[ClashInfo]]


class DecisionInfo(TypedDict):
    #: The change's id, which `reopen` takes.
    id: str
    path: str
    author: str
    kind: str
    #: accepted or rejected.
    verdict: str
    #: Empty for the whole change.
    hunks: list[int]
    reason: str
    time: str


class SkippedInfo(TypedDict):
    id: str
    path: str
    author: str
    reason: str
    clashes: list[ClashInfo]


class Outcome(TypedDict):
    decided: list[DecisionInfo]
    skipped: list[SkippedInfo]
    #: After a decision on some hunks, the id of what is left of the change.
    rest: str | None


class Backlog(TypedDict):
    landed: int
    held: int
    #: When the oldest of them was first saved.
    since: str | None


class RunInfo(TypedDict):
    #: It names the run as it is now. Saves that come later are not part of it.
    id: str
    author: str
    since: str
    time: str
    #: The folders that it worked in, busiest first.
    folders: list[str]
    changes: int
    held: int
    flagged: int
    added: int
    removed: int
    #: How many changes have each flag.
    flags: dict[str, int]
