"""Keeping the indexes: freshness, cost, damage, erasure and models."""

import json
import random
import shutil
from contextlib import closing

import pytest

from sharedosfs.admin.upkeep import indexes
from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.ops import moves, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.addresses import OWNER
from sharedosfs.search.embedding.model import Model
from sharedosfs.search.index import terms
from sharedosfs.search.indexer.sidecar import Backlog
from tests import postgres_server
from tests.search.notebook import Notebook

SECTIONS = "# Log\n" + "".join(
    f"## Part {n}\nThe {animal} was seen.\n" for n, animal in enumerate(["owl", "fox", "elk"])
)


@pytest.mark.parametrize("root", ["Memory", "Wiki"])
def test_a_write_is_in_the_very_next_search(hybrid, root):
    hybrid.put({f"{root}/log.md": SECTIONS})
    hybrid.index()
    writes.append(hybrid.owner, (root, "log.md"), b"## Pets\nMy dog is allergic to chicken.\n")
    answer = hybrid.search("pet food intolerance")
    assert (answer.mode, answer.pending, answer.results[0]["revision"], answer.results[0]["heading"]) == (
        "hybrid",
        0,
        2,
        "Pets",
    )


def test_a_mount_returns_no_hit_that_was_changed_or_deleted_outside(notes):
    notes.put({f"Wiki/{name}.md": "heron" for name in "abc"})
    notes.index()
    mount = Session(notes.store, OWNER, waits_for_peers=False)
    assert len(notes.paths("heron", "", mount)) == 3
    (notes.folder / "Wiki/a.md").unlink()
    notes.put({"Wiki/b.md": "an otter"})
    assert notes.paths("heron", "", mount) == ["Wiki/c.md"]


def test_a_passage_is_embedded_once(hybrid, embedded):
    hybrid.put({"Wiki/a.md": SECTIONS, "Wiki/copy.md": SECTIONS})
    hybrid.index()
    hybrid.close()
    hybrid.store = type(hybrid.store).open(hybrid.folder)
    owner = Session(hybrid.store, OWNER)
    writes.delete(owner, ("Wiki", "copy.md"))
    moves.move(owner, ("Wiki", "a.md"), ("Raw", "b.md"))
    writes.append(owner, ("Raw", "b.md"), b"## More\nAnd a vole.\n")
    assert hybrid.index()["documents"]["passagesEmbedded"] == len(embedded) == 4


def test_two_machines_on_postgresql_embed_a_passage_once(tmp_path, no_worker, embedded):
    url = postgres_server.new_database()
    with (
        closing(Notebook(tmp_path / "one", model=True, engine=url)) as one,
        closing(Notebook(tmp_path / "two", model=True, engine=url)) as two,
    ):
        writes.create(one.owner, ("Wiki", "a.md"), SECTIONS.encode())
        assert one.index()["pending"] == two.index()["pending"] == 0
        assert len(embedded) == 3
        assert two.search("a wild dog") == one.search("a wild dog")
        assert [match["line"] for match in two.grep("fox").matches] == [5]

        writes.create(one.owner, ("Wiki", "long.md"), b"long " * 300)
        assert two.index(rebuild=True)["pending"] == 0
        writes.replace(one.owner, ("Wiki", "a.md"), b"nothing")
        indexes.erase_old_content(one.store)
        two.index()
        assert not any(b"The fox" in path.read_bytes() for path in two.index_files("documents"))


def test_keywords_answer_while_vectors_are_pending(hybrid):
    hybrid.put({f"Wiki/{number}.md": f"fern number {number}" for number in range(70)})
    assert indexes.update(hybrid.store)["pending"] == 70
    answer = hybrid.search("fern")
    assert (answer.mode, answer.pending, len(answer.results)) == ("keyword", 70, 10)
    hybrid.put({"Memory/dog.md": "My dog is allergic to chicken."})
    assert hybrid.paths("pet food intolerance") == ["Memory/dog.md"]
    assert hybrid.paths("fern number 33")[0] == "Wiki/33.md"


def test_publishing_writes_only_what_changed(notes):
    notes.put({f"Wiki/{number}.md": "fern " * 200 for number in range(200)})
    notes.index()
    (before,) = notes.index_files("documents", "keyword")
    inode, size = before.stat().st_ino, before.stat().st_size
    notes.put({"Wiki/new.md": "heron"})
    notes.index()
    new, kept = sorted(
        (path.stat() for path in notes.index_files("documents", "keyword")), key=lambda status: status.st_size
    )
    assert kept.st_ino == inode
    assert new.st_size < size / 50
    assert not before.exists()


def test_many_small_changes_answer_as_one_fresh_index_does(notes):
    chance = random.Random(2)
    for _ in range(60):
        path = f"{chance.choice(['Memory', 'Wiki'])}/{chance.randrange(15)}.md"
        notes.put(
            {
                path: " ".join(
                    chance.choices(["fern", "oak", "elm", "[[3]]", "#tree"], k=chance.randrange(200))
                )
            }
        )
        if chance.random() < 0.2:
            (notes.folder / path).unlink()
        indexes.update(notes.store)
    assert len(notes.index_files("documents", "keyword")) < 8
    answers = [notes.search(query, limit=50) for query in ("fern oak", '"elm elm elm"', "tag:tree")]
    notes.index(rebuild=True)
    assert [notes.search(answer.query, limit=50) for answer in answers] == answers


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: content[:900] + b"\x55" * (len(content) - 900),
    "garbage": lambda content: b"\xff" * len(content),
}


