"""Retrieval quality through the product itself, beside plain BM25.

    python bench/quality.py FOLDER [--store FOLDER] [--only NAME]... [--model NAME] [OPTION]...

Each folder inside FOLDER is one collection: `corpus.jsonl.gz` with lines {"path", "text"}, and
`queries.jsonl.gz` with lines {"query", "scope", "relevant"}. Embedding takes some minutes; with --store
the indexes are kept for the next run. Questions whose "category" is their scope, as a language is in
XQuAD, also get a row for each.
"""

import argparse
import gzip
import json
import math
import random
import re
import string
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from sharedosfs.admin.upkeep import indexes
from sharedosfs.gateway.ops import searches
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import parse_path
from sharedosfs.store.settings import DEFAULT_LARGE_SCOPE, load_settings
from sharedosfs.store.store import Store

ROOT = "Memory"
Ranker = Callable[[str, str], list[str]]


class Score(NamedTuple):
    gain: float  # nDCG@10
    recall: float  # Among the first 5.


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
    answer = searches.search(session, parse_path(f"{ROOT}/{scope}"), query, mode=mode)
    if answer.mode != mode or answer.pending:
        raise SystemExit(f"asked for {mode}, and got: {answer.to_text().splitlines()[-1]}")
    return [result["path"].removeprefix(f"{ROOT}/") for result in answer.results]


def score(rank: Ranker, query: dict[str, Any]) -> Score:
    relevant, ranked = set(query["relevant"]), rank(query["query"], query["scope"])
    ideal = sum(1 / math.log2(place + 2) for place in range(min(len(relevant), 10)))
    gain = sum(1 / math.log2(place + 2) for place, path in enumerate(ranked) if path in relevant)
    return Score(gain=gain / ideal, recall=len(relevant.intersection(ranked[:5])) / len(relevant))


def with_typos(queries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """In each question's longest word, two letters are swapped, or one is dropped, added or changed."""
    chance = random.Random(0)

    def mistyped(text: str) -> str:
        word = max(re.findall(r"[^\W\d_]{2,}", text), key=len)
        place = chance.randrange(len(word) - 1)
        left, first, second, right = word[:place], word[place], word[place + 1], word[place + 2 :]
        stray = chance.choice(string.ascii_lowercase if word.isascii() else word)
        slip = chance.choice([second + first, second, first + stray + second, stray + second])
        return text.replace(word, left + slip + right, 1)

    return [query | {"query": mistyped(query["query"])} for query in queries]


def across_languages(queries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each question is asked in one of the other scopes, in turn, where its file has the same name."""
    scopes = sorted({query["scope"] for query in queries})
    moved = []
    for number, query in enumerate(queries):
        others = [scope for scope in scopes if scope != query["scope"]]
        scope = others[number % len(others)]
        relevant = [scope + path.removeprefix(query["scope"]) for path in query["relevant"]]
        moved.append(query | {"scope": scope, "relevant": relevant})
    return moved


def print_rows(name: str, method: str, rank: Ranker, queries: list[dict[str, Any]]) -> None:
    groups: dict[str, list[Score]] = {name: []}
    for query in queries:
        groups[name].append(result := score(rank, query))
        if is_by_language(query):
            groups.setdefault(f"{name}: {query['scope']}", []).append(result)
    for group, scores in sorted(groups.items()):
        gain, recall = mean(each.gain for each in scores), mean(each.recall for each in scores)
        print(f"| {group} | {method} | {gain:.3f} | {recall:.3f} |", flush=True)


def is_by_language(query: dict[str, Any]) -> bool:
    return query.get("category") == query["scope"]


def report(collection: Path, folder: Path, arguments: argparse.Namespace) -> None:
    texts = {line["path"]: line["text"] for line in read_lines(collection / "corpus.jsonl.gz")}
    queries = read_lines(collection / "queries.jsonl.gz")
    with closing(Store.open(folder) if folder.exists() else Store.create(folder)) as store:
        for path, text in texts.items():
            if not (file := folder.joinpath(*parse_path(f"{ROOT}/{path}"))).exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text, encoding="utf-8")
        indexes.set_model(store, arguments.model, **arguments.model_settings)
        large_scope = 1 if arguments.graphs else DEFAULT_LARGE_SCOPE
        store.update_settings(load_settings(folder)._replace(large_scope=large_scope))
        indexes.update(store, wait=True)
        with Session(store, OWNER) as session:
            for scope in sorted({query["scope"] for query in queries}) if arguments.graphs else ():
                through_the_gateway(session, "semantic", "This orders a graph.", scope)
                indexes.update(store, wait=True)
            rankers = {"plain BM25": plain_bm25(texts)}
            rankers |= {
                mode: partial(through_the_gateway, session, mode) for mode in reversed(searches.MODES)
            }
            for method, rank in rankers.items():
                print_rows(collection.name, method, rank, queries)
            if arguments.typos:
                print_rows(collection.name, "hybrid, with a typo", rankers["hybrid"], with_typos(queries))
            if arguments.across and all(map(is_by_language, queries)):
                for mode in ("semantic", "hybrid"):
                    print_rows(collection.name, f"{mode}, across", rankers[mode], across_languages(queries))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("collections", type=Path, metavar="FOLDER")
    parser.add_argument("--store", type=Path, metavar="FOLDER")
    parser.add_argument("--only", action="append", metavar="NAME", help="measure only these collections")
    parser.add_argument("--model", help="as for `mountctl index`")
    parser.add_argument(
        "--model-settings", type=json.loads, default={}, metavar="JSON", help="as in settings"
    )
    parser.add_argument("--graphs", action="store_true", help="search every scope as if it were large")
    parser.add_argument("--typos", action="store_true", help="also with a typo in each longest word")
    parser.add_argument("--across", action="store_true", help="also ask in another language's folder")
    arguments = parser.parse_args()
    collections = sorted(path.parent for path in arguments.collections.glob("*/corpus.jsonl.gz"))
    collections = [each for each in collections if not arguments.only or each.name in arguments.only]
    if not collections:
        parser.error(f"no such folder in {arguments.collections} holds a corpus.jsonl.gz")
    print("| Collection | Method | nDCG@10 | Recall@5 |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for collection in collections:
            report(collection, (arguments.store or Path(scratch)) / collection.name, arguments)


if __name__ == "__main__":
    main()
