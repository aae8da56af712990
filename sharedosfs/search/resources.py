"""What one process's searching and indexing of a store share: settings, index folders and the model."""

import hashlib
import json
import os
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from sharedosfs.errors import SharedOSError
from sharedosfs.policy.tool_names import PACKAGE_FOLDERS, UNSEARCHED_FOLDERS
from sharedosfs.search.embedding.model import Model, ModelError
from sharedosfs.search.index.directory import directories_of
from sharedosfs.store.settings import DEFAULT_NO_INDEX, Settings, load_settings, settings_file
from sharedosfs.store.store import Store

if TYPE_CHECKING:
    from sharedosfs.search.embedding.embedder import Embedder
    from sharedosfs.search.index.arrays import Array

_RECENT_VECTORS = 512
# Left out of every store, whenever it was made. Those that the settings list are for the settings to decide.
_TOOL_FOLDERS = [
    f"{folder}/" for folder in (*UNSEARCHED_FOLDERS, *PACKAGE_FOLDERS) if f"{folder}/" not in DEFAULT_NO_INDEX
]


class Resources:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.directories = directories_of(store.state)
        self.searches_running = 0
        self.download_failure = ""
        self._settings = store.settings
        self._settings_stamp: object = None
        self._model_lock = threading.RLock()
        self._model_stamp: object = None
        self._identity = ""
        self._confirmed: Model | None = None  # Its files need no new look before `_confirmed_until`.
        self._confirmed_until = 0.0
        self._loaded: Embedder | ModelError | None = None
        self._recent: dict[tuple[str, int], Array] = {}

    @property
    def settings(self) -> Settings:
        """The store's settings as they are now, so that a running mount follows a change of model."""
        with suppress(OSError, SharedOSError):
            status = settings_file(self.store.folder).stat()
            if (stamp := (status.st_ino, status.st_mtime_ns)) != self._settings_stamp:
                self._settings, self._settings_stamp = load_settings(self.store.folder), stamp
        return self._settings

    @property
    def ignored(self) -> tuple[str, ...]:
        """Patterns for the files that are not searched."""
        settings = self.settings
        return tuple(
            dict.fromkeys((*settings.no_history.patterns, *settings.no_index.patterns, *_TOOL_FOLDERS))
        )

    @property
    def model(self) -> Model:
        return Model.from_settings(self.settings.model)

    @property
    def loaded_embedder(self) -> "Embedder | None":
        """The model that is in memory, if any. It may no longer be the store's."""
        loaded = self._loaded
        return None if isinstance(loaded, ModelError) else loaded

    def model_identity(self) -> str:
        """What names the model's vectors, found without loading it. Empty if no model works."""
        with self._model_lock:
            try:
                self._follow_model()
            except ModelError:
                return ""
            return "" if isinstance(self._loaded, ModelError) else self._identity

    def embedder(self) -> "Embedder":
        """The store's model, or ModelError. One that failed is not tried again until its files change."""
        with self._model_lock:
            model = self._follow_model()
            if self._loaded is None:
                from sharedosfs.search.embedding.embedder import Embedder

                try:
                    self._loaded = Embedder(model, self._identity)
                except ModelError as error:
                    self._loaded = error
            if isinstance(self._loaded, ModelError):
                raise ModelError(str(self._loaded))
            return self._loaded

    def recall(self, embedder: "Embedder", key: int) -> "Array | None":
        return self._recent.get((embedder.identity, key))

    def embed(self, embedder: "Embedder", key: int, text: str) -> "Array":
        """A passage's vector. It is remembered for a while, since a search and the sidecar both want it."""
        if (vector := self.recall(embedder, key)) is None:
            vector = embedder.passage(text)
            with self._model_lock:
                if len(self._recent) >= _RECENT_VECTORS:
                    del self._recent[next(iter(self._recent))]
                self._recent[embedder.identity, key] = vector
        return vector

    def last_erasure(self) -> bytes:
        """A token that each purge changes, so that other machines' indexes erase what it removed."""
        with self.store.read() as catalog:
            return catalog.reader.get("meta", b"index_erasure") or b""

    def graph_generation(self) -> str:
        """What the graphs that may still serve have in common: no purge and no other model has come since."""
        return hashlib.sha256(self.model_identity().encode() + self.last_erasure()).hexdigest()[:16]

    def announce_erasure(self) -> None:
        with self.store.engine.write(durable=True) as writer:
            writer.put("meta", b"index_erasure", os.urandom(8))

    def complete_at(self, role: str, circumstances: int) -> int:
        """The feed position at which an index was last complete, or 0 if anything else has changed since."""
        with suppress(OSError, ValueError):
            seq, then = map(int, (self.store.state / f"{role}.complete").read_text().split())
            if then == circumstances:
                return seq
        return 0

    def mark_complete(self, role: str, seq: int, circumstances: int) -> None:
        (self.store.state / f"{role}.complete").write_text(f"{seq} {circumstances}\n")

    def circumstances(self, role: str) -> int:
        """A checksum of all but the files themselves that could give an index work to do."""
        folder, manifest = self.directories[role].read()
        stamps: list[object] = [self.ignored, dict(self.settings.model), asdict(manifest)]
        stamps.append(self.last_erasure().hex())
        paths = [folder / name for name in sorted(manifest.files())]
        with suppress(ModelError):
            paths += self.model.files()
        for path in paths:
            with suppress(OSError):
                stamps.append((path.name, (status := path.stat()).st_size, status.st_mtime_ns))
        return zlib.crc32(json.dumps(stamps).encode())

    def _follow_model(self) -> Model:
        """The model that the settings name. The loaded one is dropped if that, or its files, changed."""
        model, now = self.model, time.monotonic()
        if (
            self._confirmed == model
            and now < self._confirmed_until
            and not isinstance(self._loaded, ModelError | None)
        ):
            return model
        try:
            stamp = (model, [(status.st_size, status.st_mtime_ns) for status in map(os.stat, model.files())])
            if stamp != self._model_stamp:
                self._identity, self._model_stamp, self._loaded = model.identity(), stamp, None
        except OSError as error:
            raise ModelError(f"cannot read {error.filename}: {error.strerror}") from error
        self._confirmed, self._confirmed_until = model, now + 1
        return model
