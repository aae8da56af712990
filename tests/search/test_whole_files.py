"""All the text of each kind of file is found, none of its encoded data is, and what is left out is named."""

import base64
import json
import random
import re
import textwrap
from email.message import EmailMessage

import pytest

from sharedosfs.admin.upkeep import indexes
from sharedosfs.errors import InvalidInput
from sharedosfs.search.embedding.model import Model
from sharedosfs.text.document import read_document
from tests.search.documents import docx_holding, epub_saying, odt_saying, pdf_saying, rewritten


def encoded(size):
    return base64.b64encode(random.Random(0).randbytes(size)).decode()


def read(name, content):
    content = content.encode() if isinstance(content, str) else content
    return read_document(("Wiki", name), len(content), lambda limit: content[:limit])


@pytest.mark.parametrize("lead", ["", "plain words\n" * 30_000])
def test_french_in_windows_1252(notes, lead):
    text = "L'été dernier, à Noël, Hélène a préféré goûter où était la bûche de sa mère, près du marmot."
    notes.put({"Wiki/a.txt": (lead + text).encode("cp1252")})
    assert text in notes.search("marmot").results[0]["snippet"]


RUN = "<w:r><w:t>marmot</w:t></w:r>"
PARAGRAPH = f"<w:p>{RUN}</w:p>"
CELL = "<w:tbl><w:tr><w:tc>{}<w:p/></w:tc></w:tr></w:tbl>"


@pytest.mark.parametrize("strict", [False, True])
def test_every_part_of_a_docx(notes, strict):
    box = f"<w:pict><v:textbox><w:txbxContent>{PARAGRAPH}</w:txbxContent></v:textbox></w:pict>"
    documents = {
        "box": {"body": f"<w:p><w:r>{box}</w:r></w:p>"},
        "insertion": {
            "body": '<w:p><w:r><w:t>mar</w:t></w:r><w:ins w:id="1"><w:r><w:t>mot</w:t></w:r></w:ins></w:p>'
        },
        "nested": {"body": CELL.format(CELL.format(PARAGRAPH))},
        "control": {"body": f"<w:sdt><w:sdtContent>{PARAGRAPH}</w:sdtContent></w:sdt>"},
        "footnote": {"footnotes": f'<w:footnote w:id="2">{PARAGRAPH}</w:footnote>'},
        "comment": {"comments": f'<w:comment w:id="0">{PARAGRAPH}</w:comment>'},
        "header": {"header": PARAGRAPH},
    }
    if strict:  # Each is read in a process of its own, which takes a while.
        documents = {name: documents[name] for name in ("nested", "footnote")}
    notes.put({f"Raw/{name}.docx": docx_holding(**parts, strict=strict) for name, parts in documents.items()})
    assert notes.skipped() == {}
    found = {hit["path"]: hit["snippet"] for hit in notes.search("marmot").results}
    assert found == {f"Raw/{name}.docx": "marmot" for name in documents}


@pytest.mark.parametrize(
    "change",
    [lambda xml: re.sub(r' xmlns:r="[^"]*"', "", xml), lambda xml: re.sub(r"\bw(?=[:=])", "main", xml)],
    ids=["no r", "no w"],
)
def test_a_docx_may_name_its_namespaces_as_it_likes(change):
    assert read("a.docx", rewritten(docx_holding(PARAGRAPH), change)).text == "marmot\n"


def test_odt_and_epub_are_searched_and_grepped(notes):
    book = epub_saying(
        "<h1>One</h1><p>An otter &amp; a caf&#233;.</p>", "<h1>Two</h1><p>A mar<b>mot</b>.</p>"
    )
    notes.put({"Raw/a.odt": odt_saying("Alps", "Where marmots sleep", "ibex", "chamois"), "Raw/b.epub": book})
    notes.put({"Raw/cut.odt": b"PK\3\4", "Raw/cut.epub": book[:-40]})
    assert set(notes.skipped()) == {"Raw/cut.odt", "Raw/cut.epub"}
    for word in ("marmots", "ibex", "chamois"):
        assert ("Raw/a.odt", "Alps") in [(hit["path"], hit["heading"]) for hit in notes.search(word).results]
    assert [(hit["path"], hit["heading"]) for hit in notes.search("otter").results] == [("Raw/b.epub", "One")]
    answer = notes.grep("otter & a café")
    assert [match["path"] for match in answer.matches] == ["Raw/b.epub"]
    assert answer.incomplete == ["Raw/cut.epub", "Raw/cut.odt"]


def test_grep_names_every_file_that_could_hold_text_and_that_it_cannot_read(notes):
    noise = random.Random(0).randbytes(3000)
    unread = ["Raw/a.xlsx", "Raw/b.zip", "Raw/c.md", "Raw/d"]
    notes.put(dict.fromkeys([*unread, "Raw/photo.jpg"], noise) | {"Raw/e.md": "words"})
    assert notes.grep("marmot").incomplete == unread
    notes.index()
    assert notes.grep("marmot").incomplete == unread


