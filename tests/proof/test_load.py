"""Many mounts at work for a long time: no error, no lost write, and nothing that keeps growing."""

import errno
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sharedosfs.admin.upkeep import indexes
from tests.proof.sequences import LONG

MOUNTS, SECONDS, PERIODS = (16, 600, 10) if LONG else (4, 6, 3)


class Agent:
    def __init__(self, world, number):
        self.name, self.rng = f"a{number}", random.Random(number)
        self.mounted = world.agent(self.name, "Wiki", "editor")
        self.folder = self.mounted / "Wiki"
        self.notes, self.lines, self.counted, self.calls = {}, [], 0, 0

    def work(self, until):
        while time.monotonic() < until:
            self.calls += 1
            self.rng.choice(
                [self.save, self.save, self.append, self.count, self.read, self.rename, self.list]
            )()

    def save(self):
        name, text = f"{self.name}-{self.rng.randrange(20)}.md", f"call {self.calls}\n" * 50
        (self.folder / name).write_text(text)
        self.notes[name] = text

    def rename(self):
        if self.notes:
            old, new = self.rng.choice(sorted(self.notes)), f"{self.name}-{self.rng.randrange(20)}.md"
            (self.folder / old).rename(self.folder / new)
            self.notes[new] = self.notes.pop(old)

    def append(self):
        with (self.folder / "log").open("a") as log:
            log.write(f"{self.name}:{self.calls}\n")
        self.lines.append(f"{self.name}:{self.calls}")

    def count(self):
        guarded = self.folder / f".expect/{self.mounted.xattr('Wiki/counter', 'revision')}/counter"
        try:
            guarded.write_text(str(int(guarded.read_text()) + 1))
            self.counted += 1
        except OSError as error:
            assert error.errno == errno.ESTALE

    def read(self):
        assert (self.folder / "counter").read_text().isdigit()

    def list(self):
        assert set(self.notes) <= set(os.listdir(self.folder))

    def usage(self):
        """Private memory in KiB, and descriptors. The mapped catalog is the kernel's to evict."""
        process = Path(f"/proc/{self.mounted.process.pid}")
        memory = re.search(r"RssAnon:\s+(\d+)", (process / "status").read_text())
        return int(memory[1]), len(os.listdir(process / "fd"))


def test_mounts_under_load(local_world):
    world = local_world
    indexes.set_model(world.store, "none")
    world.put("Wiki/log", "")
    world.put("Wiki/counter", "0")
    agents, usage = [Agent(world, number) for number in range(MOUNTS)], []
    for _ in range(PERIODS):
        with ThreadPoolExecutor(MOUNTS) as pool:
            list(pool.map(Agent.work, agents, [time.monotonic() + SECONDS / PERIODS] * MOUNTS))
        usage.append([max(column) for column in zip(*map(Agent.usage, agents), strict=True)])
    print(f"{sum(agent.calls for agent in agents)} calls; most KiB and descriptors by period: {usage}")
    assert sorted(world.read("Wiki/log").split()) == sorted(line for agent in agents for line in agent.lines)
    assert int(world.read("Wiki/counter")) == sum(agent.counted for agent in agents) > 0
    for agent in agents:
        assert {name: world.read(f"Wiki/{name}") for name in agent.notes} == agent.notes
    assert world.recoverable() == []
    assert usage[-1][1] <= usage[1][1] + 8
    assert usage[-1][0] <= usage[1][0] * 1.15
