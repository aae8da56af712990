"""Searching a million short notes, beside a tenth of them and ripgrep. The vectors are generated."""

import json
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
from sharedosfs.search.index.hnsw import GraphFolder
from sharedosfs.search.service import Service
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
        tenth, whole = (world.mount("agent:scout") for world in worlds)
        yield from speed(tenth, whole, notes)
        yield recall(worlds[-1])
        yield from agreement(worlds[-1], whole)


def speed(tenth, whole, notes):
    def after_a_save(number):
        (whole / f"Memory/{number}.md").write_text(f"The heron{number} nests by the river.\n")
        return timed(ask, whole.path, f"heron{number}")

    first = timed(ask, whole.path, "a first question")
    contenders = {
        "tenth": lambda _: time_searches(tenth.path, 25),
        "whole": lambda _: time_searches(whole.path, 25),
        "rg": lambda _: timed(run, ["rg", RARE_WORD, notes]),
        "rg of a tenth": lambda _: timed(run, ["rg", RARE_WORD, notes.with_name(f"notes{COUNTS[0]}")]),
    }
    took = race(contenders, 3)
    yield Row("hybrid search of 100,000 notes", took["tenth"], "plain rg", took["rg of a tenth"], 0.03)
    yield Row("hybrid search of a million notes", took["whole"], "plain rg", took["rg"], 0.01)
    yield Row("hybrid search of a million notes", took["whole"], "of 100,000", took["tenth"], 3)
    yield Row("the mount's own memory then", megabytes(whole.process.pid, "RssAnon"), "400 MB", 400, 1, "MB")
    yield Row("a mount's first search", first, "plain rg", took["rg"], inf)
    yield Row("a search just after a save", race({"it": after_a_save})["it"], "plain rg", took["rg"], inf)


def recall(world):
    """Real paragraphs are the queries. No vector came from any of them."""
    resources = Service.of(world.store).resources
    lost = []
    for graph in GraphFolder(world.store.state).published(resources.graph_generation()):
        for query in map(resources.embedder().passage, real_passages()[:100]):
            exact, found = (set(graph.index.search(query, 10, exact=each).keys) for each in (True, False))
            lost.append(len(exact - found) / 10)
    return Row("of the exact scan's best ten, lost by a graph", 100 * mean(lost), "2 %", 2, 1, "%")


def agreement(world, mounted):
    """Generated vectors have nothing to do with their words or neighbours, which is the worst case."""
    asked = {"semantic": [text[:200] for text in real_passages()[:100]], "hybrid": questions(50)}

    def found(text, mode):
        (file := mounted / ".search/question").write_text(json.dumps({"query": text, "mode": mode}))
        return {hit["path"] for hit in json.loads(file.read_bytes())["results"]}

    def best_ten():
        return {mode: [found(text, mode) for text in texts] for mode, texts in asked.items()}

    quick = best_ten()
    world.store.update_settings(load_settings(world.store.folder)._replace(large_scope=10**9))
    for mode, exact in best_ten().items():
        lost = mean(
            len(best - kept) / len(best) for best, kept in zip(exact, quick[mode], strict=True) if best
        )
        yield Row(
            f"of the best ten when all are scored, lost by {mode} search", 100 * lost, "100 %", 100, inf, "%"
        )
