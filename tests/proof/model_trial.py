"""One example: each step goes to the model and to the mounts, and then all that both hold is compared."""

import itertools
from collections import Counter
from contextlib import nullcontext

from sharedosfs.gateway import barriers
from sharedosfs.gateway.ops import writes
from sharedosfs.policy.paths import format_path, parse_path
from sharedosfs.store import audit
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.records import FOLDER
from sharedosfs.store.store import Store
from tests.proof.model_calls import Model
from tests.proof.model_grants import within
from tests.proof.model_state import HOLDER, OWNER, Kept, OneOf, Refused, Unspecified
from tests.proof.sequences import Mismatch, compare, outcome

#: Steps spell paths from here. Each example has a real folder of its own in its place.
TOP = "Memory/top"
# A mount that has the old file open answers these from it until its kernel has dropped the name.
_BY_NAME_ALONE = ("stat", "xattrs", "access", "truncate")
_numbers = itertools.count()


class Trial:
    def __init__(self, real):
        self.real = real
        self.top = f"Memory/top{next(_numbers)}"
        self.model = Model(self.top)
        self.steps = []
        self.results = Counter()
        self._ids, self._contents = {}, {}
        self._logged, self._foreseen = Counter(), Counter()
        self.has_plain_files = self.store.roots["Memory"].folder is not None
        writes.make_folder(real.world.owner, parse_path(self.top))
        self._skip_earlier_audit()

    @property
    def store(self):
        return self.real.world.store

    def _skip_earlier_audit(self):
        with self.store.read() as catalog:
            self._audited = audit.head(catalog.reader)[0]

    def step(self, call, *arguments):
        """Whether the step was made: the model declines those that make no sense here."""
        if call.startswith("outside") and not self.has_plain_files:
            return False
        if call == "restore_backup" and not self.model.handles:
            self._check_recovery_and_audit()
        self.steps.append((call, *_respelled(arguments, self.top, TOP)))
        self.model.events.clear()
        folders, hidden = self.model.folders(), self.model.hidden_by_rules()
        if call in _BY_NAME_ALONE and self.model.holds_replaced_file(arguments[0]):
            self._settle()
            self.real.wait_for_names_to_drop()
        try:
            expected = getattr(self.model, call)(*arguments)
        except Refused as refusal:
            expected = OneOf(refusal.args)
        except Unspecified:
            self.steps.pop()
            return False
        if self.model.grants.rules:
            self.model.note_lapses()
        self._foreseen.update(self.model.events)
        found = outcome(getattr(self.real, call), *arguments)
        compare(self.steps[-1], found, expected)
        self._check_upkeep(call)
        if hidden != self.model.hidden_by_rules():
            self._settle()
        if (folders, hidden) != (self.model.folders(), self.model.hidden_by_rules()):
            self.real.wait_for_names_to_drop()
        self.results[call, found if isinstance(found, str) else "ok"] += 1
        return True

    def _check_upkeep(self, call):
        if call == "restore_backup":
            self._skip_earlier_audit()
        if call in ("gc", "purge", "restore_backup"):
            self._check_history(self.store)
        if call == "back_up":
            with Store.open(self.real.backup) as backup:
                self._check_files(backup)
                self._check_history(backup)

    def _settle(self):
        barriers.wait_for_saves(self.real.world.owner, parse_path(self.top), EVERYTHING)

    def check(self):
        self._settle()
        # A change commits in the catalog first; its writer holds the lock until the plain file has it too.
        with self.store.engine.tree.locked() if self.has_plain_files else nullcontext():
            self._check_files(self.store)
        self._take_in_audit()
        self._check_logged("changed")

    def finish(self):
        for slot in list(self.model.handles):
            self.step("close", slot)
        for path in list(self.model.held):
            self.step("reject", path)
        self.step("waiting")
        self._check_recovery_and_audit()
        self._check_history(self.store)
        writes.delete(self.real.world.owner, parse_path(self.top), recursive=True)

    def _check_recovery_and_audit(self):
        self.check()
        self._check_rescued()
        self.real.flush_audit()
        self.check()
        self._check_logged("denied", "allowed", "hidden")

    def _check_files(self, store):
        folder = store.roots["Memory"].folder
        with store.read() as catalog:
            entries = {format_path(each.path): each for each in catalog.walk(parse_path(self.top))}
        wanted = {path: each for path, each in self.model.entries.items() if path.startswith(f"{self.top}/")}
        compare("the paths in the store", sorted(entries.keys() - {self.top}), sorted(wanted))
        for path, modelled in wanted.items():
            entry = entries[path]
            compare(f"whether {path} is a folder", entry.kind == FOLDER, modelled.content is None)
            if entry.kind != FOLDER:
                found = (self._content(store, entry), entry.revision, entry.author, entry.id)
                known_id = self._ids.setdefault(modelled.identity, entry.id)
                compare(path, found, (modelled.content, modelled.revision, modelled.author, known_id))
                if folder:
                    plain = outcome((folder / path.removeprefix("Memory/")).read_bytes)
                    compare(f"the plain {path}", plain, modelled.content)
        compare("the number of ids", len({each.id for each in entries.values()}), len(entries))

    def _content(self, store, entry):
        if (store, entry.seq) not in self._contents:
            self._contents[store, entry.seq] = store.read_bytes(entry)
        return self._contents[store, entry.seq]

    def _check_history(self, store):
        """Every revision's content is there or gone, as the model has it."""
        for (path, number), revision in self.model.history.items():
            if revision.content is None:
                continue
            with store.read() as catalog:
                change = catalog.revision(parse_path(path), number)
            found = change.blob and blobs.Blob(store.engine, change.blob).read(0, change.size)
            expected = {
                Kept.YES: revision.content,
                Kept.NO: None,
                Kept.PERHAPS: OneOf([revision.content, None]),
            }
            compare(f"revision {number} of {path}", found, expected[revision.kept])

    def _check_rescued(self):
        found = Counter(each for each in self.real.world.recoverable() if each[0].startswith(f"{self.top}/"))
        compare("the refused saves that recovery lacks", Counter(self.model.rescued) - found, Counter())
        compare("what recovery holds besides", found - Counter(self.model.rescued), Counter())

    def _take_in_audit(self):
        """Nothing may be logged that the model did not foresee."""
        labels = {grant_id: label for label, grant_id in self.real.grant_ids.items()}
        with self.store.read() as catalog:
            links = list(audit.search(catalog.reader, audit.Filter(), self._audited))
        for link in links:
            self._audited, record = link.seq, link.record
            if events := _events(record, labels):
                actor, _, action, path, _ = events[0]
                excused = self._foreseen[actor, "optional", action, path, None]
                if within(path, self.top) and not (excused or any(map(self._foreseen.get, events))):
                    raise Mismatch(f"the audit log, which has an event too many: {events[0]} {record}")
                self._logged.update(events)

    def _check_logged(self, *kinds):
        """A refused lookup is logged once for all its repeats; all else once for each time."""
        missing = [
            event
            for event, times in self._foreseen.items()
            if event[1] in kinds and self._logged[event] < (1 if event[1] == "hidden" else times)
        ]
        compare("the events that the audit log lacks", missing, [])


