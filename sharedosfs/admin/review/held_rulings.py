"""Working out what a verdict on held changes does to the notes, and to their authors' rows."""

from collections import Counter
from collections.abc import Sequence

from sharedosfs.admin.review.decision_commit import Recording, Ruling, changed_attributes
from sharedosfs.admin.review.descriptions import held_clashes
from sharedosfs.admin.review.queue import Queue
from sharedosfs.admin.review.results import SkippedInfo
from sharedosfs.admin.review.terms import ReviewConflict, Terms, split_by_hunks
from sharedosfs.errors import InvalidInput, NotFound
from sharedosfs.gateway.authorship.versions import NotKept, Reverted
from sharedosfs.gateway.commit.mutations import Attributes
from sharedosfs.gateway.held.changes import HeldChange
from sharedosfs.gateway.revert.planned import PlannedCatalog
from sharedosfs.gateway.revert.rewrites import Rewrite, obstacles
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, folders_above, format_path
from sharedosfs.store.records import FILE, Entry, pack
from sharedosfs.store.reviews import Decision, Effect, Verdict, Version
from sharedosfs.text.lines import join_lines, split_lines

REVOKED = "its author's grant has been revoked, so it is accepted only by its id"


class _Refused(Exception):
    def __init__(self, change: HeldChange, reverted: Reverted) -> None:
        self.change, self.reverted = change, reverted


