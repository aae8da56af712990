"""Works out what a sandbox is given. `mountctl sandbox` shows this, and `supervisor` carries it out."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sharedosfs.admin.sandbox import allowances
from sharedosfs.admin.sandbox.hosts import EVERY_PUBLIC, Host
from sharedosfs.agents.clients.client import TOKEN_VARIABLE
from sharedosfs.agents.sandbox import programs, relay, repository, secrets, variables
from sharedosfs.agents.sandbox.destinations import REGISTRIES, REGISTRY_VARIABLES, hosts_in
from sharedosfs.agents.sandbox.layout import Kind, Layout
from sharedosfs.agents.sandbox.relay import ROOT
from sharedosfs.agents.sandbox.secrets import real
from sharedosfs.agents.sandbox.start_up_files import StartUpFiles
from sharedosfs.agents.sandbox.terms import Copy, Run
from sharedosfs.errors import Denied, InvalidInput
from sharedosfs.platform import mount_table
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.copy_folders import copy_folders
from sharedosfs.store.settings import STATE_FOLDER, load_settings
from sharedosfs.text.instructions import START_UP_NAMES

#: Variables that move a cache or settings. One that leads out of the sandbox is dropped.
_MOVED_FOLDERS = (
    *(
        "XDG_CACHE_HOME",
        "XDG_CONFIG_HOME",
        "XDG_DATA_HOME",
        "XDG_STATE_HOME",
        "CARGO_HOME",
        "CARGO_TARGET_DIR",
    ),
    *("GOPATH", "GOCACHE", "GOMODCACHE", "UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache", "HF_HOME"),
)
_NO_SIGNING = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign")


class Plan:
    """Making one changes nothing."""

    def __init__(self, request: Run, covered: Sequence[Path] = ()) -> None:
        """`covered` are the mounts that have been made to look empty."""
        self.request = request
        self.settings = load_settings(request.store)
        self.allowances = allowances.kept(request.store, request.actor).plus(request.allowances)
        self.home = allowances.home_folder(request.store, request.actor)
        self.roots = {real(root.folder): name for name, root in self.settings.roots.items() if root.folder}
        self.layout = Layout(self._hidden(covered), covered, self.home)
        #: Where the command starts, and the same as a path in the store if that is in its mount.
        self.folder = Path.cwd()
        self.in_store = self._place_in_store(self.folder)
        self.repository: repository.Repository | None = None
        self._tops: list[Path] = []
        if self.in_store is None:
            self._work_in_folder()
        self.git_settings = repository.settings_at(self.folder if self.repository else Path("/"))
        self._give_files()

    def in_mount(self, place: Path) -> Path | None:
        """Where the sandbox has a file that lies in a root."""
        found = (
            (name, place.relative_to(top)) for top, name in self.roots.items() if place.is_relative_to(top)
        )
        return next((ROOT / name / inside for name, inside in found), None)

    def start_up_files(self) -> StartUpFiles:
        allowed = [Path(each) for each in self.allowances.allow_write]
        return StartUpFiles(self._tops, self.repository, self.git_settings, [*allowed, *map(real, allowed)])

    def copies(self) -> Iterator[Copy]:
        settings = dict(self.git_settings)
        lines = ["[user]"]
        for key in (key for key in ("name", "email") if f"user.{key}" in settings):
            quoted = settings[f"user.{key}"].replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ")
            lines.append(f'\t{key} = "{quoted}"')
        # The actor's own ~/.gitconfig overrules this file.
        yield Copy(Path(".config/git/config"), os.fsencode("\n".join(lines) + "\n"))
        yield Copy(Path(".gitconfig"), b"", once=True)
        yield from self.copies_of_client()

    def environment(self) -> dict[str, str]:
        request, client = self.request, self.request.client
        named = (*self.allowances.env, *[TOKEN_VARIABLE] * request.keep_token)
        given = variables.given_to_sandbox(os.environ, client.keys if client else variables.MODEL_KEYS, named)
        for name in given.keys() & {*_MOVED_FOLDERS} - {*named}:
            if name.startswith("XDG_") or self.layout.kind_at(real(given[name])) != Kind.WRITABLE:
                del given[name]
        for number, key in enumerate(_NO_SIGNING):
            given |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": "false"}
        ours = {
            "GIT_CONFIG_COUNT": str(len(_NO_SIGNING)),
            "SHAREDOSFS_ROOT": str(ROOT),
            relay.ACTOR_VARIABLE: str(request.actor),
            relay.SOCKET_VARIABLE: str(relay.SOCKET),
            "TMPDIR": "/tmp",
        }
        merged = {**given, **ours, **(client.variables if client else {})}
        return {name: value for name, value in merged.items() if value is not None}

    def public_hosts(self) -> list[Host]:
        """What is open from the start, wherever it is public."""
        if (client := self.request.client) is None:
            return [Host(EVERY_PUBLIC)]
        remotes = map(repository.host_of_remote, repository.remotes_in(self.git_settings))
        mirrors = (os.environ.get(name, "").partition(",")[0] for name in REGISTRY_VARIABLES)
        return hosts_in((*client.hosts, *REGISTRIES, *mirrors, *remotes))

    def _hidden(self, covered: Sequence[Path]) -> set[Path]:
        store = self.request.store
        more = [
            place for place in map(real, self.allowances.hide) if not any(map(place.is_relative_to, covered))
        ]
        for place in more:
            if not place.exists() and place in map(real, self.request.allowances.hide):
                raise InvalidInput(f"--hide: {place} does not exist")
        folders = [store, store / STATE_FOLDER, *self.roots, *copy_folders(store)]
        return secrets.places_to_hide(folders, self.settings.engine, more)

    def _place_in_store(self, folder: Path) -> StorePath | None:
        if mounted := self.in_mount(folder):
            return mounted.relative_to(ROOT).parts
        for mount in mount_table.our_mounts(mount_table.read_mounts()):
            if folder.is_relative_to(mount.point) and real(mount.source) == self.request.store:
                return (*mount.top.parts[1:], *folder.relative_to(mount.point).parts)
        is_too_wide = self.layout.is_too_wide(folder) or folder.is_relative_to("/proc")
        return () if folder == self.request.store or is_too_wide else None

    def _work_in_folder(self) -> None:
        layout, folder = self.layout, self.folder
        layout.require_visible(folder, "the working folder")
        found = repository.repository_of(folder)
        if found and not layout.is_too_wide(found.top):
            self._refuse_copy_of_notes(found)
            self.repository = None if layout.is_hidden(found.common) else found
        self._tops = list(dict.fromkeys((self.repository.top if self.repository else folder, folder)))
        layout.show(self._tops[0], "the working folder", Kind.WRITABLE)
        if self.repository:
            layout.show(self.repository.common, "the working folder's repository", Kind.WRITABLE)

    def _refuse_copy_of_notes(self, found: repository.Repository) -> None:
        for top, name in self.roots.items():
            # In the checkout that holds the root, both that and its `.git` are hidden.
            others = () if top.is_relative_to(found.top) else secrets.repositories_above(top)
            for other in (each for each in others if (each / "objects").is_dir()):
                if repository.shares_history(found, other):
                    raise Denied(
                        f"{found.top} is a worktree or clone of the repository that holds {name}, so it "
                        "may hold hidden notes; start from another folder"
                    )

    def _give_files(self) -> None:
        layout, client = self.layout, self.request.client
        for place, why in programs.program_folders(self.request.program or self.request.command[0]):
            layout.show(place, why)
            for name in programs.CREDENTIAL_FILES if real(place) in layout.layers else ():
                with suppress(OSError):
                    for file in (*place.glob(name), *place.glob(f"node/*/{name}")):
                        layout.hide(real(file))
        for place in client.readable if client else ():
            layout.show(place, "the client's")
        own = [Path.home() / copy.target.parts[0] for copy in self.copies_of_client()]
        for option, kind, places in (
            ("--allow-read", Kind.READ_ONLY, self.allowances.allow_read),
            ("--allow-write", Kind.WRITABLE, self.allowances.allow_write),
        ):
            for place in map(Path, places):
                # A start-up file may be allowed before it exists, and what is kept may have gone since.
                is_asked_now = str(place) in (
                    *self.request.allowances.allow_read,
                    *self.request.allowances.allow_write,
                )
                is_to_come = layout.kind_at(real(place)) == Kind.WRITABLE and place.name in START_UP_NAMES
                if layout.is_hidden(real(place)) or place.exists() or (is_asked_now and not is_to_come):
                    layout.allow(place, option, kind, but=own)
        # Our own code runs outside the sandbox, so the command may use it and may not change it.
        for place in programs.our_folders():
            layout.protect(place, "sharedosfs itself")

    def copies_of_client(self) -> Sequence[Copy]:
        return self.request.client.copies if self.request.client else ()
