"""Files as people really save them."""

import io
import json
import os
import zipfile

import pytest

from sharedosfs.text import document
from sharedosfs.text.formats import office
from tests.search.documents import pdf_saying

NOTE = (
    "---\ntitle: Café plan\ntags: [kiwi]\n---\n# Menu\n\nThe crème brûlée costs 9 €, says Zoë. See [[Elm]].\n"
)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encodings_and_line_ends_give_the_same_answer(notes, encoding, line_end):
    saved = NOTE.replace("\n", line_end).encode(encoding)
    notes.put({"Wiki/a.md": saved})
    (hit,) = notes.search("creme brulee tag:kiwi").results
    assert (hit["heading"], hit["line"], hit["endLine"]) == ("Menu", 5, 7)
    assert hit["snippet"] == NOTE[NOTE.index("# Menu") : -1]
    assert [match["line"] for match in notes.grep("BRÛLÉE").matches] == [7]
    assert (notes.folder / "Wiki/a.md").read_bytes() == saved


@pytest.mark.parametrize(
    ("text", "encoding", "query"),
    [
        ("Le café est fermé.", "cp1252", "café fermé"),
        ("Grüße aus Köln", "cp1252", "Köln"),
        ("The naïve façade “worked”.", "cp1252", "facade"),
        ("Привет, это заметка о работе и планах на следующую неделю.", "cp1251", "заметка"),
        ("来週の会議は東京の本社で行います。資料を準備してください。", "shift_jis", "会議"),
    ],
)
def test_a_sentence_in_a_legacy_encoding(notes, text, encoding, query):
    notes.put({"Wiki/a.txt": text.encode(encoding)})
    assert [hit["snippet"] for hit in notes.search(query).results] == [text]


def test_one_stray_byte_does_not_spoil_utf8(notes):
    notes.put({"Wiki/a.txt": "周五整理仓库清单\n".encode() + b"\xff\n"})
    assert notes.paths("仓库") == ["Wiki/a.txt"]


def test_a_log_with_colours_and_a_stray_nul(notes):
    notes.put({"Raw/a.log": "\x1b[1;31mERROR\x1b[0m disk\0 full\n"})
    assert notes.paths('"error disk full"') == ["Raw/a.log"]


def test_broken_frontmatter_is_searched_and_reported_and_nothing_changes(notes):
    files = {
        "Wiki/bad.md": "---\ntitle: Plan: two\n---\nwalrus",
        "Wiki/good.md": "---\na: 1\n---\nwalrus",
        "Wiki/no.md": "walrus",
    }
    notes.put(files)
    times = {path: os.stat(notes.folder / path).st_mtime_ns for path in files}
    assert notes.skipped() == {"Wiki/bad.md": "frontmatter is not valid YAML, so it is indexed as plain text"}
    assert sorted(notes.paths("walrus")) == sorted(files)
    assert {path: (notes.folder / path).read_text() for path in files} == files
    assert {path: os.stat(notes.folder / path).st_mtime_ns for path in files} == times


def test_frontmatter_limits(notes):
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 60))
    sources = {
        "laughs": laughs + "tags: [kiwi, *a59]\n",
        "deep": f"a: {'[' * 30}{']' * 30}\n",
        "long": "a: b\n" * 20_000,
    }
    notes.put({f"Wiki/{name}.md": f"---\n{source}---\nwalrus\n" for name, source in sources.items()})
    assert notes.skipped() == {
        "Wiki/deep.md": "frontmatter nests more than 20 deep, so it is indexed as plain text",
        "Wiki/long.md": "frontmatter is over 64 KiB, so it is indexed as plain text",
    }
    assert len(notes.paths("walrus")) == 3
    assert notes.paths("tag:kiwi") == ["Wiki/laughs.md"]


def test_a_huge_log_is_capped_but_grep_reads_it_all(notes):
    notes.put(
        {
            "Raw/big.log": "first entry\n" + "request served in time\n" * 1_400_000 + "lastly\n",
            "Raw/n.md": "heron",
        }
    )
    answer = notes.search("heron")
    assert ([hit["path"] for hit in answer.results], answer.pending) == (["Raw/n.md"], 1)
    assert notes.skipped() == {"Raw/big.log": "capped: only the first 2 MiB are indexed"}
    assert (notes.paths("entry"), notes.paths("lastly")) == (["Raw/big.log"], [])
    assert [match["line"] for match in notes.grep("lastly").matches] == [1_400_002]


@pytest.mark.parametrize(
    "piece", ["[", "[[", "[a](", "> ", "- ", "`", "<a ", "#", "# a\nb\n", "\n", "a-", "周", "\u0301"]
)
@pytest.mark.parametrize("suffix", ["md", "html"])
def test_pathological_text_is_read_in_bounded_pieces(piece, suffix):
    content = ("[[x]] " + piece * 11_000).encode()
    read = document.read_document(("Wiki", f"a.{suffix}"), len(content), lambda limit: content[:limit])
    assert 0 < len(read.passages) <= document.MAX_PASSAGES
    assert max(passage.end - passage.start for passage in read.passages) <= 1_400


