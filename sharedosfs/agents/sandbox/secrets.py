"""Finds the ways to a store's content that stay closed even inside a folder that a sandbox is given."""

import errno
import os
import pwd
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from sharedosfs.agents.clients.connections import REMOTES, remotes_folder
from sharedosfs.errors import SharedOSError
from sharedosfs.platform.files import bound_sockets
from sharedosfs.platform.mount_table import Mount, our_mounts, read_mounts

NOBODY = 65534
_REPOSITORIES = (".git", ".hg", ".jj", ".svn")

_DATABASE_FILES = (".pgpass", ".pg_service.conf", ".postgresql", "/etc/postgresql-common/pg_service.conf")
_DATABASE_FILE_VARIABLES = ("PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY", "PGSSLCERT", "PGSYSCONFDIR")
_DATABASE_FILE_PARAMETERS = ("passfile", "sslkey", "sslcert")


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def homes() -> set[Path]:
    """libpq and ssh go by the password file where `$HOME` is unset, and programs differ where it is not."""
    found = {real("~")}
    with suppress(KeyError):
        found.add(real(pwd.getpwuid(os.getuid()).pw_dir))
    return found


def places_to_hide(folders: Iterable[Path], engine: str, more: Iterable[Path]) -> set[Path]:
    """`folders` are the store's, its roots' and its copies'."""
    mounts = read_mounts()
    folders = [real(folder) for folder in folders]
    named: list[str | Path] = [*_DATABASE_FILES, *_database_files(engine)]
    places = {
        *folders,
        *(mount.point for mount in our_mounts(mounts)),
        *(repository for folder in (*folders, *homes()) for repository in repositories_above(folder)),
        *(home / name for home in homes() for name in named),
        *(Path(name) for name in bound_sockets() if name.startswith("/")),
        *_token_folders(),
        *more,
    }
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        places.add(Path(runtime))
    reachable = {real(place) for place in places if _needs_cover(place, mounts)}
    return {alias for place in reachable for alias in _aliases(place, mounts)} | reachable


def _needs_cover(place: Path, mounts: list[Mount]) -> bool:
    """A place that cannot be looked at cannot be covered, so it must be one that will stay out of reach."""
    try:
        place.stat()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENOTCONN, errno.ECONNABORTED):
            return False
        if error.errno == errno.EACCES and _is_closed_by_another_user(place, mounts):
            return False
        raise SharedOSError(
            f"cannot hide {place} ({error.strerror}), so the command was not started; make it reachable again"
        ) from None
    return True


def _is_closed_by_another_user(place: Path, mounts: list[Mount]) -> bool:
    """The command could chmod a folder of our own, and a mount of our own may deny only for now."""
    closed = next(each for each in (place, *place.parents) if os.path.lexists(each.parent))
    if not os.access(closed.parent, os.X_OK):
        # In our user namespace, every other user's files look like nobody's.
        return closed.parent.stat().st_uid != os.geteuid() or os.geteuid() == NOBODY
    ours = {f"user_id={os.geteuid()}", f"group_id={os.getegid()}"}
    return not any(mount.point == closed and ours <= set(mount.options.split(",")) for mount in mounts)


def _token_folders() -> Iterator[Path]:
    """Where `connect --url` keeps tokens."""
    # Only a folder that exists can be covered, and a token may be saved while the command runs.
    with suppress(OSError):
        remotes_folder().mkdir(0o700, parents=True, exist_ok=True)
    yield remotes_folder()
    yield from (home / ".config" / REMOTES for home in homes())


def _database_files(engine: str) -> Iterator[Path]:
    address, _, query = engine.partition("://")[2].partition("?")
    parameters = {
        name: unquote(value) for name, _, value in (each.partition("=") for each in query.split("&"))
    }
    names = [*map(os.environ.get, _DATABASE_FILE_VARIABLES), *map(parameters.get, _DATABASE_FILE_PARAMETERS)]
    yield from (real(name) for name in names if name)
    if "://" in engine:
        in_url = unquote(address.partition("/")[0].rpartition("@")[2])
        hosts = ",".join([parameters.get("host", ""), in_url, os.environ.get("PGHOST", "")])
        folders = (re.sub(r":\d*$", "", host) for host in hosts.split(",") if host.startswith("/"))
        yield from (real(folder) for folder in folders if real(folder) != Path("/tmp"))


def repositories_above(folder: Path) -> Iterator[Path]:
    """A repository above a root holds a copy of every note. A worktree's or a submodule's lies elsewhere."""
    for above in (folder, *folder.parents):
        yield from (above / name for name in _REPOSITORIES)
        with suppress(OSError):
            pointer = os.fsdecode((above / ".git").read_bytes()).strip() if (above / ".git").is_file() else ""
            if pointer.startswith("gitdir:"):
                yield (elsewhere := above / pointer.removeprefix("gitdir:").strip())
                yield elsewhere / os.fsdecode((elsewhere / "commondir").read_bytes()).strip()


def _aliases(place: Path, mounts: list[Mount]) -> Iterator[Path]:
    """Where bind mounts show the same files under another name."""
    holders = [mount for mount in reversed(mounts) if place.is_relative_to(mount.point)]
    parts = [(mount.device, mount.top) for mount in mounts if mount.point.is_relative_to(place)]
    if holder := max(holders, key=lambda mount: len(mount.point.parts), default=None):
        parts.append((holder.device, holder.top / place.relative_to(holder.point)))
    for device, part in parts:
        for mount in (mount for mount in mounts if mount.device == device):
            if part.is_relative_to(mount.top):
                alias = mount.point / part.relative_to(mount.top)
            elif mount.top.is_relative_to(part):
                alias = mount.point
            else:
                continue
            if _needs_cover(alias, mounts):
                yield alias
