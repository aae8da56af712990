"""What waits for the owner's review, what the owner decided, and who wrote the lines of old revisions.

A revision is known here by its key in `history`. One that has no row counts as accepted.
"""

import hashlib
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from sharedosfs.policy.addresses import EXTERNAL, OWNER
from sharedosfs.policy.paths import StorePath, name_to_bytes
from sharedosfs.store.catalog import Catalog, history_key, path_key
from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.held.held_files import HeldFile
from sharedosfs.store.records import Change, Entry, number_key, pack, unpack

#: Whose changes need no review.
TRUSTED = frozenset({str(OWNER), str(EXTERNAL)})

# The first byte of a key in `reviews`.
_WAITING, _DECIDED, _DECISION, _BY_AUTHOR = b"w", b"v", b"d", b"a"
_COUNT = b"n"
# The first byte of a key in `authorship` that is no revision's own.
_RETURN = b"r"
_PAST_ANY_SUFFIX = b"\xff" * 64


class Verdict(StrEnum):
    WAITING = "waiting"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class Status(NamedTuple):
    """Where one revision stands."""

    author: str
    verdict: str = Verdict.WAITING.value
    #: The ids of the decisions that took some of its change's hunks, oldest first.
    partial: tuple[str, ...] = ()
    #: The fields of the `runs.Save` that made it.
    save: tuple[str, int] = ("", 0)

    def stands_as(self, other: "Status") -> bool:
        """An accepted revision has no row, and so no run."""
        return self._replace(save=other.save) == other


class Version(NamedTuple):
    """A state of a file: one of its revisions, or one that a merge has made."""

    path: StorePath
    kind: str
    id: str
    mode: int
    size: int
    #: None when the content is not kept.
    blob: bytes | None

    @classmethod
    def after(cls, change: Change) -> "Version | None":
        if change.ends_path:
            return None
        return cls(change.path, change.kind, change.id, change.mode, change.size, change.blob)

    @classmethod
    def of(cls, entry: Entry | None) -> "Version | None":
        return entry and cls(entry.path, entry.kind, entry.id, entry.mode, entry.size, entry.blob)


class Effect(NamedTuple):
    """A file went from one state to another. None is no file."""

    before: Version | None
    after: Version | None

    @property
    def blobs(self) -> list[bytes]:
        return [side.blob for side in (self.before, self.after) if side and side.blob]

    @property
    def kind(self) -> Literal["create", "edit", "delete", "rename"]:
        if self.after is None:
            return "delete"
        if self.before is None:
            return "create"
        return "edit" if self.before.path == self.after.path else "rename"

    def without_content(self) -> "Effect":
        return Effect(*(side and side._replace(blob=None) for side in (self.before, self.after)))


class Applied(NamedTuple):
    """What a decision itself did to a file or folder, which `reopen` takes back."""

    effect: Effect
    #: The file's last change once that was done.
    revision: bytes


class StatusChange(NamedTuple):
    revision: bytes
    before: Status
    after: Status


class Decision(NamedTuple):
    #: The id of the change, as it was shown.
    id: str
    time_ns: int
    verdict: str
    author: str
    path: StorePath
    kind: str
    reason: str = ""
    #: The hunks that were taken; empty for the whole change.
    hunks: tuple[int, ...] = ()
    #: Checksums of the lines that those hunks added.
    lines: tuple[bytes, ...] = ()
    #: What those hunks left undecided.
    rest: Effect | None = None
    applied: tuple[Applied, ...] = ()
    statuses: tuple[StatusChange, ...] = ()
    #: For a held change: its row as it was, then those of the folders that went with it. Each is packed.
    held: tuple[bytes, ...] = ()
    #: The same for held changes that were decided as one. Empty for a landed change.
    group: str = ""
    #: The `number` of the row that a decision on hunks left waiting.
    rest_number: int = 0
    #: The id and the new path of the rename that it was decided as part of.
    part_of: tuple[str, StorePath] | None = None
    #: Its place in the order in which one commit's decisions were carried out.
    step: int = 0

    @classmethod
    def unpack(cls, row: bytes) -> "Decision":
        raw = cls(*unpack(row))
        return raw._replace(
            rest=raw.rest and _effect(raw.rest),
            applied=tuple(Applied(_effect(effect), revision) for effect, revision in raw.applied),
            statuses=tuple(StatusChange(key, Status(*old), Status(*new)) for key, old, new in raw.statuses),
        )

    @property
    def held_files(self) -> list[HeldFile]:
        return [HeldFile.unpack(row)._replace(merge=None) for row in self.held]

    @property
    def versions(self) -> list[Version]:
        held = (Effect(Version.of(file.base), Version.of(file.entry)) for file in self.held_files)
        effects = (self.rest, *(each.effect for each in self.applied), *held)
        return [side for effect in effects if effect for side in effect if side]

    @property
    def blobs(self) -> list[bytes]:
        return [version.blob for version in self.versions if version.blob]

    def without_content(self) -> "Decision":
        return self._replace(
            rest=self.rest and self.rest.without_content(),
            applied=tuple(each._replace(effect=each.effect.without_content()) for each in self.applied),
            held=(),
            # A short secret could be guessed from its checksum.
            lines=self.lines if self.verdict == Verdict.ACCEPTED else (),
        )


def _effect(raw: Any) -> Effect:
    return Effect(*(side and Version(*side) for side in raw))


def key_of(change: Change) -> bytes:
    return history_key(change.path, change.revision, change.ends_path)


