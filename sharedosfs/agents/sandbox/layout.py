"""What a sandbox's file tree holds, as bubblewrap's arguments."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable
from enum import Enum, auto
from pathlib import Path

from sharedosfs.agents.sandbox import sign_ins
from sharedosfs.agents.sandbox.secrets import homes, real
from sharedosfs.errors import InvalidInput, SharedOSError

TOP = Path("/")
_PRIVATE = (Path("/tmp"), Path("/run"))
_DEVICES, _PROCESSES = Path("/dev"), Path("/proc")
# Name resolution and NixOS's programs live under /run.
_NEEDED = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver")


class _Kind(Enum):
    READ_ONLY = auto()
    WRITABLE = auto()
    #: Shows something other than what the host has at that path.
    REPLACED = auto()
    HIDDEN = auto()


class Layout:
    """Layers by path. The deepest one above a file decides what the command sees there."""

    def __init__(self, hidden: Collection[Path], covered: Collection[Path]) -> None:
        """`covered` are folders that look empty already."""
        self._hidden, self._covered = {*hidden, *covered}, covered
        #: The files that `arguments` leaves to be covered before bubblewrap starts.
        self.hidden_files: list[Path] = []
        self._layers: dict[Path, tuple[_Kind, list[str | Path]]] = {}
        self._bind(TOP, _Kind.READ_ONLY)
        self._layers[_DEVICES] = (_Kind.REPLACED, ["--dev", _DEVICES])
        self._layers[_PROCESSES] = (_Kind.REPLACED, ["--proc", _PROCESSES])
        for place in _PRIVATE:
            self._layers[place] = (_Kind.REPLACED, ["--tmpfs", place])

    def work_in(self, folder: Path, store: Path) -> None:
        self._require_visible(folder, "the working folder")
        if folder in self._layers or folder.is_relative_to(_PROCESSES):
            return
        holds_too_much = any(place.is_relative_to(folder) for place in (*homes(), store))
        self._bind(folder, _Kind.READ_ONLY if holds_too_much else _Kind.WRITABLE)

    def allow_write(self, place: Path) -> None:
        self._require_visible(place, "--allow-write")
        if not place.exists():
            raise InvalidInput(f"--allow-write: {place} does not exist; make it first")
        if place in (TOP, _DEVICES, *_PRIVATE) or place.is_relative_to(_PROCESSES):
            raise InvalidInput(f"--allow-write: {place} cannot be shared with a sandbox; name a folder in it")
        self._bind(place, _Kind.WRITABLE)

    def use_copy(self, original: Path, copies: Path) -> None:
        """Show the actor's own copy of a configuration folder or file, which is made on first use."""
        self._require_visible(original, "--config")
        if any(place.is_relative_to(original) for place in (*homes(), *_PRIVATE)):
            raise InvalidInput(f"--config: {original} is too much to copy; name a folder such as ~/.claude")
        copy = copies / f"{original.name[:64]}-{hashlib.sha256(bytes(original)).hexdigest()[:12]}"
        try:
            if not original.exists():
                original.mkdir(0o700, parents=True)
            if not copy.exists():
                self._copy(original, copy)
            if original.is_dir():
                sign_ins.lend(original, copy)
        except OSError as error:
            raise SharedOSError(f"--config: cannot copy {original}: {error}") from None
        self._layers[original] = (_Kind.REPLACED, ["--bind", copy, original])

    def is_writable(self, place: Path) -> bool:
        return self._kind_above(place) is _Kind.WRITABLE

    def arguments(self) -> list[str]:
        for place in (*homes(), *map(real, _NEEDED)):
            if self._above(place) in _PRIVATE and place not in _PRIVATE:
                self._show(place)
        arguments: list[str | Path] = []
        # Our own code runs outside the sandbox, so the command may use it and may not change it.
        for place in _program_folders():
            if self._above(place) in _PRIVATE or self.is_writable(place):
                self._show(place)
        for place in sorted(self._hidden):
            if self._kind_above(place) in (_Kind.READ_ONLY, _Kind.WRITABLE):
                self._hide(place)
        self._pin_folders_above_layers()
        for place in sorted(self._layers):
            arguments += self._layers[place][1]
        for name in _NEEDED[1:]:
            if os.path.islink(name):
                arguments += ["--symlink", real(name), name]
        return list(map(str, arguments))

    def _hide(self, place: Path) -> None:
        self._layers[place] = (_Kind.HIDDEN, [])
        if place in self._covered:
            return
        if place.is_dir():
            self._layers[place] = (_Kind.HIDDEN, ["--tmpfs", place, "--remount-ro", place])
        else:
            self.hidden_files.append(place)

    def _pin_folders_above_layers(self) -> None:
        """Renaming a folder would carry a root away from the path that the next run hides.

        A mount point cannot be renamed, so each writable folder on the way becomes one.
        """
        for place in list(self._layers):
            for folder in reversed(place.parents):
                if folder not in self._layers and self.is_writable(folder):
                    self._layers[folder] = (_Kind.WRITABLE, ["--bind-try", folder, folder])

    def _bind(self, place: Path, kind: _Kind) -> None:
        self._layers[place] = (kind, ["--bind" if kind is _Kind.WRITABLE else "--ro-bind", place, place])

    def _show(self, place: Path) -> None:
        if place.exists() and not self._cover_of(place):
            self._bind(place, _Kind.READ_ONLY)

    def _above(self, place: Path) -> Path:
        return next(folder for folder in (place, *place.parents) if folder in self._layers)

    def _kind_above(self, place: Path) -> _Kind:
        return self._layers[self._above(place)][0]

    def _cover_of(self, place: Path) -> Path | None:
        return next((each for each in (place, *place.parents) if each in self._hidden), None)

    def _require_visible(self, place: Path, what: str) -> None:
        if cover := self._cover_of(place):
            raise InvalidInput(
                f"{what}: {place} cannot be used, since the sandbox hides {cover}; choose another place. "
                "The store's files are reached through $SHAREDOSFS_ROOT, as far as grants allow"
            )

    def _copy(self, original: Path, copy: Path) -> None:
        def left_out(folder: str, names: list[str]) -> Iterable[str]:
            for place in (Path(folder, name) for name in names):
                if place in self._hidden or not (place.is_symlink() or place.is_dir() or place.is_file()):
                    yield place.name

        copy.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=copy.parent) as staging:
            staged = Path(staging, "copy")
            if original.is_dir():
                shutil.copytree(original, staged, symlinks=True, ignore=lambda *at: set(left_out(*at)))
            else:
                shutil.copy2(original, staged)
            if not copy.exists():
                staged.rename(copy)


def _program_folders() -> list[Path]:
    package = real(__file__).parents[2]
    return sorted({real(sys.prefix), real(sys.base_prefix), package, package.with_name("mountctl")})
