"""Backing up 100,000 notes: what a first backup costs the agents, and an update beside rsync."""

import os

from bench.rig import MOUNTCTL, Row, race, run, store_of, timed, worst_append_during, write_notes
from sharedosfs.gateway.ops import writes

NOTES, CHANGES = 100_000, 100


def measure(folder):
    write_notes(notes := folder / "notes", NOTES)
    with store_of(folder / "ours", notes) as world, world.session("agent:scout") as agent:
        backup = [MOUNTCTL, "--store", world.store.folder, "backup", folder / "backup", "--json"]
        worst, took = worst_append_during(world, backup)
        yield Row("worst append during a first backup", worst, "that backup", took, 0.05)

        def update(number):
            for each in range(number, NOTES, NOTES // CHANGES):
                writes.append(agent, ("Wiki", f"{each // 100:04}", f"note-{each:06}.md"), b"a line\n")
            os.sync()
            return timed(run, backup)

        def unchanged(_):
            run(rsync := ["rsync", "-a", notes, folder / "synced"])
            return timed(run, rsync)

        took = race({"ours": update, "rsync": unchanged}, 3)
        yield Row(
            f"an update after {CHANGES} changes", took["ours"], "`rsync -a` with none", took["rsync"], 2
        )
