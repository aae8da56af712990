"""Telling which arrivals have the same or mostly the same text as a hidden note."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from sharedosfs.policy.hiding import Reason
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding import sketches
from sharedosfs.store.hiding.book import BookEditor
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.sketches import Sketch

Prints = frozenset[int]

#: Only so many files are read to judge one arrival, of the hidden and of the visible.
_COMPARED = 8
#: A fingerprint that more files have says little about which of them was copied.
_MOST_HOLDERS = 16
#: Fewer fingerprints than this are a phrase that two notes can share by chance.
_PHRASE = 4
#: So many are a sentence of a note's own.
_SENTENCE = 8
#: A note may be made of so many templates, such as a form and a footer.
_TEMPLATE_PARTS = 4


class Arrival(NamedTuple):
    path: StorePath
    prints: Prints
    #: Of what the path held before. A note is never compared with its own past.
    past: Prints = frozenset()


def resembles(one: Prints, other: Prints) -> bool:
    return 2 * len(one & other) >= max(min(len(one), len(other)), 1)


def is_template(path: StorePath) -> bool:
    return any("template" in name.lower() for name in path[1:])


class _Holders:
    """Which files have the fingerprints of the arrivals, as far as their samples show."""

    def __init__(self, found: Iterable[Sketch], wanted: set[int]) -> None:
        self._holders: dict[int, list[Sketch]] = defaultdict(list)
        for sketch in found:
            for fingerprint in wanted.intersection(sketch.sample):
                if len(self._holders[fingerprint]) < _MOST_HOLDERS:
                    self._holders[fingerprint].append(sketch)

    def closest(self, prints: Prints, weight: Callable[[int], float]) -> list[Sketch]:
        votes: Counter[Sketch] = Counter()
        for fingerprint in sorted(prints & self._holders.keys()):
            holders = self._holders[fingerprint]
            votes.update(dict.fromkeys(holders, weight(len(holders))))
        return [sketch for sketch, _ in votes.most_common(_COMPARED)]


def _by_rarity(holders: int) -> float:
    return 1 / holders if holders < _MOST_HOLDERS else 1e-4


class Likeness:
    """Judges the arrivals of one commit, with one pass over the samples for all of them."""

    def __init__(
        self,
        catalog: Catalog,
        contents: Contents,
        book: BookEditor,
        arrivals: Sequence[Arrival],
        update_visible: Callable[[], None],
    ) -> None:
        self._catalog = catalog
        self._contents = contents
        self._book = book
        self._update_visible = update_visible
        self._wanted = set[int]().union(*(arrival.prints for arrival in arrivals))
        self._hidden = _Holders(sketches.all_sketches(catalog.reader, sketches.HIDDEN), self._wanted)
        self._exact: dict[Sketch, Prints] = {}

    @cached_property
    def _visible(self) -> _Holders:
        self._update_visible()
        return _Holders(sketches.all_sketches(self._catalog.reader, sketches.VISIBLE), self._wanted)

    def origins(self, arrival: Arrival) -> dict[str, StorePath]:
        """For each source that does not hide the arrival yet, a file that it hides and that is like it."""
        found: dict[str, StorePath] = {}
        hidden_already = self._book.hiders_of(arrival.path)
        closest = self._hidden.closest(arrival.prints - arrival.past, _by_rarity)
        closest = [sketch for sketch in closest if sketch.path != arrival.path]
        for sketch in closest:
            sources = self._book.hiders_of(sketch.path).keys() - hidden_already.keys() - found.keys()
            if sources and self._is_like(arrival, sketch, frozenset()):
                template = self._template_among(closest, arrival, sketch)
                for source in sources:
                    if self._is_like(
                        arrival, sketch, template.union(*self._public(arrival, source, closest))
                    ):
                        found[source] = sketch.path
        return found

    def originals(self, old: Arrival) -> Iterator[StorePath]:
        """The hidden notes of which a file that was there all along is a copy."""
        for sketch in self._hidden.closest(old.prints, _by_rarity):
            theirs = self._prints(sketch)
            if sketch.path != old.path and self._is_like(old, sketch, frozenset()):
                template = self._template_of(old, sketch)
                shared = len((old.prints & theirs) - template)
                is_most_of_it = old.prints <= theirs and 2 * shared >= len(theirs - template)
                if shared and (shared >= _SENTENCE or is_most_of_it) and self._is_like(old, sketch, template):
                    yield sketch.path

    def _template_of(self, old: Arrival, hidden: Sketch) -> Prints:
        """What the two share with third notes. Other copies of the hidden note prove nothing."""
        ours, theirs = old.prints, self._prints(hidden)
        own, template = ours - theirs, frozenset[int]()
        for _ in range(_TEMPLATE_PARTS):
            rest = (ours & theirs) - template
            for third in (
                each
                for holders in (self._visible, self._hidden)
                for each in holders.closest(rest, _by_rarity)
            ):
                prints = self._prints(third)
                added = prints - theirs
                is_sibling = 2 * len(added - own) > len(added) and not theirs <= prints
                is_blank_form = bool(own) and prints <= ours & theirs and prints != theirs
                is_witness = is_sibling or is_blank_form or is_template(third.path)
                if is_witness and third.path not in (old.path, hidden.path) and not self._is_copy(third.path):
                    template |= prints
            if rest.isdisjoint(template):
                break
        return template

    def _is_like(self, arrival: Arrival, sketch: Sketch, public: Prints) -> bool:
        theirs, ours = self._prints(sketch) - public, arrival.prints - public
        if len(sample := sketch.sample) == len(self._prints(sketch)) == sketches.HIDDEN_SAMPLE:
            # The content has been erased, and only the sample is left to go by.
            ours = frozenset(each for each in ours if each <= sample[-1])
        shared = len((ours - arrival.past) & theirs)
        if shared < _PHRASE and 2 * shared < max(len(theirs), 1):
            return False
        return 2 * shared >= len(ours) or (shared >= _SENTENCE and 5 * shared >= 4 * len(theirs))

    def _public(self, arrival: Arrival, source: str, hidden: list[Sketch]) -> Iterator[Prints]:
        """The text of the closest files that this source leaves visible."""
        for sketch in self._visible.closest(arrival.prints, lambda _: 1):
            if sketch.path != arrival.path:
                yield self._prints(sketch)
        by_id = self._book.sources.by_id
        for sketch in hidden:
            hiders = self._book.hiders_of(sketch.path)
            is_visible = not any(each == source or by_id[each].binds_everyone for each in hiders)
            if is_visible and not self._is_copy(sketch.path) and self._catalog.entry(sketch.path):
                yield self._prints(sketch)

    def _template_among(self, hidden: list[Sketch], arrival: Arrival, sketch: Sketch) -> Prints:
        """What two hidden notes share is a template, if each has text of its own that the arrival lacks."""
        one = self._prints(sketch)
        for other in (self._prints(each) for each in hidden if not self._is_copy(each.path)):
            if min(len(one - other - arrival.prints), len(other - one - arrival.prints)) >= _PHRASE:
                return one & other
        return frozenset()

    def _is_copy(self, path: StorePath) -> bool:
        reasons = {mark.reason for mark in self._book.marks_at(path).values()}
        return bool(reasons & {Reason.LIKENESS, Reason.HARD_LINK}) or sketches.is_tools_copy(path)

    def _prints(self, sketch: Sketch) -> Prints:
        if sketch not in self._exact:
            if sketch.blob:
                prints = self._contents.prints_of_blob(sketch.path, sketch.blob)
            else:
                entry = self._catalog.entry(sketch.path)
                prints = self._contents.prints(entry) if entry and entry.revision == sketch.revision else ()
            self._exact[sketch] = frozenset(prints or sketch.sample)
        return self._exact[sketch]