def change_at(catalog: Catalog, key: bytes) -> Change | None:
    row = catalog.reader.get("history", key)
    return catalog.change(unpack(row)) if row else None


def note_revision(writer: Writer, change: Change, save: tuple[str, int]) -> None:
    """Called for each new revision, so that review never has to search the feed."""
    if change.author not in TRUSTED:
        writer.put("reviews", _WAITING + key_of(change), pack(Status(change.author, save=save)))


def status_of(reader: Reader, change: Change) -> Status:
    if change.author in TRUSTED:
        return Status(change.author, Verdict.ACCEPTED.value)
    return status_at(reader, key_of(change), change.author)


def status_at(reader: Reader, key: bytes, author: str) -> Status:
    row = reader.get("reviews", _WAITING + key) or reader.get("reviews", _DECIDED + key)
    return Status(*unpack(row)) if row else Status(author, Verdict.ACCEPTED.value)


def line_checksum(line: str) -> bytes:
    return hashlib.blake2b(line.encode(errors="replace"), digest_size=8).digest()


def verdict_on_line(status: Status, checksum: bytes, find: Callable[[str], Decision | None]) -> str:
    """For a line that a revision wrote. A decision on its hunk goes before that on the rest."""
    decisions = (find(change_id) for change_id in status.partial)
    return next((each.verdict for each in decisions if each and checksum in each.lines), status.verdict)


def waiting_revisions(reader: Reader, path: StorePath | None = None) -> dict[bytes, Status]:
    """All, or those at exactly that path."""
    rows = _under(reader, _WAITING + (path_key(path) if path else b""))
    return {key[1:]: Status(*unpack(row)) for key, row in rows}


def set_status(writer: Writer, key: bytes, status: Status) -> None:
    is_waiting = status.verdict == Verdict.WAITING
    writer.delete("reviews", (_DECIDED if is_waiting else _WAITING) + key)
    if status.verdict == Verdict.ACCEPTED and not status.partial:
        writer.delete("reviews", _DECIDED + key)
    else:
        writer.put("reviews", (_WAITING if is_waiting else _DECIDED) + key, pack(status))


def find_decision(reader: Reader, change_id: str) -> Decision | None:
    row = reader.get("reviews", _DECISION + change_id.encode())
    return Decision.unpack(row) if row else None


def all_decisions(reader: Reader) -> Iterator[Decision]:
    return (Decision.unpack(row) for _, row in _under(reader, _DECISION))


def latest_decisions(reader: Reader, author: str | None) -> Iterator[Decision]:
    """On one actor's changes or on everyone's, newest first."""
    rows = _under(reader, _by_author(author or ""), reverse=True)
    return (found for _, row in rows if (found := find_decision(reader, unpack(row))))


def put_decision(writer: Writer, decision: Decision) -> None:
    writer.put("reviews", _DECISION + decision.id.encode(), pack(decision))
    for key in _index_keys(decision):
        writer.put("reviews", key, pack(decision.id))


def drop_decision(writer: Writer, decision: Decision) -> None:
    for key in (_DECISION + decision.id.encode(), *_index_keys(decision)):
        writer.delete("reviews", key)


def version(reader: Reader) -> int:
    """Counts the commits that changed what review shows without adding to the feed."""
    row = reader.get("reviews", _COUNT)
    count: int = unpack(row) if row else 0
    return count


def advance_version(writer: Writer) -> None:
    writer.put("reviews", _COUNT, pack(version(writer) + 1))


def _by_author(author: str) -> bytes:
    # A name can be longer than a key.
    return _BY_AUTHOR + history_key((author,), 0, ended=False)


def _index_keys(decision: Decision) -> list[bytes]:
    suffix = number_key(decision.time_ns) + name_to_bytes(decision.id)
    return [_by_author(author) + suffix for author in ("", decision.author)]


def _under(reader: Reader, prefix: bytes, *, reverse: bool = False) -> Iterator[tuple[bytes, bytes]]:
    return reader.scan("reviews", prefix, prefix + _PAST_ANY_SUFFIX, reverse=reverse)


class Run(NamedTuple):
    """Consecutive lines that one revision wrote."""

    revision: bytes
    length: int


def stored_authorship(reader: Reader, revision: Change) -> list[Run] | None:
    """Stored where it could not be worked out from history: after `gc` or `purge`, and for a digest."""
    row = reader.get("authorship", key_of(revision))
    return [Run(*run) for run in unpack(row)] if row else None


def put_authorship(writer: Writer, revision: Change, runs: list[Run]) -> None:
    writer.put("authorship", key_of(revision), pack(runs))


def drop_authorship(writer: Writer, revision: Change) -> None:
    writer.delete("authorship", key_of(revision))


def note_folded(writer: Writer, deletion: Change) -> None:
    """Record that a file was deleted because a digest has taken over its lines."""
    writer.put("authorship", key_of(deletion), pack([]))


def was_folded(reader: Reader, deletion: Change) -> bool:
    return reader.get("authorship", key_of(deletion)) is not None


def note_return(catalog: Catalog, writer: Writer, ending: bytes, path: StorePath) -> None:
    """Record that the file which has just been put at `path` is the one that `ending` deleted elsewhere."""
    returned = key_of(next(catalog.history(path, 1)))
    writer.put("authorship", _RETURN + ending, returned)
    writer.put("authorship", _RETURN + returned, ending)


def other_end_of_return(catalog: Catalog, change: Change) -> Change | None:
    key = catalog.reader.get("authorship", _RETURN + key_of(change))
    return change_at(catalog, key) if key else None
