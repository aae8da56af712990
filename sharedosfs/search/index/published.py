"""Opening what an index has published."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sharedosfs.search.index.arrays import ArrayFile
from sharedosfs.search.index.directory import DamagedIndexError, IndexDirectory, Manifest
from sharedosfs.search.index.segment import Segment
from sharedosfs.search.index.vectors import VectorPart


class _Opened(NamedTuple):
    stamp: object  # Changes when the file does.
    file: ArrayFile | None  # None if it is damaged.


class PublishedIndex(NamedTuple):
    """The published files that are present and sound."""

    parts: dict[Segment, list[VectorPart]]
    model: str
    is_whole: bool

    def manifest(self) -> Manifest:
        names = {segment.name: [part.name for part in parts] for segment, parts in self.parts.items()}
        return Manifest(names, self.model)


class IndexReader:
    """Keeps files mapped from one snapshot to the next. For one thread at a time."""

    def __init__(self, directory: IndexDirectory) -> None:
        self.directory = directory
        self._files: dict[str, _Opened] = {}
        self._segments: dict[str, Segment] = {}
        self._parts: dict[str, VectorPart] = {}

    def published(self) -> PublishedIndex:
        while True:
            found = self.directory.read()
            published = self._open(found.folder, found.manifest)
            if published.is_whole or self.directory.read() == found:
                return published

    def verify(self) -> list[Path]:
        """Test every checksum. Returns the files that are damaged or missing."""
        self.published()
        for opened in list(self._files.values()):
            try:
                dict(opened.file or {})
            except DamagedIndexError as error:
                self.discard(error)
        folder, manifest = self.directory.read()
        if self._open(folder, manifest).is_whole or self.directory.read() != (folder, manifest):
            return []
        sound = {name for name, opened in self._files.items() if opened.file}
        return sorted(folder / name for name in manifest.files() - sound)

    def discard(self, error: DamagedIndexError) -> None:
        """Stop using a damaged file, and delete it, which tells the builder to make it again."""
        name = f"{error.path.parent.name}/{error.path.name}"
        if name in self._files:
            self._files[name] = self._files[name]._replace(file=None)
            with suppress(OSError):
                (self.directory.read().folder / name).unlink()

    def release_pages(self) -> None:
        for opened in self._files.values():
            if opened.file:
                opened.file.release_pages()

    def _open(self, folder: Path, manifest: Manifest) -> PublishedIndex:
        names = manifest.files()
        self._files = {name: self._files[name] for name in names & self._files.keys()}
        parts: dict[Segment, list[VectorPart]] = {}
        for name, part_names in manifest.segments.items():
            if segment := self._segment(folder, name):
                parts[segment] = [part for each in part_names if (part := self._part(folder, each))]
        self._segments = {segment.name: segment for segment in parts}
        self._parts = {part.name: part for each in parts.values() for part in each}
        is_whole = 2 * len(self._segments) + len(self._parts) == len(names)
        return PublishedIndex(parts, model=manifest.model, is_whole=is_whole)

    def _segment(self, folder: Path, name: str) -> Segment | None:
        keyword, graph = self._file(folder, f"keyword/{name}"), self._file(folder, f"graph/{name}")
        if not keyword or not graph:
            return None
        known = self._segments.get(name)
        try:
            return (
                known
                if known and known.keyword is keyword and known.graph is graph
                else Segment(name, keyword, graph)
            )
        except DamagedIndexError as error:
            self.discard(error)
            return None

    def _part(self, folder: Path, name: str) -> VectorPart | None:
        if not (file := self._file(folder, f"vector/{name}")):
            return None
        known = self._parts.get(name)
        try:
            return known if known and known.arrays is file else VectorPart(name, file)
        except DamagedIndexError as error:
            self.discard(error)
            return None

    def _file(self, folder: Path, name: str) -> ArrayFile | None:
        # Checked on every use: touching a mapped file that was cut short would kill the process.
        try:
            status = os.stat(f"{folder}/{name}")
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
            if name not in self._files or self._files[name].stamp != stamp:
                self._files[name] = _Opened(stamp, file=None)
                self._files[name] = _Opened(stamp, ArrayFile(folder / name))
        except OSError:
            self._files.pop(name, None)
            return None
        except DamagedIndexError as error:
            self.discard(error)
        return self._files[name].file
