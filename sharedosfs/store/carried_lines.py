"""Finds agents' unaccepted lines in what arrives from outside or from the owner, and keeps them the agents'.

Git, sync clients and formatters all write as the owner. So a save that carries such lines is recorded in
steps: the owner's part, then each agent's, then the whole. Blame, review and rejection need no special case.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise, takewhile
from typing import NamedTuple

from sharedosfs.policy.paths import StorePath
from sharedosfs.store import agent_words, reviews
from sharedosfs.store.agent_words import MAX_FOLLOWED_BYTES, Words, Writing
from sharedosfs.store.catalog import Catalog, path_key
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import Engine
from sharedosfs.store.records import FILE, Change, Entry
from sharedosfs.store.reviews import TRUSTED, Verdict
from sharedosfs.text.changes.words import (
    TELLING_WORDS,
    Word,
    all_words,
    cut_out,
    phrase_of,
    placed_words,
    words_of,
)
from sharedosfs.text.decoding import ExactText, UnreadableError, is_media
from sharedosfs.text.lines import split_keeping_ends

_MOST_REVISIONS_LOOKED_AT = 50
_MOST_LINES_BESIDE = 10
#: The lines that the owner is known not to have written before an agent did.
_never_the_owners: set[tuple[bytes, bytes]] = set()
#: By blob, so that asking about another line does not read all of the owner's notes again.
_word_filters: dict[bytes, int] = {}
_FILTER_BITS, _MOST_FILTERS = 2048, 100_000


class Step(NamedTuple):
    """A revision to record before the save itself."""

    #: None for the owner's part.
    author: str | None
    content: blobs.Prepared
    #: The run of the lines' first writing.
    save: tuple[str, int] = ("", 0)
    #: The key of each line in `agent_words`, with its checksum here.
    lines: tuple[tuple[bytes, bytes], ...] = ()


class _Match(NamedTuple):
    words: Sequence[Word]
    key: bytes
    origin: Writing
    #: What the owner must have written first for the line to be the owner's. Empty if nothing would tell.
    phrase: Words


def plan_steps(
    engine: Engine,
    path: StorePath,
    before: Entry | None,
    content: blobs.Source,
    *,
    only_rejected: bool = False,
) -> list[Step]:
    """Call it outside the write lock. It is empty for nearly every save.

    A restore brings waiting lines back by itself, and so needs `only_rejected`.
    """
    if not 0 < content.size <= MAX_FOLLOWED_BYTES or is_media(path[-1]):
        return []
    agent_words.catch_up(engine)
    with engine.read() as reader:
        if not agent_words.has_any(reader):
            return []
        catalog = Catalog(reader)
        try:
            file = ExactText(content.read(0, content.size))
        except UnreadableError:
            return []
        old = (
            agent_words.lines_at(engine, catalog.change(before.seq)) if before and before.kind == FILE else []
        )
        arrival = _Arrival(engine, catalog, path, old, split_keeping_ends(file.text), only_rejected)
        matches = arrival.matches()
        saves = {
            each.origin: reviews.status_at(reader, each.origin.revision, each.origin.author).save
            for each in matches
        }
        versions = list(arrival.versions(matches)) if matches else []
    steps: list[Step] = []
    for author, text in versions:
        own = [each for each in matches if each.origin.author == author]
        lines = tuple((each.key, reviews.line_checksum(arrival.bare[each.words[0].line])) for each in own)
        blob = blobs.prepare(engine, blobs.Bytes(file.saved(text)))
        steps.append(Step(author, blob, saves[own[-1].origin], lines) if own else Step(None, blob))
    return steps


class _Arrival:
    def __init__(
        self,
        engine: Engine,
        catalog: Catalog,
        path: StorePath,
        old: list[str],
        lines: list[str],
        only_rejected: bool,
    ) -> None:
        self._engine, self._catalog, self._path = engine, catalog, path
        self._old, self._lines, self._only_rejected = (
            old[:-1] if old and not old[-1] else old,
            lines,
            only_rejected,
        )
        self.bare = [line.rstrip("\r\n") for line in lines]
        past = catalog.history(path, _MOST_REVISIONS_LOOKED_AT)
        self._has_had_agents = any(change.author not in TRUSTED for change in past)

    def matches(self) -> list[_Match]:
        from sharedosfs.text.changes.diff import diff

        self._edits = diff(self._old, self.bare)
        changed = [range(edit.new_start, edit.new_stop) for edit in self._edits]
        found = [
            match
            for match in self._matches_near(self.bare, changed)
            if not self._only_rejected or self._is_rejected(match)
        ]
        owners = self._first_written_by_owner(found) if found else set()
        return [each for each in found if each.key not in owners]

    def versions(self, matches: list[_Match]) -> Iterator[tuple[str | None, str]]:
        """Each step's author and text. Of the owner's, only those that change something."""
        end = next((line[len(bare) :] for line, bare in zip(self._lines, self.bare, strict=True)), "") or "\n"
        old = [line + end for line in self._old]
        authors = list(dict.fromkeys(each.origin.author for each in matches))
        removed = list(self._matches_near(self._old, [range(e.old_start, e.old_stop) for e in self._edits]))
        last = "".join(old)
        # Taking out a line beside one that is rewritten would look like rewriting both.
        owners = self._without(self._lines, matches, restoring=old)
        for text in dict.fromkeys((self._without(old, removed), owners)):
            if text != last and (old or text.strip()):
                yield None, (last := text)
        for number, author in enumerate(authors, 1):
            later = [each for each in matches if each.origin.author in authors[number:]]
            yield author, self._without(self._lines, later, restoring=old)

    def _without(
        self,
        lines: list[str],
        matches: list[_Match],
        restoring: Sequence[str] = (),
    ) -> str:
        """Where those words alone stand in place of lines that their agent replaced, these come back."""
        kept, emptied = list(lines), set()
        for index, group in groupby(
            sorted(w[1:] for each in matches for w in each.words), lambda place: place[0]
        ):
            kept[index] = cut_out(lines[index], {start for _, start, _ in group})
            emptied |= set() if kept[index] else {index}
        for edit in self._edits if matches else ():
            added = (
                range(edit.new_start, edit.new_stop)
                if lines is self._lines
                else range(edit.old_start, edit.old_stop)
            )
            worded = [index for index in added if words_of(lines[index])]
            if worded and emptied.issuperset(worded):
                # Blank lines and fences go with the words around them.
                kept[added.start : added.stop] = [""] * len(added)
                old = restoring[edit.old_start : edit.old_stop]
                first = next(each for each in matches if any(word.line in added for word in each.words))
                if any(
                    self._has_replaced(w, old) for w in agent_words.writings(self._catalog.reader, first.key)
                ):
                    kept[added.start] = "".join(old)
        return "".join(kept)

    def _matches_near(self, lines: list[str], changed: list[range]) -> Iterator[_Match]:
        """Those with a word in the changed lines. Rewrapping may leave the first or last line as it was."""
        touched = {index for each in changed for index in each}
        near = set(touched)
        for each in filter(None, changed) if self._has_had_agents else ():
            for side in (range(each.start - 1, -1, -1), range(each.stop, len(lines))):
                near.update(takewhile(lambda index: lines[index].strip(), side[:_MOST_LINES_BESIDE]))
        for _, run in groupby(enumerate(sorted(near)), lambda pair: pair[1] - pair[0]):
            indexes = [index for _, index in run]
            matches = self._matches_in(lines, range(indexes[0], indexes[-1] + 1))
            yield from (match for match in matches if any(word.line in touched for word in match.words))

    def _matches_in(self, lines: list[str], indexes: range) -> Iterator[_Match]:
        reader = self._catalog.reader
        starts = [(index, words) for index in indexes if (words := words_of(lines[index]))]
        if not starts:
            return
        stream = [word for _, words in starts for word in words]
        line_starts = dict(zip(_offsets(starts), starts, strict=False))
        placed: list[Word] = []
        position = matched_until = 0
        while position < len(stream):
            line = line_starts.get(position)
            may_start = line or position == matched_until or self._may_start_within(stream, position)
            first = tuple(stream[position : position + TELLING_WORDS])
            lengths = (
                agent_words.lengths_from(reader, first) if may_start and len(first) == TELLING_WORDS else ()
            )
            phrases = (tuple(stream[position : position + n]) for n in lengths if position + n <= len(stream))
            candidates = [
                (len(phrase), agent_words.key_of(phrase), phrase)
                for phrase in phrases
                if self._may_end(stream, position + len(phrase), line_starts)
            ]
            if line and len(line[1]) < TELLING_WORDS:
                keys = agent_words.keys_of_line(line[1], self._path, *_neighbours(lines, line[0]))
                candidates += ((len(line[1]), key, phrase) for key, phrase in keys.items())
            known = ((*each, writing) for each in candidates if (writing := self._origin(each[1])))
            length, key, phrase, origin = next(known, (1, b"", (), None))
            if origin:
                placed = placed or list(placed_words(lines, indexes))
                yield _Match(placed[position : position + length], key, origin, phrase)
                matched_until = position + length
            position += length

    def _may_start_within(self, stream: list[str], position: int) -> bool:
        """Rewrapping joins a line to the one before. Words that the owner has put in front reword it."""
        return self._has_had_agents and (stream[position - 1], stream[position]) in self._seams

    def _may_end(self, stream: list[str], end: int, line_starts: Container[int]) -> bool:
        if end == len(stream) or end in line_starts or (stream[end - 1], stream[end]) in self._seams:
            return True
        return bool(agent_words.lengths_from(self._catalog.reader, tuple(stream[end : end + TELLING_WORDS])))

    def _has_replaced(self, writing: Writing, lines: Sequence[str]) -> bool:
        """Whether that agent took these words out of the file, in that revision or an earlier one."""
        phrase, change = all_words(lines), reviews.change_at(self._catalog, writing.revision)
        if change is None or not phrase.strip():
            return False
        past = (each for each in self._catalog.history(change.path) if each.seq <= change.seq)
        remover = None
        for each in islice(past, _MOST_REVISIONS_LOOKED_AT):
            if phrase in all_words(agent_words.lines_at(self._engine, each)):
                return remover == writing.author
            # Git and editors delete a file in order to write it anew.
            remover = remover if each.ends_path else each.author
        return False

    @cached_property
    def _seams(self) -> set[tuple[str, str]]:
        """The pairs of words that have followed each other in this file."""
        past = (
            c for c in self._catalog.history(self._path, _MOST_REVISIONS_LOOKED_AT) if c.author not in TRUSTED
        )
        texts = [self._old, *(agent_words.lines_at(self._engine, change) for change in islice(past, 4))]
        return {
            pair for lines in texts for pair in pairwise(word for line in lines for word in words_of(line))
        }

    def _origin(self, key: bytes) -> Writing | None:
        """Words that the owner has accepted once are accepted."""
        found = agent_words.writings(self._catalog.reader, key)
        return (
            found[0]
            if found and Verdict.ACCEPTED not in agent_words.verdicts(self._catalog.reader, found)
            else None
        )

    def _is_rejected(self, match: _Match) -> bool:
        reader = self._catalog.reader
        return Verdict.WAITING not in agent_words.verdicts(
            reader, agent_words.writings(reader, match.key)[-1:]
        )

    def _first_written_by_owner(self, matches: list[_Match]) -> set[bytes]:
        """The keys of the lines that an agent only quoted.

        One that it put in this very file stays its own.
        """
        catalog, owners = self._catalog, set[bytes]()
        here: dict[bytes, tuple[Words, int]] = {}
        elsewhere: dict[bytes, tuple[Words, int]] = {}
        for match in matches:
            if origin := reviews.change_at(catalog, match.origin.revision):
                is_here = any(
                    each.revision.startswith(path_key(self._path))
                    for each in agent_words.writings(catalog.reader, match.key)
                )
                if is_here or (match.key, match.origin.revision) not in _never_the_owners:
                    (here if is_here else elsewhere)[match.key] = (match.phrase, origin.seq)
        owners |= self._held_by_owner(catalog.history(self._path), here) if here else set()
        owners |= self._held_by_owner(catalog.changes(), elsewhere) if elsewhere else set()
        _never_the_owners.update(
            (m.key, m.origin.revision) for m in matches if m.key in elsewhere.keys() - owners
        )
        return owners

    def _held_by_owner(self, changes: Iterable[Change], lines: dict[bytes, tuple[Words, int]]) -> set[bytes]:
        """Those of the lines, each with the `seq` of an agent's first writing, that the owner had before."""
        waiting = {key: (words, seq, _filter_of(words)) for key, (words, seq) in lines.items() if words}
        found: set[bytes] = set()
        last, seen = max((seq for _, seq, _ in waiting.values()), default=0), set[bytes]()
        for change in changes if waiting else ():
            if change.author not in TRUSTED or change.seq >= last or not change.blob or change.blob in seen:
                continue
            seen.add(change.blob)
            if (has := _word_filters.get(change.blob)) is None:
                text = agent_words.lines_at(self._engine, change)
                has = _filter_of(word for line in text for word in words_of(line))
                if len(_word_filters) < _MOST_FILTERS:
                    _word_filters[change.blob] = has
            if likely := [
                key for key, (_, seq, needs) in waiting.items() if change.seq < seq and has & needs == needs
            ]:
                stream = all_words(agent_words.lines_at(self._engine, change))
                found.update(key for key in likely if phrase_of(waiting[key][0]) in stream)
        return found


def _filter_of(words: Iterable[str]) -> int:
    """A bit for each word. A text that lacks one of a phrase's bits lacks the phrase."""
    return sum(1 << bit for bit in {hash(word) % _FILTER_BITS for word in set(words)})


def _offsets(lines: list[tuple[int, Words]]) -> Iterator[int]:
    return accumulate((len(words) for _, words in lines), initial=0)


def _neighbours(lines: list[str], index: int) -> tuple[Words, Words]:
    def nearest(indexes: range) -> Words:
        return next(filter(None, (words_of(lines[each]) for each in indexes)), ())

    return nearest(range(index - 1, -1, -1)), nearest(range(index + 1, len(lines)))
