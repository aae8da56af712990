"""Reading the audit log, as SharedOS events or as lines for a person."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from sharedosfs.policy.access import NAMESPACE_ID
from sharedosfs.policy.actions import NAMESPACE
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.grants import Resource
from sharedosfs.policy.paths import StorePath, fold_name, format_path, is_within, printable
from sharedosfs.policy.times import format_instant, show_instant
from sharedosfs.policy.tool_names import PROBED_NAMES, is_temporary, originals_of
from sharedosfs.policy.wire import present, resource_to_json
from sharedosfs.store import audit
from sharedosfs.store.held.held_files import FIRST_REVISION
from sharedosfs.store.store import Store

_PAGE = 4096
_FILES_NAMED = 3
_DECISION = "authorization.checked"
_DISCLOSED = "content.disclosed"
_RESULTS = _RESOURCE_RESULT, _TOOL_RESULT = "resource.invoked", "tool.invoked"


class Logged(NamedTuple):
    """One stored record. An operation's record is two events: its decision, then its result."""

    link: audit.Link
    #: The files that were asked about, if the record is only of interest for having disclosed them.
    disclosed: tuple[StorePath, ...] = ()

    def events(self) -> list[dict[str, Any]]:
        seq, previous, digest, record = self.link
        extra = present(**record.extra or {})
        tool, operation = extra.pop("tool", None), extra.pop("operationId", None)
        kind = extra.pop("type", None) or (_TOOL_RESULT if tool else _RESOURCE_RESULT)
        metadata = present(
            fileId=record.file_id, revision=record.revision, pid=record.pid, command=record.command
        )
        metadata |= {**extra, "seq": seq, "prev": previous.hex(), "hash": digest.hex()}
        resource = None if record.path is None else resource_to_json(Resource(NAMESPACE, record.path, OWNER))

        def event(kind: str, outcome: str, **fields: object) -> dict[str, Any]:
            return present(
                version="1",
                type=kind,
                outcome=outcome,
                at=format_instant(record.time_ms),
                traceId=record.trace_id,
                namespaceId=NAMESPACE_ID,
                actor=_address(record.actor),
                authority=_address(record.authority or str(OWNER)),
                owner=OWNER.to_json(),
                purpose=record.purpose,
                resource=resource,
                action=record.action,
                grantId=record.grant_id,
                **fields,
            )

        is_lookup, events = bool(extra.get("lookup")), []
        # A write through an open file was decided, and logged, when the file was opened.
        if not extra.get("decided") and record.action:
            # A call that a grant allowed can still end in a denial, by a rule of the filesystem.
            refused = record.outcome == "denied" and record.grant_id is None
            decision = event(
                _DECISION,
                "denied" if refused else "allowed",
                operationId=operation,
                reason=record.reason if refused else None,
                metadata={**metadata, "consumed": not is_lookup},
            )
            events.append(decision)
        if not record.action or not (is_lookup or record.outcome == "allowed"):
            operation = operation or (f"{record.trace_id}-{seq}" if kind in _RESULTS else None)
            fields = {"operationId": operation, "tool": tool, "reason": record.reason, "metadata": metadata}
            events.append(event(kind, record.outcome, **fields))
        for path in self.disclosed:
            file = resource_to_json(Resource(NAMESPACE, path, OWNER))
            events.append(
                event(_DISCLOSED, record.outcome, operationId=operation, metadata=metadata)
                | {"resource": file}
            )
        return events

    @property
    def what(self) -> str:
        """The action, or else the kind of event."""
        extra = self.link.record.extra or {}
        if extra.get("lookup"):
            return "lookup"
        if "to" in extra and self.link.record.outcome != "allowed":
            return "rename"
        return self.link.record.action or extra.get("type") or extra.get("tool") or "-"

    @property
    def remarks(self) -> str:
        record = self.link.record
        extra = record.extra or {}
        notes = [
            record.reason,
            extra.get("held") and "held",
            self.what == "rename" and f"from {extra['from']}",
            "host" in extra and f"host {extra['host']}",
            0 < (record.revision or 0) < FIRST_REVISION and f"revision {record.revision}",
            extra.get("count", 1) != 1 and f"{extra['count']} times",
            "subject" in extra and f"grant {record.grant_id} for {extra['subject']}",
            "changeId" in extra and f"change {extra['changeId']} by {extra['changeAuthor']}",
            "ruleId" in extra and f"rule {extra['ruleId']}: {extra['rule']} {extra['selector']}",
            _disclosure_note(self.disclosed or audit.disclosed_by(extra)),
            extra.get("tool") or record.command,
        ]
        return ", ".join(str(note) for note in notes if note)

    def to_text(self) -> str:
        record, remarks = self.link.record, self.remarks
        path = "" if record.path is None else format_path(record.path)
        time = show_instant(format_instant(record.time_ms))
        line = f"{time} {record.actor} {record.outcome} {self.what} {path}"
        return printable(line + (f" ({remarks})" if remarks else ""))


