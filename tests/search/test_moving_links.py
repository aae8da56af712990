"""A move warns of the links that it breaks, or rewrites them in the same commit and changes nothing else."""

import codecs
import json
import random
from contextlib import closing

import pytest

from sharedosfs.errors import AlreadyExists, Conflict
from sharedosfs.gateway.commit.content_writes import Write
from sharedosfs.gateway.ops import moves
from sharedosfs.policy.actions import EDITOR
from sharedosfs.policy.paths import parse_path
from tests.search.notebook import Notebook


def move(notes, source, target, session=None, links="update", **options):
    return moves.move(session or notes.owner, parse_path(source), parse_path(target), links=links, **options)


def content(notes, path):
    return (notes.folder / path).read_bytes()


NOTE = """\
---
up: "[[{name}]]"
---
Café [[{name}]], ![[{name}#Bark|elm]] [[ {name}.md ]] and | [[{name}\\|tree]] |
[a]({address}.md#top "Elm") [b](<{name}.md>) [c][ref] [[Elmer]] Elm.md
`[[Elm]]` %% [[Elm]] %% <!-- [[Elm]] --> \\[[Elm]] [w](https://example.org/Elm.md)

```
[[Elm]]
```

[ref]: ./{address}.md"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "cp1252")],
)
def test_only_the_links_change(notes, mark, encoding, line_end):
    def saved(name, address):
        return mark + NOTE.format(name=name, address=address).replace("\n", line_end).encode(encoding)

    notes.put({"Wiki/a.md": saved("Elm", "Elm"), "Wiki/Elm.md": "", "Wiki/Elmer.md": ""})
    info = move(notes, "Wiki/Elm.md", "Wiki/Red Oak.md")
    assert content(notes, "Wiki/a.md") == saved("Red Oak", "Red%20Oak")
    assert info.to_json().keys() - info._fields == {"updatedLinks"} and info.links.updated == ["Wiki/a.md"]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "a.org",
            "[[file:Elm.md::*Top][x]] [[./Elm.md]] =[[Elm]]=",
            "[[file:t/Oak.md::*Top][x]] [[./t/Oak.md]] =[[Elm]]=",
        ),
        ("a.html", "<a href='Elm.md#x'>Elm.md</a>", "<a href='t/Oak.md#x'>Elm.md</a>"),
        ("a.md", "## A\n\t- #[[Elm]] [x]([[Elm]])", "## A\n\t- #[[Oak]] [x]([[Oak]])"),
        (
            "a.canvas",
            json.dumps({"nodes": [{"id": "1", "file": "Elm.md"}, {"id": "2", "text": "Elm\n[[Elm]]"}]}),
            json.dumps({"nodes": [{"id": "1", "file": "t/Oak.md"}, {"id": "2", "text": "Elm\n[[Oak]]"}]}),
        ),
    ],
)
def test_other_kinds_of_note(notes, name, before, after):
    notes.put({f"Wiki/{name}": before, "Wiki/Elm.md": "", "Wiki/t/keep.md": ""})
    assert move(notes, "Wiki/Elm.md", "Wiki/t/Oak.md").links.broken == []
    assert content(notes, f"Wiki/{name}").decode() == after


def test_names_that_still_lead_there_are_left_alone_and_captured_ones_are_pinned(notes):
    notes.put({"Wiki/x/Elm.md": "---\naliases: Tree\n---\n", "Wiki/y/Oak.md": "", "Wiki/Trip___Oslo.md": ""})
    notes.put({"Wiki/a.md": "[[Elm]] [[Tree]] [[Oak]] [[Trip/Oslo]]"})
    assert move(notes, "Wiki/x/Elm.md", "Wiki/y/Elm.md").links.updated == []
    move(notes, "Wiki/y/Elm.md", "Wiki/Oak.md")
    move(notes, "Wiki/Trip___Oslo.md", "Wiki/Trip___Bergen.md")
    assert content(notes, "Wiki/a.md") == b"[[Oak]] [[Tree]] [[y/Oak]] [[Trip/Bergen]]"


def test_a_moved_note_keeps_its_own_links_and_a_folder_its_attachments(notes):
    notes.put(
        {"Wiki/d/a.md": "[up](../b.md) [me](a.md) ![](i/p.png)", "Wiki/d/i/p.png": "", "Wiki/e/f/g.md": ""}
    )
    notes.put({"Wiki/b.md": "![[d/i/p.png]] [a](d/a.md)"})
    assert move(notes, "Wiki/d", "Wiki/e/d").links.updated == ["Wiki/b.md", "Wiki/e/d/a.md"]
    info = move(notes, "Wiki/e/d/a.md", "Wiki/e/f/z.md")
    assert content(notes, "Wiki/e/f/z.md") == b"[up](../../b.md) [me](z.md) ![](../d/i/p.png)"
    assert content(notes, "Wiki/b.md") == b"![[d/i/p.png]] [a](e/f/z.md)"
    assert info.size == len(content(notes, "Wiki/e/f/z.md"))


def test_only_notes_that_the_actor_may_read_and_replace(notes):
    notes.put(
        {f"Wiki/{folder}/a.md": "[[Elm]]" for folder in ("own", "read", "hidden")} | {"Wiki/own/Elm.md": ""}
    )
    notes.agent("Wiki/read")
    info = move(notes, "Wiki/own/Elm.md", "Wiki/own/Oak.md", notes.agent("Wiki/own", actions=EDITOR))
    assert info.links.updated == ["Wiki/own/a.md"]
    assert info.links.broken == [
        {"path": "Wiki/read/a.md", "line": 1, "target": "Elm", "reason": "you may not replace this note"}
    ]
    assert content(notes, "Wiki/read/a.md") == content(notes, "Wiki/hidden/a.md") == b"[[Elm]]"


@pytest.mark.parametrize(
    ("new", "encoding", "cause"), [("C# 1", "utf-8", "kind of link"), ("榆", "cp1252", "encoding")]
)
def test_a_name_that_cannot_be_written_is_reported(notes, new, encoding, cause):
    saved = "Le café est fermé. [[Elm]]".encode(encoding)
    notes.put({"Wiki/a.md": saved, "Wiki/Elm.md": ""})
    (broken,) = move(notes, "Wiki/Elm.md", f"Wiki/{new}.md").links.broken
    assert cause in broken["reason"] and content(notes, "Wiki/a.md") == saved


def test_notes_that_obsidian_excludes_are_updated_too(notes):
    notes.put(
        {
            "Wiki/.obsidian/app.json": '{"userIgnoreFilters": ["Old/"]}',
            "Wiki/Old/a.md": "[[Elm]]",
            "Wiki/Elm.md": "",
        }
    )
    assert move(notes, "Wiki/Elm.md", "Wiki/Oak.md").links.updated == ["Wiki/Old/a.md"]


def test_a_plain_move_warns_and_changes_no_note(notes):
    notes.put({"Wiki/a.md": "x\n[[Elm]] [[Absent]]", "Wiki/Elm.md": ""})
    answer = move(notes, "Wiki/Elm.md", "Wiki/Oak.md", links="warn").to_json()
    assert answer["brokenLinks"] == [{"path": "Wiki/a.md", "line": 2, "target": "Elm", "reason": ""}]
    assert (answer["warning"], content(notes, "Wiki/a.md")) == (
        "this move broke 1 link",
        b"x\n[[Elm]] [[Absent]]",
    )


def test_all_or_nothing(notes, monkeypatch):
    files = {"Wiki/a.md": b"[[Elm]]", "Wiki/b.md": b"[[Elm]]", "Wiki/Elm.md": b"elm", "Wiki/Ash.md": b""}
    notes.put(files)
    with pytest.raises(AlreadyExists):
        move(notes, "Wiki/Elm.md", "Wiki/Ash.md")
    apply = Write.apply

    def fail_last(write, *arguments):
        if write.path[-1] == "b.md":
            raise Conflict("no")
        return apply(write, *arguments)

    monkeypatch.setattr(Write, "apply", fail_last)
    with pytest.raises(Conflict):
        move(notes, "Wiki/Elm.md", "Wiki/Oak.md")
    assert {f"Wiki/{file.name}": file.read_bytes() for file in (notes.folder / "Wiki").iterdir()} == files


def test_an_edit_made_meanwhile_is_kept(notes, monkeypatch):
    notes.put({"Wiki/a.md": "[[Elm]]", "Wiki/Elm.md": ""})
    of_draft, edits = Write.of_draft, ["[[Elm]] and more"]

    def edit_first(*arguments):
        notes.put({"Wiki/a.md": edits.pop()} if edits else {})
        return of_draft(*arguments)

    monkeypatch.setattr(Write, "of_draft", edit_first)
    move(notes, "Wiki/Elm.md", "Wiki/Oak.md")
    assert content(notes, "Wiki/a.md") == b"[[Oak]] and more"


@pytest.mark.parametrize("seed", range(4))
def test_after_any_move_every_link_leads_where_it_did(tmp_path, no_worker, seed):
    chance = random.Random(seed)
    folders, names = ["Wiki", "Wiki/x", "Wiki/x/y", "Wiki/z z", "Memory"], ["Elm", "Oak", "Ash (old)", "é"]
    places = [f"{folder}/{name}.md" for folder in folders for name in names]
    paths = chance.sample(places, 9)

    def link():
        tail = "/".join(chance.choice(paths).split("/")[-chance.randint(1, 2) :])
        return chance.choice([f"[[{tail[:-3]}]]", f"[a](<{tail}>)", f"[a](<../{tail}>)", f"[[./{tail}]]"])

    with closing(Notebook(tmp_path / "store")) as notes:
        notes.put({f"{folder}/keep.txt": "" for folder in folders})
        notes.put({"Wiki/.obsidian/app.json": "{}"} if seed % 2 else {})
        notes.put({path: "\n".join(link() for _ in range(8)) for path in paths})

        def graph():
            links = [(index, link) for index, path in enumerate(paths) for link in notes.links(path).outgoing]
            return {(index, link["line"]): paths.index(link["path"]) for index, link in links if link["path"]}

        for _ in range(8):
            before, index = graph(), chance.randrange(len(paths))
            target = chance.choice(sorted(set(places) - set(paths)))
            assert move(notes, paths[index], target).links.broken == []
            paths[index] = target
            assert len(before) > 20 and before.items() <= graph().items()


def test_on_each_engine_and_through_a_mount(world):
    world.put("Wiki/Elm.md", "[me](Elm.md)")
    world.put("Wiki/a.md", "[[Elm]]")
    mount = world.agent("scout", "Wiki", "editor")
    assert (mount / "Wiki/a.md").read_text() == "[[Elm]]"
    moves.move(world.session("agent:scout"), ("Wiki", "Elm.md"), ("Wiki", "Oak.md"), links="update")
    assert [(mount / f"Wiki/{name}.md").read_text() for name in ("a", "Oak")] == ["[[Oak]]", "[me](Oak.md)"]
