"""The sidecar and the worker, as real threads and processes."""

import subprocess
import sys
from contextlib import closing

import pytest

from sharedosfs.admin.upkeep import indexes
from sharedosfs.gateway.ops import writes
from sharedosfs.search.indexer import sidecar
from tests.search.notebook import Notebook
from tests.world import eventually


@pytest.fixture
def workers(monkeypatch):
    """The worker processes that this test starts."""
    started = []

    class Recorded(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    monkeypatch.setattr(sidecar, "_FIRST_LOOK_SECONDS", 0.05)
    monkeypatch.setattr(sidecar, "_LOOK_SECONDS", 0.05)
    yield started
    for worker in started:
        worker.kill()


@pytest.fixture
def live(tmp_path, workers):
    with closing(Notebook(tmp_path / "store", model=True)) as notebook:
        yield notebook


def wait_until_embedded(notes, role, passages):
    eventually(lambda: indexes.status(notes.store)[role]["passagesEmbedded"] == passages)


def test_the_worker_starts_on_demand_comes_back_and_leaves_with_its_store(live, workers):
    indexes.start(live.store)
    writes.create(live.owner, ("Memory", "m.md"), b"a heron")
    wait_until_embedded(live, "memory", 1)
    assert workers == []
    writes.create(live.owner, ("Wiki", "a.md"), b"a fern")
    wait_until_embedded(live, "documents", 1)
    workers[0].kill()
    writes.create(live.owner, ("Wiki", "b.md"), b"an oak")
    wait_until_embedded(live, "documents", 2)
    (live.state / "documents").rename(live.folder.with_name("lost"))
    wait_until_embedded(live, "documents", 2)
    assert len(workers) >= 2
    live.folder.rename(live.folder.with_name("deleted"))
    eventually(lambda: all(worker.returncode is not None for worker in workers))
    indexes.stop(live.store)
    assert not live.folder.exists()


def test_no_worker_outlives_the_mount_that_started_it(local_world):
    local_world.put("Wiki/a.md", "a fern")
    mounted = local_world.mount()
    eventually(lambda: indexes.status(local_world.store)["workerRunning"])
    mounted.unmount()
    assert not indexes.status(local_world.store)["workerRunning"]


def test_a_single_search_leaves_the_indexes_built_and_no_process_behind(live, workers):
    live.put({"Wiki/a.md": "a fern", "Memory/m.md": "a fern"})
    assert len(live.paths("fern")) == 2
    eventually(lambda: workers[0].returncode == 0)
    assert indexes.status(live.store)["pending"] == 0
    live.search("fern")
    assert len(workers) == 1


def test_an_idle_process_on_an_indexed_store_loads_nothing_heavy(hybrid):
    hybrid.put({"Wiki/a.md": "a fern", "Memory/m.md": "a fern"})
    hybrid.index()
    program = """
import sys, time
from sharedosfs.admin.upkeep import indexes
from sharedosfs.gateway.ops import grep, searches
from sharedosfs.search.indexer import sidecar
from sharedosfs.store.store import Store
sidecar._FIRST_LOOK_SECONDS = 0
with Store.open(sys.argv[1]) as store:
    indexes.start(store)
    time.sleep(0.5)
    indexes.stop(store)
print({"numpy", "onnxruntime", "huggingface_hub"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program, hybrid.folder], text=True) == "set()\n"
    assert not (hybrid.state / "worker.log").exists()
