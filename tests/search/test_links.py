import pytest


def targets(notes, path, session=None):
    return [(link["line"], link["path"]) for link in notes.links(path, session).outgoing]


def test_only_real_links_count(notes):
    text = """\
---
up: "[[Elm]]"
---
`[[Oak]]` and [[Elm]]
[[Elm#Bark|see]], ![[Elm#^b1]] \\[[Oak]] <!-- [[Oak]] -->

```
[[Oak]]
```

    [[Oak]]

| [[Elm\\|tree]] |
[a](sub/Red%20Oak.md#top) [web](https://example.org/Oak.md) [[#Here]] [b][ref] [[Nowhere]]

[ref]: ./Oak.md
"""
    notes.put({"Wiki/a.md": text, "Wiki/Oak.md": "", "Wiki/Elm.md": "", "Wiki/sub/Red Oak.md": ""})
    elms = [(line, "Wiki/Elm.md") for line in (2, 4, 5, 13)]
    assert targets(notes, "Wiki/a") == [*elms, (14, "Wiki/sub/Red Oak.md"), (14, "Wiki/Oak.md"), (14, None)]
    assert (
        notes.links("Wiki/Oak.md").to_text()
        == "Wiki/a.md:14: -> Wiki/Oak.md\n# outgoing: 0, incoming: 1, pending: 0\n"
    )


def test_links_resolve_by_nearness_path_alias_case_and_unicode_form(notes):
    notes.put(
        dict.fromkeys(
            ["Wiki/x/Elm.md", "Wiki/y/Elm.md", "Memory/Elm.md", "Wiki/e\u0301te\u0301.md", "Raw/p.png"], ""
        )
    )
    notes.put({"Wiki/Quercus.md": "---\naliases: [Oak]\n---\n"})
    notes.put(
        {
            "Wiki/y/z/a.md": "[[elm]] [[x/Elm]] [[Oak]] [[\u00e9t\u00e9]] ![[p.png]] "
            "[a](../../../Memory/Elm.md) [[q/Elm]]"
        }
    )
    expected = [
        "Wiki/y/Elm.md",
        "Wiki/x/Elm.md",
        "Wiki/Quercus.md",
        "Wiki/e\u0301te\u0301.md",
        "Raw/p.png",
        "Memory/Elm.md",
        None,
    ]
    assert [path for _, path in targets(notes, "Wiki/y/z/a.md")] == expected
    assert [link["target"] for link in notes.links("Wiki/x/Elm.md").incoming] == ["x/Elm"]


def test_a_link_to_a_hidden_note_looks_like_one_to_no_note(notes):
    notes.put({"Wiki/open/a.md": "[[Secret]] [[Absent]]", "Wiki/Secret.md": "[[a]]"})
    scout = notes.agent("Wiki/open")
    assert targets(notes, "Wiki/open/a.md", scout) == [(1, None), (1, None)]
    assert notes.links("Wiki/open/a.md", scout).incoming == []
    assert len(notes.links("Wiki/open/a.md").incoming) == 1


def test_a_link_from_the_best_hit_lifts_a_note(notes):
    notes.put(
        {"Wiki/hub.md": "fern fern fern [[zed]]", "Wiki/abe.md": "a fern here", "Wiki/zed.md": "a fern here"}
    )
    assert notes.paths("fern") == ["Wiki/hub.md", "Wiki/zed.md", "Wiki/abe.md"]


def test_tags_with_emoji_and_vowel_signs(notes):
    notes.put({"Wiki/a.md": "#✅done #हिंदी, **#bold** #私密，x #[[two words]] a#b #12"})
    for tag in ("✅done", "हिंदी", "bold", "私密", '"two words"'):
        assert notes.paths(f"tag:{tag}") == ["Wiki/a.md"], tag
    assert notes.paths("tag:b") == notes.paths("tag:12") == notes.paths("tag:ह") == []


@pytest.mark.parametrize("vault", ["Wiki", "Wiki/V"])
def test_a_path_starts_at_the_top_of_the_vault(notes, vault):
    files = [".obsidian/app.json", "Projects/Plan.md", "Archive/Projects/Plan.md", "Elm.md", "Archive/Elm.md"]
    notes.put({f"{vault}/{file}": "{}" for file in files} | {"Wiki/Projects/Plan.md": ""})
    notes.put({f"{vault}/Archive/n.md": "[[Projects/Plan]]\n[[./Projects/Plan]]\n[[Elm]]\n[a](/Elm.md)"})
    expected = ["Projects/Plan.md", "Archive/Projects/Plan.md", "Elm.md", "Elm.md"]
    assert [path for _, path in targets(notes, f"{vault}/Archive/n.md")] == [
        f"{vault}/{end}" for end in expected
    ]