def _events(record, labels):
    """The model's events that one record can stand for."""
    extra, path, grant = record.extra or {}, format_path(record.path or ()), labels.get(record.grant_id)
    if "type" in extra:
        return [(OWNER, "changed", extra["type"], path, grant)] if grant is not None else []
    if record.actor in (OWNER, HOLDER) or (extra.get("lookup") and record.outcome != "denied"):
        return []
    # The kernel may ask about a name that it has cached and that has gone since.
    if record.reason == "not_found":
        return []
    what = (record.action, path)
    if record.outcome == "denied":
        return [(record.actor, "hidden" if extra.get("lookup") else "denied", *what, None)]
    events = [(record.actor, "changed", *what, record.revision)] if record.outcome == "succeeded" else []
    if not extra.get("decided"):
        events += [(record.actor, "allowed", *what, detail) for detail in (grant, None)]
    return events or [(record.actor, "failed", *what, None)]


def _respelled(value, old, new):
    if isinstance(value, tuple):
        return tuple(_respelled(each, old, new) for each in value)
    return value.replace(old, new) if isinstance(value, str) else value


def replay(real, steps):
    trial = Trial(real)
    try:
        for step in steps:
            trial.step(*_respelled(step, TOP, trial.top))
            trial.check()
        trial.finish()
    finally:
        real.end_example()
