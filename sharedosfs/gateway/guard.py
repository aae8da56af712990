"""Refusing saves made without having seen what they would overwrite."""

from sharedosfs.errors import Conflict, InvalidInput
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.records import FILE, Entry

GUARDS = ("stale", "strict", "off")
_NEVER_CURRENT = -1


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

    def saw(self, entry: Entry) -> None:
        self._seen[entry.path] = entry.seq

    def forget(self, path: StorePath) -> None:
        self._seen.pop(path, None)

    def carry(self, before: Entry, after: Entry) -> None:
        """The session's own append or move leaves it as well, or as ill, informed as it was."""
        informed, known = self._is_informed(before), before.path in self._seen
        self.forget(before.path)
        if known or (informed and self._strict):
            self._seen[after.path] = after.seq if informed else _NEVER_CURRENT
        else:
            self.forget(after.path)

    def check(self, entry: Entry) -> None:
        if self.is_on and entry.versioned and entry.kind == FILE and not self._is_informed(entry):
            since = (
                "has changed since you read it"
                if entry.path in self._seen
                else "holds work you have not read"
            )
            raise Conflict(
                f"{show_path(entry.path)} {since}, so it was not overwritten. Read it, merge your change and "
                "save again; or append to it, which never conflicts"
            )

    def _is_informed(self, entry: Entry) -> bool:
        if entry.path in self._seen:
            return self._seen[entry.path] == entry.seq
        # A newer change by the same actor was made by another run of it.
        return not self._strict or (entry.sole_author == self._actor and entry.seq <= self._started)