def test_binary_files_are_found_by_name_only(notes):
    notes.put({"Raw/holiday beach.png": b"\x89PNG heron", "Raw/blob": bytes(range(256)) * 9 + b" heron"})
    assert notes.skipped() == dict.fromkeys(["Raw/blob", "Raw/holiday beach.png"], "skipped: not text")
    assert (notes.paths("beach"), notes.paths("heron"), notes.grep("heron").matches) == (
        ["Raw/holiday beach.png"],
        [],
        [],
    )


def test_pdf_pages_and_a_truncated_pdf(notes):
    whole = pdf_saying("beaver", "otter")
    notes.put({"Raw/a.pdf": whole, "Raw/cut.pdf": whole[:300]})
    assert notes.skipped()["Raw/cut.pdf"].startswith("skipped: damaged")
    answer = notes.search("otter")
    assert [(hit["path"], hit["page"], hit["snippet"]) for hit in answer.results] == [
        ("Raw/a.pdf", 2, "otter")
    ]
    assert "[page 2, revision 1]" in answer.to_text()


def test_docx_and_one_that_expands_too_far(notes):
    import docx

    made = docx.Document()
    made.add_heading("Rivers")
    made.add_table(1, 2).rows[0].cells[1].text = "otter"
    made.save(sound := io.BytesIO())
    with (
        zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("word/document.xml", "w") as member,
    ):
        for _ in range(office.MAX_EXPANDED_BYTES // 2**20 + 1):
            member.write(bytes(2**20))
    notes.put({"Raw/a.docx": sound.getvalue(), "Raw/bomb.docx": bomb.getvalue()})
    assert notes.skipped() == {"Raw/bomb.docx": "skipped: expands to over 256 MiB"}
    assert [(hit["path"], hit["heading"]) for hit in notes.search("otter").results] == [
        ("Raw/a.docx", "Rivers")
    ]


def test_html_json_csv_code_and_canvas(notes):
    canvas = {
        "nodes": [{"id": "1", "text": "lynx\n[[Elm]]"}, {"id": "2", "file": "a.html", "color": "mauve"}]
    }
    notes.put(
        {
            "Raw/a.html": "<title>Zoo</title>\n<script>secret()</script>\n"
            "<p class=wide>\nba<b>dg</b>er&nbsp;caf&eacute;</p>",
            "Raw/b.json": json.dumps({"note": "first\n仓库"}),
            "Raw/c.csv": "name;count\nvole;3\n",
            "Raw/d.py": "# a comment\ndef load_rows(): ...\n",
            "Raw/e.canvas": json.dumps(canvas, indent=1),
            "Raw/f.canvas": "[" * 100_000,
        }
    )
    assert notes.skipped() == {"Raw/f.canvas": "skipped: not a valid canvas"}
    expected = {
        '"badger café"': "a.html",
        "zoo": "a.html",
        "仓库": "b.json",
        "vole": "c.csv",
        "load_rows": "d.py",
        "lynx": "e.canvas",
    }
    assert {query: notes.paths(query) for query in expected} == {
        query: [f"Raw/{name}"] for query, name in expected.items()
    }
    assert notes.paths("secret wide mauve") == []
    assert notes.search("badger").results[0]["endLine"] == 4
    assert [link["path"] for link in notes.links("Raw/e.canvas").outgoing] == [None, "Raw/a.html"]
    assert [match["line"] for match in notes.grep("secret").matches] == [2]


def test_names_titles_and_aliases(notes):
    notes.put(
        {
            "Wiki/Red Kite.md": "---\ntitle: Raptors\naliases:\n  - Milvus\n---\nA bird.",
            "Wiki/other.md": "A red kite, a red kite, a red kite.",
            "Wiki/empty heron.md": "",
            "Wiki/bad\udcff.md": "stoat",
        }
    )
    for query in ("red kite", "Red Kite.md", "raptors", "milvus"):
        assert notes.paths(query)[0] == "Wiki/Red Kite.md"
    assert notes.paths("heron") == ["Wiki/empty heron.md"]
    assert notes.paths("stoat") == ["Wiki/bad\udcff.md"]
    assert notes.search("stoat").to_text().startswith("Wiki/bad\\udcff.md:1: stoat")


def test_ignored_files_and_obsidians_own_filters(notes):
    ignored = ["V/Stubs/a.md", "V/x.draft.md", "V/.trash/b.md", "V/node_modules/c.md", "V/d.db"]
    notes.put({f"Wiki/{path}": "fern" for path in (*ignored, "V/kept.md", "Stubs/kept.md")})
    notes.put(
        {"Wiki/V/.obsidian/app.json": json.dumps({"userIgnoreFilters": ["Stubs/", r"/\.draft\./", "/(/", 3]})}
    )
    assert sorted(notes.paths("fern")) == ["Wiki/Stubs/kept.md", "Wiki/V/kept.md"]
    assert notes.paths("fern", "Wiki/V/Stubs") == []
    notes.put({"Wiki/V/.obsidian/app.json": "{"})
    assert "Wiki/V/Stubs/a.md" in notes.paths("fern")
