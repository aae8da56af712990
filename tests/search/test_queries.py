"""The query language, and the form and order of answers."""

import os
from datetime import date, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sharedosfs.errors import InvalidInput, NotFound
from sharedosfs.gateway.ops import writes


def test_the_answer_in_both_forms(notes):
    filler = "Nothing of note happened on this line at all.\n" * 12
    notes.put(
        {"Memory/Self/MEMORY.md": f"# Me\n\nI like tea.\n{filler}## Health\n\nTea, then \x1b[2Jtea again.\n"}
    )
    answer = notes.search("tea")
    (result,) = answer.to_json()["results"]
    assert answer.to_json() == {
        "query": "tea",
        "mode": "keyword",
        "pending": 0,
        "results": [result],
        "notice": answer.notice,
    }
    assert set(result) == {
        "path",
        "id",
        "revision",
        "author",
        "modified",
        "heading",
        "line",
        "endLine",
        "score",
        "snippet",
        "more",
    }
    assert (result["heading"], result["line"], result["endLine"], result["revision"]) == ("Health", 16, 18, 1)
    assert [more["line"] for more in result["more"]] == [1]
    assert 0 < result["score"] <= 1
    assert notes.search("tea", mode="keyword").to_text() == (
        "Memory/Self/MEMORY.md:16: ## Health Tea, then \\x1b[2Jtea again. [revision 1]\n"
        "# mode: keyword, hits: 1, pending: 0\n"
    )


@pytest.mark.parametrize("wanted", ["JOB-52", "load_rows", "3.7.1", "lib/io.py", "C++", "C#"])
@pytest.mark.parametrize("form", ["{}", '"{}"', "{}?"])
def test_identifiers(notes, wanted, form):
    notes.put(
        {
            "Wiki/yes.md": "JOB-52 load_rows 3.7.1 lib/io.py in C++ and C#.",
            "Wiki/no.md": "JOB-53, rows to load, 1.7.3, 52 in C",
        }
    )
    assert notes.paths(form.format(wanted)) == ["Wiki/yes.md"]


@pytest.mark.parametrize(
    ("text", "query", "near_miss"),
    [
        ("周五整理仓库清单", "仓库", "库存和仓位"),
        ("猫が好きです", "猫", "犬が好きです"),
        ("내일 회의가 있습니다", "회의", "의사와 사회"),
        ("un e\u0301te\u0301 chaud", "ÉTÉ", "un hiver"),
        ("Straße", "strasse", "Weg"),
        ("ＯＰＳ－４１７", "ops-417", "ops-418"),
        ("She bought two bikes", "buy bike", "She sold a car"),
        ("यह किताब है", "किताब", "यह कुतुब है"),
        ("to be or not to be", "to be", "heron"),
    ],
)
def test_words_in_many_scripts_and_forms(notes, text, query, near_miss):
    notes.put({"Wiki/1.md": text, "Wiki/2.md": near_miss})
    assert notes.paths(query) == ["Wiki/1.md"]


def test_phrases_exclusions_tags_and_authors(notes):
    notes.put({"Wiki/1.md": "the red\nfox #wild/north", "Wiki/2.md": "a fox, red and tame `#wild` --force"})
    writes.create(
        notes.agent("Wiki", actions=["create"]), ("Wiki", "3.md"), b"---\ntags: Wild, old\n---\nfox"
    )
    expected = {
        '"red fox"': "1",
        "“red fox”": "1",
        "fox -tame": "13",
        'fox -"red fox"': "23",
        "fox tag:wild": "13",
        "tag:#wild/north": "1",
        "tag:wild tag:old": "3",
        "fox -tag:wild": "2",
        "fox by:agent:scout": "3",
        "by:scout": "3",
        "fox -by:scout": "12",
        '"red fox': "123",
        "--force": "2",
        "tame since:never": "2",
        "-fox": "",
        "???": "",
    }
    assert {query: "".join(sorted(path[5] for path in notes.paths(query))) for query in expected} == expected


def test_a_date_in_the_name_or_frontmatter_beats_mtime(notes):
    notes.put(
        {"Wiki/2031-01-02.md": "x", "Wiki/2031-03-04.md": "x", "Wiki/f.md": "---\ndate: 2031-02-01\n---\n"}
    )
    notes.put({"Wiki/old.md": "x", "Wiki/new.md": "x"})
    for name in ("old.md", "2031-03-04.md"):
        os.utime(notes.folder / "Wiki" / name, (10**9, 10**9))
    assert (
        notes.paths("since:2031-02-01") == notes.paths("since:2031-02") == ["Wiki/2031-03-04.md", "Wiki/f.md"]
    )
    assert notes.paths("since:2031-02-02") == ["Wiki/2031-03-04.md"]
    assert {"Wiki/new.md", "Wiki/old.md"} & set(notes.paths("x since:1h")) == {"Wiki/new.md"}


