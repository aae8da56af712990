"""What each actor has done over time, counted from the audit log as that grows."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from sharedosfs.admin.audit.audit_log import Logged, routine_probe
from sharedosfs.admin.audit.disclosures import WAYS, disclosures_in, names_of
from sharedosfs.policy.actions import READER
from sharedosfs.policy.paths import StorePath
from sharedosfs.store import audit
from sharedosfs.store.reviews import TRUSTED
from sharedosfs.store.store import Store

#: Every time zone's hours start at a multiple of this.
_SLOT_MS = 15 * 60_000
_RECORDS_A_STEP = 1_024
_BLOCKS_A_PAGE = 200


class Deed(StrEnum):
    READ = "reads"
    SEARCH = "searches"
    CHANGE = "changes"
    REFUSAL = "refusals"
    #: Those of the refusals that tools cause wherever they go.
    PROBE = "probes"


_DEEDS: dict[str | None, Deed] = {
    "read": Deed.READ,
    **dict.fromkeys(("search", "grep"), Deed.SEARCH),
    **dict.fromkeys(("create", "replace", "append", "delete", "snapshot:restore"), Deed.CHANGE),
}


def deeds_of(record: audit.Record) -> list[Deed]:
    if record.outcome == "denied":
        return [Deed.REFUSAL, *[Deed.PROBE] * bool(routine_probe(record))]
    return [_DEEDS[record.action]] if record.outcome == "succeeded" and record.action in _DEEDS else []


def _is_owners_look(record: audit.Record) -> bool:
    return (
        record.actor in TRUSTED and record.action in (*READER, "snapshot:list") and record.outcome != "denied"
    )


class Count(NamedTuple):
    """Some records of one deed."""

    records: int = 0
    #: The newest one's place in the log.
    last_seq: int = 0

    @classmethod
    def total(cls, counts: Sequence["Count"]) -> "Count":
        return cls(sum(each.records for each in counts), max((each.last_seq for each in counts), default=0))


class Sighting(NamedTuple):
    """The last time that some of a file's content reached an actor."""

    actor: str
    path: StorePath
    #: All of read, search, grep and context by which it ever has.
    how: tuple[str, ...]
    time_ms: int
    seq: int


def _ways(way: str, earlier: Sighting | None) -> tuple[str, ...]:
    return tuple(each for each in WAYS if each == way or (earlier and each in earlier.how))


class ActorActivity(NamedTuple):
    actor: str
    #: For each deed, one count for each interval.
    counts: dict[Deed, list[Count]]
    files_seen: int


class RecordPage(NamedTuple):
    records: list[Logged]
    #: Where the next page starts. None at the end.
    next_seq: int | None


@dataclass
class _ActorTally:
    counts: dict[tuple[int, Deed], Count] = field(default_factory=dict)
    #: The most recent is last.
    seen: dict[StorePath, Sighting] = field(default_factory=dict)
    #: How many files were last seen in each slot.
    last_seen: Counter[int] = field(default_factory=Counter)

    def add(self, seq: int, record: audit.Record) -> None:
        slot = record.time_ms // _SLOT_MS
        for deed in deeds_of(record):
            # One record stands for all the repeats of a refused lookup.
            times = (record.extra or {}).get("count", 1)
            self.counts[slot, deed] = Count(self.counts.get((slot, deed), Count()).records + times, seq)
        for path, how in disclosures_in(record):
            if earlier := self.seen.pop(path, None):
                self.last_seen[earlier.time_ms // _SLOT_MS] -= 1
            self.seen[path] = Sighting(record.actor, path, _ways(how, earlier), record.time_ms, seq)
            self.last_seen[slot] += 1

    def between(self, slots: range, deed: Deed) -> Count:
        return Count.total([self.counts[slot, deed] for slot in slots if (slot, deed) in self.counts])


class Tally:
    """Reads each record once, so that no question costs more on a long log. Safe from any thread.

    The owner's own records are left out.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._actors: dict[str, _ActorTally] = {}
        self._counted = 0

    def advance(self) -> int:
        """Count the next few records. Returns how many are left."""
        with self._lock, self._store.read() as catalog:
            for link in islice(audit.search(catalog.reader, audit.Filter(), self._counted), _RECORDS_A_STEP):
                self._counted, actor = link.seq, link.record.actor
                if actor not in TRUSTED:
                    if actor not in self._actors:
                        self._actors[actor] = _ActorTally()
                    self._actors[actor].add(link.seq, link.record)
            newest, _ = audit.head(catalog.reader)
            return newest - self._counted

    def over(self, edges_ms: Sequence[int]) -> list[ActorActivity]:
        """The actors that did anything between these times, which are whole quarter hours."""
        intervals = [range(start // _SLOT_MS, stop // _SLOT_MS) for start, stop in pairwise(edges_ms)]
        with self._lock:
            found = [
                ActorActivity(
                    actor,
                    counts={deed: [tally.between(slots, deed) for slots in intervals] for deed in Deed},
                    files_seen=sum(tally.last_seen[slot] for slots in intervals for slot in slots),
                )
                for actor, tally in sorted(self._actors.items())
            ]
        return [each for each in found if any(Count.total(c).records for c in each.counts.values())]

    def seen_by(self, actor: str, since_ms: int, *, skip: int = 0, limit: int) -> list[Sighting]:
        """Newest first."""
        with self._lock:
            latest = reversed(self._actors.get(actor, _ActorTally()).seen.values())
            return list(islice(takewhile(lambda each: each.time_ms >= since_ms, latest), skip, skip + limit))

    def readers_of(self, path: StorePath) -> list[Sighting]:
        """Under each name that the file has had. Newest first."""
        with self._store.read() as catalog:
            names = list(names_of(catalog, path))
        with self._lock:
            found = [
                sighting
                for tally in self._actors.values()
                for name in names
                if (sighting := tally.seen.get(name.path)) and name.was_used_at(sighting.time_ms)
            ]
        return sorted(found, key=lambda each: -each.seq)


def latest_records(
    store: Store,
    wanted: audit.Filter,
    *,
    deed: Deed | None = None,
    until_ms: int | None = None,
    from_seq: int | None = None,
    limit: int,
) -> RecordPage:
    """Records from `from_seq` backwards. Where matches are rare, a page may be short and not the last.

    What the owner has only looked at is left out, unless the owner is the actor that is wanted.
    """

    def matches(block: list[audit.Link]) -> Iterator[audit.Link]:
        for link in block:
            if not wanted.actor and _is_owners_look(link.record):
                continue
            is_in_time = until_ms is None or link.record.time_ms < until_ms
            if is_in_time and wanted.admits(link.record) and deed in (None, *deeds_of(link.record)):
                yield link

    store.store_spooled_audit()
    wanted = wanted._replace(denied=wanted.denied or deed in (Deed.REFUSAL, Deed.PROBE))
    found: list[Logged] = []
    with store.read() as catalog:
        newest, _ = audit.head(catalog.reader)
        blocks = audit.blocks_backwards(catalog.reader, wanted, min(from_seq or newest, newest))
        for number, block in enumerate(blocks):
            if number == _BLOCKS_A_PAGE:
                return RecordPage(found, block[0].seq)
            for link in matches(block):
                if len(found) == limit:
                    return RecordPage(found, link.seq)
                found.append(Logged(link))
    return RecordPage(found, None)
