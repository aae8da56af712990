"""Memory search works in every kind of process, and owes nothing to the document worker."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from sharedosfs.admin.upkeep import indexes
from sharedosfs.gateway.ops import writes
from sharedosfs.search.index.directory import try_lock
from tests.search.notebook import Notebook
from tests.world import eventually

QUESTION = "pet food intolerance"

# Answers each line of its input from a read-only context, and counts the passages that it had to embed.
READER = """
import json, sys
from sharedosfs.gateway.ops import searches
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.search.embedding.embedder import Embedder
from sharedosfs.search.indexer.launcher import Launcher
from sharedosfs.store.store import Store

embedded, passage = [], Embedder.passage
Embedder.passage = lambda self, text: embedded.append(text) or passage(self, text)
Launcher.launch = lambda self, linger: None
with Store.open(sys.argv[1]) as store, Session(store, OWNER, read_only=True) as session:
    for query in sys.stdin:
        answer = searches.search(session, ("Memory",), query.strip()).to_json()
        print(json.dumps([answer, len(set(embedded) - {"a"})]), flush=True)
"""


@pytest.fixture
def notes(tmp_path):
    with closing(Notebook(tmp_path / "store", model=True)) as notebook:
        notebook.put(
            {"Memory/dog.md": "My dog is allergic to chicken.", "Memory/car.md": "The car needs brakes."}
        )
        notebook.put({"Wiki/food.md": "Some pets cannot digest grain."})
        yield notebook


@pytest.fixture
def ask_elsewhere(notes):
    command = [sys.executable, "-c", READER, notes.folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:

        def ask(query):
            print(query, file=reader.stdin, flush=True)
            return json.loads(reader.stdout.readline())

        yield ask
    assert reader.returncode == 0


def paths(answer):
    return [result["path"] for result in answer["results"]]


def test_a_read_only_context_in_another_process_loads_the_memory_index(notes, ask_elsewhere):
    notes.index()
    assert {path.parent.name for path in notes.index_files("memory")} == {"vector", "keyword", "graph"}
    answer, embedded = ask_elsewhere(QUESTION)
    assert (answer["mode"], paths(answer), embedded) == ("hybrid", ["Memory/dog.md"], 0)
    assert answer == notes.search(QUESTION, "Memory").to_json()


def test_a_new_context_has_results_at_once(ask_elsewhere):
    answer, _ = ask_elsewhere(QUESTION)
    assert (answer["mode"], answer["pending"], paths(answer)) == ("hybrid", 0, ["Memory/dog.md"])


def test_new_files_are_found_by_reconciliation_even_while_the_writer_is_stuck(notes, ask_elsewhere):
    notes.index()
    assert paths(ask_elsewhere("heron")[0]) == []
    with try_lock(notes.state / "memory.lock") as is_ours:
        assert is_ours
        writes.create(notes.owner, ("Memory", "inside.md"), b"I saw a heron.")
        notes.put({"Memory/outside.md": "Another heron."})
        assert sorted(paths(ask_elsewhere("heron")[0])) == ["Memory/inside.md", "Memory/outside.md"]


def test_another_process_takes_over_when_the_writer_dies(notes):
    (notes.folder / "Wiki/food.md").unlink()
    notes.store.notice_outside_edits()
    hold = "import fcntl, sys; fcntl.flock(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); input('\\n')"
    command = [sys.executable, "-c", hold, notes.state / "memory.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        indexes.start(notes.store)
        assert indexes.status(notes.store)["memory"]["pending"] == 2
        writer.kill()
    eventually(lambda: indexes.status(notes.store)["memory"]["pending"] == 0)


def test_publishing_damaging_or_deleting_document_snapshots_leaves_memory_alone(notes, ask_elsewhere):
    notes.index()
    expected, files = ask_elsewhere(QUESTION), notes.index_files("memory")
    notes.put({"Wiki/more.md": "Dogs and food allergies."})
    notes.index()
    assert ask_elsewhere(QUESTION) == expected
    for path in notes.index_files("documents"):
        path.write_bytes(b"damaged")
    assert ask_elsewhere(QUESTION) == expected
    shutil.rmtree(notes.state / "documents")
    assert ask_elsewhere(QUESTION) == expected
    assert notes.index_files("memory") == files
