"""`settings.json`: a store's roots, pattern lists, model and engine. People may edit it."""

import fcntl
import fnmatch
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sharedosfs.errors import InvalidInput, SharedOSError, TooLarge
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.tool_names import DATABASES as DATABASES
from sharedosfs.policy.tool_names import EDITOR_STATE, GENERATED_FOLDERS
from sharedosfs.policy.wire import path_from_json
from sharedosfs.store.records import FORMAT, Entry

T = TypeVar("T")

STATE_FOLDER = ".sharedosfs"
LOCAL_ENGINE = "local"
DEFAULT_ROOTS = ("Raw", "Memory", "Workspace", "Wiki")
ROLES = ("memory", "documents")

#: A new file that is larger gets no history.
MAX_HISTORY_SIZE = 64 << 20
#: The largest content that the store keeps.
MAX_KEPT_SIZE = 2 << 30
#: The largest file that can be written, holes included.
MAX_FILE_SIZE = 64 << 30

DEFAULT_NO_HISTORY = (*(f"{name}/" for name in GENERATED_FOLDERS), *DATABASES, *EDITOR_STATE)
DEFAULT_NO_INDEX = (*DEFAULT_NO_HISTORY, ".obsidian/", ".trash/")

#: From so many passages on, search scores only the promising files, and builds graphs to find them.
DEFAULT_LARGE_SCOPE = 150_000

_JSON_KINDS: dict[type, str] = {int: "a number", str: "text in quotes", list: "a list", dict: "an object"}


