"""Taking the absolute path by which an agent's own file tools know a file."""

import posixpath
from collections.abc import Callable, Mapping
from pathlib import Path

from sharedosfs.gateway.view import View
from sharedosfs.policy.paths import StorePath

#: Gives the folders of this machine that show a part of the store, with the path that each shows.
LocalFolders = Callable[[], Mapping[Path, StorePath]]
_PATH_ARGUMENTS = ("path", "to")


def with_store_paths(arguments: object, view: View, folders: LocalFolders) -> object:
    """The arguments, with each path in one of the folders written from its root."""
    if not isinstance(arguments, Mapping):
        return arguments
    named = {name: arguments.get(name) for name in _PATH_ARGUMENTS}
    absolute = {name: text for name, text in named.items() if isinstance(text, str) and text.startswith("/")}
    return {**arguments, **{name: _from_root(text, view, folders) for name, text in absolute.items()}}


def _from_root(text: str, view: View, folders: LocalFolders) -> str:
    top = text.lstrip("/").partition("/")[0]
    if not top or top in view.roots():
        return text
    place, known = Path(posixpath.normpath(text)), folders()
    folder = next((each for each in (place, *place.parents) if each in known), None)
    return text if folder is None else "/" + "/".join((*known[folder], *place.relative_to(folder).parts))
