"""Random calls on a mount and on a plain folder, side by side, must give the same results."""

import errno
import itertools
import random
import shutil
from contextlib import ExitStack

from sharedosfs.admin.upkeep import indexes
from tests.proof import patient
from tests.proof.posix_calls import Folder, tree
from tests.proof.sequences import LONG, SEED, Mismatch, compare, fail_with_shortest, outcome, untimed_if_long

ROUNDS, STEPS = (500 if LONG else 20), 200

# Databases, swap files and all that is in .git have no history, and are written in place.
FILES = ["a.md", "a.md~", "b.md", "c.db", ".a.md.swp", "d/a.md", "d/c.db", "d/e/b.md", ".git/a.md", "f/a.md"]
FOLDERS = ["d", "d/e", ".git", "f"]
OPENS = [
    *("RDONLY", "WRONLY", "RDWR", "RDWR", "RDWR CREAT", "RDWR CREAT", "RDWR CREAT EXCL", "RDONLY CREAT"),
    *("WRONLY CREAT TRUNC", "RDWR TRUNC", "WRONLY APPEND", "RDWR APPEND CREAT", "WRONLY APPEND TRUNC"),
]
START = [("mkdir", "d"), ("mkdir", ".git"), ("save", "a.md", 5000), ("save", "c.db", 9000)]

#: Each call's weight, and the kinds of its arguments.
CALLS = {
    "open": (14, "slot file flags"),
    "close": (4, "slot"),
    "dup": (1, "slot slot"),
    "write": (6, "slot length"),
    "pwrite": (8, "slot offset length"),
    "read": (3, "slot length"),
    "pread": (8, "slot offset length"),
    "seek_end": (1, "slot"),
    "fsync": (2, "slot"),
    "drop_pages": (3, "slot"),
    "truncate": (6, "either offset"),
    "stat": (6, "either"),
    "chmod": (2, "either mode"),
    "utime": (1, "either length"),
    "setxattr": (1, "either small"),
    "getxattr": (1, "either"),
    "mmap": (4, "mapping slot"),
    "map_read": (3, "mapping offset length"),
    "map_write": (4, "mapping offset length"),
    "msync": (1, "mapping"),
    "munmap": (1, "mapping"),
    "save": (3, "file length"),
    "cat": (6, "file"),
    "rename": (6, "name name"),
    "unlink": (3, "name"),
    "mkdir": (2, "folder"),
    "rmdir": (1, "folder"),
    "symlink": (0.5, "file sibling"),
    "readlink": (0.5, "file"),
    "listdir": (2, "listed"),
}


def random_steps(dice):
    # A round keeps to a few names, so that its calls meet.
    files = dice.sample(FILES, dice.randint(2, 5))
    pick = dice.choice
    kinds = {
        "slot": lambda: dice.randrange(4),
        "mapping": lambda: dice.randrange(2),
        "file": lambda: pick(files),
        "folder": lambda: pick(FOLDERS),
        "listed": lambda: pick([".", *FOLDERS]),
        "name": lambda: pick(pick([files, files, FOLDERS])),
        "either": lambda: pick([dice.randrange(4), pick(files)]),
        "sibling": lambda: pick(["a.md", "b.md", "c.db"]),
        "flags": lambda: pick(OPENS),
        "mode": lambda: pick([0o700, 0o744, 0o755]),
        "small": lambda: dice.randint(1, 9),
        "length": lambda: pick([dice.randint(1, 99), 4096, dice.randint(1, 9000), dice.randint(1, 150_000)]),
        "offset": lambda: pick([0, 4096, dice.randrange(99), dice.randrange(9000), dice.randrange(300_000)]),
    }
    names = dice.choices(list(CALLS), [weight for weight, _ in CALLS.values()], k=STEPS)
    return START + [(name, *(kinds[kind]() for kind in CALLS[name][1].split())) for name in names]


_numbers = itertools.count()


class Bench:
    def __init__(self, world, prefix=()):
        indexes.set_model(world.store, "none")
        self._world = world
        self._mount, self._witness = world.mount(prefix=prefix), world.mount(options="ro")
        #: The last replay's steps, without those that both sides refused.
        self.effective = []

    def replay(self, steps):
        name = f"round{next(_numbers)}"
        inside = f"Workspace/{name}"
        with ExitStack() as cleanup:
            ours, plain = Folder(self._mount / inside), Folder(self._world.folder / name)
            cleanup.callback(shutil.rmtree, plain.top)
            cleanup.callback(ours.release)
            cleanup.callback(plain.release)
            self.effective = []
            for call, *arguments in [*steps, ("close_all",)]:
                found, expected = (outcome(getattr(side, call), *arguments) for side in (ours, plain))
                if found != expected or expected not in errno.errorcode.values() or call == "open":
                    self.effective.append((call, *arguments))
                compare((call, *arguments), found, expected)
            compare("what another mount finds", outcome(tree, self._witness / inside), tree(plain.top))
            compare("what the mount finds", outcome(tree, ours.top), tree(plain.top))
            if self._world.store.roots["Workspace"].folder:
                found = tree(self._world.plain(inside), modes=False)
                compare("the plain files", found, tree(plain.top, modes=False))
            compare("what was left for recovery", self._new_rescues(inside), [])
            compare("removing it all", outcome(shutil.rmtree, ours.top), None)

    def _new_rescues(self, inside):
        return [path for path, _ in self._world.recoverable() if path.startswith(f"{inside}/")]


@untimed_if_long
def test_a_mount_behaves_as_a_plain_folder(world):
    benches = Bench(world), Bench(world, patient.PREFIX)
    for number in range(ROUNDS):
        bench, steps = benches[number % 2], random_steps(random.Random(f"{SEED} {number}"))
        try:
            bench.replay(steps)
        except Mismatch as mismatch:
            fail_with_shortest(bench.effective, mismatch, bench.replay)
    print(f"{ROUNDS * STEPS:,} calls agreed")
