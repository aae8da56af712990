"""Keeping the search indexes. All but `start` and `stop` are the administrator's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharedosfs.errors import InvalidInput, SharedOSError, Unavailable
from sharedosfs.search.embedding.model import NO_MODEL, PRESETS, Model, ModelError, ModelMissingError
from sharedosfs.search.service import Service
from sharedosfs.store.store import Store

if TYPE_CHECKING:
    from sharedosfs.search.indexer.builder import Progress


def start(store: Store) -> None:
    """Index in the background from now on. Returns at once. Call `stop` before closing the store."""
    Service.of(store).start()


def stop(store: Store) -> None:
    Service.of(store).stop()


def update(
    store: Store,
    *,
    wait: bool = False,
    rebuild: bool = False,
    progress: Callable[["Progress"], None] | None = None,
) -> dict[str, Any]:
    """Index every file by keyword. With `wait`, also fetch the model and make every vector.

    Returns `status`. A model that cannot be had is no error here: it is that result's `model.problem`.
    """
    from sharedosfs.search.indexer import upkeep

    service = Service.of(store)
    store.notice_outside_edits()
    with _explained():
        upkeep.update(service.resources, vectors=wait, rebuild=rebuild, report=progress or (lambda _: None))
        result = status(store)
        if not wait and result["documents"]["pending"]:
            service.launcher.launch(linger=False)
    return result


def status(store: Store) -> dict[str, Any]:
    """Progress of each index, the model, and the files that were skipped or capped, with reasons."""
    from sharedosfs.search.indexer import upkeep

    service = Service.of(store)
    with _explained():
        return upkeep.status(service.resources) | {"workerRunning": service.launcher.is_running()}


def problems(store: Store) -> list[str]:
    """What is wrong with the model or the indexes, each with the way out."""
    from sharedosfs.search.indexer import upkeep

    with _explained():
        return upkeep.problems(Service.of(store).resources)


def set_model(store: Store, name: str | None = None, **options: str | int | float | None) -> dict[str, Any]:
    """Choose a Hugging Face repository, a folder, "multilingual", "none", or with no name the default.

    `options` are the other fields of `Model`. The model is fetched and tried first; if it does not work,
    nothing changes. Vectors of the previous model stop being used at once.
    """
    table: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    if name in PRESETS:
        table = PRESETS[name] | table
    elif name:
        folder = Path(name).expanduser()
        if folder.is_dir() or name.startswith(("/", ".", "~")):
            table["name"] = str(folder.resolve())
            usual = (Model.file, "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
            table.setdefault("file", next((file for file in usual if (folder / file).is_file()), usual[-1]))
        else:
            table["name"] = name
    try:
        model = Model.from_settings(table)
        if model.name != NO_MODEL:
            _try_out(model)
    except ModelError as error:
        raise InvalidInput(f"{error}; the store keeps its present model") from None
    store.update_settings(Service.of(store).resources.settings._replace(model=table))
    return asdict(model)


def run_worker(store: Store) -> None:
    """Be the document worker, in the foreground, until the process is ended or the store deleted."""
    from sharedosfs.search.indexer import worker

    with _explained():
        worker.serve(Service.of(store).resources, lambda _: True, watch=True)


def erase_old_content(store: Store) -> None:
    """Afterwards no index file holds text, terms or vectors of content that is not current."""
    from sharedosfs.search.indexer import upkeep

    with _explained():
        upkeep.erase_old_content(Service.of(store).resources)


def _try_out(model: Model) -> None:
    from sharedosfs.search.embedding.embedder import Embedder

    try:
        model.files()
    except ModelMissingError:
        model.download()
    Embedder(model, "").check_length()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = Unavailable if error.errno else SharedOSError
        raise kind(f"cannot use the search index: {error}") from None
