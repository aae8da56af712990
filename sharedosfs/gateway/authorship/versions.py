"""The content of one file's versions, and taking an effect back out of a later version."""

import hashlib
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from sharedosfs.errors import NotFound
from sharedosfs.policy.paths import show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import Engine
from sharedosfs.store.records import FILE, FOLDER, Change, Operation
from sharedosfs.store.reviews import Effect, Version
from sharedosfs.text.changes.hunks import Comparison
from sharedosfs.text.changes.merge import Clash, Merged, merge
from sharedosfs.text.changes.word_revert import revert_by_words, without_moved_lines
from sharedosfs.text.lines import MAX_DIFF_BYTES, emptied

_MOST_CACHED = 4
_LONGEST_MARK = 4


class NotKept(NotFound):
    """A version's content was never kept, or has been erased."""


class Reverted(NamedTuple):
    #: The file without the effect. On a conflict, it is the file as it was given.
    version: Version | None
    #: Why the effect cannot be taken out, in words; empty if it can.
    conflict: str = ""
    clashes: tuple[Clash, ...] = ()
    #: Whether someone had taken out some of it already.
    overlapped: bool = False


class Contents:
    """Reads versions from the store, and holds those that merges make until they are stored."""

    def __init__(self, engine: Engine, changes: Sequence[Change] = (), *, brings_back: bool = True) -> None:
        """`changes` are a file's, in order. They let a run of appends be read once.

        Lines that a revert `brings_back` go before those that were appended since. Held lines go after them.
        """
        self._brings_back = brings_back
        self._made_versions: dict[bytes, list[Version]] = {}
        self._engine = engine
        self.made: dict[bytes, bytes] = {}
        self._cached: dict[bytes, bytes] = {}
        self._starts_of: dict[bytes, bytes] = {}
        for later, earlier in pairwise(reversed(changes)):
            is_append = later.operation == Operation.APPEND and later.size <= MAX_DIFF_BYTES
            if is_append and earlier.blob and later.blob:
                self._starts_of[earlier.blob] = self._starts_of.get(later.blob, later.blob)

    def read(self, version: Version | Change, start: int = 0) -> bytes:
        blob = version.blob
        if blob is None:
            raise NotKept(f"the earlier content of {show_path(version.path)} was purged, or never kept")
        if blob in self.made:
            return self.made[blob][start:]
        blob = self._starts_of.get(blob, blob)
        if blob not in self._cached:
            if len(self._cached) == _MOST_CACHED:
                del self._cached[next(iter(self._cached))]
            source = blobs.Blob(self._engine, blob)
            self._cached[blob] = source.read(0, source.size)
        return self._cached[blob][start : version.size]

    def release(self) -> None:
        """Let go of what has been read, before going on to another file."""
        self._cached.clear()

    def source(self, version: Version) -> blobs.Source:
        """Like `read`, for content of any size."""
        if version.blob is None or version.blob in self.made:
            return blobs.Bytes(self.read(version))
        return blobs.Blob(self._engine, version.blob)

    def prepared(self, blob: bytes, size: int = 0) -> blobs.Prepared:
        """A version's content, ready to be stored or kept."""
        if blob in self.made:
            return blobs.prepare(self._engine, blobs.Bytes(self.made[blob]))
        return blobs.stored(blob, size)

    def make(self, like: Version, content: bytes) -> Version:
        digest = hashlib.sha256(content).digest()
        self.made[digest] = content
        version = like._replace(size=len(content), blob=digest)
        self._made_versions.setdefault(digest, []).append(version)
        return version

    def discard(self, version: Version | None, *, unless: Version | None) -> None:
        """Let go of a version, if `make` returned it and it was only a step towards a different one."""
        blob = version.blob if version else None
        makings = self._made_versions.get(blob or b"", [])
        if blob and blob != (unless and unless.blob) and len(makings) == 1 and makings[0] is version:
            del self.made[blob], self._made_versions[blob]

    def same(self, one: Version | None, other: Version | None) -> bool:
        """Whether they hold the same, wherever they are."""
        if one is None or other is None:
            return one is other
        if one.kind != other.kind or one.kind == FOLDER:
            return one.kind == other.kind
        if one.size != other.size or one.blob is None or other.blob is None:
            return False
        if one.blob == other.blob or (blobs.is_sha256(one.blob) and blobs.is_sha256(other.blob)):
            return one.blob == other.blob
        return blobs.starts_with(self.source(one), self.source(other))

    @staticmethod
    def has_lines(version: Version) -> bool:
        """Whether it is worth reading, to see if it is text."""
        return version.kind == FILE and version.size <= MAX_DIFF_BYTES

    def is_empty(self, version: Version) -> bool:
        if version.kind != FILE or version.blob is None or version.size > _LONGEST_MARK:
            return False
        return self.read(version) == emptied(self.read(version))

    def is_nothing(self, effect: Effect) -> bool:
        before, after = effect.before, effect.after
        return self.same(before, after) and (before and before.path) == (after and after.path)

    def compare(self, effect: Effect) -> Comparison | None:
        """None if the file goes whole. Raises NotKept."""
        before, after = effect.before, effect.after
        if not all(self.has_lines(side) for side in (before, after) if side):
            return None
        old, new = (self.read(side) if side else b"" for side in (before, after))
        return Comparison.of(old if before else emptied(new), new if after else emptied(old))

    def revert(self, effect: Effect, current: Version | None) -> Reverted:
        """Take `effect` out of `current`, keeping all that was done since. Raises NotKept."""
        before, after = effect.before, effect.after
        if after is None:
            return self._revert_deletion(before, current)
        if current is None:
            return Reverted(None, overlapped=True)
        # A file that someone has renamed again keeps that name.
        path = before.path if before and current.path == after.path else current.path
        if self.same(before, after):
            return Reverted(current._replace(path=path))
        if current == after or self.same(current, after):
            if before and before.kind != FOLDER and before.blob is None:
                self.read(before)
            return Reverted(before and before._replace(path=path, id=current.id, mode=_mode(before, current)))
        if self.same(current, before):
            return Reverted(current._replace(path=path), overlapped=True)
        if not all(self.has_lines(side) for side in (before, after, current) if side):
            return Reverted(current, "it has been changed since, and cannot be merged by lines")
        return self._revert_lines(before, after, current._replace(path=path))

    def _revert_deletion(self, before: Version | None, current: Version | None) -> Reverted:
        if before is None:
            return Reverted(current)
        if current is None:
            if before.kind != FOLDER and before.blob is None:
                self.read(before)
            return Reverted(before)
        if current.id == before.id or self.same(current, before):
            return Reverted(current, overlapped=True)
        return Reverted(current, "another file has been made in its place")

    def _revert_lines(self, before: Version | None, after: Version, current: Version) -> Reverted:
        written, now = self.read(after), self.read(current)
        original = self.read(before) if before else emptied(written)
        merged = merge(written, now, original, theirs_first=self._brings_back)
        if merged.clashes and (by_words := revert_by_words(original, written, now)) is not None:
            merged = Merged(by_words, overlapped=by_words == now)
        if merged.clashes:
            return Reverted(current, "the same lines have been changed since", merged.clashes)
        if merged.conflict:
            return Reverted(current, "it has been changed since, and cannot be merged by lines")
        if merged.overlapped:
            merged = Merged(without_moved_lines(original, written, now, merged.content), overlapped=True)
        is_gone = before is None and merged.content == emptied(merged.content)
        return Reverted(None if is_gone else self.make(current, merged.content), overlapped=merged.overlapped)


def _mode(before: Version, current: Version) -> int:
    return current.mode if current.kind == before.kind else before.mode
