"""What each kind of selector covers."""

import random
import subprocess
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sharedosfs.errors import InvalidInput
from sharedosfs.policy.patterns import compile_patterns
from sharedosfs.policy.selectors import parse_selector
from sharedosfs.policy.tool_names import originals_of
from sharedosfs.text.formats.markup import read_markup
from sharedosfs.text.labels import read_labels


def covers(text, note, name="n.md"):
    selector = parse_selector(text, ["V"])
    content = note.encode() if isinstance(note, str) else note
    return selector.covers_labels(read_labels(name.rpartition(".")[2], content, frozenset({selector.word})))


@pytest.mark.parametrize(
    ("text", "kind", "stored"),
    [
        ("V/Diary/", "path", "V/Diary"),
        ("/v/diary", "path", "v/diary"),
        ("V/*.secret.md", "pattern", "V/*.secret.md"),
        (".env", "pattern", ".env"),
        ("drafts/", "pattern", "drafts/"),
        (" Tag: #Private ", "tag", "Private"),
        ("property: share = 'false'", "property", "share=false"),
    ],
)
def test_kinds(text, kind, stored):
    assert parse_selector(text, ["V"]) == (kind, stored)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "/",
            "tag:",
            "tag:a,b",
            "tag:a/",
            "tag:*",
            "tags:a",
            "#private",
            "!keep.md",
            "V/../a",
        ),
        *("property:", "property:=a", "property:a=", "property:a==b", "property:share: false"),
        *("*.[md", "[z-a]*", "[[:alpha:]]", "*\\", "*\x1b", "*" + "a" * 256),
    ],
)
def test_malformed_selectors(text):
    with pytest.raises(InvalidInput):
        parse_selector(text, ["V"])


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["", "tag:", "property:", "V/"]), st.text("ab*?[]!^-\\/.=#( é\udc80\n", max_size=12))
def test_any_text_is_a_selector_or_a_clear_error(prefix, text):
    try:
        selector = parse_selector(prefix + text, ["V"])
    except InvalidInput:
        return
    assert selector.text
    if selector.kind == "pattern":
        assert compile_patterns((selector.text,))("V/\udc80\n") in (True, False)


@pytest.mark.parametrize(
    "note",
    [
        "A line. #private",
        "#PRIVATE/money\n",
        "- item\n\t- **#private**\n",
        "---\ntags: [a, Private]\n---\n",
        "---\r\ntags:\r\n  - '#private'\r\n---\r\n",
        "\ufeff---\ntag: private\n---",
        "---\ntags: #private\n---\n",
        '---\ntags: ["priv\\x61te"]\n---\n',
        "---\nbase: &b private\ntags: *b\n---\n",
        "tags:: private\n\n- Logseq\n",
        "Lunch (#private)",
        "#todo,#private",
        "看医生。#private",
        "Text. #private\n".encode("utf-16"),
        "Un été très privé. #private\n".encode("cp1252"),
        b"\xff\x00\x01\x02\x00\x00 #private",
        # In doubt.
        "---\ntags: [private\n---\n",
        "---\ntags: private\nNever closed.\n",
        "\n---\ntags: private\n---\n",
        "---\n# A comment\ndate created: 2031\ntags: private\nNever closed.\n",
        "tags: [private]\n---\nNever opened.\n",
        '---\n"tags": private\nNever closed.\n',
        '+++\ntags = ["private"]\n+++\n',
        "line\n" * 20_000 + "#private",
        "x" * 2_000_000 + " #private",
        # Touching other text, or past what a parser follows.
        *("#journal#private", "_#private_", "==#private==", "[[x]]#private", "topic:#private", "|#private|"),
        *("[a](https://example.com)#private", "#private今天", "\\#private", "a #private."),
        '<img src="a.png">\nMarch slip #private',
        "".join(f"{'  ' * depth}- item\n" for depth in range(12)) + " " * 24 + "#private",
        "Monday\n\n\tbank #private",
        "```\nNever closed. #private\n",
        "- a\n  ```\n- #private\n\n```\ncode\n```\n",
        "A `tick and #private",
        # Other tools' heads.
        "---\nmetadata:\n  tags: [private]\n---\n",
        "---\npermalink: x\n---\n\n---\ntags: [private]\n---\n",
        "---\ntags:\n- '[\"money\"'\n- '\"private\"]'\n---\n",
        *("---\nkeywords: [private]\n---\n", '{"title": "a", "tags": ["private"]}', ":private:money:"),
        *("# Pay\n\nTags: money, private", "Pay\n\n**Tags:** private", "—-\ntags: private\n—-\n"),
        "```yaml\ntags: [private]\n```\n",
        '{\n"tags": [\n"a",\n"private"\n]\n}',
        '+++\n[taxonomies]\ntags = [\n  "a",\n  "private",\n]\n+++\n',
        '---\ntags: ["[[Topics/Private]]"]\n---\n',
        "---\ntags:\n  - a\n\n  # b\n  - private/money\n---\n",
    ],
    ids=lambda note: ascii(note[:30]),
)
def test_notes_that_have_the_tag(note):
    assert covers("tag:private", note)


