"""Says why a change deserves a closer look. Review shows these flags, and `hold flag:F` goes by them."""

import posixpath
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from sharedosfs.gateway.authorship.versions import Contents, NotKept
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding.book import read_book
from sharedosfs.store.hiding.file_labels import labels_of
from sharedosfs.store.records import FILE, Entry
from sharedosfs.store.reviews import Effect
from sharedosfs.store.store import Store
from sharedosfs.text.changes.hunks import Comparison
from sharedosfs.text.decoding import decode_anyway, is_media
from sharedosfs.text.instructions import IMPORTING, PROJECTS, holds_instructions, imports_in
from sharedosfs.text.invisible import has_invisible
from sharedosfs.text.secrets import find_secret, may_hold_secret

Flag = Literal["deletes", "instructions", "invisible", "hides", "secret"]

#: A rewrite of fewer lines than this is an edit, even if the file had no others.
_FEW_LINES = 4
_MOST_IMPORTED = 100
_LONGEST_INSTRUCTIONS = 1 << 20


def is_loaded_unasked(store: Store, find: Callable[[StorePath], Entry | None], path: StorePath) -> bool:
    """By its name, its place in memory, or an import in a file of instructions above it."""
    root = store.roots.get(path[0])
    if holds_instructions(path) or (root and root.role == "memory" and PROJECTS in path[1:-1]):
        return True
    waiting = [(*path[:depth], *name) for depth in range(1, len(path)) for name in IMPORTING]
    seen = set(waiting)
    while waiting and len(seen) < _MOST_IMPORTED + len(path) * len(IMPORTING):
        entry = find(waiting.pop())
        if entry and entry.blob and entry.kind == FILE:
            imported = set(_imports(store, entry))
            if path in imported:
                return True
            waiting += imported - seen
            seen |= imported
    return False


@lru_cache(maxsize=256)
def _imports(store: Store, entry: Entry) -> list[StorePath]:
    folder, text = "/".join(entry.path[:-1]), decode_anyway(store.read_bytes(entry, _LONGEST_INSTRUCTIONS))
    return [tuple(posixpath.normpath(f"{folder}/{each}").split("/")) for each in imports_in(text)]


def flags_of_content(
    catalog: Catalog,
    contents: Contents,
    effect: Effect,
    wanted: Collection[str],
    compare: Callable[[], Comparison | None],
) -> list[Flag]:
    """Those among `wanted` that go by what the change does. `compare` is called only if it is needed."""
    tests: dict[Flag, Callable[[], bool]] = {
        "deletes": lambda: _deletes(effect, compare()),
        "invisible": lambda: (
            any(has_invisible(side.path[-1]) for side in effect if side)
            or bool((comparison := compare()) and comparison.adds_invisible())
        ),
        "hides": lambda: _adds_hidden_label(catalog, contents, effect),
        "secret": lambda: added_secret(contents, effect) is not None,
    }
    found: list[Flag] = []
    for flag in (flag for flag in tests if flag in wanted):
        with suppress(NotKept):
            found += [flag] * tests[flag]()
    return found


def added_secret(contents: Contents, effect: Effect) -> str | None:
    """What kind of key or password the change adds. Raises NotKept."""
    before, after = effect
    if (
        after is None
        or not contents.has_lines(after)
        or is_media(after.path[-1])
        or contents.same(before, after)
    ):
        return None
    if not may_hold_secret(content := contents.read(after)):
        return None
    old = (
        decode_anyway(contents.read(before)) if before and before.blob and contents.has_lines(before) else ""
    )
    known = set(old.split("\n"))
    return find_secret(line for line in decode_anyway(content).split("\n") if line not in known)


def _deletes(effect: Effect, comparison: Comparison | None) -> bool:
    before, after = effect
    if before is None or after is None or before.kind != after.kind:
        return before is not None
    has_halved = after.size * 2 < before.size
    if comparison is None:
        return has_halved
    is_most = comparison.removed * 2 > len(comparison.old.bare) and comparison.removed >= _FEW_LINES
    return is_most or (has_halved and comparison.removed > 0)


def _adds_hidden_label(catalog: Catalog, contents: Contents, effect: Effect) -> bool:
    """Whether a rule or an exclusion covers the note by its tags or properties, and did not before."""
    sources = read_book(catalog.reader).sources
    if not (sources.of_content and effect.after):
        return False

    before, after = (
        labels_of(catalog, side.path, contents.source(side), sources.words, side.blob)
        if side and side.kind == FILE and side.blob
        else ()
        for side in effect
    )
    selectors = (source.selector for source in sources.of_content)
    return any(each.covers_labels(after) and not each.covers_labels(before) for each in selectors)
