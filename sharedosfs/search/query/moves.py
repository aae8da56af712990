"""What a move does to links, and how each one that it breaks would be written afterwards."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.search.index.record import LabelKind, label, names_by_path, note_name, page_name
from sharedosfs.search.query.graph import Graph, seeks_any
from sharedosfs.search.query.link_targets import Resolver, Vault
from sharedosfs.text.links import Link, LinkKind


class BrokenLink(NamedTuple):
    note: StorePath  # Where it is before the move.
    link: Link
    mended: str | None  # The target that would lead where the link does now, if any would.


class PlannedMove:
    """Resolves links both as they are, and as they would be once `source` stands at `target`."""

    def __init__(self, graph: Graph, files: set[int], source: StorePath, target: StorePath) -> None:
        """`files` are those of the graph that lie at or below `source`."""
        self._graph, self._files, self._source, self._target = graph, files, source, target
        self._arrivals: dict[int, list[StorePath]] = {}  # By each name that they have at their new paths.
        for path in (self.destination(graph.corpus.path(file)) for file in self._files):
            for name in names_by_path(path):
                self._arrivals.setdefault(label(LabelKind.LINK, name), []).append(path)
        self._afterwards = Resolver(self._named_afterwards, self._vault_afterwards)

    def destination(self, path: StorePath) -> StorePath:
        return (*self._target, *path[len(self._source) :]) if is_within(path, self._source) else path

    def broken_links(self) -> list[BrokenLink]:
        """The links that lead to a file now, and would then lead to another or to none."""
        graph = self._graph
        # A file's new name can also capture links that meant another.
        names = {name for file in self._files for name in graph.names_of(file)} | self._arrivals.keys()
        broken = []
        for file in sorted(self._files | graph.files_seeking(names), key=graph.corpus.path):
            if (note := graph.corpus.path(file)) == self._target:
                continue
            for link in graph.links_in(file):
                meant = (file in self._files or seeks_any(link, names)) and graph.resolver.resolve(note, link)
                if meant and not self._still_holds(note, link, meant):
                    fitting = (
                        text
                        for text in self._spellings(note, link, meant)
                        if self._leads_to(note, link._replace(target=text), meant)
                    )
                    broken.append(BrokenLink(note, link, mended=next(fitting, None)))
        return broken

    def _still_holds(self, note: StorePath, link: Link, meant: StorePath) -> bool:
        """A link that gave the very path must go on doing so: only some programs look further afield."""
        was_exact = link.kind != LinkKind.NAME and self._graph.resolver.is_exact(note, link, meant)
        is_exact = self._afterwards.is_exact(self.destination(note), link, self.destination(meant))
        return self._leads_to(note, link, meant) and (is_exact or not was_exact)

    def _leads_to(self, note: StorePath, link: Link, meant: StorePath) -> bool:
        return self._afterwards.resolve(self.destination(note), link) == self.destination(meant)

    def _spellings(self, note: StorePath, link: Link, meant: StorePath) -> Iterator[str]:
        """Ways to name a file after the move, those nearest to the link's present style first."""
        old, folder, path = link.target, self.destination(note)[:-1], self.destination(meant)
        has_suffix = note_name(old) != old.rstrip("/").rpartition("/")[2]
        name = path[-1] if has_suffix or note_name(meant[-1]) == meant[-1] else note_name(path[-1])
        vault = self._afterwards.vault_of(folder)
        relative = posixpath.relpath("/".join(("", *path[:-1], name)), "/".join(("", *folder)))
        dotted = relative if relative.startswith("../") else f"./{relative}"
        from_top = "/".join((*path[len(vault.top) : -1], name)) if is_within(path, vault.top) else None
        is_page_name = old.casefold() == page_name(note_name(meant[-1])).casefold()
        if link.kind == LinkKind.CARD and from_top:
            yield from_top
        elif old.startswith("/"):
            yield "/" + (from_top or "/".join((*path[:-1], name)))
        elif old.startswith("./"):
            yield dotted
        elif old.startswith("../") or (link.kind == LinkKind.PATH and not vault.is_obsidian):
            yield dotted if link.kind == LinkKind.NAME or old.startswith("../") else relative
        elif is_page_name and not vault.is_obsidian:
            yield page_name(name)
        elif "/" not in old and from_top:
            yield name
        if from_top:
            yield from_top
        yield dotted

    def _named_afterwards(self, name: str) -> Iterator[StorePath]:
        sought = label(LabelKind.LINK, name)
        yield from self._arrivals.get(sought, ())
        for path in self._graph.resolver.named(name):
            if is_within(path, self._source):
                if sought not in {label(LabelKind.LINK, own) for own in names_by_path(path)}:
                    yield self.destination(path)  # An alias or an id goes with its note.
            elif path != self._target:
                yield path

    def _vault_afterwards(self, folder: StorePath) -> Vault:
        if is_within(folder, self._target):
            vault = self._graph.resolver.vault_of((*self._source, *folder[len(self._target) :]))
            if is_within(vault.top, self._source):
                return vault._replace(top=self.destination(vault.top))
        return self._graph.resolver.vault_of(folder)
