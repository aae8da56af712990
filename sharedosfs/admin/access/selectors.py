"""Reading selectors against a store, and finding the files that they cover."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sharedosfs.errors import InvalidInput, NameTooLong
from sharedosfs.policy.paths import StorePath, format_path, parse_path, printable
from sharedosfs.policy.selectors import Selector, SelectorKind, parse_selector
from sharedosfs.store.hiding import preparation
from sharedosfs.store.hiding.book import Source
from sharedosfs.store.hiding.survey import Survey, in_any_spelling
from sharedosfs.store.records import FOLDER
from sharedosfs.store.store import Store


def read_selectors(store: Store, texts: Sequence[str]) -> list[Selector]:
    """A path that exists is never read as a pattern. Repeats are left out."""
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise InvalidInput("selectors are a list of texts, such as ['Wiki/Diary', 'tag:private']")
    if texts:
        store.notice_outside_edits()
    return list(dict.fromkeys(_read_selector(store, text) for text in texts))


def read_exclusions(store: Store, texts: Sequence[str]) -> list[Selector]:
    """Like `read_selectors`, but a bare name is a path, which the grant then refuses as incomplete."""
    return [
        Selector.of_path(parse_path(each.text)) if _is_bare(each) else each
        for each in read_selectors(store, texts)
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


def _read_selector(store: Store, text: str) -> Selector:
    with suppress(InvalidInput, NameTooLong), store.read() as catalog:
        if (path := parse_path(text)) and in_any_spelling(catalog, path):
            return Selector.of_path(path)
    if text.startswith(("/", "~/")):
        real = Path(text).expanduser()
        for name, root in store.roots.items():
            if root.folder and real.is_relative_to(root.folder):
                meant = format_path((name, *real.relative_to(root.folder).parts))
                raise InvalidInput(f"{printable(text)} is a real path; write it from its root, as {meant}")
    return parse_selector(text, store.roots)


def _is_bare(selector: Selector) -> bool:
    text = selector.text
    return selector.kind == SelectorKind.PATTERN and not text.endswith("/") and not {*"*?["} & {*text}
