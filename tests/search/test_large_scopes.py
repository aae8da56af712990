"""Large scopes start from a shared listing, and find what is near through graphs. Here any scope is large."""

import random
import shutil

import pytest

from sharedosfs.admin.upkeep import indexes, maintenance
from sharedosfs.search.index import listing
from sharedosfs.search.index.arrays import ArrayFile
from sharedosfs.search.index.hnsw import VectorGraph
from sharedosfs.search.index.scope import Scope
from sharedosfs.search.index.selection import Selection, seq_of
from sharedosfs.search.service import Service
from tests.rules.vault import hide
from tests.world import eventually

THINGS = ["bicycle", "violin", "passport", "orchard", "glacier", "kettle", "harbour", "dentist"]
DEEDS = ["mending", "buying", "losing", "painting", "visiting"]
NOTES = {f"Wiki/{thing}/{deed}.md": f"A note on {deed} the {thing}.\n" for thing in THINGS for deed in DEEDS}
QUESTION = "repairing a bike"


@pytest.fixture
def asked(hybrid, monkeypatch):
    """The paths in each graph that a search has asked."""
    graphs, nearest = [], VectorGraph.nearest

    def recording(graph, query, count):
        with hybrid.store.read() as catalog:
            graphs.append({"/".join(catalog.change(seq_of(key)).path) for key in graph.keys.tolist()})
        return nearest(graph, query, count)

    monkeypatch.setattr(VectorGraph, "nearest", recording)
    return graphs


@pytest.fixture
def large(hybrid):
    hybrid.put(NOTES)
    hybrid.index()
    hybrid.count_as_large(10)
    return hybrid


def build_for(notebook, session=None):
    notebook.search(QUESTION, session=session)
    notebook.index()


def graph_files(notebook):
    return sorted((notebook.state / "hnsw").glob("*.hnsw"))


def test_graphs_give_the_exact_answers_and_what_changes_is_found_at_once(hybrid, asked):
    hybrid.put(NOTES)
    hybrid.index()
    questions = [QUESTION, "teeth", "violin -painting", "ice path:Wiki/glacier"]
    exact = [hybrid.search(question).results for question in questions]
    hybrid.count_as_large(10)
    build_for(hybrid)
    assert [hybrid.search(question).results for question in questions] == exact
    assert asked[0] == set(NOTES)
    hybrid.put({"Wiki/bicycle/mending.md": "Soup.\n", "Wiki/new.md": "Fixing a puncture on my cycle.\n"})
    asked.clear()
    paths = hybrid.paths(QUESTION)
    assert asked
    assert "Wiki/new.md" in paths
    assert "Wiki/bicycle/mending.md" not in paths


def test_equal_scopes_share_one_graph_that_is_built_the_same_each_time(large, asked):
    build_for(large, large.agent("Wiki"))
    build_for(large, large.agent("Wiki", name="agent:other"))
    [file] = graph_files(large)
    content = file.read_bytes()
    assert asked
    file.unlink()
    build_for(large)
    assert file.read_bytes() == content


def tag_one(notebook):
    notebook.put({"Wiki/violin/losing.md": "#private\n"})


def tag_then_delete(notebook):
    tag_one(notebook)
    notebook.store.notice_outside_edits()
    (notebook.folder / "Wiki/violin/losing.md").unlink()


def move_into_the_diary(notebook):
    (notebook.folder / "Wiki/Diary").mkdir()
    (notebook.folder / "Wiki/violin/losing.md").rename(notebook.folder / "Wiki/Diary/losing.md")


def hide_by_path(notebook):
    hide(notebook.store, "Wiki/violin/losing.md")


@pytest.mark.parametrize("conceal", [tag_one, tag_then_delete, move_into_the_diary, hide_by_path])
def test_a_graph_with_a_hidden_note_stops_serving_at_once(large, asked, conceal):
    hide(large.store, "tag:private", "Wiki/Diary")
    scout = large.agent("Wiki")
    build_for(large, scout)
    large.search(QUESTION, session=scout)
    assert asked.pop() == set(NOTES)
    conceal(large)
    assert large.paths(QUESTION, session=scout)[0].startswith("Wiki/bicycle/")
    assert asked == []
    large.index()
    large.search(QUESTION, session=scout)
    assert asked == [set(NOTES) - {"Wiki/violin/losing.md"}]


