"""Indexing and searching 10,000 notes, beside grep and ripgrep on the plain folder."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from unittest import mock

from bench.rig import (
    RARE_WORD,
    WORDS,
    Row,
    index_with_generated_vectors,
    megabytes,
    race,
    run,
    store_of,
    timed,
    write_notes,
)
from sharedosfs.admin.upkeep import indexes
from sharedosfs.search.embedding.embedder import Embedder
from sharedosfs.search.embedding.model import Model

NOTES, EMBEDDED_NOTES = 10_000, 150
_QUESTIONS = random.Random(2)


def ask(folder, question):
    answer = json.loads((folder / ".search" / f"{question}.json").read_bytes())
    assert answer["results"], answer
    return answer


def questions(count):
    """New ones, each with common and rarer words."""
    return [
        " ".join(_QUESTIONS.sample(WORDS[:50], 3) + _QUESTIONS.sample(WORDS[50:2000], 3))
        for _ in range(count)
    ]


def time_searches(folder, count=9):
    def hybrid(question):
        assert ask(folder, question)["mode"] == "hybrid"

    return median(timed(hybrid, question) for question in questions(count))


def measure(folder):
    write_notes(folder / "notes", NOTES)
    yield from first_keywords(folder)
    with store_of(folder / "ours", folder / "notes", indexed=True, guarded=True) as world:
        world.put("Memory/log.md", "a start\n")
        index_with_generated_vectors(world)
        yield from answers(world.mount("agent:scout"), folder / "notes")
    yield embedding(folder)


def first_keywords(folder):
    start = time.perf_counter()
    with store_of(folder / "first", folder / "notes", indexed=True) as world:
        indexes.set_model(world.store, "none")
        mounted = world.mount("agent:scout")
        while json.loads((mounted / f"Wiki/.search/{RARE_WORD}.json").read_bytes())["pending"]:
            time.sleep(0.5)
        yield Row("adopting until all is found by keyword", time.perf_counter() - start, "20 s", 20, 1)
    with store_of(folder / "busy", folder / "notes") as world:
        mounted, grep = world.mount("agent:scout"), f"grep -r {RARE_WORD} Wiki"
        idle = race({"grep": lambda _: timed(run, grep, mounted)})["grep"]
    with store_of(folder / "indexing", folder / "notes", indexed=True) as world:
        mounted = world.mount("agent:scout")
        run(grep, mounted)
        while not indexes.status(world.store)["workerRunning"]:
            time.sleep(0.2)
        busy = race({"grep": lambda _: timed(run, grep, mounted)})["grep"]
        assert indexes.status(world.store)["documents"]["pending"]
        yield Row("grep -r during indexing", busy, "when idle", idle, 2)


def answers(mounted, notes):
    def save_and_find(number):
        def work():
            (mounted / f"Memory/{number}.md").write_text(f"The heron{number} nests by the river.\n")
            assert ask(mounted / "Memory", f"heron{number}")["results"][0]["path"] == f"Memory/{number}.md"

        return timed(work)

    run(f"grep -r {RARE_WORD} Wiki; cat .grep/{RARE_WORD}", mounted)
    yield Row("memory after grep and .grep", megabytes(mounted.process.pid), "80 MB", 80, 1, "MB")
    (mounted / ".search/words").write_text(json.dumps({"query": "garden river", "mode": "keyword"}))
    assert json.loads((mounted / ".search/words").read_bytes())["results"]
    yield Row("then after a keyword search", megabytes(mounted.process.pid), "80 MB", 80, 1, "MB")
    contenders = {
        "rg": lambda _: timed(run, ["rg", RARE_WORD, notes]),
        "grep": lambda _: timed(run, ["grep", "-r", RARE_WORD, notes]),
        ".grep": lambda _: timed(run, ["cat", mounted / ".grep" / RARE_WORD]),
        ".search": lambda _: time_searches(mounted.path),
        "save": save_and_find,
    }
    took = race(contenders, 9)
    yield Row("cat .grep/WORD", took[".grep"], "plain grep -r", took["grep"], 1)
    yield Row("hybrid search", took[".search"], "plain rg", took["rg"], 0.12)
    yield Row("saving a memory, then finding it", took["save"], "plain rg", took["rg"], 1)
    yield Row("memory after a hybrid search", megabytes(mounted.process.pid), "250 MB", 250, 1, "MB")


def embedding(folder):
    """With the real model throughout. The bare model gets the same passages, on as many threads."""
    write_notes(folder / "few", EMBEDDED_NOTES)
    passages, embed = [], Embedder.passage

    def product(number):
        def recording(embedder, text):
            passages.append(text)
            return embed(embedder, text)

        passages.clear()
        few = store_of(folder / f"few{number}", folder / "few", indexed=True)
        with few as world, mock.patch.object(Embedder, "passage", recording):
            return timed(lambda: indexes.update(world.store, wait=True)) / len(passages)

    def bare(_):
        model = Embedder(Model.from_settings({}), "")
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return timed(lambda: list(pool.map(model.passage, passages))) / len(passages)

    took = race({"product": product, "bare": bare}, 2, warm=False)
    return Row("first indexing, a passage", took["product"], "the bare model", took["bare"], 1 / 0.8)
