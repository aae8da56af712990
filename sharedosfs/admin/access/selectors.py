"""Reading selectors against a store, and finding the files that they cover."""

import difflib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sharedosfs.errors import InvalidInput, NameTooLong
from sharedosfs.policy.paths import (
    StorePath,
    fold_name,
    fold_path,
    parse_path,
    printable,
    show_path,
)
from sharedosfs.policy.selectors import Selector, SelectorKind, parse_selector
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding import preparation
from sharedosfs.store.hiding.book import Source
from sharedosfs.store.hiding.survey import Survey, in_any_spelling
from sharedosfs.store.records import FOLDER
from sharedosfs.store.store import Store


def read_selectors(
    store: Store, texts: Sequence[str], *, force: bool = False, flags: bool = False
) -> list[Selector]:
    """A path that exists is never read as a pattern. One that seems mistyped needs `force`."""
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise InvalidInput("selectors are a list of texts, such as ['Wiki/Diary', 'tag:private']")
    if texts:
        store.notice_outside_edits()
    selectors = list(dict.fromkeys(_read_selector(store, text, force) for text in texts))
    if not flags and any(each.kind == SelectorKind.FLAG for each in selectors):
        raise InvalidInput("a flag belongs to a change and not to a file, so only `hold` takes one")
    return selectors


def read_exclusions(store: Store, texts: Sequence[str]) -> list[Selector]:
    """Like `read_selectors`, but a bare name is a path, which the grant then refuses as incomplete."""
    return [
        Selector.of_path(parse_path(each.text)) if _is_bare(each) else each
        for each in read_selectors(store, texts, force=True)
    ]


def covered_files(store: Store, selectors: Sequence[Selector]) -> dict[Selector, list[StorePath]]:
    """The files that each selector covers now, in order. Changes nothing."""
    sources = list(map(Source.of_exclusion, selectors))
    store.notice_outside_edits()
    files = files_by_source(store, preparation.survey(store.engine, sources))
    return {source.selector: files[source.id] for source in sources}


def files_by_source(store: Store, survey: Survey) -> dict[str, list[StorePath]]:
    files: dict[str, set[StorePath]] = {source.id: set() for source in survey.sources}
    with store.read() as catalog:
        for source, entry in survey.covered(catalog):
            if entry.kind != FOLDER and entry.path[0] in store.roots:
                files[source].add(entry.path)
    return {source: sorted(paths) for source, paths in files.items()}


def _read_selector(store: Store, text: str, force: bool) -> Selector:
    with store.read() as catalog:
        with suppress(InvalidInput, NameTooLong):
            if (path := parse_path(text)) and in_any_spelling(catalog, path):
                return Selector.of_path(path)
        if real := _from_real_path(store, text.strip()):
            with suppress(InvalidInput, NameTooLong):
                if in_any_spelling(catalog, parse_path(real)):
                    return Selector.of_path(parse_path(real))
        selector = parse_selector(real or text, store.roots)
        if not any(map(selector.may_cover_in, store.roots)):
            _refuse_rootless(store, catalog, text, selector.path, force)
        elif selector.kind == SelectorKind.PATH and not force and (meant := _near(catalog, selector.path)):
            raise InvalidInput(
                f"{printable(text)} does not exist; did you mean {show_path(meant)}? "
                "To keep the rule for a file that is yet to come, add --force"
            )
    return selector


def _from_real_path(store: Store, text: str) -> str | None:
    """The same from its root, for a path on this machine that lies in one. A bare name stays a pattern."""
    is_explicit = text.startswith(("/", "~", "./", "../"))
    if "\0" in text or not (is_explicit or ("/" in text.rstrip("/") and os.path.lexists(text))):
        return None
    place = Path(os.path.abspath(os.path.expanduser(text)))
    for real in (place, Path(os.path.realpath(place.parent), place.name), Path(os.path.realpath(place))):
        for name, root in store.roots.items():
            if root.folder and real.is_relative_to(root.folder):
                return "/".join((name, *real.relative_to(root.folder).parts)) + "/" * text.endswith("/")
    return None


def _refuse_rootless(store: Store, catalog: Catalog, text: str, path: StorePath, force: bool) -> None:
    is_real = text.startswith(("~/", "/"))
    if force and not is_real:
        return
    candidates = [(root, *rest) for rest in (path[1:], path) for root in store.roots if rest]
    meant = next((each for each in candidates if in_any_spelling(catalog, each)), None)
    meant = meant or (None if is_real else _near(catalog, path))
    roots = (
        f"{name} ({root.folder})" if root.folder and is_real else name for name, root in store.roots.items()
    )
    problem = "is in no root, so no agent is served it" if is_real else "starts at no root"
    advice = f"did you mean {show_path(meant)}?" if meant else f"the roots are {printable(', '.join(roots))}"
    raise InvalidInput(f"{printable(text)} {problem}; {advice}")


def _near(catalog: Catalog, path: StorePath) -> StorePath | None:
    """An existing path that differs only by slips. Another number, as in a later date, is no slip."""
    found: StorePath = ()
    for name in fold_path(path):
        names = {fold_name(each): each for each in catalog.names_in(found)}
        spellings = {each.rpartition(".")[0] or each: real for each, real in names.items()} | names
        alike = [each for each in spellings if re.findall(r"\d+", each) == re.findall(r"\d+", name)]
        if not (close := difflib.get_close_matches(name, alike, n=1, cutoff=0.78)):
            return None
        found = (*found, spellings[close[0]])
    return found


def _is_bare(selector: Selector) -> bool:
    text = selector.text
    return selector.kind == SelectorKind.PATTERN and not text.endswith("/") and not {*"*?["} & {*text}
