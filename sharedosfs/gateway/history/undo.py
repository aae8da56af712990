"""Taking back what one actor did since a time."""

from sharedosfs.gateway import barriers
from sharedosfs.gateway.commit.claims import reservations
from sharedosfs.gateway.commit.preservation import keep_for_undo
from sharedosfs.gateway.past import may_read_revision
from sharedosfs.gateway.results import Undone
from sharedosfs.gateway.revert.restores import Plan, Reversal, drop_impossible, put_back, summary
from sharedosfs.gateway.revert.rewrites import Rewrite
from sharedosfs.gateway.revert.undo_merge import NOT_KEPT, UndoMerger
from sharedosfs.gateway.session.needs import RESTORE, restore_needs
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.access import Access
from sharedosfs.policy.paths import StorePath, format_path, is_within
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.held.overlay import Overlay
from sharedosfs.store.records import FOLDER, Change, Operation

_NO_STEP = Reversal(None, None)
_MERGE_HINT = "; `undo --merge` takes out the actor's lines and keeps the rest"


def undo(
    session: Session,
    by: str,
    since_ms: int,
    path: StorePath = (),
    *,
    dry_run: bool = False,
    merge: bool = False,
) -> Undone:
    """Take back what an actor did, in one commit.

    A file that others have changed since is left and reported, or with `merge` loses only the actor's lines.
    """
    barriers.catch_up_below(session, path)
    call, access = session.call_below(RESTORE, path)
    with call:
        call.extra = {"undo": by, "dryRun": dry_run}
        plan = _Plan(by, since_ms * 10**6, session.held.overlay)
        with session.store.read() as catalog:
            plan.choose_states(catalog, path, access, reservations(session, catalog))
            if merge:
                plan.merge_entangled(UndoMerger(session, catalog, access, path, plan.undone))
        if not dry_run:
            keep_for_undo(session, [step.now for step in plan.steps.values() if step.now])
        with session.read() as catalog:
            plan.find_content(session, catalog)
            drop_impossible(session, catalog, plan.steps, plan.skipped)
            plan.keep_what_cannot_move_back()
            drop_impossible(session, catalog, plan.steps, plan.skipped)
        if not dry_run:
            put_back(session, call, plan.steps, path, merged=plan.merged)
    return plan.summary().done_by(call)


class _Plan:
    def __init__(self, by: str, since_ns: int, held: Overlay) -> None:
        self._held = held
        self._by = by
        self._since_ns = since_ns
        self.steps: Plan = {}
        self.skipped: dict[StorePath, str] = {}
        self.undone: list[Change] = []
        #: The paths at which someone else has written since the actor did.
        self._entangled: list[StorePath] = []
        self.merged: list[Rewrite] = []
        #: Where each file that the actor moved was before, by id.
        self._homes: dict[str, StorePath] = {}

    def choose_states(
        self, catalog: Catalog, below: StorePath, access: Access, reserved: dict[StorePath, str]
    ) -> None:
        touched, made = set(), set()
        self.undone = list(filter(self._is_undone, catalog.changes_since(self._since_ns)))[::-1]
        for change in self.undone:
            touched.add(change.path)
            if change.operation == Operation.CREATE:
                made.add(change.id)
            elif change.operation == Operation.MOVE_OUT and change.id not in made:
                self._homes.setdefault(change.id, change.path)
        for path in sorted(touched):
            allowed = all(access.at(path).allows(need.action) for need in restore_needs(path))
            if not (allowed and len(path) > 1 and is_within(path, below)):
                continue
            history = catalog.history(path)
            last = next(history)
            if self._held.has(path):
                self.skipped[path] = "a change of yours waits there for review"
            elif last.author != self._by:
                self.skipped[path] = f"{last.author} has changed it since"
                self._note_entangled(path, last)
            elif path in reserved:
                self.skipped[path] = f"{reserved[path]} has it open for writing; revoke that grant first"
            else:
                earlier = next((change for change in history if not self._is_undone(change)), None)
                step = Reversal(
                    catalog.entry(path), None if earlier is None or earlier.ends_path else earlier
                )
                if not step.changes_nothing:
                    self.steps[path] = step
                if earlier and any(map(self._is_undone, history)):
                    self.skipped[path] = (
                        f"only its last changes were undone, as {earlier.author} wrote in between"
                    )
                    self._note_entangled(path, last)

    def _note_entangled(self, path: StorePath, last: Change) -> None:
        if last.kind != FOLDER:
            self._entangled.append(path)
            self.skipped[path] += _MERGE_HINT

    def merge_entangled(self, merger: UndoMerger) -> None:
        for path in self._entangled:
            self.skipped[path] = self.skipped[path].removesuffix(_MERGE_HINT)
        entangled = set(self._entangled)
        for merging in merger.plan(self._entangled):
            if merging.obstacle:
                for path in merging.paths & entangled:
                    self.skipped[path] += f"; {merging.obstacle}"
                continue
            self.merged += merging.rewrites
            for path in merging.paths:
                self.steps.pop(path, None)
                self.skipped.pop(path, None)

    def summary(self) -> Undone:
        plain = summary(self.steps, self.skipped)
        restored = {format_path(each.wanted.path) for each in self.merged if each.wanted}
        removed = {format_path(each.now.path) for each in self.merged if each.now} - restored
        return plain._replace(
            restored=[*plain.restored, *sorted(restored)], removed=[*plain.removed, *sorted(removed)]
        )

    def find_content(self, session: Session, catalog: Catalog) -> None:
        """Give each step its content. Without history, that is kept only where the file ended."""
        for path, (entry, wanted) in list(self.steps.items()):
            if wanted is None or wanted.kind == FOLDER:
                continue
            last = _last_state(catalog, wanted)
            # One that is still there gets its content kept before it is removed.
            movable = last.path != path and self.steps.get(last.path, _NO_STEP).now is not None
            written_in_place = last.path == path and entry is not None and entry.seq == last.seq
            is_kept = wanted.blob or ((last.blob or movable) and not written_in_place)
            if is_kept and may_read_revision(session, catalog, last):
                self.steps[path] = Reversal(entry, wanted._replace(blob=last.blob, size=last.size))
            else:
                del self.steps[path]
                self.skipped[path] = NOT_KEPT

    def keep_what_cannot_move_back(self) -> None:
        """Leave a moved file where it is if it cannot return, or it would be at neither name."""
        for path, (entry, wanted) in list(self.steps.items()):
            home = self._homes.get(entry.id) if entry and entry.kind != FOLDER and not wanted else None
            if home not in (None, path) and not self.steps.get(home or (), _NO_STEP).wanted:
                del self.steps[path]
                self.skipped[path] = "it was moved here from a place that cannot be restored"

    def _is_undone(self, change: Change) -> bool:
        return (
            change.author == self._by
            and change.time_ns >= self._since_ns
            and change.operation != Operation.TOUCH
        )


def _last_state(catalog: Catalog, state: Change) -> Change:
    """Follow a file through writes and moves, until its content was kept or it ended."""
    while state.blob is None:
        following = catalog.change_after(state)
        if following is None or following.operation in (Operation.DELETE, Operation.MOVE_IN):
            break
        # A move's second half is the next change in the feed.
        state = catalog.change(following.seq + 1) if following.ends_path else following
    return state
