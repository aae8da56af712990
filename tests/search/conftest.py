from contextlib import closing

import pytest

from sharedosfs.search.embedding.embedder import Embedder
from sharedosfs.search.indexer.launcher import Launcher
from tests.search.notebook import Notebook


@pytest.fixture
def no_worker(monkeypatch):
    """For tests that say themselves when the documents are indexed."""
    monkeypatch.setattr(Launcher, "launch", lambda self, linger: None)


@pytest.fixture
def notes(tmp_path, no_worker):
    """A store that searches by keyword alone."""
    with closing(Notebook(tmp_path / "store")) as notebook:
        yield notebook


@pytest.fixture
def hybrid(tmp_path, no_worker):
    """A store with the default model."""
    with closing(Notebook(tmp_path / "store", model=True)) as notebook:
        yield notebook


@pytest.fixture
def embedded(monkeypatch):
    """Every passage that the model is given."""
    texts, passage = [], Embedder.passage

    def recording(self, text):
        if text != "a":  # A model is tried out on this.
            texts.append(text)
        return passage(self, text)

    monkeypatch.setattr(Embedder, "passage", recording)
    return texts
