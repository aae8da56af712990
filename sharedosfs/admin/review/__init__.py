"""The owner's review of what others have changed. Only the administrator reaches it."""

from sharedosfs.admin.review.decisions import accept, reject
from sharedosfs.admin.review.lists import (
    backlog,
    blame,
    changes,
    decisions,
    describe_backlog,
    show,
    to_edit,
    version,
)
from sharedosfs.admin.review.reopen import decided_with, reopen, reopen_all
from sharedosfs.admin.review.results import (
    Backlog,
    ChangeInfo,
    ClashInfo,
    DecisionInfo,
    HunkInfo,
    Outcome,
    RunInfo,
    SkippedInfo,
)
from sharedosfs.admin.review.terms import ReviewConflict
from sharedosfs.admin.review.worklist import Worklist
from sharedosfs.gateway.history.blame import BlameLine

__all__ = [
    "Backlog",
    "BlameLine",
    "ChangeInfo",
    "ClashInfo",
    "DecisionInfo",
    "HunkInfo",
    "Outcome",
    "ReviewConflict",
    "RunInfo",
    "SkippedInfo",
    "Worklist",
    "accept",
    "backlog",
    "blame",
    "changes",
    "decided_with",
    "decisions",
    "describe_backlog",
    "reject",
    "reopen",
    "reopen_all",
    "show",
    "to_edit",
    "version",
]