@pytest.mark.parametrize(
    "note",
    [
        "",
        "A private matter.\n",
        "# private\n",
        "#privateer and #not/private",
        "`#private`\n```\n#private\n```\n",
        "See https://example.com/#private and [[Note#private]].",
        "[Jump](#private) and `(#private)`",
        '+++\ntitle = "TOML"\n+++\nA private word.\n',
        "---\ntitle: private\n---\n",
        "---\n\nA rule, then a private word.\n",
        "---\ntags: [broken\n---\n",
        "---\ntitle: a: b\n---\nIt is private.\n",
        "---\ntags: [a]\ndescription: a private matter\n---\n",
        "---\ntags:\n  - a\ntitle: private\n---\n- private\n",
        "---\ntags:\n---\n- private\n",
        '{"tags": ["a"], "title": "private"}',
        "Tags: a\n\nA private word.",
        "tags: [not-private, not/private, privateer]",
        "[a](b.md#private), [[#private]], #private_notes and std::private::x",
        "Write it so.\n\n```yaml\ntags: [private]\n```\n",
    ],
)
def test_notes_that_lack_the_tag(note):
    assert not covers("tag:private", note)


def test_tags_in_other_forms_and_files():
    assert covers("tag:Privé", unicodedata.normalize("NFD", "#PRIVÉ"))
    assert covers("tag:a/b", "#a/b/c") and not covers("tag:a/b", "#a")
    assert covers("tag:private", "#+filetags: :private:\n", "n.org")
    assert covers("tag:private", '{"nodes": [{"id": "1", "text": "#private"}]}', "n.canvas")


@pytest.mark.parametrize(
    ("selector", "yes", "no"),
    [
        ("share=false", ["false", "False", '"false"', "no", "[a, false]"], ["true", "", "falsehood"]),
        ("share", ["true", "1", "ann", "[ann]"], ["false", "No", "", "[]", "null", "~"]),
        ("Share=Ann Lee", ["ann lee", "\n  - Bo\n  - Ann Lee", '"[[Ann Lee]]"'], ["Ann"]),
    ],
)
def test_properties(selector, yes, no):
    covered = [value for value in yes + no if covers(f"property:{selector}", f"---\nShare: {value}\n---\n")]
    assert covered == yes
    assert not covers(f"property:{selector}", "Some prose.\n\nshare: false\n")


@pytest.mark.parametrize(
    ("selector", "note"),
    [
        ("property:publish=false", "Some prose.\n\ntext [publish:: false] more"),
        ("property:publish=false", "Some prose (publish:: no)."),
        ("property:publish=false", "#+PROPERTY: publish false\n"),
        ("property:publish=false", "* Head\n:PROPERTIES:\n:PUBLISH: false\n:END:\n"),
        ("property:publish=false", "---\nmeta:\n  publish: false # not yet\n---\n"),
        ("property:publish=false", '{"a": 1, "publish": false, "b": 2}'),
        ("property:publish=false", "+++\npublish = false\n+++\n"),
        ("property:categories=Private", '---\ncategories: ["[[Categories/Private]]"]\n---\n'),
        ("tag:eyes only", "For #eyes only# then"),
        ("tag:eyes only", "For #[[Eyes Only]] then"),
    ],
)
def test_other_tools_spellings(selector, note):
    assert covers(selector, note)


