"""Searching a million short notes, beside a tenth of them and ripgrep. The vectors are generated."""

from contextlib import ExitStack
from math import inf
from statistics import mean

from bench.rig import (
    RARE_WORD,
    Row,
    index_with_generated_vectors,
    megabytes,
    race,
    real_passages,
    run,
    store_of,
    timed,
    write_notes,
)
from bench.searching import ask, questions, time_searches
from sharedosfs.gateway.ops import searches
from sharedosfs.store.settings import load_settings

COUNTS, SIZE = (100_000, 1_000_000), 512


def measure(folder):
    with ExitStack() as stack:
        worlds = []
        for count in COUNTS:
            write_notes(notes := folder / f"notes{count}", count, size=SIZE)
            worlds.append(
                stack.enter_context(store_of(folder / str(count), notes, indexed=True, guarded=True))
            )
            index_with_generated_vectors(worlds[-1])
        yield from speed(*(world.mount("agent:scout") for world in worlds), notes)
        yield from agreement(worlds[-1])


def speed(tenth, whole, notes):
    def after_a_save(number):
        (whole / f"Memory/{number}.md").write_text(f"The heron{number} nests by the river.\n")
        return timed(ask, whole.path, f"heron{number}")

    first = timed(ask, whole.path, "a first question")
    contenders = {
        "tenth": lambda _: time_searches(tenth.path, 25),
        "whole": lambda _: time_searches(whole.path, 25),
        "rg": lambda _: timed(run, ["rg", RARE_WORD, notes]),
    }
    took = race(contenders, 3)
    yield Row("hybrid search of a million notes", took["whole"], "plain rg", took["rg"], 0.01)
    yield Row("hybrid search of a million notes", took["whole"], "of 100,000", took["tenth"], 3)
    yield Row("the mount's own memory then", megabytes(whole.process.pid, "RssAnon"), "400 MB", 400, 1, "MB")
    yield Row("a mount's first search", first, "plain rg", took["rg"], inf)
    yield Row("a search just after a save", race({"it": after_a_save})["it"], "plain rg", took["rg"], inf)


def agreement(world):
    """How many of the best ten are lost, against scoring every passage. No vector came from a question."""
    asked = {"semantic": [text[:200] for text in real_passages()[:100]], "hybrid": questions(50)}

    def best_ten():
        with world.session("agent:scout") as agent:
            return {
                mode: [
                    {hit["path"] for hit in searches.search(agent, (), text, mode=mode).results}
                    for text in texts
                ]
                for mode, texts in asked.items()
            }

    quick = best_ten()
    world.store.update_settings(load_settings(world.store.folder)._replace(large_scope=10**9))
    for mode, exact in best_ten().items():
        lost = mean(
            len(best - found) / len(best) for best, found in zip(exact, quick[mode], strict=True) if best
        )
        yield Row(f"of the exact best ten, lost by {mode} search", 100 * lost, "2 %", 2, 1, "%")
