"""What 1,000 held changes among 10,000 notes cost their author, and another agent."""

import json
import random
import time

from bench.rig import RARE_WORD, Row, index_with_generated_vectors, race, run, store_of, timed, write_notes
from bench.searching import time_searches
from sharedosfs.admin.access import rules
from sharedosfs.gateway.ops import writes
from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.rules import RuleKind

NOTES, HELD = 10_000, 1_000
AUTHOR, OTHER = "agent:author", "agent:other"


def measure(folder):
    for name in ("plain", "held"):
        write_notes(folder / f"{name}-notes", NOTES)
    with (
        store_of(folder / "plain", folder / "plain-notes", grants=3, indexed=True) as plain,
        store_of(folder / "held", folder / "held-notes", grants=3, indexed=True) as held,
    ):
        for world in (plain, held):
            index_with_generated_vectors(world)
        hold_changes(held)
        mounts = {
            "usual": plain.agent("other", "Wiki", "editor") / "Wiki",
            AUTHOR: held.mount(AUTHOR) / "Wiki",
            OTHER: held.agent("other", "Wiki", "editor") / "Wiki",
        }
        wait_until_embedded(mounts[AUTHOR])
        works = {
            "grep -r": lambda top: timed(run, f"grep -r {RARE_WORD} .", top),
            "cat .grep/WORD": lambda top: timed((top / ".grep" / RARE_WORD).read_bytes),
            "hybrid search": time_searches,
        }
        for work, time_it in works.items():
            times = race(
                {name: lambda _, top=top, time_it=time_it: time_it(top) for name, top in mounts.items()}, 7
            )
            yield Row(
                f"{work}, by the author of {HELD:,} held changes",
                times[AUTHOR],
                "none held",
                times["usual"],
                1.25,
            )
            yield Row(f"{work}, by another agent", times[OTHER], "none held", times["usual"], 1.05)


def hold_changes(world):
    world.grant(AUTHOR, "Wiki", "editor")
    rules.add_rules(world.store, RuleKind.HOLD, ["Wiki"], for_actors=[parse_address(AUTHOR)])
    with world.session(AUTHOR) as session:
        for number in random.Random(0).sample(range(NOTES), HELD):
            path = ("Wiki", f"{number // 100:04}", f"note-{number:06}.md")
            assert writes.append(session, path, b"The garden meeting moved.\n").held


def wait_until_embedded(top, seconds=60):
    """The author's own process embeds the passages that only its versions have."""
    deadline = time.monotonic() + seconds
    while json.loads((top / ".search/garden.json").read_bytes())["pending"] and time.monotonic() < deadline:
        pass