@pytest.mark.parametrize("mode", ["hybrid", "keyword", "semantic"])
def test_the_same_fact_in_two_daily_notes_puts_the_newer_first(hybrid, mode):
    fact = "The spare key is under the blue pot.\n"
    hybrid.put(
        {
            "Memory/2031-01-02.md": f"# 2031-01-02\n{fact}",
            "Memory/2031-03-04.md": f"# 2031-03-04\nIt rained.\n{fact}",
        }
    )
    assert hybrid.paths("where is the spare key", mode=mode) == [
        "Memory/2031-03-04.md",
        "Memory/2031-01-02.md",
    ]


def test_a_date_in_the_question_picks_the_note(notes):
    yesterday = date.today() - timedelta(1)
    notes.put(
        {
            f"Memory/{day}.md": f"lunch {day.day}x"
            for day in (date(2021, 3, 4), date(2021, 6, 9), yesterday, date.today())
        }
    )
    assert (
        notes.paths("lunch in March 2021")[0]
        == notes.paths("lunch on 4th March")[0]
        == "Memory/2021-03-04.md"
    )
    assert notes.paths("what happened yesterday") == [f"Memory/{yesterday}.md"]


def test_meaning_finds_what_keywords_cannot_and_nonsense_finds_nothing(hybrid):
    hybrid.put(
        {"Memory/dog.md": "My dog is allergic to chicken.", "Wiki/car.md": "The car needs new brake pads."}
    )
    assert hybrid.paths("pet food intolerance", mode="keyword") == []
    assert hybrid.paths("pet food intolerance") == ["Memory/dog.md"]
    assert hybrid.paths("vehicle repair", mode="semantic") == ["Wiki/car.md"]
    assert (
        hybrid.search("zxqv blorptang").to_text() == "# mode: hybrid, hits: 0, pending: 0 (nothing matched)\n"
    )


def test_ties_break_by_path_and_a_limit_only_cuts_the_list(notes):
    notes.put({f"Wiki/{number:03}.md": "fern" for number in reversed(range(150))})
    assert notes.paths("fern", limit=100) == [f"Wiki/{number:03}.md" for number in range(100)]
    assert notes.search("fern", limit=3).results == notes.search("fern").results[:3]


@pytest.mark.parametrize(
    ("query", "options", "cause"),
    [
        ("", {}, "empty"),
        ("a" * 8193, {}, "8,192"),
        ("a", {"limit": 0}, "limit"),
        ("a", {"limit": 101}, "limit"),
        ("a", {"limit": "3"}, "limit"),
        ("a", {"mode": "fuzzy"}, "mode"),
    ],
)
def test_bad_requests_name_their_cause(notes, query, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        notes.search(query, **options)


def test_a_missing_folder_is_an_error_and_a_file_is_a_scope(notes):
    notes.put({"Wiki/a.md": "fern", "Wiki/b.md": "fern"})
    assert notes.paths("fern", "Wiki/b.md") == ["Wiki/b.md"]
    with pytest.raises(NotFound):
        notes.search("fern", "Wiki/nowhere")


PIECES = [
    '"',
    "-",
    " ",
    "tag:",
    "since:",
    "by:",
    "fern",
    "0000",
    "9999-12-31",
    "99999w",
    "31 February 2031",
    "0 may",
    "2031-00",
    "\0",
    "\udc80",
    "仓库",
    "C++",
    "in ſeptember",
    "/",
    "\n",
]


def test_any_query_gets_an_answer(hybrid):
    hybrid.put({f"Memory/2031-01-0{day}.md": f"fern {day} #a 仓库" for day in range(1, 6)})

    @settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(
        st.lists(st.sampled_from(PIECES) | st.text(min_size=1, max_size=5), min_size=1, max_size=9).map(
            "".join
        )
    )
    def answers(query):
        assert hybrid.search(query).to_text().splitlines()[-1].startswith("# mode: hybrid")

    answers()
    for long in ('"' * 8192, "-a " * 2730, "仓库" * 4096, '"fern 1" ' * 900, "1-" * 4096):
        assert hybrid.search(long).pending == 0


def test_until_includes_the_day_month_or_year_that_it_names(notes):
    days = ["2021-12-31", "2022-01-31", "2022-02-01"]
    notes.put({f"Wiki/{day}.md": "a walk\n" for day in days} | {"Wiki/now.md": "a walk\n"})
    for limit, count in (("2021", 1), ("2022-01", 2), ("2022-01-31", 2), ("2022-02-01", 3), ("2d", 3)):
        assert sorted(notes.paths(f"walk until:{limit}")) == [f"Wiki/{day}.md" for day in days[:count]], limit
    assert notes.paths("since:2022 until:2022-01") == ["Wiki/2022-01-31.md"]
    assert len(notes.paths("walk until:today")) == 4


def test_last_month_and_last_year_in_a_question(notes):
    today = date.today()
    last_month = today.replace(day=1) - timedelta(15)
    days = [today, last_month, last_month - timedelta(45), date(today.year - 1, 6, 1)]
    notes.put({f"Wiki/{day}.md": f"I took a walk to place{number}.\n" for number, day in enumerate(days)})
    assert notes.paths("where did I walk last month")[0] == f"Wiki/{last_month}.md"
    assert notes.paths("where did I walk this month")[0] == f"Wiki/{today}.md"
    assert notes.paths("where did I walk last year")[0].startswith(f"Wiki/{today.year - 1}")
