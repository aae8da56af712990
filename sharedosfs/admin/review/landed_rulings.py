"""Working out what a verdict on landed changes does to their files."""

from collections.abc import Callable, Sequence

from sharedosfs.admin.review.decision_commit import Recording, Ruling
from sharedosfs.admin.review.descriptions import NO_HISTORY, PURGED, kind_of, landed_clashes
from sharedosfs.admin.review.landed import (
    FileChange,
    FolderWrites,
    Landed,
    LandedChanges,
    make_id,
)
from sharedosfs.admin.review.queue import implied_folders
from sharedosfs.admin.review.results import SkippedInfo
from sharedosfs.admin.review.terms import ReviewConflict, Terms, split_by_hunks
from sharedosfs.errors import InvalidInput, SharedOSError
from sharedosfs.gateway.authorship.net_changes import Track
from sharedosfs.gateway.authorship.versions import Contents, NotKept, Reverted
from sharedosfs.gateway.revert.rewrites import Rewrite, obstacles
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import folders_above, format_path, show_path
from sharedosfs.store.agent_words import unshown
from sharedosfs.store.records import FILE, Operation
from sharedosfs.store.reviews import Decision, Effect, StatusChange, Verdict, key_of
from sharedosfs.text.changes.merge import Clash


class LandedRulings:
    def __init__(self, session: Session, landed: LandedChanges, terms: Terms, *, is_by_id: bool) -> None:
        self._session = session
        self._landed = landed
        self._terms = terms
        self._is_by_id = is_by_id
        self._rewrites: dict[Track, Rewrite] = {}
        self._rulings: dict[Landed, Ruling] = {}
        #: Files whose making is being rejected. Each goes when no line of anyone is left in it.
        self._unmade: set[Track] = set()
        self.skipped: list[SkippedInfo] = []

    @property
    def rulings(self) -> list[Ruling]:
        """Oldest change first."""
        order = sorted(self._rulings, key=lambda change: change.revisions[-1].seq)
        return [self._rulings[change] for change in order]

    @property
    def rewrites(self) -> list[Rewrite]:
        return list(self._rewrites.values())

    def rule_on(
        self, chosen: Sequence[Landed], takes: Callable[[FileChange], bool], recording: Recording
    ) -> None:
        """Newest first, so that each change is taken out of the file as its author left it."""
        folders = implied_folders(self._landed, self._landed.shown())
        unseen = [] if self._is_by_id else self._covered_up(chosen, takes)
        for change in sorted([*chosen, *unseen], key=lambda change: -change.revisions[-1].seq):
            if isinstance(change, FolderWrites):
                self._rule_on_writes(change)
            else:
                self._rule_on_file(change, is_shown=change.has_effect)
                change.track.contents.release()
        above = {(change.author, path) for change in self._whole() for path in folders_above(change.paths)}
        folders = [folder for folder in folders if (folder.author, folder.path) in above]
        for folder in reversed(folders):
            self._rule_on_folder(folder)
        self._drop_impossible(folders)
        self._attach(folders)
        recording.rewrite(self._landed.catalog, self.rewrites)
        for ruling in self.rulings:
            recording.decide(ruling)

    def _whole(self) -> list[Landed]:
        return [change for change, ruling in self._rulings.items() if not ruling.decision.hunks]

    def _covered_up(self, chosen: Sequence[Landed], takes: Callable[[FileChange], bool]) -> list[FileChange]:
        """Changes that a later one took out, and that rejecting that one would bring back."""
        tracks = {change.track for change in chosen if isinstance(change, FileChange)}
        return [
            change
            for change in (self._landed.all if self._terms.verdict == Verdict.REJECTED else ())
            if change.track in tracks and not change.has_effect and takes(change)
        ]

    def _rule_on_writes(self, writes: FolderWrites) -> None:
        if self._terms.hunks or self._terms.content is not None:
            raise InvalidInput(f"change {writes.id} has no hunks and cannot be edited: {NO_HISTORY}")
        if self._terms.verdict == Verdict.REJECTED:
            self._cannot(writes, NO_HISTORY)
        else:
            contents = Contents(self._session.store.engine)
            self._rulings[writes] = Ruling(self._decision(writes, "edit"), contents)

    def _rule_on_file(self, change: FileChange, *, is_shown: bool) -> None:
        terms, contents = self._terms, change.track.contents
        ruling = Ruling(self._decision(change, kind_of(change.effect, change.net.is_new)), contents)
        try:
            taken_out = self._to_take_out(change, ruling)
            reverted = self._revert(change, taken_out) if taken_out else None
        except NotKept:
            if is_shown:
                self._cannot(change, PURGED)
            return
        if reverted and reverted.conflict:
            if is_shown:
                self._skip(change, reverted.conflict, reverted.clashes)
            return
        if reverted:
            operation = Operation.RESTORE if terms.content is None else None
            self._carry_out(change.track, ruling, reverted, operation)
        if terms.verdict == Verdict.ACCEPTED:
            ruling.unshown = list(unshown(self._session.store.engine, self._landed.catalog, change.revisions))
        if is_shown or ruling.effects:
            self._rulings[change] = ruling

    def _to_take_out(self, change: FileChange, ruling: Ruling) -> Effect | None:
        """What must be reverted in the file, if anything. For hunks, it also narrows the decision."""
        terms, contents, effect = self._terms, change.track.contents, change.effect
        if terms.content is not None:
            if effect.after is None or effect.after.kind != FILE:
                raise InvalidInput(f"change {change.id} leaves no file to edit")
            # An edit is applied by reverting its opposite.
            return Effect(contents.make(effect.after, terms.content), effect.after)
        split = split_by_hunks(contents, effect, terms, change.id)
        is_accepted = terms.verdict == Verdict.ACCEPTED
        if split is None:
            return None if is_accepted else effect
        statuses = tuple(
            each._replace(after=each.before._replace(partial=(*each.before.partial, change.id)))
            for each in ruling.decision.statuses
        )
        ruling.decision = ruling.decision._replace(
            hunks=tuple(sorted(set(terms.hunks))),
            lines=split.lines,
            rest=split.second if is_accepted else split.first,
            statuses=statuses,
        )
        ruling.rest_id = make_id(change.revisions, {each.revision: each.after for each in statuses})
        return None if is_accepted else split.second

    def _revert(self, change: FileChange, effect: Effect) -> Reverted:
        track = change.track
        if change.lives_on and change.reverted and track not in self._rewrites:
            return change.reverted
        state = self._rewrites[track].wanted if track in self._rewrites else track.current
        reverted = track.revert(effect, state, change.revisions[-1])
        if reverted.conflict:
            return reverted
        if change.net.is_new and effect is change.effect:
            self._unmade.add(track)
        is_gone = track in self._unmade and reverted.version and track.contents.is_empty(reverted.version)
        return reverted._replace(version=None) if is_gone else reverted

    def _carry_out(
        self, track: Track, ruling: Ruling, reverted: Reverted, operation: Operation | None
    ) -> None:
        rewrite = self._rewrites.get(track)
        effect = Effect(rewrite.wanted if rewrite else track.current, reverted.version)
        if track.contents.is_nothing(effect):
            return
        if rewrite is None:
            rewrite = self._rewrites[track] = Rewrite.of_track(self._landed.catalog, track, None, operation)
        rewrite.wanted = reverted.version
        ruling.effects.append((effect, rewrite))

    def _rule_on_folder(self, folder: FileChange) -> None:
        ruling = self._rulings[folder] = Ruling(self._decision(folder, "edit"), folder.track.contents)
        if self._terms.verdict == Verdict.REJECTED:
            self._carry_out(folder.track, ruling, self._revert(folder, folder.effect), None)

    def _drop_impossible(self, folders: Sequence[FileChange]) -> None:
        found = obstacles(self._session, self._landed.catalog, self.rewrites)
        self._rewrites = {track: each for track, each in self._rewrites.items() if each not in found}
        optional = set(folders)
        for change, ruling in list(self._rulings.items()):
            if reason := next((found[each] for _, each in ruling.effects if each in found), None):
                del self._rulings[change]
                if change not in optional:
                    self._skip(change, reason)

    def _attach(self, folders: Sequence[FileChange]) -> None:
        """A folder is decided, and reopened, as part of a change below it."""
        rulings = {folder: self._rulings.pop(folder) for folder in folders if folder in self._rulings}
        below = {
            (change.author, path): self._rulings[change]
            for change in self._whole()
            for path in folders_above(change.paths)
        }
        for folder, ruling in rulings.items():
            if host := below.get((folder.author, folder.path)):
                statuses = host.decision.statuses + ruling.decision.statuses
                host.decision = host.decision._replace(statuses=statuses)
                host.effects += ruling.effects
            else:
                self._rewrites.pop(folder.track, None)

    def _decision(self, change: Landed, kind: str) -> Decision:
        verdict = self._terms.verdict.value
        keys = map(key_of, change.revisions)
        waiting = self._landed.statuses
        statuses = tuple(
            StatusChange(key, waiting[key], waiting[key]._replace(verdict=verdict)) for key in keys
        )
        return Decision(
            change.id, 0, verdict, change.author, change.path, kind, self._terms.reason, statuses=statuses
        )

    def _cannot(self, change: Landed, reason: str) -> None:
        if self._is_by_id:
            raise SharedOSError(
                f"nothing was changed. {show_path(change.path)} ({change.id}): {reason}; "
                "mend it by hand, and accept the change to clear it"
            )
        self._skip(change, reason)

    def _skip(self, change: Landed, reason: str, clashes: Sequence[Clash] = ()) -> None:
        skipped = SkippedInfo(
            id=change.id,
            path=format_path(change.path),
            author=change.author,
            reason=reason,
            clashes=landed_clashes(clashes),
        )
        if self._is_by_id:
            raise ReviewConflict(skipped)
        self.skipped.append(skipped)
