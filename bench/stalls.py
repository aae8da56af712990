"""What a long operation does to everyone else, and what a large `undo` costs beside `git checkout`."""

import os
import threading
import time
from statistics import median

from bench.rig import MOUNTCTL, Row, run, store_of, timed, write_notes
from sharedosfs.gateway.ops import writes
from tests.world import eventually

MANY, FEW = 20_000, 2_000
LARGE_MEGABYTES = 600
_PAUSE = 0.01
#: The others hear of a large change, and catch up with it, for a while after it has ended.
_AFTERMATH = 1.0


class Bystanders:
    """An agent that reads and saves on its mount, and the owner revoking grants, each on a thread."""

    def __init__(self, world):
        self._world = world
        self.mounted = world.mount("agent:scout")
        (self.mounted / "Memory/read.md").write_text("a note\n")
        # A new mount is busy for a moment with its indexes.
        time.sleep(2)
        self._work = {"read": self._read, "save": self._save, "revoke": self._revoke}
        self._idle = {name: median(times) for name, times in self._while(lambda: time.sleep(1)).items()}

    def _read(self):
        return timed((self.mounted / "Memory/read.md").read_bytes)

    def _save(self):
        def save():
            with (self.mounted / "Memory/saved.md").open("w") as file:
                print(time.time(), file=file, flush=True)
                os.fsync(file.fileno())

        return timed(save)

    def _revoke(self):
        return timed(self._world.revoke, self._world.grant("agent:passing", "Raw", "read"))

    def _while(self, operation):
        times, failures, ended = {name: [] for name in self._work}, [], threading.Event()

        def repeat(name):
            try:
                while not ended.wait(_PAUSE):
                    times[name].append(self._work[name]())
            except Exception as error:
                failures.append(error)

        threads = [threading.Thread(target=repeat, args=(name,)) for name in self._work]
        for thread in threads:
            thread.start()
        try:
            operation()
        finally:
            ended.set()
            for thread in threads:
                thread.join()
        assert not failures, failures
        return times

    def during(self, title, operation, *arguments):
        """The worst of each may take a twentieth of the operation, or 10 times its idle median."""
        took = []

        def timed_with_aftermath():
            took.append(timed(operation, *arguments))
            time.sleep(min(took[0], _AFTERMATH))

        # What the set-up has written must not be flushed at the bystanders' cost.
        os.sync()
        for name, times in self._while(timed_with_aftermath).items():
            if took[0] / 20 >= 10 * self._idle[name]:
                yield Row(f"worst {name} during {title}", max(times), "that operation", took[0], 1 / 20)
            else:
                yield Row(f"worst {name} during {title}", max(times), "its idle median", self._idle[name], 10)


def mountctl(world, *arguments):
    return run([MOUNTCTL, "--store", world.store.folder, *arguments])


def edit_all(folder):
    for file in folder.glob("[0-9]*/*.md"):
        file.write_text(file.read_text().upper())


def spoil(world, folder):
    """Edits every note in a folder. Returns the arguments that undo it."""
    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 1))
    time.sleep(1)
    edit_all(world.plain(folder))
    world.store.notice_outside_edits()
    return "undo", folder, "--by", "service:external", "--since", since


def git_checkout_seconds(folder):
    write_notes(folder, MANY)
    commit = "git add -A && git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm notes"
    run(f"git init -q && {commit} && git tag old", folder)
    edit_all(folder)
    run(f"{commit} && git tag new", folder)
    times = []
    for tag in ("old", "new", "old"):
        os.sync()
        times.append(timed(run, f"git checkout -q {tag}", folder))
    return median(times)


def undo_seconds(world, folder):
    undo = spoil(world, folder)
    os.sync()
    return timed(mountctl, world, *undo)


def many_files(folder):
    git = git_checkout_seconds(folder / "git")
    write_notes(folder / "few", FEW)
    with store_of(folder / "small", folder / "few") as world:
        few = undo_seconds(world, "Wiki")
    write_notes(folder / "many/notes", MANY)
    with store_of(folder / "large", folder / "many") as world:
        many = undo_seconds(world, "Wiki/notes")
        yield Row(f"`undo` of {MANY:,} files", many, "git checkout", git, 10)
        yield Row(f"`undo` of {MANY:,} files", many, f"of {FEW:,}", few, 12)
        undo = spoil(world, "Wiki/notes")
        others = Bystanders(world)
        yield from others.during(f"`undo` of {MANY:,}", mountctl, world, *undo)
        yield from others.during(f"`delete -r` of {MANY:,}", mountctl, world, "delete", "-r", "Wiki/notes")
        yield from others.during(f"`gc` of {MANY:,}", mountctl, world, "gc", "--keep-days", "0")


def write_noise(file):
    run(f"head -c {LARGE_MEGABYTES}M /dev/urandom > {file}")
    return file


def large_files(folder):
    (folder / "vault").mkdir()
    for name in ("moved", "saved"):
        (folder / "vault" / name).write_text("so that it has a history\n")
    with store_of(folder / "bulky", folder / "vault") as world:
        hog = world.agent("hog", "Workspace", "editor")
        others = Bystanders(world)

        def grow_sparse_file():
            run("truncate -s 8G Workspace/x", hog)
            with world.session("agent:hog") as session:
                writes.append(session, ("Workspace", "x"), bytes(range(256)) * 8192)

        def move_in(file):
            def is_recorded():
                with world.store.read() as catalog:
                    return catalog.entry(("Wiki", "moved")).size == LARGE_MEGABYTES << 20

            file.rename(world.plain("Wiki/moved"))
            eventually(is_recorded)

        def save_on_own_mount(file):
            run(f"cat Wiki/saved && dd if={file} of=Wiki/saved bs=1M conv=fsync status=none", others.mounted)

        yield from others.during("2 MiB appended to a sparse 8 GiB", grow_sparse_file)
        size = f"{LARGE_MEGABYTES} MiB"
        yield from others.during(f"{size} moved in outside", move_in, write_noise(folder / "noise"))
        yield from others.during(
            f"{size} saved on that mount", save_on_own_mount, write_noise(folder / "noise")
        )
        yield from others.during("`fsck` of 1.2 GiB", mountctl, world, "fsck")
        copy = ("store", "copy", world.store.folder, folder / "backup")
        yield from others.during("`store copy` of 1.2 GiB", mountctl, world, *copy)


def measure(folder):
    yield from many_files(folder)
    yield from large_files(folder)
