"""No file outside an actor's scope leaves any mark on its answers."""

import random
import shutil

import pytest

from sharedosfs.admin.access import grants
from sharedosfs.errors import Denied, Hidden

WORDS = ["fern", "heron", "river", "stone", "winter", "train", "the", "of", "#wild", "[[n1]]", "[[n7]]"]
QUERIES = [
    "fern",
    "heron river stone",
    '"the fern" -train',
    "tag:wild",
    "when was the winter in March 2031",
    "n7",
    "wintre herno stoen",
    "marmto zettlekasten",
    "Häuser fermee",
    'who said "the marmot" by the river?',
    "like:n1",
    "like:Wiki/Open/Diary/in/n7.md",
    "like:Memory/Open/n2.md river",
    "fern path:n* -path:Memory/",
    "property:kind=log",
]
# Words, languages and properties that only hidden files have.
SECRETS = [
    "the marmot keeps a zettelkasten by the herons' stones, and wintry hernos",
    "Wir haben die alten Häuser am See gesehen und wollen eines davon kaufen.",
    "La porte de la maison est fermée depuis que nous sommes partis.",
    "---\nkind: log\n---\nfern",
]


def some_text(chance):
    return "\n".join(" ".join(chance.choices(WORDS, k=12)) for _ in range(chance.choice([1, 1, 2, 7])))


@pytest.mark.parametrize("seed", range(3))
def test_hidden_files_change_nothing(hybrid, seed):
    chance = random.Random(seed)
    visible = [
        f"{root}/Open/{name}.md" for root in ("Memory", "Wiki") for name in ("n1", "n2", "n3", "2031-03-04")
    ]
    texts = {path: some_text(chance) for path in visible}
    hybrid.put(texts | {"Wiki/Open/twin.md": texts[visible[0]], "Wiki/Open/log.md": SECRETS[-1]})
    scout = hybrid.agent("Memory/Open")
    hybrid.agent("Wiki", exclude=["Wiki/Open/Diary"])

    def answers():
        found = [
            hybrid.search(query, "", scout, mode=mode).to_json()
            for query in QUERIES
            for mode in ("hybrid", "keyword", "semantic")
        ]
        return found, hybrid.links("Wiki/Open/n1.md", scout), hybrid.grep("fern", "", scout)

    hybrid.index()
    expected = answers()
    assert sum(len(answer["results"]) for answer in expected[0]) > 50
    for _ in range(6):
        folder = chance.choice(["Memory/Closed", "Memory/A", "Wiki/Open/Diary", "Raw"])
        if chance.random() < 0.25:
            shutil.rmtree(hybrid.folder / folder / "in", ignore_errors=True)
        else:
            names = chance.sample(["n1", "n7", "2031-03-09", "fern"], 3)
            hybrid.put(
                {
                    f"{folder}/in/{name}.md": chance.choice(
                        [some_text(chance), *texts.values(), *SECRETS * 3]
                    )
                    for name in names
                }
            )
        if chance.random() < 0.7:
            hybrid.index()
        assert answers() == expected
    hybrid.index(rebuild=True)
    assert answers() == expected


def test_one_granted_note_among_thousands(notes):
    notes.put(
        {f"Wiki/hidden/{number}.md": "fern fern" for number in range(2000)} | {"Wiki/open/a.md": "a fern"}
    )
    scout = notes.agent("Wiki/open")
    for _ in ("before indexing", "after"):
        answer = notes.search("fern", "", scout)
        assert ([hit["path"] for hit in answer.results], answer.pending) == (["Wiki/open/a.md"], 0)
        notes.index()


def test_an_exclusion_holds_for_new_files_and_through_a_rename(notes):
    notes.put({"Wiki/V/a.md": "fern", "Wiki/V/Diary/d.md": "fern"})
    notes.index()
    scout = notes.agent("Wiki/V", exclude=["Wiki/V/Diary"])
    assert notes.paths("fern", "", scout) == ["Wiki/V/a.md"]
    notes.put({"Wiki/V/new.md": "fern"})
    (notes.folder / "Wiki/V/Diary").rename(notes.folder / "Wiki/V/Journal")
    assert sorted(notes.paths("fern", "", scout)) == ["Wiki/V/a.md", "Wiki/V/new.md"]
    assert [match["path"] for match in notes.grep("fern", "", scout).matches] == [
        "Wiki/V/a.md",
        "Wiki/V/new.md",
    ]


def test_search_and_grep_each_need_their_own_action(notes):
    notes.put({"Wiki/s/a.md": "fern", "Wiki/g/a.md": "fern", "Raw/a.md": "fern"})
    notes.agent("Wiki/s", actions=["search"])
    scout = notes.agent("Wiki/g", actions=["grep", "read"])
    assert notes.paths("fern", "", scout) == ["Wiki/s/a.md"]
    assert [match["path"] for match in notes.grep("fern", "", scout).matches] == ["Wiki/g/a.md"]
    with pytest.raises(Denied):
        notes.search("fern", "Wiki/g", scout)
    for path in ("Raw/a.md", "Raw/absent.md"):
        with pytest.raises(Hidden):
            notes.search("fern", path, scout)
        with pytest.raises(Hidden):
            notes.links(path, scout)


def test_an_exact_grant_on_a_folder_reaches_no_file(notes):
    notes.put({"Wiki/a.md": "fern"})
    assert notes.paths("fern", "Wiki", notes.agent("Wiki", exact=True)) == []


def test_revoked_and_used_up_grants_drop_out(notes):
    notes.put({"Wiki/a.md": "fern", "Raw/a.md": "fern", "Memory/a.md": "fern"})
    notes.agent("Raw", max_uses=1)
    scout = notes.agent("Wiki", "Memory")
    assert len(notes.paths("fern", "", scout)) == 3
    assert notes.paths("fern", "", scout) == ["Memory/a.md", "Wiki/a.md"]
    grants.revoke(notes.store, scout.access.grants[-1].id)
    assert notes.paths("fern", "", scout) == ["Wiki/a.md"]


def test_symlinks_are_not_followed(notes, tmp_path):
    (tmp_path / "outside.md").write_text("fern")
    (notes.folder / "Wiki/link.md").symlink_to(tmp_path / "outside.md")
    assert (notes.paths("fern"), notes.grep("fern").matches) == ([], [])
