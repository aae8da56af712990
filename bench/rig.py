"""What the measurements share: notes, contenders, interleaved timing and result rows."""

import compileall
import hashlib
import itertools
import os
import random
import re
import shlex
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import NamedTuple
from unittest import mock

import numpy as np

from sharedosfs.admin.access import rules
from sharedosfs.admin.upkeep import indexes
from sharedosfs.gateway.ops import searches, writes
from sharedosfs.policy.rules import RuleKind
from sharedosfs.search.embedding.embedder import Embedder
from sharedosfs.search.embedding.model import Model
from sharedosfs.search.index.directory import wait_for_lock
from sharedosfs.search.index.vectors import quantize, unit
from sharedosfs.search.indexer.launcher import WORKER_LOCK
from sharedosfs.store.settings import Patterns
from tests.world import World

MOUNTCTL = str(Path(sys.executable).with_name("mountctl"))
RARE_WORD = "quixotry"
GRANTS = 20
FIRST_RELEASE, LAST_RELEASE = "f9753dc", "c876c1a"

_SYLLABLES = ["".join(pair) for pair in itertools.product("bdfgklmnprstv", "aeiou")]
# The model must split these into about as many tokens as English would give.
_COMMON = """the of and to in we that for it with on is was at this from have not they will plan team garden
meeting budget river report design coffee travel music water project family market winter school
letter paper house friend doctor window market money story night morning idea question answer"""
WORDS = _COMMON.split() + ["".join(parts) for parts in itertools.product(_SYLLABLES, _SYLLABLES, "nrstl")]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


class Row(NamedTuple):
    """`ours / theirs` must not exceed `limit`."""

    work: str
    ours: float
    against: str
    theirs: float
    limit: float
    unit: str = "s"

    @property
    def ratio(self):
        return self.ours / self.theirs


