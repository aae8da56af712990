"""Typos, like:, path: and property:, and how evidence is weighed."""

import random
import subprocess
import sys

import pytest

from sharedosfs.policy.selectors import parse_selector
from sharedosfs.text.labels import read_labels


def chats(count):
    chance = random.Random(1)
    lines = [
        "Great to see you again! How have things been?",
        "I can't wait to see the photos from your trip.",
        "We went to see a band on Saturday, and it was loud.",
        "The kids are painting the garden fence this week.",
        "See you soon, and say hello to everyone.",
        "I started a pottery class, and I love it.",
    ]
    talk = (chance.choices(lines, k=12) for _ in range(count))
    return {f"Memory/{number}.md": "Ann: " + "\nBo: ".join(said) for number, said in enumerate(talk)}


def test_one_common_word_does_not_outweigh_meaning(hybrid):
    hybrid.put(chats(30) | {"Memory/note.md": "My physician moved the appointment to Friday."})
    hybrid.index()
    answer = hybrid.search("when do I see the doctor")
    assert (answer.results[0]["path"], answer.searched_for) == ("Memory/note.md", "")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("zettlekasten", "zettelkasten"),
        ("my Zetelkasten?", "my zettelkasten?"),
        ("zettelkassten", "zettelkasten"),
        ("zettelkosten", "zettelkasten"),
        ("tommorow", "tomorrow"),
        ("appointmnets", "appointment"),
        ("бибилотека", "библиотеке"),
    ],
)
def test_a_typo_is_corrected_and_the_answer_says_so(notes, typed, meant):
    notes.put({"Wiki/a.md": "A zettelkasten appointment tomorrow в библиотеке.", "Wiki/b.md": "A heron."})
    answer = notes.search(typed)
    assert [hit["path"] for hit in answer.results] == ["Wiki/a.md"]
    assert answer.to_json()["searchedFor"] == meant
    assert f"searched for: {meant}" in answer.to_text()


@pytest.mark.parametrize("query", ['"zettlekasten"', "cart", "heron4", "JOB-53", "contactless"])
def test_quoted_short_numbered_and_distant_words_are_taken_as_typed(notes, query):
    notes.put({"Wiki/a.md": "zettelkasten card heron3 JOB-52 contacted"})
    assert notes.search(query).to_json().keys().isdisjoint({"searchedFor"}) and notes.paths(query) == []


def test_a_word_that_a_note_or_the_model_knows_is_no_typo(hybrid):
    hybrid.put(
        {"Wiki/house.md": "The house needs a roof.", "Wiki/pony.md": "Our pony eats hay in the stable."}
    )
    answer = hybrid.search("horse")
    assert (answer.results[0]["path"], answer.searched_for) == ("Wiki/pony.md", "")
    hybrid.put({"Wiki/a.md": "zettelkasten", "Wiki/b.md": "zettlekasten"})
    assert hybrid.paths("zettlekasten", mode="keyword") == ["Wiki/b.md"]


def test_spelling_draws_on_the_scope_alone(notes):
    notes.put({"Wiki/open/a.md": "painted", "Wiki/shut/b.md": "zettelkasten painter"})
    notes.index()
    scout = notes.agent("Wiki/open")
    assert notes.search("zettlekasten", "", scout).searched_for == ""
    assert notes.search("paintex", "", scout).searched_for == "painted"


def test_only_a_question_may_misquote(notes):
    notes.put({"Wiki/a.md": "Ann told Bo to mind the gap."})
    assert notes.paths('who told Bo to "watch the gap"') == []
    answer = notes.search('who told Bo to "watch the gap"?')
    assert len(answer.results) == 1 and answer.searched_for.startswith("who told Bo to watch the gap")


