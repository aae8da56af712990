"""Putting the mount helper, the systemd units and shell completion in place."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click

from mountctl import common
from mountctl.printing import note, safe, warn
from sharedosfs.admin.upkeep import backup_record
from sharedosfs.errors import AlreadyExists, InvalidInput, SharedOSError

_MARK = "# Written by `mountctl install`, which may replace or remove this file.\n"
# mount(8) looks for helpers here and not on the PATH.
_HELPER = Path("sbin/mount.fuse.sharedosfs")
_SYSTEM_UNITS = Path("etc/systemd/system")
_SYSTEM_ONLY = (".mount", ".automount")
#: Its notices go to a desktop.
_USER_ONLY = "sharedosfs-watch.service"


@click.command()
@click.option("--user", is_flag=True, help="Install your own systemd units. Needs no root.")
@click.option("--remove", is_flag=True, help="Stop the units, and take away all that was installed.")
@click.option(
    "--destdir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write below FOLDER and leave the running system alone, as for a package.",
)
def install(user: bool, remove: bool, destdir: Path | None) -> None:
    """Install the helper for mount(8), and the systemd units.

    The units serve the store named by --store. Nothing is enabled or started.
    """
    if not (user or destdir or os.geteuid() == 0):
        # sudo changes the PATH and the home folder, and with them the command and the default store.
        words = ["install", "--remove"] if remove else ["install", "--store", str(common.store_folder())]
        again = shlex.join(["sudo", sys.executable, "-P", "-m", "mountctl", *words])
        raise SharedOSError(f"this needs root: run `{again}`, or add --user for units of your own")
    top = destdir or Path("/")
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute()
    folder = top / (config.relative_to("/") / "systemd/user" if user else _SYSTEM_UNITS)
    units = {
        folder / template.name: template
        for template in sorted(_templates().iterdir())
        if not (template.suffix in _SYSTEM_ONLY if user else template.name == _USER_ONLY)
    }
    helpers = [] if user else [top / _HELPER]
    if remove:
        ours = list(filter(_is_ours, [*helpers, *units]))
        if not destdir and (running := [path.name.replace("@", "@*") for path in ours if path in units]):
            _systemctl(user, "stop", *running)
        _remove(ours, folder)
    else:
        store = common.store_folder()
        if backup_record.load(store) is None:
            units = {path: each for path, each in units.items() if path.stem != "sharedosfs-backup"}
        files = dict.fromkeys(helpers, _helper_script())
        _write(files | {path: _unit(template.read_text(), store, user) for path, template in units.items()})
        _advise(store, user)
    if not destdir:
        _systemctl(user, "daemon-reload")


def _templates() -> Path:
    """A wheel holds them in `mountctl`, and a checkout beside it."""
    package = Path(__file__).parents[1]
    return package / "systemd" if (package / "systemd").is_dir() else package.parent / "systemd"


def _helper_script() -> str:
    return f'#!/bin/sh\n{_MARK}exec {shlex.quote(sys.executable)} -P -m mountctl.helper "$@"\n'


def _unit(template: str, store: Path, user: bool) -> str:
    if not str(store).isprintable() or str(store).endswith((" ", "\\")):
        raise InvalidInput(f"a unit file cannot spell the store's path {str(store)!r}; rename the folder")
    if not sys.executable.isprintable() or "=" in sys.executable:
        raise InvalidInput(f"a unit file cannot start {sys.executable!r}; install sharedosfs elsewhere")
    python = f'"{_escaped(sys.executable).replace("$", "$$")}"'
    settings = {
        "^ExecStart=/usr/bin/env mountctl": f"ExecStart=/usr/bin/env {python} -P -m mountctl",
        "^Environment=SHAREDOSFS_STORE=.*": f'Environment="SHAREDOSFS_STORE={_escaped(str(store))}"',
        "^What=.*": f"What={str(store).replace('%', '%%')}",
    }
    if not user:
        uid, gid = (store.stat().st_uid, store.stat().st_gid) if store.exists() else (0, 0)
        settings |= {
            # Root would leave its own files in the store. A mount changes to the store's owner by itself.
            "^Type=exec$": f"Type=exec\nUser={uid}",
            "^Type=oneshot$": f"Type=oneshot\nUser={uid}",
            "^Environment=MOUNT_POINT=.*": "Environment=MOUNT_POINT=/mnt/sharedosfs/%i",
            "^Environment=OPTIONS=": f"Environment=OPTIONS=uid={uid},gid={gid}",
            "^Options=.*": f"Options=actor=agent:example,uid={uid},gid={gid}",
            "^WantedBy=default.target": "WantedBy=multi-user.target",
        }
    for pattern, line in settings.items():
        template = re.sub(pattern, line.replace("\\", r"\\"), template, flags=re.MULTILINE)
    return _MARK + template


def _escaped(text: str) -> str:
    """For use between double quotes in a unit file."""
    return text.replace("\\", r"\\").replace('"', r"\"").replace("%", "%%")


def _is_ours(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and _MARK.encode() in path.read_bytes()


def _write(files: dict[Path, str]) -> None:
    for path in files:
        if os.path.lexists(path) and not _is_ours(path):
            raise AlreadyExists(f"{path} was not written by `mountctl install`; move it away first")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with click.open_file(path, "w", encoding="utf-8", atomic=True) as output:
            output.write(text)
        path.chmod(0o755 if path.name == _HELPER.name else 0o644)
        click.echo(safe(f"wrote {path}"))


def _remove(ours: list[Path], units: Path) -> None:
    names = {path.name for path in ours}
    enabled = [
        link for link in units.glob("*.wants/*") if link.is_symlink() and link.readlink().name in names
    ]
    for path in (*enabled, *ours):
        path.unlink()
        click.echo(safe(f"removed {path}"))
    if not ours:
        click.echo("nothing was installed")


def _advise(store: Path, user: bool) -> None:
    if not store.exists():
        warn(f"warning: the units serve {store}, which does not exist yet; --store names another")
    if not user and any(Path(place).stat().st_uid for place in (sys.prefix, __file__)):
        warn(f"warning: root will run the code in {sys.prefix}, which another user can change")
    note(f"To mount for agent:scout: systemctl {'--user ' * user}enable --now sharedosfs@scout")


def _systemctl(user: bool, *arguments: str) -> None:
    if not Path("/run/systemd/system").is_dir():
        return
    command = ["systemctl", *(["--user"] if user else []), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        warn(f"warning: `{shlex.join(command)}` failed: {result.stderr.strip()}")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands in SHELL.

    \b
      eval "$(mountctl completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(ctx.find_root().command, {}, "mountctl", "_MOUNTCTL_COMPLETE", f"{shell}_source")