def test_outside_obsidian_a_markdown_link_starts_at_its_own_folder(notes):
    notes.put({"Wiki/README.md": "", "Wiki/docs/README.md": "", "Wiki/docs/a.md": "[a](README.md)"})
    assert targets(notes, "Wiki/docs/a.md") == [(1, "Wiki/docs/README.md")]


def test_comments_and_footnote_marks_are_no_links(notes):
    text = "%% [[Elm]] %% a[^1] b[^2] `%%` [[Oak]]\n\n%%\n\n[[Elm]]\n\n%%\n\n"
    text += "[^1]: Ibid.\n[^2]: [[Oak]] 5%% [[Oak]]"
    notes.put({"Wiki/a.md": text, "Wiki/Elm.md": "", "Wiki/Oak.md": ""})
    assert targets(notes, "Wiki/a.md") == [(1, "Wiki/Oak.md"), (10, "Wiki/Oak.md")]


def test_an_alias_in_this_root_beats_a_name_in_another(notes):
    notes.put(
        {"Wiki/a.md": "[[Canvas]]", "Wiki/Board.md": "---\naliases: Canvas\n---\n", "Raw/Canvas.md": ""}
    )
    assert targets(notes, "Wiki/a.md") == [(1, "Wiki/Board.md")]
    assert notes.links("Raw/Canvas.md").incoming == []


@pytest.mark.parametrize("indent", ["\t", "    ", "\t" * 14])
def test_a_logseq_outline(notes, indent):
    lines = ["- see [[Elm]] #trip", "- ```", "  - [[Oak]]", "  ```", "- ## Deep", "  [[Elm]]"]
    notes.put({"Wiki/a.md": "## Use\n" + "".join(f"{indent}{line}\n" for line in lines), "Wiki/Elm.md": ""})
    assert targets(notes, "Wiki/a.md") == [(2, "Wiki/Elm.md"), (7, "Wiki/Elm.md")]
    assert notes.paths("tag:trip") == ["Wiki/a.md"]


def test_logseqs_names_for_pages_blocks_and_days(notes):
    block = "64d4a1b2-0000-4000-8000-123456789abc"
    pages = {
        "[[Bike]]": ("pages/Bicycle.md", "alias:: Cycle, [[Bike]]\ntags:: gear\n\n- a"),
        "[[trip/oslo]]": ("pages/Trip___Oslo.md", ""),
        "[[Why?]]": ("pages/Why%3F.md", ""),
        "[see]([[A/B]])": ("pages/a.b.md", "title:: A/B"),
        "[[Old]]": ("pages/old_one.md", "---\ntitle: Old\n---\n"),
        "[[Emacs]]": ("pages/Emacs.org", ""),
        f"(({block}))": ("pages/Quote.md", f"- a\n- b\n  id:: {block}"),
        "[[Mar 4th, 2031]]": ("journals/2031_03_04.md", ""),
    }
    notes.put({f"Wiki/{file}": text for file, text in pages.values()})
    notes.put({"Wiki/pages/a.md": "".join(f"- {link}\n" for link in (*pages, "[[Oslo]]"))})
    assert [path for _, path in targets(notes, "Wiki/pages/a.md")] == [
        *(f"Wiki/{file}" for file, _ in pages.values()),
        None,
    ]
    for file, _ in pages.values():
        assert [link["path"] for link in notes.links(f"Wiki/{file}").incoming] == ["Wiki/pages/a.md"]
    assert notes.paths("tag:gear") == ["Wiki/pages/Bicycle.md"]


def test_org(notes):
    text = """\
#+filetags: :gear:
* Packing :camp:
A marmot. [[file:b.org][list]] [[https://example.org][web]] [[*Packing]] =[[file:c.org]]=
[[id:abc-1][entry]] [[file:sub/../b.org::*Top]]
#+begin_src org
[[file:c.org]]
#+end_src
"""
    notes.put({"Wiki/a.org": text, "Wiki/b.org": "", "Wiki/b.md": ""})
    notes.put({"Wiki/c.org": "* Entry\n  :PROPERTIES:\n  :ID:       abc-1\n  :END:\n"})
    assert targets(notes, "Wiki/a.org") == [(3, "Wiki/b.org"), (4, "Wiki/c.org"), (4, "Wiki/b.org")]
    assert [hit["heading"] for hit in notes.search("marmot tag:gear tag:camp").results] == ["Packing"]
