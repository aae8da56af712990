import random
import re

import pytest

from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.ops import grep


def test_context_and_both_forms(notes):
    notes.put({"Wiki/a.md": "\none\nFern a.c\nfern\tabc\nlast"})
    answer = notes.grep("fern", before=2, after=1)
    first, second = answer.to_json()["matches"]
    assert (first["line"], first["revision"], first["before"], first["after"]) == (
        3,
        1,
        ["", "one"],
        ["fern\tabc"],
    )
    assert second["after"] == ["last"]
    assert answer.to_text().splitlines() == [
        "Wiki/a.md-1- ",
        "Wiki/a.md-2- one",
        "Wiki/a.md:3: Fern a.c",
        "Wiki/a.md:4: fern\tabc",
        "Wiki/a.md-5- last",
        "# matches: 2, files: 1",
    ]
    assert len(notes.grep("fern", case_sensitive=True).matches) == len(notes.grep("a.c").matches) == 1


@pytest.mark.parametrize("indexed", [False, True])
def test_it_agrees_with_a_plain_scan(notes, indexed):
    chance = random.Random(1)
    files = {
        f"Wiki/{number:02}.txt": "".join(chance.choices("abé \n", k=chance.randrange(12)))
        for number in range(60)
    }
    notes.put(files)
    if indexed:
        notes.index()
    for pattern in ("ab", "^a", "b$", "^$", r"a\s*b", "a[^b]a", "É+", "x*", "a.b|bb"):
        lines = (
            (path, number, line)
            for path, text in files.items()
            for number, line in enumerate(text.splitlines(), 1)
        )
        expected = [found for found in lines if re.search(pattern, found[2], re.IGNORECASE)]
        assert [
            (match["path"], match["line"], match["text"]) for match in notes.grep(pattern, regex=True).matches
        ] == expected
    starts = [path for path, text in files.items() if text.startswith("a")]
    assert [match["path"] for match in notes.grep(r"\Aa", regex=True).matches] == starts


def test_a_pattern_that_would_backtrack_for_ever(notes):
    notes.put({"Wiki/a.txt": "a" * 100_000 + "!"})
    assert notes.grep("(a+)+$", regex=True).matches == []


def test_output_is_capped_and_says_so(notes):
    notes.put(
        {
            "Wiki/many.txt": "fern\n" * (grep.MAX_MATCHES + 1),
            "Raw/wide.txt": "x" * 50_000 + "heron" + "x" * 50_000,
        }
    )
    answer = notes.grep("fern")
    assert (len(answer.matches), answer.truncated) == (grep.MAX_MATCHES, True)
    assert "truncated" in answer.to_text().splitlines()[-1]
    assert len(notes.grep("fern", before=100, after=100).matches) < 200
    assert re.fullmatch("…x{250}heronx{745}…", notes.grep("heron").matches[0]["text"])


def test_ignored_folders_are_read_only_when_named(notes):
    notes.put({"Wiki/node_modules/a.js": "fern"})
    assert (len(notes.grep("fern").matches), len(notes.grep("fern", "Wiki/node_modules").matches)) == (0, 1)


def test_an_accent_matches_in_either_form(notes):
    notes.put({"Wiki/a.md": "e\u0301te\u0301\n\u00e9t\u00e9\n"})
    assert len(notes.grep("\u00e9t\u00e9").matches) == 2


@pytest.mark.parametrize(
    ("pattern", "options", "cause"),
    [
        ("(", {"regex": True}, "regular expression"),
        (r"(a)\1", {"regex": True}, "back-references"),
        ("(a{999}){999}", {"regex": True}, "regular expression"),
        ("a\nb", {}, "line break"),
        ("", {}, "empty"),
        ("a", {"after": 101}, "context"),
    ],
)
def test_bad_requests_name_their_cause(notes, pattern, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        notes.grep(pattern, **options)
