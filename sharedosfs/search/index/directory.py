"""Where an index's files lie, and how a new set of them is published in one step.

An index is a list of segments. A segment is a file in keyword/, its twin in graph/, and any number of
parts in vector/. No file ever changes; the manifest says which ones count.
"""

import fcntl
import json
import os
import secrets
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from sharedosfs.errors import Busy

FORMAT = 3  # Raise it when the files, the terms or the passages change: the index is then rebuilt.
MEMORY = "memory"
DOCUMENTS = "documents"
GRAPH_ORDER = "hnsw/order"
_KINDS = ("vector", "keyword", "graph")
_MANIFEST = "manifest.json"


class DamagedIndexError(Exception):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged")
        self.path = path


@dataclass(frozen=True)
class Manifest:
    segments: dict[str, list[str]] = field(default_factory=dict)  # Each with its vector parts.
    model: str = ""  # The identity of the model that made every vector.
    format: int = FORMAT

    def files(self) -> set[str]:
        twins = {f"{kind}/{name}" for name in self.segments for kind in ("keyword", "graph")}
        return twins | {f"vector/{part}" for parts in self.segments.values() for part in parts}


class Publication(NamedTuple):
    folder: Path
    manifest: Manifest


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Hold a lock if it is free, and yield whether it was. The kernel releases it when its holder dies."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True
    finally:
        os.close(descriptor)


@contextmanager
def wait_for_lock(path: Path, seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while True:
        with try_lock(path) as is_ours:
            if is_ours:
                yield
                return
        if time.monotonic() > deadline:
            raise Busy(f"another process holds {path} and may be stopped; resume or end it, and try again")
        time.sleep(0.003 if seconds < 3600 else 1)


class IndexDirectory(ABC):
    """One index's files. Anyone may read them; only the holder of the lock at `lock_path` writes."""

    role: str

    def __init__(self, state: Path) -> None:
        self.top = state / self.role
        self.lock_path = state / f"{self.role}.lock"

    def read(self) -> Publication:
        """The published folder and its manifest, which is empty if missing, damaged or outdated."""
        while True:
            folder = self._published()
            try:
                manifest = Manifest(**json.loads((folder / _MANIFEST).read_bytes()))
                if manifest.format == FORMAT and all(
                    name.partition("/")[2].isalnum() for name in manifest.files()
                ):
                    return Publication(folder, manifest)
            except (OSError, ValueError, TypeError, AttributeError):
                if folder != self._published():
                    continue
            return Publication(folder, Manifest())

    def new_file(self, kind: str, name: str = "") -> Path:
        """Where to write a file that the next manifest will name."""
        return self._prepare() / kind / (name or secrets.token_hex(8))

    def size(self) -> int:
        folder, manifest = self.read()
        total = 0
        for name in manifest.files():
            with suppress(OSError):
                total += (folder / name).stat().st_size
        return total

    @abstractmethod
    def publish(self, manifest: Manifest) -> None:
        """Switch readers to `manifest` and delete every file that it does not name."""

    @abstractmethod
    def _published(self) -> Path: ...

    @abstractmethod
    def _draft(self) -> Path: ...

    def _prepare(self) -> Path:
        # Never with parents=True: that would bring a deleted store's folder back.
        draft = self._draft()
        for folder in (self.top, draft, *(draft / kind for kind in _KINDS)):
            folder.mkdir(0o700, exist_ok=True)
        return draft

    def _seal(self, manifest: Manifest) -> Path:
        draft = self._prepare()
        (draft / "manifest.new").write_text(json.dumps(asdict(manifest)))
        (draft / "manifest.new").replace(draft / _MANIFEST)
        present = {f"{kind}/{name}" for kind in _KINDS for name in os.listdir(draft / kind)}
        for name in present - manifest.files():
            (draft / name).unlink(missing_ok=True)
        return draft


class MemoryDirectory(IndexDirectory):
    """One folder, changed in place."""

    role = MEMORY

    def publish(self, manifest: Manifest) -> None:
        self._seal(manifest)

    def _published(self) -> Path:
        return self.top / "indices"

    _draft = _published


class DocumentDirectory(IndexDirectory):
    """Numbered snapshots. A file that carries over is linked, not copied."""

    role = DOCUMENTS

    def publish(self, manifest: Manifest) -> None:
        previous, draft = self._published(), self._prepare()
        for name in manifest.files():
            with suppress(FileExistsError, FileNotFoundError):  # New, or found damaged and deleted.
                os.link(previous / name, draft / name)
        version = f"v{int(previous.name[1:]) + 1}"
        self._seal(manifest).rename(self.top / version)
        for name in os.listdir(self.top):
            if name != version:
                shutil.rmtree(self.top / name, ignore_errors=True)

    def _published(self) -> Path:
        try:
            names = os.listdir(self.top)
        except OSError:
            names = []
        versions = (int(name[1:]) for name in names if name[0] == "v" and name[1:].isdecimal())
        return self.top / f"v{max(versions, default=0)}"

    def _draft(self) -> Path:
        return self.top / "next"


def directories_of(state: Path) -> dict[str, IndexDirectory]:
    return {MEMORY: MemoryDirectory(state), DOCUMENTS: DocumentDirectory(state)}
