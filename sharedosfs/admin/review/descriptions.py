"""Turning a change into what the owner is shown: counts, flags and hunks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import get_args

from sharedosfs.admin.review.landed import FileChange, FolderWrites
from sharedosfs.admin.review.queue import Listed, Queue
from sharedosfs.admin.review.renames import Rename
from sharedosfs.admin.review.results import ChangeInfo, ClashInfo, DecisionInfo, Flag, HunkInfo, Kind
from sharedosfs.gateway.authorship.flags import flags_of_content, is_loaded_unasked
from sharedosfs.gateway.authorship.versions import Contents, NotKept
from sharedosfs.gateway.held.changes import HeldChange
from sharedosfs.policy.paths import format_path, name_from_bytes
from sharedosfs.policy.selectors import FLAGS
from sharedosfs.policy.times import format_instant
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.held.held_files import HeldFile
from sharedosfs.store.records import FILE, FOLDER, LINK
from sharedosfs.store.reviews import Decision, Effect, Version
from sharedosfs.text.changes.hunks import Comparison, readable
from sharedosfs.text.changes.merge import Clash
from sharedosfs.text.invisible import has_invisible, reveal
from sharedosfs.text.lines import MAX_DIFF_BYTES

NO_HISTORY = "these files have no history, so the writes cannot be taken back"
PURGED = "its earlier content was purged, or never kept"
NAME_TAKEN = "another file has its old name now"
_EXECUTABLE = 0o111
_XATTR_SHOWN = 200


def describe(queue: Queue, change: Listed, *, with_diff: bool = False) -> ChangeInfo:
    info = _outline(queue, change)
    if isinstance(change, FolderWrites | Rename):
        if isinstance(change, Rename):
            _describe_rename(queue, change, info)
        else:
            _add_writes(info, change)
            info["flags"] = flags_of(queue, change)
        if with_diff:
            info["hunks"], info["clashes"] = [], []
        return info
    contents, effect = change.contents, change.effect
    try:
        comparison, is_kept = contents.compare(effect), True
    except NotKept:
        comparison, is_kept = None, False
    _add_effect(info, change, comparison)
    info["flags"] = flags_of(queue, change, lambda: comparison)
    if isinstance(change, HeldChange):
        clashes = _add_held(info, queue, change)
    else:
        clashes = _add_landed(info, queue.catalog, change, is_kept)
    if with_diff:
        info["hunks"] = hunks_of(contents, effect, comparison) if is_kept else []
        info["clashes"] = clashes
    contents.release()
    return info


def flags_of(
    queue: Queue, change: Listed, compare: Callable[[], Comparison | None] | None = None
) -> list[Flag]:
    found: set[Flag] = set()
    if isinstance(change, FolderWrites):
        found.update(["deletes"] if any(file.effect.after is None for file in change.files) else [])
        found.update(["invisible"] if any(has_invisible(path[-1]) for path in change.paths) else [])
    elif isinstance(change, Rename):
        found.update(
            flag
            for each in change.members
            for flag in flags_of(queue, each)
            if flag not in ("deletes", "secret")
        )
    else:
        compare = compare or partial(_compare, change.contents, change.effect)
        found.update(flags_of_content(queue.catalog, change.contents, change.effect, FLAGS, compare))
    is_folder = isinstance(change, FileChange | HeldChange) and change.is_folder
    if not is_folder and any(is_loaded_unasked(queue.store, queue.find, path) for path in change.paths):
        found.add("instructions")
    return [flag for flag in get_args(Flag) if flag in found]


def _compare(contents: Contents, effect: Effect) -> Comparison | None:
    try:
        return contents.compare(effect)
    except NotKept:
        return None


def _describe_rename(queue: Queue, rename: Rename, info: ChangeInfo) -> None:
    members = [describe(queue, each) for each in rename.members]
    info["kind"], info["oldPath"], info["type"] = "rename", format_path(rename.old_path), rename.kind
    info["state"], info["flags"] = members[0]["state"], flags_of(queue, rename)
    info["conflict"], info["revoked"] = (
        any(each[key] for each in members) for key in ("conflict", "revoked")
    )
    info["revertible"] = all(each["revertible"] for each in members)
    info["note"] = next((f"{each['path']}: {each['note']}" for each in members if each["note"]), None)
    if rename.kind == FOLDER:
        info["files"] = [
            each["path"] for each in members if each["kind"] != "delete" and each["type"] != FOLDER
        ]


def _add_landed(info: ChangeInfo, catalog: Catalog, change: FileChange, is_kept: bool) -> list[ClashInfo]:
    reverted = change.reverted
    conflict = (reverted.conflict or _name_taken(catalog, change)) if reverted else ""
    info["kind"] = kind_of(change.effect, change.net.is_new)
    info["conflict"], info["revertible"] = bool(conflict), is_kept and reverted is not None
    info["note"] = conflict or (None if info["revertible"] else PURGED)
    return landed_clashes(reverted.clashes if reverted else ())


def _add_held(info: ChangeInfo, queue: Queue, change: HeldChange) -> list[ClashInfo]:
    applied = change.outcome
    conflict = applied.conflict
    if change.moved_to:
        info["oldPath"] = format_path(change.file.paths[0])
    info["state"], info["kind"] = "held", change.effect.kind
    info["conflict"], info["revertible"] = bool(conflict), True
    info["revoked"] = queue.revocations.is_revoked(change)
    if len(change.group) > 1:
        info["group"] = change.group[0].id
    info["note"] = "; ".join(filter(None, (conflict, *_attribute_notes(change.file)))) or None
    return held_clashes(applied.clashes)


def _attribute_notes(file: HeldFile) -> Iterator[str]:
    base, entry = file.base, file.entry
    if (
        entry
        and entry.mode != (base.mode if base else entry.mode & ~_EXECUTABLE)
        and (base or entry.kind == FILE)
    ):
        yield f"mode {base.mode:o} -> {entry.mode:o}" if base else f"mode {entry.mode:o}"
    old, new = (dict(side.xattrs) if side else {} for side in (base, entry))
    for name in sorted(old.keys() | new.keys()) if entry else ():
        if old.get(name) != new.get(name):
            value = (
                "removed" if name not in new else f"= {new[name][:_XATTR_SHOWN]!r} ({len(new[name]):,} bytes)"
            )
            yield f"xattr {reveal(name_from_bytes(name))} {value}"


def kind_of(effect: Effect, is_new: bool) -> Kind:
    return "create" if is_new and effect.after else effect.kind


def _add_effect(info: ChangeInfo, change: FileChange | HeldChange, comparison: Comparison | None) -> None:
    before, after = effect = change.effect
    sides = [side for side in effect if side]
    info["type"] = sides[-1].kind
    if before and after and before.path != after.path:
        info["oldPath"] = format_path(before.path)
    if comparison:
        info["added"], info["removed"] = comparison.added, comparison.removed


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


def held_clashes(clashes: Iterable[Clash]) -> list[ClashInfo]:
    """Of a merge that tried to apply the change."""
    return landed_clashes(replace(each, base=each.theirs, theirs=each.base) for each in clashes)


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


def describe_decisions(decisions: Iterable[Decision]) -> Iterator[DecisionInfo]:
    """Those on the parts of one rename are told as one."""
    told = set()
    for decision in decisions:
        if not decision.part_of:
            yield describe_decision(decision)
        elif decision.part_of not in told:
            told.add(decision.part_of)
            change_id, path = decision.part_of
            yield describe_decision(decision._replace(id=change_id, path=path, kind="rename"))


def instant(time_ns: int) -> str:
    return format_instant(time_ns // 1_000_000)


def _outline(queue: Queue, change: Listed) -> ChangeInfo:
    saves = queue.saves_of(change)
    return ChangeInfo(
        id=change.id,
        path=format_path(change.path),
        oldPath=None,
        author=change.author,
        state="landed",
        kind="edit",
        type=FOLDER,
        added=0,
        removed=0,
        conflict=False,
        revertible=False,
        note=None,
        flags=[],
        since=instant(change.since_ns),
        time=instant(change.time_ns),
        revoked=False,
        run=queue.run_id(saves[-1]),
        includesEarlierRun=len({save.run for save in saves}) > 1,
    )


def _add_writes(info: ChangeInfo, writes: FolderWrites) -> None:
    paths = sorted(file.path for file in writes.files)
    deleted = [file for file in writes.files if file.effect.after is None]
    if len(deleted) == len(writes.files):
        info["kind"] = "delete"
    elif all(file.net.is_new for file in writes.files):
        info["kind"] = "create"
    info["note"] = NO_HISTORY
    info["files"] = list(map(format_path, paths))


def _name_taken(catalog: Catalog, change: FileChange) -> str:
    wanted = change.reverted and change.reverted.version
    current = change.track.current
    is_elsewhere = wanted and (current is None or current.path != wanted.path)
    return NAME_TAKEN if wanted and is_elsewhere and catalog.entry(wanted.path) else ""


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
