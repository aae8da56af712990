"""Turning a change into what the owner is shown: counts, flags and hunks."""

from collections.abc import Iterable, Sequence

from sharedosfs.admin.review.landed import FileChange, FolderWrites, Landed
from sharedosfs.admin.review.results import ChangeInfo, ClashInfo, DecisionInfo, Flag, HunkInfo, Kind
from sharedosfs.gateway.authorship.versions import Contents, NotKept
from sharedosfs.policy.paths import StorePath, format_path, name_from_bytes
from sharedosfs.policy.times import format_instant
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.records import FOLDER, LINK, Change
from sharedosfs.store.reviews import Decision, Effect, Version
from sharedosfs.text.hunks import Comparison, readable
from sharedosfs.text.instructions import holds_instructions
from sharedosfs.text.invisible import has_invisible, reveal
from sharedosfs.text.lines import MAX_DIFF_BYTES
from sharedosfs.text.merge import Clash

NO_HISTORY = "these files have no history, so the writes cannot be taken back"
PURGED = "its earlier content was purged, or never kept"
NAME_TAKEN = "another file has its old name now"
#: A rewrite of fewer lines than this is an edit, even if the file had no others.
_FEW_LINES = 4


def describe(catalog: Catalog, change: Landed, *, with_diff: bool = False) -> ChangeInfo:
    if isinstance(change, FolderWrites):
        info = _describe_writes(change)
        if with_diff:
            info["hunks"], info["clashes"] = [], []
        return info
    contents, effect, reverted = change.track.contents, change.effect, change.reverted
    try:
        comparison, is_kept = contents.compare(effect), reverted is not None
    except NotKept:
        comparison, is_kept = None, False
    conflict = (reverted.conflict or _name_taken(catalog, change)) if reverted else ""
    info = _outline(change.id, change.path, change.author, change.revisions)
    info["kind"] = kind_of(effect, change.net.is_new)
    info["conflict"], info["revertible"] = bool(conflict), is_kept
    info["note"] = conflict or (None if is_kept else PURGED)
    add_effect(info, effect, comparison)
    if with_diff:
        info["hunks"] = hunks_of(contents, effect, comparison) if comparison or is_kept else []
        info["clashes"] = landed_clashes(reverted.clashes if reverted else ())
    contents.release()
    return info


def kind_of(effect: Effect, is_new: bool) -> Kind:
    before, after = effect
    if after is None:
        return "delete"
    if before is None or is_new:
        return "create"
    return "edit" if before.path == after.path else "rename"


def add_effect(info: ChangeInfo, effect: Effect, comparison: Comparison | None) -> None:
    before, after = effect
    sides = [side for side in effect if side]
    info["type"] = sides[-1].kind
    if before and after and before.path != after.path:
        info["oldPath"] = format_path(before.path)
    if comparison:
        info["added"], info["removed"] = comparison.added, comparison.removed
    info["flags"] = _flags(
        [side.path for side in sides],
        deletes=_deletes(effect, comparison),
        invisible=bool(comparison and comparison.adds_invisible()),
    )


def hunks_of(contents: Contents, effect: Effect, comparison: Comparison | None) -> list[HunkInfo]:
    """A file that goes whole has one hunk, which says what it is."""
    if comparison:
        return [HunkInfo(n=hunk.n, diff=hunk.diff) for hunk in comparison.hunks()]
    if contents.same(*effect):
        return []
    before, after = (_whole(contents, side) for side in effect)
    return [HunkInfo(n=1, diff=f"\\ {before} -> {after}\n")]


def landed_clashes(clashes: Iterable[Clash]) -> list[ClashInfo]:
    """Of a merge that tried to turn the actor's version back into the original."""
    return [
        ClashInfo(
            line=each.line, original=_text(each.theirs), change=_text(each.base), current=_text(each.ours)
        )
        for each in clashes
    ]


def describe_decision(decision: Decision) -> DecisionInfo:
    return DecisionInfo(
        id=decision.id,
        path=format_path(decision.path),
        author=decision.author,
        kind=decision.kind,
        verdict=decision.verdict,
        hunks=list(decision.hunks),
        reason=decision.reason,
        time=instant(decision.time_ns),
    )


def instant(time_ns: int) -> str:
    return format_instant(time_ns // 1_000_000)


def _outline(change_id: str, path: StorePath, author: str, revisions: Sequence[Change]) -> ChangeInfo:
    return ChangeInfo(
        id=change_id,
        path=format_path(path),
        oldPath=None,
        author=author,
        state="landed",
        kind="edit",
        type=FOLDER,
        added=0,
        removed=0,
        conflict=False,
        revertible=False,
        note=None,
        flags=[],
        since=instant(revisions[0].time_ns),
        time=instant(revisions[-1].time_ns),
        revoked=False,
    )


def _describe_writes(writes: FolderWrites) -> ChangeInfo:
    info = _outline(writes.id, writes.path, writes.author, writes.revisions)
    paths = sorted(file.path for file in writes.files)
    deleted = [file for file in writes.files if file.effect.after is None]
    if len(deleted) == len(writes.files):
        info["kind"] = "delete"
    elif all(file.net.is_new for file in writes.files):
        info["kind"] = "create"
    info["note"] = NO_HISTORY
    info["flags"] = _flags(paths, deletes=bool(deleted), invisible=False)
    info["files"] = list(map(format_path, paths))
    return info


def _name_taken(catalog: Catalog, change: FileChange) -> str:
    wanted = change.reverted and change.reverted.version
    current = change.track.current
    is_elsewhere = wanted and (current is None or current.path != wanted.path)
    return NAME_TAKEN if wanted and is_elsewhere and catalog.entry(wanted.path) else ""


def _flags(paths: Sequence[StorePath], *, deletes: bool, invisible: bool) -> list[Flag]:
    raised: dict[Flag, bool] = {
        "deletes": deletes,
        "instructions": any(map(holds_instructions, paths)),
        "invisible": invisible or any(has_invisible(path[-1]) for path in paths),
    }
    return [flag for flag, is_raised in raised.items() if is_raised]


def _deletes(effect: Effect, comparison: Comparison | None) -> bool:
    before, after = effect
    if before is None or after is None or before.kind != after.kind:
        return before is not None
    has_halved = after.size * 2 < before.size
    if comparison is None:
        return has_halved
    is_most = comparison.removed * 2 > len(comparison.old.bare) and comparison.removed >= _FEW_LINES
    return is_most or (has_halved and comparison.removed > 0)


def _whole(contents: Contents, version: Version | None) -> str:
    if version is None:
        return "nothing"
    if version.kind == FOLDER:
        return "a folder"
    if version.kind == LINK:
        return f"a link to {reveal(repr(name_from_bytes(contents.read(version))))}"
    if version.size > MAX_DIFF_BYTES:
        return f"{version.size:,} bytes, too large to compare (over {MAX_DIFF_BYTES >> 20} MiB)"
    is_text = contents.compare(Effect(version, version)) is not None
    return f"{'text' if is_text else 'binary'}, {version.size:,} bytes"


def _text(lines: bytes) -> str:
    return reveal(readable(b"".join(line + b"\n" for line in lines.splitlines())))