@pytest.mark.parametrize(
    ("first", "sign", "second"),
    [
        ("בית", "\u05be", "ספר"),
        ("בית", "\u05c3", "ספר"),
        ("Մեծ", "\u058a", "Հայք"),
        ("well", "\u2011", "trodden"),
    ],
)
def test_words_joined_by_a_scripts_own_sign_are_found_by_their_parts(notes, first, sign, second):
    notes.put({"Wiki/a.md": f"{first}{sign}{second}\n"})
    for query in (first, second, f"{first}{sign}{second}", f"{first}-{second}"):
        assert notes.paths(query) == ["Wiki/a.md"], query


def test_words_broken_over_the_lines_of_a_pdf(notes):
    notes.put({"Raw/a.pdf": pdf_saying("the refrig-\nerator is well-\nknown")})
    notes.index()
    for query in ("refrigerator", '"the refrigerator is"', "known", "well-known"):
        assert notes.paths(query) == ["Raw/a.pdf"], query
    assert notes.search("refrigerator").results[0]["snippet"].startswith("the refrigerator")
    assert [match["text"] for match in notes.grep("refrigerator").matches] == ["the refrigerator"]


def test_a_pdf_that_is_encrypted_commented_or_partly_scanned(notes):
    notes.put(
        {
            "Raw/open.pdf": pdf_saying("marmot", password=""),
            "Raw/locked.pdf": pdf_saying("marmot", password="secret"),
            "Raw/scan.pdf": pdf_saying("beaver", None, comment="marmot"),
        }
    )
    skipped = notes.skipped()
    assert skipped.pop("Raw/locked.pdf").startswith("skipped: damaged or locked")
    assert skipped == {"Raw/scan.pdf": "left out: pages that are scanned or damaged (2)"}
    assert sorted(notes.paths("marmot")) == ["Raw/open.pdf", "Raw/scan.pdf"]
    assert notes.grep("marmot").incomplete == ["Raw/locked.pdf", "Raw/scan.pdf"]


def test_grep_finds_a_word_in_a_pdf_or_docx_or_names_the_file(notes):
    files = {"Raw/a.docx": docx_holding(PARAGRAPH), "Raw/b.pdf": pdf_saying("a marmot")}
    notes.put(files)
    assert notes.grep("marmot").incomplete == list(files)
    notes.index()
    answer = notes.grep("marmot")
    assert ([match["path"] for match in answer.matches], answer.incomplete) == (list(files), [])
    assert notes.grep("otter").to_text() == "# matches: 0, files: 0\n"


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_mail_in_quoted_printable(notes, line_end):
    mail = (
        b"Subject: =?utf-8?b?R3LDvMOfZQ==?=\nDate: Tue, 4 Mar 2031 10:00:00 +0000\n"
        b"Content-Type: text/plain; charset=iso-8859-1\nContent-Transfer-Encoding: quoted-printable\n\n"
        b"A mar=\nmot in the caf=E9.\n"
    )
    notes.put({"Raw/a.eml": mail.replace(b"\n", line_end)})
    for query in ("marmot", "café", "grüße", "since:2031-03-04"):
        assert notes.paths(query) == ["Raw/a.eml"], query


def test_mail_with_attachments_and_a_mailbox():
    mail = EmailMessage()
    mail["Subject"] = "Minutes"
    mail.set_content("See HTML.")
    mail.add_alternative(
        "<style>p {color: mauve}</style><p>We saw a <b>mar</b>mot there.</p>", subtype="html"
    )
    mail.add_attachment(pdf_saying("otter"), "application", "pdf", filename="a.pdf")
    mail.add_attachment(bytes(range(256)) * 99, "application", "octet-stream", filename="b.xyz")
    mail.add_attachment(random.Random(0).randbytes(50_000), "image", "png", filename="c.png")
    document = read("a.eml", mail.as_bytes())
    assert (
        " ".join(document.text.split()) == "Subject: Minutes We saw a marmot there. a.pdf otter b.xyz c.png"
    )
    assert document.problem == "left out: b.xyz (not text)"
    mailbox = "".join(f"From a@b.c Tue Mar  4 10:00:00 2031\nSubject: {word}\n\nhi\n\n" for word in "xy")
    assert read("a.mbox", mailbox).text.split() == ["Subject:", "x", "hi", "Subject:", "y", "hi"]


@pytest.mark.parametrize("size", [2_000_000, 5_000_000])
def test_a_note_with_an_embedded_image(notes, size):
    notes.put(
        {"Wiki/a.md": f"![](data:image/png;base64,{encoded(size)})\nmarmot [[Elm]] #trip", "Wiki/Elm.md": ""}
    )
    status = notes.index()
    assert (status["documents"]["passages"], status["skipped"]) == (1, [])
    assert [(hit["path"], hit["endLine"]) for hit in notes.search("marmot tag:trip").results] == [
        ("Wiki/a.md", 2)
    ]
    assert [link["path"] for link in notes.links("Wiki/a.md").outgoing] == ["Wiki/Elm.md"]
    assert len(notes.grep(encoded(size)[:40]).matches) == 1


