"""Refusing saves made without having seen what they would overwrite."""

from typing import NamedTuple

from sharedosfs.errors import Conflict, InvalidInput
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.held.held_files import is_held_seq
from sharedosfs.store.records import FILE, Entry

GUARDS = ("stale", "strict", "off")
_NEVER_CURRENT = -1


class _Parts(NamedTuple):
    """What has been shown of a revision that has not been shown whole."""

    seq: int
    #: Of the whole, in the unit of the spans: bytes or lines.
    length: int
    #: In order, and apart.
    spans: list[range]


def default_guard(actor: Address) -> str:
    return "stale" if actor.kind == "human" else "strict"


def check_revision(path: StorePath, entry: Entry | None, expect: int | None) -> None:
    """The exact guard. Revision 0 stands for a file that is not there."""
    actual = entry.revision if entry else 0
    if expect is not None and actual != expect:
        raise Conflict(f"{show_path(path)} is not at revision {expect}; read it again and redo the change")


class Guard:
    """What one session has seen of each file, as positions in the change feed."""

    def __init__(self, mode: str, actor: Address, started: int) -> None:
        if mode not in GUARDS:
            raise InvalidInput(f"unknown guard {mode!r}; choose from {', '.join(GUARDS)}")
        self.is_on = mode != "off"
        self._strict = mode == "strict"
        self._actor = str(actor)
        self._started = started
        self._seen: dict[StorePath, int] = {}
        self._parts: dict[StorePath, _Parts] = {}
        #: The content of the held versions that were seen, which is no news when the owner accepts it.
        self._held_content: dict[StorePath, bytes | None] = {}

    def saw(self, entry: Entry) -> None:
        self.forget(entry.path)
        self._seen[entry.path] = entry.seq
        if is_held_seq(entry.seq):
            self._held_content[entry.path] = entry.blob

    def saw_part(self, entry: Entry, span: range, length: int) -> None:
        """Parts count only once they add up to the whole, since an overwrite would drop the rest."""
        if self._seen.get(entry.path) == entry.seq:
            return
        known = self._parts.get(entry.path)
        earlier = known.spans if known and (known.seq, known.length) == (entry.seq, length) else []
        spans = _joined([*earlier, span])
        if spans == [range(length)] or length == 0:
            self.saw(entry)
        else:
            self._seen[entry.path] = _NEVER_CURRENT
            self._parts[entry.path] = _Parts(entry.seq, length, spans)

    def forget(self, path: StorePath) -> None:
        self._seen.pop(path, None)
        self._parts.pop(path, None)
        self._held_content.pop(path, None)

    def carry(self, before: Entry, after: Entry) -> None:
        """The session's own append or move leaves it as well, or as ill, informed as it was."""
        informed, known = self._is_informed(before), before.path in self._seen
        self.forget(before.path)
        if known or (informed and self._strict):
            self._seen[after.path] = _NEVER_CURRENT
            if informed:
                self.saw(after)
        else:
            self.forget(after.path)

    def check(self, entry: Entry) -> None:
        if self.is_on and entry.versioned and entry.kind == FILE and not self._is_informed(entry):
            if entry.path in self._parts:
                since = "has been read only in part"
            elif entry.path in self._seen:
                since = "has changed since you read it"
            else:
                since = "holds work you have not read"
            raise Conflict(
                f"{show_path(entry.path)} {since}, so it was not overwritten. Read it, merge your change and "
                "save again; or append to it, which never conflicts"
            )

    def _is_informed(self, entry: Entry) -> bool:
        if entry.path in self._seen:
            seen = self._seen[entry.path]
            is_same = (
                is_held_seq(seen)
                and entry.blob is not None
                and self._held_content.get(entry.path) == entry.blob
            )
            return seen == entry.seq or is_same
        # A newer change by the same actor was made by another run of it.
        return not self._strict or (entry.sole_author == self._actor and entry.seq <= self._started)


def _joined(spans: list[range]) -> list[range]:
    joined: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined
