"""Starting a sandbox, downloading in one, and loading memory at a launch. The download needs root."""

import os
import random
from contextlib import ExitStack

from bench.rig import LAST_RELEASE, Row, mountctl_line, note, race, run, timed
from tests.agents.clients import mountctl
from tests.sandbox.lab import Lab
from tests.sandbox.rig import RUN, write
from tests.world import World

MEGABYTES, MEMORY_FILES = 500, 10_000


def measure(folder):
    (folder / "work").mkdir()
    yield starting(folder)
    yield loading(folder)
    with World.on("local", folder) as world, ExitStack() as stack:
        world.grant("agent:scout", "Wiki", "reader")
        yield from downloads(Lab(world, stack)) if os.geteuid() == 0 else ()


def starting(folder):
    def runner(name, release=None):
        command = mountctl_line(folder / name, release)
        run(f"{command} init 2> /dev/null; {command} grant agent:scout Wiki editor")
        return lambda _: timed(run, f"{command} run --as agent:scout -- true 2> /dev/null", folder / "work")

    took = race({"ours": runner("new"), "earlier": runner("old", LAST_RELEASE)}, 11)
    return Row("`run -- true`", took["ours"], f"{LAST_RELEASE}'s", took["earlier"], 1.3)


def loading(folder):
    """The client is a program that ends at once, so this is the least that a launch can take."""
    write(folder / "bin/codex", "#!/bin/sh\n", 0o755)
    env, rng = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}, random.Random(0)
    for number in range(MEMORY_FILES):
        project = f"project{number // 100}" if number >= 100 else "work"
        write(
            folder / "memory/projects" / project / (f"{number}.md" if number % 100 else "MEMORY.md"),
            note(rng),
        )
    with ExitStack() as stack:
        launches = {}
        for name, roots in (("many", {"Memory": folder / "memory"}), ("none", None)):
            (folder / name).mkdir()
            world = stack.enter_context(World.on("local", folder / name, roots))
            world.drop_model()
            mountctl(world, "connect", "codex")
            mountctl(world, "index", "--wait")
            launches[name] = lambda _, w=world: timed(
                lambda: mountctl(w, "launch", "codex", cwd=folder / "work", env=env)
            )
        took = race(launches, 9)
    return Row(f"`launch` with {MEMORY_FILES:,} memory files", took["many"], "none", took["none"], 1.25)


def downloads(lab):
    fetch = f"curl -s -o /dev/null -w '%{{time_total}}' http://pypi.org/megabytes/{MEGABYTES}"
    for command in (RUN, ("launch", "codex")):
        took = race({"it": lambda _, c=command: float(lab.inside(c, fetch))}, 3, warm=False)["it"]
        yield Row(f"downloading {MEGABYTES} MB under `{command[0]}`", took, "at 100 MB/s", MEGABYTES / 100, 1)
