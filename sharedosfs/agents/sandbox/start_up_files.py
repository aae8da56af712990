"""Keeps what an agent writes from later running as the owner: git's hooks and settings, and start-up files.

What exists is shown as a private copy, so the owner's tools never see the agent's version, even during the
run. What the agent makes is renamed when the run ends.
"""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from sharedosfs.agents.sandbox.layout import Kind, Layout
from sharedosfs.agents.sandbox.repository import Repository, git
from sharedosfs.agents.sandbox.secrets import real
from sharedosfs.policy.tool_names import GENERATED_FOLDERS, PACKAGE_FOLDERS
from sharedosfs.text.instructions import START_UP_NAMES

SET_ASIDE = ".from-agent"
#: In a git folder: what runs commands, and what points git at another folder.
_OF_GIT = ("config", "config.worktree", "hooks", "commondir", "gitdir", "objects/info/alternates")
#: All that a repository which the agent has made keeps of its settings.
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)|branch\..*\.(remote|merge)|remote\..*\.fetch"
)
_DEEPEST_REPOSITORY = 3
_LARGEST_COPY = 64 << 20


class StartUpFiles:
    def __init__(
        self,
        tops: Sequence[Path],
        repository: Repository | None,
        settings: Sequence[tuple[str, str]],
        allowed: Sequence[Path],
    ) -> None:
        """`tops` are the project's folder and the working folder. `allowed` is what `--allow-write` names."""
        self._tops, self._repository = tops, repository
        named = [top / name for top in tops for name in START_UP_NAMES]
        for key, value in settings if repository else ():
            if repository and key == "core.hookspath":
                named.append(repository.top / os.path.expanduser(value))
            elif repository and re.fullmatch(r"include(if\..*)?\.path", key):
                named.append(repository.common / os.path.expanduser(value))
        named = [Path(os.path.normpath(each)) for each in named]
        self._named = [
            each for each in (*named, *map(real, named)) if any(top in each.parents for top in tops)
        ]
        self._allowed = allowed
        self._known_repositories = set(self._git_entries())
        #: What was there at the start: a link's target, or else None.
        self._before = {each: _target(each) for each in self._guarded() if os.path.lexists(each)}
        self._copies: dict[Path, Path] = {}

    def existing(self) -> list[Path]:
        """Without links, and without what lies in another of them."""
        plain = {place for place, target in self._before.items() if target is None and real(place) == place}
        return sorted(place for place in plain if plain.isdisjoint(place.parents))

    def shield(self, layout: Layout, private: Path) -> None:
        """Show a copy of each that the command could write. The copies are made in `private`."""
        for number, place in enumerate(self.existing()):
            if layout.kind_at(place) != Kind.WRITABLE or layout.is_hidden(place):
                continue
            # Claude Code keeps whole worktrees there.
            passed = [each for each in (place / "worktrees", *self._allowed) if place in each.parents]
            if _size(place, passed) > _LARGEST_COPY:
                layout.protect(place, "a start-up file")
                continue
            for copy in (private / f"start-up-{number}", private / f"original-{number}"):
                _copy(place, copy, passed, layout)
            self._copies[place] = private / f"start-up-{number}"
            layout.replace(place, self._copies[place], "a copy, whose changes are set aside")
            for each in filter(os.path.exists, passed):
                layout.show(each, "--allow-write", Kind.WRITABLE)

    def set_aside(self) -> list[Path]:
        """After the run. Returns where the agent's versions are now."""
        aside = []
        for place, copy in self._copies.items():
            original = copy.with_name(copy.name.replace("start-up", "original"))
            if changed := list(_changed(original, copy)):
                aside.append(kept := _free_name(place))
                for file in changed:
                    (saved := kept / file.relative_to(copy)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, saved, follow_symlinks=False)
        for entry in set(self._git_entries()) - self._known_repositories:
            aside += self._disarm(entry)
        for place in self._guarded():
            is_new = place not in self._before and os.path.lexists(place)
            target = self._before.get(place)
            if is_new and self._belongs_to_new_worktree(place):
                continue
            if is_new or (target is not None and _target(place) != target):
                aside += _rename(place)
                if target is not None:
                    place.symlink_to(target)
        return aside

    def _guarded(self) -> Iterator[Path]:
        folders = [each for each in self._known_repositories if each.is_dir()]
        folders += [self._repository.common] if self._repository else []
        inner = (inner for folder in folders for inner in _git_folders_in(folder))
        of_git = (folder / name for folder in dict.fromkeys((*folders, *inner)) for name in _OF_GIT)
        pointers = (each for each in self._known_repositories if not each.is_dir() or each.is_symlink())
        places = dict.fromkeys((*self._named, *pointers, *of_git))
        return (place for place in places if place not in self._allowed)

    def _git_entries(self) -> Iterator[Path]:
        """Each `.git` near the top. The owner's git also enters those that the index names, however deep."""
        folders = list(self._tops)
        for _ in range(_DEEPEST_REPOSITORY + 1):
            yield from (folder / ".git" for folder in folders if os.path.lexists(folder / ".git"))
            folders = [each for folder in folders for each in _subfolders(folder)]
        if self._repository:
            for line in git(self._repository.top, "ls-files", "--stage", "-z").split("\0"):
                entry = self._repository.top / line.partition("\t")[2] / ".git"
                if (
                    line.startswith("160000")
                    and real(entry.parent) == entry.parent
                    and os.path.lexists(entry)
                ):
                    yield entry

    def _disarm(self, entry: Path) -> Iterator[Path]:
        """A repository that the agent has made keeps its commits, and loses whatever could run."""
        if entry.is_symlink() or not entry.is_dir():
            if entry.is_symlink() or not self._is_own_worktree(entry):
                yield from _rename(entry)
            return
        listed = (
            git(entry, "config", "--file=config", "--list", "--null") if (entry / "config").is_file() else ""
        )
        settings = [each.partition("\n")[::2] for each in listed.split("\0") if each]
        harmless = [(key, value) for key, value in settings if _HARMLESS.fullmatch(key)]
        hooks = entry / "hooks"
        has_hooks = hooks.is_symlink() or any(each.suffix != ".sample" for each in hooks.glob("*"))
        for name in (*_OF_GIT, "modules", "worktrees"):
            if {"config": harmless != settings or (entry / name).is_symlink(), "hooks": has_hooks}.get(
                name, True
            ):
                yield from _rename(entry / name)
        for key, value in () if (entry / "config").exists() else harmless:
            git(entry, "config", "--file=config", "--add", "--", key, value)

    def _is_own_worktree(self, pointer: Path) -> bool:
        text = os.fsdecode(pointer.read_bytes()) if pointer.is_file() else ""
        own = real(pointer.parent / text.removeprefix("gitdir:").strip())
        return self._belongs_to_new_worktree(own / "commondir")

    def _belongs_to_new_worktree(self, place: Path) -> bool:
        """Whether it is one of the two pointers that `git worktree add` writes, and leads nowhere else."""
        common, folder = self._repository and self._repository.common, place.parent
        if not common or folder.parent != common / "worktrees" or place.name not in ("commondir", "gitdir"):
            return False
        pointer = folder / "commondir"
        return real(folder) == folder and pointer.is_file() and pointer.read_bytes().strip() == b"../.."