_AROUND = [
    *(
        "A word.\n",
        "\n",
        "# Head\n",
        "- item\n",
        "\t- nested\n",
        "> quote\n",
        "    indented\n",
        "| a | b |\n",
    ),
    *(
        "<div>\n",
        "</div>\n",
        "<!-- a\n",
        "-->\n",
        '<img src="a.png">\n',
        "%%\n",
        "$$\n",
        "[[Link]] ",
        "==",
        "**",
    ),
    *(
        "* Org :a:\n",
        "#+title: a\n",
        ":PROPERTIES:\n",
        ":END:\n",
        "---\n",
        "title: a\n",
        "+++\n",
        "[a](b.md) ",
    ),
    *("é ü ", "(", ")", "\\", "a:: b\n"),
]
_CODE = [
    "```\n",
    "~~~\n",
    "`",
    "``",
    "- ```\n",
    "> ```\n",
    "https://example.com/a",
    "[[Note",
    "]]",
    "](",
    "\n\n",
]


def test_a_tag_is_found_wherever_it_stands():
    rng = random.Random(22)
    for _ in range(1500):
        parts = rng.choices(_AROUND, k=rng.randrange(14))
        tag = rng.choice(
            ["#private ", "#Private/pay\n", ":private:", "#[[private]]", "\ntags: [a, private]\n"]
        )
        parts.insert(rng.randint(0, len(parts)), tag)
        note = "".join(parts).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        encoding = rng.choice(["utf-8"] * 20 + ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
        assert covers("tag:private", note.encode(encoding), rng.choice(["n.md", "n.org", "n.txt", "n"])), note


def test_whatever_search_takes_as_tagged_is_hidden():
    rng, tagged = random.Random(23), 0
    for _ in range(3000):
        parts = rng.choices(_AROUND + _CODE * 2, k=rng.randrange(12))
        parts.insert(
            rng.randint(0, len(parts)), rng.choice([" #private ", "\ntags:: private\n", "\ntags: private\n"])
        )
        note, name = "".join(parts), rng.choice(["n.md", "n.org"])
        if "private" in read_markup(name, note).tags:
            tagged += 1
            assert covers("tag:private", note, name), note
    assert tagged > 500


def test_patterns_agree_with_git(tmp_path):
    rng, names = random.Random(1), ["a", "b.md", "Ab.MD", "drafts", "x y"]
    files = sorted(
        {"/".join([*rng.choices(names, k=rng.randrange(4)), f"{rng.choice(names)}f"]) for _ in range(60)}
    )
    parts = ["a", "*", "**", "*.md", "?b*", "[a-b]*", "[!a]*", "drafts", "DRAFTS", "*f", "x y"]
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for _ in range(60):
        pattern = (
            rng.choice(["", "/"]) + "/".join(rng.choices(parts, k=rng.randint(1, 3))) + rng.choice(["", "/"])
        )
        (tmp_path / ".gitignore").write_text(pattern + "\n")
        command = ["git", "-c", "core.ignoreCase=true", "check-ignore", "--no-index", *files]
        ignored = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
        assert list(filter(compile_patterns((pattern,)), files)) == ignored, pattern


def test_a_pattern_that_would_backtrack_for_ever():
    assert not compile_patterns(("*a" * 100 + "b", "**/a/" * 40 + "b"))("/".join(["a" * 40] * 60))


@pytest.mark.parametrize(
    "name",
    ["pay.md~", ".pay.md.swp", "#pay.md#", ".#pay.md", "pay.md.tmp.12.ab", ".pay.md.a1b2c3", "pay.md.orig"],
)
def test_names_of_copies(name):
    assert "pay.md" in originals_of(name)


@pytest.mark.parametrize("name", ["pay", "pay.md", "pay.pdf", "pay 2.md", "pay.old.md", "pay (draft).md"])
def test_names_of_other_files(name):
    assert originals_of(name).isdisjoint({"pay.md", "pay"})
