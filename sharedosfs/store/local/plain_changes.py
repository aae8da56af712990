"""Changing the plain folders: a commit's steps at once, and a large commit's in short turns after it."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from sharedosfs.errors import Busy, Conflict, SharedOSError
from sharedosfs.platform.files import sync_disk
from sharedosfs.policy.addresses import EXTERNAL
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content.drafts import Drafts
from sharedosfs.store.engine import EVERYTHING, DraftFile, Engine, LaterSteps, Reader, Step, Writer
from sharedosfs.store.local.backlog import DONE, FAILED, Journal, path_of
from sharedosfs.store.local.plain import PlainFolders, Stamp
from sharedosfs.store.local.steps import Steps
from sharedosfs.store.local.tables import LmdbWriter
from sharedosfs.store.local.tree import PlainTree
from sharedosfs.store.records import Entry
from sharedosfs.store.settings import Settings
from sharedosfs.store.transaction import transacting

_TURN_SECONDS, _STEPS_A_TURN = 0.008, 200


class ChangingTree(PlainTree):
    def __init__(
        self,
        engine: Engine,
        plain: PlainFolders,
        settings: Settings,
        lock: Callable[[], AbstractContextManager[object]],
        lock_if_free: Callable[[], AbstractContextManager[bool]],
        steps: Steps,
        drafts: Path,
    ) -> None:
        super().__init__(engine, plain, settings, lock)
        self._lock_if_free = lock_if_free
        self._steps = steps
        self._backlog = plain.backlog
        self._drafts = Drafts(drafts)

    def locked_if_free(self) -> AbstractContextManager[bool]:
        return self._lock_if_free()

    def open(self, entry: Entry, *, write: bool = False) -> int | None:
        descriptor = super().open(entry, write=write)
        if descriptor is None and entry.blob is None and self.catch_up([entry.path]):
            descriptor = super().open(entry, write=write)
        # Writing in place would change its other hard links too, such as a backup's.
        if write and descriptor is not None and os.fstat(descriptor).st_nlink > 1:
            os.close(descriptor)
            return None
        return descriptor

    def open_draft(self, name: str) -> int | None:
        draft = self._drafts.reopen(name)
        return draft.descriptor if draft else None

    def prepare_draft(self, draft: DraftFile, path: StorePath) -> None:
        self._steps.prepare_draft(draft, path)

    def plan(self, step: Step, delay_ns: int = 0) -> Step:
        for root in {entry.path[0] for entry in (step.before, step.after) if entry}:
            self.check_online(root)
        return self._steps.plan(step, delay_ns)

    def check_steps(self, reader: Reader, steps: Sequence[Step]) -> None:
        """Just before their commit."""
        self._steps.check_room(steps)
        lagging = self._backlog.lagging(reader, self._plain.is_folder)
        for step in steps if lagging else ():
            if path_of(step) in lagging:
                raise Busy(f"{show_path(path_of(step))} is part of a large change; try again")

    def apply(self, steps: Iterable[Step], *, durable: bool, replaying: bool) -> dict[int, Exception]:
        """Under the lock. Returns the failures, by the steps' places."""
        stamps: list[tuple[Entry, Stamp]] = []
        failures: dict[int, Exception] = {}
        for number, step in enumerate(steps):
            try:
                if (stamp := self._steps.apply(step, durable=durable, replaying=replaying)) and step.after:
                    stamps.append((step.after, stamp))
            except (OSError, SharedOSError) as error:
                failures[number] = error
        if stamps:
            with transacting(self._engine, str(EXTERNAL), plain_is_done=True) as transaction:
                for planned, stamp in stamps:
                    if (entry := transaction.entry(planned.path)) and entry.revision == planned.revision:
                        transaction.restamp(entry._replace(stamp=stamp))
        return failures

    def later(self, steps: Sequence[Step], journal: str, *, durable: bool) -> LaterSteps:
        if any(step.before and step.before.path != path_of(step) for step in steps):
            return _StepsAtOnce(steps)
        self._steps.check_room(steps)
        written = Journal.write(self._drafts.folder / journal, steps)
        if durable:
            # The journal and the drafts, so that a power cut after the commit leaves it whole.
            sync_disk(self._drafts.folder)
        return _JournalledSteps(self, journal, written, durable)

    def catch_up(self, paths: Sequence[StorePath]) -> bool:
        with self._engine.read() as reader:
            names = self._backlog.names(reader)
        found = False
        for name in names:
            journal = self._backlog.journal(name)
            if not journal.exists() or self._drafts.is_abandoned(name.partition("/")[0]):
                found = True
                self.finish(name, journal, durable=True)
            elif numbers := journal.in_the_way_of(paths):
                found = True
                self._apply_in_turns(journal, numbers)
        return found

    def add_journal(self, writer: Writer, name: str, journal: Journal) -> None:
        self._backlog.add(writer, name, journal)

    def finish(self, name: str, journal: Journal, durable: bool) -> list[StorePath]:
        """Apply all that is left of a journal, and forget it. Returns where that failed."""
        self._apply_in_turns(journal, journal.in_the_way_of([()]))
        for root in journal.roots & self._plain.roots.keys() if durable else ():
            with suppress(FileNotFoundError):
                sync_disk(self._plain.roots[root])
        failed = journal.failed()
        with self._engine.write(durable=durable) as writer:
            self._backlog.remove(writer, name)
        if failed:
            # The plain files are the truth. What the commit wrote stays in history.
            self.notice((), EVERYTHING)
        return failed

    def _apply_in_turns(self, journal: Journal, numbers: list[int]) -> None:
        waiting = numbers[::-1]
        while waiting:
            with self.locked():
                self._take_turn(journal, waiting)

    def _take_turn(self, journal: Journal, waiting: list[int]) -> None:
        states, end = bytearray(journal.states()), time.monotonic() + _TURN_SECONDS
        begun: list[int] = []

        def steps() -> Iterable[Step]:
            while waiting and len(begun) < _STEPS_A_TURN and (not begun or time.monotonic() < end):
                if not states[number := waiting.pop()]:
                    begun.append(number)
                    yield journal.step(number)

        failures = self.apply(steps(), durable=False, replaying=True)
        for place, number in enumerate(begun):
            states[number] = FAILED if place in failures else DONE
        if begun:
            journal.note(states)


class _StepsAtOnce(LaterSteps):
    """A move takes all below it along, so no reservation of single paths would cover it."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps

    def commit_with(self, writer: Writer) -> None:
        assert isinstance(writer, LmdbWriter)
        writer.steps += self._steps


class _JournalledSteps(LaterSteps):
    def __init__(self, tree: ChangingTree, name: str, journal: Journal, durable: bool) -> None:
        self._durable = durable
        self._tree = tree
        self._name = name
        self._journal = journal

    def commit_with(self, writer: Writer) -> None:
        self._tree.add_journal(writer, self._name, self._journal)

    def apply(self) -> None:
        try:
            failed = self._tree.finish(self._name, self._journal, self._durable)
        except KeyboardInterrupt:
            # The commit stands, and the drafts are about to be removed.
            self._tree.finish(self._name, self._journal, self._durable)
            raise
        if failed:
            raise Conflict(
                f"the real {show_path(failed[0])} could not be changed, or was changed outside the store at "
                f"the same moment ({len(failed)} in all); the rest was done, see `mountctl log`"
            )