def note(rng, size=2048):
    words = rng.choices(WORDS, cum_weights=_ZIPF, k=size // 4)
    lines = (" ".join(words[start : start + 14]) + "." for start in range(3, len(words), 14))
    return (f"# {' '.join(words[:3])}\n\n" + "\n".join(lines))[: size - 1] + "\n"


def write_notes(folder, count, per_folder=100, size=2048):
    rng = random.Random(count)
    for number in range(count):
        file = folder / f"{number // per_folder:04}" / f"note-{number:06}.md"
        if number % per_folder == 0:
            file.parent.mkdir(parents=True)
        text = note(rng, size)
        ending = {7: RARE_WORD, 8: "#secluded"}.get(number % (count // 5))
        file.write_text(f"{text[:-11]} {ending}\n" if ending else text)


@contextmanager
def store_of(folder, notes, *, grants=GRANTS, indexed=False, guarded=False):
    """A store that adopts `notes` as Wiki, with an agent under so many grants.

    `guarded` adds the rules of an owner's first day: a hidden folder and tag, and the holds of `connect`.
    """
    folder.mkdir()
    with World.on("local", folder, {"Wiki": notes}) as world:
        # The benchmark writes gigabytes, which fsck would read again.
        world.is_damaged = True
        unindexed = ["Workspace/", "Raw/"] + ([] if indexed else ["Wiki/"])
        patterns = Patterns([*world.store.settings.no_index.patterns, *unindexed])
        world.store.update_settings(world.store.settings._replace(no_index=patterns))
        for number in range(grants - 3):
            world.grant("agent:scout", f"Wiki/{number:04}", "read,append,stat")
        for root in ("Wiki", "Workspace", "Memory"):
            world.grant("agent:scout", root, "editor,snapshot:list")
        if guarded:
            rules.add_rules(world.store, RuleKind.HIDE, ["Wiki/0002", "tag:secluded"])
            rules.add_rules(world.store, RuleKind.HOLD, ["flag:instructions", "flag:secret"])
        yield world
        indexes.stop(world.store)
    # The worker outlives its mount for a moment, and would write into a folder that is being removed.
    with wait_for_lock(world.store.state / WORKER_LOCK, 90):
        pass


@cache
def real_passages():
    """Two thousand paragraphs of Python's and this project's manuals, shuffled."""
    manuals = [*topics.values(), *map(Path.read_text, sorted(Path(__file__).parents[1].glob("docs/*.md")))]
    paragraphs = sorted({each.strip() for text in manuals for each in text.split("\n\n") if len(each) > 120})
    return random.Random(0).sample(paragraphs, min(len(paragraphs), 2_000))


@cache
def real_vectors():
    model = Embedder(Model.from_settings({}), "")
    return np.array([unit(model.passage(text[:600]).astype(np.float32)) for text in real_passages()[100:]])


def index_with_generated_vectors(world):
    """Each passage gets a mix of three real passages' vectors, since the model would take hours.

    Queries still go through the model.
    """
    pool = real_vectors()

    def generated(_, text):
        first, second, third, share = struct.unpack(
            "4H", hashlib.blake2b(text.encode(), digest_size=8).digest()
        )
        share /= 2**16
        return quantize(
            pool[first % len(pool)] + share * pool[second % len(pool)] + pool[third % len(pool)] / 3
        )

    with mock.patch.object(Embedder, "passage", generated):
        status = indexes.update(world.store, wait=True)
    assert not status["model"]["problem"], status["model"]["problem"]
    with world.session("agent:scout") as agent:
        searches.search(agent, (), "This orders the graphs of a large scope.")
    indexes.update(world.store, wait=True)
    indexes.stop(world.store)


def mountctl_line(store, release=None):
    """A shell line that starts `mountctl`: today's, or an earlier release's from the git history."""
    line = shlex.join([sys.executable, "-P", "-m", "mountctl", "--store", str(store)])
    if release is None:
        return line
    (code := store.with_name(release)).mkdir()
    archive = f"git archive {release} sharedosfs mountctl | tar -x -C {shlex.quote(str(code))}"
    run(archive, Path(__file__).parents[1])
    compileall.compile_dir(code, quiet=1)
    return f"PYTHONPATH={shlex.quote(str(code))} {line}"


@contextmanager
def fuse_mount(command, point):
    point.mkdir()
    # The daemon keeps whatever it inherits, so it must not get a pipe.
    subprocess.run([*command, point], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield point
    finally:
        run(["fusermount3", "-uz", point])


def bindfs(folder, point):
    return fuse_mount(["bindfs", "--no-allow-other", folder], point)


def gocryptfs(folder, point):
    folder.mkdir()
    options = ["gocryptfs", "-q", "-nosyslog", "-extpass", "echo benchmark"]
    run([*options, "-init", "-scryptn", "10", folder])
    return fuse_mount([*options, folder], point)


def run(command, cwd=None):
    """Output goes to a pipe: grep stops at a file's first match when it goes to /dev/null."""
    shell = isinstance(command, str)
    arguments = ["bash", "-ec", command] if shell else list(map(str, command))
    return subprocess.run(
        arguments, cwd=cwd, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=900
    ).stdout


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def race(contenders, rounds=5, *, warm=True):
    """The median of what each returns, taking turns. Each is called with the round's number."""
    times = {name: [] for name in contenders}
    for number in range(0 if warm else 1, rounds + 1):
        for name, measure in contenders.items():
            seconds = measure(number)
            times[name] += [seconds] if number else []
    return {name: median(values) for name, values in times.items()}


def race_command(command, folders, rounds=5, *, per=1, warm=True):
    """One shell command in each contender's folder. `ROUND` in it stands for the round's number."""

    def in_folder(folder):
        return lambda number: timed(run, command.replace("ROUND", str(number)), folder) / per

    return race({name: in_folder(folder) for name, folder in folders.items()}, rounds, warm=warm)


def worst_append_during(world, command):
    """The longest that one of a steady stream of appends takes meanwhile, and the command's own time."""
    waits, ended = [], threading.Event()
    world.put("Memory/log.md", "")

    def append():
        with world.session("human:owner") as session:
            while not ended.wait(0.01):
                waits.append(timed(writes.append, session, ("Memory", "log.md"), b"line\n"))

    os.sync()
    (thread := threading.Thread(target=append)).start()
    try:
        took = timed(run, command)
    finally:
        ended.set()
        thread.join()
    return max(waits), took


def megabytes(pid, field="VmRSS", file="status"):
    return (
        int(re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.M)[1]) * 1024 / 1e6
    )
