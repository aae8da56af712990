"""What the owner asks of a change, and the ways in which that can fail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sharedosfs.admin.review.results import ClashInfo, SkippedInfo
from sharedosfs.errors import Conflict, InvalidInput
from sharedosfs.gateway.authorship.blame import lines_of
from sharedosfs.gateway.authorship.versions import Contents
from sharedosfs.policy.paths import printable
from sharedosfs.store.reviews import Effect, Verdict, line_checksum
from sharedosfs.text.decoding import UnreadableError

MAX_REASON_LENGTH = 2_000


def check_reason(reason: str) -> None:
    if len(reason) > MAX_REASON_LENGTH:
        raise InvalidInput(f"a reason has at most {MAX_REASON_LENGTH:,} characters")


@dataclass(frozen=True)
class Terms:
    verdict: Verdict
    #: Empty for the whole change.
    hunks: Sequence[int] = ()
    reason: str = ""
    #: The owner's edit of the change's version.
    content: bytes | None = None
    #: The `seq` of the shared version that the edit started from, if not the one that the change did.
    merged_into: int | None = None


class ReviewConflict(Conflict):
    """A change that was named by its id cannot be carried out. The message shows both sides."""

    def __init__(self, skipped: SkippedInfo) -> None:
        super().__init__(f"nothing was changed. {explain_skipped(skipped)}")
        self.skipped = skipped


def explain_skipped(skipped: SkippedInfo) -> str:
    heading = printable(f"{skipped['path']} ({skipped['id']}): {skipped['reason']}")
    return "\n".join([heading, *explain_clashes(skipped["author"], skipped["clashes"])])


def explain_clashes(author: str, clashes: Sequence[ClashInfo]) -> Iterator[str]:
    for clash in clashes:
        sides = {
            f"At line {clash['line']}, it was": clash["original"],
            f"{printable(author)} made it": clash["change"],
            "and the file now has": clash["current"],
        }
        for heading, text in sides.items():
            yield f"  {heading}:{'' if text else ' nothing'}"
            yield from (f"    | {line}" for line in text.split("\n")[:-1])


@dataclass(frozen=True)
class Split:
    """A change as two, one after the other."""

    first: Effect
    second: Effect
    #: Checksums of the lines that the chosen hunks add.
    lines: tuple[bytes, ...]


def split_by_hunks(contents: Contents, effect: Effect, terms: Terms, change_id: str) -> Split | None:
    """Hunks that are accepted come first, and those that are rejected second. None if they are all of it."""
    if not terms.hunks:
        return None
    comparison = contents.compare(effect)
    count = comparison.hunk_count if comparison else 0 if contents.same(*effect) else 1
    every = set(range(1, count + 1))
    if unknown := set(terms.hunks) - every:
        has = "no hunks" if not count else "only hunk 1" if count == 1 else f"hunks 1 to {count}"
        raise InvalidInput(f"there is no hunk {min(unknown)}: change {change_id} has {has}")
    before, after = effect
    if before is None or after is None or (set(terms.hunks) == every and before.path == after.path):
        return None
    is_accepted = terms.verdict == Verdict.ACCEPTED
    # A rename is no hunk, so it stays with what is undecided.
    like = before if is_accepted else after
    if comparison is None:
        middle = (after if is_accepted else before)._replace(path=like.path)
        return Split(Effect(before, middle), Effect(middle, after), ())
    try:
        middle = contents.make(
            like, comparison.apply(terms.hunks if is_accepted else every - set(terms.hunks))
        )
    except UnicodeError:
        raise InvalidInput(f"change {change_id} changes the encoding too, so it goes whole") from None
    try:
        texts = lines_of(contents.read(after))
    except UnreadableError:
        texts = []
    chosen = (edit for n, edit in enumerate(comparison.edits, 1) if n in terms.hunks)
    lines = {line_checksum(text) for edit in chosen for text in texts[edit.new_start : edit.new_stop]}
    return Split(Effect(before, middle), Effect(middle, after), tuple(sorted(lines)))