@pytest.mark.parametrize("mode", ["hybrid", "keyword", "semantic"])
def test_like_finds_similar_notes_and_not_the_note_itself(hybrid, mode):
    hybrid.put(
        {
            "Memory/My loaf.md": "Sourdough bread needs flour, water and a hot oven.",
            "Wiki/rolls.md": "Knead the flour, and bake the bread rolls in the oven.",
            "Wiki/car.md": "The car needs new brake pads.",
            "Wiki/tax.md": "File a tax return by April.",
        }
    )
    for query, folder in [
        ('like:"Memory/My loaf.md"', ""),
        ('like:"my loaf"', ""),
        ('like:"Memory/My loaf"', "Wiki"),
    ]:
        found = hybrid.paths(query, folder, mode=mode)
        assert found[0] == "Wiki/rolls.md" and "Memory/My loaf.md" not in found
    assert hybrid.paths("like:rolls.md -sourdough", "Wiki", mode=mode) == []


def test_like_a_hidden_note_is_like_no_note(notes):
    notes.put({"Wiki/open/a.md": "fern", "Wiki/secret.md": "fern"})
    scout = notes.agent("Wiki/open")
    for folder in ("", "Wiki/open"):
        hidden, absent = (
            notes.search(f"like:Wiki/{name}.md", folder, scout) for name in ("secret", "absent")
        )
        assert hidden.to_text() == absent.to_text()
        assert not hidden.results and "like: names no file" in hidden.notice


def test_path_takes_a_path_or_a_pattern(notes):
    paths = [
        "Wiki/Trips/a.md",
        "Wiki/Old/Trips/b.txt",
        "Wiki/[x] c.md",
        "Memory/d.secret.md",
        "Wiki/Tripsy/e.md",
    ]
    notes.put(dict.fromkeys(paths, "fern"))
    expected = {
        "fern path:Wiki/Trips": [0],
        "path:wiki/trips/": [0],
        "fern path:Trips/": [0, 1],
        "path:*.SECRET.md": [3],
        "path:Wiki/**/*.txt": [1],
        'path:"Wiki/[x] c.md"': [2],
        "path:*.txt path:Memory": [1, 3],
        "fern -path:Wiki": [3],
        "fern path:[": [0, 1, 2, 3, 4],
        "fern path:Nowhere": [],
    }
    assert {query: sorted(map(paths.index, notes.paths(query))) for query in expected} == expected


NOTES = {
    "a.md": "---\nStatus: Done\nshare: no\nowner: '[[Ann]]'\ntags: #kiwi\n---\n",
    "b.md": "---\nstatus: [on hold, done]\nshare: true\n---\n",
    "c.md": "status:: on hold\ntags:: [[big trip]], kiwi/gold\n\n- text\n  share:: yes\n",
    "d.org": "#+status: done\n#+filetags: :kiwi:gear:\n* Head :tent:\n:PROPERTIES:\n:SHARE: false\n:END:\n",
    "e.md": "status: done\n```\nshare:: true\n```\n",
}


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("property:status=done", "abd"),
        ('property:STATUS="on hold"', "bc"),
        ("property:share", "bc"),
        ("property:share=false", "ad"),
        ("property:owner=ann", "a"),
        ("tag:kiwi", "acd"),
        ("tag:tent", "d"),
    ],
)
def test_a_rule_covers_every_note_that_a_search_finds_by_its_selector(notes, selector, expected):
    notes.put({f"Wiki/{name}": text + "fern" for name, text in NOTES.items()})
    assert "".join(sorted(path[5] for path in notes.paths(selector))) == expected
    assert {path[5] for path in notes.paths(f"fern -{selector}")} == set("abcde") - set(expected)
    rule = parse_selector(selector, roots=())
    labels = {
        name: read_labels(name.rpartition(".")[2], text.encode(), frozenset({rule.word}))
        for name, text in NOTES.items()
    }
    # A rule also reads e.md, which an app would not take as having properties.
    covered = {name[0] for name in NOTES if rule.covers_labels(labels[name])}
    assert covered - {"e"} == set(expected)


def test_a_hybrid_search_in_a_program_that_imported_usearch_first(hybrid):
    hybrid.put({"Memory/dog.md": "My dog is allergic to chicken."})
    program = """
import sys, usearch.index
from sharedosfs import Store
with Store(sys.argv[1]) as store, store.as_actor("human:owner") as owner:
    print(owner.search("pet food intolerance"))
"""
    done = subprocess.run([sys.executable, "-c", program, hybrid.folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "'hybrid'" in done.stdout and "Memory/dog.md" in done.stdout