@pytest.mark.parametrize("role", ["memory", "documents"])
def test_a_damaged_index_never_changes_an_answer_and_is_rebuilt(hybrid, role):
    hybrid.put({"Memory/a.md": SECTIONS + "[[b]]", "Wiki/b.md": SECTIONS})
    hybrid.index()
    expected = hybrid.search("a fox")
    for damage in DAMAGE.values():
        for kind in ("keyword", "vector", "graph", None):
            (path,) = (
                hybrid.index_files(role, kind) if kind else (hybrid.state / role).glob("*/manifest.json")
            )
            path.write_bytes(damage(path.read_bytes()))
            assert hybrid.search("a fox") == expected
            assert (hybrid.index()["pending"], indexes.problems(hybrid.store)) == (0, [])


def test_doctor_names_a_damaged_file_and_status_counts_it_as_pending(notes):
    notes.put({"Wiki/a.md": "fern " * 500})
    notes.index()
    (path,) = notes.index_files("documents", "keyword")
    path.write_bytes(DAMAGE["cut"](path.read_bytes()))
    assert indexes.problems(notes.store) == [f"{path} is damaged or missing; `mountctl index` makes it again"]
    assert indexes.status(notes.store)["pending"] == 1


@pytest.mark.parametrize("root", ["Memory", "Wiki"])
def test_erasing_leaves_no_text_term_or_vector(hybrid, root):
    hybrid.put({f"{root}/kept.md": SECTIONS + "long " * 300, f"{root}/a.md": "swordfish"})
    hybrid.index()
    vector = indexes.Service.of(hybrid.store).resources.embedder().passage("swordfish").tobytes()
    traces = [b"swordfish", terms.packed_terms("swordfish"), vector]

    def remaining():
        content = b"".join(
            path.read_bytes() for role in ("memory", "documents") for path in hybrid.index_files(role)
        )
        return [trace in content for trace in traces]

    writes.replace(hybrid.owner, (root, "a.md"), b"nothing")
    hybrid.index()
    assert remaining() == [True] * 3
    indexes.erase_old_content(hybrid.store)
    assert remaining() == [False] * 3
    assert indexes.status(hybrid.store)["pending"] == 0


@pytest.fixture
def model_folder(hybrid, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for source, name in zip(Model().files(), ("model.onnx", "tokenizer.json"), strict=True):
        shutil.copyfile(source, folder / name)
    return folder


def test_changing_the_model_makes_every_vector_again(hybrid, model_folder, embedded):
    hybrid.put({"Wiki/a.md": SECTIONS})
    hybrid.index()
    before = hybrid.search("a wild dog", mode="semantic")
    indexes.set_model(hybrid.store, str(model_folder), pooling="cls")
    assert indexes.status(hybrid.store)["documents"]["passagesEmbedded"] == 0
    at_once = hybrid.search("a wild dog", mode="semantic")
    assert hybrid.index()["documents"]["passagesEmbedded"] == 3
    assert hybrid.search("a wild dog", mode="semantic") == at_once != before
    assert len(embedded) == 6


def test_a_cut_model_file_means_keyword_answers_and_doctor_names_it(hybrid, model_folder):
    hybrid.put({"Memory/a.md": "fern"})
    indexes.set_model(hybrid.store, str(model_folder))
    (weights := model_folder / "model.onnx").write_bytes(weights.read_bytes()[:1024])
    answer = hybrid.search("fern")
    assert (answer.mode, answer.pending, len(answer.results)) == ("keyword", 0, 1)
    assert "no embedding model" in answer.notice
    assert str(model_folder) not in answer.to_text()
    assert str(weights) in indexes.problems(hybrid.store)[0]
    assert str(weights) in hybrid.index()["model"]["problem"]


def test_a_search_never_downloads(hybrid, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(Model, "download", lambda *_, **__: pytest.fail("it tried to"))
    hybrid.put({"Memory/a.md": "fern"})
    answer = hybrid.search("fern")
    assert (answer.mode, len(answer.results)) == ("keyword", 1)
    assert "mountctl index --wait" in answer.notice


@pytest.mark.parametrize(
    ("options", "cause"), [({}, "is missing"), ({"pooling": "max"}, "pooling"), ({"size": 1}, "unknown")]
)
def test_a_model_that_does_not_work_is_refused(notes, tmp_path, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        indexes.set_model(notes.store, str(tmp_path), **options)
    assert indexes.status(notes.store)["model"]["name"] == "none"


@pytest.mark.parametrize("root", ["Memory", "Wiki"])
def test_an_index_of_an_earlier_format_is_made_again_by_itself(notes, root):
    notes.put({f"{root}/a.md": "heron"})
    notes.index()
    resources, role = (
        indexes.Service.of(notes.store).resources,
        "memory" if root == "Memory" else "documents",
    )
    assert not Backlog(resources).exists(role)
    (manifest,) = (notes.state / role).glob("*/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 1}))
    assert Backlog(resources).exists(role)
    assert notes.paths("heron") == [f"{root}/a.md"]

    assert notes.index()[role]["filesIndexed"] == 1
