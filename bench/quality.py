"""Retrieval quality through the product itself, beside plain BM25.

    python bench/quality.py FOLDER [--store FOLDER]

Each folder inside FOLDER is one collection: `corpus.jsonl.gz` with lines {"path", "text"}, and
`queries.jsonl.gz` with lines {"query", "scope", "relevant"}. Embedding takes some minutes; with --store
the indexes are kept for the next run.
"""

import argparse
import gzip
import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any

from sharedosfs.admin import indexing
from sharedosfs.gateway.ops import finding
from sharedosfs.gateway.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import parse_path
from sharedosfs.store.store import Store

ROOT = "Memory"
Ranker = Callable[[str, str], list[str]]


def read_lines(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path) as lines:
        return list(map(json.loads, lines))


def plain_bm25(texts: dict[str, str]) -> Ranker:
    """Whole files, lower-case words, no stems or stop list, statistics from the scope alone."""

    def words(text: str) -> list[str]:
        return re.findall(r"\w+", text.lower())

    @cache
    def counted(scope: str) -> dict[str, Counter[str]]:
        return {path: Counter(words(text)) for path, text in texts.items() if path.startswith(scope)}

    def rank(query: str, scope: str) -> list[str]:
        files = counted(scope and scope + "/")
        average = mean(counts.total() for counts in files.values())
        scores = dict.fromkeys(files, 0.0)
        for word in words(query):
            holders = [path for path, counts in files.items() if word in counts]
            rarity = math.log(1 + (len(files) - len(holders) + 0.5) / (len(holders) + 0.5))
            for path in holders:
                count = files[path][word]
                scores[path] += rarity * count / (count + 1.2 * (0.25 + 0.75 * files[path].total() / average))
        return sorted(scores, key=scores.__getitem__, reverse=True)[:10]

    return rank


def through_the_gateway(session: Session, mode: str, query: str, scope: str) -> list[str]:
    answer = finding.search(session, parse_path(f"{ROOT}/{scope}"), query, mode=mode)
    if answer.mode != mode or answer.pending:
        raise SystemExit(f"asked for {mode}, and got: {answer.to_text().splitlines()[-1]}")
    return [result["path"].removeprefix(f"{ROOT}/") for result in answer.results]


def measure(rank: Ranker, queries: list[dict[str, Any]]) -> tuple[float, float]:
    """Mean nDCG@10 and recall@5."""
    gains, recalls = [], []
    for query in queries:
        relevant, ranked = set(query["relevant"]), rank(query["query"], query["scope"])
        ideal = sum(1 / math.log2(place + 2) for place in range(min(len(relevant), 10)))
        gains.append(
            sum((path in relevant) / math.log2(place + 2) for place, path in enumerate(ranked)) / ideal
        )
        recalls.append(len(relevant.intersection(ranked[:5])) / len(relevant))
    return mean(gains), mean(recalls)


def report(collection: Path, folder: Path) -> None:
    texts = {line["path"]: line["text"] for line in read_lines(collection / "corpus.jsonl.gz")}
    queries = read_lines(collection / "queries.jsonl.gz")
    with closing(Store.open(folder) if folder.exists() else Store.create(folder)) as store:
        for path, text in texts.items():
            file = folder.joinpath(*parse_path(f"{ROOT}/{path}"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        indexing.update(store, wait=True)
        with Session(store, OWNER) as session:
            rankers = {"plain BM25": plain_bm25(texts)}
            rankers |= {mode: partial(through_the_gateway, session, mode) for mode in reversed(finding.MODES)}
            for name, rank in rankers.items():
                gain, recall = measure(rank, queries)
                print(f"| {collection.name} | {name} | {gain:.3f} | {recall:.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("collections", type=Path, metavar="FOLDER")
    parser.add_argument("--store", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    collections = sorted(path.parent for path in arguments.collections.glob("*/corpus.jsonl.gz"))
    if not collections:
        parser.error(f"no folder in {arguments.collections} holds a corpus.jsonl.gz")
    print("| Collection | Method | nDCG@10 | Recall@5 |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for collection in collections:
            report(collection, (arguments.store or Path(scratch)) / collection.name)


if __name__ == "__main__":
    main()