def test_the_owners_graph_does_not_serve_an_agent_that_sees_less(large, asked):
    build_for(large)
    scout = large.agent("Wiki", exclude=["Wiki/violin/losing.md"])
    large.search(QUESTION, session=scout)
    assert asked == []


def test_purge_erases_graphs_and_the_listing(large, asked):
    build_for(large)
    assert graph_files(large)
    assert b"violin/losing" in (large.state / listing.LISTING_FILE).read_bytes()
    (large.folder / "Wiki/violin/losing.md").unlink()
    large.store.notice_outside_edits()
    maintenance.purge(large.store, ("Wiki", "violin", "losing.md"))
    large.search(QUESTION)
    assert asked == graph_files(large) == []
    large.index()
    large.search(QUESTION)
    assert asked == [set(NOTES) - {"Wiki/violin/losing.md"}]
    assert b"violin/losing" not in (large.state / listing.LISTING_FILE).read_bytes()


@pytest.mark.parametrize("damage", ["delete", "cut", "overwrite"])
def test_a_damaged_graph_or_listing_is_made_again_and_search_goes_on(large, asked, damage):
    build_for(large)
    answer = large.search(QUESTION).results
    for file in (*graph_files(large), large.state / listing.LISTING_FILE):
        if damage == "delete":
            file.unlink()
        else:
            with file.open("r+b") as stream:
                stream.seek(file.stat().st_size // 2)
                stream.truncate() if damage == "cut" else stream.write(b"\xff" * 200)
    asked.clear()
    assert large.search(QUESTION).results == answer
    assert asked == []
    large.index()
    assert large.search(QUESTION).results == answer
    assert asked
    assert len(dict(ArrayFile(large.state / listing.LISTING_FILE))["keys"]) == len(NOTES)


def test_the_worker_of_a_long_lived_process_builds_what_a_search_orders(large, monkeypatch):
    monkeypatch.undo()
    large.search(QUESTION)
    indexes.start(large.store)
    eventually(lambda: graph_files(large), 60)


@pytest.mark.parametrize("seed", range(3))
def test_a_scope_from_the_listing_equals_one_from_a_walk(notes, monkeypatch, seed):
    dice, names = random.Random(seed), ["a", "a b", "a.md", "a0", "Diary", "é", "x\udcff", "node_modules"]

    def change(count):
        for _ in range(count):
            path = notes.folder.joinpath(
                dice.choice(["Wiki", "Wiki", "Raw", "Memory"]), *dice.sample(names, 2)
            )
            path.mkdir(parents=True, exist_ok=True)
            (path / f"{dice.choice(names)}.txt").write_text(dice.choice(["plain", "plain", "#private"]))
        notes.store.notice_outside_edits()

    def scope_of(selection):
        scope = Scope(notes.store, selection)
        scope.refresh()
        return scope

    hide(notes.store, "tag:private", "Wiki/Diary", *(["a0*"] if seed else []))
    scout = notes.agent("Wiki", "Memory", "Raw/a")
    notes.count_as_large(100)
    change(150)
    notes.index()
    ignored = Service.of(notes.store).resources.ignored
    for step in range(5):
        change(3)
        if step == 2:
            shutil.rmtree(notes.folder / "Wiki/é")
        if step == 4:
            notes.put({"Wiki/.obsidian/app.json": '{"userIgnoreFilters": ["a b/"]}'})
        notes.store.notice_outside_edits()
        for session in (scout, notes.owner):
            for folder in ((), ("Wiki",), ("Wiki", "a"), ("Raw",)):
                selection = Selection(folder, ignored, access=session.refresh())
                listed = scope_of(selection)
                with monkeypatch.context() as patch:
                    patch.setattr("sharedosfs.search.index.scope.read_listing", lambda _: listing.NO_LISTING)
                    walked = scope_of(selection)
                assert sorted(listed.paths(listed.keys())) == sorted(walked.paths(walked.keys()))
                assert listed.keys().tolist() == walked.keys().tolist()
                assert folder or step == 4 or listed.changes_since_listing() < 100
