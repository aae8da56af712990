"""An actor's net effect on one file: many saves, with others' saves between them, as one before and after."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from sharedosfs.gateway.authorship import lineage
from sharedosfs.gateway.authorship.versions import Contents, NotKept, Reverted
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Engine
from sharedosfs.store.records import Change, Operation
from sharedosfs.store.reviews import Effect, Version


class Track:
    """One file, from just before a change of interest until now."""

    def __init__(
        self, engine: Engine, catalog: Catalog, first: Change, contents: Contents | None = None
    ) -> None:
        self.base = lineage.previous(catalog, first)
        if self.base and self.base.ends_path and lineage.is_rename(catalog, self.base):
            first, self.base = self.base, lineage.previous(catalog, self.base)
        self.changes = list(lineage.forwards(catalog, first))
        self.current = Version.after(self.changes[-1])
        #: Whether `revert` has needed the versions in between.
        self.needs_every_step = False
        self.contents = contents or Contents(
            engine, [self.base, *self.changes] if self.base else self.changes
        )

    def revert(
        self, effect: Effect, state: Version | None, after: Change, until: Change | None = None
    ) -> Reverted:
        """Take out of `state` an effect that ended with the change `after`. Raises NotKept.

        A line that was removed, and another that was added beside it, look like one that was rewritten. To
        tell them apart, on a conflict the effect is carried through the changes before `until`, one by one.
        """
        direct = self.contents.revert(effect, state)
        if not direct.clashes:
            return direct
        overlapped = False
        steps = [c for c in self.changes if after.seq < c.seq and (until is None or c.seq < until.seq)]
        for version in [*(Version.after(step) for step in steps if step.blob), state]:
            reverted = self.contents.revert(effect, version)
            if reverted.conflict:
                return direct
            effect, overlapped = Effect(reverted.version, version), overlapped or reverted.overlapped
        self.needs_every_step = True
        return Reverted(effect.before, overlapped=overlapped)


def tracks_of(engine: Engine, catalog: Catalog, changes: Iterable[Change]) -> Iterator[Track]:
    """One for each file that these changes touched, from the first of them on."""
    covered: set[int] = set()
    for change in sorted(changes, key=lambda change: change.seq):
        if change.seq not in covered:
            track = Track(engine, catalog, change)
            covered.update(each.seq for each in track.changes)
            yield track


@dataclass
class NetChange:
    #: `after` is the actor's last version, and `before` is that version without the actor's work.
    effect: Effect
    revisions: list[Change]
    #: Whether there was no file before the first of them.
    is_new: bool


def net_changes(
    track: Track,
    own: Container[int],
    *,
    may_be_taken_back: Container[int] = (),
    rest_of: Callable[[Change], Effect | None] = lambda _: None,
) -> list[NetChange]:
    """What the changes whose `seq` is in `own` add up to, which is nearly always one net change.

    It is split where someone rewrote the actor's lines and the actor then went on; and where they only
    removed some, if that `may_be_taken_back` or a restore may have done so.
    `rest_of` gives what is left of one that was decided in part.
    """
    found: list[NetChange] = []
    state = track.base and Version.after(track.base)
    last_restore = max((each.seq for each in track.changes if each.operation == Operation.RESTORE), default=0)
    keep_apart = False
    for (is_own, rest), group in groupby(
        track.changes, lambda change: (True, rest_of(change)) if change.seq in own else (False, None)
    ):
        run = list(group)
        earlier, state = state, Version.after(run[-1])
        if not is_own:
            keep_apart = run[-1].seq < last_restore or any(each.seq in may_be_taken_back for each in run)
            continue
        last = found[-1] if found else None
        if rest and last and rest_of(last.revisions[-1]) == rest:
            last.revisions += run
        elif rest:
            found.append(NetChange(rest, run, is_new=earlier is None))
        elif last and (joined := _join(track, last, Effect(earlier, state), run[0], keep_apart)):
            track.contents.discard(last.effect.before, unless=joined.before)
            last.effect = joined
            last.revisions += run
        else:
            found.append(NetChange(Effect(earlier, state), run, is_new=earlier is None))
        keep_apart = False
    return found


def _join(track: Track, change: NetChange, step: Effect, first: Change, keep_apart: bool) -> Effect | None:
    """The change, followed by the actor's next run of saves, from `first` on. None if they must stay two."""
    earlier, later = step.before, step.after
    if change.effect.after == earlier:
        return Effect(change.effect.before, later)
    try:
        reverted = track.revert(change.effect, earlier, change.revisions[-1], first)
    except NotKept:
        return None
    before, after = change.effect.before, change.effect.after
    is_renamed_again = before and after and earlier and len({before.path, after.path, earlier.path}) == 3
    if reverted.conflict or (keep_apart and (reverted.overlapped or is_renamed_again)):
        return None
    return Effect(reverted.version, later)