class HeldRulings:
    """Takes groups oldest first, each against the notes as those before it will leave them."""

    def __init__(self, session: Session, queue: Queue, terms: Terms, *, is_by_id: bool) -> None:
        self._session = session
        self._planned = PlannedCatalog(queue.catalog.reader)
        self._held = held = queue.held
        self._is_revoked = queue.revocations.is_revoked
        self._terms = terms
        self._is_by_id = is_by_id
        self._folders = dict(held.implied)
        #: How many of its author's changes still wait below each folder.
        self._below = Counter((c.author, path) for c in held.shown for path in folders_above(c.file.paths))
        self.rulings: list[Ruling] = []
        self.skipped: list[SkippedInfo] = []

    def rule_on(self, chosen: Sequence[HeldChange], recording: Recording) -> None:
        wanted = {id(change.group) for change in chosen}
        for change in self._held.shown:
            if id(change.group) in wanted and change is change.group[-1]:
                try:
                    self._rule_on_group(change.group, recording)
                except _Refused as refused:
                    self._skip(refused.change, refused.reverted)

    def _rule_on_group(self, group: list[HeldChange], recording: Recording) -> None:
        terms, author = self._terms, group[0].author
        if len(group) > 1 and (terms.hunks or terms.content is not None):
            raise InvalidInput(
                f"this change was one commit with {len(group) - 1:,} more, and they are decided whole"
            )
        rulings = {change: self._ruling(change) for change in group}
        parts = {change: self._part_to_apply(change, ruling) for change, ruling in rulings.items()}
        is_whole = not any(ruling.decision.hunks for ruling in rulings.values())
        above = Counter(
            (author, path) for change in group if is_whole for path in folders_above(change.file.paths)
        )
        folders = self._folders_that_follow(above)
        rewrites: dict[HeldChange, Rewrite] = {}
        if terms.verdict == Verdict.ACCEPTED:
            if not self._is_by_id and (revoked := next(filter(self._is_revoked, group), None)):
                raise _Refused(revoked, Reverted(None, REVOKED))
            rewrites = self._rewrites(parts, folders)
            self._land(rewrites, recording)
        host = rulings[group[0]]
        for change in (*group, *folders):
            ruling = rulings.get(change, host)
            if rewrite := rewrites.get(change):
                ruling.effects.append((Effect(Version.of(rewrite.now), rewrite.wanted), rewrite))
            if change in folders:
                ruling.decision = ruling.decision._replace(held=(*ruling.decision.held, pack(change.file)))
                del self._folders[author, change.path]
        self._below -= above
        for ruling in rulings.values():
            recording.decide(ruling)
            ruling.contents.release()
            self.rulings.append(ruling)

    def _ruling(self, change: HeldChange) -> Ruling:
        decision = Decision(
            id=change.id,
            time_ns=0,
            verdict=self._terms.verdict.value,
            author=change.author,
            path=change.path,
            kind=change.effect.kind,
            reason=self._terms.reason,
            held=(pack(change.file),),
            group=change.group[0].id,
        )
        return Ruling(decision, change.contents, moved_to=[change.moved_to] if change.moved_to else ())

    def _part_to_apply(self, change: HeldChange, ruling: Ruling) -> Effect:
        """What an acceptance merges into the notes. For hunks, it also works out the row that stays."""
        terms, effect, file = self._terms, change.effect, change.file
        if terms.content is not None:
            if effect.after is None or effect.after.kind != FILE:
                raise InvalidInput(f"change {change.id} leaves no file to edit")
            if terms.merged_into:
                shared = self._planned.change(terms.merged_into)
                return Effect(
                    Version.after(shared),
                    change.contents.make(effect.after._replace(path=shared.path), terms.content),
                )
            return Effect(effect.before, change.contents.make(effect.after, terms.content))
        try:
            split = split_by_hunks(change.contents, effect, terms, change.id)
        except NotKept as error:
            raise NotFound(f"{error}, so the change has no hunks") from None
        middle = split and split.first.after
        if not (split and middle and file.base and file.entry):
            return effect
        ruling.decision = ruling.decision._replace(hunks=tuple(sorted(set(terms.hunks))))
        if terms.verdict == Verdict.ACCEPTED:
            ruling.still_held = file._replace(base=_holding(file.base, middle), merge=None)
        else:
            ruling.still_held = file._replace(entry=_holding(file.entry, middle), merge=None)
        return split.first

    def _folders_that_follow(self, above: Counter[tuple[str, StorePath]]) -> list[HeldChange]:
        """An accepted file needs its new folders, and a rejected deletion its old ones. Others go last."""
        is_accepted = self._terms.verdict == Verdict.ACCEPTED
        return [
            folder
            for place, count in above.items()
            if (folder := self._folders.get(place))
            and (is_accepted == (folder.file.base is None) or self._below[place] == count)
        ]

    def _rewrites(
        self, parts: dict[HeldChange, Effect], folders: list[HeldChange]
    ) -> dict[HeldChange, Rewrite]:
        """Removes from `folders` those that must go on waiting."""
        rewrites: dict[HeldChange, Rewrite] = {}
        leaving = {change.shared_path for change in (*parts, *folders) if change.file.base}
        for change, effect in (*parts.items(), *((folder, folder.effect) for folder in folders)):
            is_apart = change.file.base is None and change.path in leaving
            now = None if is_apart else self._planned.after_plan(change.shared_path, change.shared())
            applied = change.applied(effect, Version.of(now))
            if applied.conflict and change in parts:
                raise _Refused(change, applied)
            is_partial = effect != change.effect and self._terms.content is None
            attributes = (
                Attributes() if is_partial else changed_attributes(change.file.base, change.file.entry)
            )
            if applied.conflict:
                folders.remove(change)
            elif (attributes and change.file.base) or not change.contents.is_nothing(
                Effect(Version.of(now), applied.version)
            ):
                rewrites[change] = Rewrite(now, applied.version, change.contents, None, attributes=attributes)
        found = obstacles(self._session, self._planned, list(rewrites.values()))
        for change, rewrite in list(rewrites.items()):
            if rewrite in found and change in parts:
                raise _Refused(change, Reverted(None, found[rewrite]))
            if rewrite in found:
                del rewrites[change]
                folders.remove(change)
        return rewrites

    def _land(self, rewrites: dict[HeldChange, Rewrite], recording: Recording) -> None:
        """The author writes its own lines. Those that the owner's edit added follow, as the owner's."""
        if not rewrites:
            return
        change = next(iter(rewrites))
        edited = rewrites[change]
        own = _without_edit(change, edited) if self._terms.content is not None else edited.wanted
        first = list(rewrites.values())
        if own != edited.wanted:
            first[0] = Rewrite(edited.now, own, edited.contents, None, attributes=edited.attributes)
        recording.rewrite(self._planned, first, author=change.author)
        self._planned.carry_out(first)
        if own and own != edited.wanted:
            last = Rewrite(self._planned.entry(own.path), edited.wanted, edited.contents, None)
            recording.rewrite(self._planned, [last])

    def _skip(self, cause: HeldChange, reverted: Reverted) -> None:
        for change in sorted(cause.group, key=lambda each: each is not cause):
            with_cause = f"it was one commit with the change to {format_path(cause.path)}"
            skipped = SkippedInfo(
                id=change.id,
                path=format_path(change.path),
                author=change.author,
                reason=reverted.conflict if change is cause else with_cause,
                clashes=held_clashes(reverted.clashes if change is cause else ()),
            )
            if self._is_by_id:
                raise ReviewConflict(skipped)
            self.skipped.append(skipped)


def _holding(entry: Entry, version: Version) -> Entry:
    """Without a stamp, no plain file can be taken for this content."""
    return entry._replace(blob=version.blob, size=version.size, stamp=())


def _without_edit(change: HeldChange, rewrite: Rewrite) -> Version | None:
    """The file that is wanted, less the lines that neither it nor the change had before the owner's edit."""
    contents, wanted = rewrite.contents, rewrite.wanted
    lines = split_lines(contents.read(wanted)) if wanted else None
    sides = (
        side for side in (change.effect.after, Version.of(rewrite.now)) if side and contents.has_lines(side)
    )
    known = {line for side in sides if (old := split_lines(contents.read(side))) for line in old.bare}
    if wanted is None or lines is None or known.issuperset(lines.bare):
        return wanted
    kept = (whole for whole, bare in zip(lines.whole, lines.bare, strict=True) if bare in known)
    return contents.make(wanted, join_lines(kept, lines.marked_as))
