"""A tour on a real mount, made of the commands that a user would type."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from mountctl.common import STORE_VARIABLE
from mountctl.notes.search import update_index
from mountctl.printing import counted, safe, warn
from sharedosfs.errors import SharedOSError
from sharedosfs.gateway.ops import writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import parse_path
from sharedosfs.store.records import FILE
from sharedosfs.store.store import Store

_SAMPLE = {
    "Memory/MEMORY.md": "# Memory\n\n- Use metric units.\n- The [[Garden]] gets water on Sundays.\n",
    "Wiki/Bicycle.md": "# Bicycle\n\nPunctures: the patch kit and the pump are in the saddle bag.\n",
    "Wiki/Bread.md": "# Bread\n\nFeed the starter the night before. Bake for 40 minutes at 230 degrees.\n",
    "Wiki/Garden.md": "# Garden\n\nTomatoes go in after the last frost. Slugs like the lettuce. #outdoors\n",
    "Wiki/Diary/Monday.md": "# Monday\n\nHad a flat tyre, and was late for the surprise party.\n",
    "Wiki/Presents.md": "# Presents\n\nA new saddle for the surprise party. #private\n",
}
_SAMPLE_QUERY = "how do I fix a flat tyre"
_ADOPTED = "Notes"
# A larger folder is searched by keyword while its vectors are made in the background.
_MOST_FILES_AWAITED = 300


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), required=False)
@click.option("--query", metavar="TEXT", help="What to search for. Default: the name of a note.")
def demo(folder: Path | None, query: str | None) -> None:
    """Mount a sample, or FOLDER, for an agent and show what it can do.

    Makes a new store in a temporary folder and leaves it mounted. Nothing in FOLDER is changed.
    """
    from sharedosfs.fuse.process import kernel, launch

    if missing := kernel.missing_requirements():
        raise SharedOSError("; ".join(missing))
    place = Path(tempfile.mkdtemp(prefix="sharedosfs-demo-")).resolve()
    (place / "scout").mkdir()
    try:
        default_query = _make_store(place / "store", folder)
        question = " ".join((query or default_query).replace("/", " ").split())
        _tour(place, _ADOPTED if folder else "Wiki", question or _SAMPLE_QUERY)
    except BaseException:
        if os.path.ismount(place / "scout"):
            launch.unmount(place / "scout")
        shutil.rmtree(place / "store", ignore_errors=True)
        # Never a recursive removal: through a mount, that would reach the user's notes.
        (place / "scout").rmdir()
        place.rmdir()
        raise


def _make_store(store_folder: Path, adopted: Path | None) -> str:
    """Returns something to search for."""
    _heading(f"Making a store in {store_folder}" + (f", with {adopted} as its root Notes" if adopted else ""))
    with Store.create(store_folder, {_ADOPTED: adopted} if adopted else {}) as store:
        with Session(store, OWNER) as session:
            for path, text in _SAMPLE.items():
                writes.create(session, parse_path(path), text.encode())
        with store.read() as catalog:
            paths = [entry.path for entry in catalog.walk((_ADOPTED,)) if entry.kind == FILE]
        paths = [path for path in paths if not store.settings.no_index.match(path)]
        click.echo(f"Indexing {counted(len(paths) + len(_SAMPLE), 'file')}. The model is fetched once.")
        status = update_index(store, wait=len(paths) <= _MOST_FILES_AWAITED)
    if problem := status["model"]["problem"]:
        warn(f"search is by keyword for now: {problem}")
    notes = [path for path in paths if path[-1].endswith(".md")] or paths
    return Path(notes[len(notes) // 2][-1]).stem[:50] if notes else _SAMPLE_QUERY


def _tour(place: Path, searched: str, query: str) -> None:
    shell = _Shell(place)
    _heading("The owner decides what agent:scout may do, and mounts the store for it")
    shell.run("mountctl hide Wiki/Diary tag:private")
    shell.run("mountctl hold Wiki/Bread.md")
    shell.run("mountctl grant agent:scout Wiki editor")
    shell.run("mountctl grant agent:scout Memory reader,create,append")
    if searched == _ADOPTED:
        shell.run(f"mountctl grant agent:scout {_ADOPTED} reader")
    shell.run("mountctl mount scout --as agent:scout")
    shell.run("ls scout scout/Wiki")
    _heading("Reading a file in .search is a search")
    shell.run(f"cat {shlex.quote(f'scout/{searched}/.search/{query}')}")
    _heading("Each save is a revision, with its author")
    shell.run("echo '- The pump is in the saddle bag.' >> scout/Memory/MEMORY.md")
    shell.run("mountctl log Memory/MEMORY.md")
    _heading("For the agent there is no diary and no #private note, and it cannot delete its memory")
    shell.run("cat scout/Wiki/Diary/Monday.md scout/Wiki/Presents.md", refused=True)
    shell.run("rm -f scout/Memory/MEMORY.md", refused=True)
    _heading("The owner sees each refusal")
    # A mount stores its refusals in batches, once a second.
    shell.wait_for("mountctl audit --denied | grep -q delete")
    shell.run("mountctl audit --denied")
    _heading("The agent edits two notes and deletes one. All that it changed waits for the owner's review")
    shell.run("sed -i 's/40 minutes at 230/35 minutes at 250/' scout/Wiki/Bread.md")
    shell.run("sed -i 's/last frost/first warm week/' scout/Wiki/Garden.md")
    shell.run("rm scout/Wiki/Bicycle.md")
    shell.run("mountctl review")
    _heading("The mount is still there. Try next:")
    here, mountctl = shlex.quote(str(place)), _invocation()
    alias = "" if mountctl == "mountctl" else f"; alias mountctl={shlex.quote(mountctl)}"
    advice = f"""\
  cd {here}; export {STORE_VARIABLE}="$PWD/store"{alias}
  mountctl console                        # review those changes in your browser
  mountctl review -i                      # or in this terminal
  cat scout/.sharedos/README              # what an agent is told
  cat 'scout/.search/when to plant'       # search all that it may
  mountctl access agent:scout --hidden    # what is kept from it, and why
  mountctl run --as agent:scout -- sh     # a shell that cannot go round its grants"""
    click.echo(safe(advice))
    _heading("To unmount, and remove the demo:")
    click.echo(safe(f"  {mountctl} umount {here}/scout && rm -r {here}"))


def _invocation() -> str:
    """How the user's shell reaches this very installation."""
    script = Path(sys.executable).with_name("mountctl")
    if not script.exists():
        return shlex.join([sys.executable, "-m", "mountctl"])
    return "mountctl" if shutil.which("mountctl") == str(script) else shlex.quote(str(script))


class _Shell:
    def __init__(self, place: Path) -> None:
        self._place = place

    def run(self, command: str, *, refused: bool = False) -> None:
        click.secho(f"$ {safe(command)}", fg="cyan")
        result = self._call(command)
        click.echo(safe(result.stdout), nl=False)
        if bool(result.returncode) != refused:
            raise SharedOSError(f"the demo stopped: that command {'worked' if refused else 'failed'}")

    def wait_for(self, condition: str) -> None:
        self._call(f"for _ in 1 2 3 4 5 6 7 8 9 10; do {condition} && break; sleep 0.3; done")

    def _call(self, command: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            ["/bin/sh", "-c", f'mountctl() {{ "$0" -P -m mountctl "$@"; }}; {command}', sys.executable],
            cwd=self._place,
            env={**os.environ, STORE_VARIABLE: str(self._place / "store")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )


def _heading(text: str) -> None:
    click.secho(f"\n{safe(text)}", bold=True)