@pytest.mark.parametrize(
    "drawing",
    [
        "```compressed-json\n" + "\n\n".join(textwrap.wrap(encoded(60_000), 256)) + "\n```",
        "```json\n"
        + json.dumps({"elements": [{"type": "line", "x": n} for n in range(2000)]}, indent=1)
        + "\n```",
    ],
    ids=["compressed", "plain"],
)
def test_an_excalidraw_note(drawing):
    text = (
        f"---\nexcalidraw-plugin: parsed\n---\n## Text Elements\nmarmot ^a1\n\n%%\n## Drawing\n{drawing}\n%%"
    )
    document = read("a.excalidraw.md", text)
    assert "marmot" in document.text and len(document.passages) <= 5
    plain = {"elements": [{"type": "text", "text": "marmot"}], "files": {"a": {"dataURL": encoded(9000)}}}
    assert read("a.excalidraw", json.dumps(plain)).text == "marmot"


def test_wrapped_data_goes_but_checksums_paths_and_sequences_stay():
    block = "\n".join(textwrap.wrap(encoded(3001), 64))
    assert read("a.txt", f"key\n{block}\nmarmot").text.split() == ["key", "marmot"]
    checksums = "\n".join(random.Random(n).randbytes(32).hex().upper() for n in range(9))
    for kept in (checksums, "/usr/share/doc/some/long/folder" * 9, encoded(60), "GATTACA" * 90):
        assert read("a.txt", kept).text == kept


@pytest.mark.parametrize("indent", [1, None])
def test_a_notebook(notes, indent):
    picture = {
        "output_type": "display_data",
        "data": {"image/png": encoded(2_500_000), "text/plain": ["otter"]},
    }
    cells = [
        {"cell_type": "markdown", "source": ["# Plan\n", "marmot [[Elm]] #trip"]},
        {"cell_type": "code", "source": "print('é')", "outputs": [picture, {"text": ["beaver\n"]}]},
    ]
    source = json.dumps({"cells": cells, "metadata": {"kernelspec": {"name": "mauve"}}}, indent=indent)
    notes.put({"Raw/a.ipynb": source})
    assert notes.skipped() == {}
    assert (
        " ".join(read("a.ipynb", source).text.split())
        == "# Plan marmot [[Elm]] #trip print('é') otter beaver"
    )
    assert notes.paths("beaver tag:trip") == ["Raw/a.ipynb"]
    line = source[: source.index("marmot")].count("\n") + 1
    assert [(link["target"], link["line"]) for link in notes.links("Raw/a.ipynb").outgoing] == [("Elm", line)]


def test_links_and_tags_past_the_limits_are_reported(notes):
    notes.put(
        {"Wiki/a.md": "[[a]]\n" + "x\n" * 10_000 + "#late marmot", "Wiki/b.md": "[[a]]\n" + "x\n" * 10_001}
    )
    assert notes.skipped() == {"Wiki/a.md": "capped: links and tags past the limits are plain words"}


def test_other_tools_copies_and_packages_are_not_searched(notes):
    folders = [".stversions", "logseq/.recycle/pages", "logseq/bak", "venv/lib", "env/lib/site-packages/x"]
    notes.put({f"Wiki/{folder}/a.md": "marmot" for folder in (*folders, "bak")})
    assert not any("stversions" in pattern for pattern in notes.store.settings.no_index.patterns)
    assert (
        notes.paths("marmot")
        == [match["path"] for match in notes.grep("marmot").matches]
        == ["Wiki/bak/a.md"]
    )
    assert len(notes.grep("marmot", "Wiki/.stversions").matches) == 1


def test_doctor_names_an_obsidian_exclusion_that_cannot_run(notes):
    notes.put({"Wiki/.obsidian/app.json": json.dumps({"userIgnoreFilters": ["Old/", "/^(?!keep)/"]})})
    notes.index()
    (problem,) = indexes.problems(notes.store)
    assert "'/^(?!keep)/' in Wiki" in problem and "RE2" in problem


def test_the_older_variable_for_hugging_faces_cache(hybrid, monkeypatch, tmp_path):
    weights, _ = Model().files()
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HUGGINGFACE_HUB_CACHE", str(weights.parents[4]))
    assert Model().files()[0] == weights


def test_more_tokens_than_the_model_can_read_are_refused(hybrid):
    with pytest.raises(InvalidInput, match="cannot read 1,024 tokens"):
        indexes.set_model(hybrid.store, max_tokens=1024)
    assert indexes.set_model(hybrid.store, max_tokens=512)["max_tokens"] == 512


@pytest.mark.parametrize(
    "address", ['"' * 9_000, "((" * 9_000, "a@[b, <", "g: a@b; c", "Zoë <z@b>", "=?x?b?!?="]
)
def test_malformed_headers_lose_no_text(address):
    document = read("a.eml", f"To: {address}\nDate: never\n\nmarmot\n")
    assert document.text.split()[-1] == "marmot" and not document.problem
    assert ("Zoë" in document.text) == ("Zoë" in address)