def _disclosure_note(files: Sequence[StorePath]) -> str:
    more = f" and {len(files) - _FILES_NAMED:,} more" if len(files) > _FILES_NAMED else ""
    return f"disclosed {', '.join(map(format_path, files[:_FILES_NAMED]))}{more}" if files else ""


def routine_probe(denial: audit.Record) -> str | None:
    """What a tool was looking for, if this denial is one that tools cause wherever they go."""
    name = denial.path[-1] if denial.path else ""
    if (denial.extra or {}).get("lookup") and fold_name(name) in PROBED_NAMES:
        return name
    # A swap file's name shows that an editor was opened on the hidden file.
    return "temporary names" if is_temporary(name) and not originals_of(fold_name(name)) else None


class Probes:
    """Gathers the denials that tools cause wherever they go, so that a real attempt stands out."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {}

    def take(self, logged: Logged) -> bool:
        """Whether this is such a denial."""
        record = logged.link.record
        if probe := routine_probe(record):
            self._counts.setdefault(record.actor, Counter())[probe] += (record.extra or {}).get("count", 1)
        return probe is not None

    def summaries(self) -> list[str]:
        """One line for each actor, of what has been taken since the last call."""
        taken, self._counts = self._counts, {}
        return [
            printable(
                f"{actor} denied {counts.total():,} routine probes by tools: "
                + ", ".join(f"{name} ({count:,})" for name, count in counts.most_common())
            )
            for actor, counts in taken.items()
        ]


class Log:
    """The records that pass some filters. Call `more` again to follow them."""

    def __init__(
        self,
        store: Store,
        *,
        actor: Address | None = None,
        path: StorePath | None = None,
        denied: bool = False,
        since_ms: int = 0,
    ) -> None:
        self._store = store
        self._wanted = audit.Filter(str(actor) if actor else None, path, denied, since_ms)
        self._cursor = 0

    def more(self) -> Iterator[Logged]:
        """Oldest first. No transaction stays open while the caller waits, as it may on a pager."""
        self._store.store_spooled_audit()
        while True:
            with self._store.read() as catalog:
                page = list(islice(audit.search(catalog.reader, self._wanted, self._cursor), _PAGE))
                self._cursor = page[-1].seq if len(page) == _PAGE else audit.head(catalog.reader)[0]
            yield from map(self._logged, page)
            if len(page) < _PAGE:
                return

    def _logged(self, link: audit.Link) -> Logged:
        path, record = self._wanted.path, link.record
        if not path or (record.path is not None and is_within(record.path, path)):
            return Logged(link)
        return Logged(link, tuple(each for each in audit.disclosed_by(record.extra) if is_within(each, path)))


def events(store: Store, **filters: Any) -> list[dict[str, Any]]:
    """Every event of the records that pass `Log`'s filters."""
    return [event for logged in Log(store, **filters).more() for event in logged.events()]


def verify(store: Store) -> dict[str, Any]:
    """The length and head of the chain. Raises Damaged if a record was changed or removed."""
    store.store_spooled_audit()
    with store.read() as catalog:
        seq, digest = audit.verify(catalog.reader)
    return {"records": seq, "hash": digest.hex()}


def _address(text: str) -> dict[str, str]:
    kind, _, name = text.partition(":")
    return Address(kind, name).to_json()
