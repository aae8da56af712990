"""Finds the git repository of a working folder, and what a sandbox needs to know of it."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sharedosfs.agents.sandbox.secrets import real


class Repository(NamedTuple):
    top: Path
    #: The folder that has its HEAD, and the one that its worktrees share.
    own: Path
    common: Path

    @property
    def main_folder(self) -> Path:
        """The same for all of its worktrees."""
        return self.common.parent if self.common.name == ".git" and self.own != self.common else self.top


def repository_of(folder: Path) -> Repository | None:
    """Git itself is not asked, since it would follow any pointer that an agent has left."""
    top = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)
    if top is None:
        return None
    own = top / ".git"
    if own.is_dir():
        return Repository(top, own, own) if (own / "HEAD").exists() and not own.is_symlink() else None
    with suppress(OSError):
        own = _pointer(own, top)
        if (own / "commondir").exists():
            points_back = _pointer(own / "gitdir", own) == top / ".git"
            common = _pointer(own / "commondir", own)
            return Repository(top, own, common) if points_back and common == own.parent.parent else None
        if any(own.is_relative_to(above / ".git/modules") for above in top.parents):
            return Repository(top, own, own)
    return None


def settings_at(folder: Path) -> list[tuple[str, str]]:
    """Git's settings as the owner has them there."""
    listed = git(folder, "config", "--list", "--null")
    return [(key, value) for key, _, value in (each.partition("\n") for each in listed.split("\0") if each)]


def remotes_in(settings: Iterable[tuple[str, str]]) -> list[str]:
    return [value for key, value in settings if re.fullmatch(r"remote\..*\.(push)?url", key)]


def host_of_remote(url: str) -> str | None:
    """For a URL, and for ssh's `user@host:path`."""
    found = re.match(r"https?://(?:[^/]*@)?([^/]+)|\w+://(?:[^/]*@)?([^/:]+)|(?:[^/]*@)?([^/:]+):(?!//)", url)
    return found and next(filter(None, found.groups()))


def shares_history(repository: Repository, other: Path) -> bool:
    """Whether it is a worktree or a clone of the repository whose git folder is `other`."""
    if repository.common == real(other):
        return True

    def has_any(holder: Path, source: Path, *listing: str) -> bool:
        commits = git(source, "--git-dir=.", "rev-list", *listing)
        return bool(commits) and " commit " in git(
            holder, "--git-dir=.", "cat-file", "--batch-check", text=commits
        )

    # A shallow clone lacks the first commit.
    return has_any(repository.common, other, "--max-parents=0", "--all") or has_any(
        other, repository.common, "--no-walk", "--all"
    )


def git(folder: Path, *arguments: str, text: str = "") -> str:
    """Nothing, if it fails or is not installed."""
    if not shutil.which("git"):
        return ""
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=false", *arguments]
    environment = {**os.environ, "GIT_NO_LAZY_FETCH": "1"}
    done = subprocess.run(command, input=os.fsencode(text), capture_output=True, env=environment, check=False)
    return os.fsdecode(done.stdout)


def _pointer(file: Path, base: Path) -> Path:
    return real(base / os.fsdecode(file.read_bytes()).removeprefix("gitdir:").strip())