def _git_folders_in(folder: Path) -> Iterator[Path]:
    """Those of its worktrees and submodules."""
    yield from _subfolders(folder / "worktrees")
    waiting = _subfolders(folder / "modules")
    while waiting:
        if ((inner := waiting.pop()) / "HEAD").exists():
            yield inner
            yield from _git_folders_in(inner)
        else:
            waiting += _subfolders(inner)


def _subfolders(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as found:
        wanted = (each for each in found if each.name not in (*GENERATED_FOLDERS, *PACKAGE_FOLDERS))
        return [Path(each.path) for each in wanted if each.is_dir(follow_symlinks=False)]
    return []


def _target(place: Path) -> str | None:
    return os.readlink(place) if place.is_symlink() else None


def _size(place: Path, but: Sequence[Path]) -> int:
    if place.is_symlink() or not place.is_dir():
        return place.lstat().st_size
    return sum(_size(each, but) for each in place.iterdir() if each not in but)


def _copy(place: Path, copy: Path, but: Sequence[Path], layout: Layout) -> None:
    if place.is_symlink() or place.is_file():
        shutil.copy2(place, copy, follow_symlinks=False)
    elif place.is_dir():
        copy.mkdir()
        for child in place.iterdir():
            if child not in but and not layout.is_hidden(child):
                _copy(child, copy / child.name, but, layout)


def _changed(original: Path, copy: Path) -> Iterator[Path]:
    if copy.is_symlink():
        yield from [copy] if _target(copy) != _target(original) else ()
    elif copy.is_dir():
        for child in copy.iterdir():
            yield from _changed(original / child.name, child)
    elif copy.is_file() and not (original.is_file() and filecmp.cmp(original, copy, shallow=False)):
        yield copy


def _free_name(place: Path) -> Path:
    names = (place.with_name(f"{place.name}{SET_ASIDE}{f'-{n}' * (n > 1)}") for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _rename(place: Path) -> list[Path]:
    """Nothing is renamed through a link that the agent has put on the way."""
    if real(place.parent) != place.parent or not os.path.lexists(place):
        return []
    place.parent.chmod(place.parent.stat().st_mode | 0o700)
    return [place.rename(_free_name(place))]
