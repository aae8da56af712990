"""Each screen of the console on a large store, beside a store of a tenth the size.

A screen's time is that of its requests, with the parts that it fetches at once. The browser's is left out.
"""

import html
import random
import re
import time
from contextlib import ExitStack

from bench.review import edited
from bench.rig import Row, index_with_generated_vectors, race, store_of, timed, write_notes
from sharedosfs.admin.access import rules
from sharedosfs.gateway.ops import writes
from sharedosfs.policy.rules import RuleKind
from tests.console.rig import Console

NOTES = (10_000, 100_000)
NOTES_A_CHANGE, RECORDS_A_NOTE = 100, 10
DAYS = 30
LIMIT = 2
NOTE = "Wiki/0042/note-004200.md"
SCREENS = {
    "Review": "/",
    "Access": "/access",
    "Activity": "/activity",
    "Activity, 30 days": "/activity?period=month",
    "Activity, an agent's records": "/activity/records?actor=agent:scout",
    "Activity, refusals": "/activity/records?deed=refusals",
    "Notes, a folder": "/notes?path=Wiki",
    "Notes, a note": f"/notes?path={NOTE}",
    "Notes, its history": f"/notes?path={NOTE}&view=history",
    "Notes, a search": "/notes?q=garden+budget",
}
_LOADED_AT_ONCE = re.compile(r'<(?:section[^>]*|details) data-load="([^"]+)"\s*(?:open)?>')


def measure(folder):
    with ExitStack() as stack:
        worlds = [stack.enter_context(make_store(folder, count)) for count in NOTES]
        for world, count in zip(worlds, NOTES, strict=True):
            fill(world, count)
        yield from time_screens(worlds)


def make_store(folder, count):
    write_notes(folder / f"notes{count}", count, size=512)
    return store_of(folder / str(count), folder / f"notes{count}", indexed=True)


def path_of(number):
    return ("Wiki", f"{number // 100:04}", f"note-{number:06}.md")


def fill(world, count):
    """A month of an agent's reads, some of them refused, and then a night of its edits."""
    rules.add_rules(world.store, RuleKind.HIDE, ["Wiki/0003/note-000301.md", "tag:private"])
    rng, records, now_ms = random.Random(count), count * RECORDS_A_NOTE, world.store.now_ms()
    with world.session("agent:scout") as agent:
        read = agent.audit.record("succeeded", "read", (), agent.access.grants[-1])
        refused = agent.audit.record("denied", "read", ("Raw", "rare.md"), reason="no_matching_grant")
        for number in range(records):
            record = read._replace(path=path_of(number % count)) if number % 1000 else refused
            age_ms = DAYS * 86_400_000 * (records - number) // records
            agent.audit.add(record._replace(time_ms=now_ms - age_ms))
        for number in range(0, count, NOTES_A_CHANGE):
            text = world.plain("/".join(path_of(number))).read_text()
            writes.replace(agent, path_of(number), edited(rng, text).encode())
    index_with_generated_vectors(world)


def load(console, page):
    answer = console.get(page)
    assert answer.status == 200, answer.text
    for tag in _LOADED_AT_ONCE.finditer(answer.text):
        if tag[0].startswith("<section") or tag[0].endswith("open>"):
            load(console, html.unescape(tag[1]))
    return answer.text


def time_screens(worlds):
    def compare(work, measure_one, rounds=15, warm=True):
        took = race({n: lambda number, n=n: measure_one(n, number) for n in (0, 1)}, rounds, warm=warm)
        return Row(work, took[1], "a tenth", took[0], LIMIT)

    def from_start(side, _):
        start = time.perf_counter()
        with Console(worlds[side].store.folder) as console:
            load(console.sign_in(), "/")
            return time.perf_counter() - start

    yield compare("from the command to Review", from_start, 3)
    with ExitStack() as stack:
        consoles = [stack.enter_context(Console(world.store.folder)).sign_in() for world in worlds]
        for console in consoles:
            while "data-again" in load(console, "/activity"):
                time.sleep(0.4)

        def after_a_decision(side, _):
            first = re.search(r'data-id="([^"]+)"', load(consoles[side], "/"))[1]
            assert consoles[side].post("/review/accept", id=first).status == 200
            return timed(load, consoles[side], "/")

        def after_a_save(side, number):
            with worlds[side].session("agent:scout") as agent:
                writes.replace(agent, path_of(9_001 + number), b"A new line.\n")
            return timed(load, consoles[side], "/")

        for name, page in SCREENS.items():
            yield compare(name, lambda side, _, page=page: timed(load, consoles[side], page))
        yield compare("Review, after a decision", after_a_decision, 7)
        yield compare("Review, after an agent's save", after_a_save, 7)
