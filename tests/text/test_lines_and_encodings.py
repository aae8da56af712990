"""Every tool counts a file's lines alike, and edits it in its own encoding."""

import codecs
import random
import subprocess

import pytest

import sharedosfs
from sharedosfs.text import lines
from sharedosfs.text.changes.hunks import patch

FORMS = {
    "utf-8": (b"", "utf-8"),
    "utf-8 with a mark": (codecs.BOM_UTF8, "utf-8"),
    "utf-16-le": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16-be": (codecs.BOM_UTF16_BE, "utf-16-be"),
    "utf-32-le": (codecs.BOM_UTF32_LE, "utf-32-le"),
    "cp1252": (b"", "cp1252"),
}
ENDS = ("\n", "\r\n", "\r")


def saved(text, form, end="\n"):
    mark, encoding = FORMS[form]
    return mark + text.replace("\n", end).encode(encoding)


@pytest.fixture
def scout(local_world):
    local_world.drop_model()
    local_world.grant("agent:scout", "Memory", "*")
    with sharedosfs.Store(local_world.store.folder) as store:
        yield store.as_actor("agent:scout")


def test_the_line_that_grep_names_is_the_line_that_is_read(scout):
    for number, form in enumerate(FORMS):
        path = f"Memory/{number}.md"
        scout.create(path, saved("Un café, s'il vous plaît\rtwo\r\nwalrus\nlast\n", form))
        (match,) = scout.grep("walrus", path).matches
        arguments = {"path": path.split("/"), "startLine": match["line"], "endLine": match["line"]}
        answer = scout.call("files.read", arguments)["output"]
        assert answer.get("text", answer["content"]) == "walrus\n", form


def test_an_edit_and_an_added_line_take_the_files_form(scout):
    before, after = (
        "Un café, s'il vous plaît.\nTwo eggs\nand ham",
        "Un thé glacé, s'il vous plaît.\nSpam\nVoilà\n",
    )
    for number, (form, end) in enumerate((form, end) for form in FORMS for end in ENDS):
        path = f"Memory/{number}.md"
        scout.create(path, saved(before, form, end))
        scout.edit(path, "café", "thé glacé")
        scout.edit(path, "Two eggs\nand ham", "Spam")
        assert (
            scout.call("files.append", {"path": path.split("/"), "content": "Voilà", "line": True})["status"]
            == "succeeded"
        )
        assert scout.read(path) == saved(after, form, end), (form, end)


def test_a_character_that_the_encoding_lacks_is_named(scout):
    content = saved("Un café, s'il vous plaît.\n", "cp1252")
    scout.create("Memory/a.md", content)
    with pytest.raises(sharedosfs.InvalidInput, match="cannot hold '榆'"):
        scout.edit("Memory/a.md", "café", "榆")
    assert scout.read("Memory/a.md") == content


@pytest.mark.parametrize("form", [form for form in FORMS if form != "cp1252"])
def test_lines_start_where_they_do_whatever_the_pieces(form, monkeypatch):
    monkeypatch.setattr(lines, "_PIECE", 8)
    rng = random.Random(21)
    for _ in range(200):
        text = "".join(rng.choices(["a", "é", "\U0001f600", "\u0a0d", "\f", *ENDS], k=rng.randint(0, 20)))
        content, whole = saved(text, form), lines.split_keeping_ends(text)
        for line in range(2, len(whole) + 3):
            start = lines.start_of_line(lambda at, length, c=content: c[at : at + length], len(content), line)
            assert start == len(saved("".join(whole[: line - 1]), form))


def test_patch_applies_a_diff_whatever_the_line_ends(tmp_path):
    rng = random.Random(21)
    for _ in range(40):
        old, new = ("".join(rng.choices(["a", "b", *ENDS], k=rng.randint(1, 20))).encode() for _ in range(2))
        (tmp_path / "a").write_bytes(old)
        difference = f"--- a\n+++ a\n{patch(old, new)}".encode()
        subprocess.run(["patch", "--quiet", "--binary", "a"], input=difference, cwd=tmp_path, check=True)
        assert (tmp_path / "a").read_bytes() == new
