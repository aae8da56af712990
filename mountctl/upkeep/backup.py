"""Backs a store up, restores it, and exports its notes."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mountctl import common
from mountctl.common import PATH, json_option, with_session, with_store
from mountctl.printing import counted, local_time, note, print_json, safe, warn
from sharedosfs.errors import AlreadyExists, InvalidInput, NotFound, SharedOSError
from sharedosfs.policy.actions import brief_actions
from sharedosfs.policy.paths import StorePath, printable, show_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store.settings import LOCAL_ENGINE

if TYPE_CHECKING:
    from sharedosfs.gateway.session.session import Session
    from sharedosfs.store.store import Store


class _Folder(click.ParamType[Path]):
    name = "folder"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        # An unset shell variable must not stand for the current folder.
        return Path(str(value)) if str(value).strip() else self.fail("it is empty.", param, ctx)


class _UpdateUnlessNamed(click.Group):
    """`backup FOLDER` is short for `backup update FOLDER`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = next(
            (
                word
                for before, word in zip(["", *args], args, strict=False)
                if "--store" not in (before, word[:7])
            ),
            "",
        )
        is_named = first in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_named else ["update", *args])


@click.group(cls=_UpdateUnlessNamed, subcommand_metavar="[FOLDER] | COMMAND [ARGS]...")
def backup() -> None:
    """Bring the whole copy of the store in FOLDER up to date, or restore it.

    \b
      mountctl backup /mnt/disk/notes
      mountctl backup --then 'restic backup .'
      mountctl backup restore /mnt/disk/notes
    """


@backup.command()
@click.argument("folder", type=_Folder(), required=False)
@click.option("--then", metavar="COMMAND", help="Run this in the finished copy, from now on. '' ends that.")
@click.option("--allow-empty", is_flag=True, help="Go on although a root has lost all of its files.")
@json_option
@with_store
def update(store: "Store", folder: Path | None, then: str | None, allow_empty: bool, as_json: bool) -> None:
    """The same as `backup` alone. FOLDER is remembered."""
    from sharedosfs.admin.upkeep.backup import back_up

    done = back_up(store, folder, then, allow_empty=allow_empty)
    for path in done.unsettled:
        warn(f"{path} has no history, and kept changing, went or was unreadable; its copy is unsure")
    if as_json:
        print_json({"folder": str(done.folder), "paths": done.paths, "unsettled": done.unsettled})
    else:
        click.echo(safe(f"{done.folder} is up to date, after changes to {counted(done.paths, 'path')}."))
    if folder:
        note("To run daily: mountctl install --user && systemctl --user enable --now sharedosfs-backup.timer")


@backup.command()
@click.argument("folder", type=_Folder())
@click.argument("place", metavar="[STORE]", type=_Folder(), required=False)
@click.option(
    "--root", "roots", metavar="NAME=FOLDER", multiple=True, help="Put this root elsewhere. Repeatable."
)
@click.option("--engine", metavar="URL", default=LOCAL_ENGINE, help="Restore into this empty database.")
@json_option
def restore(folder: Path, place: Path | None, roots: tuple[str, ...], engine: str, as_json: bool) -> None:
    """Put the store and each adopted root back where they were.

    A root's folder that has files is left as it is. Agents' grants then wait for `backup confirm`.
    """
    from sharedosfs.admin.upkeep import backup_restore

    pairs = [each.partition("=")[::2] for each in roots]
    if not all(name and where for name, where in pairs):
        raise InvalidInput("write --root NAME=FOLDER, as in Wiki=~/notes")
    done = backup_restore.restore(
        folder, place or common.named_store(), {n: Path(w) for n, w in pairs}, engine
    )
    grants = [each.grant for each in done.grants]
    if as_json:
        about = {"store": str(done.store), "time": format_instant(done.time_ms), "roots": done.roots}
        revived = {
            "grants": [grant.id for grant in grants],
            "tokens": done.tokens,
            "suspended": done.is_suspended,
        }
        print_json(about | revived | {"differences": done.differences})
        return
    lines = [f"Restored {done.store} as of {local_time(format_instant(done.time_ms))}."]
    lines += (f"  {name} is in {where}" for name, where in done.roots.items())
    lines += ["These differ from the backup, and were left as they are:"] * bool(done.differences)
    lines += (f"  {how}: {path}" for path, how in done.differences.items())
    lines += ["These are back, even if you have revoked them since:"] * bool(grants or done.tokens)
    for grant in grants:
        places = (
            f"{brief_actions(each.actions)} on {show_path(each.resource.path)}" for each in grant.capabilities
        )
        lines.append(f"  grant {grant.id}: {grant.subject}, {'; '.join(places)}")
    lines += (f"  token {each}" for each in done.tokens)
    if done.is_suspended:
        lines.append(
            "They are suspended, since later rules are lost. Check those, then run `mountctl backup confirm`."
        )
    click.echo("\n".join(map(printable, lines)))


@backup.command()
@with_store
def confirm(store: "Store") -> None:
    """Let the grants and tokens that a restore has suspended count again."""
    from sharedosfs.admin.upkeep import backup_restore

    click.echo(f"confirmed {counted(backup_restore.confirm(store), 'grant')}")


@click.command()
@click.argument("folder", type=_Folder())
@click.argument("path", type=PATH, default="/")
@json_option
@with_session
def export(session: "Session", folder: Path, path: StorePath, as_json: bool) -> None:
    """Write the notes with their history into FOLDER, as a git repository.

    With --as, it holds only what that actor may read, and old revisions only with snapshot:list.
    """
    from sharedosfs.admin.upkeep.store_copy import check_outside
    from sharedosfs.gateway.history import export as exporting
    from sharedosfs.store.copy_folders import remember_copy_folders

    target = folder.expanduser().resolve()
    check_outside(session.store, target)
    if target.exists() and os.listdir(target):
        raise AlreadyExists(f"{target} is not empty; name a new folder for the export")
    if not shutil.which("git"):
        raise NotFound("an export needs git; install it, as with `sudo apt install git`")
    remember_copy_folders(session.store.folder, [target])
    # The owner's own settings could run filters on the notes, or lead git to another repository.
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    clean |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    git = ["git", "-C", str(target)]
    target.mkdir(0o700, parents=True, exist_ok=True)
    try:
        subprocess.run([*git, "init", "-q", f"--initial-branch={exporting.BRANCH}"], env=clean, check=True)
        (target / ".git/info").mkdir(exist_ok=True)
        (target / ".git/info/attributes").write_text("* -text -ident -filter -working-tree-encoding\n")
        with subprocess.Popen(
            [*git, "fast-import", "--quiet", "--done"], stdin=subprocess.PIPE, env=clean
        ) as importer:
            assert importer.stdin
            try:
                done = exporting.export(session, path, importer.stdin)
            except BaseException:
                importer.kill()
                raise
        if importer.returncode or (
            done.commits and subprocess.call([*git, "reset", "-q", "--hard"], env=clean)
        ):
            raise SharedOSError(f"git could not write the export in {target}")
    except BaseException:
        shutil.rmtree(target, ignore_errors=True)
        raise
    if as_json:
        print_json(done._asdict())
        return
    for name, escaped in done.escaped.items():
        warn(f"git refuses the name {name}, so it is {escaped}")
    skipped = f"; {counted(done.skipped, 'revision')} no longer kept, and skipped" if done.skipped else ""
    click.echo(safe(f"Exported {counted(done.files, 'file')} in {counted(done.commits, 'commit')}{skipped}."))
