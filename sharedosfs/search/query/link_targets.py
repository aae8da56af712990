"""Which file a link leads to, as Obsidian, Logseq and org decide it."""

import posixpath
from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

from sharedosfs.policy.paths import StorePath, fold_name, fold_path, is_within
from sharedosfs.search.index.record import names_sought, note_name
from sharedosfs.store.catalog import Catalog
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.links import Link, LinkKind


class Vault(NamedTuple):
    top: StorePath
    is_obsidian: bool


class _Fit(IntEnum):
    """How a file answers to a link, best first."""

    FIRST_PLACE = auto()  # At the very path, from where the link's kind starts to look.
    SECOND_PLACE = auto()
    BELOW = auto()  # Its path ends that way, and it lies below the note's folder.
    ELSEWHERE = auto()
    ALIAS = auto()


def vault_around(catalog: Catalog, folder: StorePath) -> Vault:
    """The nearest folder that Obsidian or Logseq has opened, or else the root."""
    for top in (folder[:depth] for depth in range(len(folder), 0, -1)):
        if catalog.entry((*top, ".obsidian")):
            return Vault(top, is_obsidian=True)
        if catalog.entry((*top, "logseq", "config.edn")):
            return Vault(top, is_obsidian=False)
    return Vault(folder[:1], is_obsidian=False)


class Resolver:
    """Resolves links among one set of files."""

    def __init__(
        self, named: Callable[[str], Iterable[StorePath]], vault_of: Callable[[StorePath], Vault]
    ) -> None:
        """`named` gives the files with a name, alias or id, and `vault_of` the vault around a folder."""
        self.named = cache(lambda name: tuple(named(name)))
        self.vault_of = cache(vault_of)

    def resolve(self, source: StorePath, link: Link) -> StorePath | None:
        """A file of the note's own vault wins, then one of its root, and only then the better fit."""
        folder, vault = source[:-1], self.vault_of(source[:-1])
        fits = {
            path: fit
            for path in self.named(note_name(link.target))
            if (fit := _fit(path, folder, vault, link))
        }
        if link.kind == LinkKind.NAME or "/" not in link.target:
            # An alias must be the whole of a target with a slash, and not only its end.
            for name in {link.target} if "/" in link.target else names_sought(link):
                others = (path for path in self.named(name) if not _has_name(path, name))
                fits = dict.fromkeys(others, _Fit.ALIAS) | fits

        def remoteness(path: StorePath) -> tuple[bool, bool, _Fit, int, int, StorePath]:
            is_exact = fits[path] == _Fit.FIRST_PLACE
            shared = len(posixpath.commonprefix([path[:-1], folder]))
            is_outside_vault, is_outside_root = not is_within(path, vault.top), path[0] != source[0]
            return (
                is_outside_vault and not is_exact,
                is_outside_root and not is_exact,
                fits[path],
                len(path),
                -shared,
                path,
            )

        return min(fits, key=remoteness, default=None)

    def is_exact(self, source: StorePath, link: Link, path: StorePath) -> bool:
        """Whether a link spells out the way to a file, for a program that does not search by name."""
        vault = self.vault_of(source[:-1])
        is_searched_for = vault.is_obsidian and link.kind == LinkKind.PATH and "/" not in link.target
        fit = _fit(path, source[:-1], vault, link)
        return not is_searched_for and fit in (_Fit.FIRST_PLACE, _Fit.SECOND_PLACE)


def _fit(path: StorePath, folder: StorePath, vault: Vault, link: Link) -> _Fit | None:
    target = link.target
    written = tuple(name for name in target.split("/") if name)
    if not written or not _has_name(path, note_name(target)):
        return None
    if note_name(target) != written[-1] and suffix_of(written[-1]) != suffix_of(path[-1]):
        return None
    if target.startswith("/"):
        starts = [vault.top, ()]
    elif written[0] in (".", ".."):
        starts = [folder]
    elif link.kind == LinkKind.PATH and not vault.is_obsidian:
        starts = [folder, vault.top]
    else:
        starts = [vault.top, folder]
    parents = fold_path(path[:-1])
    for fit, start in zip((_Fit.FIRST_PLACE, _Fit.SECOND_PLACE), starts, strict=False):
        if fold_path(tuple(posixpath.normpath("/".join((*start, *written))).split("/"))[:-1]) == parents:
            return fit
    ending = fold_path(written[:-1])
    if target.startswith("/") or (ending and parents[-len(ending) :] != ending):
        return None
    return _Fit.BELOW if is_within(path, folder) else _Fit.ELSEWHERE


def _has_name(path: StorePath, name: str) -> bool:
    return fold_name(note_name(path[-1])) == fold_name(name)
