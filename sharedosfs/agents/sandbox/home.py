"""Prepares the folders that are an actor's own: its home, and its copies of `--config` places.

The agent has written there, so nothing here follows a link that it finds in them.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sharedosfs.agents.sandbox import sign_ins
from sharedosfs.agents.sandbox.secrets import real
from sharedosfs.agents.sandbox.terms import Copy
from sharedosfs.errors import SharedOSError

_DEEPEST = 32


class Copier:
    """Copies the owner's files for an actor."""

    def __init__(self, is_hidden: Callable[[Path], bool], in_mount: Callable[[Path], Path | None]) -> None:
        """`in_mount` says where the sandbox has a file that lies in a root."""
        self._is_hidden, self._in_mount = is_hidden, in_mount

    def put(self, home: Path, copy: Copy) -> None:
        with _opened(home, copy.target.parent) as folder, _staging(home) as staging:
            name, staged = copy.target.name, staging / "new"
            exists = name in os.listdir(folder)
            if exists and copy.once:
                return
            if isinstance(copy.source, bytes):
                staged.write_bytes(copy.source)
            elif name in sign_ins.SIGN_IN_FILES:
                if (lent := sign_ins.to_lend(copy.source, name, folder)) is None:
                    return
                staged.write_bytes(lent)
                staged.chmod(0o600)
            else:
                self._copy(copy.source, staged)
            if exists and (staged.is_dir() or not os.path.lexists(staged) or _is_folder(name, folder)):
                os.rename(name, staging / "old", src_dir_fd=folder)
            if os.path.lexists(staged):
                os.rename(staged, name, dst_dir_fd=folder)

    def lasting_copy(self, original: Path, copies: Path) -> Path:
        """For `--config`. It is made on first use, and only its sign-in is brought up to date."""
        name = f"{original.name[:64]}-{hashlib.sha256(bytes(original)).hexdigest()[:12]}"
        try:
            if not original.exists():
                original.mkdir(0o700, parents=True)
            self.put(copies, Copy(Path(name), original, once=True))
            for each in sign_ins.SIGN_IN_FILES if original.is_dir() else ():
                self.put(copies / name, Copy(Path(each), original / each))
        except OSError as error:
            raise SharedOSError(f"--config: cannot copy {original}: {error}") from None
        return copies / name

    def _copy(self, source: Path, target: Path, above: tuple[Path, ...] = ()) -> None:
        source = real(source)
        if mounted := self._in_mount(source):
            target.symlink_to(mounted)
        elif self._is_hidden(source) or source in above or len(above) > _DEEPEST:
            return
        elif source.is_file():
            shutil.copy2(source, target)
            target.chmod(target.stat().st_mode | stat.S_IWUSR)
        elif source.is_dir():
            target.mkdir()
            for child in source.iterdir():
                self._copy(child, target / child.name, (*above, source))


def make_mount_point(home: Path, place: Path, *, is_folder: bool) -> None:
    """bubblewrap would make it too, but through any link that the agent has left on the way."""
    with _opened(home, place if is_folder else place.parent) as folder:
        if not is_folder:
            _clear(place.name, folder, stat.S_ISREG)
            os.close(os.open(place.name, os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=folder))


def empty(home: Path) -> None:
    """A tool's cache may have folders that not even their owner can write."""
    with suppress(FileNotFoundError), _staging(home) as staging:
        home.rename(staging / "old")


@contextmanager
def _staging(home: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="staging-", dir=home.parent) as name:
        yield Path(name)


@contextmanager
def _opened(top: Path, inside: Path) -> Iterator[int]:
    """The folder's descriptor. It is made if need be."""
    top.mkdir(0o700, parents=True, exist_ok=True)
    top.chmod(0o700)
    folder = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in inside.parts:
            _clear(name, folder, stat.S_ISDIR)
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=folder)
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def _is_folder(name: str, folder: int) -> bool:
    return stat.S_ISDIR(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode)


def _clear(name: str, folder: int, is_wanted: Callable[[int], bool]) -> None:
    """Move what is of another kind out of the way."""
    with suppress(FileNotFoundError):
        if not is_wanted(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
            os.rename(name, f"{name[:200]}.{os.urandom(3).hex()}", src_dir_fd=folder, dst_dir_fd=folder)