class Patterns:
    """Shell patterns for the end of a file's path. One that ends in `/` matches all in such a folder."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        by_shape: dict[tuple[int, bool], list[str]] = {}
        for pattern in self.patterns:
            bare = pattern.strip("/")
            shape = (bare.count("/") + 1, pattern.endswith("/"))
            by_shape.setdefault(shape, []).append(fnmatch.translate(bare))
        self._shapes = [(*shape, re.compile("|".join(parts)).match) for shape, parts in by_shape.items()]

    def match(self, path: StorePath) -> bool:
        for length, of_folders, match in self._shapes:
            for end in range(length, len(path)) if of_folders else (len(path),):
                if match("/".join(path[max(end - length, 0) : end])):
                    return True
        return False


class Root(NamedTuple):
    role: str
    #: None on an engine without plain folders.
    folder: Path | None


class Settings(NamedTuple):
    engine: str
    roots: Mapping[str, Root]
    no_history: Patterns
    no_index: Patterns
    model: Mapping[str, Any]
    #: What the file said. The catalog has the last word.
    format: int = FORMAT
    large_scope: int = DEFAULT_LARGE_SCOPE

    @property
    def many_files(self) -> int:
        """As many as make a large scope, at five passages each."""
        return self.large_scope // 5

    def keeps_history(self, path: StorePath, size: int, over: Entry | None = None) -> bool:
        """Whether new content gets a history. It always does when it replaces a file that has one."""
        return bool(over and over.versioned) or (size <= MAX_HISTORY_SIZE and not self.no_history.match(path))


def check_file_size(size: int) -> None:
    if size > MAX_FILE_SIZE:
        raise TooLarge(f"a file has at most {MAX_FILE_SIZE >> 30} GiB, holes included; split it")


def check_keepable(size: int) -> None:
    if size > MAX_KEPT_SIZE:
        raise TooLarge(
            f"the store keeps content of up to {MAX_KEPT_SIZE >> 30} GiB; a larger file must have no "
            "history, and only a person can delete someone else's"
        )


def settings_file(store: Path) -> Path:
    return store / STATE_FOLDER / "settings.json"


def new_settings(store: Path, adopted: Mapping[str, Path], engine: str = LOCAL_ENGINE) -> Settings:
    folders = {name: store / name for name in DEFAULT_ROOTS} | dict(adopted)
    roots = {
        name: Root("memory" if name == "Memory" else "documents", folder if engine == LOCAL_ENGINE else None)
        for name, folder in folders.items()
    }
    check_roots(store, roots)
    return Settings(engine, roots, Patterns(DEFAULT_NO_HISTORY), Patterns(DEFAULT_NO_INDEX), {})


def check_roots(store: Path, roots: Mapping[str, Root]) -> None:
    taken = {"the store's state folder": store / STATE_FOLDER}
    for name, root in roots.items():
        if path_from_json([name], "a root's name") != (name,) or name.startswith("."):
            raise InvalidInput(f"{name!r} cannot be a root's name; choose another")
        if root.role not in ROLES:
            raise InvalidInput(f"the role of {name} must be memory or documents, not {root.role!r}")
        if root.folder is None:
            continue
        folder = root.folder.resolve()
        for what, other in taken.items():
            if folder.is_relative_to(other) or other.is_relative_to(folder):
                raise InvalidInput(
                    f"the root {name} ({folder}) overlaps {what} ({other}); "
                    "keep the store and each root in folders of their own"
                )
        taken[f"the root {name}"] = folder


def check_format(found: object, store: Path) -> int:
    if not (isinstance(found, int) and 1 <= found <= FORMAT):
        raise SharedOSError(
            f"the store at {store} has format {found}, and this sharedosfs reads formats up to {FORMAT}; "
            "upgrade sharedosfs"
        )
    return found


def load_settings(store: Path) -> Settings:
    file = settings_file(store)
    try:
        settings = _settings_from(json.loads(file.read_bytes()), store)
    except (FileNotFoundError, NotADirectoryError):
        raise SharedOSError(
            f"there is no store at {store}; make one with `mountctl init`, or name another with --store"
        ) from None
    except OSError as error:
        raise SharedOSError(f"cannot read {file}: {error.strerror}; act as the store's owner") from None
    except (ValueError, RecursionError) as error:
        raise SharedOSError(f"{file} is malformed: {error}; correct it") from None
    check_roots(store, settings.roots)
    return settings


def _settings_from(data: object, store: Path) -> Settings:
    """Raises a ValueError that names the field."""
    if not isinstance(data, dict):
        raise ValueError("it must hold a JSON object")
    if _field(data, "format", int) < 1:
        raise ValueError('"format" must be 1 or more')
    found = check_format(data["format"], store)
    engine, roots = _field(data, "engine", str), {}
    for name in _field(data, "roots", dict):
        root, within = _field(data["roots"], name, dict, "roots."), f"roots.{name}."
        folder = _field(root, "folder", str, within) if engine == LOCAL_ENGINE else None
        if folder is not None and (not folder or "\0" in folder):
            raise ValueError(f'"{within}folder" must name a folder')
        place = store / os.path.expanduser(folder) if folder else None
        roots[name] = Root(_field(root, "role", str, within), place)
    for key in ("no_history", "no_index"):
        if not all(isinstance(pattern, str) for pattern in _field(data, key, list)):
            raise ValueError(f'"{key}" must be a list of texts in quotes')
    no_history, no_index = Patterns(data["no_history"]), Patterns(data["no_index"])
    large_scope = _field({"large_scope": DEFAULT_LARGE_SCOPE} | data, "large_scope", int)
    return Settings(engine, roots, no_history, no_index, _field(data, "model", dict), found, large_scope)


def _field(data: Mapping[str, object], key: str, kind: type[T], within: str = "") -> T:
    if key not in data:
        raise ValueError(f'"{within}{key}" is missing')
    value = data[key]
    if not isinstance(value, kind) or isinstance(value, bool):
        raise ValueError(f'"{within}{key}" must be {_JSON_KINDS[kind]}, not {json.dumps(value)[:40]}')
    return value


@contextmanager
def changing_settings(store: Path) -> Iterator[None]:
    """Keeps two commands from each saving the settings without the other's change."""
    with open(settings_file(store).with_suffix(".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def save_settings(store: Path, settings: Settings) -> None:
    def place(folder: Path | None) -> str | None:
        # Folders inside the store are relative, so that the store can be moved or restored elsewhere.
        if folder is None:
            return None
        return str(folder.relative_to(store) if folder.is_relative_to(store) else folder)

    data = {
        "format": FORMAT,
        "engine": settings.engine,
        "roots": {
            name: {"role": root.role, "folder": place(root.folder)} for name, root in settings.roots.items()
        },
        "no_history": settings.no_history.patterns,
        "no_index": settings.no_index.patterns,
        "model": dict(settings.model),
    }
    if settings.large_scope != DEFAULT_LARGE_SCOPE:
        data["large_scope"] = settings.large_scope
    save_json(settings_file(store), data)


def save_json(file: Path, data: object) -> None:
    """Replace the file in one step."""
    temporary = file.with_suffix(f".{os.getpid()}")
    with temporary.open("w") as output:
        output.write(json.dumps(data, indent=2) + "\n")
        output.flush()
        os.fsync(output.fileno())
    with suppress(FileNotFoundError):
        # It may hold a database's password.
        temporary.chmod(file.stat().st_mode)
    temporary.replace(file)
